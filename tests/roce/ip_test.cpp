// SPDX-License-Identifier: BSD-3-Clause
// Being a host: IPv6, VLANs, DSCP, gateways, neighbours and ping.
#include "icmp.hpp"
#include "negotiation.hpp"

#include <netinet/in.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

using Icmps = std::vector<Icmp>;

constexpr Address kOwn6 = kIpv6.own;
constexpr Address kPeer6 = kIpv6.peer;
constexpr Address kRouter6{kStranger.mac, {0xfe80ULL << 48U, 1}};

/// Takes the ICMP messages out of the log, without the fields that a sender may choose.
Icmps take_icmp(Network &net)
{
    Icmps all = net.sent(&Frame::icmp);
    for (Icmp &message : all) {
        message.ip_id = 0;
        message.ip_flags = Icmp{}.ip_flags;
    }
    for (Frame &frame : net.log) {
        frame.icmp.reset();
    }
    return all;
}

/// Through the port's filters.
Icmps reply_to(Network &net, const Bytes &frame)
{
    take_icmp(net);
    net.inject(frame);
    return take_icmp(net);
}

Packet last_packet(Network &net)
{
    const auto packets = net.sent(&Frame::packet);
    return packets.at(packets.size() - 1);
}

/// What holds for IPv4 with ARP and for IPv6 with neighbour discovery alike.
class EitherFamily : public testing::TestWithParam<Subnet> {
protected:
    [[nodiscard]] Bytes question(const Address &from, const Ip &target) const
    {
        return v4 ? encode(Arp{.sender = from, .target = {.ip = target}})
                  : encode(icmp::solicitation(from, target));
    }

    [[nodiscard]] Bytes answer(const Address &from, const Address &to) const
    {
        return v4 ? encode(Arp{.reply = true, .sender = from, .target = to, .destination = to.mac})
                  : encode(icmp::advertisement(from, to, icmp::kSolicited | icmp::kOverride));
    }

    /// When the device asked for an address.
    [[nodiscard]] std::vector<Nanos> asked(Network &net, const Ip &target) const
    {
        net.settle();
        std::vector<Nanos> times;
        const Bytes expected = question(hosts.own, target);
        for (const Frame &frame : net.log) {
            if (frame.bytes.size() >= expected.size() &&
                std::equal(expected.begin(), expected.end(), frame.bytes.begin())) {
                times.push_back(frame.time);
            }
        }
        return times;
    }

    [[nodiscard]] Settings asking(rdmadev_qp_type type, const std::string &device = "") const
    {
        return {.device = device, .subnet = hosts, .arp = true, .side = {.type = type}};
    }

    const Subnet &hosts = GetParam();
    const bool v4 = hosts.own.ip.is_v4();
};

INSTANTIATE_TEST_SUITE_P(Ip, EitherFamily, testing::Values(kIpv4, kIpv6),
                         testing::PrintToStringParamName());

TEST_P(EitherFamily, EveryOperationWorksBetweenTwoDevicesAtTheLargestMtu)
{
    Couple c({.device = ",vlan=5", .subnet = hosts, .mtu = 4096, .arp = true});
    c.peer.post_recv(c.peer.memory.sge(0, 9001));
    c.peer.post_recv({});
    c.own.complete(wr::send(c.own.memory.sge(0, 9001)));
    c.own.complete(wr::write(c.own.memory.sge(9001, 4096), c.peer.memory.remote(9001)).imm(1));
    c.own.complete(wr::read(c.own.memory.sge(20000, 13097), c.peer.memory.remote()));
    EXPECT_TRUE(has_pattern(c.own.memory.bytes(20000, 13097), kOwnSeed));
    const uint64_t before = c.peer.memory.word();
    c.own.complete(wr::fetch_add(c.own.memory.sge(0, 8), c.peer.memory.remote(), 1));
    EXPECT_EQ(c.own.memory.word() + 1, c.peer.memory.word());
    EXPECT_EQ(c.own.memory.word(), before);
}

TEST_P(EitherFamily, APathsFieldsAreInRequestsAndResponses)
{
    Dialogue d({.subnet = hosts, .traffic_class = 0xb9, .hop_limit = 3, .flow_label = 0xabcde});
    d.side.post(d.write(8));
    d.say(pkt::read(0, d.memory.remote(), 8));
    EXPECT_EQ(d.hear().size(), 2U);
    for (const Packet &packet : d.net.sent(&Frame::packet)) {
        EXPECT_EQ(packet.flow_label, v4 ? 0 : 0xabcdeU);
        EXPECT_EQ(packet.udp_checksum, 0);
        // As rdma-core's ibv_flow_label_to_udp_sport() has it.
        EXPECT_EQ(packet.source_port, 0xc000U | (0x3cdeU ^ 0xabcdeU >> 14U));
    }
}

TEST_P(EitherFamily, TheDevicesDscpIsForPathsThatHaveNone)
{
    for (const auto &[path, wire] : {std::pair<uint8_t, uint8_t>{0, 0x68}, {2, 0x6a}, {4, 4}}) {
        Dialogue d({.device = ",dscp=26", .subnet = hosts, .traffic_class = path});
        d.side.post(d.write(8));
        EXPECT_EQ(last_packet(d.net).tos, wire);
    }
    Negotiation n(Stage::kReqSent, {.device = ",dscp=26", .subnet = hosts});
    EXPECT_EQ(last_packet(n.net).tos, 0x68);
    EXPECT_EQ(n.last.get(req::kTrafficClass), 0x68U) << "so that the server uses it too";
}

TEST_P(EitherFamily, AsksForThePeerAndAnswersForItself)
{
    Dialogue d(asking(RDMADEV_QPT_RC));
    d.side.post(d.write(8));
    EXPECT_EQ(asked(d.net, hosts.peer.ip).size(), 1U);
    d.net.inject(answer(hosts.stranger, hosts.own));
    EXPECT_EQ(d.heard(), "");
    d.net.inject(answer(hosts.peer, hosts.own));
    EXPECT_EQ(d.heard(), "WriteOnly 0");

    d.net.inject(question(hosts.stranger, hosts.own.ip));
    d.net.inject(question(hosts.stranger, {hosts.own.ip.high, hosts.own.ip.low ^ 1U << 30U}));
    d.net.settle();
    Bytes expected = answer(hosts.own, hosts.stranger);
    expected.resize(std::max(expected.size(), d.net.log.back().bytes.size()));
    EXPECT_EQ(d.net.log.back().bytes, expected);
    EXPECT_EQ(d.node.count("arp_replies_sent"), 1U);
}

TEST_P(EitherFamily, AHostBeyondTheSubnetIsReachedThroughTheGateway)
{
    for (const Address &gateway : {hosts.stranger, v4 ? hosts.stranger : kRouter6}) {
        Settings settings = asking(RDMADEV_QPT_RC, ",gateway=" + gateway.ip.text());
        settings.subnet.peer = {gateway.mac, hosts.beyond};
        Dialogue d(settings);
        d.side.post(d.write(8));
        EXPECT_EQ(asked(d.net, gateway.ip).size(), 1U);
        d.net.inject(answer(gateway, hosts.own));
        EXPECT_EQ(d.heard(), "WriteOnly 0");
        EXPECT_EQ(d.reply_to(pkt::write_only(0, d.memory.remote(), 8)), "Ack 0");

        Side near(d.node.host);
        near.qp.connect(address_of(hosts.peer));
        Side far(d.node.host);
        far.qp.connect(address_of(settings.subnet.peer));
        EXPECT_EQ(d.net.sent(&Frame::mad).size(), 1U);
        EXPECT_EQ(last_packet(d.net).to, settings.subnet.peer);
        EXPECT_EQ(asked(d.net, hosts.peer.ip).size(), 1U);
        EXPECT_EQ(asked(d.net, hosts.beyond).size(), 0U);
    }
}

TEST_P(EitherFamily, AStaticNeighbourIsNeitherAskedNorOverruled)
{
    Dialogue d(asking(RDMADEV_QPT_UC, knowing(hosts.stranger) + knowing(hosts.peer)));
    const Address impostor{kStranger.mac, hosts.peer.ip};
    d.net.inject(answer(impostor, hosts.own));
    d.net.run_for(100s);
    d.side.post(d.write(8));
    EXPECT_EQ(d.heard(), "WriteOnly 0");
    EXPECT_EQ(d.node.count("arp_requests_sent"), 0U);
}

TEST_P(EitherFamily, DatagramsForASilentNeighbourWaitASecondAndAreThenDropped)
{
    Dialogue d(asking(RDMADEV_QPT_UD));
    const Ah silent(d.node.host.worker, d.node.host.pd, path_to(hosts.stranger, d.settings));
    const Ah known(d.node.host.worker, d.node.host.pd, path_to(hosts.peer, {}));
    d.side.post({d.send(8).to(silent, kPeerQp).id(1), d.send(8).to(known, kPeerQp).id(2)});
    const Nanos start = d.net.now();
    EXPECT_EQ(d.side.next_send().status, RDMADEV_WC_SUCCESS);
    EXPECT_TRUE(is_about(d.net.now() - start, 1s));
    EXPECT_EQ(d.hear().size(), 1U);
    d.side.post(d.send(8).to(silent, kPeerQp).id(3));
    EXPECT_EQ(d.sends(), "2 SUCCESS, 3 SUCCESS");
    EXPECT_EQ(d.node.count("tx_no_neighbour"), 2U);

    d.net.run_for(10s);
    const auto times = asked(d.net, hosts.stranger.ip);
    ASSERT_GE(times.size(), 10U);
    EXPECT_TRUE(is_about(times.back() - times[times.size() - 2], 1s));
    d.net.inject(answer(hosts.stranger, hosts.own));
    d.net.settle();
    d.side.post(d.send(8).to(silent, kPeerQp));
    EXPECT_EQ(last_packet(d.net).to, hosts.stranger);
}

TEST_P(EitherFamily, AUcSendToASilentNeighbourFails)
{
    Dialogue d(asking(RDMADEV_QPT_UC));
    d.side.post({d.write(8).id(1), d.write(8).id(2)});
    d.net.run_for(999ms);
    EXPECT_EQ(d.sends(), "");
    d.net.run_for(126ms);
    EXPECT_EQ(d.sends(), "1 RETRY_EXC_ERR, 2 WR_FLUSH_ERR");
    EXPECT_EQ(d.side.state(), RDMADEV_QPS_SQE);
    d.net.inject(answer(hosts.peer, hosts.own));
    d.net.settle();
    d.side.move_to(RDMADEV_QPS_RTS);
    d.side.post(d.write(8));
    EXPECT_EQ(d.heard(), "WriteOnly 0");
}

/// No timeout tells them that a peer has moved.
TEST_P(EitherFamily, UnreliableNextHopsAreAskedAgainEveryHalfMinute)
{
    for (const rdmadev_qp_type type : {RDMADEV_QPT_UC, RDMADEV_QPT_UD}) {
        Dialogue d(asking(type));
        Ah ah = type == RDMADEV_QPT_UD
                    ? Ah(d.node.host.worker, d.node.host.pd, path_to(hosts.peer, d.settings))
                    : Ah();
        Address peer = hosts.peer;
        for (size_t round = 1; round <= 3; ++round) {
            d.node.host.await([&] { return asked(d.net, peer.ip).size() == round; }, "a question");
            ++peer.mac[4];
            d.net.inject(answer(peer, hosts.own));
            d.net.settle();
            d.side.complete(d.send(8).to(ah, kPeerQp));
            EXPECT_EQ(last_packet(d.net).to, peer);
        }
        const auto times = asked(d.net, peer.ip);
        EXPECT_TRUE(is_about(times[2] - times[1], 30s));
        ah = Ah();
        d.side.qp.reset();
        EXPECT_TRUE(d.net.run_out(40s));
    }
}

TEST_P(EitherFamily, AVlansFramesAreTakenTaggedOrStrippedAndNoOthers)
{
    struct Case {
        const char *device;
        std::optional<Tag> tag;
        bool taken;
    };
    for (const Case &c :
         {Case{",vlan=100", Tag{100, 0}, true}, Case{",vlan=4094", Tag{4094, 7}, true},
          Case{",vlan=100", Tag{101, 0}, false}, Case{",vlan=100", Tag{100 + 2048, 0}, false},
          Case{",vlan=100", Tag{0, 3}, false}, Case{",vlan=100", {}, false},
          Case{"", Tag{0, 3}, true}, Case{"", Tag{100, 0}, false}, Case{",vlan=0", {}, true},
          Case{",priority=3", Tag{0, 5}, true}, Case{",priority=3", Tag{1, 3}, false}}) {
        for (const bool stripped : {false, true}) {
            SCOPED_TRACE(testing::Message() << c.device << " gets " << c.tag.value_or(Tag{9}).vlan
                                            << ", stripped " << stripped);
            Dialogue d({.device = c.device, .subnet = hosts, .tag = c.tag});
            d.node.station.strips_tags = stripped;
            Icmp ping = icmp::ping(hosts.peer, hosts.own, {});
            ping.tag = c.tag;
            EXPECT_TRUE(!c.taken || d.node.station.admits(encode(ping)));
            d.deliver(encode(ping));
            d.say(pkt::write_only(0, d.memory.remote(), 13));
            EXPECT_TRUE(d.placed(c.taken ? 13 : 0));
            EXPECT_EQ(d.node.count("pings_answered"), c.taken ? 1U : 0U);
            EXPECT_EQ(d.node.count("rx_not_for_us"), c.taken ? 0U : 2U);
        }
    }
}

TEST_P(EitherFamily, EveryFrameCarriesTheTagAndAPathMayChangeItsPriority)
{
    for (const auto &[options, tag] : {std::pair{",vlan=100,priority=3", Tag{100, 3}},
                                       {",vlan=7", Tag{7, 0}},
                                       {",priority=5", Tag{0, 5}}}) {
        Couple c({.device = options, .subnet = hosts, .arp = true});
        Icmp ping = icmp::ping(hosts.stranger, hosts.own, {});
        ping.tag = tag;
        c.net.inject(encode(ping));
        c.own.complete(wr::read(c.own.memory.sge(0, 8), c.peer.memory.remote()));
        Side refused(c.own_node.host);
        refused.qp.connect(address_of(hosts.peer));
        EXPECT_EQ(summary(c.own_node.host.next_cm_event()), "FAILED NO_LISTENER");
        EXPECT_EQ(c.own_node.count("pings_answered"), 1U);
        for (const Frame &frame : c.net.log) {
            EXPECT_EQ(Layout(frame.bytes).tag, tag) << "frame " << &frame - c.net.log.data();
        }

        const Tag urgent{tag.vlan, 6};
        Dialogue d({.device = options, .subnet = hosts, .tag = urgent, .priority = 6});
        EXPECT_EQ(d.reply_to(pkt::write_only(0, {}, 0)), "Ack 0");
        Negotiation n({.device = options, .subnet = hosts});
        n.connect({.priority = 6});
        EXPECT_EQ(last_packet(n.net).tag, urgent);
    }
}

TEST_P(EitherFamily, AnswersPingsOfAnySizeThatFitsAPacket)
{
    Network net;
    const Node node(net, hosts.own);
    for (const size_t size : {0, 1, 2, 3, 17, 56, 1471, 1472, 4096}) {
        const Icmp ping = icmp::ping({kStranger.mac, hosts.beyond}, hosts.own, pattern(size, 7));
        Bytes frame = encode(ping);
        frame.resize(std::max<size_t>(frame.size(), 60), std::byte{0xa5});
        EXPECT_EQ(reply_to(net, frame), Icmps{icmp::answer_to_ping(ping)}) << size;
    }
    EXPECT_EQ(node.count("pings_answered"), 9U);
    // The checksum of the answer to one of these is zero.
    Icmp ping = icmp::ping(hosts.peer, hosts.own, {});
    ping.body.assign(4, std::byte{});
    EXPECT_EQ(reply_to(net, encode(ping)), Icmps{icmp::answer_to_ping(ping)});
    EXPECT_EQ(reply_to(net, encode(icmp::ping(hosts.peer, hosts.own, Bytes(8000)))), Icmps{});
}

TEST_P(EitherFamily, AnswersNoPingThatIsDamagedOrNotItsOwn)
{
    Network net;
    const Node node(net, hosts.own);
    const Icmp ping = icmp::ping(hosts.peer, hosts.own, pattern(21, 7));
    std::vector<Bytes> frames;
    const size_t checksum = Layout(encode(ping)).upper + 2;
    for (const size_t offset : {checksum, checksum + 26, v4 ? kIpOffset + 10 : kIpOffset + 8}) {
        frames.emplace_back(encode(ping)).at(offset) ^= std::byte{1};
    }
    const auto add = [&](auto edit) {
        Icmp changed = ping;
        edit(changed);
        frames.push_back(encode(changed));
    };
    add([&](Icmp &m) { m.type = icmp::answer_to_ping(ping).type; });
    add([&](Icmp &m) { m.to.ip = hosts.stranger.ip; });
    add([&](Icmp &m) { m.from.ip = v4 ? ipv4(0xffffffff) : icmp::kAllNodes.ip; });
    add([](Icmp &m) { m.from.mac = kBroadcast; });
    add([](Icmp &m) { m.body.resize(3); });
    if (v4) {
        add([](Icmp &m) { m.ip_flags = 0x2000; });
        add([](Icmp &m) { m.ip_flags = 0x0001; });
    }
    for (const Bytes &frame : frames) {
        EXPECT_EQ(reply_to(net, frame), Icmps{}) << "frame " << &frame - frames.data();
    }
}

TEST_P(EitherFamily, ASharedAddressAnswersNothingButStillLearns)
{
    Dialogue d(asking(RDMADEV_QPT_RC, ",ip_shared=yes"));
    d.side.post(d.write(8));
    d.hear();
    const size_t sent = d.net.log.size();
    d.deliver(encode(icmp::ping(hosts.peer, hosts.own, {})));
    d.deliver(question(hosts.stranger, hosts.own.ip));
    EXPECT_EQ(d.net.log.size(), sent);
    d.deliver(answer(hosts.peer, hosts.own));
    EXPECT_EQ(d.heard(), "WriteOnly 0");
}

TEST(Ipv6, TakesWhatRoutersMayChangeAndNothingElse)
{
    Dialogue d({.subnet = kIpv6});
    Packet write = d.addressed(pkt::write_only(0, d.memory.remote(), 13));
    const Bytes frame = encode(write);
    const Layout at(frame);
    for (size_t bit = 8 * at.ip; bit < 8 * frame.size(); ++bit) {
        const size_t in_ip = bit - 8 * at.ip;
        const size_t byte = bit / 8;
        const bool may_change = (in_ip >= 4 && in_ip < 32) || byte == at.ip + 7 ||
                                byte == at.upper + 6 || byte == at.upper + 7 ||
                                byte == at.upper + 12;
        Bytes changed = frame;
        changed[byte] ^= std::byte{0x80} >> bit % 8;
        d.deliver(changed);
        ASSERT_EQ(d.heard(), may_change ? "Ack 0" : "") << "bit " << in_ip;
    }
    EXPECT_TRUE(d.placed(13));
}

TEST(Ipv6, ChecksAllOfBothAddresses)
{
    Dialogue d({.subnet = kIpv6});
    for (size_t byte = 8; byte < 40; ++byte) {
        Bytes frame = encode(d.addressed(pkt::write_only(0, d.memory.remote(), 13)));
        frame[kIpOffset + byte] ^= std::byte{4};
        seal(frame);
        d.deliver(frame);
    }
    EXPECT_EQ(d.node.count("rx_wrong_peer"), 16U);
    EXPECT_EQ(d.node.count("rx_not_for_us"), 16U);
    EXPECT_TRUE(d.untouched());
}

TEST(Ipv6, TakesNeitherExtensionHeadersNorFragmentsNorIpv4)
{
    Dialogue d({.subnet = kIpv6});
    Packet write = d.addressed(pkt::write_only(0, d.memory.remote(), 13));
    for (const uint8_t header : {uint8_t{0}, uint8_t{43}, uint8_t{44}, uint8_t{60}}) {
        Bytes frame = encode(write);
        frame.insert(frame.begin() + kIpOffset + 40, 8, std::byte{});
        patch(frame, kIpOffset + 6, 1, header);
        patch(frame, kIpOffset + 40, 1, IPPROTO_UDP);
        fit_and_seal(frame);
        d.deliver(frame);
    }
    write.from.ip = ipv4(static_cast<uint32_t>(kPeer6.ip.low));
    write.to.ip = ipv4(static_cast<uint32_t>(kOwn6.ip.low));
    d.deliver(encode(write));
    EXPECT_EQ(d.node.count("rx_not_for_us"), 5U);
    EXPECT_TRUE(d.untouched());
}

TEST(Discovery, AnswersAUnicastSolicitationAndAProbeForDuplicates)
{
    Network net;
    const Node node(net, kOwn6);
    Icmp unicast = icmp::solicitation(kRouter6, kOwn6.ip);
    unicast.to = kOwn6;
    const Icmps answer{icmp::advertisement(kOwn6, kRouter6, icmp::kSolicited | icmp::kOverride)};
    EXPECT_EQ(reply_to(net, encode(unicast)), answer);
    unicast.body.resize(unicast.body.size() - 8);
    EXPECT_EQ(reply_to(net, encode(unicast)), answer) << "without the sender's MAC as an option";
    EXPECT_EQ(reply_to(net, encode(icmp::solicitation({kPeer.mac, {}}, kOwn6.ip))),
              Icmps{icmp::advertisement(kOwn6, icmp::kAllNodes, icmp::kOverride)});
}

TEST(Discovery, IgnoresWhatRfc4861CallsInvalid)
{
    for (const Icmp &good : {icmp::solicitation(kPeer6, kOwn6.ip),
                             icmp::advertisement(kPeer6, kOwn6, icmp::kSolicited)}) {
        Dialogue d({.subnet = kIpv6, .arp = true});
        d.side.post(d.write(8));
        std::vector bad(5, good);
        bad[0].ttl = 254;
        bad[1].code = 1;
        bad[2].body.resize(19);
        bad[3].body[21] = std::byte{0}; // The option's length.
        bad[4].body[21] = std::byte{2};
        for (const Icmp &message : bad) {
            EXPECT_EQ(reply_to(d.net, encode(message)), Icmps{}) << message;
        }
        Bytes damaged = encode(good);
        damaged.back() ^= std::byte{1};
        EXPECT_EQ(reply_to(d.net, damaged), Icmps{});
        EXPECT_EQ(d.node.count("arp_resolved"), 0U);

        Icmp with_nonce = good;
        with_nonce.body.insert(with_nonce.body.begin() + 20, 8, std::byte{1});
        with_nonce.body[20] = std::byte{14};
        d.net.inject(encode(with_nonce));
        EXPECT_EQ(d.heard(), "WriteOnly 0");
    }
}

TEST(Discovery, FollowsAnUnsolicitedAdvertisementThatOverrides)
{
    Dialogue d({.subnet = kIpv6, .arp = true});
    const Address moved{kStranger.mac, kPeer6.ip};
    d.deliver(encode(icmp::advertisement(kPeer6, kOwn6, icmp::kSolicited)));
    for (const uint8_t flags : {uint8_t{0}, icmp::kOverride}) {
        d.deliver(encode(icmp::advertisement(moved, icmp::kAllNodes, flags)));
        d.side.post(d.write(8));
        EXPECT_EQ(last_packet(d.net).to, flags == 0 ? kPeer6 : moved);
    }
}

/// Or a switch that snoops would keep solicitations from it.
TEST(Mld, ReportsItsGroupAtTheStartAtLinkUpAndWhenAsked)
{
    Network net;
    Node node(net, kOwn6);
    const Address group = icmp::solicited_node(kOwn6.ip);
    const auto expect_reports = [&](bool change) {
        net.run_for(1s);
        const Icmps reports = take_icmp(net);
        ASSERT_FALSE(reports.empty());
        // RFC 3810 has routers drop a report from any other source.
        const Address from{kOwn6.mac, reports[0].from.ip};
        EXPECT_TRUE(from.ip == Ip{} || from.ip.high == kRouter6.ip.high) << from.ip.text();
        EXPECT_EQ(reports[0], icmp::listener_report(from, group.ip, change));
    };
    expect_reports(true);
    node.station.set_link(false);
    net.run_for(1s);
    node.station.set_link(true);
    expect_reports(true);
    net.inject(encode(icmp::listener_query(kRouter6, icmp::kAllNodes, {})));
    expect_reports(false);
    net.inject(encode(icmp::listener_query(kRouter6, group, group.ip)));
    expect_reports(false);

    const Address other = icmp::solicited_node(kPeer6.ip);
    net.inject(encode(icmp::listener_query(kRouter6, other, other.ip)));
    EXPECT_TRUE(net.run_out(2s));
    EXPECT_EQ(take_icmp(net), Icmps{});
}

} // namespace
} // namespace rdmadev::test
