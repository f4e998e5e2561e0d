// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/buffer.hpp"
#include "support/pattern.hpp"

#include <sanitizer/asan_interface.h>

#include <vector>

namespace rdmadev::test::fuzz {

/// Registered memory of which the device may touch only what is lent to it. The rest is poisoned,
/// and holds a pattern too, since AddressSanitizer does not see into DPDK or ISA-L.
class GuardedMemory {
public:
    using Piece = std::span<std::byte>;
    enum class Use : uint8_t { kNone, kRead, kWrite };

    explicit GuardedMemory(rdmadev_pd *pd)
        : whole(pd, kSize, RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND)
    {
        fill_pattern(whole.bytes(), kSeed);
        take_back(whole.bytes());
    }
    ~GuardedMemory() { ASAN_UNPOISON_MEMORY_REGION(whole.bytes().data(), kSize); }

    [[nodiscard]] bool has_room(size_t size) const { return used_ + size + kGuard <= kSize; }

    /// No byte is lent twice.
    Piece lend(size_t size, Use use)
    {
        const Piece piece = whole.bytes(used_, size);
        used_ += (size + kGuard) / 8 * 8;
        if (use != Use::kNone) {
            ASAN_UNPOISON_MEMORY_REGION(piece.data(), size);
        }
        if (use == Use::kWrite) {
            writable_.push_back(piece);
        }
        return piece;
    }

    static void take_back(Piece piece) { ASAN_POISON_MEMORY_REGION(piece.data(), piece.size()); }

    /// For the end: it lifts the poison.
    void expect_intact_guards() const
    {
        ASAN_UNPOISON_MEMORY_REGION(whole.bytes().data(), kSize);
        for (const Piece piece : writable_) {
            fill_pattern(piece, kSeed, piece.data() - whole.bytes().data());
        }
        EXPECT_TRUE(has_pattern(whole.bytes(), kSeed)) << "outside what the device may write";
    }

    Buffer whole;

private:
    static constexpr size_t kSize = size_t{48} * 1024;
    static constexpr size_t kGuard = 64;
    static constexpr uint64_t kSeed = 3;

    size_t used_ = kGuard;
    std::vector<Piece> writable_;
};

} // namespace rdmadev::test::fuzz
