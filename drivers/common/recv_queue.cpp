// SPDX-License-Identifier: BSD-3-Clause
#include "recv_queue.hpp"

#include <bit>
#include <utility>

namespace rdmadev::soft {

RecvQueue::RecvQueue(const rdmadev_qp_cap &cap, std::pmr::memory_resource &memory)
    : depth_(cap.max_recv_wr), mask_(std::bit_ceil(depth_) - 1),
      stride_(kHeaderUnits + cap.max_recv_sge), units_(size_t{mask_ + 1} * stride_, &memory)
{}

template <size_t Extent>
inline void RecvQueue::write(Unit *units, const rdmadev_recv_wr &wr,
                             std::span<const rdmadev_sge, Extent> buffers) noexcept
{
    units[0].cookie = {wr.wr_id, wr.mbuf};
    units[1].progress.capacity =
        static_cast<uint32_t>(std::min(core::total_length(buffers), kMaxCapacity));
    units += kHeaderUnits;
    for (const rdmadev_sge &buffer : buffers) {
        (units++)->segment = {buffer.length, buffer.lkey, buffer.addr};
    }
}

uint32_t RecvQueue::post(const core::Qp &qp, std::span<const rdmadev_recv_wr> requests,
                         std::span<rdmadev_sge> scratch) noexcept
{
    const uint32_t first = posted_.load(std::memory_order_relaxed);
    if (posted_limit_ - first < requests.size()) {
        posted_limit_ = retired_.load(std::memory_order_acquire) + depth_;
    }
    const size_t fitting = std::min<size_t>(requests.size(), posted_limit_ - first);
    core::MbufBuffers mbuf_buffers{qp.pd()};
    uint32_t count = 0;
    for (; count < fitting; ++count) {
        const rdmadev_recv_wr &wr = requests[count];
        // The same code, compiled for the usual cases of one buffer.
        if (wr.num_sge == 1 && wr.mbuf == nullptr && wr.sg_list != nullptr) [[likely]] {
            write(slot(first + count), wr, std::span<const rdmadev_sge, 1>{wr.sg_list, 1});
        } else if (wr.num_sge == 0 && wr.mbuf != nullptr && wr.mbuf->next == nullptr) {
            rdmadev_sge buffer{};
            if (!mbuf_buffers.find(*wr.mbuf, core::MbufUse::receive, buffer)) {
                break;
            }
            write(slot(first + count), wr, std::span<const rdmadev_sge, 1>{&buffer, 1});
        } else if (const auto buffers = core::list_buffers(qp, wr, scratch)) {
            write(slot(first + count), wr, *buffers);
        } else {
            break;
        }
    }
    posted_.store(first + count, std::memory_order_release);
    if (count == fitting && count != requests.size()) {
        core::report_static(ENOSPC, "the receive queue is full");
    }
    return count;
}

Delivery RecvQueue::deliver(const Completer &completer, bool flush) noexcept
{
    const uint32_t first = retired_.load(std::memory_order_relaxed);
    uint32_t count = first;
    bool cq_full = false;
    for (; count != finished_ || (flush && available()); ++count) {
        rdmadev_wc *completion = completer.ring.claim();
        if (completion == nullptr) [[unlikely]] {
            cq_full = true;
            break;
        }
        const Unit *units = slot(count);
        const auto &progress = units[1].progress;
        rte_mbuf *mbuf = units[0].cookie.mbuf;
        if (count != finished_) [[likely]] {
            *completion = {.wr_id = units[0].cookie.wr_id,
                           .mbuf = mbuf,
                           .qp = completer.qp,
                           .status = RDMADEV_WC_SUCCESS,
                           .opcode = static_cast<rdmadev_wc_opcode>(progress.opcode),
                           .byte_len = progress.length,
                           .imm_data = progress.immediate,
                           .flags = progress.flags,
                           .qp_num = completer.qp_num};
            if (mbuf != nullptr) {
                core::trim_received(*mbuf,
                                    progress.opcode == RDMADEV_WC_RECV ? progress.length : 0);
            }
        } else {
            *completion = {.wr_id = units[0].cookie.wr_id,
                           .mbuf = mbuf,
                           .qp = completer.qp,
                           .status = std::exchange(next_status_, RDMADEV_WC_WR_FLUSH_ERR),
                           .opcode = RDMADEV_WC_RECV,
                           .qp_num = completer.qp_num};
            completer.errors.add();
            ++finished_;
        }
        // The slot first, so that whoever has seen the completion can post into it.
        retired_.store(count + 1, std::memory_order_release);
        completer.ring.commit();
    }
    return {count - first, cq_full};
}

void RecvQueue::reset() noexcept
{
    finished_ = known_posted_ = posted_.load(std::memory_order_relaxed);
    for (uint32_t count = retired_.exchange(finished_, std::memory_order_relaxed);
         count != finished_; ++count) {
        rte_pktmbuf_free(slot(count)[0].cookie.mbuf);
    }
    next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
}

} // namespace rdmadev::soft
