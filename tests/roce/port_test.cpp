// SPDX-License-Identifier: BSD-3-Clause
// Sharing a port, and living with one that refuses packets or a pool that has none.
#include "scenes.hpp"

#include <rte_mbuf.h>

#include <algorithm>
#include <deque>

namespace rdmadev::test {
namespace {

/// Long enough for no timer to run out while a test holds up the port or the pool.
const Settings kPatient{.timeout = 14};
constexpr size_t kHalf = 32768;

/// Sends half of our memory to the peer, and reads the other half from it.
void start_exchange(Couple &c)
{
    c.own.post({wr::write(c.own.memory.sge(0, kHalf), c.peer.memory.remote()).id(1),
                wr::read(c.own.memory.sge(kHalf, kHalf), c.peer.memory.remote(kHalf)).id(2)});
}

/// A silent peer draws probes, which are the only resends that @p may_probe allows.
void expect_exchanged_without_resending(Couple &c, bool may_probe = false)
{
    c.net.run_for(1ms);
    EXPECT_EQ(outcomes(c.own.send_cq), "1 SUCCESS, 2 SUCCESS");
    EXPECT_TRUE(has_pattern(c.peer.memory.bytes(0, kHalf), kOwnSeed));
    EXPECT_TRUE(has_pattern(c.own.memory.bytes(kHalf), kPeerSeed, kHalf));
    EXPECT_LE(c.own_node.count("retransmitted_packets"),
              may_probe ? 64 * c.own_node.count("tail_probes") : 0);
}

TEST(Port, ThatRefusesBrieflyLosesNothing)
{
    for (const bool requester : {true, false}) {
        Couple c(kPatient);
        Node &node = requester ? c.own_node : c.peer_node;
        node.station.tx_budget = 5;
        start_exchange(c);
        c.net.run_for(20ms);
        EXPECT_TRUE(has_pattern(c.own.memory.bytes(kHalf + 5 * kMtu), kOwnSeed, kHalf + 5 * kMtu));
        node.station.tx_budget = Station::kUnlimited;
        expect_exchanged_without_resending(c, !requester);
        EXPECT_GT(node.count("tx_port_full"), 0U);
        EXPECT_EQ(node.count("tx_port_stalled"), 0U);
    }
}

TEST(Port, ThatIsSlowButMovingIsNotStalled)
{
    Dialogue d({.timeout = 0});
    d.side.post(d.write(10 * kMtu));
    for (int turn = 0; turn < 10; ++turn) {
        d.node.station.tx_budget = 1;
        d.net.run_for(60ms);
    }
    EXPECT_EQ(d.hear().size(), 10U);
    EXPECT_EQ(d.node.count("tx_port_stalled"), 0U);
}

TEST(Port, ThatRefusesForEverEndsInRetryExceededWithEveryBufferBack)
{
    const GuardedPool pool(7);
    Dialogue d(kPatient);
    const PoolRegistration registration(d.node.host.pd, pool, RDMADEV_ACCESS_LOCAL_WRITE);
    d.node.station.tx_budget = 0;
    rte_mbuf *chain = make_chain(pool, {4000, 4000, 4000}).release();
    d.side.post({d.write(200 * kMtu), wr::send(chain)});
    EXPECT_EQ(d.side.next_send().status, RDMADEV_WC_RETRY_EXC_ERR);
    const rdmadev_wc flushed = d.side.next_send();
    EXPECT_EQ(flushed.status, RDMADEV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(Mbuf(flushed.mbuf).get(), chain);

    d.net.run_for(200ms);
    EXPECT_GT(d.node.count("tx_port_stalled"), 0U);
    EXPECT_EQ(d.node.packets.in_use(), 0U);
}

TEST(Port, ThatIsJammedFailsAQpThatNeverGotAPacketOut)
{
    Dialogue d({.timeout = 0});
    d.node.station.tx_budget = 0;
    d.side.post(d.write(200 * kMtu));
    d.net.settle();
    Side late(d.node.host);
    connect_to(late, kPeer, kPeerQp, {});
    late.post(wr::send({}));
    d.net.run_for(1s);
    EXPECT_EQ(outcomes(late.send_cq), "0 RETRY_EXC_ERR");
}

TEST(Port, ThatComesBackAfterAStallCarriesTheRetransmission)
{
    Couple c(kPatient);
    c.own_node.station.tx_budget = 0;
    c.own.post(wr::write(c.own.memory.sge(), c.peer.memory.remote()));
    c.net.run_for(250ms);
    c.own_node.station.tx_budget = Station::kUnlimited;
    EXPECT_EQ(c.own.next_send().status, RDMADEV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(c.peer.memory.bytes(), kOwnSeed));
}

TEST(Port, ThatRefusesHoldsUpNeitherReceivingNorADrain)
{
    Dialogue d(kPatient);
    d.node.station.tx_budget = 0;
    d.side.post(d.write(200 * kMtu, 4096).id(1));
    d.side.post_recv(d.memory.sge());
    d.say(pkt::data(Op::kSendOnly, 0, 8));
    EXPECT_EQ(d.receives(), "0 SUCCESS");
    d.side.qp.drain();
    EXPECT_EQ(d.sends(), "1 WR_FLUSH_ERR");
    EXPECT_TRUE(d.side.qp.drained());
}

TEST(PacketPool, ThatIsEmptyAtEitherEndIsBackPressure)
{
    for (const bool requester : {true, false}) {
        Couple c(kPatient);
        Node &node = requester ? c.own_node : c.peer_node;
        auto hoard = take_all(node.packets);
        start_exchange(c);
        c.net.run_for(20ms);
        EXPECT_EQ(outcomes(c.own.send_cq), "");
        EXPECT_GT(node.count("tx_no_mbuf"), 0U);
        hoard.clear();
        expect_exchanged_without_resending(c);
    }
}

TEST(PacketPool, ThatThePortHoldsIsAskedBack)
{
    Couple c(kPatient);
    c.own_node.station.hold = c.own_node.station.cleans_when_asked = true;
    auto hoard = take_all(c.own_node.packets);
    hoard.pop_back();
    start_exchange(c);
    expect_exchanged_without_resending(c);
    c.own_node.station.held.clear();
}

TEST(PacketPool, ThatIsEmptyDelaysNoOtherQpsRevocation)
{
    Dialogue d;
    Side other(d.node.host);
    connect_to(other, kPeer, kPeerQp + 1, d.settings);
    auto hoard = take_all(d.node.packets);
    d.side.post(d.send(8));
    EXPECT_EQ(d.sends(), "");

    FastReg region(d.node.host.worker, d.node.host.pd, 1);
    const rdmadev_reg_info info{.region = region, .key = region.next_key()};
    const std::array requests{rdmadev_send_wr{.opcode = RDMADEV_WR_REG_MR, .reg = &info},
                              rdmadev_send_wr{.wr_id = 2,
                                              .opcode = RDMADEV_WR_LOCAL_INV,
                                              .flags = RDMADEV_SEND_SIGNALED,
                                              .invalidate_rkey = info.key}};
    ASSERT_EQ(other.qp.post(requests), 2U);
    d.net.settle();
    EXPECT_EQ(outcomes(other.send_cq), "2 SUCCESS");
}

TEST(Port, ATimeoutThatIsSetInSqdAppliesToWhatIsOutstanding)
{
    Dialogue d({.timeout = 0});
    d.side.post(d.send(8));
    EXPECT_EQ(d.heard(), "SendOnly 0");
    d.side.qp.modify({.state = RDMADEV_QPS_SQD}, RDMADEV_QP_STATE);
    d.net.run_for(1s);
    d.side.qp.modify({.timeout = kTimeoutCode}, RDMADEV_QP_TIMEOUT);
    EXPECT_TRUE(is_about(d.wait_for_frame(), kTimeout));
}

TEST(PacketPool, WithOneMbufLeftStillCarriesEverything)
{
    Couple c(kPatient);
    auto own_hoard = take_all(c.own_node.packets);
    auto peer_hoard = take_all(c.peer_node.packets);
    own_hoard.pop_back();
    peer_hoard.pop_back();
    start_exchange(c);
    expect_exchanged_without_resending(c);
}

TEST(PacketPool, ThatIsEmptyLosesNoFrameThatArrivesAsAChain)
{
    Dialogue d;
    auto hoard = take_all(d.node.packets);
    d.node.station.rx_segment = 200;
    d.say(pkt::write_only(0, d.memory.remote(), kMtu));
    hoard.clear();
    EXPECT_EQ(d.heard(), "Ack 0");
    EXPECT_EQ(d.node.count("rx_malformed"), 0U);
}

/// The most frames that went by between two for the same QP, or before its first.
size_t longest_wait(std::span<const Frame> frames, uint32_t dest_qp)
{
    size_t longest = 0;
    size_t waited = 0;
    for (const Frame &frame : frames) {
        if (frame.packet->dest_qp == dest_qp) {
            longest = std::max(longest, std::exchange(waited, 0));
        } else {
            ++waited;
        }
    }
    return longest;
}

TEST(Fairness, BusyQpsTakeTurnsWhetherTheyWriteOrAnswerReads)
{
    constexpr uint32_t kQps = 4;
    constexpr size_t kLongestTurn = 32;
    for (const size_t frames_per_poll : {size_t{3}, Station::kUnlimited}) {
        Dialogue d;
        std::deque<Side> sides;
        for (uint32_t index = 0; index < kQps; ++index) {
            connect_to(sides.emplace_back(d.node.host), kPeer, index, d.settings);
        }
        for (Side &side : sides) {
            Packet read = d.addressed(pkt::read(0, side.memory.remote(), 256 * kMtu));
            read.dest_qp = side.qp.num();
            if (&side == &sides.front()) {
                d.net.inject(encode(read));
            } else {
                side.post(wr::write(side.memory.sge(), kPeerMemory));
            }
        }
        do {
            d.node.station.tx_budget = frames_per_poll;
        } while (d.net.poll());

        ASSERT_EQ(d.net.log.size(), kQps * 256);
        for (uint32_t index = 0; index < kQps; ++index) {
            EXPECT_LE(longest_wait(d.net.log, index), kQps * kLongestTurn) << "QP " << index;
        }
    }
}

TEST(Fairness, AQpsRequestsAndResponsesDoNotStarveEachOther)
{
    Dialogue d;
    d.side.post(d.write(256 * kMtu));
    d.net.inject(encode(d.addressed(pkt::read(0, d.memory.remote(), 256 * kMtu))));
    const auto packets = d.hear();
    ASSERT_EQ(packets.size(), 512U);
    const auto responses =
        std::ranges::count_if(std::span(packets).first(256), &Packet::is_response);
    EXPECT_GE(responses, 64);
    EXPECT_LE(responses, 192);
}

TEST(Fairness, RequestsAndResponsesShareAPortThatHasRoomOnlyNowAndThen)
{
    for (const unsigned period : {1U, 2U, 3U, 4U}) {
        Dialogue d({.device = ",window=1024", .side = {.memory_size = 1024 * kMtu}});
        d.side.post(d.write(1024 * kMtu));
        d.net.inject(encode(d.addressed(pkt::read(0, d.memory.remote(), 1024 * kMtu))));
        for (unsigned poll = 0; poll < 120 * period; ++poll) {
            d.node.station.tx_budget = poll % period == 0 ? 8 : 0;
            d.net.poll();
        }
        const auto responses = std::ranges::count_if(d.hear(), &Packet::is_response);
        EXPECT_GE(responses, 240) << "of 960, with room at one poll in " << period;
        EXPECT_LE(responses, 720) << "of 960, with room at one poll in " << period;
    }
}

TEST(Fairness, AckDoesNotWaitForALongMessage)
{
    Dialogue d;
    d.side.post(d.write(256 * kMtu, 0));
    d.net.inject(encode(d.addressed(pkt::write_only(0, {}, 0))));
    const auto packets = d.hear();
    EXPECT_LE(std::ranges::find(packets, Op::kAck, &Packet::op) - packets.begin(), 32);
}

} // namespace
} // namespace rdmadev::test
