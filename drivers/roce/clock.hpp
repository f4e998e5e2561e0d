// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"
#include "timer.hpp"

#include <algorithm>
#include <utility>

namespace rdmadev::roce {

/// An engine's view of the time, which it reads as seldom as it can.
class Clock {
public:
    explicit Clock(Link &link) noexcept
        : link_(link), longest_stride_(link.has_dear_clock() ? 16 : 1)
    {}

    /// Each step and each command starts with this.
    void tick() noexcept { ++steps_; }
    [[nodiscard]] uint64_t steps() const noexcept { return steps_; }

    /// Around a sleep: the next step is to read the time.
    void expect_pause() noexcept { stride_ = 1; }

    /// The same throughout a step.
    soft::Time now() noexcept { return age() == 0 ? last_ : read(); }
    /// What now() was a few microseconds ago or, if quick steps have just turned slow, a few steps.
    soft::Time recent() noexcept { return age() < stride_ ? last_ : read(); }

    soft::Time no_sooner_than(soft::Time delay) noexcept
    {
        constexpr soft::Time kLongDelay = std::chrono::milliseconds{50};
        return (delay >= kLongDelay && age() != 0 ? link_.latest() : now()) + delay;
    }

private:
    [[nodiscard]] uint64_t age() const noexcept { return steps_ - read_in_step_; }

    [[gnu::noinline]] soft::Time read() noexcept
    {
        constexpr soft::Time kShort = std::chrono::microseconds{6};
        const soft::Time before = std::exchange(last_, link_.now());
        if (last_ - before > 3 * kShort) {
            stride_ = 1;
        } else if (last_ - before < kShort && age() >= stride_) {
            stride_ = std::min(2 * stride_, longest_stride_);
        }
        read_in_step_ = steps_;
        return last_;
    }

    Link &link_;
    soft::Time last_{};
    uint64_t steps_ = 1;
    uint64_t read_in_step_ = 0;
    uint32_t stride_ = 1;
    uint32_t longest_stride_;
};

} // namespace rdmadev::roce
