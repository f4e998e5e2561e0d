// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "completer.hpp"
#include "mbufs.hpp"
#include "request.hpp"
#include "send_ring.hpp"

namespace rdmadev::soft {

inline constexpr uint32_t kMaxMessageSize = 1U << 30U;

/// A QP's sends. The positions in its ring, from oldest to newest:
///
///     retired      finished      started      (the first invalid control word)
///        | waiting for  | under way   | not yet begun |
///        | room in a CQ |             |               |
class SendQueue {
public:
    /// Raises max_inline_data to what fits at no cost.
    static void round_up(rdmadev_qp_cap &cap, uint32_t inline_limit) noexcept;

    static size_t room_for(const rdmadev_qp_cap &cap) noexcept;

    SendQueue(const rdmadev_qp_cap &cap, bool signal_all, uint32_t max_message_size, Arena &arena);

    /// For the owner. @p scratch has max_send_sge entries.
    uint32_t post(const core::Qp &qp, std::span<const rdmadev_send_wr> requests,
                  std::span<rdmadev_sge> scratch) noexcept
    {
        return requests.size() == 1 ? post_all(qp, requests.first<1>(), scratch)
                                    : post_all(qp, requests, scratch);
    }
    /// For the owner: whether every request has left the queue.
    [[nodiscard]] bool empty() const noexcept
    {
        return owner_.posted == retired_count_.load(std::memory_order_acquire);
    }

    // The engine's side.

    [[nodiscard]] SendRing ring() const noexcept { return ring_; }
    [[nodiscard]] uint32_t finished() const noexcept { return finished_; }
    [[nodiscard]] uint32_t started() const noexcept { return started_; }
    [[nodiscard]] bool is_new(uint32_t position) const noexcept
    {
        return static_cast<int32_t>(position - started_) >= 0;
    }
    [[nodiscard]] bool has_new() const noexcept { return ring_.control(started_).valid(); }

    [[nodiscard]] bool has_finished() const noexcept { return retired_ != finished_; }

    void start_up_to(uint32_t position) noexcept
    {
        started_ = is_new(position) ? position : started_;
    }
    /// The requests before @p position have succeeded.
    void finish_up_to(uint32_t position) noexcept { finished_ = position; }
    /// The oldest unfinished request has failed. Its QP is about to enter ERR or SQE.
    void fail(rdmadev_wc_status status) noexcept { next_status_ = status; }
    /// Whether that completion is still to be delivered.
    [[nodiscard]] bool has_failed() const noexcept
    {
        return next_status_ != RDMADEV_WC_WR_FLUSH_ERR;
    }

    /// Completes what has finished and, if @p flush, all the rest.
    Delivery deliver(const Completer &completer, bool flush) noexcept;

    /// Empties it without completions. Only while the owner waits.
    void reset() noexcept;

private:
    // In post_send.cpp.
    enum class Layout : uint8_t { gather, inline_data, atomic };
    static Layout layout_of(const rdmadev_send_wr &wr) noexcept
    {
        if ((wr.flags & RDMADEV_SEND_INLINE) != 0) {
            return Layout::inline_data;
        }
        return core::kAtomics.has(wr.opcode) ? Layout::atomic : Layout::gather;
    }
    template <Layout kLayout, size_t Extent>
    static void write(SendRingWriter<> &writer, const rdmadev_send_wr &wr, uint32_t flags,
                      uint64_t length, std::span<const rdmadev_sge, Extent> buffers) noexcept;
    uint32_t choose_flags(const rdmadev_send_wr &wr) noexcept;
    /// Posts any request.
    bool post_one(const core::Qp &qp, const rdmadev_send_wr &wr,
                  std::span<rdmadev_sge> scratch) noexcept;
    /// Posts like requests of one buffer each, whose form is checked only once. Returns the first
    /// that it did not post.
    template <Layout kLayout, class Source>
    const rdmadev_send_wr *post_alike(const rdmadev_send_wr *wr, const rdmadev_send_wr *end,
                                      const Source &initial) noexcept;
    /// The same, as a loop with the registers to itself.
    template <Layout kLayout, class Source>
    const rdmadev_send_wr *post_many(const rdmadev_send_wr *wr, const rdmadev_send_wr *end,
                                     const Source &source) noexcept;
    /// One or the other. For a call with one request there is no loop at all.
    template <bool kLone, Layout kLayout, class Source>
    const rdmadev_send_wr *post_run(const rdmadev_send_wr *wr, const rdmadev_send_wr *end,
                                    const Source &source) noexcept;
    /// Posts a run if it can, and otherwise one.
    template <bool kLone>
    const rdmadev_send_wr *post_some(const core::Qp &qp, const rdmadev_send_wr *wr,
                                     const rdmadev_send_wr *end,
                                     std::span<rdmadev_sge> scratch) noexcept;
    template <size_t Extent>
    uint32_t post_all(const core::Qp &qp, std::span<const rdmadev_send_wr, Extent> requests,
                      std::span<rdmadev_sge> scratch) noexcept;

    /// False if the CQ is full. @p retired_count includes this request.
    bool complete(const Completer &completer, CompletionRing::Writer &writer,
                  const Request &request, rdmadev_wc_status status, uint32_t retired_count,
                  SpentMbufs &spent) noexcept;
    [[nodiscard]] rte_mbuf *mbuf_of(const Request &request) const noexcept;

    // Each side has one cache line, with its own view of the arrays.
    struct alignas(kCacheLine) {
        SendRing ring;
        rte_mbuf **mbufs; ///< By block, for requests with kHasMbuf.
        uint32_t position = 0;
        uint32_t posted = 0;
        uint32_t posted_limit = 0; ///< There was room up to here when retired_count_ was last read.
        uint32_t depth;
        uint32_t forced_flags;
        Fence pending_fence = Fence::none;
        core::SendLimits limits;
    } owner_;

    SendRing ring_;
    rte_mbuf **mbufs_;
    /// Release: the owner may write over the requests that have retired.
    std::atomic<uint32_t> retired_count_{0};
    uint32_t retired_ = 0;
    uint32_t finished_ = 0;
    uint32_t started_ = 0;
    rdmadev_wc_status next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
};

} // namespace rdmadev::soft
