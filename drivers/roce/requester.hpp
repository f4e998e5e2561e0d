// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "path.hpp"
#include "payload.hpp"
#include "probes.hpp"
#include "queue_pair.hpp"
#include "starting.hpp"
#include "window.hpp"

#include <cassert>

namespace rdmadev::roce {

/// The half of a QP that sends requests and takes their responses.
///
///     oldest_psn_     unacked_          cursor_.psn            unsent_
///         | the oldest  | sent, or resent | sent before, and     | never sent
///         | request     | since a rewind  | to be sent again     |
///
/// It stores nothing for each request: a PSN follows from the lengths of the requests before it.
/// It recovers by a rewind, which is go-back-N, or selectively with a Scoreboard. A rewind is
/// always right, so it is also the way out of whatever the other cannot do. For UC, all that a turn
/// has sent counts as acknowledged.
class Requester final : soft::Timer {
public:
    /// A longer READ is asked for in parts of at most this many packets, so that the window
    /// paces its responses as it does any other data.
    static constexpr uint32_t kLongestReadPart = 64;

    Requester(soft::QueuePair &qp, Path &path);

    void configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept;
    void disconnect() noexcept;
    /// The wait for the peer's MAC address is over.
    void on_resolved() noexcept;

    /// Sends up to @p quantum packets.
    soft::Turn transmit(uint32_t quantum) noexcept
    {
        return recovery_ || probes_.is_due() || window_.paces()
                   ? transmit_with_care(quantum)
                   : send_on(quantum, window_.packets());
    }

    /// Takes a run of responses, and returns the first packet after it.
    const rdmadev_roce_packet *receive(Packets packets) noexcept
    {
        const rdmadev_roce_packet *next = take_run(packets);
        if (recovery_) [[unlikely]] {
            take_stock();
        }
        return next;
    }

    /// False if it is malformed, or was not agreed on.
    bool on_report(const Packet &packet) noexcept;

    /// Says what it waits for. Returns whether it would build a packet if it had room.
    bool examine(core::Diagnosis &diagnosis) const;
    /// Says which response it waits for, if any.
    void examine_outstanding(core::Diagnosis &diagnosis) const;
    /// Whether it has sends that are not finished.
    [[nodiscard]] bool has_work() const noexcept
    {
        return qp_.sends().ring().control(qp_.sends().finished()).valid();
    }
    /// How long ago its timer should have run.
    [[nodiscard]] soft::Time lateness() const noexcept
    {
        return running() ? path_.environment.now() - due() : soft::Time{};
    }

private:
    /// How far beyond unacked_ a request may start, with selective recovery.
    static constexpr uint32_t kReach = PsnSet::kReach - kLongestReadPart;
    /// By how many packets one may be overtaken. Needless repairs raise it.
    static constexpr uint8_t kLeastTolerance = 2;
    static constexpr uint8_t kMostTolerance = 128;

    /// The next packet to send.
    struct Cursor {
        uint32_t position; ///< Of its request, in the send ring.
        uint32_t offset;   ///< Within its message.
        Psn psn;
    };

    /// A request that has been started, with its PSNs.
    struct Extent {
        soft::Request request;
        Psn first;
        Psn end;
    };

    /// What came of trying to send.
    using Attempt = soft::Attempt;

    // In requester_send.cpp. Like requests are sent in a run, by a loop compiled for their opcode,
    // of at most `room` packets. With `alone`, the run ends with its first request.
    /// Sends from the cursor, until @p window PSNs are outstanding.
    soft::Turn send_on(uint32_t quantum, uint32_t window) noexcept;
    Attempt send_run(const soft::Request &request, uint32_t room, bool alone) noexcept;
    template <rdmadev_wr_opcode kOpcode> Attempt push_short(uint32_t room, bool alone) noexcept;
    Attempt push_long(uint32_t room) noexcept;
    bool push_packet(const soft::Request &request, rdmadev_wr_opcode opcode, Psn psn, Piece piece,
                     soft::SegmentCursor &gathered, Outbox::Batch &batch) noexcept;
    /// Builds one packet again: that of @p from, or for a READ the request for that much of it.
    /// False if a buffer has gone bad.
    bool resend(const Extent &extent, Psn from, Psn to, bool as_repair) noexcept;
    template <rdmadev_wr_opcode kOpcode> Attempt fetch(uint32_t room, bool alone) noexcept;
    /// Fits read_part_ to the window. False if the READs that are under way must finish first.
    bool settle_read_part(Psn next) noexcept;
    /// Carries out one and moves past it, unless @p ordinal says that the turn has had its share.
    Attempt pass_key_change(const soft::Request &request, uint32_t ordinal) noexcept;
    void note_started() noexcept;
    bool wants_round() noexcept;
    void note_sent(Psn from) noexcept;
    /// For UC. False if that finished no request.
    bool acknowledge_own() noexcept;

    // In requester_ack.cpp.
    template <Opcode kOpcode> const rdmadev_roce_packet *receive_fetched(Packets packets) noexcept;
    /// Takes the response that is next.
    template <Opcode kOpcode>
    rdmadev_wc_status place_fetched(const Packet &packet, uint32_t payload_size,
                                    soft::LastRegion &region) noexcept;
    void on_acknowledge(const Packet &packet) noexcept;
    void on_rnr(uint8_t timer_code) noexcept;
    /// Takes everything before @p end as acknowledged, as far as the first unanswered READ or
    /// atomic. Returns whether it got there.
    bool acknowledge(Psn end) noexcept;
    /// The peer has got to @p end, and a response before that is missing.
    void on_gap(const Packet &packet, Psn end) noexcept;
    const rdmadev_roce_packet *take_run(Packets packets) noexcept;
    void on_progress() noexcept;
    void resend_soon() noexcept;
    void rewind() noexcept;

    // In requester_repair.cpp.
    [[gnu::noinline]] soft::Turn transmit_with_care(uint32_t quantum) noexcept;
    /// For a window below one packet. The timer then runs until the next may go.
    bool waits_for_pace() noexcept;
    soft::Turn repair_and_send_on(uint32_t quantum) noexcept;
    [[nodiscard]] uint32_t room_to_repair() const noexcept;
    // These two return how many packets they sent.
    uint32_t repair(uint32_t quantum) noexcept;
    uint32_t probe() noexcept;
    /// False if it must go back instead.
    bool start_recovery() noexcept;
    void hold(const Packet &response) noexcept;
    void note_executed(Psn end) noexcept;
    void note_held_by_peer(Psn expected, std::span<const std::byte> words) noexcept;
    /// Moves unacked_ on if it can. That may end the recovery.
    bool catch_up() noexcept;
    /// Takes the held responses that are next, and finds what has been lost.
    [[gnu::noinline]] void take_stock() noexcept;
    void note_duplicate() noexcept;
    /// The request that has @p psn, from @p extent on.
    [[nodiscard]] Extent find(Psn psn, Extent extent) const noexcept;
    [[nodiscard]] Extent extent_of(soft::Request request, Psn first) const noexcept;
    [[nodiscard]] Extent oldest() const noexcept
    {
        return extent_of({qp_.sends().ring(), qp_.sends().finished()}, oldest_psn_);
    }
    /// How much a READ's part still has after @p done of the READ, where a packet counts @p unit.
    [[nodiscard]] uint32_t rest_of_part(uint32_t done, uint32_t unit) const noexcept
    {
        const uint32_t part = read_part_ * unit;
        return part - (done & (part - 1));
    }
    /// Where the READ request ends that asks for @p psn, or else the PSN after it.
    [[nodiscard]] Psn end_of_part(const Extent &extent, Psn psn) const noexcept;

    // In requester_timer.cpp.
    void on_timer() noexcept override;
    void on_timeout() noexcept;
    /// After progress, or the first packet since there was none outstanding.
    void restart_timer() noexcept;
    /// Sets it for the next probe or the timeout, whichever comes first.
    void arm() noexcept;
    /// The timeout runs from now, unless it is running.
    void start_timeout() noexcept;
    [[nodiscard]] soft::Time probe_delay() const noexcept;
    void start_round(Psn psn) noexcept;
    /// For a round that a probe's answer is about to end. The timed packet's own answer may have
    /// been lost, so the round counts only from the probe.
    void restart_probed_round() noexcept;
    void abandon_round() noexcept;
    [[gnu::noinline]] void end_round() noexcept;
    void note_loss(uint32_t packets, uint32_t in_flight) noexcept;
    void note_cut(bool cut) noexcept;

    [[nodiscard]] uint32_t window_limit() const noexcept
    {
        return std::min(path_.environment.config.window, selective_ ? kReach : UINT32_MAX);
    }
    [[nodiscard]] uint32_t in_flight() const noexcept
    {
        const uint32_t sent = cursor_.psn - unacked_;
        assert(!recovery_ || recovery_->board.out_of_flight() <= sent);
        return sent - (recovery_ ? recovery_->board.out_of_flight() : 0);
    }
    /// Whether only word from the peer can take it further. That is so even if all that it has
    /// sent has arrived, since the answer to what the peer held may be lost.
    [[nodiscard]] bool awaits_answer() noexcept
    {
        return in_flight() != 0 || (recovery_ && !recovery_->board.first_lost());
    }
    /// Whether it has something to send and does not know the peer's MAC address.
    [[nodiscard]] bool awaits_address() const noexcept
    {
        return path_.outbox == nullptr &&
               (unacked_ != unsent_ || (qp_.sends().has_new() && qp_.state() == RDMADEV_QPS_RTS));
    }
    [[nodiscard]] bool outstanding(Psn psn) const noexcept
    {
        return psn - unacked_ < unsent_ - unacked_;
    }

    soft::QueuePair &qp_;
    Path &path_;
    Cursor cursor_{};
    Psn oldest_psn_;
    Psn unacked_;
    Psn unsent_;
    /// READ requests and atomics: those before the cursor, and those that are wholly answered.
    uint32_t fetches_sent_ = 0;
    uint32_t fetches_done_ = 0;
    soft::SegmentCursor gathered_;
    soft::SegmentCursor scattered_;
    GapWatch gap_;
    uint16_t max_fetches_ = 0;
    /// Parts end at its multiples, so that a repeated request lies within the original. It changes
    /// only while none is outstanding.
    uint8_t read_part_ = kLongestReadPart;
    uint8_t timeout_code_ = 0; ///< Zero for none.

    struct Retries {
        uint8_t timeouts;
        uint8_t naks; ///< When these run out, the timer takes over.
        uint8_t rnr;
        bool after_rnr; ///< The peer's last word was that it has no receive.
    };
    Retries allowed_{};
    Retries left_{};
    const bool reliable_;
    bool rnr_pause_ = false;
    bool waiting_ = false; ///< Its last turn ended for something that a response may bring.
    bool timing_ = false;  ///< The round trip of timed_.
    bool round_is_probed_ : 1 = false; ///< With no progress since.
    bool has_repaired_ : 1 = false;    ///< Since it last heard of a duplicate.
    bool selective_ : 1 = false;
    uint8_t tolerance_ = kLeastTolerance;
    uint16_t timed_behind_ = 0; ///< How many were in flight with timed_.
    Psn timed_;
    Probes probes_;
    RoundTrip round_trip_;
    Window window_;
    soft::Time round_start_{};
    soft::Time timeout_at_ = soft::kNever;
    Loan<Recovery> recovery_;
};

} // namespace rdmadev::roce
