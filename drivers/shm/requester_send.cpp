// SPDX-License-Identifier: BSD-3-Clause
// The requester's sending half: from the send ring to the own lane.

#include "requester.hpp"
#include "shm_worker.hpp"
#include "timeouts.hpp"

namespace rdmadev::shm {
namespace {

using soft::Attempt;
using soft::Request;

/// A longer message is sent in parts, each with a batch to itself.
constexpr uint32_t kLongestShort = 4096;
/// Somebody waits for a request with one of these to finish.
constexpr uint32_t kAwaited = RDMADEV_SEND_SIGNALED | soft::Control::kHasMbuf;

template <class... Extra> constexpr uint32_t kHeaders = (sizeof(Record) + ... + sizeof(Extra));
static_assert(kHeaders<Target> + kLongestShort <= Ring::kAssuredRoom);
static_assert(soft::SendRing::kFirstChunk <= Ring::kLine);

/// Takes the lines that a payload will fill from the reader, all at once. Stores would wait for a
/// few at a time, but for those of a long copy between like alignments, which need none.
[[gnu::always_inline]] inline void claim_lines(const Request &request, uint32_t offset,
                                               const std::byte *to, uint32_t size) noexcept
{
    constexpr uint32_t kShortest = 4 * Ring::kLine;
    if (size < kShortest || request.control.has(RDMADEV_SEND_INLINE)) [[likely]] {
        return;
    }
    const soft::Segment &first = request.segments()(0);
    if (size <= plumbing::kLongestLibcCopy || first.length < offset + size ||
        (first.address + offset) % Ring::kLine != 0) {
        plumbing::prefetch<plumbing::Intent::write>(to, size);
    }
}

/// Adds a SEND's or a WRITE's record, whose payload is in place.
template <class... Extra>
[[gnu::always_inline]] inline void add_push(RingWriter::Batch &batch, const Request &request,
                                            uint8_t flags, uint32_t offset, uint32_t size) noexcept
{
    const soft::Header &header = request.header();
    flags |= request.control.has(RDMADEV_SEND_SOLICITED) ? Record::kSolicited : uint8_t{0};
    batch.add(size,
              Record{static_cast<uint8_t>(request.opcode()), flags, static_cast<uint16_t>(size),
                     header.immediate},
              Extra{header.remote_address + offset, header.remote_key, header.length - offset}...);
}

} // namespace

Requester::Requester(Worker &worker, soft::QueuePair &qp, Pairing &pairing) noexcept
    : Timer(worker.timers()), worker_(worker), qp_(qp), pairing_(pairing),
      half_depth_(qp.attr().cap.max_send_wr / 2), reliable_(qp.type() == RDMADEV_QPT_RC)
{}

void Requester::configure(const rdmadev_qp_attr &attr, uint32_t mask) noexcept
{
    if (attr.state == RDMADEV_QPS_INIT || attr.cur_state == RDMADEV_QPS_SQE) {
        cursor_ = qp_.sends().finished();
        offset_ = copied_ = 0;
        blocked_ = false;
    }
    first_psn_ = attr.sq_psn;
    max_fetches_ = attr.max_rd_atomic;
    retries_left_ = retries_ = attr.retry_cnt;
    timeout_ = attr.timeout != 0 ? soft::timeout_of(attr.timeout) : soft::kNever;
    timeout_ = reliable_ ? timeout_ : kUnreliablePatience;
    eager_ = eager_ || attr.state == RDMADEV_QPS_SQD;
    if ((mask & RDMADEV_QP_TIMEOUT) != 0) {
        restart_timer();
    }
}

void Requester::on_offered() noexcept
{
    requests_ = {pairing_.own().requests, pairing_.salt()};
    pushes_sent_ = pushes_done_ = offset_ = 0;
}

void Requester::on_paired() noexcept
{
    responses_ = {pairing_.peer().lane->responses, pairing_.peer().note.salt};
    fetched_ = stalls_seen_ = 0;
    on_progress();
}

inline bool Requester::find_room(uint32_t size) noexcept
{
    if (requests_.room() < size && pairing_.is_mutual() &&
        requests_.note_read(pairing_.peer().lane->progress.requests_read.load(
            std::memory_order_acquire))) [[unlikely]] {
        out_of_patience_ = false;
        retries_left_ = retries_;
        stop();
    }
    return requests_.room() >= size;
}

template <class... Extra>
[[gnu::always_inline]] inline Attempt Requester::push_short(Request request) noexcept
{
    const rdmadev_wr_opcode opcode = request.opcode();
    const uint32_t most = qp_.state() == RDMADEV_QPS_SQD ? 1 : kQuantum;
    Attempt attempt = Attempt::sent;
    uint32_t count = 0;
    uint32_t controls = 0;
    RingWriter::Batch batch{requests_};
    const uint32_t spare = batch.room() - std::min(batch.room(), Ring::kUsualBatch);
    do {
        const uint32_t size = request.header().length;
        std::byte *const to = batch.payload<Record, Extra...>(size);
        claim_lines(request, 0, to, size);
        if (request.control.has(RDMADEV_SEND_INLINE)) {
            request.read_inline(0, to, size);
        } else if (!qp_.memory().gather(request.segments(), gathered_, 0, to, size)) [[unlikely]] {
            attempt = Attempt::bad_buffer;
            break;
        }
        add_push<Extra...>(batch, request, Record::kWhole, 0, size);
        controls |= request.control.word();
        request = request.next();
    } while (++count != most && request.control.is_unfenced(opcode) &&
             request.header().length <= kLongestShort &&
             kHeaders<Extra...> + request.header().length + spare <= batch.room() &&
             (sizeof...(Extra) == 0 || find_mapped(request) == nullptr));
    cursor_ = request.position;
    pushes_sent_ += count;
    units_ += count + units_for(batch.size()) - 1;
    eager_ = eager_ || soft::Control{controls}.has(kAwaited);
    return attempt;
}

template <class... Extra> [[gnu::noinline]] Attempt Requester::push_part() noexcept
{
    const Request request = next();
    const uint32_t length = request.header().length;
    const bool placed = copied_ == length;
    if (offset_ == 0 && !placed && !soft::buffers_are_readable(qp_.memory(), request)) {
        return Attempt::bad_buffer;
    }
    RingWriter::Batch batch{requests_};
    const uint32_t size =
        placed ? 0 : std::min(length - offset_, batch.longest_part<Record, Extra...>());
    std::byte *const to = batch.payload<Record, Extra...>(size);
    claim_lines(request, offset_, to, size);
    if (!qp_.memory().gather(request.segments(), gathered_, offset_, to, size)) [[unlikely]] {
        return Attempt::bad_buffer;
    }
    const bool last = placed || offset_ + size == length;
    add_push<Extra...>(batch, request,
                       (offset_ == 0 ? Record::kFirst : 0) | (last ? Record::kLast : 0) |
                           (placed ? Record::kPlaced : 0),
                       offset_, size);
    units_ += units_for(size);
    copied_ = 0;
    offset_ = last ? 0 : offset_ + size;
    cursor_ = last ? request.end() : cursor_;
    pushes_sent_ += last ? 1 : 0;
    eager_ = eager_ || request.control.has(kAwaited);
    return Attempt::sent;
}

[[gnu::noinline]] Attempt Requester::fetch() noexcept
{
    Request request = next();
    constexpr uint32_t kLongestRecord = kHeaders<Target, soft::Operands>;
    const rdmadev_wr_opcode opcode = request.opcode();
    const Record record{static_cast<uint8_t>(opcode), Record::kWhole};
    RingWriter::Batch batch{requests_};
    copied_ = 0;
    eager_ = true;
    do {
        const soft::Header &header = request.header();
        const Target target{header.remote_address, header.remote_key, header.length};
        if (opcode != RDMADEV_WR_RDMA_READ && header.length != sizeof(uint64_t)) [[unlikely]] {
            return Attempt::bad_length;
        }
        if (fetches_ >= max_fetches_) {
            return max_fetches_ == 0 ? Attempt::bad_operation : Attempt::waiting;
        }
        if (opcode == RDMADEV_WR_RDMA_READ) {
            batch.add(0, record, target);
        } else {
            batch.add(0, record, target, request.operands());
        }
        ++fetches_;
        ++units_;
        request = request.next();
        cursor_ = request.position;
    } while (request.control.is_unfenced(opcode) && batch.room() >= kLongestRecord &&
             qp_.state() != RDMADEV_QPS_SQD && find_mapped(request) == nullptr);
    return Attempt::sent;
}

[[gnu::cold]] Attempt Requester::do_without_peer() noexcept
{
    const Request request = next();
    if (core::kPushes.has(request.opcode()) && !soft::buffers_are_readable(qp_.memory(), request)) {
        return Attempt::bad_buffer;
    }
    // Its offer may lie in a socket.
    if (!pairing_.is_open() &&
        asked_in_.value_or(worker_.socket_rounds()) == worker_.socket_rounds()) {
        asked_in_ = worker_.socket_rounds();
        worker_.expect_notes();
        return Attempt::again;
    }
    if (reliable_ || (pairing_.is_open() && !out_of_patience_)) {
        return Attempt::waiting;
    }
    worker_.counters().tx_unreachable.add();
    cursor_ = request.end();
    offset_ = 0;
    ++units_;
    return Attempt::sent;
}

[[gnu::always_inline]] inline Attempt Requester::send_run(const Request &request) noexcept
{
    const rdmadev_wr_opcode opcode = request.opcode();
    if (!reliable_ && !soft::unreliable_has(opcode)) [[unlikely]] {
        return Attempt::bad_operation;
    }
    if (!pairing_.is_open()) [[unlikely]] {
        return do_without_peer();
    }
    const bool is_write = opcode <= RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    const bool is_fetch = core::kFetches.has(opcode);
    if (is_write || is_fetch) {
        if (const Import *import = find_mapped(request)) {
            return send_mapped(*import);
        }
    }
    const uint32_t length = is_fetch ? 0 : request.header().length;
    if (!find_room(2 * Ring::kLine + std::min(length, kLongestShort))) [[unlikely]] {
        return do_without_peer();
    }
    published_ = true;
    if (is_fetch) {
        return fetch();
    }
    if (length > kLongestShort) {
        return is_write ? push_part<Target>() : push_part<>();
    }
    return is_write ? push_short<Target>(request) : push_short<>(request);
}

soft::Turn Requester::transmit() noexcept
{
    soft::SendQueue &sends = qp_.sends();
    const bool draining = qp_.state() == RDMADEV_QPS_SQD;
    requests_.be_frugal(worker_.crowded());
    units_ = 0;
    Attempt attempt = Attempt::sent;
    while (attempt == Attempt::sent) {
        const Request request = next();
        if (!request.control.valid()) {
            attempt = Attempt::nothing_posted;
        } else if (units_ >= kQuantum) {
            attempt = Attempt::no_room;
        } else if ((draining || request.control.has(soft::Fence::normal)) &&
                   !soft::may_start(qp_, next(), fetches_ != 0)) {
            attempt = Attempt::waiting;
        } else if (core::kKeyChanges.has(request.opcode())) [[unlikely]] {
            attempt = soft::start_key_change(qp_, next());
            cursor_ = attempt == Attempt::sent ? request.end() : cursor_;
            eager_ = true;
            ++units_;
        } else {
            attempt = send_run(request);
            if (qp_.flushes_sends()) [[unlikely]] {
                return {soft::Turn::Ending::waiting, units_ + 1};
            }
            sends.start_up_to(offset_ == 0 && copied_ == 0 ? cursor_ : request.end());
            if (!reliable_ && sends.finished() != cursor_) {
                pushes_done_ = pushes_sent_;
                sends.finish_up_to(cursor_);
                qp_.schedule_delivery();
            }
        }
    }
    end_turn(attempt);
    return {soft::stop_at(qp_, attempt, cursor_), units_};
}

inline void Requester::end_turn(Attempt attempt) noexcept
{
    if (std::exchange(published_, false)) {
        pairing_.notify();
        spoke_last_ = true;
    }
    if (attempt == Attempt::nothing_posted) {
        asked_in_.reset();
    }
    // A request that fails waits for those before it, and one that SQD holds back for no peer.
    blocked_ = attempt != Attempt::nothing_posted && attempt != Attempt::no_room &&
               attempt != Attempt::again &&
               (qp_.state() != RDMADEV_QPS_SQD || qp_.sends().started() != qp_.sends().finished());
    eager_ = eager_ || blocked_ || pushes_sent_ - pushes_done_ > half_depth_;
    if (!running()) {
        restart_timer();
    }
}

} // namespace rdmadev::shm
