// SPDX-License-Identifier: BSD-3-Clause
// The ACK timer, the RNR timer and their counts.
#include "scenes.hpp"

#include "roce/link.hpp"

#include <memory>

namespace rdmadev::test {
namespace {

constexpr uint8_t kShortRnr = kRnrNak + 1;

TEST(Timeout, IsWhatItsCodeSays)
{
    for (uint8_t code = 1; code <= 31; ++code) {
        Dialogue d({.timeout = code});
        d.side.post(d.write(8));
        EXPECT_TRUE(is_about(d.wait_for_frame(), Nanos(int64_t{4096} << code))) << +code;
    }
}

TEST(Timeout, OfZeroWaitsForEver)
{
    Dialogue d({.timeout = 0, .retry_cnt = 0});
    d.side.post(d.write(8));
    EXPECT_EQ(d.heard(), "WriteOnly 0");
    d.net.run_for(100000s);
    EXPECT_EQ(d.heard(), "");
    d.say(pkt::ack(0));
    EXPECT_EQ(d.sends(), "0 SUCCESS");
}

TEST(Timeout, ResendsExactlyRetryCntTimes)
{
    for (uint8_t retries = 0; retries <= 7; ++retries) {
        Dialogue d({.retry_cnt = retries});
        const Nanos start = d.net.now();
        d.side.post({d.write(8).id(1).unsignaled(), d.read(8).id(2)});
        EXPECT_EQ(d.side.next_send().status, RDMADEV_WC_RETRY_EXC_ERR);
        EXPECT_TRUE(is_about(d.net.now() - start, (retries + 1) * kTimeout));
        EXPECT_EQ(d.hear().size(), 2U * (retries + 1));
        EXPECT_EQ(d.sends(), "2 WR_FLUSH_ERR");
        EXPECT_EQ(d.node.count("local_ack_timeout_err"), retries + 1U);
    }
}

TEST(Timeout, ProgressRestartsTheTimerAndReloadsTheCount)
{
    Dialogue d({.retry_cnt = 1});
    d.side.post(d.write(5 * kMtu));
    for (uint32_t psn = 0; psn < 5; ++psn) {
        EXPECT_TRUE(is_about(d.wait_for_frame(), kTimeout));
        EXPECT_EQ(d.hear().at(0).psn, psn);
        d.net.run_for(kTimeout / 2);
        d.say(pkt::ack(psn));
    }
    EXPECT_EQ(d.sends(), "0 SUCCESS");
}

TEST(Timeout, IsNotPutOffByNewRequestsOrStaleAcks)
{
    Dialogue d({.retry_cnt = 0});
    d.side.post({d.write(8).id(1), d.write(8).id(2)});
    for (int turn = 0; turn < 6; ++turn) {
        d.say(pkt::ack(0));
        d.side.post(d.write(8).id(3));
        d.net.run_for(kTimeout / 5);
    }
    EXPECT_TRUE(d.sends().starts_with("1 SUCCESS, 2 RETRY_EXC_ERR"));
}

TEST(Timeout, StartsAfreshAfterAQuietSpell)
{
    Dialogue d({.retry_cnt = 0});
    d.side.post(d.write(8));
    d.say(pkt::ack(0));
    for (uint32_t psn = 1; const Nanos quiet : {kTimeout / 2, 10 * kTimeout}) {
        d.net.run_for(quiet);
        d.side.post(d.write(8));
        d.net.run_for(kTimeout - 1us);
        d.say(pkt::ack(psn++));
    }
    EXPECT_EQ(d.sends(), "0 SUCCESS, 0 SUCCESS, 0 SUCCESS");
    d.net.run_for(2 * kTimeout);
    EXPECT_EQ(roce::next_deadline(d.node.host.worker), Nanos::max());
}

TEST(Timeout, LosesToAnAckThatWaitedWhileNobodyPolled)
{
    Dialogue d({.retry_cnt = 0});
    d.side.post(d.write(8));
    d.hear();
    d.net.inject(encode(d.addressed(pkt::ack(0))));
    d.node.station.polled.clear();
    d.net.run_for(100 * kTimeout);
    d.node.station.polled = {d.node.host.worker};
    EXPECT_EQ(d.sends(), "0 SUCCESS");
    EXPECT_EQ(d.heard(), "");
}

TEST(Timeout, EachQpKeepsItsOwnThoughOthersComeAndGo)
{
    Dialogue d;
    const Nanos start = d.net.now();
    std::map<uint8_t, std::unique_ptr<Side>> sides;
    for (const uint8_t code : Mac{12, 8, 14, 9, 13, 7}) {
        Side &side = *(sides[code] = std::make_unique<Side>(d.node.host));
        connect_to(side, kPeer, code, {.timeout = code, .retry_cnt = 0});
        side.post(wr::send({}));
        d.net.settle();
    }
    sides.erase(7);
    sides.erase(12);
    for (const auto &[code, side] : sides) {
        EXPECT_EQ(side->next_send().status, RDMADEV_WC_RETRY_EXC_ERR);
        EXPECT_TRUE(is_about(d.net.now() - start, Nanos(4096 << code)));
    }
}

TEST(Rnr, NakAcknowledgesWhatCameBeforeAndHoldsBackTheRest)
{
    Dialogue d;
    d.side.post({d.write(8).id(1), d.send(kMtu + 1).id(2)});
    EXPECT_EQ(d.reply_to(pkt::ack(1, kShortRnr)), "");
    EXPECT_EQ(d.sends(), "1 SUCCESS");
    d.side.post(d.write(8).id(3));
    EXPECT_EQ(d.heard(), "");
    d.wait_for_frame();
    EXPECT_EQ(d.heard(), "SendFirst 1, SendLast 2, WriteOnly 3");
}

TEST(Rnr, ResendsExactlyRnrRetryTimes)
{
    for (uint8_t retries = 0; retries <= 6; ++retries) {
        Dialogue d({.retry_cnt = 0, .rnr_retry = retries});
        d.side.post({d.send(8).id(1), d.write(8).id(2)});
        for (unsigned resend = 0; resend < retries; ++resend) {
            d.say(pkt::ack(0, kShortRnr));
            d.wait_for_frame();
        }
        EXPECT_EQ(d.sends(), "");
        d.say(pkt::ack(0, kShortRnr));
        EXPECT_EQ(d.sends(), "1 RNR_RETRY_EXC_ERR, 2 WR_FLUSH_ERR");
        EXPECT_EQ(d.node.count("rnr_nak_retry_err"), retries + 1U);
    }
}

TEST(Rnr, DuplicateNakUsesUpNoRetry)
{
    Dialogue d({.rnr_retry = 1});
    d.side.post(d.send(8));
    d.say({pkt::ack(0, kShortRnr), pkt::ack(0, kShortRnr)});
    EXPECT_EQ(d.sends(), "");
    d.wait_for_frame();
    d.say(pkt::ack(0));
    EXPECT_EQ(d.sends(), "0 SUCCESS");
}

// Some responders answer the packets that follow a refused one with a sequence NAK.
TEST(Rnr, SequenceNakDoesNotCutTheWaitShort)
{
    Dialogue d;
    d.side.post({d.send(8), d.send(8)});
    EXPECT_EQ(d.reply_to({pkt::ack(0, kRnrNak + 14), pkt::ack(0, kNakSequence)}), "");
    EXPECT_TRUE(is_about(d.wait_for_frame(), 1280us));
}

TEST(Rnr, AckDuringTheWaitCompletesTheRequest)
{
    Dialogue d;
    d.side.post(d.send(8));
    d.say({pkt::ack(0, kShortRnr), pkt::ack(0)});
    EXPECT_EQ(d.sends(), "0 SUCCESS");
    d.hear();
    d.side.post(d.send(8));
    d.net.run_for(20us);
    EXPECT_EQ(d.heard(), "SendOnly 1");
}

TEST(Rnr, WorksWithNoAckTimer)
{
    Dialogue d({.timeout = 0});
    d.side.post(d.send(8));
    d.say(pkt::ack(0, kShortRnr));
    EXPECT_TRUE(is_about(d.wait_for_frame(), 10us));
}

// With unlimited RNR retries the wait may be long, and a few losses in all that time are normal.
TEST(Rnr, NakShowsThatThePeerIsAliveAndReloadsRetryCnt)
{
    Dialogue d({.retry_cnt = 1});
    d.side.post(d.send(8));
    for (int loss = 0; loss < 3; ++loss) {
        ASSERT_TRUE(is_about(d.wait_for_frame(), kTimeout));
        d.say(pkt::ack(0, kShortRnr));
        d.wait_for_frame();
    }
    d.say(pkt::ack(0));
    EXPECT_EQ(d.sends(), "0 SUCCESS");
}

TEST(Rnr, WriteWithImmediateWaitsForAReceive)
{
    Couple c;
    c.own.post(wr::write(c.own.memory.sge(0, 1000), c.peer.memory.remote()).imm(7));
    c.net.run_for(1ms);
    EXPECT_EQ(outcomes(c.own.send_cq), "");
    c.peer.post_recv({});
    EXPECT_EQ(c.peer.next_recv().byte_len, 1000U);
    EXPECT_EQ(c.own.next_send().status, RDMADEV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(c.peer.memory.bytes(0, 1000), kOwnSeed));
}

} // namespace
} // namespace rdmadev::test
