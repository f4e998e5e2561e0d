// SPDX-License-Identifier: BSD-3-Clause
// Requests that are well-formed and in sequence, but that a responder must refuse with a NAK.
#include "scenes.hpp"

#include <sys/mman.h>

#include <limits>

namespace rdmadev::test {
namespace {

void expect_refused(Dialogue &d, const Packet &request, const std::string &nak)
{
    SCOPED_TRACE(request);
    EXPECT_EQ(d.reply_to(request), nak + " " + std::to_string(request.psn));
    EXPECT_EQ(d.side.state(), RDMADEV_QPS_ERR);
}

/// Says the packet on a new connection, with its address and key set by @p aim.
void expect_first_refused(Packet request, const std::string &nak, const std::string &event,
                          const std::function<Remote(const Buffer &)> &aim = {})
{
    Dialogue d;
    const Remote target = aim ? aim(d.memory) : d.memory.remote();
    request.va = target.addr;
    request.rkey = target.rkey;
    expect_refused(d, request, nak);
    EXPECT_EQ(d.events(), event) << request;
    EXPECT_TRUE(d.untouched()) << request;
}

void expect_invalid(const Packet &request)
{
    expect_first_refused(request, "NakInvalid", "QP_REQ_ERR");
}

TEST(Refusal, MiddleOrLastWithNoFirst)
{
    for (const Op op : {Op::kSendMiddle, Op::kSendLast, Op::kSendLastImm, Op::kSendLastInv,
                        Op::kWriteMiddle, Op::kWriteLast, Op::kWriteLastImm}) {
        expect_invalid(pkt::data(op, 0, kMtu));
    }
}

TEST(Refusal, AnythingButTheRestOfAWrite)
{
    for (const Op op : {Op::kSendFirst, Op::kSendMiddle, Op::kSendLast, Op::kSendOnly,
                        Op::kWriteFirst, Op::kWriteOnly, Op::kRead, Op::kFetchAdd}) {
        Dialogue d;
        d.side.post_recv(d.memory.sge(4096, 4096));
        d.say(pkt::write(Op::kWriteFirst, 0, d.memory.remote(), 2 * kMtu, kMtu));
        const size_t size = op >= Op::kRead ? 0 : kMtu;
        expect_refused(d, pkt::write(op, 1, d.memory.remote(kMtu), kMtu, size), "NakInvalid");
        EXPECT_TRUE(d.placed(kMtu));
    }
}

TEST(Refusal, AnythingButTheRestOfASend)
{
    for (const Op op : {Op::kSendFirst, Op::kSendOnly, Op::kWriteMiddle, Op::kWriteLast,
                        Op::kWriteOnly, Op::kRead, Op::kCompareSwap}) {
        Dialogue d;
        d.side.post_recv(d.memory.sge());
        d.say(pkt::data(Op::kSendFirst, 0, kMtu));
        const size_t size = op >= Op::kRead ? 0 : kMtu;
        expect_refused(d, pkt::write(op, 1, d.memory.remote(kMtu), kMtu, size), "NakInvalid");
        EXPECT_NE(d.side.next_recv().status, RDMADEV_WC_SUCCESS);
        EXPECT_TRUE(d.placed(kMtu));
    }
}

TEST(Refusal, FirstPacketThatDisagreesWithItsReth)
{
    expect_invalid(pkt::write(Op::kWriteOnly, 0, {}, 8, 9));
    expect_invalid(pkt::write(Op::kWriteOnly, 0, {}, 8, 7));
    expect_invalid(pkt::write(Op::kWriteOnly, 0, {}, 8, 0));
    expect_invalid(pkt::write(Op::kWriteOnly, 0, {}, 0, 8));
    expect_invalid(pkt::write(Op::kWriteFirst, 0, {}, 0, kMtu));
    expect_invalid(pkt::write(Op::kWriteFirst, 0, {}, kMtu - 1, kMtu));
    expect_invalid(pkt::write(Op::kWriteFirst, 0, {}, kMtu, kMtu));
}

TEST(Refusal, LaterPacketThatDisagreesWithTheRethOrTheMtu)
{
    struct Case {
        uint32_t rest;
        Op op;
        size_t size;
    };
    for (const auto &[rest, op, size] :
         {Case{8, Op::kWriteLast, 9}, Case{8, Op::kWriteLast, 7}, Case{8, Op::kWriteLast, 0},
          Case{8, Op::kWriteMiddle, kMtu}, Case{kMtu, Op::kWriteMiddle, kMtu},
          Case{2 * kMtu, Op::kWriteLast, kMtu}, Case{2 * kMtu, Op::kWriteLast, 2 * kMtu},
          Case{2 * kMtu, Op::kWriteMiddle, kMtu - 4}}) {
        Dialogue d;
        d.say(pkt::write(Op::kWriteFirst, 0, d.memory.remote(), kMtu + rest, kMtu));
        expect_refused(d, pkt::data(op, 1, size, kMtu), "NakInvalid");
        EXPECT_TRUE(d.placed(kMtu));
    }
}

TEST(Refusal, FirstPacketThatDisagreesWithTheMtu)
{
    expect_invalid(pkt::write(Op::kWriteFirst, 0, {}, 4 * kMtu, kMtu - 4));
    expect_invalid(pkt::write(Op::kWriteFirst, 0, {}, 4 * kMtu, 2 * kMtu));
    expect_invalid(pkt::write_only(0, {}, kMtu + 1));
    for (const Packet &send :
         {pkt::data(Op::kSendFirst, 0, kMtu - 1), pkt::data(Op::kSendOnly, 0, kMtu + 1)}) {
        Dialogue d;
        d.side.post_recv(d.memory.sge());
        expect_refused(d, send, "NakInvalid");
        EXPECT_TRUE(d.untouched());
    }
}

TEST(Refusal, ReadOrAtomicWithAPayload)
{
    expect_invalid(pkt::write(Op::kRead, 0, {}, 8, 4));
    expect_invalid(pkt::write(Op::kFetchAdd, 0, {}, 0, 4));
}

TEST(Refusal, ReservedOpcodeOfRc)
{
    for (const int op : {0x15, 0x18, 0x1f}) {
        expect_invalid({.op = static_cast<Op>(op), .ack_req = true});
    }
}

TEST(Refusal, AddressesOutsideTheRegionOrThatOverflow)
{
    constexpr uint64_t kTop = std::numeric_limits<uint64_t>::max();
    const auto at = [](uint64_t address) {
        return [address](const Buffer &memory) { return Remote{address, memory.remote().rkey}; };
    };
    const auto before = [](const Buffer &memory) { return memory.remote(size_t{0} - 8); };
    const auto after = [](const Buffer &memory) { return memory.remote(memory.size()); };
    const auto alias = [](const Buffer &memory) { return memory.remote(size_t{1} << 32U); };
    for (const Packet &request :
         {pkt::write_only(0, {}, 16), pkt::read(0, {}, 16), pkt::fetch_add(0, {}, 1)}) {
        for (const auto &aim : std::initializer_list<std::function<Remote(const Buffer &)>>{
                 at(0), at(kTop - 7), before, after, alias}) {
            expect_first_refused(request, "NakAccess", "QP_ACCESS_ERR", aim);
        }
    }
}

TEST(Refusal, MessageThatEndsOutsideTheRegionIsRefusedAtItsStart)
{
    const auto near_end = [](const Buffer &memory) { return memory.remote(memory.size() - kMtu); };
    for (const Packet &request :
         {pkt::write(Op::kWriteFirst, 0, {}, kMtu + 1, kMtu), pkt::read(0, {}, kMtu + 1)}) {
        expect_first_refused(request, "NakAccess", "QP_ACCESS_ERR", near_end);
    }
}

TEST(Refusal, LengthPastTheLargestMessage)
{
    for (const uint32_t length : {0x80000001U, 0xffffff01U, 0xffffffffU}) {
        expect_invalid(pkt::read(0, {}, length));
        expect_first_refused(pkt::write(Op::kWriteFirst, 0, {}, length, kMtu), "NakAccess",
                             "QP_ACCESS_ERR");
    }
}

TEST(Refusal, OperationThatTheQpForbids)
{
    for (const uint32_t right :
         {RDMADEV_ACCESS_REMOTE_WRITE, RDMADEV_ACCESS_REMOTE_READ, RDMADEV_ACCESS_REMOTE_ATOMIC}) {
        Dialogue d({.access = kRemoteAccess & ~right});
        const Remote at = d.memory.remote();
        const std::map<uint32_t, Packet> needs{
            {RDMADEV_ACCESS_REMOTE_WRITE, pkt::write_only(0, at, 8)},
            {RDMADEV_ACCESS_REMOTE_READ, pkt::read(0, at, 8)},
            {RDMADEV_ACCESS_REMOTE_ATOMIC, pkt::fetch_add(0, at, 1)}};
        expect_refused(d, needs.at(right), "NakInvalid");
        EXPECT_TRUE(d.untouched());
    }
}

TEST(Refusal, RepeatedReadThatTheQpHasSinceForbidden)
{
    Dialogue d;
    d.say(pkt::read(0, d.memory.remote(), 8));
    d.side.qp.modify({.access = RDMADEV_ACCESS_REMOTE_WRITE}, RDMADEV_QP_ACCESS);
    const std::string reply = d.reply_to(pkt::read(0, d.memory.remote(4096), 8));
    EXPECT_EQ(reply.find("Response"), std::string::npos) << reply;
}

TEST(Refusal, MoreReadsThanWereAgreed)
{
    Dialogue d({.rd_atomic = 1});
    const std::string reply = d.reply_to(
        {pkt::read(0, d.memory.remote(), 200 * kMtu), pkt::read(200, d.memory.remote(), 8)});
    EXPECT_TRUE(reply.ends_with("ResponseLast 199, NakInvalid 200")) << reply;
}

TEST(Refusal, SendThatOutgrowsItsReceive)
{
    Dialogue d;
    d.side.post_recv(d.memory.sge(0, kMtu + 7), 1);
    d.side.post_recv(d.memory.sge(), 2);
    d.say(pkt::data(Op::kSendFirst, 0, kMtu));
    expect_refused(d, pkt::data(Op::kSendLast, 1, 8, kMtu), "NakInvalid");
    EXPECT_EQ(d.receives(), "1 LOC_LEN_ERR, 2 WR_FLUSH_ERR");
    EXPECT_EQ(d.events(), "");
    EXPECT_TRUE(d.untouched(kMtu + 7));
}

TEST(Refusal, KeyRevokedInTheMiddleOfAWrite)
{
    Dialogue d;
    d.say(pkt::write(Op::kWriteFirst, 0, d.memory.remote(), 2 * kMtu, kMtu));
    d.memory.mr.reset();
    expect_refused(d, pkt::data(Op::kWriteLast, 1, kMtu), "NakAccess");
    EXPECT_TRUE(d.placed(kMtu));
}

TEST(Refusal, KeyRevokedInTheMiddleOfARead)
{
    Dialogue d;
    d.node.station.tx_budget = 1;
    d.say(pkt::read(0, d.memory.remote(), 256 * kMtu));
    d.memory.mr.reset();
    d.memory.mapping.protect(PROT_NONE);
    d.node.station.tx_budget = Station::kUnlimited;
    const auto answers = d.hear();
    ASSERT_GT(answers.size(), 1U);
    EXPECT_EQ(answers.back().syndrome, kNakAccess);
    EXPECT_EQ(answers.back().psn, answers.size() - 1);
    EXPECT_EQ(d.events(), "QP_ACCESS_ERR");
}

TEST(Refusal, EarlierRequestsAreAnsweredFirstAndLaterOnesNever)
{
    Dialogue d;
    const std::string reply = d.reply_to(
        {pkt::read(0, d.memory.remote(), 100 * kMtu), pkt::write_only(100, kPeerMemory, 8),
         pkt::write_only(100, d.memory.remote(), 8), pkt::write_only(101, d.memory.remote(), 8)});
    EXPECT_TRUE(reply.ends_with("ResponseLast 99, NakAccess 100")) << reply;
    EXPECT_TRUE(d.untouched());
}

TEST(Refusal, NakSurvivesAnEmptyPacketPool)
{
    Dialogue d;
    auto hoard = take_all(d.node.packets);
    EXPECT_EQ(d.reply_to(pkt::write_only(0, kPeerMemory, 8)), "");
    hoard.clear();
    EXPECT_EQ(d.heard(), "NakAccess 0");
    EXPECT_EQ(d.side.state(), RDMADEV_QPS_ERR);
}

} // namespace
} // namespace rdmadev::test
