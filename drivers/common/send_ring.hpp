// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "bytes.hpp"
#include "fence.hpp"
#include "placed.hpp"

#include <rdmadev.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <span>

// Rule 1: a work request is published back to front.
//
// A send queue is a ring of 64-byte blocks, and a request takes one or more:
//
//              first word
//              v
//     gather   | control, header (32)          | segment 0     | segment 1     |
//              | segment 2     | segment 3     | segment 4     | segment 5     |
//     inline   | control, header (32)          | n | n bytes of data, to 28    |
//              | n | n bytes of data, up to 60                                 |
//
// The engine reads ahead without a doorbell, so at every moment *a block whose first word is valid
// is completely written*, whether or not its request's control word is valid yet. That holds for
// the kReadAhead blocks from the first unpublished request on, which are marked invalid before
// the request ahead of them is published. A first word is always stored last, with release.
namespace rdmadev::soft {

inline constexpr uint32_t kMaxInlineData = 1024;

/// A buffer of a request. Its length comes first, since it may be the first word of a block.
struct Segment {
    uint32_t length;
    uint32_t key;
    uint64_t address;
};

/// What a request says beside its buffers. Each opcode's use of a field is in post_send.cpp.
struct Header {
    uint32_t control; ///< Opcode, flags and the number of blocks.
    uint32_t length;  ///< Of all its buffers together.
    uint64_t wr_id;
    uint64_t remote_address;
    uint32_t remote_key;
    uint32_t immediate;
};

/// In place of the second segment, for an atomic or a bind.
struct Operands {
    uint64_t first;
    uint64_t second;
};

template <size_t Size> struct InlineChunk {
    uint32_t length;
    std::array<std::byte, Size> data;
};

union alignas(kCacheLine) Block {
    uint32_t first_word;
    struct {
        Header header;
        Segment segment;
        Operands operands;
    } head;
    struct {
        Header header;
        InlineChunk<28> chunk;
    } inline_head;
    std::array<Segment, 4> segments;
    InlineChunk<60> chunk;
};
static_assert(sizeof(Block) == 64);

/// The first word of a request.
class Control {
public:
    static constexpr uint32_t kInvalid = 0xffffffff;
    /// The flags are RDMADEV_SEND_*, with the chosen Fence in place of the one asked for, and:
    static constexpr uint32_t kHasMbuf = 1U << 5U;

    constexpr explicit Control(uint32_t word) noexcept : word_(word) {}
    constexpr Control(rdmadev_wr_opcode opcode, uint32_t flags, uint32_t blocks) noexcept
        : word_(opcode | flags << 8U | blocks << 16U)
    {}

    [[nodiscard]] constexpr uint32_t word() const noexcept { return word_; }
    [[nodiscard]] constexpr bool valid() const noexcept { return word_ != kInvalid; }
    [[nodiscard]] constexpr rdmadev_wr_opcode opcode() const noexcept
    {
        return static_cast<rdmadev_wr_opcode>(word_ & 0xffU);
    }
    [[nodiscard]] constexpr bool has(uint32_t any_flags) const noexcept
    {
        return (word_ & any_flags << 8U) != 0;
    }
    [[nodiscard]] constexpr bool has(Fence fence) const noexcept
    {
        return has(static_cast<uint32_t>(fence));
    }
    /// Whether it is valid, has this opcode and has no normal fence.
    [[nodiscard]] constexpr bool is_unfenced(rdmadev_wr_opcode opcode) const noexcept
    {
        return (word_ & (0xffU | static_cast<uint32_t>(Fence::normal) << 8U)) == opcode;
    }
    [[nodiscard]] constexpr bool is_one_block_without(uint32_t flags) const noexcept
    {
        return (word_ & (0xffff0000U | flags << 8U)) == 1U << 16U;
    }
    [[nodiscard]] constexpr uint32_t blocks() const noexcept { return word_ >> 16U; }

private:
    uint32_t word_;
};

/// A view of the blocks. A position has a block's index in its low bits and the lap above them. So
/// positions compare as counts do, modulo 2^32, and yet there may be any number of blocks.
class SendRing {
public:
    static constexpr uint32_t kReadAhead = 2;
    static constexpr uint32_t kFirstChunk = sizeof(Block::inline_head.chunk.data);
    static constexpr uint32_t kLaterChunk = sizeof(Block::chunk.data);

    static constexpr uint32_t blocks_for_segments(size_t count) noexcept
    {
        return static_cast<uint32_t>((kHeaderSlots + count + 3) / 4);
    }
    static constexpr uint32_t blocks_for_inline(uint32_t length) noexcept
    {
        return length <= kFirstChunk ? 1
                                     : 1 + (length - kFirstChunk + kLaterChunk - 1) / kLaterChunk;
    }
    static constexpr uint32_t inline_room(uint32_t blocks) noexcept
    {
        return kFirstChunk + (blocks - 1) * kLaterChunk;
    }

    explicit SendRing(std::span<Block> blocks) noexcept
        : blocks_(blocks.data()), size_(static_cast<uint32_t>(blocks.size())),
          mask_(std::bit_ceil(size_) - 1)
    {}

    /// @p blocks is at most a lap.
    [[nodiscard, gnu::always_inline]] uint32_t after(uint32_t position,
                                                     uint32_t blocks) const noexcept
    {
        if (index(position) + blocks >= size_) [[unlikely]] {
            keep_as_branch();
            position += mask_ + 1 - size_;
        }
        return position + blocks;
    }

    [[nodiscard]] uint32_t index(uint32_t position) const noexcept { return position & mask_; }
    Block &operator[](uint32_t position) const noexcept { return blocks_[index(position)]; }

    /// Moves @p position over up to @p limit published requests of one block each, while @p test
    /// holds for their control words and lengths, and says over how many. It stops at @p end, and
    /// at the end of a lap.
    [[gnu::always_inline]] uint32_t skip(uint32_t &position, uint32_t end, uint32_t limit,
                                         auto test) const noexcept
    {
        const Block *const first = &(*this)[position];
        const Block *const last =
            first + std::min({end - position, size_ - index(position), limit});
        const Block *block = first;
        while (block != last &&
               test(Control{block->head.header.control}, block->head.header.length)) {
            ++block;
        }
        const auto count = static_cast<uint32_t>(block - first);
        position = after(position, count);
        return count;
    }

    /// Acquire: if it is valid, the whole request can be read.
    [[nodiscard]] Control control(uint32_t position) const noexcept
    {
        return Control{
            std::atomic_ref{(*this)[position].first_word}.load(std::memory_order_acquire)};
    }

    [[nodiscard]] Segment &segment(uint32_t request, size_t number) const noexcept
    {
        const auto slot = static_cast<uint32_t>(kHeaderSlots + number);
        return (*this)[slot < 4 ? request : after(request, slot / 4)].segments[slot % 4];
    }

private:
    static constexpr size_t kHeaderSlots = sizeof(Header) / sizeof(Segment);

    Block *blocks_;
    uint32_t size_;
    uint32_t mask_;
};

struct Unobserved {
    void operator()() const noexcept {}
};

/// Writes requests at the free end of a ring. The caller has made sure that they fit, with
/// kReadAhead blocks to spare. @p Observer is called between the stores, to play a prefetcher.
template <class Observer = Unobserved> class SendRingWriter {
public:
    SendRingWriter(SendRing ring, uint32_t position, Observer observer = {}) noexcept
        : ring_(ring), position_(position), observe_(observer)
    {}

    [[nodiscard]] uint32_t position() const noexcept { return position_; }
    [[nodiscard]] uint32_t index() const noexcept { return ring_.index(position_); }

    /// Prepares a ring in which nothing is posted.
    void start() noexcept { invalidate(0, SendRing::kReadAhead); }

    /// For a request with at most one buffer, before its write_gather().
    void write_operands(const Operands &operands) noexcept
    {
        ring_[position_].head.operands = operands;
        observe_();
    }

    template <size_t Extent>
    [[gnu::always_inline]] void write_gather(rdmadev_wr_opcode opcode, uint32_t flags,
                                             const Header &header,
                                             std::span<const rdmadev_sge, Extent> buffers) noexcept
    {
        const uint32_t blocks = SendRing::blocks_for_segments(buffers.size());
        write_header(header);
        invalidate(SendRing::kReadAhead, blocks);
        for (size_t number = buffers.size(); number-- > 0;) {
            const rdmadev_sge buffer = buffers[number];
            Segment &segment = ring_.segment(position_, number);
            segment.key = buffer.lkey;
            segment.address = buffer.addr;
            observe_();
            publish(segment.length, buffer.length);
        }
        finish(opcode, flags, blocks);
    }

    template <size_t Extent>
    [[gnu::always_inline]] void write_inline(rdmadev_wr_opcode opcode, uint32_t flags,
                                             const Header &header,
                                             std::span<const rdmadev_sge, Extent> buffers) noexcept
    {
        write_header(header);
        if (header.length <= SendRing::kFirstChunk) [[likely]] {
            invalidate(SendRing::kReadAhead, 1);
            auto &chunk = ring_[position_].inline_head.chunk;
            std::byte *to = chunk.data.data();
            for (const rdmadev_sge &buffer : buffers) {
                const uint32_t length = Extent == 1 ? header.length : buffer.length;
                copy_bytes(to, source(buffer), length);
                to += length;
            }
            chunk.length = header.length;
            finish(opcode, flags, 1);
        } else {
            const uint32_t blocks = SendRing::blocks_for_inline(header.length);
            invalidate(SendRing::kReadAhead, blocks);
            write_chunks(*this, buffers);
            finish(opcode, flags, blocks);
        }
    }

private:
    static const std::byte *source(const rdmadev_sge &buffer) noexcept
    {
        return reinterpret_cast<const std::byte *>(
            buffer.addr); // NOLINT(performance-no-int-to-ptr)
    }

    [[gnu::always_inline]] void publish(uint32_t &word, uint32_t value) noexcept
    {
        std::atomic_ref{word}.store(value, std::memory_order_release);
        observe_();
    }

    /// Relaxed: the engine looks at these only after it has acquired a later control word.
    [[gnu::always_inline]] void invalidate(uint32_t ahead, uint32_t count) noexcept
    {
        for (uint32_t i = 0; i < count; ++i) {
            std::atomic_ref{ring_[ring_.after(position_, ahead + i)].first_word}.store(
                Control::kInvalid, std::memory_order_relaxed);
            observe_();
        }
    }

    /// Takes a copy, so that the caller's writer can stay in registers.
    [[gnu::noinline]] static void write_chunks(SendRingWriter writer,
                                               std::span<const rdmadev_sge> buffers) noexcept
    {
        uint32_t position = writer.position_;
        auto &first = writer.ring_[position].inline_head.chunk;
        uint32_t *length = &first.length;
        std::span<std::byte> data = first.data;
        uint32_t filled = 0;
        for (const rdmadev_sge &buffer : buffers) {
            for (uint32_t done = 0; done < buffer.length;) {
                if (filled == data.size()) {
                    writer.publish(*length, filled);
                    position = writer.ring_.after(position, 1);
                    auto &next = writer.ring_[position].chunk;
                    length = &next.length;
                    data = next.data;
                    filled = 0;
                }
                const uint32_t size =
                    std::min(buffer.length - done, static_cast<uint32_t>(data.size()) - filled);
                copy_bytes(&data[filled], source(buffer) + done, size);
                writer.observe_();
                filled += size;
                done += size;
            }
        }
        writer.publish(*length, filled);
    }

    /// All but the control word. Writing this early leaves few values to keep in registers.
    [[gnu::always_inline]] void write_header(const Header &header) noexcept
    {
        Header &slot = ring_[position_].head.header;
        slot.length = header.length;
        slot.wr_id = header.wr_id;
        slot.remote_address = header.remote_address;
        slot.remote_key = header.remote_key;
        slot.immediate = header.immediate;
        observe_();
    }

    [[gnu::always_inline]] void finish(rdmadev_wr_opcode opcode, uint32_t flags,
                                       uint32_t blocks) noexcept
    {
        publish(ring_[position_].head.header.control, Control{opcode, flags, blocks}.word());
        position_ = ring_.after(position_, blocks);
    }

    SendRing ring_;
    uint32_t position_;
    [[no_unique_address]] Observer observe_;
};

/// A published request, as the engine reads it.
struct Request {
    SendRing ring;
    uint32_t position;
    const Block *first;
    Control control;

    Request(SendRing of, uint32_t at) noexcept
        : ring(of), position(at), first(&of[at]), control(of.control(at))
    {}

    [[nodiscard]] rdmadev_wr_opcode opcode() const noexcept { return control.opcode(); }
    [[nodiscard]] const Header &header() const noexcept { return first->head.header; }
    [[nodiscard]] const Operands &operands() const noexcept { return first->head.operands; }
    [[nodiscard]] const Segment &segment(size_t number) const noexcept
    {
        return ring.segment(position, number);
    }
    /// Gives a segment by its number.
    [[nodiscard]] auto segments() const noexcept
    {
        return [of = ring, at = position, head = first](size_t number) -> const Segment & {
            return number == 0 ? head->head.segment : of.segment(at, number);
        };
    }
    /// The position of the next request.
    [[nodiscard]] uint32_t end() const noexcept
    {
        if (control.blocks() == 1) [[likely]] {
            return ring.after(position, 1);
        }
        keep_as_branch();
        return ring.after(position, control.blocks());
    }

    /// It is not valid unless it has been published.
    [[nodiscard]] Request next() const noexcept { return {ring, end()}; }

    /// Copies inline data out. It may write up to kFirstChunk bytes whatever @p size is.
    [[gnu::always_inline]] void read_inline(uint32_t offset, std::byte *to,
                                            uint32_t size) const noexcept
    {
        if (offset == 0) [[likely]] {
            std::memcpy(to, first->inline_head.chunk.data.data(), SendRing::kFirstChunk);
            if (size <= SendRing::kFirstChunk) [[likely]] {
                return;
            }
        }
        read_later_chunks(ring, position, offset, to, size);
    }

    /// Copies all its @p size bytes out as copy_bytes() does, to where somebody may be watching.
    [[gnu::always_inline]] void copy_inline(std::byte *to, uint32_t size) const noexcept
    {
        if (size <= SendRing::kFirstChunk) [[likely]] {
            copy_bytes(to, first->inline_head.chunk.data.data(), size);
        } else {
            std::array<std::byte, kMaxInlineData> whole; // NOLINT(*-member-init)
            read_inline(0, whole.data(), size);
            copy_bytes(to, whole.data(), size);
        }
    }

private:
    /// No packet or other unit of transfer is as short as the first chunk, so none starts in it.
    [[gnu::noinline]] static void read_later_chunks(SendRing ring, uint32_t position,
                                                    uint32_t offset, std::byte *to,
                                                    uint32_t size) noexcept
    {
        for (uint32_t done = offset == 0 ? SendRing::kFirstChunk : 0; done < size;) {
            const uint32_t later = offset + done - SendRing::kFirstChunk;
            const auto &chunk = ring[ring.after(position, 1 + later / SendRing::kLaterChunk)].chunk;
            const uint32_t within = later % SendRing::kLaterChunk;
            const uint32_t part = std::min(size - done, chunk.length - within);
            copy_bytes(to + done, &chunk.data[within], part);
            done += part;
        }
    }
};

} // namespace rdmadev::soft
