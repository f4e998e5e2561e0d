// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "pairing.hpp"
#include "part.hpp"
#include "queue_pair.hpp"

namespace rdmadev::shm {

/// Carries out the requests in the peer's lane, strictly in order. One that finds no receive stays
/// where it is, so this end counts the peer's RNR retries for it.
class Responder final : soft::Timer {
public:
    Responder(Worker &worker, soft::QueuePair &qp, Pairing &pairing) noexcept;

    void configure(const rdmadev_qp_attr &attr) noexcept;
    void on_paired() noexcept;
    void disconnect() noexcept;
    /// Whether another could start on the peer's lane in its place.
    [[nodiscard]] bool is_fresh() const noexcept
    {
        return !has_begun_ && (reliable_ || !requests_.has_records());
    }

    /// These two need a peer.
    [[nodiscard]] bool has_requests() const noexcept { return requests_.has_records(); }
    Watched::Sight serve() noexcept;

    /// Whether polling will not get it past the next request.
    [[nodiscard]] bool is_stuck() const noexcept { return stalled_ || deaf_; }
    void examine(core::Diagnosis &diagnosis) const;

private:
    /// What one call of serve() has done so far.
    struct Round {
        soft::LastRegion received_into;
        soft::LastRegion written_to;
        uint32_t units = 0;
        uint32_t pushes = 0;
        uint32_t writes = 0;
        bool used_receives = false;
        /// A READ or an atomic has not been answered in full, and must be taken up again.
        bool unfinished = false;
    };

    /// Whether the peer's requests are for this end at all.
    bool admits_peer() noexcept;
    soft::Fault serve_batch(Round &round) noexcept;
    /// It takes the record from @p records whatever happens.
    soft::Fault serve_push(const Record &record, Records &records, Round &round) noexcept;
    template <rdmadev_wr_opcode kOpcode>
    soft::Fault serve_push(const Record &record, Records &records, Round &round) noexcept;
    /// For a message that has several.
    soft::Fault serve_part(Record record, Target target, const std::byte *data) noexcept;
    struct Answered {
        Records rest;
        uint32_t units = 0;
        soft::Fault fault = soft::Fault::none;
        bool unfinished = false;
    };
    /// Answers READs and atomics from the start of @p records, in one batch.
    Answered serve_fetches(Records records) noexcept;
    /// These take the request from @p records. One that is unfinished leaves offset_ above 0.
    soft::Fault answer_read(Records &records, RingWriter::Batch &batch) noexcept;
    soft::Fault answer_atomic(uint8_t opcode, Records &records, RingWriter::Batch &batch) noexcept;
    [[gnu::cold, nodiscard]] soft::Fault serve_other(Record record) const noexcept;
    void publish(const Round &round) noexcept;

    [[gnu::cold]] void stall() noexcept;
    [[gnu::cold]] void refuse(soft::Fault fault) noexcept;
    /// Has the peer's oldest request fail, and takes no more of them.
    void turn_away(rdmadev_wc_status status) noexcept;
    void on_timer() noexcept override;

    soft::QueuePair &qp_;
    Pairing &pairing_;
    RingReader requests_;
    RingWriter responses_;
    uint32_t pushes_done_ = 0;
    /// How much of the message under way has been received, or answered.
    uint32_t offset_ = 0;
    /// That of a SEND or WRITE which is under way.
    std::optional<uint8_t> open_opcode_;
    /// That of the request which a fault is about.
    uint8_t last_opcode_ = 0;
    bool was_last_part_ = false;
    const bool reliable_;
    bool has_begun_ = false;
    bool stalled_ = false;
    bool deaf_ = false;
    bool takes_fetches_ = false;
    uint8_t rnr_timer_ = 0;
    uint8_t rnr_retries_left_ = 0;
    uint32_t expected_psn_ = 0;
};

} // namespace rdmadev::shm
