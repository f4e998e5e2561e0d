// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "ports.hpp"

#include <cstddef>
#include <memory>
#include <vector>

namespace rdmadev::test::sim {

/// An mbuf pool for all the frames of a simulation. It grows on the ordinary heap, so a thousand
/// hosts need no hugepages, and it gives out first the mbuf that is most likely in the cache. Under
/// AddressSanitizer the data of a free mbuf is poisoned.
class FramePool {
public:
    FramePool();
    FramePool(const FramePool &) = delete;
    FramePool &operator=(const FramePool &) = delete;
    ~FramePool();

    [[nodiscard]] rte_mempool *get() const noexcept { return pool_.get(); }
    /// Throws std::runtime_error unless each mbuf has come back, once.
    void require_full() const;

private:
    struct Cell;

    static int put(rte_mempool *pool, void *const *mbufs, unsigned count);
    static int take(rte_mempool *pool, void **mbufs, unsigned count);

    app::Mempool pool_;
    int driver_index_;
    std::vector<std::unique_ptr<Cell>> cells_;
    std::vector<Cell *> free_;
    size_t double_frees_ = 0;
};

} // namespace rdmadev::test::sim
