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
    /// "ch" and "an". They lie where Wireshark would else take a frame with no data for another
    /// protocol.
    static constexpr uint16_t kFirstTag = 0x6863;
    static constexpr uint16_t kLastTag = 0x6e61;

    enum Flag : uint16_t {
        kStarved = 1, ///< The sender has no credit for more data.
        kEnd = 2,     ///< No data follows.
        kSawEnd = 4,  ///< The answer to that.
    };

    /// In two halves, since a load of all that was just stored in parts would stall.
    void write(std::byte *to) const noexcept
    {
        const uint64_t first = lengths | (uint64_t{first_tag} << 16U) | (uint64_t{posted} << 32U);
        const uint64_t last = read | (uint64_t{flags} << 32U) | (uint64_t{last_tag} << 48U);
        std::memcpy(to, &first, sizeof first);
        std::memcpy(to + sizeof first, &last, sizeof last);
    }

    [[nodiscard]] uint16_t closing_steps() const noexcept
    {
        return static_cast<uint16_t>(flags & (kEnd | kSawEnd));
    }

    [[nodiscard]] size_t size_with_lengths() const noexcept
    {
        return sizeof(Trailer) + lengths * sizeof(Length);
    }

    uint16_t lengths = 0;
    uint16_t first_tag = kFirstTag;
    uint32_t posted = 0; ///< All the receives so far, but those for closing.
    uint32_t read = 0;   ///< All the messages that the application has read.
    uint16_t flags = 0;
    uint16_t last_tag = kLastTag;
};

} // namespace rdmadev::channel
