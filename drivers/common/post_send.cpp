// SPDX-License-Identifier: BSD-3-Clause
// From work requests to blocks of the send ring. Where an opcode puts its arguments:
//
//                 remote_address   remote_key   immediate        operands
//     WRITE, READ remote_addr      rkey         imm_data
//     SEND                                      imm_data or key
//     UD SEND     qkey, the handle qp_num       imm_data
//     atomics     remote_addr      rkey                          compare_add, swap
//     LOCAL_INV                                 the key
//     REG_MR      iova             the new key  access
//     BIND_MW     addr             the new key  access           the region's lkey, length

#include "send_queue.hpp"

#include <utility>

namespace rdmadev::soft {

namespace {

/// The one buffer of each request in a run, from its list.
struct FromList {
    static constexpr uint32_t kFlags = 0;
    static bool suits(const rdmadev_send_wr &wr) noexcept
    {
        return wr.mbuf == nullptr && wr.sg_list != nullptr;
    }
    static const rdmadev_sge *take(const rdmadev_send_wr &wr, uint32_t /*index*/) noexcept
    {
        return wr.sg_list;
    }
};

/// The same from an mbuf of one segment, whose data is to be sent.
struct FromMbuf {
    static constexpr uint32_t kFlags = Control::kHasMbuf;
    static bool suits(const rdmadev_send_wr &wr) noexcept
    {
        return wr.mbuf != nullptr && wr.mbuf->next == nullptr;
    }

    [[gnu::always_inline]] const rdmadev_sge *take(const rdmadev_send_wr &wr,
                                                   uint32_t index) noexcept
    {
        mbufs[index] = wr.mbuf;
        return buffers.find(*wr.mbuf, core::MbufUse::read, buffer) ? &buffer : nullptr;
    }

    core::MbufBuffers buffers;
    rte_mbuf **mbufs;
    rdmadev_sge buffer{};
};

Header header_of(const rdmadev_send_wr &wr, uint64_t length) noexcept
{
    return {0, static_cast<uint32_t>(length), wr.wr_id, wr.remote_addr, wr.rkey, wr.imm_data};
}

} // namespace

inline uint32_t SendQueue::choose_flags(const rdmadev_send_wr &wr) noexcept
{
    const FenceChoice choice =
        choose_fence(wr.opcode, (wr.flags & RDMADEV_SEND_FENCE) != 0, owner_.pending_fence);
    owner_.pending_fence = choice.pending;
    return (wr.flags & ~RDMADEV_SEND_FENCE) | static_cast<uint32_t>(choice.fence) |
           owner_.forced_flags;
}

template <SendQueue::Layout kLayout, size_t Extent>
[[gnu::always_inline]] inline void
SendQueue::write(SendRingWriter<> &writer, const rdmadev_send_wr &wr, uint32_t flags,
                 uint64_t length, std::span<const rdmadev_sge, Extent> buffers) noexcept
{
    if constexpr (kLayout == Layout::inline_data) {
        writer.write_inline(wr.opcode, flags, header_of(wr, length), buffers);
    } else {
        if constexpr (kLayout == Layout::atomic) {
            writer.write_operands({wr.atomic.compare_add, wr.atomic.swap});
        }
        writer.write_gather(wr.opcode, flags, header_of(wr, length), buffers);
    }
}

template <SendQueue::Layout kLayout, class Source>
[[gnu::always_inline]] inline const rdmadev_send_wr *
SendQueue::post_alike(const rdmadev_send_wr *wr, const rdmadev_send_wr *end,
                      const Source &initial) noexcept
{
    Source source = initial; // Here, stores to the ring cannot alias it.
    const uint64_t form = core::form_of(*wr);
    const uint32_t flags =
        (choose_flags(*wr) & ~RDMADEV_SEND_SIGNALED) | owner_.forced_flags | Source::kFlags;
    SendRingWriter<> writer{owner_.ring, owner_.position};
    do {
        const rdmadev_sge *buffer = source.take(*wr, writer.index());
        if (buffer == nullptr || !core::check_length(buffer->length, kLayout == Layout::inline_data,
                                                     owner_.limits)) [[unlikely]] {
            break;
        }
        write<kLayout>(writer, *wr, flags | (wr->flags & RDMADEV_SEND_SIGNALED), buffer->length,
                       core::OneBuffer{buffer, 1});
    } while (++wr != end && core::form_of(*wr) == form && Source::suits(*wr));
    owner_.position = writer.position();
    return wr;
}

template <SendQueue::Layout kLayout, class Source>
[[gnu::noinline]] const rdmadev_send_wr *SendQueue::post_many(const rdmadev_send_wr *wr,
                                                              const rdmadev_send_wr *end,
                                                              const Source &source) noexcept
{
    return post_alike<kLayout>(wr, end, source);
}

template <bool kLone, SendQueue::Layout kLayout, class Source>
[[gnu::always_inline]] inline const rdmadev_send_wr *
SendQueue::post_run(const rdmadev_send_wr *wr, const rdmadev_send_wr *end,
                    const Source &source) noexcept
{
    return kLone ? post_alike<kLayout>(wr, wr + 1, source) : post_many<kLayout>(wr, end, source);
}

bool SendQueue::post_one(const core::Qp &qp, const rdmadev_send_wr &wr,
                         std::span<rdmadev_sge> scratch) noexcept
{
    if (core::kKeyChanges.has(wr.opcode) && !core::check_key_change(qp, wr)) {
        return false;
    }
    const auto buffers = core::list_buffers(qp, wr, scratch);
    if (!buffers || !core::check_form(wr, buffers->size())) {
        return false;
    }
    const uint64_t length = core::total_length(*buffers);
    const Layout layout = layout_of(wr);
    if (!core::check_length(length, layout == Layout::inline_data, owner_.limits)) {
        return false;
    }
    SendRingWriter<> writer{owner_.ring, owner_.position};
    uint32_t flags = choose_flags(wr);
    if (wr.mbuf != nullptr) {
        owner_.mbufs[writer.index()] = wr.mbuf;
        flags |= Control::kHasMbuf | (core::kFetches.has(wr.opcode) ? RDMADEV_SEND_SIGNALED : 0U);
    }
    if (layout == Layout::inline_data) {
        write<Layout::inline_data>(writer, wr, flags, length, *buffers);
    } else if (layout == Layout::atomic) {
        write<Layout::atomic>(writer, wr, flags, length, *buffers);
    } else if (wr.opcode == RDMADEV_WR_REG_MR) {
        writer.write_gather(
            wr.opcode, flags,
            {0, static_cast<uint32_t>(length), wr.wr_id, wr.reg->iova, wr.reg->key, wr.reg->access},
            *buffers);
    } else if (wr.opcode == RDMADEV_WR_BIND_MW) {
        writer.write_operands({rdmadev_mr_lkey(wr.bind->mr), wr.bind->length});
        writer.write_gather(wr.opcode, flags,
                            {0, 0, wr.wr_id, wr.bind->addr, wr.bind->key, wr.bind->access},
                            *buffers);
    } else {
        write<Layout::gather>(writer, wr, flags, length, *buffers);
    }
    owner_.position = writer.position();
    return true;
}

template <bool kLone>
[[gnu::always_inline]] inline const rdmadev_send_wr *
SendQueue::post_some(const core::Qp &qp, const rdmadev_send_wr *wr, const rdmadev_send_wr *end,
                     std::span<rdmadev_sge> scratch) noexcept
{
    const Layout layout = layout_of(*wr);
    const bool from_list =
        wr->num_sge == 1 && FromList::suits(*wr) && !core::kKeyChanges.has(wr->opcode);
    const bool from_mbuf = wr->num_sge == 0 && core::kPushes.has(wr->opcode) &&
                           layout == Layout::gather && FromMbuf::suits(*wr);
    // A run shares its fence, so it cannot start while one is pending.
    if ((!from_list && !from_mbuf) || owner_.pending_fence != Fence::none) {
        return post_one(qp, *wr, scratch) ? wr + 1 : wr;
    }
    if (!core::check_form(*wr, 1)) {
        return wr;
    }
    if (from_mbuf) {
        return post_run<kLone, Layout::gather>(wr, end,
                                               FromMbuf{core::MbufBuffers{qp.pd()}, owner_.mbufs});
    }
    if (layout == Layout::gather) {
        return post_run<kLone, Layout::gather>(wr, end, FromList{});
    }
    return layout == Layout::atomic ? post_run<kLone, Layout::atomic>(wr, end, FromList{})
                                    : post_run<kLone, Layout::inline_data>(wr, end, FromList{});
}

template <size_t Extent>
uint32_t SendQueue::post_all(const core::Qp &qp, std::span<const rdmadev_send_wr, Extent> requests,
                             std::span<rdmadev_sge> scratch) noexcept
{
    constexpr bool kLone = Extent == 1;
    if (owner_.posted_limit - owner_.posted < requests.size()) {
        owner_.posted_limit = retired_count_.load(std::memory_order_acquire) + owner_.depth;
    }
    const rdmadev_send_wr *wr = requests.data();
    const rdmadev_send_wr *const end =
        wr + std::min<size_t>(requests.size(), owner_.posted_limit - owner_.posted);
    while (wr != end) {
        const rdmadev_send_wr *const before = wr;
        wr = post_some<kLone>(qp, wr, end, scratch);
        if (kLone || wr == before) {
            break;
        }
    }
    const auto count = static_cast<uint32_t>(wr - requests.data());
    owner_.posted += count;
    if (wr == end && count != requests.size()) {
        core::report_static(ENOSPC, "the send queue is full; poll the worker and the CQ");
    }
    return count;
}

template uint32_t SendQueue::post_all(const core::Qp &, std::span<const rdmadev_send_wr, 1>,
                                      std::span<rdmadev_sge>) noexcept;
template uint32_t SendQueue::post_all(const core::Qp &, std::span<const rdmadev_send_wr>,
                                      std::span<rdmadev_sge>) noexcept;

} // namespace rdmadev::soft
