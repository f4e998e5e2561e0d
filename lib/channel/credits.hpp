// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "wire.hpp"

#include <algorithm>

namespace rdmadev::channel {

/// Who may send how many frames. Each takes one of the peer's receives, and tells how many this end
/// has posted. A frame that only tells is a grant, and its receive is posted again at once. All the
/// counts wrap.
class Credits {
public:
    /// Data leaves these for grants, or two ends that both send could never say that they have
    /// read.
    static constexpr uint32_t kReserve = 2;

    [[nodiscard]] bool allow_data() const noexcept { return left() > kReserve; }

    /// Whether a grant should be sent. Any lower threshold would have two ends with nearly full
    /// windows grant each other's grants for ever.
    [[nodiscard]] bool grant_is_due() const noexcept
    {
        const uint32_t untold = posted_ - told_;
        const uint32_t peers = told_ - arrived_;
        return left() != 0 && untold != 0 &&
               (untold >= std::max(window_ / 4, kFirstWindow / 2) || peers == 0 ||
                (peers <= kReserve && peers + untold >= kReserve + 2));
    }

    /// Gives what the frame is to tell.
    uint32_t spend() noexcept
    {
        ++sent_;
        return told_ = posted_;
    }
    /// For a closing frame, which costs nothing and tells nothing new.
    [[nodiscard]] uint32_t told() const noexcept { return told_; }

    /// False if the peer has broken the rules.
    [[nodiscard]] bool hear(uint32_t peers_posted) noexcept
    {
        const bool sane = arrived_++ != told_ && peers_posted - sent_ <= kLargestWindow &&
                          peers_posted - sent_ >= left();
        allowed_ = sane ? peers_posted : sent_;
        return sane;
    }

    void note_posted(uint32_t count) noexcept { posted_ += count; }
    [[nodiscard]] uint32_t window() const noexcept { return window_; }
    void widen(uint32_t count) noexcept { window_ += count; }

private:
    [[nodiscard]] uint32_t left() const noexcept { return allowed_ - sent_; }

    uint32_t sent_ = 0;
    uint32_t allowed_ = kFirstWindow;
    uint32_t arrived_ = 0;
    uint32_t posted_ = kFirstWindow;
    uint32_t told_ = kFirstWindow;
    uint32_t window_ = kFirstWindow;
};

} // namespace rdmadev::channel
