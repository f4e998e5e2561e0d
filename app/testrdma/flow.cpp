// SPDX-License-Identifier: BSD-3-Clause
#include "flow.hpp"

#include "payload.hpp"

#include <numeric>

namespace testrdma {
namespace {

constexpr size_t kAtomicSize = sizeof(uint64_t);
constexpr uint64_t kSlotMask = UINT32_MAX;
/// A label has the slot's index below this, and the low bits of the message's serial above.
constexpr unsigned kIndexBits = 16;
/// After so long with no completion, the messages that have not arrived count as lost.
constexpr std::chrono::milliseconds kSilence{20};

} // namespace

Flow::Flow(uint16_t id, Qp &qp, Qp *peer, const Plan &plan)
    : tag_(kTag | uint64_t{id} << 32U), qp_(qp), peer_(peer), plan_(plan),
      receiver_(peer != nullptr && plan.uses_receives(qp.type) ? &peer->receiver() : nullptr),
      stride_((plan.size + kAtomicSize - 1) / kAtomicSize * kAtomicSize),
      near_(stride_ * plan.depth + kAtomicSize), far_(near_.size()),
      near_mr_(qp.pd.handle, near_, RDMADEV_ACCESS_LOCAL_WRITE),
      far_mr_((peer ? peer : &qp)->pd.handle, far_,
              RDMADEV_ACCESS_LOCAL_WRITE |
                  (peer ? RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ |
                              (plan.atomics ? RDMADEV_ACCESS_REMOTE_ATOMIC : 0U)
                        : 0U)),
      slots_(plan.depth), free_slots_(plan.depth)
{
    std::iota(free_slots_.begin(), free_slots_.end(), 0);
    if (receiver_ != nullptr) {
        inboxes_.resize((RDMADEV_GRH_SIZE + stride_) * plan.depth);
        inboxes_mr_ = {receiver_->buffers_pd.handle, inboxes_, RDMADEV_ACCESS_LOCAL_WRITE};
        free_inboxes_ = free_slots_;
    }
    if (peer != nullptr && qp.type == RDMADEV_QPT_UD) {
        ah_ = {qp.worker.handle, qp.pd.handle, {.gid = peer->endpoint.gid}};
        destination_ = {ah_, peer->handle.num(), peer->handle.query().qkey};
    }
}

std::span<std::byte> Flow::part(Bytes &memory, uint32_t index) const
{
    return std::span{memory}.subspan(index * stride_, plan_.size);
}

std::span<std::byte> Flow::last_word(Bytes &memory)
{
    return std::span{memory}.last(kAtomicSize);
}

std::span<std::byte> Flow::inbox_part(uint32_t inbox)
{
    const size_t header = qp_.type == RDMADEV_QPT_UD ? RDMADEV_GRH_SIZE : 0;
    return std::span{inboxes_}.subspan(inbox * (RDMADEV_GRH_SIZE + stride_), header + plan_.size);
}

uint32_t Flow::label(uint32_t index) const
{
    return static_cast<uint32_t>(slots_[index].serial << kIndexBits) | index;
}

bool Flow::finished() const
{
    // Nothing flushes an SRQ.
    const bool abandoned = !failure_.empty() && peer_ != nullptr && peer_->srq != nullptr;
    return stopping_ && sends_due_ == 0 && (receives_due_ == 0 || abandoned);
}

uint32_t Flow::post()
{
    uint32_t messages = repeat_lost();
    for (; !stopping_ && !free_slots_.empty(); ++messages) {
        const uint32_t index = free_slots_.back();
        free_slots_.pop_back();
        begin_message(index);
        stopping_ |= ++posted_ == plan_.count;
    }
    return messages;
}

/// The same bytes go again under the same label, so it does no harm if the first was only late.
uint32_t Flow::repeat_lost()
{
    if (reliable() || !failure_.empty() || sends_due_ != 0 || paused_worker() != nullptr ||
        Clock::now() - last_completion_ < kSilence) {
        return 0;
    }
    for (uint32_t index = 0; index < slots_.size(); ++index) {
        if (slots_[index].arrival_due) {
            post_request(index);
        }
    }
    repeated_ += sends_due_;
    return sends_due_;
}

void Flow::begin_message(uint32_t index)
{
    const Operation after_last = plan_.atomics ? Operation::kMixed : Operation::kAtomic;
    const auto kinds = static_cast<unsigned>(reliable() ? after_last : Operation::kRead);
    const Operation operation = plan_.operation == Operation::kMixed
                                    ? static_cast<Operation>(posted_ % kinds)
                                    : plan_.operation;
    const bool uses_receive = !reliable() || operation == Operation::kSend;
    slots_[index] = {operation, posted_, atomics_, 0, uses_receive};
    atomics_ += operation == Operation::kAtomic ? 1 : 0;
    fill_random(part(operation == Operation::kRead ? far_ : near_, index), tag_ + posted_);
    if (uses_receive && reliable()) {
        post_receive(index);
    } else if (uses_receive) {
        post_receive(free_inboxes_.back());
        free_inboxes_.pop_back();
    }
    post_request(index);
}

void Flow::post_receive(uint32_t inbox)
{
    const rdmadev_sge sge = inboxes_mr_.sge(inbox_part(inbox));
    const rdmadev_recv_wr wr{.wr_id = tag_ | inbox, .num_sge = 1, .sg_list = &sge};
    if (receiver_->post({&wr, 1}) == 1) {
        ++receives_due_;
    } else {
        abort(rdmadev_last_error());
    }
}

void Flow::submit(const rdmadev_send_wr &request, Slot &slot)
{
    if (qp_.handle.post({&request, 1}) == 1) {
        ++slot.sends_due;
        ++sends_due_;
    } else {
        abort(rdmadev_last_error());
    }
}

void Flow::post_request(uint32_t index)
{
    Slot &slot = slots_[index];
    rdmadev_sge near = near_mr_.sge(part(near_, index));
    const rdmadev_sge far = far_mr_.sge(part(far_, index));
    rdmadev_send_wr wr{.wr_id = tag_ | index,
                       .opcode =
                           reliable() ? RDMADEV_WR_RDMA_WRITE : RDMADEV_WR_RDMA_WRITE_WITH_IMM,
                       .flags = RDMADEV_SEND_SIGNALED,
                       .num_sge = 1,
                       .sg_list = &near,
                       .remote_addr = far.addr,
                       .rkey = far_mr_.rkey(),
                       .imm_data = label(index)};
    if (slot.operation == Operation::kRead) {
        wr.opcode = RDMADEV_WR_RDMA_READ;
    } else if (slot.operation == Operation::kSend) {
        wr.opcode = reliable() ? RDMADEV_WR_SEND : RDMADEV_WR_SEND_WITH_IMM;
        wr.ud = destination_;
    } else if (slot.operation == Operation::kAtomic) {
        near.length = kAtomicSize;
        wr.opcode = RDMADEV_WR_ATOMIC_FETCH_AND_ADD;
        wr.remote_addr = far_mr_.sge(last_word(far_)).addr;
        wr.atomic.compare_add = 1;
    } else if (slot.operation == Operation::kWriteRead) {
        wr.remote_addr = plan_.target.addr + uint64_t{index} * plan_.size;
        wr.rkey = plan_.target.rkey;
        submit(wr, slot);
        wr.opcode = RDMADEV_WR_RDMA_READ;
        wr.sg_list = &far;
    } else if (plan_.confirms_writes) {
        submit(wr, slot);
        wr.opcode = RDMADEV_WR_RDMA_READ;
        near = near_mr_.sge(last_word(near_));
    }
    submit(wr, slot);
}

void Flow::complete(const rdmadev_wc &wc)
{
    if ((wc.wr_id & ~kSlotMask) != tag_) {
        return;
    }
    const auto index = static_cast<uint32_t>(wc.wr_id & kSlotMask);
    const bool received = (wc.opcode & RDMADEV_WC_RECV) != 0;
    --(received ? receives_due_ : sends_due_);
    last_completion_ = Clock::now();
    if (wc.status != RDMADEV_WC_SUCCESS) {
        abort(fmt::format("{} completed with {}: {}", rdmadev_wc_opcode_name(wc.opcode),
                          rdmadev_wc_status_name(wc.status), rdmadev_wc_status_advice(wc.status)));
    }
    if (!failure_.empty()) {
        return;
    }
    if (received) {
        arrive(wc, index);
    } else {
        --slots_.at(index).sends_due;
        settle(index);
    }
}

void Flow::arrive(const rdmadev_wc &wc, uint32_t inbox)
{
    const uint32_t index = reliable() ? inbox : wc.imm_data % (1U << kIndexBits);
    if (!reliable()) {
        if ((wc.flags & RDMADEV_WC_WITH_IMM) == 0 || index >= slots_.size() ||
            !slots_[index].arrival_due || wc.imm_data != label(index)) {
            post_receive(inbox); // It was a second copy, or not this flow's.
            return;
        }
        free_inboxes_.push_back(inbox);
    }
    Slot &slot = slots_[index];
    slot.arrival_due = false;
    if (slot.operation == Operation::kSend) {
        verify(slot, inbox_part(inbox).last(plan_.size), part(near_, index));
    }
    settle(index);
}

/// Frees the slot once nothing more is due for it.
void Flow::settle(uint32_t index)
{
    const Slot &slot = slots_[index];
    if (slot.sends_due != 0 || slot.arrival_due) {
        return;
    }
    if (slot.operation == Operation::kAtomic) {
        verify(slot, std::span{near_}.subspan(index * stride_, kAtomicSize),
               std::as_bytes(std::span{&slot.atomics_before, 1}));
    } else if (slot.operation == Operation::kRead) {
        verify(slot, part(near_, index), part(far_, index));
    } else if (slot.operation != Operation::kSend) {
        verify(slot, part(far_, index), part(near_, index));
    }
    free_slots_.push_back(index);
}

void Flow::verify(const Slot &slot, std::span<const std::byte> actual,
                  std::span<const std::byte> expected)
{
    if (const std::string difference = first_difference(actual, expected); !difference.empty()) {
        abort(fmt::format("message {} is corrupt: {}", slot.serial, difference));
        return;
    }
    ++checked_;
    checked_bytes_ += actual.size();
}

void Flow::abort(const std::string &cause)
{
    if (!failure_.empty()) {
        return;
    }
    failure_ = cause;
    if (receives_due_ != 0 && peer_->srq != nullptr) {
        failure_ += fmt::format("\n{} may still hold its receives, which will fail: destroy it",
                                peer_->srq->name);
    }
    stopping_ = true;
    qp_.handle.drain();
    if (peer_) {
        peer_->handle.drain();
    }
}

const Worker *Flow::paused_worker() const
{
    for (const Qp *end : {&qp_, peer_}) {
        if (end != nullptr && end->worker.paused) {
            return &end->worker;
        }
    }
    return nullptr;
}

void Flow::require_unpaused() const
{
    if (const Worker *worker = paused_worker(); worker != nullptr && !finished()) {
        fail("traffic on {0} cannot finish while {1} is paused: use 'resume {1}' first", qp_.name,
             worker->name);
    }
}

std::string Flow::report() const
{
    const std::chrono::duration<double> time =
        (finished() && checked_ != 0 ? last_completion_ : Clock::now()) - started_;
    return fmt::format("{}: {} messages checked, {} bytes in {:.2f} s, {:.0f}/s, {:.2f} Gb/s{}",
                       qp_.name, checked_, checked_bytes_, time.count(),
                       static_cast<double>(checked_) / time.count(),
                       static_cast<double>(checked_bytes_) * 8 / time.count() / 1e9,
                       reliable() ? "" : fmt::format(", {} sent again", repeated_));
}

} // namespace testrdma
