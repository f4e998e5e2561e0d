// SPDX-License-Identifier: BSD-3-Clause
// What a host that stalls or sends nonsense can cost a worker, and the worker's other QPs.

#include "bystander.hpp"
#include "icmp.hpp"
#include "negotiation.hpp"
#include "support/log_capture.hpp"

#include <malloc.h>
#include <rte_log.h>

#include <deque>

#ifdef __SANITIZE_ADDRESS__
extern "C" size_t __sanitizer_get_current_allocated_bytes(); // NOLINT(*-identifier-naming)
#endif

namespace rdmadev::test {
namespace {

/// The most that a step takes from the port.
constexpr uint32_t kFloodBurst = 128;

/// The scripted port keeps a worker's queues there too.
ptrdiff_t heap_in_use()
{
#ifdef __SANITIZE_ADDRESS__
    return static_cast<ptrdiff_t>(__sanitizer_get_current_allocated_bytes());
#else
    const struct mallinfo2 heap = mallinfo2(); // NOLINT(concurrency-mt-unsafe)
    return static_cast<ptrdiff_t>(heap.uordblks + heap.hblkhd);
#endif
}

/// A worker with a bystander, a listener that nobody polls, and QPs whose peer is the stranger.
struct Siege : Bystander {
    static constexpr uint32_t kVictims = 16;

    explicit Siege(const Settings &chosen) : Bystander(chosen)
    {
        for (uint32_t count = 0; count < kVictims; ++count) {
            connect_to(victims.emplace_back(node.host), stranger, kPeerQp, settings);
        }
        net.rule = [this](const Frame &frame) {
            ++(frame.packet && frame.packet->to == settings.subnet.peer ? sent_to_peer
                                                                        : sent_to_others);
            return Fate();
        };
        net.settle();
    }

    /// The stranger's packets take the victims in turn.
    [[nodiscard]] const Side &victim(uint32_t number) const { return victims[number % kVictims]; }

    [[nodiscard]] Bytes from_stranger(uint32_t number, const Packet &relative) const
    {
        Packet packet = addressed(relative);
        packet.from = stranger;
        packet.dest_qp = victim(number).qp.num();
        return encode(packet);
    }

    [[nodiscard]] Bytes from_manager(const Mad &mad) const
    {
        return encode(mad.packet(stranger, own));
    }

    [[nodiscard]] Mad request(uint32_t id) const
    {
        Mad mad(Cm::kReq);
        mad.set(field::kLocalId, id + 1).set(req::kQp, id).set(req::kMtu, 1);
        mad.set(req::kService, kTcpServices + kService);
        return mad.set_ip_header(stranger.ip, kClientPort, own.ip);
    }

    /// A different host for each number.
    [[nodiscard]] Address one_of_many(uint32_t number) const
    {
        return {stranger.mac, {stranger.ip.high, stranger.ip.low + 256 * (number + 1)}};
    }

    [[nodiscard]] Bytes question(uint32_t number) const
    {
        return own.ip.is_v4() ? encode(Arp{.sender = one_of_many(number), .target = {{}, own.ip}})
                              : encode(icmp::solicitation(one_of_many(number), own.ip));
    }

    void step() { node.host.worker.poll(); }

    const Address &own = settings.subnet.own;
    const Address &stranger = settings.subnet.stranger;
    Listener listener{node.host.worker, {.port = kService, .backlog = kFloodBurst}};
    std::deque<Side> victims;
    uint32_t sent_to_peer = 0;
    uint32_t sent_to_others = 0;
};

struct Flood {
    const char *name;
    /// The counter that shows it to be what its name says.
    const char *counter;
    Bytes (*frame)(const Siege &siege, uint32_t number);
    Subnet subnet = kIpv4;
};

void PrintTo(const Flood &flood, std::ostream *out)
{
    *out << flood.name;
}

/// Which of its victim's packets this is.
constexpr uint32_t nth(uint32_t number)
{
    return number / Siege::kVictims;
}

Bytes read_request(const Siege &s, uint32_t number)
{
    return s.from_stranger(number, pkt::read(0, s.victim(number).memory.remote(), 16 * kMtu));
}

Bytes after_a_gap(const Siege &s, uint32_t number)
{
    return s.from_stranger(number, pkt::data(Op::kSendMiddle, 1 + nth(number) % 32, kMtu));
}

Bytes stray_disconnection(const Siege &s, uint32_t number)
{
    return s.from_manager(Mad(Cm::kDreq).set(field::kRemoteId, number + 1));
}

const Flood kFloods[]{
    {"Malformed", "rx_malformed",
     [](const Siege &s, uint32_t n) {
         Bytes frame = s.from_stranger(n, pkt::write_only(0, {}, 0));
         frame.resize(frame.size() - 4 * (1 + n % 8));
         fit_and_seal(frame);
         return frame;
     }},
    {"Corrupt", "rx_icrc_errors",
     [](const Siege &s, uint32_t n) {
         Bytes frame = s.from_stranger(n, pkt::data(Op::kSendOnly, 0, 8));
         frame.back() ^= std::byte{1};
         return frame;
     }},
    {"RefusedWrites", "resp_remote_access_errors",
     [](const Siege &s, uint32_t n) { return s.from_stranger(n, pkt::write_only(0, {}, 8)); }},
    {"SendsWithNoReceive", "out_of_buffer",
     [](const Siege &s, uint32_t n) { return s.from_stranger(n, pkt::data(Op::kSendOnly, 0, 8)); }},
    {"PacketsAfterAGap", "held_packets", after_a_gap},
    {"RepeatedReads", "duplicate_request", read_request},
    {"ReadsAmongOldPackets", "duplicate_request",
     [](const Siege &s, uint32_t n) {
         return nth(n) % 2 == 0 ? read_request(s, n)
                                : s.from_stranger(n, pkt::data(Op::kSendOnly, -1, 8));
     }},
    {"UnaskedNaks", "rx_packets",
     [](const Siege &s, uint32_t n) { return s.from_stranger(n, pkt::ack(n, kNakSequence)); }},
    {"Probes", "rx_packets",
     [](const Siege &s, uint32_t n) {
         return s.from_stranger(n, pkt::probe(0, static_cast<uint16_t>(n)));
     }},
    {"Reports", "rx_packets",
     [](const Siege &s, uint32_t n) {
         return s.from_stranger(n, {.op = Op::kReport, .payload = pattern(4 + 256, n)});
     }},
    {"RepairsOfReads", "duplicate_request",
     [](const Siege &s, uint32_t n) {
         const Remote from = s.victim(n).memory.remote();
         return s.from_stranger(n, pkt::write(Op::kRepair, -100 - nth(n), from, 16 * kMtu, 0));
     }},
    {"CongestionNotices", "rp_cnp_handled",
     [](const Siege &s, uint32_t n) { return s.from_stranger(n, pkt::cnp()); }},
    {"MarkedPackets", "np_ecn_marked_roce_packets",
     [](const Siege &s, uint32_t n) {
         Packet packet = pkt::write_only(nth(n), s.victim(n).memory.remote(), 8);
         packet.tos = 3;
         return s.from_stranger(n, packet);
     }},
    {"Requests", "cm_rx_dropped",
     [](const Siege &s, uint32_t n) { return s.from_manager(s.request(n)); }},
    {"RepeatedRequests", "cm_duplicates",
     [](const Siege &s, uint32_t) { return s.from_manager(s.request(0)); }},
    {"StrayDisconnections", "cm_rx_dropped", stray_disconnection},
    {"Arp", "arp_replies_sent", [](const Siege &s, uint32_t n) { return s.question(n); }},
    {"Solicitations", "arp_replies_sent", [](const Siege &s, uint32_t n) { return s.question(n); },
     kIpv6},
    {"Pings", "pings_answered",
     [](const Siege &s, uint32_t n) { return encode(icmp::ping(s.one_of_many(n), s.own, {})); }},
};

class Floods : public testing::TestWithParam<Flood> {
protected:
    void queue_burst(Siege &siege)
    {
        for (uint32_t count = 0; count < kFloodBurst; ++count) {
            siege.node.station.take(GetParam().frame(siege, frames_++));
        }
    }

private:
    uint32_t frames_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, Floods, testing::ValuesIn(kFloods), testing::PrintToStringParamName());

TEST_P(Floods, CostLittleAndLeaveAnotherQpWorking)
{
    constexpr uint32_t kRounds = 4;
    constexpr uint32_t kFramesPerStep = 512;
    Siege siege(
        {.congestion_control = true, .subnet = GetParam().subnet, .selective_recovery = true});
    const LogCapture log;
    const auto flood = [&] {
        for (uint32_t round = 0; round < kRounds; ++round) {
            queue_burst(siege);
            queue_burst(siege);
            const uint64_t received = siege.node.count("port_rcv_packets");
            siege.sent_to_others = 0;
            siege.step();
            EXPECT_LE(siege.node.count("port_rcv_packets") - received, kFloodBurst);
            EXPECT_LE(siege.sent_to_others, kFramesPerStep);
            siege.net.settle();
            EXPECT_EQ(siege.net.rx_pool.in_use() + siege.node.packets_in_use(), 0U);
            siege.expect_to_work();
        }
        return heap_in_use();
    };
    const ptrdiff_t after_first_half = flood();
    EXPECT_LT(flood() - after_first_half, kRounds * 2 * kFloodBurst * 16) << "it keeps growing";
    EXPECT_NE(siege.node.count(GetParam().counter), 0U);
    // A QP fails but once.
    EXPECT_LE(std::ranges::count(log.text(RTE_LOG_INFO), '\n'), Siege::kVictims);
}

TEST_P(Floods, LeaveAnotherQpItsShareOfASlowPort)
{
    constexpr uint32_t kPackets = 160;
    constexpr uint32_t kRoomPerStep = 64;
    Siege siege({.subnet = GetParam().subnet, .selective_recovery = true});
    siege.side.post(siege.write(kPackets * kMtu));
    for (uint32_t steps = 0; steps < 48 && siege.sent_to_peer < kPackets; ++steps) {
        queue_burst(siege);
        siege.node.station.tx_budget = kRoomPerStep;
        siege.step();
    }
    EXPECT_EQ(siege.sent_to_peer, kPackets);
}

TEST(GapFlood, OfOneQpAfterAnotherLeavesRoomToHoldAnothersPackets)
{
    Siege siege({.selective_recovery = true});
    const ptrdiff_t heap = heap_in_use();
    for (uint32_t number = 0; number < Siege::kVictims; ++number) {
        const uint64_t refused = siege.node.count("held_drops");
        for (uint32_t psn = 1; siege.node.count("held_drops") == refused; siege.step()) {
            ASSERT_LT(psn, 8192U) << "there is no limit";
            for (const uint32_t end = psn + kFloodBurst; psn < end; ++psn) {
                siege.node.station.take(
                    siege.from_stranger(number, pkt::data(Op::kSendOnly, psn, 0)));
            }
        }
    }
    EXPECT_LT(heap_in_use() - heap, 20 << 20);
    EXPECT_EQ(siege.net.rx_pool.in_use(), 0U);
    siege.expect_to_work();
}

TEST(ManagerFlood, ItsAnswersAreBoundedAndLetTheDevicesOwnRequestOut)
{
    constexpr uint32_t kMaxAnswers = 32'768;
    Siege siege({.device = knowing(kPeer)});
    const Bytes stray = stray_disconnection(siege, 0);
    const auto flood = [&](uint32_t frames) {
        for (uint32_t count = 1; count <= frames; ++count) {
            siege.node.station.take(stray);
            if (count % kFloodBurst == 0) {
                siege.step();
            }
        }
    };
    flood(2 * kFloodBurst);
    Side client(siege.node.host);
    client.qp.connect(address_of(kPeer));
    flood(8 * kFloodBurst);
    EXPECT_EQ(siege.sent_to_peer, 1U);

    siege.node.station.tx_budget = 0;
    flood(kMaxAnswers);
    const ptrdiff_t when_full = heap_in_use();
    flood(8 * kFloodBurst);
    EXPECT_LT(heap_in_use() - when_full, 4096);
    siege.node.station.set_link(false);
}

TEST(ArpFlood, LeavesRoomForTheMessagesOfAWorkerThatIsBehind)
{
    Siege siege({});
    Host &behind = siege.node.add_worker({1, 1});
    const Listener listener(behind.worker, {.port = kService + 1});
    const Bytes question = siege.question(0);
    siege.node.station.tx_budget = 0;
    for (uint32_t count = 0; count < 32'768; ++count) {
        siege.node.station.take(question);
        if (count % kFloodBurst == 0) {
            siege.step();
        }
    }
    siege.node.station.take(
        siege.from_manager(siege.request(0).set(req::kService, kTcpServices + kService + 1)));
    siege.step();
    siege.step();
    EXPECT_EQ(behind.worker.poll(), 256U) << "letters in a step";
    siege.net.settle();
    EXPECT_EQ(behind.cm_events().size(), 1U);
}

TEST(HubFlood, RefusedClientsCostOneLineOfTheLog)
{
    const GuardedPool pool(15);
    Siege siege({});
    siege.listener.reset();
    Hub hub(siege.node.host.worker, {.pool = pool});
    hub.listen(kService);
    const std::string_view greeting("rdmachan\1");
    const auto bytes = std::as_bytes(std::span(greeting));
    const LogCapture log;
    for (uint32_t id = 0; id < 64; ++id) {
        const Mad request = siege.request(id).set_private_data({bytes.begin(), bytes.end()});
        // There is no way back to it.
        siege.node.station.take(encode(request.packet({kStranger.mac, kIpv4.beyond}, kOwn)));
        hub.poll();
    }
    siege.net.settle();
    EXPECT_EQ(siege.sent_to_others, 64U);
    const std::string warnings = log.text(RTE_LOG_WARNING);
    EXPECT_TRUE(warnings.starts_with("rdmadev: a client was refused")) << warnings;
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
}

TEST(StalledPeer, ThatIsWaitedForForEverCostsFewFramesAndNoMbufs)
{
    Siege siege({.congestion_control = true, .timeout = 0, .selective_recovery = true});
    for (uint32_t number = 0; number < Siege::kVictims; ++number) {
        Side &victim = siege.victims[number];
        victim.post_recv(victim.memory.sge());
        // One round trip, so that it has been measured. Then both directions stop in mid-message.
        victim.post(wr::write(victim.memory.sge(0, 8), kPeerMemory));
        siege.net.run_for(10us);
        siege.deliver(siege.from_stranger(number, pkt::ack(0)));
        victim.post({wr::read(victim.memory.sge(0, 1024), kPeerMemory),
                     wr::write(victim.memory.sge(0, 1024), kPeerMemory)});
        siege.deliver(siege.from_stranger(number, pkt::data(Op::kSendFirst, 0, kMtu)));
        siege.deliver(siege.from_stranger(number, pkt::data(Op::kSendMiddle, 2, kMtu)));
    }
    siege.net.run_for(1min);
    const ptrdiff_t heap = heap_in_use();
    siege.sent_to_others = 0;
    siege.net.run_for(1min);
    EXPECT_LE(siege.sent_to_others, 60 * Siege::kVictims);
    EXPECT_LE(heap_in_use(), heap);
    EXPECT_EQ(siege.net.rx_pool.in_use() + siege.node.packets_in_use(), 0U);
    siege.expect_to_work();
}

} // namespace
} // namespace rdmadev::test
