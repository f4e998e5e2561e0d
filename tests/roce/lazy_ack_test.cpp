// SPDX-License-Identifier: BSD-3-Clause
// What a responder with lazy ACKs holds back, and what makes it speak.
#include "negotiation.hpp"

namespace rdmadev::test {
namespace {

/// One WRITE has arrived, and its ACK is held.
class LazyAcks : public testing::Test {
protected:
    void SetUp() override { ASSERT_EQ(d.reply_to(write(0)), ""); }

    static Packet write(uint32_t psn) { return pkt::write_only(psn, {}, 0); }

    Dialogue d{{.lazy_acks = true}};
};

TEST_F(LazyAcks, CoverSixteenPackets)
{
    for (uint32_t psn = 1; psn < 40; ++psn) {
        ASSERT_EQ(d.reply_to(write(psn)), psn % 16 == 15 ? "Ack " + std::to_string(psn) : "");
    }
}

TEST_F(LazyAcks, LetAReplyGoFirstAndLeaveWithinAThousandPolls)
{
    d.side.post(d.send(8));
    EXPECT_EQ(d.heard(), "SendOnly 0");
    int polls = 0;
    for (; polls <= 1000 && d.net.log.size() == 1; ++polls) {
        d.net.poll();
    }
    EXPECT_GT(polls, 900);
    EXPECT_LE(polls, 1000);
    EXPECT_EQ(d.heard(), "Ack 0");
}

TEST_F(LazyAcks, LeaveWhenTheWorkerIsArmed)
{
    check(rdmadev_worker_arm(d.node.host.worker));
    EXPECT_EQ(d.net.log.size(), 1U) << "nobody polls a worker that sleeps";
    EXPECT_EQ(d.heard(), "Ack 0");
}

TEST_F(LazyAcks, LeaveBeforeTheirQpIsChangedOrDestroyed)
{
    for (const auto control :
         {+[](Side &side) { side.move_to(RDMADEV_QPS_SQD); },
          +[](Side &side) { side.move_to(RDMADEV_QPS_RESET); },
          +[](Side &side) { side.qp.drain(); }, +[](Side &side) { side.qp.reset(); }}) {
        Dialogue other({.lazy_acks = true});
        other.say(write(0));
        control(other.side);
        const auto packets = other.net.sent(&Frame::packet);
        ASSERT_EQ(packets.size(), 1U);
        EXPECT_EQ(packets[0].op, Op::kAck);
    }
}

TEST_F(LazyAcks, HoldUpNeitherDuplicatesNorNaksNorResponses)
{
    EXPECT_EQ(d.reply_to(write(0)), "Ack 0");
    EXPECT_EQ(d.reply_to(write(1)), "");
    EXPECT_EQ(d.reply_to(write(3)), "NakSequence 2");
    EXPECT_EQ(d.reply_to(write(2)), "");
    EXPECT_EQ(d.reply_to(pkt::data(Op::kSendOnly, 3, 8)), "RnrNak 3");
    EXPECT_EQ(d.reply_to(write(3)), "");
    EXPECT_EQ(d.reply_to(pkt::read(4, d.memory.remote(), 8)), "ResponseOnly 4");
    EXPECT_EQ(d.reply_to(write(5)), "");
    EXPECT_EQ(d.reply_to(pkt::write_only(6, {1, 2}, 8)), "NakAccess 6");
}

/// Or the peer would flush a request that was carried out.
TEST(LazyAck, LeavesBeforeTheDreq)
{
    Negotiation n(Stage::kReqPolled);
    rdmadev_conn_param conn = rdmadev_conn_param_default();
    conn.lazy_acks = true;
    n.accept({.conn = &conn});
    Packet write = pkt::write_only(n.side.qp.query().rq_psn, {}, 0);
    write.dest_qp = n.side.qp.num();
    write.from = kPeer;
    write.to = kOwn;
    n.deliver(write);
    ASSERT_EQ(n.net.log.size(), 1U) << "only the REP";
    n.side.qp.disconnect();
    EXPECT_EQ(n.heard(), "REP, DREQ");
    EXPECT_EQ(n.net.log.at(1).packet->op, Op::kAck);
}

} // namespace
} // namespace rdmadev::test
