// SPDX-License-Identifier: BSD-3-Clause
// Rule 4: every failure keeps its own status, and leaves the right states and events at both ends.
#include "conformance.hpp"

namespace rdmadev::test {
namespace {

constexpr uint32_t kWritable = RDMADEV_ACCESS_LOCAL_WRITE;
constexpr std::array kFetches{RDMADEV_WR_RDMA_READ, RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
                              RDMADEV_WR_ATOMIC_CMP_AND_SWP};

/// Buffers that a QP must not use, each for one reason.
struct BadBuffers {
    explicit BadBuffers(const Side &side)
        : other_pd(side.host.device), foreign(other_pd, 4096), gone(side.host.pd, 4096),
          good(side.host.pd, 4096),
          checks_low_byte(!deviates(side.host.info(), Deviation::ignores_low_key_byte))
    {
        gone.mr.reset();
    }

    /// Each is 8 bytes long and aligned. Its key serves as lkey and as rkey.
    [[nodiscard]] std::vector<std::pair<const char *, rdmadev_sge>> all() const
    {
        const uint32_t key = good.mr.lkey();
        EXPECT_EQ(key, good.mr.rkey());
        std::vector<std::pair<const char *, rdmadev_sge>> cases{
            {"wrong high byte", {good.addr(), 8, key ^ 0x8000'0000U}},
            {"key 0", {good.addr(), 8, 0}},
            {"deregistered", gone.sge(0, 8)},
            {"other domain", foreign.sge(0, 8)},
            {"before the start", {good.addr() - 8, 8, key}},
            {"past the end", good.sge(4096, 8)},
            {"wraps around", {UINT64_MAX - 7, 8, key}}};
        if (checks_low_byte) {
            cases.emplace_back("wrong low byte", rdmadev_sge{good.addr(), 8, wrong(key)});
        }
        return cases;
    }

    Pd other_pd;
    Buffer foreign;
    Buffer gone;
    Buffer good;
    bool checks_low_byte;
};

CONFORMANCE_SUITE(Errors);

TEST_P(Errors, ABadLocalBufferIsALocalProtectionError)
{
    const BadBuffers bad(a);
    for (const auto &[why, sge] : bad.all()) {
        SCOPED_TRACE(why);
        expect_failure(prepare(RDMADEV_WR_SEND, sge, b.memory), RDMADEV_WC_LOC_PROT_ERR);
        for (const auto opcode : offered(kOneSided)) {
            expect_failure(prepare(opcode, sge, b.memory), RDMADEV_WC_LOC_PROT_ERR);
        }
    }
}

TEST_P(Errors, ALocalBufferThatGoesBadPartWayIsALocalProtectionError)
{
    for (const auto opcode : kTransfers) {
        const auto overrun = a.memory.sge(a.memory.size() - 3000, 3001);
        const bool only_one = opcode == RDMADEV_WR_RDMA_READ && limits().max_read_sge == 1;
        expect_failure(
            prepare(opcode, only_one ? overrun : Local{a.memory.sge(0, 3000), overrun}, b.memory),
            RDMADEV_WC_LOC_PROT_ERR);
    }
}

TEST_P(Errors, AReadOrAtomicIntoABufferWithoutLocalWriteIsALocalProtectionError)
{
    const Buffer read_only(near.pd, 8, 0);
    b.memory.word() = 1;
    for (const auto opcode : offered(kFetches)) {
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
        for (const auto opcode : offered(kOneSided)) {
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
    for (const auto opcode : offered(kOneSided)) {
        const Buffer enough(far.pd, 8, kWritable | right_for(opcode));
        a.complete(prepare(opcode, a.memory.sge(0, 8), enough));
        const Buffer lacking(far.pd, 8, kFullAccess & ~right_for(opcode));
        expect_no_access(lacking.remote(), opcode);
    }
}

TEST_P(Errors, AWriteWithImmediateToABadKeyFailsItsReceive)
{
    need(RDMADEV_CAP_IMMEDIATE);
    b.post_recv({});
    expect_failure(
        wr::write(a.memory.sge(0, 8), {b.memory.addr(), wrong(b.memory.mr.rkey())}).imm(1),
        RDMADEV_WC_REM_ACCESS_ERR, {.receive = RDMADEV_WC_LOC_ACCESS_ERR});
}

TEST_P(Errors, AnOperationThatTheRespondersQpForbidsIsAnInvalidRequest)
{
    for (const auto opcode : offered(kOneSided)) {
        reconnect({.access = right_for(opcode)});
        a.complete(prepare(opcode, a.memory.sge(0, 8), b.memory));
        reconnect({.access = kRemoteAccess & ~right_for(opcode)});
        const auto request = prepare(opcode, a.memory.sge(0, 8), b.memory);
        if (deviates(Deviation::ignores_qp_rights)) {
            a.complete(request);
        } else {
            expect_failure(request, RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
        }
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
        auto send = wr::send(a.memory.sge(0, 8));
        expect_failure(has(RDMADEV_CAP_IMMEDIATE) ? send.imm(1) : send, RDMADEV_WC_REM_OP_ERR,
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
    for (const auto opcode : offered(kAtomics)) {
        for (const size_t offset : {1, 4}) {
            expect_misaligned(opcode, offset);
        }
    }
    EXPECT_TRUE(is_zero(b.memory.bytes()));
}

TEST_P(Errors, AnAtomicWhoseResultIsNotEightBytesIsALocalLengthError)
{
    for (const auto opcode : offered(kAtomics)) {
        for (const size_t length : {0, 7, 9}) {
            expect_failure(prepare(opcode, a.memory.sge(0, length), b.memory),
                           RDMADEV_WC_LOC_LEN_ERR);
        }
    }
}

TEST_P(Errors, AReadOrAtomicThatAnEndHasNoRoomForFails)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    const auto allow_none = [](Side &side, uint32_t limit) {
        side.move_to(RDMADEV_QPS_SQD);
        side.qp.modify({}, limit);
        side.move_to(RDMADEV_QPS_RTS);
    };
    for (const auto opcode : offered(kFetches)) {
        const auto request = prepare(opcode, a.memory.sge(0, 8), b.memory);
        allow_none(a, RDMADEV_QP_MAX_RD_ATOMIC);
        expect_failure(request, RDMADEV_WC_LOC_QP_OP_ERR);
        allow_none(b, RDMADEV_QP_MAX_DEST_RD_ATOMIC);
        expect_failure(request, RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
    }
}

TEST_P(Errors, NoReceiveExhaustsTheRnrRetries)
{
    need(RDMADEV_CAP_RNR_RETRY | RDMADEV_CAP_IMMEDIATE);
    for (const uint8_t retries : {uint8_t{0}, uint8_t{1}, uint8_t{6}}) {
        for (const auto &request : {wr::send({}), wr::write({}, {}).imm(1)}) {
            reconnect({.rnr_retry = retries});
            check(rdmadev_qp_reset_counters(a.qp));
            expect_failure(request, RDMADEV_WC_RNR_RETRY_EXC_ERR);
            expect_count(a.qp, "rnr_nak_retry_err", retries + 1U);
        }
    }
}

constexpr Link kImpatient{.timeout = 8, .retry_cnt = 2};

TEST_P(Errors, APeerThatIsNotReadyExhaustsTheRetries)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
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
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    settle();
    reconnect(kImpatient);
    b.qp.reset();
    EXPECT_EQ(a.run(wr::read(a.memory.sge(0, 8), b.memory.remote())).status,
              RDMADEV_WC_RETRY_EXC_ERR);
    expect_count(a.qp, "retransmitted_packets", kImpatient.retry_cnt);
}

TEST_P(Errors, ATimeoutOfZeroWaitsForEver)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    reconnect({.timeout = 0, .retry_cnt = 0});
    b.move_to(RDMADEV_QPS_ERR);
    post_writes(a, b, 1);

    Pair impatient(near, far, {}, {}, kImpatient);
    impatient.b.qp.reset();
    EXPECT_EQ(impatient.a.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(a.state(), RDMADEV_QPS_RTS);
    expect_count(a.qp, "local_ack_timeout_err", 0);
}

TEST_P(Errors, ABadBindIsAWindowBindError)
{
    need(RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2);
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
    need(RDMADEV_CAP_FASTREG);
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
          type2(side.host.worker, side.host.pd, RDMADEV_MW_TYPE_2)
    {
        const auto bind = [&](Window &window) {
            const uint32_t key = window.next_key();
            other.a.complete(
                wr::bind({window, key, kRemoteAccess, side.memory.mr, side.memory.addr(), 8}));
            return key;
        };
        all = {{"no such key", wrong(side.memory.mr.rkey())},
               {"a plain region", side.memory.mr.rkey()},
               {"a type 1 window", bind(type1)}};
        if (!deviates(side.host.info(), Deviation::any_qp_invalidates)) {
            all.emplace_back("another QP's window", bind(type2));
        }
        if (side.host.has(RDMADEV_CAP_FASTREG)) {
            region = FastReg(side.host.worker, side.host.pd, 1);
            const uint32_t registered = region.next_key();
            other.a.complete(wr::reg({region, registered}, side.memory.sge()));
            all.emplace_back("a stale key", wrong(registered));
        }
    }

    Pair other;
    Window type1;
    Window type2;
    FastReg region;
    std::vector<std::pair<const char *, uint32_t>> all;
};

TEST_P(Errors, ABadLocalInvalidateIsAWindowBindError)
{
    need(RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2);
    const BadKeys bad(a, far);
    for (const auto &[why, key] : bad.all) {
        SCOPED_TRACE(why);
        expect_failure(wr::local_inv(key), RDMADEV_WC_MW_BIND_ERR);
    }
}

TEST_P(Errors, ABadSendWithInvalidateIsARemoteAccessError)
{
    need(RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2 | RDMADEV_CAP_SEND_WITH_INV);
    const BadKeys bad(b, near);
    for (const auto &[why, key] : bad.all) {
        SCOPED_TRACE(why);
        b.post_recv(b.memory.sge());
        auto send = wr::send(a.memory.sge(0, 8));
        if (deviates(Deviation::acks_bad_invalidate)) {
            a.complete(send.invalidating(key));
            EXPECT_TRUE(completed(b.next_recv(), 0, RDMADEV_WC_REM_INV_REQ_ERR));
            await_state(b, RDMADEV_QPS_ERR);
            reconnect();
        } else {
            expect_failure(send.invalidating(key), RDMADEV_WC_REM_ACCESS_ERR,
                           {.receive = RDMADEV_WC_LOC_ACCESS_ERR});
        }
    }
}

TEST_P(Errors, AMessageOfNoBytesHasNoAddressOrKeyChecked)
{
    const Remote nowhere{0xdead, 0xbeef};
    post_receives(b, 2);
    a.post({wr::write({}, nowhere).id(0), wr::read({}, nowhere).id(1), wr::send({}).id(2),
            (has(RDMADEV_CAP_IMMEDIATE) ? wr::write({}, nowhere).imm(1) : wr::send({})).id(3)});
    EXPECT_TRUE(in_order(near.take(a.send_cq, 4), 4));
    EXPECT_TRUE(in_order(far.take(b.recv_cq, 2), 2));
}

TEST_P(Errors, WithTwoFaultsTheEarlierOneWins)
{
    const rdmadev_sge local{a.memory.addr(), 8, unknown(a.memory.mr.lkey())};
    const Remote remote{b.memory.addr(), unknown(b.memory.mr.rkey())};
    expect_failure(wr::write(local, remote), RDMADEV_WC_LOC_PROT_ERR);
    for (const auto opcode : offered(kFetches)) {
        expect_failure(one_sided(opcode, local, remote), RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent);
        if (opcode != RDMADEV_WR_RDMA_READ && !deviates(Deviation::rights_before_alignment)) {
            expect_failure(one_sided(opcode, local, {remote.addr + 1, remote.rkey}),
                           RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
        }
    }
}

TEST_P(Errors, WorkBeforeAFailureSucceedsAndWorkAfterItNeverRuns)
{
    std::array<std::tuple<Request, rdmadev_wc_status, AtResponder>, 3> failures{{
        {wr::write(rdmadev_sge{0, 8, 0}, b.memory.remote()), RDMADEV_WC_LOC_PROT_ERR, {}},
        {wr::write(a.memory.sge(0, 8), {}), RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent},
        {wr::local_inv(0), RDMADEV_WC_MW_BIND_ERR, {}},
    }};
    a.memory.word() = 1;
    for (auto &[failure, status, far_end] : failures) {
        if (!has(capability_for(failure))) {
            continue;
        }
        SCOPED_TRACE(status);
        const auto cause = failing(failure.wr().opcode, status, far_end);
        const auto earlier = wr::read(a.memory.sge(8, 50000), b.memory.remote(8)).id(1);
        reconnect();
        fill_pattern(b.memory.bytes(8, 50000), status);
        post_together({wr::write(a.memory.sge(0, 8), b.memory.remote(60000)).id(0), earlier,
                       failure.id(2), wr::write(a.memory.sge(0, 8), b.memory.remote()).id(3)});
        const auto wc = near.take(a.send_cq, 4);
        EXPECT_TRUE(completed(wc[2], 2, cause));
        EXPECT_TRUE(cause.allow(RDMADEV_WC_SUCCESS) || fail_once(wc, cause));
        if (!deviates(Deviation::fault_ends_reads) &&
            (!deviates(Deviation::local_fault_flushes) || far_end.event)) {
            EXPECT_TRUE(in_order(std::span(wc).first(2), 2));
            EXPECT_TRUE(has_pattern(a.memory.bytes(8, 50000), status));
        }
        settle();
        EXPECT_EQ(b.memory.word(), 0U);
    }
}

TEST_P(Errors, AFailedResponderFlushesBothItsQueuesAndSparesOtherQps)
{
    Pair other(near, far);
    post_receives(b, 3);
    const size_t stuck = has(RDMADEV_CAP_RNR_RETRY) ? 1 : 0;
    if (stuck != 0) {
        b.post(wr::send({}).id(9));
    }
    EXPECT_TRUE(completed(a.run(wr::write(a.memory.sge(0, 8), {})), 0,
                          failing(RDMADEV_WR_RDMA_WRITE, RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent)));
    EXPECT_TRUE(in_order(far.take(b.recv_cq, 3), 3, 0, RDMADEV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(in_order(far.take(b.send_cq, stuck), stuck, 9, RDMADEV_WC_WR_FLUSH_ERR));
    other.a.complete(wr::write(a.memory.sge(0, 8), b.memory.remote()));
}

TEST_P(Errors, AFailedCompletionKeepsItsCookieAndOpcode)
{
    FastReg region;
    Window window;
    const auto sge = a.memory.sge(0, 8);
    std::vector<std::pair<Request, rdmadev_wc_opcode>> cases{
        {wr::send(sge), RDMADEV_WC_SEND},
        {wr::send(sge).imm(1), RDMADEV_WC_SEND},
        {wr::send(sge).invalidating(1), RDMADEV_WC_SEND},
        {wr::write(sge, {}), RDMADEV_WC_RDMA_WRITE},
        {wr::write(sge, {}).imm(1), RDMADEV_WC_RDMA_WRITE},
        {wr::read(sge, {}), RDMADEV_WC_RDMA_READ},
        {wr::fetch_add(sge, {}, 1), RDMADEV_WC_FETCH_ADD},
        {wr::compare_swap(sge, {}, 1, 1), RDMADEV_WC_COMP_SWAP},
        {wr::local_inv(1), RDMADEV_WC_LOCAL_INV},
    };
    std::erase_if(cases, [&](const auto &each) { return !has(capability_for(each.first)); });
    if (has(RDMADEV_CAP_FASTREG)) {
        region = FastReg(near.worker, near.pd, 1);
        cases.emplace_back(wr::reg({region, region.next_key()}, sge), RDMADEV_WC_REG_MR);
    }
    if (has(RDMADEV_CAP_MW_TYPE_2)) {
        window = Window(near.worker, near.pd, RDMADEV_MW_TYPE_2);
        cases.emplace_back(wr::bind({window, window.next_key(), 0, a.memory.mr, sge.addr, 8}),
                           RDMADEV_WC_BIND_MW);
    }
    const auto expect_flushed = [&](const rdmadev_wc &wc, rdmadev_wc_opcode opcode) {
        EXPECT_TRUE(completed(wc, UINT64_MAX - opcode, RDMADEV_WC_WR_FLUSH_ERR));
        EXPECT_EQ(wc.opcode, opcode);
        EXPECT_TRUE(wc.qp == a.qp && wc.qp_num == a.qp.num());
        EXPECT_EQ(wc.byte_len | wc.imm_data | wc.flags | wc.src_qp, 0U);
    };
    // First behind a request that fails, and then on a QP that is known to be in ERR.
    const auto failing = wr::read(sge, {});
    auto held = wr::write({}, {});
    std::vector batch{failing.wr(), held.fenced().wr()};
    for (auto &[request, opcode] : cases) {
        batch.push_back(request.id(UINT64_MAX - opcode).unsignaled().wr());
    }
    a.post_recv(sge, UINT64_MAX - RDMADEV_WC_RECV);
    ASSERT_EQ(post_together(a, batch), batch.size());
    EXPECT_EQ(near.take(a.send_cq, 2).front().opcode, RDMADEV_WC_RDMA_READ);
    for (int round = 0; round < 2; ++round) {
        for (const auto &[request, opcode] : cases) {
            expect_flushed(a.next_send(), opcode);
        }
        expect_flushed(a.next_recv(), RDMADEV_WC_RECV);
        EXPECT_EQ(a.qp.post(std::span(batch).subspan(2)), cases.size());
        a.post_recv(sge, UINT64_MAX - RDMADEV_WC_RECV);
    }
}

class Events : public Conformance {
protected:
    void leave_event(Side &requester, Side &responder)
    {
        provoke_event(requester, responder);
        far.await([&] { return responder.state() != RDMADEV_QPS_RTS; });
        settle();
    }
};
RUN_ON(Events, set_ups());

TEST_P(Events, WaitUntilTheyAreTakenAFewAtATime)
{
    Pair second(near, far);
    Pair third(near, far);
    leave_event(a, b);
    leave_event(second.a, second.b);
    leave_event(third.a, third.b);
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
    leave_event(a, b);
    leave_event(kept.a, kept.b);
    leave_event(destroyed.a, destroyed.b);
    b.move_to(RDMADEV_QPS_RESET);
    destroyed.b.qp.reset();
    EXPECT_EQ(far.next_event().qp, kept.b.qp.get());
    EXPECT_TRUE(far.events().empty());
}

} // namespace
} // namespace rdmadev::test
