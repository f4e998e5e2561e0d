// SPDX-License-Identifier: BSD-3-Clause
// The requester's sending half: from the send ring to packets.

#include "requester.hpp"

namespace rdmadev::roce {
namespace {

using soft::Request;
using Ending = soft::Turn::Ending;

constexpr auto kPushOpcodes = [] {
    std::array<MessageOpcodes, RDMADEV_WR_SEND_WITH_INV + 1> opcodes;
    opcodes[RDMADEV_WR_RDMA_WRITE] = MessageOpcodes{Operation::write};
    opcodes[RDMADEV_WR_RDMA_WRITE_WITH_IMM] = MessageOpcodes{Operation::write, Trailer::immediate};
    opcodes[RDMADEV_WR_SEND] = MessageOpcodes{Operation::send};
    opcodes[RDMADEV_WR_SEND_WITH_IMM] = MessageOpcodes{Operation::send, Trailer::immediate};
    opcodes[RDMADEV_WR_SEND_WITH_INV] = MessageOpcodes{Operation::send, Trailer::invalidate};
    return opcodes;
}();

/// So that the window moves on smoothly, and a lost ACK is made up for.
constexpr uint32_t kAcksPerWindow = 4;

constexpr core::Opcodes kWrites{RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_WRITE_WITH_IMM};
constexpr core::Opcodes kWithTrailer{RDMADEV_WR_RDMA_WRITE_WITH_IMM, RDMADEV_WR_SEND_WITH_IMM,
                                     RDMADEV_WR_SEND_WITH_INV};

/// The part that a RETH and an AtomicETH share.
[[gnu::always_inline]] inline void write_target(std::byte *to, const soft::Header &header,
                                                uint32_t offset) noexcept
{
    store64(to, header.remote_address + offset);
    store32(to + 8, header.remote_key);
}

template <rdmadev_wr_opcode kOpcode>
[[gnu::always_inline]] inline void write_fetch(const Request &request, uint32_t offset,
                                               uint32_t size, Psn psn, Outbox::Batch &batch,
                                               bool as_repair = false) noexcept
{
    std::byte *const at = batch.start();
    write_target(at, request.header(), offset);
    if constexpr (kOpcode == RDMADEV_WR_RDMA_READ) {
        store32(at + 12, size);
        as_repair ? batch.describe(Signal::repair, psn, kRethSize)
                  : batch.describe(Opcode::read_request, psn, kRethSize, true);
    } else {
        constexpr bool kSwaps = kOpcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP;
        const soft::Operands &operands = request.operands();
        store64(at + 12, kSwaps ? operands.second : operands.first);
        store64(at + 20, kSwaps ? operands.first : 0);
        batch.describe(kSwaps ? Opcode::compare_swap : Opcode::fetch_add, psn, kAtomicEthSize,
                       true);
    }
    batch.finish();
}

} // namespace

[[gnu::always_inline]] inline bool
Requester::push_packet(const Request &request, rdmadev_wr_opcode opcode, Psn psn, Piece piece,
                       soft::SegmentCursor &gathered, Outbox::Batch &batch) noexcept
{
    const soft::Header &header = request.header();
    const bool first = piece.offset == 0;
    std::byte *const start = batch.start();
    std::byte *at = start;
    if (first && kWrites.has(opcode)) {
        write_target(at, header, 0);
        store32(at + 12, header.length);
        at += kRethSize;
    }
    if (piece.last && kWithTrailer.has(opcode)) {
        store32(at, header.immediate);
        at += kImmediateSize;
    }
    const auto describe = [&]() __attribute__((always_inline)) {
        const bool solicited = piece.last && opcode != RDMADEV_WR_RDMA_WRITE &&
                               request.control.has(RDMADEV_SEND_SOLICITED);
        // The packet that ends a turn asks for an ACK too, since the next turn may depend on it.
        batch.describe(kPushOpcodes[opcode].at(first, piece.last), psn,
                       static_cast<uint32_t>(at - start) + piece.size,
                       piece.last || batch.at_last(), solicited ? kSolicitedBit : 0);
    };
    return finish_with_payload(batch, request, piece, at, qp_.memory(), gathered, describe);
}

template <rdmadev_wr_opcode kOpcode>
[[gnu::noinline]] Requester::Attempt Requester::push_short(uint32_t room, bool alone) noexcept
{
    Outbox::Batch batch = path_.open_batch(alone ? 1 : room);
    Request request{qp_.sends().ring(), cursor_.position};
    Attempt attempt = Attempt::sent;
    do {
        if (!push_packet(request, kOpcode, cursor_.psn, {0, request.header().length, true},
                         gathered_, batch)) [[unlikely]] {
            attempt = Attempt::bad_buffer;
            break;
        }
        ++cursor_.psn;
        request = request.next();
    } while (!batch.full() && request.control.is_unfenced(kOpcode) &&
             request.header().length <= path_.mtu.bytes());
    cursor_.position = request.position;
    return attempt;
}

[[gnu::noinline]] Requester::Attempt Requester::push_long(uint32_t room) noexcept
{
    const Request request{qp_.sends().ring(), cursor_.position};
    if (cursor_.offset == 0 && !soft::buffers_are_readable(qp_.memory(), request)) {
        return Attempt::bad_buffer;
    }
    const uint32_t mtu = path_.mtu.bytes();
    for (Outbox::Batch batch = path_.open_batch(room); !batch.full();) {
        const uint32_t left = request.header().length - cursor_.offset;
        const Piece piece{cursor_.offset, std::min(left, mtu), left <= mtu};
        if (!push_packet(request, request.opcode(), cursor_.psn, piece, gathered_, batch))
            [[unlikely]] {
            return Attempt::bad_buffer;
        }
        ++cursor_.psn;
        cursor_.offset += mtu;
        if (piece.last) {
            cursor_ = {request.end(), 0, cursor_.psn};
            break;
        }
    }
    return Attempt::sent;
}

bool Requester::settle_read_part(Psn next) noexcept
{
    const uint32_t share = window_.packets() / std::min<uint32_t>(max_fetches_, 2);
    const uint32_t best = std::bit_ceil(std::clamp(share, 1U, kLongestReadPart));
    if (fetches_sent_ == fetches_done_ && unsent_ <= next) {
        read_part_ = static_cast<uint8_t>(best);
    }
    // Waiting for that costs a round trip, so it is worth it only for a large change.
    return next < unsent_ || (best < 4U * read_part_ && read_part_ < 4 * best);
}

template <rdmadev_wr_opcode kOpcode>
[[gnu::noinline]] Requester::Attempt Requester::fetch(uint32_t room, bool alone) noexcept
{
    constexpr bool kRead = kOpcode == RDMADEV_WR_RDMA_READ;

    const Psn first = cursor_.psn;
    Request request{qp_.sends().ring(), cursor_.position};
    Outbox::Batch batch = path_.open_batch(alone ? 1 : room);
    do {
        const soft::Header &header = request.header();
        if (!kRead && header.length != kAtomicSize) [[unlikely]] {
            return Attempt::bad_length;
        }
        if (fetches_sent_ - fetches_done_ >= max_fetches_) {
            return max_fetches_ == 0 ? Attempt::bad_operation : Attempt::waiting;
        }
        const Psn psn = cursor_.psn;
        const uint32_t offset = kRead ? cursor_.offset : 0;
        const uint32_t left = header.length - offset;
        uint32_t size = left;
        uint32_t packets = 1;
        if (kRead && header.length > path_.mtu.bytes()) {
            if (!settle_read_part(psn)) {
                return Attempt::waiting;
            }
            size = std::min(left, rest_of_part(offset, path_.mtu.bytes()));
            packets = path_.mtu.packets_for(size);
        }

        write_fetch<kOpcode>(request, offset, size, psn, batch);
        ++fetches_sent_;
        if (size != left) {
            cursor_ = {request.position, offset + size, psn + packets};
            break;
        }
        cursor_ = {request.end(), 0, psn + packets};
        request = request.next();
    } while (!batch.full() && request.control.is_unfenced(kOpcode) &&
             (!kRead || cursor_.psn - first < room));
    return Attempt::sent;
}

bool Requester::resend(const Extent &extent, Psn from, Psn to, bool as_repair) noexcept
{
    const Request &request = extent.request;
    const uint32_t mtu = path_.mtu.bytes();
    const uint32_t offset = (from - extent.first) * mtu;
    const uint32_t size = std::min(request.header().length - offset, (to - from) * mtu);
    Outbox::Batch batch = path_.open_batch(1);
    switch (request.opcode()) {
    case RDMADEV_WR_RDMA_READ:
        write_fetch<RDMADEV_WR_RDMA_READ>(request, offset, size, from, batch, as_repair);
        return true;
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
        write_fetch<RDMADEV_WR_ATOMIC_CMP_AND_SWP>(request, 0, size, from, batch);
        return true;
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
        write_fetch<RDMADEV_WR_ATOMIC_FETCH_AND_ADD>(request, 0, size, from, batch);
        return true;
    default:
        soft::SegmentCursor gathered;
        return push_packet(request, request.opcode(), from, {offset, size, to == extent.end},
                           gathered, batch);
    }
}

inline Requester::Attempt Requester::send_run(const Request &request, uint32_t room,
                                              bool alone) noexcept
{
    static constexpr std::array kRuns{
        &Requester::push_short<RDMADEV_WR_RDMA_WRITE>,
        &Requester::push_short<RDMADEV_WR_RDMA_WRITE_WITH_IMM>,
        &Requester::push_short<RDMADEV_WR_SEND>,
        &Requester::push_short<RDMADEV_WR_SEND_WITH_IMM>,
        &Requester::fetch<RDMADEV_WR_RDMA_READ>,
        &Requester::fetch<RDMADEV_WR_ATOMIC_CMP_AND_SWP>,
        &Requester::fetch<RDMADEV_WR_ATOMIC_FETCH_AND_ADD>,
    };
    const rdmadev_wr_opcode opcode = request.opcode();
    if (!reliable_ && !soft::unreliable_has(opcode)) [[unlikely]] {
        return Attempt::bad_operation;
    }
    if (request.header().length > path_.mtu.bytes() && core::kPushes.has(opcode)) {
        return push_long(std::clamp(window_.packets() / kAcksPerWindow, 1U, room));
    }
    return opcode == RDMADEV_WR_SEND_WITH_INV ? push_short<RDMADEV_WR_SEND_WITH_INV>(room, alone)
                                              : (this->*kRuns[opcode])(room, alone);
}

inline void Requester::note_started() noexcept
{
    soft::SendQueue &sends = qp_.sends();
    sends.start_up_to(cursor_.offset == 0 ? cursor_.position
                                          : Request{sends.ring(), cursor_.position}.end());
}

/// Timing a round trip takes two exact readings of the clock. A window that is in the way needs
/// them often, and the others take turns.
inline bool Requester::wants_round() noexcept
{
    constexpr soft::Time kShortestRound = std::chrono::microseconds{16};
    Environment &environment = path_.environment;
    if (left_.timeouts != allowed_.timeouts) {
        return false; // An answer may be to either attempt.
    }
    if (window_.is_in_the_way() || !round_trip_.is_known()) {
        return window_.paces() || environment.recent() - round_start_ >= kShortestRound;
    }
    const soft::Time now = environment.recent();
    const bool is_time = environment.next_idle_round <= now;
    environment.next_idle_round = is_time ? now + 4 * kShortestRound : environment.next_idle_round;
    return is_time;
}

inline void Requester::note_sent(Psn from) noexcept
{
    const bool reaches_new = unsent_ < cursor_.psn;
    qp_.counters().retransmitted_packets.add((reaches_new ? unsent_ : cursor_.psn) - from);
    unsent_ = reaches_new ? cursor_.psn : unsent_;
    if (reliable_ && !timing_ && from != cursor_.psn && wants_round()) {
        start_round(from);
    }
    // The timer also runs while the peer's address is unknown, so that its absence ends the same
    // way.
    if (!running() && (unacked_ != cursor_.psn || awaits_address())) {
        restart_timer();
    }
}

bool Requester::acknowledge_own() noexcept
{
    unacked_ = unsent_;
    if (qp_.sends().finished() == cursor_.position) {
        return false;
    }
    qp_.sends().finish_up_to(cursor_.position);
    qp_.schedule_delivery();
    return true;
}

Requester::Attempt Requester::pass_key_change(const Request &request, uint32_t ordinal) noexcept
{
    const Attempt attempt =
        ordinal <= kQuantum ? soft::start_key_change(qp_, request) : Attempt::again;
    if (attempt == Attempt::sent) {
        cursor_.position = request.end();
    }
    return attempt;
}

soft::Turn Requester::send_on(uint32_t quantum, uint32_t window) noexcept
{
    const soft::SendRing ring = qp_.sends().ring();
    const Request first{ring, cursor_.position};
    if (!first.control.valid()) {
        waiting_ = false;
        return {Ending::empty, 0};
    }
    if (rnr_pause_) {
        return {Ending::waiting, 0};
    }
    const Psn window_end = unacked_ + window;
    const bool draining = qp_.state() == RDMADEV_QPS_SQD;
    const Psn first_psn = cursor_.psn;
    // Taking a quantum of mbufs and giving them back would add to the latency of a lone packet.
    const bool lone = first.header().length <= path_.mtu.bytes() && !first.next().control.valid();
    const uint32_t room = path_.reserve(lone ? std::min(quantum, 1U) : quantum);
    uint32_t sent = 0;
    uint32_t key_changes = 0;
    Attempt attempt = Attempt::sent;
    while (attempt == Attempt::sent) {
        const Request request{ring, cursor_.position};
        if (!request.control.valid()) {
            attempt = Attempt::nothing_posted;
        } else if ((draining || request.control.has(soft::Fence::normal)) &&
                   !soft::may_start(qp_, request, fetches_sent_ != fetches_done_)) {
            attempt = Attempt::waiting;
        } else if (core::kKeyChanges.has(request.opcode())) {
            attempt = pass_key_change(request, ++key_changes);
        } else if (window_end <= cursor_.psn || path_.outbox == nullptr) {
            window_.note_full();
            attempt = !reliable_ && path_.is_silent() ? Attempt::no_peer : Attempt::waiting;
        } else if (sent == room) {
            attempt = Attempt::no_room;
        } else {
            const uint32_t before = path_.outbox->built();
            attempt = send_run(request, std::min(room - sent, window_end - cursor_.psn), draining);
            sent += path_.outbox->built() - before;
            if (lone) {
                path_.environment.hurry();
            }
            note_started();
        }
    }
    note_sent(first_psn);
    qp_.counters().tx_packets.add(sent);
    // That may have opened a fence, and does open the window.
    if (!reliable_ && (acknowledge_own() || sent != 0) && attempt == Attempt::waiting) {
        attempt = Attempt::again;
    }
    const Ending ending = soft::stop_at(qp_, attempt, cursor_.position);
    waiting_ = ending == Ending::waiting;
    return {ending, sent};
}

} // namespace rdmadev::roce
