// SPDX-License-Identifier: BSD-3-Clause
// A device has one queue of events, so a worker's thread reads those of other workers' QPs, which
// may be being destroyed meanwhile. EAL is never started.

#include "provider/provider.hpp"

#include <rdmadev.hpp>

#include <gtest/gtest.h>

#include <array>
#include <thread>

namespace rdmadev::test {
namespace {

/// Raises an event on QP after QP. It waits for every other one, and destroys the rest at once.
void churn(provider::Provider &nic, rdmadev_device *device, rdmadev_pd *pd)
{
    Worker worker(device, {.socket_id = -1});
    const Cq cq(worker, 8);
    for (int round = 0; round < 200; ++round) {
        Qp qp(worker, {pd, cq, cq, {1, 1}});
        qp.connect(qp.endpoint(), qp.endpoint());
        std::array<rdmadev_event, 2> events{};
        ASSERT_TRUE(worker.poll_events(events).empty());
        {
            const std::scoped_lock lock(nic.mutex);
            nic.raise(IBV_EVENT_COMM_EST, &nic.qp(qp.num()));
        }
        std::this_thread::yield();
        if (round % 2 == 0) {
            while (worker.poll_events(events).empty()) {
                ASSERT_TRUE(worker.wait(30'000));
                worker.poll();
            }
            EXPECT_EQ(events[0].type, RDMADEV_EVENT_COMM_EST);
            EXPECT_EQ(events[0].qp, qp.get());
        }
    }
}

TEST(Threads, EachEventReachesItsWorkerWhicheverReadsIt)
{
    provider::Provider nic({provider::like_mlx5()});
    {
        const Device device("verbs");
        const Pd pd(device);
        std::array<std::jthread, 3> threads;
        for (std::jthread &thread : threads) {
            thread = std::jthread([&] { churn(nic, device, pd); });
        }
    }
    EXPECT_EQ(nic.audit(), std::vector<std::string>{});
}

} // namespace
} // namespace rdmadev::test
