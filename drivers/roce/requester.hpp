// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "path.hpp"
#include "payload.hpp"
#include "queue_pair.hpp"

namespace rdmadev::roce {

/// The half of a QP that sends requests and takes their responses, with go-back-N recovery.
///
///     oldest_psn_     unacked_          cursor_.psn            unsent_
///         | the oldest  | sent, or resent | sent before, and     | never sent
///         | request     | since a rewind  | to be sent again     |
///
/// It stores nothing for each request: a PSN follows from the lengths of the requests before it.
/// For UC, all that a turn has sent counts as acknowledged.
class Requester final : soft::Timer {
public:
    /// A longer READ is asked for in parts of this many packets, so that the window paces its
    /// responses as it does any other data.
    static constexpr uint32_t kReadPart = 64;

    Requester(soft::QueuePair &qp, Path &path, uint32_t window);

    void configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept;
    void disconnect() noexcept;
    /// The wait for the peer's MAC address is over.
    void on_resolved() noexcept;

    /// Sends up to @p quantum packets.
    soft::Turn transmit(uint32_t quantum) noexcept;

    /// Takes a run of responses, and returns the first packet after it.
    const rdmadev_roce_packet *receive(Packets packets) noexcept;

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
    static constexpr uint8_t kUnlimitedRnrRetries = 7;

    /// The next packet to send.
    struct Cursor {
        uint32_t position; ///< Of its request, in the send ring.
        uint32_t offset;   ///< Within its message.
        Psn psn;
    };

    /// What came of trying to send.
    enum class Attempt : uint8_t {
        sent,
        nothing_posted,
        no_room,
        waiting,
        again,
        bad_buffer,
        bad_length,
        bad_operation,
        no_peer,
        bad_key_change
    };

    // In requester_send.cpp. Like requests are sent in a run, by a loop compiled for their opcode,
    // of at most `room` packets. With `alone`, the run ends with its first request.
    Attempt send_run(const soft::Request &request, uint32_t room, bool alone) noexcept;
    template <rdmadev_wr_opcode kOpcode> Attempt push_short(uint32_t room, bool alone) noexcept;
    Attempt push_long(uint32_t room) noexcept;
    bool push_packet(const soft::Request &request, rdmadev_wr_opcode opcode, Psn psn, Piece piece,
                     Outbox::Batch &batch) noexcept;
    template <rdmadev_wr_opcode kOpcode> Attempt fetch(uint32_t room, bool alone) noexcept;
    Attempt change_key(const soft::Request &request) noexcept;
    /// Carries out one and moves past it, unless @p ordinal says that the turn has had its share.
    Attempt pass_key_change(const soft::Request &request, uint32_t ordinal) noexcept;
    soft::Turn::Ending stop_at(Attempt attempt) noexcept;
    [[nodiscard]] bool may_start(const soft::Request &request) const noexcept;
    void note_started() noexcept;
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
    void on_timer() noexcept override;
    /// Takes everything before @p end as acknowledged, as far as the first unanswered READ or
    /// atomic. Returns whether it got there.
    bool acknowledge(Psn end) noexcept;
    void on_gap(Psn arrived) noexcept;
    void on_progress() noexcept;
    void resend_soon() noexcept;
    void rewind() noexcept;
    void restart_timer() noexcept;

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
    uint32_t window_;
    /// READ requests and atomics: those before the cursor, and those that are wholly answered.
    uint32_t fetches_sent_ = 0;
    uint32_t fetches_done_ = 0;
    uint32_t max_fetches_ = 0;
    soft::SegmentCursor gathered_;
    soft::SegmentCursor scattered_;
    GapWatch gap_;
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
};

} // namespace rdmadev::roce
