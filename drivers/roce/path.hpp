// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "environment.hpp"
#include "neighbours.hpp"

namespace rdmadev::roce {

/// How many packets a QP may send before the next QP has its turn.
inline constexpr uint32_t kQuantum = 32;

/// The way to a QP's peer, which its requester and its responder share.
struct Path {
    HeaderTemplate headers;
    /// Null until the peer's MAC address is known.
    Outbox *outbox = nullptr;
    Mtu mtu;
    rte_be32_t peer = 0;
    Environment &environment;
    Neighbours &neighbours;

    /// An unresolved path has no room.
    [[nodiscard]] uint32_t reserve(uint32_t wanted) const noexcept
    {
        return outbox != nullptr ? outbox->reserve(wanted) : 0;
    }
};

} // namespace rdmadev::roce
