// SPDX-License-Identifier: BSD-3-Clause
#include "window.hpp"

#include <cmath>

namespace rdmadev::roce {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kFirstSize = 32;
constexpr float kSmallestForDelay = 1.0F / 16;
constexpr float kSmallest = 1.0F / 64;

/// Any round trip below this is fine. It is the same for all, so that one who has joined a standing
/// queue does not take that for the path's own delay.
constexpr Delay kFineDelay = 50us;
/// What a turn's packets add by waiting for each other.
constexpr Delay kBurstDelay = 16us;
/// No switch queues for this long.
constexpr Delay kLongPath = 2ms;

// After so many late rounds in a row it goes below one packet, and then takes the delay for the
// path's own: sooner if that is steady.
constexpr uint8_t kRoundsToPace = 8;
constexpr uint8_t kRoundsToProveSteady = 13;
constexpr uint8_t kRoundsToProve = 24;

/// Loss is heavy if more than one packet in this many is lost, and then by more than a few packets.
constexpr uint32_t kLossWeight = 8;
constexpr uint32_t kHeavyDebt = 8 * kLossWeight;

} // namespace

Window::Window(uint32_t limit, bool adapts) noexcept : adapts_(adapts)
{
    resize(static_cast<float>(adapts ? std::min(limit, kFirstSize) : limit));
}

void Window::resize(float size) noexcept
{
    size_ = size;
    packets_ = std::max(static_cast<uint32_t>(size), 1U);
}

soft::Time Window::spacing(const RoundTrip &round_trip) const noexcept
{
    return std::chrono::duration_cast<soft::Time>(
        (round_trip.is_known() ? round_trip.smoothed() : kFineDelay) / size_);
}

bool Window::cut(float factor, uint32_t in_flight, float least) noexcept
{
    if (!adapts_ || follows_cut_ || size_ <= least) {
        return false;
    }
    constexpr uint32_t kFew = 16;
    const float used = size_ < kFew ? size_ : static_cast<float>(std::max(in_flight, kFew));
    resize(std::clamp(used * factor, least, size_));
    doubles_ = false;
    follows_cut_ = true;
    return true;
}

Delay Window::own_delay(const RoundTrip &round_trip) const noexcept
{
    return proven_ == Delay{} && round_trip.least() < kFineDelay ? round_trip.least() : proven_;
}

Delay Window::longest_fine(const RoundTrip &round_trip) const noexcept
{
    const Delay jitter = round_trip.jitter();
    const Delay margin =
        proven_ != Delay{} ? proven_ / 4 + std::max(kBurstDelay, 2 * jitter) : kBurstDelay;
    return std::max({kFineDelay, 3 * jitter, own_delay(round_trip) + margin});
}

bool Window::end_round(Delay sample, const RoundTrip &round_trip, uint32_t in_flight,
                       uint32_t limit) noexcept
{
    const bool was_full = was_full_;
    const bool follows_cut = follows_cut_;
    was_full_ = follows_cut_ = false;
    // A queue lets packets out one by one. What is answered all at once has waited for a poll.
    const bool is_telling = std::exchange(steps_, 0) == kSpread ||
                            (was_full && packets_ <= kSpread) || late_rounds_ > 1;
    const bool path_is_shorter = sample < proven_ - proven_ / 8;
    proven_ -= std::max(proven_ - sample, Delay{}) / (follows_cut ? 1 : 8);
    if (adapts_ && is_telling && sample > longest_fine(round_trip)) {
        return on_late(sample, round_trip, in_flight);
    }
    late_rounds_ = 0;
    had_heavy_loss_ = is_uneven_ = false;
    float step = doubles_ ? size_ : std::sqrt(size_) / (paces() ? 8.0F : 4.0F);
    if (const Delay own = own_delay(round_trip);
        sample < own + own / 8 + kBurstDelay / 4 && !path_is_shorter) { // Nothing is queued.
        step = std::max(step, size_ / (follows_cut ? 2.0F : 8.0F));
    }
    const auto most = static_cast<float>(was_full ? limit : std::min(limit, kFirstSize));
    resize(std::max(size_, std::min(size_ + step, most)));
    return false;
}

/// All who share a queue see it and give way together, so it goes. A delay that stays is the path's
/// own, or that of a peer who is polled seldom.
bool Window::on_late(Delay sample, const RoundTrip &round_trip, uint32_t in_flight) noexcept
{
    is_uneven_ =
        is_uneven_ || (late_rounds_ >= kRoundsToPace && abs(sample - least_late_) > sample / 8);
    least_late_ = late_rounds_ == 0 ? sample : std::min(least_late_, sample);
    late_rounds_ = std::min<uint8_t>(late_rounds_ + 1, kRoundsToProve);
    const bool is_smallest = size_ <= kSmallestForDelay;
    const bool is_proven = is_smallest && !had_heavy_loss_ &&
                           late_rounds_ >= (is_uneven_ ? kRoundsToProve : kRoundsToProveSteady);
    had_heavy_loss_ = had_heavy_loss_ && !is_smallest;
    if (is_proven ||
        (proven_ == Delay{} && round_trip.is_known() && round_trip.least() > kLongPath)) {
        proven_ = least_late_;
        resize(std::max(size_, 1.0F));
        doubles_ = true;
        late_rounds_ = 0;
        return false;
    }
    return (late_rounds_ > 1 || doubles_) &&
           cut(0.5F, in_flight, late_rounds_ < kRoundsToPace ? 1 : kSmallestForDelay);
}

bool Window::on_loss(Psn next, uint32_t packets, uint32_t in_flight) noexcept
{
    const uint32_t debt = debt_ - std::min<uint32_t>(debt_, next - std::exchange(last_loss_, next));
    const uint32_t added = std::max(packets, kLossWeight);
    debt_ = static_cast<uint16_t>(
        std::min({debt + added, std::max(4 * kHeavyDebt, added), uint32_t{UINT16_MAX}}));
    if (debt <= kHeavyDebt) {
        return false;
    }
    had_heavy_loss_ = true;
    if (follows_cut_ && size_ >= 2 && packets == 1) { // It comes down to what gets through.
        resize(size_ - 1);
    }
    return cut(debt > 3 * kHeavyDebt ? 0.5F : 0.75F, std::min(in_flight, packets_), kSmallest);
}

bool Window::on_timeout(uint32_t in_flight) noexcept
{
    follows_cut_ = false;
    return cut(0.5F, std::min(in_flight, packets_), 1);
}

} // namespace rdmadev::roce
