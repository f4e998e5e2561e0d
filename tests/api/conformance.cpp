// SPDX-License-Identifier: BSD-3-Clause
#include "conformance.hpp"

#include <fmt/core.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <sched.h>

#include <algorithm>
#include <bit>

namespace rdmadev::test {
namespace {

std::vector<PoolRegistration> register_on_both(rte_mempool *pool, Host &near, Host &far)
{
    constexpr uint32_t kAccess = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND;
    std::vector<PoolRegistration> registrations;
    registrations.emplace_back(near.pd, pool, kAccess);
    if (&far != &near) {
        registrations.emplace_back(far.pd, pool, kAccess);
    }
    return registrations;
}

Testbed &able(Testbed &testbed, uint32_t capabilities)
{
    need(testbed.near().info(), capabilities);
    return testbed;
}

rdmadev_cm_event await_cm_event(Host &host, rdmadev_cm_event_type type)
{
    for (;;) {
        const auto event = host.next_cm_event();
        if (event.type == type) {
            return event;
        }
        if (event.type != RDMADEV_CM_DISCONNECTED) {
            throw std::runtime_error("while connecting: " + testing::PrintToString(event));
        }
    }
}

void link_through_manager(Side &a, Side &b, const rdmadev_cm_param &param)
{
    const Listener listener(b.host.worker, {.type = rdmadev_qp_get_type(b.qp)});
    introduce(a, b);
    a.qp.connect({b.host.gid(), listener.port()}, param);
    b.qp.accept(await_cm_event(b.host, RDMADEV_CM_REQUEST).request, param);
    await_cm_event(a.host, RDMADEV_CM_ESTABLISHED);
    await_cm_event(b.host, RDMADEV_CM_ESTABLISHED);
}

} // namespace

uint32_t capability_for(rdmadev_wr_opcode opcode)
{
    switch (opcode) {
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
        return RDMADEV_CAP_ATOMIC;
    case RDMADEV_WR_SEND_WITH_IMM:
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
        return RDMADEV_CAP_IMMEDIATE;
    case RDMADEV_WR_SEND_WITH_INV:
        return RDMADEV_CAP_SEND_WITH_INV;
    case RDMADEV_WR_LOCAL_INV:
        return RDMADEV_CAP_MW_TYPE_2;
    default:
        return 0;
    }
}

uint32_t capability_for(rdmadev_qp_type type)
{
    if (type == RDMADEV_QPT_RC) {
        return 0;
    }
    return type == RDMADEV_QPT_UC ? RDMADEV_CAP_UC : RDMADEV_CAP_UD;
}

uint32_t capability_for(rdmadev_mw_type type)
{
    return type == RDMADEV_MW_TYPE_1 ? RDMADEV_CAP_MW_TYPE_1 : RDMADEV_CAP_MW_TYPE_2;
}

uint32_t capability_for(const Request &request)
{
    return capability_for(request.wr().opcode);
}

std::string capability_names(uint32_t capabilities)
{
    std::string names;
    for (uint32_t bit = 1; bit != 0; bit <<= 1U) {
        if ((capabilities & bit) != 0) {
            const char *name = rdmadev_capability_name(rdmadev_capability{bit});
            names += fmt::format("{}{}", names.empty() ? "" : " ", name != nullptr ? name : "?");
        }
    }
    return names;
}

void need(const rdmadev_device_info &device, uint32_t capabilities)
{
    if (const uint32_t missing = capabilities & ~device.capabilities; missing != 0) {
        // Naming only one keeps the reasons few.
        skip("the device lacks " + capability_names(1U << std::countr_zero(missing)));
    }
}

const char *need_named_device()
{
    if (named_device() == nullptr) {
        skip("RDMADEV_TEST_DEVICE names no NIC");
    }
    return named_device();
}

uint32_t right_for(rdmadev_wr_opcode opcode)
{
    switch (opcode) {
    case RDMADEV_WR_RDMA_WRITE:
        return RDMADEV_ACCESS_REMOTE_WRITE;
    case RDMADEV_WR_RDMA_READ:
        return RDMADEV_ACCESS_REMOTE_READ;
    default:
        return RDMADEV_ACCESS_REMOTE_ATOMIC;
    }
}

Request one_sided(rdmadev_wr_opcode opcode, const Local &local, Remote remote)
{
    switch (opcode) {
    case RDMADEV_WR_RDMA_READ:
        return wr::read(local, remote);
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
        return wr::fetch_add(local, remote, 1);
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
        return wr::compare_swap(local, remote, 0, 1);
    default:
        return wr::write(local, remote);
    }
}

void link(Side &a, Side &b, const Link &options)
{
    if (rdmadev_qp_get_type(a.qp) == RDMADEV_QPT_UD) {
        a.qp.enable();
        b.qp.enable();
        return;
    }
    const rdmadev_conn_param param{.access = options.access,
                                   .timeout = options.timeout,
                                   .retry_cnt = options.retry_cnt,
                                   .rnr_retry = options.rnr_retry,
                                   .min_rnr_timer = options.min_rnr_timer};
    const uint32_t mtu = std::min(options.mtu, a.host.info().mtu);
    if (!a.host.has(RDMADEV_CAP_CONNECT_BY_HAND)) {
        link_through_manager(a, b,
                             {.timeout_ms = 30'000,
                              .conn = &param,
                              .max_rd_atomic = options.max_rd_atomic.value_or(0),
                              .mtu = mtu});
        return;
    }
    connect(a, b, {.param = param, .adjust = [&](rdmadev_endpoint &end) {
                       end.mtu = mtu;
                       end.psn = options.psn.value_or(end.psn);
                       end.max_rd_atomic = options.max_rd_atomic.value_or(end.max_rd_atomic);
                   }});
}

Pair::Pair(Host &near, Host &far, const SideOptions &near_options, const SideOptions &far_options,
           const Link &options)
    : a(near, near_options), b(far, far_options)
{
    link(a, b, options);
    if (near_options.type == RDMADEV_QPT_UD) {
        ah = Ah(near.worker, near.pd, {.gid = far.gid()});
    }
}

Pair::Pair(Host &near, Host &far, rdmadev_qp_type type)
    : Pair(near, far, {.type = type}, {.type = type})
{}

Request Pair::send(const Local &from) const
{
    return wr::send(from).to(ah, b.qp.num());
}

void Pair::expect_message(uint32_t length)
{
    const uint32_t header = header_size(rdmadev_qp_get_type(b.qp));
    const uint64_t seed = counter(a.qp, "send_requests") + 1;
    fill_pattern(a.memory.bytes(0, length), seed);
    b.post_recv(b.memory.sge(0, header + length), seed);
    EXPECT_EQ(a.complete(send(a.memory.sge(0, length))).byte_len, length);
    const auto received = b.next_recv();
    EXPECT_TRUE(completed(received, seed));
    EXPECT_EQ(received.byte_len, header + length);
    EXPECT_TRUE(has_pattern(b.memory.bytes(header, length), seed));
}

Conformance::Conformance(uint32_t needed)
    : testbed_(GetParam().create()), testbed(able(*testbed_, needed)), near(testbed.near()),
      far(testbed.far()), registrations_(register_on_both(pool, near, far)), a(near), b(far)
{
    link(a, b);
}

Conformance::~Conformance() = default;

void Conformance::reconnect(const Link &options)
{
    a.move_to(RDMADEV_QPS_RESET);
    b.move_to(RDMADEV_QPS_RESET);
    link(a, b, options);
}

bool Conformance::deviates(Deviation deviation) const
{
    return test::deviates(limits(), deviation);
}

void Conformance::skip_if(Deviation deviation) const
{
    if (deviates(deviation)) {
        skip(reason_for(deviation));
    }
}

void Conformance::need_counter(const char *name) const
{
    if (!counts(name)) {
        skip("the driver keeps no count of packets");
    }
}

std::vector<rdmadev_wc> Conformance::due(rdmadev_cq *cq, size_t count)
{
    auto all = near.take(cq, deviates(Deviation::own_pace) ? count : 0);
    std::ranges::copy(poll_all(cq), std::back_inserter(all));
    return all;
}

uint32_t Conformance::post_together(Side &side, std::span<const rdmadev_send_wr> batch)
{
    if (!side.host.info().service_engine) {
        return side.qp.post(batch);
    }
    side.move_to(RDMADEV_QPS_SQD); // That engine reads ahead of the doorbell.
    const uint32_t accepted = side.qp.post(batch);
    side.move_to(RDMADEV_QPS_RTS);
    return accepted;
}

void Conformance::post_together(std::initializer_list<Request> requests)
{
    std::vector<rdmadev_send_wr> batch;
    std::ranges::transform(requests, std::back_inserter(batch), &Request::wr);
    if (post_together(a, batch) != batch.size()) {
        throw Error(rte_errno);
    }
}

Request Conformance::prepare(rdmadev_wr_opcode opcode, const Local &local, const Buffer &far_buffer,
                             size_t offset)
{
    if (opcode != RDMADEV_WR_SEND) {
        return one_sided(opcode, local, far_buffer.remote(offset));
    }
    const size_t room = std::min<size_t>(far_buffer.size() - offset, limits().max_message_size);
    b.post_recv(far_buffer.sge(offset, room));
    return wr::send(local);
}

void Conformance::expect_transfer(rdmadev_wr_opcode opcode, const Buffer &near_buffer,
                                  const Buffer &far_buffer, size_t length, size_t offset)
{
    SCOPED_TRACE(fmt::format("opcode {}, {} bytes at {}", unsigned{opcode}, length, offset));
    const bool inward = opcode == RDMADEV_WR_RDMA_READ;
    const auto source = (inward ? far_buffer : near_buffer).bytes(offset, length + 1);
    const auto target = (inward ? near_buffer : far_buffer).bytes(offset, length + 1);
    const uint64_t seed = next_seed_++;
    fill_pattern(source, seed);
    target.back() = std::byte{0};

    const auto request = prepare(opcode, near_buffer.sge(offset, length), far_buffer, offset);
    EXPECT_EQ(a.complete(request).byte_len, length);
    if (opcode == RDMADEV_WR_SEND) {
        const auto received = b.next_recv();
        EXPECT_EQ(received.status, RDMADEV_WC_SUCCESS);
        EXPECT_EQ(received.byte_len, length);
    }
    EXPECT_TRUE(has_pattern(target.first(length), seed));
    EXPECT_TRUE(is_zero(target.last(1)));
}

void Conformance::expect_failure(Request request, rdmadev_wc_status status,
                                 const AtResponder &far_end)
{
    const Outcome outcome = outcome_on(limits(), request.wr().opcode, status, far_end);
    request.id(1);
    a.post(outcome.request.allow(RDMADEV_WC_SUCCESS) ? request : request.unsignaled());
    const auto failed = a.next_send();
    EXPECT_TRUE(completed(failed, 1, outcome.request));
    EXPECT_EQ(failed.qp, a.qp.get());
    EXPECT_EQ(failed.qp_num, a.qp.num());
    if (failed.status == RDMADEV_WC_SUCCESS) {
        await_state(a, RDMADEV_QPS_ERR);
    } else {
        EXPECT_EQ(failed.byte_len, 0U);
        EXPECT_EQ(a.state(), RDMADEV_QPS_ERR);
    }
    EXPECT_TRUE(completed(a.run(wr::send({}).id(2).unsignaled()), 2, RDMADEV_WC_WR_FLUSH_ERR));

    expect_at_responder(outcome);
    EXPECT_TRUE(poll_all(a.send_cq).empty());
    for (const Side *side : {&a, &b}) {
        for (const auto &event : side->host.events()) {
            EXPECT_TRUE(outcome.stray_events && event.type <= RDMADEV_EVENT_QP_ACCESS_ERR &&
                        event.qp == side->qp)
                << event.type;
        }
    }
    reconnect();
}

void Conformance::expect_at_responder(const Outcome &outcome)
{
    if (outcome.receive) {
        const auto received = b.next_recv();
        EXPECT_TRUE(completed(received, received.wr_id, *outcome.receive));
        EXPECT_NE(received.opcode & RDMADEV_WC_RECV, 0U);
        EXPECT_EQ(received.qp_num, b.qp.num());
        EXPECT_EQ(received.byte_len | received.imm_data | received.flags, 0U);
    }
    if (outcome.event) {
        const auto event = far.next_event();
        EXPECT_EQ(event.type, *outcome.event);
        EXPECT_EQ(event.qp, b.qp.get());
    }
    if (outcome.responder_fails) {
        await_state(b, RDMADEV_QPS_ERR);
    }
    settle();
    EXPECT_EQ(b.state(), outcome.responder_fails ? RDMADEV_QPS_ERR : RDMADEV_QPS_RTS);
    for (const auto &unused : poll_all(b.recv_cq)) {
        EXPECT_TRUE(deviates(Deviation::fault_ends_connection) &&
                    unused.status != RDMADEV_WC_SUCCESS)
            << unused;
    }
}

void Conformance::expect_misaligned(rdmadev_wr_opcode opcode, size_t offset)
{
    const auto request = prepare(opcode, a.memory.sge(0, 8), b.memory, offset);
    if (GetParam().classic_calls && deviates(Deviation::refuses_misaligned)) {
        EXPECT_TRUE(invalid(a.try_post(request)));
    } else {
        expect_failure(request, RDMADEV_WC_REM_INV_REQ_ERR, kRequestEvent);
    }
}

void Conformance::expect_no_access(Remote remote, rdmadev_wr_opcode opcode)
{
    expect_failure(one_sided(opcode, a.memory.sge(0, 8), remote), RDMADEV_WC_REM_ACCESS_ERR,
                   kAccessEvent);
}

void post_writes(Side &from, const Side &to, size_t count, uint64_t first_id)
{
    for (size_t i = 0; i < count; ++i) {
        from.post(wr::write(from.memory.sge(0, 8), to.memory.remote()).id(first_id + i));
    }
}

void post_receives(Side &side, size_t count, uint64_t first_id)
{
    for (size_t i = 0; i < count; ++i) {
        side.post_recv(side.memory.sge(i * 8, 8), first_id + i);
    }
}

void provoke_event(Side &requester, Side &responder)
{
    if (deviates(responder.host.info(), Deviation::no_qp_events)) {
        responder.qp.modify({.state = RDMADEV_QPS_SQD, .notify_sq_drained = true},
                            RDMADEV_QP_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED);
    } else {
        const Buffer &target = responder.memory;
        requester.post(wr::write(requester.memory.sge(0, 8), target.remote(target.size())));
    }
}

void await_state(const Side &side, rdmadev_qp_state state)
{
    side.host.await([&] { return side.state() == state; }, rdmadev_qp_state_name(state));
}

std::string text_of(const rdmadev_gid &gid)
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    return rdmadev_gid_format(&gid, text.data());
}

rdmadev_gid gid_of(const char *text)
{
    rdmadev_gid gid{};
    check(rdmadev_gid_parse(text, &gid));
    return gid;
}

int try_open(const std::string &spec)
{
    rdmadev_device *device = nullptr;
    const int result = rdmadev_open(spec.c_str(), &device);
    return result == 0 ? rdmadev_close(device) : result;
}

void use_both_cpus()
{
    rte_cpuset_t cpus = rte_lcore_cpuset(0);
    const rte_cpuset_t other = rte_lcore_cpuset(1);
    CPU_OR(&cpus, &cpus, &other);
    EXPECT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

} // namespace rdmadev::test
