// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "ports.hpp"

#include <rdmadev.h>

#include <rte_mbuf_core.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace rdmadev::test {

/// Watches every get and put of a full mbuf pool, and fails the test as it dies unless each mbuf
/// came back, once. Under AddressSanitizer the data of a free mbuf is poisoned. The pool's caches
/// are turned off for good.
class PoolGuard {
public:
    explicit PoolGuard(rte_mempool *pool);
    PoolGuard(const PoolGuard &) = delete;
    PoolGuard &operator=(const PoolGuard &) = delete;
    ~PoolGuard();

private:
    class Ledger;
    std::unique_ptr<Ledger> ledger_;
};

/// An ordinary mbuf pool under a guard. Declare it before all that may hold its mbufs.
class GuardedPool {
public:
    /// Enough for a packet at any path MTU.
    static constexpr uint16_t kPacketRoom = 4096 + RDMADEV_FRAME_OVERHEAD;

    /// @param room The bytes after each mbuf's headroom.
    explicit GuardedPool(unsigned count, uint16_t room = kPacketRoom);

    [[nodiscard]] rte_mempool *get() const noexcept { return pool_.get(); }
    operator rte_mempool *() const noexcept { return get(); } // NOLINT(*-explicit-*)
    [[nodiscard]] unsigned in_use() const { return rte_mempool_in_use_count(get()); }

private:
    app::Mempool pool_;
    PoolGuard guard_;
};

/// A name that no other pool or ring of the process has.
std::string unique_name();

struct MbufDeleter {
    void operator()(rte_mbuf *mbuf) const noexcept;
};
using Mbuf = std::unique_ptr<rte_mbuf, MbufDeleter>;

/// A chain whose segments have these lengths, and together hold the pattern of @p seed.
Mbuf make_chain(rte_mempool *pool, std::initializer_list<uint16_t> lengths, uint64_t seed = 0);

/// The data of one segment.
std::span<std::byte> data_of(const rte_mbuf *segment);

/// The data of a whole chain. Fails the test if pkt_len or nb_segs disagrees with the segments.
std::vector<std::byte> contents(const rte_mbuf *chain);

} // namespace rdmadev::test
