// SPDX-License-Identifier: BSD-3-Clause
#include "buffers.hpp"

#include <fmt/core.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

constexpr size_t kAlignment = 4096;

/// A device without atomics need not know that right.
uint32_t rights_for(const Case &c)
{
    return RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE | RDMADEV_ACCESS_REMOTE_READ |
           (c.test.verb == Verb::kAtomic ? RDMADEV_ACCESS_REMOTE_ATOMIC : 0U);
}

} // namespace

Buffers::Buffers(rdmadev_pd *pd, const Case &c) : groups_(c.groups), slots_(c.slots)
{
    // A channel chains mbufs, which bare beside it cannot.
    if (c.memory == Memory::kPool && c.stride() <= kMaxPoolSize) {
        take_from_pool(pd, c);
    } else {
        take_from_range(pd, c);
    }
}

RemoteBuffers Buffers::describe() const
{
    const Buffer &first = buffers_.front();
    const uint64_t stride = buffers_.size() > 1 ? buffers_[1].address() - first.address() : 0;
    for (uint64_t address = first.address(); const Buffer &buffer : buffers_) {
        if (buffer.address() != address || buffer.rkey != first.rkey) {
            throw std::runtime_error(
                "the pool's buffers are not one even range: use --memory range");
        }
        address += stride;
    }
    return {first.address(), stride, first.rkey};
}

void Buffers::take_from_pool(rdmadev_pd *pd, const Case &c)
{
    static unsigned serial = 0;
    pool_ = Pool(fmt::format("messages{}", serial++).c_str(), c.buffers, 0, 0,
                 static_cast<uint16_t>(RTE_PKTMBUF_HEADROOM + c.stride()), SOCKET_ID_ANY);
    registration_ = PoolRegistration(pd, pool_, rights_for(c));
    while (rte_mbuf *mbuf = rte_pktmbuf_alloc(pool_)) {
        mbufs_.emplace_back(mbuf);
        auto *data = rte_pktmbuf_mtod(mbuf, std::byte *);
        add({data + c.headroom(), c.size}, rdmadev_pool_mr(pd, pool_, data, c.stride()));
    }
    std::ranges::sort(buffers_, {}, &Buffer::address);
}

std::span<std::byte> Buffers::allocate(Memory kind, size_t size)
{
    if (kind == Memory::kMapped) {
        mapped_ = rdmadev::Memory(size);
        return mapped_.bytes();
    }
    const bool heap = kind != Memory::kRange;
    range_ = heap ? Range{std::aligned_alloc(kAlignment, size), std::free}
                  : Range{rte_malloc("messages", size, kAlignment), rte_free};
    if (!range_) {
        throw std::runtime_error(fmt::format("cannot allocate {} bytes of {} memory for messages",
                                             size, heap ? "heap" : "EAL"));
    }
    return {static_cast<std::byte *>(range_.get()), size};
}

void Buffers::take_from_range(rdmadev_pd *pd, const Case &c)
{
    const std::span bytes = allocate(c.memory, RTE_ALIGN_CEIL(c.buffers * c.stride(), kAlignment));
    mr_ = Mr(pd, bytes, rights_for(c));
    for (size_t i = 0; i < c.buffers; ++i) {
        const std::span place = bytes.subspan(i * c.stride(), c.stride());
        add(place.subspan(c.headroom(), c.size), mr_);
        if (c.region_each) {
            buffers_.back().lkey =
                regions_.emplace_back(pd, place, RDMADEV_ACCESS_LOCAL_WRITE).lkey();
        }
    }
}

void Buffers::add(std::span<std::byte> bytes, const rdmadev_mr *mr)
{
    std::memset(bytes.data(), kFiller & UINT8_MAX, bytes.size());
    buffers_.push_back({bytes, rdmadev_mr_lkey(mr), rdmadev_mr_rkey(mr)});
}

void Buffers::MbufDeleter::operator()(rte_mbuf *mbuf) const noexcept
{
    rte_pktmbuf_free(mbuf);
}

} // namespace rdmadev::perf
