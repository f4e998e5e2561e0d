// SPDX-License-Identifier: BSD-3-Clause
#include "recv_queue.hpp"

#include <bit>
#include <utility>

namespace rdmadev::soft {

RecvQueue::Slots RecvQueue::shape_of(Size size) noexcept
{
    const uint16_t first_segment = size.max_sge == 1 ? 1 : 2;
    return {nullptr, std::bit_ceil(size.depth) - 1,
            static_cast<uint16_t>(first_segment + size.max_sge), first_segment};
}

size_t RecvQueue::room_for(Size size) noexcept
{
    const Slots shape = shape_of(size);
    return Arena::room_for<Unit>((size_t{shape.mask} + 1) * shape.stride);
}

RecvQueue::RecvQueue(Size size, Arena &arena)
    : depth_(size.depth), owner_slots_(shape_of(size)), slots_(owner_slots_)
{
    slots_.units = owner_slots_.units = arena.take<Unit>(room_for(size) / sizeof(Unit)).data();
}

template <size_t Extent>
inline void RecvQueue::write(Slots slots, uint32_t count, const rdmadev_recv_wr &wr,
                             std::span<const rdmadev_sge, Extent> buffers) noexcept
{
    Unit *const units = slots[count];
    const uint64_t capacity = std::min(core::total_length(buffers), kMaxCapacity);
    Unit *next = units + slots.first_segment;
    for (const rdmadev_sge &buffer : buffers) {
        (next++)->segment = {buffer.length, buffer.lkey, buffer.addr};
    }
    units[0].cookie = {wr.wr_id, wr.mbuf};
    units[1].segment.length = static_cast<uint32_t>(capacity);
}

void RecvQueue::take_from(RecvQueue &shared) noexcept
{
    std::copy_n(shared.slots_[shared.finished_], slots_.stride, slots_[known_posted_]);
    posted_.store(++known_posted_, std::memory_order_relaxed);
    shared.retired_.store(++shared.finished_, std::memory_order_release);
}

uint32_t RecvQueue::post(const core::Pd &pd, std::span<const rdmadev_recv_wr> requests,
                         std::span<rdmadev_sge> scratch) noexcept
{
    const uint32_t first = posted_.load(std::memory_order_relaxed);
    if (posted_limit_ - first < requests.size()) {
        posted_limit_ = retired_.load(std::memory_order_acquire) + depth_;
    }
    const size_t fitting = std::min<size_t>(requests.size(), posted_limit_ - first);
    const Slots slots = owner_slots_;
    core::MbufBuffers mbuf_buffers{pd};
    const rdmadev_recv_wr *wr = requests.data();
    const rdmadev_recv_wr *const end = wr + fitting;
    uint32_t next = first;
    while (wr != end) {
        // The same code, compiled for the usual cases of one buffer.
        for (; wr != end && wr->num_sge == 1 && wr->mbuf == nullptr && wr->sg_list != nullptr;
             ++wr) {
            write(slots, next++, *wr, core::OneBuffer{wr->sg_list, 1});
        }
        if (wr == end) {
            break;
        }
        if (wr->num_sge == 0 && wr->mbuf != nullptr && wr->mbuf->next == nullptr) {
            rdmadev_sge buffer{};
            if (!mbuf_buffers.find(*wr->mbuf, core::MbufUse::receive, buffer)) {
                break;
            }
            write(slots, next++, *wr++, core::OneBuffer{&buffer, 1});
        } else if (const auto buffers = core::list_buffers(pd, *wr, scratch)) {
            write(slots, next++, *wr++, *buffers);
        } else {
            break;
        }
    }
    const uint32_t count = next - first;
    posted_.store(first + count, std::memory_order_release);
    if (count == fitting && count != requests.size()) {
        core::report_static(ENOSPC, "the receive queue is full");
    }
    return count;
}

Delivery RecvQueue::deliver(const Completer &to, bool flush) noexcept
{
    const Completer completer{to.ring, to.qp, to.qp_num}; // Where no store can alias it.
    const Slots slots = slots_;
    const uint32_t first = retired_.load(std::memory_order_relaxed);
    uint32_t count = first;
    CompletionRing::Writer writer{completer.ring};
    const auto complete = [&](rdmadev_wc_status status,
                              const Message &message) __attribute__((always_inline)) {
        rdmadev_wc *completion = writer.claim();
        if (completion == nullptr) [[unlikely]] {
            return false;
        }
        const auto &cookie = slots[count][0].cookie;
        *completion = {.wr_id = cookie.wr_id,
                       .mbuf = cookie.mbuf,
                       .qp = completer.qp,
                       .status = status,
                       .opcode = static_cast<rdmadev_wc_opcode>(message.opcode),
                       .byte_len = message.length,
                       .imm_data = message.immediate,
                       .flags = message.flags,
                       .qp_num = completer.qp_num,
                       .src_qp = message.src_qp};
        if (status != RDMADEV_WC_SUCCESS) {
            completer.qp->count_failed(core::Half::responder, status);
        } else if (cookie.mbuf != nullptr) {
            core::trim_received(*cookie.mbuf,
                                message.opcode == RDMADEV_WC_RECV ? message.length : 0);
        }
        // The slot first, so that whoever has seen the completion can post into it.
        retired_.store(++count, std::memory_order_release);
        writer.commit();
        return true;
    };
    for (const uint32_t finished = finished_; count != finished;) {
        if (!complete(RDMADEV_WC_SUCCESS, slots[count][1].message)) [[unlikely]] {
            return {count - first, true};
        }
    }
    for (; flush && available(); ++finished_) {
        if (!complete(next_status_, {.opcode = RDMADEV_WC_RECV})) {
            return {count - first, true};
        }
        next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
    }
    return {count - first, false};
}

void RecvQueue::reset() noexcept
{
    finished_ = known_posted_ = posted_.load(std::memory_order_relaxed);
    for (uint32_t count = retired_.exchange(finished_, std::memory_order_relaxed);
         count != finished_; ++count) {
        rte_pktmbuf_free(slots_[count][0].cookie.mbuf);
    }
    next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
}

} // namespace rdmadev::soft
