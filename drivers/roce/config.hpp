// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"
#include "options.hpp"
#include "packet.hpp"

namespace rdmadev::roce {

/// What the device string and the port decide.
struct Config {
    Config(const core::Options &options, const Port::Properties &port);

    rdmadev_gid gid{};
    Station self{};
    rte_be32_t netmask = 0;
    uint32_t mtu = 0;
    uint32_t window;
    bool service_engine;
    bool loop_through_port;
};

/// Fails unless the GID is an IPv4 address that one host can have.
rte_be32_t host_address(const rdmadev_gid &gid);

} // namespace rdmadev::roce
