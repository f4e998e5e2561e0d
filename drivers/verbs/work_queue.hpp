// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "mbufs.hpp"
#include "nic_cq.hpp"
#include "slot.hpp"

#include <optional>

namespace rdmadev::verbs {

/// The requests of a send or a receive queue, from posting until their completions are read.
///
///     tail                                         head
///      │ released │ with the provider │    held     │  free
///
/// After a failure, the provider's completions only say how far it has let go, and the queue makes
/// the application's by itself: the first with the cause, the rest as flushed. So does it for held
/// requests, which came after the queue had stopped and were never given to the provider.
///
/// Where SENDs and WRITEs overtake READs, it makes those of successes too, to put them in order. A
/// fence would be simpler, but two ends that both wait at one answer no READs.
class WorkQueue {
public:
    enum class Kind : uint8_t { send, receive };

    /// With an SRQ, a receive queue has a depth of 0 and only the reservation.
    WorkQueue(QueuePair &qp, Kind kind, CompletionQueue &cq, uint32_t depth, SharedQueue *srq);
    WorkQueue(const WorkQueue &) = delete;
    WorkQueue &operator=(const WorkQueue &) = delete;
    ~WorkQueue() { flushing_.unlink(); }

    [[nodiscard]] QueuePair &qp() const noexcept { return qp_; }
    [[nodiscard]] CompletionQueue &cq() const noexcept { return cq_; }
    [[nodiscard]] ibv_cq *provider_cq() const noexcept { return reservation_.get(); }
    [[nodiscard]] bool sends() const noexcept { return kind_ == Kind::send; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
    [[nodiscard]] uint32_t room() const noexcept { return depth_ - size_; }
    [[nodiscard]] uint32_t with_provider() const noexcept { return size_ - held_ - released_; }
    [[nodiscard]] bool stopped() const noexcept { return stopped_; }

    // Posting: fill slots from the head on, and push them.

    [[nodiscard]] Slot *head() const noexcept { return head_; }
    /// How many slots there are from this one to the end of the ring.
    [[nodiscard]] size_t before_end(const Slot *slot) const noexcept
    {
        return static_cast<size_t>(end_ - slot);
    }
    [[nodiscard]] size_t room_in_a_row() const noexcept
    {
        return std::min<size_t>(room(), before_end(head_));
    }
    /// @p count is at most a lap.
    [[nodiscard]] Slot *after(Slot *slot, size_t count) const noexcept
    {
        return count < before_end(slot) ? slot + count : slot - (depth_ - count);
    }
    void push(size_t count) noexcept
    {
        size_ += static_cast<uint32_t>(count);
        const uint64_t head = head_->id() + count * sizeof(Slot);
        head_ = &Slot::at(head < end_->id() ? head : head - depth_ * sizeof(Slot));
    }
    void hold(uint32_t count) noexcept;
    /// Empties slots that were filled and will not be pushed.
    void unfill(uint32_t skip, uint32_t count) noexcept;
    void note_cargo() noexcept { has_cargo_ = true; }
    void note_hidden(uint32_t count) noexcept;
    [[nodiscard]] bool expects_hidden() const noexcept { return hidden_ != 0; }

    // Completing.

    Backlog::Share &backlog_share() noexcept { return backlog_share_; }
    [[nodiscard]] uint32_t in_backlog() const noexcept { return backlog_share_.count; }

    /// The id that the next completion has if all is well and none is skipped.
    [[nodiscard]] uint64_t oldest_id() const noexcept { return detour_ ? 0 : tail_->id(); }
    /// Frees the slots from the oldest up to @p end, which is not past the end of the ring.
    void pop_to(Slot *end) noexcept
    {
        size_ -= static_cast<uint32_t>(end - tail_);
        tail_ = end != end_ ? end : slots_.data();
        if (stopped_) [[unlikely]] {
            offer_flush();
        }
    }
    /// Takes any completion of the provider's. If that is a success which the application asked
    /// for, frees the slots before it and returns true: the caller then empties its slot and pops
    /// it.
    bool reach(uint64_t id, rdmadev_wc_status status) noexcept;
    /// Empties the slot of a send that succeeded, and gives an mbuf that is to be handed back.
    [[gnu::always_inline]] rte_mbuf *unload(Slot &slot, soft::SpentMbufs &spent) const noexcept
    {
        if (slot.outcome.opcode <= RDMADEV_WC_RDMA_WRITE) [[likely]] {
            if (rte_mbuf *const mbuf = std::exchange(slot.mbuf, nullptr)) {
                spent.add(mbuf);
            }
            return nullptr;
        }
        if (slot.outcome.opcode > RDMADEV_WC_FETCH_ADD) {
            change_key(slot);
        }
        return std::exchange(slot.mbuf, nullptr);
    }
    /// Makes the completions that are its to make.
    rdmadev_wc *flush(rdmadev_wc *out, const rdmadev_wc *end) noexcept;

    // Stopping.

    void stop() noexcept { stopped_ = detour_ = true; }
    /// In SQD, a doomed request waits like any other.
    void pause(bool paused) noexcept;
    /// The QP is in ERR.
    void stop_for_good() noexcept;
    /// Stops, and has the next request fail so when its turn comes.
    void doom(rdmadev_wc_status status) noexcept;
    /// Takes back what is with the provider, which must be done with it.
    void recall() noexcept;
    /// Drops every request with its mbuf, and takes new ones. The provider must be done with them.
    void restart() noexcept;

private:
    enum class Mark : uint8_t { none, done, done_and_hidden };

    [[nodiscard]] bool can_flush() const noexcept
    {
        return released_ != 0 || (size_ != 0 && size_ == held_ && !paused_) || first_done();
    }
    [[nodiscard]] bool is_read(uint32_t offset) const noexcept
    {
        return after(tail_, offset)->outcome.opcode == RDMADEV_WC_RDMA_READ;
    }
    [[nodiscard]] size_t index_of(uint32_t offset) const noexcept
    {
        return static_cast<size_t>(after(tail_, offset) - slots_.data());
    }
    void mark(uint32_t offset, Mark mark) noexcept;
    /// The offset of the first marked request, unless a READ before it is under way.
    [[nodiscard]] std::optional<uint32_t> first_done() const noexcept;
    /// Frees the slots up to that one. Returns whether it wrote @p wc.
    bool deliver(uint32_t offset, rdmadev_wc &wc) noexcept;
    void forget_marks() noexcept;
    void pop(uint32_t count) noexcept;
    void change_key(Slot &slot) const noexcept;
    void offer_flush() noexcept;
    /// Empties the slot of a request that has not succeeded, and gives its mbuf.
    rte_mbuf *abandon(Slot &slot) const noexcept;
    void succeed(uint32_t count) noexcept;
    void fail(uint32_t offset, rdmadev_wc_status status) noexcept;

    /// With one to spare, so that the address after the last is no other queue's.
    std::vector<Slot> slots_;
    Slot *head_ = slots_.data();
    Slot *tail_ = head_;
    const Slot *end_ = &slots_.back();
    uint32_t depth_;

    uint32_t size_ = 0;
    uint32_t held_ = 0;
    uint32_t released_ = 0;
    uint32_t hidden_ = 0;
    rdmadev_wc_status next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
    Kind kind_;
    bool stopped_ = false;
    bool detour_ = false; ///< Every completion goes through reach().
    bool paused_ = false;
    bool failed_ = false;
    bool has_cargo_ = false; ///< It may have, since it was last empty.
    uint32_t marked_ = 0;
    Backlog::Share backlog_share_;
    std::vector<Mark> marks_; ///< One for each slot, where requests overtake.
    QueuePair &qp_;
    CompletionQueue &cq_;
    Reservation reservation_;
    plumbing::ListHook<WorkQueue> flushing_{this};
};

} // namespace rdmadev::verbs
