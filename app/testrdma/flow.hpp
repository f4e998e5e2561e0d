// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "objects.hpp"

#include <chrono>
#include <string>
#include <vector>

namespace testrdma {

using Clock = std::chrono::steady_clock;

/// Background traffic from one QP. Every message has a payload of its own, which is checked where
/// it lands.
class Flow {
public:
    enum class Operation {
        kWrite,
        kRead,
        kSend,
        kAtomic,
        kMixed,     ///< The four above, in turn.
        kWriteRead, ///< WRITE, then READ it back: needs no access to the peer's side.
    };

    struct Plan {
        [[nodiscard]] bool uses_receives() const
        {
            return operation == Operation::kSend || operation == Operation::kMixed;
        }

        Operation operation;
        uint32_t size;
        uint32_t depth; ///< Messages in flight.
        uint64_t count; ///< 0 runs until stopped.
        Extent target;  ///< Only for kWriteRead.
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
    [[nodiscard]] bool finished() const { return stopping_ && free_slots_.size() == slots_.size(); }
    /// Null stands for any QP.
    [[nodiscard]] bool is_from(const Qp *qp) const { return qp == nullptr || qp == &qp_; }
    [[nodiscard]] const std::string &failure() const { return failure_; }
    [[nodiscard]] const Plan &plan() const { return plan_; }
    [[nodiscard]] Qp &qp() const { return qp_; }
    [[nodiscard]] Qp *peer() const { return peer_; }
    /// Throws if the flow cannot finish, because the worker of one of its ends is paused.
    void require_unpaused() const;
    [[nodiscard]] std::string report() const;

private:
    struct Slot {
        Operation operation;
        uint64_t serial;
        uint64_t atomics_before;
        unsigned completions_due;
    };

    void post_message(uint32_t index);
    template <class Request> void submit(Qp &qp, const Request &request, Slot &slot);
    void verify(uint32_t index);
    [[nodiscard]] std::span<std::byte> part(std::vector<std::byte> &memory, uint32_t index) const;

    uint64_t tag_;
    Qp &qp_;
    Qp *peer_;
    Plan plan_;
    size_t stride_;
    /// One part for each slot. The far side ends in the word that atomics count in.
    std::vector<std::byte> near_;
    std::vector<std::byte> far_;
    rdmadev::Mr near_mr_;
    rdmadev::Mr far_mr_;
    std::vector<Slot> slots_;
    std::vector<uint32_t> free_slots_;
    uint64_t posted_ = 0;
    uint64_t atomics_ = 0;
    uint64_t checked_ = 0;
    uint64_t checked_bytes_ = 0;
    bool stopping_ = false;
    std::string failure_;
    Clock::time_point started_ = Clock::now();
    Clock::time_point ended_;
};

} // namespace testrdma
