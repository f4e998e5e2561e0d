// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "queue_pair.hpp"
#include "timer.hpp"

namespace rdmadev::roce {

/// The least time between two congestion notifications for one QP.
inline constexpr soft::Time kNoticeInterval = std::chrono::microseconds{50};

/// DCQCN's reaction point (Zhu et al., SIGCOMM 2015): limits the rate of all that a QP sends, from
/// a congestion notification until the rate has climbed back. Its timers are worked out when it is
/// next used.
class Throttle final : soft::Timer {
public:
    Throttle(soft::QueuePair &qp, soft::TimerQueue &timers, soft::Time now) noexcept
        : Timer(timers), qp_(qp), raised_(now), free_from_(now)
    {}

    void on_notice(soft::Time now, uint32_t mtu) noexcept;

    /// How many packets may go now, up to @p most. If none may, the QP is scheduled when one can.
    uint32_t allowance(soft::Time now, uint32_t mtu, uint32_t most) noexcept;
    void charge(uint64_t bytes) noexcept { free_from_ += time_for(bytes); }

    [[nodiscard]] bool has_recovered() const noexcept { return rate_ >= kFullRate; }
    [[nodiscard]] bool holds_back() const noexcept { return running(); }
    [[nodiscard]] float gigabits_per_second() const noexcept { return rate_; }

private:
    /// A port need not know its speed. From a slower one's, the first few cuts change nothing.
    static constexpr float kFullRate = 100;

    void on_timer() noexcept override { qp_.schedule(); }
    [[nodiscard]] soft::Time time_for(uint64_t bytes) const noexcept;
    [[nodiscard]] soft::Time period(uint32_t mtu) const noexcept;
    void raise(soft::Time now, uint32_t mtu) noexcept;

    soft::QueuePair &qp_;
    float rate_ = kFullRate; ///< In Gb/s, as is the target.
    float target_ = kFullRate;
    float alpha_ = 1; ///< The share of recent periods that had a notification.
    uint32_t raises_ = 0;
    bool waited_ = false;
    soft::Time raised_;
    soft::Time free_from_;
};

} // namespace rdmadev::roce
