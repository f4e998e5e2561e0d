// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace rdmadev::plumbing {

/// A descriptor that the child of a fork does not keep, so that a socket ends with its own process.
/// There its number is taken by a dummy.
class UnsharedDescriptor {
public:
    UnsharedDescriptor() = default;
    explicit UnsharedDescriptor(Descriptor owned) noexcept : owned_(std::move(owned))
    {
        [[maybe_unused]] static const int watching = pthread_atfork(nullptr, nullptr, let_go);
        if (number() < kMost) {
            marks[number() / kBits].fetch_or(bit(), std::memory_order_relaxed);
        }
    }
    UnsharedDescriptor(UnsharedDescriptor &&) noexcept = default;
    UnsharedDescriptor &operator=(UnsharedDescriptor other) noexcept
    {
        std::swap(owned_, other.owned_);
        return *this;
    }
    ~UnsharedDescriptor()
    {
        if (number() < kMost) {
            marks[number() / kBits].fetch_and(~bit(), std::memory_order_relaxed);
        }
    }

    [[nodiscard]] int get() const noexcept { return owned_.get(); }

private:
    static constexpr unsigned kMost = 1U << 20U; ///< The kernel's usual fs.nr_open.
    static constexpr unsigned kBits = 64;

    [[nodiscard]] unsigned number() const noexcept { return static_cast<unsigned>(get()); }
    [[nodiscard]] uint64_t bit() const noexcept { return uint64_t{1} << (number() % kBits); }

    static void let_go() noexcept
    {
        const Descriptor dummy{eventfd(0, EFD_CLOEXEC)};
        for (unsigned first = 0; std::atomic<uint64_t> & word : marks) {
            for (uint64_t left = word.load(std::memory_order_relaxed); left != 0;
                 left &= left - 1) {
                dup3(dummy.get(), static_cast<int>(first) + std::countr_zero(left), O_CLOEXEC);
                word.store(0, std::memory_order_relaxed);
            }
            first += kBits;
        }
    }

    /// A lock would have to be held across the fork, in an order that no library can know.
    static constinit inline std::array<std::atomic<uint64_t>, kMost / kBits> marks{};
    Descriptor owned_;
};

} // namespace rdmadev::plumbing
