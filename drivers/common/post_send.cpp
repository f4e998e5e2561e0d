// SPDX-License-Identifier: BSD-3-Clause
// From work requests to blocks of the send ring. Where an opcode puts its arguments:
//
//                 remote_address   remote_key   immediate        operands
//     WRITE, READ remote_addr      rkey         imm_data
//     SEND                                      imm_data or key
//     atomics     remote_addr      rkey                          compare_add, swap
//     LOCAL_INV                                 the key
//     REG_MR      iova             the new key  access
//     BIND_MW     addr             the new key  access           the region's lkey, length

#include "send_queue.hpp"

namespace rdmadev::soft {

/// The owner's state for the length of one burst, where stores to the ring cannot alias it.
struct SendQueue::Poster {
    SendRingWriter<> writer;
    core::SendLimits limits;
    uint32_t forced_flags;
    Fence pending_fence;

    template <size_t Extent>
    [[gnu::always_inline]] bool post(const rdmadev_send_wr &wr,
                                     std::span<const rdmadev_sge, Extent> buffers,
                                     uint32_t extra_flags) noexcept
    {
        const uint64_t length = core::total_length(buffers);
        if (!core::check_send(wr, buffers.size(), length, limits)) [[unlikely]] {
            return false;
        }
        const rdmadev_wr_opcode opcode = wr.opcode;
        const FenceChoice choice =
            choose_fence(opcode, (wr.flags & RDMADEV_SEND_FENCE) != 0, pending_fence);
        pending_fence = choice.pending;
        const uint32_t flags = (wr.flags & ~RDMADEV_SEND_FENCE) |
                               static_cast<uint32_t>(choice.fence) | forced_flags | extra_flags;
        Header header{.length = static_cast<uint32_t>(length),
                      .wr_id = wr.wr_id,
                      .remote_address = wr.remote_addr,
                      .remote_key = wr.rkey,
                      .immediate = wr.imm_data};
        if ((wr.flags & RDMADEV_SEND_INLINE) != 0) {
            writer.write_inline(opcode, flags, header, buffers);
            return true;
        }
        if (core::kAtomics.has(opcode)) {
            writer.write_operands({wr.atomic.compare_add, wr.atomic.swap});
        } else if (opcode == RDMADEV_WR_REG_MR) {
            header = {0, header.length, wr.wr_id, wr.reg->iova, wr.reg->key, wr.reg->access};
        } else if (opcode == RDMADEV_WR_BIND_MW) {
            header = {0, 0, wr.wr_id, wr.bind->addr, wr.bind->key, wr.bind->access};
            writer.write_operands({rdmadev_mr_lkey(wr.bind->mr), wr.bind->length});
        }
        writer.write_gather(opcode, flags, header, buffers);
        return true;
    }

    /// Any request. It works on a copy, for the same reason that there is a Poster.
    [[gnu::noinline]] static std::optional<Poster> post_any(Poster poster, SendQueue &queue,
                                                            const core::Qp &qp,
                                                            const rdmadev_send_wr &wr,
                                                            std::span<rdmadev_sge> scratch) noexcept
    {
        if (core::kKeyChanges.has(wr.opcode) && !core::check_key_change(qp, wr)) {
            return std::nullopt;
        }
        const auto buffers = core::list_buffers(qp, wr, scratch);
        uint32_t flags = 0;
        if (wr.mbuf != nullptr) {
            queue.mbufs_[poster.writer.index()] = wr.mbuf;
            flags =
                Control::kHasMbuf | (core::kFetches.has(wr.opcode) ? RDMADEV_SEND_SIGNALED : 0U);
        }
        return buffers && poster.post(wr, *buffers, flags) ? std::optional{poster} : std::nullopt;
    }
};

uint32_t SendQueue::post(const core::Qp &qp, std::span<const rdmadev_send_wr> requests,
                         std::span<rdmadev_sge> scratch) noexcept
{
    if (owner_.posted_limit - owner_.posted < requests.size()) {
        owner_.posted_limit = retired_count_.load(std::memory_order_acquire) + owner_.depth;
    }
    const auto fitting =
        requests.first(std::min<size_t>(requests.size(), owner_.posted_limit - owner_.posted));
    Poster poster{
        {ring_, owner_.position}, owner_.limits, owner_.forced_flags, owner_.pending_fence};
    auto wr = fitting.begin();
    for (; wr != fitting.end(); ++wr) {
        // The same code, compiled for the usual case of one buffer.
        if (wr->opcode <= RDMADEV_WR_ATOMIC_FETCH_AND_ADD && wr->num_sge == 1 &&
            wr->mbuf == nullptr && wr->sg_list != nullptr) [[likely]] {
            if (!poster.post(*wr, std::span<const rdmadev_sge, 1>{wr->sg_list, 1}, 0))
                [[unlikely]] {
                break;
            }
        } else if (const auto after = Poster::post_any(poster, *this, qp, *wr, scratch)) {
            poster = *after;
        } else {
            break;
        }
    }
    const auto count = static_cast<uint32_t>(wr - fitting.begin());
    owner_.position = poster.writer.position();
    owner_.pending_fence = poster.pending_fence;
    owner_.posted += count;
    if (wr == fitting.end() && count != requests.size()) {
        core::report_static(ENOSPC, "the send queue is full; poll the worker and the CQ");
    }
    return count;
}

} // namespace rdmadev::soft
