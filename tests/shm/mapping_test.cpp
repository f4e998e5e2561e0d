// SPDX-License-Identifier: BSD-3-Clause
// Memory that peers map: what is shared, what is checked, and how it is taken back.

#include "fixture.hpp"

#include <sys/mman.h>

#include <csignal>

namespace rdmadev::test {
namespace {

constexpr std::string_view kAllocation = "rdmadev-memory";

using Mapped = TwoStations;

TEST_F(Mapped, OneSidedRequestsNeedNothingOfTheTarget)
{
    const Buffer here(near.host.pd, 3'000'000);
    const Buffer there(far.host.pd, here.size()); // It is shared after the QPs were connected.
    for (const size_t size : {1, 8, 29, 4096, 4097, 1'000'001}) {
        fill_pattern(here.bytes(0, size), size);
        a.complete(wr::write({here.sge(0, size / 2), here.sge(size / 2, size - size / 2)},
                             there.remote(3)));
        EXPECT_TRUE(has_pattern(there.bytes(3, size), size));
        EXPECT_TRUE(is_zero(there.bytes(3 + size, 64)));
        a.complete(wr::read(here.sge(size, size), there.remote(3)));
        EXPECT_TRUE(has_pattern(here.bytes(size, size), size));
    }
    a.complete(wr::fetch_add(a.memory.sge(0, 8), b.memory.remote(), 5));
    a.complete(wr::compare_swap(a.memory.sge(0, 8), b.memory.remote(), 5, 9));
    EXPECT_EQ(a.memory.word(), 5U);
    EXPECT_EQ(b.memory.word(), 9U);
    EXPECT_EQ(mapped_requests(), 14U);
}

TEST_F(Mapped, AnInlineWriteTouchesOnlyItsOwnBytes)
{
    Side c(near.host, {.cap = {.max_inline_data = 200}});
    Side d(far.host);
    connect(c, d, patient());
    for (const size_t size : {1, 27, 28, 29, 200}) {
        fill_pattern(c.memory.bytes(0, size), size);
        c.complete(wr::write(c.memory.sge(0, size), d.memory.remote()).inlined());
        EXPECT_TRUE(has_pattern(d.memory.bytes(0, size), size));
        EXPECT_TRUE(is_zero(d.memory.bytes(size)));
    }
}

TEST_F(Mapped, ALongWriteWithAnImmediateIsCopiedOnce)
{
    poll_both();
    fill_pattern(a.memory.bytes(), 1);
    b.post_recv({});
    a.complete(wr::write(a.memory.sge(), b.memory.remote()).imm(7));
    const rdmadev_wc wc = b.next_recv();
    EXPECT_EQ(wc.byte_len, a.memory.size());
    EXPECT_EQ(wc.imm_data, 7U);
    EXPECT_TRUE(has_pattern(b.memory.bytes(), 1));
    EXPECT_EQ(mapped_requests(), 1U);
}

TEST_F(Mapped, OnlyWholeAllocationsWithRemoteRightsInTheQpsDomainAreShared)
{
    far.host.worker.poll();
    settle();
    const size_t before = mappings_of(kAllocation).size();
    const Memory memory(8192);
    const Pd other_domain(far.device);
    const Mr local(far.host.pd, memory.bytes(),
                   RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND);
    const Mr start(far.host.pd, memory.bytes().first(8191), kFullAccess);
    const Mr end(far.host.pd, memory.bytes().last(4096), kFullAccess);
    const Mr elsewhere(other_domain, memory.bytes(), kFullAccess);
    Window window(far.host.worker, far.host.pd, RDMADEV_MW_TYPE_1);
    const uint32_t window_key = window.next_key();
    const auto address = reinterpret_cast<uintptr_t>(memory.get());
    b.complete(wr::bind({window, window_key, kRemoteAccess, local, address, 8192}));

    poll_both();
    for (const uint32_t key : {start.rkey(), end.rkey(), window_key}) {
        a.complete(wr::fetch_add(a.memory.sge(0, 8), {address + 4096, key}, 1));
    }
    EXPECT_EQ(a.memory.word(), 2U);
    EXPECT_EQ(mapped_requests(), 0U);
    EXPECT_EQ(mappings_of(kAllocation).size(), before + 1);
}

TEST_F(Mapped, ARegionThatCanOnlyBeReadIsMappedSo)
{
    settle();
    const size_t all = mappings_of(kAllocation).size();
    const size_t writable = mappings_of(kAllocation, true).size();
    const Buffer there(far.host.pd, 4096, RDMADEV_ACCESS_REMOTE_READ);
    a.complete(wr::read(a.memory.sge(0, 8), there.remote()));
    EXPECT_EQ(mappings_of(kAllocation).size(), all + 2);
    EXPECT_EQ(mappings_of(kAllocation, true).size(), writable + 1);
}

TEST_F(Mapped, TheRequesterChecksBoundsRightsAndAlignmentAndTheTargetHearsOfIt)
{
    const Buffer read_only(far.host.pd, 4096, RDMADEV_ACCESS_REMOTE_READ);
    const Buffer odd(far.host.pd, 100);
    const rdmadev_sge word = a.memory.sge(0, 8);
    struct Case {
        Request request;
        rdmadev_wc_status status;
        uint32_t qp_access = kRemoteAccess;
    };
    fill_pattern(a.memory.bytes(), 1);
    for (const auto &[request, status, qp_access] : std::initializer_list<Case>{
             {wr::write(word, odd.remote(93)), RDMADEV_WC_REM_ACCESS_ERR},
             {wr::write(word, odd.remote(-1)), RDMADEV_WC_REM_ACCESS_ERR},
             {wr::read(a.memory.sge(0, 5000), odd.remote()), RDMADEV_WC_REM_ACCESS_ERR},
             {wr::write(word, read_only.remote()), RDMADEV_WC_REM_ACCESS_ERR},
             {wr::fetch_add(word, read_only.remote(), 1), RDMADEV_WC_REM_ACCESS_ERR},
             {wr::fetch_add(word, odd.remote(96), 1), RDMADEV_WC_REM_ACCESS_ERR},
             {wr::fetch_add(word, odd.remote(4), 1), RDMADEV_WC_REM_INV_REQ_ERR},
             {wr::write(word, odd.remote()), RDMADEV_WC_REM_INV_REQ_ERR,
              RDMADEV_ACCESS_REMOTE_READ}}) {
        Side c(near.host);
        Side d(far.host);
        ConnectOptions options = patient();
        options.param.access = qp_access;
        connect(c, d, options);
        // Behind a good one of its kind, where there can be one, so that it is met within a run.
        if (request.wr().rkey == odd.remote().rkey && qp_access == kRemoteAccess &&
            request.wr().opcode == RDMADEV_WR_RDMA_WRITE) {
            c.post(wr::write(c.memory.sge(0, 8), odd.remote()).unsignaled());
        }
        EXPECT_EQ(c.run(request).status, status);
        EXPECT_EQ(d.state(), RDMADEV_QPS_RTS);
        EXPECT_EQ(far.host.next_event().qp, d.qp);
        EXPECT_EQ(d.state(), RDMADEV_QPS_ERR);
    }
    EXPECT_TRUE(is_zero({odd.bytes().data(), 4096}));
    EXPECT_TRUE(is_zero(read_only.bytes()));
}

TEST_F(Mapped, AKeyOfAnotherDomainIsRefusedThoughItsRegionIsMapped)
{
    const Pd other_domain(far.device);
    Side c(near.host);
    Side d(far.host, {.pd = other_domain});
    connect(c, d, patient());
    c.memory.word() = 1;
    poll_both();
    EXPECT_EQ(c.run(wr::write(c.memory.sge(0, 8), b.memory.remote())).status,
              RDMADEV_WC_REM_ACCESS_ERR);
    EXPECT_TRUE(is_zero(b.memory.bytes()));
}

TEST_F(Mapped, ARequestOvertakesNoEarlierOne)
{
    a.memory.word(0) = 1;
    a.memory.word(8) = 2;
    b.post_recv(b.memory.sge(0, 8));
    a.post({wr::send(a.memory.sge(0, 8)).unsignaled(),
            wr::write(a.memory.sge(8, 8), b.memory.remote())});
    settle();
    EXPECT_EQ(b.memory.word(), 0U);
    b.next_recv();
    EXPECT_EQ(a.next_send().status, RDMADEV_WC_SUCCESS);
    EXPECT_EQ(b.memory.word(), 2U);
    EXPECT_EQ(mapped_requests(), 1U);
}

TEST_F(Mapped, ARequestFailsOnceThePeersQpIsGone)
{
    const std::function<void(Side &)> endings[]{
        // NOLINT(*-avoid-c-arrays)
        [](Side &side) { side.qp.reset(); }, [](Side &side) { side.move_to(RDMADEV_QPS_ERR); },
        [](Side &side) { side.move_to(RDMADEV_QPS_RESET); }};
    for (const auto &end : endings) {
        Side c(near.host);
        Side d(far.host);
        ConnectOptions options;
        options.param.timeout = 6;
        connect(c, d, options);
        c.complete(wr::write(c.memory.sge(0, 8), d.memory.remote()));
        end(d);
        c.memory.word() = 1;
        EXPECT_EQ(c.run(wr::write(c.memory.sge(0, 8), d.memory.remote())).status,
                  RDMADEV_WC_RETRY_EXC_ERR);
        EXPECT_EQ(d.memory.word(), 0U);
    }
}

TEST_F(Mapped, DeregistrationTakesEffectAtOnceAndThePeerUnmaps)
{
    far.host.worker.poll();
    settle();
    const size_t before = mappings_of(kAllocation).size();
    {
        Buffer there(far.host.pd, 4096);
        a.complete(wr::write(a.memory.sge(0, 8), there.remote()));
        EXPECT_EQ(rdmadev_mem_free(there.bytes().data()), -EBUSY);
        there.mr.reset();
        a.memory.word() = 1;
        poll_both();
        EXPECT_EQ(a.run(wr::write(a.memory.sge(0, 8), there.remote())).status,
                  RDMADEV_WC_REM_ACCESS_ERR);
        EXPECT_EQ(there.word(), 0U);
    }
    EXPECT_EQ(mappings_of(kAllocation).size(), before);
}

TEST_F(Mapped, RegionsComeAndGoWithoutLimitWhileThePeerIsNotPolled)
{
    for (int round = 0; round < 5000; ++round) {
        const Buffer passing(far.host.pd, 8);
    }
    const Buffer there(far.host.pd, 8);
    far.host.await([&] {
        a.complete(wr::fetch_add(a.memory.sge(0, 8), b.memory.remote(), 0));
        return mappings_of(kAllocation).size() == 6;
    });
    a.complete(wr::fetch_add(a.memory.sge(0, 8), there.remote(), 1));
    EXPECT_EQ(there.word(), 1U);
}

TEST(MappedApart, APeerThatIsStoppedInACopyHoldsUpDeregistrationAndBrieflyTheQp)
{
    const Shareable shareable;
    Child peer([](const Line &line) {
        Station station;
        Side side(station.host);
        const Remote target = line.connect(side);
        side.memory.mapping.protect(PROT_NONE);
        std::signal(SIGSEGV, [](int) { std::raise(SIGSTOP); });
        side.run(wr::write(side.memory.sge(), target));
    });
    Station station;
    Side side(station.host);
    peer->connect(side);
    peer.await_stop();
    for (int attempt = 0; attempt < 2; ++attempt) {
        EXPECT_EQ(rdmadev_mr_deregister(side.memory.mr), -EBUSY);
        EXPECT_NE(std::string{rdmadev_last_error()}.find("copying"), std::string::npos);
    }
    const auto start = std::chrono::steady_clock::now();
    side.qp.reset();
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds{100});
    peer.kill();
    EXPECT_NO_THROW(side.memory.mr.reset());
}

TEST(Allocations, RefuseWhatCannotBe)
{
    void *memory = nullptr;
    EXPECT_EQ(rdmadev_mem_alloc(0, &memory), -EINVAL);
    EXPECT_EQ(rdmadev_mem_alloc(SIZE_MAX, &memory), -ENOMEM);
    EXPECT_EQ(rdmadev_mem_alloc(8, nullptr), -EINVAL);
    EXPECT_EQ(rdmadev_mem_free(nullptr), 0);
    const Memory made(5000);
    EXPECT_TRUE(is_zero(made.bytes()));
    EXPECT_EQ(rdmadev_mem_free(&made.bytes()[8]), -EINVAL);

    rte_mempool *pool = nullptr;
    EXPECT_EQ(rdmadev_pool_create_shared("pool", 8, 0, 0, 64, 0, &pool), -ENODEV);
}

TEST(WithoutEal, AServiceEngineIsRefused)
{
    const Device device{"shm,engine=service"};
    const rdmadev_worker_attr attr{};
    rdmadev_worker *worker = nullptr;
    EXPECT_EQ(rdmadev_worker_create(device, &attr, &worker), -ENODEV);
}

} // namespace
} // namespace rdmadev::test
