// SPDX-License-Identifier: BSD-3-Clause
// Registration, bind and invalidate among requests that are delayed or sent again.
#include "scenes.hpp"

namespace rdmadev::test {
namespace {

constexpr uint64_t kIova = 0x10000;

class Keys : public testing::Test {
protected:
    /// Both make a key for the start of memory.
    [[nodiscard]] Request registration(uint32_t size) const
    {
        constexpr uint32_t kAccess = RDMADEV_ACCESS_LOCAL_WRITE | kRemoteAccess;
        return wr::reg({.region = region, .key = region_key, .access = kAccess, .iova = kIova},
                       d.memory.sge(0, size));
    }

    [[nodiscard]] Request binding() const
    {
        return wr::bind({.window = window,
                         .key = window_key,
                         .access = kRemoteAccess,
                         .mr = d.memory.mr,
                         .addr = d.memory.addr(),
                         .length = 8});
    }

    Dialogue d;
    FastReg region{d.node.host.worker, d.node.host.pd, 4};
    Window window{d.node.host.worker, d.node.host.pd, RDMADEV_MW_TYPE_2};
    uint32_t region_key = region.next_key();
    uint32_t window_key = window.next_key();
};

// Each would fail if it ran a second time.
TEST_F(Keys, RegistrationBindAndInvalidateRunOnceUnderRetransmission)
{
    d.side.post({d.write(8).id(1), registration(8).id(2), binding().id(3), d.write(8).id(4),
                 wr::local_inv(window_key).id(5), d.write(8).id(6)});
    const std::string requests = "WriteOnly 0, WriteOnly 1, WriteOnly 2";
    EXPECT_EQ(d.heard(), requests);
    EXPECT_EQ(d.reply_to(pkt::ack(0, kNakSequence)), requests);
    d.wait_for_frame();
    EXPECT_EQ(d.heard(), requests);
    EXPECT_EQ(d.sends(), "") << "completions keep their order";

    EXPECT_EQ(d.reply_to(pkt::ack(1, kNakSequence)), "WriteOnly 1, WriteOnly 2");
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS, 3 SUCCESS");
    d.say(pkt::ack(2));
    EXPECT_EQ(d.sends(), "4 SUCCESS, 5 SUCCESS, 6 SUCCESS");
    EXPECT_EQ(d.reply_to(pkt::write_only(0, {kIova, region_key}, 8)), "Ack 0");
    EXPECT_EQ(d.reply_to(pkt::write_only(1, {d.memory.addr(), window_key}, 8)), "NakAccess 1");
}

TEST_F(Keys, RetransmissionDoesNotReviveAKeyThatThePeerInvalidated)
{
    d.side.post_recv({});
    d.side.post({d.write(8), registration(8), d.write(8)});
    Packet send = pkt::data(Op::kSendOnlyInv, 0, 0);
    send.imm = region_key;
    d.say(send);
    EXPECT_EQ(d.side.next_recv().invalidated_rkey, region_key);
    d.wait_for_frame();
    EXPECT_EQ(d.reply_to(pkt::write_only(1, {kIova, region_key}, 8)), "NakAccess 1");
    EXPECT_TRUE(d.untouched());
}

TEST_F(Keys, DuplicateSendWithInvalidateSparesTheKeysNextLife)
{
    d.side.post_recv({});
    d.side.complete(binding());
    Packet send = pkt::data(Op::kSendOnlyInv, 0, 0);
    send.imm = window_key;
    d.say(send);
    d.side.complete(binding());
    EXPECT_EQ(d.reply_to(send), "Ack 0");
    EXPECT_EQ(d.reply_to(pkt::write_only(1, {d.memory.addr(), window_key}, 8)), "Ack 1");
}

TEST_F(Keys, SendWithInvalidateThatMeetsNoReceiveInvalidatesNothing)
{
    d.side.complete(binding());
    Packet send = pkt::data(Op::kSendOnlyInv, 0, 0);
    send.imm = window_key;
    EXPECT_EQ(d.reply_to(send), "RnrNak 0");
    d.side.post_recv({});
    EXPECT_EQ(d.reply_to(send), "Ack 0");
    EXPECT_EQ(d.reply_to(pkt::read(1, {d.memory.addr(), window_key}, 8)), "NakAccess 1");
}

TEST_F(Keys, FencedInvalidateLetsARepeatedReadLand)
{
    d.side.post({registration(2 * kMtu).id(1),
                 wr::read(rdmadev_sge{kIova, 2 * kMtu, region_key}, kPeerMemory).id(2),
                 wr::local_inv(region_key).fenced().id(3)});
    d.say(pkt::data(Op::kResponseFirst, 0, kMtu));
    d.wait_for_frame();
    d.say(pkt::data(Op::kResponseOnly, 1, kMtu, kMtu));
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS, 3 SUCCESS");
    EXPECT_TRUE(d.placed(2 * kMtu));
}

TEST_F(Keys, UnfencedInvalidateDoesNotWaitForARead)
{
    d.side.post({registration(8).id(1),
                 wr::read(rdmadev_sge{kIova, 8, region_key}, kPeerMemory).id(2),
                 wr::local_inv(region_key).id(3)});
    d.say(pkt::data(Op::kResponseOnly, 0, 8));
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 LOC_PROT_ERR, 3 WR_FLUSH_ERR");
    EXPECT_TRUE(d.untouched());
}

TEST_F(Keys, RegistrationIgnoresTheFenceFlag)
{
    d.side.post({d.read(8), registration(8).fenced(), d.write(8)});
    EXPECT_EQ(d.heard(), "Read 0, WriteOnly 1");
}

TEST_F(Keys, LocalRequestsAloneStartNoTimer)
{
    d.side.post({registration(8).id(1), wr::local_inv(region_key).fenced().id(2)});
    d.net.run_for(1s);
    EXPECT_EQ(d.sends(), "1 SUCCESS, 2 SUCCESS");
    EXPECT_EQ(d.heard(), "");
    EXPECT_EQ(d.node.count("local_ack_timeout_err"), 0U);
}

} // namespace
} // namespace rdmadev::test
