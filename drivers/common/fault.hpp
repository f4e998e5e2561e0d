// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <cstdint>

// Rule 4: every failure keeps its own status. Each switch here names every cause.
namespace rdmadev::soft {

/// Why a responder refuses a request. All but the first two move both QPs to ERR.
enum class Fault : uint8_t {
    none,
    no_receive,        ///< The requester is to try again.
    malformed,         ///< Out of order within its message, of the wrong length, or unknown.
    corrupt,           ///< What carries the requests makes no sense.
    not_allowed,       ///< The QP's access flags forbid the operation.
    too_many_fetches,  ///< More READs and atomics than max_dest_rd_atomic.
    misaligned_atomic, ///< Its target is not 8 aligned bytes.
    remote_key,        ///< The key, its domain, its rights or its bounds.
    invalidate_key,    ///< A SEND asks to invalidate a key that it may not.
    receive_too_small,
    receive_key, ///< The receive buffer's own lkey.
};

struct Consequences {
    rdmadev_wc_status requester;
    /// The responder reports on the receive that the request was using, or else with the event.
    rdmadev_wc_status receive;
    rdmadev_event_type event;
};

constexpr Consequences consequences_of(Fault fault) noexcept
{
    switch (fault) {
    case Fault::malformed:
    case Fault::corrupt:
    case Fault::not_allowed:
    case Fault::too_many_fetches:
    case Fault::misaligned_atomic:
        return {RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_EVENT_QP_REQ_ERR};
    case Fault::remote_key:
    case Fault::invalidate_key:
        return {RDMADEV_WC_REM_ACCESS_ERR, RDMADEV_WC_LOC_ACCESS_ERR, RDMADEV_EVENT_QP_ACCESS_ERR};
    case Fault::receive_too_small:
        return {RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_LOC_LEN_ERR, RDMADEV_EVENT_QP_REQ_ERR};
    case Fault::receive_key:
        return {RDMADEV_WC_REM_OP_ERR, RDMADEV_WC_LOC_PROT_ERR, RDMADEV_EVENT_QP_ACCESS_ERR};
    case Fault::none:
    case Fault::no_receive:
        break;
    }
    return {};
}

/// For the responder's log.
constexpr const char *explain(Fault fault) noexcept
{
    switch (fault) {
    case Fault::malformed:
        return "It is out of order, of the wrong length, or unknown: check that both ends have the "
               "same path MTU.";
    case Fault::corrupt:
        return "The peer's ring is corrupt: look for a stray write in its process.";
    case Fault::not_allowed:
        return "The QP's access flags forbid the operation.";
    case Fault::too_many_fetches:
        return "It has more READs and atomics under way than max_dest_rd_atomic allows.";
    case Fault::misaligned_atomic:
        return "The target of an atomic is not 8 aligned bytes.";
    case Fault::remote_key:
        return "Its rkey is not valid in this domain, lacks the right, or does not cover the "
               "range.";
    case Fault::invalidate_key:
        return "It asks to invalidate a key that it may not.";
    case Fault::receive_too_small:
        return "The message is longer than the receive that was posted for it.";
    case Fault::receive_key:
        return "The receive's buffer is not covered by its lkey with LOCAL_WRITE.";
    case Fault::none:
    case Fault::no_receive:
        break;
    }
    return "";
}

} // namespace rdmadev::soft
