// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "endpoints.hpp"

namespace testrdma {

/// An event of the connection manager's. It may outlive the objects that it names.
struct CmEvent {
    /// Whether the user has to hear of it for a script to pass.
    [[nodiscard]] bool is_failure() const
    {
        return event.type == RDMADEV_CM_FAILED && event.cause != RDMADEV_CM_CAUSE_LOCAL;
    }
    [[nodiscard]] Bytes data() const;
    [[nodiscard]] std::string describe() const;

    rdmadev_cm_event event;
    std::string worker;
    std::string subject; ///< A QP, a listener, or for a lookup the worker.
    uint64_t serial;
};

/// Takes the connection manager's events as they come, since connections advance only then, and
/// keeps them for the user. It also answers for the listeners that have a policy.
class Manager {
public:
    using Filter = std::function<bool(const CmEvent &)>;

    /// Returns how many events there were. Throws BackgroundFailure if it could not answer one.
    uint32_t poll(Objects &objects);
    /// Drops every event.
    void clear() { events_.clear(); }

    /// Removes the oldest event that passes.
    std::optional<CmEvent> take(const Filter &filter);
    [[nodiscard]] bool has_events_of(const Worker &worker) const;
    /// Of the next event.
    [[nodiscard]] uint64_t serial() const { return serial_; }

    static void accept(rdmadev_request *request, Qp &qp, const rdmadev_cm_param &param);

    /// Prints a line on what a listener has done by itself, whatever command is running.
    std::function<void(const std::string &)> announce = [](const std::string &line) {
        fmt::print("{}\n", line);
    };

private:
    void answer(Objects &objects, Listener &listener, rdmadev_request *request) const;
    void record(Objects &objects, Worker &worker, const rdmadev_cm_event &event);

    std::deque<CmEvent> events_;
    uint64_t serial_ = 0;
};

} // namespace testrdma
