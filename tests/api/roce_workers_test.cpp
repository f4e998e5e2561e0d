// SPDX-License-Identifier: BSD-3-Clause
// The roce driver's workers on a port with several queues, fed by a pipeline, and its link.
#include "managed.hpp"
#include "roce_testbed.hpp"

#include <rte_errno.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <list>
#include <thread>

namespace rdmadev::test {
namespace {

constexpr uint16_t kNoQueue = RDMADEV_NO_QUEUE;
constexpr unsigned kNear = 0;
constexpr unsigned kFar = 1;

/// Each type of QP carries a message from one host to the other.
void expect_reach(Host &from, Host &to)
{
    for (const auto type : kQpTypes) {
        SCOPED_TRACE(type);
        Pair(from, to, type).expect_message(4000);
    }
}

TEST(RoceWorkers, APacketIsHandedOffOnlyIfItArrivesOnAnotherWorkersQueue)
{
    RoceTestbed testbed({.queues = 2});
    Host &near1 = testbed.add_host(kNear, 1, 1);
    Host &far1 = testbed.add_host(kFar, 1, 1);
    const auto handed_off = [](const Host &host) { return counter(host.worker, "handed_off"); };
    expect_reach(testbed.near(), testbed.far());
    expect_reach(near1, far1);
    EXPECT_EQ(handed_off(testbed.far()) + handed_off(far1), 0U);

    Pair(testbed.near(), far1, RDMADEV_QPT_UC).expect_message(3 * kMtu);
    EXPECT_EQ(handed_off(testbed.far()), 3U);
    expect_reach(testbed.near(), far1);
    expect_reach(near1, testbed.far());
    EXPECT_GT(handed_off(far1), 0U);
    EXPECT_EQ(counter(far1.device, "handed_off"), handed_off(testbed.far()) + handed_off(far1));
}

TEST(RoceWorkers, AsManyAsADeviceTakesEachConnectThroughOneQueue)
{
    RoceTestbed testbed;
    const uint32_t workers = rdmadev_device_get_info(testbed.far().device)->max_workers;
    for (uint32_t i = 1; i < workers; ++i) {
        Host &host = testbed.add_host(testbed.far());
        const Listener listener(host.worker, {});
        Side client(testbed.near());
        Side server(host);
        EXPECT_EQ(server.qp.num(), i * ((1U << 24U) / workers) + 0x10);
        establish(listener, client, server);
        server.complete(wr::read(server.memory.sge(0, 9000), client.memory.remote()));
        ASSERT_FALSE(HasFailure()) << "worker " << i;
    }
    EXPECT_GT(counter(testbed.far().worker, "tx_relayed"), 3 * workers);
}

TEST(RoceWorkers, MoreThanThereAreQueuesComeAndGoInAnyOrder)
{
    RoceTestbed testbed;
    testbed.remove(testbed.far());
    const std::array<std::pair<uint16_t, uint16_t>, 3> roles{
        {{0, kNoQueue}, {kNoQueue, 0}, {kNoQueue, kNoQueue}}};
    std::array order{0, 1, 2};
    do {
        SCOPED_TRACE(testing::PrintToString(order));
        std::array<Host *, 3> hosts{};
        const auto create = [&](int role) {
            hosts.at(role) = &testbed.add_host(kFar, roles.at(role).first, roles.at(role).second);
        };
        std::ranges::for_each(order, create);
        for (const int role : order) {
            testbed.remove(*hosts.at(role));
            create(role);
            for (Host *host : hosts) {
                expect_reach(*host, testbed.near());
            }
        }
        for (const int role : order) {
            testbed.remove(*hosts.at(role));
        }
    } while (std::ranges::next_permutation(order).found && !HasFailure());
}

TEST(RoceWorkers, AMessageOutlivesTheWorkerThatWasToSendIt)
{
    RoceTestbed testbed({.queues = 2});
    testbed.add_host(kFar, 1, 1);
    Host &carrier = testbed.near();
    Pair pair(testbed.add_host(kNear, kNoQueue, kNoQueue), testbed.far(), {}, {}, {.timeout = 12});
    pair.expect_message(8);

    testbed.set_running(carrier, false);
    fill_pattern(pair.a.memory.bytes(), 1);
    pair.a.post(wr::write(pair.a.memory.sge(), pair.b.memory.remote()));
    await_count(pair.a.host, pair.a.qp.get(), "tx_packets", 2);
    testbed.remove(carrier);
    testbed.add_host(kNear, 0, 1);
    EXPECT_TRUE(completed(pair.a.next_send(), 0));
    EXPECT_TRUE(has_pattern(pair.b.memory.bytes(), 1));
}

TEST(RoceWorkers, OneThatIsNotPolledLosesOnlyItsOwnPacketsAndFreesThemAsItGoes)
{
    RoceTestbed testbed;
    Host &stuck = testbed.add_host(testbed.far());
    {
        Pair pair(testbed.near(), stuck, RDMADEV_QPT_UD);
        testbed.set_running(stuck, false);
        for (int i = 0; i < 1100; ++i) {
            pair.a.complete(pair.send({}));
        }
        expect_reach(testbed.near(), testbed.far());
    }
    const uint64_t waiting = counter(testbed.far().worker, "handed_off");
    EXPECT_GT(waiting, 1000U);
    EXPECT_LE(waiting, 1024U);
    EXPECT_EQ(counter(testbed.far().worker, "handoff_drops"), 1100 - waiting);
    testbed.remove(stuck);
    testbed.near().await([&] { return testbed.ports().packets.in_use() == 0; });
}

TEST(RoceWorkers, OneThatIsDestroyedStillTellsItsPeers)
{
    RoceTestbed testbed;
    Side client(testbed.near());
    {
        const Listener listener(testbed.far().worker, {});
        Side server(testbed.far());
        establish(listener, client, server);
    }
    testbed.remove(testbed.far());
    EXPECT_TRUE(is_event(testbed.near().next_cm_event(), RDMADEV_CM_DISCONNECTED, client.qp,
                         RDMADEV_CM_CAUSE_PEER));
}

TEST(RoceWorkers, ARequestOutlivesTheWorkerThatHeardItAndALookupGoesWithItsOwn)
{
    RoceTestbed testbed;
    Host &passing = testbed.add_host(testbed.far());
    Side client(testbed.near());
    Side server(testbed.far());
    Listener listener(passing.worker, {});
    client.qp.connect({passing.gid(), listener.port()});
    rdmadev_request *asked = passing.next_cm_event().request;
    const rdmadev_address nobody{testbed.absent_host(), 1};
    check(rdmadev_lookup(passing.worker, &nobody, nullptr));
    listener.reset();
    passing.worker.reset();
    testbed.remove(passing);
    server.qp.accept(asked);
    EXPECT_TRUE(is_event(client.host.next_cm_event(), RDMADEV_CM_ESTABLISHED, client.qp));
    EXPECT_TRUE(is_event(server.host.next_cm_event(), RDMADEV_CM_ESTABLISHED, server.qp));
}

TEST(RoceThreads, WorkersComeAndGoWhilePacketsAreHandedToThem)
{
    RoceTestbed testbed({.far_keys = ",mtu=4096,workers=2"});
    Pair steady(testbed.near(), testbed.far());
    Pair stray(testbed.near(), testbed.far(), RDMADEV_QPT_UD);
    rdmadev_device *device = testbed.far().device;
    const rdmadev_path back{testbed.near().gid()};
    constexpr uint32_t kFirstQpOfSecondWorker = 0x800010;

    const auto visit = [&] {
        Host host(device, testbed.ports().worker_attr(kNoQueue, kNoQueue),
                  [&](const Condition &done) {
                      return poll_until([&] { return host.worker.poll() != 0; }, done);
                  });
        Side side(host, {.type = RDMADEV_QPT_UD});
        side.qp.enable();
        side.post_recv(side.memory.sge());
        const Ah ah(host.worker, host.pd, back);
        side.complete(wr::send({}).to(ah, side.next_recv().src_qp));
    };
    std::atomic<bool> done{false};
    const std::jthread visitor([&] {
        use_both_cpus();
        for (int i = 0; i < 40 && !HasFailure(); ++i) {
            EXPECT_NO_THROW(visit());
        }
        done.store(true, std::memory_order_relaxed);
    });
    while (!done.load(std::memory_order_relaxed)) {
        stray.a.complete(wr::send({}).to(stray.ah, kFirstQpOfSecondWorker));
        steady.expect_message(3000);
        std::this_thread::yield();
    }
}

TEST(RoceMtu, AClientFallsToItsServersAndAServerToItsClients)
{
    RoceTestbed testbed({.far_keys = ",mtu=512"});
    Host &near = testbed.near();
    Host &far = testbed.far();
    for (const auto &[calling, called] : {std::pair{&near, &far}, {&far, &near}}) {
        const Listener listener(called->worker, {});
        Side client(*calling);
        Side server(*called);
        establish(listener, client, server);
        EXPECT_EQ(client.qp.query().path_mtu, 512U);
        EXPECT_EQ(server.qp.query().path_mtu, 512U);
        client.complete(wr::read(client.memory.sge(), server.memory.remote()));
    }
}

TEST(RoceRoutes, AStaticNeighbourIsNotAskedAndAGatewayReachesBeyondTheSubnet)
{
    RoceTestbed testbed(
        {.near_keys = ",mtu=4096,gateway=192.0.2.254,neighbour=192.0.2.254@02:00:00:00:00:fe"});
    Side side(testbed.near(), {.type = RDMADEV_QPT_UD});
    side.qp.enable();
    const Ah beyond(side.host.worker, side.host.pd, {testbed.unreachable_host()});
    side.complete(wr::send({}).to(beyond, 0x10));
    await_count(testbed.far(), testbed.far().worker.get(), "rx_not_for_us");
    EXPECT_EQ(counter(side.host.worker, "arp_requests_sent"), 0U);
}

TEST(RoceRoutes, APathThatNamesItsNextHopNeedsNoAnswerFromIt)
{
    RoceTestbed testbed;
    Pair pair(testbed.near(), testbed.far(), RDMADEV_QPT_UD);
    const Ah direct(pair.a.host.worker, pair.a.host.pd,
                    {.gid = testbed.absent_host(), .mac = {2, 0, 0, 0, 0, 77}});
    pair.a.complete(wr::send({}).to(direct, 0x10));
    await_count(testbed.far(), testbed.far().worker.get(), "rx_not_for_us");
    EXPECT_EQ(counter(pair.a.qp, "tx_packets"), 1U);
}

/// The far port is read by a pipeline, which feeds a worker that shares its TX queue.
class RoceFed : public testing::TestWithParam<bool> {
protected:
    void start(const std::string &far_keys = "")
    {
        testbed.emplace(RoceOptions{.ipv6 = GetParam(), .far_keys = ",mtu=4096" + far_keys});
        testbed->remove(testbed->far());
        testbed->set_running(testbed->add_host(kFar, kNoQueue, 0), false);
        testbed->pipeline = [this] { turn(); };
    }

    [[nodiscard]] uint16_t port() const { return testbed->ports().second.id(); }

    void turn()
    {
        std::array<rte_mbuf *, 128> arrived{};
        std::vector<rte_mbuf *> burst;
        const uint16_t count = rte_eth_rx_burst(port(), 0, arrived.data(), arrived.size());
        for (rte_mbuf *frame : std::span(arrived).first(count)) {
            if (mix_in) {
                mix_in(burst, frame);
            }
            burst.push_back(frame);
        }
        for (rte_mbuf *frame : testbed->far().worker.feed(burst)) {
            left.emplace_back(frame);
        }
    }

    /// Moves all but the first @p head bytes into a second segment.
    void split(rte_mbuf *frame, uint16_t head)
    {
        Mbuf tail = copy_of(frame);
        rte_pktmbuf_adj(tail.get(), head);
        rte_pktmbuf_trim(frame, tail->data_len);
        rte_pktmbuf_chain(frame, tail.release());
    }

    [[nodiscard]] Mbuf copy_of(const rte_mbuf *frame) const
    {
        return Mbuf(rte_pktmbuf_copy(frame, own_pool, 0, UINT32_MAX));
    }

    GuardedPool own_pool{255};
    std::optional<RoceTestbed> testbed;
    std::function<void(std::vector<rte_mbuf *> &burst, rte_mbuf *next)> mix_in;
    std::vector<Mbuf> left;
};
INSTANTIATE_TEST_SUITE_P(, RoceFed, testing::Bool(),
                         [](const auto &ipv6) { return ipv6.param ? "ipv6" : "ipv4"; });

TEST_P(RoceFed, AWorkerTakesAllThatIsTheDevicesForWhicheverWorker)
{
    start();
    expect_reach(testbed->near(), testbed->far());
    Host &beside = testbed->add_host(testbed->far());
    const Listener listener(beside.worker, {});
    Side client(testbed->near());
    Side server(beside);
    establish(listener, client, server);
    client.complete(wr::read(client.memory.sge(), server.memory.remote()));
    // Over IPv6 the near device's MLD report is somebody else's.
    EXPECT_LE(left.size(), GetParam() ? 2U : 0U);
}

TEST_P(RoceFed, OtherPacketsAreLeftUntouchedAndInOrderAndChainsAreWelcome)
{
    start();
    Pair pair(testbed->near(), testbed->far());
    pair.expect_message(8);
    left.clear();

    // Each is a packet of ours with one change: its EtherType, protocol, address or UDP port.
    const auto changes = GetParam() ? std::array{12, 20, 53, 57} : std::array{12, 23, 33, 37};
    std::vector<std::pair<const rte_mbuf *, std::vector<std::byte>>> foreign;
    mix_in = [&](std::vector<rte_mbuf *> &burst, rte_mbuf *ours) {
        const size_t serial = foreign.size();
        rte_mbuf *other = burst.emplace_back(copy_of(ours).release());
        data_of(other)[changes.at(serial % 4)] ^= std::byte{0x40};
        if (serial % 5 == 4) {
            rte_pktmbuf_trim(other, static_cast<uint16_t>(other->data_len - 13));
        } else if (serial % 3 != 0) {
            split(other, serial % 3 == 1 ? 10 : 100);
        }
        foreign.emplace_back(other, contents(other));
        split(ours, static_cast<uint16_t>(1 + serial * 3));
    };
    pair.expect_message(60 * kMtu);

    ASSERT_EQ(left.size(), 60U);
    for (size_t i = 0; i < left.size(); ++i) {
        EXPECT_TRUE(left[i].get() == foreign[i].first &&
                    contents(left[i].get()) == foreign[i].second)
            << i;
        EXPECT_EQ(left[i]->nb_segs, i % 5 != 4 && i % 3 != 0 ? 2 : 1) << i;
    }
    EXPECT_EQ(counter(testbed->far().worker, "rx_not_for_us"), 0U);
}

TEST_P(RoceFed, ThePipelineSendsItsOwnPacketsOnTheSameQueue)
{
    start();
    Pair pair(testbed->far(), testbed->near());
    pair.expect_message(8);
    const uint64_t before = counter(testbed->near().worker, "rx_not_for_us");
    uint64_t sent = 0;
    testbed->pipeline = [&] {
        rte_mbuf *own = make_chain(own_pool, {64}).release();
        sent += rte_eth_tx_burst(port(), 0, &own, 1);
        turn();
    };
    pair.expect_message(60 * kMtu);
    testbed->pipeline = [this] { turn(); };
    pair.expect_message(8);
    EXPECT_EQ(counter(testbed->near().worker, "rx_not_for_us") - before, sent);
    EXPECT_EQ(counter(pair.a.qp, "retransmitted_packets"), 0U);
}

TEST_P(RoceFed, WithASharedAddressANeighboursAnswerIsObservedAndLeft)
{
    start(",ip_shared=yes");
    Host &near = testbed->near();
    Host &far = testbed->far();
    Pair(far, near, RDMADEV_QPT_UD).expect_message(8);
    const auto is_answer = [&](const Mbuf &frame) {
        const auto bytes = data_of(frame.get());
        return GetParam() ? bytes[54] == std::byte{136} : bytes[21] == std::byte{2};
    };
    EXPECT_EQ(std::ranges::count_if(left, is_answer), 1);
}

TEST_P(RoceFed, WithASharedAddressHoweverSpeltQuestionsAreLeftToTheApplicationsStack)
{
    for (const auto &[keys, shared] : {std::pair{",ip_shared=yes", true},
                                       {",ip-shared=1", true},
                                       {",IP-Shared=True", true},
                                       {",ip-shared=on", true},
                                       {",ip-shared=off", false},
                                       {",ip_shared=0", false}}) {
        SCOPED_TRACE(keys);
        start(keys);
        const Ah asking(testbed->near().worker, testbed->near().pd, {testbed->far().gid()});
        const auto answers = [&] { return counter(testbed->far().worker, "arp_replies_sent"); };
        testbed->near().await([&] { return !left.empty() || answers() != 0; });
        testbed->far().worker.poll();
        EXPECT_EQ(answers() == 0, shared);
        left.clear();
    }
}

TEST(RoceThreads, AServiceEngineIsNotFed)
{
    RoceTestbed testbed({.service_engine = true});
    const auto frame = make_chain(testbed.ports().packets, {64}, 1);
    std::array burst{frame.get()};
    EXPECT_EQ(testbed.far().worker.feed(burst).size(), 1U);
    EXPECT_TRUE(refused(-rte_errno, ENOTSUP, "inline engine"));
    EXPECT_TRUE(burst[0] == frame.get() && has_pattern(contents(frame.get()), 1));
}

TEST(RoceWorkers, FeedingRefusesNull)
{
    RoceTestbed testbed;
    rte_mbuf *none = nullptr;
    EXPECT_EQ(rdmadev_worker_feed(nullptr, &none, 1), 1);
    EXPECT_TRUE(invalid(rte_errno, "NULL"));
    EXPECT_EQ(rdmadev_worker_feed(testbed.near().worker, nullptr, 1), 1);
    EXPECT_TRUE(invalid(rte_errno, "NULL"));
    EXPECT_EQ(rdmadev_worker_feed(testbed.near().worker, nullptr, 0), 0);
}

/// The link is watched from EAL's alarm thread.
class RoceLinkThreads : public testing::TestWithParam<bool> {
protected:
    void set_link(bool up) const
    {
        const uint16_t port = testbed.ports().first.id();
        check(up ? rte_eth_dev_set_link_up(port) : rte_eth_dev_set_link_down(port));
        near.await([&] { return rdmadev_link_is_up(near.device) == up; }, "the link");
    }

    RoceTestbed testbed{{.service_engine = GetParam()}};
    Host &near = testbed.near();
    Host &far = testbed.far();
};
INSTANTIATE_TEST_SUITE_P(, RoceLinkThreads, testing::Bool(),
                         [](const auto &service) { return service.param ? "service" : "inline"; });

TEST_P(RoceLinkThreads, EveryWorkerHearsOfEachChangeAndQpsKeepTheirState)
{
    Host &beside = testbed.add_host(near);
    Pair pair(beside, far);
    for (const auto type : {RDMADEV_EVENT_PORT_ERR, RDMADEV_EVENT_PORT_ACTIVE}) {
        set_link(type == RDMADEV_EVENT_PORT_ACTIVE);
        for (Host *host : {&near, &beside}) {
            const auto event = host->next_event();
            EXPECT_TRUE(event.type == type && event.qp == nullptr && event.srq == nullptr);
        }
        EXPECT_EQ(pair.a.state(), RDMADEV_QPS_RTS);
    }
    pair.expect_message(5000);
    EXPECT_TRUE(near.events().empty() && far.events().empty());
}

TEST_P(RoceLinkThreads, OfManyChangesTheLastEventIsTheStateAndAFailureNamesIt)
{
    Pair pair(near, far);
    for (const bool up : {false, true, false}) {
        set_link(up);
        pair.expect_message(8); // A ring carries packets all the same.
    }
    Side client(near);
    client.qp.connect({testbed.absent_host(), 1}, {.timeout_ms = 40});
    EXPECT_TRUE(
        is_event(near.next_cm_event(), RDMADEV_CM_FAILED, client.qp, RDMADEV_CM_CAUSE_LINK_DOWN));
    const auto events = near.events();
    ASSERT_EQ(events.size(), 2U);
    EXPECT_EQ(events.back().type, RDMADEV_EVENT_PORT_ERR);
    EXPECT_FALSE(rdmadev_link_is_up(Device(testbed.ports().spec(kNear).c_str())));
}

} // namespace
} // namespace rdmadev::test
