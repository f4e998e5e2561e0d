// SPDX-License-Identifier: BSD-3-Clause
// A C++ program from outside the tree. It sends numbered messages through a channel, across port 0,
// and checks them. Its arguments are EAL's, and then a device.

#include <rdmadev.hpp>

#include <rte_ethdev.h>

#include <array>
#include <cstdio>
#include <string>

namespace {

constexpr int kMessages = 1000;

void require(bool condition, const char *failure)
{
    if (!condition) {
        throw std::runtime_error(failure);
    }
}

rte_mempool *start_port()
{
    rte_mempool *pool =
        rte_pktmbuf_pool_create("mbufs", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    const rte_eth_conf conf{};
    require(pool != nullptr && rte_eth_dev_configure(0, 1, 1, &conf) == 0 &&
                rte_eth_rx_queue_setup(0, 0, 512, SOCKET_ID_ANY, nullptr, pool) == 0 &&
                rte_eth_tx_queue_setup(0, 0, 512, SOCKET_ID_ANY, nullptr) == 0 &&
                rte_eth_dev_start(0) == 0,
            "the port did not start");
    return pool;
}

bool send(rdmadev::Channel &channel, rte_mempool *pool, const std::string &text)
{
    rte_mbuf *message = rte_pktmbuf_alloc(pool);
    require(message != nullptr, "the pool is empty");
    text.copy(rte_pktmbuf_append(message, static_cast<uint16_t>(text.size())), text.size());
    if (channel.tx_burst({&message, 1}) == 1) {
        return true;
    }
    rte_pktmbuf_free(message);
    return false;
}

bool is_closed(const rdmadev::Channel &channel)
{
    require(channel.state() != RDMADEV_CHANNEL_FAILED, channel.info().error);
    return channel.state() == RDMADEV_CHANNEL_CLOSED;
}

int exchange(const char *spec)
{
    rdmadev_worker_attr worker_attr{};
    rdmadev_hub_attr hub_attr{};
    worker_attr.socket_id = SOCKET_ID_ANY;
    worker_attr.packet_pool = hub_attr.pool = start_port();
    const rdmadev::Device device{spec};
    const rdmadev::Worker worker{device, worker_attr};
    rdmadev::Hub hub{worker, hub_attr};
    hub.listen(7471);
    rdmadev::Channel client{hub, "192.0.2.1:7471"};
    rdmadev::Channel server;

    int sent = 0;
    int received = 0;
    while (!is_closed(client) || !is_closed(server)) {
        hub.poll();
        if (sent == kMessages) {
            client.close();
        } else if (send(client, hub_attr.pool, std::to_string(sent))) {
            ++sent;
        }
        if (server.get() == nullptr) {
            server = hub.accept();
            continue;
        }
        std::array<rte_mbuf *, 32> burst{};
        for (rte_mbuf *message : server.rx_burst(burst)) {
            const std::string text{rte_pktmbuf_mtod(message, const char *), message->data_len};
            rte_pktmbuf_free(message);
            require(text == std::to_string(received++), "a message is wrong");
        }
    }
    return received;
}

} // namespace

int main(int argc, char **argv)
try {
    require(rte_eal_init(argc, argv) >= 0, "EAL did not start");
    std::printf("%d messages arrived\n", exchange(argv[argc - 1]));
} catch (const std::exception &error) {
    std::printf("%s\n", error.what());
    return 1;
}
