// SPDX-License-Identifier: BSD-3-Clause
// What a requester sends, and when, and what it makes of each kind of answer.
#include "scenes.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

using Packets = std::vector<Packet>;

TEST(Requester, OneAckCompletesAllThatItCovers)
{
    Dialogue d;
    d.side.post({d.write(8).id(1), d.send(8).id(2), d.write(2 * kMtu).id(3)});
    EXPECT_EQ(d.heard(), "WriteOnly 0, SendOnly 1, WriteFirst 2, WriteLast 3");
    EXPECT_EQ(d.sends(), "");
    d.say(pkt::ack(2));
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    d.say(pkt::ack(3));
    EXPECT_EQ(d.sends(), "3 SUCCESS");
}

TEST(Requester, KeepsToItsWindow)
{
    Dialogue d({.device = ",window=16"});
    d.side.post(d.write(100 * kMtu));
    const Packets sent = d.hear();
    ASSERT_EQ(sent.size(), 16U);
    EXPECT_TRUE(std::ranges::any_of(sent, &Packet::ack_req));
    EXPECT_EQ(d.reply_to(pkt::ack(2)), "WriteMiddle 16, WriteMiddle 17, WriteMiddle 18");
}

TEST(Requester, AsksForAcksOftenEnoughForAnyWindow)
{
    for (const int window : {1, 2, 3, 7, 64, 65}) {
        Couple c({.device = ",window=" + std::to_string(window)});
        c.own.complete(wr::write(c.own.memory.sge(0, 40000), c.peer.memory.remote()));
        c.own.complete(wr::read(c.own.memory.sge(40000, 20000), c.peer.memory.remote(40000)));
        EXPECT_TRUE(has_pattern(c.peer.memory.bytes(0, 40000), kOwnSeed));
        EXPECT_TRUE(has_pattern(c.own.memory.bytes(40000, 20000), kPeerSeed, 40000));
        EXPECT_EQ(c.own_node.count("local_ack_timeout_err"), 0U) << "window " << window;
    }
}

TEST(Requester, KeepsToMaxRdAtomic)
{
    Dialogue d({.rd_atomic = 2});
    d.side.post({d.read(2 * kMtu), d.fetch_add(), d.write(8), d.read(8), d.write(8)});
    EXPECT_EQ(d.heard(), "Read 0, FetchAdd 2, WriteOnly 3");
    EXPECT_EQ(d.reply_to(pkt::data(Op::kResponseFirst, 0, kMtu)), "");
    EXPECT_EQ(d.reply_to(pkt::data(Op::kResponseLast, 1, kMtu)), "Read 4, WriteOnly 5");
}

TEST(Requester, EachPartOfALongReadCountsAgainstMaxRdAtomic)
{
    Dialogue d({.rd_atomic = 1});
    d.side.post(d.read(65 * kMtu));
    EXPECT_EQ(d.heard(), "Read 0");
    for (uint32_t psn = 0; psn < 63; ++psn) {
        const Op op = psn == 0 ? Op::kResponseFirst : Op::kResponseMiddle;
        ASSERT_EQ(d.reply_to(pkt::data(op, psn, kMtu, psn * kMtu)), "");
    }
    EXPECT_EQ(d.reply_to(pkt::data(Op::kResponseLast, 63, kMtu, 63 * kMtu)), "Read 64");
    EXPECT_EQ(d.sends(), "");
    d.say(pkt::data(Op::kResponseOnly, 64, kMtu, 64 * kMtu));
    EXPECT_EQ(d.sends(), "0 SUCCESS");
    EXPECT_TRUE(d.placed(65 * kMtu));
}

TEST(Requester, SequenceNakAcknowledgesWhatCameBeforeAndResendsTheRest)
{
    Dialogue d;
    const Local uneven{d.memory.sge(0, 100), d.memory.sge(1000, 301), d.memory.sge(5000, 499)};
    d.side.post({d.send(8).id(1), wr::write(uneven, kPeerMemory).id(2), d.send(8).id(3)});
    const Packets sent = d.hear();
    ASSERT_EQ(sent.size(), 6U);
    d.say(pkt::ack(3, kNakSequence));
    EXPECT_EQ(d.hear(), Packets(sent.begin() + 3, sent.end()));
    EXPECT_EQ(d.sends(), "1 SUCCESS");
    EXPECT_EQ(d.node.count("packet_seq_err"), 1U);
    EXPECT_EQ(d.node.count("retransmitted_packets"), 3U);
}

TEST(Requester, SequenceNaksWithoutProgressResendOnlySoOftenAndFailNothing)
{
    Dialogue d({.retry_cnt = 3});
    d.side.post(d.write(8));
    unsigned resends = 0;
    for (int nak = 0; nak < 20; ++nak) {
        resends += d.reply_to(pkt::ack(0, kNakSequence)) == "WriteOnly 0" ? 1 : 0;
    }
    EXPECT_EQ(resends, 3U);
    d.say(pkt::ack(0));
    EXPECT_EQ(d.sends(), "0 SUCCESS");
}

TEST(Requester, FatalNakInsideAMessageFailsThatMessage)
{
    Dialogue d;
    d.side.post({d.write(8).id(1), d.send(3 * kMtu).id(2), d.write(8).id(3)});
    EXPECT_EQ(d.reply_to(pkt::ack(2, kNakInvalid)), "");
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 REM_INV_REQ_ERR, 3 WR_FLUSH_ERR");
    d.net.run_for(1s);
    EXPECT_EQ(d.heard(), "");
}

TEST(Requester, NoNakCompletesAnUnansweredRead)
{
    for (const uint8_t syndrome : {kNakSequence, kNakAccess, uint8_t{kRnrNak + 1}}) {
        Dialogue d;
        d.side.post({d.read(8).id(1), d.send(8).id(2)});
        d.say(pkt::ack(1, syndrome));
        d.net.run_for(1s);
        const auto wc = poll_all(d.side.send_cq);
        ASSERT_EQ(wc.size(), 2U);
        EXPECT_NE(wc[0].status, RDMADEV_WC_SUCCESS);
        EXPECT_NE(wc[0].status, RDMADEV_WC_REM_ACCESS_ERR) << "that NAK was for the SEND";
        EXPECT_NE(wc[1].status, RDMADEV_WC_SUCCESS);
    }
}

TEST(Requester, ResponseAcknowledgesEarlierRequests)
{
    Dialogue d;
    d.side.post({d.write(8).id(1), d.read(8).id(2), d.send(8).id(3), d.fetch_add(8).id(4)});
    d.say(pkt::data(Op::kResponseOnly, 1, 8));
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    d.say(pkt::atomic_ack(3, 0));
    EXPECT_EQ(d.sends(), "3 SUCCESS, 4 SUCCESS");
}

TEST(Requester, GapInReadResponsesAsksOnceForTheRest)
{
    // Hardware starts the new answer with First, and Soft-RoCE with Middle.
    for (const Op restart : {Op::kResponseFirst, Op::kResponseMiddle}) {
        Dialogue d;
        d.side.post(d.read(3 * kMtu + 5));
        d.hear();
        d.say(pkt::data(Op::kResponseFirst, 0, kMtu));
        d.say(pkt::data(Op::kResponseMiddle, 2, kMtu, 2 * kMtu));
        d.say(pkt::data(Op::kResponseLast, 3, 5, 3 * kMtu));
        const Remote rest{kPeerMemory.addr + kMtu, kPeerMemory.rkey};
        EXPECT_EQ(d.hear(), Packets{pkt::read(1, rest, 2 * kMtu + 5)});
        EXPECT_EQ(d.node.count("implied_nak_seq_err"), 1U);
        EXPECT_EQ(d.sends(), "");

        d.say({pkt::data(restart, 1, kMtu, kMtu), pkt::data(Op::kResponseMiddle, 2, kMtu, 2 * kMtu),
               pkt::data(Op::kResponseLast, 3, 5, 3 * kMtu)});
        EXPECT_EQ(d.sends(), "0 SUCCESS");
        EXPECT_TRUE(d.placed(3 * kMtu + 5));
    }
}

TEST(Requester, LostLastReadResponseIsAskedForAgain)
{
    for (const Op restart : {Op::kResponseOnly, Op::kResponseLast}) {
        Dialogue d;
        d.side.post(d.read(kMtu + 5));
        d.say(pkt::data(Op::kResponseFirst, 0, kMtu));
        EXPECT_LT(d.wait_for_frame(), kTimeout);
        EXPECT_EQ(d.hear(), Packets{pkt::read(1, {kPeerMemory.addr + kMtu, kPeerMemory.rkey}, 5)});
        d.say(pkt::data(restart, 1, 5, kMtu));
        EXPECT_EQ(d.sends(), "0 SUCCESS");
        EXPECT_TRUE(d.placed(kMtu + 5));
    }
}

// A responder looks a repeated READ up among those it has had, so the parts must not shift.
TEST(Requester, RepeatedPartOfALongReadEndsWhereItFirstDid)
{
    Dialogue d;
    d.side.post(d.read(100 * kMtu));
    d.say(pkt::data(Op::kResponseFirst, 0, kMtu));
    d.hear();
    d.say(pkt::data(Op::kResponseMiddle, 2, kMtu, 2 * kMtu));
    const Packets again = d.hear();
    ASSERT_EQ(again.size(), 2U);
    EXPECT_EQ(again[0].length, 63 * kMtu);
    EXPECT_EQ(summary(again[1]), "Read 64");
}

TEST(Requester, LaterReplyShowsThatAnAtomicsWasLost)
{
    Dialogue d;
    d.side.post({d.fetch_add(0).id(1), d.fetch_add(8).id(2)});
    EXPECT_EQ(d.reply_to(pkt::atomic_ack(1, 22)), "FetchAdd 0, FetchAdd 1");
    EXPECT_EQ(d.sends(), "");
    d.say({pkt::atomic_ack(0, 11), pkt::atomic_ack(1, 22)});
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    EXPECT_EQ(d.memory.word(0), 11U);
    EXPECT_EQ(d.memory.word(8), 22U);
}

TEST(Requester, AckOfAReadsOwnPsnDoesNotCompleteIt)
{
    Dialogue d;
    d.side.post(d.read(8));
    d.say(pkt::ack(0));
    EXPECT_EQ(d.sends(), "");
    d.say(pkt::data(Op::kResponseOnly, 0, 8));
    EXPECT_EQ(d.sends(), "0 SUCCESS");
}

TEST(Requester, DuplicateAnswersChangeNothing)
{
    Dialogue d;
    d.side.post({d.read(8).id(1), d.fetch_add(8).id(2), d.write(8).id(3), d.read(8).id(4)});
    const std::initializer_list<Packet> answers{pkt::data(Op::kResponseOnly, 0, 8),
                                                pkt::atomic_ack(1, 7), pkt::ack(2)};
    d.say(answers);
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS, 3 SUCCESS");
    fill_pattern(d.memory.bytes(), kOwnSeed);
    EXPECT_EQ(d.reply_to(answers), "");
    EXPECT_EQ(d.sends(), "");
    EXPECT_TRUE(d.untouched());
}

/// Says every kind of answer for a PSN, and expects no effect.
void expect_ghosts_ignored(Dialogue &d, uint32_t psn)
{
    for (const Packet &ghost :
         {pkt::ack(psn), pkt::ack(psn, kNakSequence), pkt::ack(psn, kNakAccess),
          pkt::ack(psn, kRnrNak), pkt::atomic_ack(psn, 1), pkt::data(Op::kResponseOnly, psn, 8)}) {
        EXPECT_EQ(d.reply_to(ghost), "") << ghost;
        EXPECT_EQ(d.sends(), "") << ghost;
    }
    EXPECT_EQ(d.side.state(), RDMADEV_QPS_RTS);
    EXPECT_TRUE(d.untouched());
}

TEST(Requester, IgnoresAnswersToWhatItHasNotSent)
{
    Dialogue d({.device = ",window=2", .rnr_retry = 0});
    expect_ghosts_ignored(d, 0);
    d.side.post({d.write(8).id(1), d.write(8).id(2), d.write(8).id(3)});
    EXPECT_EQ(d.heard(), "WriteOnly 0, WriteOnly 1");
    for (const uint32_t psn : {2U, 3U, 0x7fffffU, 0x800000U, 0x800001U, kPsnMask}) {
        expect_ghosts_ignored(d, psn);
    }
    EXPECT_EQ(d.reply_to(pkt::ack(1)), "WriteOnly 2");
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    expect_ghosts_ignored(d, 1);
}

TEST(Requester, AnswerOfTheWrongKindOrLengthIsABadResponse)
{
    const auto expect_bad = [](Request (*make)(Dialogue &), const Packet &answer) {
        Dialogue d;
        d.side.post(make(d));
        d.say(answer);
        EXPECT_EQ(d.sends(), "0 BAD_RESP_ERR") << answer;
        EXPECT_TRUE(d.untouched()) << answer;
    };
    const auto write = [](Dialogue &d) { return d.write(8); };
    const auto atomic = [](Dialogue &d) { return d.fetch_add(); };
    const auto short_read = [](Dialogue &d) { return d.read(8); };

    const auto long_read = [](Dialogue &d) { return d.read(2 * kMtu); };
    expect_bad(write, pkt::data(Op::kResponseOnly, 0, 8));
    expect_bad(write, pkt::atomic_ack(0, 1));
    expect_bad(atomic, pkt::data(Op::kResponseOnly, 0, 8));
    expect_bad(short_read, pkt::atomic_ack(0, 1));
    expect_bad(short_read, pkt::data(Op::kResponseOnly, 0, 7));
    expect_bad(short_read, pkt::data(Op::kResponseOnly, 0, 9));

    expect_bad(long_read, pkt::data(Op::kResponseFirst, 0, kMtu - 4));
    expect_bad(long_read, pkt::data(Op::kResponseOnly, 0, 2 * kMtu));
}

// Older Soft-RoCE refuses an atomic with a NAK in an Atomic Acknowledge.
TEST(Requester, ResponseThatCarriesANakIsNoSuccess)
{
    for (Packet answer : {pkt::atomic_ack(0, 1), pkt::data(Op::kResponseOnly, 0, 8)}) {
        Dialogue d;
        d.side.post(answer.op == Op::kAtomicAck ? d.fetch_add() : d.read(8));
        answer.syndrome = kNakAccess;
        d.say(answer);
        EXPECT_NE(d.side.next_send().status, RDMADEV_WC_SUCCESS) << answer;
        EXPECT_TRUE(d.untouched());
    }
}

TEST(Requester, ReservedSyndromeCompletesNothingAsASuccess)
{
    for (const int syndrome : {0x40, 0x5f, 0x64, 0x7f}) {
        Dialogue d;
        d.side.post(d.write(8));
        d.say(pkt::ack(0, static_cast<uint8_t>(syndrome)));
        EXPECT_NE(d.side.next_send().status, RDMADEV_WC_SUCCESS) << syndrome;
    }
}

TEST(Requester, LocalFaultWaitsForEarlierRequestsAndSendsNothing)
{
    Dialogue d;
    const rdmadev_sge outside = d.memory.sge(d.memory.size() - 4, 8);
    d.side.post({d.write(8).id(1), wr::send(outside).id(2), d.write(8).id(3)});
    EXPECT_EQ(d.heard(), "WriteOnly 0");
    EXPECT_EQ(d.sends(), "");
    d.wait_for_frame();
    EXPECT_EQ(d.heard(), "WriteOnly 0");
    EXPECT_EQ(d.reply_to(pkt::ack(0)), "");
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 LOC_PROT_ERR, 3 WR_FLUSH_ERR");
}

TEST(Requester, DeregisteredBufferIsNeitherResentNorReadInto)
{
    for (const bool reading : {false, true}) {
        Dialogue d;
        d.side.post(reading ? d.read(8) : d.write(8));
        d.hear();
        d.memory.mr.reset();
        d.memory.mapping.protect(PROT_NONE);
        const Packet answer =
            reading ? pkt::data(Op::kResponseOnly, 0, 8) : pkt::ack(0, kNakSequence);
        EXPECT_EQ(d.reply_to(answer), "");
        EXPECT_EQ(d.sends(), "0 LOC_PROT_ERR");
    }
}

TEST(Requester, BufferThatGoesBadInMidListFailsAfterEarlierRequests)
{
    Dialogue d;
    Buffer tail(d.node.host.pd, 4096);
    const Local list{d.memory.sge(0, 100), d.memory.sge(100, 100 * kMtu), tail.sge()};
    d.side.post({d.write(8).id(1), wr::write(list, kPeerMemory).id(2)});
    d.net.poll();
    ASSERT_LT(d.net.log.size(), 100U);
    tail.mr.reset();
    EXPECT_EQ(summary(d.hear().back()), "WriteMiddle 100");
    EXPECT_EQ(d.reply_to(pkt::ack(0)), "");
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 LOC_PROT_ERR");
}

TEST(Requester, QueuedRetransmissionReadsNothingAfterTheCompletion)
{
    Dialogue d;
    d.side.post(d.write(200 * kMtu));
    d.hear();
    d.node.station.tx_budget = 1;
    d.say(pkt::ack(0, kNakSequence));
    d.say(pkt::ack(199));
    ASSERT_EQ(d.sends(), "0 SUCCESS");

    d.memory.mapping.protect(PROT_NONE);
    d.node.station.tx_budget = Station::kUnlimited;
    d.net.run_for(1s);
    for (const Packet &late : d.hear()) {
        EXPECT_TRUE(has_pattern(late.payload, kOwnSeed, late.psn * kMtu));
    }
    d.side.post(wr::send({}));
    EXPECT_EQ(d.heard(), "SendOnly 200");
}

TEST(Requester, SqdFinishesAndResendsWhatHasStartedAndStartsNothing)
{
    Dialogue d({.device = ",window=2"});
    d.side.post({d.write(3 * kMtu).id(1), d.write(8).id(2)});
    d.hear();
    d.side.qp.modify({.state = RDMADEV_QPS_SQD, .notify_sq_drained = true},
                     RDMADEV_QP_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED);
    EXPECT_EQ(d.reply_to(pkt::ack(0, kNakSequence)), "WriteFirst 0, WriteMiddle 1");
    EXPECT_EQ(d.reply_to(pkt::ack(1)), "WriteLast 2");
    EXPECT_EQ(d.events(), "");
    EXPECT_EQ(d.reply_to(pkt::ack(2)), "");
    EXPECT_EQ(d.events(), "SQ_DRAINED");
    d.net.run_for(1s);
    d.side.move_to(RDMADEV_QPS_RTS);
    EXPECT_EQ(d.heard(), "WriteOnly 3");
    EXPECT_EQ(d.sends(), "1 SUCCESS");
}

TEST(Requester, ResetForgetsTheOldConnection)
{
    Dialogue d({.rd_atomic = 1, .retry_cnt = 1});
    d.side.post({d.send(8), d.read(8), d.write(8)});
    d.say(pkt::ack(0, kRnrNak));
    d.side.move_to(RDMADEV_QPS_RESET);
    d.hear();
    d.settings.own_psn = 1000;
    connect_to(d.side, kPeer, kPeerQp, d.settings);
    d.side.post(d.read(8).id(1));
    EXPECT_EQ(d.heard(), "Read 0");
    d.say(pkt::data(Op::kResponseOnly, 0, 8));
    d.net.run_for(1s);
    EXPECT_EQ(d.heard(), "");
    EXPECT_EQ(d.sends(), "1 SUCCESS");
}

} // namespace
} // namespace rdmadev::test
