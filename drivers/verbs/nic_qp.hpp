// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "nic_worker.hpp"
#include "work_queue.hpp"

namespace rdmadev::verbs {

using AddRun = size_t (*)(QueuePair &, const rdmadev_send_wr *, size_t, Slot *, size_t) noexcept;

/// A provider's QP, and the driver's view of it. That view decides what may be posted, and learns
/// of a failure from a completion, an event or a query, whichever comes first.
class QueuePair final : public core::Qp, soft::Timer {
public:
    QueuePair(Worker &worker, const rdmadev_qp_init_attr &attr);
    ~QueuePair() override;

    uint32_t post_send(std::span<const rdmadev_send_wr> requests) noexcept override;
    uint32_t post_recv(std::span<const rdmadev_recv_wr> requests) noexcept override;
    [[nodiscard]] rdmadev_qp_state query_state() override;
    [[nodiscard]] bool drained() noexcept override;
    void diagnose(core::Diagnosis &diagnosis) override;

    [[nodiscard]] Worker &owner() const noexcept { return static_cast<Worker &>(worker()); }
    [[nodiscard]] ibv_qp *get() const noexcept { return qp_.get(); }
    [[nodiscard]] bool may_fetch() const noexcept { return may_fetch_; }
    /// The flags that every send gets.
    [[nodiscard]] unsigned added_flags() const noexcept { return added_flags_; }
    /// As last known.
    [[nodiscard]] rdmadev_qp_state state() const noexcept { return state_; }

    /// Takes it to RTS for the connection manager, which has found the route.
    void bring_up(const rdmadev_qp_attr &attr, const ibv_ah_attr &route);

    /// The type 2 windows that are bound through it.
    plumbing::List<Window> &bound_windows() noexcept { return bound_windows_; }

    // For its queues.

    /// The bit of a provider's completion that says that a key was invalidated.
    [[nodiscard]] unsigned invalidate_flag() const noexcept { return invalidate_flag_; }
    /// The completion of a receive that has succeeded, as far as they are all alike.
    [[nodiscard]] const rdmadev_wc &blank() const noexcept { return blank_; }
    /// Counts a failed request, and gives its completion.
    rdmadev_wc failure(uint64_t wr_id, rte_mbuf *mbuf, rdmadev_wc_status status,
                       rdmadev_wc_opcode opcode) noexcept;
    WorkQueue &queue_of(const rdmadev_wc &wc) noexcept
    {
        return wc.opcode >= RDMADEV_WC_RECV ? receives_ : sends_;
    }

    void on_event(rdmadev_event_type type) noexcept;
    /// The provider has failed a request.
    void on_failed_completion(const WorkQueue &queue) noexcept;
    /// The driver has.
    void on_local_failure() noexcept;
    /// Moves it to ERR for a caller that cannot be told of a failure.
    void fail() noexcept;
    /// The provider's QP is in ERR.
    void enter_error() noexcept;

private:
    template <class Poster> friend class SendBatch;

    uint32_t post_fitting(std::span<const rdmadev_recv_wr> requests) noexcept;
    // For a burst that does not go in one piece.
    uint32_t post_awkward(std::span<const rdmadev_send_wr> requests, uint32_t done) noexcept;
    uint32_t post_awkward(std::span<const rdmadev_recv_wr> requests) noexcept;
    /// Stops at a request that is invalid or must go apart. The queue has room, and has not
    /// stopped.
    uint32_t post_batch(std::span<const rdmadev_send_wr> requests, bool alone) noexcept
    {
        return post_batch_(*this, requests, alone);
    }
    static uint32_t post_lists_classically(QueuePair &qp, std::span<const rdmadev_send_wr> requests,
                                           bool alone) noexcept;
    /// For a request that cannot go in a batch.
    uint32_t post_apart(const rdmadev_send_wr &wr) noexcept;
    /// Pushes what the provider has taken of @p requests, of which @p hidden were signalled
    /// unasked.
    uint32_t conclude(Submitted submitted, std::span<const rdmadev_send_wr> requests,
                      uint32_t hidden) noexcept;
    [[gnu::cold]] uint32_t conclude_failure(Submitted submitted,
                                            std::span<const rdmadev_send_wr> requests,
                                            uint32_t hidden) noexcept;
    void choose_posting() noexcept;

    void apply(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void on_timer() noexcept override;

    struct Created {
        Owned<ibv_qp> qp;
        bool extended;
    };

    [[nodiscard]] Created create();
    void adopt(Created created);
    void destroy_provider() noexcept;
    void modify_provider(const rdmadev_qp_attr &attr, uint32_t mask);
    [[nodiscard]] int move_provider(ibv_qp_state state) noexcept;
    [[nodiscard]] int query_provider(ibv_qp_attr &attr) const noexcept;
    void await_drained_sends() const;
    void move_to_error();
    void reset();
    void await_last_receive() noexcept;
    void tell_of_last_receive() noexcept;
    void recall() noexcept;
    void collect_all() noexcept;
    void clear() noexcept;
    [[nodiscard]] uint32_t with_provider() const noexcept
    {
        return sends_.with_provider() + receives_.with_provider();
    }

    rdmadev_wc blank_{.qp = this, .opcode = RDMADEV_WC_RECV};
    decltype(&post_lists_classically) post_batch_ = nullptr;
    /// By opcode, and by where the data is.
    std::array<std::array<AddRun, 3>, RDMADEV_WR_RDMA_READ + 1> runs_{};
    rdmadev_qp_state state_ = RDMADEV_QPS_RESET;
    unsigned added_flags_;
    uint32_t largest_ = 0; ///< Of a message.
    uint32_t largest_inline_ = 0;
    bool extended_ = false;         ///< It has the ibv_wr_* calls.
    bool provider_refused_ = false; ///< During this post.
    bool may_fetch_ = false;        ///< Its max_rd_atomic is above 0.
    bool provider_in_reset_ = true;
    bool provider_in_sqe_ = false;
    bool owes_last_receive_ = false; ///< The event that an SRQ's QP gives in ERR.
    bool owes_sq_drained_ = false;
    unsigned invalidate_flag_;
    uint32_t unflushed_ = 0;             ///< What the provider had when the timer was started.
    const ibv_ah_attr *route_ = nullptr; ///< During bring_up().
    WorkQueue sends_;
    WorkQueue receives_;
    plumbing::List<Window> bound_windows_;
    Addressee addressee_;
    Owned<ibv_pd> parent_domain_; ///< It ties the QP to the worker's thread domain.
    Owned<ibv_qp> qp_;
};

} // namespace rdmadev::verbs
