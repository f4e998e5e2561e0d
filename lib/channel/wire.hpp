// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <span>

// What two ends of a channel tell each other. doc/channel.md describes it.
namespace rdmadev::channel {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

/// The most bytes in a SEND, and so the size of every receive.
inline constexpr uint32_t kFrameSize = 4096;
/// The receives that each end has posted when the connection opens.
inline constexpr uint32_t kFirstWindow = 8;
/// The receives that it has beyond its window, for the two steps of closing.
inline constexpr uint32_t kClosingFrames = 2;
inline constexpr uint32_t kLargestWindow = 16'384;

/// The private data of a request, of an acceptance and of a rejection.
struct Greeting {
    enum class Refusal : uint16_t { none, version, full, failed };
    static constexpr uint16_t kVersion = 1;

    static std::optional<Greeting> read(const rdmadev_cm_event &event) noexcept
    {
        Greeting greeting;
        std::memcpy(&greeting, std::data(event.private_data), sizeof greeting);
        return greeting.name == Greeting{}.name ? std::optional{greeting} : std::nullopt;
    }

    std::array<char, 8> name{'r', 'd', 'm', 'a', 'c', 'h', 'a', 'n'};
    uint16_t version = kVersion;
    Refusal refusal = Refusal::none;
    uint32_t max_message_size = 0;
};

using Length = uint32_t;
inline constexpr uint32_t kLengthSize = sizeof(Length);

/// A frame is data, the Length of each message that starts in it from last to first, and this. The
/// data begins with more of a message that the last frame left unfinished, if there is one.
struct Trailer {
    static constexpr uint32_t kTag = 0x6e616863; ///< "chan"

    enum Flag : uint16_t {
        kStarved = 1, ///< The sender has no credit for more data.
        kEnd = 2,     ///< No data follows.
        kSawEnd = 4,  ///< The answer to that.
    };

    /// In two halves, since a load of all that was just stored in parts would stall.
    void write(std::byte *to) const noexcept
    {
        const uint64_t counts = posted | (uint64_t{read} << 32U);
        const uint64_t rest = lengths | (uint64_t{flags} << 16U) | (uint64_t{tag} << 32U);
        std::memcpy(to, &counts, sizeof counts);
        std::memcpy(to + sizeof counts, &rest, sizeof rest);
    }

    [[nodiscard]] uint16_t closing_steps() const noexcept
    {
        return static_cast<uint16_t>(flags & (kEnd | kSawEnd));
    }

    [[nodiscard]] size_t size_with_lengths() const noexcept
    {
        return sizeof(Trailer) + lengths * sizeof(Length);
    }

    uint32_t posted; ///< All the receives so far, but those for closing.
    uint32_t read;   ///< All the messages that the application has read.
    uint16_t lengths;
    uint16_t flags;
    /// Without it, Wireshark would take a frame that has no data for a broken RPC.
    uint32_t tag = kTag;
};

} // namespace rdmadev::channel
