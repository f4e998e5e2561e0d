// SPDX-License-Identifier: BSD-3-Clause
// What the API promises and providers do not: room for every completion, and every buffer back.

#include "fixture.hpp"

#include <rte_mbuf.h>

#include <list>
#include <map>

namespace rdmadev::test {
namespace {

using Guarantee = OnProfile;
INSTANTIATE_TEST_SUITE_P(, Guarantee, testing::Values(like_mlx5(), Profile{}, never_flushing()),
                         testing::PrintToStringParamName());

/// Posts receives whose ids count up from 0 until the queue is full, and returns how many.
uint32_t fill(auto &queue)
{
    uint32_t count = 0;
    while (queue.post(std::array{rdmadev_recv_wr{.wr_id = count}}) == 1) {
        ++count;
    }
    return count;
}

/// Fills both queues of a QP and completes everything at the provider. Returns how many that is.
uint32_t flood(Rig &rig, Side &side)
{
    provider::Qp &qp = rig.behind(side);
    const uint32_t sends = post(side, writes(side, side.qp.query().cap.max_send_wr));
    const uint32_t receives = fill(side.qp);
    qp.finish_sends();
    for (uint32_t i = 0; i < receives; ++i) {
        qp.receive();
    }
    return sends + receives;
}

/// Adds QPs to a CQ of 2 while earlier ones' completions lie unread.
void crowd(Rig &rig)
{
    Cq cq(rig.host.worker, 2);
    std::list<Side> sides;
    size_t expected = 0;
    for (const uint32_t depth : {3, 100, 1, 500, 500, 40}) {
        rig.start(sides.emplace_back(
            rig.host, SideOptions{.cap = {depth, depth}, .send_cq = cq, .recv_cq = cq}));
        expected += flood(rig, sides.back());
    }
    EXPECT_GE(expected, 2288U);
    std::map<std::pair<uint32_t, rdmadev_wc_opcode>, uint64_t> next_id;
    for (const rdmadev_wc &wc : rig.host.take(cq, expected)) {
        ASSERT_TRUE(completed(wc, next_id[{wc.qp_num, wc.opcode}]++));
    }
    EXPECT_TRUE(poll_all(cq).empty());
    const Profile &profile = rig.nic.devices.front().profile;
    EXPECT_EQ(rig.nic.all<provider::Cq>().size() == 1, profile.resize && profile.max_cqe > 4096);
}

TEST_P(Guarantee, ACqGrowsOrIsJoinedByFurtherOnesAsQpsCome)
{
    crowd(rig);
}

TEST(LargestCq, IsJoinedByAFurtherOne)
{
    Profile profile = like_mlx5();
    profile.max_cqe = 1100;
    Rig rig(profile);
    crowd(rig);
}

TEST_P(Guarantee, QpsThatComeAndGoDoNotPileUpRoom)
{
    Cq cq(host.worker, 8);
    const auto room_after = [&](int qps) {
        for (int i = 0; i < qps; ++i) {
            Side side(host, {.cap = {64, 64}, .send_cq = cq, .recv_cq = cq});
            rig.start(side);
            flood(rig, side);
        }
        EXPECT_TRUE(poll_all(cq).empty());
        int room = 0;
        for (const provider::Cq *hardware : nic.all<provider::Cq>()) {
            room += hardware->cqe;
        }
        return room;
    };
    const int room = room_after(2);
    EXPECT_EQ(room_after(40), room);
}

TEST(FurtherCq, IsNotStarvedByABusyOne)
{
    Rig rig({});
    Cq cq(rig.host.worker, 8);
    Side small(rig.host, {.cap = {8, 1}, .send_cq = cq, .recv_cq = cq});
    Side large(rig.host, {.cap = {8192, 1}, .send_cq = cq, .recv_cq = cq});
    ASSERT_NE(rig.start(small).qp_base.send_cq, rig.start(large).qp_base.send_cq);

    for (auto [busy, quiet] : {std::pair(&small, &large), std::pair(&large, &small)}) {
        quiet->post(writes(*quiet, 1)[0]);
        rig.behind(*quiet).finish_sends();
        bool seen = false;
        for (int round = 0; round < 4 && !seen; ++round) {
            busy->post(writes(*busy, 1)[0]);
            rig.behind(*busy).finish_sends();
            seen = rig.host.take(cq, 1)[0].qp == quiet->qp;
        }
        EXPECT_TRUE(seen);
        poll_all(cq);
    }
}

TEST_P(Guarantee, AnyCqOfAnSrqsQpsHoldsAllItsReceives)
{
    Srq srq(host.worker, {.pd = host.pd, .max_wr = 1000});
    Side first(host, {.cap = {1}, .cq_size = 1, .srq = srq});
    Side second(host, {.cap = {1}, .cq_size = 1, .srq = srq});
    for (Side *side : {&first, &second}) {
        provider::Qp &qp = rig.start(*side);
        // It is stocked again and again, and nobody polls.
        size_t arrived = 0;
        for (int round = 0; round < 3; ++round) {
            for (uint32_t count = fill(srq); count != 0; --count, ++arrived) {
                qp.receive();
            }
        }
        EXPECT_GE(arrived, 1000U);
        EXPECT_EQ(poll_all(side->recv_cq).size(), arrived);
    }
}

// mlx5 deletes the completions, which are all that says which of an SRQ's receives the QP took.
TEST_P(Guarantee, ResetAndDestructionFreeWhatAQpTookFromAnSrq)
{
    Srq srq(host.worker, {.pd = host.pd, .max_wr = 4});
    Cq cq(host.worker, 8);
    Side other(host, {.recv_cq = cq, .srq = srq});
    rig.start(other);
    for (const bool resets : {true, false}) {
        Side side(host, {.recv_cq = cq, .srq = srq});
        provider::Qp &qp = rig.start(side);
        for (uint64_t id = 0; id < 4; ++id) {
            post_recv(srq, rig.mbuf(0), id);
            (id == 2 ? rig.behind(other) : qp).receive();
        }
        resets ? side.move_to(RDMADEV_QPS_RESET) : side.qp.reset();
        EXPECT_EQ(rig.pool.in_use(), 1U);
        const auto left = poll_all(cq);
        ASSERT_TRUE(in_order(left, 1, 2));
        rte_pktmbuf_free(left[0].mbuf);
    }
}

TEST(SrqReceive, ThatIsBeingFilledIsNotLostWithItsQp)
{
    Rig rig(like_mlx5());
    Srq srq(rig.host.worker, {.pd = rig.host.pd, .max_wr = 1});
    for (const bool resets : {true, false, true}) {
        Side side(rig.host, {.srq = srq});
        post_recv(srq, rig.mbuf(0));
        rig.start(side).begin_to_receive();
        resets ? side.move_to(RDMADEV_QPS_RESET) : side.qp.reset();
        EXPECT_EQ(rig.pool.in_use(), 0U);
    }
}

TEST_P(Guarantee, AfterAFailedDatagramReceivesGoOnAndSendsCanResume)
{
    Side side(host, {.type = RDMADEV_QPT_UD});
    provider::Qp &qp = rig.start(side);
    const Ah ah(host.worker, host.pd, {.gid = host.gid()});
    const auto datagram = [&](uint64_t id) { return wr::send({}).to(ah, 1).id(id); };
    side.post_recv(side.memory.sge());
    side.post({datagram(0), datagram(1)});
    qp.fail_send(IBV_WC_LOC_PROT_ERR);
    qp.flush();
    EXPECT_EQ(side.state(), RDMADEV_QPS_SQE);
    side.post(datagram(2));
    EXPECT_TRUE(fail_once(host.take(side.send_cq, 3), RDMADEV_WC_LOC_PROT_ERR));
    qp.receive({.opcode = IBV_WC_RECV, .byte_len = RDMADEV_GRH_SIZE, .wc_flags = IBV_WC_GRH});
    EXPECT_TRUE(in_order(poll_all(side.recv_cq), 1));

    side.move_to(RDMADEV_QPS_RTS);
    EXPECT_EQ(qp.attr.qp_state, IBV_QPS_RTS);
    side.post(datagram(3));
    qp.finish_sends(1);
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 1, 3));
}

TEST_P(Guarantee, CompletionsFromBeforeAResetAreNotTakenForLaterOnes)
{
    Side side(host, {.cap = {4, 4}});
    for (int round = 0; round < 8; ++round) {
        rig.start(side);
        flood(rig, side);
        side.move_to(RDMADEV_QPS_RESET);
    }
    provider::Qp &qp = rig.start(side);
    side.post(wr::send(rig.mbuf()).id(7));
    side.post_recv(side.memory.sge());
    EXPECT_TRUE(poll_all(side.send_cq).empty() && poll_all(side.recv_cq).empty());
    EXPECT_EQ(rig.pool.in_use(), 1U);
    qp.finish_sends();
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 1, 7));
}

TEST_P(Guarantee, AFailureCarriesItsOwnOpcodeAndNothingUndefined)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    rte_mbuf *failing = rig.mbuf();
    rte_mbuf *unused = rig.mbuf(0);
    side.post({wr::send(rig.mbuf()).unsignaled(), wr::write(failing, kRemote).unsignaled().id(1),
               wr::fetch_add(side.memory.sge(0, 8), kRemote, 1).unsignaled().id(2)});
    side.post_recv(unused, 3);
    qp.finish_sends(1);
    qp.fail_send(IBV_WC_REM_ACCESS_ERR);

    const auto all = rig.collect(side);
    ASSERT_EQ(all.size(), 3U);
    const auto expect = [&](uint64_t id, rdmadev_wc_status status, rdmadev_wc_opcode opcode,
                            const rte_mbuf *mbuf) {
        const rdmadev_wc &wc = all[id - 1];
        EXPECT_TRUE(completed(wc, id, status));
        EXPECT_EQ(std::tuple(wc.opcode, wc.mbuf, wc.qp), std::tuple(opcode, mbuf, side.qp.get()));
        EXPECT_EQ(wc.byte_len | wc.imm_data | wc.flags | wc.src_qp, 0U);
        rte_pktmbuf_free(wc.mbuf);
    };
    expect(1, RDMADEV_WC_REM_ACCESS_ERR, RDMADEV_WC_RDMA_WRITE, failing);
    expect(2, RDMADEV_WC_WR_FLUSH_ERR, RDMADEV_WC_FETCH_ADD, nullptr);
    expect(3, RDMADEV_WC_WR_FLUSH_ERR, RDMADEV_WC_RECV, unused);
}

TEST_P(Guarantee, ADrainReturnsTheReceivesOfAQpThatNeverConnected)
{
    Side side(host);
    side.qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
    const uint32_t posted = fill(side.qp);
    side.qp.drain();
    EXPECT_TRUE(in_order(rig.collect(side), posted, 0, RDMADEV_WC_WR_FLUSH_ERR));
}

TEST_P(Guarantee, ADrainOfAQpWithAnSrqEnds)
{
    Srq srq(host.worker, {.pd = host.pd});
    Side side(host, {.srq = srq});
    provider::Qp &qp = rig.start(side);
    fill(srq);
    qp.receive();
    side.qp.drain();
    EXPECT_TRUE(in_order(rig.collect(side), 1));
    EXPECT_EQ(host.next_event().type, RDMADEV_EVENT_QP_LAST_WQE_REACHED);
}

TEST_P(Guarantee, AFaultThatTheDriverFindsWaitsItsTurn)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    side.post({writes(side, 1)[0], wr::fetch_add(side.memory.sge(0, 4), kRemote, 1).id(1),
               writes(side, 1, 2)[0]});
    EXPECT_EQ(qp.sends.size(), 1U);
    EXPECT_TRUE(poll_all(side.send_cq).empty());
    qp.finish_sends();
    const auto all = rig.collect(side);
    EXPECT_TRUE(fail_once(all, RDMADEV_WC_LOC_LEN_ERR));
    EXPECT_EQ(all.size(), 3U);
    EXPECT_EQ(qp.attr.qp_state, IBV_QPS_ERR);
}

TEST_P(Guarantee, UnsignalledSendsGoOnBehindAFullCq)
{
    const Cq cq(host.worker, 8);
    Side side(host, {.cap = {4, 16}, .send_cq = cq, .recv_cq = cq});
    provider::Qp &qp = rig.start(side);
    for (int count = 0; count < 8; ++count) {
        side.post_recv(side.memory.sge());
        qp.receive();
    }
    const rdmadev_sge bytes = side.memory.sge(0, 8);
    const rdmadev_send_wr write{.opcode = RDMADEV_WR_RDMA_WRITE, .num_sge = 1, .sg_list = &bytes};
    for (int count = 0; count < 100; ++count) {
        ASSERT_EQ(rdmadev_post_send(side.qp, &write, 1), 1U) << count;
        qp.finish_sends();
    }
    EXPECT_EQ(poll_all(cq).size(), 8U);
}

TEST_P(Guarantee, AnEventFromBeforeAResetFailsNothing)
{
    Side side(host);
    nic.raise(IBV_EVENT_QP_LAST_WQE_REACHED, &rig.start(side));
    rig.read_events();
    EXPECT_EQ(side.state(), RDMADEV_QPS_RTS);
}

TEST_P(Guarantee, AWriteThatIsCalledAReceiveDoesNotStretchAnMbuf)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    side.post_recv(rig.mbuf(0), 1);
    qp.receive({.opcode = IBV_WC_RECV, .byte_len = 60'000, .wc_flags = IBV_WC_WITH_IMM});
    const rdmadev_wc wc = poll_all(side.recv_cq).at(0);
    EXPECT_EQ(wc.opcode, RDMADEV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_EQ(wc.mbuf->data_len, 0);
    rte_pktmbuf_free(wc.mbuf);
}

TEST(LateFlush, OfWhatTheDriverHasFlushedIsIgnored)
{
    Rig rig(never_flushing());
    Side side(rig.host);
    provider::Qp &qp = rig.start(side);
    side.post(wr::send(rig.mbuf()).id(0));
    side.post_recv(rig.mbuf(0), 1);
    side.qp.drain();
    const auto flushed = rig.collect(side);
    EXPECT_TRUE(in_order(flushed, 2, 0, RDMADEV_WC_WR_FLUSH_ERR));
    for (const rdmadev_wc &wc : flushed) {
        rte_pktmbuf_free(wc.mbuf);
    }

    side.post(writes(side, 1, 2)[0]);
    qp.flush();
    EXPECT_TRUE(in_order(rig.collect(side), 1, 2, RDMADEV_WC_WR_FLUSH_ERR));
}

TEST(LateFlush, ByTheDriverWakesAWorkerThatSleeps)
{
    Rig rig(never_flushing());
    Side side(rig.host);
    rig.start(side);
    side.post_recv(side.memory.sge());
    side.qp.drain();
    while (poll_all(side.recv_cq).empty()) {
        ASSERT_TRUE(rig.host.worker.wait(30'000));
        rig.host.worker.poll();
    }
    EXPECT_TRUE(side.qp.drained());
}

} // namespace
} // namespace rdmadev::test
