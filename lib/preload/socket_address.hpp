// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "sockaddr.hpp"

namespace rdmadev::preload {

using plumbing::address_of;
using plumbing::size_of;

inline sockaddr_storage socket_address(const rdmadev_address &address) noexcept
{
    return plumbing::SocketAddress{address}.storage;
}
inline bool is_wildcard(const sockaddr &address) noexcept
{
    return plumbing::is_wildcard(address_of(address).gid);
}
void set_port(sockaddr &address, uint16_t port) noexcept;
/// Whether the kernel has it.
bool is_local(const sockaddr &address) noexcept;

} // namespace rdmadev::preload
