/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_CHANNEL_H
#define RDMADEV_CHANNEL_H

/**
 * @file
 * Channels: mbufs in at one end and out at the other, reliably and in order, over any driver.
 *
 * A message is the data of one mbuf or chain, and may be empty. Nothing else of the mbuf travels.
 * A hub holds what the channels of one worker share, and is used by that worker's thread.
 *
 *     client                                  server
 *     rdmadev_hub_create()                    rdmadev_hub_create(), rdmadev_hub_listen()
 *     rdmadev_channel_connect()  ───────────▶ rdmadev_channel_accept()
 *         loop: rdmadev_hub_poll(), rdmadev_channel_tx_burst(), rdmadev_channel_rx_burst()
 *     rdmadev_channel_close()    ───────────▶
 *         loop until CLOSED or FAILED, and then rdmadev_channel_destroy()
 */

#include <rdmadev/cm.h>

RDMADEV_BEGIN_DECLS

struct rdmadev_channel;
struct rdmadev_hub;

/** A field left at 0 gets the default shown. */
struct rdmadev_hub_attr {
    /**
     * Where received messages come from. It must outlive the hub, which registers it. Mbufs of any
     * pool may be sent.
     */
    struct rte_mempool *pool;
    /** The longest message that peers may send: 1 MiB, and at most what half of the pool holds. */
    uint32_t max_message_size;
    /** Further clients are refused, and connecting fails: 1,024. */
    uint32_t max_channels;
    /**
     * The most bytes that may be on their way to a channel or wait there: 512 KiB, and from 32 KiB
     * to 64 MiB. A channel starts with the least, and grows as its sender runs short.
     */
    uint32_t window;
    /**
     * A peer that answers nothing for this long, or up to twice that, is dead: 4,000, and at most
     * 3,600,000. An idle one is asked as often. On a NIC, a lost packet that no other follows costs
     * an eighth of it. Connecting may take as long, or 5 s.
     */
    uint32_t timeout_ms;
    /**
     * The pool's segments of this length or more are sent as they lie, and all else is copied: 512,
     * which is the least. On roce and shm copying is faster, so there it is 65,536.
     */
    uint32_t copy_below;
    bool lazy_acks;        /**< As in rdmadev_conn_param. */
    uint8_t traffic_class; /**< As in rdmadev_path. */
    uint8_t priority;
    /**
     * The hub takes the worker's connection manager events. It gives this function those of your
     * own QPs, listeners and lookups, from rdmadev_hub_poll(). Without one, it rejects or drops
     * them.
     */
    void (*on_cm_event)(const struct rdmadev_cm_event *event, void *context);
    void *context;
};

/** A worker can have one hub. */
RDMADEV_API int rdmadev_hub_create(struct rdmadev_worker *worker,
                                   const struct rdmadev_hub_attr *attr, struct rdmadev_hub **hub);

/** Clients that were not accepted are cut off. */
RDMADEV_API int rdmadev_hub_destroy(struct rdmadev_hub *hub);

/**
 * Takes clients on a port, until the hub is destroyed. A hub listens on one.
 *
 * @return The port, which for 0 is a free one.
 */
RDMADEV_API int rdmadev_hub_listen(struct rdmadev_hub *hub, uint16_t port);

RDMADEV_ENUM(rdmadev_channel_news) {
    /** Messages have come, or the last rx_burst left some. */
    RDMADEV_CHANNEL_READABLE = 1U << 0U,
    /** It has opened, or after a short tx_burst it has room again or is closing. */
    RDMADEV_CHANNEL_WRITABLE = 1U << 1U,
    /** It is CLOSED or FAILED. This comes once, and last. */
    RDMADEV_CHANNEL_ENDED = 1U << 2U,
};

struct rdmadev_channel_event {
    struct rdmadev_channel *channel;
    void *context;
    uint32_t news; /**< Those of rdmadev_channel_news. */
};

/**
 * Polls the worker, and does what its channels need. Nothing is sent or received unless this is
 * called. An idle channel costs it nothing.
 *
 * It gives up to @p count channels that have news, each once, and returns how many. The rest keep
 * theirs for the next call. With few channels, pass NULL and 0, and just try each.
 */
RDMADEV_API uint32_t rdmadev_hub_poll(struct rdmadev_hub *hub, struct rdmadev_channel_event *events,
                                      uint32_t count);

/**
 * As rdmadev_worker_wait(), and it also wakes for what the hub has to do. Call it when polling and
 * accepting have given nothing.
 */
RDMADEV_API int rdmadev_hub_wait(struct rdmadev_hub *hub, int timeout_ms);

/**
 * Starts to connect to a hub at "192.0.2.1:7471" or "[2001:db8::1]:7471". The channel is
 * CONNECTING, and then OPEN or FAILED.
 */
RDMADEV_API int rdmadev_channel_connect(struct rdmadev_hub *hub, const char *address,
                                        struct rdmadev_channel **channel);

/** Gives the next client's channel, which is now yours to destroy, or NULL at the cost of a load.
 */
RDMADEV_API struct rdmadev_channel *rdmadev_channel_accept(struct rdmadev_hub *hub);

/**
 * As rte_eth_tx_burst(): takes mbufs in order, frees them in time, and leaves you the rest. Those
 * taken between two polls share packets, and leave at the next as far as the peer has room.
 *
 * @return How many it took. If that is not all, rte_errno says why: ENOSPC if the channel is not
 * yet open or the peer has no room, so poll and try again; EMSGSIZE if the next is too long for the
 * peer; EINVAL if its segments do not add up to its pkt_len; EPIPE if the channel is closing or has
 * ended.
 */
RDMADEV_API uint16_t rdmadev_channel_tx_burst(struct rdmadev_channel *channel,
                                              struct rte_mbuf **mbufs, uint16_t count);

/**
 * As rte_eth_rx_burst(): gives up to @p count messages, as fresh mbufs of the hub's pool with the
 * usual headroom, chained if one is too short. What is not taken, or finds the pool empty, waits,
 * and in the end so does the sender.
 */
RDMADEV_API uint16_t rdmadev_channel_rx_burst(struct rdmadev_channel *channel,
                                              struct rte_mbuf **mbufs, uint16_t count);

/**
 * Ends the channel in both directions, and delivers all that either end has taken by the time that
 * it hears of this. Keep polling and reading until the channel has ended. A second call does
 * nothing.
 */
RDMADEV_API void rdmadev_channel_close(struct rdmadev_channel *channel);

/** Works in any state. Before the channel has ended it drops what is on its way, and fails the
 * peer's. */
RDMADEV_API int rdmadev_channel_destroy(struct rdmadev_channel *channel);

RDMADEV_ENUM(rdmadev_channel_state) {
    RDMADEV_CHANNEL_CONNECTING = 0,
    RDMADEV_CHANNEL_OPEN = 1,
    /** It takes no more. It stays so, even after a failure, until all that came has been read. */
    RDMADEV_CHANNEL_CLOSING = 2,
    RDMADEV_CHANNEL_CLOSED = 3, /**< Every message arrived, in both directions. */
    RDMADEV_CHANNEL_FAILED = 4,
};

RDMADEV_API enum rdmadev_channel_state
rdmadev_channel_get_state(const struct rdmadev_channel *channel);

/** Such as "OPEN". */
RDMADEV_API const char *rdmadev_channel_state_name(enum rdmadev_channel_state state);

struct rdmadev_channel_info {
    uint64_t id; /**< Above 0. No other channel of the process ever has it. */
    struct rdmadev_address peer;
    uint32_t max_message_size; /**< The peer's, once the channel has opened. */
    uint64_t tx_accepted;      /**< Messages that tx_burst took. */
    /**
     * The first so many of them are known to have reached the peer's memory. After a failure,
     * later ones may have too.
     */
    uint64_t tx_delivered;
    uint64_t rx_messages; /**< Those that rx_burst gave. */
    uint64_t rx_nombuf;   /**< How often rx_burst found the pool empty. */
    /** Why it failed, or NULL. It lives as long as the channel. */
    const char *error;
    /** For its counters and its dump. NULL once the connection is over. */
    struct rdmadev_qp *qp;
};

RDMADEV_API struct rdmadev_channel_info
rdmadev_channel_get_info(const struct rdmadev_channel *channel);

/** Anything, which comes back in its events. */
RDMADEV_API void rdmadev_channel_set_context(struct rdmadev_channel *channel, void *context);

RDMADEV_END_DECLS

#endif
