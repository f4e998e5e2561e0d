// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "psn.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace rdmadev::roce {

/// Some of a stretch of PSNs that slides along. Whoever moves the stretch on removes those that it
/// leaves behind. A range is from one PSN up to another, and lies within the stretch.
class PsnSet {
public:
    using Word = uint64_t;
    static constexpr uint32_t kWordBits = 64;
    static constexpr uint32_t kSize = 2048;
    /// The length of the stretch, which wherever it starts takes no word twice.
    static constexpr uint32_t kReach = kSize - kWordBits;

    static constexpr uint32_t index_of(Psn psn) noexcept { return psn.value() % kSize; }
    static constexpr Word bit(Psn psn) noexcept { return Word{1} << psn.value() % kWordBits; }
    /// The first PSN of its word.
    static constexpr Psn word_start(Psn psn) noexcept { return psn - psn.value() % kWordBits; }

    [[nodiscard]] Word word(Psn any) const noexcept { return words_[index_of(any) / kWordBits]; }
    Word &word(Psn any) noexcept { return words_[index_of(any) / kWordBits]; }

    [[nodiscard]] bool has(Psn psn) const noexcept { return (word(psn) & bit(psn)) != 0; }
    void add(Psn psn) noexcept { word(psn) |= bit(psn); }
    void remove(Psn psn) noexcept { word(psn) &= ~bit(psn); }

    void add(Psn from, Psn to) noexcept
    {
        for_each_word(from, to, [this](Psn start, Word mask) { word(start) |= mask; });
    }
    void remove(Psn from, Psn to) noexcept
    {
        for_each_word(from, to, [this](Psn start, Word mask) { word(start) &= ~mask; });
    }
    [[nodiscard]] uint32_t count(Psn from, Psn to) const noexcept
    {
        uint32_t sum = 0;
        for_each_word(from, to,
                      [&](Psn start, Word mask) { sum += std::popcount(word(start) & mask); });
        return sum;
    }

    /// The first that it has or, without @p present, lacks. Gives @p to if there is none.
    [[nodiscard]] Psn find(Psn from, Psn to, bool present = true) const noexcept
    {
        for (Psn at = from; at < to; at = word_start(at) + kWordBits) {
            const Word rest = (present ? word(at) : ~word(at)) >> at.value() % kWordBits;
            if (rest != 0) {
                return std::min(at + static_cast<uint32_t>(std::countr_zero(rest)), to);
            }
        }
        return to;
    }

    /// Calls @p visit with the start of each word of a range, and the range's bits in it.
    static void for_each_word(Psn from, Psn to, auto visit) noexcept
    {
        for (Psn at = from; at < to; at = word_start(at) + kWordBits) {
            const Psn start = word_start(at);
            const Word below_end = to - start < kWordBits ? bit(to) - 1 : ~Word{};
            visit(start, below_end & ~(bit(at) - 1));
        }
    }

private:
    std::array<Word, kSize / kWordBits> words_{};
};

} // namespace rdmadev::roce
