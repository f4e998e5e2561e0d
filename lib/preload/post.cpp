// SPDX-License-Identifier: BSD-3-Clause
// Posting: from linked lists of verbs' requests to arrays of the device's.

#include "objects.hpp"

#include <arpa/inet.h>
#include <rte_errno.h>

#include <algorithm>
#include <array>
#include <ranges>

namespace rdmadev::preload {
namespace {

static_assert(sizeof(ibv_sge) == sizeof(rdmadev_sge) &&
              offsetof(ibv_sge, length) == offsetof(rdmadev_sge, length) &&
              offsetof(ibv_sge, lkey) == offsetof(rdmadev_sge, lkey));

constexpr uint32_t kBurst = 32;
/// Where the others mean nothing, NICs ignore them.
constexpr uint16_t kFlagsWithoutData = IBV_SEND_FENCE | IBV_SEND_SIGNALED;
constexpr uint16_t kSendFlags = kFlagsWithoutData | IBV_SEND_SOLICITED | IBV_SEND_INLINE;

[[gnu::cold]] int refuse(int code, const char *why) noexcept
{
    explain("posting", why);
    return code;
}

[[gnu::cold]] int refused_by_device() noexcept
{
    return refuse(rte_errno == ENOSPC ? ENOMEM : rte_errno, rdmadev_last_error());
}

/// Type 1 windows are bound by ibv_bind_mw(), and type 2 by requests.
int translate_bind(const ibv_send_wr &wr, ibv_mw_type type, rdmadev_bind_info &bind) noexcept
{
    constexpr uint32_t kChosenByte = 0xff;
    const auto &[mw, rkey, info] = wr.bind_mw;
    if (mw == nullptr || !is_ours(mw->context) || mw->type != type ||
        (info.mr != nullptr && !is_ours(info.mr->context))) {
        return refuse(EINVAL, "the window or the region is of the wrong kind");
    }
    const Mw &window = decltype(Mw::face)::whole_of(mw);
    bind = {.window = window.inner,
            .key = (window.first_key & ~kChosenByte) | (rkey & kChosenByte),
            .access = info.mw_access_flags & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
            .mr = info.mr != nullptr ? decltype(Mr::face)::whole_of(info.mr).inner : nullptr,
            .addr = info.addr,
            .length = info.length};
    return 0;
}

/// 0 or an errno value. It leaves wr_id to the caller.
[[gnu::always_inline]] inline int translate(const Qp &qp, const ibv_send_wr &wr,
                                            ibv_mw_type window_type, rdmadev_send_wr &out,
                                            rdmadev_bind_info &bind) noexcept
{
    out.opcode = static_cast<rdmadev_wr_opcode>(wr.opcode);
    out.flags = static_cast<uint16_t>(wr.send_flags & kSendFlags);
    out.num_sge = static_cast<uint16_t>(wr.num_sge);
    out.sg_list = reinterpret_cast<const rdmadev_sge *>(wr.sg_list);
    out.mbuf = nullptr;
    out.remote_addr = wr.wr.rdma.remote_addr;
    out.rkey = wr.wr.rdma.rkey;
    out.imm_data = ntohl(wr.imm_data);
    switch (wr.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
        if (qp.face.visible.qp_base.qp_type == IBV_QPT_UD) {
            const auto &[ah, number, qkey] = wr.wr.ud;
            if (ah == nullptr || !is_ours(ah->context)) [[unlikely]] {
                return refuse(EINVAL, "a send on a UD QP needs an address handle of its device");
            }
            out.ud = {decltype(Ah::face)::whole_of(ah).inner, number, qkey};
        }
        break;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        break;
    case IBV_WR_SEND_WITH_INV:
        out.invalidate_rkey = wr.invalidate_rkey;
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        out.rkey = wr.wr.atomic.rkey;
        out.atomic = {wr.wr.atomic.compare_add, wr.wr.atomic.swap};
        [[fallthrough]];
    case IBV_WR_RDMA_READ:
        out.flags &= kFlagsWithoutData;
        break;
    case IBV_WR_LOCAL_INV:
    case IBV_WR_BIND_MW:
        out.flags &= kFlagsWithoutData;
        out.num_sge = 0;
        out.invalidate_rkey = wr.invalidate_rkey;
        out.bind = &bind;
        return wr.opcode == IBV_WR_BIND_MW ? translate_bind(wr, window_type, bind) : 0;
    default:
        return refuse(EINVAL, "the device lacks the operation");
    }
    return static_cast<uint32_t>(wr.num_sge) <= qp.cap.max_send_sge
               ? 0
               : refuse(EINVAL, "num_sge is beyond the QP's max_send_sge");
}

/// Posts a list in bursts, as far as it goes. @p next is left at the first that was not taken.
template <class Inner, class Request, class Translate, class Post>
[[gnu::always_inline]] inline int post_list(Request *&next, Translate translate_one,
                                            Post post_burst) noexcept
{
    int error = 0;
    while (next != nullptr && error == 0) {
        std::array<Inner, kBurst> burst; // NOLINT(*-member-init)
        uint32_t count = 0;
        Request *end = next;
        for (; end != nullptr && count != kBurst; end = end->next, ++count) {
            error = translate_one(*end, burst[count], count);
            if (error != 0) [[unlikely]] {
                break;
            }
        }
        uint32_t taken = post_burst(burst.data(), count);
        if (taken != count) [[unlikely]] {
            for (; taken != 0 && next != end; --taken) {
                next = next->next;
            }
            return refused_by_device();
        }
        next = end;
    }
    return error;
}

/// It needs the lock.
[[gnu::always_inline]] inline int post_sends(Qp &qp, ibv_send_wr *&next,
                                             ibv_mw_type window_type) noexcept
{
    std::array<rdmadev_bind_info, kBurst> binds; // NOLINT(*-member-init)
    const uint32_t before = qp.sends.posted;
    bool signalled = false;
    const int error = post_list<rdmadev_send_wr>(
        next,
        [&](const ibv_send_wr &wr, rdmadev_send_wr &out, uint32_t index) {
            if (index >= qp.sends.room()) [[unlikely]] {
                return refuse(ENOMEM, "the send queue is full; a slot is free once its completion, "
                                      "or a later one, has been polled");
            }
            signalled = (wr.send_flags & IBV_SEND_SIGNALED) != 0;
            out.wr_id = qp.sends.posted + index;
            qp.wr_ids[out.wr_id & (qp.sends.depth - 1)] = wr.wr_id;
            return translate(qp, wr, window_type, out, binds[index]);
        },
        [&](const rdmadev_send_wr *burst, uint32_t count) {
            const uint32_t taken = count != 0 ? rdmadev_post_send(qp.inner, burst, count) : 0;
            qp.sends.posted += taken;
            return taken;
        });
    qp.adapter->engine.posted(qp.sends.posted - before, signalled);
    return error;
}

int translate_receive(const ibv_recv_wr &wr, rdmadev_recv_wr &out) noexcept
{
    out = {wr.wr_id, static_cast<uint16_t>(wr.num_sge),
           reinterpret_cast<const rdmadev_sge *>(wr.sg_list)};
    return static_cast<uint32_t>(wr.num_sge) <= kMaxSge ? 0
                                                        : refuse(EINVAL, "num_sge is out of range");
}

template <class Request> int outcome(int error, Request *next, Request **bad_wr) noexcept
{
    if (error != 0) [[unlikely]] {
        errno = error;
        *bad_wr = next;
    }
    return error;
}

int post_send(ibv_qp *visible, ibv_send_wr *wr, ibv_send_wr **bad_wr)
{
    Qp &qp = Qp::of(visible);
    const Visit visit{qp.adapter};
    const int error = visit ? post_sends(qp, wr, IBV_MW_TYPE_2) : ENOENT;
    return outcome(error, wr, bad_wr);
}

int bind_mw(ibv_qp *visible, ibv_mw *mw, ibv_mw_bind *bind)
{
    Qp &qp = Qp::of(visible);
    ibv_send_wr wr{.wr_id = bind->wr_id,
                   .opcode = IBV_WR_BIND_MW,
                   .send_flags = bind->send_flags,
                   .bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info}};
    ibv_send_wr *next = &wr;
    const Visit visit{qp.adapter};
    const int error = visit ? post_sends(qp, next, IBV_MW_TYPE_1) : ENOENT;
    if (error == 0) {
        mw->rkey = wr.bind_mw.rkey;
    }
    return error;
}

int post_recv(ibv_qp *visible, ibv_recv_wr *wr, ibv_recv_wr **bad_wr)
{
    Qp &qp = Qp::of(visible);
    const Visit visit{qp.adapter};
    if (!visit || visible->srq != nullptr) [[unlikely]] {
        return outcome(visit ? refuse(EINVAL, "the QP has an SRQ") : ENOENT, wr, bad_wr);
    }
    const int error = post_list<rdmadev_recv_wr>(
        wr,
        [&](const ibv_recv_wr &each, rdmadev_recv_wr &out, uint32_t index) {
            return index < qp.receives.room() ? translate_receive(each, out)
                                              : refuse(ENOMEM, "the receive queue is full");
        },
        [&](const rdmadev_recv_wr *burst, uint32_t count) {
            const uint32_t taken = count != 0 ? rdmadev_post_recv(qp.inner, burst, count) : 0;
            qp.receives.posted += taken;
            return taken;
        });
    qp.adapter->engine.offered();
    return outcome(error, wr, bad_wr);
}

int post_srq_recv(ibv_srq *visible, ibv_recv_wr *wr, ibv_recv_wr **bad_wr)
{
    const Srq &srq = decltype(Srq::face)::whole_of(visible);
    const Visit visit{srq.adapter};
    if (!visit) [[unlikely]] {
        return outcome(ENOENT, wr, bad_wr);
    }
    const int error = post_list<rdmadev_recv_wr>(
        wr,
        [](const ibv_recv_wr &each, rdmadev_recv_wr &out, uint32_t /*index*/) {
            return translate_receive(each, out);
        },
        [&](const rdmadev_recv_wr *burst, uint32_t count) {
            return rdmadev_post_srq_recv(srq.inner, burst, count);
        });
    srq.adapter->engine.offered();
    return outcome(error, wr, bad_wr);
}

} // namespace

int post_whole(Qp &qp, std::span<ibv_send_wr> requests) noexcept
{
    const Visit visit{qp.adapter};
    if (!visit) {
        return ENOENT;
    }
    if (requests.size() > qp.sends.room()) {
        return refuse(ENOMEM, "the send queue has no room for the whole batch");
    }
    // Nothing would be posted if the first were refused.
    for (const ibv_send_wr &wr : requests | std::views::drop(1)) {
        rdmadev_send_wr trial;  // NOLINT(*-member-init)
        rdmadev_bind_info bind; // NOLINT(*-member-init)
        if (const int error = translate(qp, wr, IBV_MW_TYPE_2, trial, bind); error != 0) {
            return error;
        }
    }
    ibv_send_wr *next = requests.empty() ? nullptr : requests.data();
    return post_sends(qp, next, IBV_MW_TYPE_2);
}

void add_post_calls(verbs_context &verbs) noexcept
{
    verbs.context.ops.post_send = post_send;
    verbs.context.ops.post_recv = post_recv;
    verbs.context.ops.post_srq_recv = post_srq_recv;
    verbs.context.ops.bind_mw = bind_mw;
}

} // namespace rdmadev::preload
