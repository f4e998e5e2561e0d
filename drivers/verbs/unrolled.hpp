// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <span>

/// For a lambda that is the body of a loop.
#define RDMADEV_INLINE __attribute__((always_inline))

namespace rdmadev::verbs {

/// Unlike [[unlikely]], which means one time in ten, this leaves a long chain of tests hot.
[[gnu::always_inline]] inline bool rarely(bool condition) noexcept
{
    return __builtin_expect_with_probability(static_cast<long>(condition), 0, 0.9999) != 0;
}

/// Calls @p step with the index of each item in turn, and returns how often it gave true before it
/// gave false. The compiler's own unrolling of a loop that has several exits saves nothing.
template <class Item, class Step>
[[gnu::always_inline]] inline size_t count_while(std::span<Item> items, Step step) noexcept
{
    size_t done = 0;
    Item *next = items.data();
    const auto stops = [&](size_t offset) RDMADEV_INLINE {
        if (step(done + offset)) {
            return false;
        }
        asm volatile("" : "+r"(next)); // Or the sum is worked out at every step, just in case.
        next += offset;
        return true;
    };
    const size_t whole = items.size() & ~size_t{3};
    for (const Item *const end = next + whole; next != end; next += 4, done += 4) {
        if (stops(0) || stops(1) || stops(2) || stops(3)) {
            return static_cast<size_t>(next - items.data());
        }
    }
    done = whole;
    if ((items.size() & 3U) != 0 &&
        (stops(0) ||
         ((items.size() & 2U) != 0 && (stops(1) || ((items.size() & 1U) != 0 && stops(2)))))) {
        return static_cast<size_t>(next - items.data());
    }
    return items.size();
}

/// The same, for a step that is too long to be worth repeating.
template <class Item, class Step>
[[gnu::always_inline]] inline size_t count_singly(std::span<Item> items, Step step) noexcept
{
    const Item *next = items.data();
    for (size_t index = 0; next != items.data() + items.size() && step(index); ++index) {
        ++next;
    }
    return static_cast<size_t>(next - items.data());
}

} // namespace rdmadev::verbs
