// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"

namespace rdmadev::channel {

/// Anything shorter costs less to copy than to name. It is not split between frames either.
inline constexpr uint32_t kShort = 512;

/// Packs messages into frames, and keeps track of the send queue.
class Sender {
public:
    /// The send queue's slots beyond those for data.
    static constexpr uint32_t kSpareSlots = 4;

    explicit Sender(Link &link) noexcept : link_(link) {}
    Sender(const Sender &) = delete;
    Sender &operator=(const Sender &) = delete;
    ~Sender() { release(); }

    void set_limit(uint32_t max_message_size) noexcept { limit_ = max_message_size; }
    [[nodiscard]] uint32_t limit() const noexcept { return limit_; }

    /// Goes on with an unfinished message, and then takes as many more as it can start. It reports
    /// why it leaves any.
    size_t send(std::span<rte_mbuf *> mbufs) noexcept;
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
    [[nodiscard]] bool has_unfinished() const noexcept { return unfinished_.message != nullptr; }
    [[nodiscard]] bool is_idle() const noexcept { return posted_ == completed_; }

    /// The requests up to this wr_id have succeeded.
    void complete(uint64_t sequence) noexcept;
    /// Takes a trailer's count. False if the peer claims more than it was sent.
    [[nodiscard]] bool hear(uint32_t messages_read) noexcept;
    void note_all_delivered() noexcept { delivered_ = accepted_; }
    /// Frees all that it holds. The QP is gone.
    void release() noexcept;

    [[nodiscard]] uint64_t accepted() const noexcept { return accepted_; }
    [[nodiscard]] uint64_t delivered() const noexcept { return delivered_; }

private:
    class Packer;

    /// How far a message has been packed.
    struct Progress {
        rte_mbuf *message;
        const rte_mbuf *segment;
        uint32_t offset;
        bool lent; ///< A frame is sent from it.
    };

    void post(std::span<rdmadev_send_wr> requests) noexcept;
    void retire(Frame &frame) const noexcept;

    Link &link_;
    uint32_t limit_ = 0;
    uint64_t posted_ = 0;
    uint64_t completed_ = 0;
    uint64_t accepted_ = 0;
    uint64_t delivered_ = 0;
    uint64_t read_by_peer_ = 0;
    Progress unfinished_{};
    FrameQueue in_flight_;
};

} // namespace rdmadev::channel
