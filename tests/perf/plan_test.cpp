// SPDX-License-Identifier: BSD-3-Clause
#include "plan.hpp"
#include "statistics.hpp"

#include <gtest/gtest.h>

namespace rdmadev::perf {
namespace {

using Sizes = std::vector<uint32_t>;

Case plan_one(const char *test, uint32_t size, Options options = {})
{
    options.tests = parse_tests(test);
    options.sizes = {size};
    return make_plan(options).at(0);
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

TEST(PerfStatistics, TheMedianIgnoresOutliers)
{
    EXPECT_EQ(median({1000, 1, 2}), 2);
    EXPECT_EQ(median({4, 1000, 0, 2}), 3);
}

} // namespace
} // namespace rdmadev::perf
