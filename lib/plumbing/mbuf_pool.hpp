// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_mbuf.h>

namespace rdmadev::plumbing {

/// A mempool does not record its kind, but each mbuf points back at its pool.
inline bool holds_mbufs(const rte_mempool &pool) noexcept
{
    const auto *first = STAILQ_FIRST(&pool.elt_list);
    return first != nullptr && pool.elt_size >= sizeof(rte_mbuf) &&
           pool.private_data_size >= sizeof(rte_pktmbuf_pool_private) &&
           reinterpret_cast<const rte_mbuf *>(first + 1)->pool == &pool;
}

} // namespace rdmadev::plumbing
