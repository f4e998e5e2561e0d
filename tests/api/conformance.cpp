// SPDX-License-Identifier: BSD-3-Clause
#include "conformance.hpp"

#include <fmt/core.h>
#include <rte_lcore.h>
#include <sched.h>

#include <algorithm>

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

} // namespace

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
    connect(a, b,
            {.param = {.access = options.access,
                       .timeout = options.timeout,
                       .retry_cnt = options.retry_cnt,
                       .rnr_retry = options.rnr_retry,
                       .min_rnr_timer = options.min_rnr_timer},
             .adjust = [&](rdmadev_endpoint &end) {
                 end.mtu = options.mtu;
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

Conformance::Conformance()
    : testbed_(GetParam().create()), testbed(*testbed_), near(testbed.near()), far(testbed.far()),
      registrations_(register_on_both(pool, near, far)), a(near), b(far)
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

void Conformance::settle()
{
    Pair probe(near, far);
    for (int round = 0; round < 8; ++round) {
        probe.a.complete(wr::write(probe.a.memory.sge(0, 8), probe.b.memory.remote()));
    }
}

void Conformance::post_together(std::initializer_list<Request> requests)
{
    a.move_to(RDMADEV_QPS_SQD);
    a.post(requests);
    a.move_to(RDMADEV_QPS_RTS);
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
    a.post(request.id(1).unsignaled());
    const auto failed = a.next_send();
    EXPECT_TRUE(completed(failed, 1, status));
    EXPECT_EQ(failed.qp, a.qp.get());
    EXPECT_EQ(failed.qp_num, a.qp.num());
    EXPECT_EQ(failed.byte_len, 0U);
    EXPECT_EQ(a.state(), RDMADEV_QPS_ERR);
    EXPECT_TRUE(completed(a.run(wr::send({}).id(2).unsignaled()), 2, RDMADEV_WC_WR_FLUSH_ERR));

    if (far_end.receive) {
        const auto received = b.next_recv();
        EXPECT_EQ(received.status, *far_end.receive);
        EXPECT_NE(received.opcode & RDMADEV_WC_RECV, 0U);
        EXPECT_EQ(received.qp_num, b.qp.num());
        EXPECT_EQ(received.byte_len | received.imm_data | received.flags, 0U);
    }
    if (far_end.event) {
        const auto event = far.next_event();
        EXPECT_EQ(event.type, *far_end.event);
        EXPECT_EQ(event.qp, b.qp.get());
    }
    settle();
    EXPECT_EQ(b.state(), far_end.receive || far_end.event ? RDMADEV_QPS_ERR : RDMADEV_QPS_RTS);
    EXPECT_TRUE(poll_all(a.send_cq).empty());
    EXPECT_TRUE(poll_all(b.recv_cq).empty());
    EXPECT_TRUE(near.events().empty());
    EXPECT_TRUE(far.events().empty());
    reconnect();
}

void Conformance::expect_no_access(Remote remote, rdmadev_wr_opcode opcode)
{
    expect_failure(one_sided(opcode, a.memory.sge(0, 8), remote), RDMADEV_WC_REM_ACCESS_ERR,
                   kAccessEvent);
}

const rdmadev_device_info &Conformance::limits() const
{
    return *rdmadev_device_get_info(near.device);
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

void await_state(const Side &side, rdmadev_qp_state state)
{
    side.host.await([&] { return side.state() == state; }, rdmadev_qp_state_name(state));
}

std::string text_of(const rdmadev_gid &gid)
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    return rdmadev_gid_format(&gid, text.data());
}

void use_both_cpus()
{
    rte_cpuset_t cpus = rte_lcore_cpuset(0);
    const rte_cpuset_t other = rte_lcore_cpuset(1);
    CPU_OR(&cpus, &cpus, &other);
    EXPECT_EQ(sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

} // namespace rdmadev::test
