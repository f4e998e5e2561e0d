// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "psn.hpp"
#include "round_trip.hpp"

namespace rdmadev::roce {

/// How many packets a requester may have in the network. It grows in each round trip, and is cut
/// when a queue stands on the path or loss is heavy. Below one, packets go a few round trips apart.
/// doc/loss.md gives the reasons for its rules.
class Window {
public:
    /// Unless it @p adapts, it stays at its limit.
    Window(uint32_t limit, bool adapts) noexcept;

    [[nodiscard]] float size() const noexcept { return size_; }
    [[nodiscard]] uint32_t packets() const noexcept { return packets_; }
    [[nodiscard]] bool paces() const noexcept { return size_ < 1; }
    /// For one that paces.
    [[nodiscard]] soft::Time spacing(const RoundTrip &round_trip) const noexcept;

    [[nodiscard]] bool is_in_the_way() const noexcept
    {
        return was_full_ || late_rounds_ != 0 || paces();
    }
    /// It has kept something from being sent.
    void note_full() noexcept { was_full_ = true; }
    /// Something has arrived, in the engine's step of this number.
    void note_progress(uint64_t step) noexcept
    {
        if (const auto low = static_cast<uint8_t>(step); low != last_step_) {
            last_step_ = low;
            steps_ = std::min<uint8_t>(steps_ + 1, kSpread);
        }
    }

    // These return whether they cut it. The round trip that is being timed then counts for nothing.
    /// A packet, one of @p in_flight, was answered after @p sample. @p round_trip has yet to take
    /// that.
    bool end_round(Delay sample, const RoundTrip &round_trip, uint32_t in_flight,
                   uint32_t limit) noexcept;
    /// A loss has wasted @p packets. @p next is the first PSN that has never been sent.
    bool on_loss(Psn next, uint32_t packets, uint32_t in_flight) noexcept;
    bool on_timeout(uint32_t in_flight) noexcept;

    /// The packet that was being timed, or its answer, has been lost.
    void abandon_round() noexcept { follows_cut_ = false; }

private:
    static constexpr uint8_t kSpread = 3;

    /// What the path takes with no queue, or zero if that is not known.
    [[nodiscard]] Delay own_delay(const RoundTrip &round_trip) const noexcept;
    [[nodiscard]] Delay longest_fine(const RoundTrip &round_trip) const noexcept;
    bool on_late(Delay sample, const RoundTrip &round_trip, uint32_t in_flight) noexcept;
    bool cut(float factor, uint32_t in_flight, float least) noexcept;
    void resize(float size) noexcept;

    float size_ = 0;
    uint32_t packets_ = 0;
    Delay proven_{};     ///< A delay that no cut has removed.
    Delay least_late_{}; ///< Of the late rounds.
    Psn last_loss_;
    uint16_t debt_ = 0; ///< Losses add to it, and the packets between them pay it off.
    uint8_t steps_ = 0; ///< That brought progress in this round.
    uint8_t last_step_ = 0;
    uint8_t late_rounds_ = 0; ///< In a row.
    bool adapts_ : 1;
    bool doubles_ : 1 = true;
    bool was_full_ : 1 = false;
    bool follows_cut_ : 1 = false; ///< This round is the first since a cut.
    bool had_heavy_loss_ : 1 = false;
    bool is_uneven_ : 1 =
        false; ///< The late rounds differ, though it has next to nothing in flight.
};

} // namespace rdmadev::roce
