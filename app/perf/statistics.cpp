// SPDX-License-Identifier: BSD-3-Clause
#include "statistics.hpp"

#include <cmath>
#include <numeric>

namespace rdmadev::perf {
namespace {

/// The least of 1, 2, 5, 10, 20 and so on that is not below @p value.
double round_up(double value)
{
    const double decade = std::pow(10, std::floor(std::log10(std::max(value, 1.0))));
    for (const double factor : {1, 2, 5}) {
        if (factor * decade >= value) {
            return factor * decade;
        }
    }
    return 10 * decade;
}

} // namespace

uint64_t Distribution::percentile(double fraction) const
{
    const double wanted =
        fraction * static_cast<double>(std::reduce(buckets_.begin(), buckets_.end()));
    uint64_t seen = 0;
    for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
        seen += buckets_[bucket];
        if (seen > 0 && static_cast<double>(seen) >= wanted) {
            return value_of(bucket);
        }
    }
    return 0;
}

std::vector<Bin> Distribution::histogram(double us_per_unit) const
{
    constexpr double kMostEvenBins = 12;
    // Whole nanoseconds add up exactly.
    const auto ns = [&](uint64_t value) { return static_cast<double>(value) * us_per_unit * 1e3; };
    const double least = ns(percentile(0));
    const double usual = ns(percentile(0.9));
    // A bin that is narrower than the buckets could only be empty by chance.
    double width = round_up(std::max((usual - least) / kMostEvenBins, usual / (1U << (kBits - 1))));
    double edge = std::floor(least / width) * width;
    std::vector<Bin> bins;
    for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
        if (buckets_[bucket] == 0) {
            continue;
        }
        while (bins.empty() || ns(value_of(bucket)) >= edge) {
            width *= edge > usual ? 2 : 1;
            bins.push_back({edge / 1e3, (edge + width) / 1e3, 0});
            edge += width;
        }
        bins.back().count += buckets_[bucket];
    }
    return bins;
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
