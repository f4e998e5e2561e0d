// SPDX-License-Identifier: BSD-3-Clause
#include "frame_pool.hpp"

#include "support/pools.hpp"

#include <fmt/core.h>
#include <rte_mbuf.h>
#include <sanitizer/asan_interface.h>

#include <array>
#include <stdexcept>
#include <utility>

namespace rdmadev::test::sim {

/// An object of a mempool, whose header ends where the mbuf starts.
struct FramePool::Cell {
    static Cell &of(void *mbuf)
    {
        return *reinterpret_cast<Cell *>(static_cast<std::byte *>(mbuf) - offsetof(Cell, mbuf));
    }

    std::array<std::byte, RTE_CACHE_LINE_SIZE> header;
    rte_mbuf mbuf;
    std::array<std::byte, RTE_PKTMBUF_HEADROOM + GuardedPool::kPacketRoom> room;
    bool taken;
};

// The one mbuf that it is made with shows the library what kind of pool it is, and is never used.
FramePool::FramePool() : pool_(app::create_packet_pool(1)), driver_index_(pool_->ops_index)
{
    static const rte_mempool_ops ops{
        .name = "growing",
        .alloc = [](rte_mempool *) { return -ENOTSUP; },
        .enqueue = put,
        .dequeue = take,
        .get_count = [](const rte_mempool *pool) { return pool->size; },
    };
    static const int index = rte_mempool_register_ops(&ops);
    pool_->ops_index = index;
    pool_->pool_config = this;
}

FramePool::~FramePool()
{
    pool_->ops_index = driver_index_;
}

void FramePool::require_full() const
{
    if (free_.size() != cells_.size() || double_frees_ != 0) {
        throw std::runtime_error(fmt::format("{} frames were never freed, and {} were freed twice",
                                             cells_.size() - free_.size(), double_frees_));
    }
}

int FramePool::put(rte_mempool *pool, void *const *mbufs, unsigned count)
{
    auto &self = *static_cast<FramePool *>(pool->pool_config);
    for (void *mbuf : std::span(mbufs, count)) {
        if (Cell &cell = Cell::of(mbuf); std::exchange(cell.taken, false)) {
            ASAN_POISON_MEMORY_REGION(cell.room.data(), cell.room.size());
            self.free_.push_back(&cell);
        } else {
            ++self.double_frees_;
        }
    }
    return 0;
}

int FramePool::take(rte_mempool *pool, void **mbufs, unsigned count)
{
    auto &self = *static_cast<FramePool *>(pool->pool_config);
    while (self.free_.size() < count) {
        Cell &cell = *self.cells_.emplace_back(std::make_unique_for_overwrite<Cell>());
        cell.header = {};
        rte_pktmbuf_init(pool, nullptr, &cell.mbuf, 0);
        self.free_.push_back(&cell);
    }
    for (void *&mbuf : std::span(mbufs, count)) {
        Cell &cell = *self.free_.back();
        self.free_.pop_back();
        cell.taken = true;
        ASAN_UNPOISON_MEMORY_REGION(cell.room.data(), cell.room.size());
        mbuf = &cell.mbuf;
    }
    return 0;
}

} // namespace rdmadev::test::sim
