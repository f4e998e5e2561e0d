// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "completer.hpp"
#include "memory_access.hpp"
#include "request.hpp"

namespace rdmadev::soft {

/// The receives of a QP or of an SRQ. The engine does not read ahead here: it learns of them from a
/// count.
class RecvQueue {
    union Unit;

public:
    /// What arrived.
    struct Message {
        uint32_t length;
        uint32_t immediate;
        uint16_t opcode; ///< An rdmadev_wc_opcode.
        uint16_t flags;  ///< Those of rdmadev_wc_flags.
        uint32_t src_qp;
    };

    struct Size {
        uint32_t depth;
        uint32_t max_sge;
    };
    static size_t room_for(Size size) noexcept;

    RecvQueue(Size size, Arena &arena);

    /// For the owner. @p scratch has max_sge entries.
    uint32_t post(const core::Pd &pd, std::span<const rdmadev_recv_wr> requests,
                  std::span<rdmadev_sge> scratch) noexcept;
    /// For the owner: whether every request has left the queue.
    [[nodiscard]] bool empty() const noexcept
    {
        return posted_.load(std::memory_order_relaxed) == retired_.load(std::memory_order_acquire);
    }

    // The engine's side.

    /// Whether there is an unfinished receive.
    bool available() noexcept
    {
        if (finished_ == known_posted_) {
            known_posted_ = posted_.load(std::memory_order_acquire);
        }
        return finished_ != known_posted_;
    }

    /// How many there are.
    [[nodiscard]] uint32_t count_available() noexcept
    {
        known_posted_ = posted_.load(std::memory_order_acquire);
        return known_posted_ - finished_;
    }

    /// For a queue that the engine fills from an SRQ's.
    [[nodiscard]] bool full() const noexcept
    {
        return known_posted_ - retired_.load(std::memory_order_relaxed) > slots_.mask;
    }
    /// Takes over the oldest of @p shared, which has one available and the same max_sge.
    void take_from(RecvQueue &shared) noexcept;

    /// The oldest unfinished receive, while one packet is worked on.
    class Receive {
    public:
        [[nodiscard]] uint32_t capacity() const noexcept { return units_[1].segment.length; }

        [[gnu::always_inline]] Fault place(const MemoryAccess &memory, uint32_t offset,
                                           const std::byte *from, uint32_t size,
                                           LastRegion &last) const noexcept
        {
            if (offset + size > capacity()) [[unlikely]] {
                return Fault::receive_too_small;
            }
            const auto segment_at =
                [units = units_ + queue_.slots_.first_segment](size_t number) -> const Segment & {
                return units[number].segment;
            };
            return memory.scatter(segment_at, queue_.cursor_, offset, from, size, last)
                       ? Fault::none
                       : Fault::receive_key;
        }

        [[gnu::always_inline]] void finish(const Message &message) const noexcept
        {
            // In two words, from which its completion can be read at once. They are put together
            // here, since g++ would do that in memory.
            static_assert(std::endian::native == std::endian::little);
            auto *const to = reinterpret_cast<std::byte *>(&units_[1]);
            store(to, message.length | uint64_t{message.immediate} << 32U);
            store(to + sizeof(uint64_t), message.opcode | uint64_t{message.flags} << 16U |
                                             uint64_t{message.src_qp} << 32U);
            ++queue_.finished_;
        }

    private:
        friend RecvQueue;
        explicit Receive(RecvQueue &queue) noexcept
            : queue_(queue), units_(queue.slots_[queue.finished_])
        {}

        RecvQueue &queue_;
        Unit *units_;
    };

    /// There must be one available.
    Receive oldest() noexcept { return Receive{*this}; }

    /// Fails the oldest unfinished receive. Its QP is about to enter ERR.
    void fail(rdmadev_wc_status status) noexcept { next_status_ = status; }

    /// Completes what has finished and, if @p flush, all the rest.
    Delivery deliver(const Completer &to, bool flush) noexcept;
    [[nodiscard]] bool has_finished() const noexcept
    {
        return finished_ != retired_.load(std::memory_order_relaxed);
    }

    /// Empties it without completions. Only while the owner waits.
    void reset() noexcept;

private:
    /// A slot is a cookie, its capacity in the length of a segment, and max_sge segments. A lone
    /// segment is its own capacity. The message takes the capacity's place when it has arrived.
    union alignas(16) Unit {
        struct {
            uint64_t wr_id;
            rte_mbuf *mbuf;
        } cookie;
        Segment segment;
        Message message;
    };
    /// More than any message, and small enough that adding to it cannot wrap.
    static constexpr uint64_t kMaxCapacity = 1U << 31U;

    /// A view of the slots. Loops work on a copy, which stays in registers.
    struct Slots {
        Unit *units;
        uint32_t mask;
        uint16_t stride;
        uint16_t first_segment;
        Unit *operator[](uint32_t count) const noexcept
        {
            return &units[size_t{count & mask} * stride];
        }
    };

    static Slots shape_of(Size size) noexcept;
    template <size_t Extent>
    static void write(Slots slots, uint32_t count, const rdmadev_recv_wr &wr,
                      std::span<const rdmadev_sge, Extent> buffers) noexcept;

    // Each side has one cache line, with its own view of the slots.

    /// Release: the slots before it are written.
    alignas(kCacheLine) std::atomic<uint32_t> posted_{0};
    uint32_t posted_limit_ = 0;
    uint32_t depth_;
    Slots owner_slots_;

    alignas(kCacheLine) Slots slots_;
    /// Release: the owner may write over the slots before it.
    std::atomic<uint32_t> retired_{0};
    uint32_t finished_ = 0;
    uint32_t known_posted_ = 0;
    SegmentCursor cursor_;
    rdmadev_wc_status next_status_ = RDMADEV_WC_WR_FLUSH_ERR;
};

} // namespace rdmadev::soft
