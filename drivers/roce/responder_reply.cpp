// SPDX-License-Identifier: BSD-3-Clause
// What the responder sends: READ responses, the results of atomics, ACKs and NAKs.

#include "responder.hpp"

#include <bit>
#include <utility>

namespace rdmadev::roce {
namespace {

using soft::Fault;

constexpr uint8_t kPacketsPerLazyAck = 16;
constexpr MessageOpcodes kReadResponses{Operation::read_response};

Syndrome nak_for(Fault fault) noexcept
{
    const rdmadev_wc_status status = soft::consequences_of(fault).requester;
    return std::ranges::find(kFatalNaks, status, &FatalNak::status)->syndrome;
}

[[gnu::always_inline]] inline void write_aeth(std::byte *to, Syndrome syndrome,
                                              uint32_t msn) noexcept
{
    store32(to, static_cast<uint32_t>(syndrome) << 24U | (msn & 0xffffffU));
}

} // namespace

size_t Responder::room_for(uint32_t fetches) noexcept
{
    return soft::Arena::room_for<Fetch>(std::bit_ceil(fetches));
}

Responder::Responder(soft::QueuePair &qp, Path &path, uint32_t fetches, soft::Arena &arena) noexcept
    : qp_(qp), path_(path), reliable_(qp.type() == RDMADEV_QPT_RC),
      fetches_(arena.take<Fetch>(std::bit_ceil(fetches)).data()),
      fetch_mask_(static_cast<uint16_t>(std::bit_ceil(fetches) - 1))
{}

void Responder::reserve(uint32_t max_fetches)
{
    if (max_fetches <= fetch_mask_ + 1U) {
        return;
    }
    const auto mask = static_cast<uint16_t>(std::bit_ceil(max_fetches) - 1);
    auto larger = std::make_unique<Fetch[]>(mask + 1); // NOLINT(*-avoid-c-arrays)
    for (uint32_t age = 1; age <= fetch_mask_ + 1U; ++age) {
        larger[(accepted_ - age) & mask] = fetch_at(accepted_ - age);
    }
    fetches_ = larger.get();
    fetch_mask_ = mask;
    heap_fetches_ = std::move(larger);
}

void Responder::configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept
{
    if ((mask & RDMADEV_QP_RQ_PSN) != 0) {
        expected_ = Psn{attr.rq_psn};
        acknowledged_ = refused_ = expected_ - 1;
        gap_ = GapWatch{expected_};
        msn_ = last_probe_ = 0;
        selective_ = attr.selective_recovery;
        open_operation_ = Operation::unknown;
        std::fill_n(fetches_, fetch_mask_ + 1, Fetch{});
    }
    if ((mask & RDMADEV_QP_MAX_DEST_RD_ATOMIC) != 0) {
        max_fetches_ = static_cast<uint16_t>(attr.max_dest_rd_atomic);
    }
    rnr_timer_ = attr.min_rnr_timer;
    max_held_ = attr.lazy_acks ? kPacketsPerLazyAck - 1 : 0;
}

void Responder::disconnect() noexcept
{
    answered_ = accepted_;
    reply_ = Reply::none;
    held_ = 0;
    saw_duplicate_ = false;
    early_.reset();
}

[[gnu::always_inline]] inline void Responder::acknowledge(Outbox::Batch &batch, Psn psn,
                                                          Syndrome syndrome) const noexcept
{
    write_aeth(batch.start(), syndrome, msn_);
    batch.describe(Opcode::acknowledge, psn, kAethSize);
    batch.finish();
}

[[gnu::always_inline]] inline bool Responder::answer(Fetch &fetch, Outbox::Batch &batch) noexcept
{
    const uint32_t left = fetch.length;
    const uint32_t size = std::min(left, path_.mtu.bytes());
    const bool first = !fetch.begun;
    const bool last = size == left;
    std::byte *const start = batch.start();
    write_aeth(start, Syndrome::ack, fetch.msn);
    if (fetch.atomic) {
        batch.describe(Opcode::atomic_acknowledge, fetch.psn, kAethSize + kAtomicSize);
        store64(start + kAethSize, fetch.address_or_original);
    } else {
        const uint32_t extension = first || last ? kAethSize : 0;
        batch.describe(kReadResponses.at(first, last), fetch.psn, extension + size);
        if (size != 0 && !qp_.memory().read({fetch.key, fetch.address_or_original, left},
                                            RDMADEV_ACCESS_REMOTE_READ, start + extension, size,
                                            Outbox::Batch::PayloadCopy{batch})) [[unlikely]] {
            return false;
        }
    }
    batch.finish();
    if (last) {
        fetch.owed = false;
    } else {
        fetch.address_or_original += size;
        fetch.length = left - size;
        ++fetch.psn;
        fetch.begun = true;
    }
    return true;
}

[[gnu::always_inline]] inline void Responder::abandon(Fetch &fetch, Outbox::Batch &batch) noexcept
{
    fetch.owed = false;
    if (fetch.repeated) {
        // The network may have delayed a copy until after the key was rightly revoked. A peer that
        // is not waiting ignores this NAK, so the connection is kept.
        acknowledge(batch, fetch.psn, Syndrome::access_error);
        return;
    }
    answered_ = accepted_ - 1; // Nothing after it is answered.
    fetch_at(answered_).owed = false;
    refused_ = fetch.psn;
    fault_ = Fault::remote_key;
    fault_uses_receive_ = false;
    owe(Reply::fatal_nak);
}

[[gnu::always_inline]] inline void Responder::reply(Outbox::Batch &batch) noexcept
{
    const Reply reply = std::exchange(reply_, Reply::none);
    held_ = 0;
    // Later packets of the burst may have made a NAK needless.
    if (reply == Reply::fatal_nak) {
        acknowledge(batch, refused_, nak_for(fault_));
        qp_.fail_request(fault_, fault_uses_receive_);
    } else if (reply == Reply::rnr_nak && refused_ == expected_) {
        acknowledge(batch, expected_,
                    static_cast<Syndrome>(static_cast<uint8_t>(Syndrome::rnr) | rnr_timer_));
    } else if (reply >= Reply::sequence_nak && expected_ <= gap_.latest()) {
        acknowledge(batch, expected_, Syndrome::sequence_error);
    } else if (selective_ && (reply != Reply::ack || early_)) [[unlikely]] {
        report(batch);
    } else {
        acknowledge(batch, acknowledged_, Syndrome::ack);
    }
}

void Responder::answer_again(Fetch fetch) noexcept
{
    const uint32_t room = path_.reserve(path_.mtu.packets_for(fetch.length));
    if (room == 0) {
        return;
    }
    for (Outbox::Batch batch = path_.open_batch(room); fetch.owed && !batch.full();) {
        if (!answer(fetch, batch)) {
            abandon(fetch, batch);
        }
        qp_.counters().tx_packets.add();
    }
}

uint32_t Responder::transmit(uint32_t quantum) noexcept
{
    const uint32_t owed = accepted_ - answered_;
    const bool few = owed == 0 || (owed == 1 && fetch_at(answered_).packets == 1);
    const uint32_t room =
        path_.reserve(few ? std::min(quantum, owed + (reply_ != Reply::none ? 1 : 0)) : quantum);
    if (room == 0) {
        return 0;
    }
    Outbox &outbox = *path_.outbox;
    const uint32_t before = outbox.built();
    {
        Outbox::Batch batch = path_.open_batch(room);
        while (owes_responses() && !batch.full()) {
            Fetch &fetch = fetch_at(answered_);
            if (fetch.owed && !answer(fetch, batch)) [[unlikely]] {
                abandon(fetch, batch);
            }
            answered_ += fetch.owed ? 0 : 1;
        }
        if (reply_ != Reply::none && !batch.full()) {
            reply(batch);
        }
    }
    qp_.counters().tx_packets.add(outbox.built() - before);
    return outbox.built() - before;
}

} // namespace rdmadev::roce
