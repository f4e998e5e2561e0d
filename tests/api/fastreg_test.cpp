// SPDX-License-Identifier: BSD-3-Clause
// Fast registration, and the fences that order it with other work (rule 2).
#include "conformance.hpp"

namespace rdmadev::test {
namespace {

constexpr uint64_t kIova = 0x7000'0000'1000;
constexpr uint32_t kReadWrite = RDMADEV_ACCESS_LOCAL_WRITE | kRemoteAccess;

/// A region on the far host, and a chain for `b` to register in it.
class FastRegistration : public Needing<RDMADEV_CAP_FASTREG> {
protected:
    static constexpr size_t kLength = 2600;

    Remote register_chain(uint32_t access = kReadWrite)
    {
        const uint32_t key = region.next_key();
        const auto wc = b.complete(wr::reg({region, key, access, kIova, chain.get()}));
        EXPECT_EQ(wc.opcode, RDMADEV_WC_REG_MR);
        EXPECT_EQ(wc.mbuf, nullptr);
        return {kIova, key};
    }

    Mbuf chain = make_chain(pool, {1499, 1, 0, 1100}, 1);
    FastReg region{far.worker, far.pd, 4};
};
RUN_ON(FastRegistration, set_ups());

TEST_P(FastRegistration, CannotShowAPrivateRegion)
{
    std::array<std::byte, 64> bytes{};
    rdmadev_mr *refused_region = nullptr;
    EXPECT_TRUE(refused(rdmadev_mr_register(far.pd, bytes.data(), bytes.size(),
                                            RDMADEV_ACCESS_PRIVATE | RDMADEV_ACCESS_REMOTE_READ,
                                            &refused_region),
                        EINVAL));
    const Mr hidden{far.pd, bytes, RDMADEV_ACCESS_PRIVATE | RDMADEV_ACCESS_LOCAL_WRITE};
    EXPECT_EQ(
        b.run(wr::reg({region, region.next_key(), kReadWrite, kIova}, hidden.sge(bytes))).status,
        RDMADEV_WC_MW_BIND_ERR);
}

TEST_P(FastRegistration, PresentsAChainToThePeerAsOneRange)
{
    const auto remote = register_chain();
    a.complete(wr::read(a.memory.sge(0, kLength), remote));
    EXPECT_TRUE(has_pattern(a.memory.bytes(0, kLength), 1));

    fill_pattern(a.memory.bytes(0, kLength), 2);
    a.complete(wr::write(a.memory.sge(0, 1498), remote));
    a.complete(wr::write(a.memory.sge(1498, kLength - 1498), {kIova + 1498, remote.rkey}));
    EXPECT_TRUE(has_pattern(contents(chain.get()), 2));
}

TEST_P(FastRegistration, PresentsAListOfUnalignedBuffersFromAnyAddress)
{
    for (const uint64_t iova : {uint64_t{0}, uint64_t{3}, UINT64_MAX - 2010}) {
        const uint32_t key = region.next_key();
        b.complete(wr::reg({region, key, kReadWrite, iova},
                           {b.memory.sge(5001, 3), b.memory.sge(7, 2000), b.memory.sge(4000, 7)}));
        fill_pattern(a.memory.bytes(0, 2010), iova);
        a.complete(wr::write(a.memory.sge(0, 2010), {iova, key}));
        EXPECT_TRUE(has_pattern(b.memory.bytes(5001, 3), iova));
        EXPECT_TRUE(has_pattern(b.memory.bytes(7, 2000), iova, 3));
        EXPECT_TRUE(has_pattern(b.memory.bytes(4000, 7), iova, 2003));
        EXPECT_TRUE(is_zero(b.memory.bytes(2007, 1993)));
        b.complete(wr::local_inv(key));
    }
}

TEST_P(FastRegistration, GivesAKeyThatLaterRequestsUseAtOnce)
{
    const uint32_t key = region.next_key();
    b.post(wr::reg({region, key, 0, kIova, chain.get()}).unsignaled());
    b.complete(wr::write(rdmadev_sge{kIova + 10, kLength - 10, key}, a.memory.remote()));
    EXPECT_TRUE(has_pattern(a.memory.bytes(0, kLength - 10), 1, 10));
}

TEST_P(FastRegistration, CanBeReceivedIntoByTheSendThatRevokesIt)
{
    const auto remote = register_chain();
    b.post_recv(rdmadev_sge{kIova, kLength, remote.rkey});
    fill_pattern(a.memory.bytes(0, kLength), 2);
    a.complete(wr::send(a.memory.sge(0, kLength)).invalidating(remote.rkey));
    const auto wc = b.next_recv();
    EXPECT_EQ(wc.flags, RDMADEV_WC_WITH_INV);
    EXPECT_EQ(wc.invalidated_rkey, remote.rkey);
    EXPECT_TRUE(has_pattern(contents(chain.get()), 2));
    expect_no_access(remote);
}

TEST_P(FastRegistration, ServesAnAtomicOnlyWithinOneBuffer)
{
    const uint32_t key = region.next_key();
    b.complete(wr::reg({region, key, kReadWrite}, {b.memory.sge(64, 12), b.memory.sge(128, 12)}));
    a.complete(wr::fetch_add(a.memory.sge(0, 8), {0, key}, 5));
    EXPECT_EQ(b.memory.word(64), 5U);
    expect_failure(wr::fetch_add(a.memory.sge(0, 8), {8, key}, UINT64_MAX),
                   RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
    EXPECT_TRUE(is_zero(b.memory.bytes(72)));
}

TEST_P(FastRegistration, EndsWithItsBuffers)
{
    const auto remote = register_chain();
    expect_no_access({kIova - 1, remote.rkey});
    expect_no_access({kIova + kLength - 7, remote.rkey});
    a.complete(wr::read(a.memory.sge(0, 8), {kIova + kLength - 8, remote.rkey}));
}

TEST_P(FastRegistration, GivesOnlyTheRightsAskedFor)
{
    for (const auto opcode : kOneSided) {
        const auto remote = register_chain(kReadWrite & ~right_for(opcode));
        expect_no_access(remote, opcode);
        b.complete(wr::local_inv(remote.rkey));
    }
    EXPECT_TRUE(has_pattern(contents(chain.get()), 1));
}

TEST_P(FastRegistration, IsReachedAndRevokedThroughAnyQpOfItsWorker)
{
    const auto remote = register_chain();
    Pair other(near, far);
    other.a.complete(wr::read(a.memory.sge(0, kLength), remote));
    other.b.complete(wr::local_inv(remote.rkey));
    expect_no_access(remote);
}

TEST_P(FastRegistration, HonoursOnlyItsPresentKey)
{
    expect_no_access({kIova, region.next_key()});
    const auto first = register_chain();
    b.complete(wr::local_inv(first.rkey));
    const auto second = register_chain();
    expect_no_access(first);
    a.complete(wr::read(a.memory.sge(0, 8), second));
    region.reset();
    expect_no_access(second);
}

TEST_P(FastRegistration, GetsAKeyThatDiffersFromTheLast)
{
    for (uint32_t i = 0, last = region.next_key(); i < 1000; ++i) {
        const uint32_t key = region.next_key();
        ASSERT_NE(key, std::exchange(last, key));
    }
}

TEST_P(FastRegistration, KeepsTheMemoryBeneathItRegistered)
{
    const auto remote = register_chain();
    ASSERT_TRUE(refused(rdmadev_pool_unregister(far.pd, pool), EBUSY));
    b.complete(wr::local_inv(remote.rkey));

    b.complete(wr::reg({region, region.next_key(), kReadWrite}, b.memory.sge()));
    ASSERT_TRUE(refused(rdmadev_mr_deregister(b.memory.mr), EBUSY));
    region.reset();
    EXPECT_NO_THROW(b.memory.mr.reset());
}

TEST_P(FastRegistration, LeavesAFlushedChainWithTheCaller)
{
    b.move_to(RDMADEV_QPS_ERR);
    const auto wc = b.run(wr::reg({region, region.next_key(), kReadWrite, kIova, chain.get()}));
    EXPECT_EQ(wc.status, RDMADEV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(wc.mbuf, nullptr);
    EXPECT_EQ(pool.in_use(), 4U);
}

/// A region on the near host, over the memory of `a`.
class Fences : public Needing<RDMADEV_CAP_FASTREG> {
protected:
    static constexpr uint32_t kLength = 9000;

    /// Takes a fresh key.
    Request registration()
    {
        key = region.next_key();
        return wr::reg({region, key, kReadWrite, kIova}, a.memory.sge(0, kLength));
    }

    [[nodiscard]] rdmadev_sge registered() const { return {kIova, kLength, key}; }

    FastReg region{near.worker, near.pd, 4};
    uint32_t key = 0;
};
RUN_ON(Fences, set_ups());

TEST_P(Fences, RegisterReadIntoItAndFencedInvalidateSucceeds)
{
    for (unsigned round = 0; round < 20; ++round) {
        fill_pattern(b.memory.bytes(0, kLength), round);
        post_together({registration().id(0), wr::read(registered(), b.memory.remote()).id(1),
                       wr::local_inv(key).fenced().id(2)});
        ASSERT_TRUE(in_order(near.take(a.send_cq, 3), 3));
        ASSERT_TRUE(has_pattern(a.memory.bytes(0, kLength), round));
    }
    expect_failure(wr::send(registered()), RDMADEV_WC_LOC_PROT_ERR);
}

TEST_P(Fences, AnUnfencedInvalidateDoesNotWaitSoTheReadFails)
{
    skip_if(Deviation::mapped_in_turn);
    fill_pattern(b.memory.bytes(0, kLength), 1);
    post_together({registration().id(0), wr::read(registered(), b.memory.remote()).id(1),
                   wr::local_inv(key).id(2)});
    EXPECT_TRUE(completed(a.next_send(), 0));
    EXPECT_TRUE(completed(a.next_send(), 1, RDMADEV_WC_LOC_PROT_ERR));
    EXPECT_TRUE(is_zero(a.memory.bytes()));
}

TEST_P(Fences, ManyRoundsOnOneRegionMayBeQueuedAtOnce)
{
    fill_pattern(b.memory.bytes(), 1);
    for (unsigned i = 0; i < 40; ++i) {
        key = region.next_key();
        a.post({wr::reg({region, key, kReadWrite}, a.memory.sge(i * 1500, 1500)).unsignaled(),
                wr::read(rdmadev_sge{0, 1500, key}, b.memory.remote(i * 1500)).unsignaled(),
                wr::local_inv(key).fenced().id(i)});
    }
    EXPECT_TRUE(in_order(near.take(a.send_cq, 40), 40));
    EXPECT_TRUE(has_pattern(a.memory.bytes(0, 40 * 1500), 1));
}

TEST_P(Fences, RetransmissionSkipsRegistrationBindAndInvalidate)
{
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_2);
    const rdmadev_bind_info bind{window,      window.next_key(), kRemoteAccess,
                                 a.memory.mr, a.memory.addr(),   8};
    const unsigned resends = deviates(Deviation::never_resends) ? 1 : 3;
    a.complete(registration());
    // The SEND is resent until it finds a receive. Any of the others fails if it runs twice.
    post_together({wr::send({}).id(0), wr::local_inv(key).id(1), registration().id(2),
                   wr::bind(bind).id(3), wr::write(registered(), b.memory.remote()).id(4)});
    near.await([&] { return counter(a.qp, "rnr_nak_retry_err") >= resends; });
    b.post_recv({});
    EXPECT_TRUE(in_order(near.take(a.send_cq, 5), 5));
}

TEST_P(Fences, BugKindFenceScope)
{
    // A fenced invalidate waits even for a SEND, which must read its buffer again to be resent.
    fill_pattern(a.memory.bytes(0, kLength), 1);
    post_together(
        {registration().id(0), wr::send(registered()).id(1), wr::local_inv(key).fenced().id(2)});
    near.await([&] { return counter(a.qp, "rnr_nak_retry_err") >= 1; });
    b.post_recv(b.memory.sge());
    EXPECT_TRUE(in_order(near.take(a.send_cq, 3), 3));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, kLength), 1));

    // Any other fenced request does not: the peer can use this window while the SEND is held up.
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_1);
    const Remote remote{a.memory.addr(), window.next_key()};
    post_together(
        {wr::send({}),
         wr::bind({window, remote.rkey, kRemoteAccess, a.memory.mr, remote.addr, 8}).fenced()});
    settle();
    b.complete(wr::read(b.memory.sge(0, 8), remote));
}

TEST_P(Fences, ARegistrationIgnoresTheFlag)
{
    skip_if(Deviation::mapped_in_turn);
    // It takes effect although the READ before it is stuck behind a SEND.
    post_together({wr::send({}), wr::read(a.memory.sge(kLength, 8), b.memory.remote()),
                   registration().fenced()});
    settle();
    EXPECT_TRUE(completed(b.run(wr::read(b.memory.sge(0, 8), {kIova, key})), 0));
    EXPECT_TRUE(poll_all(a.send_cq).empty());
}

CONFORMANCE_SUITE(PlainFences);

TEST_P(PlainFences, BugKindFenceReleasedEarly)
{
    constexpr size_t kHalf = 100 * kKiB;
    const Buffer staging(near.pd, 2 * kHalf);
    const Buffer source(far.pd, 2 * kHalf);
    const Buffer target(far.pd, 2 * kHalf);
    fill_pattern(source.bytes(), 1);
    b.post_recv(target.sge());
    // The SEND starts with the bytes that arrive last.
    post_together({wr::read(staging.sge(kHalf, kHalf), source.remote(kHalf)).id(0),
                   wr::read(staging.sge(8, kHalf - 8), source.remote()).id(1),
                   wr::read(staging.sge(0, 8), source.remote(kHalf - 8)).id(2),
                   wr::send(staging.sge()).fenced().id(3)});
    EXPECT_TRUE(in_order(near.take(a.send_cq, 4), 4));
    EXPECT_TRUE(completed(b.next_recv(), 0));
    EXPECT_TRUE(has_pattern(target.bytes(0, 8), 1, kHalf - 8));
    EXPECT_TRUE(has_pattern(target.bytes(8, kHalf - 8), 1));
    EXPECT_TRUE(has_pattern(target.bytes(kHalf), 1, kHalf));
}

TEST_P(PlainFences, AFencedWriteWaitsForAnAtomicsResult)
{
    need(RDMADEV_CAP_ATOMIC);
    b.memory.word() = 41;
    post_together({wr::fetch_add(a.memory.sge(0, 8), b.memory.remote(), 1).unsignaled(),
                   wr::write(a.memory.sge(0, 8), b.memory.remote(8)).fenced()});
    EXPECT_TRUE(completed(a.next_send(), 0));
    EXPECT_EQ(b.memory.word(8), 41U);
}

} // namespace
} // namespace rdmadev::test
