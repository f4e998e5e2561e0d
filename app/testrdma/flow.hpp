// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "endpoints.hpp"

#include <chrono>
#include <string>
#include <vector>

namespace testrdma {

using Clock = std::chrono::steady_clock;

/// Background traffic from one QP. Every message has a payload of its own, which is checked where
/// it lands. On UC and UD each also names itself in its immediate data, and is sent until it
/// arrives.
class Flow {
public:
    enum class Operation {
        kWrite,
        kSend,
        kRead,
        kAtomic,
        kMixed,     ///< Those of the four above that the transport has, in turn.
        kWriteRead, ///< WRITE, then READ it back: needs no access to the peer's side.
    };

    struct Plan {
        [[nodiscard]] bool uses_receives(rdmadev_qp_type type) const
        {
            return type != RDMADEV_QPT_RC || operation == Operation::kSend ||
                   operation == Operation::kMixed;
        }

        Operation operation;
        uint32_t size;
        uint32_t depth; ///< Messages in flight.
        uint64_t count; ///< 0 runs until stopped.
        bool atomics;   ///< The device has them.
        /// A NIC may complete a WRITE before its data has landed, so a READ follows each.
        bool confirms_writes;
        Extent target; ///< Only for kWriteRead.
    };

    /// Set in the wr_id of a flow's requests, and of no others.
    static constexpr uint64_t kTag = 1ULL << 63U;

    /// @p peer is null for kWriteRead.
    Flow(uint16_t id, Qp &qp, Qp *peer, const Plan &plan);

    /// Posts as many messages as there is room for, and returns how many.
    uint32_t post();
    /// Ignores a completion of another flow.
    void complete(const rdmadev_wc &wc);

    /// Lets the messages in flight finish.
    void stop() { stopping_ = true; }
    /// Records the first cause, and flushes what is in flight by moving the QPs to ERR.
    void abort(const std::string &cause);

    /// Whether nothing is in flight and nothing more will be.
    [[nodiscard]] bool finished() const;
    /// Null stands for any QP.
    [[nodiscard]] bool is_from(const Qp *qp) const { return qp == nullptr || qp == &qp_; }
    [[nodiscard]] const std::string &failure() const { return failure_; }
    [[nodiscard]] const Plan &plan() const { return plan_; }
    [[nodiscard]] Qp &qp() const { return qp_; }
    [[nodiscard]] Qp *peer() const { return peer_; }
    /// Where it posts receives, or null if it needs none.
    [[nodiscard]] const Receiver *receiver() const { return receiver_; }
    /// Throws if the flow cannot finish, because the worker of one of its ends is paused.
    void require_unpaused() const;
    [[nodiscard]] std::string report() const;

private:
    struct Slot {
        Operation operation;
        uint64_t serial;
        uint64_t atomics_before;
        unsigned sends_due;
        bool arrival_due;
    };

    [[nodiscard]] bool reliable() const { return qp_.type == RDMADEV_QPT_RC; }
    [[nodiscard]] const Worker *paused_worker() const;
    void begin_message(uint32_t index);
    void post_request(uint32_t index);
    void post_receive(uint32_t inbox);
    void submit(const rdmadev_send_wr &request, Slot &slot);
    uint32_t repeat_lost();
    void arrive(const rdmadev_wc &wc, uint32_t inbox);
    void settle(uint32_t index);
    void verify(const Slot &slot, std::span<const std::byte> actual,
                std::span<const std::byte> expected);
    [[nodiscard]] uint32_t label(uint32_t index) const;
    [[nodiscard]] std::span<std::byte> part(Bytes &memory, uint32_t index) const;
    [[nodiscard]] static std::span<std::byte> last_word(Bytes &memory);
    /// With room for a datagram's header before the message.
    [[nodiscard]] std::span<std::byte> inbox_part(uint32_t inbox);

    uint64_t tag_;
    Qp &qp_;
    Qp *peer_;
    Plan plan_;
    Receiver *receiver_;
    size_t stride_;
    /// One part for each slot. Each ends in a word: for a confirming READ, and to count atomics.
    Bytes near_;
    Bytes far_;
    /// For receives. After a loss, a message lands in the one that was posted for another.
    Bytes inboxes_;
    rdmadev::Mr near_mr_;
    rdmadev::Mr far_mr_;
    rdmadev::Mr inboxes_mr_;
    rdmadev::Ah ah_;
    rdmadev_ud_target destination_{};
    std::vector<Slot> slots_;
    std::vector<uint32_t> free_slots_;
    std::vector<uint32_t> free_inboxes_;
    uint32_t sends_due_ = 0;
    uint32_t receives_due_ = 0;
    uint64_t posted_ = 0;
    uint64_t atomics_ = 0;
    uint64_t checked_ = 0;
    uint64_t checked_bytes_ = 0;
    uint64_t repeated_ = 0;
    bool stopping_ = false;
    std::string failure_;
    Clock::time_point started_ = Clock::now();
    Clock::time_point last_completion_ = started_;
};

} // namespace testrdma
