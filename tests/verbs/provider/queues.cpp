// SPDX-License-Identifier: BSD-3-Clause
// The stand-in's QPs and SRQs: their states, and how their requests end.

#include "inside.hpp"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

namespace rdmadev::test::provider {
namespace {

/// A completion whose fields, where verbs does not define them, would mislead.
ibv_wc undefined_but_for(uint64_t wr_id, ibv_wc_status status, const Qp &qp)
{
    ibv_wc wc{.wr_id = wr_id,
              .status = status,
              .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
              .byte_len = 0xdeadbeef,
              .qp_num = qp.qp_base.qp_num,
              .src_qp = 0xbadbad,
              .wc_flags = status != IBV_WC_SUCCESS ? unsigned{IBV_WC_WITH_IMM | IBV_WC_GRH} : 0};
    wc.imm_data = 0xdeadbeef;
    return wc;
}

ibv_wc_opcode completes_as(ibv_wr_opcode opcode)
{
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
        return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return IBV_WC_FETCH_ADD;
    case IBV_WR_LOCAL_INV:
        return IBV_WC_LOCAL_INV;
    case IBV_WR_BIND_MW:
        return IBV_WC_BIND_MW;
    default:
        return IBV_WC_SEND;
    }
}

template <class Request> Request take_oldest(std::deque<Request> &queue)
{
    if (queue.empty()) {
        throw std::logic_error("the provider has no such request to complete");
    }
    Request oldest = std::move(queue.front());
    queue.pop_front();
    return oldest;
}

void end_send(Qp &qp, ibv_wc_status status)
{
    const Send send = take_oldest(qp.sends);
    ibv_wc wc = undefined_but_for(send.wr.wr_id, status, qp);
    ++qp.finished_unseen;
    if (status == IBV_WC_SUCCESS) {
        if (!qp.signal_all && (send.wr.send_flags & IBV_SEND_SIGNALED) == 0) {
            return;
        }
        wc.opcode = completes_as(send.wr.opcode);
    }
    self(qp.qp_base.send_cq).add({wc, &qp.send_slots_in_use, std::exchange(qp.finished_unseen, 0)});
}

void end_receive(Qp &qp, ReceiveQueue &queue, ibv_wc wc)
{
    wc.wr_id = take_oldest(queue.waiting).wr_id;
    wc.qp_num = qp.qp_base.qp_num;
    if (wc.status != IBV_WC_SUCCESS) {
        wc = undefined_but_for(wc.wr_id, wc.status, qp);
        wc.opcode = IBV_WC_SEND;
    }
    self(qp.qp_base.recv_cq).add({wc, &queue.slots_in_use});
}

/// What RESET and destruction do to the queues.
void empty(Qp &qp)
{
    const auto is_own = [&](const Cq::Entry &entry) {
        return entry.wc.qp_num == qp.qp_base.qp_num;
    };
    for (Cq *cq : {&self(qp.qp_base.send_cq), &self(qp.qp_base.recv_cq)}) {
        for (Cq::Entry &entry : cq->entries) {
            if (is_own(entry) && entry.slots_in_use != nullptr) {
                *std::exchange(entry.slots_in_use, nullptr) -= entry.slots;
            }
        }
        if (profile_of(cq->context).cleans_cqs) {
            std::erase_if(cq->entries, is_own);
        }
    }
    qp.sends.clear();
    qp.receives.waiting.clear();
    qp.send_slots_in_use = qp.finished_unseen = qp.receives.slots_in_use = 0;
}

bool may_move(const Qp &qp, ibv_qp_state to)
{
    const ibv_qp_state from = qp.attr.qp_state;
    if (is_iwarp(qp.qp_base.context)) {
        return from != IBV_QPS_ERR || to == IBV_QPS_ERR;
    }
    switch (to) {
    case IBV_QPS_INIT:
        return from <= IBV_QPS_INIT;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
        return from >= IBV_QPS_RTR && from <= IBV_QPS_SQE;
    case IBV_QPS_SQD:
        return from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    case IBV_QPS_ERR:
        return from != IBV_QPS_RESET;
    default:
        return to == IBV_QPS_RESET;
    }
}

uint64_t operations_of(ibv_qp_type type)
{
    constexpr uint64_t kUd = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
    constexpr uint64_t kUc = kUd | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM |
                             IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_LOCAL_INV |
                             IBV_QP_EX_WITH_BIND_MW;
    constexpr uint64_t kRc = kUc | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                             IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    if (type == IBV_QPT_RC) {
        return kRc;
    }
    return type == IBV_QPT_UC ? kUc : kUd;
}

uint32_t depth_for(const ibv_context *context, uint32_t wanted)
{
    return profile_of(context).rounds_up && wanted != 0 ? std::bit_ceil(wanted) : wanted;
}

/// @param attr The classic or the extended kind, whose sizes are written back.
ibv_qp *make_qp(ibv_pd *pd, auto &attr)
{
    ibv_qp_cap &cap = attr.cap;
    if (is_iwarp(pd->context) && attr.qp_type != IBV_QPT_RC) {
        return refuse(EOPNOTSUPP);
    }
    if (std::max(cap.max_send_wr, cap.max_recv_wr) > kMaxWr ||
        std::max(cap.max_send_sge, cap.max_recv_sge) > kMaxSge ||
        cap.max_inline_data > profile_of(pd->context).max_inline_data) {
        return refuse(EINVAL);
    }
    cap.max_send_wr = depth_for(pd->context, cap.max_send_wr);
    cap.max_recv_wr = depth_for(pd->context, cap.max_recv_wr);

    auto &qp = make<Qp>("QP", {static_cast<Pd *>(pd), &self(attr.send_cq), &self(attr.recv_cq),
                               static_cast<Srq *>(attr.srq)});
    static_cast<ibv_qp_ex &>(qp) = the().qp_ops;
    qp.qp_base = {.context = pd->context,
                  .qp_context = attr.qp_context,
                  .pd = pd,
                  .send_cq = attr.send_cq,
                  .recv_cq = attr.recv_cq,
                  .srq = attr.srq,
                  .qp_num = the().next_number++,
                  .qp_type = attr.qp_type};
    qp.attr.cap = cap;
    qp.signal_all = attr.sq_sig_all != 0;
    qp.receives.depth = cap.max_recv_wr;
    qp.receives.max_sge = cap.max_recv_sge;
    return &qp.qp_base;
}

void remember(ibv_qp_attr &kept, const ibv_qp_attr &attr, int mask)
{
    const auto keep = [&](int bit, auto field) {
        kept.*field = (mask & bit) != 0 ? attr.*field : kept.*field;
    };
    keep(IBV_QP_PORT, &ibv_qp_attr::port_num);
    keep(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    keep(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
    keep(IBV_QP_QKEY, &ibv_qp_attr::qkey);
}

} // namespace

void Qp::finish_sends(size_t count)
{
    for (count = count == SIZE_MAX ? sends.size() : count; count != 0; --count) {
        end_send(*this, IBV_WC_SUCCESS);
    }
}

void Qp::fail_send(ibv_wc_status status)
{
    end_send(*this, status);
    enter(qp_base.qp_type == IBV_QPT_RC ? IBV_QPS_ERR : IBV_QPS_SQE);
}

void Qp::receive(ibv_wc wc)
{
    auto *srq = static_cast<Srq *>(qp_base.srq);
    end_receive(*this, srq != nullptr ? srq->receives : receives, wc);
    if (srq != nullptr && srq->receives.waiting.size() < srq->limit) {
        srq->limit = 0;
        the().raise(IBV_EVENT_SRQ_LIMIT_REACHED, srq);
    }
    if (wc.status != IBV_WC_SUCCESS) {
        enter(IBV_QPS_ERR);
    }
}

void Qp::begin_to_receive()
{
    ReceiveQueue &shared = static_cast<Srq *>(qp_base.srq)->receives;
    receives.waiting.push_back(take_oldest(shared.waiting));
    --shared.slots_in_use;
    ++receives.slots_in_use;
}

void Qp::enter(ibv_qp_state state)
{
    const ibv_qp_state before = std::exchange(attr.qp_state, state);
    if (state == IBV_QPS_RESET) {
        empty(*this);
    }
    if (profile_of(qp_base.context).flushes) {
        flush();
        if (state == IBV_QPS_ERR && before != state && qp_base.srq != nullptr) {
            the().raise(IBV_EVENT_QP_LAST_WQE_REACHED, this);
        }
    }
}

void Qp::flush()
{
    while (attr.qp_state >= IBV_QPS_SQE && !sends.empty()) {
        end_send(*this, IBV_WC_WR_FLUSH_ERR);
    }
    while (attr.qp_state == IBV_QPS_ERR && !receives.waiting.empty()) {
        end_receive(*this, receives, {.status = IBV_WC_WR_FLUSH_ERR});
    }
}

ibv_qp *create_qp_ex(ibv_context * /*context*/, ibv_qp_init_attr_ex *attr)
{
    return attempt("ibv_create_qp_ex", [&]() -> ibv_qp * {
        if (attr->comp_mask != (IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
            (attr->send_ops_flags & ~operations_of(attr->qp_type)) != 0) {
            return refuse(EOPNOTSUPP);
        }
        ibv_qp *qp = make_qp(attr->pd, *attr);
        if (qp != nullptr) {
            self(qp).send_ops_flags = attr->send_ops_flags;
        }
        return qp;
    });
}

extern "C" {

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *attr)
{
    return attempt("ibv_create_qp", [&] { return make_qp(pd, *attr); });
}

ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp *qp)
{
    return self(qp).send_ops_flags ? &self(qp) : nullptr;
}

int ibv_modify_qp(ibv_qp *handle, ibv_qp_attr *attr, int mask)
{
    return attempt("ibv_modify_qp", [&] {
        Qp &qp = self(handle);
        const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attr->qp_state : qp.attr.qp_state;
        if (!may_move(qp, to) ||
            ((mask & IBV_QP_AV) != 0 && !is_routable(handle->context, attr->ah_attr))) {
            return EINVAL;
        }
        remember(qp.attr, *attr, mask);
        handle->state = to;
        qp.enter(to);
        return 0;
    });
}

int ibv_query_qp(ibv_qp *handle, ibv_qp_attr *attr, int /*mask*/, ibv_qp_init_attr *init)
{
    return attempt("ibv_query_qp", [&] {
        *attr = self(handle).attr;
        handle->state = attr->cur_qp_state = attr->qp_state;
        *init = {.cap = attr->cap, .qp_type = handle->qp_type};
        return 0;
    });
}

int ibv_destroy_qp(ibv_qp *handle)
{
    Qp &qp = self(handle);
    {
        const std::scoped_lock lock(the().mutex);
        require(!qp.batch, "a QP was destroyed after ibv_wr_start()");
        empty(qp);
    }
    return destroy(qp);
}

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *init)
{
    return attempt("ibv_create_srq", [&]() -> ibv_srq * {
        auto &srq = make<Srq>("SRQ", {static_cast<Pd *>(pd)});
        srq.context = pd->context;
        srq.srq_context = init->srq_context;
        srq.pd = pd;
        srq.receives.depth = init->attr.max_wr = depth_for(pd->context, init->attr.max_wr);
        srq.receives.max_sge = init->attr.max_sge;
        return &srq;
    });
}

int ibv_modify_srq(ibv_srq *srq, ibv_srq_attr *attr, int mask)
{
    return attempt("ibv_modify_srq", [&] {
        if (mask != IBV_SRQ_LIMIT) {
            return EINVAL;
        }
        static_cast<Srq *>(srq)->limit = attr->srq_limit;
        return 0;
    });
}

int ibv_destroy_srq(ibv_srq *srq)
{
    return destroy(*static_cast<Srq *>(srq));
}

} // extern "C"
} // namespace rdmadev::test::provider
