// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "memory.hpp"
#include "nic_worker.hpp"
#include "request.hpp"

// The two ways to hand sends to a provider. Between start() and either submit() or abort(), each
// poster adds requests of one form that have been checked, from its place in the batch on.
namespace rdmadev::verbs {

static_assert(RDMADEV_SEND_FENCE == unsigned{IBV_SEND_FENCE} &&
              RDMADEV_SEND_SIGNALED == unsigned{IBV_SEND_SIGNALED} &&
              RDMADEV_SEND_SOLICITED == unsigned{IBV_SEND_SOLICITED} &&
              RDMADEV_SEND_INLINE == unsigned{IBV_SEND_INLINE} &&
              RDMADEV_WR_SEND_WITH_INV == unsigned{IBV_WR_SEND_WITH_INV});

/// What the requests of one poster share.
struct SendForm {
    rdmadev_wr_opcode opcode;
    unsigned flags;
    size_t buffers;
};

/// What a poster needs beside the request. In a run, most of it is known to the compiler.
struct Send {
    rdmadev_wr_opcode opcode;
    bool datagram;
    bool is_inline;
    uint64_t id;
    /// A reference, since to load it again after a call is cheaper than to keep it.
    const rdmadev_sge *const &first_buffer;
    size_t buffer_count;
    uint32_t own_qkey;

    [[nodiscard]] core::BufferList buffers() const noexcept { return {first_buffer, buffer_count}; }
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

/// A NIC would do this itself, and rxe does not.
inline uint32_t qkey_of(const rdmadev_ud_target &target, const Send &send) noexcept
{
    return static_cast<int32_t>(target.qkey) < 0 ? send.own_qkey : target.qkey;
}

class ClassicPoster {
public:
    static void start(ibv_qp * /*qp*/) noexcept {}
    static void abort(ibv_qp * /*qp*/) noexcept {}
    [[nodiscard, gnu::always_inline]] static Submitted submit(ibv_qp *qp, Staging &staging,
                                                              size_t count) noexcept
    {
        return submit_list(staging.sends.data(), count,
                           [qp](ibv_send_wr *list, ibv_send_wr **refused) {
                               return ibv_post_send(qp, list, refused);
                           });
    }

    ClassicPoster(ibv_qp * /*qp*/, Staging &staging, size_t place, const SendForm &form) noexcept
        : first_(&staging.sends[place]),
          form_{static_cast<uint32_t>(form.buffers), form.opcode, form.flags, 0}
    {}

    [[gnu::always_inline]] void add(size_t index, const rdmadev_send_wr &wr,
                                    const Send &send) const noexcept
    {
        ibv_send_wr &to = first_[index];
        to.wr_id = send.id;
        to.sg_list = provider_list(send.first_buffer);
        std::memcpy(reinterpret_cast<std::byte *>(&to) + offsetof(ibv_send_wr, num_sge), &form_,
                    sizeof form_);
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
                to.wr.ud = {handle_of(wr.ud), wr.ud.qp_num, qkey_of(wr.ud, send)};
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

private:
    /// The fields from num_sge to imm_data, which are stored as one.
    using Form = uint32_t __attribute__((vector_size(16)));
    static_assert(offsetof(ibv_send_wr, opcode) == offsetof(ibv_send_wr, num_sge) + 4 &&
                  offsetof(ibv_send_wr, send_flags) == offsetof(ibv_send_wr, num_sge) + 8 &&
                  offsetof(ibv_send_wr, imm_data) == offsetof(ibv_send_wr, num_sge) + 12);

    ibv_send_wr *first_;
    Form form_;
};

/// It writes straight into the provider's queue.
class ExtendedPoster {
public:
    static void start(ibv_qp *qp) noexcept { ibv_wr_start(extended(qp)); }
    static void abort(ibv_qp *qp) noexcept { ibv_wr_abort(extended(qp)); }
    /// It takes all or none.
    [[nodiscard]] static Submitted submit(ibv_qp *qp, Staging & /*staging*/, size_t count) noexcept
    {
        const int result = ibv_wr_complete(extended(qp));
        return {result == 0 ? static_cast<uint32_t>(count) : 0, result};
    }

    ExtendedPoster(ibv_qp *qp, Staging & /*staging*/, size_t /*place*/,
                   const SendForm &form) noexcept
        : qp_(extended(qp))
    {
        qp_->wr_flags = form.flags;
    }

    [[gnu::always_inline]] void add(size_t /*index*/, const rdmadev_send_wr &wr,
                                    const Send &send) const noexcept
    {
        qp_->wr_id = send.id;

        begin(wr, send.opcode);
        if (core::kKeyChanges.has(send.opcode)) {
            return;
        }
        if (send.datagram) {
            ibv_wr_set_ud_addr(qp_, handle_of(wr.ud), wr.ud.qp_num, qkey_of(wr.ud, send));
        }
        if (send.buffer_count != 1) {
            set_list(send);
        } else if (const rdmadev_sge &buffer = *send.first_buffer; send.is_inline) {
            ibv_wr_set_inline_data(qp_, core::bytes_at(buffer.addr), buffer.length);
        } else {
            const auto [addr, length, lkey] = buffer;
            ibv_wr_set_sge(qp_, lkey, addr, length);
        }
    }

private:
    /// It starts with the ibv_qp.
    static ibv_qp_ex *extended(ibv_qp *qp) noexcept { return reinterpret_cast<ibv_qp_ex *>(qp); }

    [[gnu::always_inline]] void begin(const rdmadev_send_wr &wr,
                                      rdmadev_wr_opcode opcode) const noexcept
    {
        switch (opcode) {
        case RDMADEV_WR_RDMA_WRITE:
            ibv_wr_rdma_write(qp_, wr.rkey, wr.remote_addr);
            return;
        case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
            ibv_wr_rdma_write_imm(qp_, wr.rkey, wr.remote_addr, htonl(wr.imm_data));
            return;
        case RDMADEV_WR_SEND:
            ibv_wr_send(qp_);
            return;
        case RDMADEV_WR_SEND_WITH_IMM:
            ibv_wr_send_imm(qp_, htonl(wr.imm_data));
            return;
        case RDMADEV_WR_SEND_WITH_INV:
            ibv_wr_send_inv(qp_, wr.invalidate_rkey);
            return;
        case RDMADEV_WR_RDMA_READ:
            ibv_wr_rdma_read(qp_, wr.rkey, wr.remote_addr);
            return;
        case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
            ibv_wr_atomic_cmp_swp(qp_, wr.rkey, wr.remote_addr, wr.atomic.compare_add,
                                  wr.atomic.swap);
            return;
        case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
            ibv_wr_atomic_fetch_add(qp_, wr.rkey, wr.remote_addr, wr.atomic.compare_add);
            return;
        case RDMADEV_WR_LOCAL_INV:
            ibv_wr_local_inv(qp_, wr.invalidate_rkey);
            return;
        case RDMADEV_WR_BIND_MW: {
            const ibv_mw_bind_info info = provider_bind(*wr.bind);
            ibv_wr_bind_mw(qp_, window_of(*wr.bind), wr.bind->key, &info);
            return;
        }
        case RDMADEV_WR_REG_MR:
            __builtin_unreachable();
        }
    }

    void set_list(const Send &send) const noexcept
    {
        if (!send.is_inline) {
            ibv_wr_set_sge_list(qp_, send.buffer_count, provider_list(send.first_buffer));
            return;
        }
        std::array<ibv_data_buf, kMaxBuffers> pieces; // NOLINT(*-member-init)
        std::ranges::transform(send.buffers(), pieces.begin(), [](const rdmadev_sge &buffer) {
            return ibv_data_buf{core::bytes_at(buffer.addr), buffer.length};
        });
        ibv_wr_set_inline_data_list(qp_, send.buffer_count, pieces.data());
    }

    ibv_qp_ex *qp_;
};

} // namespace rdmadev::verbs
