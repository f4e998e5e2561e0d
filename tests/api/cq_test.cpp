// SPDX-License-Identifier: BSD-3-Clause
// Completion queues: full, resized (rule 3) and cleaned.
#include "conformance.hpp"

#include <algorithm>
#include <list>
#include <map>

namespace rdmadev::test {
namespace {

/// `a` completes into a CQ of 8.
class Cqs : public Conformance {
protected:
    Cqs() { check(rdmadev_cq_resize(cq, 8)); }

    void post_one()
    {
        a.memory.word(8) = posted + 1;
        a.post(wr::write(a.memory.sge(8, 8), b.memory.remote(8)).inlined().id(posted++));
    }

    /// Lets @p count more requests finish, and polls nothing.
    void finish(size_t count)
    {
        for (size_t i = 0; i < count; ++i) {
            post_one();
        }
        // Another QP looks at what the last has written.
        near.await([&] {
            watcher.a.complete(wr::read(watcher.a.memory.sge(0, 8), b.memory.remote(8)));
            return watcher.a.memory.word() == posted;
        });
        settle();
    }

    /// Takes the next @p count completions, which must be in the CQ already.
    testing::AssertionResult holds(size_t count)
    {
        std::vector<rdmadev_wc> wc(count);
        if (deviates(Deviation::own_pace)) {
            wc = near.take(cq, count);
        } else {
            wc.resize(rdmadev_cq_poll(cq, wc.data(), static_cast<uint32_t>(count)));
        }
        return in_order(wc, count, std::exchange(polled, polled + wc.size()));
    }

    void resize(uint32_t size)
    {
        check(rdmadev_cq_resize(cq, size));
        EXPECT_EQ(rdmadev_cq_size(cq), size);
    }

    rdmadev_cq *cq = a.send_cq;
    Pair watcher{near, far};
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

TEST_P(Cqs, NoneOverrunsHoweverManyQpsJoinItAndFillBothTheirQueues)
{
    constexpr uint32_t kDepth = 40;
    const SideOptions joining{.cap = {kDepth, kDepth}, .send_cq = cq, .recv_cq = cq};
    std::list<Pair> pairs;
    while (pairs.size() < 12) { // Each finds the completions of all the others unread.
        Pair &pair = pairs.emplace_back(near, far, joining);
        post_receives(pair.a, kDepth);
        post_writes(pair.a, b, kDepth);
        ASSERT_EQ(pair.b.qp.post(std::vector(kDepth, wr::send({}).wr())), kDepth);
        far.take(pair.b.send_cq, kDepth);
    }
    settle();
    EXPECT_EQ(rdmadev_cq_size(cq), 8U);
    std::map<std::pair<const rdmadev_qp *, rdmadev_wc_opcode>, std::vector<rdmadev_wc>> queues;
    for (const auto &wc : near.take(cq, pairs.size() * 2 * kDepth)) {
        queues[{wc.qp, wc.opcode}].push_back(wc);
    }
    for (const auto &[which, queue] : queues) {
        EXPECT_TRUE(in_order(queue, kDepth));
    }
    EXPECT_TRUE(poll_all(cq).empty() && near.events().empty());
}

TEST_P(Cqs, OneGrowsAndShrinksUnderTrafficWhileQpsJoinAndLeave)
{
    constexpr uint32_t kBurst = 24;
    struct Member {
        Member(Host &from, Host &to, const SideOptions &options) : pair(from, to, options) {}

        Pair pair;
        uint64_t posted = 0;
        uint64_t polled = 0;
    };
    std::list<Member> members;
    const auto poll_one = [&] {
        const auto wc = near.take(cq, 1).front();
        const auto owner = std::ranges::find_if(
            members, [&](const Member &each) { return each.pair.a.qp == wc.qp; });
        ASSERT_NE(owner, members.end());
        EXPECT_TRUE(completed(wc, owner->polled++));
    };
    const auto leave = [&] {
        while (members.front().polled < members.front().posted && !HasFailure()) {
            poll_one();
        }
        members.pop_front();
    };
    for (const uint32_t size : {300, 2, 5000, 64, 1, 700, 16, 20'000, 3, 128}) {
        SCOPED_TRACE(size);
        members.emplace_back(near, far,
                             SideOptions{.cap = {.max_send_wr = 4 * kBurst}, .send_cq = cq});
        for (auto &member : members) {
            post_writes(member.pair.a, b, kBurst, member.posted);
            member.posted += kBurst;
        }
        // It shrinks as soon as few enough are unread.
        while (rdmadev_cq_resize(cq, size) == -EINVAL && !HasFailure()) {
            poll_one();
        }
        EXPECT_EQ(rdmadev_cq_size(cq), size);
        if (members.size() == 4) {
            leave();
        }
    }
    while (!members.empty()) {
        leave();
    }
    EXPECT_TRUE(poll_all(cq).empty() && near.events().empty());
}

TEST_P(Cqs, BugKindCqOverrun)
{
    finish(100); // The peer has had all of these, and another QP has made its round trips.
    await_counted(a.qp, "cq_full_waits");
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
        auto send = wr::send(a.memory.sge(i * 8, i % 9));
        a.complete(has(RDMADEV_CAP_IMMEDIATE) ? send.imm(i) : send);
    }
    for (unsigned i = 0; i < 50; ++i) {
        const auto wc = b.next_recv();
        EXPECT_TRUE(completed(wc, i));
        EXPECT_EQ(wc.imm_data, has(RDMADEV_CAP_IMMEDIATE) ? i : 0);
        EXPECT_EQ(wc.byte_len, i % 9);
    }
}

TEST_P(Cqs, AFailureThatWaitsForRoomKeepsItsStatus)
{
    finish(20);
    a.post(wr::read(a.memory.sge(0, 8), {}).id(20));
    post_writes(a, b, 5, 21);
    await_state(a, RDMADEV_QPS_ERR);
    const auto wc = near.take(cq, 26);
    const auto cause = failing(RDMADEV_WR_RDMA_READ, RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent);
    EXPECT_TRUE(completed(wc[20], 20, cause));
    EXPECT_TRUE(fail_once(wc, cause));
}

// Any poll that returns something would publish the index and hide the fault. So what fits is
// counted without one: by the waits, and then by a single poll.
TEST_P(Cqs, AfterAResizeOneFillsToItsNewSizeWithoutPolling)
{
    for (const uint32_t size : {16, 5, 1, 31, 32, 32}) {
        SCOPED_TRACE(size);
        resize(size);
        finish(size);
        expect_count(a.qp, "cq_full_waits", 0);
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
    expect_count(a.qp, "cq_full_waits", 0);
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
    for (unsigned round = 0; round < scaled(34); ++round) {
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
    for (unsigned round = 0; round < scaled(20); ++round) {
        SCOPED_TRACE(round);
        Pair leaving(near, far, {.send_cq = cq});
        for (int i = 0; i < 3; ++i) {
            post_writes(leaving.a, b, 1);
            finish(1);
        }
        post_writes(leaving.a, b, 30); // These are arriving as it goes.
        post_one();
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
    await_counted(leaving.a.qp, "cq_full_waits");
    finish(8);
    leaving.a.qp.reset();
    settle();
    EXPECT_TRUE(holds(8));
}

} // namespace
} // namespace rdmadev::test
