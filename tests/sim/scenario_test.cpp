// SPDX-License-Identifier: BSD-3-Clause
// Throughput and fairness in virtual time. A run follows from its seed, so the figures are exact.
#include "incast.hpp"
#include "roce/seeds.hpp"

#include <gtest/gtest.h>

namespace rdmadev::test::sim {
namespace {

/// Payload of 4,096 bytes has 82 around it on the wire.
constexpr double kFullLink = 4096.0 / (4096 + 82);

/// Senders that react to nothing, so that what they meet is the simulator's doing.
Scenario blind(uint32_t senders, uint32_t window)
{
    return {.senders = senders,
            .device = "congestion=off,window=" + std::to_string(window),
            .warm_up = 1ms,
            .duration = 2ms};
}

TEST(Simulator, CarriesWhatTheSlowerLinkCan)
{
    Scenario scenario = blind(1, 128);
    EXPECT_NEAR(measure(scenario).goodput(), kFullLink, 0.002);
    scenario.sender.gbps = 25;
    EXPECT_NEAR(measure(scenario).goodput(), kFullLink / 4, 0.002);
}

TEST(Simulator, TakesARoundTripForEachWindow)
{
    Scenario scenario = blind(1, 1);
    scenario.duration = 10ms;
    const auto packets = static_cast<int64_t>(measure(scenario).bytes.front() / scenario.mtu);
    EXPECT_GT(scenario.duration / packets, 20us);
    EXPECT_LT(scenario.duration / packets, 22us);
}

TEST(Simulator, QueuesAndThenDropsWhatAPortCannotSend)
{
    Scenario scenario = blind(4, 64);
    const Sample queued = measure(scenario);
    EXPECT_GT(queued.mean_queue(), 600'000); // The windows, less a round trip.
    EXPECT_EQ(queued.port.drops, 0U);
    EXPECT_EQ(queued.port.marks, 0U); // These senders take no part in ECN.

    scenario.fabric = {.buffer = 100'000};
    scenario.warm_up = {};
    const Sample dropped = measure(scenario);
    EXPECT_LE(dropped.port.largest_queue, scenario.fabric.buffer);
    EXPECT_GT(dropped.port.drops, 0U);
}

TEST(Simulator, MarksWhatFindsAQueueAndLeavesItValid)
{
    Scenario scenario{.senders = 16, .warm_up = 0ms, .duration = 1ms};
    const Sample marked = measure(scenario);
    EXPECT_GT(marked.port.marks, 100U);
    EXPECT_GT(marked.counters.at("np_ecn_marked_roce_packets"), marked.port.marks * 9 / 10);
    scenario.fabric.ecn = false;
    EXPECT_EQ(measure(scenario).port.marks, 0U);
}

TEST(Simulator, LosesItsShareAndWhatARingCannotHold)
{
    Scenario scenario{.operation = Operation::kUcWrite, .size = 4096, .depth = 64, .duration = 5ms};
    scenario.warm_up = 1ms;
    const double lossless = measure(scenario).goodput();
    EXPECT_NEAR(measure(Scenario(scenario).with({.drop = 0.1})).goodput(), 0.9 * lossless, 0.01);

    scenario.receiver.packet_cost = 1us;
    const Sample slow = measure(scenario);
    EXPECT_NEAR(slow.goodput(), 4096 * 8 / 1000.0 / 100, 0.02);
    EXPECT_GT(slow.overruns, slow.port.frames / 2);
}

/// Has the test run with one seed, or with those that the environment asks for.
void with_seeds(Scenario scenario, const std::function<void(Scenario)> &test)
{
    for_each_seed(1, {}, [&](uint64_t seed, Totals & /*totals*/) {
        scenario.seed = seed;
        test(scenario);
    });
}

void expect_little_cost_of_loss(Scenario scenario)
{
    const double lossless = measure(scenario).goodput();
    EXPECT_GT(lossless, 0.97);
    EXPECT_GE(measure(scenario.with({.drop = 0.05})).goodput(), 0.7 * lossless);
    EXPECT_GE(measure(scenario.with({.drop = 0.01})).goodput(), 0.9 * lossless);
    scenario.device = "recovery=go_back_n";
    EXPECT_LT(measure(scenario).goodput(), 0.7 * lossless);
}

TEST(Loss, CostsWritesLittle)
{
    with_seeds({}, expect_little_cost_of_loss);
}

TEST(Loss, CostsReadsLittle)
{
    with_seeds({.operation = Operation::kRead}, expect_little_cost_of_loss);
}

void expect_few_resends_from_reordering(Scenario scenario)
{
    const Sample sample = measure(scenario.with({.delay = 0.05, .longest_delay = 2us}));
    EXPECT_GT(sample.goodput(), 0.96); // Whatever is sent twice takes from this.
    EXPECT_LT(sample.counters.at("retransmitted_packets"), sample.port.frames / 200);
}

TEST(Reordering, IfMildCausesFewResends)
{
    with_seeds({.duration = 5ms}, expect_few_resends_from_reordering);
    with_seeds({.operation = Operation::kRead, .duration = 5ms},
               expect_few_resends_from_reordering);
}

void expect_a_full_link_in_fair_shares(Scenario scenario)
{
    for (const bool ecn : {true, false}) {
        SCOPED_TRACE(ecn ? "with ECN" : "without ECN");
        scenario.fabric.ecn = ecn;
        const Sample sample = measure(scenario);
        EXPECT_GE(sample.goodput(), 0.9);
        EXPECT_GE(sample.fairness(), 0.95);
        EXPECT_EQ(sample.failed, 0U);
    }
}

TEST(Congestion, SixtyFourWritersShareALink)
{
    with_seeds({.senders = 64, .warm_up = 10ms, .duration = 30ms},
               expect_a_full_link_in_fair_shares);
}

TEST(Congestion, ReadsFromSixtyFourHostsShareALink)
{
    with_seeds({.senders = 64, .operation = Operation::kRead, .warm_up = 10ms, .duration = 30ms},
               expect_a_full_link_in_fair_shares);
}

TEST(Congestion, LateSendersGetTheirShare)
{
    with_seeds({.senders = 4, .stagger = 3ms, .warm_up = 20ms}, expect_a_full_link_in_fair_shares);
}

TEST(Congestion, ASlowReceiversRingIsNotOverrunForLong)
{
    // It can take a third of the link.
    with_seeds({.receiver = {.rx_ring = 128, .packet_cost = 1us}}, [](const Scenario &scenario) {
        const Sample sample = measure(scenario);
        EXPECT_GT(sample.goodput(), 0.27);
        EXPECT_LT(sample.overruns, sample.port.frames / 50);
    });
}

TEST(Congestion, IsNotSeenInHostsThatArePolledUnevenly)
{
    const std::map<std::string, Hardware> hosts{
        {"asleep between ticks", {.tick = 1ms}},
        {"polled rarely", {.poll_interval = 1ms}},
        {"polled with jitter", {.poll_jitter = 50us}},
        {"sharing a CPU", {.time_slice = 1ms, .pause = 500us}}};
    for (const auto &[name, hardware] : hosts) {
        SCOPED_TRACE(name);
        // A window grows by round trips, and with ticks those are long.
        const Nanos warm_up = hardware.tick + hardware.poll_interval < 1ms ? 30ms : 200ms;
        with_seeds({.sender = hardware, .receiver = hardware, .warm_up = warm_up},
                   [](Scenario scenario) {
                       const double controlled = measure(scenario).goodput();
                       scenario.device = "congestion=off";
                       scenario.warm_up = 5ms;
                       EXPECT_GT(controlled, 0.8 * measure(scenario).goodput());
                   });
    }
}

} // namespace
} // namespace rdmadev::test::sim
