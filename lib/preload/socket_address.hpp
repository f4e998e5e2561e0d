// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <sys/socket.h>

namespace rdmadev::preload {

/// 0 unless it is IPv4 or IPv6, which the others need.
socklen_t size_of(const sockaddr &address) noexcept;
rdmadev_address address_of(const sockaddr &address) noexcept;
sockaddr_storage socket_address(const rdmadev_address &address) noexcept;
bool is_wildcard(const sockaddr &address) noexcept;
void set_port(sockaddr &address, uint16_t port) noexcept;
/// Whether the kernel has it.
bool is_local(const sockaddr &address) noexcept;

} // namespace rdmadev::preload
