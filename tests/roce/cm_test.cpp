// SPDX-License-Identifier: BSD-3-Clause
// The connection manager's protocol, against a peer that the test plays.
#include "negotiation.hpp"

#include <algorithm>

namespace rdmadev::test {
namespace {

using enum Cm;
using enum Stage;

struct Reaction {
    Stage stage;
    Cm message;
    const char *outcome;
};

TEST(Cm, ReactsToEachMessageAtEachStage)
{
    constexpr Reaction kReactions[]{
        {kReqSent, kRep, "ESTABLISHED; RTU; RTS"},
        {kReqSent, kRej, "FAILED REJECTED 28; ; INIT"},
        {kReqSent, kMra, "; ; INIT"},
        {kReqSent, kRtu, "; ; INIT"},
        {kReqSent, kDreq, "; DREP; INIT"},
        {kReqSent, kDrep, "; ; INIT"},
        {kReqSent, kSidrRep, "; ; INIT"},
        {kRepUnpolled, kRep, "ESTABLISHED; MRA of REP, RTU; RTS"},
        {kRepUnpolled, kRej, "FAILED REJECTED 28; ; INIT"},
        {kRepUnpolled, kMra, "ESTABLISHED; RTU; RTS"},
        {kRepUnpolled, kDreq, "FAILED PEER; DREP; INIT"},
        {kClient, kRep, "; RTU; RTS"},
        {kClient, kMra, "; ; RTS"},
        {kClient, kRtu, "; ; RTS"},
        {kClient, kDreq, "DISCONNECTED PEER; DREP; ERR"},
        {kClient, kDrep, "; ; RTS"},
        {kListening, kReq, "REQUEST; ; RESET"},
        {kListening, kRep, "; REJ 6 of REP; RESET"},
        {kListening, kRej, "; ; RESET"},
        {kListening, kMra, "; ; RESET"},
        {kListening, kRtu, "; REJ 6 of other; RESET"},
        {kListening, kDreq, "; DREP; RESET"},
        {kListening, kDrep, "; ; RESET"},
        {kListening, kSidrReq, "; SIDR_REP 1; RESET"},
        {kListening, kSidrRep, "; ; RESET"},
        {kReqUnpolled, kReq, "REQUEST; MRA of REQ; RESET"},
        {kReqPolled, kReq, "; MRA of REQ; RESET"},
        {kRefused, kReq, "; REJ 28 of REQ; RESET"},
        {kRepSent, kReq, "; ; RTS"}, // As in Linux, the REP has its own timer.
        {kRepSent, kRtu, "ESTABLISHED; ; RTS"},
        {kRepSent, kRej, "FAILED REJECTED 28; ; ERR"},
        {kRepSent, kMra, "; ; RTS"},
        {kRepSent, kDreq, "ESTABLISHED, DISCONNECTED PEER; DREP; ERR"},
        {kRepSent, kDrep, "; ; RTS"},
        {kRepSent, kRep, "; ; RTS"},
        {kServer, kReq, "; ; RTS"},
        {kServer, kRtu, "; ; RTS"},
        {kServer, kMra, "; ; RTS"},
        {kServer, kDreq, "DISCONNECTED PEER; DREP; ERR"},
        {kServer, kDrep, "; ; RTS"},
        {kDreqSent, kDrep, "DISCONNECTED LOCAL; ; ERR"},
        {kDreqSent, kDreq, "DISCONNECTED LOCAL; DREP; ERR"},
        {kDreqSent, kRej, "DISCONNECTED LOCAL; ; ERR"},
        {kDreqSent, kRtu, "; ; ERR"},
        {kEnded, kDreq, "; DREP; ERR"},
        {kEnded, kDrep, "; ; ERR"},
        {kEnded, kRtu, "; REJ 6 of other; ERR"},
        {kEnded, kRej, "; ; ERR"},
    };
    for (const Reaction &reaction : kReactions) {
        Negotiation n(reaction.stage);
        const Mad message = n.message(reaction.message);
        n.say(message);
        EXPECT_EQ(n.outcome(), reaction.outcome)
            << message.summary() << " at stage " << static_cast<int>(reaction.stage);
    }
}

TEST(Cm, AnswersNameTheMessageThatTheyAnswer)
{
    for (const auto &[stage, kind] : {std::pair{kRepUnpolled, kRep},
                                      {kClient, kRep},
                                      {kClient, kDreq},
                                      {kListening, kRep},
                                      {kListening, kDreq},
                                      {kReqPolled, kReq},
                                      {kRefused, kReq},
                                      {kEnded, kDreq}}) {
        Negotiation n(stage);
        if (kind == kDreq) {
            n.transaction = 0x3132333435363738; // It starts one of its own.
        }
        const Mad question = n.message(kind);
        SCOPED_TRACE(question.summary());
        n.say(question);
        ASSERT_EQ(n.hear().size(), 1U);
        EXPECT_EQ(n.last.get(field::kTransaction), n.transaction);
        EXPECT_EQ(n.last.get(field::kRemoteId), kPeerId);
        if (kind != kReq) {
            EXPECT_EQ(n.last.get(field::kLocalId), n.own_id);
        }
    }
}

TEST(Cm, AnMraAsksForLongerThanAPeersOwnTimeout)
{
    Negotiation n(kReqPolled);
    n.say(kReq);
    ASSERT_EQ(n.heard(), "MRA of REQ");
    EXPECT_GE(n.last.get(mra::kServiceTimeout), n.message(kReq).get(req::kRemoteCmTimeout));
}

/// The limits that each end announces bind the other, and READs in flight cross over.
void expect_takes_the_peers_values(const rdmadev_qp_attr &qp)
{
    EXPECT_EQ(qp.dest_qp_num, kPeerQp);
    EXPECT_EQ(qp.sq_psn, kPeerPsn);
    EXPECT_EQ(qp.max_rd_atomic, 3U);
    EXPECT_EQ(qp.max_dest_rd_atomic, 5U);
}

TEST(Cm, ClientSetsItsQpFromItsReqAndTheRep)
{
    Negotiation n;
    const rdmadev_conn_param conn{.timeout = 12, .retry_cnt = 2, .rnr_retry = 1};
    n.connect({.conn = &conn, .max_rd_atomic = 9, .mtu = 512, .traffic_class = 0x68});
    ASSERT_EQ(n.heard(), "REQ");
    const Mad request = n.last;
    Mad expected = request;
    expected.set(req::kQp, n.side.qp.num()).set(req::kMtu, 2).set(req::kTrafficClass, 0x68);
    expected.set(req::kResponderResources, 9).set(req::kInitiatorDepth, 9);
    expected.set(req::kAckTimeout, 12).set(req::kRetryCount, 2).set(req::kRnrRetryCount, 1);
    EXPECT_EQ(request, expected);

    n.say(kRep);
    EXPECT_EQ(n.side.state(), RDMADEV_QPS_INIT) << "until the event is polled";
    ASSERT_EQ(n.events(), "ESTABLISHED");
    const rdmadev_qp_attr qp = n.side.qp.query();
    expect_takes_the_peers_values(qp);
    EXPECT_EQ(qp.rq_psn, request.get(req::kPsn));
    EXPECT_EQ(qp.path_mtu, 512U);
    EXPECT_EQ(qp.path.traffic_class, 0x68);
}

TEST(Cm, ServerSetsItsQpFromTheReqAndItsRep)
{
    Negotiation n(kListening);
    n.say(n.message(kReq).set(req::kTrafficClass, 0x68).set(req::kFlowLabel, 0x12345));
    n.events();
    n.accept();
    ASSERT_EQ(n.heard(), "REP");
    EXPECT_EQ(n.last.get(rep::kQp), n.side.qp.num());
    EXPECT_EQ(n.last.get(rep::kResponderResources), 5U);
    EXPECT_EQ(n.last.get(rep::kInitiatorDepth), 3U);
    const rdmadev_qp_attr qp = n.side.qp.query();
    expect_takes_the_peers_values(qp);
    EXPECT_EQ(qp.rq_psn, n.last.get(rep::kPsn));
    EXPECT_EQ(qp.path_mtu, 1024U);
    EXPECT_EQ(qp.timeout, 17U);

    EXPECT_EQ(qp.path.traffic_class, 0x68);
    EXPECT_EQ(qp.path.flow_label, 0x12345U);
}

TEST(Cm, ServerCutsTheLargestLimitsToItsOwn)
{
    Negotiation n(kListening);
    n.say(n.message(kReq).set(req::kResponderResources, 255).set(req::kInitiatorDepth, 255));
    n.events();
    n.accept();
    ASSERT_EQ(n.heard(), "REP");
    EXPECT_EQ(n.last.get(rep::kResponderResources), 32U);
    EXPECT_EQ(n.last.get(rep::kInitiatorDepth), 32U);
}

TEST(Cm, TellsThePeerOfAnSrq)
{
    for (const auto &[stage, flag] : {std::pair{kListening, req::kSrq}, {kReqPolled, rep::kSrq}}) {
        Negotiation n(stage);
        const Srq srq(n.node.host.worker, {.pd = n.node.host.pd});
        Side side(n.node.host, {.srq = srq});
        stage == kListening ? side.qp.connect(address_of(kPeer)) : n.accept({}, &side);
        ASSERT_EQ(n.hear().size(), 1U);
        EXPECT_EQ(n.last.get(flag), 1U);
    }
}

TEST(Cm, UcHasItsOwnTransportAndPorts)
{
    Negotiation client(kReqSent, {.side = {.type = RDMADEV_QPT_UC}});
    EXPECT_EQ(client.last.get(req::kTransport), 1U);
    EXPECT_EQ(client.last.get(req::kService), kIbServices + kService);

    Negotiation server(kListening, {.side = {.type = RDMADEV_QPT_UC}});
    server.say(server.message(kReq));
    EXPECT_EQ(server.events(), "REQUEST");
    EXPECT_EQ(server.event.qp_type, RDMADEV_QPT_UC);
}

TEST(Cm, TheFirstPacketStandsInForALostRtu)
{
    for (const rdmadev_qp_type type : {RDMADEV_QPT_RC, RDMADEV_QPT_UC}) {
        Negotiation n(kRepSent, {.side = {.type = type}});
        Packet write = pkt::write_only(n.side.qp.query().rq_psn, n.side.memory.remote(), 8);
        write.transport = type == RDMADEV_QPT_RC ? Transport::kRc : Transport::kUc;
        write.dest_qp = n.side.qp.num();
        write.to = kOwn;
        write.from = kStranger;
        n.deliver(write);
        EXPECT_EQ(n.events(), "");
        write.from = kPeer;
        n.deliver(write);
        EXPECT_EQ(n.events(), "ESTABLISHED");
        EXPECT_TRUE(has_pattern(n.side.memory.bytes(0, 8), kPeerSeed));
        n.net.run_for(2 * kCmTimeout);
        n.say(kRtu);
        EXPECT_EQ(n.outcome(), "; ; RTS");
    }
}

/// Starts something that goes unanswered, and checks each repetition until the device gives up.
void expect_retries(Negotiation &n, Nanos timeout, const std::string &ending,
                    const std::string &last_words)
{
    const Frame original = n.hear().at(0);
    EXPECT_EQ(n.next_event(), ending);
    EXPECT_TRUE(is_about(n.net.now() - original.time, timeout));
    Nanos previous = original.time;
    Nanos interval = timeout / 256;
    uint64_t retries = 0;
    std::string others;
    for (const Frame &frame : n.hear()) {
        if (frame.mad != original.mad) {
            append(others, frame.mad->summary());
            continue;
        }
        EXPECT_TRUE(is_about(frame.time - std::exchange(previous, frame.time), interval));
        interval = std::min(2 * interval, timeout / 8);
        ++retries;
    }
    EXPECT_GE(retries, 11U);
    EXPECT_LE(retries, 15U) << "the most that a REQ can announce";
    EXPECT_EQ(n.node.count("cm_retries"), retries);
    EXPECT_EQ(others, last_words);
    EXPECT_TRUE(n.net.run_out(2 * kTimewait));
    EXPECT_EQ(n.heard(), "");
}

TEST(CmRetries, BackOffUntilTheTimeIsUp)
{
    for (const uint32_t timeout_ms : {4U, 5000U, 3'600'000U}) {
        SCOPED_TRACE(timeout_ms);
        const Nanos timeout = std::chrono::milliseconds(timeout_ms);
        Negotiation client;
        client.connect({.timeout_ms = timeout_ms});
        expect_retries(client, timeout, "FAILED TIMED_OUT", "REJ 4 of other");

        Negotiation server(kReqPolled);
        server.accept({.timeout_ms = timeout_ms});
        expect_retries(server, timeout, "FAILED TIMED_OUT", "REJ 4 of other");

        Negotiation asker;
        asker.lookup({.timeout_ms = timeout_ms});
        expect_retries(asker, timeout, "FAILED TIMED_OUT", "");
    }
    Negotiation leaver(kClient);
    leaver.side.qp.disconnect();
    expect_retries(leaver, kCmTimeout, "DISCONNECTED TIMED_OUT", "");
}

TEST(CmRetries, AnMraSlowsThemButKeepsTheDeadline)
{
    for (const Stage stage : {kReqSent, kRepSent}) {
        Negotiation n(stage);
        const Nanos start = n.net.now();
        const auto acknowledged = [&] {
            n.say(kMra);
            return n.events();
        };
        EXPECT_EQ(acknowledged(), "");
        n.net.run_for(kCmTimeout / 8 - 1ms);
        EXPECT_EQ(n.heard(), "");
        std::string ending;
        while (ending.empty() && n.net.now() < start + 2 * kCmTimeout) {
            n.net.run_for(50ms);
            ending = acknowledged();
        }
        EXPECT_EQ(ending, "FAILED TIMED_OUT");
        EXPECT_TRUE(is_about(n.net.now() - start, kCmTimeout));
    }
}

/// Linux finds the request of a client that gives up by the GUID, since that knows no id yet.
TEST(CmRetries, AClientThatGivesUpNamesItself)
{
    Negotiation n(kReqSent);
    const Mad request = n.last;
    n.next_event();
    n.hear();
    Mad expected = Mad(kRej).copy(request, {field::kTransaction, field::kLocalId});
    expected.set(rej::kReason, rej::kTimedOut).set(rej::kAnswers, 2).set(rej::kInfoLength, 8);
    EXPECT_EQ(n.last, expected.set(rej::kGuid, request.get(req::kGuid)));

    n.say(kRep);
    EXPECT_EQ(n.events(), "");
    EXPECT_EQ(n.hear().at(0).mad->kind(), kRej) << "a late REP is refused";
}

TEST(CmFailure, AClientThatGaveUpIsFoundThoughItNeverLearntTheServersId)
{
    for (const auto &[stage, outcome] :
         {std::pair{kRepSent, "FAILED REJECTED 4; ; ERR"}, {kReqUnpolled, "; ; RESET"}}) {
        Negotiation n(stage);
        n.say(n.refusal(rej::kTimedOut, Answers::kOther).set(field::kRemoteId, 0));
        EXPECT_EQ(n.outcome(), outcome);
    }

    Negotiation n(kReqPolled);
    n.say(n.refusal(rej::kTimedOut, Answers::kOther));
    n.accept();
    EXPECT_EQ(n.outcome(), "FAILED REJECTED 4; ; ERR");
}

TEST(CmFailure, AServerThatNeverGotTheRtuEndsTheClientsConnection)
{
    Negotiation n(kClient);
    n.say(n.refusal(rej::kTimedOut, Answers::kOther));
    EXPECT_EQ(n.outcome(), "DISCONNECTED REJECTED 4; ; ERR");
}

TEST(CmFailure, SaysThatNoNeighbourAnsweredOrThatTheLinkIsDown)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Negotiation n({.subnet = subnet, .arp = true});
        n.connect();
        n.lookup();
        n.net.run_for(kCmTimeout + kCmTimeout / 8);
        EXPECT_EQ(n.outcome(), "FAILED NO_NEIGHBOUR, FAILED NO_NEIGHBOUR; ; INIT");
        n.node.station.set_link(false);
        n.connect();
        EXPECT_EQ(n.next_event(), "FAILED LINK_DOWN");
        EXPECT_TRUE(n.net.run_out(2 * kTimewait));
    }
}

TEST(CmFailure, NobodyListens)
{
    Negotiation client(kReqSent);
    client.say(client.refusal(rej::kInvalidService, Answers::kReq).set(field::kLocalId, 0));
    EXPECT_EQ(client.outcome(), "FAILED NO_LISTENER; ; INIT");

    for (const uint64_t service :
         {kTcpServices + kService + 1, kIbServices + kService, kUdpServices + kService,
          uint64_t{1} << 60U | (kTcpServices + kService)}) {
        Negotiation server(kListening);
        server.say(server.message(kReq).set(req::kService, service));
        EXPECT_EQ(server.outcome(), "; REJ 8 of REQ; RESET") << std::hex << service;
    }
}

TEST(CmFailure, GivingUpTellsThePeer)
{
    struct Case {
        Stage stage;
        const char *event;
        const char *message;
    };
    for (const Case &c :
         {Case{kReqSent, "FAILED LOCAL", "REJ 4 of other"},
          Case{kRepUnpolled, "FAILED LOCAL", "REJ 28 of REP"},
          Case{kRepSent, "FAILED LOCAL", "REJ 28 of REQ"}, Case{kClient, "", "DREQ"},
          Case{kServer, "", "DREQ"}, Case{kEnded, "", ""}}) {
        SCOPED_TRACE(static_cast<int>(c.stage));
        Negotiation disconnected(c.stage);
        disconnected.side.qp.disconnect();
        EXPECT_EQ(disconnected.events(), c.event);
        EXPECT_EQ(disconnected.heard(), c.message);

        Negotiation destroyed(c.stage);
        destroyed.side.qp.reset();
        EXPECT_EQ(destroyed.heard(), c.message);
        EXPECT_TRUE(destroyed.net.run_out(3 * kTimewait));
        EXPECT_EQ(destroyed.events(), "");
    }
}

TEST(CmMtu, AServerNamesTheLargestThatItTakes)
{
    Negotiation n(kListening, {.device = ",mtu=512"});
    n.say(kReq);
    EXPECT_EQ(n.outcome(), "; REJ 26 of REQ; RESET");
    EXPECT_EQ(n.last.get(rej::kInfoLength), 1U);
    EXPECT_EQ(n.last.get(rej::kMtu), 2U);
    ++n.peer_id;
    n.say(n.message(kReq).set(req::kMtu, 2));
    EXPECT_EQ(n.events(), "REQUEST");
}

TEST(CmMtu, AClientFallsToWhatIsNamedOrElseByOneStep)
{
    Negotiation n(kReqSent);
    const auto refuse = [&](uint64_t named) {
        n.say(n.refusal(rej::kInvalidMtu, Answers::kReq)
                  .set(rej::kInfoLength, named == 0 ? 0 : 1)
                  .set(rej::kMtu, named));
        n.net.run_for(kCmTimeout / 200);
        n.hear();
        return n.last.get(req::kMtu);
    };
    EXPECT_EQ(n.last.get(req::kMtu), 5U);
    const Mad late = n.refusal(rej::kInvalidMtu, Answers::kReq);
    EXPECT_EQ(refuse(0), 4U);
    n.say(late);
    EXPECT_EQ(refuse(2), 2U);
    EXPECT_EQ(refuse(5), 1U) << "what was refused is no use";
    EXPECT_EQ(n.events(), "");
    refuse(0);
    EXPECT_EQ(n.events(), "FAILED REJECTED 26");
}

TEST(CmTimewait, ALateReqMakesNoSecondRequest)
{
    for (const Stage stage : {kRefused, kEnded}) {
        Negotiation n(stage);
        n.side.move_to(RDMADEV_QPS_RESET);
        n.net.run_for(kTimewait - 1ms);
        n.say(kReq);
        EXPECT_EQ(n.events(), "");
        EXPECT_EQ(n.node.count("cm_duplicates"), 1U);
        n.net.run_for(2 * kTimewait);
        n.say(kReq);
        EXPECT_EQ(n.events(), "REQUEST") << "ids may be used again in the end";
    }
}

/// Linux repeats a REQ after the response timeout that it names and two packet lifetimes.
TEST(CmTimewait, OutlastsTheClientsOwnRetryInterval)
{
    for (const auto &[response, lifetime] : {std::pair{20, 16}, {21, 17}, {23, 16}}) {
        Negotiation n(kListening);
        const Mad request = n.message(kReq)
                                .set(req::kRemoteCmTimeout, response)
                                .set(req::kAckTimeout, lifetime + 1);
        n.say(request);
        n.events();
        n.reject();
        n.hear();
        n.net.run_for(Nanos(4096LL << response) + 2 * Nanos(4096LL << lifetime));
        n.say(request);
        EXPECT_EQ(n.outcome(), "; REJ 28 of REQ; RESET") << response << " and " << lifetime;
    }
}

TEST(CmTimewait, TheSameQpsReconnectAtOnceAndOldMessagesDoNoHarm)
{
    Negotiation n(kEnded);
    const std::array old{n.message(kReq), n.message(kRtu), n.message(kRej), n.message(kDreq)};
    n.side.move_to(RDMADEV_QPS_RESET);
    ++n.peer_id;
    n.say(kReq);
    ASSERT_EQ(n.events(), "REQUEST");
    n.accept();
    n.hear();
    for (const Mad &message : old) {
        n.say(message);
    }
    EXPECT_EQ(n.events(), "");
    n.say(kRtu);
    EXPECT_EQ(n.events(), "ESTABLISHED");
}

TEST(CmBacklog, ARequestBeyondItIsIgnoredUntilThereIsRoom)
{
    Negotiation n;
    n.listen(kService, 1);
    const Mad second = n.message(kReq).set(field::kLocalId, 7).set(req::kQp, 0x77);
    n.say(kReq);
    n.say(second);
    EXPECT_EQ(n.outcome(), "REQUEST; ; RESET");
    EXPECT_EQ(n.node.count("cm_rx_dropped"), 1U);
    n.say(second);
    EXPECT_EQ(n.events(), "REQUEST");
    EXPECT_EQ(n.event.qp_num, 0x77U);
}

TEST(CmLookup, IsAnsweredAgainButReportedOnce)
{
    for (const bool accepted : {true, false}) {
        Negotiation server({.side = {.type = RDMADEV_QPT_UD}});
        server.side.qp.enable(0x5151);
        server.listen();
        server.say(kSidrReq);
        server.say(kSidrReq);
        EXPECT_EQ(server.outcome(), "REQUEST; ; RTS");
        const Bytes data = pattern(RDMADEV_MAX_LOOKUP_ANSWER_DATA, kOwnSeed);
        accepted ? server.accept(carrying(data)) : server.reject(data);
        EXPECT_EQ(server.heard(), accepted ? "SIDR_REP 0" : "SIDR_REP 2");
        const Mad answer = server.last;
        EXPECT_EQ(answer.private_data(), data);
        EXPECT_EQ(answer.get(sidr_rep::kQkey), accepted ? 0x5151U : 0U);
        server.say(kSidrReq);
        EXPECT_EQ(server.events(), "");
        EXPECT_EQ(server.hear().at(0).mad, answer);
    }
}

TEST(CmLookup, EndsOnceWithWhatTheAnswerSays)
{
    for (const auto &[status, ending] :
         {std::pair{0, "RESOLVED"}, {1, "FAILED NO_LISTENER"}, {2, "FAILED REJECTED 28"}}) {
        Negotiation n;
        n.lookup();
        n.hear();
        n.say(kRep);
        n.say(n.message(kSidrRep).set(sidr_rep::kStatus, status));
        n.say(kSidrRep);
        EXPECT_EQ(n.events(), ending);
    }
}

} // namespace
} // namespace rdmadev::test
