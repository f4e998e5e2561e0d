// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_mbuf.h>

#include <span>

namespace rdmadev::core {

/// Zero if freeing it is no more than putting it back into @p pool. It has no branch.
inline uint64_t oddities(const rte_mbuf &mbuf, const rte_mempool *pool) noexcept
{
    return (reinterpret_cast<uintptr_t>(mbuf.pool) ^ reinterpret_cast<uintptr_t>(pool)) |
           (mbuf.ol_flags & (RTE_MBUF_F_INDIRECT | RTE_MBUF_F_EXTERNAL)) | (mbuf.nb_segs ^ 1U) |
           (rte_mbuf_refcnt_read(&mbuf) ^ 1U);
}

inline bool is_plain(const rte_mbuf &mbuf, const rte_mempool *pool) noexcept
{
    return oddities(mbuf, pool) == 0;
}

/// rte_pktmbuf_free_bulk(), at a third of the cost when all are plain mbufs of one pool.
inline void free_mbufs(std::span<rte_mbuf *> mbufs) noexcept
{
    if (mbufs.empty()) {
        return;
    }
    rte_mempool *pool = mbufs.front()->pool;
    uint64_t odd = 0;
    for (const rte_mbuf *mbuf : mbufs) {
        odd |= oddities(*mbuf, pool);
    }
    if (odd == 0) {
        rte_mempool_put_bulk(pool, reinterpret_cast<void **>(mbufs.data()),
                             static_cast<unsigned>(mbufs.size()));
    } else {
        rte_pktmbuf_free_bulk(mbufs.data(), static_cast<unsigned>(mbufs.size()));
    }
}

} // namespace rdmadev::core
