// SPDX-License-Identifier: BSD-3-Clause
// Access through windows and fast registrations, and the requests that make and revoke them.

#include "memory_access.hpp"

#include "driver.hpp"

#include <algorithm>

namespace rdmadev::soft {
namespace {

using Kind = Region::Kind;

/// Calls visit(host address, bytes before, size) for each part of a checked range, in order.
template <class Visit>
void for_each_piece(const Region &region, uint64_t address, size_t size, Visit visit) noexcept
{
    const uint64_t offset = address - region.range.start;
    auto piece = std::ranges::upper_bound(region.pieces, offset, {}, &Region::Piece::end);
    for (size_t done = 0; done < size; ++piece) {
        const uint64_t left = piece->end - (offset + done);
        const size_t part = std::min<uint64_t>(left, size - done);
        visit(piece->memory.end() - left, done, part);
        done += part;
    }
}

/// Fails if the region is being deregistered.
bool pin(Region &parent) noexcept
{
    int64_t pins = parent.pins.load(std::memory_order_relaxed);
    while (pins >= 0 &&
           !parent.pins.compare_exchange_weak(pins, pins + 1, std::memory_order_relaxed)) {
    }
    return pins >= 0;
}

/// The room for pieces was reserved when the region was created.
bool append_piece(Region &region, Region *parent, const core::AddressRange &memory) noexcept
{
    auto &pieces = region.pieces;
    if (parent == nullptr || pieces.size() == pieces.capacity() ||
        ((pieces.empty() || pieces.back().parent != parent) && !pin(*parent))) {
        return false;
    }
    pieces.push_back({(pieces.empty() ? 0 : pieces.back().end) + memory.length, memory, parent});
    return true;
}

} // namespace

Region *MemoryAccess::find_own(uint32_t key) const noexcept
{
    Region *region = keys_.find(key);
    return region != nullptr && region->engine == engine_ && region->domain == domain_ ? region
                                                                                       : nullptr;
}

Region *MemoryAccess::find_live(uint32_t key) const noexcept
{
    Region *region = keys_.find(key);
    const bool reachable = region != nullptr && region->domain == domain_ &&
                           (region->engine == engine_ || region->kind == Kind::window_1) &&
                           region->live_key.load(std::memory_order_seq_cst) == key &&
                           (region->kind != Kind::window_2 || region->bound_qp == qp_);
    return reachable ? region : nullptr;
}

const Region *MemoryAccess::find_bound(uint32_t key, uint64_t address, uint64_t length,
                                       uint32_t right) const noexcept
{
    const Region *region = find_live(key);
    return region != nullptr && (region->rights & right) != 0 &&
                   region->range.contains(address, length)
               ? region
               : nullptr;
}

bool MemoryAccess::read_bound(uint32_t key, uint64_t address, uint64_t length, uint32_t right,
                              std::span<std::byte> to) const noexcept
{
    const Region *region = find_bound(key, address, length, right);
    if (region != nullptr) {
        for_each_piece(*region, address, to.size(), [&](uint64_t host, size_t done, size_t part) {
            copy_bytes(&to[done], core::bytes_at(host), part);
        });
    }
    return region != nullptr;
}

bool MemoryAccess::write_bound(uint32_t key, uint64_t address, uint64_t length, uint32_t right,
                               std::span<const std::byte> from) const noexcept
{
    const Region *region = find_bound(key, address, length, right);
    if (region != nullptr) {
        for_each_piece(*region, address, from.size(), [&](uint64_t host, size_t done, size_t part) {
            copy_bytes(core::bytes_at(host), &from[done], part);
        });
    }
    return region != nullptr;
}

Fault MemoryAccess::translate_atomic(uint32_t key, uint64_t &address) const noexcept
{
    constexpr size_t kSize = sizeof(uint64_t);
    const Region *region = find_bound(key, address, kSize, RDMADEV_ACCESS_REMOTE_ATOMIC);
    if (region == nullptr) {
        return Fault::remote_key;
    }
    // Aligned for the peer, it may still be split between two buffers or askew within one.
    bool whole = false;
    for_each_piece(*region, address, kSize, [&](uint64_t host, size_t, size_t part) {
        whole = part == kSize && host % kSize == 0;
        address = host;
    });
    return whole ? Fault::none : Fault::misaligned_atomic;
}

/// The plain region over which a key with @p own_rights may be laid.
Region *MemoryAccess::find_parent(KeyedRange range, uint32_t own_rights,
                                  uint32_t needed) const noexcept
{
    Region *parent = keys_.find(range.key);
    if ((own_rights & (core::kRemoteChange | RDMADEV_ACCESS_LOCAL_WRITE)) != 0) {
        needed |= RDMADEV_ACCESS_LOCAL_WRITE;
    }
    const bool fits = parent != nullptr &&
                      parent->plain_identity == (domain_identity_ | range.key) &&
                      (parent->rights & needed) == needed &&
                      parent->range.contains(range.address, range.length) &&
                      (!parent->exposable || (own_rights & core::kRemoteAccess) == 0 ||
                       parent->exposable->contains({range.address, range.length}));
    return fits ? parent : nullptr;
}

KeyChange MemoryAccess::change_key(const Request &request) const noexcept
{
    if (request.opcode() == RDMADEV_WR_REG_MR) {
        return register_buffers(request);
    }
    if (request.opcode() == RDMADEV_WR_BIND_MW) {
        return bind_window(request);
    }
    return invalidate(request.header().immediate) ? KeyChange::done : KeyChange::refused;
}

KeyChange MemoryAccess::register_buffers(const Request &request) const noexcept
{
    const Header &header = request.header();
    const core::AddressRange range{header.remote_address, header.length};
    Region *region = find_own(header.remote_key);
    if (region == nullptr || region->kind != Kind::fastreg ||
        region->live_key.load(std::memory_order_relaxed) != 0 || range.end() < range.start) {
        return KeyChange::refused;
    }
    const uint32_t rights = header.immediate | kLocalRead;
    for (uint32_t number = 0, covered = 0; covered < header.length; ++number) {
        const Segment &buffer = request.segment(number);
        if (buffer.length != 0 &&
            !append_piece(*region,
                          find_parent({buffer.key, buffer.address, buffer.length}, rights, 0),
                          {buffer.address, buffer.length})) {
            region->unpin_parents();
            return KeyChange::refused;
        }
        covered += buffer.length;
    }
    region->range = range;
    region->rights = rights;
    region->live_key.store(header.remote_key, std::memory_order_relaxed);
    return KeyChange::done;
}

KeyChange MemoryAccess::bind_window(const Request &request) const noexcept
{
    const Header &header = request.header();
    const core::AddressRange memory{header.remote_address, request.operands().second};
    const uint32_t rights = header.immediate & core::kRemoteAccess;
    const bool zero_based = (header.immediate & RDMADEV_ACCESS_ZERO_BASED) != 0;
    Region *window = find_own(header.remote_key);
    Region *parent =
        find_parent({static_cast<uint32_t>(request.operands().first), memory.start, memory.length},
                    rights, RDMADEV_ACCESS_MW_BIND);
    if (window == nullptr || window->kind == Kind::fastreg ||
        (parent == nullptr && memory.length != 0)) {
        return KeyChange::refused;
    }
    const bool bound = window->live_key.load(std::memory_order_relaxed) != 0;
    if (window->kind == Kind::window_2 ? bound || memory.length == 0 : zero_based) {
        return KeyChange::refused;
    }
    if (bound) {
        window->live_key.store(0, std::memory_order_seq_cst);
        window->revoking = grace_->begin();
    }
    if (!grace_->over(window->revoking, engine_)) {
        return KeyChange::pending;
    }
    window->unpin_parents();
    if (memory.length == 0) {
        return KeyChange::done;
    }
    if (!append_piece(*window, parent, memory)) {
        return KeyChange::refused;
    }
    window->range = {zero_based ? 0 : memory.start, memory.length};
    window->rights = rights;
    window->bound_qp = qp_;
    window->live_key.store(header.remote_key, std::memory_order_release);
    return KeyChange::done;
}

bool MemoryAccess::invalidate(uint32_t key) const noexcept
{
    Region *region = find_live(key);
    if (region == nullptr || region->kind == Kind::window_1) {
        return false;
    }
    // No other engine reaches these kinds, so there is nobody to wait for.
    region->live_key.store(0, std::memory_order_relaxed);
    region->unpin_parents();
    return true;
}

} // namespace rdmadev::soft
