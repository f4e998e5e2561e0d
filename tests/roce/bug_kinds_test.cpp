// SPDX-License-Identifier: BSD-3-Clause
// Faults that other RDMA stacks have had on the wire, one test for each kind.
#include "negotiation.hpp"

#include <algorithm>
#include <cerrno>

namespace rdmadev::test {
namespace {

/// The ICRC of a frame, and the four bytes that stand for it there, read as little-endian.
uint32_t computed_icrc(const Bytes &frame)
{
    return icrc(std::span(frame).first(frame.size() - kIcrcSize).subspan(kIpOffset));
}

uint32_t stored_icrc(const Bytes &frame)
{
    uint32_t value = 0;
    for (const std::byte byte : std::span(frame).last(kIcrcSize)) {
        value = value >> 8U | std::to_integer<uint32_t>(byte) << 24U;
    }
    return value;
}

Bytes payloads(const std::vector<Packet> &packets)
{
    Bytes all;
    for (const Packet &packet : packets) {
        all.insert(all.end(), packet.payload.begin(), packet.payload.end());
    }
    return all;
}

/// A list of these lengths, scattered over memory, that holds the peer's pattern.
Local scattered(const Buffer &memory, std::initializer_list<size_t> lengths)
{
    Local local;
    size_t total = 0;
    for (const size_t length : lengths) {
        const size_t offset = 8001 - 2000 * local.list.size();
        fill_pattern(memory.bytes(offset, length), kPeerSeed, total);
        local.list.push_back(memory.sge(offset, length));
        total += length;
    }
    return local;
}

TEST(BugKinds, WirePadAndIcrc)
{
    Dialogue d;
    for (uint32_t size = 1; size <= 3; ++size) {
        d.side.post(d.send(size));
        d.hear();
        const Bytes frame = d.net.log.at(d.net.log.size() - 1).bytes;
        EXPECT_EQ(frame.size(), kAfterBthOffset + 4 + kIcrcSize);
        EXPECT_EQ(stored_icrc(frame), computed_icrc(frame));

        d.side.post_recv(d.memory.sge());
        d.say(pkt::data(Op::kSendOnly, size - 1, size));
        EXPECT_EQ(d.side.next_recv().byte_len, size);
        EXPECT_TRUE(d.placed(size));
    }
}

TEST(BugKinds, WireIcrcByteOrder)
{
    Dialogue d;
    const Bytes frame = encode(d.addressed(pkt::write_only(0, {}, 0)));
    Bytes swapped = frame;
    std::reverse(swapped.end() - kIcrcSize, swapped.end());
    d.deliver(swapped);
    EXPECT_EQ(d.node.count("rx_icrc_errors"), swapped == frame ? 0U : 1U);
    d.deliver(frame);
    const Bytes &ack = d.net.log.at(0).bytes;
    EXPECT_EQ(stored_icrc(ack), computed_icrc(ack));
}

TEST(BugKinds, WireShortFrame)
{
    Dialogue d;
    d.side.post_recv(d.memory.sge());
    d.side.post(d.fetch_add());
    d.hear();
    uint64_t frames = 0;
    for (uint8_t op = 0; op <= static_cast<uint8_t>(Op::kSendOnlyInv); ++op) {
        // Its lengths and ICRC are right, but its headers are not all there.
        Bytes frame = encode(d.addressed(pkt::write(Op{op}, 0, d.memory.remote(), 0, 0)));
        for (frame.pop_back(); frame.size() >= kBthOffset + kIcrcSize; frame.pop_back()) {
            fit_and_seal(frame);
            d.deliver(frame);
            ASSERT_EQ(d.node.count("rx_malformed"), ++frames) << +op << " in " << frame.size();
        }
    }
    EXPECT_EQ(d.heard() + d.sends() + d.receives(), "");
    EXPECT_TRUE(d.untouched());
}

TEST(BugKinds, WireFailedAtomic)
{
    for (const bool misaligned : {false, true}) {
        Dialogue d;
        d.say(pkt::fetch_add(0, misaligned ? d.memory.remote(4) : kPeerMemory, 1));
        EXPECT_EQ(d.hear(), std::vector{pkt::ack(0, misaligned ? kNakInvalid : kNakAccess)});
        EXPECT_TRUE(d.untouched());
    }
}

TEST(BugKinds, PsnWrap)
{
    for (const uint32_t psn : {0xfffff0U, 0xfffff8U, 0xffffffU, 0x7ffff8U}) {
        Couple c({.device = ",window=16", .own_psn = psn});
        c.own.post({wr::write(c.own.memory.sge(0, 40 * kMtu), c.peer.memory.remote()),
                    wr::read(c.own.memory.sge(40 * kMtu, 40 * kMtu), c.peer.memory.remote())});
        c.net.rule = first(1, [](const Packet &packet) { return packet.psn == kPsnMask; }, {});
        c.net.settle();
        EXPECT_EQ(c.net.log.size(), 16U);
        c.net.run_for(1s);
        EXPECT_EQ(outcomes(c.own.send_cq), "0 SUCCESS, 0 SUCCESS");
        EXPECT_TRUE(has_pattern(c.own.memory.bytes(40 * kMtu, 40 * kMtu), kOwnSeed));
    }
}

TEST(BugKinds, AckForADuplicate)
{
    Dialogue d;
    const Packet write = pkt::write_only(0, d.memory.remote(), 8);
    EXPECT_EQ(d.reply_to(write), "Ack 0");
    EXPECT_EQ(d.reply_to(pkt::read(1, d.memory.remote(), 8)), "ResponseOnly 1");
    EXPECT_EQ(d.reply_to(write), "Ack 0");
}

TEST(BugKinds, AckJumpsOverARead)
{
    Dialogue d;
    d.side.post({d.write(8).id(1), d.read(8).id(2), d.write(8).id(3)});
    EXPECT_EQ(d.reply_to(pkt::ack(2)), "Read 1, WriteOnly 2");
    EXPECT_EQ(d.sends(), "1 SUCCESS");
    d.say({pkt::data(Op::kResponseOnly, 1, 8), pkt::ack(2)});
    EXPECT_EQ(d.sends(), "2 SUCCESS, 3 SUCCESS");
    EXPECT_TRUE(d.placed(8));
}

TEST(BugKinds, LostAtomicReply)
{
    Couple c;
    c.peer.memory.word() = 100;
    c.net.rule = first(3, &Packet::is_response, {});
    c.own.complete(wr::fetch_add(c.own.memory.sge(0, 8), c.peer.memory.remote(), 5));
    EXPECT_EQ(c.own.memory.word(), 100U);
    EXPECT_EQ(c.peer.memory.word(), 105U);
    EXPECT_EQ(c.peer_node.count("duplicate_request"), 3U);
}

TEST(BugKinds, TransmitRefused)
{
    for (size_t taken = 0; taken < 6; ++taken) {
        Dialogue d;
        d.node.station.tx_budget = taken;
        d.side.post(wr::send(scattered(d.memory, {300, 1, 700, 400})));
        d.net.run_for(1ms);
        d.node.station.tx_budget = Station::kUnlimited;
        const auto packets = d.hear();
        EXPECT_EQ(payloads(packets), pattern(1401, kPeerSeed));
        EXPECT_EQ(summary(packets.at(5)), "SendLast 5");
    }
}

TEST(BugKinds, SpuriousTimeout)
{
    // Something is always unacknowledged, for many times the timeout.
    Couple c({.retry_cnt = 0});
    c.net.latency = kTimeout / 4;
    for (int turn = 0; turn < 200; ++turn) {
        c.own.post(wr::write(c.own.memory.sge(0, 8), c.peer.memory.remote()).unsignaled());
        c.net.run_for(kTimeout / 10);
    }
    c.net.run_for(1s);
    EXPECT_EQ(c.peer_node.count("rx_write_requests"), 200U);
    EXPECT_EQ(c.own_node.count("local_ack_timeout_err"), 0U);
    EXPECT_EQ(c.own_node.count("retransmitted_packets"), 0U);
}

TEST(BugKinds, RnrCount)
{
    struct Case {
        uint8_t rnr_retry;
        unsigned naks_for_each_send;
    };
    for (const auto &[rnr_retry, naks] : {Case{7, 300}, Case{2, 2}}) {
        Dialogue d({.rnr_retry = rnr_retry});
        d.side.post({d.send(8).id(1), d.send(8).id(2)});
        for (uint32_t psn = 0; psn < 2; ++psn) {
            for (unsigned nak = 0; nak < naks; ++nak) {
                d.say(pkt::ack(psn, kRnrNak + 1));
                d.wait_for_frame();
            }
            d.say(pkt::ack(psn));
        }
        EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    }
    EXPECT_THROW(Dialogue({.rnr_retry = 8}), Error);
}

TEST(BugKinds, RnrTimerCode)
{
    constexpr std::array kMicroseconds{
        655360, 10,    20,    30,    40,    60,     80,     120,    160,    240,   320,
        480,    640,   960,   1280,  1920,  2560,   3840,   5120,   7680,   10240, 15360,
        20480,  30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520};
    Dialogue d({.retry_cnt = 0});
    d.side.post(d.send(8));
    uint8_t syndrome = kRnrNak;
    for (const int delay : kMicroseconds) {
        d.say(pkt::ack(0, syndrome++));
        EXPECT_TRUE(is_about(d.wait_for_frame(), delay * 1us));
    }
    EXPECT_LT(kMicroseconds.at(rdmadev_conn_param_default().min_rnr_timer), 1000);
}

TEST(BugKinds, MissingNak)
{
    for (const auto make : {wr::write, wr::read}) {
        Couple c;
        EXPECT_EQ(c.own.run(make(c.own.memory.sge(0, 8), kPeerMemory)).status,
                  RDMADEV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(c.own_node.count("local_ack_timeout_err"), 0U);
    }
}

TEST(BugKinds, FenceScope)
{
    Dialogue d;
    FastReg region(d.node.host.worker, d.node.host.pd, 1);
    const uint32_t key = region.next_key();
    d.side.complete(wr::reg({.region = region, .key = key}, d.memory.sge()));
    d.side.post({d.write(8), d.send(8).fenced(), d.fetch_add(), d.send(8).fenced(),
                 wr::local_inv(key).fenced(), d.write(8)});
    EXPECT_EQ(d.heard(), "WriteOnly 0, SendOnly 1, FetchAdd 2");
    EXPECT_EQ(d.reply_to(pkt::atomic_ack(2, 0)), "SendOnly 3");
    EXPECT_EQ(d.reply_to(pkt::ack(3)), "WriteOnly 4");
}

TEST(BugKinds, FenceReleasedEarly)
{
    Dialogue d;
    d.side.post({d.read(8), d.read(kMtu + 8, 8), d.send(kMtu + 16).fenced()});
    EXPECT_EQ(d.reply_to(pkt::data(Op::kResponseOnly, 0, 8)), "");
    EXPECT_EQ(d.reply_to(pkt::data(Op::kResponseFirst, 1, kMtu, 8)), "");
    d.wait_for_frame();
    EXPECT_EQ(d.heard(), "Read 2");
    d.say(pkt::data(Op::kResponseOnly, 2, 8, kMtu + 8));
    EXPECT_EQ(payloads(d.hear()), pattern(kMtu + 16, kPeerSeed));
}

TEST(BugKinds, GatherLength)
{
    for (const bool copied : {false, true}) {
        Dialogue d({.side = {.cap = {.max_inline_data = 400}}});
        Request write = wr::write(scattered(d.memory, {3, 0, 290, 61}), kPeerMemory);
        d.side.post(copied ? write.inlined() : write);
        const auto packets = d.hear();
        EXPECT_EQ(packets.at(0).length, 354U);
        EXPECT_EQ(payloads(packets), pattern(354, kPeerSeed));
        d.say(pkt::ack(1, kNakSequence));
        EXPECT_EQ(payloads(d.hear()), pattern(354 - kMtu, kPeerSeed, kMtu));
    }
}

TEST(BugKinds, LengthTruncated)
{
    Couple c({.mtu = 4096});
    c.peer.post_recv(c.peer.memory.sge(0, 65536));
    c.own.complete(wr::send(c.own.memory.sge(0, 65536)));
    EXPECT_EQ(c.peer.next_recv().byte_len, 65536U);
    EXPECT_TRUE(has_pattern(c.peer.memory.bytes(), kOwnSeed));
}

TEST(BugKinds, FailureInsideABatch)
{
    Dialogue d;
    const std::array requests{d.send(5).inlined(), d.send(9).inlined(), d.send(4096).inlined(),
                              d.send(1)};
    std::vector<rdmadev_send_wr> batch(requests.size());
    std::ranges::transform(requests, batch.begin(), &Request::wr);
    EXPECT_EQ(d.side.qp.post(batch), 2U);
    const auto packets = d.hear();
    ASSERT_EQ(packets.size(), 2U);
    EXPECT_EQ(packets[0].payload, pattern(5, kOwnSeed));
    EXPECT_EQ(packets[1].payload, pattern(9, kOwnSeed));
}

TEST(BugKinds, StaleSlot)
{
    Dialogue d({.side = {.cap = {.max_send_wr = 2}}});
    const Packet bare{.op = Op::kSendOnly, .ack_req = true};
    for (uint32_t psn = 0; psn < 60; psn += 3) {
        d.side.post({wr::write(scattered(d.memory, {9, 9, 9, 9}), kPeerMemory).imm(7).solicited(),
                     d.send(27).inlined().invalidating(7)});
        d.say(pkt::ack(psn + 1));
        d.hear();
        d.side.post(wr::send({}));
        Packet expected = bare;
        expected.psn = psn + 2;
        ASSERT_EQ(d.hear(), std::vector{expected});
        d.say(pkt::ack(psn + 2));
    }
}

TEST(BugKinds, SqAccounting)
{
    // The peer acknowledges only what asks for it, and no request is signalled.
    Dialogue d({.side = {.cap = {.max_send_wr = 4}}});
    for (int round = 0; round < 5; ++round) {
        for (int slot = 0; slot < 4; ++slot) {
            d.side.post(d.write(8).unsignaled());
        }
        EXPECT_EQ(d.side.try_post(d.write(8)), ENOSPC);
        for (const Packet &packet : d.hear()) {
            if (packet.ack_req) {
                d.say(pkt::ack(packet.psn));
            }
        }
    }
    EXPECT_EQ(d.sends(), "");
}

TEST(BugKinds, FlushCount)
{
    Dialogue d;
    d.side.post({d.write(8).id(1).unsignaled(), d.write(8).id(2).unsignaled(),
                 d.write(8).id(3).unsignaled(), d.write(8).id(4)});
    d.say({pkt::ack(1, kNakAccess), pkt::ack(1, kNakAccess), pkt::ack(3)});
    d.net.run_for(1s);
    EXPECT_EQ(d.sends(), "2 REM_ACCESS_ERR, 3 WR_FLUSH_ERR, 4 WR_FLUSH_ERR");
}

TEST(BugKinds, PostDuringError)
{
    Dialogue d;
    d.side.post(d.write(8).id(1));
    d.hear();
    d.net.inject(encode(d.addressed(pkt::ack(0, kNakAccess))));
    for (uint64_t id = 2; id <= 4; ++id) {
        d.side.post(d.write(8).id(id).unsignaled());
        d.net.poll();
    }
    EXPECT_EQ(d.sends(), "1 REM_ACCESS_ERR, 2 WR_FLUSH_ERR, 3 WR_FLUSH_ERR, 4 WR_FLUSH_ERR");
    EXPECT_EQ(d.heard(), "WriteOnly 1"); // A lone request leaves before the step reads the NAK.
}

TEST(BugKinds, StatusLost)
{
    const std::map<uint8_t, std::string> causes{{kNakInvalid, "0 REM_INV_REQ_ERR"},
                                                {kNakAccess, "0 REM_ACCESS_ERR"},
                                                {kNakOperational, "0 REM_OP_ERR"},
                                                {kRnrNak, "0 RNR_RETRY_EXC_ERR"},
                                                {kNakSequence, "0 RETRY_EXC_ERR"}};
    for (const auto &[syndrome, outcome] : causes) {
        Dialogue d({.rnr_retry = 0});
        d.side.post(d.send(8));
        d.say(pkt::ack(0, syndrome));
        d.net.run_for(1s);
        EXPECT_EQ(d.sends(), outcome);
    }
}

TEST(BugKinds, CqOverrun)
{
    Dialogue d({.side = {.cq_size = 1}});
    for (uint32_t psn = 0; psn < 3; ++psn) {
        d.side.post_recv(d.memory.sge(), psn);
        d.side.post(d.write(8).id(psn));
        d.say(pkt::ack(psn));
        EXPECT_EQ(d.reply_to(pkt::data(Op::kSendOnly, psn, 8)), "Ack " + std::to_string(psn));
    }
    d.net.run_for(1s);
    EXPECT_EQ(d.heard(), "") << "what waits for room in the CQ is not sent again";
    for (const char *outcome : {"0 SUCCESS", "1 SUCCESS", "2 SUCCESS"}) {
        EXPECT_EQ(d.sends(), outcome);
        EXPECT_EQ(d.receives(), outcome);
    }
}

TEST(BugKinds, PacketOutlivesItsQp)
{
    // Some packets are in the port, others wait for it, and a READ is half answered.
    Dialogue d;
    d.node.station.hold = true;
    d.node.station.tx_budget = 4;
    d.side.post(d.write(100 * kMtu));
    d.say(pkt::read(0, d.memory.remote(), 100 * kMtu));
    const Bytes late_ack = encode(d.addressed(pkt::ack(3)));
    d.side.qp.reset();
    ASSERT_EQ(d.node.station.held.size(), 4U);

    d.node.station.held.clear();
    d.node.station.hold = false;
    d.node.station.tx_budget = Station::kUnlimited;
    d.deliver(late_ack);
    d.net.run_for(1s);
    EXPECT_EQ(d.node.count("rx_no_qp"), 1U);
    EXPECT_EQ(d.sends(), "");
}

TEST(BugKinds, CmReject)
{
    const Bytes why = pattern(RDMADEV_MAX_REJECT_DATA, kOwnSeed);
    Negotiation server(Stage::kReqPolled);
    server.reject(why);
    EXPECT_EQ(server.heard(), "REJ 28 of REQ");
    EXPECT_EQ(server.last.get(field::kRemoteId), kPeerId);
    EXPECT_EQ(server.last.get(field::kTransaction), kPeerTransaction);
    EXPECT_EQ(server.last.private_data(), why);

    for (const uint16_t reason : std::initializer_list<uint16_t>{1, 3, 27, 28, 0xfffe}) {
        Negotiation client(Stage::kReqSent);
        client.say(client.refusal(reason, Answers::kReq).set_private_data(why));
        EXPECT_EQ(client.events(), "FAILED REJECTED " + std::to_string(reason));
        EXPECT_EQ(private_data(client.event), why);
    }
}

TEST(BugKinds, CmStaleConnectionInARequest)
{
    for (const Stage stage : {Stage::kServer, Stage::kClient}) {
        Negotiation n(stage);
        if (stage == Stage::kClient) {
            n.listen();
        }
        const Mad reborn = n.message(Cm::kReq).set(field::kLocalId, kPeerId + 1);
        n.say(reborn);
        std::set<std::string> answers;
        for (const Frame &frame : n.hear()) {
            answers.insert(frame.mad->summary());
            EXPECT_EQ(frame.mad->get(field::kRemoteId),
                      frame.mad->kind() == Cm::kDreq ? kPeerId : kPeerId + 1);
        }
        EXPECT_EQ(answers, (std::set<std::string>{"DREQ", "REJ 10 of REQ"}));
        n.say(Cm::kDrep);
        EXPECT_EQ(n.outcome(), "DISCONNECTED STALE; ; ERR");
        EXPECT_EQ(n.node.count("cm_stale_connections"), 1U);
        n.say(Mad(reborn).set(field::kLocalId, kPeerId + 2));
        EXPECT_EQ(n.events(), "REQUEST");
    }
}

TEST(BugKinds, CmStaleConnectionInAReply)
{
    Negotiation n(Stage::kClient);
    Side second(n.node.host);
    second.qp.connect(address_of(kPeer));
    n.hear();
    ++n.peer_id;
    n.say(Cm::kRep);
    EXPECT_EQ(n.events(), "DISCONNECTED STALE, ESTABLISHED");
    EXPECT_EQ(n.side.state(), RDMADEV_QPS_ERR);
    EXPECT_EQ(second.state(), RDMADEV_QPS_RTS);
}

TEST(BugKinds, CmStaleConnectionIsRetriedByTheClient)
{
    Negotiation n(Stage::kReqSent);
    const Nanos start = n.net.now();
    std::set<uint32_t> ids;
    std::string ending;
    // Linux answers an id that it has refused with the same refusal, so each try needs a new one.
    while (ending.empty() && ids.insert(n.own_id).second) {
        n.say(n.refusal(rej::kStale, Answers::kReq));
        n.node.host.await([&] { return !(ending = n.events()).empty() || !n.hear().empty(); });
    }
    EXPECT_EQ(ending, "FAILED REJECTED 10");
    EXPECT_TRUE(is_about(n.net.now() - start, kCmTimeout - kCmTimeout / 16));
    EXPECT_LE(ids.size(), 16U) << "it pauses between tries";
}

TEST(BugKinds, OversizedDatagram)
{
    Dialogue d({.side = {.type = RDMADEV_QPT_UD}});
    d.side.post_recv(d.memory.sge(0, RDMADEV_GRH_SIZE + 8), 1);
    d.say(pkt::datagram(9));
    EXPECT_EQ(d.receives(), "");
    EXPECT_EQ(d.node.count("rx_discarded"), 1U);
    EXPECT_TRUE(d.untouched(RDMADEV_GRH_SIZE + 8));
    d.say(pkt::datagram(8));
    EXPECT_EQ(d.receives(), "1 SUCCESS");
}

} // namespace
} // namespace rdmadev::test
