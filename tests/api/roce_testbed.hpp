// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/pools.hpp"
#include "support/service_core.hpp"
#include "testbed.hpp"

#include <atomic>
#include <list>
#include <optional>
#include <string>

struct rte_eth_rxtx_callback;

namespace rdmadev::test {

/// Shows ThreadSanitizer that a packet passes from a TX queue to an RX queue, which it cannot see
/// inside DPDK's driver.
class VisibleWire {
public:
    VisibleWire(uint16_t from_port, uint16_t to_port, uint16_t queue);
    VisibleWire(const VisibleWire &) = delete;
    VisibleWire &operator=(const VisibleWire &) = delete;
    ~VisibleWire();

private:
    uint16_t from_port_;
    uint16_t to_port_;
    uint16_t queue_;
    std::atomic<unsigned> bursts_{0};
    const rte_eth_rxtx_callback *on_tx_;
    const rte_eth_rxtx_callback *on_rx_;
};

/// Two started ring ports. Each queue is wired to the other port's of the same number.
struct RingPorts {
    explicit RingPorts(unsigned slots = 1024, uint16_t queues = 1);

    /// The string that opens a device on one end, with @p options appended.
    [[nodiscard]] std::string spec(unsigned end, const std::string &options = "",
                                   bool ipv6 = false) const;
    [[nodiscard]] rdmadev_worker_attr worker_attr(uint16_t rx_queue = 0,
                                                  uint16_t tx_queue = 0) const;

    GuardedPool packets{2047};
    app::RingPair rings;
    app::StartedPort first;
    app::StartedPort second;

private:
    std::list<VisibleWire> wires_;
};

struct RoceOptions {
    unsigned devices = 2;
    bool service_engine = false;
    unsigned ring_slots = 1024;
    uint16_t queues = 1;
    bool ipv6 = false;
    /// Appended to each device's string.
    std::string near_keys = ",mtu=4096";
    std::string far_keys = ",mtu=4096";
};

/// Starts with one worker on each device, which has queue 0. Ticks are a second apart, so that
/// they do not hide a lost wake-up.
class RoceTestbed final : public Testbed {
public:
    explicit RoceTestbed(const RoceOptions &options = {});
    ~RoceTestbed() override;

    void settle() override;
    [[nodiscard]] rdmadev_gid absent_host() const override;
    [[nodiscard]] rdmadev_gid unreachable_host() const override;

    [[nodiscard]] const RingPorts &ports() const { return ports_; }

    /// If set, this runs beside the workers whenever they are polled.
    std::function<void()> pipeline;

private:
    [[nodiscard]] std::string spec(unsigned end) const override;
    [[nodiscard]] rdmadev_worker_attr worker_attr(uint16_t rx_queue,
                                                  uint16_t tx_queue) const override;
    bool step() override;

    RoceOptions options_;
    std::optional<ServiceCore> service_core_;
    RingPorts ports_;
};

} // namespace rdmadev::test
