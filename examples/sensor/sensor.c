/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A sensor that cannot wait, and a receiver that counts what it missed.
 *
 * The sensor WRITEs frame n into slot n % SLOTS of the receiver's ring, with n as the immediate
 * data. The QP is UC, so nothing is acknowledged or sent again, as suits a camera or an FPGA. A
 * frame that arrives whole completes a receive, and a gap in the numbers is a loss.
 */

#include "host.h"

#include <rte_mbuf.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: sensor [EAL options --] --device SPEC --listen|--connect ADDRESS\n"
    "\n"
    "The end that listens takes the frames of one sensor, which is the end that connects.\n"
    "\n" EXAMPLE_END_USAGE "  --count N          how many frames the sensor sends (default 1000)\n"
    "  --size BYTES       the size of each, up to 16k (default 4k)\n"
    "  --rate N           how many a second (default 1000)\n";

enum { SLOTS = 256, LARGEST_FRAME = 16 * 1024 };

/* What the sensor says as it connects. */
struct plan {
    rte_be32_t count;
    rte_be32_t size;
};

/* What the receiver answers. */
struct ring {
    rte_be64_t addr;
    rte_be32_t rkey;
};

static struct example_end end = {.server.port = 7473};
static struct example_host host;
static struct rdmadev_pd *pd;
static struct rdmadev_cq *cq;
static struct rdmadev_qp *qp;

/* In place of a measurement. It differs between the frames that share a slot. */
static uint8_t sample(uint32_t frame, uint32_t offset)
{
    return (uint8_t)(frame + frame / SLOTS + offset);
}

static bool holds_frame(const uint8_t *slot, uint32_t size, uint32_t frame)
{
    uint32_t offset = 0;
    while (offset < size && slot[offset] == sample(frame, offset)) {
        offset++;
    }
    return offset == size;
}

/* A WRITE with immediate uses up a receive, but not its buffer, so this has none. */
static void post_receive(void)
{
    example_check_posted(rdmadev_post_recv(qp, &(struct rdmadev_recv_wr){0}, 1));
}

static void count_frames(const uint8_t *slots, uint32_t size, uint32_t count)
{
    uint32_t received = 0;
    uint32_t overwritten = 0;
    uint64_t lost = 0;
    uint64_t expected = 0;

    /* When the sensor disconnects, the receives are flushed, after those that frames have used. */
    while (!example_interrupted()) {
        struct rdmadev_wc wc;
        struct rdmadev_cm_event event;
        rdmadev_cm_poll(host.worker, &event, 1);
        if (rdmadev_cq_poll(cq, &wc, 1) == 0) {
            example_poll(&host);
            continue;
        }
        if (wc.status == RDMADEV_WC_WR_FLUSH_ERR) {
            lost += count - RTE_MIN(expected, (uint64_t)count); /* No gap shows the last ones. */
            break;
        }
        example_check_wc(&wc);
        const uint32_t frame = wc.imm_data;
        lost += frame - RTE_MIN(expected, (uint64_t)frame);
        expected = frame + UINT64_C(1);
        /* Nothing holds the sensor back, so it may have come round to this slot again. */
        const bool whole = holds_frame(slots + (size_t)(frame % SLOTS) * size, size, frame);
        received += whole;
        overwritten += !whole;
        post_receive();
    }
    printf("frames: %" PRIu32 " received, %" PRIu64 " lost, %" PRIu32 " overwritten\n", received,
           lost, overwritten);
}

static void receive(void)
{
    const struct rdmadev_cm_event request =
        example_await_request(&host, end.server.port, RDMADEV_QPT_UC);
    struct plan plan;
    memcpy(&plan, request.private_data, sizeof plan);
    const uint32_t size = rte_be_to_cpu_32(plan.size);
    if (size == 0 || size > LARGEST_FRAME) {
        example_fail("the sensor's frame size of %" PRIu32 " is not from 1 to 16k", size);
    }

    static uint8_t slots[SLOTS * LARGEST_FRAME];
    struct rdmadev_mr *mr;
    example_check(rdmadev_mr_register(pd, slots, (size_t)SLOTS * size,
                                      RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE,
                                      &mr));
    const struct ring ring = {rte_cpu_to_be_64((uintptr_t)slots),
                              rte_cpu_to_be_32(rdmadev_mr_rkey(mr))};
    const struct rdmadev_cm_param param = {.private_data = &ring, .private_data_len = sizeof ring};
    example_check(rdmadev_accept(request.request, qp, &param));
    for (unsigned i = 0; i < SLOTS; i++) {
        post_receive();
    }

    count_frames(slots, size, rte_be_to_cpu_32(plan.count));
    example_check(rdmadev_mr_deregister(mr));
}

static void send_frame(struct rte_mbuf *mbuf, uint32_t frame, uint32_t size, struct ring ring)
{
    uint8_t *samples = (uint8_t *)rte_pktmbuf_append(mbuf, (uint16_t)size);
    for (uint32_t offset = 0; offset < size; offset++) {
        samples[offset] = sample(frame, offset);
    }
    const struct rdmadev_send_wr write = {.opcode = RDMADEV_WR_RDMA_WRITE_WITH_IMM,
                                          .flags = RDMADEV_SEND_SIGNALED,
                                          .mbuf = mbuf,
                                          .remote_addr = rte_be_to_cpu_64(ring.addr) +
                                                         (uint64_t)(frame % SLOTS) * size,
                                          .rkey = rte_be_to_cpu_32(ring.rkey),
                                          .imm_data = frame};
    example_check_posted(rdmadev_post_send(qp, &write, 1));
}

static void sense(uint32_t count, uint32_t size, uint32_t rate)
{
    /* A posted mbuf is freed when it has been sent, so the pool also bounds the send queue. */
    struct rte_mempool *pool;
    example_check(rdmadev_pool_create("frames", 32, 0, 0, (uint16_t)(RTE_PKTMBUF_HEADROOM + size),
                                      SOCKET_ID_ANY, &pool));
    example_check(rdmadev_pool_register(pd, pool, 0));

    const struct plan plan = {rte_cpu_to_be_32(count), rte_cpu_to_be_32(size)};
    const struct rdmadev_cm_param param = {.private_data = &plan, .private_data_len = sizeof plan};
    example_check(rdmadev_connect(qp, &end.server, &param));
    struct ring ring;
    memcpy(&ring, example_await(&host, RDMADEV_CM_ESTABLISHED).private_data, sizeof ring);

    rdmadev_worker_poll(host.worker); /* Sends the handshake's last message, which is no frame. */
    example_inject_loss(&host, end.loss);
    const double start = example_now();
    uint32_t posted = 0;
    uint32_t sent = 0;
    for (bool more = true; more || sent < posted;) {
        more = posted < count && !example_interrupted();
        struct rdmadev_wc wc;
        struct rdmadev_cm_event event;
        char text[RDMADEV_CM_EVENT_STRLEN];
        if (rdmadev_cm_poll(host.worker, &event, 1) != 0) {
            example_fail("%s", rdmadev_cm_event_format(&event, text));
        } else if (rdmadev_cq_poll(cq, &wc, 1) != 0) {
            example_check_wc(&wc);
            sent++;
        } else if (more && posted <= (example_now() - start) * rate && !rte_mempool_empty(pool)) {
            send_frame(rte_pktmbuf_alloc(pool), posted++, size, ring);
        } else {
            example_poll(&host);
        }
    }
    example_inject_loss(&host, 0);
    printf("frames: %" PRIu32 " sent\n", sent);

    example_check(rdmadev_disconnect(qp));
    example_await(&host, RDMADEV_CM_DISCONNECTED);
    example_check(rdmadev_pool_unregister(pd, pool));
    example_check(rdmadev_pool_free(pool));
}

int main(int argc, char **argv)
{
    uint32_t count = 1000;
    uint32_t size = 4096;
    uint32_t rate = 1000;
    const struct example_option options[] = {
        {"--count", .number = &count, .most = UINT32_MAX},
        {"--size", .number = &size, .least = 1, .most = LARGEST_FRAME},
        {"--rate", .number = &rate, .least = 1, .most = UINT32_MAX},
        {NULL},
    };
    example_parse_end(argc, argv, usage, options, &end);
    example_start_eal();
    host = example_open(end.device, 0);

    example_check(rdmadev_pd_create(host.device, &pd));
    example_check(rdmadev_cq_create(host.worker, SLOTS, &cq));
    const struct rdmadev_qp_init_attr attr = {
        .pd = pd, .send_cq = cq, .recv_cq = cq, .cap.max_recv_wr = SLOTS, .type = RDMADEV_QPT_UC};
    example_check(rdmadev_qp_create(host.worker, &attr, &qp));

    if (end.listens) {
        receive();
    } else {
        sense(count, size, rate);
    }

    example_print_counters(&host);
    example_check(rdmadev_qp_destroy(qp));
    example_check(rdmadev_cq_destroy(cq));
    example_check(rdmadev_pd_destroy(pd));
    example_close(&host);
    return EXIT_SUCCESS;
}
