// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "timer.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace rdmadev::roce {

/// A delay on a path, kept in half the room.
using Delay = std::chrono::duration<int32_t, std::nano>;

inline Delay as_delay(soft::Time time) noexcept
{
    return std::clamp<soft::Time>(time, soft::Time{1}, std::chrono::milliseconds{200});
}

/// A path's round-trip time.
class RoundTrip {
public:
    void add(Delay sample) noexcept
    {
        least_ = std::min(least_, sample);
        if (!is_known()) {
            smoothed_ = last_ = sample;
            return;
        }
        // One pause of either end's is not to slow the recoveries that follow.
        sample = std::min(sample, as_delay(2 * overdue() + std::chrono::microseconds{500}));
        jitter_ += (abs(sample - std::exchange(last_, sample)) - jitter_) / 16;
        smoothed_ += (sample - smoothed_) / 4;
    }

    [[nodiscard]] bool is_known() const noexcept { return smoothed_ != Delay{}; }
    [[nodiscard]] Delay smoothed() const noexcept { return smoothed_; }
    /// The usual change from one sample to the next, to which a queue adds little.
    [[nodiscard]] Delay jitter() const noexcept { return jitter_; }
    [[nodiscard]] Delay least() const noexcept { return least_; }
    /// After this long, an answer has probably been lost.
    [[nodiscard]] soft::Time overdue() const noexcept
    {
        return smoothed_ + std::max(smoothed_, 4 * jitter_);
    }

private:
    Delay smoothed_{};
    Delay jitter_{};
    Delay last_{};
    Delay least_ = Delay::max();
};

} // namespace rdmadev::roce
