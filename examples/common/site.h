/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef EXAMPLE_SITE_H
#define EXAMPLE_SITE_H

/*
 * One end of a tunnel, but for the forwarding, which is all that `tunnel` and `graph` differ in.
 *
 *     lan ◀──▶ channel ◀──┐
 *                         ├──▶ uplink: the RDMA device's port
 *     other ◀─────────────┘
 */

#include "host.h"

#define SITE_NO_PORT UINT16_MAX

struct site {
    struct example_end end;
    struct example_host host;
    uint16_t lan;
    /** SITE_NO_PORT on an RDMA NIC or shm. The program reads it, and feeds the worker. */
    uint16_t uplink;
    uint16_t other; /**< For the uplink's ordinary traffic, or SITE_NO_PORT. */
    struct rdmadev_hub *hub;
    struct rdmadev_channel *channel; /**< NULL between connections. */
    bool connected;
    double next_attempt;
};

/** Reads the command line, starts the ports and creates the hub. */
void site_open(struct site *site, int argc, char **argv);

/**
 * Call it at each turn. It gets a channel when there is none, and reports and destroys one that has
 * ended, never both in one call.
 *
 * @return False once the program was interrupted and has no channel.
 */
bool site_tend(struct site *site);

/** Prints the worker's counters, and closes everything. */
void site_close(struct site *site);

#endif
