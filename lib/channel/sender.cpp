// SPDX-License-Identifier: BSD-3-Clause
#include "sender.hpp"

#include <algorithm>

namespace rdmadev::channel {

size_t Sender::send(std::span<rte_mbuf *> mbufs) noexcept
{
    std::array<rdmadev_send_wr, 16> requests; // NOLINT(*-member-init)
    size_t staged = 0;
    std::span<rte_mbuf *> rest = mbufs;
    Packer::Stop stop = Packer::Stop::full;
    while (stop == Packer::Stop::full && (packer_.is_open() || open_frame())) {
        stop = packer_.fill(rest);
        if (stop == Packer::Stop::full) {
            seal(requests[staged++]);
        }
        if (staged == requests.size()) {
            post({requests.data(), std::exchange(staged, 0)});
        }
    }
    if (staged != 0) {
        post({requests.data(), staged});
    }
    if (stop == Packer::Stop::full && !rest.empty()) {
        rdmadev_set_last_error(ENOSPC, "the channel is full; poll the hub and try again");
    }
    return mbufs.size() - rest.size();
}

void Sender::flush() noexcept
{
    if (packer_.has_unfinished()) {
        send({});
    }
    if (packer_.is_open() && packer_.is_empty()) {
        link_.commons.frames.give(*packer_.take_frame());
    } else if (packer_.is_open()) {
        rdmadev_send_wr request; // NOLINT(*-member-init)
        seal(request);
        post({&request, 1});
    }
}

bool Sender::open_frame() noexcept
{
    Frame *const frame = has_room() ? link_.commons.frames.take() : nullptr;
    if (frame != nullptr) {
        packer_.open(*frame);
    }
    return frame != nullptr;
}

void Sender::seal(rdmadev_send_wr &request) noexcept
{
    const uint32_t receives = link_.credits.spend();
    const uint16_t flags = link_.credits.allow_data() ? 0 : Trailer::kStarved;
    const uint16_t pieces = packer_.seal(
        {.posted = receives, .read = static_cast<uint32_t>(link_.messages_read), .flags = flags});
    Frame &frame = *packer_.take_frame();
    in_flight_.push(frame);
    request = {};
    request.wr_id = frame.sequence = ++posted_;
    request.opcode = RDMADEV_WR_SEND;
    request.num_sge = pieces;
    request.sg_list = frame.pieces.data();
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
    const Trailer trailer{
        .posted = posted, .read = static_cast<uint32_t>(link_.messages_read), .flags = flags};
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
    if (read_by_peer_ > accepted()) {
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
    if (Frame *const frame = packer_.take_frame()) {
        retire(*frame);
    }
    packer_.drop_unfinished();
}

} // namespace rdmadev::channel
