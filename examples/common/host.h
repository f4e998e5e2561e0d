/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef EXAMPLE_HOST_H
#define EXAMPLE_HOST_H

/* A device with one worker, and the ports and the pool that any DPDK program sets up for itself.
 * Every call here ends the program if it fails. */

#include "command.h"

RDMADEV_BEGIN_DECLS

struct example_host {
    struct rdmadev_device *device;
    const struct rdmadev_device_info *info;
    struct rte_mempool *pool; /**< For all ports. NULL if EAL was not started. */
    struct rdmadev_worker *worker;
};

/**
 * Opens a device, and starts its port if it has one.
 *
 * @param rx_queue 0, or RDMADEV_NO_QUEUE for a worker that will be fed.
 */
struct example_host example_open(const char *spec, uint16_t rx_queue);

/** Closes all ports too, and stops EAL. */
void example_close(const struct example_host *host);

/** Starts a further port, given by its number or name, in promiscuous mode. */
uint16_t example_start_port(const struct example_host *host, const char *name);

/** Has the worker drop this share of what it sends from now on. */
void example_inject_loss(const struct example_host *host, double fraction);

/** Prints those of the worker's counters that are not 0. */
void example_print_counters(const struct example_host *host);

/** Prints "listening on ADDRESS:PORT". */
void example_announce(const struct example_host *host, uint16_t port);

/** Polls the worker, and if that finds nothing to do, sleeps until it would or for a millisecond.
 */
void example_poll(const struct example_host *host);

/** Polls until the connection manager has an event, which must be of this type. */
struct rdmadev_cm_event example_await(const struct example_host *host,
                                      enum rdmadev_cm_event_type type);

/** Listens until one request has come. */
struct rdmadev_cm_event example_await_request(const struct example_host *host, uint16_t port,
                                              enum rdmadev_qp_type type);

/** For the result of posting one request, and for its completion. */
void example_check_posted(uint32_t count);
void example_check_wc(const struct rdmadev_wc *wc);

RDMADEV_END_DECLS

#endif
