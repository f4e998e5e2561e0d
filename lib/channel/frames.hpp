// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "copy.hpp"
#include "wire.hpp"

#include <rdmadev.hpp>

#include <rte_common.h>

#include <utility>
#include <vector>

namespace rdmadev::channel {

using plumbing::copy_bytes;

/// The most buffers that a frame is sent from.
inline constexpr uint32_t kMaxPieces = 6;

/// A registered buffer, with what is known of its contents.
struct alignas(RTE_CACHE_LINE_SIZE) Frame {
    [[nodiscard]] rdmadev_sge piece(const std::byte *from, const std::byte *to) const noexcept
    {
        return {reinterpret_cast<uintptr_t>(from), static_cast<uint32_t>(to - from), lkey};
    }

    Frame *next;
    uint32_t lkey;

    // Once it has arrived.
    uint16_t data_size;
    uint16_t lengths;
    bool starved;

    // While it is being sent.
    uint8_t held_count;
    uint64_t sequence;
    uint64_t messages; ///< All of the channel's that are whole once it has arrived.
    std::array<rdmadev_sge, kMaxPieces> pieces;
    /// Those that end in it, and that it or earlier frames are sent from.
    std::array<rte_mbuf *, kMaxPieces> held;

    alignas(RTE_CACHE_LINE_SIZE) std::array<std::byte, kFrameSize> bytes;
};

class FrameQueue {
public:
    [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }
    [[nodiscard]] Frame &front() const noexcept { return *first_; }

    void push(Frame &frame) noexcept
    {
        frame.next = nullptr;
        (empty() ? first_ : last_->next) = &frame;
        last_ = &frame;
    }
    Frame &pop() noexcept { return *std::exchange(first_, first_->next); }

private:
    Frame *first_ = nullptr;
    Frame *last_ = nullptr;
};

/// A hub's frames. It grows as they are needed, and hands out the one that was used last.
class FrameStore {
public:
    explicit FrameStore(rdmadev_pd *pd) : pd_(pd) { grow(); }

    /// Null if no more memory can be had, and then rdmadev_last_error() says why.
    Frame *take() noexcept
    {
        return free_ != nullptr || try_to_grow() ? std::exchange(free_, free_->next) : nullptr;
    }
    void give(Frame &frame) noexcept { frame.next = std::exchange(free_, &frame); }
    void give_all(FrameQueue &frames) noexcept
    {
        while (!frames.empty()) {
            give(frames.pop());
        }
    }

private:
    struct Slab {
        std::vector<Frame> frames;
        Mr region;
    };

    void grow();
    [[gnu::cold]] bool try_to_grow() noexcept;

    rdmadev_pd *pd_;
    Frame *free_ = nullptr;
    size_t size_ = 0;
    uint64_t next_try_ = 0; ///< After a failure, in cycles.
    std::vector<Slab> slabs_;
};

} // namespace rdmadev::channel
