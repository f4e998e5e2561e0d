// SPDX-License-Identifier: BSD-3-Clause
// The ibv_wr_ calls. They build a list of ordinary requests, which ibv_wr_complete() posts.

#include "objects.hpp"

namespace rdmadev::preload {
namespace {

/// Runs a part of the building. A failure is kept for ibv_wr_complete().
template <class Build> void build(ibv_qp_ex *visible, Build part) noexcept
{
    Qp &qp = Qp::of(visible);
    try {
        if (qp.batch->error == 0) {
            part(*qp.batch, qp.cap);
        }
    } catch (...) {
        qp.batch->error = report_exception("ibv_wr_complete");
    }
}

void begin(ibv_qp_ex *qp, ibv_send_wr wr) noexcept
{
    wr.wr_id = qp->wr_id;
    wr.send_flags = qp->wr_flags & ~IBV_SEND_INLINE;
    build(qp, [&](Batch &batch, const ibv_qp_cap &) { batch.requests.push_back(wr); });
}

ibv_send_wr &latest(Batch &batch)
{
    require(!batch.requests.empty(), "a setter came before any operation");
    return batch.requests.back();
}

void set_sge_list(ibv_qp_ex *qp, size_t count, const ibv_sge *list)
{
    build(qp, [&](Batch &batch, const ibv_qp_cap &cap) {
        ibv_send_wr &wr = latest(batch);
        require(count <= cap.max_send_sge, "the list is beyond the QP's max_send_sge");
        require(wr.num_sge == 0, "the request has its data already");
        wr.num_sge = static_cast<int>(count);
        batch.buffers.insert(batch.buffers.end(), list, list + count);
    });
}

/// The data is copied now, and its buffer gets its address when no more can move it.
void set_inline_data_list(ibv_qp_ex *qp, size_t count, const ibv_data_buf *list)
{
    build(qp, [&](Batch &batch, const ibv_qp_cap &cap) {
        ibv_send_wr &wr = latest(batch);
        require(wr.num_sge == 0, "the request has its data already");
        ibv_sge copy{.addr = batch.inline_data.size()};
        for (const ibv_data_buf &piece : std::span{list, count}) {
            require(piece.length <= cap.max_inline_data - copy.length,
                    "the data is beyond the QP's max_inline_data");
            const auto *bytes = static_cast<const std::byte *>(piece.addr);
            batch.inline_data.insert(batch.inline_data.end(), bytes, bytes + piece.length);
            copy.length += static_cast<uint32_t>(piece.length);
        }
        batch.buffers.push_back(copy);
        wr.num_sge = 1;
        wr.send_flags |= IBV_SEND_INLINE;
    });
}

void end_batch(ibv_qp_ex *qp)
{
    Batch &batch = *Qp::of(qp).batch;
    batch.requests.clear();
    batch.buffers.clear();
    batch.inline_data.clear();
    batch.error = 0;
    pthread_mutex_unlock(&qp->qp_base.mutex);
}

int complete(ibv_qp_ex *visible)
{
    Qp &qp = Qp::of(visible);
    Batch &batch = *qp.batch;
    ibv_sge *buffers = batch.buffers.data();
    for (ibv_send_wr &wr : batch.requests) {
        wr.next = &wr != &batch.requests.back() ? &wr + 1 : nullptr;
        wr.sg_list = std::exchange(buffers, buffers + wr.num_sge);
        if ((wr.send_flags & IBV_SEND_INLINE) != 0) {
            wr.sg_list->addr += reinterpret_cast<uintptr_t>(batch.inline_data.data());
        }
    }
    const int error = batch.error != 0 ? batch.error : post_whole(qp, batch.requests);
    end_batch(visible);
    return error;
}

} // namespace

void add_wr_calls(ibv_qp_ex &calls) noexcept
{
    calls.wr_start = [](ibv_qp_ex *qp) { pthread_mutex_lock(&qp->qp_base.mutex); };
    calls.wr_complete = complete;
    calls.wr_abort = end_batch;

    calls.wr_send = [](ibv_qp_ex *qp) { begin(qp, {.opcode = IBV_WR_SEND}); };
    calls.wr_send_imm = [](ibv_qp_ex *qp, __be32 immediate) {
        begin(qp, {.opcode = IBV_WR_SEND_WITH_IMM, .imm_data = immediate});
    };
    calls.wr_send_inv = [](ibv_qp_ex *qp, uint32_t rkey) {
        begin(qp, {.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = rkey});
    };
    calls.wr_rdma_write = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address) {
        begin(qp, {.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {address, rkey}}});
    };
    calls.wr_rdma_write_imm = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address, __be32 immediate) {
        begin(qp, {.opcode = IBV_WR_RDMA_WRITE_WITH_IMM,
                   .imm_data = immediate,
                   .wr = {.rdma = {address, rkey}}});
    };
    calls.wr_rdma_read = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address) {
        begin(qp, {.opcode = IBV_WR_RDMA_READ, .wr = {.rdma = {address, rkey}}});
    };
    calls.wr_atomic_cmp_swp = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t compare,
                                 uint64_t swap) {
        begin(qp, {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
                   .wr = {.atomic = {address, compare, swap, rkey}}});
    };
    calls.wr_atomic_fetch_add = [](ibv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t add) {
        begin(qp,
              {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr = {.atomic = {address, add, 0, rkey}}});
    };
    calls.wr_bind_mw = [](ibv_qp_ex *qp, ibv_mw *mw, uint32_t rkey, const ibv_mw_bind_info *info) {
        begin(qp, {.opcode = IBV_WR_BIND_MW, .bind_mw = {mw, rkey, *info}});
    };
    calls.wr_local_inv = [](ibv_qp_ex *qp, uint32_t rkey) {
        begin(qp, {.opcode = IBV_WR_LOCAL_INV, .invalidate_rkey = rkey});
    };

    calls.wr_set_sge_list = set_sge_list;
    calls.wr_set_sge = [](ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length) {
        const ibv_sge buffer{address, length, lkey};
        set_sge_list(qp, 1, &buffer);
    };
    calls.wr_set_inline_data_list = set_inline_data_list;
    calls.wr_set_inline_data = [](ibv_qp_ex *qp, void *address, size_t length) {
        const ibv_data_buf piece{address, length};
        set_inline_data_list(qp, 1, &piece);
    };
    calls.wr_set_ud_addr = [](ibv_qp_ex *qp, ibv_ah *ah, uint32_t number, uint32_t qkey) {
        build(qp,
              [&](Batch &batch, const ibv_qp_cap &) { latest(batch).wr.ud = {ah, number, qkey}; });
    };

    // No QP can be created for these, but a program may call them all the same.
    const auto unsupported = []<class... Args>(void (*&call)(ibv_qp_ex *, Args...)) {
        call = [](ibv_qp_ex *qp, Args...) { Qp::of(qp).batch->error = EOPNOTSUPP; };
    };
    unsupported(calls.wr_send_tso);
    unsupported(calls.wr_set_xrc_srqn);
    unsupported(calls.wr_atomic_write);
}

} // namespace rdmadev::preload
