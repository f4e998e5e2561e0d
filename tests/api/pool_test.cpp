// SPDX-License-Identifier: BSD-3-Clause
// Registering mempools, and keeping their headers from peers.
#include "conformance.hpp"

#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <deque>

namespace rdmadev::test {
namespace {

constexpr uint32_t kLocalWrite = RDMADEV_ACCESS_LOCAL_WRITE;
constexpr uint16_t kRoom = RTE_PKTMBUF_HEADROOM + 512;

uint64_t address(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

std::vector<Mbuf> take_all(rte_mempool *pool)
{
    std::vector<Mbuf> all;
    while (rte_mbuf *mbuf = rte_pktmbuf_alloc(pool)) {
        all.emplace_back(mbuf);
    }
    return all;
}

/// An mbuf pool with each chunk in a mapping of its own.
struct ChunkedPool {
    explicit ChunkedPool(unsigned count)
        : pool(rte_mempool_create_empty(unique_name().c_str(), count, sizeof(rte_mbuf) + kRoom, 0,
                                        sizeof(rte_pktmbuf_pool_private), SOCKET_ID_ANY,
                                        RTE_MEMPOOL_F_NO_IOVA_CONTIG))
    {
        rte_pktmbuf_pool_init(pool.get(), nullptr);
        while (pool->populated_size < count) {
            const auto chunk = chunks.emplace_back(4 * kKiB * (1 + chunks.size() % 2)).bytes();
            check(rte_mempool_populate_iova(pool.get(), reinterpret_cast<char *>(chunk.data()),
                                            RTE_BAD_IOVA, chunk.size(), nullptr, nullptr));
        }
        rte_mempool_obj_iter(pool.get(), rte_pktmbuf_init, nullptr);
    }

    std::deque<Mapping> chunks;
    app::Mempool pool;
};

/// An mbuf pool whose data is pinned in two mappings of the application's.
struct PinnedPool {
    PinnedPool()
    {
        const auto area = [](const Mapping &mapping) {
            return rte_pktmbuf_extmem{mapping.bytes().data(), RTE_BAD_IOVA, mapping.bytes().size(),
                                      kRoom};
        };
        const std::array areas{area(first), area(second)};
        pool.reset(rte_pktmbuf_pool_create_extbuf(unique_name().c_str(), 16, 0, 0, kRoom,
                                                  SOCKET_ID_ANY, areas.data(), areas.size()));
    }

    Mapping first{size_t{8} * kRoom};
    Mapping second{size_t{8} * kRoom};
    app::Mempool pool;
};

class Pools : public Conformance {
protected:
    /// Sends and receives through each mbuf of a pool in turn.
    void expect_every_mbuf_works(rte_mempool *tested)
    {
        const PoolGuard guard(tested);
        const PoolRegistration registration(near.pd, tested, kLocalWrite);
        auto all = take_all(tested);
        EXPECT_EQ(all.size(), tested->size);
        uint64_t seed = 0;
        for (auto &mbuf : all) {
            fill_pattern(b.memory.bytes(0, 512), ++seed);
            a.post_recv(mbuf.release());
            b.complete(wr::send(b.memory.sge(0, 512)));
            a.complete(wr::write(a.next_recv().mbuf, b.memory.remote(512)));
            ASSERT_TRUE(has_pattern(b.memory.bytes(512, 512), seed));
        }
    }

    /// The peer writes into the data of each mbuf, and cannot read its header with the same key.
    void expect_peers_reach_only_data(rte_mempool *tested)
    {
        const PoolRegistration registration(far.pd, tested, kFullAccess);
        fill_pattern(a.memory.bytes(0, 512), 1);
        for (unsigned tries = 0; const auto &mbuf : take_all(tested)) {
            const char *data = rte_pktmbuf_append(mbuf.get(), 512);
            const uint32_t rkey = rdmadev_mr_rkey(rdmadev_mbuf_mr(far.pd, mbuf.get()));
            a.complete(wr::write(a.memory.sge(0, 512), {address(data), rkey}));
            EXPECT_TRUE(has_pattern(contents(mbuf.get()), 1));
            if (tries++ < scaled(tested->size)) {
                expect_no_access({address(mbuf.get()), rkey});
            }
        }
    }
};
RUN_ON(Pools, set_ups());

TEST_P(Pools, EveryChunkIsCovered)
{
    const ChunkedPool chunked(50 + scaled(250));
    ASSERT_GT(chunked.pool->nb_mem_chunks, chunked.pool->size / 10);
    expect_every_mbuf_works(chunked.pool.get());
}

TEST_P(Pools, BugKindExternalBuffers)
{
    const PinnedPool pinned;
    expect_every_mbuf_works(pinned.pool.get());
    expect_peers_reach_only_data(pinned.pool.get());
}

TEST_P(Pools, BugKindMempoolLookup)
{
    const ChunkedPool chunked(40);
    rte_mempool *tested = chunked.pool.get();
    const PoolRegistration registration(near.pd, tested, kLocalWrite);
    for (const auto &mbuf : take_all(tested)) {
        const void *data = mbuf->buf_addr;
        EXPECT_NE(rdmadev_pool_mr(near.pd, tested, data, mbuf->buf_len), nullptr);
        EXPECT_EQ(rdmadev_pool_mr(near.pd, tested, data, 16 * kKiB), nullptr);
        EXPECT_EQ(rdmadev_pool_mr(near.pd, tested, data, SIZE_MAX), nullptr);
        EXPECT_EQ(rdmadev_pool_mr(near.pd, tested, data, 8 - address(data)), nullptr);
        EXPECT_EQ(rdmadev_pool_mr(near.pd, pool, data, 1), nullptr);
    }
    for (const auto &chunk : chunked.chunks) {
        const auto bytes = chunk.bytes();
        EXPECT_EQ(rdmadev_pool_mr(near.pd, tested, bytes.data() - 1, 2), nullptr);
        EXPECT_EQ(rdmadev_pool_mr(near.pd, tested, &bytes.back(), 2), nullptr);
    }
}

TEST_P(Pools, OneMadeForRemoteAccessOpensItsDataAlone)
{
    const Pool apart(unique_name().c_str(), 15, 0, 16, kRoom, SOCKET_ID_ANY);
    EXPECT_EQ(rte_pktmbuf_priv_size(apart), 16);
    EXPECT_EQ(rte_pktmbuf_data_room_size(apart), kRoom);
    expect_every_mbuf_works(apart);
    expect_peers_reach_only_data(apart);
}

TEST_P(Pools, OneOfPlainObjectsServesListsAndHidesItsHeadersToo)
{
    const app::Mempool objects{rte_mempool_create(unique_name().c_str(), 7, 256, 0, 0, nullptr,
                                                  nullptr, nullptr, nullptr, SOCKET_ID_ANY, 0)};
    EXPECT_TRUE(refused(rdmadev_pool_register(near.pd, objects.get(), kFullAccess), EACCES));
    const PoolRegistration registration(near.pd, objects.get(), kLocalWrite);
    void *object = nullptr;
    ASSERT_EQ(rte_mempool_get(objects.get(), &object), 0);
    fill_pattern({static_cast<std::byte *>(object), 256}, 1);
    const uint32_t lkey = rdmadev_mr_lkey(rdmadev_pool_mr(near.pd, objects.get(), object, 256));
    a.complete(wr::write(rdmadev_sge{address(object), 256, lkey}, b.memory.remote()));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 256), 1));
}

TEST_P(Pools, FreeingOneReturnsAllItsMemory)
{
    const auto heap_in_use = [] {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(static_cast<int>(rte_socket_id()), &stats);
        return stats.heap_allocsz_bytes;
    };
    const size_t before = heap_in_use();
    Pool apart(unique_name().c_str(), 255, 32, 0, 2048, SOCKET_ID_ANY);
    EXPECT_GT(heap_in_use(), before);
    apart.reset();
    EXPECT_EQ(heap_in_use(), before);
}

TEST_P(Pools, OneThatIsRegisteredCannotBeFreed)
{
    const Pool apart(unique_name().c_str(), 15, 0, 0, kRoom, SOCKET_ID_ANY);
    const PoolRegistration registration(near.pd, apart, kLocalWrite);
    ASSERT_TRUE(refused(rdmadev_pool_free(apart), EBUSY));
}

TEST_P(Pools, AreRegisteredOnceInEachDomain)
{
    const Pd other(near.device);
    const auto mbuf = make_chain(pool, {8});
    EXPECT_TRUE(
        refused(rdmadev_pool_register(near.pd, pool, kLocalWrite), EEXIST, pool.get()->name));
    EXPECT_EQ(rdmadev_mbuf_mr(other, mbuf.get()), nullptr);

    ASSERT_EQ(rdmadev_pool_register(other, pool, kLocalWrite), 0);
    EXPECT_NE(rdmadev_mbuf_mr(other, mbuf.get()), nullptr);
    EXPECT_NE(rdmadev_mbuf_mr(other, mbuf.get()), rdmadev_mbuf_mr(near.pd, mbuf.get()));

    EXPECT_EQ(rdmadev_pool_unregister(other, pool), 0);
    EXPECT_EQ(rdmadev_mbuf_mr(other, mbuf.get()), nullptr);
    EXPECT_TRUE(refused(rdmadev_pool_unregister(other, pool), ENOENT));
}

TEST_P(Pools, TheirRegionsCannotBeDeregisteredAlone)
{
    const auto mbuf = make_chain(pool, {8});
    EXPECT_TRUE(refused(rdmadev_mr_deregister(rdmadev_mbuf_mr(near.pd, mbuf.get())), EINVAL));
}

TEST_P(Pools, ADomainTakesTheStatedNumberAndFindsEachAsOthersLeave)
{
    const Pd pd(near.device);
    std::deque<GuardedPool> pools;
    std::deque<PoolRegistration> registrations;
    for (int i = 0; i < RDMADEV_MAX_POOLS; ++i) {
        registrations.emplace_back(pd, pools.emplace_back(1, 64), kLocalWrite);
    }
    EXPECT_TRUE(refused(rdmadev_pool_register(pd, pool, kLocalWrite), ENOSPC));
    for (size_t i = 0; i < pools.size(); i += 2) {
        registrations[i] = {};
    }
    for (size_t i = 0; i < pools.size(); ++i) {
        const auto mbuf = make_chain(pools[i], {8});
        EXPECT_EQ(rdmadev_mbuf_mr(pd, mbuf.get()) != nullptr, i % 2 == 1) << i;
    }
    registrations.emplace_back(pd, pool, kLocalWrite);
}

TEST_P(Pools, WorkQueuedFromAnUnregisteredOneFails)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    const GuardedPool leaving(7);
    check(rdmadev_pool_register(near.pd, leaving, kLocalWrite));
    a.move_to(RDMADEV_QPS_SQD);
    a.post(wr::write(make_chain(leaving, {8}).release(), b.memory.remote()));
    EXPECT_EQ(rdmadev_pool_unregister(near.pd, leaving), 0);
    a.move_to(RDMADEV_QPS_RTS);
    const auto wc = a.next_send();
    rte_pktmbuf_free(wc.mbuf);
    EXPECT_TRUE(completed(wc, 0, failing(RDMADEV_WR_RDMA_WRITE, RDMADEV_WC_LOC_PROT_ERR)));
}

TEST_P(Pools, OneWithoutLocalWriteCannotBeReadInto)
{
    const GuardedPool read_only(7);
    const PoolRegistration registration(near.pd, read_only, 0);
    const auto wc = a.run(wr::read(make_chain(read_only, {8}, 1).release(), b.memory.remote()));
    const Mbuf mbuf{wc.mbuf};
    EXPECT_TRUE(completed(wc, 0, failing(RDMADEV_WR_RDMA_READ, RDMADEV_WC_LOC_PROT_ERR)));
    EXPECT_TRUE(has_pattern(contents(mbuf.get()), 1));
}

CONFORMANCE_SUITE(Headers);

TEST_P(Headers, AnOrdinaryPoolGetsNoRemoteRights)
{
    const GuardedPool ordinary(7);
    for (const auto opcode : kOneSided) {
        EXPECT_TRUE(
            refused(rdmadev_pool_register(far.pd, ordinary, kLocalWrite | right_for(opcode)),
                    EACCES, "header"));
    }
    const auto mbuf = make_chain(pool, {8});
    expect_no_access({address(mbuf.get()), rdmadev_mr_rkey(rdmadev_mbuf_mr(far.pd, mbuf.get()))});
}

/// Ranges near an mbuf of an ordinary pool that each take in part of a header.
std::vector<std::span<std::byte>> over_headers(rte_mbuf *mbuf)
{
    auto *header = reinterpret_cast<std::byte *>(mbuf);
    auto *buffer = static_cast<std::byte *>(mbuf->buf_addr);
    auto *object_header = reinterpret_cast<std::byte *>(rte_mempool_get_header(mbuf));
    return {{header, sizeof *mbuf}, {buffer - 1, 2}, {object_header, 8}, {header + 16, 1}};
}

TEST_P(Headers, APlainRangeOverOneGetsNoRemoteRights)
{
    const GuardedPool never_registered(7);
    for (rte_mempool *owner : {pool.get(), never_registered.get()}) {
        const auto mbuf = make_chain(owner, {8});
        for (const auto range : over_headers(mbuf.get())) {
            rdmadev_mr *mr = nullptr;
            EXPECT_TRUE(refused(rdmadev_mr_register(far.pd, range.data(), range.size(),
                                                    RDMADEV_ACCESS_REMOTE_READ, &mr),
                                EACCES, "header"));
            rdmadev_mr_deregister(mr);
            EXPECT_NO_THROW(Mr(far.pd, range, kLocalWrite));
        }
        EXPECT_NO_THROW(
            Mr(far.pd, {static_cast<std::byte *>(mbuf->buf_addr), mbuf->buf_len}, kFullAccess));
    }
}

TEST_P(Headers, ARangeFromOneBufferIntoTheNextGetsNoRemoteRights)
{
    const ChunkedPool chunked(4);
    auto *first = static_cast<std::byte *>(take_all(chunked.pool.get()).front()->buf_addr);
    rdmadev_mr *mr = nullptr;
    EXPECT_TRUE(refused(rdmadev_mr_register(far.pd, first, 2 * kRoom, kFullAccess, &mr), EACCES));
    rdmadev_mr_deregister(mr);
}

TEST_P(Headers, NoWindowOrFastRegistrationCoversOne)
{
    need(RDMADEV_CAP_MW_TYPE_2);
    const auto mbuf = make_chain(pool, {8});
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_2);
    FastReg region = has(RDMADEV_CAP_FASTREG) ? FastReg(near.worker, near.pd, 4) : FastReg();
    for (const auto range : over_headers(mbuf.get())) {
        // The pool's own region, and a plain one that claims to know nothing of the pool.
        const Mr plain(near.pd, range, kLocalWrite | RDMADEV_ACCESS_MW_BIND);
        for (rdmadev_mr *mr : {rdmadev_mbuf_mr(near.pd, mbuf.get()), plain.get()}) {
            const rdmadev_sge sge{address(range.data()), static_cast<uint32_t>(range.size()),
                                  rdmadev_mr_lkey(mr)};
            expect_failure(wr::bind({window, window.next_key(), RDMADEV_ACCESS_REMOTE_READ, mr,
                                     sge.addr, sge.length}),
                           RDMADEV_WC_MW_BIND_ERR);
            if (region.get() != nullptr) {
                expect_failure(wr::reg({region, region.next_key(), RDMADEV_ACCESS_REMOTE_READ},
                                       {a.memory.sge(0, 8), sge}),
                               RDMADEV_WC_MW_BIND_ERR);
            }
        }
    }
}

TEST_P(Headers, AWindowOverOneBuffersDataIsAllowed)
{
    need(RDMADEV_CAP_MW_TYPE_2);
    const auto mbuf = make_chain(pool, {kMbufRoom});
    Window window(far.worker, far.pd, RDMADEV_MW_TYPE_2);
    const Remote data{address(data_of(mbuf.get()).data()), window.next_key()};
    const auto bound =
        b.run(wr::bind({window, data.rkey, kRemoteAccess, rdmadev_mbuf_mr(far.pd, mbuf.get()),
                        address(mbuf->buf_addr), mbuf->buf_len}));
    if (deviates(Deviation::no_window_bounds)) {
        EXPECT_TRUE(completed(bound, 0, RDMADEV_WC_MW_BIND_ERR));
        return;
    }
    ASSERT_TRUE(completed(bound, 0));
    fill_pattern(a.memory.bytes(0, kMbufRoom), 1);
    a.complete(wr::write(a.memory.sge(0, kMbufRoom), data));
    EXPECT_TRUE(has_pattern(contents(mbuf.get()), 1));
    expect_no_access({address(mbuf->buf_addr) - 8, data.rkey});
}

} // namespace
} // namespace rdmadev::test
