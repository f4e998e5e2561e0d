/* SPDX-License-Identifier: BSD-3-Clause */
#include "host.h"

#include <rte_ethdev.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MBUFS = 8191,
    QUEUE_SIZE = 512,
    AF_PACKET_SLOT = 8192, /* The port's framesz= for path MTU 4096. */
};

static bool started[RTE_MAX_ETHPORTS];

static void check_dpdk(int result, const char *action)
{
    if (result < 0) {
        example_fail("cannot %s: %s", action, rte_strerror(-result));
    }
}

static bool has_driver(uint16_t port, const char *driver)
{
    struct rte_eth_dev_info info;
    check_dpdk(rte_eth_dev_info_get(port, &info), "query a port");
    return strcmp(info.driver_name, driver) == 0;
}

static bool any_port_has_driver(const char *driver)
{
    bool found = false;
    for (uint16_t port = 0; port < RTE_MAX_ETHPORTS; port++) {
        found |= rte_eth_dev_is_valid_port(port) && has_driver(port, driver);
    }
    return found;
}

/* rte_pktmbuf_pool_create(), but with a flag: AF_XDP needs a pool without gaps between pages. */
static struct rte_mempool *create_pool(const struct rdmadev_device_info *info)
{
    const bool has_xdp = any_port_has_driver("net_af_xdp");
    const uint32_t frame = info->port_id >= 0 ? info->mtu + RDMADEV_FRAME_OVERHEAD : 0;
    uint32_t room = RTE_MAX(frame, RTE_MBUF_DEFAULT_DATAROOM + 0U);
    uint32_t count = MBUFS;

    /* af_packet wants room for a whole slot of its ring, whatever the MTU; AF_XDP allows a page.
     * With half as many, the pool still fits the 64 MiB that --no-huge gives. */
    if (any_port_has_driver("net_af_packet") && !has_xdp) {
        room = AF_PACKET_SLOT;
        count /= 2;
    }
    struct rte_mempool *pool = rte_mempool_create(
        "mbufs", count, (uint32_t)sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM + room, 0,
        sizeof(struct rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, NULL, rte_pktmbuf_init,
        NULL, SOCKET_ID_ANY, has_xdp ? RTE_MEMPOOL_F_NO_IOVA_CONTIG : 0);
    check_dpdk(pool != NULL ? 0 : -rte_errno, "create a pool");
    return pool;
}

static void start_port(uint16_t port, struct rte_mempool *pool)
{
    const unsigned socket = (unsigned)rte_eth_dev_socket_id(port);
    check_dpdk(rte_eth_dev_configure(port, 1, 1, &(struct rte_eth_conf){0}), "configure a port");
    check_dpdk(rte_eth_rx_queue_setup(port, 0, QUEUE_SIZE, socket, NULL, pool), "set up RX");
    check_dpdk(rte_eth_tx_queue_setup(port, 0, QUEUE_SIZE, socket, NULL), "set up TX");
    const int result = rte_eth_dev_start(port);
    if (result < 0 && has_driver(port, "net_memif")) { /* Its -1 would read as EPERM. */
        example_fail("cannot start a port: no memif server is on its socket, so start that first");
    }
    check_dpdk(result, "start a port");
    started[port] = true;
}

struct example_host example_open(const char *spec, uint16_t rx_queue)
{
    struct example_host host = {0};
    if (rdmadev_open(spec, &host.device) < 0) {
        const bool lacks_ports = !example_has_eal_options() && strstr(spec, "roce") != NULL;
        example_fail("%s%s", rdmadev_last_error(),
                     lacks_ports ? "\nAn ethdev port needs EAL's options, before '--'." : "");
    }
    host.info = rdmadev_device_get_info(host.device);
    if (rte_lcore_count() != 0) {
        host.pool = create_pool(host.info);
    }
    if (host.info->port_id >= 0) {
        start_port((uint16_t)host.info->port_id, host.pool);
    }
    const struct rdmadev_worker_attr attr = {
        .packet_pool = host.pool, .rx_queue = rx_queue, .socket_id = SOCKET_ID_ANY};
    example_check(rdmadev_worker_create(host.device, &attr, &host.worker));
    return host;
}

void example_close(const struct example_host *host)
{
    /* Our last word may be lost, or go down with the port, unless we stay a moment. */
    for (const double until = example_now() + 0.1; example_now() < until;) {
        rdmadev_worker_wait(host->worker, 10);
        rdmadev_worker_poll(host->worker);
    }
    example_check(rdmadev_worker_destroy(host->worker));
    example_check(rdmadev_close(host->device));

    /* DPDK 22.11 can crash when it stops a memif as its peer leaves, or frees the heap under one.
     */
    if (host->pool == NULL || any_port_has_driver("net_memif")) {
        return;
    }
    for (uint16_t port = 0; port < RTE_MAX_ETHPORTS; port++) {
        if (started[port]) {
            check_dpdk(rte_eth_dev_stop(port), "stop a port");
            check_dpdk(rte_eth_dev_close(port), "close a port");
        }
    }
    rte_mempool_free(host->pool);
    check_dpdk(rte_eal_cleanup(), "stop EAL");
}

uint16_t example_start_port(const struct example_host *host, const char *name)
{
    char *rest = NULL;
    uint16_t port = (uint16_t)RTE_MIN(strtoul(name, &rest, 10), RTE_MAX_ETHPORTS + 0UL);
    const bool is_number = rest != name && *rest == '\0';
    if (is_number ? !rte_eth_dev_is_valid_port(port)
                  : rte_eth_dev_get_port_by_name(name, &port) != 0) {
        example_fail("there is no port '%s': EAL's options, before '--', make ports", name);
    }
    if (started[port]) {
        example_refuse("port '%s' is given for two purposes", name);
    }
    start_port(port, host->pool);
    rte_eth_promiscuous_enable(port); /* Virtual ports that lack it filter nothing. */
    return port;
}

void example_inject_loss(const struct example_host *host, double fraction)
{
    if (fraction > 0 || (host->info->capabilities & RDMADEV_CAP_LOSS_INJECTION) != 0) {
        const struct rdmadev_loss loss = {.tx = fraction, .seed = host->info->gid.raw[15]};
        example_check(rdmadev_worker_inject_loss(host->worker, &loss));
    }
}

void example_print_counters(const struct example_host *host)
{
    struct rdmadev_counter counters[RDMADEV_MAX_COUNTERS];
    const int count =
        example_check(rdmadev_worker_counters(host->worker, counters, RDMADEV_MAX_COUNTERS));
    for (int i = 0; i < count; i++) {
        if (counters[i].value != 0) {
            printf("  %-24s %" PRIu64 "\n", counters[i].name, counters[i].value);
        }
    }
}

void example_announce(const struct example_host *host, uint16_t port)
{
    const struct rdmadev_address own = {host->info->gid, port};
    char text[RDMADEV_ADDRESS_STRLEN];
    printf("listening on %s\n", rdmadev_address_format(&own, text));
}

void example_poll(const struct example_host *host)
{
    if (rdmadev_worker_poll(host->worker) == 0) {
        rdmadev_worker_wait(host->worker, 1);
    }
}

struct rdmadev_cm_event example_await(const struct example_host *host,
                                      enum rdmadev_cm_event_type type)
{
    struct rdmadev_cm_event event;
    while (rdmadev_cm_poll(host->worker, &event, 1) == 0) {
        /* A listener has no time limit. Everything else ends by itself. */
        if (type == RDMADEV_CM_REQUEST && example_interrupted()) {
            example_fail("interrupted while waiting for the other end");
        }
        example_poll(host);
    }
    if (event.type != type) {
        char text[RDMADEV_CM_EVENT_STRLEN];
        example_fail("%s", rdmadev_cm_event_format(&event, text));
    }
    return event;
}

struct rdmadev_cm_event example_await_request(const struct example_host *host, uint16_t port,
                                              enum rdmadev_qp_type type)
{
    struct rdmadev_listener *listener;
    const struct rdmadev_listen_attr attr = {.port = port, .type = type};
    example_check(rdmadev_listen(host->worker, &attr, &listener));
    example_announce(host, port);
    const struct rdmadev_cm_event event = example_await(host, RDMADEV_CM_REQUEST);
    example_check(rdmadev_listener_destroy(listener));
    return event;
}

void example_check_posted(uint32_t count)
{
    example_check(count == 1 ? 0 : -1);
}

void example_check_wc(const struct rdmadev_wc *wc)
{
    if (wc->status != RDMADEV_WC_SUCCESS) {
        example_fail("%s: %s", rdmadev_wc_status_name(wc->status),
                     rdmadev_wc_status_advice(wc->status));
    }
}
