// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_cycles.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace rdmadev::perf {

/// How many times were at least from_us, and less than to_us.
struct Bin {
    double from_us;
    double to_us;
    uint64_t count;
};

/// No histogram has more.
inline constexpr size_t kMaxBins = 96;

/// Counts any number of values in fixed memory, keeping the top bits of each.
class Distribution {
public:
    void add(uint64_t value)
    {
        const auto shift = static_cast<size_t>(std::bit_width(value >> kBits));
        ++buckets_[(shift << kBits) + (value >> shift)];
    }

    void clear() { std::ranges::fill(buckets_, 0); }

    /// The least value that @p fraction of them do not exceed, less at most 0.4%. 0 if empty.
    [[nodiscard]] uint64_t percentile(double fraction) const;

    /// Bins without gaps from the least value to the greatest, in microseconds. About ten of one
    /// round width reach the 90th percentile, and each further one is twice as wide as the last.
    [[nodiscard]] std::vector<Bin> histogram(double us_per_unit) const;

private:
    static uint64_t value_of(size_t bucket)
    {
        return (bucket % (1U << kBits)) << (bucket >> kBits);
    }

    static constexpr unsigned kBits = 9;
    std::vector<uint64_t> buckets_ = std::vector<uint64_t>((64 - kBits + 1) << kBits);
};

/// Times a chain of round trips with one reading of the clock for each, taken when the next ping
/// has left, so that the reading delays nothing.
class RoundTrips {
public:
    RoundTrips() { recent_.reserve(kMostRecent); }

    /// Before the first ping of a chain, and after it.
    void open() { last_ = rte_rdtsc(); }
    void first_left() { first_send_ = advance(); }
    /// After each further ping.
    void next_left() { add(advance()); }
    /// After the last pong. No ping follows it, so the time to send the first stands in.
    void close() { add(advance() + first_send_); }

    /// The latest reading.
    [[nodiscard]] uint64_t now() const { return last_; }
    [[nodiscard]] const Distribution &all() const { return all_; }
    /// The median ticks since this was last asked, or 0 if there were none.
    uint64_t take_median();
    void clear();

private:
    static constexpr size_t kMostRecent = 1U << 16U;

    uint64_t advance()
    {
        const uint64_t before = last_;
        last_ = rte_rdtsc();
        return last_ - before;
    }

    void add(uint64_t ticks)
    {
        all_.add(ticks);
        if (recent_.size() < kMostRecent) {
            recent_.push_back(ticks);
        }
    }

    uint64_t last_ = 0;
    uint64_t first_send_ = 0;
    Distribution all_;
    std::vector<uint64_t> recent_;
};

/// @p values must not be empty.
double median(std::vector<double> values);

} // namespace rdmadev::perf
