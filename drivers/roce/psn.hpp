// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>

namespace rdmadev::roce {

/// A packet sequence number: 24 bits, compared modulo 2^24.
class Psn {
public:
    constexpr Psn() noexcept = default;
    /// Ignores the top 8 bits.
    constexpr explicit Psn(uint32_t value) noexcept : shifted_(value << kShift) {}

    [[nodiscard]] constexpr uint32_t value() const noexcept { return shifted_ >> kShift; }

    constexpr Psn &operator+=(uint32_t packets) noexcept
    {
        shifted_ += packets << kShift;
        return *this;
    }
    constexpr Psn &operator++() noexcept { return *this += 1; }
    friend constexpr Psn operator+(Psn psn, uint32_t packets) noexcept { return psn += packets; }
    friend constexpr Psn operator-(Psn psn, uint32_t packets) noexcept
    {
        return psn += 0U - packets;
    }

    /// How far @p later is ahead, from 0 to 2^24 - 1.
    friend constexpr uint32_t operator-(Psn later, Psn earlier) noexcept
    {
        return (later.shifted_ - earlier.shifted_) >> kShift;
    }

    friend constexpr bool operator==(Psn, Psn) noexcept = default;
    /// Half of all PSNs come before any one, and half after.
    friend constexpr bool operator<(Psn a, Psn b) noexcept
    {
        return static_cast<int32_t>(a.shifted_ - b.shifted_) < 0;
    }
    friend constexpr bool operator<=(Psn a, Psn b) noexcept { return !(b < a); }

private:
    /// Kept in the top bits, where the machine's own arithmetic wraps it.
    static constexpr unsigned kShift = 8;
    uint32_t shifted_ = 0;
};

static_assert(Psn{0xffffff} + 1 == Psn{0} && Psn{0xffffff} < Psn{0} && Psn{1} - Psn{0xffffff} == 2);

/// Decides when packets that arrive beyond a gap are worth a recovery: once for each gap, and again
/// each time that the sender has started over and the missing packet is still missing.
class GapWatch {
public:
    constexpr explicit GapWatch(Psn expected = {}) noexcept
        : gap_(expected - 1), first_(gap_), latest_(gap_)
    {}

    constexpr bool is_news(Psn expected, Psn arrived) noexcept
    {
        const bool news = expected != gap_ || arrived <= first_;
        first_ = news ? arrived : first_;
        gap_ = expected;
        latest_ = arrived;
        return news;
    }

    /// The last packet that arrived beyond a gap.
    [[nodiscard]] constexpr Psn latest() const noexcept { return latest_; }

private:
    Psn gap_;
    Psn first_; ///< Beyond the gap. When this one comes again, the sender has started over.
    Psn latest_;
};

} // namespace rdmadev::roce
