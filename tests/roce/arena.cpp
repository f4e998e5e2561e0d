// SPDX-License-Identifier: BSD-3-Clause
#include "arena.hpp"

#include "support/pools.hpp"

#include <rte_mbuf.h>

#include <algorithm>
#include <stdexcept>

namespace rdmadev::test {
namespace {

constexpr uint32_t kWidestGap = 9;

} // namespace

void Parcel::fill(std::span<const std::byte> bytes) const
{
    for (const auto piece : pieces) {
        const size_t size = std::min(piece.size(), bytes.size());
        std::ranges::copy(bytes.first(size), piece.begin());
        bytes = bytes.subspan(size);
    }
}

Bytes Parcel::contents(size_t size) const
{
    Bytes bytes;
    for (const auto piece : pieces) {
        bytes.insert(bytes.end(), piece.begin(), piece.end());
    }
    bytes.resize(size);
    return bytes;
}

Arena::Arena(rdmadev_pd *pd, rte_mempool *pool, size_t size, Dice &dice)
    : buffer_(pd, size, RDMADEV_ACCESS_LOCAL_WRITE), pool_(pool), dice_(dice)
{}

std::vector<uint32_t> Arena::cut(uint32_t size, uint32_t max_pieces)
{
    if (size == 0) {
        return std::vector<uint32_t>(dice_.between(0, max_pieces));
    }
    std::vector<uint32_t> lengths;
    for (uint32_t left = dice_.between(1, max_pieces); size > 0; --left) {
        lengths.push_back(left == 1 ? size : dice_.between(1, size));
        size -= lengths.back();
    }
    return lengths;
}

Parcel Arena::list(uint32_t size, uint32_t max_pieces)
{
    Parcel parcel;
    for (const uint32_t length : cut(size, max_pieces)) {
        used_ += dice_.between(1, kWidestGap);
        if (used_ + length + kWidestGap > buffer_.size()) {
            throw std::length_error("the arena is used up");
        }
        parcel.pieces.push_back(buffer_.bytes(used_, length));
        parcel.local.list.push_back(buffer_.sge(used_, length));
        used_ += length;
    }
    return parcel;
}

Parcel Arena::chain(uint32_t size, uint32_t max_pieces)
{
    const std::vector<uint32_t> lengths = cut(size, max_pieces);
    if (size == 0 || std::ranges::max(lengths) > rte_pktmbuf_data_room_size(pool_) ||
        lengths.size() > rte_mempool_avail_count(pool_)) {
        return list(size, max_pieces);
    }
    Parcel parcel;
    for (const uint32_t length : lengths) {
        rte_mbuf *segment = rte_pktmbuf_alloc(pool_);
        segment->data_off = static_cast<uint16_t>(segment->buf_len - length);
        rte_pktmbuf_append(segment, static_cast<uint16_t>(length));
        parcel.pieces.push_back(data_of(segment));
        if (parcel.local.mbuf == nullptr) {
            parcel.local.mbuf = segment;
        } else {
            rte_pktmbuf_chain(parcel.local.mbuf, segment);
        }
    }
    return parcel;
}

std::span<const std::byte> Arena::used() const
{
    return buffer_.bytes(0, used_ + kWidestGap);
}

} // namespace rdmadev::test
