// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "memif_guard.hpp"

#include <rte_mempool.h>
#include <rte_ring.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// Everything here throws std::runtime_error, naming the cause.
namespace rdmadev::app {

struct MempoolDeleter {
    void operator()(rte_mempool *pool) const noexcept { rte_mempool_free(pool); }
};
using Mempool = std::unique_ptr<rte_mempool, MempoolDeleter>;

/// A pool whose mbufs hold a frame at any path MTU, for a port's RX queue and a worker. If EAL has
/// an AF_XDP port it is made to suit that, and holds path MTU 1024.
Mempool create_packet_pool(unsigned count);

/// A pipeline's usual pool, paged in. Without hugepages DPDK would give each mbuf a page of its
/// own, so that all would compete for the same cache sets. No device needs their IOVAs, so they are
/// packed.
Mempool create_message_pool(unsigned count, unsigned cache_size);

/// How many mbufs keep a port's queues, its workers and their lcores' caches from running dry.
unsigned packets_needed(unsigned queues, unsigned workers);

/// As EAL's --vdev would, from such as "net_memif0,role=server".
void create_memif(const std::string &arguments);
bool is_memif(uint16_t port_id) noexcept;
/// Whether any port has this driver.
bool has_port_of(std::string_view driver) noexcept;

/// A memif stays open, since ~Eal must know that there was one.
void close_port(uint16_t port_id) noexcept;

/// False if the link is still down. A port that cannot tell counts as up.
bool wait_for_link(uint16_t port_id, std::chrono::milliseconds patience);

/// One queue for each worker, as far as the port has them. A memif gets one whatever it offers:
/// its two ends must have the same number, and neither can ask the other.
uint16_t queues_for(uint16_t port_id, unsigned workers);

struct PortOptions {
    uint16_t queues = 1;        ///< Each way. A port that has fewer gets as many as it has.
    bool rx_interrupts = false; ///< A port that has none starts without.
    /// How long a memif client waits for its server to appear and to take it.
    std::chrono::milliseconds patience{5000};
    /// Gives a memif with one queue a MemifGuard. For a program that has no other port.
    bool guard_memif = false;
};

/// What a memif client throws when its patience is over.
struct NoMemifServer : std::runtime_error {
    using std::runtime_error::runtime_error;
};

/// Configures a port and keeps it started. Several queues get RSS on IP and UDP, if it has that.
class StartedPort {
public:
    StartedPort(uint16_t port_id, rte_mempool *rx_pool, const PortOptions &options = {});
    StartedPort(const StartedPort &) = delete;
    StartedPort &operator=(const StartedPort &) = delete;
    ~StartedPort();

    [[nodiscard]] uint16_t id() const noexcept { return id_; }
    [[nodiscard]] uint16_t queues() const noexcept { return queues_; }
    [[nodiscard]] bool has_rx_interrupts() const noexcept { return rx_interrupts_; }

private:
    void configure(rte_mempool *rx_pool, uint16_t queues);
    void start(std::chrono::milliseconds patience) const;

    uint16_t id_;
    uint16_t queues_ = 0;
    bool rx_interrupts_;
    std::optional<MemifGuard> guard_;
};

/// Two new ring ports, not yet started, each of which receives what the other transmits on
/// the queue of the same number.
class RingPair {
public:
    explicit RingPair(unsigned slots = 1024, uint16_t queues = 1);
    RingPair(const RingPair &) = delete;
    RingPair &operator=(const RingPair &) = delete;
    /// Frees the packets that are still on their way, so their pool must outlive it.
    ~RingPair();

    [[nodiscard]] uint16_t port(unsigned end) const { return ports_.at(end); }

private:
    std::array<std::vector<rte_ring *>, 2> rings_; ///< Those that each end reads.
    std::array<uint16_t, 2> ports_{};
};

} // namespace rdmadev::app
