// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace rdmadev::perf {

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

private:
    static constexpr unsigned kBits = 9;
    std::vector<uint64_t> buckets_ = std::vector<uint64_t>((64 - kBits + 1) << kBits);
};

/// @p values must not be empty.
double median(std::vector<double> values);

} // namespace rdmadev::perf
