// SPDX-License-Identifier: BSD-3-Clause
// Mbuf pools whose data lies apart from their headers.

#include "error.hpp"
#include "free_mbufs.hpp"
#include "pool_table.hpp"

#include <rdmadev.h>

#include <rte_errno.h>
#include <rte_mbuf.h>
#include <rte_memzone.h>

#include <algorithm>
#include <cstring>
#include <limits>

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

} // namespace

int rdmadev_pool_create(const char *name, uint32_t count, uint32_t cache_size, uint16_t priv_size,
                        uint16_t data_room_size, int socket_id, rte_mempool **pool)
{
    return guarded([&] {
        rte_mempool *&result = required(pool, "the pointer for the result");
        in_range(std::strlen(&required(name, "name")), 1, RTE_MEMPOOL_NAMESIZE - 1,
                 "the name's length");
        in_range(count, 1, std::numeric_limits<uint32_t>::max(), "count");
        in_range(data_room_size, 1, UINT16_MAX - RTE_CACHE_LINE_MASK, "data_room_size");

        // DPDK lets a cache grow by half before it flushes it.
        in_range(cache_size, 0,
                 std::min<uint64_t>(uint64_t{count} * 2 / 3, RTE_MEMPOOL_CACHE_MAX_SIZE),
                 "cache_size");
        if (priv_size % RTE_MBUF_PRIV_ALIGN != 0) {
            fail(EINVAL, "priv_size is {}, and must be a multiple of {}", priv_size,
                 RTE_MBUF_PRIV_ALIGN);
        }

        const auto stride = static_cast<uint16_t>(RTE_CACHE_LINE_ROUNDUP(data_room_size));
        const rte_memzone *zone =
            rte_memzone_reserve(data_zone_name(name).c_str(), size_t{count} * stride, socket_id,
                                RTE_MEMZONE_IOVA_CONTIG);
        if (zone == nullptr) {
            fail_to_create(name, rte_errno);
        }
        const rte_pktmbuf_extmem data{zone->addr, zone->iova, zone->len, stride};
        rte_mempool *created = rte_pktmbuf_pool_create_extbuf(name, count, cache_size, priv_size,
                                                              data_room_size, socket_id, &data, 1);
        if (created == nullptr) {
            const int code = rte_errno;
            rte_memzone_free(zone);
            fail_to_create(name, code);
        }
        result = created;
    });
}

int rdmadev_pool_free(rte_mempool *pool)
{
    return guarded([&] {
        if (pool == nullptr) {
            return;
        }
        const rte_memzone *zone = rte_memzone_lookup(data_zone_name(pool->name).c_str());
        if (zone == nullptr) {
            fail(EINVAL, "pool '{}' is not from rdmadev_pool_create()", pool->name);
        }
        if (PoolTable::in_any_domain(*pool)) {
            fail(EBUSY, "pool '{}' is still registered; call rdmadev_pool_unregister() first",
                 pool->name);
        }
        rte_mempool_free(pool);
        rte_memzone_free(zone);
    });
}

void rdmadev_mbufs_free(rte_mbuf **mbufs, uint32_t count)
{
    rdmadev::core::free_mbufs({mbufs, count});
}
