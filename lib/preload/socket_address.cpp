// SPDX-License-Identifier: BSD-3-Clause
#include "socket_address.hpp"

#include "objects.hpp"

#include <algorithm>
#include <cstring>

namespace rdmadev::preload {

socklen_t size_of(const sockaddr &address) noexcept
{
    if (address.sa_family == AF_INET) {
        return sizeof(sockaddr_in);
    }
    return address.sa_family == AF_INET6 ? sizeof(sockaddr_in6) : 0;
}

rdmadev_address address_of(const sockaddr &address) noexcept
{
    const auto &ipv4 = reinterpret_cast<const sockaddr_in &>(address);
    rdmadev_address result{.port = ntohs(ipv4.sin_port)};
    if (address.sa_family == AF_INET6) {
        result.gid =
            std::bit_cast<rdmadev_gid>(reinterpret_cast<const sockaddr_in6 &>(address).sin6_addr);
    } else {
        result.gid.raw[10] = result.gid.raw[11] = 0xff;
        std::memcpy(&result.gid.raw[12], &ipv4.sin_addr, sizeof ipv4.sin_addr);
    }
    return result;
}

sockaddr_storage socket_address(const rdmadev_address &address) noexcept
{
    sockaddr_storage storage{};
    if (is_ipv4(address.gid)) {
        sockaddr_in ipv4{AF_INET, htons(address.port)};
        std::memcpy(&ipv4.sin_addr, &address.gid.raw[12], sizeof ipv4.sin_addr);
        std::memcpy(&storage, &ipv4, sizeof ipv4);
    } else {
        const sockaddr_in6 ipv6{AF_INET6, htons(address.port), 0,
                                std::bit_cast<in6_addr>(address.gid)};
        std::memcpy(&storage, &ipv6, sizeof ipv6);
    }
    return storage;
}

bool is_wildcard(const sockaddr &address) noexcept
{
    const rdmadev_gid gid = address_of(address).gid;
    return std::ranges::none_of(std::span{gid.raw}.subspan(is_ipv4(gid) ? 12 : 0), std::identity{});
}

void set_port(sockaddr &address, uint16_t port) noexcept
{
    reinterpret_cast<sockaddr_in &>(address).sin_port = htons(port); // IPv6 has it there too.
}

bool is_local(const sockaddr &address) noexcept
{
    const NoCancellation sheltered;
    sockaddr_storage any_port{};
    std::memcpy(&any_port, &address, size_of(address));
    set_port(reinterpret_cast<sockaddr &>(any_port), 0);
    const Descriptor probe{socket(address.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    const rdmadev_gid gid = address_of(address).gid;
    const bool is_group = is_ipv4(gid) ? gid.raw[12] >= 224 : gid.raw[0] == 0xff;
    return !is_group && probe.get() >= 0 &&
           bind(probe.get(), reinterpret_cast<sockaddr *>(&any_port), size_of(address)) == 0;
}

} // namespace rdmadev::preload
