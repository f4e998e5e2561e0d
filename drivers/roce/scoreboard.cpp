// SPDX-License-Identifier: BSD-3-Clause
#include "scoreboard.hpp"

#include <cassert>

namespace rdmadev::roce {

uint32_t Scoreboard::count_out_of_flight(Psn from, Psn to) const noexcept
{
    return arrived_.count(from, to) + lost_.count(from, to);
}

void Scoreboard::note_heard(Psn end) noexcept
{
    heard_ = std::max(heard_, end);
    troubled_ = std::max(troubled_, end);
}

void Scoreboard::note_executed(Psn end, bool fetch) noexcept
{
    out_of_flight_ -= count_out_of_flight(executed_, end);
    lost_.remove(executed_, end);
    repaired_.remove(executed_, end);
    if (fetch) {
        arrived_.remove(executed_, end);
    } else {
        arrived_.add(executed_, end);
        out_of_flight_ += end - executed_;
    }
    executed_ = end;
    note_heard(end);
}

void Scoreboard::note_held(Psn start, PsnSet::Word held) noexcept
{
    if (held != 0) {
        out_of_flight_ += std::popcount(held & ~(arrived_.word(start) | lost_.word(start)));
        arrived_.word(start) |= held;
        lost_.word(start) &= ~held;
        note_heard(start + static_cast<uint32_t>(std::bit_width(held)));
    }
}

void Scoreboard::note_answer(uint16_t probe, Psn end) noexcept
{
    answered_probe_ = probe;
    probed_ = std::max(probed_, end);
    troubled_ = std::max(troubled_, end);
}

void Scoreboard::move_to(Psn unacked) noexcept
{
    assert(out_of_flight_ == count_out_of_flight(begin_, troubled_));
    const Psn passed = std::min(unacked, troubled_);
    out_of_flight_ -= count_out_of_flight(begin_, passed);
    for (PsnSet *set : {&arrived_, &lost_, &repaired_}) {
        set->remove(begin_, passed);
    }
    begin_ = unacked;
    for (Psn *mark : {&executed_, &heard_, &probed_, &troubled_, &lost_from_}) {
        *mark = std::max(*mark, unacked);
    }
}

bool Scoreboard::is_overdue(Psn psn, uint32_t tolerance) const noexcept
{
    if (!repaired_.has(psn)) {
        return psn + 1 + tolerance < heard_ || psn < probed_;
    }
    const Repair repair = repairs_[PsnSet::index_of(psn)];
    return psn + repair.lead + tolerance < heard_ ||
           static_cast<int16_t>(answered_probe_ - repair.probe) > 0;
}

void Scoreboard::note_repaired(Psn from, Psn to, Psn next, uint16_t probe) noexcept
{
    out_of_flight_ -= lost_.count(from, to);
    lost_.remove(from, to);
    repaired_.add(from, to);
    troubled_ = std::max(troubled_, to);
    has_repaired_ = true;
    for (Psn psn = from; psn != to; ++psn) {
        repairs_[PsnSet::index_of(psn)] = {static_cast<uint16_t>(next - psn), probe};
    }
}

} // namespace rdmadev::roce
