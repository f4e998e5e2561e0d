// SPDX-License-Identifier: BSD-3-Clause
#include "throttle.hpp"

#include <algorithm>

namespace rdmadev::roce {
namespace {

constexpr soft::Time kPeriod = std::chrono::microseconds{55};
constexpr float kGain = 1.0F / 64;
constexpr float kLowestRate = 0.1F;
constexpr float kAdditiveStep = 0.02F;
/// Each of fast recovery and additive increase lasts this many periods.
constexpr uint32_t kStage = 5;

} // namespace

soft::Time Throttle::time_for(uint64_t bytes) const noexcept
{
    return soft::Time{static_cast<int64_t>(static_cast<float>(bytes * 8) / rate_)};
}

/// A period in which too little was sent to be marked would say nothing.
soft::Time Throttle::period(uint32_t mtu) const noexcept
{
    return std::max(kPeriod, 2 * time_for(mtu));
}

void Throttle::raise(soft::Time now, uint32_t mtu) noexcept
{
    while (!has_recovered() && raised_ + period(mtu) <= now) {
        raised_ += period(mtu);
        alpha_ *= 1 - kGain;
        if (++raises_ > kStage) {
            const uint32_t steps = raises_ > 2 * kStage ? raises_ - 2 * kStage : 1;
            target_ += static_cast<float>(steps) * std::min(kAdditiveStep, target_ / 16);
        }
        rate_ = (rate_ + target_) / 2;
    }
}

void Throttle::on_notice(soft::Time now, uint32_t mtu) noexcept
{
    raise(now, mtu);
    rate_ = std::min(rate_, kFullRate);
    // Notifications go on while the queue drains, and that says nothing of the rate to return to.
    target_ = raises_ != 0 ? rate_ : target_;
    rate_ = std::max(rate_ * (1 - alpha_ / 2), kLowestRate);
    alpha_ += (1 - alpha_) * kGain;
    raises_ = 0;
    raised_ = now;
}

uint32_t Throttle::allowance(soft::Time now, uint32_t mtu, uint32_t most) noexcept
{
    raise(now, mtu);
    if (now < free_from_) {
        waited_ = true;
        start(free_from_);
        return 0;
    }
    // It may make up for a late poll, but not for having had nothing to send.
    const soft::Time packet = time_for(mtu);
    free_from_ = std::max(free_from_, now - (std::exchange(waited_, false) ? most : 1) * packet);
    return static_cast<uint32_t>(std::min<int64_t>(1 + (now - free_from_) / packet, most));
}

} // namespace rdmadev::roce
