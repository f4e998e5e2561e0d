// SPDX-License-Identifier: BSD-3-Clause
// Registered ranges, and memory windows over them.
#include "conformance.hpp"

#include <sys/mman.h>

#include <set>

namespace rdmadev::test {
namespace {

CONFORMANCE_SUITE(Regions);

int try_register(rdmadev_pd *pd, std::span<std::byte> range, uint32_t access)
{
    rdmadev_mr *mr = nullptr;
    const int result = rdmadev_mr_register(pd, range.data(), range.size(), access, &mr);
    return result == 0 ? rdmadev_mr_deregister(mr) : result;
}

TEST_P(Regions, MayLieOnTheStackOrTheHeapAtAnyAlignment)
{
    std::array<std::byte, 101> stack{};
    std::vector<std::byte> heap(103);
    const auto from = std::span(stack).subspan(1);
    const auto to = std::span(heap).subspan(3);
    const Mr source(near.pd, from, 0);
    const Mr target(far.pd, to, kFullAccess);
    fill_pattern(from, 1);
    a.complete(wr::write(source.sge(from), {target.sge(to).addr, target.rkey()}));
    EXPECT_TRUE(has_pattern(to, 1));
    expect_no_access({target.sge(to).addr - 1, target.rkey()});
}

TEST_P(Regions, MustBeMappedThroughout)
{
    const Mapping page(4096);
    EXPECT_TRUE(refused(try_register(near.pd, {page.bytes().data(), 4097}, 0), EFAULT));
    EXPECT_TRUE(refused(try_register(near.pd, {page.bytes().data() - 1, 2}, 0), EFAULT));
}

TEST_P(Regions, ThatAreReadOnlyCanBeReadButGetNoWriteRight)
{
    const Mapping page(4096);
    fill_pattern(page.bytes(), 1);
    page.protect(PROT_READ);
    EXPECT_TRUE(refused(try_register(far.pd, page.bytes(), RDMADEV_ACCESS_LOCAL_WRITE), EFAULT));

    const Mr mr(far.pd, page.bytes(), RDMADEV_ACCESS_REMOTE_READ);
    a.complete(wr::read(a.memory.sge(0, 4096), {mr.sge(page.bytes()).addr, mr.rkey()}));
    EXPECT_TRUE(has_pattern(a.memory.bytes(0, 4096), 1));
}

TEST_P(Regions, NeedLocalWriteForRemoteWriteOrAtomics)
{
    for (const uint32_t access : {RDMADEV_ACCESS_REMOTE_WRITE, RDMADEV_ACCESS_REMOTE_ATOMIC}) {
        EXPECT_TRUE(
            refused(try_register(near.pd, a.memory.bytes(), access), EINVAL, "LOCAL_WRITE"));
    }
}

TEST_P(Regions, OverTheSameBytesAreIndependent)
{
    Mr second(far.pd, b.memory.bytes(), kFullAccess);
    const Remote through_second{b.memory.addr(), second.rkey()};
    a.complete(wr::read(a.memory.sge(0, 8), through_second));
    second.reset();
    expect_no_access(through_second);
    expect_transfer(RDMADEV_WR_RDMA_READ, a.memory, b.memory, 8);
}

TEST_P(Regions, GetKeysThatAreNeitherReusedSoonNorEvenlySpaced)
{
    std::set<uint32_t> keys;
    std::set<uint32_t> steps;
    uint32_t last = 0;
    for (int i = 0; i < 100; ++i) {
        const uint32_t key = Mr(near.pd, a.memory.bytes(0, 8), kFullAccess).rkey();
        keys.insert(key);
        steps.insert(key - std::exchange(last, key));
    }
    EXPECT_GE(keys.size(), 98U);
    EXPECT_TRUE(steps.size() >= 90 || deviates(Deviation::chooses_keys)) << steps.size();
}

class Deregistration : public Conformance {
protected:
    /// Takes one end's buffer away during a run of transfers. Any later touch of it is a fault.
    void interrupt(rdmadev_wr_opcode opcode, Buffer &victim, rdmadev_wc_status status)
    {
        constexpr unsigned kCount = 32;
        for (unsigned i = 0; i < kCount - 1; ++i) {
            a.post(prepare(opcode, here.sge(), there).id(i));
        }
        auto wc = near.take(a.send_cq, 1);
        victim.mr.reset();
        victim.mapping.protect(PROT_NONE);
        a.post(prepare(opcode, here.sge(), there).id(kCount - 1));
        a.post(wr::read({}, {}).id(kCount)); // This fails even where the others only leave.

        const auto rest = near.take(a.send_cq, kCount);
        wc.insert(wc.end(), rest.begin(), rest.end());
        EXPECT_TRUE(fail_once(
            wc, failing(opcode, status, &victim == &there ? kAccessEvent : AtResponder{})));
        settle();
    }

    Buffer here{near.pd, scaled(400) * kKiB};
    Buffer there{far.pd, here.size()};
};
RUN_ON(Deregistration, set_ups());

TEST_P(Deregistration, StopsWritesFromIt)
{
    interrupt(RDMADEV_WR_RDMA_WRITE, here, RDMADEV_WC_LOC_PROT_ERR);
}

TEST_P(Deregistration, StopsThePeersWritesToIt)
{
    interrupt(RDMADEV_WR_RDMA_WRITE, there, RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_P(Deregistration, StopsReadsIntoIt)
{
    interrupt(RDMADEV_WR_RDMA_READ, here, RDMADEV_WC_LOC_PROT_ERR);
}

TEST_P(Deregistration, StopsThePeersReadsOfIt)
{
    interrupt(RDMADEV_WR_RDMA_READ, there, RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_P(Deregistration, StopsReceivesIntoIt)
{
    interrupt(RDMADEV_WR_SEND, there, RDMADEV_WC_REM_OP_ERR);
}

TEST_P(Deregistration, StopsARetransmission)
{
    skip_if(Deviation::never_resends);
    need(RDMADEV_CAP_RNR_RETRY);
    a.post(wr::send(here.sge(0, 5000)));
    settle();
    here.mr.reset();
    here.mapping.protect(PROT_NONE);
    EXPECT_TRUE(completed(a.next_send(), 0, failing(RDMADEV_WR_SEND, RDMADEV_WC_LOC_PROT_ERR)));
}

/// A window of each type on the far host, for `b` to bind over its memory.
class Windows : public Needing<RDMADEV_CAP_MW_TYPE_1 | RDMADEV_CAP_MW_TYPE_2> {
protected:
    static constexpr size_t kStart = 1000;
    static constexpr size_t kLength = 3000;

    rdmadev_bind_info info(Window &window, uint32_t access = kRemoteAccess) const
    {
        return {window, window.next_key(), access, b.memory.mr, b.memory.addr(kStart), kLength};
    }

    Remote bind(const rdmadev_bind_info &what)
    {
        EXPECT_EQ(b.complete(wr::bind(what)).opcode, RDMADEV_WC_BIND_MW);
        return {what.addr, what.key};
    }

    void expect_access(Side &from, Remote remote)
    {
        fill_pattern(from.memory.bytes(0, kLength), remote.rkey);
        from.complete(wr::write(from.memory.sge(0, kLength), remote));
        EXPECT_TRUE(has_pattern(b.memory.bytes(kStart, kLength), remote.rkey));
    }

    /// For cases that may leave a window bound.
    [[nodiscard]] Window fresh(rdmadev_mw_type type) const { return {far.worker, far.pd, type}; }

    Window type1 = fresh(RDMADEV_MW_TYPE_1);
    Window type2 = fresh(RDMADEV_MW_TYPE_2);
};
RUN_ON(Windows, set_ups());

TEST_P(Windows, OpenARegionThatHasNoRemoteRightsOfItsOwn)
{
    need(RDMADEV_CAP_ATOMIC);
    const Buffer closed(far.pd, 4096, RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND);
    for (const auto type : kWindowTypes) {
        auto window = fresh(type);
        const auto remote =
            bind({window, window.next_key(), kRemoteAccess, closed.mr, closed.addr(8), 8});
        a.memory.word() = 40;
        a.complete(wr::write(a.memory.sge(0, 8), remote));
        a.complete(wr::fetch_add(a.memory.sge(0, 8), remote, type));
        a.complete(wr::read(a.memory.sge(0, 8), remote));
        EXPECT_EQ(a.memory.word(), 40 + type);
        EXPECT_EQ(closed.word(8), 40 + type);
    }
}

TEST_P(Windows, EndWhereTheyWereBound)
{
    for (const auto type : kWindowTypes) {
        for (const size_t offset : {kStart - 1, kStart + kLength - 7}) {
            auto window = fresh(type);
            const auto remote = bind(info(window));
            expect_access(a, remote);
            if (deviates(Deviation::no_window_bounds)) {
                a.complete(wr::read(a.memory.sge(0, 8), {b.memory.addr(offset), remote.rkey}));
                expect_no_access({b.memory.addr(b.memory.size() - 7), remote.rkey});
            } else {
                expect_no_access({b.memory.addr(offset), remote.rkey});
            }
        }
    }
}

TEST_P(Windows, GiveOnlyTheirOwnRights)
{
    for (const auto type : kWindowTypes) {
        for (const auto opcode : offered(kOneSided)) {
            auto window = fresh(type);
            expect_no_access(bind(info(window, kRemoteAccess & ~right_for(opcode))), opcode);
        }
    }
}

TEST_P(Windows, GiveNothingBeforeTheyAreBoundOrAfterTheyAreDestroyed)
{
    for (const auto type : kWindowTypes) {
        auto window = fresh(type);
        expect_no_access({b.memory.addr(kStart), window.next_key()});
        const auto remote = bind(info(window));
        window.reset();
        expect_no_access(remote);
    }
}

TEST_P(Windows, HaveNoLocalKey)
{
    const auto remote = bind(info(type1));
    const auto wc = b.run(wr::write(rdmadev_sge{remote.addr, 8, remote.rkey}, a.memory.remote()));
    EXPECT_TRUE(completed(wc, 0, failing(RDMADEV_WR_RDMA_WRITE, RDMADEV_WC_LOC_PROT_ERR)));
}

TEST_P(Windows, KeepTheirRegionRegistered)
{
    bind(info(type1));
    const auto remote = bind(info(type2));
    EXPECT_TRUE(refused(rdmadev_mr_deregister(b.memory.mr), EBUSY, "window"));
    type1.reset();
    ASSERT_TRUE(refused(rdmadev_mr_deregister(b.memory.mr), EBUSY, "window"));
    expect_access(a, remote);
    b.complete(wr::local_inv(remote.rkey));
    EXPECT_NO_THROW(b.memory.mr.reset());
}

TEST_P(Windows, AKeySentRightBehindItsBindWorksOnArrival)
{
    need(RDMADEV_CAP_IMMEDIATE);
    const auto what = info(type2);
    a.post_recv({});
    b.post({wr::bind(what).unsignaled(), wr::send({}).imm(what.key)});
    expect_access(a, {what.addr, a.next_recv().imm_data});
}

TEST_P(Windows, AQueuedBindOfADestroyedWindowOrRegionFails)
{
    skip_if(Deviation::holds_queued_objects);
    for (const bool window_goes : {true, false}) {
        reconnect();
        auto window = fresh(RDMADEV_MW_TYPE_2);
        b.move_to(RDMADEV_QPS_SQD);
        b.post(wr::bind(info(window)));
        window_goes ? window.reset() : b.memory.mr.reset();
        b.move_to(RDMADEV_QPS_RTS);
        EXPECT_EQ(b.next_send().status, RDMADEV_WC_MW_BIND_ERR);
    }
}

TEST_P(Windows, Type1IsReachedThroughAnyQpOfItsDomainAndNoOther)
{
    const auto remote = bind(info(type1));
    Pair same_domain(near, far);
    expect_access(same_domain.a, remote);

    const Pd pd(far.device);
    Pair other_domain(near, far, {}, {.pd = pd});
    EXPECT_EQ(other_domain.a.run(wr::read(a.memory.sge(0, 8), remote)).status,
              RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_P(Windows, Type1IsReplacedByTheNextBind)
{
    const auto first = bind(info(type1));
    const auto second = bind(info(type1));
    expect_access(a, second);
    expect_no_access(first);
}

TEST_P(Windows, Type1IsUnboundByALengthOfZero)
{
    const auto bound = bind(info(type1));
    auto nothing = info(type1);
    nothing.length = 0;
    const auto unbound = bind(nothing);
    expect_no_access(bound);
    expect_no_access(unbound);
    EXPECT_NO_THROW(b.memory.mr.reset());
}

TEST_P(Windows, Type2IsReachedOnlyThroughTheQpThatBoundIt)
{
    Pair other(near, far);
    const auto what = info(type2);
    other.b.complete(wr::bind(what));
    expect_no_access({what.addr, what.key});
    expect_access(other.a, {what.addr, what.key});
}

TEST_P(Windows, Type2IsNotInheritedByTheQpThatReplacesItsOwn)
{
    const auto what = info(type2);
    Pair(near, far).b.complete(wr::bind(what));
    Pair successor(near, far);
    EXPECT_EQ(successor.a.run(wr::read(a.memory.sge(0, 8), {what.addr, what.key})).status,
              RDMADEV_WC_REM_ACCESS_ERR);
}

TEST_P(Windows, Type2MayBeAddressedFromZero)
{
    const auto remote = bind(info(type2, kRemoteAccess | RDMADEV_ACCESS_ZERO_BASED));
    expect_access(a, {0, remote.rkey});
    expect_no_access(remote);
}

TEST_P(Windows, Type2IsRevokedByALocalInvalidateAndCanBeBoundAgain)
{
    const auto first = bind(info(type2));
    EXPECT_EQ(b.complete(wr::local_inv(first.rkey)).opcode, RDMADEV_WC_LOCAL_INV);
    expect_no_access(first);
    expect_access(a, bind(info(type2)));
    expect_no_access(first);
}

TEST_P(Windows, Type2IsRevokedByASendWithInvalidate)
{
    need(RDMADEV_CAP_SEND_WITH_INV);
    for (const uint32_t length : {0U, 3 * kMtu}) {
        const auto remote = bind(info(type2));
        fill_pattern(a.memory.bytes(0, length), 1);
        b.post_recv(b.memory.sge());
        EXPECT_EQ(a.complete(wr::send(a.memory.sge(0, length)).invalidating(remote.rkey)).opcode,
                  RDMADEV_WC_SEND);
        const auto wc = b.next_recv();
        EXPECT_EQ(wc.flags, RDMADEV_WC_WITH_INV);
        EXPECT_EQ(wc.invalidated_rkey, remote.rkey);
        EXPECT_EQ(wc.byte_len, length);
        EXPECT_TRUE(has_pattern(b.memory.bytes(0, length), 1));
        expect_no_access(remote);
    }
}

TEST_P(Windows, BugKindWindowBind)
{
    for (Window *window : {&type1, &type2}) {
        auto what = info(*window);
        for (const uint32_t byte : {0x00, 0x00, 0xff, 0xff, 0x5a}) {
            what.key = (what.key & ~0xffU) | byte;
            expect_access(a, bind(what));
            if (window == &type2) {
                b.complete(wr::local_inv(what.key));
            }
        }
    }
    // The rights that count are those asked for now, not those of the bind before.
    const Buffer read_only(far.pd, 8, RDMADEV_ACCESS_MW_BIND);
    auto window = fresh(RDMADEV_MW_TYPE_1);
    rdmadev_bind_info what{window,       window.next_key(), RDMADEV_ACCESS_REMOTE_READ,
                           read_only.mr, read_only.addr(),  8};
    bind(what);
    what.access = RDMADEV_ACCESS_REMOTE_WRITE;
    EXPECT_EQ(b.run(wr::bind(what)).status, RDMADEV_WC_MW_BIND_ERR);
}

} // namespace
} // namespace rdmadev::test
