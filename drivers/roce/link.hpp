// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <rte_dev.h>
#include <rte_ether.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <string_view>

// The protocol takes its wire and its clock as inputs. An ethdev port and the TSC supply them in
// use; a scripted link and virtual time supply them in tests.
namespace rdmadev::roce {

/// One worker's queue each way. The calls behave as rte_eth_rx_burst() and rte_eth_tx_burst().
class Link {
public:
    Link() = default;
    Link(const Link &) = delete;
    Link &operator=(const Link &) = delete;
    virtual ~Link() = default;

    virtual uint16_t receive(std::span<rte_mbuf *> frames) noexcept = 0;
    virtual uint16_t transmit(std::span<rte_mbuf *> frames) noexcept = 0;
    /// Asks for the mbufs that have been sent. A NIC otherwise frees them only as it sends more.
    virtual void reclaim() noexcept = 0;
    /// Since any fixed moment. It never goes back.
    virtual std::chrono::nanoseconds now() noexcept = 0;
    /// The same or up to 10 ms later, if that is quicker to tell.
    virtual std::chrono::nanoseconds latest() noexcept { return now(); }

    /// Whether now() costs so much that quick steps should share one reading.
    [[nodiscard]] virtual bool has_dear_clock() const noexcept { return false; }

    /// Whether all that it transmits must come from one pool, as with fast free.
    [[nodiscard]] virtual bool takes_one_pool() const noexcept { return false; }
    /// A descriptor on which an arrival makes an edge while interrupts are on, or -1.
    [[nodiscard]] virtual int interrupt_fd() const noexcept { return -1; }
    /// False if it failed.
    virtual bool set_interrupts(bool /*on*/) noexcept { return false; }
};

/// A device's attachment to a network.
class Port {
public:
    struct Properties {
        int id; ///< The ethdev port, or -1.
        rte_ether_addr mac;
        uint16_t mtu; ///< The largest IP packet.
        std::array<char, RTE_DEV_NAME_MAX_LEN> name;
    };

    Port() = default;
    Port(const Port &) = delete;
    Port &operator=(const Port &) = delete;
    virtual ~Port() = default;

    [[nodiscard]] virtual Properties properties() const = 0;
    /// Either queue may be RDMADEV_NO_QUEUE, and the link is then never asked to use it.
    virtual std::unique_ptr<Link> attach(const rdmadev_worker_attr &attr) = 0;
    /// Calls @p report with whether the link is up: now, and then from any thread whenever that may
    /// have changed, until the port is destroyed.
    virtual void watch_link(const std::function<void(bool)> &report) { report(true); }
    /// Lets multicast frames in, for neighbour discovery.
    virtual void accept_multicast() {}
    /// Lets a VLAN's frames through the port's filter, if it has one.
    virtual void accept_vlan(uint16_t /*id*/) {}
    /// Where a worker on this socket keeps its queues. It outlives the device.
    virtual std::pmr::memory_resource &memory(int socket_id) = 0;
};

/// Opens a device on any port, to be used and closed through the public API. @p options are those
/// of the device string without "roce" and "port", such as "ip=192.0.2.1/24,mtu=1024". Throws
/// std::runtime_error.
rdmadev_device *open_on(std::unique_ptr<Port> port, std::string_view options);

/// When an inline engine next has something to do if no packet arrives and nothing is posted or
/// polled: zero if it is busy, and the maximum if there is nothing to wait
/// for.
std::chrono::nanoseconds next_deadline(const rdmadev_worker *worker);

} // namespace rdmadev::roce
