// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "psn_set.hpp"

#include <optional>

namespace rdmadev::roce {

/// What a requester knows of each outstanding PSN while it recovers selectively.
///
///     begin          executed                 heard              end
///       | a READ's or atomic's  | the request is held  | no news   |
///       | response is held or   | by the peer, or is   |           |
///       | missing               | missing              |           |
///
/// A missing packet counts as lost once enough that were sent after it have arrived, or a probe
/// that was has been answered. No clock is involved, so a delay never causes a resend.
class Scoreboard {
public:
    Scoreboard(Psn begin, uint16_t last_probe) noexcept // NOLINT(*-member-init)
        : begin_(begin), executed_(begin), heard_(begin), probed_(begin), troubled_(begin),
          lost_from_(begin), answered_probe_(last_probe)
    {}

    /// The peer has carried out all before this, and has sent their responses.
    [[nodiscard]] Psn executed() const noexcept { return executed_; }
    [[nodiscard]] bool has_arrived(Psn psn) const noexcept { return arrived_.has(psn); }
    /// Whether all that it knows of has been acknowledged.
    [[nodiscard]] bool is_settled() const noexcept { return begin_ == troubled_; }
    [[nodiscard]] bool has_repaired() const noexcept { return has_repaired_; }
    /// How many PSNs have no packet in the network.
    [[nodiscard]] uint32_t out_of_flight() const noexcept { return out_of_flight_; }

    /// Forgets what is before it. It must hear of all progress at once.
    void move_to(Psn unacked) noexcept;
    /// Moves executed() on over one request. Those of @p fetch then wait for their responses.
    void note_executed(Psn end, bool fetch) noexcept;
    /// Takes one word of outstanding PSNs whose packets the peer holds, or we do.
    void note_held(Psn start, PsnSet::Word held) noexcept;

    /// The peer has seen this probe, which followed at least all before @p end.
    void note_answer(uint16_t probe, Psn end) noexcept;

    /// Calls @p on_lost for each PSN that is newly lost. One may be overtaken by @p tolerance
    /// others.
    void update(uint32_t tolerance, auto on_lost) noexcept
    {
        const Psn end = troubled_;
        for (Psn psn = arrived_.find(begin_, end, false); psn != end;
             psn = arrived_.find(psn + 1, end, false)) {
            if (!lost_.has(psn) && is_overdue(psn, tolerance)) {
                lost_.add(psn);
                ++out_of_flight_;
                lost_from_ = std::min(lost_from_, psn);
                on_lost(psn);
            }
        }
    }

    [[nodiscard]] std::optional<Psn> first_lost() noexcept
    {
        lost_from_ = lost_.find(lost_from_, troubled_);
        return lost_from_ != troubled_ ? std::optional{lost_from_} : std::nullopt;
    }
    /// Where the lost PSNs that start at @p from end, and at most @p limit.
    [[nodiscard]] Psn end_of_loss(Psn from, Psn limit) const noexcept
    {
        return lost_.find(from, limit, false);
    }
    /// These were sent again, ahead of the PSN @p next and after the probe @p probe.
    void note_repaired(Psn from, Psn to, Psn next, uint16_t probe) noexcept;

private:
    struct Repair {
        uint16_t lead; ///< From its own PSN to the next that was sent.
        uint16_t probe;
    };

    [[nodiscard]] bool is_overdue(Psn psn, uint32_t tolerance) const noexcept;
    [[nodiscard]] uint32_t count_out_of_flight(Psn from, Psn to) const noexcept;
    void note_heard(Psn end) noexcept;

    Psn begin_;
    Psn executed_;
    Psn heard_;
    Psn probed_;
    Psn troubled_;               ///< The sets have nothing from here on.
    Psn lost_from_;              ///< None before it is lost.
    uint32_t out_of_flight_ = 0; ///< Those in arrived_ and in lost_, which share none.
    uint16_t answered_probe_;
    bool has_repaired_ = false;
    PsnSet arrived_;
    PsnSet lost_; ///< And not yet sent again.
    PsnSet repaired_;
    std::array<Repair, PsnSet::kSize> repairs_; ///< For those in repaired_.
};

} // namespace rdmadev::roce
