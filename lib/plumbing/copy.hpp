// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rdmadev::plumbing {

inline constexpr size_t kCacheLine = 64;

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

enum class Intent : uint8_t { read, write };

/// Starts to fetch all the cache lines at once.
template <Intent kIntent = Intent::read>
[[gnu::always_inline]] inline void prefetch(const void *start, size_t size) noexcept
{
    for (size_t done = 0; done < size; done += kCacheLine) {
        __builtin_prefetch(static_cast<const std::byte *>(start) + done, kIntent == Intent::write);
    }
}

/// Past this the C library uses "rep movsb". That is the fastest there is if its ends are aligned
/// alike, and slow on some CPUs if they are not, as with a packet's payload and its buffer. Its
/// shorter copies use the widest vectors that the CPU has.
inline constexpr size_t kLongestLibcCopy = 2048;

/// Where g++ knows a bound on the size, it inlines memcpy() as "rep movsq", which is slow to start.
[[gnu::always_inline]] inline void call_memcpy(std::byte *to, const std::byte *from,
                                               size_t size) noexcept
{
    asm("" : "+r"(size)); // NOLINT(hicpp-no-assembler)
    std::memcpy(to, from, size);
}

[[gnu::noinline]] inline void copy_long(std::byte *to, const std::byte *from, size_t size) noexcept
{
    if ((reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % kCacheLine == 0) {
        std::memcpy(to, from, size);
        return;
    }
    for (size_t done = 0; done < size; done += kLongestLibcCopy) {
        call_memcpy(to + done, from + done, std::min(size - done, kLongestLibcCopy));
    }
}

template <class Word>
[[gnu::always_inline]] inline void copy_last(std::byte *to, const std::byte *from,
                                             size_t size) noexcept
{
    std::atomic_thread_fence(std::memory_order_release);
    std::memcpy(to + size - sizeof(Word), from + size - sizeof(Word), sizeof(Word));
}

// Where it copies from one word, g++ warns of the branches for sizes that never come.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Warray-bounds"
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#pragma GCC diagnostic ignored "-Wstringop-overread"
#endif

/// Copies a payload. Short ones cost no call, and the last bytes always land last and in one
/// store, for programs that watch the end of a buffer to see a WRITE arrive.
[[gnu::always_inline]] inline void copy_bytes(std::byte *to, const std::byte *from,
                                              size_t size) noexcept
{
    if (size == 8) {
        copy_last<uint64_t>(to, from, size);
    } else if (size > 16) {
        if (size <= 32) {
            std::memcpy(to, from, 16);
        } else if (size <= 64) {
            std::memcpy(to, from, 32);
            std::memcpy(to + size - 32, from + size - 32, 16);
        } else if (size <= kLongestLibcCopy) {
            call_memcpy(to, from, size - 16);
        } else {
            copy_long(to, from, size - 16);
        }
        copy_last<std::array<uint64_t, 2>>(to, from, size);
    } else if (size > 8) {
        std::memcpy(to, from, 8);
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

#pragma GCC diagnostic pop

} // namespace rdmadev::plumbing
