/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A forwarding loop with a channel in it. Frames of one port come out of a port at the other end,
 * all of them and in order, whatever the network between loses. The RDMA device shares its port
 * with ordinary traffic. ../common/site.c has the set-up, and doc/examples.md the commands.
 */

#include "site.h"

#include <rte_ethdev.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BURST = 32 };

static struct site site;
static struct {
    uint64_t into_channel;
    uint64_t out_of_channel;
    uint64_t ordinary; /* Those from the uplink that were not for the device. */
    uint64_t dropped;
} counts;

static uint16_t receive(uint16_t port, struct rte_mbuf **frames)
{
    return port != SITE_NO_PORT ? rte_eth_rx_burst(port, 0, frames, BURST) : 0;
}

static void drop(struct rte_mbuf **frames, uint16_t count)
{
    rte_pktmbuf_free_bulk(frames, count);
    counts.dropped += count;
}

static void transmit(uint16_t port, struct rte_mbuf **frames, uint16_t count)
{
    const uint16_t sent = port != SITE_NO_PORT ? rte_eth_tx_burst(port, 0, frames, count) : 0;
    drop(frames + sent, count - sent);
}

/* Each of the next three returns how many frames it moved. */

/* While the channel is full the port is not read, so its own queue takes up the slack. */
static unsigned lan_to_channel(void)
{
    static struct rte_mbuf *frames[BURST];
    static uint16_t waiting;

    if (waiting == 0 && !example_interrupted()) {
        waiting = receive(site.lan, frames);
    }
    uint16_t gone = 0;
    if (site.channel != NULL) {
        gone = rdmadev_channel_tx_burst(site.channel, frames, waiting);
        counts.into_channel += gone;
    }
    if (gone < waiting && (site.channel == NULL || rte_errno != ENOSPC)) {
        drop(frames + gone++, 1); /* There is nobody to send it to, or it is too long. */
    }
    waiting -= gone;
    memmove(frames, frames + gone, waiting * sizeof(struct rte_mbuf *));

    if (waiting == 0 && example_interrupted() && site.channel != NULL) {
        rdmadev_channel_close(site.channel);
    }
    return gone;
}

static unsigned channel_to_lan(void)
{
    struct rte_mbuf *frames[BURST];
    const uint16_t count =
        site.channel != NULL ? rdmadev_channel_rx_burst(site.channel, frames, BURST) : 0;
    counts.out_of_channel += count;
    transmit(site.lan, frames, count);
    return count;
}

/* The worker takes its own packets out of the burst, and sends on the same TX queue as we do. */
static unsigned share_uplink(void)
{
    struct rte_mbuf *frames[BURST];
    const uint16_t arrived = receive(site.uplink, frames);
    if (arrived != 0) {
        const uint16_t ordinary = rdmadev_worker_feed(site.host.worker, frames, arrived);
        counts.ordinary += ordinary;
        transmit(site.other, frames, ordinary);
    }
    const uint16_t leaving = receive(site.other, frames);
    transmit(site.uplink, frames, leaving);
    return arrived + leaving;
}

int main(int argc, char **argv)
{
    site_open(&site, argc, argv);
    while (site_tend(&site)) {
        unsigned moved = share_uplink();
        rdmadev_hub_poll(site.hub, NULL, 0);
        moved += channel_to_lan();
        moved += lan_to_channel();
        if (moved == 0) {
            rdmadev_hub_wait(site.hub, 1); /* A loop with a CPU of its own would leave this out. */
        }
    }
    printf("frames: %" PRIu64 " into the channel, %" PRIu64 " out of it, %" PRIu64
           " ordinary, %" PRIu64 " dropped\n",
           counts.into_channel, counts.out_of_channel, counts.ordinary, counts.dropped);
    site_close(&site);
    return EXIT_SUCCESS;
}
