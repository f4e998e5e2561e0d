// SPDX-License-Identifier: BSD-3-Clause
// From the provider's completions to the application's.

#include "mbuf_buffers.hpp"
#include "nic_qp.hpp"
#include "nic_srq.hpp"
#include "readers.hpp"

#include <fmt/format.h>

namespace rdmadev::verbs {
namespace {

static_assert(RDMADEV_WC_GRH == unsigned{IBV_WC_GRH} &&
              RDMADEV_WC_WITH_IMM == unsigned{IBV_WC_WITH_IMM} &&
              RDMADEV_WC_WITH_INV == unsigned{IBV_WC_WITH_INV});

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
[[gnu::cold]] rdmadev_wc_status failed_status(ibv_wc_status status, uint32_t vendor_error) noexcept
{
    if (status != IBV_WC_WR_FLUSH_ERR) {
        core::log(core::LogLevel::debug, fmt::format("a request failed with status {} and the "
                                                     "vendor's code {:#x}",
                                                     static_cast<int>(status), vendor_error));
    }
    switch (status) {
    case IBV_WC_LOC_LEN_ERR:
    case IBV_WC_LOC_QP_OP_ERR:
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_WR_FLUSH_ERR:
    case IBV_WC_MW_BIND_ERR:
    case IBV_WC_BAD_RESP_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_REM_INV_REQ_ERR:
    case IBV_WC_REM_ACCESS_ERR:
    case IBV_WC_REM_OP_ERR:
    case IBV_WC_RETRY_EXC_ERR:
    case IBV_WC_RNR_RETRY_EXC_ERR:
    case IBV_WC_REM_ABORT_ERR:
    case IBV_WC_FATAL_ERR:
    case IBV_WC_RESP_TIMEOUT_ERR:
        return static_cast<rdmadev_wc_status>(status);
    default: // The rest belong to transports that the driver does not use.
        return RDMADEV_WC_GENERAL_ERR;
    }
}

/// One reading of a hardware CQ. Each of the take_ functions starts at a completion, and returns
/// whether the reader has gone on to another.
template <class Reader> class Reading {
public:
    Reading(Worker &worker, rdmadev_wc *out, soft::SpentMbufs &spent) noexcept
        : worker_(worker), out_(out), spent_(spent)
    {}

    /// Returns the end of what it has written, which is @p end unless the CQ is empty.
    [[gnu::always_inline]] rdmadev_wc *read(ibv_cq *cq, const rdmadev_wc *end) noexcept
    {
        typename Reader::Room room; // NOLINT(*-member-init)
        while (reader_.start(cq, std::min(static_cast<uint32_t>(end - out_), kReadAtOnce), room)) {
            while (take_some()) {
            }
            if (reader_.finish() || out_ == end) {
                break;
            }
        }
        return out_;
    }

private:
    [[gnu::always_inline]] bool take_some() noexcept
    {
        const uint64_t id = reader_.id();
        Slot &slot = Slot::of(id);
        if ((id & Slot::kShared) != 0) {
            take_shared(slot);
            return reader_.next();
        }
        WorkQueue &queue = *slot.queue;
        if (&slot != queue.oldest() || (id & Slot::kHidden) != 0 ||
            reader_.status() != IBV_WC_SUCCESS) {
            if (!queue.reach(id, status(), spent_)) {
                return reader_.next();
            }
            if ((id & Slot::kHidden) != 0) {
                queue.unload(slot, spent_);
                queue.pop_to(&slot + 1);
                return reader_.next();
            }
        }
        if (!queue.sends()) {
            return take_run(queue, id, [this, &queue](Slot &each) { receive(each, queue.qp()); });
        }
        if ((id & Slot::kCargo) != 0) {
            return take_run(queue, id, [this, &queue](Slot &each) {
                out_->mbuf = queue.unload(each, spent_);
                describe(each);
            });
        }
        return take_run(queue, id, [this](const Slot &each) { describe(each); });
    }

    /// Successes of a queue's oldest requests, one after the other and with the same tags.
    template <class Fill>
    [[gnu::always_inline]] bool take_run(WorkQueue &queue, uint64_t id, Fill fill) noexcept
    {
        const rdmadev_wc blank{.qp = &queue.qp(), .qp_num = queue.qp().num()};
        Slot *slot = &Slot::of(id);
        const uint64_t tags = id - slot->id();
        bool more = true;
        do {
            *out_ = blank;
            out_->wr_id = slot->wr_id;
            fill(*slot);
            ++out_;
            ++slot;
            more = reader_.next();
        } while (more && reader_.id() == slot->id() + tags && reader_.status() == IBV_WC_SUCCESS);
        queue.pop_to(slot);
        return more;
    }

    [[gnu::always_inline]] void describe(const Slot &slot) const noexcept
    {
        static_assert(offsetof(rdmadev_wc, byte_len) ==
                      offsetof(rdmadev_wc, opcode) + offsetof(Slot::Outcome, length));
        std::memcpy(reinterpret_cast<std::byte *>(out_) + offsetof(rdmadev_wc, opcode),
                    &slot.outcome, sizeof slot.outcome);
    }

    /// Fills in what is particular to a receive that has succeeded.
    [[gnu::always_inline]] void receive(Slot &slot, const QueuePair &qp) const noexcept
    {
        rdmadev_wc &wc = *out_;
        wc.opcode = RDMADEV_WC_RECV;
        wc.byte_len = reader_.length();
        // A UD receive always has a header, and a WRITE's has an immediate.
        if (const unsigned flags = reader_.flags(); flags != 0) {
            read_extras(wc, flags, qp);
        }
        if (slot.mbuf != nullptr) {
            wc.mbuf = std::exchange(slot.mbuf, nullptr);
            core::trim_received(*wc.mbuf, wc.opcode == RDMADEV_WC_RECV ? wc.byte_len : 0);
        }
    }

    [[gnu::always_inline]] void read_extras(rdmadev_wc &wc, unsigned flags,
                                            const QueuePair &qp) const noexcept
    {
        if (qp.type() == RDMADEV_QPT_UD) {
            wc.flags = RDMADEV_WC_GRH;
            wc.src_qp = reader_.source_qp();
        }
        if ((flags & IBV_WC_WITH_IMM) != 0) {
            wc.flags |= RDMADEV_WC_WITH_IMM;
            wc.imm_data = ntohl(reader_.immediate());
            if (reader_.opcode() == IBV_WC_RECV_RDMA_WITH_IMM) {
                wc.opcode = RDMADEV_WC_RECV_RDMA_WITH_IMM;
            }
        } else if ((flags & qp.invalidate_flag()) != 0) {
            wc.flags |= RDMADEV_WC_WITH_INV;
            wc.invalidated_rkey = reader_.immediate();
            worker_.note_key_change(wc.invalidated_rkey, nullptr);
        }
    }

    [[gnu::always_inline]] void take_shared(Slot &slot) noexcept
    {
        const uint32_t number = reader_.qp_num();
        if (sharer_ == nullptr || sharer_->num() != number) {
            const auto found = worker_.qps().find(number);
            sharer_ = found != worker_.qps().end() ? found->second : nullptr;
        }
        if (sharer_ == nullptr) [[unlikely]] {
            rte_pktmbuf_free(std::exchange(slot.mbuf, nullptr));
        } else if (reader_.status() == IBV_WC_SUCCESS) {
            *out_ = {.wr_id = slot.wr_id, .qp = sharer_, .qp_num = number};
            receive(slot, *sharer_);
            ++out_;
        } else {
            *out_++ = sharer_->failure(slot.wr_id, std::exchange(slot.mbuf, nullptr), status(),
                                       RDMADEV_WC_RECV);
            sharer_->enter_error();
        }
        slot.shared->free(slot);
    }

    [[nodiscard, gnu::always_inline]] rdmadev_wc_status status() const noexcept
    {
        return reader_.status() == IBV_WC_SUCCESS
                   ? RDMADEV_WC_SUCCESS
                   : failed_status(reader_.status(), reader_.vendor_error());
    }

    Reader reader_;
    Worker &worker_;
    rdmadev_wc *out_;
    soft::SpentMbufs &spent_;
    QueuePair *sharer_ = nullptr;
};

template <class Reader>
[[gnu::noinline]] rdmadev_wc *read(Worker &worker, ibv_cq *cq, rdmadev_wc *out,
                                   const rdmadev_wc *end) noexcept
{
    soft::SpentMbufs spent;
    return Reading<Reader>{worker, out, spent}.read(cq, end);
}

} // namespace

rdmadev_wc *CompletionQueue::take_fresh(rdmadev_wc *out, const rdmadev_wc *end) noexcept
{
    // Flushes first too, or a busy QP could keep them waiting for ever.
    if (!flushing_.empty()) [[unlikely]] {
        out = take_flushed(out, end);
    }
    auto &owner = static_cast<Worker &>(worker());
    for (auto each = hardware_.begin(); each != hardware_.end() && out != end; ++each) {
        out = each->extended() ? read<ExtendedReader>(owner, each->get(), out, end)
                               : read<ClassicReader>(owner, each->get(), out, end);
    }
    if (out == end && hardware_.size() > 1) { // They take turns at being first.
        hardware_.splice(hardware_.end(), hardware_, hardware_.begin());
    }
    return flushing_.empty() ? out : take_flushed(out, end);
}

uint32_t CompletionQueue::poll(std::span<rdmadev_wc> completions) noexcept
{
    polled_ = true;
    rdmadev_wc *out = completions.data();
    const rdmadev_wc *const end = out + completions.size();
    if (!backlog_.empty()) {
        out = take_backlog(out, end);
    }
    return static_cast<uint32_t>(take_fresh(out, end) - completions.data());
}

} // namespace rdmadev::verbs
