/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sends one mbuf from one QP to another, as RoCEv2, across a port that loops back.
 * It needs no root, hugepages or NIC:
 *
 *     cc hello.c $(pkg-config --cflags --libs rdmadev) -o hello && ./hello
 *
 * Given a device string, it runs on that instead: ./hello shm, or ./hello verbs,name=mlx5_0
 */

#include <rdmadev.h>

#include <rte_ethdev.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition, cause)                                                                  \
    ((condition) ? (void)0 : rte_exit(EXIT_FAILURE, "%s: %s\n", #condition, cause))
#define DPDK(call) REQUIRE((rte_errno = -(call)) == 0, rte_strerror(rte_errno))
#define RDMA(call) REQUIRE((call) == 0, rdmadev_last_error())

int main(int argc, char **argv)
{
    /* EAL, the pool and the port are the application's, as in any DPDK program. */
    char *eal[] = {"hello",
                   "--no-pci",
                   "--no-huge",
                   "--no-shconf",
                   "--no-telemetry",
                   "--vdev=net_ring0",
                   "--log-level=lib.eal:warning"};
    REQUIRE(rte_eal_init(RTE_DIM(eal), eal) >= 0, rte_strerror(rte_errno));
    struct rte_mempool *pool =
        rte_pktmbuf_pool_create("mbufs", 511, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY);
    REQUIRE(pool != NULL, rte_strerror(rte_errno));
    struct rdmadev_device *device;
    const char *spec = argc > 1 ? argv[1] : "roce,port=0,ip=192.0.2.1/24,loopback=port";
    RDMA(rdmadev_open(spec, &device));
    const struct rdmadev_device_info *info = rdmadev_device_get_info(device);
    const bool has_port = info->port_id >= 0;
    if (has_port) {
        DPDK(rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){0}));
        DPDK(rte_eth_rx_queue_setup(0, 0, 512, SOCKET_ID_ANY, NULL, pool));
        DPDK(rte_eth_tx_queue_setup(0, 0, 512, SOCKET_ID_ANY, NULL));
        DPDK(rte_eth_dev_start(0));
    }

    /* This lcore's worker, and a domain in which the mbufs can be posted. A NIC pins them. */
    struct rdmadev_worker *worker;
    struct rdmadev_pd *pd;
    struct rdmadev_cq *cq;
    const struct rdmadev_worker_attr worker_attr = {.packet_pool = pool,
                                                    .socket_id = SOCKET_ID_ANY};
    RDMA(rdmadev_worker_create(device, &worker_attr, &worker));
    RDMA(rdmadev_pd_create(device, &pd));
    RDMA(rdmadev_pool_register(pd, pool, RDMADEV_ACCESS_LOCAL_WRITE));
    RDMA(rdmadev_cq_create(worker, 16, &cq));

    /* Two QPs, connected by address and port as those of two hosts would be. */
    const struct rdmadev_qp_init_attr qp_attr = {.pd = pd, .send_cq = cq, .recv_cq = cq};
    struct rdmadev_qp *qp[2];
    struct rdmadev_listener *listener;
    RDMA(rdmadev_qp_create(worker, &qp_attr, &qp[0]));
    RDMA(rdmadev_qp_create(worker, &qp_attr, &qp[1]));
    RDMA(rdmadev_listen(worker, &(struct rdmadev_listen_attr){0}, &listener));
    const struct rdmadev_address address = {info->gid, rdmadev_listener_port(listener)};
    RDMA(rdmadev_connect(qp[0], &address, NULL));

    /* Nothing moves unless the worker is polled. An attempt that gets no answer ends as FAILED. */
    for (int established = 0; established < 2;) {
        struct rdmadev_cm_event event;
        char text[RDMADEV_CM_EVENT_STRLEN];
        rdmadev_worker_poll(worker);
        if (rdmadev_cm_poll(worker, &event, 1) == 0) {
            continue;
        }
        if (event.type == RDMADEV_CM_REQUEST) {
            RDMA(rdmadev_accept(event.request, qp[1], NULL));
        } else {
            REQUIRE(event.type == RDMADEV_CM_ESTABLISHED, rdmadev_cm_event_format(&event, text));
            established++;
        }
    }

    /* A posted mbuf is the library's: the sent one is freed, and the received one comes back. */
    static const char greeting[] = "Hello over RDMA";
    struct rte_mbuf *mbufs[2];
    DPDK(rte_pktmbuf_alloc_bulk(pool, mbufs, 2));
    memcpy(rte_pktmbuf_append(mbufs[0], sizeof greeting), greeting, sizeof greeting);
    const struct rdmadev_send_wr send = {
        .opcode = RDMADEV_WR_SEND, .flags = RDMADEV_SEND_SIGNALED, .mbuf = mbufs[0]};
    const struct rdmadev_recv_wr recv = {.mbuf = mbufs[1]};
    REQUIRE(rdmadev_post_recv(qp[1], &recv, 1) == 1, rdmadev_last_error());
    REQUIRE(rdmadev_post_send(qp[0], &send, 1) == 1, rdmadev_last_error());

    /* A send that gets no answer completes as failed. */
    for (int completed = 0; completed < 2;) {
        struct rdmadev_wc wc;
        rdmadev_worker_poll(worker);
        if (rdmadev_cq_poll(cq, &wc, 1) == 0) {
            continue;
        }
        REQUIRE(wc.status == RDMADEV_WC_SUCCESS, rdmadev_wc_status_advice(wc.status));
        if (wc.opcode == RDMADEV_WC_RECV) {
            printf("received %u bytes: %.*s\n", wc.byte_len, (int)rte_pktmbuf_data_len(wc.mbuf),
                   rte_pktmbuf_mtod(wc.mbuf, const char *));
            rte_pktmbuf_free(wc.mbuf);
        }
        completed++;
    }

    RDMA(rdmadev_listener_destroy(listener));
    RDMA(rdmadev_qp_destroy(qp[0]));
    RDMA(rdmadev_qp_destroy(qp[1]));
    RDMA(rdmadev_cq_destroy(cq));
    RDMA(rdmadev_pool_unregister(pd, pool));
    RDMA(rdmadev_pd_destroy(pd));
    RDMA(rdmadev_worker_destroy(worker));
    RDMA(rdmadev_close(device));
    if (has_port) {
        DPDK(rte_eth_dev_stop(0));
    }
    rte_mempool_free(pool);
    DPDK(rte_eal_cleanup());
    return EXIT_SUCCESS;
}
