// SPDX-License-Identifier: BSD-3-Clause
#include "responder.hpp"

#include "kernel_clock.hpp"
#include "serving.hpp"
#include "shm_worker.hpp"
#include "timeouts.hpp"

namespace rdmadev::shm {
namespace {

using soft::Fault;
using soft::Trailer;

constexpr bool is_send(uint8_t opcode) noexcept
{
    return opcode == RDMADEV_WR_SEND || opcode == RDMADEV_WR_SEND_WITH_IMM ||
           opcode == RDMADEV_WR_SEND_WITH_INV;
}

constexpr bool is_fetch(uint8_t opcode) noexcept
{
    return core::kFetches.has(static_cast<rdmadev_wr_opcode>(opcode));
}

[[gnu::always_inline]] inline Fault carry_out(soft::QueuePair &qp, uint8_t opcode,
                                              const soft::Part &part, const Target &target,
                                              soft::LastRegion &region) noexcept
{
    return is_send(opcode)
               ? soft::serve_send(qp, part, region)
               : soft::serve_write(qp, part, {target.key, target.address, target.length}, region);
}

} // namespace

Responder::Responder(Worker &worker, soft::QueuePair &qp, Pairing &pairing) noexcept
    : Timer(worker.timers()), qp_(qp), pairing_(pairing), reliable_(qp.type() == RDMADEV_QPT_RC)
{}

void Responder::configure(const rdmadev_qp_attr &attr) noexcept
{
    expected_psn_ = attr.rq_psn;
    rnr_timer_ = attr.min_rnr_timer;
    takes_fetches_ = attr.max_dest_rd_atomic != 0;
}

void Responder::on_paired() noexcept
{
    requests_ = {pairing_.peer().lane->requests, pairing_.peer().note.salt};
    responses_ = {pairing_.own().responses, pairing_.salt()};
    pushes_done_ = offset_ = 0;
    open_opcode_.reset();
    has_begun_ = stalled_ = deaf_ = false;
    stop();
    pairing_.own().progress.stalled.store(0, std::memory_order_relaxed);
    pairing_.own().status.refusal.store(0, std::memory_order_relaxed);
}

void Responder::disconnect() noexcept
{
    cancel();
    stalled_ = false;
}

[[gnu::noinline]] Fault Responder::serve_part(Record record, Target target,
                                              const std::byte *data) noexcept
{
    const bool first = (record.flags & Record::kFirst) != 0;
    const bool last = (record.flags & Record::kLast) != 0;
    // A UC sender may have given up a message, and this end may have dropped the start of one.
    if (first ? open_opcode_ && reliable_ : open_opcode_ != record.opcode) {
        return reliable_ ? Fault::corrupt : Fault::malformed;
    }
    uint32_t offset = first ? 0 : offset_;
    if (record.opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM && (record.flags & Record::kPlaced) != 0) {
        offset = std::exchange(target.length, 0);
    }
    if (offset > soft::kMaxMessageSize - record.size) {
        return Fault::corrupt;
    }
    soft::LastRegion region;
    const Fault fault =
        carry_out(qp_, record.opcode, part_of(record, record.opcode, first, last, offset, data),
                  target, region);
    if (fault == Fault::none) {
        offset_ = last ? 0 : offset + record.size;
        open_opcode_ = last ? std::nullopt : std::optional{record.opcode};
    }
    return fault;
}

template <rdmadev_wr_opcode kOpcode>
[[gnu::always_inline]] inline Fault Responder::serve_push(const Record &record, Records &records,
                                                          Round &round) noexcept
{
    Target target{};
    const std::byte *data =
        is_send(kOpcode) || records.take(target) ? records.take_payload(record.size) : nullptr;
    if (data == nullptr) [[unlikely]] {
        return Fault::corrupt;
    }
    const Fault fault =
        record.flags == Record::kWhole && !open_opcode_
            ? carry_out(qp_, kOpcode, part_of(record, kOpcode, true, true, 0, data), target,
                        is_send(kOpcode) ? round.received_into : round.written_to)
            : serve_part(record, target, data);
    if (fault == Fault::none && (record.flags & Record::kLast) != 0) [[likely]] {
        ++round.pushes;
        round.writes += is_send(kOpcode) ? 0 : 1;
        round.used_receives = round.used_receives || kOpcode != RDMADEV_WR_RDMA_WRITE;
    }
    return fault;
}

[[gnu::always_inline]] inline Fault Responder::serve_push(const Record &record, Records &records,
                                                          Round &round) noexcept
{
    if (record.opcode == RDMADEV_WR_SEND) {
        return serve_push<RDMADEV_WR_SEND>(record, records, round);
    }
    switch (record.opcode) {
    case RDMADEV_WR_RDMA_WRITE:
        return serve_push<RDMADEV_WR_RDMA_WRITE>(record, records, round);
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
        return serve_push<RDMADEV_WR_RDMA_WRITE_WITH_IMM>(record, records, round);
    case RDMADEV_WR_SEND_WITH_IMM:
        return serve_push<RDMADEV_WR_SEND_WITH_IMM>(record, records, round);
    case RDMADEV_WR_SEND_WITH_INV:
        return reliable_ ? serve_push<RDMADEV_WR_SEND_WITH_INV>(record, records, round)
                         : Fault::corrupt;
    default:
        return serve_other(record);
    }
}

Fault Responder::serve_other(Record record) const noexcept
{
    const auto confessed = static_cast<Fault>(record.immediate);
    return reliable_ && record.opcode == Record::kConfession &&
                   (confessed == Fault::not_allowed || confessed == Fault::remote_key ||
                    confessed == Fault::misaligned_atomic)
               ? confessed
               : Fault::corrupt;
}

[[gnu::always_inline]] inline Fault Responder::answer_read(Records &records,
                                                           RingWriter::Batch &batch) noexcept
{
    Target source{};
    if (!records.take(source) || offset_ > source.length) [[unlikely]] {
        return Fault::corrupt;
    }
    if (offset_ == 0) {
        if (const Fault fault = soft::check_read(qp_, {source.key, source.address, source.length});
            fault != Fault::none) [[unlikely]] {
            return fault;
        }
    }
    const uint32_t left = source.length - offset_;
    const uint32_t size = std::min(left, batch.longest_part<Record>());
    if (size != 0 &&
        !qp_.memory().read({source.key, source.address + offset_, left}, RDMADEV_ACCESS_REMOTE_READ,
                           batch.payload<Record>(size), size)) [[unlikely]] {
        return Fault::remote_key;
    }
    batch.add(size, Record{RDMADEV_WR_RDMA_READ, 0, static_cast<uint16_t>(size)});
    offset_ = size != left ? offset_ + size : 0;
    qp_.counters().rx_read_requests.add(size == left ? 1 : 0);
    return Fault::none;
}

[[gnu::always_inline]] inline Fault Responder::answer_atomic(uint8_t opcode, Records &records,
                                                             RingWriter::Batch &batch) noexcept
{
    Target target{};
    soft::Operands operands{};
    if (!records.take(target) || !records.take(operands) || offset_ != 0) [[unlikely]] {
        return Fault::corrupt;
    }
    uint64_t old = 0;
    const Fault fault = qp_.execute_atomic(opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP, target.key,
                                           target.address, operands, old);
    if (fault == Fault::none) [[likely]] {
        soft::store(batch.payload<Record>(sizeof old), old);
        batch.add(sizeof old, Record{opcode, 0, sizeof old});
        qp_.counters().rx_atomic_requests.add();
    }
    return fault;
}

[[gnu::noinline]] Responder::Answered Responder::serve_fetches(Records records) noexcept
{
    if (!reliable_ || open_opcode_ || !takes_fetches_) [[unlikely]] {
        return {records, 0, reliable_ && !open_opcode_ ? Fault::too_many_fetches : Fault::corrupt};
    }
    if (responses_.room() < 2 * Ring::kLongestPayload && pairing_.is_mutual()) {
        responses_.note_read(
            pairing_.peer().lane->progress.responses_read.load(std::memory_order_acquire));
    }
    if (responses_.room() < Ring::kAssuredRoom) {
        return {.rest = records, .unfinished = true};
    }
    responses_.be_frugal(static_cast<Worker &>(qp_.worker()).crowded());
    RingWriter::Batch batch{responses_};
    Fault fault = Fault::none;
    uint32_t count = 0;
    Record record{};
    for (Records rest = records; rest.take(record) && is_fetch(record.opcode);) {
        fault = record.opcode == RDMADEV_WR_RDMA_READ ? answer_read(rest, batch)
                                                      : answer_atomic(record.opcode, rest, batch);
        ++count;
        if (fault != Fault::none || offset_ != 0) {
            break;
        }
        records = rest;
        if (batch.size() >= Ring::kUsualBatch || batch.room() < 2 * Ring::kLine) {
            break;
        }
    }
    // With none, the peer has changed the record since it was first read.
    return {records, count + units_for(batch.size()) - 1, count != 0 ? fault : Fault::corrupt};
}

[[gnu::always_inline]] inline Fault Responder::serve_batch(Round &round) noexcept
{
    Records records = requests_.peek();
    Fault fault = Fault::none;
    Record record{};
    do {
        Records rest = records;
        if (!rest.take(record)) [[unlikely]] {
            return Fault::corrupt;
        }
        if (is_fetch(record.opcode)) {
            const Answered answered = serve_fetches(records);
            records = answered.rest;
            fault = answered.fault;
            round.units += answered.units;
            round.unfinished = answered.unfinished || (offset_ != 0 && round.units >= kQuantum);
            continue;
        }
        fault = serve_push(record, rest, round);
        if (fault != Fault::none && !reliable_) [[unlikely]] {
            open_opcode_.reset();
            if (!soft::discard_message(qp_, fault)) {
                return fault;
            }
            fault = Fault::none;
        }
        if (fault == Fault::none) [[likely]] {
            records = rest;
            round.units += units_for(record.size);
        }
    } while (fault == Fault::none && !records.empty() && !round.unfinished);
    last_opcode_ = record.opcode;
    was_last_part_ = (record.flags & Record::kLast) != 0;
    requests_.keep(records);
    return fault;
}

bool Responder::admits_peer() noexcept
{
    // A request that was turned away for want of a receive is gone when its QP is.
    deaf_ = deaf_ || (stalled_ && !pairing_.is_open());
    if (deaf_ || (reliable_ && pairing_.peer().lane->status.first_psn.load(
                                   std::memory_order_relaxed) != expected_psn_)) {
        return false;
    }
    if (!qp_.has_had_request()) {
        qp_.note_first_request();
    }
    return true;
}

Watched::Sight Responder::serve() noexcept
{
    if ((!has_begun_ || stalled_ || deaf_) && !admits_peer()) [[unlikely]] {
        return {};
    }
    Round round;
    Fault fault = Fault::none;
    do {
        fault = serve_batch(round);
    } while (fault == Fault::none && !round.unfinished && round.units < kQuantum &&
             requests_.has_records());
    if (round.units != 0) {
        publish(round);
    }
    if (fault == Fault::none) [[likely]] {
        return {round.units};
    }
    if (fault != Fault::no_receive) {
        refuse(fault);
        return {round.units + 1};
    }
    if (!stalled_) {
        rnr_retries_left_ = pairing_.peer().lane->status.rnr_retry.load(std::memory_order_relaxed);
        stall();
        ++round.units;
    }
    std::atomic<uint32_t> &echo = pairing_.own().progress.echo;
    if (const uint32_t calls = pairing_.peer().lane->progress.calls.load(std::memory_order_relaxed);
        calls != echo.load(std::memory_order_relaxed)) {
        echo.store(calls, std::memory_order_relaxed);
    }
    return {round.units, !deaf_};
}

[[gnu::always_inline]] inline void Responder::publish(const Round &round) noexcept
{
    Lane::Progress &progress = pairing_.own().progress;
    if (!std::exchange(has_begun_, true)) [[unlikely]] {
        pairing_.own().status.has_begun.store(1, std::memory_order_relaxed);
    }
    if (stalled_) [[unlikely]] {
        stalled_ = false;
        stop();
        progress.stalled.store(0, std::memory_order_relaxed);
    }
    qp_.counters().rx_write_requests.add(round.writes);
    pushes_done_ += round.pushes;
    progress.requests_read.store(requests_.position(), std::memory_order_release);
    progress.pushes_done.store(pushes_done_, std::memory_order_release);
    if (round.used_receives) {
        qp_.complete_receives();
    }
    pairing_.notify();
}

void Responder::stall() noexcept
{
    Lane::Progress &progress = pairing_.own().progress;
    stalled_ = true;
    qp_.counters().out_of_buffer.add();
    progress.stalls.fetch_add(1, std::memory_order_relaxed);
    progress.stalled.store(1, std::memory_order_relaxed);
    if (rnr_retries_left_ == 0) {
        turn_away(RDMADEV_WC_RNR_RETRY_EXC_ERR);
    } else if (rnr_retries_left_ < soft::kUnlimitedRnrRetries) {
        --rnr_retries_left_;
        start(soft::KernelClock::now() + soft::rnr_delay(rnr_timer_));
    }
    pairing_.notify();
}

void Responder::on_timer() noexcept
{
    serve();
    if (stalled_ && !deaf_ && !running()) {
        stall();
    }
}

void Responder::turn_away(rdmadev_wc_status status) noexcept
{
    deaf_ = true;
    pairing_.own().status.refusal.store(status, std::memory_order_release);
}

void Responder::refuse(Fault fault) noexcept
{
    if (reliable_) { // A UC QP has failed already, unless its batch made no sense.
        turn_away(soft::consequences_of(fault).requester);
    }
    if (qp_.state() != RDMADEV_QPS_ERR) {
        qp_.fail_request(fault, fault != Fault::corrupt &&
                                    soft::fails_receive(fault, is_send(last_opcode_),
                                                        was_last_part_ ? trailer_of(last_opcode_)
                                                                       : Trailer::none));
    }
}

} // namespace rdmadev::shm
