// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <span>

/// For a lambda that is the body of a loop.
#define RDMADEV_INLINE __attribute__((always_inline))

namespace rdmadev::verbs {

/// Calls @p step with the index of each item in turn, and returns how often it gave true before it
/// gave false. The compiler's own unrolling of a loop that has several exits saves nothing.
template <class Item, class Step>
[[gnu::always_inline]] inline size_t count_while(std::span<Item> items, Step step) noexcept
{
    size_t done = 0;
    Item *next = items.data();
    const auto stops = [&](size_t offset) RDMADEV_INLINE {
        if (step(done + offset)) [[likely]] {
            return false;
        }
        asm volatile("" : "+r"(next)); // Or the sum is worked out at every step, just in case.
        next += offset;
        return true;
    };
    for (const Item *const end = next + (items.size() & ~size_t{3}); next != end; next += 4, done += 4) {
        if (stops(0) || stops(1) || stops(2) || stops(3)) {
            return static_cast<size_t>(next - items.data());
        }
    }
    for (done = items.size() & ~size_t{3}; done != items.size() && step(done);) {
        ++done;
    }
    return done;
}

/// The same, for a step that calls the provider. There more variables would not stay in registers.
template <class Item, class Step>
[[gnu::always_inline]] inline size_t count_calls(std::span<Item> items, Step step) noexcept
{
    const Item *next = items.data();
    for (size_t index = 0; next != items.data() + items.size() && step(index); ++index) {
        ++next;
    }
    return static_cast<size_t>(next - items.data());
}

} // namespace rdmadev::verbs
