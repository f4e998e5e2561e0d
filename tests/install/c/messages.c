/* SPDX-License-Identifier: BSD-3-Clause */
/* A C program from outside the tree. It sends numbered messages through a channel, across port 0,
 * and checks them. Its arguments are EAL's, and then a device. */

#include <rdmadev.h>

#include <rte_ethdev.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : rte_exit(EXIT_FAILURE, "%s: %s\n", #condition, rdmadev_last_error()))

enum { MESSAGES = 1000 };

/* Message n is n bytes of the value n. */
static struct rte_mbuf *make_message(struct rte_mempool *pool, uint16_t number)
{
    struct rte_mbuf *message = rte_pktmbuf_alloc(pool);
    REQUIRE(message != NULL);
    memset(rte_pktmbuf_append(message, number), number, number);
    return message;
}

static void check_message(const struct rte_mbuf *message, uint16_t number)
{
    REQUIRE(message->pkt_len == number && message->data_len == number);
    for (uint16_t i = 0; i < number; ++i) {
        REQUIRE(rte_pktmbuf_mtod(message, const uint8_t *)[i] == (uint8_t)number);
    }
}

static void start_port(struct rte_mempool *pool)
{
    REQUIRE(rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}) == 0);
    REQUIRE(rte_eth_rx_queue_setup(0, 0, 512, SOCKET_ID_ANY, NULL, pool) == 0);
    REQUIRE(rte_eth_tx_queue_setup(0, 0, 512, SOCKET_ID_ANY, NULL) == 0);
    REQUIRE(rte_eth_dev_start(0) == 0);
}

static bool is_closed(const struct rdmadev_channel *channel)
{
    REQUIRE(rdmadev_channel_get_state(channel) != RDMADEV_CHANNEL_FAILED);
    return rdmadev_channel_get_state(channel) == RDMADEV_CHANNEL_CLOSED;
}

static uint16_t exchange(struct rdmadev_hub *hub, struct rte_mempool *pool)
{
    struct rdmadev_channel *client = NULL;
    struct rdmadev_channel *server = NULL;
    REQUIRE(rdmadev_hub_listen(hub, 7471) > 0);
    REQUIRE(rdmadev_channel_connect(hub, "192.0.2.1:7471", &client) == 0);

    uint16_t sent = 0;
    uint16_t received = 0;
    while (!is_closed(client) || !is_closed(server)) {
        rdmadev_hub_poll(hub, NULL, 0);
        if (sent == MESSAGES) {
            rdmadev_channel_close(client);
        } else {
            struct rte_mbuf *message = make_message(pool, sent);
            if (rdmadev_channel_tx_burst(client, &message, 1) == 1) {
                ++sent;
            } else {
                rte_pktmbuf_free(message);
            }
        }
        struct rte_mbuf *arrived = NULL;
        if (server == NULL) {
            server = rdmadev_channel_accept(hub);
        } else if (rdmadev_channel_rx_burst(server, &arrived, 1) == 1) {
            check_message(arrived, received++);
            rte_pktmbuf_free(arrived);
        }
    }
    REQUIRE(rdmadev_channel_destroy(client) == 0);
    REQUIRE(rdmadev_channel_destroy(server) == 0);
    return received;
}

int main(int argc, char **argv)
{
    REQUIRE(rte_eal_init(argc, argv) >= 0);
    struct rte_mempool *pool =
        rte_pktmbuf_pool_create("mbufs", 4095, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    REQUIRE(pool != NULL);
    start_port(pool);

    struct rdmadev_device *device = NULL;
    struct rdmadev_worker *worker = NULL;
    struct rdmadev_hub *hub = NULL;
    const struct rdmadev_worker_attr attr = {.packet_pool = pool, .socket_id = SOCKET_ID_ANY};
    REQUIRE(rdmadev_open(argv[argc - 1], &device) == 0);
    REQUIRE(rdmadev_worker_create(device, &attr, &worker) == 0);
    REQUIRE(rdmadev_hub_create(worker, &(struct rdmadev_hub_attr){.pool = pool}, &hub) == 0);

    printf("%d messages arrived\n", exchange(hub, pool));

    REQUIRE(rdmadev_hub_destroy(hub) == 0);
    REQUIRE(rdmadev_worker_destroy(worker) == 0);
    REQUIRE(rdmadev_close(device) == 0);
    return EXIT_SUCCESS;
}
