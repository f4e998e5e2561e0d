// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codec.hpp"
#include "dice.hpp"
#include "seeds.hpp"
#include "support/buffer.hpp"
#include "support/requests.hpp"

#include <rte_mempool.h>

#include <list>
#include <vector>

// Local buffers of random shapes, for random traffic.
namespace rdmadev::test {

/// The buffers of one request.
struct Parcel {
    /// Copies into the first pieces.
    void fill(std::span<const std::byte> bytes) const;
    /// The first @p size bytes.
    [[nodiscard]] Bytes contents(size_t size) const;
    /// Zeroes as many of a request that ended unseen. Its mbufs are gone with it.
    void forget(size_t size) const;

    Local local;
    std::vector<std::span<std::byte>> pieces;
};

/// Hands out no byte twice. Requests zero their parcels as they complete, so a late read sends
/// wrong data, and a late or stray write stays to be found.
class Arena {
public:
    /// @param pool Registered in the domain.
    Arena(rdmadev_pd *pd, rte_mempool *pool, Dice &dice);

    /// Pieces at any alignment, with gaps between. Only a parcel of no bytes has empty ones.
    Parcel list(uint32_t size, uint32_t max_pieces);
    /// An mbuf chain, or a list if the size or the pool does not allow one. The bytes are the data
    /// of each segment and also reach the end of its buffer, so it suits sends and receives.
    Parcel chain(uint32_t size, uint32_t max_pieces);

    /// Throws unless all that was handed out is zero, with the gaps.
    void require_clean() const;

private:
    std::vector<uint32_t> cut(uint32_t size, uint32_t max_pieces);

    rdmadev_pd *pd_;
    rte_mempool *pool_;
    Dice &dice_;
    std::list<Buffer> buffers_; ///< It grows by small ones, since registering faults pages in.
    size_t used_ = 0;           ///< Of the last.
};

} // namespace rdmadev::test
