// SPDX-License-Identifier: BSD-3-Clause
// Every RC operation between rdmadev and Linux's Soft-RoCE, with each as the requester in turn.

#include "fixture.hpp"

#include <tuple>

namespace rdmadev::interop {
namespace {

using enum Direction;

constexpr std::array kDataOpcodes{RDMADEV_WR_SEND, RDMADEV_WR_SEND_WITH_IMM, RDMADEV_WR_RDMA_WRITE,
                                  RDMADEV_WR_RDMA_WRITE_WITH_IMM, RDMADEV_WR_RDMA_READ};
constexpr uint32_t kReadAndWrite = RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_WRITE;

constexpr Extent kLocal{1001, 2501};
constexpr Extent kRemote{8192, 2501};
constexpr Extent kLocalWord{64, 8};
constexpr Extent kRemoteWord{128, 8};

const auto kDirections = testing::Values(kRdmadevToRxe, kRxeToRdmadev);

class Messages : public Interop,
                 public testing::WithParamInterface<std::tuple<Direction, uint32_t>> {
protected:
    void SetUp() override { start({.direction = std::get<0>(GetParam()), .mtu = mtu()}); }
    static uint32_t mtu() { return std::get<1>(GetParam()); }

    void transfer_every_size(uint32_t opcode)
    {
        for (const uint32_t size : {0U, 1U, 2U, 3U, 4U, 77U, mtu() - 1, mtu(), mtu() + 1, 2 * mtu(),
                                    3 * mtu() + 2, 64 * mtu(), 70 * mtu() + 3, (1U << 20U) + 5}) {
            transfer(opcode, size);
        }
    }
};

TEST_P(Messages, Send)
{
    transfer_every_size(RDMADEV_WR_SEND);
}

TEST_P(Messages, SendWithImmediate)
{
    transfer_every_size(RDMADEV_WR_SEND_WITH_IMM);
}

TEST_P(Messages, Write)
{
    transfer_every_size(RDMADEV_WR_RDMA_WRITE);
}

TEST_P(Messages, WriteWithImmediate)
{
    transfer_every_size(RDMADEV_WR_RDMA_WRITE_WITH_IMM);
}

TEST_P(Messages, Read)
{
    transfer_every_size(RDMADEV_WR_RDMA_READ);
}

TEST_P(Messages, GatherAndScatterLists)
{
    const Extents pieces{{50'001, 1}, {101, mtu() + 7}, {30'000, 13}, {10'002, 2 * mtu()}};
    const uint32_t size = 3 * mtu() + 21;
    for (const auto opcode : kDataOpcodes) {
        transfer(opcode, pieces, {{4099, size}});
    }
    // The message ends within the last buffer of the receive.
    transfer(RDMADEV_WR_SEND, pieces, {{20'000, 5}, {1003, 2 * mtu()}, {40'001, 2 * mtu()}});
}

INSTANTIATE_TEST_SUITE_P(, Messages,
                         testing::Combine(kDirections, testing::Values(256, 1024, 4096)),
                         [](const auto &test) {
                             return name_of(std::get<0>(test.param)) + "Mtu" +
                                    std::to_string(std::get<1>(test.param));
                         });

class Operations : public Interop {
protected:
    /// Returns the old value.
    uint64_t atomic(uint32_t opcode, uint64_t compare_add, uint64_t swap = 0)
    {
        Request work = request(opcode, {kLocalWord}, kRemoteWord.offset);
        work.compare_add = compare_add;
        work.swap = swap;
        blank(requester(), {kLocalWord});
        EXPECT_EQ(execute(work).opcode, opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP
                                            ? RDMADEV_WC_COMP_SWAP
                                            : RDMADEV_WC_FETCH_ADD);
        return decode<uint64_t>(requester().load(kLocalWord));
    }

    void set_remote_word(uint64_t value) { responder().store(kRemoteWord.offset, encode(value)); }
    uint64_t remote_word() { return decode<uint64_t>(responder().load(kRemoteWord)); }

    /// A key of the responder's, and the memory that a request for kLocal reaches through it.
    struct Grant {
        uint32_t key;
        uint64_t addr;
        Extents extents;
    };

    Grant window(uint32_t type, uint32_t access = kReadAndWrite)
    {
        return {
            bind(type, access, kRemote), responder().identity().addr + kRemote.offset, {kRemote}};
    }

    Request through(const Grant &grant, uint32_t opcode)
    {
        Request work = request(opcode, {kLocal});
        work.rkey = grant.key;
        work.remote_addr = grant.addr;
        return work;
    }

    void expect_write_and_read(const Grant &grant)
    {
        const Bytes written = fill(requester(), {kLocal});
        blank(responder(), grant.extents);
        execute(through(grant, RDMADEV_WR_RDMA_WRITE));
        expect_holds(responder(), grant.extents, written);

        const Bytes read = fill(responder(), grant.extents);
        blank(requester(), {kLocal});
        execute(through(grant, RDMADEV_WR_RDMA_READ));
        expect_holds(requester(), {kLocal}, read);
    }

    /// The responder answers with a remote access NAK, no byte moves, and both QPs fail.
    void expect_refused(const Grant &grant, uint32_t opcode = RDMADEV_WR_RDMA_WRITE)
    {
        const bool read = opcode == RDMADEV_WR_RDMA_READ;
        End &destination = read ? requester() : responder();
        const Extents target = read ? Extents{kLocal} : grant.extents;
        fill(read ? responder() : requester(), read ? grant.extents : Extents{kLocal});
        blank(destination, target);
        execute(through(grant, opcode), RDMADEV_WC_REM_ACCESS_ERR);
        expect_holds(destination, target, {});
        wait_until("both QPs to be in ERR", [&] {
            return requester().state() == RDMADEV_QPS_ERR && responder().state() == RDMADEV_QPS_ERR;
        });
    }

    void send_with_invalidate(const Grant &grant, uint32_t size)
    {
        const Extents buffer{{100'000, size}};
        Request work = request(RDMADEV_WR_SEND_WITH_INV, {{kLocal.offset, size}});
        work.imm_or_key = grant.key;
        const Bytes payload = fill(requester(), {{kLocal.offset, size}});
        blank(responder(), buffer);
        const uint64_t receive = post_receive(buffer);
        execute(work);
        const Completion completion = await(responder(), receive);
        EXPECT_EQ(completion.byte_len, size);
        EXPECT_EQ(completion.flags, RDMADEV_WC_WITH_INV);
        EXPECT_EQ(completion.imm_or_key, grant.key);
        expect_holds(responder(), buffer, payload);
    }

    Request local_invalidate(uint32_t key)
    {
        Request work = request(RDMADEV_WR_LOCAL_INV, {});
        work.imm_or_key = key;
        return work;
    }
};

class BothWays : public Operations, public testing::WithParamInterface<Direction> {
protected:
    void start(Options options = {})
    {
        options.direction = GetParam();
        Interop::start(options);
    }

    /// What rdmadev counts for an RNR NAK, as the sender or as the receiver.
    uint64_t rnr_naks()
    {
        return host().counter(GetParam() == kRdmadevToRxe ? "rnr_nak_retry_err" : "out_of_buffer");
    }
};

TEST_P(BothWays, FetchAndAdd)
{
    start();
    set_remote_word(0x01020304'fffffff0);
    EXPECT_EQ(atomic(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, 0x11), 0x01020304'fffffff0U);
    EXPECT_EQ(atomic(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, ~uint64_t{0}), 0x01020305'00000001U);
    EXPECT_EQ(remote_word(), 0x01020305'00000000U);
}

TEST_P(BothWays, CompareAndSwap)
{
    constexpr uint64_t kOld = 0x0102030405060708;
    constexpr uint64_t kNew = 0x1112131415161718;
    start();
    set_remote_word(kOld);
    EXPECT_EQ(atomic(RDMADEV_WR_ATOMIC_CMP_AND_SWP, kOld, kNew), kOld);
    EXPECT_EQ(remote_word(), kNew);
    EXPECT_EQ(atomic(RDMADEV_WR_ATOMIC_CMP_AND_SWP, kOld, 0), kNew);
    EXPECT_EQ(remote_word(), kNew);
}

TEST_P(BothWays, InlineAndSolicited)
{
    start();
    const Extents pieces{{101, 3}, {1000, kMaxInline - 3}};
    transfer(RDMADEV_WR_SEND, pieces, {{4099, kMaxInline}},
             RDMADEV_SEND_INLINE | RDMADEV_SEND_SOLICITED);
    transfer(RDMADEV_WR_RDMA_WRITE_WITH_IMM, pieces, {{4099, kMaxInline}}, RDMADEV_SEND_INLINE);
}

TEST_P(BothWays, ManyUnsignalledRequestsInFlight)
{
    // Each piece is written, and read back to another place, with no wait in between.
    constexpr uint32_t kPieces = 24;
    constexpr uint32_t kPiece = 2501;
    constexpr Extent kSource{100, kPieces * kPiece};
    constexpr Extent kCopy{200'000, kSource.length};
    start();
    const Bytes payload = fill(requester(), {kSource});
    blank(requester(), {kCopy});
    for (uint32_t at = 0; at < kSource.length; at += kPiece) {
        for (Request work : {request(RDMADEV_WR_RDMA_WRITE, {{kSource.offset + at, kPiece}}, at),
                             request(RDMADEV_WR_RDMA_READ, {{kCopy.offset + at, kPiece}}, at)}) {
            work.flags = 0;
            requester().post_send(work);
        }
    }
    execute(request(RDMADEV_WR_RDMA_WRITE, {}));
    expect_holds(requester(), {kCopy}, payload);
}

TEST_P(BothWays, Type1Window)
{
    start();
    expect_write_and_read(window(RDMADEV_MW_TYPE_1));
    expect_refused(window(RDMADEV_MW_TYPE_1, RDMADEV_ACCESS_REMOTE_READ));
}

TEST_P(BothWays, Type2WindowUntilLocalInvalidate)
{
    start();
    const Grant grant = window(RDMADEV_MW_TYPE_2);
    expect_write_and_read(grant);
    const Request invalidate = local_invalidate(grant.key);
    responder().post_send(invalidate);
    await(responder(), invalidate.id);
    expect_refused(grant);
}

TEST_P(BothWays, SendOnlyWithInvalidate)
{
    start();
    const Grant grant = window(RDMADEV_MW_TYPE_2);
    expect_write_and_read(grant);
    send_with_invalidate(grant, 13);
    expect_refused(grant);
}

TEST_P(BothWays, SendLastWithInvalidate)
{
    start();
    const Grant grant = window(RDMADEV_MW_TYPE_2);
    expect_write_and_read(grant);
    send_with_invalidate(grant, 2501);
    expect_refused(grant, RDMADEV_WR_RDMA_READ);
}

TEST_P(BothWays, WriteWithAWrongKeyIsRefused)
{
    start();
    const Identity memory = responder().identity();
    expect_refused({memory.rkey ^ 1U, memory.addr + kRemote.offset, {kRemote}});
}

TEST_P(BothWays, ReadPastTheRegionIsRefused)
{
    start();
    const Identity memory = responder().identity();
    expect_refused({memory.rkey, memory.addr + kMemorySize - kLocal.length + 1, {}},
                   RDMADEV_WR_RDMA_READ);
}

TEST_P(BothWays, PsnWrapsWithinAMessage)
{
    for (const auto opcode : kDataOpcodes) {
        start({.mtu = 256, .psn = 0xffffc0 - 5});
        transfer(opcode, 140 * 256);
        transfer(opcode, 13);
    }
}

TEST_P(BothWays, SendWaitsForALateReceive)
{
    start();
    const Bytes payload = fill(requester(), {kLocal});
    blank(responder(), {kRemote});
    const Request work = request(RDMADEV_WR_SEND, {kLocal});
    requester().post_send(work);
    wait_until("more RNR NAKs than a count of 7 would allow", [&] { return rnr_naks() > 8; });
    const uint64_t receive = post_receive({kRemote});
    await(requester(), work.id);
    EXPECT_EQ(await(responder(), receive).byte_len, kLocal.length);
    expect_holds(responder(), {kRemote}, payload);
}

TEST_P(BothWays, RnrRetriesRunOut)
{
    start({.rnr_retry = 2});
    execute(request(RDMADEV_WR_SEND, {kLocalWord}), RDMADEV_WC_RNR_RETRY_EXC_ERR);
    EXPECT_GE(rnr_naks(), 3U);
    EXPECT_EQ(responder().state(), RDMADEV_QPS_RTS);
}

TEST_P(BothWays, MessagesSurviveLoss)
{
    start();
    lose_one_percent();
    for (const auto opcode : kDataOpcodes) {
        transfer_until_some_are_lost(opcode);
    }
}

TEST_P(BothWays, AnAtomicWhoseAnswerIsLostRunsOnce)
{
    start();
    set_remote_word(40);
    transfer(RDMADEV_WR_RDMA_WRITE, 1); // From here on, no ARP packet takes the answer's place.
    const bool we_answer = GetParam() == kRxeToRdmadev;
    host().inject_loss({.tx = we_answer ? 1.0 : 0.0, .rx = we_answer ? 0.0 : 1.0});
    Request work = request(RDMADEV_WR_ATOMIC_FETCH_AND_ADD, {kLocalWord}, kRemoteWord.offset);
    work.compare_add = 2;
    requester().post_send(work);
    wait_until("the answer to be dropped",
               [&] { return remote_word() != 40 && host().counter("injected_drops") > 0; });
    host().inject_loss({});
    await(requester(), work.id);
    EXPECT_EQ(decode<uint64_t>(requester().load(kLocalWord)), 40U);
    EXPECT_EQ(remote_word(), 42U);
    EXPECT_GT(host().counter(we_answer ? "duplicate_request" : "retransmitted_packets"), 0U);
}

INSTANTIATE_TEST_SUITE_P(, BothWays, kDirections,
                         [](const auto &test) { return name_of(test.param); });

/// libibverbs has no fast registration, so it is always rdmadev's.
class FastRegistration : public Operations {
protected:
    static constexpr uint32_t kIova = 0x7001;
    const Extents pieces{{90'001, 3}, {20'000, 1500}, {70'002, 1}, {40'003, kLocal.length - 1504}};
};

TEST_F(FastRegistration, RxeUsesItAndInvalidatesIt)
{
    start({.direction = kRxeToRdmadev});
    const Request registration = request(RDMADEV_WR_REG_MR, pieces);
    const uint32_t key =
        host().post_registration(registration, kIova, RDMADEV_ACCESS_LOCAL_WRITE | kReadAndWrite);
    await(host(), registration.id);

    const Grant grant{key, kIova, pieces};
    expect_write_and_read(grant);
    send_with_invalidate(grant, 13);
    expect_refused(grant);
}

TEST_F(FastRegistration, FencedInvalidateWaitsForAReadFromRxe)
{
    start({.direction = kRdmadevToRxe});
    const Bytes payload = fill(rxe(), {kRemote});
    blank(host(), pieces);

    const Request registration = request(RDMADEV_WR_REG_MR, pieces);
    const Request read = request(RDMADEV_WR_RDMA_READ, {{kIova, kRemote.length}}, kRemote.offset);
    const uint32_t key = host().post_registration(registration, kIova, RDMADEV_ACCESS_LOCAL_WRITE);
    Request invalidate = local_invalidate(key);
    invalidate.flags |= RDMADEV_SEND_FENCE;
    host().post_through(read, key);
    host().post_send(invalidate);
    for (const uint64_t id : {registration.id, read.id, invalidate.id}) {
        await(host(), id);
    }
    expect_holds(host(), pieces, payload);

    host().post_through(read, key);
    await(host(), read.id, RDMADEV_WC_LOC_PROT_ERR);
}

} // namespace
} // namespace rdmadev::interop
