// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"
#include "ports.hpp"

#include <rdmadev.hpp>

#include <deque>
#include <optional>
#include <string>

namespace rdmadev::perf {

/// A device, with its port started.
struct Station {
    Station(std::string device_spec, rte_mempool *pool);

    std::string spec;
    rte_mempool *packet_pool;
    std::optional<app::StartedPort> port;
    Device device;
    Pd pd;
};

/// Where the two ends run: on a station each, or both on one. It lasts for all cases.
class Testbed {
public:
    /// Throws std::runtime_error, naming the cause.
    explicit Testbed(const Options &options);

    [[nodiscard]] const std::deque<Station> &stations() const { return stations_; }
    [[nodiscard]] const Station &client() const { return stations_.front(); }
    [[nodiscard]] const Station &server() const { return stations_.back(); }
    [[nodiscard]] uint32_t mtu() const { return mtu_; }
    /// False if packets stay inside the one device.
    [[nodiscard]] bool crosses_port() const { return crosses_port_; }

private:
    app::Mempool packet_pool_;
    std::optional<app::RingPair> rings_;
    std::deque<Station> stations_;
    uint32_t mtu_ = 0;
    bool crosses_port_ = false;
};

} // namespace rdmadev::perf
