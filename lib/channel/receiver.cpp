// SPDX-License-Identifier: BSD-3-Clause
#include "receiver.hpp"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <algorithm>

namespace rdmadev::channel {
namespace {

constexpr size_t kAtOnce = 32;

/// The lengths lie from last to first.
const std::byte *after_length(const Frame &frame, size_t index) noexcept
{
    return &frame.bytes[frame.data_size] + (frame.lengths - index) * kLengthSize;
}

[[gnu::always_inline]] inline Length take_length(const std::byte *&after) noexcept
{
    Length length = 0;
    after -= kLengthSize;
    std::memcpy(&length, after, kLengthSize);
    return length;
}

/// All at once, or channels could empty the pool with messages that none of them can finish.
rte_mbuf *allocate_chain(rte_mempool *pool, uint32_t segments) noexcept
{
    rte_mbuf *chain = nullptr;
    std::array<rte_mbuf *, kAtOnce> fresh; // NOLINT(*-member-init)
    for (uint32_t left = segments; left != 0;) {
        const uint32_t count = std::min<uint32_t>(left, fresh.size());
        if (rte_pktmbuf_alloc_bulk(pool, fresh.data(), count) != 0) {
            rte_pktmbuf_free(chain);
            return nullptr;
        }
        for (rte_mbuf *segment : std::span{fresh.data(), count}) {
            segment->next = std::exchange(chain, segment);
        }
        left -= count;
    }
    chain->nb_segs = static_cast<uint16_t>(segments); // NOLINT(*NullDereference)
    return chain;
}

} // namespace

Receiver::~Receiver()
{
    release();
    drop_unread();
}

void Receiver::stock()
{
    for (uint32_t count = 0; count < kFirstWindow + kClosingFrames; ++count) {
        Frame *const frame = link_.commons.frames.take();
        if (frame == nullptr) {
            throw Error(ENOMEM);
        }
        spent_.push(*frame);
    }
}

std::optional<Trailer> Receiver::trailer_of_next(uint32_t size) const noexcept
{
    Trailer trailer{};
    if (size < sizeof trailer) {
        return std::nullopt;
    }
    std::memcpy(&trailer, &posted_.front().bytes[size - sizeof trailer], sizeof trailer);
    return trailer.first_tag == Trailer::kFirstTag && trailer.last_tag == Trailer::kLastTag &&
                   size >= trailer.size_with_lengths() &&
                   (trailer.closing_steps() == 0 || size == sizeof trailer)
               ? std::optional{trailer}
               : std::nullopt;
}

void Receiver::keep(const Trailer &trailer, uint32_t size) noexcept
{
    Frame &frame = posted_.pop();
    frame.data_size = static_cast<uint16_t>(size - trailer.size_with_lengths());
    frame.lengths = trailer.lengths;
    frame.starved = (trailer.flags & Trailer::kStarved) != 0;
    if (trailer.closing_steps() != 0) {
        link_.commons.frames.give(frame);
    } else {
        (size == sizeof trailer ? spent_ : unread_).push(frame);
    }
}

uint32_t Receiver::post_spent() noexcept
{
    uint32_t total = 0;
    std::array<rdmadev_recv_wr, kAtOnce> requests; // NOLINT(*-member-init)
    std::array<rdmadev_sge, kAtOnce> buffers;      // NOLINT(*-member-init)
    while (!spent_.empty()) {
        uint32_t count = 0;
        for (; count != kAtOnce && !spent_.empty(); ++count) {
            Frame &frame = spent_.pop();
            posted_.push(frame);
            buffers[count] = frame.piece(frame.bytes.begin(), frame.bytes.end());
            requests[count] = {.num_sge = 1, .sg_list = &buffers[count]};
        }
        if (link_.qp.post(std::span{requests.data(), count}) != count) [[unlikely]] {
            link_.fail(rdmadev_last_error());
            break;
        }
        total += count;
    }
    return total;
}

void Receiver::release() noexcept
{
    link_.commons.frames.give_all(posted_);
    link_.commons.frames.give_all(spent_);
}

size_t Receiver::receive(std::span<rte_mbuf *> mbufs) noexcept
{
    size_t filled = 0;
    while (filled != mbufs.size() && has_unread()) {
        const Frame &frame = unread_.front();
        if (!has_unfinished() && lengths_read_ != frame.lengths) {
            const uint32_t run = count_short(mbufs.size() - filled);
            if (run != 0 &&
                rte_mempool_get_bulk(link_.commons.pool, reinterpret_cast<void **>(&mbufs[filled]),
                                     run) == 0) {
                copy_short(mbufs.subspan(filled, run));
                filled += run;
            } else if (!begin_message()) {
                break;
            }
        }
        if (has_unfinished() && go_on()) {
            mbufs[filled++] = take_unfinished();
        }
        if (has_unfinished() || lengths_read_ == frame.lengths) {
            finish_frame();
        }
    }
    link_.messages_read += filled;
    return filled;
}

/// Those that are whole in the frame, and fit one mbuf each.
uint32_t Receiver::count_short(size_t most) const noexcept
{
    const Frame &frame = unread_.front();
    const uint32_t longest = std::min(link_.commons.mbuf_room, link_.commons.max_message_size);
    const size_t end = std::min<size_t>(frame.lengths, lengths_read_ + most);
    uint32_t index = lengths_read_;
    const std::byte *lengths = after_length(frame, index);
    for (uint32_t left = frame.data_size - data_read_; index != end; ++index) {
        const Length length = take_length(lengths);
        if (length > std::min(longest, left)) {
            break;
        }
        left -= length;
    }
    return index - lengths_read_;
}

void Receiver::copy_short(std::span<rte_mbuf *> mbufs) noexcept
{
    const Frame &frame = unread_.front();
    const std::byte *data = &frame.bytes[data_read_];
    const std::byte *lengths = after_length(frame, lengths_read_);
    for (rte_mbuf *mbuf : mbufs) {
        const Length length = take_length(lengths);
        // As a port's driver, it sets only the first cache line of a raw mbuf.
        mbuf->data_off = RTE_PKTMBUF_HEADROOM;
        mbuf->port = RTE_MBUF_PORT_INVALID;
        mbuf->ol_flags &= RTE_MBUF_F_EXTERNAL;
        mbuf->packet_type = 0;
        mbuf->pkt_len = length;
        mbuf->data_len = static_cast<uint16_t>(length);
        copy_bytes(static_cast<std::byte *>(mbuf->buf_addr) + RTE_PKTMBUF_HEADROOM, data, length);
        data += length;
    }
    data_read_ = static_cast<uint32_t>(data - frame.bytes.data());
    lengths_read_ += static_cast<uint32_t>(mbufs.size());
}

bool Receiver::begin_message() noexcept
{
    Commons &commons = link_.commons;
    const std::byte *lengths = after_length(unread_.front(), lengths_read_);
    const Length length = take_length(lengths);
    if (length > commons.max_message_size) {
        spoil("the peer sent a message that exceeds max_message_size");
        return false;
    }
    const uint32_t segments =
        length <= commons.mbuf_room ? 1 : (length - 1) / commons.mbuf_room + 1;
    // The pool may also be the one that the rest of them must come through.
    const bool waits =
        segments > 1 && commons.unfinished_segments + segments > commons.pool->size / 2;
    rte_mbuf *const message = waits ? nullptr : allocate_chain(commons.pool, segments);
    if (message == nullptr) {
        ++pool_misses_;
        return false;
    }
    message->pkt_len = length;
    commons.unfinished_segments += segments;
    unfinished_ = {message, message, length};
    ++lengths_read_;
    return true;
}

bool Receiver::go_on() noexcept
{
    const Frame &frame = unread_.front();
    const uint32_t room = link_.commons.mbuf_room;
    auto &[message, segment, missing] = unfinished_;
    while (missing != 0 && data_read_ != frame.data_size) {
        if (segment->data_len == room) {
            segment = segment->next;
        }
        const uint32_t length =
            std::min({missing, frame.data_size - data_read_, room - segment->data_len});
        copy_bytes(rte_pktmbuf_mtod_offset(segment, std::byte *, segment->data_len),
                   &frame.bytes[data_read_], length);
        segment->data_len += static_cast<uint16_t>(length);
        data_read_ += length;
        missing -= length;
    }
    return missing == 0;
}

void Receiver::finish_frame() noexcept
{
    if (const Frame &frame = unread_.front();
        data_read_ != frame.data_size || lengths_read_ != frame.lengths) [[unlikely]] {
        spoil("the peer sent a frame whose lengths do not match its data");
        return;
    }
    data_read_ = lengths_read_ = stalled_checks_ = 0;
    Frame &frame = unread_.pop();
    if (!link_.qp) {
        link_.commons.frames.give(frame);
        return;
    }
    spent_.push(frame);
    if (frame.starved) [[unlikely]] {
        Credits &credits = link_.credits;
        const uint32_t wanted = std::min(2 * credits.window(), link_.commons.max_window);
        for (Frame *more = nullptr;
             credits.window() < wanted && (more = link_.commons.frames.take()) != nullptr;
             credits.widen(1)) {
            spent_.push(*more);
        }
    }
}

rte_mbuf *Receiver::take_unfinished() noexcept
{
    link_.commons.unfinished_segments -= unfinished_.message->nb_segs;
    return std::exchange(unfinished_.message, nullptr);
}

void Receiver::check_progress() noexcept
{
    if (has_unfinished() && !has_unread() && ++stalled_checks_ > 2) {
        spoil("the peer has stopped in the middle of a message");
    }
}

void Receiver::expect_no_more() noexcept
{
    if (has_unfinished()) {
        spoil("the peer closed in the middle of a message");
    }
}

void Receiver::spoil(std::string_view cause) noexcept
{
    link_.spoil(cause);
    drop_unread();
}

void Receiver::drop_unread() noexcept
{
    link_.commons.frames.give_all(unread_);
    if (has_unfinished()) {
        rte_pktmbuf_free(take_unfinished());
    }
    data_read_ = lengths_read_ = 0;
}

} // namespace rdmadev::channel
