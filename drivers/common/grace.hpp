// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "placed.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace rdmadev::soft {

/// Tells when no engine can still be using a key that was unpublished: when each one that was
/// inside a step at the time has left it. An engine that is not being polled delays nobody.
///
/// Entering a step, looking up a key, unpublishing it and checking are all sequentially
/// consistent, so either the engine misses the key or the check sees the engine.
class Grace {
public:
    enum class Period : uint64_t {};

    class alignas(kCacheLine) Engine {
        friend Grace;
        /// The epoch in which its present step began, or 0 between steps.
        std::atomic<uint64_t> entered_{0};
        std::atomic<bool> taken_{false};
    };

    explicit Grace(size_t max_engines) : engines_(max_engines) {}

    /// Null if there are max_engines already.
    Engine *join() noexcept
    {
        const auto free = std::ranges::find_if(engines_, [](Engine &engine) {
            return !engine.taken_.exchange(true, std::memory_order_acquire);
        });
        return free != engines_.end() ? &*free : nullptr;
    }
    /// The lowest that was free when it joined.
    [[nodiscard]] uint32_t index_of(const Engine &engine) const noexcept
    {
        return static_cast<uint32_t>(&engine - engines_.data());
    }
    static void quit(Engine &engine) noexcept
    {
        engine.taken_.store(false, std::memory_order_release);
    }

    void enter(Engine &engine) const noexcept
    {
        engine.entered_.store(epoch_.load(std::memory_order_acquire), std::memory_order_seq_cst);
    }
    static void leave(Engine &engine) noexcept
    {
        engine.entered_.store(0, std::memory_order_release);
    }

    /// Call after unpublishing.
    Period begin() noexcept { return Period{epoch_.fetch_add(1, std::memory_order_seq_cst) + 1}; }

    /// An engine that asks passes itself, having let go of the key.
    [[nodiscard]] bool over(Period period, const Engine *self = nullptr) const noexcept
    {
        return std::ranges::all_of(engines_, [&](const Engine &engine) {
            const uint64_t entered = engine.entered_.load(std::memory_order_seq_cst);
            return entered == 0 || entered >= static_cast<uint64_t>(period) || &engine == self;
        });
    }

    /// Call after unpublishing, from outside any step.
    void wait() noexcept
    {
        for (const Period period = begin(); !over(period);) {
            std::this_thread::yield();
        }
    }

private:
    std::atomic<uint64_t> epoch_{1};
    std::vector<Engine> engines_;
};

} // namespace rdmadev::soft
