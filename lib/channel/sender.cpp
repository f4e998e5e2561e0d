// SPDX-License-Identifier: BSD-3-Clause
#include "sender.hpp"

#include "report.hpp"

#include <rte_mbuf.h>

#include <algorithm>

namespace rdmadev::channel {
namespace {

/// Frames for each doorbell.
constexpr size_t kBatch = 16;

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

} // namespace

/// Fills one frame. Short data is copied into the frame's buffer, which ends with the lengths and
/// the trailer. Long data is sent from where it lies, between stretches of that buffer.
class Sender::Packer {
public:
    // NOLINTNEXTLINE(*-member-init)
    Packer(Sender &sender, Frame &frame, rdmadev_sge *pieces) noexcept
        : sender_(sender), frame_(frame), pieces_(pieces)
    {
        frame.held_count = 0;
    }

    /// Takes messages from the front of @p mbufs. False if it has stopped at one that is invalid.
    bool fill(std::span<rte_mbuf *> &mbufs) noexcept
    {
        while ((!sender_.has_unfinished() || go_on()) && !mbufs.empty()) {
            mbufs = mbufs.subspan(copy_whole(mbufs));
            if (mbufs.empty()) {
                break;
            }
            rte_mbuf &message = *mbufs.front();
            if (!admits(message, sender_.limit_)) {
                return false;
            }
            if (kLengthSize + std::min(message.pkt_len, kShort) > room_) {
                break;
            }
            lengths_[count_++] = message.pkt_len;
            room_ -= kLengthSize;
            sender_.unfinished_ = {&message, &message};
            mbufs = mbufs.subspan(1);
        }
        return true;
    }

    [[nodiscard]] bool empty() const noexcept { return room_ == kRoom; }

    rdmadev_send_wr seal() noexcept
    {
        Link &link = sender_.link_;
        Trailer trailer{link.credits.spend(), static_cast<uint32_t>(link.messages_read), count_};
        trailer.flags = link.credits.allow_data() ? 0 : Trailer::kStarved;
        append(lengths_.data(), count_ * kLengthSize);
        append(&trailer, sizeof trailer);
        end_stretch();
        sender_.accepted_ += count_;
        frame_.messages = sender_.accepted_ - (sender_.has_unfinished() ? 1 : 0);
        frame_.sequence = ++sender_.posted_;
        sender_.in_flight_.push(frame_);
        return {.wr_id = frame_.sequence,
                .opcode = RDMADEV_WR_SEND,
                .num_sge = piece_count_,
                .sg_list = pieces_};
    }

private:
    static constexpr uint32_t kRoom = kFrameSize - sizeof(Trailer);

    /// Returns how many whole messages it took.
    size_t copy_whole(std::span<rte_mbuf *> mbufs) noexcept
    {
        const uint32_t longest = std::min(sender_.link_.commons.copy_below - 1, sender_.limit_);
        std::byte *at = at_;
        uint32_t room = room_;
        Length *const lengths = lengths_.data() + count_;
        uint32_t count = 0;
        for (const rte_mbuf *message : mbufs) {
            const uint32_t length = message->pkt_len;
            if (length > longest || length != message->data_len || message->nb_segs != 1 ||
                length + kLengthSize > room) {
                break;
            }
            copy_bytes(at, rte_pktmbuf_mtod(message, const void *), length);
            at += length;
            room -= length + kLengthSize;
            lengths[count++] = length;
        }
        if (count != 0) {
            at_ = at;
            room_ = room;
            count_ += static_cast<uint16_t>(count);
            rdmadev_mbufs_free(mbufs.data(), count);
        }
        return count;
    }

    /// Packs more of the unfinished message, and returns whether that was all of it.
    bool go_on() noexcept
    {
        auto &[message, segment, offset, lent] = sender_.unfinished_;
        for (; segment != nullptr; segment = segment->next, offset = 0) {
            const uint32_t length = std::min(segment->data_len - offset, room_);
            const auto *data = rte_pktmbuf_mtod_offset(segment, const std::byte *, offset);
            if (length >= kShort && segment->data_len >= sender_.link_.commons.copy_below &&
                name(*segment, data, length)) {
                lent = true;
            } else {
                append(data, length);
            }
            room_ -= length;
            offset += length;
            if (offset != segment->data_len) {
                return false;
            }
        }
        if (lent) {
            frame_.held[frame_.held_count++] = message;
        } else {
            rte_pktmbuf_free(message);
        }
        message = nullptr;
        return true;
    }

    /// False if the bytes are not registered, or there would be no piece left for the trailer.
    bool name(const rte_mbuf &segment, const std::byte *data, uint32_t length) noexcept
    {
        const Commons &commons = sender_.link_.commons;
        if (piece_count_ + (at_ != stretch_ ? 3U : 2U) > commons.max_pieces) {
            return false;
        }
        const rdmadev_mr *region = rdmadev_mbuf_mr(commons.pd, &segment);
        if (region != nullptr) {
            end_stretch();
            pieces_[piece_count_++] = {reinterpret_cast<uintptr_t>(data), length,
                                       rdmadev_mr_lkey(region)};
        }
        return region != nullptr;
    }

    void append(const void *data, uint32_t length) noexcept
    {
        copy_bytes(at_, data, length);
        at_ += length;
    }

    void end_stretch() noexcept
    {
        if (at_ != stretch_) {
            pieces_[piece_count_++] = frame_.piece(stretch_, at_);
            stretch_ = at_;
        }
    }

    Sender &sender_;
    Frame &frame_;
    rdmadev_sge *pieces_;
    std::byte *stretch_ = frame_.bytes.data();
    std::byte *at_ = stretch_;
    uint32_t room_ = kRoom;
    uint16_t piece_count_ = 0;
    uint16_t count_ = 0;
    std::array<Length, kRoom / kLengthSize> lengths_;
};

size_t Sender::send(std::span<rte_mbuf *> mbufs) noexcept
{
    std::array<rdmadev_send_wr, kBatch> requests;                   // NOLINT(*-member-init)
    std::array<std::array<rdmadev_sge, kMaxPieces>, kBatch> pieces; // NOLINT(*-member-init)
    size_t staged = 0;
    std::span<rte_mbuf *> rest = mbufs;
    bool valid = true;
    while (valid && (has_unfinished() || !rest.empty()) && has_room()) {
        Frame *const frame = link_.commons.frames.take();
        if (frame == nullptr) [[unlikely]] {
            break;
        }
        Packer packer{*this, *frame, pieces[staged].data()};
        valid = packer.fill(rest);
        if (packer.empty()) [[unlikely]] {
            link_.commons.frames.give(*frame);
            break;
        }
        requests[staged++] = packer.seal();
        if (staged == kBatch) {
            post({requests.data(), std::exchange(staged, 0)});
        }
    }
    if (staged != 0) {
        post({requests.data(), staged});
    }
    if (valid && !rest.empty()) {
        rdmadev_set_last_error(ENOSPC, "the channel is full; poll the hub and try again");
    }
    return mbufs.size() - rest.size();
}

void Sender::post(std::span<rdmadev_send_wr> requests) noexcept
{
    requests.back().flags |= RDMADEV_SEND_SIGNALED;
    // Nothing may follow a frame that was refused.
    if (!link_.failed() && link_.qp.post(requests) != requests.size()) [[unlikely]] {
        link_.fail(rdmadev_last_error());
    }
}

void Sender::tell(uint32_t posted, uint16_t flags) noexcept
{
    const Trailer trailer{posted, static_cast<uint32_t>(link_.messages_read), 0, flags};
    const rdmadev_sge bytes{reinterpret_cast<uintptr_t>(&trailer), sizeof trailer};
    rdmadev_send_wr request{.wr_id = ++posted_,
                            .opcode = RDMADEV_WR_SEND,
                            .flags = RDMADEV_SEND_INLINE,
                            .num_sge = 1,
                            .sg_list = &bytes};
    post({&request, 1});
}

void Sender::probe() noexcept
{
    rdmadev_send_wr request{.wr_id = ++posted_, .opcode = RDMADEV_WR_RDMA_WRITE};
    post({&request, 1});
}

void Sender::complete(uint64_t sequence) noexcept
{
    completed_ = sequence;
    while (!in_flight_.empty() && in_flight_.front().sequence <= sequence) {
        if (link_.commons.acknowledged) {
            delivered_ = std::max(delivered_, in_flight_.front().messages);
        }
        retire(in_flight_.pop());
    }
}

bool Sender::hear(uint32_t messages_read) noexcept
{
    read_by_peer_ += messages_read - static_cast<uint32_t>(read_by_peer_);
    if (read_by_peer_ > accepted_) {
        return false;
    }
    delivered_ = std::max(delivered_, read_by_peer_);
    return true;
}

void Sender::retire(Frame &frame) const noexcept
{
    if (frame.held_count != 0) {
        rdmadev_mbufs_free(frame.held.data(), frame.held_count);
    }
    link_.commons.frames.give(frame);
}

void Sender::release() noexcept
{
    while (!in_flight_.empty()) {
        retire(in_flight_.pop());
    }
    rte_pktmbuf_free(std::exchange(unfinished_.message, nullptr));
}

} // namespace rdmadev::channel
