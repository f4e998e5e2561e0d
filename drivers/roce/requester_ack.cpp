// SPDX-License-Identifier: BSD-3-Clause
// The requester's listening half: responses, and going back.

#include "requester.hpp"

namespace rdmadev::roce {
namespace {

using soft::Request;

rdmadev_wc_status status_of(Syndrome nak) noexcept
{
    const auto *known = std::ranges::find(kFatalNaks, nak, &FatalNak::syndrome);
    return known != kFatalNaks.end() ? known->status : RDMADEV_WC_BAD_RESP_ERR;
}

} // namespace

Requester::Requester(soft::QueuePair &qp, Path &path)
    : Timer(path.environment.timers), qp_(qp), path_(path), reliable_(qp.type() == RDMADEV_QPT_RC),
      window_(1, false)
{}

void Requester::configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept
{
    if (attr.state == RDMADEV_QPS_INIT || (mask & RDMADEV_QP_SQ_PSN) != 0) {
        oldest_psn_ = unacked_ = unsent_ = Psn{attr.sq_psn};
        gap_ = GapWatch{unacked_};
        selective_ = attr.selective_recovery;
        window_ = Window{window_limit(), reliable_ && path_.environment.config.controls_congestion};
        round_trip_ = {};
        probes_ = {};
        tolerance_ = kLeastTolerance;
        rewind();
    } else if (attr.cur_state == RDMADEV_QPS_SQE) {
        oldest_psn_ = unacked_; // The message that failed is gone.
        rewind();
    }
    timeout_code_ = attr.timeout;
    max_fetches_ = static_cast<uint16_t>(attr.max_rd_atomic);
    left_ = allowed_ = {attr.retry_cnt, attr.retry_cnt, attr.rnr_retry};
    if ((mask & RDMADEV_QP_TIMEOUT) != 0 && unacked_ != unsent_ && !rnr_pause_) {
        restart_timer();
    }
}

void Requester::disconnect() noexcept
{
    cancel();
    unsent_ = unacked_; // Now no response is for anything outstanding.
    rnr_pause_ = waiting_ = timing_ = false;
    probes_.forget();
    recovery_.reset();
}

void Requester::on_resolved() noexcept
{
    if (unacked_ == unsent_) {
        stop();
        left_ = allowed_;
    }
}

void Requester::rewind() noexcept
{
    cursor_ = {qp_.sends().finished(), (unacked_ - oldest_psn_) * path_.mtu.bytes(), unacked_};
    fetches_sent_ = fetches_done_;
    gathered_ = {};
    recovery_.reset();
    probes_.forget();
    has_repaired_ = false;
    abandon_round();
}

bool Requester::acknowledge(Psn end) noexcept
{
    soft::SendQueue &sends = qp_.sends();
    const soft::SendRing ring = sends.ring();
    const uint32_t started = sends.started();
    const Mtu mtu = path_.mtu;
    uint32_t position = sends.finished();
    uint32_t covered = end - oldest_psn_;
    bool reached = true;
    if (end == unsent_ && end == cursor_.psn && cursor_.position == started &&
        fetches_sent_ == fetches_done_) {
        position = started; // It covers all that was sent, so there is no need to count.
        covered = 0;
    }
    while (position != started) {
        // Most requests are one block and one packet.
        covered -=
            ring.skip(position, started, covered, [mtu](soft::Control control, uint32_t length) {
                return control.is_one_block_without(0) &&
                       control.opcode() <= RDMADEV_WR_SEND_WITH_IMM && length <= mtu.bytes();
            });
        if (position == started) {
            break;
        }
        const Request request{ring, position};
        if (core::kPushes.has(request.opcode())) [[likely]] {
            const uint32_t packets = mtu.packets_for(request.header().length);
            if (packets > covered) {
                break;
            }
            covered -= packets;
        } else if (core::kFetches.has(request.opcode())) {
            reached = false; // Only its own responses can take us past it.
            break;
        }
        position = request.end();
    }
    if (position != sends.finished()) {
        sends.finish_up_to(position);
        unacked_ = oldest_psn_ = end - covered;
    }
    unacked_ = reached ? end : unacked_;
    return unacked_ == end;
}

void Requester::on_progress() noexcept
{
    left_ = allowed_;
    if (recovery_) [[unlikely]] {
        recovery_->board.move_to(unacked_);
    }
    window_.note_progress(path_.environment.steps());
    if (timing_ && timed_ < unacked_) [[unlikely]] {
        end_round();
    }
    // After a rewind, responses to the first attempt can still overtake the cursor.
    if (cursor_.psn < unacked_ ||
        static_cast<int32_t>(cursor_.position - qp_.sends().finished()) < 0) {
        rewind();
    }
    if (unacked_ == unsent_) {
        probes_.forget();
        stop();
    } else {
        probes_.note_progress(unacked_);
        restart_timer();
    }
    qp_.schedule_delivery();
    if (std::exchange(rnr_pause_, false) || waiting_) {
        qp_.schedule();
    }
}

void Requester::resend_soon() noexcept
{
    if (left_.naks != 0 && !rnr_pause_) {
        --left_.naks;
        const uint32_t wasted = in_flight();
        rewind();
        note_loss(wasted, wasted);
        qp_.schedule();
    }
}

void Requester::on_gap(const Packet &packet, Psn end) noexcept
{
    if (selective_ && cursor_.psn < end) {
        return; // It is from before a rewind.
    }
    if (start_recovery()) {
        qp_.counters().implied_nak_seq_err.add(recovery_->board.executed() < packet.psn() ? 1 : 0);
        note_executed(end);
        // A NAK with a response's opcode may be for what has not been sent since a rewind.
        if (packet.opcode() != Opcode::acknowledge && packet.psn() != cursor_.psn) {
            hold(packet);
        }
    } else if (gap_.is_news(unacked_, packet.psn())) {
        qp_.counters().implied_nak_seq_err.add();
        resend_soon();
    }
}

void Requester::on_rnr(uint8_t timer_code) noexcept
{
    qp_.counters().rnr_nak_retry_err.add();
    if (rnr_pause_) {
        return;
    }
    if (allowed_.rnr != soft::kUnlimitedRnrRetries && left_.rnr-- == 0) {
        qp_.fail_send(RDMADEV_WC_RNR_RETRY_EXC_ERR);
        return;
    }
    left_ = {allowed_.timeouts, allowed_.naks, left_.rnr, true}; // The peer is there.
    rnr_pause_ = true;
    timeout_at_ = soft::kNever;
    rewind();
    start(path_.environment.now() + rnr_delay(timer_code));
}

void Requester::on_acknowledge(const Packet &packet) noexcept
{
    const Psn psn = packet.psn();
    if (!outstanding(psn)) {
        return;
    }
    const uint8_t kind = packet.syndrome() & kSyndromeKind;
    const auto nak = static_cast<Syndrome>(packet.syndrome() & (kSyndromeKind | kSyndromeValue));
    const bool is_ack = kind == 0;
    // An ACK covers its own PSN. A NAK covers those before it.
    const Psn before = unacked_;
    const bool in_order = acknowledge(is_ack ? psn + 1 : psn);
    if (unacked_ != before) {
        on_progress();
    }
    if (!in_order) {
        on_gap(packet, is_ack ? psn + 1 : psn);
    } else if (kind == static_cast<uint8_t>(Syndrome::rnr)) {
        on_rnr(packet.syndrome() & kSyndromeValue);
    } else if (nak == Syndrome::sequence_error) {
        qp_.counters().packet_seq_err.add();
        resend_soon();
    } else if (!is_ack) {
        qp_.fail_send(status_of(nak));
    }
}

/// READ responses are told apart by their PSN and length alone, since responders differ on whether
/// the answer to a repeated request starts with a First packet.
template <Opcode kOpcode>
[[gnu::always_inline]] inline rdmadev_wc_status
Requester::place_fetched(const Packet &packet, uint32_t payload_size,
                         soft::LastRegion &region) noexcept
{
    constexpr bool kAtomic = kOpcode == Opcode::atomic_acknowledge;
    soft::SendQueue &sends = qp_.sends();
    const Request request{sends.ring(), sends.finished()};
    const uint32_t index = unacked_ - oldest_psn_;
    const uint32_t offset = index * path_.mtu.bytes();
    const uint32_t left = request.header().length - offset;
    const uint32_t size = kAtomic ? kAtomicSize : std::min(left, path_.mtu.bytes());
    if (kAtomic ? !core::kAtomics.has(request.opcode())
                : request.opcode() != RDMADEV_WR_RDMA_READ || payload_size != size) [[unlikely]] {
        return RDMADEV_WC_BAD_RESP_ERR;
    }
    const uint64_t original = kAtomic ? packet.original_value() : 0;
    const std::byte *data = kAtomic ? reinterpret_cast<const std::byte *>(&original)
                                    : packet.payload(describe(kOpcode));
    if (!qp_.memory().scatter(request.segments(), scattered_, offset, data, size, region))
        [[unlikely]] {
        return RDMADEV_WC_LOC_PROT_ERR;
    }
    ++unacked_;
    fetches_done_ += size == left || rest_of_part(index, 1) == 1 ? 1 : 0;
    if (size == left) {
        oldest_psn_ = unacked_;
        sends.finish_up_to(request.end());
        if (request.end() != sends.started() && core::kKeyChanges.has(request.next().opcode()))
            [[unlikely]] {
            acknowledge(unacked_);
        }
    }
    return RDMADEV_WC_SUCCESS;
}

template <Opcode kOpcode>
const rdmadev_roce_packet *Requester::receive_fetched(Packets packets) noexcept
{
    constexpr OpcodeInfo kInfo = describe(kOpcode);
    // Some responders refuse an atomic with the opcode that would have answered it.
    const auto is_nak = [](const Packet &packet) {
        return describe(kOpcode).has_aeth() && (packet.syndrome() & kSyndromeKind) != 0;
    };
    Run run{packets, kInfo};
    const Psn before = unacked_;
    rdmadev_wc_status status = RDMADEV_WC_SUCCESS;
    bool taken = true;
    soft::LastRegion region;
    do {
        const Packet packet = run.packet();
        if (outstanding(packet.psn())) [[likely]] {
            taken = !is_nak(packet) && (packet.psn() == unacked_ || acknowledge(packet.psn()));
            status = taken ? place_fetched<kOpcode>(packet, run.payload_size(), region) : status;
        } else {
            note_duplicate();
        }
    } while (taken && status == RDMADEV_WC_SUCCESS && run.next());

    if (unacked_ != before) {
        on_progress();
    }
    if (status != RDMADEV_WC_SUCCESS) {
        qp_.fail_send(status);
    } else if (taken) {
        return run.position();
    } else if (is_nak(run.packet())) {
        on_acknowledge(run.packet());
    } else {
        on_gap(run.packet(), run.packet().psn() + 1);
    }
    return run.position() + 1;
}

const rdmadev_roce_packet *Requester::take_run(Packets packets) noexcept
{
    const Packet first{packets.front()};
    switch (first.opcode()) {
    case Opcode::read_response_middle:
        return receive_fetched<Opcode::read_response_middle>(packets);
    case Opcode::read_response_first:
    case Opcode::read_response_last:
    case Opcode::read_response_only:
        return receive_fetched<Opcode::read_response_only>(packets);
    case Opcode::atomic_acknowledge:
        return receive_fetched<Opcode::atomic_acknowledge>(packets);
    default:
        on_acknowledge(first);
        return packets.data() + 1;
    }
}

} // namespace rdmadev::roce
