// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "framing.hpp"
#include "link.hpp"
#include "options.hpp"

#include <map>

namespace rdmadev::roce {

/// Where the frames for a path go first.
struct Route {
    IpAddress next_hop;
    std::optional<rte_ether_addr> mac; ///< If there is no need to ask for it.
};

/// What the device string and the port decide.
struct Config {
    Config(const core::Options &options, const Port::Properties &port);

    /// Fails, saying why, if the path cannot be reached.
    [[nodiscard]] Route route(const rdmadev_path &path) const;
    [[nodiscard]] rdmadev_path with_defaults(rdmadev_path path) const noexcept;
    /// Whether packets for this address stay inside the device.
    [[nodiscard]] bool is_internal(const IpAddress &address) const noexcept
    {
        return address == self.ip && !loop_through_port;
    }

    /// A QP's number names its worker: each has a range of this many.
    [[nodiscard]] uint32_t numbers_per_worker() const noexcept
    {
        return (core::kMax24Bits + 1) / max_workers;
    }
    [[nodiscard]] uint32_t max_qps() const noexcept
    {
        return std::min(numbers_per_worker() / 2, 1U << 20U);
    }

    Station self{};
    uint32_t prefix = 0;
    std::optional<IpAddress> gateway;
    std::map<IpAddress, rte_ether_addr> static_neighbours;
    uint8_t dscp;
    uint32_t mtu = 0;
    uint32_t window;
    uint32_t max_workers;
    std::chrono::microseconds tick;
    bool service_engine;
    bool loop_through_port;
    bool ip_shared;
    bool offers_selective_recovery;
    bool controls_congestion;

private:
    void read_address(const core::Options &options);
    void read_neighbours(const core::Options &options);
    /// Fails unless it is a host of the device's family.
    [[nodiscard]] IpAddress checked_host(const IpAddress &address) const;
    [[nodiscard]] bool is_on_link(const IpAddress &address) const noexcept;
};

} // namespace rdmadev::roce
