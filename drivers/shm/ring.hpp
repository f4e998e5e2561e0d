// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "bytes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <utility>

// Bytes on their way from one process to another, in batches that start on a cache line:
//
//     | stamp | size | stride | record | record | ...      | stamp | size | stride | record |
//
// A stamp is the batch's position plus a random salt, and is stored last. So the reader needs one
// line to learn of a short message and to read it, and nothing has to be wiped: the odds that old
// bytes pass for a stamp are 2^-64. The reader trusts nothing that it loads, and loads it once.
namespace rdmadev::shm {

/// Neighbouring lines are prefetched in pairs.
inline constexpr size_t kApart = 128;

struct alignas(kApart) Ring {
    static constexpr uint32_t kSize = 256U << 10U;
    static constexpr uint32_t kLine = 64;
    /// A batch of this size always fits once the reader has caught up.
    static constexpr uint32_t kAssuredRoom = 4352;

    /// Short enough for the reader to copy one out while the writer copies the next one in.
    static constexpr uint32_t kUsualBatch = 8U << 10U;
    static constexpr uint32_t kLongestPayload = 16U << 10U;

    struct Header {
        uint64_t stamp;
        uint32_t size;   ///< Of the records.
        uint32_t stride; ///< To the next batch, which may be at the start of the next lap.
    };

    static constexpr uint32_t offset_of(uint64_t position) noexcept { return position % kSize; }
    static constexpr uint32_t padded(uint32_t size) noexcept { return (size + 7) & ~7U; }

    /// What lies before a payload. A long one starts on a line, as its buffer probably does.
    static uint32_t gap_at(const std::byte *headers_end, uint32_t size) noexcept
    {
        constexpr uint32_t kShortestAligned = 1024;
        return size < kShortestAligned ? 0 : -reinterpret_cast<uintptr_t>(headers_end) % kLine;
    }

    std::array<std::byte, kSize> bytes;
};

class RingWriter {
public:
    RingWriter() = default;
    RingWriter(Ring &ring, uint64_t salt) noexcept : base_(ring.bytes.data()), salt_(salt) {}

    /// Takes the reader's word, unless it cannot be true. Returns whether that is news.
    bool note_read(uint64_t position) noexcept
    {
        const bool advances = read_ < position && position <= tail_;
        read_ = advances ? position : read_;
        return advances;
    }

    [[nodiscard]] bool is_unused() const noexcept { return tail_ == 0; }

    /// How many bytes of records a batch can have.
    [[nodiscard]] uint32_t room() const noexcept
    {
        const auto free = static_cast<int64_t>(read_ + Ring::kSize - tail_);
        const int64_t whole = std::min<int64_t>(free, Ring::kSize - Ring::offset_of(tail_));
        return static_cast<uint32_t>(std::max<int64_t>(whole - kOverhead, 0));
    }

    /// Starts to take the next batch's first line from the reader, who is looking at it.
    void claim_line() const noexcept { __builtin_prefetch(records(), 1); }

    /// From now on a ring that is kept empty uses only its first pages.
    void be_frugal(bool frugal) noexcept { frugal_ = frugal; }

    /// Gathers records, and publishes them as it dies. One at a time may live.
    class Batch {
    public:
        explicit Batch(RingWriter &writer) noexcept
            : writer_(writer), start_(writer.records()), next_(start_), end_(start_ + writer.room())
        {}
        Batch(const Batch &) = delete;
        Batch &operator=(const Batch &) = delete;
        [[gnu::always_inline]] ~Batch()
        {
            if (next_ != start_) {
                writer_.publish(size());
            }
        }

        [[nodiscard]] uint32_t size() const noexcept
        {
            return static_cast<uint32_t>(next_ - start_);
        }
        /// A record that fills it may end further on, by its gap.
        [[nodiscard]] uint32_t room() const noexcept
        {
            return next_ < end_ ? static_cast<uint32_t>(end_ - next_) : 0;
        }
        /// The longest part of a message that fits behind these headers.
        template <class... Headers> [[nodiscard]] uint32_t longest_part() const noexcept
        {
            constexpr uint32_t kHeaders = (sizeof(Headers) + ...);
            return std::min((room() - kHeaders) & -Ring::kLine, Ring::kLongestPayload);
        }
        /// Where the payload of a record with these headers goes. A few bytes more do no harm.
        template <class... Headers> [[nodiscard]] std::byte *payload(uint32_t size) const noexcept
        {
            std::byte *const end = next_ + (sizeof(Headers) + ...);
            return end + Ring::gap_at(end, size);
        }
        /// Adds a record, whose payload is in place.
        template <class... Headers>
        [[gnu::always_inline]] void add(uint32_t payload_size, const Headers &...headers) noexcept
        {
            ((soft::store(next_, headers), next_ += sizeof headers), ...);
            next_ += Ring::gap_at(next_, payload_size) + Ring::padded(payload_size);
        }

    private:
        RingWriter &writer_;
        std::byte *start_;
        std::byte *next_;
        std::byte *end_;
    };

private:
    /// With a line for the last record's gap, or what it overshoots.
    static constexpr int64_t kOverhead = sizeof(Ring::Header) + Ring::kLine;
    static constexpr uint32_t kShortestLap = 8192;
    static_assert(kShortestLap >= Ring::kAssuredRoom + kOverhead);

    [[nodiscard]] std::byte *records() const noexcept
    {
        return base_ + Ring::offset_of(tail_) + sizeof(Ring::Header);
    }

    [[gnu::always_inline]] void publish(uint32_t size) noexcept
    {
        const uint32_t offset = Ring::offset_of(tail_);
        uint32_t stride = (size + uint32_t{sizeof(Ring::Header)} + Ring::kLine - 1) & -Ring::kLine;
        if (offset + stride > Ring::kSize - Ring::kAssuredRoom - kOverhead ||
            (frugal_ && offset >= kShortestLap && tail_ - read_ < kShortestLap / 2)) [[unlikely]] {
            stride = Ring::kSize - offset;
        }
        auto &header = *reinterpret_cast<Ring::Header *>(base_ + offset);
        header.size = size;
        header.stride = stride;
        std::atomic_ref{header.stamp}.store(salt_ + tail_, std::memory_order_release);
        tail_ += stride;
    }

    std::byte *base_ = nullptr;
    uint64_t salt_ = 0;
    uint64_t tail_ = 0;
    uint64_t read_ = 0;
    bool frugal_ = false;
};

/// The unread part of a batch.
class Records {
public:
    Records() = default;
    Records(const std::byte *next, const std::byte *end) noexcept : next_(next), end_(end) {}

    [[nodiscard]] bool empty() const noexcept { return next_ == end_; }

    /// False if the batch ends too soon.
    template <class Header> [[gnu::always_inline]] bool take(Header &header) noexcept
    {
        std::array<uint64_t, sizeof(Header) / sizeof(uint64_t)> words; // NOLINT(*-member-init)
        if (left() < sizeof words) [[unlikely]] {
            return false;
        }
        for (uint64_t &word : words) {
            word = __atomic_load_n(reinterpret_cast<const uint64_t *>(next_), __ATOMIC_RELAXED);
            next_ += sizeof word;
        }
        header = std::bit_cast<Header>(words);
        return true;
    }

    /// Null if the batch ends too soon.
    [[gnu::always_inline]] const std::byte *take_payload(uint16_t size) noexcept
    {
        const uint32_t gap = Ring::gap_at(next_, size);
        if (left() < gap + size) [[unlikely]] {
            return nullptr;
        }
        return std::exchange(next_, next_ + gap + Ring::padded(size)) + gap;
    }

private:
    [[nodiscard]] size_t left() const noexcept { return static_cast<size_t>(end_ - next_); }

    const std::byte *next_ = nullptr;
    const std::byte *end_ = nullptr;
};

class RingReader {
public:
    RingReader() = default;
    RingReader(const Ring &ring, uint64_t salt) noexcept : base_(ring.bytes.data()), salt_(salt) {}

    /// For the writer: it may write over what is before this.
    [[nodiscard]] uint64_t position() const noexcept { return head_; }

    /// Acquire: the batch can be read.
    [[nodiscard]] bool has_records() const noexcept
    {
        return !rest_.empty() || __atomic_load_n(reinterpret_cast<const uint64_t *>(header()),
                                                 __ATOMIC_ACQUIRE) == salt_ + head_;
    }

    /// After has_records(). They are empty only if the ring is corrupt.
    [[gnu::always_inline]] Records peek() noexcept
    {
        if (rest_.empty()) [[likely]] {
            Ring::Header batch{};
            Records{header(), header() + sizeof batch}.take(batch);
            const uint32_t to_end = Ring::kSize - Ring::offset_of(head_);
            if (batch.size % 8 == 0 && batch.stride % Ring::kLine == 0 && batch.stride <= to_end &&
                batch.size + sizeof batch <= batch.stride) [[likely]] {
                rest_ = {header() + sizeof batch, header() + sizeof batch + batch.size};
                stride_ = batch.stride;
            }
        }
        return rest_;
    }

    /// Lets go of all that peek() gave, but for @p rest.
    void keep(Records rest) noexcept
    {
        rest_ = rest;
        head_ += rest.empty() ? stride_ : 0;
    }

private:
    [[nodiscard]] const std::byte *header() const noexcept
    {
        return base_ + Ring::offset_of(head_);
    }

    const std::byte *base_ = nullptr;
    uint64_t salt_ = 0;
    uint64_t head_ = 0;
    Records rest_;
    uint32_t stride_ = 0;
};

} // namespace rdmadev::shm
