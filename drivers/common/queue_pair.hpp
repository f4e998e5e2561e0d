// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "completion_queue.hpp"
#include "memory_access.hpp"
#include "recv_queue.hpp"
#include "send_queue.hpp"
#include "shared_queue.hpp"

namespace rdmadev::soft {

/// How a QP's turn to transmit went.
struct Turn {
    enum class Ending : uint8_t {
        empty,   ///< It has started everything that was posted.
        waiting, ///< For the peer, a timer or a change of state. That will schedule it.
        again,   ///< It wants another turn.
        no_room, ///< The transport could take no more.
    };

    Ending ending;
    uint32_t sent;
};

/// A QP of a software device: its queues, its state, and what the verbs mean. A transport derives
/// from it and moves the bytes.
///
/// The engine watches an active QP's send ring and needs no doorbell for it. The owner publishes a
/// request and then looks at active_; the engine clears active_ and then looks at the ring once
/// more. So one of them always sees the other.
class QueuePair : public core::Qp, public Placed {
public:
    /// What its queues take from the arena.
    static size_t room_for(const rdmadev_qp_init_attr &attr) noexcept;

    QueuePair(Worker &worker, const rdmadev_qp_init_attr &attr, Arena &arena);

    // The owner's side.

    uint32_t post_send(std::span<const rdmadev_send_wr> requests) noexcept final;
    uint32_t post_recv(std::span<const rdmadev_recv_wr> requests) noexcept final;
    rdmadev_qp_state query_state() final { return state_.load(std::memory_order_acquire); }
    bool drained() noexcept final;
    void diagnose(core::Diagnosis &diagnosis) final;

    // Any thread.

    [[nodiscard]] rdmadev_qp_state known_state() const noexcept final { return state(); }

    // The engine's side.

    /// The work of diagnose(). It reads nothing of the owner's, who may be running.
    void examine(core::Diagnosis &diagnosis);
    /// Whether it is in line for a turn.
    [[nodiscard]] bool is_scheduled() const noexcept { return ready_hook_.linked(); }

    [[nodiscard]] rdmadev_qp_state state() const noexcept
    {
        return state_.load(std::memory_order_relaxed);
    }
    SendQueue &sends() noexcept { return sends_; }
    RecvQueue &receives() noexcept { return receives_; }
    [[nodiscard]] const MemoryAccess &memory() const noexcept { return memory_; }
    /// The way to the buffers of its receives.
    [[nodiscard]] const MemoryAccess &receive_memory() const noexcept { return *receive_memory_; }
    /// Whether there is a receive for a message that is beginning.
    bool find_receive() noexcept { return receives_.available() || borrow_receive(); }
    /// The size of the receive that find_receive() would find, which stays where it is.
    std::optional<uint32_t> next_capacity() noexcept
    {
        RecvQueue &queue = receives_.available() || srq() == nullptr
                               ? receives_
                               : static_cast<SharedQueue *>(srq())->receives();
        return queue.available() ? std::optional{queue.oldest().capacity()} : std::nullopt;
    }
    /// Whether the peer may ask for an RDMADEV_ACCESS_REMOTE_* operation.
    [[nodiscard]] bool permits(uint32_t operation) const noexcept
    {
        return (access_ & operation) != 0;
    }

    [[nodiscard]] bool flushes_sends() const noexcept { return state() >= RDMADEV_QPS_SQE; }

    /// Starts to fetch the object into the cache, with eight lines more for a transport's part.
    void prefetch() const noexcept { plumbing::prefetch(this, sizeof(QueuePair) + 8 * kCacheLine); }
    void prefetch_requests() const noexcept
    {
        constexpr uint32_t kBlocks = 16;
        const SendRing ring = sends_.ring();
        for (uint32_t count = 0, position = sends_.started(); count < kBlocks; ++count) {
            __builtin_prefetch(&ring[position]);
            position = ring.after(position, 1);
        }
    }

    /// Asks for a turn.
    void schedule() noexcept
    {
        if (flushes_sends()) [[unlikely]] {
            schedule_delivery(); // Flushing must not wait for the transport to have room.
        } else {
            engine_.ready_.push_back(ready_hook_);
        }
    }

    /// Call after finishing requests in either queue.
    void schedule_delivery() noexcept { engine_.completing_.push_back(completing_hook_); }

    /// The same for receives. An inline engine writes their completions at once.
    void complete_receives() noexcept
    {
        if (engine_.threaded() || completing_hook_.linked() || deliver_receives(false).cq_full) {
            schedule_delivery();
        }
    }

    /// Carries out a peer's atomic and gives the old value.
    [[gnu::always_inline]] Fault execute_atomic(bool compare_and_swap, uint32_t key,
                                                uint64_t address, Operands compare_add_and_swap,
                                                uint64_t &old) const noexcept
    {
        uint64_t *target = nullptr;
        const Fault fault = permits(RDMADEV_ACCESS_REMOTE_ATOMIC)
                                ? memory_.find_atomic_target(key, address, target)
                                : Fault::not_allowed;
        if (fault == Fault::none) [[likely]] {
            old = apply_atomic(*target, compare_and_swap, compare_add_and_swap);
        }
        return fault;
    }

    [[nodiscard]] bool has_had_request() const noexcept { return established_; }
    void note_first_request() noexcept;

    /// The number of its connection, if the connection manager has it, and otherwise 0.
    [[nodiscard]] uint32_t connection() const noexcept { return connection_; }
    void set_connection(uint32_t number) noexcept { connection_ = number; }

    /// From any state but RESET.
    void enter_error() noexcept;
    /// Fails the oldest unfinished send. An RC QP enters ERR, and any other SQE. @p cause is for
    /// the log, if the status does not explain it.
    void fail_send(rdmadev_wc_status status, const char *cause = nullptr) noexcept;
    /// Fails the QP for a request from the peer, once the peer has been told.
    void fail_request(Fault fault, bool uses_receive) noexcept;

protected:
    /// Sends a bounded amount, in any state but SQE and ERR.
    virtual Turn take_turn() noexcept = 0;
    /// Applies a change of attributes or state. It may throw, having changed nothing.
    virtual void configure(const rdmadev_qp_attr &attr, uint32_t mask) = 0;
    /// Forgets the connection, on the way to ERR or RESET. It may be called again.
    virtual void disconnect() noexcept = 0;
    /// Adds the transport's part to examine(), in any state from RTR to SQE.
    virtual void examine_transport(core::Diagnosis & /*diagnosis*/) {}

    /// The transport's destructor calls this. @p unpublish runs on the engine.
    void shut_down(const std::function<void()> &unpublish) noexcept;

private:
    friend Worker;

    void apply(const rdmadev_qp_attr &attr, uint32_t mask) final;
    void change_state(const rdmadev_qp_attr &attr, uint32_t mask);
    uint32_t post_datagrams(std::span<const rdmadev_send_wr> requests) noexcept;
    /// For an inline engine: whether the one request that was just posted is short, and the only
    /// one.
    [[nodiscard]] bool is_all_that_waits() const noexcept;
    void wake() noexcept;
    void answer_doorbell() noexcept
    {
        watched_ = true;
        schedule();
    }
    void clean_cqs() noexcept;
    void examine_queues(core::Diagnosis &diagnosis);

    bool borrow_receive() noexcept;
    void enter_reset() noexcept;
    void leave_sqe();

    void raise(rdmadev_event_type type) noexcept;
    rdmadev_event take_event() noexcept;
    Delivery deliver() noexcept;
    [[gnu::always_inline]] Delivery deliver_receives(bool flush) noexcept
    {
        return receives_.deliver({recv_ring_, this, num()}, flush);
    }
    bool may_linger() noexcept;
    /// False if more work has come meanwhile.
    bool try_to_idle() noexcept;

    // What the owner reads at each post.
    alignas(kCacheLine) Worker &engine_;
    CompletionRing &send_ring_;
    CompletionRing &recv_ring_;
    QueuePair *next_rung_ = nullptr;
    /// Only the engine's side changes it. Release: ERR is set before the failure's completion.
    std::atomic<rdmadev_qp_state> state_{RDMADEV_QPS_RESET};
    /// The engine will look at the queues without a further doorbell.
    std::atomic<bool> active_{false};
    const bool is_datagram_;
    const uint16_t max_send_sge_;
    const uint16_t max_recv_sge_; ///< 0 with an SRQ.
    uint32_t access_ = 0;
    const MemoryAccess *receive_memory_;

    SendQueue sends_;
    [[no_unique_address]] RecvQueue receives_; // What follows fills the engine's line of it.

    plumbing::ListHook<QueuePair> completing_hook_{this};
    plumbing::ListHook<QueuePair> ready_hook_{this};
    MemoryAccess memory_;
    plumbing::ListHook<QueuePair> event_hook_{this};
    uint32_t events_ = 0; ///< A bit for each type that waits.
    uint32_t connection_ = 0;
    uint8_t empty_looks_ = 0;
    bool watched_ = false; ///< The doorbell that set active_ has been answered.
    bool established_ = false;
    bool notify_sq_drained_ = false;
    bool notify_last_receive_ = false;
};

} // namespace rdmadev::soft
