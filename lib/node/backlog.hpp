// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_mbuf.h>

#include <algorithm>
#include <span>
#include <vector>

namespace rdmadev::node {

using Mbufs = std::span<rte_mbuf *>;

/// A bounded queue that owns its mbufs. Unlike an rte_ring, it can be offered to a burst call as it
/// lies, and then lose as many as that took.
class Backlog {
public:
    explicit Backlog(size_t capacity) : slots_(capacity) {}
    Backlog(const Backlog &) = delete;
    Backlog &operator=(const Backlog &) = delete;
    ~Backlog()
    {
        for (; size_ != 0; pop(1)) {
            rte_pktmbuf_free(slots_[head_]);
        }
    }

    [[nodiscard]] size_t size() const noexcept { return size_; }
    [[nodiscard]] size_t room() const noexcept { return slots_.size() - size_; }

    /// Returns those that did not fit.
    Mbufs push(Mbufs mbufs) noexcept
    {
        const size_t count = std::min(mbufs.size(), room());
        for (rte_mbuf *mbuf : mbufs.first(count)) {
            slots_[wrapped(head_ + size_++)] = mbuf;
        }
        return mbufs.subspan(count);
    }

    /// The oldest, as far as they lie in one piece.
    [[nodiscard]] Mbufs front() noexcept
    {
        return {&slots_[head_], std::min(size_, slots_.size() - head_)};
    }

    void pop(size_t count) noexcept
    {
        head_ = wrapped(head_ + count);
        size_ -= count;
    }

private:
    [[nodiscard]] size_t wrapped(size_t index) const noexcept
    {
        return index < slots_.size() ? index : index - slots_.size();
    }

    std::vector<rte_mbuf *> slots_;
    size_t head_ = 0;
    size_t size_ = 0;
};

} // namespace rdmadev::node
