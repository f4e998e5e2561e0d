// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "packer.hpp"

namespace rdmadev::channel {

/// Sends frames as they fill, and keeps track of the send queue.
class Sender {
public:
    /// The send queue's slots beyond those for data.
    static constexpr uint32_t kSpareSlots = 4;

    explicit Sender(Link &link) noexcept : link_(link) {}
    Sender(const Sender &) = delete;
    Sender &operator=(const Sender &) = delete;
    ~Sender() { release(); }

    void set_limit(uint32_t max_message_size) noexcept { packer_.set_limit(max_message_size); }
    [[nodiscard]] uint32_t limit() const noexcept { return packer_.limit(); }

    /// Takes as many messages as it can start, and reports why it leaves any. The last frame stays
    /// open for more.
    size_t send(std::span<rte_mbuf *> mbufs) noexcept;
    /// Sends all that it has taken, as far as there is room.
    void flush() noexcept;
    /// Sends a frame with no data. There must be a slot.
    void tell(uint32_t posted, uint16_t flags) noexcept;
    /// Sends what a live peer's adapter acknowledges by itself.
    void probe() noexcept;

    [[nodiscard]] bool has_room() const noexcept
    {
        return link_.credits.allow_data() && posted_ - completed_ < link_.commons.max_window;
    }
    [[nodiscard]] bool has_slot() const noexcept
    {
        return posted_ - completed_ < link_.commons.max_window + kSpareSlots;
    }
    [[nodiscard]] bool has_unfinished() const noexcept { return packer_.has_unfinished(); }
    [[nodiscard]] bool is_idle() const noexcept { return posted_ == completed_; }

    /// The requests up to this wr_id have succeeded.
    void complete(uint64_t sequence) noexcept;
    /// Takes a trailer's count. False if the peer claims more than it was sent.
    [[nodiscard]] bool hear(uint32_t messages_read) noexcept;
    void note_all_delivered() noexcept { delivered_ = accepted(); }
    /// Frees all that it holds. The QP is gone.
    void release() noexcept;

    [[nodiscard]] uint64_t accepted() const noexcept { return packer_.accepted(); }
    [[nodiscard]] uint64_t delivered() const noexcept { return delivered_; }

private:
    bool open_frame() noexcept;
    void seal(rdmadev_send_wr &request) noexcept;
    void post(std::span<rdmadev_send_wr> requests) noexcept;
    void retire(Frame &frame) const noexcept;

    Link &link_;
    Packer packer_{link_.commons};
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
    uint64_t delivered_ = 0;
    uint64_t read_by_peer_ = 0;
    FrameQueue in_flight_;
};

} // namespace rdmadev::channel
