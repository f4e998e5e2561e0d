// SPDX-License-Identifier: BSD-3-Clause
// Several workers on one port, and what a port tells them.
#include "icmp.hpp"
#include "negotiation.hpp"
#include "support/counters.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

constexpr uint16_t kNone = RDMADEV_NO_QUEUE;
constexpr uint32_t kRingSize = 1024;

/// An empty WRITE from the peer, to a QP that has the default settings.
Bytes empty_write(const Side &to, uint32_t psn)
{
    Packet packet = pkt::write_only((Settings{}.peer_psn + psn) & kPsnMask, {}, 0);
    packet.dest_qp = to.qp.num();
    packet.from = kPeer;
    packet.to = kOwn;
    return encode(packet);
}

TEST(HandOff, APacketReachesItsQpFromAnyQueueAndIsAnsweredOnThatQpsOwn)
{
    Network net;
    Node node(net, kOwn, ",workers=5");
    const std::array hosts{&node.host, &node.add_worker({1, 1}), &node.add_worker({kNone, 2})};
    for (size_t owner = 0; owner < hosts.size(); ++owner) {
        Side side(*hosts.at(owner));
        connect_to(side, kPeer, kPeerQp, {});
        for (uint16_t queue = 0; queue < 2; ++queue) {
            const uint64_t before = counter(hosts.at(queue)->worker, "handed_off");
            node.station.steer = [queue] { return queue; };
            net.log.clear();
            net.inject(empty_write(side, queue));
            ASSERT_EQ(net.sent(&Frame::packet).size(), 1U);
            EXPECT_EQ(net.log[0].tx_queue, owner);
            EXPECT_EQ(counter(hosts.at(queue)->worker, "handed_off") - before, queue != owner);
        }
        EXPECT_EQ(counter(side.qp, "rx_write_requests"), 2U);
    }
}

TEST(HandOff, KeepsOrderAndDropsWhatOverflows)
{
    constexpr uint32_t kExtra = 50;
    Network net(2 * kRingSize - 1);
    Node node(net, kOwn);
    Side side(node.add_worker({1, 1}));
    connect_to(side, kPeer, kPeerQp, {});
    node.station.polled = {node.host.worker};
    for (uint32_t psn = 0; psn < kRingSize + kExtra; ++psn) {
        net.inject(empty_write(side, psn));
    }
    net.settle();
    const uint64_t passed = node.count("handed_off");
    EXPECT_GE(passed, kRingSize - 1);
    EXPECT_LE(passed, kRingSize);
    EXPECT_EQ(node.count("handoff_drops"), kRingSize + kExtra - passed);
    EXPECT_EQ(net.rx_pool.in_use(), passed);

    node.station.polled.push_back(side.host.worker);
    net.settle();
    EXPECT_EQ(node.count("rx_write_requests"), passed);
    EXPECT_EQ(node.count("out_of_sequence"), 0U);
    EXPECT_EQ(net.rx_pool.in_use(), 0U);
}

TEST(HandOff, WhatWaitsForAWorkerThatGoesIsFreed)
{
    Network net;
    Node node(net, kOwn);
    Bytes frame;
    {
        Host guest(node.host.device,
                   {.packet_pool = node.packets, .rx_queue = 1, .tx_queue = 1, .socket_id = -1},
                   {});
        Side side(guest);
        connect_to(side, kPeer, kPeerQp, {});
        frame = empty_write(side, 0);
        net.inject(frame);
        net.settle();
        EXPECT_EQ(net.rx_pool.in_use(), 1U);
    }
    net.inject(frame);
    net.settle();
    EXPECT_EQ(node.count("rx_no_qp"), 1U);
    EXPECT_EQ(net.rx_pool.in_use(), 0U);
}

TEST(HandOff, OneAnswerOnAnyQueueServesEveryWorkerThatWaits)
{
    Network net;
    Node node(net, kOwn);
    Side first(node.add_worker({1, 1}));
    Side second(node.add_worker({kNone, kNone}), {.type = RDMADEV_QPT_UC});
    for (Side *side : {&first, &second}) {
        connect_to(*side, kPeer, kPeerQp, {.arp = true});
        side->post(wr::send({}));
    }
    EXPECT_FALSE(net.sent(&Frame::arp).empty());
    net.inject(encode(Arp{.reply = true, .sender = kPeer, .target = kOwn}));
    EXPECT_EQ(net.sent(&Frame::packet).size(), 2U);
}

TEST(Relay, CarriesAWorkersPacketsInOrderAndWithFastFreeCopiesThem)
{
    for (const bool fast_free : {false, true}) {
        for (const size_t budget : {size_t{3}, Station::kUnlimited}) {
            Network net;
            // The worker without queues is made first.
            Node node(net, kOwn, "", {kNone, kNone});
            Node peer_node(net, kPeer);
            node.station.fast_free = fast_free;
            Side own(node.host);
            Side peer(peer_node.host);
            const Host &carrier = node.add_worker({0, 0});
            connect_both(own, peer, {.mtu = 4096, .timeout = 0, .arp = true});
            fill_pattern(own.memory.bytes(), kOwnSeed);
            for (int round = 0; round < 20; ++round) {
                own.post(wr::write(own.memory.sge(), peer.memory.remote()));
            }
            for (int turn = 0; turn < 200; ++turn) {
                node.station.tx_budget = budget;
                net.run_for(1us);
            }
            EXPECT_EQ(poll_all(own.send_cq).size(), 20U);
            EXPECT_TRUE(has_pattern(peer.memory.bytes(), kOwnSeed));
            EXPECT_GE(counter(carrier.worker, "tx_relayed"), 20U * 16);
            EXPECT_EQ(peer_node.count("out_of_sequence"), 0U);
            EXPECT_EQ(node.packets_in_use(), 0U);
        }
    }
}

TEST(Relay, LosesNothingWhileTheCarriersPoolIsEmpty)
{
    Network net;
    Node node(net, kOwn, "", {kNone, kNone});
    const GuardedPool pool(31);
    node.station.fast_free = true;
    const Host carrier(node.host.device, {.packet_pool = pool, .socket_id = -1}, {});
    node.station.polled.push_back(carrier.worker);
    Side side(node.host, {.type = RDMADEV_QPT_UC});
    connect_to(side, kPeer, kPeerQp, {});
    auto hoard = take_all(pool);
    side.post(wr::send(side.memory.sge()));
    net.run_for(1ms);
    hoard.clear();
    net.run_for(1ms);
    EXPECT_EQ(net.log.size(), side.memory.size() / kMtu);
}

TEST(FastFree, AnswersAreNotMadeInTheMbufsThatAsked)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Network net;
        Node node(net, subnet.own, "", {kNone, kNone});
        node.station.fast_free = true;
        node.add_worker({0, 0});
        net.settle();
        net.log.clear();
        net.inject(encode(icmp::ping(subnet.peer, subnet.own, Bytes(100))));
        net.inject(encode(Mad(Cm::kDreq).packet(subnet.peer, subnet.own)));
        net.inject(encode(Arp{.sender = kPeer, .target = {.ip = kOwn.ip}}));
        net.inject(encode(icmp::solicitation(kIpv6.peer, kIpv6.own.ip)));
        net.settle();
        EXPECT_EQ(net.log.size(), 3U);
    }
}

TEST(LinkState, EveryWorkerHearsOfEachChangeAndEndsOnTheCurrentState)
{
    Network net;
    Node node(net, kOwn);
    Host &second = node.add_worker({kNone, kNone});
    for (const auto &[changes, events] : {std::pair<std::string_view, const char *>{"+", ""},
                                          {"-", "PORT_ERR"},
                                          {"-", ""},
                                          {"+", "PORT_ACTIVE"},
                                          {"-+-+", "PORT_ERR, PORT_ACTIVE"},
                                          {"-+-", "PORT_ACTIVE, PORT_ERR"}}) {
        SCOPED_TRACE(changes);
        for (const char change : changes) {
            node.station.set_link(change == '+');
            net.settle();
        }
        EXPECT_EQ(event_names(node.host), events);
        EXPECT_EQ(event_names(second), events);
        EXPECT_EQ(rdmadev_link_is_up(second.device), changes.back() == '+');
    }
}

TEST(LinkState, ATransferAndAnAttemptToConnectOutliveAShortBreak)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Couple c({.subnet = subnet, .timeout = 14, .arp = true});
        Side client(c.own_node.host);
        c.own_node.station.set_link(false);
        c.own.post(wr::write(c.own.memory.sge(), c.peer.memory.remote()));
        client.qp.connect(address_of(subnet.peer));
        c.net.run_for(200ms);
        c.own_node.station.set_link(true);
        EXPECT_EQ(c.own.next_send().status, RDMADEV_WC_SUCCESS);
        EXPECT_TRUE(has_pattern(c.peer.memory.bytes(), kOwnSeed));
        EXPECT_EQ(summary(c.own_node.host.next_cm_event()), "FAILED NO_LISTENER");
    }
}

TEST(LinkState, AtLinkUpMissingNeighboursAreAskedForAtOnce)
{
    Dialogue d({.timeout = 0, .arp = true});
    d.node.station.set_link(false);
    d.side.post(d.write(8));
    d.net.run_for(10500ms);
    d.node.station.set_link(true);
    EXPECT_EQ(d.net.sent(&Frame::arp).size(), 1U);
}

/// A worker whose port has RX interrupts, and whose tick is too long to matter.
class Interrupts : public testing::Test {
protected:
    Interrupts()
    {
        connect_to(side, kPeer, kPeerQp, {.timeout = 0});
        net.settle();
    }
    void TearDown() override { close(node.station.interrupt_fd); }

    Host &add_worker()
    {
        node.station.interrupt_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        return node.add_worker({0, 0});
    }

    bool is_readable()
    {
        pollfd descriptor{.fd = check(rdmadev_worker_fd(side.host.worker)), .events = POLLIN};
        return poll(&descriptor, 1, 0) == 1;
    }

    Network net;
    Node node{net, kOwn, ",tick_us=1000000", {1, kNone}};
    Side side{add_worker()};
};

TEST_F(Interrupts, AnArrivalWakesTheWorkerEachTimeAndNothingElseDoes)
{
    for (uint32_t psn = 0; psn < 3; ++psn) {
        check(rdmadev_worker_arm(side.host.worker));
        EXPECT_TRUE(node.station.interrupts_on);
        EXPECT_FALSE(is_readable());
        net.inject(empty_write(side, psn));
        EXPECT_TRUE(is_readable());
        EXPECT_EQ(net.sent(&Frame::packet).size(), psn + 1);
        EXPECT_FALSE(node.station.interrupts_on) << "a worker that is polled needs none";
    }
    EXPECT_FALSE(side.host.worker.wait(0));
}

TEST_F(Interrupts, AFrameThatCameBeforeTheyWereOnIsNotSleptOn)
{
    net.inject(empty_write(side, 0));
    EXPECT_TRUE(side.host.worker.wait(0));
}

TEST_F(Interrupts, AHandOffAndALinkChangeWakeTheWorkerToo)
{
    check(rdmadev_worker_arm(side.host.worker));
    node.station.interrupts_on = false; // The frame is for the other queue.
    node.station.steer = [] { return uint16_t{1}; };
    net.inject(empty_write(side, 0));
    EXPECT_FALSE(is_readable());
    node.host.worker.poll();
    EXPECT_TRUE(is_readable());

    net.settle();
    check(rdmadev_worker_arm(side.host.worker));
    EXPECT_FALSE(is_readable());
    node.station.set_link(false);
    EXPECT_TRUE(is_readable());
}

TEST_F(Interrupts, APacketToRelayWakesItsCarrier)
{
    Side guest(node.add_worker({kNone, kNone}));
    connect_to(guest, kPeer, kPeerQp, {});
    net.settle();
    check(rdmadev_worker_arm(side.host.worker));
    EXPECT_FALSE(is_readable());
    guest.post(wr::send({}));
    guest.host.worker.poll();
    EXPECT_TRUE(is_readable());
}

} // namespace
} // namespace rdmadev::test
