// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_mempool.h>
#include <rte_ring.h>

#include <array>
#include <cstdint>
#include <memory>

// Everything here throws std::runtime_error, naming the cause.
namespace rdmadev::app {

struct MempoolDeleter {
    void operator()(rte_mempool *pool) const noexcept { rte_mempool_free(pool); }
};
using Mempool = std::unique_ptr<rte_mempool, MempoolDeleter>;

/// A pool whose mbufs hold a frame at any path MTU, for a port's RX queue and a worker.
Mempool create_packet_pool(unsigned count);

/// Configures a port with one queue each way and keeps it started.
class StartedPort {
public:
    StartedPort(uint16_t port_id, rte_mempool *rx_pool);
    StartedPort(const StartedPort &) = delete;
    StartedPort &operator=(const StartedPort &) = delete;
    ~StartedPort();

    [[nodiscard]] uint16_t id() const noexcept { return id_; }

private:
    uint16_t id_;
};

/// Two new ring ports, not yet started, each of which receives what the other transmits.
class RingPair {
public:
    explicit RingPair(unsigned slots = 1024);
    RingPair(const RingPair &) = delete;
    RingPair &operator=(const RingPair &) = delete;
    /// Frees the packets that are still on their way, so their pool must outlive it.
    ~RingPair();

    [[nodiscard]] uint16_t port(unsigned end) const { return ports_.at(end); }

private:
    std::array<rte_ring *, 2> rings_{};
    std::array<uint16_t, 2> ports_{};
};

} // namespace rdmadev::app
