// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "free_mbufs.hpp"

#include <array>
#include <utility>

namespace rdmadev::soft {

using core::free_mbufs;
using core::is_plain;

/// Collects mbufs, to free them in bulk.
class SpentMbufs {
public:
    SpentMbufs() = default; // NOLINT(*-member-init)
    SpentMbufs(const SpentMbufs &) = delete;
    SpentMbufs &operator=(const SpentMbufs &) = delete;
    ~SpentMbufs() { free(); }

    void add(rte_mbuf *mbuf) noexcept
    {
        mbufs_[count_++] = mbuf;
        if (count_ == mbufs_.size()) {
            free();
        }
    }

    void free() noexcept
    {
        if (count_ != 0) {
            free_mbufs({mbufs_.data(), std::exchange(count_, 0)});
        }
    }

private:
    size_t count_ = 0;
    std::array<rte_mbuf *, 32> mbufs_;
};

} // namespace rdmadev::soft
