// SPDX-License-Identifier: BSD-3-Clause
// The engine's scheduling: doorbells, read-ahead, full CQs and timers.

#include "sink_device.hpp"
#include "support/counters.hpp"

#include <gtest/gtest.h>
#include <rte_lcore.h>

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr rdmadev_send_wr kEmptySend{.opcode = RDMADEV_WR_SEND, .flags = RDMADEV_SEND_SIGNALED};

class Engine : public testing::Test {
protected:
    void poll_until_idle()
    {
        for (int count = 0; count < 200; ++count) {
            lane.worker.poll();
        }
    }

    SinkDevice device;
    Pd pd{&device};
    SinkLane lane{device, pd, 4};
};

TEST_F(Engine, RunsWithoutEal)
{
    EXPECT_EQ(lane.run(kEmptySend), RDMADEV_WC_SUCCESS);
    EXPECT_EQ(rte_lcore_count(), 0);
}

TEST_F(Engine, ReadsAheadOnAnActiveQpAndIsRungForAnIdleOne)
{
    for (int count = 0; count < 100; ++count) {
        ASSERT_EQ(lane.run(kEmptySend), RDMADEV_WC_SUCCESS);
        lane.worker.poll();
    }
    EXPECT_EQ(counter(lane.qp.get(), "doorbells"), 1);
    poll_until_idle();
    EXPECT_EQ(lane.run(kEmptySend), RDMADEV_WC_SUCCESS);
    EXPECT_EQ(counter(lane.qp.get(), "doorbells"), 2);
}

TEST_F(Engine, GivesIdleQpsNoTurns)
{
    std::vector<Qp> qps;
    for (int count = 0; count < 100; ++count) {
        const rdmadev_send_wr unsignalled{.opcode = RDMADEV_WR_SEND};
        ASSERT_EQ(qps.emplace_back(lane.connected_qp(pd)).post({&unsignalled, 1}), 1);
    }
    poll_until_idle();
    EXPECT_EQ(device.sent.size(), 100);
    device.turns = 0;
    poll_until_idle();
    EXPECT_EQ(device.turns, 0);
}

TEST_F(Engine, AQpCanBeDestroyedWithItsDoorbellUnanswered)
{
    Qp doomed = lane.connected_qp(pd);
    ASSERT_EQ(doomed.post({&kEmptySend, 1}), 1);
    ASSERT_EQ(lane.qp.post({&kEmptySend, 1}), 1);
    doomed.reset();
    EXPECT_EQ(lane.poll(), RDMADEV_WC_SUCCESS);
    EXPECT_EQ(lane.poll(), std::nullopt);
}

TEST_F(Engine, ManyQpsThatWaitForOneCqAreAllServed)
{
    std::vector<Qp> qps;
    for (int count = 0; count < 200; ++count) {
        ASSERT_EQ(qps.emplace_back(lane.connected_qp(pd)).post({&kEmptySend, 1}), 1);
    }
    poll_until_idle();
    EXPECT_EQ(device.sent.size(), 200); // A full CQ holds back completions, not work.
    int completed = 0;
    while (lane.poll() == RDMADEV_WC_SUCCESS) {
        ++completed;
    }
    EXPECT_EQ(completed, 200);
}

TEST_F(Engine, ACrowdThatWaitsForOneCqLosesNothingAndHoldsUpNoOtherCq)
{
    constexpr size_t kCrowd = 400;
    Cq other_cq{lane.worker, 1};
    Qp other{lane.worker, {.pd = pd, .send_cq = other_cq, .recv_cq = other_cq}};
    other.connect(other.endpoint(), other.endpoint());
    std::vector<Qp> qps;
    while (qps.size() < kCrowd) {
        ASSERT_EQ(qps.emplace_back(lane.connected_qp(pd)).post({&kEmptySend, 1}), 1);
    }
    ASSERT_EQ(other.post(std::vector(3, kEmptySend)), 3);
    for (int count = 0; count < 3; ++count) {
        poll_until_idle();
        rdmadev_wc completion{};
        EXPECT_EQ(other_cq.poll({&completion, 1}).size(), 1);
    }
    size_t completed = 0;
    while (lane.poll() == RDMADEV_WC_SUCCESS) {
        ++completed;
    }
    EXPECT_EQ(completed, kCrowd);
}

struct Alarm final : soft::Timer {
    using Timer::Timer;
    void on_timer() noexcept override { ++fired; }
    int fired = 0;
};

TEST(Timer, FiresOnceAtItsLatestDeadline)
{
    soft::TimerQueue queue;
    Alarm pushed_back{queue};
    Alarm brought_forward{queue};
    Alarm stopped{queue};
    for (Alarm *alarm : {&pushed_back, &brought_forward, &stopped}) {
        alarm->start(10ns);
    }
    pushed_back.start(20ns);
    brought_forward.start(5ns);
    stopped.stop();
    const auto fired_by = [&](soft::Time now) {
        queue.expire(now);
        return std::array{pushed_back.fired, brought_forward.fired, stopped.fired};
    };
    EXPECT_EQ(fired_by(4ns), (std::array{0, 0, 0}));
    EXPECT_EQ(fired_by(5ns), (std::array{0, 1, 0}));
    EXPECT_EQ(fired_by(19ns), (std::array{0, 1, 0}));
    EXPECT_EQ(queue.next(), 20ns);
    EXPECT_EQ(fired_by(1s), (std::array{1, 1, 0}));
    EXPECT_EQ(queue.next(), soft::kNever);
}

TEST(Timer, LeavesTheQueueWhenDestroyed)
{
    soft::TimerQueue queue;
    Alarm{queue}.start(1ns);
    EXPECT_EQ(queue.next(), soft::kNever);
}

TEST(CopyBytes, CopiesExactlyItsBytesAtEverySize)
{
    std::array<std::byte, 100> from{};
    std::ranges::generate(from, [next = 1]() mutable { return static_cast<std::byte>(next++); });
    for (size_t size = 0; size < 90; ++size) {
        std::array<std::byte, 100> to{};
        std::array<std::byte, 100> expected{};
        soft::copy_bytes(&to[3], from.data(), size);
        std::copy_n(from.begin(), size, &expected[3]);
        ASSERT_EQ(to, expected) << size;
    }
}

} // namespace
} // namespace rdmadev::test
