// SPDX-License-Identifier: BSD-3-Clause
#include "key_table.hpp"

#include "error.hpp"
#include "random.hpp"

#include <cstdlib>

#include <utility>

namespace rdmadev::soft {

void Region::unpin_parents() noexcept
{
    const Region *previous = nullptr;
    for (const Piece &piece : pieces) {
        // A run of pieces over one parent holds one pin. Release: our last use precedes its end.
        if (std::exchange(previous, piece.parent) != piece.parent) {
            piece.parent->pins.fetch_sub(1, std::memory_order_release);
        }
    }
    pieces.clear();
}

// With calloc, the pages of the table cost nothing until a key lands in them.
KeyTable::KeyTable(size_t max_engines)
    : slots_(
          static_cast<Region **>(std::calloc(size_t{1} << kSlotBits, sizeof(Region *)))), // NOLINT
      grace_(max_engines)
{
    if (!slots_) {
        throw std::bad_alloc{};
    }
}

void KeyTable::Free::operator()(Region **slots) const noexcept
{
    std::free(static_cast<void *>(slots)); // NOLINT(*-no-malloc)
}

DomainId KeyTable::new_domain() noexcept
{
    return DomainId{domains_.fetch_add(1, std::memory_order_relaxed) + 1};
}

uint32_t KeyTable::find_free_key() const
{
    // Several at a time, or a fuller table would take more system calls.
    for (;;) {
        for (const uint32_t key : core::unpredictable<std::array<uint32_t, 8>>()) {
            // Slot 0 stays empty, so a key that was left at 0 is never valid.
            if (slot_of(key) != 0 && view().find(key) == nullptr) {
                return key;
            }
        }
    }
}

uint32_t KeyTable::insert(Region &region)
{
    const std::scoped_lock lock{writers_};
    if (count_ == kMaxKeys) {
        core::fail(ENOSPC, "the device has its limit of {} regions, windows and fast registrations",
                   kMaxKeys);
    }
    const uint32_t key = find_free_key();
    if (region.kind == Region::Kind::plain) {
        region.plain_identity = Region::identity_of(region.domain, key);
    }
    std::atomic_ref{slots_[slot_of(key)]}.store(&region, std::memory_order_release);
    ++count_;
    return key;
}

void KeyTable::remove(uint32_t key) noexcept
{
    {
        const std::scoped_lock lock{writers_};
        std::atomic_ref{slots_[slot_of(key)]}.store(nullptr, std::memory_order_seq_cst);
        --count_;
    }
    grace_.wait();
}

void KeyTable::set_rights(uint32_t key, uint32_t rights) noexcept
{
    const std::scoped_lock lock{writers_}; // Nobody may take the slot meanwhile.
    const std::atomic_ref slot{slots_[slot_of(key)]};
    Region *region = slot.exchange(nullptr, std::memory_order_seq_cst);
    grace_.wait();
    region->rights = rights;
    slot.store(region, std::memory_order_release);
}

uint32_t KeySequence::next() noexcept
{
    // A Feistel network over the two halves of a counter is a permutation, whatever it mixes with.
    constexpr unsigned kHalfBits = (32 - KeyTable::kSlotBits) / 2;
    constexpr uint32_t kHalfMask = (1U << kHalfBits) - 1;
    constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
    uint32_t left = (issued_ >> kHalfBits) & kHalfMask;
    uint32_t right = issued_++ & kHalfMask;
    for (uint64_t round = 0; round < 4; ++round) {
        uint64_t mixed = (secret_ ^ (round << kHalfBits | right)) * kMixer;
        mixed = (mixed ^ mixed >> 32U) * kMixer;
        left = std::exchange(right, left ^ static_cast<uint32_t>(mixed >> (64 - kHalfBits)));
    }
    const uint32_t tag = left << kHalfBits | right;
    return (tag >> 8U) << (8 + KeyTable::kSlotBits) | slot_ << 8U | (tag & 0xffU);
}

} // namespace rdmadev::soft
