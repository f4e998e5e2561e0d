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

/// Finds a bad buffer late in a list before any of the message has left.
bool buffers_are_readable(const soft::MemoryAccess &memory, Request request) noexcept
{
    for (uint32_t number = 0, covered = 0; covered < request.header().length; ++number) {
        const soft::Segment &buffer = request.segment(number);
        if (buffer.length != 0 &&
            !memory.allows({buffer.key, buffer.address, buffer.length}, soft::kLocalRead)) {
            return false;
        }
        covered += buffer.length;
    }
    return true;
}

} // namespace

[[gnu::always_inline]] inline Requester::Attempt Requester::push(const Request &request,
                                                                 Cursor &cursor,
                                                                 Outbox::Batch &batch,
                                                                 bool ends_turn) noexcept
{
    const soft::Header &header = request.header();
    const rdmadev_wr_opcode opcode = request.opcode();
    const uint32_t offset = cursor.offset;
    const uint32_t left = header.length - offset;
    const bool first = offset == 0;
    const bool last = left <= path_.mtu.bytes();
    const uint32_t size = last ? left : path_.mtu.bytes();

    std::byte *const start = batch.start(path_.headers);
    std::byte *at = start;
    if (first && kWrites.has(opcode)) {
        write_target(at, header, 0);
        store32(at + 12, left);
        at += kRethSize;
    }
    if (last && kWithTrailer.has(opcode)) {
        store32(at, header.immediate);
        at += kImmediateSize;
    }
    if (request.control.has(RDMADEV_SEND_INLINE)) {
        request.read_inline(offset, at, size);
    } else if ((first && !last && !buffers_are_readable(qp_.memory(), request)) ||
               !qp_.memory().gather(request.segments(), gathered_, offset, at, size)) [[unlikely]] {
        return Attempt::bad_buffer;
    }
    const bool solicited =
        last && request.control.has(RDMADEV_SEND_SOLICITED) && opcode != RDMADEV_WR_RDMA_WRITE;
    // The packet that ends a turn asks for an ACK too, since the next turn may depend on it.
    batch.finish(kPushOpcodes[opcode].at(first, last), cursor.psn,
                 static_cast<uint32_t>(at - start) + size, last || ends_turn,
                 solicited ? kSolicitedBit : 0);
    cursor = last ? Cursor{request.end(), 0, cursor.psn + 1}
                  : Cursor{cursor.position, offset + size, cursor.psn + 1};
    return Attempt::sent;
}

[[gnu::always_inline]] inline Requester::Attempt
Requester::fetch(const Request &request, Cursor &cursor, Outbox::Batch &batch) noexcept
{
    const soft::Header &header = request.header();
    const bool is_read = request.opcode() == RDMADEV_WR_RDMA_READ;
    if (!is_read && header.length != kAtomicSize) [[unlikely]] {
        return Attempt::bad_length;
    }
    if (fetches_sent_ - fetches_done_ >= max_fetches_) {
        return max_fetches_ == 0 ? Attempt::cannot_fetch : Attempt::waiting;
    }
    // Parts end at fixed offsets, so that a repeated request lies within the one that it repeats.
    const uint32_t part = kReadPart * path_.mtu.bytes();
    const uint32_t left = header.length - cursor.offset;
    const uint32_t size = std::min(left, part - (cursor.offset & (part - 1)));
    const Psn end = cursor.psn + path_.mtu.packets_for(size);
    if (end - unacked_ > window_ && cursor.psn != unacked_) {
        return Attempt::waiting;
    }

    std::byte *const at = batch.start(path_.headers);
    write_target(at, header, cursor.offset);
    if (is_read) {
        store32(at + 12, size);
        batch.finish(Opcode::read_request, cursor.psn, kRethSize, true);
    } else {
        const bool swaps = request.opcode() == RDMADEV_WR_ATOMIC_CMP_AND_SWP;
        const soft::Operands &operands = request.operands();
        store64(at + 12, swaps ? operands.second : operands.first);
        store64(at + 20, swaps ? operands.first : 0);
        batch.finish(swaps ? Opcode::compare_swap : Opcode::fetch_add, cursor.psn, kAtomicEthSize,
                     true);
    }
    ++fetches_sent_;
    cursor = size == left ? Cursor{request.end(), 0, end}
                          : Cursor{cursor.position, cursor.offset + size, end};
    return Attempt::sent;
}

Requester::Attempt Requester::change_key(const Request &request) noexcept
{
    soft::SendQueue &sends = qp_.sends();
    if (!sends.is_new(request.position)) {
        return Attempt::sent; // It runs once, however often its neighbours are resent.
    }
    switch (qp_.memory().change_key(request)) {
    case soft::KeyChange::refused:
        return Attempt::bad_key_change;
    case soft::KeyChange::pending:
        return Attempt::again;
    case soft::KeyChange::done:
        break;
    }
    sends.start_up_to(request.end());
    if (sends.finished() == request.position) {
        sends.finish_up_to(request.end());
        qp_.schedule_delivery();
    }
    return Attempt::sent;
}

bool Requester::may_start(const Request &request) const noexcept
{
    if (!qp_.sends().is_new(request.position)) {
        return true;
    }
    return qp_.state() != RDMADEV_QPS_SQD &&
           (!request.control.has(soft::Fence::normal) ||
            qp_.fence_is_open(request, fetches_sent_ != fetches_done_));
}

Ending Requester::stop_at(Attempt attempt) noexcept
{
    rdmadev_wc_status status{};
    switch (attempt) {
    case Attempt::sent:
    case Attempt::again:
        return Ending::again;
    case Attempt::waiting:
        return Ending::waiting;
    case Attempt::bad_buffer:
        status = RDMADEV_WC_LOC_PROT_ERR;
        break;
    case Attempt::bad_length:
        status = RDMADEV_WC_LOC_LEN_ERR;
        break;
    case Attempt::cannot_fetch:
        status = RDMADEV_WC_LOC_QP_OP_ERR;
        break;
    case Attempt::bad_key_change:
        status = RDMADEV_WC_MW_BIND_ERR;
        break;
    }
    // The requests before it finish first. Then it is tried again, and fails for good.
    if (cursor_.position == qp_.sends().finished()) {
        qp_.fail_send(status);
    }
    return Ending::waiting;
}

void Requester::note_sent(Psn from) noexcept
{
    soft::SendQueue &sends = qp_.sends();
    sends.start_up_to(cursor_.offset == 0 ? cursor_.position
                                          : Request{sends.ring(), cursor_.position}.end());
    const bool reaches_new = unsent_ < cursor_.psn;
    qp_.counters().retransmitted_packets.add((reaches_new ? unsent_ : cursor_.psn) - from);
    unsent_ = reaches_new ? cursor_.psn : unsent_;
    // The timer also runs while the peer's address is unknown, so that its absence ends the same
    // way.
    if (!running() && (unacked_ != cursor_.psn || (path_.outbox == nullptr && sends.has_new() &&
                                                   qp_.state() == RDMADEV_QPS_RTS))) {
        restart_timer();
    }
}

soft::Turn Requester::transmit(uint32_t quantum) noexcept
{
    const soft::SendRing ring = qp_.sends().ring();
    if (!ring.control(cursor_.position).valid()) {
        waiting_ = false;
        return {Ending::empty, 0};
    }
    if (rnr_pause_) {
        return {Ending::waiting, 0};
    }
    const Psn window_end = unacked_ + window_;
    const bool draining = qp_.state() == RDMADEV_QPS_SQD;
    const Psn first_psn = cursor_.psn;
    Cursor cursor = cursor_;
    Attempt attempt = Attempt::sent;
    Ending ending = Ending::again;
    uint32_t key_changes = 0;
    Outbox::Batch batch = path_.open(quantum);
    while (attempt == Attempt::sent) {
        const Request request{ring, cursor.position};
        if (!request.control.valid()) {
            ending = Ending::empty;
            break;
        }
        if ((draining || request.control.has(soft::Fence::normal)) && cursor.offset == 0 &&
            !may_start(request)) [[unlikely]] {
            attempt = Attempt::waiting;
        } else if (core::kKeyChanges.has(request.opcode())) [[unlikely]] {
            attempt = ++key_changes <= kQuantum ? change_key(request) : Attempt::again;
            cursor.position = attempt == Attempt::sent ? request.end() : cursor.position;
        } else if (window_end <= cursor.psn) {
            attempt = Attempt::waiting;
        } else if (batch.room() == 0) {
            ending = path_.outbox == nullptr ? Ending::waiting : Ending::no_room;
            break;
        } else if (core::kPushes.has(request.opcode())) {
            attempt =
                push(request, cursor, batch, batch.room() == 1 || cursor.psn + 1 == window_end);
        } else {
            attempt = fetch(request, cursor, batch);
        }
    }
    cursor_ = cursor;
    note_sent(first_psn);
    if (attempt != Attempt::sent) {
        ending = stop_at(attempt);
    }
    waiting_ = ending == Ending::waiting;
    qp_.counters().tx_packets.add(batch.count());
    return {ending, batch.count()};
}

} // namespace rdmadev::roce
