// SPDX-License-Identifier: BSD-3-Clause
// What other threads may do while a worker is busy, and what they may not.
#include "conformance.hpp"

#include <atomic>
#include <csignal>
#include <thread>

namespace rdmadev::test {
namespace {

class Threads : public Conformance {
protected:
    /// Keeps traffic going until @p task has run on another thread.
    void during_traffic(const std::function<void()> &task)
    {
        std::atomic<bool> done{false};
        const std::jthread other([&] {
            EXPECT_NO_THROW(task());
            done.store(true, std::memory_order_release);
        });
        do {
            a.complete(wr::write(make_chain(pool, {1000}).release(), b.memory.remote()));
            Pair(near, far).a.complete(wr::write({}, {}));
        } while (!done.load(std::memory_order_acquire));
    }
};
RUN_ON(Threads, set_ups());

TEST_P(Threads, AnyMayRegisterMemoryAndCreateDomains)
{
    const GuardedPool other(7);
    during_traffic([&] {
        for (unsigned i = 0; i < scaled(50); ++i) {
            const Pd pd(near.device);
            const Buffer in_new_domain(pd, 4096);
            const Buffer in_busy_domain(near.pd, 4096);
            const PoolRegistration registration(near.pd, other, 0);
            std::this_thread::yield();
        }
    });
}

TEST_P(Threads, AnyMayReadCountersAndTheyNeverGoBack)
{
    const char *name = counts("tx_packets") ? "tx_packets" : "send_requests";
    during_traffic([&] {
        for (uint64_t i = 0, last = 0; i < 200; ++i) {
            const uint64_t of_qp = counter(a.qp, name);
            const uint64_t of_device = counter(near.device, name);
            EXPECT_GE(of_device, of_qp);
            EXPECT_GE(of_device, std::exchange(last, of_device));
            check(rdmadev_worker_reset_counters(near.worker));
            std::this_thread::yield();
        }
    });
}

TEST_P(Threads, OnceAnotherHasDeregisteredMemoryNoEngineTouchesIt)
{
    Buffer target(far.pd, a.memory.size());
    const auto request = wr::write(a.memory.sge(), target.remote());
    fill_pattern(a.memory.bytes(), 1);
    a.complete(request);
    std::jthread other([&] {
        target.mr.reset();
        fill_pattern(target.bytes(), 2);
    });
    rdmadev_wc_status status = RDMADEV_WC_SUCCESS;
    near.await([&] {
        status = a.run(request).status;
        return status != RDMADEV_WC_SUCCESS;
    });
    other.join();
    EXPECT_TRUE(
        failing(RDMADEV_WR_RDMA_WRITE, RDMADEV_WC_REM_ACCESS_ERR, kAccessEvent).allow(status))
        << status;
    EXPECT_TRUE(has_pattern(target.bytes(), 2));
}

TEST_P(Threads, EachHasItsOwnLastError)
{
    rdmadev_gid gid{};
    EXPECT_EQ(rdmadev_gid_parse("mine", &gid), -EINVAL);
    std::jthread([&] {
        EXPECT_FALSE(explained("mine"));
        EXPECT_TRUE(refused(rdmadev_gid_parse("theirs", &gid), EINVAL, "theirs"));
    }).join();
    EXPECT_TRUE(explained("mine"));
}

TEST_P(Threads, AWorkerMayBeHandedToAnotherAndBack)
{
    const auto take_over_and_use = [&] {
        rdmadev_worker_adopt(near.worker);
        rdmadev_worker_adopt(far.worker);
        expect_transfer(RDMADEV_WR_SEND, a.memory, b.memory, 5000);
    };
    take_over_and_use();
    std::jthread(take_over_and_use).join();
    take_over_and_use();
}

CONFORMANCE_SUITE(WrongThreadDeathTest);

TEST_P(WrongThreadDeathTest, EachDataPathCallAborts)
{
#ifdef NDEBUG
    GTEST_SKIP() << "only a build with assertions checks the calling thread";
#endif
    near.worker.poll();
    const std::array<std::function<void()>, 4> calls{
        [&] { a.post(wr::send({})); }, [&] { a.post_recv({}); }, [&] { near.worker.poll(); },
        [&] { poll_all(a.send_cq); }};
    for (const auto &call : calls) {
        EXPECT_EXIT(std::jthread(call).join(), testing::KilledBySignal(SIGABRT), "thread");
    }
}

} // namespace
} // namespace rdmadev::test
