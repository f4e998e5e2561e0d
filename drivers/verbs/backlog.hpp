// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <cstdint>
#include <vector>

namespace rdmadev::verbs {

/// Completions that the driver has had to read before it was asked. Those of each queue are
/// chained, so that removing them takes no look at the others.
class Backlog {
public:
    /// A queue's.
    struct Share {
        uint64_t last = 0; ///< The position of its newest.
        uint32_t count = 0;
    };

    [[nodiscard]] size_t size() const noexcept { return size_; }
    [[nodiscard]] bool empty() const noexcept { return size_ == 0; }

    /// Up to @p size completions can then come and go with no allocation.
    void reserve(size_t size);
    void push(const rdmadev_wc &wc, Share &share);
    rdmadev_wc *take(rdmadev_wc *out, const rdmadev_wc *end) noexcept;
    /// Frees their mbufs.
    void remove(Share &share) noexcept;

private:
    struct Entry {
        rdmadev_wc wc;
        Share *share; ///< Null once it has been removed.
        uint64_t previous;
    };

    void trim() noexcept;

    std::vector<Entry> entries_;
    uint64_t first_position_ = 0;
    size_t taken_ = 0;
    size_t size_ = 0;
};

} // namespace rdmadev::verbs
