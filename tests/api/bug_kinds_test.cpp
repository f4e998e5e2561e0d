// SPDX-License-Identifier: BSD-3-Clause
// Faults that other RDMA stacks have had. Those that share a fixture with another file are there,
// under names that start with "BugKind".
#include "conformance.hpp"

#include <thread>

#include <rte_errno.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

CONFORMANCE_SUITE(BugKind);

TEST_P(BugKind, PadIsNotDelivered)
{
    for (const auto opcode : kTransfers) {
        for (const size_t length : {1U, 2U, 3U, kMtu + 1, kMtu + 2, kMtu + 3}) {
            expect_transfer(opcode, a.memory, b.memory, length);
        }
    }
}

TEST_P(BugKind, PsnWrap)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    const Buffer here(near.pd, 300 * kMtu + 1);
    const Buffer there(far.pd, 300 * kMtu + 1);
    for (const uint32_t psn : {0xffffffU, 0xfffffeU, 0xffff00U, 0x7fffffU}) {
        for (const auto opcode : kTransfers) {
            a.move_to(RDMADEV_QPS_RESET);
            settle(); // No packet of the last round may meet the same PSNs again.
            reconnect({.psn = psn});
            expect_transfer(opcode, here, there, 300 * kMtu);
        }
    }
}

TEST_P(BugKind, SpuriousTimeout)
{
    need_counter("retransmitted_packets");
    reconnect({.timeout = 22});
    for (unsigned round = 0; round < 20; ++round) {
        for (unsigned i = 0; i < 100; ++i) {
            a.post(one_sided(kOneSided.at(i % 2), a.memory.sge(0, 3000), b.memory.remote()).id(i));
        }
        ASSERT_TRUE(in_order(near.take(a.send_cq, 100), 100));
    }
    EXPECT_EQ(counter(a.qp, "retransmitted_packets"), 0U);
    EXPECT_EQ(counter(b.qp, "duplicate_request"), 0U);
}

TEST_P(BugKind, RnrCount)
{
    need(RDMADEV_CAP_RNR_RETRY);
    reconnect({.rnr_retry = 7, .min_rnr_timer = 1});
    a.post(wr::send({}));
    await_counted(a.qp, "rnr_nak_retry_err", deviates(Deviation::never_resends) ? 1 : 300);
    if (deviates(Deviation::never_resends)) {
        std::this_thread::sleep_for(std::chrono::milliseconds{1}); // Far more than seven pauses.
        settle();
    }
    b.post_recv({});
    EXPECT_TRUE(completed(a.next_send(), 0));
}

TEST_P(BugKind, MissingNak)
{
    for (const auto opcode : offered(kOneSided)) {
        reconnect({.timeout = 0}); // With no timer, only a NAK can end the request.
        expect_no_access({}, opcode);
    }
}

TEST_P(BugKind, GatherLength)
{
    fill_pattern(a.memory.bytes(0, 27), 1);
    const Local unequal{a.memory.sge(0, 1), a.memory.sge(1, 19), a.memory.sge(20, 0),
                        a.memory.sge(20, 7)};
    for (const auto &request : {wr::send(unequal), wr::send(unequal).inlined(),
                                wr::send(make_chain(pool, {1, 19, 0, 7}, 1).release())}) {
        fill_pattern(b.memory.bytes(0, 27), 2);
        b.post_recv(b.memory.sge());
        EXPECT_EQ(a.complete(request).byte_len, 27U);
        EXPECT_EQ(b.next_recv().byte_len, 27U);
        EXPECT_TRUE(has_pattern(b.memory.bytes(0, 27), 1));
    }
}

TEST_P(BugKind, LengthTruncated)
{
    ASSERT_EQ(b.memory.size(), 65536U);
    fill_pattern(a.memory.bytes(), 1);
    // The second list adds up to 2^32 bytes.
    for (const Local &into :
         {Local(b.memory.sge()),
          Local{b.memory.sge(), b.memory.sge(0, 0x7fff8000), b.memory.sge(0, 0x7fff8000)}}) {
        if (const int error = b.try_post_recv(into); into.list.size() > 1 && error != 0) {
            EXPECT_TRUE(invalid(error));
            continue;
        }
        a.complete(wr::send(a.memory.sge()));
        EXPECT_EQ(b.next_recv().byte_len, 65536U);
        EXPECT_TRUE(has_pattern(b.memory.bytes(), 1));
    }
}

TEST_P(BugKind, FailureInsideABatch)
{
    const uint32_t limit = a.qp.query().cap.max_inline_data;
    fill_pattern(a.memory.bytes(), 1);
    const std::array requests{wr::send(a.memory.sge(0, limit)).inlined().id(0),
                              wr::send(a.memory.sge(0, 3)).inlined().id(1),
                              wr::send(a.memory.sge(0, limit + 1)).inlined().id(2),
                              wr::send(a.memory.sge(0, 5)).id(3)};
    for (int i = 0; i < 4; ++i) {
        b.post_recv(b.memory.sge());
    }
    EXPECT_EQ(a.qp.post(std::array{requests[0].wr(), requests[1].wr(), requests[2].wr(),
                                   requests[3].wr()}),
              2U);
    EXPECT_TRUE(invalid(rte_errno, "inline"));

    a.post(wr::send(a.memory.sge(0, 9)).id(2));
    EXPECT_TRUE(in_order(near.take(a.send_cq, 3), 3));
    for (const uint32_t length : {limit, 3U, 9U}) {
        EXPECT_EQ(b.next_recv().byte_len, length);
    }
    settle();
    EXPECT_TRUE(poll_all(b.recv_cq).empty());
}

TEST_P(BugKind, StaleSlot)
{
    const SideOptions tiny{.cap = {.max_send_wr = 2, .max_recv_wr = 2}, .cq_size = 2};
    Pair pair(near, far, tiny, tiny);
    for (int round = 0; round < 40; ++round) {
        // A request that sets all that it can, then two that set nothing.
        pair.b.post_recv(make_chain(pool, {0, 0, 0}).release(), UINT64_MAX);
        auto full = wr::send(make_chain(pool, {9, 9, 9, 9}).release()).fenced().id(7);
        pair.a.complete(has(RDMADEV_CAP_IMMEDIATE) ? full.imm(UINT32_MAX) : full);
        const Mbuf received{pair.b.next_recv().mbuf};
        for (int i = 0; i < 2; ++i) {
            pair.b.post_recv({});
            const auto sent = pair.a.complete(wr::send({}));
            for (const auto &wc : {sent, pair.b.next_recv()}) {
                ASSERT_TRUE(completed(wc, 0));
                ASSERT_EQ(wc.byte_len | wc.flags, 0U);
                ASSERT_EQ(wc.mbuf, nullptr);
            }
        }
    }
}

TEST_P(BugKind, PublishOrder)
{
    // Each request is posted just as the engine finishes the last, and so while it is looking.
    for (uint64_t i = 1; i <= scaled(2000); ++i) {
        a.memory.word(i % 64 * 8) = i;
        b.post_recv(b.memory.sge(i % 32 * 8, 8), i);
        a.post(wr::send({a.memory.sge(i % 64 * 8, 3), a.memory.sge(i % 64 * 8 + 3, 5)}).id(i));
        ASSERT_TRUE(completed(b.next_recv(), i));
        ASSERT_EQ(b.memory.word(i % 32 * 8), i);
        ASSERT_TRUE(completed(a.next_send(), i));
    }
}

TEST_P(BugKind, RingOneShort)
{
    const uint32_t most = limits().max_sge;
    const auto widest = wr::send(std::vector(most, a.memory.sge(0, 1)));
    for (const uint32_t depth : {1, 2, 3, 15, 16, 17, 256}) {
        SCOPED_TRACE(depth);
        const SideOptions options{
            .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = most},
            .cq_size = depth};
        Pair pair(near, far, options, options);
        std::vector batch(depth, widest.wr());
        for (uint32_t i = 0; i < depth; ++i) {
            batch[i].wr_id = i;
            pair.b.post_recv(b.memory.sge(), i);
        }
        ASSERT_EQ(post_together(pair.a, batch), depth);
        EXPECT_TRUE(in_order(near.take(pair.a.send_cq, depth), depth));
        expect_count(pair.a.qp, "cq_full_waits", 0);
        EXPECT_TRUE(in_order(far.take(pair.b.recv_cq, depth), depth));
    }
}

TEST_P(BugKind, SqAccounting)
{
    need(RDMADEV_CAP_FASTREG);
    Pair pair(near, far, {.cap = {.max_send_wr = 4}});
    FastReg region(near.worker, near.pd, 1);
    const auto post_unsignalled = [&](Request request) {
        int error = ENOSPC;
        near.await([&] {
            error = pair.a.try_post(request.unsignaled());
            return error != ENOSPC;
        });
        ASSERT_EQ(error, 0);
    };
    // No CQ is ever polled.
    for (int i = 0; i < 200; ++i) {
        const uint32_t key = region.next_key();
        post_unsignalled(wr::reg({region, key}, a.memory.sge()));
        post_unsignalled(wr::write(a.memory.sge(0, 8), b.memory.remote()));
        post_unsignalled(wr::local_inv(key));
    }
    near.await([&] {
        return counter(pair.b.qp, "rx_write_requests") + counter(near.worker, "mapped_requests") ==
               200;
    });
    EXPECT_TRUE(poll_all(pair.a.send_cq).empty());
}

TEST_P(BugKind, FlushCount)
{
    need(RDMADEV_CAP_RNR_RETRY);
    a.post(wr::write({}, {}).id(99).unsignaled());
    a.complete(wr::write({}, {}));
    for (unsigned i = 0; i < 5; ++i) {
        a.post(wr::send({}).id(i).unsignaled());
    }
    a.post(wr::send({}).id(5));
    settle();
    a.move_to(RDMADEV_QPS_ERR);
    settle();
    EXPECT_TRUE(in_order(due(a.send_cq, 6), 6, 0, RDMADEV_WC_WR_FLUSH_ERR));
}

TEST_P(BugKind, PostDuringError)
{
    const size_t count = scaled(2000);
    std::vector<rdmadev_wc> wc;
    size_t posted = 0;
    near.await([&] {
        const Remote target = posted == 50 ? Remote{} : b.memory.remote();
        if (posted < count && a.try_post(wr::read(a.memory.sge(0, 8), target).id(posted)) == 0) {
            ++posted;
        }
        std::ranges::copy(poll_all(a.send_cq), std::back_inserter(wc));
        return wc.size() >= count;
    });
    const auto cause = failing(RDMADEV_WR_RDMA_READ, RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent);
    EXPECT_TRUE(completed(wc.at(50), 50, cause));
    EXPECT_TRUE(fail_once(wc, cause));
}

TEST_P(BugKind, StatusLost)
{
    need(RDMADEV_CAP_MW_TYPE_2 | RDMADEV_CAP_ATOMIC | RDMADEV_CAP_CONNECT_BY_HAND);
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_2);
    expect_failure(wr::bind({window, window.next_key(), 0, a.memory.mr, 0, 8}),
                   RDMADEV_WC_MW_BIND_ERR);
    expect_misaligned(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, 1);
    reconnect({.timeout = 8, .retry_cnt = 0});
    b.qp.reset();
    EXPECT_EQ(a.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
}

TEST_P(BugKind, ResizeUnsupported)
{
    // More QPs than the shared CQ has entries, and none of their completions is lost.
    const Cq shared(near.worker, 2);
    std::vector<std::unique_ptr<Pair>> pairs;
    for (int i = 0; i < 10; ++i) {
        pairs.push_back(std::make_unique<Pair>(near, far, SideOptions{.send_cq = shared}));
        post_writes(pairs.back()->a, b, 10);
    }
    const auto all = near.take(shared, 100);
    for (const auto &pair : pairs) {
        auto own = all;
        std::erase_if(own, [&](const rdmadev_wc &wc) { return wc.qp != pair->a.qp; });
        EXPECT_TRUE(in_order(own, 10));
    }
}

} // namespace
} // namespace rdmadev::test
