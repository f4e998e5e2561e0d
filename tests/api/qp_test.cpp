// SPDX-License-Identifier: BSD-3-Clause
// The QP state table, connecting, and draining.
#include "conformance.hpp"
#include "qp_moves.hpp"
#include "support/log_capture.hpp"

#include <rte_log.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <set>

namespace rdmadev::test {
namespace {

/// Drives QPs by hand.
class Driven : public Conformance {
protected:
    using Conformance::Conformance;

    /// Good values for every field.
    static rdmadev_qp_attr attributes(const Side &peer, rdmadev_qp_state from, rdmadev_qp_state to)
    {
        return {.state = to,
                .cur_state = from,
                .access = RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ,
                .path = {.gid = peer.qp.endpoint().gid, .traffic_class = 0x68, .hop_limit = 9},
                .path_mtu = 512,
                .dest_qp_num = peer.qp.num(),
                .rq_psn = 0x123456,
                .sq_psn = 0x123456,
                .max_rd_atomic = 2,
                .max_dest_rd_atomic = 3,
                .timeout = 18,
                .retry_cnt = 5,
                .rnr_retry = 7,
                .min_rnr_timer = 11,
                .qkey = 0x1234};
    }

    static void bring(Side &side, const Side &peer, rdmadev_qp_state target)
    {
        const auto type = rdmadev_qp_get_type(side.qp);
        side.move_to(kReset);
        for (size_t i = 0; kStates.at(i) != (target == kSqe ? kRts : target); ++i) {
            const auto from = kStates.at(i);
            const auto to = kStates.at(i + 1);
            side.qp.modify(attributes(peer, from, to),
                           RDMADEV_QP_STATE | find_move(from, to, type).value().needs);
        }
        if (target == kSqe) {
            side.run(wr::read({}, {}));
        }
    }

    /// Brings `a` to a state and `b` to RESET, or connects them if the device offers no other way.
    /// Returns false if the state cannot be had.
    bool enter(rdmadev_qp_state state)
    {
        if (has(RDMADEV_CAP_CONNECT_BY_HAND) || state < kRtr) {
            b.move_to(kReset);
            bring(a, b, state);
        } else if (state == kRts || state == kErr) {
            reconnect();
            if (state == kErr) {
                a.move_to(kErr);
            }
        }
        return a.state() == state;
    }
};

class States : public Driven {
protected:
    States() : Driven(RDMADEV_CAP_CONNECT_BY_HAND) {}

    /// Tries a move from a QP freshly brought to its start, and checks where the QP ends up.
    int attempt(Side &side, const Move &move, uint32_t mask,
                const std::function<void(rdmadev_qp_attr &)> &edit = {})
    {
        bring(side, b, move.from);
        auto attr = attributes(b, move.from, move.to);
        if (edit) {
            edit(attr);
        }
        const int result = rdmadev_qp_modify(side.qp, &attr, mask);
        EXPECT_EQ(side.state(), result == 0 ? move.to : move.from);
        return result;
    }

    void expect_exact_attributes(Side &side, const Move &move)
    {
        SCOPED_TRACE(testing::Message() << move.from << " to " << move.to);
        const uint32_t least = RDMADEV_QP_STATE | move.needs;
        EXPECT_EQ(attempt(side, move, least), 0);
        const bool fixed_path =
            rdmadev_qp_get_type(side.qp) == RDMADEV_QPT_UC && deviates(Deviation::fixed_uc_path);
        const uint32_t denied = fixed_path ? move.may_set & RDMADEV_QP_PATH : 0;
        EXPECT_EQ(attempt(side, move, least | (move.may_set & ~denied)), 0);
        for (const auto &[bit, name] : kAttributes) {
            const int result = attempt(side, move, least ^ bit);
            if ((move.may_set & bit) != 0) {
                EXPECT_EQ(result, bit == denied ? -EINVAL : 0) << name;
            } else {
                EXPECT_TRUE(refused(result, EINVAL, name));
            }
        }
        EXPECT_TRUE(refused(attempt(side, move, least | (1U << 28U)), EINVAL));
    }
};
RUN_ON(States, set_ups());

TEST_P(States, EachMoveOfEachTypeTakesExactlyItsAttributes)
{
    for (const auto type : offered(kQpTypes)) {
        SCOPED_TRACE(type);
        Side side(near, {.type = type});
        for (const auto &move : legal_moves(type)) {
            expect_exact_attributes(side, move);
        }
    }
}

TEST_P(States, EveryOtherMoveIsRefusedByName)
{
    for (const auto type : offered(kQpTypes)) {
        SCOPED_TRACE(type);
        Side side(near, {.type = type});
        for (const auto from : states_of(type)) {
            for (const auto to : {kReset, kInit, kRtr, kRts, kSqd, kSqe, kErr}) {
                const std::string words =
                    std::string(rdmadev_qp_state_name(from)) + " to " + rdmadev_qp_state_name(to);
                EXPECT_TRUE(find_move(from, to, type) ||
                            refused(attempt(side, {from, to}, RDMADEV_QP_STATE), EINVAL, words))
                    << words;
            }
            EXPECT_TRUE(
                refused(attempt(side, {from, rdmadev_qp_state{99}}, RDMADEV_QP_STATE), EINVAL));
        }
    }
}

TEST_P(States, WithoutTheStateBitAQpStaysWhereItIs)
{
    a.qp.modify({.state = kErr, .min_rnr_timer = 3}, RDMADEV_QP_MIN_RNR_TIMER);
    EXPECT_EQ(a.state(), kRts);
    EXPECT_EQ(a.qp.query().min_rnr_timer, 3);
}

TEST_P(States, AValueOutOfRangeIsRefusedByName)
{
    using Attr = rdmadev_qp_attr;
    const uint32_t too_many = limits().max_rd_atomic + 1;
    const auto expect_refused = [&](rdmadev_qp_state from, const char *name,
                                    const std::function<void(Attr &)> &edit) {
        const auto move = find_move(from, kStates.at(from + 1)).value();
        EXPECT_TRUE(refused(attempt(a, move, RDMADEV_QP_STATE | move.needs | move.may_set, edit),
                            EINVAL, name));
    };
    expect_refused(kReset, "access", [](Attr &attr) { attr.access = 1U << 20U; });
    for (const uint32_t mtu : {0, 5, 128, 1500, 8192}) {
        expect_refused(kInit, "mtu", [&](Attr &attr) { attr.path_mtu = mtu; });
    }
    expect_refused(kInit, "", [](Attr &attr) { attr.path.gid = {}; });
    expect_refused(kInit, "priority", [](Attr &attr) { attr.path.priority = 8; });
    expect_refused(kInit, "flow label", [](Attr &attr) { attr.path.flow_label = 1U << 20U; });
    expect_refused(kInit, "dest_qp_num", [](Attr &attr) { attr.dest_qp_num = 1U << 24U; });
    expect_refused(kInit, "rq_psn", [](Attr &attr) { attr.rq_psn = 1U << 24U; });
    expect_refused(kInit, "min_rnr_timer", [](Attr &attr) { attr.min_rnr_timer = 32; });
    expect_refused(kInit, "max_dest_rd", [&](Attr &attr) { attr.max_dest_rd_atomic = too_many; });
    expect_refused(kRtr, "sq_psn", [](Attr &attr) { attr.sq_psn = 1U << 24U; });
    expect_refused(kRtr, "timeout", [](Attr &attr) { attr.timeout = 32; });
    expect_refused(kRtr, "retry_cnt", [](Attr &attr) { attr.retry_cnt = 8; });
    expect_refused(kRtr, "rnr_retry", [](Attr &attr) { attr.rnr_retry = 8; });
    expect_refused(kRtr, "max_rd_atomic", [&](Attr &attr) { attr.max_rd_atomic = too_many; });
    expect_refused(kRtr, "RTR", [](Attr &attr) { attr.cur_state = kSqd; });
}

TEST_P(States, ARefusedMoveAppliesNoneOfItsAttributes)
{
    const rdmadev_qp_attr attr{.access = 0, .min_rnr_timer = 32};
    EXPECT_TRUE(refused(rdmadev_qp_modify(a.qp, &attr, kLive), EINVAL));
    EXPECT_EQ(a.qp.query().access, kRemoteAccess);
    b.complete(wr::write(b.memory.sge(0, 8), a.memory.remote()));
}

TEST_P(States, AQueryGivesTheAttributesAsTheyWereSet)
{
    const auto fields = [](const rdmadev_qp_attr &attr) {
        return std::vector<uint32_t>{attr.state,
                                     attr.access,
                                     attr.path.traffic_class,
                                     attr.path.hop_limit,
                                     attr.path_mtu,
                                     attr.dest_qp_num,
                                     attr.rq_psn,
                                     attr.sq_psn,
                                     attr.max_rd_atomic,
                                     attr.timeout,
                                     attr.max_dest_rd_atomic,
                                     attr.retry_cnt,
                                     attr.rnr_retry,
                                     attr.min_rnr_timer};
    };
    bring(a, b, kRts);
    bring(b, a, kRts);
    expect_transfer(RDMADEV_WR_RDMA_READ, a.memory, b.memory, 5000);
    const auto set = attributes(b, kRtr, kRts);
    const auto got = a.qp.query();
    EXPECT_EQ(fields(got), fields(set));
    EXPECT_TRUE(std::ranges::equal(got.path.gid.raw, set.path.gid.raw));
}

TEST_P(States, SelectiveRecoveryNeedsItsCapabilityAndLastsUntilReset)
{
    const Move move{kInit, kRtr};
    const uint32_t mask = RDMADEV_QP_STATE | kForRtr;
    const auto select = [](rdmadev_qp_attr &attr) { attr.selective_recovery = true; };
    const int result = attempt(a, move, mask | RDMADEV_QP_SELECTIVE_RECOVERY, select);
    if (has(RDMADEV_CAP_SELECTIVE_RECOVERY)) {
        EXPECT_EQ(result, 0);
        EXPECT_TRUE(a.qp.query().selective_recovery);
    } else {
        EXPECT_TRUE(refused(result, ENOTSUP, "selective recovery"));
    }
    EXPECT_EQ(attempt(a, move, mask, select), 0);
    EXPECT_FALSE(a.qp.query().selective_recovery);
}

TEST_P(States, AQpInRtrAnswersAndAnnouncesItsFirstRequestOnce)
{
    bring(a, b, kRts);
    bring(b, a, kRtr);
    for (const auto opcode : kTransfers) {
        expect_transfer(opcode, a.memory, b.memory, 5000);
        if (opcode == kTransfers.front() && !deviates(Deviation::no_qp_events)) {
            const auto event = far.next_event();
            EXPECT_EQ(event.type, RDMADEV_EVENT_COMM_EST);
            EXPECT_EQ(event.qp, b.qp.get());
        }
    }
    EXPECT_TRUE(far.events().empty());
    EXPECT_EQ(b.state(), kRtr);
}

TEST_P(States, AccessChangesOnALiveQp)
{
    a.complete(wr::write(a.memory.sge(0, 8), b.memory.remote()));
    b.qp.modify({.access = RDMADEV_ACCESS_REMOTE_READ}, RDMADEV_QP_ACCESS);
    expect_failure(wr::write(a.memory.sge(0, 8), b.memory.remote()), RDMADEV_WC_REM_INV_REQ_ERR,
                   kRequestEvent);
}

using Posting = Driven;
RUN_ON(Posting, set_ups());

TEST_P(Posting, EachStateAcceptsOnlyItsOwnKindsOfWork)
{
    for (const auto state : kStates) {
        SCOPED_TRACE(state);
        if (!enter(state)) {
            continue;
        }
        const char *name = rdmadev_qp_state_name(state);
        const int receive = a.try_post_recv({});
        EXPECT_TRUE(state == kReset ? invalid(receive, name)
                                    : testing::AssertionResult(receive == 0));
        const int send = a.try_post(wr::send({}));
        EXPECT_TRUE(state < kRts ? invalid(send, name) : testing::AssertionResult(send == 0));
    }
}

TEST_P(Posting, ResetForgetsAMessageThatIsUnderWay)
{
    const Buffer here(near.pd, 4 * kMiB);
    const Buffer there(far.pd, 4 * kMiB);
    for (const auto opcode : kTransfers) {
        check(rdmadev_qp_reset_counters(b.qp));
        a.post(prepare(opcode, here.sge(), there).id(1));
        await_counted(b.qp, "rx_packets");
        reconnect();
        expect_transfer(opcode, a.memory, b.memory, 5000);
        EXPECT_TRUE(poll_all(a.send_cq).empty());
    }
}

CONFORMANCE_SUITE(Connect);

TEST_P(Connect, ANewQpIsInResetWithTheDefaultSizes)
{
    const Side side(near);
    const auto attr = side.qp.query();
    EXPECT_EQ(attr.state, kReset);
    EXPECT_EQ(attr.cap.max_send_wr, 128U);
    EXPECT_EQ(attr.cap.max_recv_wr, 128U);
    EXPECT_EQ(attr.cap.max_send_sge, 4U);
    EXPECT_EQ(attr.cap.max_recv_sge, 4U);
    EXPECT_NE(side.qp.num(), a.qp.num());
}

TEST_P(Connect, AnEndpointDescribesItsQpWithANewPsnEachTime)
{
    std::set<uint32_t> psns;
    for (int i = 0; i < 20; ++i) {
        psns.insert(a.qp.endpoint().psn);
    }
    EXPECT_GE(psns.size(), 19U);
    EXPECT_LT(*psns.rbegin(), 1U << 24U);
    const auto end = a.qp.endpoint();
    EXPECT_EQ(end.qp_num, a.qp.num());
    EXPECT_EQ(end.mtu, limits().mtu);
    EXPECT_TRUE(std::ranges::equal(end.gid.raw, limits().gid.raw));
}

TEST_P(Connect, AgreesOnTheSmallerLimitsAndKeepsReceivesPostedInInit)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    Side left(near);
    Side right(far);
    right.qp.modify({.state = kInit}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
    right.post_recv(right.memory.sge(), 1);
    auto modest = left.qp.endpoint();
    modest.mtu = 512;
    modest.max_rd_atomic = 1;
    const auto ample = right.qp.endpoint();
    ASSERT_EQ(rdmadev_qp_connect(left.qp, &modest, &ample, nullptr), 0);
    ASSERT_EQ(rdmadev_qp_connect(right.qp, &ample, &modest, nullptr), 0);

    const auto attr = right.qp.query();
    EXPECT_EQ(attr.path_mtu, 512U);
    EXPECT_EQ(attr.max_rd_atomic, 1U);
    EXPECT_EQ(attr.access, kRemoteAccess);
    EXPECT_EQ(attr.timeout, 14);
    EXPECT_EQ(attr.retry_cnt, 7);
    EXPECT_EQ(attr.rnr_retry, 7);
    EXPECT_EQ(attr.min_rnr_timer, 6);
    left.complete(wr::send(left.memory.sge(0, 5000)));
    EXPECT_TRUE(completed(right.next_recv(), 1));
}

TEST_P(Connect, RecoveryIsSelectiveOnlyIfBothEndpointsOfferIt)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    const auto is_selective = [&](const rdmadev_endpoint &local, const rdmadev_endpoint &remote,
                                  bool go_back_n = false) {
        a.move_to(kReset);
        auto param = rdmadev_conn_param_default();
        param.go_back_n = go_back_n;
        a.qp.connect(local, remote, param);
        return a.qp.query().selective_recovery;
    };
    const auto offering = [](rdmadev_endpoint end, uint32_t offer) {
        end.recovery_offer = offer;
        return end;
    };
    const auto mine = a.qp.endpoint();
    const auto theirs = b.qp.endpoint();
    EXPECT_EQ(is_selective(mine, theirs), has(RDMADEV_CAP_SELECTIVE_RECOVERY));
    EXPECT_FALSE(is_selective(mine, theirs, true));
    EXPECT_FALSE(is_selective(offering(mine, 0), theirs));
    // What an exchange that leaves the field out may leave in it.
    const uint32_t of_another_qp = Side(far).qp.endpoint().recovery_offer;
    for (const uint32_t stale : {0U, 1U, UINT32_MAX, mine.recovery_offer, of_another_qp}) {
        EXPECT_FALSE(is_selective(mine, offering(theirs, stale))) << stale;
    }
}

TEST_P(Connect, AFailureLeavesTheQpAsItWas)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    const auto local = a.qp.endpoint();
    auto remote = b.qp.endpoint();
    EXPECT_TRUE(refused(rdmadev_qp_connect(a.qp, &local, &remote, nullptr), EINVAL, "RTS"));
    expect_transfer(RDMADEV_WR_SEND, a.memory, b.memory, 8);

    a.move_to(kReset);
    auto param = rdmadev_conn_param_default();
    param.retry_cnt = 8;
    EXPECT_TRUE(refused(rdmadev_qp_connect(a.qp, &local, &remote, &param), EINVAL, "retry_cnt"));
    EXPECT_EQ(a.state(), kReset);
    remote.gid = {};
    EXPECT_TRUE(refused(rdmadev_qp_connect(a.qp, &local, &remote, nullptr), EINVAL));
    EXPECT_EQ(a.state(), kReset);
}

/// Rule 5.
class Drain : public Driven {
protected:
    /// Polls both CQs of `a` until it is drained, and checks that nothing follows.
    void finish()
    {
        near.await([&] {
            std::ranges::copy(poll_all(a.send_cq), std::back_inserter(sends));
            std::ranges::copy(poll_all(a.recv_cq), std::back_inserter(receives));
            return a.qp.drained();
        });
        silence_port(false);
        settle();
        EXPECT_TRUE(poll_all(a.send_cq).empty());
        EXPECT_TRUE(poll_all(a.recv_cq).empty());
    }

    void silence_port(bool silent)
    {
        if (has(RDMADEV_CAP_LOSS_INJECTION)) {
            near.worker.inject_loss({.tx = silent ? 1.0 : 0.0, .rx = silent ? 1.0 : 0.0});
        }
    }

    std::vector<rdmadev_wc> sends;
    std::vector<rdmadev_wc> receives;
};
RUN_ON(Drain, set_ups());

TEST_P(Drain, FromEveryStateReturnsEachBufferOnceAndQuietly)
{
    const LogCapture log;
    for (const auto state : kStates) {
        SCOPED_TRACE(state);
        if (!enter(state)) {
            continue;
        }
        const size_t receive_count = state >= kInit ? 5 : 0;
        const size_t send_count =
            state == kErr || (state >= kRts && has(RDMADEV_CAP_RNR_RETRY)) ? 7 : 0;
        post_receives(a, receive_count);
        for (size_t i = 0; i < send_count; ++i) {
            a.post(wr::send(a.memory.sge(0, 8)).id(i).unsignaled());
        }
        EXPECT_EQ(a.qp.drained(), state == kReset);

        a.qp.drain();
        a.qp.drain();
        EXPECT_EQ(a.state(), state == kReset ? kReset : kErr);
        finish();
        EXPECT_TRUE(in_order(std::exchange(sends, {}), send_count, 0, RDMADEV_WC_WR_FLUSH_ERR));
        EXPECT_TRUE(
            in_order(std::exchange(receives, {}), receive_count, 0, RDMADEV_WC_WR_FLUSH_ERR));
    }
    a.qp.reset();
    EXPECT_EQ(log.text(RTE_LOG_INFO), "");
}

TEST_P(Drain, BugKindTeardownOfAnUnusedQp)
{
    const LogCapture log;
    Side unused(near);
    EXPECT_EQ(rdmadev_qp_drain(unused.qp), 0);
    EXPECT_TRUE(unused.qp.drained());
    unused.qp.reset();
    EXPECT_EQ(log.text(RTE_LOG_INFO), "");
    EXPECT_NE(log.text(RTE_LOG_DEBUG).find("RESET"), std::string::npos);
}

TEST_P(Drain, IsNotOverUntilTheLastCompletionIsPolled)
{
    EXPECT_FALSE(a.qp.drained());
    post_writes(a, b, 1);
    post_receives(a, 2);
    a.qp.drain();
    settle();
    for (rdmadev_cq *cq : {a.recv_cq, a.send_cq, a.recv_cq}) {
        EXPECT_FALSE(a.qp.drained());
        near.take(cq, 1);
    }
    EXPECT_TRUE(a.qp.drained());

    a.post_recv({});
    EXPECT_FALSE(a.qp.drained());
    finish();
    EXPECT_EQ(receives.size(), 1U);
}

TEST_P(Drain, EndsAfterUnsignalledWorkThatSucceeded)
{
    a.post(wr::write(make_chain(pool, {8}).release(), b.memory.remote()).unsignaled());
    settle();
    a.qp.drain();
    finish();
    EXPECT_TRUE(sends.empty());
    EXPECT_EQ(pool.in_use(), 0U);
}

TEST_P(Drain, NeedsNothingFromThePeerAndHandsBackEveryMbuf)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    check(rdmadev_cq_resize(a.send_cq, 1));
    check(rdmadev_cq_resize(a.recv_cq, 1));
    b.move_to(kReset);
    silence_port(true);
    for (unsigned i = 0; i < 20; ++i) {
        a.post(wr::write(make_chain(pool, {8}).release(), b.memory.remote()).id(i).unsignaled());
        a.post_recv(make_chain(pool, {0}).release(), i);
    }
    a.qp.drain();
    finish();
    for (const auto &queue : {sends, receives}) {
        EXPECT_TRUE(in_order(queue, 20, 0, RDMADEV_WC_WR_FLUSH_ERR));
        for (const auto &wc : queue) {
            rte_pktmbuf_free(wc.mbuf);
        }
    }
    EXPECT_EQ(pool.in_use(), 0U);
}

TEST_P(Drain, HandsBackTheReceivesOfAQpWhoseAttemptToConnectFailedOrNeverEnded)
{
    const Listener deaf(far.worker, {});
    const uint16_t closed = Listener(far.worker, {}).port();
    for (const uint16_t port : {closed, deaf.port()}) {
        a.move_to(kReset);
        a.qp.connect({far.gid(), port});
        for (unsigned i = 0; i < 5; ++i) {
            a.post_recv(make_chain(pool, {0, 0}).release(), i);
        }
        if (port == closed) {
            EXPECT_EQ(near.next_cm_event().type, RDMADEV_CM_FAILED);
        }
        a.qp.drain();
        finish();
        EXPECT_TRUE(in_order(receives, 5, 0, RDMADEV_WC_WR_FLUSH_ERR));
        for (const auto &wc : std::exchange(receives, {})) {
            rte_pktmbuf_free(wc.mbuf);
        }
        EXPECT_EQ(pool.in_use(), 0U);
    }
}

TEST_P(Drain, UnderTrafficCompletesEachRequestOnceInOrder)
{
    for (unsigned i = 0; i < 100; ++i) {
        a.post(one_sided(kOneSided.at(i % 2), a.memory.sge(), b.memory.remote()).id(i));
    }
    if (has(RDMADEV_CAP_RNR_RETRY)) {
        a.post(wr::send({}).id(100)); // It cannot finish.
    }
    sends = near.take(a.send_cq, 3);
    a.qp.drain();
    if (!has(RDMADEV_CAP_RNR_RETRY)) {
        a.post(wr::send({}).id(100));
    }
    finish();
    EXPECT_EQ(sends.size(), 101U);
    EXPECT_TRUE(fail_once(sends, RDMADEV_WC_WR_FLUSH_ERR));
}

} // namespace
} // namespace rdmadev::test
