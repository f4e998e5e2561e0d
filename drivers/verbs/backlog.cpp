// SPDX-License-Identifier: BSD-3-Clause
#include "backlog.hpp"

#include <rte_mbuf.h>

#include <utility>

namespace rdmadev::verbs {

void Backlog::reserve(size_t size)
{
    std::vector<Entry> entries;
    entries.reserve(size * 2);
    entries.assign(entries_.begin() + static_cast<ptrdiff_t>(taken_), entries_.end());
    entries_.swap(entries);
    first_position_ += std::exchange(taken_, 0);
}

void Backlog::push(const rdmadev_wc &wc, Share &share)
{
    if (entries_.size() == entries_.capacity() && 2 * taken_ >= entries_.size()) {
        entries_.erase(entries_.begin(), entries_.begin() + static_cast<ptrdiff_t>(taken_));
        first_position_ += std::exchange(taken_, 0);
    }
    entries_.push_back({wc, &share, share.last});
    share.last = first_position_ + entries_.size() - 1;
    ++share.count;
    ++size_;
}

rdmadev_wc *Backlog::take(rdmadev_wc *out, const rdmadev_wc *end) noexcept
{
    while (out != end && !empty()) {
        if (const Entry &entry = entries_[taken_++]; entry.share != nullptr) {
            *out++ = entry.wc;
            --entry.share->count;
            --size_;
        }
    }
    trim();
    return out;
}

void Backlog::remove(Share &share) noexcept
{
    for (uint64_t position = share.last; share.count != 0; --share.count, --size_) {
        Entry &entry = entries_[position - first_position_];
        rte_pktmbuf_free(entry.wc.mbuf);
        entry.share = nullptr;
        position = entry.previous;
    }
    trim();
}

void Backlog::trim() noexcept
{
    if (empty()) {
        entries_.clear();
        taken_ = 0;
    }
    while (!empty() && entries_.back().share == nullptr) {
        entries_.pop_back();
    }
}

} // namespace rdmadev::verbs
