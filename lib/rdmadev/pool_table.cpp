// SPDX-License-Identifier: BSD-3-Clause
#include "pool_table.hpp"

#include "driver.hpp"

#include <rte_mempool.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <set>

namespace rdmadev::core {

namespace {

/// Guards every table's writers, and the list of what they hold.
std::mutex writers;
std::multiset<const rte_mempool *> registered;

} // namespace

bool PoolTable::in_any_domain(const rte_mempool &pool)
{
    const std::scoped_lock lock{writers};
    return registered.contains(&pool);
}

PoolTable::PoolTable() = default;
PoolTable::~PoolTable() = default;

size_t PoolTable::probe(const rte_mempool *pool, const rte_mempool *wanted) const noexcept
{
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const size_t first = (address_of(pool) * kGoldenRatio) >> 56U;
    for (size_t step = 0; step < slots_.size(); ++step) {
        const size_t index = (first + step) % slots_.size();
        if (slots_[index].pool.load(std::memory_order_acquire) == wanted) {
            return index;
        }
    }
    return slots_.size();
}

void PoolTable::insert(const rte_mempool &pool, Regions regions)
{
    const std::scoped_lock lock{writers};
    if (probe(&pool, &pool) != slots_.size()) {
        fail(EEXIST, "pool '{}' is registered in this domain already", pool.name);
    }
    const size_t index = probe(&pool, nullptr);
    if (index == slots_.size()) {
        fail(ENOSPC, "a domain holds at most {} pools", slots_.size());
    }
    registered.insert(&pool);
    slots_[index].regions = std::move(regions);
    slots_[index].pool.store(&pool, std::memory_order_release);
}

void PoolTable::erase(const rte_mempool &pool)
{
    const std::scoped_lock lock{writers};
    const size_t index = probe(&pool, &pool);
    if (index == slots_.size()) {
        fail(ENOENT, "the pool is not registered in this domain");
    }
    Regions &regions = slots_[index].regions;
    const auto busy = std::ranges::find_if_not(regions, &Mr::close_to_binds);
    if (busy != regions.end()) {
        std::for_each(regions.begin(), busy, std::mem_fn(&Mr::reopen_to_binds));
        fail(
            EBUSY,
            "a window or a fast registration lies over pool '{}'; invalidate or destroy that first",
            pool.name);
    }
    try {
        std::ranges::for_each(regions, &Mr::revoke);
    } catch (...) {
        std::ranges::for_each(regions, &Mr::reopen_to_binds);
        throw;
    }
    slots_[index].pool.store(nullptr, std::memory_order_relaxed);
    regions.clear();
    registered.erase(registered.find(&pool));
}

Mr *PoolTable::find(const rte_mempool *pool, uint64_t address, uint64_t length) const noexcept
{
    const size_t index = pool == nullptr ? slots_.size() : probe(pool, pool);
    if (index == slots_.size()) {
        return nullptr;
    }
    // Neighbouring chunks were merged, so there is seldom more than one.
    const Regions &regions = slots_[index].regions;
    const auto after = std::ranges::upper_bound(regions.begin() + 1, regions.end(), address, {},
                                                [](const auto &mr) { return mr->range().start; });
    Mr &mr = **(after - 1);
    return mr.range().contains(address, length) ? &mr : nullptr;
}

} // namespace rdmadev::core
