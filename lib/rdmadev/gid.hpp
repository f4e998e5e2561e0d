// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstddef>
#include <span>
#include <string>

namespace rdmadev::core {

/// A GID, as an IPv4 or IPv6 address.
class IpAddress {
public:
    IpAddress() = default;
    explicit IpAddress(const rdmadev_gid &gid) noexcept : raw_(std::bit_cast<Raw>(gid)) {}
    /// From 4 or 16 bytes of a packet.
    explicit IpAddress(std::span<const std::byte> bytes) noexcept : raw_(kIpv4Prefix)
    {
        std::ranges::copy(bytes, raw_.end() - static_cast<ptrdiff_t>(bytes.size()));
    }
    /// Throws if it is neither.
    static IpAddress parse(const std::string &text);
    /// For a device that has no use for a prefix length. It allows one, so that the address of a
    /// roce device can stay as it is.
    static IpAddress parse_without_prefix(const std::string &text)
    {
        return parse(text.substr(0, text.find('/')));
    }

    [[nodiscard]] rdmadev_gid gid() const noexcept { return std::bit_cast<rdmadev_gid>(raw_); }
    [[nodiscard]] std::string text() const;
    /// As in a packet.
    [[nodiscard]] std::span<const std::byte> bytes() const noexcept
    {
        return std::span{raw_}.last(is_ipv4() ? 4 : raw_.size());
    }

    [[nodiscard]] bool is_ipv4() const noexcept
    {
        return std::equal(raw_.begin(), raw_.end() - 4, kIpv4Prefix.begin());
    }
    /// Whether one host can have it: it is not zero, multicast, reserved or the broadcast address.
    [[nodiscard]] bool is_unicast() const noexcept;
    /// Fails with EINVAL otherwise.
    void require_unicast() const;
    [[nodiscard]] bool is_ipv6_link_local() const noexcept;
    /// Whether both are of one family and agree in their first @p bits.
    [[nodiscard]] bool shares_prefix(const IpAddress &other, uint32_t bits) const noexcept;
    /// The same on every host and in every version, since peers see it.
    [[nodiscard]] uint64_t hash() const noexcept;

    auto operator<=>(const IpAddress &) const = default;

private:
    using Raw = std::array<std::byte, sizeof(rdmadev_gid)>;
    static constexpr Raw kIpv4Prefix = [] {
        Raw prefix{};
        prefix[10] = prefix[11] = std::byte{0xff};
        return prefix;
    }();

    Raw raw_{};
};

/// The way back to whoever sent this IPv4 or IPv6 header, in the same class of service.
rdmadev_path path_to_sender(const std::byte *ip) noexcept;

} // namespace rdmadev::core
