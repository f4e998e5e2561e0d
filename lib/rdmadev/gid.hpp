// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <rte_byteorder.h>

#include <optional>
#include <string>

namespace rdmadev::core {

rdmadev_gid parse_gid(const std::string &text);
std::string format_gid(const rdmadev_gid &gid);

/// The address, if the GID is an IPv4 one.
std::optional<rte_be32_t> ipv4_of(const rdmadev_gid &gid) noexcept;

} // namespace rdmadev::core
