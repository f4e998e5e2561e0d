// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "memory.hpp"
#include "nic_worker.hpp"
#include "request.hpp"

// The two ways to hand sends to a provider. A poster takes requests that have been checked, and
// then submits them with one doorbell, or aborts.
namespace rdmadev::verbs {

static_assert(RDMADEV_SEND_FENCE == unsigned{IBV_SEND_FENCE} &&
              RDMADEV_SEND_SIGNALED == unsigned{IBV_SEND_SIGNALED} &&
              RDMADEV_SEND_SOLICITED == unsigned{IBV_SEND_SOLICITED} &&
              RDMADEV_SEND_INLINE == unsigned{IBV_SEND_INLINE} &&
              RDMADEV_WR_SEND_WITH_INV == unsigned{IBV_WR_SEND_WITH_INV});

/// What a poster needs beside the request. In a run, most of it is known to the compiler.
struct Send {
    rdmadev_wr_opcode opcode;
    bool datagram;
    bool is_inline;
    unsigned flags;
    uint64_t id;
    core::BufferList buffers;
};

inline ibv_mw *window_of(const rdmadev_bind_info &bind) noexcept
{
    return static_cast<const Window *>(bind.window)->get();
}

inline ibv_mw_bind_info provider_bind(const rdmadev_bind_info &bind) noexcept
{
    const unsigned access = bind.access & ~RDMADEV_ACCESS_LOCAL_WRITE;
    return bind.length == 0 ? ibv_mw_bind_info{}
                            : ibv_mw_bind_info{static_cast<const Region *>(bind.mr)->get(),
                                               bind.addr, bind.length, access};
}

inline ibv_ah *handle_of(const rdmadev_ud_target &target) noexcept
{
    return static_cast<const AddressHandle *>(target.ah)->get();
}

class ClassicPoster {
public:
    ClassicPoster(ibv_qp *qp, ibv_qp_ex * /*extended*/, Staging &staging) noexcept
        : qp_(qp), first_(staging.sends.data()), next_(first_)
    {}

    [[gnu::always_inline]] void add(const rdmadev_send_wr &wr, const Send &send) noexcept
    {
        ibv_send_wr &to = *next_++;
        to.wr_id = send.id;
        to.sg_list = provider_list(send.buffers.data());
        to.num_sge = static_cast<int>(send.buffers.size());
        to.opcode = static_cast<ibv_wr_opcode>(send.opcode);
        to.send_flags = send.flags;
        switch (send.opcode) {
        case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
            to.imm_data = htonl(wr.imm_data);
            [[fallthrough]];
        case RDMADEV_WR_RDMA_WRITE:
        case RDMADEV_WR_RDMA_READ:
            // The address and the key, in one move.
            static_assert(sizeof to.wr.rdma == 16 &&
                          offsetof(rdmadev_send_wr, rkey) ==
                              offsetof(rdmadev_send_wr, remote_addr) + 8);
            std::memcpy(&to.wr.rdma,
                        reinterpret_cast<const std::byte *>(&wr) +
                            offsetof(rdmadev_send_wr, remote_addr),
                        sizeof to.wr.rdma);
            break;
        case RDMADEV_WR_SEND_WITH_IMM:
            to.imm_data = htonl(wr.imm_data);
            [[fallthrough]];
        case RDMADEV_WR_SEND:
            if (send.datagram) {
                to.wr.ud = {handle_of(wr.ud), wr.ud.qp_num, wr.ud.qkey};
            }
            break;
        case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
        case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
            to.wr.atomic = {wr.remote_addr, wr.atomic.compare_add, wr.atomic.swap, wr.rkey};
            break;
        case RDMADEV_WR_LOCAL_INV:
        case RDMADEV_WR_SEND_WITH_INV:
            to.invalidate_rkey = to.wr.rdma.rkey = wr.invalidate_rkey; // siw reads the latter.
            break;
        case RDMADEV_WR_BIND_MW:

            to.bind_mw = {window_of(*wr.bind), wr.bind->key, provider_bind(*wr.bind)};
            break;
        case RDMADEV_WR_REG_MR:
            __builtin_unreachable();
        }
    }

    [[nodiscard]] Submitted submit(uint32_t count) const noexcept
    {
        return submit_list(first_, count, [this](ibv_send_wr *list, ibv_send_wr **refused) {
            return ibv_post_send(qp_, list, refused);
        });
    }
    static void abort() noexcept {}

private:
    ibv_qp *qp_;
    ibv_send_wr *first_;
    ibv_send_wr *next_;
};

/// It writes straight into the provider's queue.
class ExtendedPoster {
public:
    ExtendedPoster(ibv_qp * /*qp*/, ibv_qp_ex *extended, Staging & /*staging*/) noexcept
        : qp_(extended)
    {
        ibv_wr_start(qp_);
    }

    [[gnu::always_inline]] void add(const rdmadev_send_wr &wr, const Send &send) const noexcept
    {
        qp_->wr_id = send.id;
        qp_->wr_flags = send.flags;
        begin(wr, send.opcode);
        if (core::kKeyChanges.has(send.opcode)) {
            return;
        }
        if (send.datagram) {
            ibv_wr_set_ud_addr(qp_, handle_of(wr.ud), wr.ud.qp_num, wr.ud.qkey);
        }
        if (send.buffers.size() != 1) {
            set_list(send);
        } else if (const rdmadev_sge &buffer = send.buffers.front(); send.is_inline) {
            ibv_wr_set_inline_data(qp_, core::bytes_at(buffer.addr), buffer.length);
        } else {
            ibv_wr_set_sge(qp_, buffer.lkey, buffer.addr, buffer.length);
        }
    }

    /// It takes all or none.
    [[nodiscard]] Submitted submit(uint32_t count) const noexcept
    {
        const int result = ibv_wr_complete(qp_);
        return {result == 0 ? count : 0, result};
    }
    void abort() const noexcept { ibv_wr_abort(qp_); }

private:
    [[gnu::always_inline]] void begin(const rdmadev_send_wr &wr,
                                      rdmadev_wr_opcode opcode) const noexcept
    {
        switch (opcode) {
        case RDMADEV_WR_RDMA_WRITE:
            return ibv_wr_rdma_write(qp_, wr.rkey, wr.remote_addr);
        case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
            return ibv_wr_rdma_write_imm(qp_, wr.rkey, wr.remote_addr, htonl(wr.imm_data));
        case RDMADEV_WR_SEND:
            return ibv_wr_send(qp_);
        case RDMADEV_WR_SEND_WITH_IMM:
            return ibv_wr_send_imm(qp_, htonl(wr.imm_data));
        case RDMADEV_WR_SEND_WITH_INV:
            return ibv_wr_send_inv(qp_, wr.invalidate_rkey);
        case RDMADEV_WR_RDMA_READ:
            return ibv_wr_rdma_read(qp_, wr.rkey, wr.remote_addr);
        case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
            return ibv_wr_atomic_cmp_swp(qp_, wr.rkey, wr.remote_addr, wr.atomic.compare_add,
                                         wr.atomic.swap);
        case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
            return ibv_wr_atomic_fetch_add(qp_, wr.rkey, wr.remote_addr, wr.atomic.compare_add);
        case RDMADEV_WR_LOCAL_INV:
            return ibv_wr_local_inv(qp_, wr.invalidate_rkey);
        case RDMADEV_WR_BIND_MW: {
            const ibv_mw_bind_info info = provider_bind(*wr.bind);
            return ibv_wr_bind_mw(qp_, window_of(*wr.bind), wr.bind->key, &info);
        }
        case RDMADEV_WR_REG_MR:
            __builtin_unreachable();
        }
    }

    void set_list(const Send &send) const noexcept
    {
        if (!send.is_inline) {
            return ibv_wr_set_sge_list(qp_, send.buffers.size(),
                                       provider_list(send.buffers.data()));
        }
        std::array<ibv_data_buf, kMaxBuffers> pieces; // NOLINT(*-member-init)
        std::ranges::transform(send.buffers, pieces.begin(), [](const rdmadev_sge &buffer) {
            return ibv_data_buf{core::bytes_at(buffer.addr), buffer.length};
        });
        ibv_wr_set_inline_data_list(qp_, send.buffers.size(), pieces.data());
    }

    ibv_qp_ex *qp_;
};

} // namespace rdmadev::verbs
