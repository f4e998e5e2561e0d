// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_memcpy.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rdmadev::soft {

template <class Word> [[gnu::always_inline]] inline Word load(const std::byte *from) noexcept
{
    Word word;
    std::memcpy(&word, from, sizeof word);
    return word;
}

template <class Word> [[gnu::always_inline]] inline void store(std::byte *to, Word word) noexcept
{
    std::memcpy(to, &word, sizeof word);
}

/// Keeps the branch that this is in from becoming a conditional move, which would make all that
/// depends on its result wait for its condition.
[[gnu::always_inline]] inline void keep_as_branch() noexcept
{
    asm volatile(""); // NOLINT(hicpp-no-assembler)
}

/// Past this the C library uses "rep movsb". That is the fastest there is if its ends are aligned
/// alike, and slow on some CPUs if they are not, as with a packet's payload and its buffer.
inline constexpr size_t kLongestLibcCopy = 2048;

[[gnu::noinline]] inline void copy_long(std::byte *to, const std::byte *from, size_t size) noexcept
{
    if ((reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % 64 == 0) {
        std::memcpy(to, from, size);
    } else {
        rte_memcpy(to, from, size);
    }
}

template <class Word>
[[gnu::always_inline]] inline void copy_last(std::byte *to, const std::byte *from,
                                             size_t size) noexcept
{
    std::atomic_thread_fence(std::memory_order_release);
    std::memcpy(to + size - sizeof(Word), from + size - sizeof(Word), sizeof(Word));
}

/// Copies a payload. Short ones cost no call, and the last bytes always land last and in one
/// store, for programs that watch the end of a buffer to see a WRITE arrive.
[[gnu::always_inline]] inline void copy_bytes(std::byte *to, const std::byte *from,
                                              size_t size) noexcept
{
    if (size == 8) {
        copy_last<uint64_t>(to, from, size);
    } else if (size > 8) {
        if (size <= 16) {
            std::memcpy(to, from, 8);
        } else if (size <= 32) {
            std::memcpy(to, from, 16);
            std::memcpy(to + size - 16, from + size - 16, 8);
        } else if (size <= 64) {
            std::memcpy(to, from, 32);
            std::memcpy(to + size - 32, from + size - 32, 24);
        } else if (size <= kLongestLibcCopy) {
            std::memcpy(to, from, size - 8);
        } else {
            copy_long(to, from, size - 8);
        }
        copy_last<uint64_t>(to, from, size);
    } else if (size >= 4) {
        std::memcpy(to, from, 4);
        copy_last<uint32_t>(to, from, size);
    } else if (size != 0) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        copy_last<uint8_t>(to, from, size);
    }
}

} // namespace rdmadev::soft
