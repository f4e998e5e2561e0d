// SPDX-License-Identifier: BSD-3-Clause
// Mbuf pools whose data lies apart from their headers.

#include "error.hpp"
#include "free_mbufs.hpp"
#include "pool_table.hpp"
#include "shared_memory.hpp"

#include <rdmadev.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <rte_memzone.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

std::string data_zone_name(const char *pool_name)
{
    return fmt::format("RDMA_{}", pool_name);
}

[[noreturn]] void fail_to_create(const char *name, int code)
{
    fail(code, "cannot create pool '{}': {}", name, rte_strerror(code));
}

/// Where a pool's data lies.
enum class Home : uint8_t { memzone, allocation };

rte_pktmbuf_extmem reserve_data(Home home, const char *name, size_t size, int socket_id)
{
    if (home == Home::allocation) {
        std::byte *start = Allocation::create(size);
        return {start, rte_eal_iova_mode() == RTE_IOVA_VA ? address_of(start) : RTE_BAD_IOVA, size};
    }
    const rte_memzone *zone =
        rte_memzone_reserve(data_zone_name(name).c_str(), size, socket_id, RTE_MEMZONE_IOVA_CONTIG);
    if (zone == nullptr) {
        fail_to_create(name, rte_errno);
    }
    return {zone->addr, zone->iova, size};
}

/// The pools whose data is an allocation.
std::mutex shared_pools_mutex;
std::map<const rte_mempool *, const void *> shared_pools;

void create_pool(Home home, const char *name, uint32_t count, uint32_t cache_size,
                 uint16_t priv_size, uint16_t data_room_size, int socket_id, rte_mempool **pool)
{
    rte_mempool *&result = required(pool, "the pointer for the result");
    in_range(std::strlen(&required(name, "name")), 1, RTE_MEMPOOL_NAMESIZE - 1,
             "the name's length");
    in_range(count, 1, std::numeric_limits<uint32_t>::max(), "count");
    in_range(data_room_size, 1, UINT16_MAX - RTE_CACHE_LINE_MASK, "data_room_size");

    // DPDK lets a cache grow by half before it flushes it.
    in_range(cache_size, 0, std::min<uint64_t>(uint64_t{count} * 2 / 3, RTE_MEMPOOL_CACHE_MAX_SIZE),
             "cache_size");
    if (priv_size % RTE_MBUF_PRIV_ALIGN != 0) {
        fail(EINVAL, "priv_size is {}, and must be a multiple of {}", priv_size,
             RTE_MBUF_PRIV_ALIGN);
    }
    if (rte_lcore_count() == 0) {
        fail(ENODEV, "a pool needs EAL; call rte_eal_init() first");
    }

    const auto stride = static_cast<uint16_t>(RTE_CACHE_LINE_ROUNDUP(data_room_size));
    // It ends with the last buffer, so that registering the pool registers all of it.
    const size_t size = size_t{count - 1} * stride + data_room_size;
    rte_pktmbuf_extmem data = reserve_data(home, name, size, socket_id);
    data.buf_len = size_t{count} * stride;
    data.elt_size = stride;
    rte_mempool *created = rte_pktmbuf_pool_create_extbuf(name, count, cache_size, priv_size,
                                                          data_room_size, socket_id, &data, 1);
    if (created == nullptr) {
        const int code = rte_errno;
        if (home == Home::allocation) {
            Allocation::destroy(data.buf_ptr);
        } else {
            rte_memzone_free(rte_memzone_lookup(data_zone_name(name).c_str()));
        }
        fail_to_create(name, code);
    }
    if (home == Home::allocation) {
        const std::scoped_lock lock{shared_pools_mutex};
        shared_pools[created] = data.buf_ptr;
    }
    result = created;
}

} // namespace

int rdmadev_pool_create(const char *name, uint32_t count, uint32_t cache_size, uint16_t priv_size,
                        uint16_t data_room_size, int socket_id, rte_mempool **pool)
{
    return guarded([&] {
        create_pool(Home::memzone, name, count, cache_size, priv_size, data_room_size, socket_id,
                    pool);
    });
}

int rdmadev_pool_create_shared(const char *name, uint32_t count, uint32_t cache_size,
                               uint16_t priv_size, uint16_t data_room_size, int socket_id,
                               rte_mempool **pool)
{
    return guarded([&] {
        create_pool(Home::allocation, name, count, cache_size, priv_size, data_room_size, socket_id,
                    pool);
    });
}

int rdmadev_pool_free(rte_mempool *pool)
{
    return guarded([&] {
        if (pool == nullptr) {
            return;
        }
        const std::scoped_lock lock{shared_pools_mutex};
        const auto shared = shared_pools.find(pool);
        const rte_memzone *zone = rte_memzone_lookup(data_zone_name(pool->name).c_str());
        if (zone == nullptr && shared == shared_pools.end()) {
            fail(EINVAL, "pool '{}' is not from rdmadev_pool_create()", pool->name);
        }
        if (PoolTable::in_any_domain(*pool)) {
            fail(EBUSY, "pool '{}' is still registered; call rdmadev_pool_unregister() first",
                 pool->name);
        }
        if (shared != shared_pools.end()) {
            Allocation::destroy(shared->second);
            shared_pools.erase(shared);
        } else {
            rte_memzone_free(zone);
        }
        rte_mempool_free(pool);
    });
}

void rdmadev_mbufs_free(rte_mbuf **mbufs, uint32_t count)
{
    rdmadev::core::free_mbufs({mbufs, count});
}
