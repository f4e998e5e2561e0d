// SPDX-License-Identifier: BSD-3-Clause
// The connection manager on a network that loses, repeats and misdirects its messages.
#include "negotiation.hpp"

#include <algorithm>

namespace rdmadev::test {
namespace {

using enum Cm;
using enum Stage;

using Edit = std::function<void(Packet &)>;

/// Changes a field of the datagram in a packet, which need not stay valid.
Edit setting(Field field, uint64_t value)
{
    return [field, value](Packet &packet) {
        packet.payload = Mad::in(packet)->set(field, value).packet({}, {}).payload;
    };
}

uint64_t drops(const Node &node)
{
    return node.count("cm_rx_dropped") + node.count("rx_malformed") + node.count("rx_no_qp");
}

TEST(CmStrays, WhatIsNoCmDatagramIsCountedAndDropped)
{
    const std::vector<Edit> edits{
        [](Packet &packet) { packet.qkey ^= 1U; },
        [](Packet &packet) { packet.qkey = RDMADEV_DEFAULT_QKEY; },
        [](Packet &packet) { packet.dest_qp = 0; },
        [](Packet &packet) { packet.dest_qp = 2; },
        [](Packet &packet) { packet.transport = Transport::kRc; },
        [](Packet &packet) { packet.transport = Transport::kUc; },
        [](Packet &packet) { packet.op = Op::kSendFirst; },
        [](Packet &packet) { packet.pkey = 0x8001; },
        [](Packet &packet) { packet.payload.pop_back(); },
        [](Packet &packet) { packet.payload.resize(252); },
        [](Packet &packet) { packet.payload.resize(24); },
        [](Packet &packet) { packet.payload.clear(); },
        setting(field::kBaseVersion, 2),
        setting(field::kClass, 3),
        setting(field::kMethod, 1),
        setting(field::kAttribute, 0x0f),
        setting(field::kAttribute, 0x19), // Load an alternate path.
        setting(field::kAttribute, 0x1010),
    };
    Negotiation n(kListening);
    for (size_t index = 0; index < edits.size(); ++index) {
        Packet packet = n.addressed(n.message(kReq));
        edits[index](packet);
        n.deliver(packet);
        EXPECT_EQ(n.outcome(), "; ; RESET") << "edit " << index;
        EXPECT_EQ(drops(n.node), index + 1);
    }
    n.say(kReq);
    EXPECT_EQ(n.events(), "REQUEST");
}

TEST(CmStrays, ARequestThatMakesNoSenseNeverReachesTheApplication)
{
    const IpHeader header(kReq);

    const std::vector<Edit> edits{
        setting(field::kClassVersion, 1),
        setting(req::kTransport, 1), // UC at a port for RC.
        setting(req::kTransport, 2),
        setting(req::kTransport, 3),
        setting(req::kMtu, 0),
        setting(req::kMtu, 6),
        setting(req::kMtu, 15),

        setting(header.version, 0x10),
        setting(header.ip_version, 0),
        setting(header.ip_version, 6),
        setting({header.destination.start + 96, 32}, kStranger.ip.low),

    };
    for (size_t index = 0; index < edits.size(); ++index) {
        SCOPED_TRACE(index);
        Negotiation n(kListening);
        Packet packet = n.addressed(n.message(kReq));
        edits[index](packet);
        n.deliver(packet);
        EXPECT_EQ(n.events(), "");
        EXPECT_TRUE(n.heard().starts_with("REJ") || drops(n.node) == 1);
    }
}

/// Or any host could have the device send its data to a third.
TEST(CmStrays, ARequestCannotSpeakForAnotherHost)
{
    Negotiation n(kListening);
    n.deliver(n.message(kReq).packet(kStranger, kOwn));
    if (!n.events().empty()) {
        EXPECT_EQ(to_ip(n.event.peer.gid), kStranger.ip);
        n.accept();
        EXPECT_EQ(to_ip(n.side.qp.query().path.gid), kStranger.ip);
    }
    for (const Frame &frame : n.hear()) {
        EXPECT_EQ(frame.packet->to, kStranger);
    }
}

TEST(CmStrays, AMessageWithTheWrongSenderOrIdChangesNothing)
{
    for (const auto &[stage, kind] : {std::pair{kReqSent, kRep},
                                      {kReqSent, kRej},
                                      {kRepSent, kRtu},
                                      {kRepSent, kRej},
                                      {kServer, kDreq},
                                      {kClient, kDreq},
                                      {kClient, kRej},
                                      {kDreqSent, kDrep}}) {
        Negotiation n(stage);
        const Mad good = n.message(kind);
        SCOPED_TRACE(good.summary() + " at stage " + std::to_string(static_cast<int>(stage)));
        const rdmadev_qp_state state = n.side.state();
        n.deliver(good.packet(kStranger, kOwn));
        for (unsigned bit = 0; bit < 32; ++bit) {
            n.say(Mad(good).set(field::kRemoteId, n.own_id ^ 1U << bit));
        }
        if (stage != kReqSent) {
            n.say(Mad(good).set(field::kLocalId, kPeerId + 1));
        }
        if (kind == kDreq) {
            n.say(Mad(good).set(dreq::kRemoteQp, n.side.qp.num() + 1));
        }
        EXPECT_EQ(n.events(), "");
        EXPECT_EQ(n.side.state(), state);
        n.say(good);
        EXPECT_NE(n.events(), "");
    }
}

TEST(CmStrays, TwoHostsMayUseTheSameIdAndQpNumber)
{
    Negotiation n(kServer);
    Mad request = n.message(kReq).set(req::kLocalGid, kStranger.ip).set(req::kGuid, 3);
    n.deliver(request.set_ip_header(kStranger.ip, kClientPort, kOwn.ip).packet(kStranger, kOwn));
    EXPECT_EQ(n.outcome(), "REQUEST; ; RTS");
}

TEST(CmStrays, AnswersGoBackToTheMacThatAsked)
{
    Negotiation n(kListening, {.arp = true});
    const Address through_a_router{kStranger.mac, kPeer.ip};
    n.deliver(n.message(kDreq).packet(through_a_router, kOwn));
    n.deliver(n.message(kReq).packet(through_a_router, kOwn));
    n.events();
    n.accept();
    const auto answers = n.hear();
    ASSERT_EQ(answers.size(), 2U);
    EXPECT_EQ(answers[0].packet->to, through_a_router);
    EXPECT_EQ(answers[1].packet->to, through_a_router);
}

/// Two real devices with three workers each. The listener and each QP are on different ones.
class Meeting {
public:
    explicit Meeting(const Subnet &subnet = kIpv4)
        : client_node(net, subnet.own), server_node(net, subnet.peer),
          client(client_node.add_worker({1, 1})), server(server_node.add_worker({1, 1})),
          listener_(server_node.add_worker({2, 2}))
    {
        client_node.add_worker({2, 2});
        net.latency = 10us;
    }

    /// Connects, passes data both ways and disconnects. Each end's events are in its log.
    void play(bool accepts, bool both_disconnect)
    {
        const Listener listener(listener_.worker, {.port = kService});
        client.qp.connect(address_of(server_node.station.address));
        // Shorter than any timeout, so that only retries can have made up for a fault.
        serve_for(1s, accepts);
        if (accepts) {
            client.complete(wr::write(client.memory.sge(0, 5000), server.memory.remote()));
            server.complete(wr::read(server.memory.sge(0, 5000), client.memory.remote()));
            client.qp.disconnect();
            if (both_disconnect) {
                server.qp.disconnect();
            }
        }
        serve_for(1s, accepts);
        const size_t said = client_log.size() + server_log.size();
        EXPECT_TRUE(net.run_out(3 * kTimewait));
        serve_for(1s, accepts);
        EXPECT_EQ(client_log.size() + server_log.size(), said) << "an event came late";
    }

    Network net;
    Node client_node;
    Node server_node;
    Side client;
    Side server;
    std::string client_log;
    std::string server_log;

private:
    void serve_for(Nanos duration, bool accepts)
    {
        const auto serve = [&] {
            for (const rdmadev_cm_event &event : listener_.cm_events()) {
                append(server_log, summary(event));
                check(accepts ? rdmadev_accept(event.request, server.qp, nullptr)
                              : rdmadev_reject(event.request, server.host.worker, nullptr, 0));
            }
            for (const auto &[side, log] :
                 {std::pair{&client, &client_log}, {&server, &server_log}}) {
                for (const rdmadev_cm_event &event : side->host.cm_events()) {
                    append(*log, summary(event));
                }
            }
            return false;
        };
        net.run_until(serve, duration);
    }

    Host &listener_;
};

void expect_meetings(const std::function<void(Meeting &)> &prepare, const Subnet &subnet = kIpv4)
{
    struct Plot {
        bool accepts;
        bool both_disconnect;
        const char *client;
        const char *server;
    };
    constexpr const char *kLeft = "ESTABLISHED, DISCONNECTED LOCAL";
    for (const Plot &plot : {Plot{true, false, kLeft, "REQUEST, ESTABLISHED, DISCONNECTED PEER"},
                             Plot{true, true, kLeft, "REQUEST, ESTABLISHED, DISCONNECTED LOCAL"},
                             Plot{false, false, "FAILED REJECTED 28", "REQUEST"}}) {
        Meeting meeting(subnet);
        prepare(meeting);
        meeting.play(plot.accepts, plot.both_disconnect);
        EXPECT_EQ(meeting.client_log, plot.client);
        EXPECT_EQ(meeting.server_log, plot.server);
    }
}

TEST(CmNetwork, AnyMessageMayBeLostRepeatedOrLate)
{
    const std::vector<std::pair<Fate, unsigned>> faults{
        {{}, 1}, {{}, 2}, {Fate(2), 99}, {{{}, {.delay = 1500ms}}, 99}, {{{.delay = 100ms}}, 1}};
    for (const Cm kind : {kReq, kRep, kRej, kRtu, kDreq, kDrep}) {
        for (const auto &fault : faults) {
            SCOPED_TRACE(Mad(kind).summary() + ", fault " + std::to_string(&fault - faults.data()));
            const auto matches = [kind](const Packet &packet) {
                const auto mad = Mad::in(packet);
                return mad && mad->kind() == kind;
            };
            expect_meetings(
                [&](Meeting &m) { m.net.rule = first(fault.second, matches, fault.first); });
        }
    }
}

TEST(CmNetwork, MessagesMayArriveAtAnyWorker)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        for (const unsigned stride : {0U, 1U}) {
            for (unsigned queue = 0; queue < 3; ++queue) {
                SCOPED_TRACE(testing::Message() << subnet.name << " " << queue << "+" << stride);
                const auto steer = [stride, next = queue]() mutable {
                    return static_cast<uint16_t>(std::exchange(next, (next + stride) % 3));
                };
                expect_meetings(
                    [&](Meeting &m) {
                        m.client_node.station.steer = m.server_node.station.steer = steer;
                        m.net.rule = [](const Frame &) { return Fate(2); };
                    },
                    subnet);
            }
        }
    }
}

/// A host with a listener, and a QP on another worker, whose number is the same in each life.
struct Life {
    Life(Network &net, const Address &address)
        : node(net, address), listener(node.host.worker, {.port = kService}),
          side(node.add_worker({1, 1}))
    {}

    Node node;
    Listener listener;
    Side side;
};

/// Returns the events that each end had until it was established.
std::string join(Life &client, Side &from, Life &server, Side &onto)
{
    from.qp.connect(address_of(server.node.station.address));
    std::array<std::string, 2> logs;
    from.host.await([&] {
        for (const rdmadev_cm_event &event : server.node.host.cm_events()) {
            onto.qp.accept(event.request);
        }
        for (const size_t end : {0, 1}) {
            for (const rdmadev_cm_event &event :
                 (end == 0 ? client : server).side.host.cm_events()) {
                append(logs.at(end), summary(event));
            }
        }
        return logs[0].ends_with("ESTABLISHED") && logs[1].ends_with("ESTABLISHED");
    });
    from.complete(wr::read(from.memory.sge(), onto.memory.remote()));
    return logs[0] + "; " + logs[1];
}

TEST(CmNetwork, AHostThatDiedWithoutAWordReconnectsInEitherRole)
{
    for (const bool as_client : {true, false}) {
        Network net;
        Life survivor(net, kOwn);
        std::optional<Life> mortal(std::in_place, net, kPeer);
        EXPECT_EQ(join(*mortal, mortal->side, survivor, survivor.side), "ESTABLISHED; ESTABLISHED");
        survivor.side.post_recv(survivor.side.memory.sge());
        mortal->node.station.set_link(false);
        mortal.emplace(net, Address{kStranger.mac, kPeer.ip});

        Side fresh(survivor.side.host);
        if (as_client) {
            EXPECT_EQ(join(*mortal, mortal->side, survivor, fresh),
                      "ESTABLISHED; DISCONNECTED STALE, ESTABLISHED");
        } else {
            EXPECT_EQ(join(survivor, fresh, *mortal, mortal->side),
                      "DISCONNECTED STALE, ESTABLISHED; ESTABLISHED");
        }
        EXPECT_EQ(survivor.side.next_recv().status, RDMADEV_WC_WR_FLUSH_ERR);
    }
}

TEST(CmNetwork, APortThatRefusesOrAnEmptyPoolOnlyDelays)
{
    Negotiation n(kReqPolled);
    auto hoard = take_all(n.node.packets);
    n.accept();
    n.net.run_for(1ms);
    EXPECT_EQ(n.heard(), "");
    n.node.station.tx_budget = 0;
    hoard.clear();
    n.net.run_for(1ms);
    n.node.station.tx_budget = Station::kUnlimited;
    n.net.run_for(1ms);
    EXPECT_EQ(n.heard(), "REP");
}

TEST(CmNetwork, AWorkerThatIsDestroyedStillSaysGoodbye)
{
    Network net;
    Node server(net, kPeer);
    const Listener listener(server.host.worker, {.port = kService});
    Side accepted(server.host);
    {
        Node client(net, kOwn);
        Side side(client.host);
        side.qp.connect(address_of(kPeer));
        accepted.qp.accept(server.host.next_cm_event().request);
        EXPECT_EQ(summary(client.host.next_cm_event()), "ESTABLISHED");
        EXPECT_EQ(summary(server.host.next_cm_event()), "ESTABLISHED");
    }
    EXPECT_EQ(summary(server.host.next_cm_event()), "DISCONNECTED PEER");
}

} // namespace
} // namespace rdmadev::test
