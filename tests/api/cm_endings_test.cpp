// SPDX-License-Identifier: BSD-3-Clause
// The connection manager: how attempts and connections end, and what many of them cost.
#include "managed.hpp"

#include <malloc.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <iostream>

namespace rdmadev::test {
namespace {

constexpr auto kEstablished = RDMADEV_CM_ESTABLISHED;
constexpr auto kFailed = RDMADEV_CM_FAILED;
constexpr auto kDisconnected = RDMADEV_CM_DISCONNECTED;
constexpr auto kLocal = RDMADEV_CM_CAUSE_LOCAL;
constexpr auto kPeer = RDMADEV_CM_CAUSE_PEER;
constexpr auto kFlushed = RDMADEV_WC_WR_FLUSH_ERR;

/// How far an attempt has come.
enum class Stage { kRequested, kAccepted, kClientEstablished, kBothEstablished };

class Endings : public Managed {
protected:
    /// Returns the request if it is still unanswered.
    rdmadev_request *advance_to(Stage stage)
    {
        rdmadev_request *asked = request().request;
        if (stage >= Stage::kAccepted) {
            hold_client(stage == Stage::kAccepted);
            server.qp.accept(std::exchange(asked, nullptr));
        }
        if (stage >= Stage::kClientEstablished) {
            EXPECT_TRUE(hears(client, kEstablished));
        }
        if (stage >= Stage::kBothEstablished) {
            EXPECT_TRUE(hears(server, kEstablished));
        }
        settle();
        return asked;
    }

    /// Keeps the client from going on to ESTABLISHED unasked, or lets it.
    void hold_client(bool held)
    {
        if (deviates(Deviation::connects_while_polled)) {
            testbed.set_running(near, !held);
        }
    }

    /// The side's attempt fails, or succeeds and is then disconnected, by its peer's doing.
    static void expect_left_alone(Side &side, bool established)
    {
        auto event = side.host.next_cm_event();
        if (!established && event.type == kEstablished) {
            established = true;
            event = side.host.next_cm_event();
        }
        EXPECT_EQ(event.type, established ? kDisconnected : kFailed) << event;
        EXPECT_TRUE(event.cause == kPeer || event.cause == RDMADEV_CM_CAUSE_REJECTED) << event;
        EXPECT_EQ(event.qp, side.qp.get());
    }

    void expect_quitting(Side &quitter, Stage stage, bool destroy)
    {
        SCOPED_TRACE(testing::Message() << (&quitter == &client ? "client" : "server") << ", stage "
                                        << static_cast<int>(stage) << ", destroy " << destroy);
        advance_to(stage);
        if (destroy) {
            quitter.qp =
                Qp(quitter.host.worker, {quitter.host.pd, quitter.send_cq, quitter.recv_cq});
        } else {
            quitter.move_to(RDMADEV_QPS_RESET);
        }
        hold_client(false);
        if (&quitter == &client) {
            expect_left_alone(server, stage >= Stage::kBothEstablished);
            EXPECT_EQ(server.state(), RDMADEV_QPS_ERR);
        } else {
            expect_left_alone(client, stage >= Stage::kClientEstablished);
        }
        EXPECT_TRUE(quiet());
        EXPECT_TRUE(refused(rdmadev_disconnect(quitter.qp), ENOTCONN));
        reset_both();
    }
};
RUN_ON(Endings, set_ups());

TEST_P(Endings, EitherEndDisconnectsAndBothGetTheirBuffersBack)
{
    for (const auto &[leaver, left] : {std::pair{&client, &server}, {&server, &client}}) {
        establish();
        post_receives(*leaver, 3);
        post_receives(*left, 3);
        leaver->qp.disconnect();
        EXPECT_EQ(leaver->state(), RDMADEV_QPS_ERR);
        leaver->qp.disconnect();
        for (Side *side : {left, leaver}) {
            const auto event = side->host.next_cm_event();
            EXPECT_TRUE(is_event(event, kDisconnected, side->qp, side == left ? kPeer : kLocal));
            EXPECT_EQ(event.context, side);
            EXPECT_EQ(side->state(), RDMADEV_QPS_ERR);
            EXPECT_TRUE(in_order(side->host.take(side->recv_cq, 3), 3, 0, kFlushed));
            EXPECT_TRUE(side->qp.drained());
            side->qp.disconnect();
        }
        EXPECT_TRUE(quiet());
        reset_both();
    }
}

TEST_P(Endings, BothEndsAtOnceGetOneEventEach)
{
    establish();
    client.qp.disconnect();
    server.qp.disconnect();
    EXPECT_TRUE(hears(client, kDisconnected, kLocal));
    // An engine that runs by itself may have heard the client first.
    EXPECT_EQ(serving.next_cm_event().type, kDisconnected);
    EXPECT_TRUE(quiet());
}

TEST_P(Endings, AQpThatWasConnectedByHandIsNotTheManagers)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    EXPECT_TRUE(refused(rdmadev_disconnect(client.qp), ENOTCONN));
    EXPECT_TRUE(refused(rdmadev_disconnect(a.qp), ENOTCONN));
    EXPECT_EQ(a.state(), RDMADEV_QPS_RTS);
}

TEST_P(Endings, ResettingOrDestroyingAQpAtAnyStageTakesItsEventsAndTellsThePeer)
{
    for (const auto stage :
         {Stage::kAccepted, Stage::kClientEstablished, Stage::kBothEstablished}) {
        for (const bool destroy : {false, true}) {
            expect_quitting(client, stage, destroy);
            expect_quitting(server, stage, destroy);
        }
    }
    establish();
    client.complete(wr::write({}, {}));
}

TEST_P(Endings, AClientThatGivesUpHearsFailedAndSoDoesAServerThatAcceptsTooLate)
{
    for (const auto stage : {Stage::kRequested, Stage::kAccepted}) {
        SCOPED_TRACE(static_cast<int>(stage));
        rdmadev_request *unanswered = advance_to(stage);
        client.qp.disconnect();
        hold_client(false);
        EXPECT_TRUE(hears(client, kFailed, kLocal));
        if (unanswered != nullptr) {
            settle();
            server.qp.accept(unanswered);
        }
        expect_left_alone(server, false);
        EXPECT_EQ(server.state(), RDMADEV_QPS_ERR);
        EXPECT_TRUE(quiet());
        reset_both();
    }
}

TEST_P(Endings, AnAttemptWhoseQpWasDrainedFailsAtBothEnds)
{
    rdmadev_request *asked = request().request;
    client.qp.drain();
    server.qp.accept(asked);
    EXPECT_TRUE(hears(client, kFailed, kLocal));
    expect_left_alone(server, false);
    EXPECT_EQ(client.state(), RDMADEV_QPS_ERR);
}

TEST_P(Endings, AServerGivesUpOnAClientThatNeverPollsItsEvents)
{
    rdmadev_request *asked = request().request;
    hold_client(true);
    server.qp.accept(asked, kImpatient);
    post_receives(server, 2);
    const auto event = serving.next_cm_event();
    if (deviates(Deviation::accepts_unconfirmed)) {
        EXPECT_TRUE(is_event(event, kEstablished, server.qp));
        return;
    }
    EXPECT_TRUE(is_event(event, kFailed, server.qp, RDMADEV_CM_CAUSE_TIMED_OUT));
    EXPECT_TRUE(event.is_server);
    EXPECT_TRUE(in_order(serving.take(server.recv_cq, 2), 2, 0, kFlushed));
    hold_client(false);
    expect_left_alone(client, false);
}

TEST_P(Endings, AQpThatFailsByItselfDoesNotDisconnect)
{
    establish();
    client.run(wr::send(rdmadev_sge{client.memory.addr(), 8, unknown(client.memory.mr.lkey())}));
    if (deviates(Deviation::fault_ends_connection)) {
        EXPECT_TRUE(hears(server, kDisconnected, kPeer));
        EXPECT_EQ(near.next_cm_event().type, kDisconnected);
        return;
    }
    EXPECT_TRUE(quiet());
    EXPECT_EQ(server.state(), RDMADEV_QPS_RTS);
    client.qp.disconnect();
    EXPECT_TRUE(hears(server, kDisconnected, kPeer));
    EXPECT_TRUE(hears(client, kDisconnected, kLocal));
}

TEST_P(Endings, EveryConnectionIsMadeAndEndedOnceUnderLoss)
{
    need(RDMADEV_CAP_LOSS_INJECTION);
    settle();
    near.worker.inject_loss({.tx = 0.2, .seed = 1});
    serving.worker.inject_loss({.tx = 0.2, .seed = 2});
    for (int i = 0; i < 6; ++i) {
        establish();
        (i % 2 == 0 ? client : server).qp.disconnect();
        EXPECT_TRUE(hears(client, kDisconnected, i % 2 == 0 ? kLocal : kPeer));
        EXPECT_TRUE(hears(server, kDisconnected, i % 2 == 0 ? kPeer : kLocal));
        reset_both();
    }
    near.worker.inject_loss({});
    serving.worker.inject_loss({});
    EXPECT_GT(counter(near.device, "cm_retries"), 0U);
    EXPECT_TRUE(quiet());
}

/// The far host is killed: it says nothing more, and may start again with the same address.
class Vanishing : public testing::TestWithParam<SetUpInfo> {
protected:
    Vanishing() { need(near.info(), RDMADEV_CAP_LOSS_INJECTION); }

    static constexpr uint16_t kPort = 7471;
    static constexpr rdmadev_conn_param kBrief{kRemoteAccess, 10, 2, 7, 6};

    void kill_far()
    {
        testbed->far().worker.inject_loss({.tx = 1, .rx = 1});
        victim.reset();
        far_listener.reset();
        testbed->restart_far();
        victim.emplace(testbed->far());
    }

    void connect_to_far(Side &side, const rdmadev_cm_param &param = {})
    {
        if (far_listener.get() == nullptr) {
            far_listener = Listener(testbed->far().worker, {.port = kPort});
        }
        establish(far_listener, side, *victim, param);
    }

    /// Leaves the survivor with WRITEs under way and receives posted, all of them mbufs.
    void begin_transfer()
    {
        for (unsigned i = 0; i < 10; ++i) {
            survivor.post_recv(make_chain(pool, {0}).release(), i);
            survivor.post(
                wr::write(make_chain(pool, {1000, 1000}).release(), victim->memory.remote()).id(i));
        }
        // This one cannot finish, as the peer has no receive.
        survivor.post({wr::send(make_chain(pool, {8}).release()).id(10), wr::write({}, {}).id(11)});
        await_count(near, victim->qp.get(), "rx_write_requests");
    }

    void expect_buffers_back(rdmadev_wc_status cause)
    {
        const auto sends = near.take(survivor.send_cq, 12);
        const auto receives = near.take(survivor.recv_cq, 10);
        EXPECT_TRUE(fail_once(sends, cause));
        EXPECT_TRUE(in_order(receives, 10, 0, kFlushed));
        for (const auto &queue : {sends, receives}) {
            for (const auto &wc : queue) {
                rte_pktmbuf_free(wc.mbuf);
            }
        }
        EXPECT_TRUE(survivor.qp.drained());
        EXPECT_EQ(pool.in_use(), 0U);
    }

    std::unique_ptr<Testbed> testbed = GetParam().create();
    Host &near = testbed->near();
    GuardedPool pool{63, kMbufRoom};
    PoolRegistration registration{near.pd, pool, RDMADEV_ACCESS_LOCAL_WRITE};
    Side survivor{near};
    Listener far_listener;
    std::optional<Side> victim{testbed->far()};
};
RUN_ON(Vanishing, set_ups_with_two_devices());

TEST_P(Vanishing, MidTransferExhaustsTheRetriesAndTheSameQpsConnectAgain)
{
    for (const bool closed : {false, true}) {
        SCOPED_TRACE(closed);
        const uint32_t qp_num = victim->qp.num();
        connect_to_far(survivor, {.timeout_ms = 200});
        survivor.move_to(RDMADEV_QPS_SQD);
        survivor.qp.modify({.timeout = 12, .retry_cnt = 2},
                           RDMADEV_QP_TIMEOUT | RDMADEV_QP_RETRY_CNT);
        survivor.move_to(RDMADEV_QPS_RTS);
        begin_transfer();
        if (closed) {
            kill_far();
        }
        testbed->set_running(testbed->far(), false);
        expect_buffers_back(RDMADEV_WC_RETRY_EXC_ERR);
        EXPECT_TRUE(near.cm_events().empty());
        survivor.qp.disconnect();
        EXPECT_TRUE(
            is_event(near.next_cm_event(), kDisconnected, survivor.qp, RDMADEV_CM_CAUSE_TIMED_OUT));
        survivor.move_to(RDMADEV_QPS_RESET);
        kill_far();
        EXPECT_EQ(victim->qp.num(), qp_num);
    }
    connect_to_far(survivor);
    survivor.complete(wr::read(survivor.memory.sge(), victim->memory.remote()));
}

TEST_P(Vanishing, GoesUnnoticedOnAnIdleConnectionUntilAnEmptyWrite)
{
    connect_to_far(survivor, {.conn = &kBrief});
    kill_far();
    Pair(near, testbed->far()).a.complete(wr::write({}, {}));
    EXPECT_TRUE(near.cm_events().empty());
    EXPECT_EQ(survivor.run(wr::write({}, {})).status, RDMADEV_WC_RETRY_EXC_ERR);
}

TEST_P(Vanishing, BugKindCmStaleConnection)
{
    const rdmadev_conn_param for_ever{kRemoteAccess, 0, 7, 7, 6};
    const Listener listener(near.worker, {.port = kPort});
    establish(listener, *victim, survivor, {}, {.conn = &for_ever});
    begin_transfer();
    kill_far();

    victim->qp.connect({near.gid(), kPort});
    EXPECT_TRUE(is_event(near.next_cm_event(), kDisconnected, survivor.qp, RDMADEV_CM_CAUSE_STALE));
    expect_buffers_back(kFlushed);
    EXPECT_EQ(counter(near.device, "cm_stale_connections"), 1U);
    survivor.move_to(RDMADEV_QPS_RESET);
    survivor.qp.accept(near.next_cm_event().request);
    EXPECT_TRUE(is_event(testbed->far().next_cm_event(), kEstablished, victim->qp));
    victim->complete(wr::read(victim->memory.sge(), survivor.memory.remote()));
}

TEST_P(Vanishing, AServerThatAcceptsOntoAnOldNumberEndsTheOldConnection)
{
    connect_to_far(survivor);
    kill_far();
    far_listener = Listener(testbed->far().worker, {.port = kPort});
    Side fresh(near);
    fresh.qp.connect({testbed->far().gid(), kPort});
    victim->qp.accept(testbed->far().next_cm_event().request);

    EXPECT_TRUE(is_event(near.next_cm_event(), kDisconnected, survivor.qp, RDMADEV_CM_CAUSE_STALE));
    EXPECT_TRUE(is_event(near.next_cm_event(), kEstablished, fresh.qp));
    EXPECT_TRUE(is_event(testbed->far().next_cm_event(), kEstablished, victim->qp));
    fresh.complete(wr::read(fresh.memory.sge(), victim->memory.remote()));
}

/// What DPDK's heaps and malloc have handed out, with their own overheads.
size_t heap_in_use()
{
    const auto from_malloc = mallinfo2();
    size_t bytes = from_malloc.uordblks + from_malloc.hblkhd;
    for (unsigned i = 0; i < rte_socket_count(); ++i) {
        rte_malloc_socket_stats stats{};
        check(rte_malloc_get_socket_stats(rte_socket_id_by_idx(i), &stats));
        bytes += stats.heap_allocsz_bytes;
    }
    return bytes;
}

/// 10,000 QPs on each of two workers, or 100 on a named device.
class LargeCrowd : public Managed {
protected:
    LargeCrowd()
    {
        clients.reserve(crowd);
        servers.reserve(crowd);
    }

    static Qp &add(std::vector<Qp> &qps, const Side &like)
    {
        return qps.emplace_back(
            like.host.worker,
            rdmadev_qp_init_attr{like.host.pd, like.send_cq, like.recv_cq, {16, 16, 1, 1}});
    }

    /// Accepts every request, until each QP of both ends has had an event of this type.
    void await_each(rdmadev_cm_event_type type)
    {
        size_t heard = 0;
        near.await([&] {
            for (Host *host : {&near, &serving}) {
                for (const auto &event : host->cm_events()) {
                    if (event.type == RDMADEV_CM_REQUEST) {
                        add(servers, server).accept(event.request);
                    } else {
                        EXPECT_EQ(event.type, type) << event;
                        ++heard;
                    }
                }
            }
            return heard >= 2 * crowd;
        });
        EXPECT_EQ(servers.size(), crowd);
        EXPECT_TRUE(quiet());
    }

    void connect_through_the_manager()
    {
        while (clients.size() < crowd) {
            add(clients, client).connect(address, {.timeout_ms = 30'000});
        }
        await_each(kEstablished);
    }

    void connect_by_hand()
    {
        while (clients.size() < crowd) {
            const auto here = add(clients, client).endpoint();
            const auto there = add(servers, server).endpoint();
            clients.back().connect(here, there);
            servers.back().connect(there, here);
        }
    }

    /// Has every client add 1 to a word of the server's, or else read it.
    void expect_each_works()
    {
        const bool adds = has(RDMADEV_CAP_ATOMIC);
        const auto request =
            one_sided(adds ? RDMADEV_WR_ATOMIC_FETCH_AND_ADD : RDMADEV_WR_RDMA_READ,
                      client.memory.sge(0, 8), server.memory.remote());
        for (size_t i = 0; i < crowd; ++i) {
            ASSERT_EQ(clients[i].post(std::array{request.wr()}), 1U);
            if (i % 100 == 99) {
                for (const auto &wc : near.take(client.send_cq, 100)) {
                    ASSERT_TRUE(completed(wc, 0));
                }
            }
        }
        EXPECT_EQ(server.memory.word(), adds ? crowd : 0);
    }

    void expect_small(const std::function<void()> &connect_all)
    {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
        GTEST_SKIP() << "a sanitizer's allocator does not say what is in use";
#endif
        const size_t before = heap_in_use();
        connect_all();
        expect_each_works();
        const size_t each = (heap_in_use() - before) / (2 * crowd);
        std::cout << "an idle QP costs " << each << " bytes\n";
        EXPECT_LE(each, 4 * kKiB);
    }

    size_t crowd = scaled(scaled(10'000));
    std::vector<Qp> clients;
    std::vector<Qp> servers;
};
RUN_ON(LargeCrowd, one_set_up_per_driver());

TEST_P(LargeCrowd, ConnectsAllAtOnceWorksAndDisconnectsAllAtOnce)
{
    connect_through_the_manager();
    expect_each_works();
    for (auto &qp : clients) {
        qp.disconnect();
    }
    await_each(kDisconnected);
}

using LargeRoceCrowd = LargeCrowd;
RUN_ON(LargeRoceCrowd, roce_set_up());

TEST_P(LargeRoceCrowd, AnIdleQpConnectedByTheManagerCostsAtMostFourKibibytes)
{
    expect_small([&] { connect_through_the_manager(); });
}

TEST_P(LargeRoceCrowd, AnIdleQpConnectedByHandCostsAtMostFourKibibytes)
{
    expect_small([&] { connect_by_hand(); });
}

} // namespace
} // namespace rdmadev::test
