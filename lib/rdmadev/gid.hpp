// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "ip.hpp"

#include <compare>
#include <cstring>
#include <string>

namespace rdmadev::core {

/// A GID, as an IPv4 or IPv6 address.
class IpAddress {
public:
    IpAddress() = default;
    explicit IpAddress(const rdmadev_gid &gid) noexcept : gid_(gid) {}
    /// From 4 or 16 bytes of a packet.
    explicit IpAddress(std::span<const std::byte> bytes) noexcept : gid_(plumbing::gid_of(bytes)) {}
    /// Throws if it is neither.
    static IpAddress parse(const std::string &text);
    /// For a device that has no use for a prefix length. It allows one, so that the address of a
    /// roce device can stay as it is.
    static IpAddress parse_without_prefix(const std::string &text)
    {
        return parse(text.substr(0, text.find('/')));
    }

    [[nodiscard]] rdmadev_gid gid() const noexcept { return gid_; }
    [[nodiscard]] std::string text() const;
    /// As in a packet.
    [[nodiscard]] std::span<const std::byte> bytes() const noexcept
    {
        return plumbing::ip_bytes(gid_);
    }

    [[nodiscard]] bool is_ipv4() const noexcept { return plumbing::is_ipv4(gid_); }
    /// Whether one host can have it: it is not zero, multicast, reserved or the broadcast address.
    [[nodiscard]] bool is_unicast() const noexcept
    {
        return !plumbing::is_wildcard(gid_) && !plumbing::is_group(gid_);
    }
    /// Fails with EINVAL otherwise.
    void require_unicast() const;
    [[nodiscard]] bool is_ipv6_link_local() const noexcept
    {
        return plumbing::is_ipv6_link_local(gid_);
    }
    /// Whether both are of one family and agree in their first @p bits.
    [[nodiscard]] bool shares_prefix(const IpAddress &other, uint32_t bits) const noexcept;
    /// The same on every host and in every version, since peers see it.
    [[nodiscard]] uint64_t hash() const noexcept;

    std::strong_ordering operator<=>(const IpAddress &other) const noexcept
    {
        return std::memcmp(&gid_, &other.gid_, sizeof gid_) <=> 0;
    }
    bool operator==(const IpAddress &other) const noexcept { return std::is_eq(*this <=> other); }

private:
    rdmadev_gid gid_{};
};

/// The way back to whoever sent this IPv4 or IPv6 header, in the same class of service.
rdmadev_path path_to_sender(const std::byte *ip) noexcept;

} // namespace rdmadev::core
