// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "packet.hpp"
#include "psn_set.hpp"
#include "stock.hpp"
#include "timer.hpp"

namespace rdmadev::roce {

/// How many of a worker's QPs can recover selectively at once, in each role. Others go back N.
inline constexpr uint32_t kMaxRecovering = 2048;

/// The packets that have come to one half of a QP from beyond a gap, until their turn. They are
/// copies, so they keep no mbuf from the port, and may be dropped at any time.
class EarlyPackets final : soft::Timer {
public:
    class Copy {
    public:
        static constexpr uint32_t kLongest = core::kLargestMtu + kIpOverhead;

        explicit Copy(const Packet &packet) noexcept;
        [[nodiscard]] Packets packets() const noexcept { return {&packet_, 1}; }

    private:
        rdmadev_roce_packet packet_;
        std::array<std::byte, kLongest> bytes_;
    };

    /// A worker's.
    struct Store {
        Stock<Copy> copies{5120};
        Stock<EarlyPackets> sets{2 * kMaxRecovering};
    };

    /// Ends its own loan, @p self, if its gap stays for long.
    EarlyPackets(Store &store, soft::TimerQueue &timers, Loan<EarlyPackets> &self, Psn expected,
                 soft::Time now) noexcept;
    ~EarlyPackets() override { move_to(end_); }

    enum class Outcome : uint8_t { held, duplicate, dropped };
    /// For a packet after the expected one, which stands for @p psns of them. A QP gets no more
    /// room than it leaves for the others.
    Outcome hold(const Packet &packet, uint32_t psns) noexcept;

    /// Moves on to @p expected, and gives that packet if it is here.
    Loan<Copy> take(Psn expected, soft::Time now) noexcept;

    [[nodiscard]] bool empty() const noexcept { return count_ == 0; }
    /// What its packets stand for, up to end().
    [[nodiscard]] const PsnSet &covered() const noexcept { return covered_; }
    [[nodiscard]] Psn end() const noexcept { return end_; }

private:
    static constexpr soft::Time kPatience = std::chrono::milliseconds{250};
    /// The last of the store is only for QPs that hold few.
    static constexpr uint32_t kReserve = 1024;
    static constexpr uint32_t kFew = 8;

    void on_timer() noexcept override { self_.reset(); }
    void move_to(Psn expected) noexcept;
    Loan<Copy> remove(Psn psn) noexcept;

    Store &store_;
    Loan<EarlyPackets> &self_;
    Psn expected_;
    Psn end_;
    uint32_t count_ = 0;
    PsnSet covered_;
    PsnSet held_;
    /// Owned, for those in held_. The rest are unset, which keeps a short loan cheap.
    std::array<Copy *, PsnSet::kSize> copies_;
};

} // namespace rdmadev::roce
