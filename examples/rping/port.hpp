// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// The port and its pool are the application's, as in any DPDK program.

#include <rdmadev.h>

#include <rte_ethdev.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace rping {

inline void check_dpdk(int result, const std::string &action)
{
    if (result < 0) {
        throw std::runtime_error("cannot " + action + ": " + rte_strerror(-result));
    }
}

inline std::string driver_of(uint16_t port)
{
    rte_eth_dev_info info{};
    check_dpdk(rte_eth_dev_info_get(port, &info), "query the port");
    return info.driver_name;
}

/// rte_pktmbuf_pool_create(), but with a flag: AF_XDP needs a pool without gaps between its pages.
inline rte_mempool *create_pool(uint16_t port, uint32_t path_mtu)
{
    const uint32_t room = std::max<uint32_t>(
        RTE_MBUF_DEFAULT_BUF_SIZE, RTE_PKTMBUF_HEADROOM + path_mtu + RDMADEV_FRAME_OVERHEAD);
    rte_mempool *const pool = rte_mempool_create(
        "mbufs", 4095, uint32_t{sizeof(rte_mbuf)} + room, 0, sizeof(rte_pktmbuf_pool_private),
        rte_pktmbuf_pool_init, nullptr, rte_pktmbuf_init, nullptr, SOCKET_ID_ANY,
        driver_of(port) == "net_af_xdp" ? RTE_MEMPOOL_F_NO_IOVA_CONTIG : 0);
    check_dpdk(pool != nullptr ? 0 : -rte_errno, "create a pool");
    return pool;
}

inline void start_port(uint16_t port, rte_mempool *pool)
{
    const auto socket = static_cast<unsigned>(rte_eth_dev_socket_id(port));
    const rte_eth_conf conf{};
    check_dpdk(rte_eth_dev_configure(port, 1, 1, &conf), "configure the port");
    check_dpdk(rte_eth_rx_queue_setup(port, 0, 512, socket, nullptr, pool), "set up RX");
    check_dpdk(rte_eth_tx_queue_setup(port, 0, 512, socket, nullptr), "set up TX");
    const int result = rte_eth_dev_start(port);
    if (result < 0 && driver_of(port) == "net_memif") { // It returns -1, which would read as EPERM.
        throw std::runtime_error(
            "cannot start the port: no memif server is on its socket, so start the server first");
    }
    check_dpdk(result, "start the port");
}

} // namespace rping
