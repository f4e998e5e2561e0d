/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * ../tunnel as a graph, of DPDK's own nodes and ours. Either program can be the other's peer.
 *
 *     ethdev_rx-LAN-0    ──▶ rdmadev_tx-tunnel   ──▶ pkt_drop, if the backlog is full
 *     rdmadev_rx-tunnel  ──▶ ethdev_tx-LAN
 *     ethdev_rx-UPLINK-0 ──▶ rdmadev_feed-tunnel ──▶ ethdev_tx-OTHER, or else pkt_drop
 *     ethdev_rx-OTHER-0  ──▶ ethdev_tx-UPLINK
 */

#include "site.h"

#include <rdmadev/node.h>

#include <rte_errno.h>
#include <rte_graph_worker.h>
#include <rte_node_eth_api.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct name {
    char text[RTE_NODE_NAMESIZE];
};

static struct name output_of(uint16_t port)
{
    struct name name = {"pkt_drop"};
    if (port != SITE_NO_PORT) {
        snprintf(name.text, sizeof name.text, "ethdev_tx-%u", port);
    }
    return name;
}

/* Creates DPDK's nodes for a port, and sends all that it receives to @p next. */
static void add_port(uint16_t port, const char *next)
{
    if (port == SITE_NO_PORT) {
        return;
    }
    struct rte_node_ethdev_config config = {
        .port_id = port, .num_rx_queues = 1, .num_tx_queues = 1};
    if (rte_node_eth_config(&config, 1, 1) != 0) {
        example_fail("cannot create the nodes of port %u", port);
    }
    struct name input;
    snprintf(input.text, sizeof input.text, "ethdev_rx-%u-0", port);
    const rte_node_t id = rte_node_from_name(input.text);
    for (rte_edge_t edge = 0; edge < rte_node_edge_count(id); edge++) {
        rte_node_edge_update(id, edge, &next, 1);
    }
}

/* A walk does not say whether it did anything, but each node counts its objects. */
static uint64_t objects_so_far(struct rte_graph *graph)
{
    uint64_t total = 0;
    rte_node_t count;
    rte_graph_off_t offset;
    struct rte_node *node;
    rte_graph_foreach_node(count, offset, graph, node)
    {
        total += node->total_objs;
    }
    return total;
}

static void forward(struct site *site, struct rte_graph *graph, struct rdmadev_channel_node *tunnel)
{
    while (site_tend(site)) {
        rdmadev_channel_node_attach(tunnel, site->channel);
        if (example_interrupted()) {
            rdmadev_channel_node_close(tunnel);
        }
        const uint64_t before = objects_so_far(graph);
        rte_graph_walk(graph);
        if (objects_so_far(graph) == before) {
            rdmadev_hub_wait(site->hub, 1); /* A loop with a CPU of its own would leave this out. */
        }
    }
}

static void print_counts(const struct rdmadev_channel_node *tunnel)
{
    const struct rdmadev_channel_node_stats stats = rdmadev_channel_node_get_stats(tunnel);
    printf("frames: %" PRIu64 " into the channel, %" PRIu64 " out of it, %" PRIu64
           " found the backlog full, %" PRIu64 " no channel, %" PRIu64 " were too long\n",
           stats.tx_messages, stats.rx_messages, stats.tx_dropped_full, stats.tx_dropped_no_channel,
           stats.tx_dropped_invalid);

    const char *all = "*";
    struct rte_graph_cluster_stats *table = rte_graph_cluster_stats_create(&(
        struct rte_graph_cluster_stats_param){
        .socket_id = SOCKET_ID_ANY, .f = stdout, .nb_graph_patterns = 1, .graph_patterns = &all});
    if (table != NULL) {
        rte_graph_cluster_stats_get(table, false);
        rte_graph_cluster_stats_destroy(table);
    }
}

int main(int argc, char **argv)
{
    struct site site;
    site_open(&site, argc, argv);

    const struct name to_lan = output_of(site.lan);
    const struct rdmadev_channel_node_attr attr = {
        .hub = site.hub, .next = to_lan.text, .drop = "pkt_drop"};
    struct rdmadev_channel_node *tunnel;
    example_check(rdmadev_channel_node_create("tunnel", &attr, &tunnel));
    add_port(site.lan, "rdmadev_tx-tunnel");

    struct rdmadev_feed_node *feed = NULL;
    if (site.uplink != SITE_NO_PORT) {
        example_check(rdmadev_feed_node_create("tunnel", site.host.worker,
                                               output_of(site.other).text, &feed));
        add_port(site.uplink, "rdmadev_feed-tunnel");
        add_port(site.other, output_of(site.uplink).text);
    }

    /* The sources bring in every node that their edges reach. */
    const char *sources[] = {"ethdev_rx-*", "rdmadev_rx-tunnel"};
    struct rte_graph_param param = {
        .socket_id = SOCKET_ID_ANY, .nb_node_patterns = 2, .node_patterns = sources};
    const rte_graph_t id = rte_graph_create("tunnel", &param);
    if (id == RTE_GRAPH_ID_INVALID) {
        example_fail("cannot create the graph: %s", rte_strerror(rte_errno));
    }

    forward(&site, rte_graph_lookup("tunnel"), tunnel);

    print_counts(tunnel);
    rte_graph_destroy(id);
    example_check(rdmadev_feed_node_destroy(feed));
    example_check(rdmadev_channel_node_destroy(tunnel));
    site_close(&site);
    return EXIT_SUCCESS;
}
