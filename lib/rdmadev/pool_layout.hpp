// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "mbuf_pool.hpp"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

struct rte_mbuf;
struct rte_mempool;

// Where a mempool keeps its data and its headers.
namespace rdmadev::core {

struct AddressRange {
    uint64_t start = 0;
    uint64_t length = 0;

    [[nodiscard]] uint64_t end() const noexcept { return start + length; }

    /// Safe for any arguments: nothing wraps.
    [[nodiscard]] bool contains(uint64_t address, uint64_t size) const noexcept
    {
        const uint64_t offset = address - start;
        return offset <= length && size <= length - offset;
    }

    [[nodiscard]] bool overlaps(const AddressRange &other) const noexcept
    {
        return start < other.end() && other.start < end();
    }
};

inline uint64_t address_of(const void *pointer) noexcept
{
    return reinterpret_cast<uintptr_t>(pointer);
}

inline std::byte *bytes_at(uint64_t address) noexcept
{
    return reinterpret_cast<std::byte *>(address); // NOLINT(performance-no-int-to-ptr)
}

/// The bytes that a peer may be shown, within memory that also holds mempool headers.
class Exposable {
public:
    explicit Exposable(std::vector<AddressRange> sorted_headers)
        : headers_(std::move(sorted_headers))
    {}

    [[nodiscard]] bool contains(const AddressRange &range) const noexcept;

private:
    std::vector<AddressRange> headers_;
};

using plumbing::holds_mbufs;

/// The fewest ranges, in order, that hold all of a pool's data.
std::vector<AddressRange> data_ranges(rte_mempool &pool);

/// Looks through every mempool of the process. Null if the range holds no header.
std::unique_ptr<const Exposable> find_headers(const AddressRange &range);

/// The pool whose buffer holds the data of this segment.
const rte_mempool *data_pool(const rte_mbuf &segment) noexcept;

} // namespace rdmadev::core
