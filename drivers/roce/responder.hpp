// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "path.hpp"
#include "queue_pair.hpp"

namespace rdmadev::roce {

/// The half of a QP that carries out the peer's requests and answers them, in order: first the
/// responses to READs and atomics, then one ACK or NAK for everything that has arrived.
/// For UC it answers nothing, and drops what it cannot carry out.
class Responder {
public:
    static size_t room_for(uint32_t fetches) noexcept;

    /// It takes room for that many READs and atomics from the arena, and any more from the heap.
    Responder(soft::QueuePair &qp, Path &path, uint32_t fetches, soft::Arena &arena) noexcept;

    /// Makes room for configure(), which cannot fail.
    void reserve(uint32_t max_fetches);
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept;
    void disconnect() noexcept;

    /// Takes a run of requests, and returns the first packet after it.
    const rdmadev_roce_packet *receive(Packets packets) noexcept
    {
        const rdmadev_roce_packet *next = take_run(packets);
        if (early_) [[unlikely]] {
            catch_up();
        }
        return next;
    }

    // These are false for a packet that is malformed, or that was not agreed on.
    bool on_probe(const Packet &packet) noexcept;
    bool on_repair(const Packet &packet) noexcept;

    [[nodiscard]] bool owes_responses() const noexcept { return answered_ != accepted_; }
    [[nodiscard]] bool owes_anything() const noexcept
    {
        return owes_responses() || reply_ != Reply::none;
    }

    /// With lazy ACKs: whether one has been asked for and is not owed yet.
    [[nodiscard]] bool holds_ack() const noexcept { return held_ != 0; }
    void release_ack() noexcept { owe(holds_ack() ? Reply::ack : Reply::none); }

    /// Whether the request that it expects has been turned away, and would be again.
    [[nodiscard]] bool lacks_receive() const noexcept
    {
        return reliable_ && refused_ == expected_ && reply_ != Reply::fatal_nak &&
               !qp_.next_capacity();
    }
    [[nodiscard]] Psn expected() const noexcept { return expected_; }

    /// Sends up to @p quantum packets of what it owes, and returns how many.
    uint32_t transmit(uint32_t quantum) noexcept;

private:
    /// A READ or an atomic. It is kept after it was answered, in case the peer asks again.
    struct Fetch {
        uint64_t address_or_original;
        uint32_t key;
        uint32_t length; ///< Still to be sent.
        Psn psn;         ///< Of the next response.
        Psn end;
        uint32_t msn;
        uint32_t packets : 24;
        bool atomic : 1;
        bool owed : 1;
        bool begun : 1;
        bool repeated : 1;
    };
    static_assert(sizeof(Fetch) == 32);

    /// By precedence.
    enum class Reply : uint8_t { none, ack, report, sequence_nak, rnr_nak, fatal_nak };

    // In responder_receive.cpp.
    const rdmadev_roce_packet *take_run(Packets packets) noexcept;
    template <Opcode kOpcode> const rdmadev_roce_packet *receive_run(Packets packets) noexcept;
    template <Opcode kOpcode>
    soft::Fault execute(const Packet &packet, uint32_t size, bool solicited,
                        soft::LastRegion &region) noexcept;
    template <Opcode kOpcode>
    soft::Fault execute_push(const Packet &packet, uint32_t size, bool solicited,
                             soft::LastRegion &region) noexcept;
    template <Opcode kOpcode> soft::Fault accept_fetch(const Packet &packet) noexcept;
    /// What is done once for a whole run.
    void end_fetches(OpcodeInfo info, uint32_t accepted) noexcept;
    void end_pushes(OpcodeInfo info, uint32_t executed, bool ack_requested) noexcept;
    void on_out_of_order(Packet packet) noexcept;
    void on_repeated_fetch(const Packet &packet) noexcept;
    void refuse(soft::Fault fault, OpcodeInfo info) noexcept;
    /// For UC: gives the packets to take next, having given up on a message that they do not go on
    /// with.
    Packets resynchronise(Packets packets) noexcept;
    void discard(soft::Fault fault) noexcept;
    void owe(Reply reply) noexcept { reply_ = std::max(reply_, reply); }

    // In responder_repair.cpp: selective recovery.
    /// False if the gap must be treated as the standard has it.
    bool hold(const Packet &packet) noexcept;
    void catch_up() noexcept;
    void report(Outbox::Batch &batch) noexcept;

    // In responder_reply.cpp.
    /// Sends as much as there is room for at once.
    void answer_again(Fetch fetch) noexcept;
    /// Sends the next response. False if its key has gone.
    bool answer(Fetch &fetch, Outbox::Batch &batch) noexcept;
    void abandon(Fetch &fetch, Outbox::Batch &batch) noexcept;
    void reply(Outbox::Batch &batch) noexcept;
    void acknowledge(Outbox::Batch &batch, Psn psn, Syndrome syndrome) const noexcept;

    /// No key is 0, so a READ that the QP has since forbidden is refused when it is answered.
    [[nodiscard]] uint32_t key_for_repeat(const Packet &packet) const noexcept
    {
        return qp_.permits(RDMADEV_ACCESS_REMOTE_READ) ? packet.remote_key() : 0;
    }
    Fetch &fetch_at(uint32_t count) noexcept { return fetches_[count & fetch_mask_]; }

    soft::QueuePair &qp_;
    Path &path_;
    Psn expected_;
    /// The last packet of a SEND or WRITE. An ACK never carries the PSN of a READ or an atomic.
    Psn acknowledged_;
    uint32_t msn_ = 0;
    Reply reply_ = Reply::none;

    /// The message that has begun and not ended, if its operation is not unknown.
    Operation open_operation_ = Operation::unknown;
    uint8_t rnr_timer_ = 0;
    const bool reliable_;
    uint32_t received_ = 0;
    Psn refused_; ///< The PSN of an RNR or fatal NAK.
    soft::KeyedRange unwritten_{};

    /// A ring, with counts of those accepted and of those before the first that is owed.
    Fetch *fetches_;
    std::unique_ptr<Fetch[]> heap_fetches_; // NOLINT(*-avoid-c-arrays)
    uint16_t fetch_mask_;
    uint16_t max_fetches_ = 0;
    uint32_t accepted_ = 0;
    uint32_t answered_ = 0;

    GapWatch gap_;
    soft::Fault fault_ = soft::Fault::none;
    bool fault_uses_receive_ = false;
    uint8_t held_ = 0; ///< Packets that wait for a lazy ACK.
    uint8_t max_held_ = 0;

    bool selective_ = false;
    bool saw_duplicate_ = false; ///< Since the last report.
    uint16_t last_probe_ = 0;
    Loan<EarlyPackets> early_;
};

} // namespace rdmadev::roce
