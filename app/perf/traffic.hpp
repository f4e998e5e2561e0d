// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "lanes.hpp"
#include "pace.hpp"
#include "statistics.hpp"

#include <atomic>
#include <memory>
#include <optional>

namespace rdmadev::perf {

/// What one lcore does at one end of any test but bare. Only finished() and received() may be
/// called while another thread steps it.
class alignas(RTE_CACHE_LINE_SIZE) Traffic {
public:
    struct Parts {
        const Case &settings;
        Role role;
        const Share &share;
        const std::optional<Buffers> &local;
        const std::optional<Buffers> &exposed;
        RemoteBuffers remote;
        /// Null unless the case needs them.
        Credits *credits;
        /// Where the client of a latency test puts its times.
        RoundTrips &round_trips;
    };

    /// The share must have a busy QP. This posts its receives.
    static std::unique_ptr<Traffic> make(const Parts &parts);

    Traffic(const Traffic &) = delete;
    Traffic &operator=(const Traffic &) = delete;
    virtual ~Traffic() = default;

    // In a slice these come in this order: before the peer may send, to send, and when it is done.
    virtual void expect() {}
    virtual void start(Limit /*limit*/) {}
    virtual void wrap_up() {}

    /// Polls the worker and acts on what came. Returns 0 if there was nothing to do.
    virtual uint32_t step() = 0;

    /// Whether all that it started has completed.
    [[nodiscard]] bool finished() const { return finished_.load(std::memory_order_acquire); }
    /// Messages that reached a receive, or pings that were answered.
    [[nodiscard]] uint64_t received() const { return received_.load(std::memory_order_relaxed); }
    [[nodiscard]] uint64_t sent() const { return sender ? sender->posted() : 0; }

    /// Throws if one has failed, and was not merely flushed.
    void check_sends();
    /// While the QPs drain: takes completions of any status. Returns how many were flushed.
    uint64_t collect();
    [[nodiscard]] bool all_returned() const;

protected:
    explicit Traffic(const Parts &parts);

    void set_finished(bool finished) { finished_.store(finished, std::memory_order_release); }
    void set_received(uint64_t count) { received_.store(count, std::memory_order_relaxed); }

    rdmadev_worker *worker;
    std::optional<Sender> sender;
    std::optional<Receiver> receiver;

private:
    std::atomic<bool> finished_{true};
    std::atomic<uint64_t> received_{0};
};

} // namespace rdmadev::perf
