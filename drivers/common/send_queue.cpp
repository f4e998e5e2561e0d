// SPDX-License-Identifier: BSD-3-Clause
// Creating a send queue, and retiring its requests. Posting is in post_send.cpp.

#include "send_queue.hpp"

#include <utility>

namespace rdmadev::soft {
namespace {

uint32_t blocks_per_request(const rdmadev_qp_cap &cap) noexcept
{
    return std::max(SendRing::blocks_for_segments(cap.max_send_sge),
                    SendRing::blocks_for_inline(cap.max_inline_data));
}

size_t blocks_for(const rdmadev_qp_cap &cap) noexcept
{
    return size_t{cap.max_send_wr} * blocks_per_request(cap) + SendRing::kReadAhead;
}

} // namespace

void SendQueue::round_up(rdmadev_qp_cap &cap, uint32_t inline_limit) noexcept
{
    cap.max_inline_data = std::min(SendRing::inline_room(blocks_per_request(cap)), inline_limit);
}

size_t SendQueue::room_for(const rdmadev_qp_cap &cap) noexcept
{
    return Arena::room_for<Block>(blocks_for(cap)) + Arena::room_for<rte_mbuf *>(blocks_for(cap));
}

SendQueue::SendQueue(const rdmadev_qp_cap &cap, bool signal_all, uint32_t max_message_size,
                     Arena &arena)
    : owner_{.ring = SendRing{arena.take<Block>(blocks_for(cap))},
             .mbufs = arena.take<rte_mbuf *>(blocks_for(cap)).data(),
             .depth = cap.max_send_wr,
             .forced_flags = signal_all ? RDMADEV_SEND_SIGNALED : 0U,
             .limits = {max_message_size, cap.max_inline_data}},
      ring_(owner_.ring), mbufs_(owner_.mbufs)
{
    SendRingWriter{ring_, 0}.start();
}

inline rte_mbuf *SendQueue::mbuf_of(const Request &request) const noexcept
{
    return request.control.has(Control::kHasMbuf) ? mbufs_[ring_.index(request.position)] : nullptr;
}

[[gnu::always_inline]] inline bool
SendQueue::complete(const Completer &completer, CompletionRing::Writer &writer,
                    const Request &request, rdmadev_wc_status status, uint32_t retired_count,
                    SpentMbufs &spent) noexcept
{
    rdmadev_wc *completion = writer.claim();
    if (completion == nullptr) {
        return false;
    }
    const bool failed = status != RDMADEV_WC_SUCCESS;
    rte_mbuf *mbuf = mbuf_of(request);
    if (mbuf != nullptr && !failed && core::kPushes.has(request.opcode())) {
        spent.add(std::exchange(mbuf, nullptr));
    }
    *completion = {.wr_id = request.header().wr_id,
                   .mbuf = mbuf,
                   .qp = completer.qp,
                   .status = status,
                   .opcode = core::completion_opcode(request.opcode()),
                   .byte_len = failed ? 0 : request.header().length,
                   .qp_num = completer.qp_num};
    // These go first, so that whoever has seen the completion finds them done.
    if (failed) {
        completer.qp->count_failed(core::Half::requester, status);
    }
    spent.free();
    retired_count_.store(retired_count, std::memory_order_release);
    writer.commit();
    return true;
}

Delivery SendQueue::deliver(const Completer &completer, bool flush) noexcept
{
    const uint32_t finished = finished_;
    const uint32_t first = retired_count_.load(std::memory_order_relaxed);
    uint32_t count = first;
    SpentMbufs spent;
    const SendRing ring = ring_;
    uint32_t position = retired_;
    CompletionRing::Writer writer{completer.ring};
    // Most requests are one block, and leave nothing to do.
    const auto is_quiet = [](Control control, uint32_t /*length*/ = 0) {
        return control.is_one_block_without(RDMADEV_SEND_SIGNALED | Control::kHasMbuf);
    };
    while (position != finished) {
        const Request request{ring, position};
        if (is_quiet(request.control)) {
            count += ring.skip(position, finished, UINT32_MAX, is_quiet);
            continue;
        }
        if (request.control.has(RDMADEV_SEND_SIGNALED)) {
            if (!complete(completer, writer, request, RDMADEV_WC_SUCCESS, count + 1, spent))
                [[unlikely]] {
                break;
            }
        } else if (rte_mbuf *mbuf = mbuf_of(request)) {
            spent.add(mbuf);
        }
        position = request.end();
        ++count;
    }
    Request request{ring, position};
    bool cq_full = request.position != finished;
    for (; flush && !cq_full && request.control.valid(); request = request.next(), ++count) {
        if (!complete(completer, writer, request, next_status_, count + 1, spent)) {
            cq_full = true;
            break;
        }
        next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
        finished_ = request.end();
        start_up_to(finished_);
    }
    spent.free();
    retired_ = request.position;
    retired_count_.store(count, std::memory_order_release);
    return {count - first, cq_full};
}

void SendQueue::reset() noexcept
{
    while (retired_ != owner_.position) {
        const Request request{ring_, retired_};
        rte_pktmbuf_free(mbuf_of(request));
        retired_ = request.end();
    }
    finished_ = started_ = retired_;
    retired_count_.store(owner_.posted, std::memory_order_relaxed);
    owner_.pending_fence = Fence::none;
    next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
}

} // namespace rdmadev::soft
