// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "pairing.hpp"
#include "starting.hpp"

namespace rdmadev::shm {

/// Takes a QP's requests to its peer: through the own lane, or straight to the peer's mapped
/// memory. Nothing is ever lost, so a timeout only counts how long the peer has done nothing.
class Requester final : soft::Timer {
public:
    Requester(Worker &worker, soft::QueuePair &qp, Pairing &pairing) noexcept;

    void configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept;
    void on_offered() noexcept;
    void on_paired() noexcept;
    /// With @p settle, what the peer has done by now still succeeds.
    void disconnect(bool settle) noexcept;
    /// Whether another peer could start on the own lane. It needs one.
    [[nodiscard]] bool is_fresh() const noexcept;
    /// Fails the QP, because the peer's process has ended.
    void mourn() noexcept;

    soft::Turn transmit() noexcept;
    /// Call as a message arrives. In a dialogue, the reply's line then travels while that is made.
    void expect_to_reply() noexcept
    {
        if (std::exchange(spoke_last_, false)) {
            requests_.claim_line();
        }
    }

    [[nodiscard]] bool awaits_peer() const noexcept
    {
        return pushes_sent_ != pushes_done_ || fetches_ != 0 || blocked_;
    }
    /// These two need a peer. Looking at its progress takes a cache line from it, which it must
    /// then take back. So unless somebody waits for that, a look is worth it only if @p thorough.
    [[nodiscard]] bool wants_look(bool thorough) const noexcept
    {
        return awaits_peer() &&
               (eager_ || thorough ||
                pairing_.peer().lane->status.refusal.load(std::memory_order_relaxed) != 0);
    }
    /// Returns how much had happened.
    uint32_t take_answers() noexcept;

    void examine(core::Diagnosis &diagnosis) const;

private:
    using Attempt = soft::Attempt;
    using Request = soft::Request;

    /// What is out of line finds it anew, so that it stays in registers for the rest.
    [[nodiscard]] Request next() const noexcept { return {qp_.sends().ring(), cursor_}; }

    // In requester_send.cpp.
    /// Sends a run of like requests from the cursor, or a part of one, and adds to units_.
    Attempt send_run(const Request &request) noexcept;
    Attempt do_without_peer() noexcept;
    /// Whether a batch can have @p size bytes.
    bool find_room(uint32_t size) noexcept;
    template <class... Extra> Attempt push_short(Request request) noexcept;
    template <class... Extra> Attempt push_part() noexcept;
    Attempt fetch() noexcept;
    void end_turn(Attempt attempt) noexcept;

    // In requester_mapped.cpp.
    /// Null if the request is to go through the lane.
    [[nodiscard, gnu::always_inline]] const Import *
    find_mapped(const Request &request) const noexcept
    {
        const Offer &peer = pairing_.peer();
        const Import *import = peer.inlet->find(request.header().remote_key, peer.note.domain);
        return import != nullptr && suits_mapping(request.header(), request.opcode(), *import)
                   ? import
                   : nullptr;
    }
    [[nodiscard]] bool suits_mapping(const soft::Header &header, rdmadev_wr_opcode opcode,
                                     const Import &import) const noexcept;
    Attempt send_mapped(const Import &import) noexcept;
    [[nodiscard]] soft::Fault check_mapped(const soft::Header &header, rdmadev_wr_opcode opcode,
                                           const Import &import) const noexcept;
    template <rdmadev_wr_opcode kOpcode>
    rdmadev_wc_status run_mapped(const Import &import) noexcept;
    template <rdmadev_wr_opcode kOpcode>
    bool copy_mapped(const Request &request, std::byte *remote, uint32_t offset, uint32_t size,
                     soft::LastRegion &region) noexcept;
    [[gnu::cold]] void confess(soft::Fault fault) noexcept;

    // In requester_answers.cpp.
    /// Finishes up to @p count pushes, and the key changes among them, as far as the next fetch.
    void finish_pushes(uint32_t count) noexcept;
    /// False if the peer's count cannot be true.
    bool take_acks() noexcept;
    rdmadev_wc_status take_responses(uint32_t limit, uint32_t &units) noexcept;
    void note_stalls() noexcept;
    void on_progress() noexcept;
    void restart_timer() noexcept;
    /// Whether it does, and has been polled since this was last asked.
    bool peer_awaits_receive() noexcept;
    [[nodiscard]] bool a_nic_would_answer() const noexcept;
    void on_timer() noexcept override;
    void fail(rdmadev_wc_status status, const char *cause = nullptr) noexcept;

    Worker &worker_;
    soft::QueuePair &qp_;
    Pairing &pairing_;
    RingWriter requests_;

    /// The next request, and how much of it is in the lane or has been copied through a mapping.
    uint32_t cursor_ = 0;
    uint32_t offset_ = 0;
    uint32_t copied_ = 0;
    uint32_t units_ = 0; ///< Of the present turn.
    uint32_t pushes_sent_ = 0;
    uint32_t pushes_done_ = 0;
    uint32_t fetches_ = 0; ///< Under way.
    uint32_t half_depth_;
    const bool reliable_;
    /// It cannot go on until the peer has done something.
    bool blocked_ = false;
    bool eager_ = false;
    bool spoke_last_ = false;
    bool published_ = false;       ///< In the present turn.
    bool out_of_patience_ = false; ///< For UC: it has waited long enough for room.
    /// The worker's socket_rounds() when it found that it had no peer.
    std::optional<uint32_t> asked_in_;

    RingReader responses_;
    uint32_t fetched_ = 0; ///< How much of the oldest fetch has been answered.
    soft::SegmentCursor gathered_;
    soft::SegmentCursor scattered_;

    uint32_t first_psn_ = 0;
    uint32_t max_fetches_ = 0;
    uint32_t stalls_seen_ = 0;
    soft::Time timeout_ = soft::kNever;
    uint8_t retries_ = 0;
    uint8_t retries_left_ = 0;
};

} // namespace rdmadev::shm
