// SPDX-License-Identifier: BSD-3-Clause
// Shared receive queues.
#include "conformance.hpp"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <list>
#include <set>

namespace rdmadev::test {
namespace {

/// An SRQ on the far host, whose QPs have a CQ each.
class Srqs : public Needing<RDMADEV_CAP_SRQ> {
protected:
    static constexpr uint32_t kDepth = 256;
    static constexpr size_t kSlot = 2048;

    Pair &attach(rdmadev_qp_type type = RDMADEV_QPT_RC, uint32_t cq_size = 512)
    {
        need(capability_for(type));
        return pairs.emplace_back(near, far,
                                  SideOptions{.cap = {.max_send_wr = kDepth}, .type = type},
                                  SideOptions{.cq_size = cq_size, .srq = srq, .type = type});
    }

    /// Posts receives whose ids go on counting up.
    void stock(size_t count)
    {
        for (size_t i = 0; i < count; ++i, ++stocked_) {
            post_recv(srq, slots.sge(stocked_ % kDepth * kSlot, kSlot), stocked_);
        }
    }

    [[nodiscard]] std::span<std::byte> message(const rdmadev_wc &wc) const
    {
        return slots.bytes(wc.wr_id % kDepth * kSlot, wc.byte_len)
            .subspan(header_size(rdmadev_qp_get_type(wc.qp)));
    }

    static rdmadev_wc deliver(Pair &pair, size_t length = 0)
    {
        pair.a.complete(pair.send(pair.a.memory.sge(0, length)));
        return pair.b.next_recv();
    }

    [[nodiscard]] rdmadev_srq_attr query() const
    {
        rdmadev_srq_attr attr{};
        check(rdmadev_srq_query(srq, &attr));
        return attr;
    }

    /// A UC QP, with a CQ of one, that receives @p whole messages and then takes a receive for one
    /// whose end is lost.
    Pair &attach_and_break_off(unsigned whole = 0)
    {
        need(RDMADEV_CAP_UC | RDMADEV_CAP_LOSS_INJECTION);
        auto &pair = pairs.emplace_back(
            near, far, SideOptions{.type = RDMADEV_QPT_UC},
            SideOptions{.cq_size = 1, .srq = srq, .type = RDMADEV_QPT_UC}, Link{.mtu = 256});
        for (unsigned i = 0; i < whole; ++i) {
            pair.a.complete(wr::send(pair.a.memory.sge(0, 8)));
        }
        settle();
        srq.arm(kDepth); // Its event shows that a first packet got through.
        for (uint64_t seed = 1; far.events().empty(); ++seed) {
            near.worker.inject_loss({.tx = 0.7, .seed = seed});
            pair.a.complete(wr::send(pair.a.memory.sge(0, kSlot)));
            near.worker.inject_loss({});
            settle();
            if (seed == 100) {
                throw std::runtime_error("no message took a receive");
            }
        }
        return pair;
    }

    void expect_last_wqe(const Side &side)
    {
        auto event = far.next_event();
        while (event.type <= RDMADEV_EVENT_QP_ACCESS_ERR && deviates(Deviation::vague_faults)) {
            event = far.next_event();
        }
        EXPECT_EQ(event.type, RDMADEV_EVENT_QP_LAST_WQE_REACHED);
        EXPECT_EQ(event.qp, side.qp.get());
    }

    /// A SEND fails at both ends, and takes the receive @p wr_id with it.
    void expect_refusal(Pair &pair, size_t length, uint64_t wr_id, rdmadev_wc_status of_send,
                        rdmadev_wc_status of_receive)
    {
        const auto outcome = outcome_on(limits(), RDMADEV_WR_SEND, of_send, {of_receive});
        EXPECT_TRUE(
            completed(pair.a.run(pair.send(pair.a.memory.sge(0, length))), 0, outcome.request));
        EXPECT_TRUE(completed(pair.b.next_recv(), wr_id, receive_status_on(limits(), of_receive)));
        expect_last_wqe(pair.b);
    }

    Buffer slots{far.pd, kDepth *kSlot};
    Srq srq{far.worker, {.pd = far.pd, .max_wr = kDepth, .context = this}};
    std::list<Pair> pairs;

private:
    uint64_t stocked_ = 0;
};
RUN_ON(Srqs, set_ups());

TEST_P(Srqs, HaveDefaultSizesAndLimits)
{
    EXPECT_EQ(rdmadev_srq_context(srq), static_cast<Srqs *>(this));
    srq = Srq(far.worker, {far.pd});
    EXPECT_EQ((std::array{query().max_wr, query().max_sge, query().limit}),
              (std::array{128U, 4U, 0U}));
    const auto create = [&](uint32_t max_wr, uint32_t max_sge) {
        const rdmadev_srq_init_attr attr{far.pd, max_wr, max_sge};
        rdmadev_srq *created = nullptr;
        const int result = rdmadev_srq_create(far.worker, &attr, &created);
        return result == 0 ? rdmadev_srq_destroy(created) : result;
    };
    EXPECT_EQ(create(limits().max_wr, 1), 0);
    EXPECT_EQ(create(1, limits().max_sge), 0);
    EXPECT_TRUE(refused(create(limits().max_wr + 1, 1), EINVAL, "max_wr"));
    EXPECT_TRUE(refused(create(1, limits().max_sge + 1), EINVAL, "max_sge"));
    EXPECT_TRUE(refused(rdmadev_srq_arm(srq, 129), EINVAL, "limit"));
}

TEST_P(Srqs, QpsOfEveryTypeTakeTheOldestReceiveAndCompleteItInTheirOwnCq)
{
    for (const auto type : offered(kQpTypes)) {
        attach(type);
    }
    uint64_t next = 0;
    while (next < kDepth + scaled(kDepth)) {
        stock(pairs.size());
        for (auto &pair : pairs) {
            fill_pattern(pair.a.memory.bytes(0, 2000), next);
            const auto wc = deliver(pair, 2000);
            ASSERT_TRUE(completed(wc, next) && wc.qp == pair.b.qp) << wc;
            ASSERT_EQ(message(wc).size(), 2000U);
            ASSERT_TRUE(has_pattern(message(wc), next++));
        }
    }
}

TEST_P(Srqs, LongMessagesOfSeveralQpsInterleaveWithoutMixing)
{
    constexpr size_t kLength = 300 * kKiB;
    constexpr size_t kQps = 4;
    const Buffer from(near.pd, kQps * kLength);
    const Buffer into(far.pd, kQps * kLength);
    for (size_t i = 0; i < kQps; ++i) {
        attach();
        fill_pattern(from.bytes(i * kLength, kLength), i);
        post_recv(srq, {into.sge(i * kLength, 999), into.sge(i * kLength + 999, kLength - 999)}, i);
    }
    for (uint32_t i = 0; auto &pair : pairs) {
        pair.a.post(wr::send(from.sge(i * kLength, kLength)));
        ++i;
    }
    std::set<uint64_t> used;
    for (uint64_t seed = 0; auto &pair : pairs) {
        const auto wc = pair.b.next_recv();
        EXPECT_TRUE(has_pattern(into.bytes(wc.wr_id * kLength, kLength), seed++));
        used.insert(wc.wr_id);
        pair.a.next_send();
    }
    EXPECT_EQ(used.size(), kQps);
}

TEST_P(Srqs, AWriteTakesAReceiveOnlyIfItHasImmediateData)
{
    need(RDMADEV_CAP_IMMEDIATE);
    stock(2);
    for (uint64_t next = 0; const auto type : {RDMADEV_QPT_RC, RDMADEV_QPT_UC}) {
        auto &pair = attach(type);
        auto write = wr::write(pair.a.memory.sge(0, 3000), pair.b.memory.remote());
        pair.a.complete(write);
        pair.a.complete(write.imm(1));
        const auto wc = pair.b.next_recv();
        EXPECT_TRUE(completed(wc, next++));
        EXPECT_EQ(wc.opcode, RDMADEV_WC_RECV_RDMA_WITH_IMM);
    }
}

TEST_P(Srqs, AnEmptyOneMakesRcWaitAndTheOthersDrop)
{
    need(RDMADEV_CAP_RNR_RETRY);
    for (const auto type : offered(kQpTypes)) {
        auto &pair = attach(type);
        pair.a.post(pair.send({}));
        await_counted(pair.b.qp, "out_of_buffer");
    }
    stock(3);
    EXPECT_TRUE(completed(pairs.front().b.next_recv(), 0));
    settle();
    for (auto &pair : pairs) {
        EXPECT_TRUE(completed(pair.a.next_send(), 0));
        EXPECT_TRUE(poll_all(pair.b.recv_cq).empty());
    }
}

TEST_P(Srqs, KeysAreCheckedInItsDomainAndNotInTheQps)
{
    const Pd other(far.device);
    Pair pair(near, far, {}, {.pd = other, .srq = srq});
    const bool swapped = deviates(Deviation::srq_uses_qps_domain);
    post_recv(srq, (swapped ? pair.b.memory : slots).sge(), 0);
    post_recv(srq, (swapped ? slots : pair.b.memory).sge(), 1);
    EXPECT_TRUE(completed(deliver(pair, 8), 0));
    expect_refusal(pair, 8, 1, RDMADEV_WC_REM_OP_ERR, RDMADEV_WC_LOC_PROT_ERR);
}

TEST_P(Srqs, AllSlotsFitAndOneIsFreeAsSoonAsItsReceiveIsTaken)
{
    auto &pair = attach();
    stock(kDepth);
    const std::array<rdmadev_recv_wr, 2> two{};
    EXPECT_EQ(srq.post(two), 0U);
    EXPECT_EQ(rte_errno, ENOSPC);
    pair.a.complete(wr::send({}));
    far.await([&] { return srq.post(two) == 1; });
    EXPECT_EQ(srq.post(two), 0U);
    EXPECT_TRUE(completed(pair.b.next_recv(), 0));
}

TEST_P(Srqs, ReceivesGoToItAloneAndAMalformedOneEndsItsBatch)
{
    auto &pair = attach();
    EXPECT_TRUE(invalid(pair.b.try_post_recv({}), "SRQ"));
    const Local too_many(std::vector(5, slots.sge()));
    EXPECT_EQ(
        srq.post(std::array{rdmadev_recv_wr{.wr_id = 9}, too_many.recv_wr(), rdmadev_recv_wr{}}),
        1U);
    EXPECT_TRUE(invalid(rte_errno, "sge"));
    EXPECT_TRUE(completed(deliver(pair), 9));
}

TEST_P(Srqs, ABurstToOneQpLosesNothingOfAnyType)
{
    for (uint64_t first = 0; const auto type : offered(kQpTypes)) {
        SCOPED_TRACE(type);
        auto &pair = attach(type);
        stock(kDepth);
        ASSERT_EQ(pair.a.qp.post(std::vector(kDepth, pair.send({}).wr())), kDepth);
        near.take(pair.a.send_cq, kDepth);
        settle();
        EXPECT_TRUE(in_order(due(pair.b.recv_cq, kDepth), kDepth, first));
        first += kDepth;
    }
}

TEST_P(Srqs, AFullCqHoldsBackItsOwnQpAloneAndLosesNoReceive)
{
    constexpr uint32_t kMessages = 200;
    auto &slow = attach(RDMADEV_QPT_RC, 1);
    auto &other = attach();
    stock(kDepth);
    for (uint32_t i = 0; i < kMessages; ++i) {
        slow.a.post(wr::send(slow.a.memory.sge(0, i)));
    }
    await_counted(slow.b.qp, "cq_full_waits");
    std::set ids{deliver(other).wr_id};
    for (uint32_t i = 0; const auto &wc : far.take(slow.b.recv_cq, kMessages)) {
        ASSERT_TRUE(wc.status == RDMADEV_WC_SUCCESS && wc.byte_len == i++) << wc;
        ids.insert(wc.wr_id);
    }
    EXPECT_EQ(ids.size(), kMessages + 1);
    EXPECT_EQ(*ids.rbegin(), kMessages);
}

TEST_P(Srqs, DatagramsBehindAFullCqAreDeliveredOrCountedAndUseNoReceiveIfDropped)
{
    auto &pair = attach(RDMADEV_QPT_UD, 1);
    stock(kDepth);
    ASSERT_EQ(pair.a.qp.post(std::vector(kDepth - 1, pair.send({}).wr())), kDepth - 1);
    near.take(pair.a.send_cq, kDepth - 1);
    settle();
    const size_t kept =
        kDepth - 1 - (counts("out_of_buffer") ? counter(pair.b.qp, "out_of_buffer") : 0);
    EXPECT_TRUE(in_order(far.take(pair.b.recv_cq, kept), kept));
    EXPECT_TRUE(completed(deliver(pair), kept));
}

TEST_P(Srqs, BugKindSrqLimit)
{
    auto &pair = attach();
    const auto fires = [&] {
        deliver(pair);
        settle();
        const auto events = far.events();
        for (const auto &event : events) {
            EXPECT_EQ(event.type, RDMADEV_EVENT_SRQ_LIMIT_REACHED);
            EXPECT_TRUE(event.srq == srq && event.qp == nullptr);
        }
        return events.size() == 1;
    };
    srq.arm(8);
    stock(10);
    EXPECT_FALSE(fires() || fires());
    EXPECT_EQ(query().limit, 8U);
    EXPECT_TRUE(fires());
    EXPECT_EQ(query().limit, 0U);
    EXPECT_FALSE(fires());

    srq.arm(kDepth);
    settle();
    EXPECT_TRUE(far.events().empty());
    EXPECT_TRUE(fires());

    srq.arm(kDepth);
    srq.arm(0);
    EXPECT_FALSE(fires());
}

TEST_P(Srqs, OneLimitEventWaitsAtMostAndGoesWithItsSrq)
{
    auto &pair = attach();
    stock(3);
    const auto fire = [&] {
        srq.arm(kDepth);
        deliver(pair);
        settle();
    };
    fire();
    fire();
    EXPECT_EQ(far.events().size(), 1U);
    fire();
    pairs.clear();
    srq.reset();
    EXPECT_TRUE(far.events().empty());
}

TEST_P(Srqs, ADrainedQpFlushesNothingThatItHasNotTakenAndSaysSoOnce)
{
    stock(2);
    for (const auto type : offered(kQpTypes)) {
        auto &side = attach(type).b;
        side.qp.drain();
        expect_last_wqe(side);
        EXPECT_TRUE(side.qp.drained());
        side.qp.drain();
        settle();
        EXPECT_TRUE(poll_all(side.recv_cq).empty() && far.events().empty());
    }
    EXPECT_TRUE(completed(deliver(attach()), 0));
}

TEST_P(Srqs, TheLastWqeEventWaitsUntilTheLastReceiveIsInTheCq)
{
    stock(4);
    auto &pair = attach_and_break_off(1);
    pair.b.qp.drain();
    settle();
    EXPECT_TRUE(far.events().empty());
    EXPECT_TRUE(completed(pair.b.next_recv(), 0));
    expect_last_wqe(pair.b);
    EXPECT_FALSE(pair.b.qp.drained());
    EXPECT_TRUE(in_order(poll_all(pair.b.recv_cq), 1, 1, RDMADEV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(pair.b.qp.drained());
    EXPECT_TRUE(completed(deliver(attach()), 2));
}

TEST_P(Srqs, AReceiveThatIsTooSmallFailsOneQp)
{
    stock(2);
    expect_refusal(attach(), kSlot + 1, 0, RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_LOC_LEN_ERR);
    EXPECT_TRUE(completed(deliver(attach()), 1));
}

TEST_P(Srqs, AReceiveThatIsTooSmallIsKeptFromADatagram)
{
    auto &datagrams = attach(RDMADEV_QPT_UD);
    stock(2);
    datagrams.a.complete(datagrams.send(datagrams.a.memory.sge(0, kSlot)));
    await_counted(datagrams.b.qp, "rx_discarded");
    if (deviates(Deviation::datagram_uses_up_receive)) {
        EXPECT_TRUE(completed(datagrams.b.next_recv(), 0, RDMADEV_WC_REM_INV_REQ_ERR));
    } else {
        EXPECT_TRUE(completed(deliver(datagrams), 0));
    }
}

TEST_P(Srqs, AUcQpKeepsTheReceiveOfABrokenMessageForItsNext)
{
    stock(3);
    auto &pair = attach_and_break_off();
    EXPECT_TRUE(completed(deliver(attach()), 1));
    EXPECT_TRUE(completed(deliver(pair), 0));
}

TEST_P(Srqs, EachMbufIsHandedBackOrFreedOnce)
{
    for (int i = 0; i < 6; ++i) {
        post_recv(srq, make_chain(pool, {0, 0}).release());
    }
    auto &pair = attach();
    fill_pattern(pair.a.memory.bytes(), 1);
    EXPECT_TRUE(has_pattern(contents(Mbuf(deliver(pair, 2000).mbuf).get()), 1));
    EXPECT_EQ(pool.in_use(), 10U);

    for (Pair *unpolled : {&pair, &attach()}) {
        unpolled->a.complete(wr::send(unpolled->a.memory.sge(0, 2000)));
    }
    settle();
    pair.b.move_to(RDMADEV_QPS_RESET);
    EXPECT_EQ(pool.in_use(), 8U);
    pairs.clear();
    EXPECT_EQ(pool.in_use(), 6U);
    srq.reset();
    EXPECT_EQ(pool.in_use(), 0U);
}

TEST_P(Srqs, TheMbufOfABrokenMessageIsFreedWithItsQp)
{
    for (int i = 0; i < 5; ++i) {
        post_recv(srq, make_chain(pool, {0, 0}).release());
    }
    attach_and_break_off(1).b.move_to(RDMADEV_QPS_RESET);
    EXPECT_EQ(pool.in_use(), 6U);
    attach_and_break_off();
    pairs.clear();
    EXPECT_EQ(pool.in_use(), 4U);
}

TEST_P(Srqs, OneOutlivesItsQpsAndServesOnlyItsOwnWorker)
{
    attach();
    EXPECT_TRUE(refused(rdmadev_srq_destroy(srq), EBUSY, "QP"));
    Host &beside = testbed.add_host(far);
    const Cq cq(beside.worker, 1);
    const rdmadev_qp_init_attr attr{.pd = far.pd, .send_cq = cq, .recv_cq = cq, .srq = srq};
    rdmadev_qp *qp = nullptr;
    EXPECT_TRUE(refused(rdmadev_qp_create(beside.worker, &attr, &qp), EINVAL, "worker"));
    pairs.clear();
    EXPECT_NO_THROW(srq.reset());
}

} // namespace
} // namespace rdmadev::test
