// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "copy.hpp"

#include <cassert>
#include <cstddef>
#include <memory>
#include <memory_resource>
#include <new>
#include <span>

// An object in a worker's memory shares one allocation with its arrays:
//
//     | the object | origin | arrays ->     <- arrays of whole cache lines |
namespace rdmadev::soft {

using plumbing::kCacheLine;

/// A base for objects that place() makes. An ordinary delete frees them.
class Placed {
public:
    struct alignas(16) Origin {
        std::pmr::memory_resource *memory;
        size_t size;
    };

    static void *operator new(size_t size) = delete;
    // NOLINTNEXTLINE(*-new-delete-overloads)
    static void operator delete(void *object, size_t size) noexcept
    {
        const Origin origin = *reinterpret_cast<Origin *>(static_cast<std::byte *>(object) + size);
        origin.memory->deallocate(object, origin.size, kCacheLine);
    }
};

/// Hands out the room that follows an object, to its constructor.
class Arena {
public:
    template <class T> static constexpr size_t room_for(size_t count) noexcept
    {
        return (count * sizeof(T) + 15) & ~size_t{15}; // NOLINT(bugprone-sizeof-expression)
    }

    /// @p room starts at a multiple of 16, and ends on a cache line.
    explicit Arena(std::span<std::byte> room) noexcept : room_(room) {}

    /// @p object is the whole that place() is making.
    template <class T> static Arena behind(T *object) noexcept
    {
        auto *origin = reinterpret_cast<Placed::Origin *>(object + 1);
        return Arena{{reinterpret_cast<std::byte *>(origin + 1),
                      reinterpret_cast<std::byte *>(object) + origin->size}};
    }

    template <class T> std::span<T> take(size_t count) noexcept
    {
        static_assert(std::is_trivially_destructible_v<T>);
        const size_t size = room_for<T>(count);
        assert(size <= room_.size());
        constexpr bool kFromEnd = alignof(T) == kCacheLine;
        auto *first = reinterpret_cast<T *>((kFromEnd ? room_.last(size) : room_).data());
        room_ = room_.subspan(kFromEnd ? 0 : size, room_.size() - size);
        std::uninitialized_value_construct_n(first, count);
        return {first, count};
    }

private:
    std::span<std::byte> room_;
};

/// Makes a T with @p room for arrays behind it.
template <std::derived_from<Placed> T, class... Args>
std::unique_ptr<T> place(std::pmr::memory_resource &memory, size_t room, Args &&...args)
{
    static_assert(alignof(T) == kCacheLine);
    const size_t size =
        (sizeof(T) + sizeof(Placed::Origin) + room + kCacheLine - 1) & ~(kCacheLine - 1);
    void *object = memory.allocate(size, kCacheLine);
    ::new (static_cast<std::byte *>(object) + sizeof(T)) Placed::Origin{&memory, size};
    try {
        return std::unique_ptr<T>{::new (object) T(std::forward<Args>(args)...)};
    } catch (...) {
        Placed::operator delete(object, sizeof(T));
        throw;
    }
}

} // namespace rdmadev::soft
