// SPDX-License-Identifier: BSD-3-Clause
#pragma once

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

/// Copies a payload. Short ones cost no call, and the last bytes always land last and in one
/// store, for programs that watch the end of a buffer to see a WRITE arrive.
[[gnu::always_inline]] inline void copy_bytes(std::byte *to, const std::byte *from,
                                              size_t size) noexcept
{
    const auto finish_with = [&](auto word) {
        std::atomic_thread_fence(std::memory_order_release);
        std::memcpy(to + size - sizeof word, from + size - sizeof word, sizeof word);
    };
    if (size == 8) {
        finish_with(uint64_t{});
    } else if (size > 8) {
        if (size <= 16) {
            std::memcpy(to, from, 8);
        } else {
            std::memcpy(to, from, size - 8);
        }
        finish_with(uint64_t{});
    } else if (size >= 4) {
        std::memcpy(to, from, 4);
        finish_with(uint32_t{});
    } else if (size != 0) {
        to[0] = from[0];
        to[size / 2] = from[size / 2];
        finish_with(uint8_t{});
    }
}

} // namespace rdmadev::soft
