// SPDX-License-Identifier: BSD-3-Clause
// Rule 4: every failure keeps its own status, and leaves the right states and events at both ends.
#include "conformance.hpp"

namespace rdmadev::test {
namespace {

constexpr uint32_t kWritable = RDMADEV_ACCESS_LOCAL_WRITE;

/// Buffers that a QP must not use, each for one reason.
struct BadBuffers {
    explicit BadBuffers(const Side &side)
        : other_pd(side.host.device), foreign(other_pd, 4096), gone(side.host.pd, 4096),
          good(side.host.pd, 4096)
    {
        gone.mr.reset();
    }

    /// Each is 8 bytes long and aligned. Its key serves as lkey and as rkey.
    [[nodiscard]] std::vector<std::pair<const char *, rdmadev_sge>> all() const
    {
        const uint32_t key = good.mr.lkey();
        EXPECT_EQ(key, good.mr.rkey());
        return {{"wrong low byte", {good.addr(), 8, wrong(key)}},
                {"wrong high byte", {good.addr(), 8, key ^ 0x8000'0000U}},
                {"key 0", {good.addr(), 8, 0}},
                {"deregistered", gone.sge(0, 8)},
                {"other domain", foreign.sge(0, 8)},
                {"before the start", {good.addr() - 8, 8, key}},
                {"past the end", good.sge(4096, 8)},
                {"wraps around", {UINT64_MAX - 7, 8, key}}};
    }

    Pd other_pd;
    Buffer foreign;
    Buffer gone;
    Buffer good;
};

CONFORMANCE_SUITE(Errors);

TEST_P(Errors, ABadLocalBufferIsALocalProtectionError)
{
    const BadBuffers bad(a);
    for (const auto &[why, sge] : bad.all()) {
        SCOPED_TRACE(why);
        expect_failure(prepare(RDMADEV_WR_SEND, sge, b.memory), RDMADEV_WC_LOC_PROT_ERR);
        for (const auto opcode : kOneSided) {
            expect_failure(prepare(opcode, sge, b.memory), RDMADEV_WC_LOC_PROT_ERR);
        }
    }
}

TEST_P(Errors, ALocalBufferThatGoesBadPartWayIsALocalProtectionError)
{
    for (const auto opcode : kTransfers) {
        const auto overrun = a.memory.sge(a.memory.size() - 3000, 3001);
        expect_failure(prepare(opcode, {a.memory.sge(0, 3000), overrun}, b.memory),
                       RDMADEV_WC_LOC_PROT_ERR);
    }
}

TEST_P(Errors, AReadOrAtomicIntoABufferWithoutLocalWriteIsALocalProtectionError)
{
    const Buffer read_only(near.pd, 8, 0);
    b.memory.word() = 1;
    expect_failure(wr::read(read_only.sge(), b.memory.remote()), RDMADEV_WC_LOC_PROT_ERR);
    for (const auto opcode : kAtomics) {
        expect_failure(prepare(opcode, read_only.sge(), b.memory), RDMADEV_WC_LOC_PROT_ERR);
    }
    EXPECT_TRUE(is_zero(read_only.bytes()));
}

TEST_P(Errors, ABadRemoteBufferIsARemoteAccessError)
{
    const BadBuffers bad(b);
    fill_pattern(a.memory.bytes(0, 8), 1);
    for (const auto &[why, sge] : bad.all()) {
        SCOPED_TRACE(why);
        for (const auto opcode : kOneSided) {
            expect_no_access({sge.addr, sge.lkey}, opcode);
        }
    }
    EXPECT_TRUE(has_pattern(a.memory.bytes(0, 8), 1));
    for (const Buffer *buffer : {&bad.foreign, &bad.gone, &bad.good}) {
        EXPECT_TRUE(is_zero(buffer->bytes()));
    }
}

TEST_P(Errors, AMessageOneByteLongerThanItsRemoteRegionIsARemoteAccessError)
{
    const Buffer target(far.pd, 4096);
    fill_pattern(a.memory.bytes(0, 4097), 1);
    for (const auto opcode : {RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ}) {
        expect_failure(prepare(opcode, a.memory.sge(0, 4097), target), RDMADEV_WC_REM_ACCESS_ERR,
                       kAccessEvent);
    }
    EXPECT_TRUE(is_zero(target.bytes()));
}

TEST_P(Errors, ARegionThatLacksTheRightIsARemoteAccessError)
{
    for (const auto opcode : kOneSided) {
        const Buffer enough(far.pd, 8, kWritable | right_for(opcode));
        a.complete(prepare(opcode, a.memory.sge(0, 8), enough));
        const Buffer lacking(far.pd, 8, kFullAccess & ~right_for(opcode));
        expect_no_access(lacking.remote(), opcode);
    }
}

TEST_P(Errors, AWriteWithImmediateToABadKeyFailsItsReceive)
{
    b.post_recv({});
    expect_failure(
        wr::write(a.memory.sge(0, 8), {b.memory.addr(), wrong(b.memory.mr.rkey())}).imm(1),
        RDMADEV_WC_REM_ACCESS_ERR, {.receive = RDMADEV_WC_LOC_ACCESS_ERR});
}

TEST_P(Errors, AnOperationThatTheRespondersQpForbidsIsAnInvalidRequest)
{
    for (const auto opcode : kOneSided) {
        reconnect({.access = right_for(opcode)});
        a.complete(prepare(opcode, a.memory.sge(0, 8), b.memory));
        reconnect({.access = kRemoteAccess & ~right_for(opcode)});
        expect_failure(prepare(opcode, a.memory.sge(0, 8), b.memory), RDMADEV_WC_REM_INV_REQ_ERR,
                       kRequestEvent);
    }
}

TEST_P(Errors, ABadReceiveBufferIsARemoteOperationError)
{
    const BadBuffers bad(b);
    const Buffer read_only(far.pd, 8, 0);
    auto cases = bad.all();
    cases.emplace_back("no LOCAL_WRITE", read_only.sge());
    for (const auto &[why, sge] : cases) {
        SCOPED_TRACE(why);
        b.post_recv(sge);
        expect_failure(wr::send(a.memory.sge(0, 8)).imm(1), RDMADEV_WC_REM_OP_ERR,
                       {.receive = RDMADEV_WC_LOC_PROT_ERR});
    }
}

TEST_P(Errors, AReceiveThatIsTooSmallIsAnInvalidRequest)
{
    fill_pattern(a.memory.bytes(), 1);
    for (const uint32_t room : {0U, 7U, kMtu, 3 * kMtu + 5}) {
        b.post_recv(b.memory.sge(0, room));
        expect_failure(wr::send(a.memory.sge(0, room + 1)), RDMADEV_WC_REM_INV_REQ_ERR,
                       {.receive = RDMADEV_WC_LOC_LEN_ERR});
        EXPECT_TRUE(is_zero(b.memory.bytes(room)));
    }
}

TEST_P(Errors, AMisalignedAtomicIsAnInvalidRequest)
{
    for (const auto opcode : kAtomics) {
        for (const size_t offset : {1, 4}) {
            expect_failure(prepare(opcode, a.memory.sge(0, 8), b.memory, offset),
                           RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
        }
    }
    EXPECT_TRUE(is_zero(b.memory.bytes()));
}

TEST_P(Errors, AnAtomicWhoseResultIsNotEightBytesIsALocalLengthError)
{
    for (const auto opcode : kAtomics) {
        for (const size_t length : {0, 7, 9}) {
            expect_failure(prepare(opcode, a.memory.sge(0, length), b.memory),
                           RDMADEV_WC_LOC_LEN_ERR);
        }
    }
}

TEST_P(Errors, AReadOrAtomicThatAnEndHasNoRoomForFails)
{
    const auto allow_none = [](Side &side, uint32_t limit) {
        side.move_to(RDMADEV_QPS_SQD);
        side.qp.modify({}, limit);
        side.move_to(RDMADEV_QPS_RTS);
    };
    for (const auto opcode : {RDMADEV_WR_RDMA_READ, RDMADEV_WR_ATOMIC_FETCH_AND_ADD}) {
        const auto request = prepare(opcode, a.memory.sge(0, 8), b.memory);
        allow_none(a, RDMADEV_QP_MAX_RD_ATOMIC);
        expect_failure(request, RDMADEV_WC_LOC_QP_OP_ERR);
        allow_none(b, RDMADEV_QP_MAX_DEST_RD_ATOMIC);
        expect_failure(request, RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
    }
}

TEST_P(Errors, NoReceiveExhaustsTheRnrRetries)
{
    for (const uint8_t retries : {uint8_t{0}, uint8_t{1}, uint8_t{6}}) {
        for (const auto &request : {wr::send({}), wr::write({}, {}).imm(1)}) {
            reconnect({.rnr_retry = retries});
            const uint64_t before = counter(a.qp, "rnr_nak_retry_err");
            expect_failure(request, RDMADEV_WC_RNR_RETRY_EXC_ERR);
            EXPECT_EQ(counter(a.qp, "rnr_nak_retry_err") - before, retries + 1U);
        }
    }
}

constexpr Link kImpatient{.timeout = 8, .retry_cnt = 2};

TEST_P(Errors, APeerThatIsNotReadyExhaustsTheRetries)
{
    for (const auto state : {RDMADEV_QPS_RESET, RDMADEV_QPS_INIT, RDMADEV_QPS_ERR}) {
        reconnect(kImpatient);
        b.move_to(state == RDMADEV_QPS_ERR ? state : RDMADEV_QPS_RESET);
        if (state == RDMADEV_QPS_INIT) {
            b.qp.modify({.state = state}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
        }
        post_writes(a, b, 3);
        const auto wc = near.take(a.send_cq, 3);
        EXPECT_TRUE(completed(wc[0], 0, RDMADEV_WC_RETRY_EXC_ERR));
        EXPECT_TRUE(fail_once(wc, RDMADEV_WC_RETRY_EXC_ERR));
        EXPECT_EQ(a.state(), RDMADEV_QPS_ERR);
        EXPECT_EQ(b.state(), state);
        EXPECT_TRUE(near.events().empty() && far.events().empty());
    }
}

TEST_P(Errors, APeerThatIsGoneExhaustsExactlyTheRetriesAllowed)
{
    settle();
    reconnect(kImpatient);
    b.qp.reset();
    EXPECT_EQ(a.run(wr::read(a.memory.sge(0, 8), b.memory.remote())).status,
              RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(counter(a.qp, "retransmitted_packets"), kImpatient.retry_cnt);
}

TEST_P(Errors, ATimeoutOfZeroWaitsForEver)
{
    reconnect({.timeout = 0, .retry_cnt = 0});
    b.move_to(RDMADEV_QPS_ERR);
    post_writes(a, b, 1);

    Pair impatient(near, far, {}, {}, kImpatient);
    impatient.b.qp.reset();
    EXPECT_EQ(impatient.a.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(a.state(), RDMADEV_QPS_RTS);
    EXPECT_EQ(counter(a.qp, "local_ack_timeout_err"), 0U);
}

TEST_P(Errors, ABadBindIsAWindowBindError)
{
    const BadBuffers bad(a);
    const Buffer unbindable(near.pd, 8, kFullAccess & ~RDMADEV_ACCESS_MW_BIND);
    const auto expect_bad = [&](const char *why, Window &window, const Buffer &buffer,
                                size_t offset, uint64_t length) {
        SCOPED_TRACE(why);
        expect_failure(wr::bind({window, window.next_key(), kRemoteAccess, buffer.mr,
                                 buffer.addr(offset), length}),
                       RDMADEV_WC_MW_BIND_ERR);
    };
    for (const auto type : {RDMADEV_MW_TYPE_1, RDMADEV_MW_TYPE_2}) {
        Window window(near.worker, near.pd, type);
        Window foreign(near.worker, bad.other_pd, type);
        expect_bad("past the end", window, bad.good, 1, 4096);
        expect_bad("before the start", window, bad.good, -1, 8);
        expect_bad("wraps around", window, bad.good, 8, UINT64_MAX);
        expect_bad("region of another domain", window, bad.foreign, 0, 8);
        expect_bad("window of another domain", foreign, bad.good, 0, 8);
        expect_bad("both of another domain", foreign, bad.foreign, 0, 8);
        expect_bad("no MW_BIND", window, unbindable, 0, 8);
    }
    Window type1(near.worker, near.pd, RDMADEV_MW_TYPE_1);
    expect_failure(wr::bind({type1, type1.next_key(), RDMADEV_ACCESS_ZERO_BASED, bad.good.mr,
                             bad.good.addr(), 8}),
                   RDMADEV_WC_MW_BIND_ERR);
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_2);
    expect_bad("type 2 of length 0", window, bad.good, 0, 0);
    a.complete(wr::bind({window, window.next_key(), 0, bad.good.mr, bad.good.addr(), 8}));
    expect_bad("type 2 bound already", window, bad.good, 0, 8);
}

TEST_P(Errors, ABadFastRegistrationIsAWindowBindErrorAndHoldsNothing)
{
    BadBuffers bad(a);
    const Buffer read_only(near.pd, 8, 0);
    FastReg region(near.worker, near.pd, 2);
    FastReg foreign(near.worker, bad.other_pd, 2);
    const auto expect_bad = [&](const char *why, FastReg &into, const Local &buffers,
                                uint64_t iova = 0) {
        SCOPED_TRACE(why);
        expect_failure(wr::reg({into, into.next_key(), kWritable, iova}, buffers),
                       RDMADEV_WC_MW_BIND_ERR);
    };
    const auto good = bad.good.sge(0, 8);
    for (const auto &[why, sge] : bad.all()) {
        expect_bad(why, region, {good, sge});
    }
    expect_bad("more buffers than it has room for", region, {good, good, good});
    expect_bad("more rights than its buffer", region, read_only.sge());
    expect_bad("region of another domain", foreign, good);
    expect_bad("addresses wrap around", region, good, UINT64_MAX - 3);
    a.complete(wr::reg({region, region.next_key(), kWritable}, a.memory.sge()));
    expect_bad("registered already", region, good);
    EXPECT_NO_THROW(bad.good.mr.reset());
}

/// Keys on a side's host that it may not invalidate.
struct BadKeys {
    BadKeys(Side &side, Host &peer)
        : other(side.host, peer), type1(side.host.worker, side.host.pd, RDMADEV_MW_TYPE_1),
          type2(side.host.worker, side.host.pd, RDMADEV_MW_TYPE_2),
          region(side.host.worker, side.host.pd, 1)
    {
        const auto bind = [&](Window &window) {
            const uint32_t key = window.next_key();
            other.a.complete(
                wr::bind({window, key, kRemoteAccess, side.memory.mr, side.memory.addr(), 8}));
            return key;
        };
        const uint32_t registered = region.next_key();
        other.a.complete(wr::reg({region, registered}, side.memory.sge()));
        all = {{"no such key", wrong(side.memory.mr.rkey())},
               {"a plain region", side.memory.mr.rkey()},
               {"a type 1 window", bind(type1)},
               {"another QP's window", bind(type2)},
               {"a stale key", wrong(registered)}};
    }

    Pair other;
    Window type1;
    Window type2;
    FastReg region;
    std::vector<std::pair<const char *, uint32_t>> all;
};

TEST_P(Errors, ABadLocalInvalidateIsAWindowBindError)
{
    const BadKeys bad(a, far);
    for (const auto &[why, key] : bad.all) {
        SCOPED_TRACE(why);
        expect_failure(wr::local_inv(key), RDMADEV_WC_MW_BIND_ERR);
    }
}

TEST_P(Errors, ABadSendWithInvalidateIsARemoteAccessError)
{
    const BadKeys bad(b, near);
    for (const auto &[why, key] : bad.all) {
        SCOPED_TRACE(why);
        b.post_recv(b.memory.sge());
        expect_failure(wr::send(a.memory.sge(0, 8)).invalidating(key), RDMADEV_WC_REM_ACCESS_ERR,
                       {.receive = RDMADEV_WC_LOC_ACCESS_ERR});
    }
}

TEST_P(Errors, AMessageOfNoBytesHasNoAddressOrKeyChecked)
{
    const Remote nowhere{0xdead, 0xbeef};
    post_receives(b, 2);
    a.post({wr::write({}, nowhere).id(0), wr::read({}, nowhere).id(1), wr::send({}).id(2),
            wr::write({}, nowhere).imm(1).id(3)});
    EXPECT_TRUE(in_order(near.take(a.send_cq, 4), 4));
    EXPECT_TRUE(in_order(far.take(b.recv_cq, 2), 2));
}

TEST_P(Errors, WithTwoFaultsTheEarlierOneWins)
{
    const rdmadev_sge local{a.memory.addr(), 8, wrong(a.memory.mr.lkey())};
    const Remote remote{b.memory.addr(), wrong(b.memory.mr.rkey())};
    expect_failure(wr::write(local, remote), RDMADEV_WC_LOC_PROT_ERR);
    expect_failure(wr::read(local, remote), RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent);
    for (const auto opcode : kAtomics) {
        expect_failure(one_sided(opcode, local, remote), RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent);
        expect_failure(one_sided(opcode, local, {remote.addr + 1, remote.rkey}),
                       RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
    }
}

TEST_P(Errors, WorkBeforeAFailureSucceedsAndWorkAfterItNeverRuns)
{
    const std::array<std::pair<Request, rdmadev_wc_status>, 3> failures{{
        {wr::write(rdmadev_sge{0, 8, 0}, b.memory.remote()), RDMADEV_WC_LOC_PROT_ERR},
        {wr::write(a.memory.sge(0, 8), {}), RDMADEV_WC_REM_ACCESS_ERR},
        {wr::local_inv(0), RDMADEV_WC_MW_BIND_ERR},
    }};
    for (auto [failure, cause] : failures) {
        reconnect();
        fill_pattern(b.memory.bytes(8, 50000), cause);
        post_together({wr::write(a.memory.sge(0, 8), b.memory.remote(60000)).id(0),
                       wr::read(a.memory.sge(8, 50000), b.memory.remote(8)).id(1), failure.id(2),
                       wr::fetch_add(a.memory.sge(0, 8), b.memory.remote(), 1).id(3)});
        const auto wc = near.take(a.send_cq, 4);
        EXPECT_TRUE(completed(wc[2], 2, cause));
        EXPECT_TRUE(fail_once(wc, cause));
        EXPECT_TRUE(has_pattern(a.memory.bytes(8, 50000), cause));
        settle();
        EXPECT_EQ(b.memory.word(), 0U);
    }
}

TEST_P(Errors, AFailedResponderFlushesBothItsQueuesAndSparesOtherQps)
{
    Pair other(near, far);
    post_receives(b, 3);
    b.post(wr::send({}).id(9));
    EXPECT_EQ(a.run(wr::write(a.memory.sge(0, 8), {})).status, RDMADEV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(in_order(far.take(b.recv_cq, 3), 3, 0, RDMADEV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(completed(b.next_send(), 9, RDMADEV_WC_WR_FLUSH_ERR));
    other.a.complete(wr::write(a.memory.sge(0, 8), b.memory.remote()));
}

TEST_P(Errors, AFailedCompletionKeepsItsOpcode)
{
    FastReg region(near.worker, near.pd, 1);
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_1);
    const auto sge = a.memory.sge(0, 8);
    const std::vector<std::pair<Request, rdmadev_wc_opcode>> cases{
        {wr::send(sge).imm(1), RDMADEV_WC_SEND},
        {wr::send(sge).invalidating(1), RDMADEV_WC_SEND},
        {wr::write(sge, {}).imm(1), RDMADEV_WC_RDMA_WRITE},
        {wr::read(sge, {}), RDMADEV_WC_RDMA_READ},
        {wr::fetch_add(sge, {}, 1), RDMADEV_WC_FETCH_ADD},
        {wr::compare_swap(sge, {}, 1, 1), RDMADEV_WC_COMP_SWAP},
        {wr::local_inv(1), RDMADEV_WC_LOCAL_INV},
        {wr::reg({region, region.next_key()}, sge), RDMADEV_WC_REG_MR},
        {wr::bind({window, window.next_key(), 0, a.memory.mr, sge.addr, 8}), RDMADEV_WC_BIND_MW},
    };
    a.move_to(RDMADEV_QPS_ERR);
    for (const auto &[request, opcode] : cases) {
        const auto wc = a.run(request);
        EXPECT_EQ(wc.status, RDMADEV_WC_WR_FLUSH_ERR);
        EXPECT_EQ(wc.opcode, opcode);
        EXPECT_EQ(wc.byte_len | wc.imm_data | wc.flags, 0U);
    }
}

CONFORMANCE_SUITE(Events);

void provoke_event(Side &requester)
{
    ASSERT_EQ(requester.run(wr::write(requester.memory.sge(0, 8), {})).status,
              RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_P(Events, WaitUntilTheyAreTakenAFewAtATime)
{
    Pair second(near, far);
    Pair third(near, far);
    for (Side *side : {&a, &second.a, &third.a}) {
        provoke_event(*side);
    }
    settle();
    std::array<rdmadev_event, 2> room{};
    EXPECT_EQ(far.worker.poll_events({}).size(), 0U);
    EXPECT_EQ(far.worker.poll_events(room).size(), 2U);
    EXPECT_EQ(far.worker.poll_events(room).size(), 1U);
    EXPECT_EQ(far.worker.poll_events(room).size(), 0U);
}

TEST_P(Events, GoWhenTheirQpIsResetOrDestroyed)
{
    Pair destroyed(near, far);
    Pair kept(near, far);
    for (Side *side : {&a, &kept.a, &destroyed.a}) {
        provoke_event(*side);
    }
    b.move_to(RDMADEV_QPS_RESET);
    destroyed.b.qp.reset();
    EXPECT_EQ(far.next_event().qp, kept.b.qp.get());
    EXPECT_TRUE(far.events().empty());
}

} // namespace
} // namespace rdmadev::test
