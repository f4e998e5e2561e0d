// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "timer.hpp"

#include <ctime>

namespace rdmadev::shm {

/// The kernel's monotonic clock. Its ticks cost a tenth as much to read as the exact time.
class Clock {
public:
    static soft::Time now() noexcept { return read(CLOCK_MONOTONIC); }
    static soft::Time last_tick() noexcept { return read(CLOCK_MONOTONIC_COARSE); }
    /// It is no later than this.
    static soft::Time next_tick() noexcept { return last_tick() + tick; }

    static inline const soft::Time tick = [] {
        timespec resolution{};
        clock_getres(CLOCK_MONOTONIC_COARSE, &resolution);
        return soft::Time{resolution.tv_nsec};
    }();

private:
    static soft::Time read(clockid_t clock) noexcept
    {
        timespec time{};
        clock_gettime(clock, &time);
        return std::chrono::seconds{time.tv_sec} + soft::Time{time.tv_nsec};
    }
};

} // namespace rdmadev::shm
