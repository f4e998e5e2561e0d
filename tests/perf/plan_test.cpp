// SPDX-License-Identifier: BSD-3-Clause
#include "plan.hpp"
#include "protocol.hpp"
#include "statistics.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

namespace rdmadev::perf {
namespace {

using Sizes = std::vector<uint32_t>;

Case plan_one(const char *test, uint32_t size, Options options = {}, const Terms &terms = {})
{
    options.tests = parse_tests(test);
    options.sizes = {size};
    return make_plan(options, terms).at(0);
}

TEST(PerfPlan, SweepsDoubleAndKeepBothEnds)
{
    EXPECT_EQ(parse_sizes("8, 64,4K"), (Sizes{8, 64, 4096}));
    EXPECT_EQ(parse_sizes("0..4,1g"), (Sizes{0, 1, 2, 4, kMaxSize}));
    EXPECT_EQ(parse_sizes("3..20"), (Sizes{3, 6, 12, 20}));
}

TEST(PerfPlan, SmallMessagesAreBatchedInlineAndFromAPool)
{
    const Case c = plan_one("write_bw", 8);
    EXPECT_EQ(c.depth, 128U);
    EXPECT_EQ(c.burst, 32U);
    EXPECT_EQ(c.signal_every, 32U);
    EXPECT_EQ(c.inline_size, 8U);
    EXPECT_EQ(c.memory, Memory::kPool);
    EXPECT_EQ(plan_one("read_bw", 8).inline_size, 0U);
}

TEST(PerfPlan, MessagesShareBuffersUnlessTheyAreVerified)
{
    EXPECT_EQ(plan_one("send_bw", kMaxSize, {.qps = 8, .depth = 16}).buffers, 1U);
    EXPECT_EQ(plan_one("send_bw", 1U << 20U, {.qps = 8, .depth = 16, .verify = true}).buffers,
              128U);
}

TEST(PerfPlan, BareWalksAsMuchMemoryAsTheTests)
{
    for (const uint32_t size : parse_sizes("0..1g")) {
        const Case bare = plan_one("bare", size);
        const Case write = plan_one("write_bw", size);
        EXPECT_EQ(bare.buffers, write.buffers) << size;
        EXPECT_EQ(bare.memory, write.memory) << size;
    }
    for (const uint32_t size : parse_sizes("0..8m")) {
        EXPECT_EQ(plan_one("bare", size).buffers, plan_one("channel_bw", size).buffers) << size;
    }
}

TEST(PerfPlan, FurtherQpsTakeNoFurtherBuffers)
{
    const Case one = plan_one("write_bw", 8);
    const Case one_busy = plan_one("write_bw", 8, {.qps = 10'000, .busy_qps = 1});
    EXPECT_EQ(one_busy.depth, one.depth);
    EXPECT_EQ(one_busy.buffers, one.buffers);
    EXPECT_EQ(plan_one("write_bw", 8, {.qps = 10'000, .depth = 16}).buffers, 16U);
}

TEST(PerfPlan, NoTwoLcoresShareAGroupOfBuffers)
{
    const Terms terms{.client_lcores = 2, .server_lcores = 3};
    EXPECT_EQ(plan_one("write_bw", 8, {}, terms).qps, 3U);
    EXPECT_EQ(plan_one("write_bw", 8, {.qps = 100}, terms).groups, 6U);
    EXPECT_EQ(plan_one("write_lat", 8, {}, terms).qps, 1U);
}

/// What iWARP has of the capabilities that matter here.
constexpr Terms kIwarp{.path = Path::kNic, .capabilities = RDMADEV_CAP_SRQ};

TEST(PerfPlan, WhatADeviceLacksIsRefusedByName)
{
    const std::vector<std::pair<Options, const char *>> refused{
        {{.tests = parse_tests("bare")}, "ethdev port"},
        {{.tests = parse_tests("atomic_lat")}, "ATOMIC"},
        {{.tests = parse_tests("write_lat"), .sizes = {0}}, "IMMEDIATE"},
        {{.transport = RDMADEV_QPT_UC}, "capability UC"},
        {{.transport = RDMADEV_QPT_UD}, "capability UD"},
        {{.lazy_acks = true}, "--acks lazy"},
        {{.selective_recovery = true}, "SELECTIVE_RECOVERY"},
        {{.tests = parse_tests("channel_bw"), .depth = 4}, "--depth without --echo"},
        {{.loss = 0.01}, "LOSS_INJECTION"},
    };
    for (const auto &[options, why] : refused) {
        try {
            make_plan(options, kIwarp);
            ADD_FAILURE() << why;
        } catch (const std::invalid_argument &error) {
            EXPECT_NE(std::string_view{error.what()}.find(why), std::string::npos) << error.what();
        }
    }
}

TEST(PerfPlan, SharedMemoryIsMappedUnlessAnotherKindIsNamed)
{
    const Terms shm{.path = Path::kShm};
    EXPECT_EQ(plan_one("write_bw", 8, {}, shm).memory, Memory::kMapped);
    EXPECT_EQ(plan_one("write_bw", kMaxSize, {}, shm).memory, Memory::kMapped);
    EXPECT_EQ(plan_one("write_bw", 8, {.memory = Memory::kHeap}, shm).memory, Memory::kHeap);
    EXPECT_EQ(plan_one("channel_bw", 8, {}, shm).memory, Memory::kPool);
    EXPECT_FALSE(plan_one("send_lat", 8, {}, shm).lazy_acks);
    EXPECT_THROW(plan_one("send_lat", 8, {.lazy_acks = true}, shm), std::invalid_argument);
}

TEST(PerfPlan, LossLeavesRcItsDefaults)
{
    for (const Case &c : make_plan({.tests = parse_tests("write_bw,channel_lat"), .loss = 0.01})) {
        EXPECT_EQ(c.timeout, rdmadev_conn_param_default().timeout);
        EXPECT_TRUE(c.selective_recovery);
    }
}

TEST(PerfPlan, TheTourSaysWhatItLeavesOut)
{
    std::vector<std::string_view> left_out;
    for (const Omission &omission : omissions({}, kIwarp)) {
        left_out.push_back(omission.test);
    }
    EXPECT_EQ(left_out, (std::vector<std::string_view>{"bare", "atomic_bw", "atomic_lat"}));
    for (const Case &c : make_plan({}, kIwarp)) {
        EXPECT_EQ(std::ranges::count(left_out, c.test.name), 0);
        EXPECT_EQ(c.needs_credits, c.test.name == "write_bw" || c.test.name == "send_bw");
        EXPECT_FALSE(c.beside_bare || c.lazy_acks || c.selective_recovery);
    }
    EXPECT_EQ(omissions({.depth = 4}, kIwarp).at(2).test, "channel_bw");
    EXPECT_TRUE(omissions({}, {}).empty());
}

TEST(PerfPlan, DefaultBuffersFitUnderTheMemlockLimit)
{
    constexpr uint64_t kLockable = 3U << 20U;
    for (const bool verify : {false, true}) {
        for (const Case &c : make_plan({.verify = verify}, {.lockable = kLockable})) {
            EXPECT_LE((c.is_symmetric() ? 2 : 1) * c.buffers * c.stride(), kLockable)
                << c.test.name << ' ' << c.size;
        }
    }
}

bool is_valid(std::span<const std::byte> bytes)
{
    try {
        message::decode(bytes);
        return true;
    } catch (const message::Invalid &) {
        return false;
    }
}

message::Prepare full_order()
{
    const Options options{.qps = 7,
                          .busy_qps = 3,
                          .depth = 9,
                          .burst = 2,
                          .signal_every = 4,
                          .memory = Memory::kHeap,
                          .timeout = 12,
                          .loss = 0.25,
                          .verify = true};
    return {.test = 3,
            .size = 3001,
            .options = options,
            .token = 99,
            .directions = {{1, 2, 3}, {7, 8}}};
}

TEST(PerfProtocol, AMessageArrivesWholeOrIsRefused)
{
    const std::vector<std::byte> bytes = message::encode(full_order());
    const auto order = message::expect<message::Prepare>(message::decode(bytes));
    EXPECT_EQ(order.options.busy_qps, 3U);
    EXPECT_EQ(message::encode(order), bytes);
    for (size_t length = 0; length < bytes.size(); ++length) {
        ASSERT_FALSE(is_valid(std::span{bytes}.first(length))) << length;
    }
    EXPECT_THROW(message::expect<message::Ready>(order), message::Invalid);
}

TEST(PerfProtocol, ValuesOutOfRangeAreRefused)
{
    using namespace message; // NOLINT(google-build-using-namespace)
    const std::vector<Any> wrong{
        Hello{.lcores = 0, .mtu = 1024, .timeout = 14},
        Hello{.lcores = 1, .mtu = 1500, .timeout = 14},
        Hello{.lcores = 1, .mtu = 1024, .timeout = 0},
        Lane{.index = kMaxQps},
        Prepare{.test = kTests.size()},
        Prepare{.size = kMaxSize + 1},
        Prepare{.options = {.depth = 0}},
        Prepare{.options = {.atomic = RDMADEV_WR_SEND}},
        Prepare{.options = {.loss = std::nan("")}},
        Begin{.limit = {kUnlimited + 1, 1}},
        Begin{.limit = {1, -1}},
    };
    for (size_t index = 0; index < wrong.size(); ++index) {
        EXPECT_FALSE(is_valid(encode(wrong[index]))) << index;
    }
    EXPECT_FALSE(is_valid(std::vector<std::byte>(RDMADEV_MAX_CONNECT_DATA)));
}

TEST(PerfProtocol, TextStaysTextAndFits)
{
    const auto bytes = message::encode(message::Failed{"a\033[2J\n" + std::string(5000, 'b')});
    EXPECT_LE(bytes.size(), message::kMaxBytes);
    EXPECT_TRUE(
        message::expect<message::Failed>(message::decode(bytes)).why.starts_with("a?[2J?b"));
}

/// Whether the listener would take it, and if so with counts that its loops can rely on.
std::optional<bool> gives_sound_case(std::span<const std::byte> bytes)
{
    try {
        const auto order = message::expect<message::Prepare>(message::decode(bytes));
        const Case c = make_case(kTests.at(order.test), order.size, order.options, {});
        const bool signals = c.signal_every >= 1 && c.signal_every <= c.window();
        const bool paced = c.burst >= 1 && c.burst <= c.slots && (signals || c.is_channel());
        return c.busy_qps >= 1 && c.busy_qps <= c.qps && c.groups >= 1 && c.buffers >= 1 &&
               (paced || c.is_bare());
    } catch (const message::Invalid &) {
        return std::nullopt;
    } catch (const std::invalid_argument &) {
        return std::nullopt;
    }
}

TEST(PerfProtocol, ADamagedOrderIsRefusedOrSound)
{
    std::mt19937 random(1); // NOLINT(cert-msc*)
    unsigned taken = 0;
    for (unsigned round = 0; round < 3000; ++round) {
        std::vector<std::byte> bytes = message::encode(full_order());
        bytes[random() % bytes.size() / 8 * 8] = static_cast<std::byte>(random() % 10);
        const std::optional<bool> sound = gives_sound_case(bytes);
        ASSERT_NE(sound, false) << round;
        taken += sound ? 1 : 0;
    }
    EXPECT_GT(taken, 100U);
}

TEST(PerfStatistics, PercentilesAreExactForSmallValuesAndCloseForLarge)
{
    Distribution values;
    EXPECT_EQ(values.percentile(0.5), 0U);
    for (uint64_t value = 1; value <= 99; ++value) {
        values.add(value);
    }
    values.add(UINT64_MAX);
    EXPECT_EQ(values.percentile(0), 1U);
    EXPECT_EQ(values.percentile(0.5), 50U);
    EXPECT_EQ(values.percentile(0.99), 99U);
    EXPECT_GE(values.percentile(1), UINT64_MAX - UINT64_MAX / 250);
}

TEST(PerfStatistics, AHistogramIsEvenToThe90thPercentileAndThenDoubles)
{
    Distribution ns;
    EXPECT_TRUE(ns.histogram(1e-3).empty());
    for (uint64_t value = 205; value < 305; ++value) {
        ns.add(value);
    }
    ns.add(400);
    std::vector<std::array<long, 3>> bins;
    for (const Bin &bin : ns.histogram(1e-3)) {
        bins.push_back({std::lround(bin.from_us * 1e3), std::lround(bin.to_us * 1e3),
                        static_cast<long>(bin.count)});
    }
    ASSERT_EQ(bins.size(), 13U);
    using Row = std::array<long, 3>;
    EXPECT_EQ(bins[0], (Row{200, 210, 5}));
    EXPECT_EQ(bins[9], (Row{290, 300, 10}));
    EXPECT_EQ(bins[10], (Row{300, 320, 5}));
    EXPECT_EQ(bins[11], (Row{320, 360, 0}));
    EXPECT_EQ(bins[12], (Row{360, 440, 1}));
}

TEST(PerfStatistics, TheWidestHistogramFitsInAMessage)
{
    Distribution ns;
    for (uint64_t value = 0; value < 13; ++value) {
        ns.add(value);
    }
    ns.add(uint64_t{1} << 56U); // Two years.
    const auto bytes = message::encode(message::Finish{{.histogram = ns.histogram(1e-3)}});
    EXPECT_LE(bytes.size(), message::kMaxBytes);
    EXPECT_TRUE(is_valid(bytes));
}

TEST(PerfStatistics, TheMedianIgnoresOutliers)
{
    EXPECT_EQ(median({1000, 1, 2}), 2);
    EXPECT_EQ(median({4, 1000, 0, 2}), 3);
}

} // namespace
} // namespace rdmadev::perf
