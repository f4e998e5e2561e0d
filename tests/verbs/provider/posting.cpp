// SPDX-License-Identifier: BSD-3-Clause
// The stand-in's two ways of posting, and their rules.

#include "inside.hpp"

#include <algorithm>
#include <span>

namespace rdmadev::test::provider {
namespace {

/// No test posts a bad key, so one that arrives here is the library's doing.
bool are_registered(const std::vector<ibv_sge> &buffers, const ibv_pd *pd)
{
    const auto regions = the().all<Mr>();
    return std::ranges::all_of(buffers, [&](const ibv_sge &buffer) {
        // To mlx5 a length of 0 means 2 GiB, so its library leaves such buffers out.
        return buffer.length == 0 || std::ranges::any_of(regions, [&](const Mr *mr) {
                   return mr->lkey == buffer.lkey && buffer.addr >= mr->iova &&
                          buffer.addr + buffer.length <= mr->iova + mr->length &&
                          static_cast<const Pd *>(mr->pd)->protection ==
                              static_cast<const Pd *>(pd)->protection;
               });
    });
}

/// Returns an errno value.
int check(const Qp &qp, const Send &send, size_t earlier_in_batch)
{
    const ibv_qp_cap &cap = qp.attr.cap;
    const bool valid =
        require(qp.attr.qp_state >= IBV_QPS_RTS, "a send was posted before RTS") &&
        require(send.buffers.size() <= cap.max_send_sge, "a send has too many buffers") &&
        require(send.inline_data.size() <= cap.max_inline_data, "too much inline data") &&
        require(are_registered(send.buffers, qp.qp_base.pd), "a send's key is wrong");
    if (!valid) {
        return EINVAL;
    }
    return qp.send_slots_in_use + earlier_in_batch < cap.max_send_wr ? 0 : ENOMEM;
}

void queue(Qp &qp, Send send)
{
    qp.sends.push_back(std::move(send));
    ++qp.send_slots_in_use;
}

/// Takes a list up to the first request that is refused, and rings once if it took any.
template <class Wr> int take_list(std::string_view call, Wr *first, Wr **bad, auto take)
{
    int code = 0;
    Wr *wr = first;
    for (; wr != nullptr; wr = wr->next) {
        code = fault_in(call, Via::user_space);
        code = code != 0 ? code : take(*wr);
        if (code != 0) {
            *bad = wr;
            break;
        }
    }
    the().doorbells += wr != first ? 1 : 0;
    return code;
}

/// What is posted in ERR is flushed too.
void settle(Qp &qp)
{
    qp.enter(qp.attr.qp_state);
}

void add_inline(Send &send, const void *data, size_t length)
{
    send.inline_data.append(static_cast<const char *>(data), length);
}

Send copy_of(const ibv_send_wr &wr)
{
    Send send{.wr = wr};
    send.wr.next = nullptr;
    send.wr.sg_list = nullptr;
    for (const ibv_sge &buffer : std::span(wr.sg_list, wr.num_sge)) {
        if ((wr.send_flags & IBV_SEND_INLINE) != 0) {
            add_inline(send, reinterpret_cast<const void *>(buffer.addr), buffer.length);
        } else {
            send.buffers.push_back(buffer);
        }
    }
    return send;
}

int post_send(ibv_qp *handle, ibv_send_wr *first, ibv_send_wr **bad)
{
    const std::scoped_lock lock(the().mutex);
    Qp &qp = self(handle);
    require(!qp.batch, "ibv_post_send() after ibv_wr_start()");
    const int code = take_list("ibv_post_send", first, bad, [&](const ibv_send_wr &wr) {
        Send send = copy_of(wr);
        const int refusal = check(qp, send, 0);
        if (refusal == 0) {
            queue(qp, std::move(send));
        }
        return refusal;
    });
    settle(qp);
    return code;
}

int bind_mw(ibv_qp *qp, ibv_mw *mw, ibv_mw_bind *bind)
{
    const std::scoped_lock lock(the().mutex);
    if (const int code = fault_in("ibv_bind_mw", Via::user_space)) {
        return code;
    }
    ibv_send_wr wr{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
    wr.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
    ibv_send_wr *bad = nullptr;
    const int code = post_send(qp, &wr, &bad);
    mw->rkey = code == 0 ? wr.bind_mw.rkey : mw->rkey;
    return code;
}

int take_receives(std::string_view call, ReceiveQueue &queue, const ibv_pd *pd, ibv_recv_wr *first,
                  ibv_recv_wr **bad)
{
    return take_list(call, first, bad, [&](const ibv_recv_wr &wr) {
        Receive receive{wr.wr_id, {wr.sg_list, wr.sg_list + wr.num_sge}};
        if (!require(receive.buffers.size() <= queue.max_sge, "a receive has too many buffers") ||
            !require(are_registered(receive.buffers, pd), "a receive's key is wrong")) {
            return EINVAL;
        }
        if (queue.slots_in_use == queue.depth) {
            return ENOMEM;
        }
        queue.waiting.push_back(std::move(receive));
        ++queue.slots_in_use;
        return 0;
    });
}

int post_recv(ibv_qp *handle, ibv_recv_wr *first, ibv_recv_wr **bad)
{
    const std::scoped_lock lock(the().mutex);
    Qp &qp = self(handle);
    require(handle->srq == nullptr, "a receive was posted to a QP with an SRQ");
    require(qp.attr.qp_state != IBV_QPS_RESET || is_iwarp(handle->context),
            "a receive was posted in RESET");
    const int code = take_receives("ibv_post_recv", qp.receives, handle->pd, first, bad);
    if (qp.attr.qp_state == IBV_QPS_ERR) {
        settle(qp);
    }
    return code;
}

int post_srq_recv(ibv_srq *srq, ibv_recv_wr *first, ibv_recv_wr **bad)
{
    const std::scoped_lock lock(the().mutex);
    return take_receives("ibv_post_srq_recv", static_cast<Srq *>(srq)->receives, srq->pd, first,
                         bad);
}

Qp::Batch &batch_of(ibv_qp_ex *handle)
{
    auto &batch = static_cast<Qp *>(handle)->batch;
    return require(batch.has_value(), "an ibv_wr_* call without ibv_wr_start()")
               ? *batch
               : batch.emplace(Qp::Batch{});
}

/// mlx5 finishes a request only in its last setter.
void require_finished(const Qp::Batch &batch)
{
    require(!batch.needs_data && !batch.needs_address, "a request lacks its data or its address");
}

ibv_send_wr &begin(ibv_qp_ex *handle, ibv_wr_opcode opcode, uint64_t operation)
{
    Qp::Batch &batch = batch_of(handle);
    require_finished(batch);
    require((static_cast<Qp *>(handle)->send_ops_flags.value_or(0) & operation) != 0,
            "an ibv_wr_* operation that the QP was not created with");
    batch.needs_data = opcode != IBV_WR_LOCAL_INV && opcode != IBV_WR_BIND_MW;
    batch.needs_address = handle->qp_base.qp_type == IBV_QPT_UD;
    // The setter alone makes a request inline.
    const unsigned flags = handle->wr_flags & ~unsigned{IBV_SEND_INLINE};
    batch.sends.push_back({.wr = {.wr_id = handle->wr_id, .opcode = opcode, .send_flags = flags},
                           .by_wr_calls = true});
    return batch.sends.back().wr;
}

/// The request that a setter applies to.
Send &set(ibv_qp_ex *handle, bool Qp::Batch::*needed)
{
    Qp::Batch &batch = batch_of(handle);
    if (!require(batch.*needed, "an ibv_wr_set_* call that no request waits for")) {
        batch.sends.emplace_back();
    }
    batch.*needed = false;
    return batch.sends.back();
}

void set_inline(ibv_qp_ex *qp, size_t count, const ibv_data_buf *pieces)
{
    Send &send = set(qp, &Qp::Batch::needs_data);
    send.wr.send_flags |= IBV_SEND_INLINE;
    for (const ibv_data_buf &piece : std::span(pieces, count)) {
        add_inline(send, piece.addr, piece.length);
    }
}

int complete(ibv_qp_ex *handle)
{
    const std::scoped_lock lock(the().mutex);
    auto &qp = *static_cast<Qp *>(handle);
    require_finished(batch_of(handle));
    std::vector<Send> sends = std::move(batch_of(handle).sends);
    qp.batch.reset();
    int code = fault_in("ibv_wr_complete", Via::user_space);
    for (size_t i = 0; i < sends.size() && code == 0; ++i) {
        code = check(qp, sends[i], i);
    }
    if (code == 0 && !sends.empty()) {
        for (Send &send : sends) {
            queue(qp, std::move(send));
        }
        ++the().doorbells;
        settle(qp);
    }
    return code;
}

void install_operations(ibv_qp_ex &ops)
{
    ops.wr_send = [](ibv_qp_ex *qp) { begin(qp, IBV_WR_SEND, IBV_QP_EX_WITH_SEND); };
    ops.wr_send_imm = [](ibv_qp_ex *qp, __be32 data) {
        begin(qp, IBV_WR_SEND_WITH_IMM, IBV_QP_EX_WITH_SEND_WITH_IMM).imm_data = data;
    };
    ops.wr_send_inv = [](ibv_qp_ex *qp, uint32_t key) {
        begin(qp, IBV_WR_SEND_WITH_INV, IBV_QP_EX_WITH_SEND_WITH_INV).invalidate_rkey = key;
    };
    ops.wr_rdma_write = [](ibv_qp_ex *qp, uint32_t key, uint64_t addr) {
        begin(qp, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE).wr.rdma = {addr, key};
    };
    ops.wr_rdma_write_imm = [](ibv_qp_ex *qp, uint32_t key, uint64_t addr, __be32 data) {
        auto &wr = begin(qp, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM);
        wr.wr.rdma = {addr, key};
        wr.imm_data = data;
    };
    ops.wr_rdma_read = [](ibv_qp_ex *qp, uint32_t key, uint64_t addr) {
        begin(qp, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ).wr.rdma = {addr, key};
    };
    ops.wr_atomic_cmp_swp = [](ibv_qp_ex *qp, uint32_t key, uint64_t addr, uint64_t compare,
                               uint64_t swap) {
        auto &wr = begin(qp, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP);
        wr.wr.atomic = {addr, compare, swap, key};
    };
    ops.wr_atomic_fetch_add = [](ibv_qp_ex *qp, uint32_t key, uint64_t addr, uint64_t add) {
        auto &wr = begin(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD);
        wr.wr.atomic = {addr, add, 0, key};
    };
    ops.wr_local_inv = [](ibv_qp_ex *qp, uint32_t key) {
        begin(qp, IBV_WR_LOCAL_INV, IBV_QP_EX_WITH_LOCAL_INV).invalidate_rkey = key;
    };
    ops.wr_bind_mw = [](ibv_qp_ex *qp, ibv_mw *mw, uint32_t key, const ibv_mw_bind_info *info) {
        begin(qp, IBV_WR_BIND_MW, IBV_QP_EX_WITH_BIND_MW).bind_mw = {mw, key, *info};
    };
}

void install_setters(ibv_qp_ex &ops)
{
    ops.wr_set_sge = [](ibv_qp_ex *qp, uint32_t key, uint64_t addr, uint32_t length) {
        set(qp, &Qp::Batch::needs_data).buffers = {{addr, length, key}};
    };
    ops.wr_set_sge_list = [](ibv_qp_ex *qp, size_t count, const ibv_sge *list) {
        set(qp, &Qp::Batch::needs_data).buffers.assign(list, list + count);
    };
    ops.wr_set_inline_data = [](ibv_qp_ex *qp, void *addr, size_t length) {
        const ibv_data_buf piece{addr, length};
        set_inline(qp, 1, &piece);
    };
    ops.wr_set_inline_data_list = set_inline;
    ops.wr_set_ud_addr = [](ibv_qp_ex *qp, ibv_ah *ah, uint32_t qp_num, uint32_t qkey) {
        set(qp, &Qp::Batch::needs_address).wr.wr.ud = {ah, qp_num, qkey};
    };
}

} // namespace

void install_posting(Provider &provider)
{
    provider.context_ops.post_send = post_send;
    provider.context_ops.post_recv = post_recv;
    provider.context_ops.post_srq_recv = post_srq_recv;
    provider.context_ops.bind_mw = bind_mw;

    ibv_qp_ex &ops = provider.qp_ops;
    ops.wr_start = [](ibv_qp_ex *handle) {
        auto &qp = *static_cast<Qp *>(handle);
        require(qp.send_ops_flags && !qp.batch, "ibv_wr_start() twice, or on a classic QP");
        qp.batch.emplace(Qp::Batch{});
    };
    ops.wr_complete = complete;
    ops.wr_abort = [](ibv_qp_ex *handle) {
        batch_of(handle);
        static_cast<Qp *>(handle)->batch.reset();
    };
    install_operations(ops);
    install_setters(ops);
}

} // namespace rdmadev::test::provider
