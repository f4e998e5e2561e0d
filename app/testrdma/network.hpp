// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "ports.hpp"

#include <rte_mbuf.h>

#include <atomic>
#include <list>
#include <optional>
#include <span>
#include <string>

namespace testrdma {

/// Keeps every port that EAL found started. If it found none, two ring ports that face each other.
class Network {
public:
    /// With no options it has no ports and no pool.
    explicit Network(const std::optional<rdmadev::app::PortOptions> &options);

    [[nodiscard]] bool in_process() const { return pair_.has_value(); }
    [[nodiscard]] const std::list<rdmadev::app::StartedPort> &ports() const { return ports_; }
    [[nodiscard]] rte_mempool *packet_pool() const { return packets_.get(); }
    /// Each way. 0 if there is no such port.
    [[nodiscard]] uint16_t queues(int port_id) const;

    /// The in-process pair acts as if its cable were pulled: both ends go down, and frames are
    /// lost.
    void set_link(uint16_t port_id, bool up);
    /// On TX queue 0, which no other thread may be using.
    void transmit(uint16_t port_id, std::span<const std::byte> frame) const;

    /// Closes the ports, once no worker is left. Throws if a packet is not back in the pool.
    void close();

private:
    void start(const rdmadev::app::PortOptions &options);

    rdmadev::app::Mempool packets_;
    std::optional<rdmadev::app::RingPair> pair_;
    std::list<rdmadev::app::StartedPort> ports_;
    std::atomic<bool> unplugged_{false}; ///< Service cores read it. It orders nothing.
};

struct FrameSummary {
    std::string kind; ///< ARP, ICMP, RoCE, UDP, TCP or other.
    std::string text;
};

FrameSummary summarise(const rte_mbuf &frame);

} // namespace testrdma
