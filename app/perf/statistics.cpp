// SPDX-License-Identifier: BSD-3-Clause
#include "statistics.hpp"

#include <numeric>

namespace rdmadev::perf {

uint64_t Distribution::percentile(double fraction) const
{
    const double wanted =
        fraction * static_cast<double>(std::reduce(buckets_.begin(), buckets_.end()));
    uint64_t seen = 0;
    for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
        seen += buckets_[bucket];
        if (seen > 0 && static_cast<double>(seen) >= wanted) {
            return (bucket % (1U << kBits)) << (bucket >> kBits);
        }
    }
    return 0;
}

uint64_t RoundTrips::take_median()
{
    if (recent_.empty()) {
        return 0;
    }
    const auto middle = recent_.begin() + std::ssize(recent_) / 2;
    std::ranges::nth_element(recent_, middle);
    const uint64_t ticks = *middle;
    recent_.clear();
    return ticks;
}

void RoundTrips::clear()
{
    all_.clear();
    recent_.clear();
}

double median(std::vector<double> values)
{
    std::ranges::sort(values);
    return std::midpoint(values.at((values.size() - 1) / 2), values.at(values.size() / 2));
}

} // namespace rdmadev::perf
