// SPDX-License-Identifier: BSD-3-Clause
// UC and UD on the wire.
#include "dice.hpp"
#include "scenes.hpp"

#include <algorithm>

namespace rdmadev::test {
namespace {

using enum Op;
using Packets = std::vector<Packet>;

constexpr uint32_t kImmediate = 0x01020304;
const Settings kUc{.side = {.type = RDMADEV_QPT_UC}};
const Settings kUd{.side = {.type = RDMADEV_QPT_UD}};

/// A SEND or, if @p to is given, a WRITE with immediate, of three packets.
Packets message(uint32_t psn, std::optional<Remote> to = {})
{
    const auto packet = [psn](Op op, uint32_t index, size_t size) {
        Packet made = pkt::data(op, psn + index, size, index * kMtu);
        made.ack_req = false;
        return made;
    };
    if (!to) {
        return {packet(kSendFirst, 0, kMtu), packet(kSendMiddle, 1, kMtu), packet(kSendLast, 2, 5)};
    }
    return {pkt::write(kWriteFirst, psn, *to, 2 * kMtu + 5, kMtu), packet(kWriteMiddle, 1, kMtu),
            packet(kWriteLastImm, 2, 5)};
}

void say_all(Dialogue &d, const Packets &packets)
{
    for (const Packet &packet : packets) {
        d.say(packet);
    }
}

TEST(Uc, SendsRcsPacketsWithoutAckReqAndNeverAgain)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Dialogue rc({.subnet = subnet});
        Dialogue uc({.subnet = subnet, .side = kUc.side});
        for (const size_t size : {0U, 1U, 13U, kMtu, kMtu + 1, 3 * kMtu, 40 * kMtu + 2}) {
            for (Dialogue *d : {&rc, &uc}) {
                d->side.post({d->send(size).id(1), d->send(size).imm(kImmediate).solicited().id(2),
                              d->write(size).id(3), d->write(size).imm(kImmediate).id(4)});
            }
            Packets expected = rc.hear();
            rc.say(pkt::ack(expected.back().psn));
            for (Packet &packet : expected) {
                packet.ack_req = false;
            }
            ASSERT_EQ(uc.hear(), expected) << size << " bytes over " << subnet.name;
            EXPECT_EQ(uc.sends(), "1 SUCCESS, 2 SUCCESS, 3 SUCCESS, 4 SUCCESS");
        }
        uc.net.run_for(100s);
        EXPECT_EQ(uc.heard(), "");
    }
}

TEST(Uc, HasNoWindow)
{
    Dialogue d({.device = ",window=4", .side = kUc.side});
    d.side.post(d.write(256 * kMtu));
    EXPECT_EQ(d.hear().size(), 256U);
}

TEST(Uc, NeverAnswersEvenIfAsked)
{
    Dialogue d(kUc);
    d.side.post_recv(d.memory.sge(), 1);
    EXPECT_EQ(d.reply_to({pkt::data(kSendOnly, 0, 8), pkt::data(kSendOnly, 1, 8),
                          pkt::data(kSendLast, 9, 8), pkt::write_only(10, {1, 2}, 8)}),
              "");
    EXPECT_EQ(d.receives(), "1 SUCCESS");
    EXPECT_EQ(d.node.count("out_of_buffer"), 1U);
    EXPECT_EQ(d.events(), "");
    EXPECT_EQ(d.side.state(), RDMADEV_QPS_RTS);
}

TEST(Uc, AMessageThatLosesAnyPacketIsDroppedAndItsReceiveServesTheNext)
{
    for (const bool write : {false, true}) {
        // Each bit loses one packet of two messages in a row.
        for (unsigned lost = 0; lost < 64; ++lost) {
            SCOPED_TRACE(testing::Message() << "write " << write << ", lost " << lost);
            Dialogue d(kUc);
            for (uint64_t id = 0; id < 3; ++id) {
                d.side.post_recv(d.memory.sge(), id);
            }
            const auto to = write ? std::optional(d.memory.remote()) : std::nullopt;
            for (uint32_t psn = 0; psn < 9; ++psn) {
                if ((lost >> psn & 1U) == 0) {
                    d.say(message(psn / 3 * 3, to).at(psn % 3));
                }
            }
            const auto received = poll_all(d.side.recv_cq);
            ASSERT_EQ(received.size(), 1U + (lost % 8 == 0 ? 1 : 0) + (lost / 8 == 0 ? 1 : 0));
            EXPECT_EQ(received.back().wr_id, received.size() - 1);
            EXPECT_EQ(received.back().byte_len, 2 * kMtu + 5);
            EXPECT_TRUE(d.placed(2 * kMtu + 5));
        }
    }
}

TEST(Uc, AFirstPacketStartsAfreshAtAnyPsn)
{
    Dialogue d(kUc);
    for (const uint32_t psn : {5U, 5U, 0x800000U, 1U, kPsnMask}) {
        d.side.post_recv(d.memory.sge());
        d.say(message(77).front());
        say_all(d, message(psn));
        EXPECT_EQ(d.receives(), "0 SUCCESS") << psn;
    }
}

TEST(Uc, DropsMessagesThatBreakTheRulesAndGoesOn)
{
    Dialogue d(kUc);
    const Remote to = d.memory.remote();
    const Packet write_first = message(0, to).front();
    const std::vector<Packets> broken{
        {pkt::data(kSendFirst, 0, kMtu - 4), pkt::data(kSendLast, 1, 4)},
        {pkt::data(kSendOnly, 0, kMtu + 4)},
        {pkt::data(kSendFirst, 0, kMtu), pkt::data(kWriteLastImm, 1, 4, kMtu)},
        {write_first, pkt::data(kSendLast, 1, 4, kMtu)},
        {write_first, pkt::data(kWriteLastImm, 1, 4, kMtu)},
        {pkt::write(kWriteOnlyImm, 0, to, 4, 8)},
        {pkt::write(kWriteOnlyImm, 0, to, 12, 8)},
        {pkt::write(kWriteOnlyImm, 0, {to.addr, to.rkey ^ 1U}, 8, 8)},
        {pkt::write(kWriteOnlyImm, 0, d.memory.remote(d.memory.size() - 4), 8, 8)},
        message(0, d.memory.remote(d.memory.size() - kMtu + 1)),
    };
    for (const Packets &packets : broken) {
        SCOPED_TRACE(&packets - broken.data());
        const uint64_t discarded = d.node.count("rx_discarded");
        d.side.post_recv(d.memory.sge());
        say_all(d, packets);
        EXPECT_EQ(d.receives(), "");
        EXPECT_GT(d.node.count("rx_discarded"), discarded);
        EXPECT_TRUE(d.untouched(kMtu + 4));
        d.say(pkt::data(kSendOnly, 9, 8));
        EXPECT_EQ(d.receives(), "0 SUCCESS");
    }
    EXPECT_EQ(d.heard(), "");
}

TEST(Uc, AReceiveThatIsPostedInMidMessageWaitsForTheNext)
{
    Dialogue d(kUc);
    const Packets packets = message(0);
    d.say(packets[0]);
    d.side.post_recv(d.memory.sge());
    d.say({packets[1], packets[2]});
    EXPECT_EQ(d.receives(), "");
    EXPECT_TRUE(d.untouched());
}

TEST(Uc, UnderRandomFaultsEveryMessageThatArrivesIsWholeAndRight)
{
    constexpr uint32_t kMessages = 100;
    constexpr uint32_t kSlot = 5 * kMtu;
    for (uint64_t seed = 1; seed <= 20; ++seed) {
        SCOPED_TRACE(seed);
        Couple c({.side = {.memory_size = 3 * kMessages * kSlot, .type = RDMADEV_QPT_UC}});
        Dice dice(seed);
        // Not duplicates, which UC delivers.
        c.net.rule = random_faults(
            {.drop = 0.05, .delay = 0.03, .corrupt = 0.03, .longest_delay = 5us}, seed);
        std::vector<uint32_t> sizes;
        for (uint32_t index = 0; index < kMessages; ++index) {
            c.peer.post_recv(c.peer.memory.sge(index * kSlot, kSlot), index);
        }
        for (uint32_t index = 0; index < kMessages; ++index) {
            const rdmadev_sge data =
                c.own.memory.sge(index * kSlot, sizes.emplace_back(dice.between(0, kSlot)));
            const Remote to = c.peer.memory.remote((kMessages + index) * kSlot);
            c.own.post((dice.chance(0.5) ? wr::send(data) : wr::write(data, to)).imm(index));
            c.net.run_for(Nanos(dice.between(0, 2000)));
        }
        c.net.run_for(1ms);
        EXPECT_EQ(poll_all(c.own.send_cq).size(), kMessages);
        std::set<uint32_t> arrived;
        for (const rdmadev_wc &wc : poll_all(c.peer.recv_cq)) {
            const size_t slot = wc.opcode == RDMADEV_WC_RECV ? wc.wr_id : kMessages + wc.imm_data;
            ASSERT_TRUE(wc.status == RDMADEV_WC_SUCCESS && wc.wr_id == arrived.size() &&
                        arrived.insert(wc.imm_data).second && wc.byte_len == sizes.at(wc.imm_data))
                << wc;
            ASSERT_TRUE(has_pattern(c.peer.memory.bytes(slot * kSlot, wc.byte_len), kOwnSeed,
                                    wc.imm_data * kSlot));
        }
        EXPECT_GT(arrived.size(), kMessages / 2);
        EXPECT_LT(arrived.size(), kMessages);
    }
}

TEST(Ud, SendsOnePacketWithTheKeyAndItsOwnNumber)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Dialogue d({.subnet = subnet, .traffic_class = 0x6a, .hop_limit = 9, .side = kUd.side});
        const Ah ah(d.node.host.worker, d.node.host.pd, path_to(subnet.peer, d.settings));
        uint32_t psn = 0;
        for (const size_t size : {0, 1, 2, 3, 4, 1025, 4096}) {
            d.side.post({d.send(size).to(ah, kPeerQp, 0x7654321),
                         d.send(size).imm(kImmediate).solicited().to(ah, kPeerQp, 0x80000000)});
            const Packet plain{.op = kSendOnly,
                               .psn = psn++,
                               .qkey = 0x7654321,
                               .source_qp = d.side.qp.num(),
                               .payload = pattern(size, kOwnSeed)};
            Packet immediate = plain;
            immediate.op = kSendOnlyImm;
            immediate.psn = psn++;
            immediate.solicited = true;
            immediate.imm = kImmediate;
            immediate.qkey = RDMADEV_DEFAULT_QKEY;
            ASSERT_EQ(d.hear(), (Packets{plain, immediate})) << subnet.name;
            EXPECT_EQ(d.sends(), "0 SUCCESS, 0 SUCCESS");
        }
        d.side.post(d.send(4097).to(ah, kPeerQp));
        EXPECT_EQ(d.sends(), "0 LOC_LEN_ERR");
        EXPECT_EQ(d.heard(), "");
    }
}

TEST(Ud, AReceiveStartsWithTheIpHeaderWhichLeadsBack)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Dialogue d({.subnet = subnet, .side = kUd.side});
        // From anyone, at any PSN, and twice.
        Packet packet = d.addressed(pkt::datagram(13));
        packet.from = subnet.stranger;
        packet.psn = 0x777777;
        packet.tos = 0x68;
        const Bytes frame = encode(packet);
        Bytes expected(frame.begin() + kIpOffset, frame.begin() + Layout(frame).upper);
        expected.insert(expected.begin(), RDMADEV_GRH_SIZE - expected.size(), std::byte{});
        expected.insert(expected.end(), packet.payload.begin(), packet.payload.end());
        for (int copy = 0; copy < 2; ++copy) {
            d.side.post_recv({d.memory.sge(0, 30), d.memory.sge(30, 100)});
            d.deliver(frame);
            const rdmadev_wc wc = d.side.next_recv();
            EXPECT_EQ(std::tuple(wc.flags, wc.src_qp), std::tuple(RDMADEV_WC_GRH, kPeerQp));
            EXPECT_TRUE(std::ranges::equal(d.memory.bytes(0, wc.byte_len), expected));
        }
        rdmadev_path back{};
        check(rdmadev_path_from_grh(d.memory.bytes().data(), &back));
        EXPECT_EQ(to_ip(back.gid), subnet.stranger.ip);
        EXPECT_EQ(back.traffic_class, 0x68);
        EXPECT_EQ(d.heard(), "");
    }
}

TEST(Ud, DropsAWrongKeyAndAMissingHeader)
{
    Dialogue d(kUd);
    d.side.post_recv(d.memory.sge());
    for (const uint32_t bit : {0U, 31U}) {
        Packet packet = pkt::datagram(8);
        packet.qkey ^= 1U << bit;
        d.say(packet);
    }
    EXPECT_EQ(d.node.count("rx_discarded"), 2U);

    Packet immediate = d.addressed(pkt::datagram(0));
    immediate.op = kSendOnlyImm;
    for (const size_t missing : {4, 8, 12}) {
        Bytes frame = encode(immediate);
        frame.resize(frame.size() - missing);
        fit_and_seal(frame);
        d.deliver(frame);
    }
    EXPECT_EQ(d.node.count("rx_malformed"), 3U);
    EXPECT_EQ(d.receives(), "");
    EXPECT_TRUE(d.untouched());
}

/// An RC QP answers an unknown opcode of its own transport, so that case is left out.
TEST(Transports, AQpTakesOnlyItsOwnOpcodes)
{
    struct OpcodeRange {
        rdmadev_qp_type type;
        unsigned first_opcode;
        unsigned last_opcode;
    };
    for (const OpcodeRange &kind :
         {OpcodeRange{RDMADEV_QPT_RC, 0x00, 0x1f}, OpcodeRange{RDMADEV_QPT_UC, 0x20, 0x2b},
          OpcodeRange{RDMADEV_QPT_UD, 0x64, 0x65}}) {
        Dialogue d({.side = {.type = kind.type}});
        d.side.post_recv(d.memory.sge());
        uint64_t sent = 0;
        for (unsigned opcode = 0; opcode < 256; ++opcode) {
            if (opcode < kind.first_opcode || opcode > kind.last_opcode) {
                Packet packet = d.addressed(pkt::write_only(0, d.memory.remote(), 8));
                packet.transport = static_cast<Transport>(opcode & 0xe0U);
                packet.op = static_cast<Op>(opcode & 0x1fU);
                packet.qkey = RDMADEV_DEFAULT_QKEY;
                d.deliver(encode(packet));
                ++sent;
            }
        }
        SCOPED_TRACE(kind.type);
        EXPECT_EQ(d.node.count("rx_no_qp") + d.node.count("rx_malformed") +
                      d.node.count("rx_not_for_us") + d.node.count("rp_cnp_ignored"),
                  sent);
        EXPECT_EQ(d.heard() + d.receives() + d.events(), "");
        EXPECT_TRUE(d.untouched());
        EXPECT_EQ(d.side.state(), RDMADEV_QPS_RTS);
    }
}

TEST(Transports, UnreliableSendsWaitForThePortAndThePool)
{
    for (const Settings &settings : {kUc, kUd}) {
        Dialogue d(settings);
        const Ah ah(d.node.host.worker, d.node.host.pd, path_to(kPeer, settings));
        auto hoard = take_all(d.node.packets);
        for (size_t index = 0; index < 100; ++index) {
            d.side.post(d.send(kMtu, index * kMtu).to(ah, kPeerQp));
        }
        d.net.run_for(1ms);
        hoard.resize(hoard.size() - 5);
        for (int turn = 0; turn < 40; ++turn) {
            d.node.station.tx_budget = 3;
            d.net.run_for(1ms);
        }
        const Packets packets = d.hear();
        ASSERT_EQ(packets.size(), 100U);
        for (uint32_t index = 0; index < packets.size(); ++index) {
            ASSERT_EQ(packets[index].psn, index);
            ASSERT_TRUE(has_pattern(packets[index].payload, kOwnSeed, index * kMtu));
        }
    }
}

} // namespace
} // namespace rdmadev::test
