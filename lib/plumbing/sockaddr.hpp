// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "ip.hpp"

#include <cstring>

// Addresses and ports as the kernel takes them.
namespace rdmadev::plumbing {

/// 0 unless it is IPv4 or IPv6, which address_of() needs.
inline socklen_t size_of(const sockaddr &address) noexcept
{
    if (address.sa_family == AF_INET) {
        return sizeof(sockaddr_in);
    }
    return address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : 0;
}

inline rdmadev_address address_of(const sockaddr &address) noexcept
{
    if (address.sa_family == AF_INET6) {
        const auto &ipv6 = reinterpret_cast<const sockaddr_in6 &>(address);
        return {std::bit_cast<rdmadev_gid>(ipv6.sin6_addr), ntohs(ipv6.sin6_port)};
    }
    const auto &ipv4 = reinterpret_cast<const sockaddr_in &>(address);
    return {gid_of(std::as_bytes(std::span{&ipv4.sin_addr, 1})), ntohs(ipv4.sin_port)};
}

union SocketAddress {
    /// @p interface is the scope of a link-local address.
    explicit SocketAddress(const rdmadev_address &address, uint32_t interface = 0) noexcept
        : storage{}
    {
        if (is_ipv4(address.gid)) {
            v4 = {.sin_family = AF_INET, .sin_port = htons(address.port)};
            std::memcpy(&v4.sin_addr, ip_bytes(address.gid).data(), sizeof v4.sin_addr);
        } else {
            v6 = {AF_INET6, htons(address.port), 0, std::bit_cast<in6_addr>(address.gid),
                  is_ipv6_link_local(address.gid) ? interface : 0};
        }
    }

    sockaddr_storage storage;
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
};

} // namespace rdmadev::plumbing
