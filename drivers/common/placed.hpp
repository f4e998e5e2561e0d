// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstddef>
#include <memory_resource>
#include <new>

namespace rdmadev::soft {

inline constexpr size_t kCacheLine = 64;

/// A base for objects that live in a worker's memory: `new (memory) T`, and an ordinary delete.
class Placed {
public:
    static void *operator new(size_t size, std::pmr::memory_resource &memory)
    {
        return new (memory.allocate(sizeof(Origin) + size, kCacheLine)) Origin{&memory, size} + 1;
    }

    static void operator delete(void *object) noexcept // NOLINT(*-new-delete-overloads)
    {
        Origin *origin = static_cast<Origin *>(object) - 1;
        origin->memory->deallocate(origin, sizeof(Origin) + origin->size, kCacheLine);
    }

    /// Used when a constructor throws.
    static void operator delete(void *object, std::pmr::memory_resource & /*memory*/) noexcept
    {
        operator delete(object);
    }

private:
    struct alignas(kCacheLine) Origin {
        std::pmr::memory_resource *memory;
        size_t size;
    };
};

} // namespace rdmadev::soft
