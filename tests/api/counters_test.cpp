// SPDX-License-Identifier: BSD-3-Clause
#include "conformance.hpp"

#include <algorithm>
#include <set>
#include <string>

namespace rdmadev::test {
namespace {

CONFORMANCE_SUITE(Counters);

template <class Read, class Object> std::set<std::string> names(Read read, Object *object)
{
    const int count = read(object, nullptr, 0);
    EXPECT_LE(count, RDMADEV_MAX_COUNTERS);
    std::vector<rdmadev_counter> all(check(count));
    EXPECT_EQ(read(object, all.data(), count), count);
    std::set<std::string> found;
    for (const auto &entry : all) {
        EXPECT_TRUE(found.insert(entry.name).second) << entry.name;
        EXPECT_STRNE(entry.description, "") << entry.name;
    }
    return found;
}

TEST_P(Counters, HaveDistinctNamesAndAWorkerHasAllThoseOfAQp)
{
    const auto of_qp = names(rdmadev_qp_counters, a.qp.get());
    const auto of_worker = names(rdmadev_worker_counters, near.worker.get());
    EXPECT_FALSE(of_qp.empty());
    EXPECT_TRUE(std::ranges::includes(of_worker, of_qp));
    EXPECT_EQ(names(rdmadev_device_counters, near.device), of_worker);
}

TEST_P(Counters, AShortArrayIsFilledAndNoMore)
{
    std::array<rdmadev_counter, 3> few{};
    EXPECT_GT(rdmadev_qp_counters(a.qp, few.data(), 2), 3);
    EXPECT_NE(few[1].name, nullptr);
    EXPECT_EQ(few[2].name, nullptr);
}

TEST_P(Counters, CountTheRequestsThatWereAccepted)
{
    for (const auto opcode : kTransfers) {
        EXPECT_TRUE(completed(a.run(prepare(opcode, a.memory.sge(0, 8), b.memory)), 0));
    }
    EXPECT_NE(a.try_post(wr::send(a.memory.sge()).inlined()), 0);
    EXPECT_NE(b.try_post_recv(std::vector(100, b.memory.sge())), 0);

    EXPECT_EQ(counter(a.qp, "send_requests"), 3U);
    EXPECT_EQ(counter(b.qp, "recv_requests"), 1U);
    EXPECT_EQ(counter(a.qp, "req_cqe_error"), 0U);
}

TEST_P(Counters, CountWhatWasCarriedOut)
{
    need_counter("rx_packets");
    for (const auto opcode : kOneSided) {
        a.complete(prepare(opcode, a.memory.sge(0, 8), b.memory));
    }
    a.complete(prepare(RDMADEV_WR_RDMA_WRITE, a.memory.sge(0, 3 * kMtu), b.memory));
    a.complete(prepare(RDMADEV_WR_SEND, {}, b.memory));

    EXPECT_EQ(counter(b.qp, "rx_write_requests"), 2U);
    EXPECT_EQ(counter(b.qp, "rx_read_requests"), 1U);
    EXPECT_EQ(counter(b.qp, "rx_atomic_requests"), 2U);
    settle();
    EXPECT_EQ(counter(a.qp, "tx_packets"), 8U);
    EXPECT_EQ(counter(b.qp, "rx_packets"), 8U);
}

TEST_P(Counters, ABatchRingsAtMostOneDoorbell)
{
    const std::vector batch(32, wr::write({}, {}).wr());
    ASSERT_EQ(a.qp.post(batch), 32U);
    EXPECT_LE(counter(a.qp, "doorbells"), 1U);
}

TEST_P(Counters, CountFailuresAndFlushes)
{
    reconnect({.rnr_retry = 0});
    const auto bad_read = wr::read(a.memory.sge(0, 8), {});
    post_receives(a, 3);
    a.post({has(RDMADEV_CAP_RNR_RETRY) ? wr::send({}) : bad_read, bad_read});
    near.take(a.send_cq, 2);
    near.take(a.recv_cq, 3);
    settle();
    EXPECT_EQ(counter(a.qp, "req_cqe_error"), 2U);
    EXPECT_EQ(counter(a.qp, "resp_cqe_error"), 3U);
    expect_count(b.qp, "out_of_buffer", 1);
}

TEST_P(Counters, OfAWorkerAndADeviceIncludeQpsThatAreGone)
{
    post_writes(a, b, 2);
    {
        Pair passing(near, far);
        post_writes(passing.a, b, 3);
    }
    EXPECT_EQ(counter(near.worker, "send_requests"), 5U);
    EXPECT_EQ(counter(near.device, "send_requests"), 5U);
}

TEST_P(Counters, ResettingOneObjectsLeavesTheOthers)
{
    using Values = std::array<uint64_t, 3>;
    const auto after_a_post = [&] {
        post_writes(a, b, 1);
        return Values{counter(a.qp, "send_requests"), counter(near.worker, "send_requests"),
                      counter(near.device, "send_requests")};
    };
    EXPECT_EQ(after_a_post(), (Values{1, 1, 1}));
    check(rdmadev_qp_reset_counters(a.qp));
    EXPECT_EQ(after_a_post(), (Values{1, 2, 2}));
    check(rdmadev_worker_reset_counters(near.worker));
    EXPECT_EQ(after_a_post(), (Values{2, 1, 3}));
    check(rdmadev_device_reset_counters(near.device));
    EXPECT_EQ(after_a_post(), (Values{3, 2, 1}));
}

TEST_P(Counters, InjectedLossIsCountedEachWayAndCanBeTurnedOff)
{
    need(RDMADEV_CAP_LOSS_INJECTION);
    settle();
    for (const rdmadev_loss loss : {rdmadev_loss{.tx = 1}, rdmadev_loss{.rx = 1}}) {
        reconnect({.timeout = 8, .retry_cnt = 1});
        const uint64_t before = counter(near.worker, "injected_drops");
        near.worker.inject_loss(loss);
        EXPECT_EQ(a.run(wr::write({}, {})).status, RDMADEV_WC_RETRY_EXC_ERR);
        EXPECT_GT(counter(near.worker, "injected_drops"), before);
    }
    EXPECT_EQ(counter(a.qp, "local_ack_timeout_err"), 4U);
    near.worker.inject_loss({});
    reconnect();
    expect_transfer(RDMADEV_WR_SEND, a.memory, b.memory, 5000);
}

} // namespace
} // namespace rdmadev::test
