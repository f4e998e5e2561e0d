// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"

namespace rdmadev::channel {

/// Keeps receives posted, and unpacks frames when the application asks. A frame is posted again
/// only once it has been read, which is what holds a sender back.
class Receiver {
public:
    explicit Receiver(Link &link) noexcept : link_(link) {}
    Receiver(const Receiver &) = delete;
    Receiver &operator=(const Receiver &) = delete;
    ~Receiver();

    /// Takes the frames of the first window, or throws.
    void stock();
    /// Posts them. The QP has left RESET.
    void start() noexcept { post_spent(); }

    /// For the completion of a receive. There is none if the frame is malformed.
    [[nodiscard]] std::optional<Trailer> trailer_of_next(uint32_t size) const noexcept;
    void keep(const Trailer &trailer, uint32_t size) noexcept;
    /// Called once in each timeout, so that a peer cannot keep a chain of mbufs for ever.
    void check_progress() noexcept;
    /// All that came has been read, so a message that is not whole never will be.
    void expect_no_more() noexcept;
    /// Posts again what has been read or held only a grant.
    void refill() noexcept
    {
        if (!spent_.empty()) {
            link_.credits.note_posted(post_spent());
        }
    }
    size_t receive(std::span<rte_mbuf *> mbufs) noexcept;
    /// Gives up what is posted. The QP is gone.
    void release() noexcept;

    [[nodiscard]] bool has_unread() const noexcept { return !unread_.empty(); }
    [[nodiscard]] bool has_unfinished() const noexcept { return unfinished_.message != nullptr; }
    [[nodiscard]] uint64_t pool_misses() const noexcept { return pool_misses_; }

private:
    /// How far a message has been filled.
    struct Progress {
        rte_mbuf *message;
        rte_mbuf *segment;
        uint32_t missing;
    };

    // These work on the first unread frame.
    [[nodiscard]] uint32_t count_short(size_t most) const noexcept;
    void copy_short(std::span<rte_mbuf *> mbufs) noexcept;
    /// False if it must wait for mbufs, or is too long.
    bool begin_message() noexcept;
    /// Returns whether the message is whole.
    bool go_on() noexcept;
    rte_mbuf *take_unfinished() noexcept;
    void finish_frame() noexcept;
    void spoil(std::string_view cause) noexcept;
    void drop_unread() noexcept;

    uint32_t post_spent() noexcept;

    Link &link_;
    FrameQueue posted_;
    FrameQueue unread_;
    FrameQueue spent_;
    uint32_t data_read_ = 0;
    uint32_t lengths_read_ = 0;
    uint32_t stalled_checks_ = 0;
    Progress unfinished_{};
    uint64_t pool_misses_ = 0;
};

} // namespace rdmadev::channel
