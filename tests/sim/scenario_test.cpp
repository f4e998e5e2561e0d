// SPDX-License-Identifier: BSD-3-Clause
// Throughput and fairness in virtual time. A run follows from its seed, so the figures are exact.
#include "incast.hpp"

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
    EXPECT_EQ(queued.counters.at("rx_malformed") + queued.counters.at("rx_icrc_errors"), 0U);

    scenario.fabric = {.buffer = 100'000, .ecn = false};
    scenario.warm_up = {};
    const Sample dropped = measure(scenario);
    EXPECT_LE(dropped.port.largest_queue, scenario.fabric.buffer);
    EXPECT_GT(dropped.port.drops, 0U);
    EXPECT_EQ(dropped.port.marks, 0U);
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

} // namespace
} // namespace rdmadev::test::sim
