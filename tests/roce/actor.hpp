// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "stock.hpp"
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
    bool signal_all = false;     ///< As its QP was created.
    bool receives_first = false; ///< No message is posted before its receive, but to an SRQ.
    bool uses_bad_key = false;   ///< One request, perhaps.
    bool uses_bad_lkey = false;  ///< Likewise.
    bool recalls_early = false;  ///< It may revoke a key that the peer is using.
    bool managed = false;        ///< By the connection manager, which tells of the peer's end.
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

    /// Those of a side for actors, but for its CQs.
    static SideOptions pick_options(Dice &dice);

    /// @param own Is the actor's for one connection.
    /// @param stock The QP's SRQ, if it has one.
    Actor(Side &own, rte_mempool *pool, const Script &script, Dice &dice, Stock *stock = nullptr);
    ~Actor();

    void face(Actor &peer);

    /// Plan and post some more, if there is room. Return whether they did either.
    bool post_sends();
    bool post_receives();
    void check(const rdmadev_wc &wc);

    /// Whether every send that there will be has completed.
    [[nodiscard]] bool sends_over() const;
    /// Once both ends' sends are over, flushes the receives that are left. Returns false if
    /// the QP has been stopped before.
    bool drain();
    /// Drains at any moment.
    void interrupt();
    /// Call it once the QP has been reset or destroyed, which ends its work unseen.
    void abandon();
    [[nodiscard]] bool abandoned() const { return abandoned_; }
    [[nodiscard]] bool drained() const;
    /// The checks that have to wait until both ends are drained.
    void audit() const;
    [[nodiscard]] bool failed() const { return send_failure_.has_value(); }

    /// What it is waiting for.
    [[nodiscard]] std::string status() const;

    Side &side;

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
        bool has_bad_lkey = false;
        bool uses_loan = false;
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
    [[nodiscard]] bool explains_silence() const;
    Parcel take_receive(uint64_t wr_id);
    void retire(rdmadev_wc_status status, rte_mbuf *returned);

    Script script_;
    Dice &dice_;
    rdmadev_qp_cap cap_;
    Stock *stock_;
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
    bool planned_bad_key_ = false; ///< Or one that the peer has recalled early.
    bool planned_bad_lkey_ = false;
    bool recalled_early_ = false;
    std::optional<rdmadev_wc_status> send_failure_;
    uint64_t messages_planned_ = 0;
    uint64_t messages_acknowledged_ = 0;

    std::deque<Arrival> arrivals_;
    uint64_t receives_posted_ = 0;
    uint64_t receives_completed_ = 0;
    uint64_t messages_received_ = 0;
    uint64_t next_shared_receive_ = 0; ///< The least that the SRQ may give next.
    bool draining_ = false;
    bool interrupted_ = false;
    bool abandoned_ = false;
    Bytes final_memory_; ///< Our own, as it was when the QP stopped.
};

/// Throws if the CQ refuses a size that cannot be too small.
void resize_at_random(Cq &cq, Dice &dice);

} // namespace rdmadev::test
