// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "diagnosis.hpp"
#include "queue_pair.hpp"

// The rules by which the requester of an RC or UC QP starts its requests, on any transport.
namespace rdmadev::soft {

/// How it went with the next request.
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

/// The requests that reach the peer, of which UC has only some.
constexpr bool unreliable_has(rdmadev_wr_opcode opcode) noexcept
{
    return opcode <= RDMADEV_WR_SEND_WITH_IMM;
}

/// Whether neither SQD nor a fence holds it back. @p fetching: a READ or an atomic is under way.
inline bool may_start(QueuePair &qp, const Request &request, bool fetching) noexcept
{
    if (!qp.sends().is_new(request.position)) {
        return true;
    }
    const bool fence_is_open = request.opcode() == RDMADEV_WR_LOCAL_INV
                                   ? qp.sends().finished() == request.position
                                   : !fetching;
    return qp.state() != RDMADEV_QPS_SQD && (!request.control.has(Fence::normal) || fence_is_open);
}

/// Finds a bad buffer late in a list before any of the message has left.
inline bool buffers_are_readable(const MemoryAccess &memory, Request request) noexcept
{
    if (request.control.has(RDMADEV_SEND_INLINE)) {
        return true;
    }
    for (uint32_t number = 0, covered = 0; covered < request.header().length; ++number) {
        const Segment &buffer = request.segment(number);
        if (buffer.length != 0 &&
            !memory.allows({buffer.key, buffer.address, buffer.length}, kLocalRead)) {
            return false;
        }
        covered += buffer.length;
    }
    return true;
}

/// Carries out a REG_MR, BIND_MW or LOCAL_INV. It finishes with the requests before it.
Attempt start_key_change(QueuePair &qp, const Request &request) noexcept;

/// Ends a turn that has got as far as @p position.
inline Turn::Ending stop_at(QueuePair &qp, Attempt attempt, uint32_t position) noexcept
{
    rdmadev_wc_status status{};
    switch (attempt) {
    case Attempt::nothing_posted:
        return Turn::Ending::empty;
    case Attempt::no_room:
        return Turn::Ending::no_room;
    case Attempt::sent:
    case Attempt::again:
        return Turn::Ending::again;
    case Attempt::waiting:
        return Turn::Ending::waiting;
    case Attempt::bad_buffer:
        status = RDMADEV_WC_LOC_PROT_ERR;
        break;
    case Attempt::bad_length:
        status = RDMADEV_WC_LOC_LEN_ERR;
        break;
    case Attempt::bad_operation:
        status = RDMADEV_WC_LOC_QP_OP_ERR;
        break;
    case Attempt::no_peer:
        status = RDMADEV_WC_RETRY_EXC_ERR;
        break;
    case Attempt::bad_key_change:
        status = RDMADEV_WC_MW_BIND_ERR;
        break;
    }
    // The requests before it finish first. Then it is tried again, and fails for good.
    if (position == qp.sends().finished()) {
        qp.fail_send(status);
    }
    return Turn::Ending::waiting;
}

/// Whether one of these rules holds the request back, which it then names.
bool examine_start(QueuePair &qp, const Request &request, uint32_t fetches, uint32_t max_fetches,
                   core::Diagnosis &diagnosis);

} // namespace rdmadev::soft
