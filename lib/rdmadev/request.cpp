// SPDX-License-Identifier: BSD-3-Clause
#include "request.hpp"

namespace rdmadev::core {
namespace {

std::optional<BufferList> list_chain(const Pd &pd, const rte_mbuf &chain, MbufUse use,
                                     std::span<rdmadev_sge> scratch) noexcept
{
    MbufBuffers buffers{pd};
    size_t count = 0;
    for (const rte_mbuf *segment = &chain; segment != nullptr; segment = segment->next) {
        if (count == scratch.size()) {
            refuse("a chain of {} segments exceeds the queue's max_sge of {}", chain.nb_segs,
                   scratch.size());
            return std::nullopt;
        }
        if (!buffers.find(*segment, use, scratch[count++])) {
            return std::nullopt;
        }
    }
    return scratch.first(count);
}

template <class Request>
std::optional<BufferList> list_either(const Pd &pd, const Request &wr, const rte_mbuf *chain,
                                      MbufUse use, std::span<rdmadev_sge> scratch) noexcept
{
    if (chain != nullptr && wr.num_sge != 0) {
        refuse("a request names its buffers with an mbuf or with a list, not both");
    } else if (chain != nullptr) {
        return list_chain(pd, *chain, use, scratch);
    } else if (wr.num_sge > scratch.size()) {
        refuse("{} buffers exceed the queue's max_sge of {}", wr.num_sge, scratch.size());
    } else if (wr.num_sge != 0 && wr.sg_list == nullptr) {
        refuse("num_sge is {} but sg_list is NULL", wr.num_sge);
    } else {
        return BufferList{wr.sg_list, wr.num_sge};
    }
    return std::nullopt;
}

bool check_key(const Qp &qp, const Bindable *target, uint32_t key, const char *what) noexcept
{
    if (target == nullptr) {
        return refuse("the request names no {}", what);
    }
    if (&target->worker() != &qp.worker()) {
        return refuse("the {} belongs to another worker than the QP", what);
    }
    return target->owns(key) ||
           refuse("key {:#x} is not one of this {}'s; use its next_key call", key, what);
}

bool check_registration(const Qp &qp, const rdmadev_reg_info &info) noexcept
{
    if ((info.access & ~(kRemoteAccess | RDMADEV_ACCESS_LOCAL_WRITE)) != 0) {
        return refuse("a fast registration cannot have the access flags {:#x}", info.access);
    }
    if ((info.access & kRemoteChange) != 0 && (info.access & RDMADEV_ACCESS_LOCAL_WRITE) == 0) {
        return refuse("REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE");
    }
    return check_key(qp, static_cast<const Bindable *>(info.region), info.key, "fast registration");
}

bool check_bind(const Qp &qp, const rdmadev_bind_info &info) noexcept
{
    // Callers commonly pass their region's flags; LOCAL_WRITE means nothing to a window.
    if ((info.access & ~(kRemoteAccess | RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_ZERO_BASED)) !=
        0) {
        return refuse("a window cannot have the access flags {:#x}", info.access);
    }
    if (info.mr == nullptr && info.length != 0) {
        return refuse("the bind names no region");
    }
    return check_key(qp, static_cast<const Bindable *>(info.window), info.key, "window");
}

} // namespace

bool check_key_change(const Qp &qp, const rdmadev_send_wr &wr) noexcept
{
    if (wr.mbuf != nullptr) {
        return refuse("REG_MR, BIND_MW and LOCAL_INV take no mbuf; a chain to register goes in "
                      "rdmadev_reg_info");
    }
    if (wr.opcode == RDMADEV_WR_REG_MR) {
        return wr.reg != nullptr ? check_registration(qp, *wr.reg) : refuse("REG_MR needs wr.reg");
    }
    if (wr.opcode == RDMADEV_WR_BIND_MW) {
        return wr.bind != nullptr ? check_bind(qp, *wr.bind) : refuse("BIND_MW needs wr.bind");
    }
    return true;
}

std::optional<BufferList> list_buffers(const Qp &qp, const rdmadev_send_wr &wr,
                                       std::span<rdmadev_sge> scratch) noexcept
{
    if (wr.opcode == RDMADEV_WR_REG_MR) {
        return list_either(qp.pd(), wr, wr.reg->chain, MbufUse::read, scratch);
    }
    if (kKeyChanges.has(wr.opcode)) {
        return BufferList{};
    }
    MbufUse use = (wr.flags & RDMADEV_SEND_INLINE) != 0 ? MbufUse::copy : MbufUse::read;
    if (kFetches.has(wr.opcode)) {
        if (wr.mbuf != nullptr && wr.mbuf->pkt_len == 0) {
            refuse("a READ or an atomic fills the data that an mbuf has, and this one has none; "
                   "call rte_pktmbuf_append() first");
            return std::nullopt;
        }
        use = MbufUse::write;
    }
    return list_either(qp.pd(), wr, wr.mbuf, use, scratch);
}

std::optional<BufferList> list_buffers(const Pd &pd, const rdmadev_recv_wr &wr,
                                       std::span<rdmadev_sge> scratch) noexcept
{
    return list_either(pd, wr, wr.mbuf, MbufUse::receive, scratch);
}

} // namespace rdmadev::core
