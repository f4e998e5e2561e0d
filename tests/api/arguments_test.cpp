// SPDX-License-Identifier: BSD-3-Clause
// Bad arguments and wrong orders get a clear error and change nothing.
#include "conformance.hpp"

#include <rte_errno.h>

namespace rdmadev::test {
namespace {

testing::AssertionResult einval(int result, std::string_view words = "")
{
    return refused(result, EINVAL, words);
}

class Arguments : public Conformance {
protected:
    /// Whatever was refused, the connection still works.
    void TearDown() override { expect_transfer(RDMADEV_WR_SEND, a.memory, b.memory, 100); }

    [[nodiscard]] rdmadev_qp_init_attr qp_attr(const rdmadev_qp_cap &cap = {}) const
    {
        return {.pd = near.pd, .send_cq = a.send_cq, .recv_cq = a.recv_cq, .cap = cap};
    }

    [[nodiscard]] int try_create(const rdmadev_qp_init_attr &attr) const
    {
        rdmadev_qp *qp = nullptr;
        const int result = rdmadev_qp_create(near.worker, &attr, &qp);
        return result == 0 ? rdmadev_qp_destroy(qp) : result;
    }

    [[nodiscard]] int try_post(const rdmadev_send_wr &request) const
    {
        return rdmadev_post_send(a.qp, &request, 1) == 1 ? 0 : rte_errno;
    }
};
RUN_ON(Arguments, set_ups());

TEST_P(Arguments, NullIsRefusedByDeviceAndWorkerCalls)
{
    rdmadev_device *device = nullptr;
    rdmadev_worker *worker = nullptr;
    rdmadev_gid gid{};
    const rdmadev_worker_attr attr{.packet_pool = pool};
    const rdmadev_loss loss{};
    uint32_t id = 0;
    EXPECT_TRUE(einval(rdmadev_open(nullptr, &device)));
    EXPECT_TRUE(einval(rdmadev_open("roce", nullptr)));
    EXPECT_TRUE(einval(rdmadev_gid_parse(nullptr, &gid)));
    EXPECT_TRUE(einval(rdmadev_gid_parse("192.0.2.1", nullptr)));
    EXPECT_TRUE(einval(rdmadev_worker_create(nullptr, &attr, &worker)));
    EXPECT_TRUE(einval(rdmadev_worker_create(near.device, nullptr, &worker)));
    EXPECT_TRUE(einval(rdmadev_worker_create(near.device, &attr, nullptr)));
    EXPECT_TRUE(einval(rdmadev_worker_service_id(nullptr, &id)));
    EXPECT_TRUE(einval(rdmadev_worker_fd(nullptr)));
    EXPECT_TRUE(einval(rdmadev_worker_arm(nullptr)));
    EXPECT_TRUE(einval(rdmadev_worker_wait(nullptr, 0)));
    EXPECT_TRUE(einval(rdmadev_worker_inject_loss(nullptr, &loss)));
    EXPECT_TRUE(einval(rdmadev_worker_inject_loss(near.worker, nullptr)));
}

TEST_P(Arguments, NullIsRefusedByMemoryCalls)
{
    rdmadev_pd *pd = nullptr;
    rdmadev_mr *mr = nullptr;
    rdmadev_mw *mw = nullptr;
    rdmadev_fastreg *region = nullptr;
    rte_mempool *created = nullptr;
    void *bytes = a.memory.bytes().data();
    EXPECT_TRUE(einval(rdmadev_pd_create(nullptr, &pd)));
    EXPECT_TRUE(einval(rdmadev_pd_create(near.device, nullptr)));
    EXPECT_TRUE(einval(rdmadev_mr_register(nullptr, bytes, 8, 0, &mr)));
    EXPECT_TRUE(einval(rdmadev_mr_register(near.pd, nullptr, 8, 0, &mr)));
    EXPECT_TRUE(einval(rdmadev_mr_register(near.pd, bytes, 8, 0, nullptr)));
    EXPECT_TRUE(einval(rdmadev_mr_register_dmabuf(nullptr, 0, 0, 8, 0, 0, &mr)));
    EXPECT_TRUE(einval(rdmadev_mr_register_dmabuf(near.pd, 0, 0, 8, 0, 0, nullptr)));
    EXPECT_TRUE(einval(rdmadev_pool_register(nullptr, pool, 0)));
    EXPECT_TRUE(einval(rdmadev_pool_register(near.pd, nullptr, 0)));
    EXPECT_TRUE(einval(rdmadev_pool_unregister(nullptr, pool)));
    EXPECT_TRUE(einval(rdmadev_pool_unregister(near.pd, nullptr)));
    EXPECT_TRUE(einval(rdmadev_pool_create(nullptr, 7, 0, 0, 512, SOCKET_ID_ANY, &created)));
    EXPECT_TRUE(einval(rdmadev_pool_create("unborn", 7, 0, 0, 512, SOCKET_ID_ANY, nullptr)));
    EXPECT_TRUE(einval(rdmadev_mw_create(nullptr, near.pd, RDMADEV_MW_TYPE_1, &mw)));
    EXPECT_TRUE(!has(RDMADEV_CAP_MW_TYPE_1) ||
                einval(rdmadev_mw_create(near.worker, nullptr, RDMADEV_MW_TYPE_1, &mw)));
    EXPECT_TRUE(einval(rdmadev_mw_create(near.worker, near.pd, RDMADEV_MW_TYPE_1, nullptr)));
    EXPECT_TRUE(einval(rdmadev_fastreg_create(nullptr, near.pd, 1, &region)));
    EXPECT_TRUE(einval(rdmadev_fastreg_create(near.worker, nullptr, 1, &region)));
    EXPECT_TRUE(einval(rdmadev_fastreg_create(near.worker, near.pd, 1, nullptr)));
}

TEST_P(Arguments, NullIsRefusedByQueueCalls)
{
    rdmadev_cq *cq = nullptr;
    rdmadev_qp *qp = nullptr;
    rdmadev_qp_attr attr{};
    auto end = a.qp.endpoint();
    const auto init = qp_attr();
    const Side idle(near);
    EXPECT_TRUE(einval(rdmadev_cq_create(nullptr, 1, &cq)));
    EXPECT_TRUE(einval(rdmadev_cq_create(near.worker, 1, nullptr)));
    EXPECT_TRUE(einval(rdmadev_cq_resize(nullptr, 1)));
    EXPECT_TRUE(einval(rdmadev_qp_create(nullptr, &init, &qp)));
    EXPECT_TRUE(einval(rdmadev_qp_create(near.worker, nullptr, &qp)));
    EXPECT_TRUE(einval(rdmadev_qp_create(near.worker, &init, nullptr)));
    EXPECT_TRUE(einval(try_create({nullptr, a.send_cq, a.recv_cq}), "pd"));
    EXPECT_TRUE(einval(try_create({near.pd, nullptr, a.recv_cq}), "send_cq"));
    EXPECT_TRUE(einval(try_create({near.pd, a.send_cq, nullptr}), "recv_cq"));
    EXPECT_TRUE(einval(rdmadev_qp_endpoint(nullptr, &end)));
    EXPECT_TRUE(einval(rdmadev_qp_endpoint(a.qp, nullptr)));
    EXPECT_TRUE(einval(rdmadev_qp_connect(nullptr, &end, &end, nullptr)));
    EXPECT_TRUE(einval(rdmadev_qp_connect(idle.qp, nullptr, &end, nullptr)));
    EXPECT_TRUE(einval(rdmadev_qp_connect(idle.qp, &end, nullptr, nullptr)));
    EXPECT_TRUE(einval(rdmadev_qp_modify(nullptr, &attr, RDMADEV_QP_STATE)));
    EXPECT_TRUE(einval(rdmadev_qp_modify(a.qp, nullptr, RDMADEV_QP_STATE)));
    EXPECT_TRUE(einval(rdmadev_qp_query(nullptr, &attr)));
    EXPECT_TRUE(einval(rdmadev_qp_query(a.qp, nullptr)));
    EXPECT_TRUE(einval(rdmadev_qp_drain(nullptr)));
}

TEST_P(Arguments, NullIsRefusedBySrqCalls)
{
    need(RDMADEV_CAP_SRQ);
    rdmadev_srq *created = nullptr;
    rdmadev_srq_attr attr{};
    const rdmadev_srq_init_attr init{near.pd};
    const rdmadev_srq_init_attr no_pd{};
    const Srq srq(near.worker, init);
    EXPECT_TRUE(each_invalid({
        [&] { return rdmadev_srq_create(nullptr, &init, &created); },
        [&] { return rdmadev_srq_create(near.worker, nullptr, &created); },
        [&] { return rdmadev_srq_create(near.worker, &no_pd, &created); },
        [&] { return rdmadev_srq_create(near.worker, &init, nullptr); },
        [&] { return rdmadev_srq_arm(nullptr, 1); },
        [&] { return rdmadev_srq_query(nullptr, &attr); },
        [&] { return rdmadev_srq_query(srq, nullptr); },
    }));
}

TEST_P(Arguments, NullIsRefusedByDatagramCalls)
{
    need(RDMADEV_CAP_UD);
    rdmadev_ah *ah = nullptr;
    rdmadev_path path{.gid = far.gid()};
    EXPECT_TRUE(each_invalid({
        [&] { return rdmadev_qp_enable(nullptr, 1); },
        [&] { return rdmadev_ah_create(nullptr, near.pd, &path, &ah); },
        [&] { return rdmadev_ah_create(near.worker, nullptr, &path, &ah); },
        [&] { return rdmadev_ah_create(near.worker, near.pd, nullptr, &ah); },
        [&] { return rdmadev_ah_create(near.worker, near.pd, &path, nullptr); },
        [&] { return rdmadev_path_from_grh(nullptr, &path); },
        [&] { return rdmadev_path_from_grh(a.memory.bytes().data(), nullptr); },
    }));
}

TEST_P(Arguments, NullIsRefusedByTheConnectionManager)
{
    rdmadev_listener *listener = nullptr;
    const rdmadev_listen_attr attr{};
    const rdmadev_address peer{far.gid(), 1};
    const rdmadev_cm_param no_data{.private_data_len = 1};
    const Side idle(near);
    EXPECT_TRUE(each_invalid({
        [&] { return rdmadev_listen(nullptr, &attr, &listener); },
        [&] { return rdmadev_listen(near.worker, nullptr, &listener); },
        [&] { return rdmadev_listen(near.worker, &attr, nullptr); },
        [&] { return rdmadev_connect(nullptr, &peer, nullptr); },
        [&] { return rdmadev_connect(idle.qp, nullptr, nullptr); },
        [&] { return rdmadev_connect(idle.qp, &peer, &no_data); },
        [&] { return rdmadev_accept(nullptr, idle.qp, nullptr); },
        [&] { return rdmadev_reject(nullptr, near.worker, nullptr, 0); },
        [&] { return rdmadev_disconnect(nullptr); },
        [&] { return rdmadev_lookup(nullptr, &peer, nullptr); },
        [&] { return rdmadev_lookup(near.worker, nullptr, nullptr); },
        [&] { return rdmadev_lookup(near.worker, &peer, &no_data); },
    }));
    EXPECT_EQ(idle.state(), RDMADEV_QPS_RESET);
}

TEST_P(Arguments, NullIsRefusedByCounterCalls)
{
    rdmadev_counter one{};
    EXPECT_TRUE(einval(rdmadev_device_counters(nullptr, &one, 1)));
    EXPECT_TRUE(einval(rdmadev_worker_counters(nullptr, &one, 1)));
    EXPECT_TRUE(einval(rdmadev_qp_counters(nullptr, &one, 1)));
    EXPECT_TRUE(einval(rdmadev_device_counters(near.device, nullptr, 1)));
    EXPECT_TRUE(einval(rdmadev_worker_counters(near.worker, nullptr, 1)));
    EXPECT_TRUE(einval(rdmadev_qp_counters(a.qp, nullptr, 1)));
    EXPECT_TRUE(einval(rdmadev_device_reset_counters(nullptr)));
    EXPECT_TRUE(einval(rdmadev_worker_reset_counters(nullptr)));
    EXPECT_TRUE(einval(rdmadev_qp_reset_counters(nullptr)));
}

TEST_P(Arguments, NullIsRefusedByTheDataPath)
{
    const auto short_count = [](uint32_t count) {
        return invalid(count == 0 ? rte_errno : 0, "NULL");
    };
    const rdmadev_send_wr send{};
    const rdmadev_recv_wr receive{};
    rdmadev_wc wc{};
    rdmadev_event event{};
    EXPECT_TRUE(short_count(rdmadev_post_send(nullptr, &send, 1)));
    EXPECT_TRUE(short_count(rdmadev_post_send(a.qp, nullptr, 1)));
    EXPECT_TRUE(short_count(rdmadev_post_recv(nullptr, &receive, 1)));
    EXPECT_TRUE(short_count(rdmadev_post_recv(b.qp, nullptr, 1)));
    EXPECT_TRUE(short_count(rdmadev_worker_poll(nullptr)));
    EXPECT_TRUE(short_count(rdmadev_cq_poll(nullptr, &wc, 1)));
    EXPECT_TRUE(short_count(rdmadev_cq_poll(a.send_cq, nullptr, 1)));
    EXPECT_TRUE(short_count(rdmadev_worker_poll_events(nullptr, &event, 1)));
    EXPECT_TRUE(short_count(rdmadev_worker_poll_events(near.worker, nullptr, 1)));

    rdmadev_cm_event cm_event{};
    const Srq srq(near.worker, {near.pd});
    EXPECT_TRUE(short_count(rdmadev_cm_poll(nullptr, &cm_event, 1)));
    EXPECT_TRUE(short_count(rdmadev_cm_poll(near.worker, nullptr, 1)));
    EXPECT_TRUE(short_count(rdmadev_post_srq_recv(nullptr, &receive, 1)));
    EXPECT_TRUE(short_count(rdmadev_post_srq_recv(srq, nullptr, 1)));
}

TEST_P(Arguments, NullHasNoProperties)
{
    const auto mbuf = make_chain(pool, {8});
    rdmadev_worker_adopt(nullptr);
    for (const uint32_t value :
         {rdmadev_mr_lkey(nullptr), rdmadev_mr_rkey(nullptr), rdmadev_mw_next_key(nullptr),
          rdmadev_fastreg_next_key(nullptr), rdmadev_cq_size(nullptr), rdmadev_qp_num(nullptr)}) {
        EXPECT_EQ(value, 0U);
    }
    EXPECT_EQ(rdmadev_device_get_info(nullptr), nullptr);
    EXPECT_EQ(rdmadev_qp_context(nullptr), nullptr);
    EXPECT_EQ(rdmadev_mbuf_mr(nullptr, mbuf.get()), nullptr);
    EXPECT_EQ(rdmadev_mbuf_mr(near.pd, nullptr), nullptr);
    EXPECT_EQ(rdmadev_pool_mr(nullptr, pool, mbuf->buf_addr, 1), nullptr);
    EXPECT_EQ(rdmadev_pool_mr(near.pd, nullptr, mbuf->buf_addr, 1), nullptr);
    EXPECT_TRUE(rdmadev_qp_drained(nullptr));
    EXPECT_EQ(rdmadev_srq_context(nullptr), nullptr);
    EXPECT_EQ(rdmadev_listener_port(nullptr), 0);
    EXPECT_FALSE(rdmadev_link_is_up(nullptr));
}

TEST_P(Arguments, DestroyingNullSucceeds)
{
    for (const int result :
         {rdmadev_close(nullptr), rdmadev_worker_destroy(nullptr), rdmadev_pd_destroy(nullptr),
          rdmadev_mr_deregister(nullptr), rdmadev_pool_free(nullptr), rdmadev_mw_destroy(nullptr),
          rdmadev_fastreg_destroy(nullptr), rdmadev_cq_destroy(nullptr),
          rdmadev_qp_destroy(nullptr), rdmadev_srq_destroy(nullptr), rdmadev_ah_destroy(nullptr),
          rdmadev_listener_destroy(nullptr)}) {
        EXPECT_EQ(result, 0);
    }
}

TEST_P(Arguments, QueueSizesGoUpToTheLimitsAndNoFurther)
{
    using Cap = rdmadev_qp_cap;
    const std::array<std::tuple<uint32_t Cap::*, uint32_t, const char *>, 5> fields{{
        {&Cap::max_send_wr, limits().max_wr, "max_send_wr"},
        {&Cap::max_recv_wr, limits().max_wr, "max_recv_wr"},
        {&Cap::max_send_sge, limits().max_sge, "max_send_sge"},
        {&Cap::max_recv_sge, limits().max_sge, "max_recv_sge"},
        {&Cap::max_inline_data, limits().max_inline_data, "max_inline_data"},
    }};
    for (const auto &[field, limit, name] : fields) {
        Cap cap{};
        cap.*field = limit;
        EXPECT_EQ(try_create(qp_attr(cap)), 0) << name;
        for (const uint32_t beyond : {limit + 1, UINT32_MAX}) {
            cap.*field = beyond;
            EXPECT_TRUE(einval(try_create(qp_attr(cap)), name));
        }
    }
    rdmadev_cq *cq = nullptr;
    for (const uint32_t size : {0U, limits().max_cq_size + 1, UINT32_MAX}) {
        EXPECT_TRUE(einval(rdmadev_cq_create(near.worker, size, &cq)));
    }
}

TEST_P(Arguments, AQpIsOfAKnownTypeAndRcByDefault)
{
    auto attr = qp_attr();
    EXPECT_EQ(rdmadev_qp_get_type(Qp(near.worker, attr)), RDMADEV_QPT_RC);
    for (const auto type : offered(kQpTypes)) {
        attr.type = type;
        EXPECT_EQ(rdmadev_qp_get_type(Qp(near.worker, attr)), type);
    }
    for (const unsigned type : {1U, 5U, UINT32_MAX}) {
        attr.type = rdmadev_qp_type{type};
        EXPECT_TRUE(einval(try_create(attr), "type"));
        const rdmadev_listen_attr listen{.type = attr.type};
        rdmadev_listener *listener = nullptr;
        EXPECT_TRUE(einval(rdmadev_listen(near.worker, &listen, &listener), "type"));
    }
}

TEST_P(Arguments, MemoryCallsRefuseValuesOutOfRange)
{
    rdmadev_mr *mr = nullptr;
    rdmadev_mw *mw = nullptr;
    rdmadev_fastreg *region = nullptr;
    void *bytes = a.memory.bytes().data();
    const GuardedPool other(1);
    EXPECT_TRUE(einval(rdmadev_mr_register(near.pd, bytes, 0, 0, &mr)));
    EXPECT_TRUE(einval(rdmadev_mr_register(near.pd, bytes, SIZE_MAX, 0, &mr)));
    for (const uint32_t access :
         {1U << 20U, +RDMADEV_ACCESS_ZERO_BASED, +RDMADEV_ACCESS_REMOTE_WRITE}) {
        EXPECT_TRUE(einval(rdmadev_mr_register(near.pd, bytes, 8, access, &mr))) << access;
        EXPECT_TRUE(einval(rdmadev_pool_register(near.pd, other, access))) << access;
    }
    for (const unsigned type : {0, 3}) {
        EXPECT_TRUE(einval(rdmadev_mw_create(near.worker, near.pd, rdmadev_mw_type{type}, &mw)));
    }
    for (const uint32_t buffers : {0U, UINT32_MAX}) {
        EXPECT_TRUE(einval(rdmadev_fastreg_create(near.worker, near.pd, buffers, &region)));
    }
}

TEST_P(Arguments, PoolCreationSaysWhyItFails)
{
    const auto create = [](const char *name, uint32_t count, uint16_t priv_size, uint16_t room) {
        rte_mempool *created = nullptr;
        const int result =
            rdmadev_pool_create(name, count, 0, priv_size, room, SOCKET_ID_ANY, &created);
        return result == 0 ? rdmadev_pool_free(created) : result;
    };
    EXPECT_TRUE(einval(create("again", 0, 0, 512)));
    EXPECT_TRUE(einval(create("again", 7, 3, 512)));
    EXPECT_TRUE(einval(create("again", 7, 0, 0)));
    EXPECT_TRUE(refused(create("again", 1U << 24U, 0, 32768), ENOMEM));
    EXPECT_TRUE(refused(create(pool.get()->name, 7, 0, 512), EEXIST));
    EXPECT_TRUE(einval(create("a name far longer than a mempool's may be", 7, 0, 512), "name"));
    EXPECT_EQ(create("again", 7, 0, 512), 0);

    const GuardedPool ordinary(1);
    EXPECT_TRUE(einval(rdmadev_pool_free(ordinary)));
}

TEST_P(Arguments, LossIsAFractionFromZeroToOne)
{
    need(RDMADEV_CAP_LOSS_INJECTION);
    for (const double bad : {-0.01, 1.01, std::numeric_limits<double>::quiet_NaN()}) {
        for (const rdmadev_loss loss :
             {rdmadev_loss{.tx = bad}, rdmadev_loss{.tx = 1, .rx = bad}}) {
            EXPECT_TRUE(einval(rdmadev_worker_inject_loss(near.worker, &loss)));
        }
    }
}

TEST_P(Arguments, PostingNothingSucceeds)
{
    EXPECT_EQ(rdmadev_post_send(a.qp, nullptr, 0), 0U);
    EXPECT_EQ(rdmadev_post_recv(b.qp, nullptr, 0), 0U);
}

TEST_P(Arguments, AMalformedSendIsRefusedAtPost)
{
    const auto sge = a.memory.sge(0, 8);
    const auto mbuf = make_chain(pool, {8});
    for (const unsigned opcode : {10U, 31U, 33U, 256U + RDMADEV_WR_SEND, UINT32_MAX}) {
        EXPECT_TRUE(invalid(try_post({.opcode = rdmadev_wr_opcode{opcode}}), "opcode"));
    }
    EXPECT_TRUE(invalid(try_post({.flags = 1U << 9U}), "flag"));
    EXPECT_TRUE(invalid(try_post({.num_sge = 1}), "sg_list"));
    EXPECT_TRUE(invalid(try_post({.num_sge = 1, .sg_list = &sge, .mbuf = mbuf.get()}), "mbuf"));
    EXPECT_TRUE(invalid(a.try_post(wr::send(std::vector(5, sge))), "sge"));
    EXPECT_TRUE(invalid(a.try_post(wr::read(sge, b.memory.remote()).inlined()), "inline"));
}

TEST_P(Arguments, AMalformedAtomicIsRefusedAtPost)
{
    need(RDMADEV_CAP_ATOMIC);
    const auto sge = a.memory.sge(0, 8);
    EXPECT_TRUE(invalid(a.try_post(wr::fetch_add({sge, sge}, b.memory.remote(), 1)), "atomic"));
    EXPECT_TRUE(invalid(a.try_post(wr::fetch_add(sge, b.memory.remote(), 1).inlined()), "inline"));
}

TEST_P(Arguments, AMalformedRegistrationIsRefusedAtPost)
{
    need(RDMADEV_CAP_FASTREG | RDMADEV_CAP_MW_TYPE_1);
    const auto sge = a.memory.sge(0, 8);
    FastReg region(near.worker, near.pd, 2);
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_1);
    const uint32_t reg_key = region.next_key();
    const uint32_t bind_key = window.next_key();
    EXPECT_TRUE(invalid(try_post({.opcode = RDMADEV_WR_REG_MR})));
    EXPECT_TRUE(invalid(a.try_post(wr::reg({nullptr, reg_key}, sge))));
    EXPECT_TRUE(invalid(a.try_post(wr::reg({region, bind_key}, sge)), "key"));
    EXPECT_TRUE(invalid(a.try_post(wr::reg({region, reg_key, 1U << 20U}, sge)), "access"));
    EXPECT_TRUE(invalid(a.try_post(wr::reg({region, reg_key, RDMADEV_ACCESS_REMOTE_WRITE}, sge))));
    EXPECT_TRUE(invalid(a.try_post(wr::reg({region, reg_key}, std::vector(5, sge))), "sge"));
}

TEST_P(Arguments, AMalformedBindOrInvalidateIsRefusedAtPost)
{
    need(RDMADEV_CAP_MW_TYPE_2);
    Window window(near.worker, near.pd, RDMADEV_MW_TYPE_2);
    Window other(near.worker, near.pd, RDMADEV_MW_TYPE_2);
    const uint32_t bind_key = window.next_key();
    const auto mbuf = make_chain(pool, {8});
    const auto bind = [&](rdmadev_mw *mw, uint32_t key, uint32_t access, rdmadev_mr *mr) {
        return a.try_post(wr::bind({mw, key, access, mr, a.memory.addr(), 8}));
    };
    EXPECT_TRUE(invalid(try_post({.opcode = RDMADEV_WR_LOCAL_INV, .mbuf = mbuf.get()}), "mbuf"));
    EXPECT_TRUE(invalid(try_post({.opcode = RDMADEV_WR_BIND_MW})));
    EXPECT_TRUE(invalid(bind(nullptr, bind_key, 0, a.memory.mr)));
    EXPECT_TRUE(invalid(bind(window, bind_key, 0, nullptr)));
    EXPECT_TRUE(invalid(bind(window, other.next_key(), 0, a.memory.mr), "key"));
    EXPECT_TRUE(invalid(bind(window, bind_key, 1U << 20U, a.memory.mr), "access"));
}

TEST_P(Arguments, AMalformedReceiveEndsItsBatch)
{
    const std::vector list(5, b.memory.sge());
    const auto mbuf = make_chain(pool, {8});
    for (const auto &bad :
         {rdmadev_recv_wr{.num_sge = 1}, rdmadev_recv_wr{.num_sge = 5, .sg_list = list.data()},
          rdmadev_recv_wr{0, 1, list.data(), mbuf.get()}}) {
        EXPECT_EQ(b.qp.post(std::array{rdmadev_recv_wr{.wr_id = 1}, bad, rdmadev_recv_wr{}}), 1U);
        EXPECT_TRUE(invalid(rte_errno));
        a.complete(wr::send({}));
        EXPECT_TRUE(completed(b.next_recv(), 1));
    }
}

TEST_P(Arguments, AnObjectInUseCannotBeDestroyedAndSaysWhatUsesIt)
{
    EXPECT_TRUE(refused(rdmadev_close(near.device), EBUSY, "device still has workers and domains"));
    EXPECT_TRUE(refused(rdmadev_worker_destroy(near.worker), EBUSY, "has QPs and CQs;"));
    EXPECT_TRUE(refused(rdmadev_pd_destroy(near.pd), EBUSY, "has QPs and regions or pools;"));
    EXPECT_TRUE(refused(rdmadev_cq_destroy(a.send_cq), EBUSY, "CQ still has QPs;"));
    EXPECT_TRUE(refused(rdmadev_cq_destroy(a.recv_cq), EBUSY, "CQ still has QPs;"));
}

TEST_P(Arguments, EachKindOfObjectAloneKeepsItsDomainOrWorkerAndIsNamed)
{
    Host &host = testbed.add_host(near);
    const auto keeps_domain = [&](const auto & /*user*/, const std::string &kind) {
        ASSERT_TRUE(refused(rdmadev_pd_destroy(host.pd), EBUSY, "domain still has " + kind + ';'));
    };
    const auto keeps_worker = [&](const auto & /*user*/, const std::string &kind) {
        ASSERT_TRUE(
            refused(rdmadev_worker_destroy(host.worker), EBUSY, "worker still has " + kind + ';'));
    };
    const auto keeps_both = [&](const auto &user, const std::string &kind) {
        keeps_domain(user, kind);
        keeps_worker(user, kind);
    };
    keeps_domain(Mr(host.pd, a.memory.bytes(), 0), "regions or pools");
    keeps_domain(PoolRegistration(host.pd, pool, 0), "regions or pools");
    keeps_domain(Qp(near.worker, {host.pd, a.send_cq, a.recv_cq}), "QPs");
    keeps_worker(Cq(host.worker, 1), "CQs");
    keeps_worker(Listener(host.worker, {}), "listeners");
    if (has(RDMADEV_CAP_MW_TYPE_2)) {
        keeps_both(Window(host.worker, host.pd, RDMADEV_MW_TYPE_2),
                   "windows or fast registrations");
    }
    if (has(RDMADEV_CAP_FASTREG)) {
        keeps_both(FastReg(host.worker, host.pd, 1), "windows or fast registrations");
    }
    if (has(RDMADEV_CAP_SRQ)) {
        keeps_both(Srq(host.worker, {host.pd}), "SRQs");
    }
    if (has(RDMADEV_CAP_UD)) {
        keeps_both(Ah(host.worker, host.pd, {far.gid()}), "address handles");
    }
    EXPECT_NO_THROW(host.pd.reset());
    EXPECT_NO_THROW(host.worker.reset());
}

using TwoDevices = Arguments;
RUN_ON(TwoDevices, set_ups_with_two_devices());

TEST_P(TwoDevices, QueuesOfOneAreRefusedByTheOther)
{
    EXPECT_TRUE(einval(try_create({far.pd, a.send_cq, a.recv_cq})));
    EXPECT_TRUE(einval(try_create({near.pd, b.send_cq, a.recv_cq}), "worker"));
    EXPECT_TRUE(einval(try_create({near.pd, a.send_cq, b.recv_cq}), "worker"));

    rdmadev_srq *srq = nullptr;
    rdmadev_ah *ah = nullptr;
    const rdmadev_srq_init_attr in_far_domain{far.pd};
    const rdmadev_path path{far.gid()};
    EXPECT_TRUE(!has(RDMADEV_CAP_SRQ) ||
                einval(rdmadev_srq_create(near.worker, &in_far_domain, &srq)));
    EXPECT_TRUE(!has(RDMADEV_CAP_UD) || einval(rdmadev_ah_create(near.worker, far.pd, &path, &ah)));
}

TEST_P(TwoDevices, WindowsOfOneAreRefusedByTheOther)
{
    need(RDMADEV_CAP_MW_TYPE_2);
    rdmadev_mw *mw = nullptr;
    EXPECT_TRUE(einval(rdmadev_mw_create(near.worker, far.pd, RDMADEV_MW_TYPE_2, &mw)));
    Window window(far.worker, far.pd, RDMADEV_MW_TYPE_2);
    EXPECT_TRUE(invalid(
        a.try_post(wr::bind({window, window.next_key(), 0, a.memory.mr, a.memory.addr(), 8}))));
}

TEST_P(TwoDevices, FastRegistrationsOfOneAreRefusedByTheOther)
{
    need(RDMADEV_CAP_FASTREG);
    rdmadev_fastreg *created = nullptr;
    EXPECT_TRUE(einval(rdmadev_fastreg_create(near.worker, far.pd, 1, &created)));
    FastReg region(far.worker, far.pd, 1);
    EXPECT_TRUE(invalid(a.try_post(wr::reg({region, region.next_key()}, a.memory.sge()))));
}

} // namespace
} // namespace rdmadev::test
