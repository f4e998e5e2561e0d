// SPDX-License-Identifier: BSD-3-Clause
// Each kind of frame that a device takes: in pieces, cut short, damaged, and fed in a burst.
#include "dice.hpp"
#include "icmp.hpp"
#include "negotiation.hpp"

#include <rte_mbuf.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

constexpr size_t kPayload = 13;

struct Kind {
    const char *name;
    const char *counter; ///< Moves by one if the frame is taken.
    /// Makes the next one that would be.
    std::function<Bytes()> make;
    /// Whether a stack that shares the address needs it too.
    bool is_shared = false;
};

/// A device with a QP of each type and a listener. The parameter says whether it is on a VLAN.
class Frames : public testing::TestWithParam<std::tuple<Subnet, bool>> {
protected:
    class Target {
    public:
        explicit Target(const ParamType &param, const std::string &options = "")
            : n({.device = (std::get<1>(param) ? ",vlan=100" : "") + options,
                 .subnet = std::get<0>(param),
                 .tag = std::get<1>(param) ? std::optional(Tag{100, 0}) : std::nullopt,
                 .arp = true}),
              rc_(n.node.host), uc_(n.node.host, {.type = RDMADEV_QPT_UC}),
              ud_(n.node.host, {.type = RDMADEV_QPT_UD})
        {
            n.listen();
            for (Side *side : {&rc_, &uc_, &ud_}) {
                connect_to(*side, hosts_.peer, kPeerQp, {.subnet = hosts_, .arp = true});
            }
            n.net.settle();
        }

        std::vector<Kind> kinds()
        {
            return {
                {"RC", "rx_write_requests", [this] { return write(rc_, Transport::kRc); }},
                {"UC", "rx_write_requests", [this] { return write(uc_, Transport::kUc); }},
                {"UD", "rx_packets", [this] { return datagram(); }},
                {"REQ", "cm_rx_messages", [this] { return mad(Cm::kReq); }},
                {"SIDR_REQ", "cm_rx_messages", [this] { return mad(Cm::kSidrReq); }},
                {"DREQ", "cm_rx_messages", [this] { return mad(Cm::kDreq); }},
                {"ping", "pings_answered",
                 [this] { return tagged(icmp::ping(hosts_.peer, hosts_.own, payload_)); }, true},
                {"question", "arp_replies_sent", [this] { return question(); }, true},
                {"answer", "arp_resolved", [this] { return answer(); }, true},
            };
        }

        /// Whether what the last frame carried is where it belongs, if it has a place.
        [[nodiscard]] bool has_payload() const
        {
            return destination_.empty() || std::ranges::equal(destination_, payload_);
        }

        /// Returns whether the frame was left, which must be untouched then.
        bool leaves(Mbuf mbuf)
        {
            const Bytes before = contents(mbuf.get());
            std::array burst{mbuf.release()};
            const bool left = !n.node.host.worker.feed(burst).empty();
            if (left) {
                EXPECT_EQ(contents(Mbuf(burst[0]).get()), before);
            }
            n.net.settle();
            return left;
        }

        Negotiation n;

    private:
        Bytes tagged(auto message)
        {
            destination_ = {};
            message.tag = n.settings.tag;
            return encode(message);
        }

        Bytes to_qp(Side &side, Transport transport, Packet packet, size_t offset)
        {
            packet.transport = transport;
            packet.dest_qp = side.qp.num();
            packet.from = hosts_.peer;
            packet.to = hosts_.own;
            packet.payload = payload_;
            Bytes frame = tagged(packet);
            destination_ = side.memory.bytes(offset, kPayload);
            std::ranges::fill(destination_, std::byte{});
            return frame;
        }

        Bytes write(Side &side, Transport transport)
        {
            side.move_to(RDMADEV_QPS_RESET);
            connect_to(side, hosts_.peer, kPeerQp, {.peer_psn = 0});
            return to_qp(side, transport, pkt::write_only(0, side.memory.remote(), kPayload), 0);
        }

        Bytes datagram()
        {
            ud_.move_to(RDMADEV_QPS_RESET);
            ud_.qp.enable();
            ud_.post_recv(ud_.memory.sge());
            return to_qp(ud_, Transport::kUd, pkt::datagram(0), RDMADEV_GRH_SIZE);
        }

        Bytes mad(Cm kind)
        {
            ++n.peer_id;
            return tagged(n.addressed(n.message(kind)));
        }

        Bytes question()
        {
            const Ip &own = hosts_.own.ip;
            return own.is_v4() ? tagged(Arp{.sender = hosts_.stranger, .target = {.ip = own}})
                               : tagged(icmp::solicitation(hosts_.stranger, own));
        }

        /// From a peer that has moved once more.
        Bytes answer()
        {
            if (!waiting_) {
                waiting_.emplace(n.node.host.worker, n.node.host.pd,
                                 path_to(hosts_.peer, {.arp = true}));
                n.net.settle();
            }
            ++moving_.mac[4];
            const Address &own = hosts_.own;
            return own.ip.is_v4() ? tagged(Arp{true, moving_, own, own.mac})
                                  : tagged(icmp::advertisement(moving_, own,
                                                               icmp::kSolicited | icmp::kOverride));
        }

        const Subnet &hosts_ = n.settings.subnet;
        const Bytes payload_ = pattern(kPayload, kPeerSeed);
        Address moving_ = hosts_.peer;
        std::span<std::byte> destination_;
        std::optional<Ah> waiting_;
        Side rc_;
        Side uc_;
        Side ud_;
    };

    static void expect_taken(Target &t, const Kind &kind)
    {
        const Bytes frame = kind.make();
        const uint64_t before = t.n.node.count(kind.counter);
        t.n.node.station.take(frame);
        t.n.net.settle();
        ASSERT_EQ(t.n.node.count(kind.counter), before + 1) << kind.name;
        ASSERT_TRUE(t.has_payload()) << kind.name;
    }
};

INSTANTIATE_TEST_SUITE_P(Each, Frames,
                         testing::Combine(testing::Values(kIpv4, kIpv6), testing::Bool()));

TEST_P(Frames, AreTakenAsChainsCutAnywhere)
{
    Target t(GetParam());
    for (const Kind &kind : t.kinds()) {
        const size_t size = kind.make().size();
        // A chain of single bytes would take more mbufs than there are for a CM message.
        for (size_t segment = size > 200 ? 2 : 1; segment <= size; ++segment) {
            t.n.node.station.rx_segment = segment;
            t.n.node.station.strips_tags = segment % 2 == 0;
            ASSERT_NO_FATAL_FAILURE(expect_taken(t, kind)) << "in segments of " << segment;
        }
    }
}

/// The rest of each frame is still in its mbuf, where a missing check of the length would find it.
TEST_P(Frames, AreNotTakenIfCutShortAnywhere)
{
    Target t(GetParam());
    for (const Kind &kind : t.kinds()) {
        const Bytes frame = kind.make();
        const uint64_t before = t.n.node.count(kind.counter);
        for (size_t missing = 1; missing <= frame.size(); ++missing) {
            Mbuf mbuf = to_chain(t.n.net.rx_pool, frame);
            rte_pktmbuf_trim(mbuf.get(), static_cast<uint16_t>(missing));
            t.leaves(std::move(mbuf));
            ASSERT_EQ(t.n.node.count(kind.counter), before) << kind.name << " less " << missing;
        }
        expect_taken(t, kind);
    }
}

Bytes mutated(Bytes frame, Dice &dice)
{
    for (uint32_t edits = dice.between(1, 3); edits > 0; --edits) {
        const uint32_t offset = dice.between(0, frame.size() - 1);
        patch(frame, offset, 1, dice.pick<uint64_t>({0, 1, 0xff, dice.any(), dice.any()}));
    }
    const bool resized = dice.chance(0.2);
    if (resized) {
        frame.resize(dice.between(1, dice.chance(0.9) ? frame.size() + 8 : 6000));
    }
    // Mostly with lengths and checksums that let it reach the code behind them.
    if (dice.chance(0.9)) {
        resized ? fit_and_seal(frame) : seal(frame);
    }
    return frame;
}

/// The network checks what the device sends, the pools check its mbufs, and pages guard its memory.
TEST_P(Frames, DoNoHarmHoweverTheyAreDamaged)
{
    constexpr int kRounds = 400;
    Dice dice(1);
    Target t(GetParam());
    t.n.net.recording = false;
    auto kinds = t.kinds();
    const size_t counted = kinds.size();
    Icmp query = icmp::listener_query(kIpv6.peer, icmp::kAllNodes, {});
    query.tag = t.n.settings.tag;
    kinds.push_back({.make = [&] { return encode(query); }});
    for (int round = 0; round < kRounds; ++round) {
        for (const Kind &kind : kinds) {
            t.n.node.station.rx_segment = dice.chance(0.3) ? dice.between(40, 200) : SIZE_MAX;
            t.n.node.station.take(mutated(kind.make(), dice));
            t.n.net.settle();
        }
        for (const rdmadev_cm_event &event : t.n.node.host.cm_events()) {
            t.n.side.move_to(RDMADEV_QPS_RESET);
            if (event.request != nullptr &&
                rdmadev_accept(event.request, t.n.side.qp, nullptr) != 0) {
                check(rdmadev_reject(event.request, t.n.node.host.worker, nullptr, 0));
            }
        }
        t.n.net.run_for(10ms);
    }
    EXPECT_GT(t.n.node.count("rx_malformed"), 0U);
    EXPECT_GT(t.n.node.count("cm_rx_dropped"), 0U);
    for (const Kind &kind : std::span(kinds).first(counted)) {
        expect_taken(t, kind);
    }
    EXPECT_EQ(t.n.net.rx_pool.in_use() + t.n.node.packets_in_use(), 0U);
}

TEST_P(Frames, AreTakenOutOfABurstUnlessAnotherStackNeedsThem)
{
    for (const bool shared : {false, true}) {
        Target t(GetParam(), shared ? ",ip_shared=yes" : "");
        for (const Kind &kind : t.kinds()) {
            for (const size_t segment : {size_t{9}, SIZE_MAX}) {
                SCOPED_TRACE(testing::Message() << kind.name << " " << shared << " " << segment);
                const Bytes frame = kind.make();
                const uint64_t before = t.n.node.count(kind.counter);
                const bool left = shared && kind.is_shared;
                EXPECT_EQ(t.leaves(to_chain(t.n.net.rx_pool, frame, segment)), left);
                const bool observed = std::string_view(kind.counter) == "arp_resolved";
                EXPECT_EQ(t.n.node.count(kind.counter) - before, !left || observed);

                // The same on another VLAN is the application's.
                Bytes foreign = frame;
                foreign.insert(foreign.begin() + 12, 4, std::byte{});
                patch(foreign, 12, 4, 0x81000009);
                EXPECT_TRUE(t.leaves(to_chain(t.n.net.rx_pool, foreign, segment)));
            }
        }
    }
}

} // namespace
} // namespace rdmadev::test
