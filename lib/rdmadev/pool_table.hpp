// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <array>
#include <atomic>
#include <memory>

#include <vector>

namespace rdmadev::core {

class Mr;

/// The mempools that are registered in one domain. Finding one takes no lock.
class PoolTable {
public:
    /// In order of address.
    using Regions = std::vector<std::unique_ptr<Mr>>;

    PoolTable();
    PoolTable(const PoolTable &) = delete;
    PoolTable &operator=(const PoolTable &) = delete;
    ~PoolTable();

    void insert(const rte_mempool &pool, Regions regions);
    /// Deregisters all of the pool's regions, or fails and leaves them all.
    void erase(const rte_mempool &pool);

    [[nodiscard]] Mr *find(const rte_mempool *pool, uint64_t address,
                           uint64_t length) const noexcept;

    /// Whether any domain of any device has the pool.
    static bool in_any_domain(const rte_mempool &pool);

private:
    struct Slot {
        /// Stored with release once the regions are in place. A reader looks at the regions of no
        /// pool but its own, so other pools may come and go meanwhile.
        std::atomic<const rte_mempool *> pool{nullptr};
        Regions regions;
    };

    /// The index of the first slot that holds @p wanted, from where @p pool hashes to, or the size.
    [[nodiscard]] size_t probe(const rte_mempool *pool, const rte_mempool *wanted) const noexcept;

    std::array<Slot, RDMADEV_MAX_POOLS> slots_;
};

} // namespace rdmadev::core
