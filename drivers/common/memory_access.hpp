// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "bytes.hpp"
#include "fault.hpp"
#include "key_table.hpp"
#include "send_ring.hpp"

#include <optional>

namespace rdmadev::soft {

/// Bytes named by a key.
struct KeyedRange {
    uint32_t key;
    uint64_t address;
    uint64_t length;
};

/// Where a transfer has got to in a list of segments, so that each packet need not walk it again.
struct SegmentCursor {
    uint32_t number = 0;
    uint32_t offset = 0; ///< Of that segment's start within the message.
};

/// A transport may supply its own way to copy out of a plain region, to do more in the same pass.
struct PlainCopy {
    [[gnu::always_inline]] void operator()(std::byte *to, const std::byte *from,
                                           uint32_t size) const noexcept
    {
        copy_bytes(to, from, size);
    }

    /// For bytes that come from several segments: gives @p walk a way to copy each part, and
    /// returns its result. The copies are done by then, unless that is false.
    [[gnu::always_inline]] bool in_parts(std::byte * /*to*/, uint32_t /*size*/,
                                         auto walk) const noexcept
    {
        return walk(*this);
    }
};

/// The plain region that a run of like packets last wrote to. Such a region stays as it is until
/// the step ends, so for the same key and right only the bounds need checking again.
struct LastRegion {
    uint64_t key = UINT64_MAX;
    core::AddressRange range;
};

/// Returns the old value.
[[gnu::always_inline]] inline uint64_t apply_atomic(uint64_t &target, bool compare_and_swap,
                                                    Operands compare_add_and_swap) noexcept
{
    uint64_t old = compare_add_and_swap.first;
    if (!compare_and_swap) {
        return std::atomic_ref{target}.fetch_add(old, std::memory_order_acq_rel);
    }
    std::atomic_ref{target}.compare_exchange_strong(old, compare_add_and_swap.second,
                                                    std::memory_order_acq_rel);
    return old;
}

enum class KeyChange : uint8_t {
    done,
    refused, ///< Nothing has changed. The status is MW_BIND_ERR.
    pending, ///< Other engines may still be using the old key. Try again.
};

/// One QP's way to memory. Every call checks key, domain, rights and bounds, so a revoked key stops
/// a transfer at the next packet. Only the engine uses it, inside a step.
class MemoryAccess {
public:
    MemoryAccess(KeyTable &table, DomainId domain, const Grace::Engine &engine,
                 uint64_t qp) noexcept
        : keys_(table.view()), domain_identity_(Region::identity_of(domain, 0)), domain_(domain),
          grace_(&table.grace()), engine_(&engine), qp_(qp)
    {}

    [[nodiscard]] bool allows(KeyedRange range, uint32_t right) const noexcept
    {
        return is_plain(range, right) ||
               find_bound(range.key, range.address, range.length, right) != nullptr;
    }

    /// Checks all of @p range and copies its first @p size bytes out.
    template <class Copy = PlainCopy>
    [[gnu::always_inline]] bool read(KeyedRange range, uint32_t right, std::byte *to, uint32_t size,
                                     Copy copy = {}) const noexcept
    {
        if (is_plain(range, right)) [[likely]] {
            copy(to, core::bytes_at(range.address), size);
            return true;
        }
        return read_bound(range.key, range.address, range.length, right, {to, size});
    }

    /// Checks all of @p range and copies into its first @p size bytes.
    [[gnu::always_inline]] bool write(KeyedRange range, uint32_t right, const std::byte *from,
                                      uint32_t size, LastRegion &last) const noexcept
    {
        if (range.key != last.key) [[unlikely]] {
            const Region *region = find_plain(range.key, right);
            last = region != nullptr ? LastRegion{range.key, region->range} : LastRegion{};
        }
        if (range.key == last.key && last.range.contains(range.address, range.length)) [[likely]] {
            copy_bytes(core::bytes_at(range.address), from, size);
            return true;
        }
        return write_bound(range.key, range.address, range.length, right, {from, size});
    }

    /// Copies bytes of a message out of a list, which must hold them. @p segment_at gives a
    /// segment by its number. Start with a new @p cursor unless the message is taken in order from
    /// 0.
    template <class SegmentAt, class Copy = PlainCopy>
    [[gnu::always_inline]] bool gather(SegmentAt segment_at, SegmentCursor &cursor, uint32_t offset,
                                       std::byte *to, uint32_t size, Copy copy = {}) const noexcept
    {
        if (const auto range = within_first(segment_at, offset, size)) [[likely]] {
            return read(*range, kLocalRead, to, size, copy);
        }
        return copy.in_parts(to, size, [=, this, &cursor](auto copy_part) {
            return for_each_part(segment_at, cursor, offset, size,
                                 [=, this](KeyedRange range, uint32_t done, uint32_t part) {
                                     return read(range, kLocalRead, to + done, part, copy_part);
                                 });
        });
    }

    template <class SegmentAt>
    [[gnu::always_inline]] bool scatter(SegmentAt segment_at, SegmentCursor &cursor,
                                        uint32_t offset, const std::byte *from, uint32_t size,
                                        LastRegion &last) const noexcept
    {
        if (const auto range = within_first(segment_at, offset, size)) [[likely]] {
            return write(*range, RDMADEV_ACCESS_LOCAL_WRITE, from, size, last);
        }
        return for_each_part(segment_at, cursor, offset, size,
                             [this, from](KeyedRange range, uint32_t done, uint32_t part) {
                                 LastRegion none;
                                 return write(range, RDMADEV_ACCESS_LOCAL_WRITE, from + done, part,
                                              none);
                             });
    }

    /// Finds the word that a peer's atomic acts on.
    [[gnu::always_inline]] Fault find_atomic_target(uint32_t key, uint64_t address,
                                                    uint64_t *&target) const noexcept
    {
        if (address % sizeof *target != 0) [[unlikely]] {
            return Fault::misaligned_atomic;
        }
        if (!is_plain({key, address, sizeof *target}, RDMADEV_ACCESS_REMOTE_ATOMIC)) [[unlikely]] {
            if (const Fault fault = translate_atomic(key, address); fault != Fault::none) {
                return fault;
            }
        }
        target = reinterpret_cast<uint64_t *>(core::bytes_at(address));
        return Fault::none;
    }

    /// Carries out a REG_MR, BIND_MW or LOCAL_INV.
    [[nodiscard]] KeyChange change_key(const Request &request) const noexcept;

    /// Revokes the key of a fast registration or of a type 2 window that this QP bound.
    [[nodiscard]] bool invalidate(uint32_t key) const noexcept;

private:
    [[nodiscard, gnu::always_inline]] const Region *find_plain(uint32_t key,
                                                               uint32_t right) const noexcept
    {
        const Region *region = keys_.find(key);
        return region != nullptr && region->plain_identity == (domain_identity_ | key) &&
                       (region->rights & right) != 0
                   ? region
                   : nullptr;
    }

    [[nodiscard, gnu::always_inline]] bool is_plain(KeyedRange range, uint32_t right) const noexcept
    {
        const Region *region = find_plain(range.key, right);
        return region != nullptr && region->range.contains(range.address, range.length);
    }

    /// The rest of the first segment, if these bytes lie within it. An empty message has no
    /// segment.
    template <class SegmentAt>
    [[gnu::always_inline]] static std::optional<KeyedRange>
    within_first(SegmentAt segment_at, uint32_t offset, uint32_t size) noexcept
    {
        if (size == 0 || offset + size > segment_at(0).length) {
            return std::nullopt;
        }
        const Segment &first = segment_at(0);
        return KeyedRange{first.key, first.address + offset, first.length - offset};
    }

    /// Calls copy(the rest of a segment, bytes before, size) for each part, while that succeeds.
    template <class SegmentAt, class Copy>
    [[gnu::noinline]] static bool for_each_part(SegmentAt segment_at, SegmentCursor &cursor,
                                                uint32_t offset, uint32_t size, Copy copy) noexcept
    {
        if (size == 0) {
            return true;
        }
        // A message first gets here for bytes that start no later than its first segment ends. The
        // cursor can also be ahead, if an attempt at these same bytes failed.
        if (offset <= segment_at(0).length || offset < cursor.offset) {
            cursor = {};
        }
        for (uint32_t done = 0;;) {
            const Segment &segment = segment_at(cursor.number);
            const uint32_t within = offset + done - cursor.offset;
            if (within < segment.length) {
                const uint32_t left = segment.length - within;
                const uint32_t part = std::min(left, size - done);
                if (!copy({segment.key, segment.address + within, left}, done, part)) {
                    return false;
                }
                done += part;
                if (done == size) {
                    return true;
                }
            }
            cursor = {cursor.number + 1, cursor.offset + segment.length};
        }
    }

    /// The live window or fast registration that this QP may reach under the key.
    [[nodiscard]] Region *find_live(uint32_t key) const noexcept;
    // These take a range in parts, which keeps it out of memory on the path that needs none of
    // them.
    [[nodiscard]] const Region *find_bound(uint32_t key, uint64_t address, uint64_t length,
                                           uint32_t right) const noexcept;
    [[nodiscard]] bool read_bound(uint32_t key, uint64_t address, uint64_t length, uint32_t right,
                                  std::span<std::byte> to) const noexcept;
    [[nodiscard]] bool write_bound(uint32_t key, uint64_t address, uint64_t length, uint32_t right,
                                   std::span<const std::byte> from) const noexcept;
    Fault translate_atomic(uint32_t key, uint64_t &address) const noexcept;

    [[nodiscard]] Region *find_own(uint32_t key) const noexcept;
    [[nodiscard]] Region *find_parent(KeyedRange range, uint32_t own_rights,
                                      uint32_t needed) const noexcept;
    [[nodiscard]] KeyChange register_buffers(const Request &request) const noexcept;
    [[nodiscard]] KeyChange bind_window(const Request &request) const noexcept;

    KeyTable::View keys_;
    uint64_t domain_identity_;
    DomainId domain_;
    Grace *grace_;
    const Grace::Engine *engine_;
    uint64_t qp_; ///< Never used again by another QP of the engine, unlike a QP number.
};

} // namespace rdmadev::soft
