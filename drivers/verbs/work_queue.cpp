// SPDX-License-Identifier: BSD-3-Clause
#include "work_queue.hpp"

#include "memory.hpp"
#include "nic_qp.hpp"
#include "nic_srq.hpp"

namespace rdmadev::verbs {

WorkQueue::WorkQueue(QueuePair &qp, Kind kind, CompletionQueue &cq, uint32_t depth,
                     SharedQueue *srq)
    : slots_(depth + 1, Slot{.outcome = {RDMADEV_WC_RECV}, .queue = this}), depth_(depth),
      kind_(kind), qp_(qp), cq_(cq),
      // With one to spare: siw completes a faulty send twice, first as flushed.
      reservation_(cq, srq != nullptr ? srq->attr().max_wr : depth + (sends() ? 1 : 0), srq)
{
    if (sends() && qp.owner().nic().quirks().overtakes_reads) {
        marks_.resize(depth);
        detour_ = true;
    }
}

rte_mbuf *WorkQueue::abandon(Slot &slot) const noexcept
{
    if (slot.outcome.opcode == RDMADEV_WC_BIND_MW) {
        qp_.owner().note_failed_bind(slot.outcome.length, slot.region);
        slot.mbuf = nullptr;
    }
    return std::exchange(slot.mbuf, nullptr);
}

void WorkQueue::hold(uint32_t count) noexcept
{
    push(count);
    held_ += count;
    offer_flush();
}

void WorkQueue::unfill(uint32_t skip, uint32_t count) noexcept
{
    for (uint32_t index = skip; index < skip + count; ++index) {
        abandon(*after(head_, index));
    }
}

void WorkQueue::note_hidden(uint32_t count) noexcept
{
    hidden_ += count;
    cq_.expect_hidden(count);
}

void WorkQueue::offer_flush() noexcept
{
    if (can_flush()) {
        cq_.start_flushing(flushing_);
    }
}

void WorkQueue::pop(uint32_t count) noexcept
{
    tail_ = after(tail_, count);
    size_ -= count;
    if (stopped_) {
        offer_flush();
    }
}

void WorkQueue::change_key(Slot &slot) const noexcept
{
    qp_.owner().note_key_change(std::exchange(slot.outcome.length, 0),
                                slot.outcome.opcode == RDMADEV_WC_BIND_MW ? slot.region : nullptr,
                                qp_);
    slot.mbuf = nullptr;
}

void WorkQueue::succeed(uint32_t count) noexcept
{
    if (has_cargo_) {
        soft::SpentMbufs spent;
        Slot *slot = tail_;
        for (uint32_t left = count; left != 0; --left) {
            // One that is to be handed back is signalled, so there is none such here.
            unload(*slot, spent);
            slot = ++slot != end_ ? slot : slots_.data();
        }
        has_cargo_ = size_ != count;
    }
    pop(count);
}

bool WorkQueue::reach(uint64_t id, rdmadev_wc_status status) noexcept
{
    const ptrdiff_t ahead = &Slot::of(id) - tail_;
    const auto offset = static_cast<uint32_t>(ahead >= 0 ? ahead : ahead + depth_);
    const bool hidden = (id & Slot::kHidden) != 0;
    if (offset >= size_ - held_) [[unlikely]] {
        return false; // It was recalled, or a later one was flushed first.
    }
    if (hidden) {
        --hidden_;
        cq_.forget_hidden(1);
    }
    if (status != RDMADEV_WC_SUCCESS || failed_) [[unlikely]] {
        fail(offset, status);
        return false;
    }
    if (!marks_.empty()) {
        mark(offset, hidden ? Mark::done_and_hidden : Mark::done);
        offer_flush();
        return false;
    }
    succeed(hidden ? offset + 1 : offset);
    return !hidden;
}

void WorkQueue::mark(uint32_t offset, Mark mark) noexcept
{
    if (Mark &now = marks_[index_of(offset)]; now == Mark::none) {
        now = mark;
        ++marked_;
    }
}

std::optional<uint32_t> WorkQueue::first_done() const noexcept
{
    for (uint32_t offset = 0; marked_ != 0; ++offset) {
        if (marks_[index_of(offset)] != Mark::none) {
            return offset;
        }
        if (is_read(offset)) { // They are all signalled.
            break;
        }
    }
    return std::nullopt;
}

bool WorkQueue::deliver(uint32_t offset, rdmadev_wc &wc) noexcept
{
    const bool wanted = std::exchange(marks_[index_of(offset)], Mark::none) == Mark::done;
    --marked_;
    released_ -= std::min(released_, offset + 1);
    succeed(wanted ? offset : offset + 1);
    if (wanted) {
        soft::SpentMbufs spent;
        wc = qp_.blank();
        wc.wr_id = tail_->wr_id;
        wc.mbuf = unload(*tail_, spent);
        wc.opcode = tail_->outcome.opcode;
        wc.byte_len = tail_->outcome.length;
        pop(1);
    }
    return wanted;
}

void WorkQueue::forget_marks() noexcept
{
    if (std::exchange(marked_, 0) != 0) {
        std::ranges::fill(marks_, Mark::none);
    }
}

void WorkQueue::fail(uint32_t offset, rdmadev_wc_status status) noexcept
{
    if (!failed_) {
        // What it skips has succeeded unsignalled, unless that is a request that never does.
        if (marks_.empty() && sends()) {
            succeed(std::exchange(offset, 0));
        } else if (sends()) {
            uint32_t before = offset;
            while (before != 0 && is_read(before - 1)) {
                --before;
            }
            if (before != 0) {
                mark(before - 1, Mark::done_and_hidden);
            }
        }
        failed_ = true;
        next_status_ = status;
        qp_.on_failed_completion(*this);
    } else if (offset == 0 && released_ != 0 && status != RDMADEV_WC_SUCCESS &&
               next_status_ == RDMADEV_WC_WR_FLUSH_ERR) {
        next_status_ = status;
    }
    released_ = std::max(released_, offset + 1);
    offer_flush();
}

rdmadev_wc *WorkQueue::flush(rdmadev_wc *out, const rdmadev_wc *end) noexcept
{
    while (out != end && can_flush()) {
        if (const auto done = first_done()) {
            out += deliver(*done, *out) ? 1 : 0;
            continue;
        }
        forget_marks();
        const rdmadev_wc_status status = std::exchange(next_status_, RDMADEV_WC_WR_FLUSH_ERR);
        const bool doomed = !failed_ && status != RDMADEV_WC_WR_FLUSH_ERR;
        Slot &slot = *tail_;
        *out++ = qp_.failure(slot.wr_id, abandon(slot), status, slot.outcome.opcode);
        --(released_ != 0 ? released_ : held_);
        pop(1);
        if (doomed) {
            qp_.on_local_failure();
        }
    }
    if (!can_flush()) {
        flushing_.unlink();
    }
    if (empty()) {
        cq_.forget_hidden(std::exchange(hidden_, 0));
    }
    return out;
}

void WorkQueue::pause(bool paused) noexcept
{
    paused_ = paused;
    offer_flush();
}

void WorkQueue::stop_for_good() noexcept
{
    stop();
    if (paused_ && !failed_) {
        next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
    }
    pause(false);
}

void WorkQueue::doom(rdmadev_wc_status status) noexcept
{
    stop();
    next_status_ = status;
}

void WorkQueue::recall() noexcept
{
    if (!failed_ && with_provider() != 0) {
        next_status_ = RDMADEV_WC_WR_FLUSH_ERR; // A doomed request's turn has not come.
    }
    forget_marks();
    held_ = size_;
    released_ = 0;
    offer_flush();
}

void WorkQueue::restart() noexcept
{
    stopped_ = paused_ = failed_ = has_cargo_ = false;
    detour_ = !marks_.empty();
    forget_marks();
    for (; !empty(); pop(1)) {
        rte_pktmbuf_free(abandon(*tail_));
    }
    held_ = released_ = 0;
    next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
    cq_.forget_hidden(std::exchange(hidden_, 0));
    flushing_.unlink();
}

} // namespace rdmadev::verbs
