// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_branch_prediction.h>
#include <rte_cycles.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <utility>

// What the polling loops share: the clock, and their ways out.
namespace rdmadev::perf {

/// Set by a signal handler. It orders nothing.
inline std::atomic<bool> interrupt_requested{false}; // NOLINT(*-avoid-non-const-global-variables)

/// Leaves a timed loop at once, whatever is in flight.
struct Interrupted : std::exception {};

/// A failure that another may lie behind, which the peer could tell of, or its silence show.
struct Symptom : std::runtime_error {
    using std::runtime_error::runtime_error;
};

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

/// Times a wait that reads the clock only once it has gone on for a while.
class Lull {
public:
    void end() { turns_ = 0; }

    /// Counts an idle turn. Gives how long the lull has lasted on few of them, and 0 on the rest.
    [[nodiscard]] double extend()
    {
        if (likely(++turns_ % kTurnsPerReading != 0)) {
            return 0;
        }
        const uint64_t now = rte_rdtsc();
        if (turns_ == kTurnsPerReading) {
            start_ = now;
        }
        return seconds_in(now - start_);
    }

private:
    static constexpr uint64_t kTurnsPerReading = 256;
    uint64_t turns_ = 0;
    uint64_t start_ = 0;
};

/// Offers the CPU around when a loop has long had no work, since what it waits for may need that
/// CPU. A loop that is being measured is never idle for so long.
class Courtesy {
public:
    void after_turn(uint32_t work)
    {
        if (work != 0) {
            lull_.end();
        } else if (unlikely(lull_.extend() > kSeconds)) {
            sched_yield();
        }
    }

private:
    static constexpr double kSeconds = 100e-6;
    Lull lull_;
};

/// A test runs in slices, so that bare can use the ports in between. A slice starts no message past
/// either limit, but the time is never too short for one.
struct Limit {
    uint64_t messages;
    double seconds;
};

/// Deals messages out evenly to lanes, going on from @p next, so that no lane gets ahead.
void share_out(uint64_t messages, size_t lanes, size_t &next, auto give)
{
    for (size_t left = std::min<uint64_t>(messages, lanes); left > 0; --left) {
        const uint64_t share = messages / left;
        messages -= share;
        give(std::exchange(next, (next + 1) % lanes), share);
    }
}

} // namespace rdmadev::perf
