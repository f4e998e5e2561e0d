// SPDX-License-Identifier: BSD-3-Clause
// An id's QP, SRQ and CQs. They are made by ordinary verbs, on whichever device the id has.

#include "cm.hpp"

#include <rdma/rdma_verbs.h>

namespace rdmadev::preload {
namespace {

int attributes_for(Id &id, ibv_qp_attr &attr)
{
    const ibv_qp_state state = attr.qp_state;
    const bool has_peer = id.stage >= Id::Stage::answered;
    const bool reliable = id->qp_type == IBV_QPT_RC;
    require(id->verbs != nullptr, "the id has no device yet");
    require(state >= IBV_QPS_INIT && state <= IBV_QPS_RTS, "the state is not INIT, RTR or RTS");
    require(state == IBV_QPS_INIT || id.is_datagram() ||
                (has_peer && id.stage < Id::Stage::cut_off),
            "the id has not heard its peer, or has lost it");
    const unsigned fetching = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    const unsigned rights =
        IBV_ACCESS_REMOTE_WRITE | (id.own.max_dest_rd_atomic != 0 ? fetching : 0);
    attr = {.qp_state = state,
            .path_mtu = mtu_code<ibv_mtu>(id.own.mtu),
            .qkey = RDMA_UDP_QKEY,
            .rq_psn = id.own.rq_psn,
            .sq_psn = id.peer.rq_psn,
            .dest_qp_num = id.peer_qp_num,
            .qp_access_flags = has_peer ? rights : 0,
            .ah_attr = ah_attr_of(id.peer.path),
            .max_rd_atomic = id.own.max_rd_atomic,
            .max_dest_rd_atomic = id.own.max_dest_rd_atomic,
            .port_num = kPort,
            .timeout = id.ack_timeout.value_or(id.own.timeout),
            .retry_cnt = id.own.retry_cnt,
            .rnr_retry = id.peer.rnr_retry};
    if (state == IBV_QPS_INIT) {
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
               (id.is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    }
    if (state == IBV_QPS_RTS) {
        return IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                               IBV_QP_MAX_QP_RD_ATOMIC
                                         : 0);
    }
    return id.is_datagram() ? 0
                            : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
}

/// For a side of the QP that the program has given no CQ.
bool add_cq(rdma_cm_id *id, uint32_t size, ibv_cq *&cq, ibv_comp_channel *&channel)
{
    if (size != 0 && cq == nullptr) {
        channel = ibv_create_comp_channel(id->verbs);
        cq = channel != nullptr ? ibv_create_cq(id->verbs, static_cast<int>(size), id, channel, 0)
                                : nullptr;
    }
    return size == 0 || cq != nullptr;
}

void destroy_cqs(rdma_cm_id *id)
{
    const int error = errno;
    const auto destroy_both = [](auto *&first, auto *&second, auto destroy_one) {
        for (auto *each : {first, second != first ? second : nullptr}) {
            if (each != nullptr) {
                destroy_one(each);
            }
        }
        first = second = nullptr;
    };
    destroy_both(id->recv_cq, id->send_cq, ibv_destroy_cq);
    destroy_both(id->recv_cq_channel, id->send_cq_channel, ibv_destroy_comp_channel);
    errno = error;
}

} // namespace

int move_qp(rdma_cm_id *id, ibv_qp *qp, ibv_qp_state state)
{
    const Id &own = Id::of(id);
    for (int next = IBV_QPS_INIT; next <= state; ++next) {
        ibv_qp_attr attr{.qp_state = static_cast<ibv_qp_state>(next)};
        int mask = IBV_QP_STATE | (next == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
        // The kernel has nothing to say of a UD QP beyond INIT.
        if ((next == IBV_QPS_INIT || !own.is_datagram()) &&
            rdma_init_qp_attr(id, &attr, &mask) != 0) {
            return -1;
        }
        if (own.is_relayed && own.stage == Id::Stage::asked) { // It has yet to hear these.
            attr.max_rd_atomic = own.own.max_rd_atomic;
            attr.max_dest_rd_atomic = own.own.max_dest_rd_atomic;
        }
        if (with_errno(ibv_modify_qp(qp, &attr, mask)) != 0) {
            return -1;
        }
    }
    return 0;
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

int rdma_init_qp_attr(rdma_cm_id *id, ibv_qp_attr *qp_attr, int *qp_attr_mask)
{
    Id &own = Id::of(id);
    if (own.is_relayed) {
        return REAL(rdma_init_qp_attr)(own.twin, qp_attr, qp_attr_mask);
    }
    return control_id(
        own, [&](Adapter &) { *qp_attr_mask = IBV_QP_STATE | attributes_for(own, *qp_attr); });
}

int rdma_create_qp_ex(rdma_cm_id *id, ibv_qp_init_attr_ex *qp_init_attr)
{
    ibv_qp_init_attr_ex &attr = *qp_init_attr;
    if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attr.pd == nullptr) {
        attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
        attr.pd = id->pd;
    }
    const auto conflict = [](const ibv_cq *own, const ibv_cq *given) {
        return own != nullptr && given != nullptr && own != given;
    };
    if (id->qp != nullptr || attr.pd == nullptr || attr.pd->context != id->verbs ||
        conflict(id->send_cq, attr.send_cq) || conflict(id->recv_cq, attr.recv_cq)) {
        return with_errno(EINVAL);
    }
    ibv_qp *qp = nullptr;
    if ((attr.send_cq != nullptr ||
         add_cq(id, attr.cap.max_send_wr, id->send_cq, id->send_cq_channel)) &&
        (attr.recv_cq != nullptr ||
         add_cq(id, attr.cap.max_recv_wr, id->recv_cq, id->recv_cq_channel))) {
        attr.send_cq = attr.send_cq != nullptr ? attr.send_cq : id->send_cq;
        attr.recv_cq = attr.recv_cq != nullptr ? attr.recv_cq : id->recv_cq;
        attr.srq = attr.srq != nullptr ? attr.srq : id->srq;
        qp = ibv_create_qp_ex(id->verbs, &attr);
    }
    if (qp != nullptr && id->ps == RDMA_PS_IB && qp->qp_type == IBV_QPT_UC) {
        id->qp_type = IBV_QPT_UC;
    }
    if (qp != nullptr &&
        move_qp(id, qp, Id::of(id).is_datagram() ? IBV_QPS_RTS : IBV_QPS_INIT) != 0) {
        const int error = errno;
        ibv_destroy_qp(std::exchange(qp, nullptr));
        errno = error;
    }
    if (qp == nullptr) {
        destroy_cqs(id);
        return -1;
    }
    id->pd = qp->pd;
    id->qp = qp;
    return 0;
}

int rdma_create_qp(rdma_cm_id *id, ibv_pd *pd, ibv_qp_init_attr *qp_init_attr)
{
    ibv_qp_init_attr_ex attr = extended(*qp_init_attr, pd);
    const int result = rdma_create_qp_ex(id, &attr);
    if (result == 0) {
        *qp_init_attr = {attr.qp_context, attr.send_cq, attr.recv_cq,   attr.srq,
                         attr.cap,        attr.qp_type, attr.sq_sig_all};
    }
    return result;
}

void rdma_destroy_qp(rdma_cm_id *id)
{
    if (id->qp != nullptr) {
        ibv_destroy_qp(std::exchange(id->qp, nullptr));
    }
    destroy_cqs(id);
}

int rdma_create_srq_ex(rdma_cm_id *id, ibv_srq_init_attr_ex *attr)
{
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) == 0 || id->verbs == nullptr) {
        return with_errno(EINVAL);
    }
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr->pd == nullptr) {
        attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
        attr->pd = id->pd;
    }
    id->srq = ibv_create_srq_ex(id->verbs, attr);
    return id->srq != nullptr ? 0 : -1;
}

int rdma_create_srq(rdma_cm_id *id, ibv_pd *pd, ibv_srq_init_attr *attr)
{
    ibv_srq_init_attr_ex whole{attr->srq_context, attr->attr,
                               IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC, pd};
    const int result = rdma_create_srq_ex(id, &whole);
    attr->attr = whole.attr;
    return result;
}

void rdma_destroy_srq(rdma_cm_id *id)
{
    if (id->srq != nullptr) {
        ibv_destroy_srq(std::exchange(id->srq, nullptr));
    }
    destroy_cqs(id);
}
