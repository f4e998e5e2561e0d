// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "nic_worker.hpp"
#include "work_queue.hpp"

namespace rdmadev::verbs {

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

    [[nodiscard]] Worker &owner() const noexcept { return static_cast<Worker &>(worker()); }
    /// As last known.
    [[nodiscard]] rdmadev_qp_state state() const noexcept { return state_; }

    /// Takes it to RTS for the connection manager, which has found the route.
    void bring_up(const rdmadev_qp_attr &attr, const ibv_ah_attr &route);

    // For its queues.

    /// The bit of a provider's completion that says that a key was invalidated.
    [[nodiscard]] unsigned invalidate_flag() const noexcept { return invalidate_flag_; }
    /// Counts a failed request, and gives its completion.
    rdmadev_wc failure(uint64_t wr_id, rte_mbuf *mbuf, rdmadev_wc_status status,
                       rdmadev_wc_opcode opcode) noexcept;
    void note_backlog(int change) noexcept { in_backlogs_ += static_cast<uint32_t>(change); }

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
    template <class Poster> friend class SendBurst;

    void apply(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void on_timer() noexcept override;

    struct Created {
        Owned<ibv_qp> qp;
        ibv_qp_ex *extended;
    };

    [[nodiscard]] Created create();
    void adopt(Created created);
    void modify_provider(const rdmadev_qp_attr &attr, uint32_t mask);
    [[nodiscard]] int move_provider(ibv_qp_state state) noexcept;
    [[nodiscard]] int query_provider(ibv_qp_state &state) const noexcept;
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

    rdmadev_qp_state state_ = RDMADEV_QPS_RESET;
    bool signal_all_;
    bool provider_in_reset_ = true;
    bool provider_in_sqe_ = false;
    bool owes_last_receive_ = false; ///< The event that an SRQ's QP gives in ERR.
    unsigned invalidate_flag_;
    uint32_t in_backlogs_ = 0;
    uint32_t unflushed_ = 0;             ///< What the provider had when the timer was started.
    const ibv_ah_attr *route_ = nullptr; ///< During bring_up().
    WorkQueue sends_;
    WorkQueue receives_;
    Addressee addressee_;
    Owned<ibv_pd> parent_domain_; ///< It ties the QP to the worker's thread domain.
    Owned<ibv_qp> qp_;
    ibv_qp_ex *extended_ = nullptr; ///< Null where the provider has only ibv_post_send().
};

} // namespace rdmadev::verbs
