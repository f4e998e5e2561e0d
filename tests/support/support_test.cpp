// SPDX-License-Identifier: BSD-3-Clause
// Other tests rely on these checks being able to fail.
#include "log_capture.hpp"
#include "pattern.hpp"
#include "pools.hpp"

#include <gtest/gtest-spi.h>
#include <rte_log.h>
#include <rte_mbuf.h>

namespace rdmadev::test {
namespace {

void leak_one()
{
    const GuardedPool pool(7);
    ASSERT_NE(rte_pktmbuf_alloc(pool), nullptr);
}

void free_one_twice()
{
    const auto pool = app::create_packet_pool(63);
    const PoolGuard guard(pool.get());
    rte_mbuf *mbuf = rte_pktmbuf_alloc(pool.get());
    rte_pktmbuf_free(mbuf);
    rte_pktmbuf_free(mbuf);
}

TEST(PoolGuard, ReportsALeak)
{
    EXPECT_NONFATAL_FAILURE(leak_one(), "not back");
}

TEST(PoolGuard, ReportsADoubleFreeIntoAPoolWithCaches)
{
    EXPECT_NONFATAL_FAILURE(free_one_twice(), "freed twice");
}

TEST(PoolGuard, CountsTheSegmentsOfAChain)
{
    const GuardedPool pool(7);
    auto chain = make_chain(pool, {1, 600, 30}, 5);
    EXPECT_EQ(pool.in_use(), 3U);
    EXPECT_TRUE(has_pattern(contents(chain.get()), 5));
    chain.reset();
    EXPECT_EQ(pool.in_use(), 0U);
}

TEST(Pattern, ShowsAnotherSeedAShiftAndOneWrongByte)
{
    std::vector<std::byte> bytes(2000);
    EXPECT_TRUE(is_zero(bytes));
    fill_pattern(bytes, 1);
    EXPECT_TRUE(has_pattern(std::span(bytes).subspan(513), 1, 513));
    EXPECT_FALSE(is_zero(bytes));
    EXPECT_FALSE(has_pattern(bytes, 2));
    EXPECT_FALSE(has_pattern(bytes, 1, 512));
    bytes.back() = std::byte{0};
    EXPECT_FALSE(has_pattern(bytes, 1));
}

TEST(LogCapture, SortsMessagesByLevel)
{
    const LogCapture log;
    const int type = rte_log_register("lib.rdmadev");
    rte_log(RTE_LOG_DEBUG, type, "detail\n");
    rte_log(RTE_LOG_WARNING, type, "trouble\n");
    EXPECT_EQ(log.text(RTE_LOG_WARNING), "trouble\n");
    EXPECT_EQ(log.text(RTE_LOG_DEBUG), "detail\ntrouble\n");
}

} // namespace
} // namespace rdmadev::test
