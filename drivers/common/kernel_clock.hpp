// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "timer.hpp"

#include <ctime>

namespace rdmadev::soft {

/// The kernel's monotonic clock. Its ticks cost a tenth as much to read as the exact time.
class KernelClock {
public:
    static Time now() noexcept { return read(CLOCK_MONOTONIC); }
    static Time last_tick() noexcept { return read(CLOCK_MONOTONIC_COARSE); }
    /// It is no later than this.
    static Time next_tick() noexcept { return last_tick() + tick; }

    static inline const Time tick = [] {
        timespec resolution{};
        clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
        return Time{resolution.tv_nsec};
    }();

private:
    static Time read(clockid_t clock) noexcept
    {
        timespec time{};
        clock_gettime(clock, &time);
        return std::chrono::seconds{time.tv_sec} + Time{time.tv_nsec};
    }
};

} // namespace rdmadev::soft
