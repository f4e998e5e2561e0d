// SPDX-License-Identifier: BSD-3-Clause
// Which frames reach a QP: all that other stacks send, and none that is damaged or misdirected.
#include "scenes.hpp"

#include <algorithm>

namespace rdmadev::test {
namespace {

/// Each test varies one WRITE of 13 bytes, which would be carried out if it reached the QP.
class Reception : public testing::Test {
protected:
    void expect_accepted(const Bytes &bytes)
    {
        d.deliver(bytes);
        EXPECT_EQ(d.heard(), "Ack 0");
        EXPECT_TRUE(d.placed(13));
    }

    void expect_dropped(const Bytes &bytes, const char *counter_name)
    {
        const uint64_t counted = d.node.count(counter_name);
        const uint64_t dropped = drops();
        d.deliver(bytes);
        EXPECT_EQ(d.node.count(counter_name), counted + 1) << counter_name;
        EXPECT_EQ(drops(), dropped + 1);
        EXPECT_EQ(d.heard(), "");
        EXPECT_TRUE(d.untouched());
    }

    /// The frame with one field changed, and its checksum and ICRC right.
    [[nodiscard]] Bytes with(size_t offset, size_t size, uint64_t value) const
    {
        Bytes bytes = frame;
        patch(bytes, offset, size, value);
        seal(bytes);
        return bytes;
    }

    [[nodiscard]] uint64_t drops() const
    {
        uint64_t sum = 0;
        for (const char *name :
             {"rx_not_for_us", "rx_malformed", "rx_icrc_errors", "rx_no_qp", "rx_wrong_peer"}) {
            sum += d.node.count(name);
        }
        return sum;
    }

    Dialogue d;
    Packet write = d.addressed(pkt::write_only(0, d.memory.remote(), 13));
    Bytes frame = encode(write);
};

TEST_F(Reception, AcceptsTheHeadersOfOtherStacks)
{
    write.mig_req = false;
    write.pkey = 0x7fff;
    write.congestion = 0xc0;
    write.tos = 0x6b;
    write.ttl = 1;
    write.ip_id = 0x774c;
    write.ip_flags = 0;
    write.source_port = 0;
    write.udp_checksum = 0x1234;
    write.from.mac = kStranger.mac; // A router's.
    expect_accepted(encode(write));
}

TEST_F(Reception, AcceptsTrailingEthernetPadding)
{
    frame.resize(frame.size() + 7, std::byte{0xa5});
    expect_accepted(frame);
}

TEST_F(Reception, AcceptsAPadThatIsNotZero)
{
    expect_accepted(with(frame.size() - kIcrcSize - 3, 3, 0xabcdef));
}

TEST_F(Reception, AcceptsChainsCutAnywhere)
{
    frame.resize(frame.size() + 3);
    for (size_t segment = 1; segment < frame.size(); ++segment) {
        SCOPED_TRACE(segment);
        d.side.move_to(RDMADEV_QPS_RESET);
        connect_to(d.side, kPeer, kPeerQp, d.settings);
        fill_pattern(d.memory.bytes(0, 13), kOwnSeed);
        d.node.station.rx_segment = segment;
        expect_accepted(frame);
    }
}

TEST_F(Reception, AcceptsFullPacketsInSmallMbufs)
{
    Couple c({.mtu = 4096});
    c.own_node.station.rx_segment = c.peer_node.station.rx_segment = 2048;
    c.own.complete(wr::write(c.own.memory.sge(0, 30000), c.peer.memory.remote()));
    c.own.complete(wr::read(c.own.memory.sge(30000, 30000), c.peer.memory.remote()));
    EXPECT_TRUE(has_pattern(c.own.memory.bytes(30000, 30000), kOwnSeed));
}

TEST_F(Reception, NeverStallsOnCredits)
{
    uint32_t psn = 0;
    for (const uint8_t credits : Mac{0, 0, 1, 0x0d, 0x1e, 0}) {
        d.side.post({d.send(8).id(1), d.send(8).id(2)});
        EXPECT_EQ(d.hear().size(), 2U);
        psn += 2;
        d.say(pkt::ack(psn - 1, credits));
        EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    }
}

TEST_F(Reception, DropsWhatIsForSomeoneElse)
{
    expect_dropped(with(0, 6, 0x020000000099), "rx_not_for_us");
    expect_dropped(with(12, 2, 0x86dd), "rx_not_for_us");
    expect_dropped(with(kIpOffset + 9, 1, 6), "rx_not_for_us");
    expect_dropped(with(kIpOffset + 16, 4, kStranger.ip.low), "rx_not_for_us");
    expect_dropped(with(kUdpOffset + 2, 2, 4790), "rx_not_for_us");
    expect_accepted(frame);
}

TEST_F(Reception, DropsWhatIsForNoQp)
{
    const uint32_t gone = Side(d.node.host).qp.num();
    for (const uint32_t qp : {0U, 2U, gone, write.dest_qp ^ 0x800000U, kPsnMask}) {
        expect_dropped(with(kBthOffset + 5, 3, qp), "rx_no_qp");
    }
    expect_accepted(frame);
}

TEST_F(Reception, DropsWhatIsNotFromThePeer)
{
    expect_dropped(with(kIpOffset + 12, 4, kStranger.ip.low), "rx_wrong_peer");

    d.side.post(d.write(8));
    d.hear();
    Packet ack = d.addressed(pkt::ack(0));
    ack.from = kStranger;
    expect_dropped(encode(ack), "rx_wrong_peer");
    EXPECT_EQ(d.sends(), "");
}

TEST_F(Reception, DropsBadHeaders)
{
    const size_t ip_length = frame.size() - kIpOffset;
    const size_t udp_length = frame.size() - kUdpOffset;
    expect_dropped(with(kIpOffset + 2, 2, ip_length + 4), "rx_malformed");
    expect_dropped(with(kIpOffset + 2, 2, ip_length - 4), "rx_malformed");
    expect_dropped(with(kUdpOffset + 4, 2, udp_length + 4), "rx_malformed");
    expect_dropped(with(kUdpOffset + 4, 2, 0), "rx_malformed");
    expect_dropped(with(kUdpOffset + 4, 2, 0xffff), "rx_malformed");
    expect_dropped(with(kBthOffset + 1, 1, 0x71), "rx_malformed"); // Transport version 1.
    expect_dropped(with(kBthOffset + 2, 2, 0x8001), "rx_malformed");
    expect_dropped(with(kBthOffset + 2, 2, 0), "rx_malformed");
    expect_accepted(frame);
}

TEST_F(Reception, DropsFragmentsOptionsAndOtherTransports)
{
    const std::vector frames{with(kIpOffset, 1, 0x46),       with(kIpOffset, 1, 0x65),
                             with(kIpOffset + 6, 2, 0x2000), with(kIpOffset + 6, 2, 0x0001),
                             with(kBthOffset, 1, 0x2a),      with(kBthOffset, 1, 0x64),
                             with(kBthOffset, 1, 0x82),      with(kBthOffset, 1, 0xff)};
    for (const Bytes &bytes : frames) {
        d.deliver(bytes);
    }
    EXPECT_EQ(drops(), frames.size());
    expect_accepted(frame);
}

TEST_F(Reception, DropsAPadLongerThanThePayloadAndALengthThatIsNotWords)
{
    Bytes empty = encode(d.addressed(pkt::write_only(0, d.memory.remote(), 0)));
    patch(empty, kBthOffset + 1, 1, 0x70);
    seal(empty);
    expect_dropped(empty, "rx_malformed");

    frame.pop_back();
    patch(frame, kBthOffset + 1, 1, 0x60);
    fit_and_seal(frame);
    expect_dropped(frame, "rx_malformed");
}

TEST_F(Reception, DropsAFrameCutShortAnywhere)
{
    for (auto end = frame.begin(); end != frame.end(); ++end) {
        d.deliver({frame.begin(), end});
    }
    EXPECT_EQ(drops(), frame.size());
    EXPECT_TRUE(d.untouched());
    expect_accepted(frame);
}

TEST_F(Reception, DropsAChainLongerThanAnyPacket)
{
    for (const uint32_t size : {4300U, 9000U, 65000U}) {
        d.deliver(encode(d.addressed(pkt::write_only(0, d.memory.remote(), size))));
    }
    EXPECT_EQ(drops(), 3U);
    EXPECT_TRUE(d.untouched());
}

TEST_F(Reception, DropsAFrameWithAnyCoveredBitFlipped)
{
    constexpr std::array kVariant{kIpOffset + 1,  kIpOffset + 8,  kIpOffset + 10, kIpOffset + 11,
                                  kUdpOffset + 6, kUdpOffset + 7, kBthOffset + 4};
    for (size_t bit = 8 * kIpOffset; bit < 8 * frame.size(); ++bit) {
        if (std::ranges::find(kVariant, bit / 8) != kVariant.end()) {
            continue;
        }
        Bytes damaged = frame;
        damaged.at(bit / 8) ^= std::byte{1} << (bit % 8);
        if (bit / 8 >= kAfterBthOffset) {
            expect_dropped(damaged, "rx_icrc_errors");
        } else {
            const uint64_t before = drops();
            d.deliver(damaged);
            ASSERT_EQ(drops(), before + 1) << "bit " << bit;
        }
    }
    expect_accepted(frame);
}

TEST_F(Reception, PlacesNoReadResponseWithAWrongIcrc)
{
    d.side.post(d.read(kMtu));
    d.hear();
    Bytes response = encode(d.addressed(pkt::data(Op::kResponseOnly, 0, kMtu)));
    response.back() ^= std::byte{1};
    expect_dropped(response, "rx_icrc_errors");
    EXPECT_EQ(d.sends(), "");
}

TEST_F(Reception, BadFramesDoNotDisturbTheirBurst)
{
    for (uint32_t psn = 0; psn < 10; ++psn) {
        Bytes bytes = encode(d.addressed(pkt::write_only(psn, d.memory.remote(), 13)));
        d.net.inject(bytes);
        bytes.back() ^= std::byte{1};
        d.net.inject(bytes);
        d.net.inject(with(12, 2, 0x88cc));
    }
    EXPECT_EQ(d.heard(), "Ack 9");
    EXPECT_EQ(drops(), 20U);
}

} // namespace
} // namespace rdmadev::test
