// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "flow.hpp"
#include "manager.hpp"
#include "network.hpp"

#include <chrono>
#include <exception>
#include <functional>
#include <list>
#include <optional>

namespace testrdma {

/// Thrown out of any wait when SIGINT, SIGTERM or SIGHUP has come.
struct Interrupted : std::exception {
    explicit Interrupted(int number) : signal(number) {}
    int signal;
};

/// What commands act on, and the loop that keeps it moving. All of it runs on the main lcore, so
/// whatever waits must do so here.
class Session {
public:
    /// Takes over the signals that Interrupted names.
    explicit Session(const std::optional<rdmadev::app::PortOptions> &ports);

    /// Runs the engines and the traffic for a bounded time, and returns whether anything moved.
    /// Throws BackgroundFailure, once, for a flow or a listener that has met one.
    bool advance();

    /// Advances until @p done, and returns false if the time ran out first.
    bool wait_until(const std::function<bool()> &done, std::chrono::nanoseconds timeout);

    /// Sleeps on the descriptors of the workers that are not paused. Returns false if the time ran
    /// out before there was a reason to advance.
    bool sleep_on_workers(Clock::time_point deadline);

    /// Advances until there is input, and returns the part of @p buffer that it filled: none at
    /// the end of the input.
    std::span<char> read(int fd, std::span<char> buffer);

    /// The user's next completion on this CQ, if it is there.
    std::optional<Completion> next_completion(Cq &cq);
    /// Empties the CQ into the flows and its backlog, and returns how many completions it held.
    uint32_t collect(Cq &cq);

    void start_flow(Qp &qp, Qp *peer, const Flow::Plan &plan);
    /// Ends the flows from @p qp, or all if it is null, and prints their totals.
    void stop_flows(const Qp *qp, std::chrono::nanoseconds timeout);
    [[nodiscard]] const std::list<Flow> &flows() const { return flows_; }
    /// Throws if a flow has either of its ends on this QP.
    void require_no_flow(const Object &qp) const;
    /// Throws if a flow posts its own receives there.
    void require_no_flow_into(const Receiver &receiver) const;

    /// Drops the events of an object that was reset or destroyed, as the library does.
    void forget_events(const std::string &name);

    /// Destroys every flow and object.
    void clear();

    Network network;
    Objects objects;
    Manager manager;
    uint64_t next_request_id = 1;
    bool quitting = false;

private:
    uint32_t step();
    uint32_t take(Cq &cq, uint32_t most);
    Completion settle(const rdmadev_wc &wc) const;
    std::optional<rdmadev_path> sender_of(const rdmadev_wc &wc,
                                          std::span<const rdmadev_sge> list) const;
    void rest();

    std::list<Flow> flows_;
    uint16_t next_flow_id_ = 0;
    Clock::time_point last_progress_;
};

} // namespace testrdma
