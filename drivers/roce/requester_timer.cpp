// SPDX-License-Identifier: BSD-3-Clause
// What the requester does by the clock: it times round trips, probes, and in the end times out.

#include "requester.hpp"

namespace rdmadev::roce {

soft::Time Requester::probe_delay() const noexcept
{
    return unacked_ == unsent_ ? soft::kNever : probes_.delay(round_trip_, selective_);
}

void Requester::start_timeout() noexcept
{
    if (timeout_at_ == soft::kNever && timeout_code_ != 0) {
        timeout_at_ = path_.environment.no_sooner_than(timeout_of(timeout_code_));
    }
}

void Requester::restart_timer() noexcept
{
    round_is_probed_ = false;
    timeout_at_ = soft::kNever;
    probes_.reset_delay();
    arm();
}

void Requester::arm() noexcept
{
    const soft::Time delay = probe_delay();
    // A timeout must not come early, which takes a better clock than a probe needs. So where it is
    // much the longer, it starts with the first probe.
    if (delay > timeout_of(timeout_code_) / 16) {
        start_timeout();
    }
    start(delay == soft::kNever ? timeout_at_
                                : std::min(timeout_at_, path_.environment.recent() + delay));
}

void Requester::on_timer() noexcept
{
    if (std::exchange(rnr_pause_, false) || (unacked_ == unsent_ && !awaits_address())) {
        qp_.schedule(); // It has run for a pause, or for the window's pace.
    } else if (timeout_at_ <= path_.environment.now()) {
        on_timeout();
    } else {
        if (awaits_answer() && !probes_.are_used_up()) {
            probes_.fall_due();
            start_timeout();
        }
        arm();
        qp_.schedule();
    }
}

void Requester::on_timeout() noexcept
{
    qp_.counters().local_ack_timeout_err.add();
    if (left_.timeouts-- == 0) {
        qp_.fail_send(RDMADEV_WC_RETRY_EXC_ERR);
        return;
    }
    timeout_at_ = soft::kNever;
    left_.naks = allowed_.naks;
    left_.after_rnr = false;
    path_.doubt();
    note_cut(unacked_ != unsent_ && window_.on_timeout(in_flight()));
    rewind();
    // The timer restarts when the packets have been built, so an empty pool uses up no retry.
    qp_.schedule();
}

void Requester::start_round(Psn psn) noexcept
{
    timing_ = true;
    round_is_probed_ = false;
    timed_ = psn;
    timed_behind_ = static_cast<uint16_t>(std::min<uint32_t>(in_flight(), UINT16_MAX));
    round_start_ = path_.environment.now();
}

void Requester::restart_probed_round() noexcept
{
    // The timer was set as the probe fell due, so it tells when that was, unless it is running
    // for the timeout.
    if (const soft::Time delay = probe_delay(); delay != soft::kNever && due() < timeout_at_) {
        round_start_ = std::max(round_start_, due() - delay);
    } else {
        abandon_round();
    }
}

void Requester::abandon_round() noexcept
{
    if (std::exchange(timing_, false)) {
        window_.abandon_round();
    }
}

void Requester::end_round() noexcept
{
    timing_ = false;
    const Delay sample = as_delay(path_.environment.now() - round_start_);
    note_cut(window_.end_round(sample, round_trip_, timed_behind_, window_limit()));
    round_trip_.add(sample);
}

void Requester::note_loss(uint32_t packets, uint32_t in_flight) noexcept
{
    note_cut(window_.on_loss(unsent_, packets, in_flight));
}

void Requester::note_cut(bool cut) noexcept
{
    if (cut) {
        path_.environment.counters.window_cuts.add();
        timing_ = false;
    }
}

} // namespace rdmadev::roce
