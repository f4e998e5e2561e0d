// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"

namespace rdmadev::channel {

/// Anything shorter costs less to copy than to name. It is not split between frames either.
inline constexpr uint32_t kShort = 512;

/// Packs messages into one frame after another. Data is copied to the front of the frame's buffer,
/// or is sent from where it lies, between stretches of that. Lengths gather from the back.
class Packer {
public:
    explicit Packer(const Commons &commons) noexcept : commons_(commons) {}

    void set_limit(uint32_t max_message_size) noexcept { limit_ = max_message_size; }
    [[nodiscard]] uint32_t limit() const noexcept { return limit_; }
    [[nodiscard]] uint64_t accepted() const noexcept { return accepted_; }
    [[nodiscard]] bool is_open() const noexcept { return frame_ != nullptr; }
    [[nodiscard]] bool is_empty() const noexcept { return room_ == kRoom; }
    [[nodiscard]] bool has_unfinished() const noexcept { return unfinished_.message != nullptr; }

    void open(Frame &frame) noexcept;

    enum class Stop : uint8_t { done, full, invalid };
    /// Takes messages from the front of @p mbufs. It reports one that is invalid.
    Stop fill(std::span<rte_mbuf *> &mbufs) noexcept;

    /// Adds the lengths and the trailer, and closes it. Returns how many pieces it has.
    uint16_t seal(Trailer trailer) noexcept;
    /// Gives the open frame, which is then the caller's, or null.
    Frame *take_frame() noexcept { return std::exchange(frame_, nullptr); }
    void drop_unfinished() noexcept;

private:
    static constexpr uint32_t kRoom = kFrameSize - sizeof(Trailer);

    /// How far a message has been packed.
    struct Progress {
        rte_mbuf *message;
        const rte_mbuf *segment;
        uint32_t offset;
        bool lent; ///< A frame is sent from it.
    };

    /// Returns how many it took.
    size_t copy_whole(std::span<rte_mbuf *> mbufs) noexcept;
    /// Packs more of the unfinished message, and returns whether that was all of it.
    bool go_on() noexcept;
    /// False if the bytes are not registered, or there would be no piece left for the trailer.
    bool name(const rte_mbuf &segment, const std::byte *data, uint32_t length) noexcept;
    void end_stretch() noexcept;

    const Commons &commons_;
    Frame *frame_ = nullptr;
    std::byte *stretch_ = nullptr;
    std::byte *at_ = nullptr;
    std::byte *lengths_ = nullptr;
    uint32_t room_ = 0;
    uint32_t limit_ = 0;
    uint16_t piece_count_ = 0;
    uint64_t accepted_ = 0;
    Progress unfinished_{};
};

} // namespace rdmadev::channel
