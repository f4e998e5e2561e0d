// SPDX-License-Identifier: BSD-3-Clause
#include "ports.hpp"

#include <rdmadev.h>

#include <fmt/core.h>
#include <rte_errno.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace rdmadev::app {
namespace {

constexpr unsigned kLargestPathMtu = 4096;
constexpr unsigned kPoolCache = 256;
constexpr uint16_t kDescriptors = 1024;

/// DPDK's names are global to the process.
std::string unique_name(const char *prefix)
{
    static unsigned serial = 0;
    return fmt::format("{}{}", prefix, serial++);
}

void check_port(int result, const char *action, uint16_t port_id)
{
    if (result < 0) {
        throw std::runtime_error(
            fmt::format("cannot {} port {}: {}", action, port_id, rte_strerror(-result)));
    }
}

} // namespace

Mempool create_packet_pool(unsigned count)
{
    Mempool pool{rte_pktmbuf_pool_create(
        unique_name("packets").c_str(), count, std::min(kPoolCache, count / 4), 0,
        RTE_PKTMBUF_HEADROOM + kLargestPathMtu + RDMADEV_FRAME_OVERHEAD, SOCKET_ID_ANY)};
    if (!pool) {
        throw std::runtime_error(
            fmt::format("cannot create a pool of {} packets: {}", count, rte_strerror(rte_errno)));
    }
    return pool;
}

StartedPort::StartedPort(uint16_t port_id, rte_mempool *rx_pool) : id_(port_id)
{
    const rte_eth_conf conf{};
    uint16_t rx_descriptors = kDescriptors;
    uint16_t tx_descriptors = kDescriptors;
    check_port(rte_eth_dev_configure(id_, 1, 1, &conf), "configure", id_);
    check_port(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &rx_descriptors, &tx_descriptors),
               "size the queues of", id_);
    const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(id_));
    check_port(rte_eth_rx_queue_setup(id_, 0, rx_descriptors, socket, nullptr, rx_pool),
               "set up the RX queue of", id_);
    check_port(rte_eth_tx_queue_setup(id_, 0, tx_descriptors, socket, nullptr),
               "set up the TX queue of", id_);
    check_port(rte_eth_dev_start(id_), "start", id_);
}

StartedPort::~StartedPort()
{
    rte_eth_dev_stop(id_);
}

RingPair::RingPair(unsigned slots)
{
    for (auto &ring : rings_) {
        ring = rte_ring_create(unique_name("wire").c_str(), slots, SOCKET_ID_ANY,
                               RING_F_SP_ENQ | RING_F_SC_DEQ | RING_F_EXACT_SZ);
        if (ring == nullptr) {
            throw std::runtime_error(
                fmt::format("cannot create a ring: {}", rte_strerror(rte_errno)));
        }
    }
    for (unsigned end = 0; end < 2; ++end) {
        const int id = rte_eth_from_rings(unique_name("pair").c_str(), &rings_.at(end), 1,
                                          &rings_.at(1 - end), 1, rte_socket_id());
        if (id < 0) {
            throw std::runtime_error(
                fmt::format("cannot create a ring port: {}", rte_strerror(rte_errno)));
        }
        ports_.at(end) = static_cast<uint16_t>(id);
    }
}

RingPair::~RingPair()
{
    for (const uint16_t id : ports_) {
        rte_eth_dev_info info{};
        if (rte_eth_dev_info_get(id, &info) == 0) {
            rte_dev_remove(info.device);
        }
    }
    for (auto *ring : rings_) {
        void *packet = nullptr;
        while (rte_ring_dequeue(ring, &packet) == 0) {
            rte_pktmbuf_free(static_cast<rte_mbuf *>(packet));
        }
        rte_ring_free(ring);
    }
}

} // namespace rdmadev::app
