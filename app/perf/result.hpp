// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"
#include "statistics.hpp"

#include <optional>
#include <string>

namespace rdmadev::perf {

/// Messages that completed, or over UC and UD arrived, and the time that they took.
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

/// What the client's clock shows.
struct Figures {
    struct Yardstick {
        Tally tally;
        /// The median over the slices of the test's rate over bare's.
        double ratio;
    };
    struct Latency {
        double min_us;
        double p50_us;
        double p90_us;
        double p99_us;
        double p999_us;
        double max_us;
    };
    struct LatencyYardstick {
        double p50_us;
        /// The median over the slices of the test's median less bare's.
        double added_us;
    };

    Tally tally;
    /// Over UC and UD: messages that did not arrive, or pings that had no answer.
    uint64_t lost_messages = 0;
    double connect_seconds = 0;
    std::optional<Yardstick> bare;
    std::optional<Latency> latency;
    std::vector<Bin> histogram;
    std::optional<LatencyYardstick> bare_latency;
};

struct PacketCounts {
    uint64_t dropped = 0;
    uint64_t resent = 0;
    /// Requests that needed no packet or ring, since their target was mapped.
    uint64_t mapped = 0;
};

struct Result {
    Case settings;
    Figures figures;
    PacketCounts packets;
    /// How much the heaps grew for each QP that this process created and connected.
    uint64_t bytes_per_qp = 0;
    /// Why it failed, or empty. It stops at the first failure.
    std::string error;

    [[nodiscard]] bool verified() const
    {
        return settings.verify && error.empty() && figures.tally.messages > 0;
    }
};

/// How a run ended early, once its QPs have been drained.
struct Ending {
    /// Empty if a signal ended it.
    std::string error;
    uint64_t flushed_requests = 0;
    bool buffers_returned = true;
};

} // namespace rdmadev::perf
