// SPDX-License-Identifier: BSD-3-Clause
// Creating queue pairs, and moving them through their states.

#include "objects.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::preload {
namespace {

constexpr uint32_t k24Bits = 0xffffff;
// On RoCE a datagram has no service level. ConnectX puts these there, and UCX relies on that.
constexpr uint8_t kRoceV2OverIpv6 = 0x9;
constexpr uint8_t kRoceV2OverIpv4 = 0xa;
constexpr uint64_t kSendOperations =
    IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_SEND |
    IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW |
    IBV_QP_EX_WITH_SEND_WITH_INV;

void check_supported(const ibv_qp_init_attr_ex &attr)
{
    const auto has = [&](uint32_t bits) { return (attr.comp_mask & bits) != 0; };
    if (attr.qp_type != IBV_QPT_RC && attr.qp_type != IBV_QPT_UC && attr.qp_type != IBV_QPT_UD) {
        fail(EOPNOTSUPP, "the QP's type is not RC, UC or UD");
    }
    if (has(~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS |
              IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) ||
        (has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && attr.create_flags != 0) ||
        (has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) && (attr.send_ops_flags & ~kSendOperations) != 0)) {
        fail(EOPNOTSUPP, "the device lacks one of the QP's options or operations");
    }
    require(has(IBV_QP_INIT_ATTR_PD), "a QP needs a domain");
}

/// Depths are rounded up as NICs round them. To the device, 0 would mean its default.
rdmadev_qp_cap sizes_for(ibv_qp_cap cap, bool has_srq)
{
    if (has_srq) {
        cap.max_recv_wr = cap.max_recv_sge = 0;
    }
    require(std::max(cap.max_send_wr, cap.max_recv_wr) <= kMaxWr, "a queue is beyond max_qp_wr");
    require(std::max(cap.max_send_sge, cap.max_recv_sge) <= kMaxSge, "a list is beyond max_sge");
    return {std::bit_ceil(cap.max_send_wr), has_srq ? 0 : std::bit_ceil(cap.max_recv_wr),
            std::max(cap.max_send_sge, 1U), has_srq ? 0 : std::max(cap.max_recv_sge, 1U),
            cap.max_inline_data};
}

ibv_qp *make_qp(Adapter &adapter, ibv_qp_init_attr_ex &attr)
{
    check_supported(attr);
    auto qp = std::make_unique<Qp>();
    qp->adapter = &adapter;
    const Pd &pd = adapter.find<Pd>(attr.pd);
    ibv_context *context = attr.pd->context;
    qp->send_cq = &adapter.find<Cq>(attr.send_cq, context);
    qp->recv_cq = &adapter.find<Cq>(attr.recv_cq, context);
    qp->signal_all = attr.sq_sig_all != 0;
    if (attr.qp_type == IBV_QPT_UD) {
        qp->packet_type = is_ipv4(adapter.info().gid) ? kRoceV2OverIpv4 : kRoceV2OverIpv6;
    }
    rdmadev_qp_cap cap = sizes_for(attr.cap, attr.srq != nullptr);
    qp->inner = rdmadev::Qp{
        adapter.backend.worker(),
        {.pd = pd.inner,
         .send_cq = adapter.engine.cq(),
         .recv_cq = adapter.engine.cq(),
         .cap = cap,
         .signal_all = qp->signal_all,
         .context = qp.get(),
         .type = static_cast<rdmadev_qp_type>(attr.qp_type),
         .srq = attr.srq != nullptr ? adapter.find<Srq>(attr.srq, context).inner.get() : nullptr}};
    cap.max_inline_data = qp->inner.query().cap.max_inline_data;
    attr.cap = qp->cap = std::bit_cast<ibv_qp_cap>(cap);
    qp->sends.depth = cap.max_send_wr;
    qp->receives.depth = cap.max_recv_wr;
    qp->wr_ids.resize(cap.max_send_wr);
    qp->plain() = {.qp_context = attr.qp_context,
                   .pd = attr.pd,
                   .send_cq = attr.send_cq,
                   .recv_cq = attr.recv_cq,
                   .srq = attr.srq,
                   .qp_num = qp->inner.num(),
                   .state = IBV_QPS_RESET,
                   .qp_type = attr.qp_type};
    if ((attr.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0) {
        qp->batch.emplace();
        add_wr_calls(qp->face.visible);
    }
    Qp &added = adapter.add(qp, qp->plain(), context);
    adapter.qps[added.inner.num()] = &added;
    ++added.send_cq->users;
    ++added.recv_cq->users;
    return &added.plain();
}

/// The port and the P_Key are all that verbs adds to the device's table of moves.
void check_port(const ibv_qp_attr &attr, int mask, ibv_qp_state from)
{
    constexpr int kBoth = IBV_QP_PORT | IBV_QP_PKEY_INDEX;
    const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attr.qp_state : from;
    int allowed = 0;
    if (to == IBV_QPS_INIT || (from == IBV_QPS_SQD && to == IBV_QPS_SQD)) {
        allowed = kBoth;
    } else if (to == IBV_QPS_RTR) {
        allowed = IBV_QP_PKEY_INDEX;
    }
    require((mask & kBoth & ~allowed) == 0, "this move cannot set PORT or PKEY_INDEX");
    require(from != IBV_QPS_RESET || to != IBV_QPS_INIT || (mask & kBoth) == kBoth,
            "the move from RESET to INIT needs PORT and PKEY_INDEX");
    require((mask & IBV_QP_PORT) == 0 || attr.port_num == kPort, "the device has only port 1");
    require((mask & IBV_QP_PKEY_INDEX) == 0 || attr.pkey_index == 0, "the only P_Key has index 0");
}

void modify(Qp &qp, const ibv_qp_attr &attr, int mask)
{
    constexpr unsigned kRemoteRights =
        IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr int kOfVerbs = (IBV_QP_DEST_QPN << 1) - 1;
    const auto has = [mask](int bits) { return (mask & bits) != 0; };
    if (has(IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE | ~kOfVerbs)) {
        fail(EOPNOTSUPP, "the device has no alternate paths or rate limits");
    }
    check_port(attr, mask, static_cast<ibv_qp_state>(qp.inner.query().state));
    require((!has(IBV_QP_MAX_QP_RD_ATOMIC) || attr.max_rd_atomic <= kMaxRdAtomic) &&
                (!has(IBV_QP_MAX_DEST_RD_ATOMIC) || attr.max_dest_rd_atomic <= kMaxRdAtomic),
            "a READ depth is beyond the device's");
    // The fields that the mask leaves out may hold anything.
    rdmadev_qp_attr changes{.notify_sq_drained =
                                has(IBV_QP_EN_SQD_ASYNC_NOTIFY) && attr.en_sqd_async_notify != 0,
                            .access = attr.qp_access_flags & kRemoteRights,
                            .path = has(IBV_QP_AV) ? path_of(attr.ah_attr) : rdmadev_path{},
                            .path_mtu = has(IBV_QP_PATH_MTU) ? mtu_bytes(attr.path_mtu) : 0,
                            .dest_qp_num = attr.dest_qp_num,
                            .rq_psn = attr.rq_psn & k24Bits,
                            .sq_psn = attr.sq_psn & k24Bits,
                            .max_rd_atomic = attr.max_rd_atomic,
                            .max_dest_rd_atomic = attr.max_dest_rd_atomic,
                            .timeout = attr.timeout,
                            .retry_cnt = attr.retry_cnt,
                            .rnr_retry = attr.rnr_retry,
                            .min_rnr_timer = attr.min_rnr_timer,
                            .qkey = attr.qkey};
    std::memcpy(&changes.state, &attr.qp_state, sizeof changes.state);
    std::memcpy(&changes.cur_state, &attr.cur_qp_state, sizeof changes.cur_state);
    qp.inner.modify(changes, mask & ~(IBV_QP_PORT | IBV_QP_PKEY_INDEX));
    if (has(IBV_QP_STATE)) {
        qp.plain().state = attr.qp_state;
        if (attr.qp_state == IBV_QPS_RESET) {
            qp.empty_queues();
        }
    }
}

ibv_qp_attr attributes_of(const Qp &qp)
{
    const rdmadev_qp_attr now = qp.inner.query();
    return {.qp_state = static_cast<ibv_qp_state>(now.state),
            .cur_qp_state = static_cast<ibv_qp_state>(now.state),
            .path_mtu = mtu_code<ibv_mtu>(now.path_mtu),
            .qkey = now.qkey,
            .rq_psn = now.rq_psn,
            .sq_psn = now.sq_psn,
            .dest_qp_num = now.dest_qp_num,
            .qp_access_flags = now.access,
            .cap = qp.cap,
            .ah_attr = ah_attr_of(now.path),
            .max_rd_atomic = static_cast<uint8_t>(now.max_rd_atomic),
            .max_dest_rd_atomic = static_cast<uint8_t>(now.max_dest_rd_atomic),
            .min_rnr_timer = now.min_rnr_timer,
            .port_num = kPort,
            .timeout = now.timeout,
            .retry_cnt = now.retry_cnt,
            .rnr_retry = now.rnr_retry};
}

} // namespace

void Qp::empty_queues() noexcept
{
    send_cq->purge(plain().qp_num);
    if (recv_cq != send_cq) {
        recv_cq->purge(plain().qp_num);
    }
    sends = {sends.depth};
    receives = {receives.depth};
    received = 0;
    failed_with_cq = false;
    if (connection != nullptr) {
        on_qp_reset(*connection);
    }
}

void Qp::release()
{
    adapter->qps.erase(inner.num());
    inner.reset();
    empty_queues();
    --send_cq->users;
    --recv_cq->users;
}

void add_qp_calls(verbs_context &verbs) noexcept
{
    verbs.create_qp_ex = [](ibv_context * /*context*/, ibv_qp_init_attr_ex *attr) {
        return create([attr](Adapter &adapter) { return make_qp(adapter, *attr); }, "create_qp_ex");
    };
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *qp_init_attr)
{
    if (!is_ours(pd->context)) {
        return REAL(ibv_create_qp)(pd, qp_init_attr);
    }
    ibv_qp_init_attr_ex attr = extended(*qp_init_attr, pd);
    ibv_qp *qp = create([&](Adapter &adapter) { return make_qp(adapter, attr); });
    qp_init_attr->cap = attr.cap;
    return qp;
}

int ibv_destroy_qp(ibv_qp *qp)
{
    return is_ours(qp->context) ? destroy<Qp>(qp) : REAL(ibv_destroy_qp)(qp);
}

int ibv_modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask)
{
    if (!is_ours(qp->context)) {
        return REAL(ibv_modify_qp)(qp, attr, attr_mask);
    }
    return control([&](Adapter &adapter) { modify(adapter.find<Qp>(qp), *attr, attr_mask); });
}

int ibv_query_qp(ibv_qp *qp, ibv_qp_attr *attr, int attr_mask, ibv_qp_init_attr *init_attr)
{
    if (!is_ours(qp->context)) {
        return REAL(ibv_query_qp)(qp, attr, attr_mask, init_attr);
    }
    return control([&](Adapter &adapter) {
        const Qp &own = adapter.find<Qp>(qp);
        *attr = attributes_of(own);
        *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq,           qp->srq,
                      own.cap,        qp->qp_type, own.signal_all ? 1 : 0};
        if ((attr_mask & IBV_QP_STATE) != 0) {
            qp->state = attr->qp_state;
        }
    });
}

ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp *qp)
{
    if (!is_ours(qp->context)) {
        return REAL(ibv_qp_to_qp_ex)(qp);
    }
    return Qp::of(qp).batch ? &Qp::of(qp).face.visible : nullptr;
}

/// Only the last bytes of a message are known to land last.
int ibv_query_qp_data_in_order(ibv_qp *qp, ibv_wr_opcode op, uint32_t flags)
{
    return is_ours(qp->context) ? 0 : REAL(ibv_query_qp_data_in_order)(qp, op, flags);
}
