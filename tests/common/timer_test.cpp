// SPDX-License-Identifier: BSD-3-Clause
#include "timer.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>

namespace rdmadev::soft {
namespace {

struct Alarm final : Timer {
    using Timer::Timer;
    void on_timer() noexcept override { rang = true; }

    Time wanted = kNever;
    bool rang = false;
};

TEST(Timers, EachFiresWhenDueAndNoSoonerWhateverTheSpans)
{
    std::mt19937_64 random{1}; // NOLINT(cert-msc*)
    const auto span = [&] { return Time{random() >> (20 + random() % 44)}; };
    TimerQueue queue;
    std::deque<Alarm> alarms;
    while (alarms.size() < 200) {
        alarms.emplace_back(queue);
    }
    Time now{1};
    int rung = 0;
    for (int round = 0; round < 2000; ++round) {
        for (int change = 0; change < 20; ++change) {
            Alarm &alarm = alarms[random() % alarms.size()];
            alarm.wanted = change < 18 ? now + span() - Time{1} : kNever;
            change == 19 ? alarm.cancel() : alarm.start(alarm.wanted);
        }
        ASSERT_LE(queue.next(), std::ranges::min_element(alarms, {}, &Alarm::wanted)->wanted);
        for (now += span() / 1000; queue.next() <= now;) {
            queue.expire(now);
        }
        for (Alarm &alarm : alarms) {
            ASSERT_EQ(alarm.rang, alarm.wanted <= now);
            if (std::exchange(alarm.rang, false)) {
                alarm.wanted = kNever;
                ++rung;
            }
        }
    }
    EXPECT_GT(rung, 1000);
    std::ranges::for_each(alarms, &Alarm::cancel);
    EXPECT_EQ(queue.next(), kNever);
}

} // namespace
} // namespace rdmadev::soft
