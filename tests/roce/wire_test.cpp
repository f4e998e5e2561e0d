// SPDX-License-Identifier: BSD-3-Clause
// Every field of every opcode that the driver sends. The network checks each frame's lengths,
// checksum, pad and ICRC, and a Packet's defaults stand for MigReq, the P_Key and DF.
#include "scenes.hpp"

#include <algorithm>
#include <set>

namespace rdmadev::test {
namespace {

using Packets = std::vector<Packet>;

constexpr uint32_t kCapturedImmediate = 0x01020304;
constexpr std::array kPathMtus{256U, 512U, 1024U, 2048U, 4096U};

struct Family {
    Op first;
    Op middle;
    Op last;
    Op only;
};

constexpr Family kSend{Op::kSendFirst, Op::kSendMiddle, Op::kSendLast, Op::kSendOnly};
constexpr Family kSendImm{Op::kSendFirst, Op::kSendMiddle, Op::kSendLastImm, Op::kSendOnlyImm};
constexpr Family kSendInv{Op::kSendFirst, Op::kSendMiddle, Op::kSendLastInv, Op::kSendOnlyInv};
constexpr Family kWrite{Op::kWriteFirst, Op::kWriteMiddle, Op::kWriteLast, Op::kWriteOnly};
constexpr Family kWriteImm{Op::kWriteFirst, Op::kWriteMiddle, Op::kWriteLastImm, Op::kWriteOnlyImm};
constexpr Family kResponse{Op::kResponseFirst, Op::kResponseMiddle, Op::kResponseLast,
                           Op::kResponseOnly};

std::vector<uint32_t> sizes_around(uint32_t mtu)
{
    return {0, 1, 2, 3, 4, 13, mtu - 1, mtu, mtu + 1, 2 * mtu, 2 * mtu + 2, 4 * mtu - 1};
}

/// The start of the device's memory, cut into packets.
Packets segments(const Family &family, uint32_t psn, uint32_t size, uint32_t mtu)
{
    Packets packets;
    for (uint32_t offset = 0; offset < size || packets.empty(); offset += mtu) {
        packets.push_back({.op = family.middle,
                           .psn = psn++,
                           .payload = pattern(std::min(mtu, size - offset), kOwnSeed, offset)});
    }
    packets.front().op = family.first;
    packets.back().op = packets.size() == 1 ? family.only : family.last;
    return packets;
}

void expect_messages(const Family &family, const std::function<Request(Dialogue &, uint32_t)> &make,
                     uint32_t imm = 0, bool solicited = false)
{
    for (const uint32_t mtu : kPathMtus) {
        Dialogue d({.mtu = mtu});
        uint32_t psn = 0;
        for (const uint32_t size : sizes_around(mtu)) {
            Packets expected = segments(family, psn, size, mtu);
            expected.back().ack_req = true;
            expected.back().imm = imm;
            expected.back().solicited = solicited;
            if (family.first == Op::kWriteFirst) {
                expected.front().va = kPeerMemory.addr;
                expected.front().rkey = kPeerMemory.rkey;
                expected.front().length = size;
            }
            d.side.post(make(d, size));
            ASSERT_EQ(d.hear(), expected) << size << " bytes at MTU " << mtu;
            psn += static_cast<uint32_t>(expected.size());
            d.say(pkt::ack(psn - 1));
            ASSERT_EQ(d.sends(), "0 SUCCESS");
        }
    }
}

TEST(Wire, Send)
{
    expect_messages(kSend, [](Dialogue &d, uint32_t size) { return d.send(size); });
}

TEST(Wire, SendWithImmediate)
{
    expect_messages(
        kSendImm, [](Dialogue &d, uint32_t size) { return d.send(size).imm(kCapturedImmediate); },
        kCapturedImmediate);
}

TEST(Wire, SendWithInvalidate)
{
    expect_messages(
        kSendInv,
        [](Dialogue &d, uint32_t size) { return d.send(size).invalidating(kCapturedImmediate); },
        kCapturedImmediate);
}

TEST(Wire, Write)
{
    expect_messages(kWrite, [](Dialogue &d, uint32_t size) { return d.write(size); });
}

TEST(Wire, WriteWithImmediate)
{
    expect_messages(
        kWriteImm, [](Dialogue &d, uint32_t size) { return d.write(size).imm(kCapturedImmediate); },
        kCapturedImmediate);
}

TEST(Wire, SolicitedIsSetOnlyOnTheLastPacketOfWhatTakesAReceive)
{
    expect_messages(
        kSend, [](Dialogue &d, uint32_t size) { return d.send(size).solicited(); }, 0, true);
    expect_messages(
        kWriteImm,
        [](Dialogue &d, uint32_t size) {
            return d.write(size).imm(kCapturedImmediate).solicited();
        },
        kCapturedImmediate, true);
    expect_messages(kWrite, [](Dialogue &d, uint32_t size) { return d.write(size).solicited(); });
}

TEST(Wire, ReadRequestTakesAPsnForEachResponse)
{
    for (const uint32_t mtu : kPathMtus) {
        Dialogue d({.mtu = mtu, .rd_atomic = 16});
        uint32_t psn = 0;
        for (const uint32_t size : sizes_around(mtu)) {
            d.side.post(d.read(size));
            ASSERT_EQ(d.hear(), Packets{pkt::read(psn, kPeerMemory, size)}) << "at MTU " << mtu;
            psn += std::max(1U, (size + mtu - 1) / mtu);
        }
    }
}

TEST(Wire, LongReadGoesOutInRequestsOf64Packets)
{
    constexpr uint32_t kPart = 64 * kMtu;
    const auto at = [](uint32_t offset) {
        return Remote{kPeerMemory.addr + offset, kPeerMemory.rkey};
    };
    Dialogue d;
    d.side.post(d.read(2 * kPart + 1));
    EXPECT_EQ(d.hear(), (Packets{pkt::read(0, at(0), kPart), pkt::read(64, at(kPart), kPart),
                                 pkt::read(128, at(2 * kPart), 1)}));
}

TEST(Wire, ReadResponse)
{
    for (const uint32_t mtu : kPathMtus) {
        Dialogue d({.mtu = mtu});
        uint32_t psn = 0;
        uint32_t msn = 0;
        for (const uint32_t size : sizes_around(mtu)) {
            Packets expected = segments(kResponse, psn, size, mtu);
            expected.front().msn = expected.back().msn = ++msn;
            d.say(pkt::read(psn, d.memory.remote(), size));
            ASSERT_EQ(d.hear(), expected) << size << " bytes at MTU " << mtu;
            psn += static_cast<uint32_t>(expected.size());
        }
    }
}

TEST(Wire, AtomicRequestsAndTheirResultsInHostOrder)
{
    constexpr uint64_t kSwap = 0x0102030405060708;
    constexpr uint64_t kCompare = 0x1112131415161718;
    Dialogue d;
    d.side.post({wr::fetch_add(d.memory.sge(0, 8), kPeerMemory, kSwap).id(1),
                 wr::compare_swap(d.memory.sge(8, 8), kPeerMemory, kCompare, kSwap).id(2)});
    Packet swap = pkt::fetch_add(1, kPeerMemory, kSwap);
    swap.op = Op::kCompareSwap;
    swap.compare = kCompare;
    EXPECT_EQ(d.hear(), (Packets{pkt::fetch_add(0, kPeerMemory, kSwap), swap}));

    d.say({pkt::atomic_ack(0, kCompare), pkt::atomic_ack(1, kSwap)});
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    EXPECT_EQ(d.memory.word(0), kCompare);
    EXPECT_EQ(d.memory.word(8), kSwap);
    EXPECT_TRUE(d.untouched(16));
}

TEST(Wire, AtomicAcknowledge)
{
    constexpr uint64_t kStart = 0x0102030405060708;
    Dialogue d;
    d.memory.word() = kStart;
    const auto swap = [&](uint32_t psn, uint64_t compare, uint64_t value) {
        Packet packet = pkt::fetch_add(psn, d.memory.remote(), value);
        packet.op = Op::kCompareSwap;
        packet.compare = compare;
        return packet;
    };
    d.say({pkt::fetch_add(0, d.memory.remote(), 0x10), swap(1, kStart + 0x10, 5), swap(2, 6, 7)});
    EXPECT_EQ(d.hear(),
              (Packets{{.op = Op::kAtomicAck, .psn = 0, .msn = 1, .original = kStart},
                       {.op = Op::kAtomicAck, .psn = 1, .msn = 2, .original = kStart + 0x10},
                       {.op = Op::kAtomicAck, .psn = 2, .msn = 3, .original = 5}}));
    EXPECT_EQ(d.memory.word(), 5U);
}

TEST(Wire, MsnCountsFinishedMessages)
{
    Dialogue d;
    d.say(pkt::write_only(0, d.memory.remote(), 8));
    EXPECT_EQ(d.hear(), (Packets{{.op = Op::kAck, .psn = 0, .msn = 1}}));

    Packet unfinished = pkt::write(Op::kWriteFirst, 1, d.memory.remote(), kMtu + 1, kMtu);
    unfinished.ack_req = true;
    d.say(unfinished);
    EXPECT_EQ(d.hear(), (Packets{{.op = Op::kAck, .psn = 1, .msn = 1}}));

    d.say({pkt::data(Op::kWriteLast, 2, 1), pkt::read(3, d.memory.remote(), 2 * kMtu)});
    d.hear();
    d.side.post_recv(d.memory.sge());
    d.say(pkt::data(Op::kSendOnly, 5, 8));
    EXPECT_EQ(d.hear(), (Packets{{.op = Op::kAck, .psn = 5, .msn = 4}}));

    d.say(pkt::data(Op::kSendOnly, 7, 8));
    EXPECT_EQ(d.hear(), (Packets{{.op = Op::kAck, .psn = 6, .syndrome = kNakSequence, .msn = 4}}));
}

TEST(Wire, ImmediateDataArrivesInHostOrder)
{
    Dialogue d;
    uint32_t psn = 0;
    for (const Op op : {Op::kSendOnlyImm, Op::kWriteOnlyImm}) {
        Packet packet = pkt::write(op, psn++, d.memory.remote(), 13, 13);
        packet.imm = kCapturedImmediate;
        d.side.post_recv(d.memory.sge());
        d.say(packet);
        const rdmadev_wc wc = d.side.next_recv();
        EXPECT_EQ(wc.imm_data, kCapturedImmediate);
        EXPECT_EQ(wc.flags, RDMADEV_WC_WITH_IMM);
        EXPECT_EQ(wc.byte_len, 13U);
        EXPECT_TRUE(d.placed(13));
    }
}

TEST(Wire, TrafficClassAndHopLimitComeFromThePath)
{
    Dialogue d({.traffic_class = 0x6a, .hop_limit = 9});
    d.side.post(d.write(8));
    d.say(pkt::write_only(0, d.memory.remote(), 8));
    ASSERT_EQ(d.heard(), "WriteOnly 0, Ack 0");
    for (const Frame &frame : d.net.log) {
        EXPECT_EQ(frame.packet->tos, 0x6a);
        EXPECT_EQ(frame.packet->ttl, 9);
    }
}

TEST(Wire, SourcePortIsFixedForAQpAndVariesBetweenQps)
{
    Dialogue d;
    std::set<uint16_t> ports;
    for (uint32_t index = 0; index < 8; ++index) {
        Side side(d.node.host);
        connect_to(side, kPeer, kPeerQp + 16 * index, d.settings);
        d.net.log.clear();
        side.post(wr::send(side.memory.sge(0, 2 * kMtu)));
        Packet request = d.addressed(pkt::read(0, side.memory.remote(), 8));
        request.dest_qp = side.qp.num();
        d.deliver(encode(request));

        ASSERT_EQ(d.net.log.size(), 3U);
        const uint16_t port = d.net.log.front().packet->source_port;
        EXPECT_GE(port, 0xc000);
        for (const Frame &frame : d.net.log) {
            EXPECT_EQ(frame.packet->source_port, port);
        }
        ports.insert(port);
    }
    EXPECT_GT(ports.size(), 4U);
}

TEST(Wire, OwnAddressIsReachedWithoutThePort)
{
    Dialogue d;
    Side from(d.node.host);
    Side to(d.node.host);
    connect(from, to);
    fill_pattern(from.memory.bytes(), kOwnSeed);
    from.complete(wr::write(from.memory.sge(), to.memory.remote()));
    EXPECT_TRUE(has_pattern(to.memory.bytes(), kOwnSeed));
    EXPECT_TRUE(d.net.log.empty());
}

} // namespace
} // namespace rdmadev::test
