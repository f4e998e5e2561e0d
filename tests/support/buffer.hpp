// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "requests.hpp"

#include <rdmadev.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmadev::test {

inline constexpr uint32_t kRemoteAccess =
    RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_REMOTE_ATOMIC;
inline constexpr uint32_t kFullAccess =
    RDMADEV_ACCESS_LOCAL_WRITE | kRemoteAccess | RDMADEV_ACCESS_MW_BIND;

/// Zeroed pages of its own, between two that fault when touched.
class Mapping {
public:
    /// A @p shareable one comes from rdmadev_mem_alloc(), and has no such neighbours.
    explicit Mapping(size_t size, bool shareable = false);
    Mapping(const Mapping &) = delete;
    Mapping &operator=(const Mapping &) = delete;
    ~Mapping();

    [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
    /// Sets PROT_* on all of it.
    void protect(int protection) const;

private:
    Memory allocated_;
    std::span<std::byte> bytes_;
};

/// Registered memory, page-aligned and at first zero.
class Buffer {
public:
    Buffer(rdmadev_pd *pd, size_t size, uint32_t access = kFullAccess);
    ~Buffer();

    [[nodiscard]] size_t size() const noexcept { return mapping.bytes().size(); }
    /// Without a length, up to the end.
    [[nodiscard]] std::span<std::byte> bytes(size_t offset = 0,
                                             size_t length = std::dynamic_extent) const;
    [[nodiscard]] uint64_t &word(size_t offset = 0) const;

    // These check no bounds and keep working after mr.reset(), so they can make bad requests.
    [[nodiscard]] uint64_t addr(size_t offset = 0) const noexcept;
    [[nodiscard]] rdmadev_sge sge(size_t offset, size_t length) const noexcept;
    [[nodiscard]] rdmadev_sge sge() const noexcept { return sge(0, size()); }
    [[nodiscard]] Remote remote(size_t offset = 0) const noexcept { return {addr(offset), rkey_}; }

    /// While this is set, new ones can be mapped by peers.
    static inline bool shareable = false;

    Mapping mapping;
    Mr mr;

private:
    uint32_t lkey_;
    uint32_t rkey_;
};

} // namespace rdmadev::test
