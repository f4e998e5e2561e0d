// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "arena.hpp"
#include "support/host.hpp"
#include "support/pools.hpp"

#include <map>
#include <optional>

namespace rdmadev::test {

/// An SRQ of random size, and the receives that it has been given and no QP has completed.
class Stock {
public:
    /// @param pool Registered in the host's domain.
    Stock(Host &host, rte_mempool *pool, Dice &dice);

    /// That of every receive, in bytes.
    [[nodiscard]] uint32_t room() const { return room_; }

    /// Posts some more, and returns whether there was room for any.
    bool refill();
    /// For a completion. Throws unless that receive is waiting.
    Parcel take(uint64_t wr_id);
    /// Says that a QP was reset or destroyed, with whatever it had taken.
    void allow_losses() { may_lose_ = true; }
    /// Once its QPs have stopped: throws unless each receive has completed or is still there.
    void audit();

private:
    Dice &dice_;
    uint32_t room_;
    rdmadev_srq_init_attr attr_;
    Arena arena_;
    Mbuf unposted_mbuf_; ///< That of `next_`.
    std::optional<Parcel> next_;
    std::map<uint64_t, Parcel> waiting_;
    uint64_t next_id_ = 0;
    bool may_lose_ = false;

public:
    Srq srq;
};

} // namespace rdmadev::test
