// SPDX-License-Identifier: BSD-3-Clause
#include "pool_layout.hpp"

#include <rte_lcore.h>
#include <rte_mbuf.h>
#include <rte_mempool.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace rdmadev::core {
namespace {

/// No page is smaller, so a shorter gap between two mapped buffers is mapped too.
constexpr uint64_t kSmallestPage = 4096;

/// A clone of a pinned buffer looks like any external one, but for this callback. DPDK keeps the
/// function to itself, so it is learnt from the first pinned pool that is registered.
std::atomic<rte_mbuf_extbuf_free_callback_t> frees_pinned{nullptr};

bool is_pinned(rte_mempool &pool)
{
    return holds_mbufs(pool) &&
           (rte_pktmbuf_priv_flags(&pool) & RTE_PKTMBUF_POOL_F_PINNED_EXT_BUF) != 0;
}

template <class Visit> void for_each_object(rte_mempool &pool, Visit visit)
{
    for (auto *header = STAILQ_FIRST(&pool.elt_list); header != nullptr;
         header = STAILQ_NEXT(header, next)) {
        visit(static_cast<void *>(header + 1));
    }
}

std::vector<AddressRange> chunks_of(rte_mempool &pool)
{
    std::vector<AddressRange> chunks;
    for (auto *chunk = STAILQ_FIRST(&pool.mem_list); chunk != nullptr;
         chunk = STAILQ_NEXT(chunk, next)) {
        chunks.push_back({address_of(chunk->addr), chunk->len});
    }
    return chunks;
}

void sort(std::vector<AddressRange> &ranges)
{
    std::ranges::sort(ranges, {}, &AddressRange::start);
}

std::vector<AddressRange> merged(const std::vector<AddressRange> &sorted, uint64_t largest_gap)
{
    std::vector<AddressRange> result;
    for (const AddressRange &range : sorted) {
        if (!result.empty() && range.start <= result.back().end() + largest_gap) {
            result.back().length = std::max(range.end(), result.back().end()) - result.back().start;
        } else {
            result.push_back(range);
        }
    }
    return result;
}

/// External buffers lie at a fixed stride within each area, perhaps with padding between them.
std::vector<AddressRange> pinned_ranges(rte_mempool &pool)
{
    std::vector<AddressRange> buffers;
    for_each_object(pool, [&](void *object) {
        const auto *mbuf = static_cast<const rte_mbuf *>(object);
        buffers.push_back({address_of(mbuf->buf_addr), mbuf->buf_len});
        frees_pinned.store(mbuf->shinfo->free_cb, std::memory_order_relaxed);
    });
    sort(buffers);
    uint64_t padding = kSmallestPage;
    for (size_t i = 1; i < buffers.size(); ++i) {
        padding = std::min(padding, buffers[i].start - buffers[i - 1].end());
    }
    return merged(buffers, padding < kSmallestPage ? padding : 0);
}

void add_headers(rte_mempool &pool, const AddressRange &range, std::vector<AddressRange> &headers)
{
    const auto add = [&](const AddressRange &header) {
        if (header.overlaps(range)) {
            headers.push_back(header);
        }
    };
    add({address_of(&pool),
         RTE_MEMPOOL_HEADER_SIZE((&pool), pool.cache_size) + pool.private_data_size});
    if (std::ranges::none_of(chunks_of(pool), [&](auto &chunk) { return chunk.overlaps(range); })) {
        return;
    }
    uint64_t own_part = holds_mbufs(pool) ? sizeof(rte_mbuf) + rte_pktmbuf_priv_size(&pool) : 0;
    own_part = is_pinned(pool) ? pool.elt_size : own_part; // With the buffer's shared information.
    for_each_object(pool, [&](void *object) {
        add({address_of(object) - pool.header_size, pool.header_size + own_part});
    });
}

} // namespace

bool Exposable::contains(const AddressRange &range) const noexcept
{
    const auto next = std::ranges::upper_bound(headers_, range.start, {}, &AddressRange::end);
    return next == headers_.end() || !next->overlaps(range);
}

std::vector<AddressRange> data_ranges(rte_mempool &pool)
{
    if (is_pinned(pool)) {
        return pinned_ranges(pool);
    }
    auto chunks = chunks_of(pool);
    sort(chunks);
    return merged(chunks, 0);
}

std::unique_ptr<const Exposable> find_headers(const AddressRange &range)
{
    if (rte_lcore_count() == 0) {
        return nullptr; // Without EAL there is no list of mempools.
    }
    struct Search {
        AddressRange range;
        std::vector<AddressRange> headers;
        std::exception_ptr failure; // The walk holds a lock, so nothing may unwind through it.
    } search{.range = range};
    rte_mempool_walk(
        [](rte_mempool *pool, void *argument) noexcept {
            auto &found = *static_cast<Search *>(argument);
            try {
                add_headers(*pool, found.range, found.headers);
            } catch (...) {
                found.failure = std::current_exception();
            }
        },
        &search);
    if (search.failure) {
        std::rethrow_exception(search.failure);
    }
    if (search.headers.empty()) {
        return nullptr;
    }
    sort(search.headers);
    return std::make_unique<Exposable>(merged(search.headers, 0));
}

const rte_mempool *data_pool(const rte_mbuf &segment) noexcept
{
    if (RTE_MBUF_HAS_EXTBUF(&segment) && segment.shinfo->free_cb != nullptr &&
        segment.shinfo->free_cb == frees_pinned.load(std::memory_order_relaxed)) {
        return static_cast<const rte_mbuf *>(segment.shinfo->fcb_opaque)->pool;
    }
    // rte_mbuf_from_indirect() only reads, but takes no const.
    return RTE_MBUF_CLONED(&segment)
               ? rte_mbuf_from_indirect(const_cast<rte_mbuf *>(&segment))->pool
               : segment.pool;
}

} // namespace rdmadev::core
