// SPDX-License-Identifier: BSD-3-Clause
#include "idle.hpp"

#include <array>

namespace rdmadev::test::provider {
namespace {

std::array<uint64_t, 256> ring;
uint8_t head = 0;
uint8_t tail = 0;
ibv_wc usual;

int post_send(ibv_qp * /*qp*/, ibv_send_wr *wr, ibv_send_wr ** /*bad*/)
{
    for (; wr != nullptr; wr = wr->next) {
        if ((wr->send_flags & IBV_SEND_SIGNALED) != 0) {
            ring[tail++] = wr->wr_id;
        }
    }
    return 0;
}

int post_recv(auto * /*queue*/, ibv_recv_wr *wr, ibv_recv_wr ** /*bad*/)
{
    for (; wr != nullptr; wr = wr->next) {
        ring[tail++] = wr->wr_id;
    }
    return 0;
}

int poll_cq(ibv_cq * /*cq*/, int count, ibv_wc *wc)
{
    int taken = 0;
    for (; taken < count && head != tail; ++taken) {
        wc[taken] = usual;
        wc[taken].wr_id = ring[head++];
    }
    return taken;
}

int next_poll(ibv_cq_ex *cq)
{
    if (head == tail) {
        return ENOENT;
    }
    cq->wr_id = ring[head++];
    cq->status = IBV_WC_SUCCESS;
    return 0;
}

template <auto Field> auto read_field(ibv_cq_ex * /*cq*/)
{
    return usual.*Field;
}

} // namespace

void make_idle(Provider &provider)
{
    provider.context_ops.post_send = post_send;
    provider.context_ops.post_recv = post_recv;
    provider.context_ops.post_srq_recv = post_recv;
    provider.context_ops.poll_cq = poll_cq;

    const auto nothing = [](auto... /*arguments*/) {};
    const auto begin = [](ibv_qp_ex *qp, auto... /*arguments*/) {
        if ((qp->wr_flags & IBV_SEND_SIGNALED) != 0) {
            ring[tail++] = qp->wr_id;
        }
    };
    provider.qp_ops = {.wr_rdma_read = begin,
                       .wr_rdma_write = begin,
                       .wr_send = begin,
                       .wr_set_ud_addr = nothing,
                       .wr_set_inline_data = nothing,
                       .wr_set_inline_data_list = nothing,
                       .wr_set_sge = nothing,
                       .wr_set_sge_list = nothing,
                       .wr_start = nothing,
                       .wr_complete = [](ibv_qp_ex * /*qp*/) { return 0; },
                       .wr_abort = nothing};
    provider.cq_ops = {
        .start_poll = [](ibv_cq_ex *cq, ibv_poll_cq_attr * /*attr*/) { return next_poll(cq); },
        .next_poll = next_poll,
        .end_poll = nothing,
        .read_opcode = read_field<&ibv_wc::opcode>,
        .read_vendor_err = read_field<&ibv_wc::vendor_err>,
        .read_byte_len = read_field<&ibv_wc::byte_len>,
        .read_imm_data = read_field<&ibv_wc::imm_data>,
        .read_qp_num = read_field<&ibv_wc::qp_num>,
        .read_src_qp = read_field<&ibv_wc::src_qp>,
        .read_wc_flags = read_field<&ibv_wc::wc_flags>,
    };
}

void complete_as(const ibv_wc &wc)
{
    usual = wc;
}

} // namespace rdmadev::test::provider
