// SPDX-License-Identifier: BSD-3-Clause
#include "flow.hpp"

#include "payload.hpp"

#include <cstring>
#include <numeric>

namespace testrdma {
namespace {

constexpr size_t kAtomicSize = sizeof(uint64_t);
constexpr uint64_t kSlotMask = UINT32_MAX;

} // namespace

Flow::Flow(uint16_t id, Qp &qp, Qp *peer, const Plan &plan)
    : tag_(kTag | uint64_t{id} << 32U), qp_(qp), peer_(peer), plan_(plan),
      stride_((plan.size + kAtomicSize - 1) / kAtomicSize * kAtomicSize),
      near_(stride_ * plan.depth), far_(near_.size() + kAtomicSize),
      near_mr_(qp.pd.handle, near_, RDMADEV_ACCESS_LOCAL_WRITE),
      far_mr_((peer ? peer : &qp)->pd.handle, far_,
              RDMADEV_ACCESS_LOCAL_WRITE |
                  (peer ? RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ |
                              RDMADEV_ACCESS_REMOTE_ATOMIC
                        : 0U)),
      slots_(plan.depth), free_slots_(plan.depth)
{
    std::iota(free_slots_.begin(), free_slots_.end(), 0);
}

std::span<std::byte> Flow::part(std::vector<std::byte> &memory, uint32_t index) const
{
    return std::span{memory}.subspan(index * stride_, plan_.size);
}

uint32_t Flow::post()
{
    uint32_t messages = 0;
    for (; !stopping_ && !free_slots_.empty(); ++messages) {
        const uint32_t index = free_slots_.back();
        post_message(index);
        if (slots_[index].completions_due != 0) {
            free_slots_.pop_back();
        }
        stopping_ |= ++posted_ == plan_.count;
    }
    return messages;
}

template <class Request> void Flow::submit(Qp &qp, const Request &request, Slot &slot)
{
    if (qp.handle.post(std::span{&request, 1}) == 1) {
        ++slot.completions_due;
    } else {
        abort(rdmadev_last_error());
    }
}

void Flow::post_message(uint32_t index)
{
    const Operation operation =
        plan_.operation == Operation::kMixed
            ? static_cast<Operation>(posted_ % static_cast<unsigned>(Operation::kMixed))
            : plan_.operation;
    Slot &slot = slots_[index] = {operation, posted_, atomics_, 0};
    rdmadev_sge near = near_mr_.sge(part(near_, index));
    const rdmadev_sge far = far_mr_.sge(part(far_, index));
    rdmadev_send_wr wr{.wr_id = tag_ | index,
                       .opcode = RDMADEV_WR_RDMA_WRITE,
                       .flags = RDMADEV_SEND_SIGNALED,
                       .num_sge = 1,
                       .sg_list = &near,
                       .remote_addr = far.addr,
                       .rkey = far_mr_.rkey()};
    fill_random(part(operation == Operation::kRead ? far_ : near_, index), tag_ + posted_);

    if (operation == Operation::kRead) {
        wr.opcode = RDMADEV_WR_RDMA_READ;
    } else if (operation == Operation::kSend) {
        submit(*peer_, rdmadev_recv_wr{.wr_id = wr.wr_id, .num_sge = 1, .sg_list = &far}, slot);
        wr.opcode = RDMADEV_WR_SEND;
    } else if (operation == Operation::kAtomic) {
        near.length = kAtomicSize;
        wr.opcode = RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
        wr.remote_addr = reinterpret_cast<uintptr_t>(&far_[near_.size()]);
        wr.atomic.compare_add = 1;
        ++atomics_;
    } else if (operation == Operation::kWriteRead) {
        wr.remote_addr = plan_.target.addr + uint64_t{index} * plan_.size;
        wr.rkey = plan_.target.rkey;
        submit(qp_, wr, slot);
        wr.opcode = RDMADEV_WR_RDMA_READ;
        wr.sg_list = &far;
    }
    submit(qp_, wr, slot);
}

void Flow::complete(const rdmadev_wc &wc)
{
    if ((wc.wr_id & ~kSlotMask) != tag_) {
        return;
    }
    const auto index = static_cast<uint32_t>(wc.wr_id & kSlotMask);
    Slot &slot = slots_.at(index);
    if (wc.status != RDMADEV_WC_SUCCESS) {
        abort(fmt::format("{} completed with {}: {}", rdmadev_wc_opcode_name(wc.opcode),
                          rdmadev_wc_status_name(wc.status), rdmadev_wc_status_advice(wc.status)));
    }
    if (--slot.completions_due != 0) {
        return;
    }
    if (failure_.empty()) {
        verify(index);
    }
    free_slots_.push_back(index);
    if (finished()) {
        ended_ = Clock::now();
    }
}

void Flow::verify(uint32_t index)
{
    const Slot &slot = slots_[index];
    const bool atomic = slot.operation == Operation::kAtomic;
    const bool read = slot.operation == Operation::kRead;
    const std::string difference =
        atomic
            ? first_difference(std::span{near_}.subspan(index * stride_, kAtomicSize),
                               std::as_bytes(std::span{&slot.atomics_before, 1}))
            : first_difference(part(read ? near_ : far_, index), part(read ? far_ : near_, index));
    if (!difference.empty()) {
        abort(fmt::format("message {} is corrupt: {}", slot.serial, difference));
        return;
    }
    ++checked_;
    checked_bytes_ += atomic ? kAtomicSize : plan_.size;
}

void Flow::abort(const std::string &cause)
{
    if (!failure_.empty()) {
        return;
    }
    failure_ = cause;
    stopping_ = true;
    qp_.handle.drain();
    if (peer_) {
        peer_->handle.drain();
    }
}

void Flow::require_unpaused() const
{
    for (const Qp *end : {&qp_, peer_}) {
        if (end != nullptr && end->worker.paused && !finished()) {
            fail("traffic on {0} cannot finish while {1} is paused: use 'resume {1}' first",
                 qp_.name, end->worker.name);
        }
    }
}

std::string Flow::report() const
{
    const std::chrono::duration<double> time =
        (ended_ > started_ ? ended_ : Clock::now()) - started_;
    return fmt::format("{}: {} messages checked, {} bytes in {:.2f} s, {:.0f}/s, {:.2f} Gb/s",
                       qp_.name, checked_, checked_bytes_, time.count(),
                       static_cast<double>(checked_) / time.count(),
                       static_cast<double>(checked_bytes_) * 8 / time.count() / 1e9);
}

} // namespace testrdma
