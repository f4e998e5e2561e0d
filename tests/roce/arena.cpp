// SPDX-License-Identifier: BSD-3-Clause
#include "arena.hpp"

#include "support/pattern.hpp"
#include "support/pools.hpp"

#include <rte_mbuf.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

constexpr uint32_t kWidestGap = 9;
constexpr size_t kLeastBuffer = 32768;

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

void Parcel::forget(size_t size) const
{
    if (local.mbuf == nullptr) {
        fill(Bytes(size));
    }
}

Arena::Arena(rdmadev_pd *pd, rte_mempool *pool, Dice &dice) : pd_(pd), pool_(pool), dice_(dice) {}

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
        const size_t room = size_t{length} + 2 * kWidestGap;
        if (buffers_.empty() || used_ + room > buffers_.back().size()) {
            buffers_.emplace_back(pd_, std::max(room, kLeastBuffer), RDMADEV_ACCESS_LOCAL_WRITE);
            used_ = 0;
        }
        used_ += dice_.between(1, kWidestGap);
        parcel.pieces.push_back(buffers_.back().bytes(used_, length));
        parcel.local.list.push_back(buffers_.back().sge(used_, length));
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

void Arena::require_clean() const
{
    for (const Buffer &buffer : buffers_) {
        require(static_cast<bool>(is_zero(buffer.bytes())),
                "local memory was written outside a buffer, or after its completion");
    }
}

} // namespace rdmadev::test
