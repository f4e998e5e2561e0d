// SPDX-License-Identifier: BSD-3-Clause
// The requester's part in selective recovery, and its probes.

#include "requester.hpp"

namespace rdmadev::roce {

using Ending = soft::Turn::Ending;

Requester::Extent Requester::extent_of(soft::Request request, Psn first) const noexcept
{
    const bool is_sent = !core::kKeyChanges.has(request.opcode());
    return {request, first, first + (is_sent ? path_.mtu.packets_for(request.header().length) : 0)};
}

Requester::Extent Requester::find(Psn psn, Extent extent) const noexcept
{
    while (extent.end <= psn) {
        extent = extent_of(extent.request.next(), extent.end);
    }
    return extent;
}

Psn Requester::end_of_part(const Extent &extent, Psn psn) const noexcept
{
    const bool is_read = extent.request.opcode() == RDMADEV_WR_RDMA_READ;
    return std::min(psn + (is_read ? rest_of_part(psn - extent.first, 1) : 1), extent.end);
}

bool Requester::start_recovery() noexcept
{
    if (selective_ && !recovery_) {
        recovery_ = path_.environment.recoveries.lend(unacked_, probes_.number());
    }
    return recovery_ != nullptr;
}

void Requester::note_executed(Psn end) noexcept
{
    Scoreboard &board = recovery_->board;
    if (end <= board.executed()) {
        return;
    }
    for (Extent extent = oldest(); board.executed() != end;) {
        extent = find(board.executed(), extent);
        board.note_executed(std::min(extent.end, end), core::kFetches.has(extent.request.opcode()));
    }
}

void Requester::hold(const Packet &response) noexcept
{
    const Psn psn = response.psn();
    switch (path_.environment.hold(recovery_->responses, unacked_, response, 1)) {
    case EarlyPackets::Outcome::held:
        recovery_->board.note_held(PsnSet::word_start(psn), PsnSet::bit(psn));
        break;
    case EarlyPackets::Outcome::duplicate:
        note_duplicate();
        break;
    case EarlyPackets::Outcome::dropped:
        break;
    }
}

void Requester::note_duplicate() noexcept
{
    if (has_repaired_) {
        has_repaired_ = false;
        tolerance_ = static_cast<uint8_t>(std::min<unsigned>(2U * tolerance_, kMostTolerance));
    }
}

bool Requester::on_report(const Packet &packet) noexcept
{
    const std::span<const std::byte> body = packet.body();
    if (!selective_ || body.size() % sizeof(PsnSet::Word) != kProbeSize) {
        return false;
    }
    Psn expected = packet.psn();
    const uint32_t flags = load32(body.data());
    if ((flags & kSawDuplicateBit) != 0) {
        note_duplicate();
    }
    if (unacked_ == unsent_ || expected - unacked_ > unsent_ - unacked_) {
        return true;
    }
    const auto probe = static_cast<uint16_t>(flags);
    const bool answers = probes_.take_answer(probe);
    if (answers && timing_ && round_is_probed_) {
        restart_probed_round();
    }
    const Psn before = unacked_;
    const bool in_order = acknowledge(expected);
    if (unacked_ != before) {
        on_progress();
    }
    auto held = body.subspan(kProbeSize);
    const bool misses_probed = answers && unacked_ < probes_.end();
    if (misses_probed && cursor_.psn < expected) {
        expected = probes_.end(); // Since a rewind it has asked again only for so much.
        held = {};
    }
    const bool shows_gap = !in_order || !held.empty() || misses_probed;
    // Beyond the cursor, it speaks of what was sent before a rewind.
    if (shows_gap && expected <= cursor_.psn && in_flight() != 0 && !start_recovery() &&
        (answers || gap_.is_news(unacked_, cursor_.psn))) {
        resend_soon();
    }
    if (recovery_ && recovery_->board.executed() <= expected && expected <= cursor_.psn) {
        recovery_->board.note_answer(probe,
                                     answers ? std::min(probes_.end(), cursor_.psn) : expected);
        note_held_by_peer(expected, held);
    }
    if (recovery_) {
        take_stock();
    }
    return true;
}

void Requester::note_held_by_peer(Psn expected, std::span<const std::byte> words) noexcept
{
    Scoreboard &board = recovery_->board;
    note_executed(expected);
    if (expected != cursor_.psn && board.has_arrived(expected)) {
        resend_soon(); // The peer has let go of what it held.
        return;
    }
    PsnSet::for_each_word(expected, cursor_.psn, [&](Psn first, PsnSet::Word mask) {
        if (!words.empty()) {
            board.note_held(first, load64(words.data()) & mask);
            words = words.subspan(sizeof mask);
        }
    });
}

bool Requester::catch_up() noexcept
{
    const Psn before = unacked_;
    acknowledge(recovery_->board.executed());
    if (unacked_ != before) {
        on_progress();
        return true;
    }
    if (const auto next = path_.environment.take(recovery_->responses, unacked_)) {
        take_run(next->packets());
    }
    if (recovery_ && unacked_ == before && recovery_->board.has_arrived(unacked_)) {
        resend_soon(); // We have let go of it.
    }
    return unacked_ != before;
}

void Requester::take_stock() noexcept
{
    while (recovery_ && unacked_ < recovery_->board.executed() && catch_up()) {
    }
    if (!recovery_) {
        return;
    }
    Scoreboard &board = recovery_->board;
    const uint32_t flight = in_flight();
    std::optional<Extent> extent; // With nothing outstanding, the oldest slot is the owner's.
    Psn counted = unacked_;
    board.update(tolerance_, [&](Psn psn) {
        if (counted <= psn) { // A lost READ request is one packet, however many PSNs it has.
            extent = find(psn, extent ? *extent : oldest());
            counted = psn < board.executed() ? psn + 1 : end_of_part(*extent, psn);
            note_loss(1, flight);
        }
    });
    window_.note_progress(path_.environment.steps());
    if (timing_ && timed_ < cursor_.psn && board.has_arrived(timed_)) {
        end_round();
    }
    if (board.is_settled()) {
        if (board.has_repaired() && tolerance_ > kLeastTolerance) {
            --tolerance_;
        }
        recovery_.reset();
    }
    qp_.schedule();
}

/// A READ may overshoot the window by a part, which is not to keep a repair waiting.
uint32_t Requester::room_to_repair() const noexcept
{
    const uint32_t most =
        window_.packets() + (fetches_sent_ != fetches_done_ ? read_part_ - 1U : 0);
    return most - std::min(most, in_flight());
}

uint32_t Requester::repair(uint32_t quantum) noexcept
{
    Scoreboard &board = recovery_->board;
    uint32_t sent = 0;
    Extent extent = oldest();
    for (auto psn = board.first_lost(); psn && sent != quantum; psn = board.first_lost()) {
        if (room_to_repair() == 0) {
            window_.note_full();
            break;
        }
        if (path_.reserve(1) == 0) {
            break;
        }
        extent = find(*psn, extent);
        const bool lacks_response = *psn < board.executed();
        Psn end = end_of_part(extent, *psn);
        if (lacks_response) {
            const uint32_t most = std::min(kLongestRepair, room_to_repair());
            end = board.end_of_loss(*psn, std::min({end, *psn + most, board.executed()}));
        }
        if (!resend(extent, *psn, end, lacks_response)) {
            rewind(); // The requests before it finish first, and then it fails.
            return sent;
        }
        board.note_repaired(*psn, end, cursor_.psn, probes_.number());
        qp_.counters().retransmitted_packets.add(end - *psn);
        ++sent;
        if (timing_ && timed_ - *psn < end - *psn) {
            abandon_round();
        }
        if (!timing_) {
            start_round(*psn);
        }
    }
    if (sent != 0) {
        has_repaired_ = true;
        probes_.reset_delay();
        start_timeout();
        arm();
    }
    return sent;
}

uint32_t Requester::probe() noexcept
{
    if (!selective_ && path_.outbox != nullptr && path_.outbox->is_backed_up()) {
        probes_.clear_due(); // What is overdue may not have left yet, and a duplicate is dear.
        return 0;
    }
    if (path_.reserve(1) == 0) {
        return 0;
    }
    if (probes_.is_due()) {
        probes_.clear_due();
        path_.environment.counters.tail_probes.add();
        round_is_probed_ = true;
    }
    if (selective_) {
        Outbox::Batch batch = path_.open_batch(1);
        store32(batch.start(), probes_.ask(cursor_.psn));
        batch.describe(Signal::probe, cursor_.psn, kProbeSize);
        batch.finish();
        return 1;
    }
    // Any other peer gets the oldest packet again. If that one alone is then acknowledged, and
    // silence follows, the peer has none of the rest.
    if (probes_.found_only_duplicate()) {
        resend_soon();
        return 0;
    }
    const Extent extent = find(unacked_, oldest());
    const Psn end = end_of_part(extent, unacked_);
    if (!resend(extent, unacked_, end, false)) {
        return 0; // Its key has gone, which matters only if it was lost.
    }
    qp_.counters().retransmitted_packets.add(end - unacked_);
    probes_.note_duplicate(end);
    return 1;
}

bool Requester::waits_for_pace() noexcept
{
    if (!window_.paces() || in_flight() != 0 || rnr_pause_) {
        return false;
    }
    const soft::Time due = round_start_ + window_.spacing(round_trip_);
    if (unacked_ == unsent_) {
        stop();
    }
    if (due <= path_.environment.now()) {
        return false;
    }
    window_.note_full();
    start(std::min(due, Timer::due()));
    return true;
}

soft::Turn Requester::repair_and_send_on(uint32_t quantum) noexcept
{
    const uint32_t repairs = recovery_ ? repair(quantum) : 0;
    qp_.counters().tx_packets.add(repairs);
    if (recovery_ && recovery_->board.first_lost()) {
        return {room_to_repair() != 0 ? Ending::no_room : Ending::waiting, repairs};
    }
    const uint32_t window =
        recovery_ ? std::min(window_.packets() + recovery_->board.out_of_flight(), kReach)
                  : window_.packets();
    const soft::Turn turn = send_on(quantum - repairs, window);
    return {turn.ending, turn.sent + repairs};
}

soft::Turn Requester::transmit_with_care(uint32_t quantum) noexcept
{
    soft::Turn turn =
        waits_for_pace() ? soft::Turn{Ending::waiting, 0} : repair_and_send_on(quantum);
    // If no later packets are going to show what has become of these, a probe must.
    const bool is_stuck = recovery_ && in_flight() != 0 && turn.ending != Ending::no_room &&
                          (turn.ending == Ending::empty || in_flight() < window_.packets());
    if (probes_.is_due() && !awaits_answer()) {
        probes_.clear_due();
    }
    if (probes_.is_due() || (is_stuck && (turn.sent != 0 || !probes_.is_asking()))) {
        const Psn cursor = cursor_.psn;
        const uint32_t probes = probe();
        qp_.counters().tx_packets.add(probes);
        turn.sent += probes;
        if (probes_.is_due() || cursor != cursor_.psn) {
            turn.ending = probes_.is_due() ? Ending::no_room : Ending::again;
        }
    }
    waiting_ = turn.ending == Ending::waiting;
    return turn;
}

} // namespace rdmadev::roce
