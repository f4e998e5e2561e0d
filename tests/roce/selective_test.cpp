// SPDX-License-Identifier: BSD-3-Clause
// Selective recovery, packet by packet, and probes with any peer.
#include "scenes.hpp"

#include "roce/probes.hpp"

namespace rdmadev::test {
namespace {

using Packets = std::vector<Packet>;
using Psns = std::vector<uint32_t>;

Settings selective(Settings settings = {})
{
    settings.selective_recovery = true;
    return settings;
}

struct Report {
    uint32_t expected;
    Psns held;
    uint16_t probe = 0;
    bool saw_duplicate = false;

    /// Its bitmap starts at a multiple of 64, so that depends on the direction's @p first PSN.
    [[nodiscard]] Packet from(uint32_t first) const
    {
        const uint32_t start = (first + expected) / 64 * 64;
        std::vector<uint64_t> words;
        for (const uint32_t psn : held) {
            const uint32_t bit = first + psn - start;
            words.resize(bit / 64 + 1);
            words.back() |= uint64_t{1} << bit % 64;
        }
        Writer write;
        write((saw_duplicate ? 0x80000000 : 0) | probe, 4);
        for (const uint64_t word : words) {
            write(word, 8);
        }
        return {.op = Op::kReport, .psn = expected, .payload = write.bytes};
    }
};

/// With the device as requester.
std::string reply_to(Dialogue &d, const Report &report)
{
    return d.reply_to(report.from(d.settings.own_psn));
}

Packets reported(const Dialogue &d, const Report &report)
{
    return {report.from(d.settings.peer_psn)};
}

Packet nth_write(const Dialogue &d, uint32_t psn)
{
    Packet packet = pkt::write_only(psn, d.memory.remote(8 * psn), 8);
    packet.payload = pattern(8, kPeerSeed, 8 * psn);
    return packet;
}

Packet nth_response(uint32_t psn)
{
    return pkt::data(Op::kResponseMiddle, psn, kMtu, psn * kMtu);
}

void post_writes(Dialogue &d, uint32_t count)
{
    for (uint32_t id = 0; id < count; ++id) {
        d.side.post(d.write(8).id(id));
    }
    d.hear();
}

TEST(Holding, PlacesNothingBeyondAGapUntilThatIsFilled)
{
    Dialogue d(selective());
    d.say({nth_write(d, 1), nth_write(d, 2), nth_write(d, 4)});
    EXPECT_EQ(d.hear(), reported(d, {0, {1, 2, 4}}));
    EXPECT_TRUE(d.untouched());
    EXPECT_EQ(d.node.packets_in_use() + d.net.rx_pool.in_use(), 0U);

    d.say(nth_write(d, 0));
    EXPECT_EQ(d.hear(), reported(d, {3, {4}}));
    EXPECT_TRUE(d.placed(24));
    EXPECT_EQ(d.reply_to(nth_write(d, 3)), "Ack 4");
    EXPECT_TRUE(d.placed(40));
}

TEST(Holding, CompletesReceivesInOrder)
{
    Dialogue d(selective());
    for (uint64_t id = 0; id < 3; ++id) {
        d.side.post_recv(d.memory.sge(8 * id, 8), id);
    }
    d.say({pkt::data(Op::kSendOnly, 2, 8, 16), pkt::data(Op::kSendOnly, 1, 8, 8)});
    EXPECT_EQ(d.receives(), "");
    d.say(pkt::data(Op::kSendOnly, 0, 8));
    EXPECT_EQ(d.receives(), "0 SUCCESS, 1 SUCCESS, 2 SUCCESS");
    EXPECT_TRUE(d.placed(24));
}

TEST(Holding, AReadStandsForAllItsPsnsAndSeesTheWriteBeforeIt)
{
    Dialogue d(selective());
    d.say(pkt::read(1, d.memory.remote(), 2 * kMtu));
    EXPECT_EQ(d.hear(), reported(d, {0, {1, 2}}));
    d.say(nth_write(d, 0));
    const Packets responses = d.hear();
    ASSERT_GE(responses.size(), 2U);
    EXPECT_EQ(summary(responses[0]), "ResponseFirst 1");
    EXPECT_TRUE(
        std::ranges::equal(std::span(responses[0].payload).first(8), pattern(8, kPeerSeed)));
}

TEST(Holding, SaysNothingOfItsProgressUntilAllThatItHeldIsDone)
{
    Dialogue d(selective());
    const auto add = [&](uint32_t psn) { return pkt::fetch_add(psn, d.memory.remote(), 1); };
    d.say({add(1), add(2)});
    d.hear();
    EXPECT_EQ(d.reply_to(add(0)).find("Report"), std::string::npos);
}

TEST(Holding, ADuplicateAloneDrawsThePlainAck)
{
    Dialogue d(selective());
    EXPECT_EQ(d.reply_to({nth_write(d, 0), nth_write(d, 0)}), "Ack 0");
}

TEST(Holding, ChecksTheKeyWhenThePacketsTurnComes)
{
    Dialogue d(selective());
    Packet forged = nth_write(d, 1);
    forged.rkey ^= 1U;
    d.say(forged);
    d.hear();
    EXPECT_EQ(d.reply_to(nth_write(d, 0)), "NakAccess 1");
    EXPECT_TRUE(d.placed(8));
}

TEST(Holding, SaysThatItSawADuplicateAndWhichProbe)
{
    Dialogue d(selective());
    d.say({nth_write(d, 1), nth_write(d, 1), pkt::probe(2, 7)});
    EXPECT_EQ(d.hear(), reported(d, {0, {1}, 7, true}));
    d.say(nth_write(d, 2));
    EXPECT_EQ(d.hear(), reported(d, {0, {1, 2}, 7}));
}

TEST(Holding, LetsGoOfAGapThatIsNeverFilled)
{
    Dialogue d(selective());
    d.say(nth_write(d, 1));
    d.hear();
    d.net.run_for(1s);
    EXPECT_EQ(d.reply_to(nth_write(d, 0)), "Ack 0");
    EXPECT_TRUE(d.placed(8));
}

TEST(Holding, WhatIsOutOfReachDrawsTheStandardNak)
{
    Dialogue d(selective());
    EXPECT_EQ(d.reply_to(nth_write(d, 2000)), "NakSequence 0");
    EXPECT_EQ(d.node.count("held_drops"), 1U);
}

TEST(Holding, NothingIsKeptBehindAnRnrNak)
{
    Dialogue d(selective());
    EXPECT_EQ(d.reply_to({pkt::data(Op::kSendOnly, 0, 8), nth_write(d, 1)}), "RnrNak 0");
    EXPECT_EQ(d.node.count("held_packets"), 0U);
}

TEST(Holding, ARepairIsAnsweredUnderItsKeyAndOnlyForThePast)
{
    Dialogue d(selective());
    d.say(pkt::read(0, d.memory.remote(), 4 * kMtu));
    d.hear();
    Packet repair = pkt::read(1, d.memory.remote(kMtu), 2 * kMtu);
    repair.op = Op::kRepair;
    d.say(repair);
    const Packets responses = d.hear();
    ASSERT_EQ(responses.size(), 2U);
    EXPECT_EQ(responses[1].psn, 2U);
    EXPECT_EQ(responses[1].payload, pattern(kMtu, kOwnSeed, 2 * kMtu));

    repair.rkey ^= 1U;
    EXPECT_EQ(d.reply_to(repair), "NakAccess 1");
    repair.psn = 4;
    EXPECT_EQ(d.reply_to(repair) + d.events(), "");
}

TEST(Holding, WithoutAgreementItsPacketsAreNeitherSentNorObeyed)
{
    Dialogue d;
    EXPECT_EQ(d.reply_to(nth_write(d, 1)), "NakSequence 0");
    post_writes(d, 1);
    Packet repair = pkt::read(kPsnMask, d.memory.remote(), 8);
    repair.op = Op::kRepair;
    EXPECT_EQ(d.reply_to({pkt::probe(0, 1), repair, Report{1}.from(d.settings.own_psn)}), "");
    EXPECT_EQ(d.sends(), "");
    EXPECT_EQ(d.node.count("rx_malformed"), 3U);
}

TEST(Repair, SendsOnlyWhatIsMissingAndOnlyOnce)
{
    Dialogue d(selective());
    post_writes(d, 10);
    const Report report{1, {2, 4, 5, 6, 7, 8, 9}};
    EXPECT_EQ(reply_to(d, report), "WriteOnly 1, WriteOnly 3, Probe 10");
    EXPECT_EQ(d.sends(), "0 SUCCESS");
    EXPECT_EQ(reply_to(d, report), "");
    d.say(pkt::ack(9));
    EXPECT_TRUE(d.sends().ends_with("8 SUCCESS, 9 SUCCESS"));
    EXPECT_EQ(d.node.count("retransmitted_packets"), 2U);
}

TEST(Repair, APacketFromTheMiddleOfAListIsBuiltAsAtFirst)
{
    Dialogue d(selective());
    const std::vector list{d.memory.sge(0, 300), d.memory.sge(1000, 700), d.memory.sge(5000, 600)};
    d.side.post(wr::write(list, kPeerMemory));
    Packets sent = d.hear();
    d.say(Report{0, {1, 2, 4, 5, 6}}.from(d.settings.own_psn));
    const Packets again = d.hear();
    ASSERT_EQ(again.size(), 3U);
    sent[0].ack_req = sent[3].ack_req = true;
    EXPECT_EQ(again[0], sent[0]);
    EXPECT_EQ(again[1], sent[3]);
}

TEST(Repair, WaitsForAPacketThatMayOnlyHaveBeenOvertaken)
{
    Dialogue d(selective({.device = ",window=8"}));
    post_writes(d, 20);
    EXPECT_EQ(reply_to(d, {0, {1, 2}}), "WriteOnly 8, WriteOnly 9");
    EXPECT_EQ(reply_to(d, {0, {1, 2, 3}}), "WriteOnly 0, WriteOnly 10");
}

TEST(Repair, ANeedlessOneMakesItWaitLonger)
{
    Dialogue d(selective({.device = ",window=8"}));
    post_writes(d, 40);
    EXPECT_TRUE(reply_to(d, {0, {1, 2, 3}}).starts_with("WriteOnly 0"));
    reply_to(d, {.expected = 4, .saw_duplicate = true});
    EXPECT_FALSE(reply_to(d, {4, {5, 6, 7}}).starts_with("WriteOnly 4"));
    EXPECT_TRUE(reply_to(d, {4, {5, 6, 7, 8, 9}}).starts_with("WriteOnly 4"));
}

TEST(Repair, ALostOneShowsInLaterPacketsOrInAProbe)
{
    Dialogue d(selective({.device = ",window=4"}));
    post_writes(d, 7);
    EXPECT_TRUE(reply_to(d, {0, {1, 2, 3}}).starts_with("WriteOnly 0, WriteOnly 4"));
    EXPECT_EQ(reply_to(d, {0, {1, 2, 3, 4, 5, 6}}), "WriteOnly 0, Probe 7");
    EXPECT_EQ(reply_to(d, {0, {1, 2, 3, 4, 5, 6}, 1}), "");
    EXPECT_EQ(reply_to(d, {0, {1, 2, 3, 4, 5, 6}, 2}), "WriteOnly 0, Probe 7");
}

TEST(Repair, StartsOverIfThePeerHasLetGo)
{
    Dialogue d(selective());
    post_writes(d, 4);
    reply_to(d, {0, {1, 2, 3}});
    EXPECT_EQ(reply_to(d, {1}), "WriteOnly 1, WriteOnly 2, WriteOnly 3");
}

TEST(Repair, AsksOnlyForTheMissingResponsesAndPlacesInOrder)
{
    Dialogue d(selective());
    d.side.post({d.read(8 * kMtu).id(1), d.write(8, 8 * kMtu).id(2)});
    d.say(nth_response(0));
    d.hear();
    d.say({nth_response(3), nth_response(4), nth_response(5), nth_response(6), nth_response(7),
           pkt::ack(8)});
    const Packets asked = d.hear();
    ASSERT_EQ(asked.size(), 2U);
    EXPECT_EQ(summary(asked[0]) + ", " + summary(asked[1]), "Repair 1, Probe 9");
    EXPECT_EQ(asked[0].va, kPeerMemory.addr + kMtu);
    EXPECT_EQ(asked[0].length, 2 * kMtu);
    EXPECT_TRUE(d.placed(kMtu));
    EXPECT_EQ(d.sends(), "");

    d.say({nth_response(1), nth_response(2)});
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    EXPECT_TRUE(d.placed(8 * kMtu));
}

TEST(Repair, ALostReadRequestIsSentWholeAndALostAtomicAnswerAskedForAgain)
{
    Dialogue d(selective());
    d.side.post({d.fetch_add(4096), d.read(3 * kMtu), d.write(4 * kMtu)});
    const Packets sent = d.hear();
    d.say(Report{1, {4, 5, 6, 7}}.from(d.settings.own_psn));
    const Packets again = d.hear();
    ASSERT_EQ(again.size(), 3U);
    EXPECT_EQ(again[0], sent[0]);
    EXPECT_EQ(again[1], sent[1]);
}

/// Has the device measure a round trip of 100 us, which takes PSN 0.
void measure_round_trip(Dialogue &d)
{
    post_writes(d, 1);
    d.net.run_for(100us);
    d.say(pkt::ack(0));
    d.sends();
}

TEST(Probe, FindsALostLastPacketAfterTwoRoundTrips)
{
    Dialogue d(selective({.retry_cnt = 0}));
    measure_round_trip(d);
    post_writes(d, 2);
    EXPECT_TRUE(is_about(d.wait_for_frame(), 200us));
    EXPECT_EQ(d.hear(), Packets{pkt::probe(3, 1)});
    EXPECT_EQ(reply_to(d, {.expected = 2, .probe = 1}), "WriteOnly 2, Probe 3");
    d.say(pkt::ack(2));
    EXPECT_EQ(d.sends(), "0 SUCCESS, 1 SUCCESS");
    EXPECT_EQ(d.node.count("local_ack_timeout_err"), 0U);
}

TEST(Probe, FindsALostAnswerToWhatThePeerHeld)
{
    Dialogue d(selective());
    post_writes(d, 4);
    EXPECT_EQ(reply_to(d, {0, {1, 2, 3}}), "WriteOnly 0, Probe 4");
    EXPECT_EQ(d.reply_to(pkt::ack(0)), "");
    EXPECT_LT(d.wait_for_frame(kTimeout), kTimeout);
    EXPECT_EQ(d.heard(), "Probe 4");
    EXPECT_EQ(reply_to(d, {.expected = 4, .probe = 2}), "");
    EXPECT_EQ(d.sends(), "0 SUCCESS, 1 SUCCESS, 2 SUCCESS, 3 SUCCESS");
}

TEST(Probe, FindsALostResponseAfterStartingOver)
{
    Dialogue d(selective({.device = ",window=8", .congestion_control = true}));
    for (int count = 0; count < 4; ++count) {
        d.side.post(d.read(2 * kMtu));
    }
    d.net.run_for(kTimeout + 100us);
    EXPECT_TRUE(d.heard().ends_with("Read 0, Read 2")); // The timeout has halved its window.
    d.wait_for_frame();
    const Packets probe = d.hear();
    ASSERT_EQ(probe.size(), 1U);
    const auto number = static_cast<uint16_t>(Reader(probe[0].payload).number(4));
    EXPECT_TRUE(reply_to(d, {.expected = 8, .probe = number}).starts_with("Repair 0"));
}

TEST(Probe, ASlowPeerCausesNoResend)
{
    Dialogue d(selective());
    measure_round_trip(d);
    post_writes(d, 2);
    d.net.run_for(2ms);
    EXPECT_EQ(d.heard(), "Probe 3, Probe 3, Probe 3");
    EXPECT_EQ(reply_to(d, {.expected = 3, .probe = 3}), "");
    EXPECT_EQ(d.sends(), "0 SUCCESS, 1 SUCCESS");
}

TEST(Probe, AnyOtherPeerGetsTheOldestPacketAndThenTheRest)
{
    Dialogue d;
    measure_round_trip(d);
    post_writes(d, 3);
    EXPECT_TRUE(is_about(d.wait_for_frame(), 200us));
    EXPECT_EQ(d.heard(), "WriteOnly 1");
    EXPECT_EQ(d.reply_to(pkt::ack(1)), "");
    EXPECT_LT(d.wait_for_frame(), 1ms);
    EXPECT_EQ(d.heard(), "WriteOnly 2, WriteOnly 3");
    EXPECT_EQ(d.node.count("local_ack_timeout_err"), 0U);
}

TEST(Probe, ALostOneIsForgottenOnceItIsPassed)
{
    Dialogue d(selective());
    measure_round_trip(d);
    post_writes(d, 1);
    d.wait_for_frame(kTimeout);
    EXPECT_EQ(d.heard(), "Probe 2");
    post_writes(d, 3);
    d.say(pkt::ack(2));
    EXPECT_EQ(reply_to(d, {3, {4}}), "Probe 5") << "it would not ask while one is unanswered";
}

// Without a network, which would take long over so many packets.
TEST(Probe, IsNotTakenForANewOneWhenItsPsnComesRound)
{
    const roce::Psn end{7};
    roce::Probes asked;
    roce::Probes duplicated;
    const uint16_t number = asked.ask(end);
    duplicated.note_duplicate(end);
    for (const uint32_t progress : {1U << 22, 2U << 22, 3U << 22, 4U << 22}) {
        asked.note_progress(end + progress);
        duplicated.note_progress(end + progress);
        EXPECT_FALSE(roce::Probes(asked).take_answer(number)) << progress;
        EXPECT_FALSE(duplicated.found_only_duplicate()) << progress;
    }
}

TEST(Probe, OfARequestWhoseKeyHasGoneFailsNothing)
{
    Dialogue d;
    measure_round_trip(d);
    Buffer source(d.node.host.pd, 8);
    d.side.post(wr::write(source.sge(0, 8), kPeerMemory).id(1));
    EXPECT_EQ(d.heard(), "WriteOnly 1");
    source.mr.reset();
    d.net.run_for(1ms);
    EXPECT_EQ(d.node.count("tail_probes"), 2U);
    EXPECT_EQ(d.heard(), "");
    d.say(pkt::ack(1));
    EXPECT_EQ(d.sends(), "1 SUCCESS");
}

TEST(Probe, NoDuplicatesPileUpBehindAFullTxQueue)
{
    Dialogue d;
    measure_round_trip(d);
    d.node.station.tx_budget = 0;
    post_writes(d, 1);
    d.net.run_for(2ms);
    d.node.station.tx_budget = Station::kUnlimited;
    EXPECT_EQ(d.heard(), "WriteOnly 1");

    d.wait_for_frame(kTimeout);
    EXPECT_EQ(d.heard(), "WriteOnly 1");
    EXPECT_EQ(d.node.count("tail_probes"), 1U);
    EXPECT_EQ(d.node.count("local_ack_timeout_err"), 0U);
}

// Also if the peer answers every probe, and only the data never gets there.
TEST(Probe, TheQpFailsWhenItsTimeoutsSay)
{
    for (const int kind : {0, 1, 2}) {
        Dialogue d({.retry_cnt = 2, .selective_recovery = kind != 0});
        measure_round_trip(d);
        const Nanos start = d.net.now();
        post_writes(d, 1);
        std::string outcome;
        for (uint16_t probes = 0; outcome.empty() && d.net.now() - start < 1s;) {
            d.net.run_for(100us);
            for (const Packet &packet : d.hear()) {
                if (packet.op == Op::kProbe && kind == 2) {
                    d.say(Report{.expected = 1, .probe = ++probes}.from(d.settings.own_psn));
                }
            }
            outcome = d.sends();
        }
        EXPECT_EQ(outcome, "0 RETRY_EXC_ERR");
        EXPECT_TRUE(is_about(d.net.now() - start, 3 * kTimeout)) << kind;
    }
}

} // namespace
} // namespace rdmadev::test
