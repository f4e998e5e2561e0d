// SPDX-License-Identifier: BSD-3-Clause
// How a responder answers valid requests: in order, after a gap, and for the second time.
#include "scenes.hpp"

#include <sys/mman.h>

namespace rdmadev::test {
namespace {

TEST(Responder, AcknowledgesABurstOnce)
{
    Dialogue d;
    for (uint32_t psn = 0; psn < 16; ++psn) {
        d.net.inject(encode(d.addressed(pkt::write_only(psn, d.memory.remote(), 8))));
    }
    EXPECT_EQ(d.heard(), "Ack 15");
    EXPECT_EQ(d.node.count("rx_write_requests"), 16U);
}

TEST(Responder, AcknowledgesEachQpOfABurstOnce)
{
    Dialogue d;
    Side other(d.node.host);
    connect_to(other, kPeer, kPeerQp, d.settings);
    for (uint32_t psn = 0; psn < 5; ++psn) {
        Packet packet = d.addressed(pkt::write_only(psn, d.memory.remote(), 8));
        d.net.inject(encode(packet));
        packet.dest_qp = other.qp.num();
        d.net.inject(encode(packet));
    }
    EXPECT_EQ(d.heard(), "Ack 4, Ack 4");
}

TEST(Responder, HonoursAckReqOnAnyPacket)
{
    Dialogue d;
    d.side.post_recv(d.memory.sge());
    Packet middle = pkt::data(Op::kSendMiddle, 1, kMtu, kMtu);
    middle.ack_req = true;
    EXPECT_EQ(d.reply_to(pkt::data(Op::kSendFirst, 0, kMtu)), "");
    EXPECT_EQ(d.reply_to(middle), "Ack 1");
    EXPECT_EQ(d.receives(), "");

    Packet last = pkt::data(Op::kSendLast, 2, 3, 2 * kMtu);
    last.ack_req = false;
    d.say(last);
    EXPECT_EQ(d.side.next_recv().byte_len, 2 * kMtu + 3);
    EXPECT_TRUE(d.placed(2 * kMtu + 3));
}

TEST(Responder, AnswersInOrderOfPsn)
{
    Dialogue d;
    const Remote at = d.memory.remote();
    EXPECT_EQ(d.reply_to({pkt::read(0, at, 2 * kMtu), pkt::write_only(2, at, 0),
                          pkt::fetch_add(3, at, 1), pkt::write_only(4, at, 0)}),
              "ResponseFirst 0, ResponseLast 1, AtomicAck 3, Ack 4");
}

TEST(Responder, AnswersAReadOfAnyLength)
{
    Dialogue d;
    d.say({pkt::read(0, d.memory.remote(), 256 * kMtu), pkt::write_only(256, {}, 0)});
    const auto answers = d.hear();
    ASSERT_EQ(answers.size(), 257U);
    for (const Packet &answer : answers) {
        ASSERT_TRUE(has_pattern(answer.payload, kOwnSeed, answer.psn * kMtu));
    }
    EXPECT_EQ(summary(answers.back()), "Ack 256");
}

TEST(Responder, ChecksNoKeyForZeroBytes)
{
    Dialogue d;
    EXPECT_EQ(d.reply_to(pkt::write_only(0, kPeerMemory, 0)), "Ack 0");
    EXPECT_EQ(d.reply_to(pkt::read(1, kPeerMemory, 0)), "ResponseOnly 1");
}

TEST(Responder, GapDrawsOneNakUntilItIsFilled)
{
    Dialogue d;
    const auto write = [&](uint32_t psn) { return pkt::write_only(psn, d.memory.remote(), 8); };
    EXPECT_EQ(d.reply_to(write(1)), "NakSequence 0");
    EXPECT_EQ(d.reply_to(write(2)), "");
    EXPECT_EQ(d.reply_to(pkt::read(3, d.memory.remote(), 8)), "");
    EXPECT_TRUE(d.untouched());
    EXPECT_EQ(d.reply_to(write(0)), "Ack 0");
    EXPECT_EQ(d.reply_to(write(0x7fffff)), "NakSequence 1");
    EXPECT_GE(d.node.count("out_of_sequence"), 2U);
}

// A NIC charges each NAK to its retry count.
TEST(Responder, GapDrawsAnotherNakOnlyWhenTheRequesterHasStartedOver)
{
    Dialogue d;
    EXPECT_EQ(d.reply_to(pkt::write_only(1, {}, 0)), "NakSequence 0");
    for (const uint32_t psn : {4U, 3U, 3U, 2U}) {
        EXPECT_EQ(d.reply_to(pkt::write_only(psn, {}, 0)), "") << psn;
    }
    EXPECT_EQ(d.reply_to(pkt::write_only(1, {}, 0)), "NakSequence 0");
}

TEST(Responder, NakIsNotLostAmongTheAcksOfItsBurst)
{
    Dialogue d;
    const auto write = [&](uint32_t psn) { return pkt::write_only(psn, d.memory.remote(), 8); };
    const std::string reply = d.reply_to({write(0), write(2), write(0)});
    EXPECT_NE(reply.find("NakSequence 1"), std::string::npos) << reply;
}

TEST(Responder, GapFilledWithinItsBurstEndsInAnAck)
{
    Dialogue d;
    const auto write = [&](uint32_t psn) { return pkt::write_only(psn, d.memory.remote(), 8); };
    const std::string reply = d.reply_to({write(1), write(0), write(1)});
    EXPECT_TRUE(reply.ends_with("Ack 1")) << reply;
}

// The requester has to send PSN 1 again, and only a NAK tells it so before its timeout.
TEST(Responder, PacketsSwappedWithinABurstDrawANak)
{
    Dialogue d;
    const auto write = [&](uint32_t psn) { return pkt::write_only(psn, d.memory.remote(), 8); };
    const std::string reply = d.reply_to({write(1), write(0)});
    EXPECT_NE(reply.find("NakSequence"), std::string::npos) << reply;
}

TEST(Responder, SendWithNoReceiveDrawsOneRnrNak)
{
    Dialogue d({.min_rnr_timer = 26});
    const std::initializer_list<Packet> message{pkt::data(Op::kSendFirst, 0, kMtu),
                                                pkt::data(Op::kSendLast, 1, 1, kMtu)};
    for (int attempt = 0; attempt < 2; ++attempt) {
        d.say(message);
        EXPECT_EQ(d.hear(), std::vector{pkt::ack(0, kRnrNak + 26)});
    }
    EXPECT_EQ(d.node.count("out_of_buffer"), 2U);
    d.side.post_recv(d.memory.sge());
    EXPECT_EQ(d.reply_to(message), "Ack 1");
    EXPECT_EQ(d.receives(), "0 SUCCESS");
    EXPECT_TRUE(d.placed(kMtu + 1));
}

TEST(Responder, WriteWithImmediateResumesAtItsLastPacketAfterAnRnrNak)
{
    Dialogue d;
    const Packet last = pkt::data(Op::kWriteLastImm, 1, 9, kMtu);
    EXPECT_EQ(d.reply_to({pkt::write(Op::kWriteFirst, 0, d.memory.remote(), kMtu + 9, kMtu), last}),
              "RnrNak 1");
    d.side.post_recv({});
    EXPECT_EQ(d.reply_to(last), "Ack 1");
    EXPECT_EQ(d.side.next_recv().byte_len, kMtu + 9);
    EXPECT_TRUE(d.placed(kMtu + 9));
}

TEST(Responder, DuplicateSendOrWriteIsAcknowledgedAndNotCarriedOut)
{
    Dialogue d;
    for (uint64_t id = 1; id <= 3; ++id) {
        d.side.post_recv(d.memory.sge(), id);
    }
    const std::initializer_list<Packet> requests{
        pkt::data(Op::kSendFirst, 0, kMtu), pkt::data(Op::kSendLast, 1, 8),
        pkt::write_only(2, d.memory.remote(), 8),
        pkt::write(Op::kWriteOnlyImm, 3, d.memory.remote(), 8, 8)};
    d.say(requests);
    EXPECT_EQ(d.receives(), "1 SUCCESS, 2 SUCCESS");
    fill_pattern(d.memory.bytes(), kOwnSeed);
    for (const Packet &again : requests) {
        EXPECT_EQ(d.reply_to(again), "Ack 3") << again;
    }
    EXPECT_EQ(d.receives(), "");
    EXPECT_TRUE(d.untouched());
    EXPECT_EQ(d.node.count("duplicate_request"), 4U);
}

TEST(Responder, DuplicatesLeaveAMessageInProgressAlone)
{
    Dialogue d;
    const Remote elsewhere = d.memory.remote(4096);
    const Packet read = pkt::read(0, elsewhere, 8);
    const Packet atomic = pkt::fetch_add(1, elsewhere, 0);
    const Packet start = pkt::write(Op::kWriteFirst, 2, d.memory.remote(), 2 * kMtu + 1, kMtu);
    d.say({read, atomic, start, pkt::data(Op::kWriteMiddle, 3, kMtu, kMtu)});
    d.say({read, atomic, start});
    EXPECT_EQ(d.reply_to(pkt::data(Op::kWriteLast, 4, 1, 2 * kMtu)), "Ack 4");
    EXPECT_TRUE(d.placed(2 * kMtu + 1));
}

TEST(Responder, DuplicateReadIsReadAgainFromAnyPoint)
{
    Dialogue d;
    const Packet read = pkt::read(0, d.memory.remote(), 3 * kMtu);
    d.say({read, pkt::write_only(3, {}, 0)});
    EXPECT_EQ(d.reply_to(read), "ResponseFirst 0, ResponseMiddle 1, ResponseLast 2");
    EXPECT_EQ(d.reply_to(pkt::read(1, d.memory.remote(kMtu), 2 * kMtu)),
              "ResponseFirst 1, ResponseLast 2");

    d.say(pkt::read(2, d.memory.remote(2 * kMtu), kMtu));
    const auto rest = d.hear();
    ASSERT_EQ(rest.size(), 1U);
    EXPECT_EQ(summary(rest[0]), "ResponseOnly 2");
    EXPECT_EQ(rest[0].payload, pattern(kMtu, kOwnSeed, 2 * kMtu));
    EXPECT_EQ(d.reply_to(pkt::write_only(4, {}, 0)), "Ack 4");
}

TEST(Responder, DuplicateReadIsCheckedLikeANewOne)
{
    Dialogue d;
    const Buffer secret(d.node.host.pd, 4096, RDMADEV_ACCESS_LOCAL_WRITE);
    d.say(pkt::read(0, d.memory.remote(), 8));
    d.hear();
    secret.mapping.protect(PROT_NONE);
    d.say(pkt::read(0, secret.remote(), 8));
    for (const Packet &answer : d.hear()) {
        EXPECT_TRUE(answer.payload.empty() || answer.payload == pattern(8, kOwnSeed)) << answer;
    }
    EXPECT_EQ(d.node.count("duplicate_request"), 1U);
}

TEST(Responder, DuplicateReadAnswersNoPsnThatIsStillToCome)
{
    Dialogue d;
    d.say(pkt::read(0, d.memory.remote(), 8));
    d.hear();
    d.say(pkt::read(0, d.memory.remote(), 4 * kMtu));
    for (const Packet &answer : d.hear()) {
        EXPECT_EQ(answer.psn, 0U) << answer;
    }
    EXPECT_EQ(d.node.count("duplicate_request"), 1U);
}

// The network may deliver a copy long after the READ has completed and its key has gone.
TEST(Responder, LateCopyOfAFinishedReadDoesNotBreakTheConnection)
{
    Dialogue d;
    Buffer lent(d.node.host.pd, 4096);
    const Packet read = pkt::read(0, lent.remote(), 8);
    EXPECT_EQ(d.reply_to(read), "ResponseOnly 0");
    lent.mr.reset();
    d.say(read);
    EXPECT_EQ(d.reply_to(pkt::write_only(1, d.memory.remote(), 8)), "Ack 1");
    EXPECT_EQ(d.events(), "");
}

TEST(Responder, ReplaysAsManyAtomicsAsItAccepts)
{
    Dialogue d({.rd_atomic = 16});
    d.memory.word() = 0;
    for (uint32_t psn = 0; psn < 40; ++psn) {
        d.say(pkt::fetch_add(psn, d.memory.remote(), 1));
    }
    d.hear();
    for (uint32_t psn = 0; psn < 40; ++psn) {
        d.say(pkt::fetch_add(psn, d.memory.remote(), 1));
        const auto answers = d.hear();
        EXPECT_TRUE(psn < 40 - 16 || answers.size() == 1) << psn;
        for (const Packet &answer : answers) {
            EXPECT_EQ(answer.op, Op::kAtomicAck);
            EXPECT_EQ(answer.original, psn);
        }
    }
    EXPECT_EQ(d.memory.word(), 40U);
    EXPECT_EQ(d.node.count("rx_atomic_requests"), 40U);
}

TEST(Responder, RepeatedReadsDoNotPushOutASavedAtomic)
{
    Dialogue d({.rd_atomic = 2});
    const Packet read = pkt::read(0, d.memory.remote(), 8);
    const Packet atomic = pkt::fetch_add(1, d.memory.remote(), 1);
    d.say({read, atomic});
    for (int copy = 0; copy < 100; ++copy) {
        d.say(read);
    }
    EXPECT_EQ(d.reply_to(atomic), "AtomicAck 1");
}

TEST(Responder, DuplicatesDoNotCountAgainstMaxDestRdAtomic)
{
    Dialogue d({.rd_atomic = 1});
    const Packet old = pkt::read(0, d.memory.remote(), 8);
    d.say(old);
    const std::string reply = d.reply_to({old, old, old, pkt::read(1, d.memory.remote(), 8)});
    EXPECT_TRUE(reply.ends_with("ResponseOnly 1")) << reply;
}

TEST(Responder, LateCopyOfAnOldReadDoesNotCancelNewerAnswers)
{
    Dialogue d;
    const Packet old = pkt::read(0, d.memory.remote(), 8);
    d.say(old);
    const std::string reply = d.reply_to({pkt::read(1, d.memory.remote(), 8), old});
    EXPECT_NE(reply.find("ResponseOnly 1"), std::string::npos) << reply;
}

TEST(Responder, WorksFromRtrAndIsSilentInOtherStates)
{
    Dialogue d;
    const Packet write = pkt::write_only(0, d.memory.remote(), 8);
    for (const auto state : {RDMADEV_QPS_ERR, RDMADEV_QPS_RESET}) {
        d.side.move_to(state);
        EXPECT_EQ(d.reply_to(write), "");
    }
    EXPECT_TRUE(d.untouched());
    EXPECT_EQ(d.node.count("rx_no_qp"), 2U);

    connect_to(d.side, kPeer, kPeerQp, d.settings, RDMADEV_QPS_RTR);
    EXPECT_EQ(d.reply_to({pkt::ack(0), write}), "Ack 0");
    EXPECT_EQ(d.events(), "COMM_EST");
    EXPECT_TRUE(d.placed(8));
}

TEST(Responder, ResetForgetsAHalfMessageAndSavedAtomics)
{
    Dialogue d;
    const Packet atomic = pkt::fetch_add(0, d.memory.remote(4096), 1);
    d.memory.word(4096) = 0;
    d.say({atomic, pkt::write(Op::kWriteFirst, 1, d.memory.remote(), 2 * kMtu, kMtu)});
    d.side.move_to(RDMADEV_QPS_RESET);
    d.hear();
    connect_to(d.side, kPeer, kPeerQp, d.settings);
    d.say(atomic);
    d.say(atomic);
    const Packet answer{.op = Op::kAtomicAck, .msn = 1, .original = 1};
    EXPECT_EQ(d.hear(), (std::vector{answer, answer}));
}

// An application may close as soon as it has its last message, and the sender must not then fail.
TEST(Responder, AckLeavesNoLaterThanTheReceiveCompletes)
{
    Dialogue d;
    d.side.post_recv(d.memory.sge());
    d.net.inject(encode(d.addressed(pkt::data(Op::kSendOnly, 0, 8))));
    for (int step = 0; step < 10 && outcomes(d.side.recv_cq).empty(); ++step) {
        d.net.poll();
    }
    d.side.qp.drain();
    EXPECT_EQ(d.heard(), "Ack 0");
}

} // namespace
} // namespace rdmadev::test
