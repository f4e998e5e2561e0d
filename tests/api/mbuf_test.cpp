// SPDX-License-Identifier: BSD-3-Clause
// Posting mbufs, and who owns them after each outcome. The pools' guards check the last word.
#include "conformance.hpp"

#include <rte_mbuf.h>

namespace rdmadev::test {
namespace {

CONFORMANCE_SUITE(Mbufs);

TEST_P(Mbufs, AChainIsFreedOnceItIsSentOrWritten)
{
    for (const auto opcode : {RDMADEV_WR_SEND, RDMADEV_WR_RDMA_WRITE}) {
        auto chain = make_chain(pool, {1500, 0, 1, 700}, opcode);
        const auto wc = a.complete(prepare(opcode, chain.release(), b.memory));
        EXPECT_TRUE(opcode != RDMADEV_WR_SEND || completed(b.next_recv(), 0));
        EXPECT_EQ(wc.mbuf, nullptr);
        EXPECT_EQ(wc.byte_len, 2201U);
        EXPECT_TRUE(has_pattern(b.memory.bytes(0, 2201), opcode));
        EXPECT_EQ(pool.in_use(), 0U);
    }
}

TEST_P(Mbufs, UnsignalledOnesAreFreedWithoutACompletion)
{
    for (int i = 0; i < 20; ++i) {
        a.post(wr::write(make_chain(pool, {10, 10}).release(), b.memory.remote()).unsignaled());
    }
    near.await([&] { return poll_all(a.send_cq).empty() && pool.in_use() == 0; });
    EXPECT_TRUE(completed(a.run(wr::write({}, {}).id(1)), 1));
}

TEST_P(Mbufs, UnsignalledOnesNeverClogAndAreFreedThoughTheSendCqIsNeverPolled)
{
    Pair pair(near, far, {.cap = {.max_send_wr = 4}, .cq_size = 1});
    const auto next = [&](uint64_t seed) {
        return wr::write(make_chain(pool, {10, 10}, seed).release(), b.memory.remote(seed * 20))
            .unsignaled();
    };
    // The pool would not last if they were kept.
    for (uint64_t i = 0; i < 100; i += 2) {
        const std::array requests{next(i), next(i + 1)};
        const std::array batch{requests[0].wr(), requests[1].wr()};
        size_t taken = 0;
        near.await([&] { return (taken += pair.a.qp.post(std::span(batch).subspan(taken))) == 2; },
                   "room in the send queue");
    }
    near.await([&] { return pool.in_use() == 0; }, "the last mbufs");
    EXPECT_TRUE(poll_all(pair.a.send_cq).empty());
    pair.a.complete(wr::write({}, {})); // A pool's count orders nothing between threads.
    for (uint64_t i = 0; i < 100; ++i) {
        ASSERT_TRUE(has_pattern(b.memory.bytes(i * 20, 20), i));
    }
}

TEST_P(Mbufs, AreKeptUntilThePeerHasThem)
{
    need(RDMADEV_CAP_RNR_RETRY);
    a.post(wr::send(make_chain(pool, {1500, 1500}, 1).release()));
    settle();
    EXPECT_EQ(pool.in_use(), 2U);
    b.post_recv(b.memory.sge());
    EXPECT_TRUE(completed(a.next_send(), 0));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 3000), 1));
}

TEST_P(Mbufs, AnInlineOneIsSentAndFreed)
{
    a.complete(wr::write(make_chain(pool, {9, 11}, 1).release(), b.memory.remote()).inlined());
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 20), 1));
    EXPECT_EQ(pool.in_use(), 0U);
}

TEST_P(Mbufs, AReceivedChainComesBackTrimmedToTheMessage)
{
    for (const unsigned length : {0, 1, 1499, 1500, 1501, 3000, 4499, 4500}) {
        SCOPED_TRACE(length);
        rte_mbuf *posted = make_chain(pool, {0, 17, 0}).release();
        b.post_recv(posted);
        fill_pattern(a.memory.bytes(0, length), length);
        a.complete(wr::send(a.memory.sge(0, length)));

        const Mbuf received{b.next_recv().mbuf};
        ASSERT_EQ(received.get(), posted);
        EXPECT_EQ(received->pkt_len, length);
        EXPECT_TRUE(has_pattern(contents(posted), length));
        EXPECT_EQ(pool.in_use(), std::max(1U, (length + kMbufRoom - 1) / kMbufRoom));
    }
}

TEST_P(Mbufs, AReceiveStartsAtTheDataOffsetAndEndsWithTheBuffer)
{
    const auto with_100_bytes = [&] {
        rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
        mbuf->data_off = static_cast<uint16_t>(mbuf->buf_len - 100);
        return mbuf;
    };
    fill_pattern(a.memory.bytes(0, 101), 1);
    b.post_recv(with_100_bytes());
    b.post_recv(with_100_bytes());
    a.complete(wr::send(a.memory.sge(0, 100)));
    const Mbuf fits{b.next_recv().mbuf};
    EXPECT_EQ(rte_pktmbuf_tailroom(fits.get()), 0);
    EXPECT_TRUE(has_pattern(contents(fits.get()), 1));

    a.post(wr::send(a.memory.sge(0, 101)));
    const auto wc = b.next_recv();
    const Mbuf too_small{wc.mbuf};
    EXPECT_TRUE(completed(wc, 0, receive_status_on(limits(), RDMADEV_WC_LOC_LEN_ERR)));
    EXPECT_NE(too_small, nullptr);
}

TEST_P(Mbufs, AWriteWithImmediateHandsItsReceiveBackEmpty)
{
    need(RDMADEV_CAP_IMMEDIATE);
    b.post_recv(make_chain(pool, {5, 5}).release());
    a.complete(wr::write(a.memory.sge(0, 2000), b.memory.remote()).imm(1));
    const auto wc = b.next_recv();
    const Mbuf mbuf{wc.mbuf};
    EXPECT_EQ(wc.byte_len, 2000U);
    EXPECT_TRUE(contents(mbuf.get()).empty());
}

TEST_P(Mbufs, OneThatIsReadIntoComesBackEvenUnsignalled)
{
    fill_pattern(b.memory.bytes(0, 1310), 1);
    rte_mbuf *posted =
        (limits().max_read_sge >= 3 ? make_chain(pool, {300, 1000, 10}) : make_chain(pool, {1310}))
            .release();
    const Mbuf filled{a.complete(wr::read(posted, b.memory.remote()).unsignaled()).mbuf};
    ASSERT_EQ(filled.get(), posted);
    EXPECT_EQ(filled->pkt_len, 1310U);
    EXPECT_TRUE(has_pattern(contents(posted), 1));
}

TEST_P(Mbufs, AnEmptyOneIsNotReadInto)
{
    const Mbuf empty{rte_pktmbuf_alloc(pool)};
    EXPECT_TRUE(invalid(a.try_post(wr::read(empty.get(), b.memory.remote())), "append"));
}

TEST_P(Mbufs, OneThatTakesAnAtomicsResultComesBackEvenUnsignalled)
{
    need(RDMADEV_CAP_ATOMIC);
    fill_pattern(b.memory.bytes(0, 8), 1);
    auto request = wr::fetch_add(make_chain(pool, {8}).release(), b.memory.remote(), 1);
    const Mbuf filled{a.complete(request.unsignaled()).mbuf};
    EXPECT_TRUE(has_pattern(contents(filled.get()), 1));
}

TEST_P(Mbufs, AReceivedChainCanBeSentOnAsItIs)
{
    b.post_recv(make_chain(pool, {0, 0, 0}).release());
    a.post_recv(a.memory.sge());
    a.complete(wr::send(make_chain(pool, {1000, 1000}, 1).release()));
    b.complete(wr::send(b.next_recv().mbuf));
    EXPECT_EQ(a.next_recv().byte_len, 2000U);
    EXPECT_TRUE(has_pattern(a.memory.bytes(0, 2000), 1));
}

TEST_P(Mbufs, AClonesDataIsFoundInThePoolThatHoldsIt)
{
    const GuardedPool clones(7, 0);
    const auto original = make_chain(pool, {1200, 300}, 1);
    rte_mbuf *clone = rte_pktmbuf_clone(original.get(), clones);
    EXPECT_EQ(rdmadev_mbuf_mr(near.pd, clone), rdmadev_mbuf_mr(near.pd, original.get()));
    rte_pktmbuf_adj(clone, 100);

    a.complete(wr::write(clone, b.memory.remote()));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 1400), 1, 100));
    EXPECT_EQ(clones.in_use(), 0U);
    EXPECT_EQ(rte_mbuf_refcnt_read(original.get()), 1);
}

TEST_P(Mbufs, ACloneOfAPinnedBufferCanBeSentAndItsDataIsNotReceivedInto)
{
    const Pool pinned("pinned_clones", 3, 0, 0, 512, SOCKET_ID_ANY);
    const PoolRegistration registration(near.pd, pinned, RDMADEV_ACCESS_LOCAL_WRITE);
    const GuardedPool clones(7, 0);
    const auto original = make_chain(pinned, {200}, 1);
    rte_mbuf *clone = rte_pktmbuf_clone(original.get(), clones);
    for (rte_mbuf *shared : {original.get(), clone}) {
        const rdmadev_recv_wr receive{.mbuf = shared};
        EXPECT_EQ(rdmadev_post_recv(a.qp, &receive, 1), 0U);
    }
    a.complete(wr::write(clone, b.memory.remote()));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 200), 1));
    EXPECT_EQ(clones.in_use(), 0U);
}

TEST_P(Mbufs, EachPostTakesOneReference)
{
    const auto shared = make_chain(pool, {64}, 1);
    rte_mbuf_refcnt_update(shared.get(), 2);
    a.post(wr::write(shared.get(), b.memory.remote(0)).unsignaled());
    a.complete(wr::write(shared.get(), b.memory.remote(64)));
    EXPECT_TRUE(has_pattern(b.memory.bytes(64, 64), 1));
    EXPECT_EQ(rte_mbuf_refcnt_read(shared.get()), 1);
}

TEST_P(Mbufs, OneThatSharesItsDataIsNotReceivedOrReadInto)
{
    const auto original = make_chain(pool, {8});
    const Mbuf clone{rte_pktmbuf_clone(original.get(), pool)};
    for (rte_mbuf *mbuf : {original.get(), clone.get()}) {
        EXPECT_TRUE(invalid(a.try_post_recv(mbuf), "shares"));
        EXPECT_TRUE(invalid(a.try_post(wr::read(mbuf, b.memory.remote())), "shares"));
    }
}

TEST_P(Mbufs, AChainMayMixPools)
{
    const GuardedPool other(7);
    const PoolRegistration registration(near.pd, other, 0);
    auto head = make_chain(pool, {100}, 1);
    rte_pktmbuf_chain(head.get(), make_chain(other, {4000}, 2).release());
    a.complete(wr::write(head.release(), b.memory.remote()));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 100), 1));
    EXPECT_TRUE(has_pattern(b.memory.bytes(100, 4000), 2));
}

TEST_P(Mbufs, FailedAndFlushedRequestsHandTheirsBackUnchanged)
{
    const std::array posted{
        make_chain(pool, {30}, 0).release(), make_chain(pool, {10, 20}, 1).release(),
        make_chain(pool, {10, 20}, 2).release(), make_chain(pool, {10, 20}, 3).release()};
    a.post_recv(posted[3]);
    a.post({wr::read(posted[0], {b.memory.addr(), unknown(b.memory.mr.rkey())}).id(0).unsignaled(),
            wr::send(posted[1]).id(1).unsignaled().fenced(),
            wr::write(posted[2], b.memory.remote()).id(2).unsignaled()});
    auto wc = near.take(a.send_cq, 3);
    EXPECT_TRUE(
        fail_once(wc, failing(RDMADEV_WR_RDMA_READ, RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent)));
    wc.push_back(a.next_recv());
    for (size_t i = 0; i < posted.size(); ++i) {
        const Mbuf returned{wc[i].mbuf};
        ASSERT_EQ(returned.get(), posted.at(i));
        EXPECT_EQ(returned->pkt_len, 30U);
        EXPECT_TRUE(has_pattern(contents(returned.get()), i));
    }
}

TEST_P(Mbufs, OneThatIsRefusedIsStillTheCallers)
{
    const GuardedPool unregistered(7);
    const auto stranger = make_chain(unregistered, {10});
    const auto long_chain = make_chain(pool, {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1});
    const auto mixed = make_chain(pool, {10});
    rte_pktmbuf_chain(mixed.get(), make_chain(unregistered, {10}).release());
    ASSERT_LT(a.qp.query().cap.max_send_sge, long_chain->nb_segs);

    for (rte_mbuf *mbuf : {stranger.get(), mixed.get()}) {
        EXPECT_TRUE(invalid(a.try_post(wr::send(mbuf)), "registered"));
        EXPECT_TRUE(invalid(a.try_post_recv(mbuf), "registered"));
    }
    EXPECT_TRUE(invalid(a.try_post(wr::send(long_chain.get())), "sge"));
    EXPECT_TRUE(invalid(a.try_post_recv(long_chain.get()), "sge"));

    const auto surplus = make_chain(pool, {10});
    post_receives(a, a.qp.query().cap.max_recv_wr);
    EXPECT_EQ(a.try_post_recv(surplus.get()), ENOSPC);
    a.qp.reset();
    EXPECT_EQ(pool.in_use(), 19U);
    EXPECT_EQ(unregistered.in_use(), 2U);
}

TEST_P(Mbufs, ResetAndDestroyFreeThoseQueuedAndThoseNotYetPolled)
{
    for (const bool destroy : {false, true}) {
        reconnect();
        a.post_recv(make_chain(pool, {0, 0}).release());
        a.post_recv(make_chain(pool, {0, 0}).release());
        b.complete(wr::send(b.memory.sge(0, 8)));
        a.post({wr::read(make_chain(pool, {8}).release(), b.memory.remote()),
                wr::write(make_chain(pool, {8, 8}).release(), b.memory.remote()),
                wr::send(make_chain(pool, {8, 8}).release())});
        settle();
        EXPECT_GT(pool.in_use(), 0U);
        if (destroy) {
            a.qp.reset();
        } else {
            a.move_to(RDMADEV_QPS_RESET);
        }
        EXPECT_EQ(pool.in_use(), 0U);
        EXPECT_TRUE(poll_all(a.send_cq).empty());
        EXPECT_TRUE(poll_all(a.recv_cq).empty());
    }
}

TEST_P(Mbufs, DestroyFreesThoseThatWaitForRoomInACq)
{
    Pair pair(near, far, {}, {.cq_size = 2});
    for (int i = 0; i < 10; ++i) {
        pair.b.post_recv(rte_pktmbuf_alloc(pool));
        pair.a.complete(wr::send(a.memory.sge(0, 8)));
    }
    EXPECT_EQ(pool.in_use(), 10U);
    pair.b.qp.reset();
    EXPECT_EQ(pool.in_use(), 0U);
}

} // namespace
} // namespace rdmadev::test
