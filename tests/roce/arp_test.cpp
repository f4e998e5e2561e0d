// SPDX-License-Identifier: BSD-3-Clause
#include "scenes.hpp"

#include <algorithm>

namespace rdmadev::test {
namespace {

constexpr Arp kWhoHasPeer{.sender = kOwn, .target = {.ip = kPeer.ip}};
constexpr Arp kPeerIsAt{.reply = true, .sender = kPeer, .target = kOwn, .destination = kOwn.mac};
constexpr Address kMovedPeer{kStranger.mac, kPeer.ip};
constexpr uint8_t kDefaultTimeout = 14;

std::vector<Arp> arps(Network &net)
{
    return net.sent(&Frame::arp);
}

/// Where a new request goes.
Mac next_hop(Dialogue &d)
{
    d.side.post(d.write(8));
    d.net.settle();
    return d.net.log.at(d.net.log.size() - 1).packet.value().to.mac;
}

TEST(Arp, AsksAndSendsAsSoonAsItIsAnswered)
{
    Dialogue d({.arp = true});
    d.side.post(d.write(8));
    EXPECT_EQ(arps(d.net), std::vector{kWhoHasPeer});
    EXPECT_EQ(d.heard(), "");
    d.deliver(encode(kPeerIsAt));
    EXPECT_EQ(d.heard(), "WriteOnly 0");
    EXPECT_EQ(d.node.count("arp_requests_sent"), 1U);
    EXPECT_EQ(d.node.count("arp_resolved"), 1U);
    EXPECT_EQ(d.node.count("retransmitted_packets"), 0U);
}

TEST(Arp, DoesNotAskWhenThePathHasAMac)
{
    Dialogue d;
    d.side.post(d.write(8));
    EXPECT_EQ(d.side.next_send().status, RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_TRUE(arps(d.net).empty());
}

TEST(Arp, AsksOnceForAllQpsToAPeer)
{
    Dialogue d({.arp = true});
    Side second(d.node.host);
    connect_to(second, kPeer, kPeerQp, d.settings);
    d.side.post(d.write(8));
    second.post(wr::send({}));
    d.deliver(encode(kPeerIsAt));
    EXPECT_EQ(d.hear().size(), 2U);

    Side third(d.node.host);
    connect_to(third, kPeer, kPeerQp, d.settings);
    third.post(wr::send({}));
    EXPECT_EQ(d.heard(), "SendOnly 0");
    EXPECT_EQ(arps(d.net).size(), 1U);
}

TEST(Arp, AsksAgainBeforeTheQpGivesUp)
{
    for (const uint8_t timeout : {uint8_t{0}, kTimeoutCode, kDefaultTimeout}) {
        Dialogue d({.timeout = timeout, .arp = true});
        d.side.post(d.write(8));
        d.node.host.await([&] { return arps(d.net).size() >= 3; }, "a third ARP request");
        d.deliver(encode(kPeerIsAt));
        EXPECT_EQ(d.heard(), "WriteOnly 0") << "timeout " << +timeout;
    }
}

TEST(Arp, NoAnswerEndsInRetryExceeded)
{
    Dialogue d({.timeout = kDefaultTimeout, .arp = true});
    d.side.post({d.write(8).id(1), d.write(8).id(2)});
    d.net.run_for(10s);
    EXPECT_EQ(d.sends(), "1 RETRY_EXC_ERR, 2 WR_FLUSH_ERR");
    EXPECT_EQ(d.heard(), "");
    const size_t asked = arps(d.net).size();
    EXPECT_LT(asked, 100U);
    d.net.run_for(100s);
    EXPECT_EQ(arps(d.net).size(), asked) << "nobody needs the address any more";
}

TEST(Arp, NoAnswerAfterAChangeOfPathEndsInRetryExceeded)
{
    Dialogue d;
    d.side.post(d.write(8));
    d.hear();
    d.side.move_to(RDMADEV_QPS_SQD);
    rdmadev_qp_attr attr = d.side.qp.query();
    std::ranges::fill(attr.path.mac, 0);
    d.side.qp.modify(attr, RDMADEV_QP_STATE | RDMADEV_QP_PATH);
    d.net.run_for(10s);
    EXPECT_EQ(d.sends(), "0 RETRY_EXC_ERR");
}

TEST(Arp, ResponderFindsThePeerThoughItsFirstQuestionsWentUnanswered)
{
    Dialogue d({.arp = true});
    d.net.run_for(100s);
    const size_t asked = arps(d.net).size();
    d.say(pkt::write_only(0, d.memory.remote(), 8));
    d.net.run_for(100ms);
    if (arps(d.net).size() > asked) {
        d.deliver(encode(kPeerIsAt));
    }
    EXPECT_EQ(d.heard(), "Ack 0");
}

TEST(Arp, AnswersForItsOwnAddressOnly)
{
    Dialogue d;
    Bytes padded = encode(Arp{.sender = kStranger, .target = {.ip = kOwn.ip}});
    padded.resize(60);
    d.deliver(padded);
    d.deliver(encode(Arp{.sender = kStranger, .target = {.ip = kPeer.ip}}));
    d.deliver(encode(kPeerIsAt));
    const Arp answer{
        .reply = true, .sender = kOwn, .target = kStranger, .destination = kStranger.mac};
    EXPECT_EQ(arps(d.net), std::vector{answer});
    EXPECT_EQ(d.node.count("arp_replies_sent"), 1U);
}

TEST(Arp, LearnsFromThePeersOwnQuestion)
{
    Dialogue d({.arp = true});
    d.side.post(d.write(8));
    d.deliver(encode(Arp{.sender = kPeer, .target = {.ip = kOwn.ip}}));
    EXPECT_EQ(d.heard(), "WriteOnly 0");
}

TEST(Arp, FollowsAnAnnouncedMacUnlessThePathFixesIt)
{
    for (const bool asked : {true, false}) {
        Dialogue d({.arp = asked});
        d.deliver(encode(kPeerIsAt));
        EXPECT_EQ(next_hop(d), kPeer.mac);
        d.deliver(encode(Arp{.sender = kMovedPeer, .target = {.ip = kPeer.ip}}));
        EXPECT_EQ(next_hop(d), asked ? kMovedPeer.mac : kPeer.mac);
    }
}

TEST(Arp, AsksAgainWhenAKnownPeerFallsSilent)
{
    Dialogue d({.timeout = kDefaultTimeout, .arp = true});
    d.deliver(encode(kPeerIsAt));
    d.net.log.clear();
    d.side.post(d.write(8));
    d.node.host.await([&] { return !arps(d.net).empty(); }, "an ARP request");
    Arp answer = kPeerIsAt;
    answer.sender = kMovedPeer;
    d.deliver(encode(answer));
    EXPECT_EQ(next_hop(d), kMovedPeer.mac);
    EXPECT_EQ(d.sends(), "");
}

TEST(Arp, IgnoresWhatIsShortOrNotEthernetAndIpv4)
{
    Dialogue d({.arp = true});
    d.side.post(d.write(8));
    const Bytes good = encode(kPeerIsAt);
    for (auto end = good.begin(); end != good.end(); ++end) {
        d.deliver({good.begin(), end});
    }
    // The hardware and protocol types and lengths.
    for (const size_t offset : {15, 16, 18, 19}) {
        Bytes bad = good;
        patch(bad, offset, 1, 0x55);
        d.deliver(bad);
    }
    Arp from_everyone = kPeerIsAt;
    from_everyone.sender.mac = kBroadcast;
    d.deliver(encode(from_everyone));
    EXPECT_EQ(d.node.count("arp_resolved"), 0U);
    EXPECT_EQ(d.heard(), "");
}

TEST(Arp, TwoDevicesFindEachOtherThoughAnyOneFrameIsLost)
{
    for (unsigned lost = 0; lost < 6; ++lost) {
        Couple c({.arp = true});
        c.net.rule = [lost, seen = 0U](const Frame &) mutable {
            return Fate(seen++ == lost ? 0 : 1);
        };
        c.own.complete(wr::read(c.own.memory.sge(0, 8), c.peer.memory.remote()));
        EXPECT_TRUE(has_pattern(c.own.memory.bytes(0, 8), kPeerSeed));
    }
}

} // namespace
} // namespace rdmadev::test
