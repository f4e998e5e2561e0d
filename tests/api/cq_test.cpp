// SPDX-License-Identifier: BSD-3-Clause
// Completion queues: full, resized (rule 3) and cleaned.
#include "conformance.hpp"

namespace rdmadev::test {
namespace {

/// `a` completes into a CQ of 8.
class Cqs : public Conformance {
protected:
    Cqs() { check(rdmadev_cq_resize(cq, 8)); }

    /// Lets @p count more requests finish, and polls nothing.
    void finish(size_t count)
    {
        post_writes(a, b, count, posted);
        posted += count;
        near.await([&] { return counter(b.qp, "rx_write_requests") == posted; });
        settle();
    }

    /// Takes the next @p count completions, which must be in the CQ already.
    testing::AssertionResult holds(size_t count)
    {
        std::vector<rdmadev_wc> wc(count);
        wc.resize(rdmadev_cq_poll(cq, wc.data(), static_cast<uint32_t>(count)));
        return in_order(wc, count, std::exchange(polled, polled + wc.size()));
    }

    void resize(uint32_t size)
    {
        check(rdmadev_cq_resize(cq, size));
        EXPECT_EQ(rdmadev_cq_size(cq), size);
    }

    rdmadev_cq *cq = a.send_cq;
    uint64_t posted = 0;
    uint64_t polled = 0;
};
RUN_ON(Cqs, set_ups());

TEST_P(Cqs, APollTakesNoMoreThanItIsAskedFor)
{
    finish(5);
    EXPECT_EQ(rdmadev_cq_poll(cq, nullptr, 0), 0U);
    EXPECT_TRUE(holds(2));
    EXPECT_TRUE(holds(3));
    EXPECT_TRUE(poll_all(cq).empty());
}

TEST_P(Cqs, OneMayServeBothQueuesOfSeveralQps)
{
    const SideOptions shared{.send_cq = cq, .recv_cq = cq};
    Pair pair(near, far, shared);
    post_receives(pair.a, 20);
    post_writes(pair.a, b, 20);
    post_writes(a, b, 20);
    for (int i = 0; i < 20; ++i) {
        pair.b.post(wr::send({}));
    }
    std::array<std::vector<rdmadev_wc>, 3> queues;
    for (const auto &wc : near.take(cq, 60)) {
        queues.at((wc.qp == a.qp ? 0 : 1) + (wc.opcode == RDMADEV_WC_RECV ? 1 : 0)).push_back(wc);
    }
    for (const auto &queue : queues) {
        EXPECT_TRUE(in_order(queue, 20));
    }
}

TEST_P(Cqs, BugKindCqOverrun)
{
    finish(100); // The peer has had all of these, and another QP has made its round trips.
    EXPECT_GT(counter(a.qp, "cq_full_waits"), 0U);
    EXPECT_EQ(a.state(), RDMADEV_QPS_RTS);
    EXPECT_TRUE(near.events().empty());
    EXPECT_TRUE(in_order(near.take(cq, 100), 100));
}

TEST_P(Cqs, AFullOnePushesBackThroughTheSendQueue)
{
    const uint32_t depth = a.qp.query().cap.max_send_wr;
    finish(8);
    finish(depth);
    EXPECT_EQ(a.try_post(wr::send({})), ENOSPC);
    EXPECT_TRUE(holds(1));
    near.await([&] { return a.try_post(wr::write({}, {}).id(posted)) == 0; });
    EXPECT_TRUE(in_order(near.take(cq, depth + 8), depth + 8, 1));
}

TEST_P(Cqs, AFullReceiveCqStillLetsMessagesInAndAcknowledgesThem)
{
    check(rdmadev_cq_resize(b.recv_cq, 1));
    fill_pattern(a.memory.bytes(0, 400), 1);
    post_receives(b, 50);
    for (unsigned i = 0; i < 50; ++i) {
        a.complete(wr::send(a.memory.sge(i * 8, i % 9)).imm(i));
    }
    for (unsigned i = 0; i < 50; ++i) {
        const auto wc = b.next_recv();
        EXPECT_TRUE(completed(wc, i));
        EXPECT_EQ(wc.imm_data, i);
        EXPECT_EQ(wc.byte_len, i % 9);
    }
}

TEST_P(Cqs, AFailureThatWaitsForRoomKeepsItsStatus)
{
    finish(20);
    a.post(wr::write(a.memory.sge(0, 8), {}).id(20));
    post_writes(a, b, 5, 21);
    await_state(a, RDMADEV_QPS_ERR);
    const auto wc = near.take(cq, 26);
    EXPECT_TRUE(completed(wc[20], 20, RDMADEV_WC_REM_ACCESS_ERR));
    EXPECT_TRUE(fail_once(wc, RDMADEV_WC_REM_ACCESS_ERR));
}

// Any poll that returns something would publish the index and hide the fault. So what fits is
// counted without one: by the waits, and then by a single poll.
TEST_P(Cqs, AfterAResizeOneFillsToItsNewSizeWithoutPolling)
{
    for (const uint32_t size : {16, 5, 1, 31, 32, 32}) {
        SCOPED_TRACE(size);
        resize(size);
        finish(size);
        EXPECT_EQ(counter(a.qp, "cq_full_waits"), 0U);
        ASSERT_TRUE(holds(size));
    }
}

TEST_P(Cqs, BugKindConsumerIndex)
{
    finish(3);
    for (const uint32_t size : {20, 9, 12}) {
        resize(size);
    }
    finish(9);
    EXPECT_EQ(counter(a.qp, "cq_full_waits"), 0U);
    ASSERT_TRUE(holds(12));

    // Empty polls make no room that is not there.
    for (int i = 0; i < 100; ++i) {
        ASSERT_TRUE(poll_all(cq).empty());
    }
    finish(40);
    EXPECT_TRUE(in_order(near.take(cq, 40), 40, polled));
}

TEST_P(Cqs, BugKindResizeWithEntries)
{
    // Each round starts one entry further round the ring, so the unread ones straddle every wrap.
    for (unsigned round = 0; round < 34; ++round) {
        SCOPED_TRACE(round);
        resize(8);
        finish(7);
        EXPECT_TRUE(refused(rdmadev_cq_resize(cq, 6), EINVAL));
        EXPECT_EQ(rdmadev_cq_size(cq), 8U);
        ASSERT_TRUE(holds(1));
        resize(round % 2 == 0 ? 6 : 19);
        ASSERT_TRUE(holds(6));
        ASSERT_TRUE(poll_all(cq).empty());
    }
}

TEST_P(Cqs, AFullOneCanBeResizedAndThenTakesWhatWasWaiting)
{
    for (const uint32_t size : {1, 7, 8, 15, 16}) {
        resize(size);
        finish(size + 10);
        resize(size);
        resize(size + 10);
        settle();
        ASSERT_TRUE(holds(size + 10));
    }
}

TEST_P(Cqs, ASizeOutOfRangeIsRefusedAndChangesNothing)
{
    finish(2);
    for (const uint32_t size : {0U, limits().max_cq_size + 1, UINT32_MAX}) {
        EXPECT_TRUE(refused(rdmadev_cq_resize(cq, size), EINVAL));
    }
    EXPECT_EQ(rdmadev_cq_size(cq), 8U);
    EXPECT_TRUE(holds(2));
}

TEST_P(Cqs, AResizeKeepsTheMbufsOfUnreadCompletions)
{
    fill_pattern(b.memory.bytes(0, 100), 1);
    a.post(wr::read(make_chain(pool, {100}).release(), b.memory.remote()));
    settle();
    resize(3);
    const Mbuf mbuf{a.next_send().mbuf};
    EXPECT_TRUE(has_pattern(contents(mbuf.get()), 1));
}

TEST_P(Cqs, BugKindCqCleanOnDestroy)
{
    for (unsigned round = 0; round < 20; ++round) {
        SCOPED_TRACE(round);
        Pair leaving(near, far, {.send_cq = cq});
        for (int i = 0; i < 3; ++i) {
            post_writes(leaving.a, b, 1);
            finish(1);
        }
        post_writes(leaving.a, b, 30); // These are arriving as it goes.
        post_writes(a, b, 1, posted++);
        if (round % 2 == 0) {
            leaving.a.qp.reset();
        } else {
            leaving.a.move_to(RDMADEV_QPS_RESET);
        }
        finish(4);
        ASSERT_TRUE(holds(8)); // So the room that the others had is free again.
        ASSERT_TRUE(poll_all(cq).empty());
    }
}

TEST_P(Cqs, CleaningAFullOneWakesTheQpsThatWaitForIt)
{
    Pair leaving(near, far, {.send_cq = cq});
    post_writes(leaving.a, b, 12);
    near.await([&] { return counter(leaving.a.qp, "cq_full_waits") > 0; });
    finish(8);
    leaving.a.qp.reset();
    settle();
    EXPECT_TRUE(holds(8));
}

} // namespace
} // namespace rdmadev::test
