/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A table that a client READs while its server goes on changing it, and never hears of the reads.
 *
 *     index: an address for each key ──▶ record: value, checksum
 *
 * Each lies in an mbuf of a pool from rdmadev_pool_create(), so one remote key covers all their
 * data and none of their headers. No lock can hold off a READ, and it may fetch bytes in any order.
 * So the client knows a torn record by its checksum, and reads it again.
 *
 * On shm the pool is a shared one, which the client's device maps. A READ is then a copy that the
 * client makes by itself, even while the server sleeps.
 */

#include "host.h"

#include <rte_hash_crc.h>
#include <rte_mbuf.h>
#include <rte_random.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "usage: kvstore [EAL options --] --device SPEC --listen|--connect ADDRESS\n"
    "\n"
    "The end that listens has a table, and serves one client.\n"
    "\n" EXAMPLE_END_USAGE
    "  --count N          how many values the client gets, at random keys (default 1000)\n"
    "  --verbose          print each\n";

enum { KEYS = 16, WORDS = 8 };

struct record {
    rte_be32_t value[WORDS];
    rte_be32_t checksum;
};

struct index {
    rte_be64_t record[KEYS];
};

/* What the server says as it accepts. */
struct welcome {
    rte_be64_t index;
    rte_be32_t rkey;
};

static struct example_end end = {.server.port = 7472};
static struct example_host host;
static struct rdmadev_pd *pd;
static struct rdmadev_cq *cq;
static struct rdmadev_qp *qp;
static struct rdmadev_conn_param conn;

static rte_be32_t checksum_of(const struct record *record)
{
    return rte_cpu_to_be_32(rte_hash_crc(record->value, sizeof record->value, UINT32_MAX));
}

static rte_be64_t address_of(const struct rte_mbuf *mbuf)
{
    return rte_cpu_to_be_64(rte_pktmbuf_mtod(mbuf, uintptr_t));
}

/* Goes round the table, and sets every word of a value to the number of the update. It writes one
 * word at a call, as if the value were trickling in, so that some record is always torn. */
static void update(struct rte_mbuf **records)
{
    static uint32_t number = 1;
    static unsigned word;

    struct record *record = rte_pktmbuf_mtod(records[number % KEYS], struct record *);
    if (word == WORDS) {
        record->checksum = checksum_of(record);
        number++;
        record = rte_pktmbuf_mtod(records[number % KEYS], struct record *);
        word = 0;
    }
    record->value[word++] = rte_cpu_to_be_32(number);
}

static void serve(void)
{
    struct rte_mempool *table;
    const bool maps = (host.info->capabilities & RDMADEV_CAP_MAPPED_MEMORY) != 0;
    example_check((maps ? rdmadev_pool_create_shared : rdmadev_pool_create)(
        "table", KEYS + 1, 0, 0, RTE_PKTMBUF_HEADROOM + sizeof(struct index), SOCKET_ID_ANY,
        &table));
    example_check(rdmadev_pool_register(pd, table, RDMADEV_ACCESS_REMOTE_READ));

    struct rte_mbuf *mbufs[KEYS + 1]; /* The records, and then the index. */
    RTE_VERIFY(rte_pktmbuf_alloc_bulk(table, mbufs, KEYS + 1) == 0);
    struct index *index = (struct index *)rte_pktmbuf_append(mbufs[KEYS], sizeof *index);
    for (unsigned key = 0; key < KEYS; key++) {
        struct record *record = (struct record *)rte_pktmbuf_append(mbufs[key], sizeof *record);
        *record = (struct record){0};
        record->checksum = checksum_of(record);
        index->record[key] = address_of(mbufs[key]);
    }
    update(mbufs);

    const struct welcome welcome = {
        address_of(mbufs[KEYS]),
        rte_cpu_to_be_32(rdmadev_mr_rkey(rdmadev_mbuf_mr(pd, mbufs[KEYS])))};
    const struct rdmadev_cm_param param = {
        .private_data = &welcome, .private_data_len = sizeof welcome, .conn = &conn};
    const struct rdmadev_cm_event client =
        example_await_request(&host, end.server.port, RDMADEV_QPT_RC);
    example_check(rdmadev_accept(client.request, qp, &param));
    example_await(&host, RDMADEV_CM_ESTABLISHED);

    struct rdmadev_cm_event disconnected;
    while (rdmadev_cm_poll(host.worker, &disconnected, 1) == 0 && !example_interrupted()) {
        update(mbufs);
        example_poll(&host);
    }

    example_check(rdmadev_pool_unregister(pd, table));
    rte_pktmbuf_free_bulk(mbufs, KEYS + 1);
    example_check(rdmadev_pool_free(table));
}

/* READs, and waits until the bytes are here. */
static void fetch(const struct rdmadev_sge *into, rte_be64_t from, rte_be32_t rkey)
{
    const struct rdmadev_send_wr read = {.opcode = RDMADEV_WR_RDMA_READ,
                                         .flags = RDMADEV_SEND_SIGNALED,
                                         .num_sge = 1,
                                         .sg_list = into,
                                         .remote_addr = rte_be_to_cpu_64(from),
                                         .rkey = rte_be_to_cpu_32(rkey)};
    example_check_posted(rdmadev_post_send(qp, &read, 1));
    struct rdmadev_wc wc;
    while (rdmadev_cq_poll(cq, &wc, 1) == 0) {
        example_poll(&host);
    }
    example_check_wc(&wc);
}

static void print_value(unsigned key, const struct record *record)
{
    printf("key %u:", key);
    for (unsigned word = 0; word < WORDS; word++) {
        printf(" %" PRIu32, rte_be_to_cpu_32(record->value[word]));
    }
    printf("\n");
}

static void ask(uint32_t count, bool verbose)
{
    static struct {
        struct index index;
        struct record record;
    } copy;
    struct rdmadev_mr *mr;
    example_check(rdmadev_mr_register(pd, &copy, sizeof copy, RDMADEV_ACCESS_LOCAL_WRITE, &mr));
    const uint32_t lkey = rdmadev_mr_lkey(mr);
    const struct rdmadev_sge index = {(uintptr_t)&copy.index, sizeof copy.index, lkey};
    const struct rdmadev_sge record = {(uintptr_t)&copy.record, sizeof copy.record, lkey};

    example_check(rdmadev_connect(qp, &end.server, &(struct rdmadev_cm_param){.conn = &conn}));
    struct welcome welcome;
    memcpy(&welcome, example_await(&host, RDMADEV_CM_ESTABLISHED).private_data, sizeof welcome);
    fetch(&index, welcome.index, welcome.rkey);

    uint32_t values = 0;
    uint64_t torn = 0;
    for (unsigned key = 0; values < count && !example_interrupted();) {
        fetch(&record, copy.index.record[key], welcome.rkey);
        if (copy.record.checksum != checksum_of(&copy.record)) {
            torn++;
            continue;
        }
        if (verbose) {
            print_value(key, &copy.record);
        }
        values++;
        key = (unsigned)rte_rand_max(KEYS);
    }
    printf("got %" PRIu32 " values, and read %" PRIu64 " torn ones again\n", values, torn);

    example_check(rdmadev_disconnect(qp));
    example_await(&host, RDMADEV_CM_DISCONNECTED);
    example_check(rdmadev_mr_deregister(mr));
}

int main(int argc, char **argv)
{
    uint32_t count = 1000;
    bool verbose = false;
    const struct example_option options[] = {
        {"--count", .number = &count, .most = UINT32_MAX}, {"--verbose", .flag = &verbose}, {NULL}};
    example_parse_end(argc, argv, usage, options, &end);
    example_start_eal();
    host = example_open(end.device, 0);
    example_inject_loss(&host, end.loss);

    conn = rdmadev_conn_param_default();
    conn.access = end.listens ? RDMADEV_ACCESS_REMOTE_READ : 0;
    conn.timeout = 16; /* With its retries, about two seconds. */
    example_check(rdmadev_pd_create(host.device, &pd));
    example_check(rdmadev_cq_create(host.worker, 16, &cq));
    const struct rdmadev_qp_init_attr attr = {.pd = pd, .send_cq = cq, .recv_cq = cq};
    example_check(rdmadev_qp_create(host.worker, &attr, &qp));

    if (end.listens) {
        serve();
    } else {
        ask(count, verbose);
    }

    example_print_counters(&host);
    example_check(rdmadev_qp_destroy(qp));
    example_check(rdmadev_cq_destroy(cq));
    example_check(rdmadev_pd_destroy(pd));
    example_close(&host);
    return EXIT_SUCCESS;
}
