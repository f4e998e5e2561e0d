// SPDX-License-Identifier: BSD-3-Clause
#include "packer.hpp"

#include "report.hpp"

#include <rte_mbuf.h>

#include <algorithm>

namespace rdmadev::channel {
namespace {

uint64_t length_of_chain(const rte_mbuf *segment) noexcept
{
    uint64_t length = 0;
    for (; segment != nullptr; segment = segment->next) {
        length += segment->data_len;
    }
    return length;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
bool admits(const rte_mbuf &message, uint32_t limit) noexcept
{
    const uint64_t length = length_of_chain(&message);
    if (length != message.pkt_len) [[unlikely]] {
        rdmadev_set_last_error(
            EINVAL, fmt::format("an mbuf's segments hold {} bytes, and its pkt_len is {}", length,
                                message.pkt_len)
                        .c_str());
    } else if (length > limit) [[unlikely]] {
        rdmadev_set_last_error(
            EMSGSIZE, fmt::format("a message of {} bytes exceeds the peer's max_message_size of {}",
                                  length, limit)
                          .c_str());
    }
    return length == message.pkt_len && length <= limit;
}

[[gnu::always_inline]] inline void prepend(std::byte *&lengths, Length length) noexcept
{
    lengths -= kLengthSize;
    std::memcpy(lengths, &length, kLengthSize);
}

} // namespace

void Packer::open(Frame &frame) noexcept
{
    frame_ = &frame;
    frame.held_count = 0;
    stretch_ = at_ = frame.bytes.data();
    lengths_ = at_ + kRoom;
    room_ = kRoom;
    piece_count_ = 0;
}

Packer::Stop Packer::fill(std::span<rte_mbuf *> &mbufs) noexcept
{
    while (!has_unfinished() || go_on()) {
        mbufs = mbufs.subspan(copy_whole(mbufs));
        if (mbufs.empty()) {
            return Stop::done;
        }
        rte_mbuf &message = *mbufs.front();
        if (!admits(message, limit_)) {
            return Stop::invalid;
        }
        if (kLengthSize + std::min(message.pkt_len, kShort) > room_) {
            break;
        }
        prepend(lengths_, message.pkt_len);
        room_ -= kLengthSize;
        ++accepted_;
        unfinished_ = {&message, &message};
        mbufs = mbufs.subspan(1);
    }
    return Stop::full;
}

size_t Packer::copy_whole(std::span<rte_mbuf *> mbufs) noexcept
{
    const uint32_t longest = std::min(commons_.copy_below - 1, limit_);
    std::byte *at = at_;
    std::byte *lengths = lengths_;
    uint32_t room = room_;
    for (const rte_mbuf *message : mbufs) {
        const uint32_t length = message->pkt_len;
        if (length > longest || length != message->data_len || message->nb_segs != 1 ||
            length + kLengthSize > room) [[unlikely]] {
            break;
        }
        copy_bytes(at, rte_pktmbuf_mtod(message, const std::byte *), length);
        at += length;
        room -= length + kLengthSize;
        prepend(lengths, length);
    }
    const auto count = static_cast<uint32_t>(lengths_ - lengths) / kLengthSize;
    if (count != 0) {
        at_ = at;
        lengths_ = lengths;
        room_ = room;
        accepted_ += count;
        rdmadev_mbufs_free(mbufs.data(), count);
    }
    return count;
}

bool Packer::go_on() noexcept
{
    auto &[message, segment, offset, lent] = unfinished_;
    for (; segment != nullptr; segment = segment->next, offset = 0) {
        const uint32_t length = std::min(segment->data_len - offset, room_);
        const auto *data = rte_pktmbuf_mtod_offset(segment, const std::byte *, offset);
        if (segment->data_len >= commons_.copy_below && length >= kShort &&
            name(*segment, data, length)) {
            lent = true;
        } else {
            // A long chain has left the cache, and the CPU cannot guess where it goes on.
            if (const rte_mbuf *next = segment->next; next != nullptr && offset == 0) {
                plumbing::prefetch(rte_pktmbuf_mtod(next, const void *),
                                   std::min<uint32_t>(next->data_len, kFrameSize));
            }
            copy_bytes(at_, data, length);
            at_ += length;
        }
        room_ -= length;
        offset += length;
        if (offset != segment->data_len) {
            return false;
        }
    }
    if (lent) {
        frame_->held[frame_->held_count++] = std::exchange(message, nullptr);
    } else {
        drop_unfinished();
    }
    return true;
}

bool Packer::name(const rte_mbuf &segment, const std::byte *data, uint32_t length) noexcept
{
    if (piece_count_ + (at_ != stretch_ ? 3U : 2U) > commons_.max_pieces) {
        return false;
    }
    const rdmadev_mr *region = rdmadev_mbuf_mr(commons_.pd, &segment);
    if (region != nullptr) {
        end_stretch();
        frame_->pieces[piece_count_++] = {reinterpret_cast<uintptr_t>(data), length,
                                          rdmadev_mr_lkey(region)};
    }
    return region != nullptr;
}

void Packer::end_stretch() noexcept
{
    if (at_ != stretch_) {
        frame_->pieces[piece_count_++] = frame_->piece(stretch_, at_);
        stretch_ = at_;
    }
}

uint16_t Packer::seal(Trailer trailer) noexcept
{
    const auto size = static_cast<size_t>(&frame_->bytes[kRoom] - lengths_);
    trailer.lengths = static_cast<uint16_t>(size / kLengthSize);
    if (at_ != lengths_) {
        std::memmove(at_, lengths_, size);
    }
    trailer.write(at_ + size);
    at_ += size + sizeof trailer;
    end_stretch();
    frame_->messages = accepted_ - (has_unfinished() ? 1 : 0);
    return piece_count_;
}

void Packer::drop_unfinished() noexcept
{
    rte_pktmbuf_free(std::exchange(unfinished_.message, nullptr));
}

} // namespace rdmadev::channel
