// SPDX-License-Identifier: BSD-3-Clause
// Messages from 0 bytes to 1 GiB, at every path MTU.
#include "conformance.hpp"

#include <algorithm>

namespace rdmadev::test {
namespace {

constexpr std::array<uint32_t, 5> kPathMtus{256, 512, 1024, 2048, 4096};
constexpr size_t kGiB = 1024 * kMiB;

CONFORMANCE_SUITE(Sizes);

TEST_P(Sizes, AroundEveryPacketBoundaryArriveIntactAtEveryMtu)
{
    const Buffer here(near.pd, 2 * kMiB);
    const Buffer there(far.pd, 2 * kMiB);
    for (const uint32_t mtu : kPathMtus) {
        SCOPED_TRACE(mtu);
        reconnect({.mtu = mtu});
        for (const auto opcode : kTransfers) {
            expect_transfer(opcode, here, there, 0);
            for (const size_t packets : {1U, 2U, 3U, scaled(64), scaled(257)}) {
                expect_transfer(opcode, here, there, packets * mtu - 1, 3);
                expect_transfer(opcode, here, there, packets * mtu);
                expect_transfer(opcode, here, there, packets * mtu + 1, 61);
            }
        }
    }
}

TEST_P(Sizes, EverySmallOneArrivesIntact)
{
    reconnect({.mtu = 256});
    for (const auto opcode : kTransfers) {
        for (size_t length = 0; length <= 300; length += 300 / scaled(300) * 2 - 1) {
            expect_transfer(opcode, a.memory, b.memory, length, length % 17);
        }
    }
}

TEST_P(Sizes, OneBytePastTheLimitIsRefused)
{
    const size_t most = limits().max_message_size;
    const auto half = a.memory.sge(0, 2 * kGiB);
    for (const Local &local :
         {Local(a.memory.sge(0, most + 1)), Local{a.memory.sge(0, most), a.memory.sge(0, 1)},
          Local{half, half, a.memory.sge(0, 8)}}) {
        EXPECT_TRUE(invalid(a.try_post(wr::send(local))));
        EXPECT_TRUE(invalid(a.try_post(wr::write(local, b.memory.remote()))));
        EXPECT_TRUE(invalid(a.try_post(wr::read(local, b.memory.remote()))));
    }
    expect_transfer(RDMADEV_WR_RDMA_WRITE, a.memory, b.memory, 8);
}

/// Tests that take seconds even when optimised.
class Large : public Conformance {
protected:
    void SetUp() override
    {
#if !defined(NDEBUG) || defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
        GTEST_SKIP() << "too slow for any but a release build without sanitizers";
#endif
    }
};
RUN_ON(Large, set_ups());

TEST_P(Large, AGibibyteArrivesIntactAtEveryMtu)
{
    const Buffer here(near.pd, kGiB + 1);
    const Buffer there(far.pd, kGiB + 1);
    for (const uint32_t mtu : kPathMtus) {
        SCOPED_TRACE(mtu);
        reconnect({.mtu = mtu});
        for (const auto opcode : kTransfers) {
            expect_transfer(opcode, here, there, kGiB);
        }
        if (!counts("tx_packets")) {
            break; // Without packets, every MTU is the same.
        }
    }
}

// Rule 3. The doorbell record holds only the low 24 bits of the consumer index.
TEST_P(Large, AResizedCqFillsToItsNewSizeAcrossTheWrapOfItsIndex)
{
    constexpr uint32_t kBatch = 4096;
    Side side(near, {.cap = {.max_recv_wr = kBatch}, .cq_size = kBatch});
    side.qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
    side.move_to(RDMADEV_QPS_ERR);
    const std::vector<rdmadev_recv_wr> batch(kBatch);
    for (uint32_t left = (1U << 24U) - 20; left > 0;) {
        const uint32_t posted = side.qp.post(std::span(batch).first(std::min(left, kBatch)));
        ASSERT_GT(posted, 0U);
        near.take(side.recv_cq, posted);
        left -= posted;
    }
    for (const uint32_t size : {3, 5, 2, 4, 1, 7, 6, 16}) {
        check(rdmadev_cq_resize(side.recv_cq, size));
        post_receives(side, size);
        settle();
        EXPECT_TRUE(in_order(poll_all(side.recv_cq), size, 0, RDMADEV_WC_WR_FLUSH_ERR));
    }
}

} // namespace
} // namespace rdmadev::test
