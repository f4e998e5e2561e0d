// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_branch_prediction.h>
#include <rte_cycles.h>

#include <atomic>
#include <cstdint>
#include <exception>

namespace rdmadev::perf {

/// Set by a signal handler. It orders nothing.
inline std::atomic<bool> interrupt_requested{false}; // NOLINT(*-avoid-non-const-global-variables)

/// Leaves a timed loop at once, whatever is in flight.
struct Interrupted : std::exception {};

inline void leave_if_interrupted()
{
    if (unlikely(interrupt_requested.load(std::memory_order_relaxed))) {
        throw Interrupted{};
    }
}

inline uint64_t ticks_in(double seconds)
{
    return static_cast<uint64_t>(seconds * static_cast<double>(rte_get_tsc_hz()));
}

inline double seconds_in(uint64_t ticks)
{
    return static_cast<double>(ticks) / static_cast<double>(rte_get_tsc_hz());
}

/// For a polling loop to ask on every turn: it reads the clock on few of them.
class Deadline {
public:
    explicit Deadline(double seconds) : end_(rte_rdtsc() + ticks_in(seconds)) {}

    [[nodiscard]] bool passed() { return ++turns_ % kTurnsPerReading == 0 && rte_rdtsc() >= end_; }

private:
    static constexpr unsigned kTurnsPerReading = 16;
    uint64_t end_;
    unsigned turns_ = 0;
};

/// How long to wait for something that was sent and should be there already.
inline constexpr double kPatienceSeconds = 2;

/// A slice starts no message past either limit, but always at least one.
struct Limit {
    uint64_t messages;
    double seconds;
};

/// A test's traffic. It runs in slices, so that another workload can use the ports in between.
class Workload {
public:
    Workload() = default;
    Workload(const Workload &) = delete;
    Workload &operator=(const Workload &) = delete;
    virtual ~Workload() = default;

    /// Runs one slice, waits for all that it started, and returns how many messages that was.
    /// Throws Interrupted, or std::runtime_error with the cause of a failure.
    virtual uint64_t run(Limit limit) = 0;
};

} // namespace rdmadev::perf
