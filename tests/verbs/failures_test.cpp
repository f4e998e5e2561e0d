// SPDX-License-Identifier: BSD-3-Clause
// Calls that the provider refuses, one kind at a time. The fixture looks for leaks.

#include "fixture.hpp"
#include "support/counters.hpp"
#include "support/log_capture.hpp"

#include <rte_errno.h>
#include <rte_log.h>
#include <rte_mbuf.h>

#include <array>
#include <list>

namespace rdmadev::test {
namespace {

using Failure = OnProfile;
INSTANTIATE_TEST_SUITE_P(, Failure, testing::Values(like_mlx5(), Profile{}),
                         testing::PrintToStringParamName());

testing::AssertionResult mentions(const std::string &text, std::string_view words)
{
    return testing::AssertionResult(text.find(words) != std::string::npos)
           << '"' << text << "\" lacks \"" << words << '"';
}

/// Checks that each completion hands back the mbuf of its id, and frees them.
void expect_mbufs(const std::vector<rdmadev_wc> &completions, const std::vector<rte_mbuf *> &mbufs)
{
    for (const rdmadev_wc &wc : completions) {
        EXPECT_EQ(wc.mbuf, mbufs.at(wc.wr_id));
        rte_pktmbuf_free(wc.mbuf);
    }
}

TEST_P(Failure, ADrainThatCannotMoveTheQpWarnsWithBothStatesAndLosesNothing)
{
    Side side(host);
    const provider::Qp &qp = rig.start(side);
    const std::vector mbufs{rig.mbuf(), rig.mbuf(0)};
    side.post(wr::send(mbufs[0]).id(0));
    side.post_recv(mbufs[1], 1);

    const LogCapture log;
    nic.inject({"ibv_modify_qp"});
    EXPECT_TRUE(refused(rdmadev_qp_drain(side.qp), EIO));
    EXPECT_TRUE(mentions(log.text(RTE_LOG_WARNING), "cannot move from RTS to ERR"));
    EXPECT_EQ(side.state(), RDMADEV_QPS_RTS);
    EXPECT_FALSE(side.qp.drained());
    // The NIC still has the buffers, so they must not come back.
    rig.read_events();
    EXPECT_TRUE(poll_all(side.send_cq).empty() && poll_all(side.recv_cq).empty());
    EXPECT_EQ(qp.sends.size(), 1U);

    side.qp.drain();
    const auto flushed = rig.collect(side);
    EXPECT_TRUE(in_order(flushed, 2, 0, RDMADEV_WC_WR_FLUSH_ERR));
    expect_mbufs(flushed, mbufs);
}

TEST_P(Failure, ADrainThatCannotQueryTheQpEitherWarnsOfThat)
{
    Side side(host);
    rig.start(side);
    side.post(wr::send(rig.mbuf()));

    const LogCapture log;
    nic.inject({.call = "ibv_modify_qp", .lasting = true});
    nic.inject({.call = "ibv_query_qp", .lasting = true});
    EXPECT_TRUE(refused(rdmadev_qp_drain(side.qp), EIO));
    EXPECT_TRUE(mentions(log.text(RTE_LOG_WARNING), "cannot query its state"));
}

TEST_P(Failure, DrainsAreQuietWhenNothingIsWrong)
{
    Side unused(host);
    Side used(host);
    rig.start(used);

    const LogCapture log;
    unused.qp.drain();
    used.qp.drain();
    EXPECT_TRUE(unused.qp.drained());
    EXPECT_TRUE(rig.collect(used).empty());
    EXPECT_TRUE(mentions(log.text(RTE_LOG_DEBUG), "is in RESET: nothing to drain"));
    EXPECT_EQ(log.text(RTE_LOG_WARNING), "");
}

TEST_P(Failure, AConnectionThatFailsAtAnyMoveCanBeMadeAgain)
{
    for (const unsigned move : {1, 2, 3}) {
        SCOPED_TRACE(move);
        Side side(host);
        const rdmadev_endpoint end = side.qp.endpoint();
        nic.inject({"ibv_modify_qp", move, ETIMEDOUT});
        EXPECT_LT(rdmadev_qp_connect(side.qp, &end, &end, nullptr), 0);
        EXPECT_TRUE(explained());
        EXPECT_EQ(unsigned{side.state()}, unsigned{rig.behind(side).attr.qp_state});
        EXPECT_TRUE(invalid(side.try_post(writes(side, 1)[0]), "connect it first"));

        side.move_to(RDMADEV_QPS_RESET);
        provider::Qp &qp = rig.start(side);
        side.post(writes(side, 1)[0]);
        qp.finish_sends();
        EXPECT_TRUE(in_order(poll_all(side.send_cq), 1));
    }
}

TEST_P(Failure, AResetThatFailsKeepsEveryRequestAndCompletion)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    side.post({wr::send(rig.mbuf()).id(0), wr::send(rig.mbuf()).id(1)});
    qp.finish_sends(1);

    nic.inject({"ibv_modify_qp"});
    const rdmadev_qp_attr reset{.state = RDMADEV_QPS_RESET};
    EXPECT_TRUE(refused(rdmadev_qp_modify(side.qp, &reset, RDMADEV_QP_STATE), EIO));
    EXPECT_EQ(side.state(), RDMADEV_QPS_RTS);
    EXPECT_GE(rig.pool.in_use(), 1U);
    qp.finish_sends(1);
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 2));
}

TEST_P(Failure, AFailedQueryIsReportedAndChangesNothing)
{
    Srq srq(host.worker, {.pd = host.pd});
    Side side(host, {.srq = srq});
    rig.start(side);
    srq.arm(5);

    rdmadev_qp_attr qp_attr{};
    nic.inject({"ibv_query_qp"});
    EXPECT_TRUE(refused(rdmadev_qp_query(side.qp, &qp_attr), EIO));
    EXPECT_EQ(side.state(), RDMADEV_QPS_RTS);

    rdmadev_srq_attr srq_attr{};
    nic.inject({"ibv_modify_srq"});
    EXPECT_TRUE(refused(rdmadev_srq_arm(srq, 9), EIO));
    check(rdmadev_srq_query(srq, &srq_attr));
    EXPECT_EQ(srq_attr.limit, 5U);
}

TEST_P(Failure, ACqThatCanNeitherGrowNorBeJoinedRefusesTheQpAndKeepsItsCompletions)
{
    Cq cq(host.worker, 4);
    Side side(host, {.cap = {8, 8}, .send_cq = cq, .recv_cq = cq});
    provider::Qp &qp = rig.start(side);
    ASSERT_EQ(post(side, writes(side, 8)), 8U);
    qp.finish_sends(4);

    for (const char *call : {"ibv_resize_cq", "ibv_create_cq", "ibv_create_cq_ex"}) {
        nic.inject({.call = call, .code = ENOMEM, .lasting = true});
    }
    const rdmadev_qp_init_attr large{host.pd, cq, cq, {16384, 16384}};
    rdmadev_qp *none = nullptr;
    EXPECT_TRUE(refused(rdmadev_qp_create(host.worker, &large, &none), ENOMEM));
    EXPECT_EQ(nic.all<provider::Qp>().size(), 1U);

    // The queues have their room already, so the user's size needs nothing of the provider.
    cq.resize(30000);
    qp.finish_sends(4);
    EXPECT_TRUE(in_order(host.take(cq, 8), 8));
}

TEST(Resize, ThatFailsIsMadeUpForByAFurtherCq)
{
    Rig rig(like_mlx5());
    Cq cq(rig.host.worker, 4);
    Side first(rig.host, {.cap = {8, 8}, .send_cq = cq, .recv_cq = cq});
    provider::Qp &first_qp = rig.start(first);
    ASSERT_EQ(post(first, writes(first, 8)), 8U);
    first_qp.finish_sends();

    rig.nic.inject({.call = "ibv_resize_cq", .code = ENOMEM, .lasting = true});
    Side second(rig.host, {.cap = {4096, 8}, .send_cq = cq, .recv_cq = cq});
    EXPECT_FALSE(rig.nic.refused.empty());
    EXPECT_TRUE(in_order(rig.host.take(cq, 8), 8));
    provider::Qp &second_qp = rig.start(second);
    ASSERT_EQ(post(second, writes(second, 4096)), 4096U);
    second_qp.finish_sends();
    EXPECT_TRUE(in_order(rig.host.take(cq, 4096), 4096));
}

TEST_P(Failure, ARefusedRegistrationSaysWhatToDo)
{
    const Mapping memory(4096);
    rdmadev_mr *mr = nullptr;
    const auto attempt = [&](int code) {
        nic.inject({.call = "ibv_reg_mr", .code = code});
        return rdmadev_mr_register(host.pd, memory.bytes().data(), 4096, kFullAccess, &mr);
    };
    EXPECT_TRUE(refused(attempt(ENOMEM), ENOMEM, "ulimit -l"));
    EXPECT_TRUE(refused(attempt(EFAULT), EFAULT, "mapped"));
    EXPECT_TRUE(refused(attempt(EIO), EIO));
    EXPECT_EQ(mr, nullptr);
}

TEST_P(Failure, ARegionWhoseDeregistrationFailsStillWorks)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    for (const int code : {EIO, EBUSY}) {
        nic.inject({.call = "ibv_dereg_mr", .code = code});
        EXPECT_TRUE(refused(rdmadev_mr_deregister(side.memory.mr), code));
    }
    const Window window(host.worker, host.pd, RDMADEV_MW_TYPE_2);
    side.post({writes(side, 1)[0],
               wr::bind({window, rdmadev_mw_next_key(window), RDMADEV_ACCESS_REMOTE_READ,
                         side.memory.mr, side.memory.addr(), 8})
                   .id(1)});
    qp.finish_sends();
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 2));
}

/// A pool whose data lies in three areas, and so in three regions.
class ScatteredPool {
public:
    ScatteredPool()
    {
        std::vector<rte_pktmbuf_extmem> areas;
        areas.reserve(3);
        for (int i = 0; i < 3; ++i) {
            areas.push_back({memory_.emplace_back(4096).bytes().data(), RTE_BAD_IOVA, 4096, 1024});
        }
        pool_.reset(rte_pktmbuf_pool_create_extbuf(unique_name().c_str(), 12, 0, 0, 1024,
                                                   SOCKET_ID_ANY, areas.data(), 3));
    }
    [[nodiscard]] rte_mempool *get() const { return pool_.get(); }

private:
    std::list<Mapping> memory_;
    app::Mempool pool_;
};

TEST_P(Failure, APoolIsRegisteredWholeOrNotAtAll)
{
    const ScatteredPool pool;
    const Mbuf mbuf = make_chain(pool.get(), {8});
    const size_t before = nic.all<provider::Mr>().size();
    for (const unsigned region : {1, 2, 3}) {
        nic.inject({"ibv_reg_mr", region, ENOMEM});
        EXPECT_TRUE(refused(rdmadev_pool_register(host.pd, pool.get(), 0), ENOMEM, "ulimit -l"));
        EXPECT_EQ(nic.all<provider::Mr>().size(), before);
        EXPECT_EQ(rdmadev_mbuf_mr(host.pd, mbuf.get()), nullptr);
    }
    const PoolRegistration registration(host.pd, pool.get(), 0);
    EXPECT_EQ(nic.all<provider::Mr>().size(), before + 3);
    EXPECT_NE(rdmadev_mbuf_mr(host.pd, mbuf.get()), nullptr);
}

TEST_P(Failure, APoolWhoseDeregistrationStopsMidwayGoesAtTheNextTry)
{
    const ScatteredPool pool;
    const size_t before = nic.all<provider::Mr>().size();
    for (const unsigned region : {1, 2, 3}) {
        check(rdmadev_pool_register(host.pd, pool.get(), 0));
        nic.inject({"ibv_dereg_mr", region});
        EXPECT_TRUE(refused(rdmadev_pool_unregister(host.pd, pool.get()), EIO));
        EXPECT_EQ(rdmadev_pool_unregister(host.pd, pool.get()), 0);
        EXPECT_EQ(nic.all<provider::Mr>().size(), before);
    }
}

TEST_P(Failure, OfSendsPostedInPartTheRestAreStillTheCallers)
{
    const bool whole = GetParam().wr_calls;
    for (const unsigned place : {0, 1, 5}) {
        SCOPED_TRACE(place);
        Side side(host, {.cap = {6}});
        provider::Qp &qp = rig.start(side);
        std::vector<Request> requests;
        requests.reserve(6);
        for (uint64_t id = 0; id < 6; ++id) {
            requests.push_back(wr::send(rig.mbuf()).id(id));
        }
        nic.inject({whole ? "ibv_wr_complete" : "ibv_post_send", whole ? 1 : place + 1, EINVAL});
        const uint32_t taken = post(side, requests);
        ASSERT_EQ(taken, whole ? 0 : place);
        EXPECT_TRUE(invalid(rte_errno));
        EXPECT_EQ(qp.sends.size(), taken);
        EXPECT_EQ(counter(side.qp, "send_requests"), taken);
        EXPECT_EQ(rig.pool.in_use(), 6U);

        // The queue is just deep enough, so no slot may have been lost.
        ASSERT_EQ(post(side, {requests.begin() + taken, requests.end()}), 6 - taken);
        qp.finish_sends();
        EXPECT_TRUE(in_order(poll_all(side.send_cq), 6));
        EXPECT_EQ(rig.pool.in_use(), 0U);
    }
}

// The request that was to be signalled for the whole burst is among those refused.
TEST(PartialList, OfUnsignalledSendsStillFreesItsMbufsAndDrains)
{
    for (const bool drains : {false, true}) {
        SCOPED_TRACE(drains ? "then drained" : "then left alone");
        Rig rig({});
        Side side(rig.host, {.cap = {4}});
        provider::Qp &qp = rig.start(side);
        const Mbuf kept(rig.mbuf());
        rig.nic.inject({"ibv_post_send", 3, EINVAL});
        ASSERT_EQ(post(side, {wr::send(rig.mbuf()).unsignaled(), wr::send(rig.mbuf()).unsignaled(),
                              wr::send(kept.get()).unsignaled()}),
                  2U);
        qp.finish_sends();
        if (drains) {
            side.qp.drain();
            // Nothing may show that they succeeded, so they may be flushed.
            for (const rdmadev_wc &wc : rig.collect(side)) {
                EXPECT_EQ(wc.status, RDMADEV_WC_WR_FLUSH_ERR);
                rte_pktmbuf_free(wc.mbuf);
            }
        } else {
            side.post(writes(side, 1)[0]);
            qp.finish_sends();
            EXPECT_TRUE(in_order(poll_all(side.send_cq), 1));
        }
        EXPECT_EQ(rig.pool.in_use(), 1U);
    }
}

void post_receives_in_part(Rig &rig, bool shared, uint32_t place)
{
    SCOPED_TRACE(testing::Message() << (shared ? "SRQ" : "QP") << ", refused at " << place);
    Srq srq(rig.host.worker, {.pd = rig.host.pd, .max_wr = 6});
    Side side(rig.host, {.cap = {.max_recv_wr = 6}, .srq = shared ? srq.get() : nullptr});
    provider::Qp &qp = rig.start(side);
    std::vector<rte_mbuf *> mbufs;
    std::vector<rdmadev_recv_wr> requests;
    requests.reserve(6);
    for (uint64_t id = 0; id < 6; ++id) {
        requests.push_back({.wr_id = id, .mbuf = mbufs.emplace_back(rig.mbuf(0))});
    }
    const auto post_from = [&](size_t first) {
        const auto rest = std::span(requests).subspan(first);
        return shared ? srq.post(rest) : side.qp.post(rest);
    };

    rig.nic.inject({shared ? "ibv_post_srq_recv" : "ibv_post_recv", place + 1, EINVAL});
    ASSERT_EQ(post_from(0), place);
    EXPECT_TRUE(invalid(rte_errno));
    ASSERT_EQ(post_from(place), 6 - place);
    for (size_t i = 0; i < 6; ++i) {
        qp.receive();
    }
    const auto received = poll_all(side.recv_cq);
    EXPECT_TRUE(in_order(received, 6));
    expect_mbufs(received, mbufs);
}

TEST_P(Failure, OfReceivesPostedInPartTheRestAreStillTheCallers)
{
    for (const uint32_t place : {0, 1, 5}) {
        post_receives_in_part(rig, false, place);
        post_receives_in_part(rig, true, place);
    }
}

TEST_P(Failure, AProviderThatFindsItsQueueFullGivesENOSPC)
{
    Side side(host);
    rig.start(side);
    nic.inject({.code = ENOMEM});
    EXPECT_EQ(side.try_post(writes(side, 1)[0]), ENOSPC);
    nic.inject({.code = ENOMEM});
    EXPECT_EQ(side.try_post_recv(side.memory.sge()), ENOSPC);
}

TEST_P(Failure, APollThatFailsLosesNothing)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    for (const char *call : {"ibv_poll_cq", "ibv_start_poll", "ibv_next_poll"}) {
        nic.inject({call});
    }
    ASSERT_EQ(post(side, writes(side, 4)), 4U);
    qp.finish_sends();
    EXPECT_TRUE(in_order(host.take(side.send_cq, 4), 4));
    EXPECT_FALSE(nic.refused.empty());
}

} // namespace
} // namespace rdmadev::test
