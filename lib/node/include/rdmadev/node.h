/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_NODE_H
#define RDMADEV_NODE_H

/**
 * @file
 * Nodes for rte_graph, whose objects are mbufs. Link with the pkg-config package rdmadev-node.
 *
 *     port ──▶ rdmadev_feed-NAME ──▶ next      what is not the device's
 *              rdmadev_rx-NAME   ──▶ next      a channel's messages
 *      ... ──▶ rdmadev_tx-NAME   ──▶ drop      what the channel will not get
 *
 * Create the nodes, then the graph, and destroy them in the other order, from one thread at a time.
 * Edges are given by name, and those nodes need exist only when the graph is created.
 *
 * A node is in one graph, which its worker's thread walks. rte_graph_create() fails if it is in
 * another already, and rdmadev_last_error() says so.
 */

#include <rdmadev/channel.h>

RDMADEV_BEGIN_DECLS

struct rdmadev_channel_node;
struct rdmadev_feed_node;

/**
 * Creates "rdmadev_feed-NAME", which gives its stream to rdmadev_worker_feed() and passes the rest
 * to @p next, in order. It runs only when it has a stream, so something else must poll the worker:
 * a channel's source node, or your loop.
 *
 * @retval -EEXIST  The name is in use.
 * @retval -ENOTSUP The device lacks RDMADEV_CAP_FEED, or its engine is on a service core.
 */
RDMADEV_API int rdmadev_feed_node_create(const char *name, struct rdmadev_worker *worker,
                                         const char *next, struct rdmadev_feed_node **node);

/**
 * The name may then be used again.
 *
 * @retval -EBUSY It is in a graph.
 */
RDMADEV_API int rdmadev_feed_node_destroy(struct rdmadev_feed_node *node);

struct rdmadev_channel_node_attr {
    /**
     * The source polls it at each walk, and leaves its events to you. NULL if your loop or another
     * of the graph's nodes polls it.
     */
    struct rdmadev_hub *hub;
    /** Where received messages go. */
    const char *next;
    /** Where the mbufs go that will not be sent, such as "pkt_drop". With NULL they are freed. */
    const char *drop;
    /** How many mbufs may wait for room in the channel: 1,024 if 0, and at most 32,768. */
    uint32_t backlog;
};

/**
 * Creates the two nodes of one channel, with no channel yet: the source "rdmadev_rx-NAME" and the
 * sink "rdmadev_tx-NAME". It is the source that sends the sink's backlog, so a graph with the sink
 * needs both.
 *
 * @retval -EEXIST The name is in use.
 */
RDMADEV_API int rdmadev_channel_node_create(const char *name,
                                            const struct rdmadev_channel_node_attr *attr,
                                            struct rdmadev_channel_node **node);

/**
 * Frees the backlog, and does nothing to the channel. The name may then be used again.
 *
 * @retval -EBUSY It is in a graph.
 */
RDMADEV_API int rdmadev_channel_node_destroy(struct rdmadev_channel_node *node);

/* The next four are for the graph's thread, between walks or from one of its nodes. */

/**
 * Gives the nodes a channel in any state, or NULL, in place of the last. Giving the same again does
 * nothing. The channel stays yours: once you destroy it, attach another, or NULL, before the next
 * walk.
 *
 * What waited for the last channel is dropped, so that no peer gets another's messages.
 */
RDMADEV_API void rdmadev_channel_node_attach(struct rdmadev_channel_node *node,
                                             struct rdmadev_channel *channel);

/** Has the sink take no more for this channel, which is closed when it has taken the backlog. */
RDMADEV_API void rdmadev_channel_node_close(struct rdmadev_channel_node *node);

/**
 * How many mbufs the sink is sure to have room for in this walk: 0 unless it has a channel that is
 * connecting or open. A source that gives no more than this is held back by a slow peer.
 */
RDMADEV_API uint16_t rdmadev_channel_node_tx_room(const struct rdmadev_channel_node *node);

/**
 * From now on the source gives at most @p count messages a walk, and never more than
 * RTE_GRAPH_BURST_SIZE. The rest wait in the channel, which holds the peer back.
 */
RDMADEV_API void rdmadev_channel_node_limit_rx(struct rdmadev_channel_node *node, uint16_t count);

/** Each mbuf that has reached the sink is in one of the tx fields. They outlast channels. */
struct rdmadev_channel_node_stats {
    uint64_t rx_messages;
    uint64_t tx_messages;           /**< Taken by a channel. */
    uint64_t tx_waiting;            /**< In the backlog now. */
    uint64_t tx_dropped_full;       /**< The backlog was full. */
    uint64_t tx_dropped_no_channel; /**< There was none, or it closed, failed or was replaced. */
    uint64_t tx_dropped_invalid;    /**< Too long for the peer, or a broken chain. */
};

/** From any thread. */
RDMADEV_API struct rdmadev_channel_node_stats
rdmadev_channel_node_get_stats(const struct rdmadev_channel_node *node);

RDMADEV_END_DECLS

#endif
