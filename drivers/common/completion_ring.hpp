// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "placed.hpp"

#include <rdmadev.h>

#include <atomic>
#include <memory_resource>
#include <span>
#include <vector>

namespace rdmadev::soft {

/// The completions on their way from the engine to the owner.
///
/// Rule 3: the engine's only view of free room is the doorbell record, in which the owner publishes
/// the low 24 bits of its consumer index, big-endian. Whatever moves that index publishes it: a
/// poll, a clean, and a resize, whose marker takes an index of its own.
///
///     old ring   | c | . | . | marker |           the owner moves each unread entry up by one,
///     new ring       | c | . |   .    | p | ...   over the marker, while the engine goes on at p
class CompletionRing {
public:
    static constexpr uint32_t kMaxSize = (1U << 22U) - 1;

    struct alignas(kCacheLine) Entry {
        rdmadev_wc completion;
        bool is_marker;
        /// Its index plus one. Stored last, with release.
        uint32_t stamp;
    };
    using Entries = std::pmr::vector<Entry>;

    CompletionRing(uint32_t size, std::pmr::memory_resource &memory, uint32_t first_index = 0);

    // The owner's side.

    uint32_t poll(std::span<rdmadev_wc> completions) noexcept;
    [[nodiscard]] bool empty() const noexcept { return !written(consumer_index_); }
    [[nodiscard]] bool holds(const rdmadev_qp *qp) const noexcept;
    /// Removes a stopped QP's completions and frees their mbufs. The rest keep their order.
    void clean(const rdmadev_qp *qp) noexcept;
    [[nodiscard]] uint32_t size() const noexcept { return size_; }

    /// Calls on_engine(action) to have the engine switch rings. Fails if more than @p size
    /// completions are unread at that moment.
    template <class OnEngine> void resize(uint32_t size, OnEngine on_engine)
    {
        Entries next = make_entries(size, *entries_.get_allocator().resource());
        on_engine([&] { switch_to(next, size); });
        move_to(std::move(next), size);
    }

    // The engine's side.

    [[nodiscard]] uint32_t unread() const noexcept;
    [[nodiscard]] uint32_t engine_size() const noexcept { return engine_.size; }

    /// Adds completions, keeping its place in registers. One at a time may live.
    class Writer {
    public:
        explicit Writer(CompletionRing &ring) noexcept
            : ring_(ring), entries_(ring.engine_.entries), mask_(ring.engine_.mask),
              index_(ring.engine_.index), limit_(ring.engine_.limit)
        {}
        Writer(const Writer &) = delete;
        Writer &operator=(const Writer &) = delete;
        ~Writer() { ring_.engine_.index = index_; }

        /// The place for the next completion, or null if the ring is full.
        [[gnu::always_inline]] rdmadev_wc *claim() noexcept
        {
            if (index_ == limit_) [[unlikely]] {
                ring_.engine_.index = index_;
                limit_ = ring_.find_room();
                if (index_ == limit_) {
                    return nullptr;
                }
            }
            return &entries_[index_ & mask_].completion;
        }

        /// Hands over the completion that was claimed.
        [[gnu::always_inline]] void commit() noexcept
        {
            Entry &entry = entries_[index_ & mask_];
            std::atomic_ref{entry.stamp}.store(++index_, std::memory_order_release);
        }

    private:
        CompletionRing &ring_;
        Entry *entries_;
        uint32_t mask_;
        uint32_t index_;
        uint32_t limit_;
    };

private:
    static Entries make_entries(uint32_t size, std::pmr::memory_resource &memory);

    [[nodiscard]] Entry &entry(uint32_t index) const noexcept
    {
        return entries_[index & (entries_.size() - 1)];
    }
    [[nodiscard]] bool written(uint32_t index) const noexcept;
    void publish_consumer_index() noexcept;
    void move_to(Entries next, uint32_t size) noexcept;

    /// Reads the doorbell record, and gives the new limit.
    uint32_t find_room() noexcept;
    void switch_to(Entries &next, uint32_t size);

    mutable Entries entries_; // atomic_ref reads through no const reference.
    uint32_t size_;
    uint32_t consumer_index_;

    alignas(kCacheLine) std::atomic<uint32_t> doorbell_record_{0};

    struct alignas(kCacheLine) {
        Entry *entries;
        uint32_t mask;
        uint32_t size;
        uint32_t index;
        uint32_t limit; ///< There was room up to here when the record was last read.
    } engine_;
};

} // namespace rdmadev::soft
