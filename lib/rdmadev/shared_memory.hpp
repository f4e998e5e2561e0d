// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "descriptor.hpp"
#include "pool_layout.hpp"

#include <memory>

// Memory that another process can map. Its files have no name, so nothing outlives its last user,
// and their size is sealed, so no process can make another's access fault.
namespace rdmadev::core {

using SharedFile = std::shared_ptr<const plumbing::Descriptor>;

/// It is full of zeros. @p label shows in /proc/PID/maps.
SharedFile create_shared_file(const char *label, size_t size);

/// The start of such a file, mapped for as long as this lives.
class Mapping {
public:
    Mapping() = default;
    /// Fails unless the file has @p size bytes for good.
    Mapping(const plumbing::Descriptor &file, size_t size, bool writable);

    explicit operator bool() const noexcept { return start_ != nullptr; }
    [[nodiscard]] std::byte *data() const noexcept { return start_.get(); }

private:
    struct Unmap {
        void operator()(std::byte *start) const noexcept;
        size_t size;
    };
    std::unique_ptr<std::byte, Unmap> start_;
};

/// A Mapping that holds a T, whose bytes are valid whatever they are.
template <class T> class Mapped : public Mapping {
public:
    Mapped() = default;
    explicit Mapped(const plumbing::Descriptor &file)
        : Mapping(file, sizeof(T), !std::is_const_v<T>)
    {}

    T &operator*() const noexcept { return *reinterpret_cast<T *>(data()); }
    T *operator->() const noexcept { return &**this; }
};

/// What rdmadev_mem_alloc() makes. A region that starts in one keeps it from being freed.
struct Allocation {
    /// These three may be called from any thread.
    static std::byte *create(size_t size);
    static void destroy(const void *start);
    /// Null if no allocation holds the address.
    static std::shared_ptr<const Allocation> find(uint64_t address);

    SharedFile file;
    Mapping mapping;
    AddressRange range;
};

} // namespace rdmadev::core
