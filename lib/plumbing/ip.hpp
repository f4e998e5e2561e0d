// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <span>

// A GID is an IPv6 address, or an IPv4 one that is mapped into that.
namespace rdmadev::plumbing {

inline bool is_ipv4(const rdmadev_gid &gid) noexcept
{
    const auto address = std::bit_cast<in6_addr>(gid);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

/// The 4 or 16 bytes that a packet has.
inline std::span<const std::byte> ip_bytes(const rdmadev_gid &gid) noexcept
{
    return std::as_bytes(std::span{gid.raw}).last(is_ipv4(gid) ? sizeof(in_addr) : sizeof gid);
}

/// From those.
inline rdmadev_gid gid_of(std::span<const std::byte> ip) noexcept
{
    rdmadev_gid gid{};
    gid.raw[10] = gid.raw[11] = 0xff;
    std::ranges::copy(ip, std::as_writable_bytes(std::span{gid.raw}).last(ip.size()).begin());
    return gid;
}

inline bool is_wildcard(const rdmadev_gid &gid) noexcept
{
    return std::ranges::all_of(ip_bytes(gid), [](std::byte each) { return each == std::byte{}; });
}

/// Multicast, reserved or the broadcast address.
inline bool is_group(const rdmadev_gid &gid) noexcept
{
    return ip_bytes(gid).front() >= (is_ipv4(gid) ? std::byte{224} : std::byte{0xff});
}

inline bool is_ipv6_link_local(const rdmadev_gid &gid) noexcept
{
    const auto address = std::bit_cast<in6_addr>(gid);
    return IN6_IS_ADDR_LINKLOCAL(&address);
}

} // namespace rdmadev::plumbing
