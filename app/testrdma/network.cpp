// SPDX-License-Identifier: BSD-3-Clause
#include "network.hpp"

#include "words.hpp"

#include <rte_ethdev.h>

#include <array>

namespace testrdma {
namespace {

/// A port's two queues of 1024, and what its worker and the pool's cache hold.
constexpr unsigned kPacketsPerPort = 2560;

/// A ring port keeps its packets even when it is closed.
void discard_received(uint16_t port_id)
{
    std::array<rte_mbuf *, 32> burst{};
    for (size_t taken = 0; taken < kPacketsPerPort; taken += burst.size()) {
        rte_pktmbuf_free_bulk(burst.data(),
                              rte_eth_rx_burst(port_id, 0, burst.data(), burst.size()));
    }
}

} // namespace

Network::Network()
{
    if (rte_eth_dev_count_avail() == 0) {
        pair_.emplace();
    }
    packets_ = rdmadev::app::create_packet_pool(kPacketsPerPort * rte_eth_dev_count_avail());
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next(id + 1)) {
        ports_.emplace_back(id, packets_.get());
    }
}

void Network::close()
{
    for (; !ports_.empty(); ports_.pop_back()) {
        discard_received(ports_.back().id());
    }
    pair_.reset();
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next(id + 1)) {
        rte_eth_dev_close(id);
    }
    if (const unsigned out = rte_mempool_in_use_count(packets_.get()); out != 0) {
        fail("{} packets never came back to their pool", out);
    }
}

} // namespace testrdma
