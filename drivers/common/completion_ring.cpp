// SPDX-License-Identifier: BSD-3-Clause
#include "completion_ring.hpp"

#include "error.hpp"

#include <rte_byteorder.h>
#include <rte_mbuf.h>

#include <bit>

namespace rdmadev::soft {
namespace {

constexpr uint32_t kRecordMask = 0xffffff;

} // namespace

CompletionRing::Entries CompletionRing::make_entries(uint32_t size,
                                                     std::pmr::memory_resource &memory)
{
    Entries entries(std::bit_ceil(size + 1), &memory); // One more, for a marker.
    for (uint32_t slot = 0; slot < entries.size(); ++slot) {
        entries[slot].stamp = slot; // No index that falls on this slot has this stamp.
    }
    return entries;
}

CompletionRing::CompletionRing(uint32_t size, std::pmr::memory_resource &memory,
                               uint32_t first_index)
    : entries_(make_entries(size, memory)), size_(size), consumer_index_(first_index),
      engine_{entries_.data(), static_cast<uint32_t>(entries_.size() - 1), size, first_index,
              first_index}
{
    publish_consumer_index();
}

bool CompletionRing::written(uint32_t index) const noexcept
{
    return std::atomic_ref{entry(index).stamp}.load(std::memory_order_acquire) == index + 1;
}

void CompletionRing::publish_consumer_index() noexcept
{
    // Release: the engine may overwrite the entries that we have read.
    doorbell_record_.store(rte_cpu_to_be_32(consumer_index_ & kRecordMask),
                           std::memory_order_release);
}

uint32_t CompletionRing::poll(std::span<rdmadev_wc> completions) noexcept
{
    Entry *const entries = entries_.data();
    const size_t mask = entries_.size() - 1;
    const uint32_t first = consumer_index_;
    uint32_t index = first;
    for (rdmadev_wc &completion : completions) {
        Entry &next = entries[index & mask];
        if (std::atomic_ref{next.stamp}.load(std::memory_order_acquire) != index + 1) {
            break;
        }
        completion = next.completion;
        ++index;
    }
    if (index != first) {
        consumer_index_ = index;
        publish_consumer_index();
    }
    return index - first;
}

bool CompletionRing::holds(const rdmadev_qp *qp) const noexcept
{
    for (uint32_t index = consumer_index_; written(index); ++index) {
        if (entry(index).completion.qp == qp) {
            return true;
        }
    }
    return false;
}

void CompletionRing::clean(const rdmadev_qp *qp) noexcept
{
    uint32_t end = consumer_index_;
    while (written(end)) {
        ++end;
    }
    // Survivors move towards the producer, so that the freed entries are ours to consume.
    uint32_t kept_from = end;
    for (uint32_t index = end; index-- != consumer_index_;) {
        const rdmadev_wc &completion = entry(index).completion;
        if (completion.qp == qp) {
            rte_pktmbuf_free(completion.mbuf);
        } else if (--kept_from != index) {
            entry(kept_from).completion = completion;
        }
    }
    consumer_index_ = kept_from;
    publish_consumer_index();
}

void CompletionRing::move_to(Entries next, uint32_t size) noexcept
{
    for (uint32_t index = consumer_index_; !entry(index).is_marker; ++index) {
        Entry &moved = next[(index + 1) & (next.size() - 1)];
        moved.completion = entry(index).completion;
        moved.stamp = index + 2;
    }
    entries_.swap(next);
    size_ = size;
    ++consumer_index_; // The marker.
    publish_consumer_index();
}

uint32_t CompletionRing::unread() const noexcept
{
    const uint32_t consumed = rte_be_to_cpu_32(doorbell_record_.load(std::memory_order_acquire));
    return (engine_.index - consumed) & kRecordMask;
}

uint32_t CompletionRing::find_room() noexcept
{
    // Until the owner has consumed a marker, one more than the size may seem unread.
    const uint32_t taken = std::min(unread(), engine_.size);
    engine_.limit = engine_.index + engine_.size - taken;
    return engine_.limit;
}

void CompletionRing::switch_to(Entries &next, uint32_t size)
{
    if (unread() > size) {
        core::fail(EINVAL, "cannot resize the CQ to {}: it holds {} completions; poll them first",
                   size, unread());
    }
    engine_.entries[engine_.index & engine_.mask].is_marker = true;
    Writer{*this}.commit();
    engine_ = {next.data(), static_cast<uint32_t>(next.size() - 1), size, engine_.index,
               engine_.index};
}

} // namespace rdmadev::soft
