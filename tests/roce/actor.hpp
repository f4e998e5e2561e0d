// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "arena.hpp"
#include "support/host.hpp"

#include <deque>
#include <functional>
#include <optional>
#include <string>

namespace rdmadev::test {

/// What a run allows its actors, and so which failures they may meet.
struct Script {
    uint32_t requests = 0;
    uint32_t mtu = 0;
    bool receives_first = false; ///< No message is posted before its receive.
    bool uses_bad_key = false;   ///< One request, perhaps.
    bool loses_packets = false;
    bool may_run_out_of_retries = false;
};

/// One end of a connection that posts random work and knows what must come of it.
///
/// The model is a copy of the peer's memory, which only this actor reaches, and to which each
/// request is applied as it is planned. A request that would change what an unfinished READ covers
/// is fenced, as RC demands. Whatever departs from the model throws std::runtime_error.
class Actor {
public:
    static constexpr uint32_t kMemorySize = 32768;

    Actor(Host &host, rte_mempool *pool, const SideOptions &options, const Script &script,
          Dice &dice);
    ~Actor();

    void face(Actor &peer);

    /// Plans and posts some more, if there is room.
    void post_sends();
    void post_receives();
    void check(const rdmadev_wc &wc);

    /// Whether every send that there will be has completed.
    [[nodiscard]] bool sends_over() const;
    /// Once both ends' sends are over, flushes the receives that are left.
    void drain();
    [[nodiscard]] bool drained() const;
    /// The checks that have to wait until both ends are drained.
    void audit() const;
    [[nodiscard]] bool failed() const { return send_failure_.has_value(); }

    /// What it is waiting for.
    [[nodiscard]] std::string status() const;

    Side side;

private:
    struct Range {
        uint32_t offset = 0;
        uint32_t size = 0;
    };

    struct Step {
        Request request;
        rdmadev_wc_opcode opcode{};
        Parcel parcel{};
        uint32_t size = 0;
        Range reads{};
        Range changes{};
        Bytes result{};       ///< Of a READ or an atomic.
        uint64_t message = 0; ///< Counts from 1 the steps that take a receive.
        bool has_bad_key = false;
        std::function<void()> on_success{};
    };

    /// A message from the peer, and the receive that it must land in.
    struct Arrival {
        rdmadev_wc expected{};
        Bytes data{};
        std::function<void()> on_success{};
        Parcel parcel{};
    };

    /// Part of our memory, open to the peer under a key that comes and goes.
    struct Loan {
        enum class State { kNone, kChanging, kOpen };
        State state = State::kNone;
        bool invalidates = false; ///< Not a type 1 window.
        Range range;
        Remote start;
        unsigned users = 0;
    };

    // actor_plan.cpp
    void plan();
    void plan_send();
    void plan_write();
    void plan_read();
    void plan_atomic();
    void plan_loan();
    void plan_recall();
    uint32_t pick_size();
    Remote pick_target(Step &step, Range &range);
    void announce(Step &step, Arrival arrival);
    void add_transfer(Step step, const Bytes &payload, const std::function<Request(Local)> &make);
    void add(Step step);
    [[nodiscard]] bool is_being_read(Range range) const;

    // actor.cpp
    void check_send(const rdmadev_wc &wc);
    void check_receive(const rdmadev_wc &wc);
    void check_failure(const Step &step, rdmadev_wc_status status);
    void retire(rdmadev_wc_status status, rte_mbuf *returned);

    Script script_;
    Dice &dice_;
    rdmadev_qp_cap cap_;
    bool signal_all_;
    Actor *peer_ = nullptr;
    Arena arena_;
    FastReg own_region_;
    FastReg lent_region_;
    Window type_1_;
    Window type_2_;
    Loan loan_;

    Bytes model_;
    std::vector<Range> uncertain_; ///< Where failed requests may or may not have landed.
    std::deque<Step> steps_;       ///< Oldest first. The first `posted_` are in the send queue.
    size_t posted_ = 0;
    uint64_t next_id_ = 0;
    bool all_planned_ = false;
    bool planned_bad_key_ = false;
    std::optional<rdmadev_wc_status> send_failure_;
    uint64_t messages_planned_ = 0;
    uint64_t messages_acknowledged_ = 0;

    std::deque<Arrival> arrivals_;
    uint64_t receives_posted_ = 0;
    uint64_t receives_completed_ = 0;
    uint64_t messages_received_ = 0;
    bool draining_ = false;
};

} // namespace rdmadev::test
