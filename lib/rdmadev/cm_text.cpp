// SPDX-License-Identifier: BSD-3-Clause
// The connection manager's events in words.

#include <rdmadev.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace {

struct CauseText {
    const char *name;
    const char *sentence;
};

constexpr CauseText describe(rdmadev_cm_cause cause)
{
    switch (cause) {
    case RDMADEV_CM_CAUSE_NONE:
        return {"NONE", "no cause is known"};
    case RDMADEV_CM_CAUSE_LOCAL:
        return {"LOCAL", "this end closed it"};
    case RDMADEV_CM_CAUSE_PEER:
        return {"PEER", "the peer closed it, or has ended"};
    case RDMADEV_CM_CAUSE_LINK_DOWN:
        return {"LINK_DOWN", "the link is down; check the cable, or that the other end of a "
                             "virtual port is running"};
    case RDMADEV_CM_CAUSE_NO_NEIGHBOUR:
        return {"NO_NEIGHBOUR", "no answer to ARP or neighbour discovery; check the address, the "
                                "VLAN and the gateway, and that every RX queue is read"};
    case RDMADEV_CM_CAUSE_NO_LISTENER:
        return {"NO_LISTENER", "nobody is listening there; check the port and the QP's type"};
    case RDMADEV_CM_CAUSE_REJECTED:
        return {"REJECTED", "rejected"};
    case RDMADEV_CM_CAUSE_TIMED_OUT:
        return {"TIMED_OUT", "timed out; check that the peer speaks RoCEv2, is being polled and "
                             "answers its requests"};
    case RDMADEV_CM_CAUSE_STALE:
        return {"STALE", "the peer has restarted"};
    }
    return {"UNKNOWN", "the cause is not one of the library's"};
}

/// From the InfiniBand specification, 12.6.7.2. The rest concern what RoCE does not have.
const char *reject_reason_text(uint16_t reason)
{
    switch (reason) {
    case 1:
        return "no QP is available";
    case 3:
        return "no resources are available";
    case 4:
        return "the peer gave up waiting";
    case 5:
        return "the request is not supported";
    case 6:
        return "the peer does not know the connection";
    case 9:
        return "the QP's type is not the listener's";
    case 10:
        return "the peer still has a connection to this QP";
    case 12:
        return "the address is not the peer's";
    case 26:
        return "the path MTU is too large";
    case 27:
        return "too few READs and atomics are allowed";
    case RDMADEV_REJECTED_BY_APPLICATION:
        return "by the application";
    default:
        return "see the InfiniBand specification, 12.6.7.2";
    }
}

struct EventText {
    const char *name;
    const char *before_peer;
};

constexpr EventText describe(rdmadev_cm_event_type type)
{
    switch (type) {
    case RDMADEV_CM_REQUEST:
        return {"REQUEST", "request from"};
    case RDMADEV_CM_ESTABLISHED:
        return {"ESTABLISHED", "connected to"};
    case RDMADEV_CM_FAILED:
        return {"FAILED", "cannot connect to"};
    case RDMADEV_CM_DISCONNECTED:
        return {"DISCONNECTED", "disconnected from"};
    case RDMADEV_CM_RESOLVED:
        return {"RESOLVED", "found the UD QP of"};
    case RDMADEV_CM_REPLIED:
        return {"REPLIED", "accepted by"};
    }
    return {"UNKNOWN", "an unknown event for"};
}

const char *before_peer(const rdmadev_cm_event &event)
{
    const bool lookup = event.qp_type == RDMADEV_QPT_UD;
    if (event.type == RDMADEV_CM_REQUEST && lookup) {
        return "lookup from";
    }
    if (event.type == RDMADEV_CM_FAILED && (lookup || event.is_server)) {
        return lookup ? "cannot look up" : "cannot accept";
    }
    return describe(event.type).before_peer;
}

} // namespace

const char *rdmadev_cm_event_name(rdmadev_cm_event_type type)
{
    return describe(type).name;
}

const char *rdmadev_cm_cause_name(rdmadev_cm_cause cause)
{
    return describe(cause).name;
}

const char *rdmadev_cm_event_format(const rdmadev_cm_event *event,
                                    char text[RDMADEV_CM_EVENT_STRLEN])
{
    if (event == nullptr || text == nullptr) {
        return "";
    }
    std::array<char, RDMADEV_ADDRESS_STRLEN> peer{};
    fmt::memory_buffer line;
    fmt::format_to(fmt::appender{line}, "{} {}", before_peer(*event),
                   rdmadev_address_format(&event->peer, peer.data()));
    if (event->type == RDMADEV_CM_RESOLVED) {
        fmt::format_to(fmt::appender{line}, ": number {:#x}, Q_Key {:#x}", event->qp_num,
                       event->qkey);
    }
    if (event->cause != RDMADEV_CM_CAUSE_NONE) {
        fmt::format_to(fmt::appender{line}, ": {}", describe(event->cause).sentence);
    }
    if (event->cause == RDMADEV_CM_CAUSE_REJECTED) {
        fmt::format_to(fmt::appender{line}, " with reason {} ({})", event->reject_reason,
                       reject_reason_text(event->reject_reason));
    }
    *std::copy_n(line.begin(), std::min<size_t>(line.size(), RDMADEV_CM_EVENT_STRLEN - 1), text) =
        '\0';
    return text;
}
