// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"
#include "testbed.hpp"

#include <functional>
#include <optional>
#include <string>

namespace rdmadev::perf {

/// Messages that completed, and the time that they took.
struct Tally {
    uint64_t messages = 0;
    double seconds = 0;

    Tally &operator+=(const Tally &other)
    {
        messages += other.messages;
        seconds += other.seconds;
        return *this;
    }
    [[nodiscard]] double mops() const
    {
        return seconds > 0 ? static_cast<double>(messages) / seconds / 1e6 : 0;
    }
    [[nodiscard]] double gbps(uint32_t size) const { return mops() * size * 8 / 1e3; }
};

struct Result {
    struct Yardstick {
        Tally tally;
        /// The median over the slices of the test's rate over bare's.
        double ratio;
    };
    struct Latency {
        double min_us;
        double p50_us;
        double p99_us;
        double max_us;
    };

    Case settings;
    Tally tally;
    std::optional<Yardstick> bare;
    std::optional<Latency> latency;
    uint64_t dropped_packets = 0;
    uint64_t resent_packets = 0;
    /// Why it failed, or empty. It stops at the first failure.
    std::string error;

    [[nodiscard]] bool verified() const
    {
        return settings.verify && error.empty() && tally.messages > 0;
    }
};

/// Hears the figures so far, between slices.
using Progress = std::function<void(const Result &)>;

/// Runs one case. After a failure or an interrupt the result covers the slices that had finished.
Result measure(const Testbed &testbed, const Case &c, const Progress &progress);

} // namespace rdmadev::perf
