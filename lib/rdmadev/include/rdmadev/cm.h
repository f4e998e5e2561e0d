/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_CM_H
#define RDMADEV_CM_H

/**
 * @file
 * The connection manager: connecting by address and port, as librdmacm does.
 *
 *     client                            server
 *                                       rdmadev_listen()
 *     rdmadev_connect(qp)  ───────────▶ REQUEST
 *     ESTABLISHED          ◀─────────── rdmadev_accept(request, qp)
 *                          ───────────▶ ESTABLISHED
 *     rdmadev_disconnect(qp) ─────────▶ DISCONNECTED
 *     DISCONNECTED         ◀───────────
 *
 * No call blocks. Keep calling rdmadev_worker_poll() and rdmadev_cm_poll(), which gives the events
 * in capitals. An attempt ends in ESTABLISHED (or REPLIED) or FAILED, and a connection in
 * DISCONNECTED, unless its QP is reset or destroyed first, which takes its events away.
 *
 * Nothing watches an idle connection. To find out whether a silent peer is still there, post a
 * WRITE of no bytes.
 */

#include <rdmadev/qp.h>

RDMADEV_BEGIN_DECLS

struct rdmadev_address {
    struct rdmadev_gid gid;
    uint16_t port; /**< In host order. */
};

/** Room for any address as text, with its terminator. */
#define RDMADEV_ADDRESS_STRLEN (RDMADEV_GID_STRLEN + 8)

/** Reads "192.0.2.1:7471" or "[2001:db8::1]:7471". An address alone gets @p default_port. */
RDMADEV_API int rdmadev_address_parse(const char *text, uint16_t default_port,
                                      struct rdmadev_address *address);

/** Returns @p text. */
RDMADEV_API const char *rdmadev_address_format(const struct rdmadev_address *address,
                                               char text[RDMADEV_ADDRESS_STRLEN]);

/** How much private data each message can carry. */
#define RDMADEV_MAX_CONNECT_DATA 56
#define RDMADEV_MAX_ACCEPT_DATA 196
#define RDMADEV_MAX_REJECT_DATA 148
#define RDMADEV_MAX_LOOKUP_DATA 180
#define RDMADEV_MAX_LOOKUP_ANSWER_DATA 136 /**< To accept or to reject a lookup. */

/** What an end tells its peer of its QP. Fields mean what they do in that QP's rdmadev_qp_attr. */
struct rdmadev_cm_terms {
    struct rdmadev_path path; /**< Only in an event: the way to the peer. */
    uint32_t mtu;             /**< The client's counts. */
    uint32_t rq_psn;
    uint8_t max_rd_atomic;
    uint8_t max_dest_rd_atomic;
    uint8_t timeout;   /**< Only from a client. */
    uint8_t retry_cnt; /**< Only from a client. */
    uint8_t rnr_retry;
    bool has_srq; /**< Only in an event. */
};

/** A field left at 0 gets the default shown, and NULL in place of the whole gets them all. */
struct rdmadev_cm_param {
    const void *private_data;
    uint32_t private_data_len;
    /** How long to wait for each answer, the next hop's included: 5,000, and at most 3,600,000. */
    uint32_t timeout_ms;
    /** For this end's QP. By default a server also waits as long for ACKs as its client does. */
    const struct rdmadev_conn_param *conn;
    /**
     * The most READs and atomics in flight each way: 32. The peer may lower it, and neither end
     * asks for more than its send queue holds, or 16.
     */
    uint32_t max_rd_atomic;
    /** The client's largest path MTU: its device's. It falls to the server's if that asks. */
    uint32_t mtu;
    /** As in rdmadev_path. A server's default is what the client asked for. */
    uint8_t traffic_class;
    uint8_t priority;
    /** For a lookup: anything, which comes back in its event. */
    void *context;
    /**
     * Offer these terms, and leave every move of the QP to the caller, as librdmacm does for a QP
     * that is not its own. They replace conn, max_rd_atomic and mtu, and recovery is standard. A
     * server moves its QP before it accepts. A client gets REPLIED, moves its QP and calls
     * rdmadev_establish(). Nor does the end of the connection move it. A NIC refuses with -ENOTSUP.
     */
    const struct rdmadev_cm_terms *terms;
};

struct rdmadev_listen_attr {
    uint16_t port; /**< 0 picks a free one. */
    /**
     * Each type has its own ports: librdmacm's RDMA_PS_TCP for RC, RDMA_PS_IB for UC and
     * RDMA_PS_UDP for UD, whose requests are lookups.
     */
    enum rdmadev_qp_type type;
    /** How many requests may wait to be polled: 16,384. Further clients try again by themselves. */
    uint32_t backlog;
    void *context; /**< Anything, which comes back in each REQUEST. */
};

/**
 * Has this worker hear the requests for a port, on whichever queue they arrive.
 *
 * @retval -EADDRINUSE A worker of the device, or on shm of any with its address, listens there.
 */
RDMADEV_API int rdmadev_listen(struct rdmadev_worker *worker,
                               const struct rdmadev_listen_attr *attr,
                               struct rdmadev_listener **listener);

/** Requests that were not polled are refused. Those that were, and connections, are not touched. */
RDMADEV_API int rdmadev_listener_destroy(struct rdmadev_listener *listener);

RDMADEV_API uint16_t rdmadev_listener_port(const struct rdmadev_listener *listener);

/**
 * Starts to connect an RC or UC QP that is in RESET or INIT. It is in INIT on return, so post its
 * receives then, and in RTS once ESTABLISHED is polled. After FAILED it is still in INIT, with its
 * receives, and may try again.
 *
 * @retval -ENETUNREACH The peer is outside the subnet, and there is no gateway.
 * @retval -EALREADY    The QP is being connected.
 */
RDMADEV_API int rdmadev_connect(struct rdmadev_qp *qp, const struct rdmadev_address *peer,
                                const struct rdmadev_cm_param *param);

/**
 * Accepts a request onto a QP of its type, on any worker of the device. Call it from that worker's
 * thread. The request is used up, unless this fails.
 *
 * An RC or UC QP goes from RESET or INIT to RTS. Post its receives before the worker is next
 * polled, or beforehand in INIT, and send only after ESTABLISHED. After FAILED it is in ERR.
 *
 * A lookup is answered with the number and Q_Key of a UD QP in RTS, and no event follows.
 */
RDMADEV_API int rdmadev_accept(struct rdmadev_request *request, struct rdmadev_qp *qp,
                               const struct rdmadev_cm_param *param);

/** After REPLIED: tells the server that the QP is ready. It is then connected, with no event. */
RDMADEV_API int rdmadev_establish(struct rdmadev_qp *qp);

/** Refuses a request, through any worker of the device, and uses it up unless this fails. */
RDMADEV_API int rdmadev_reject(struct rdmadev_request *request, struct rdmadev_worker *worker,
                               const void *private_data, uint32_t private_data_len);

/**
 * Drains the QP, as rdmadev_qp_drain() does, and has the peer's drained too. DISCONNECTED follows
 * when the peer has answered, or the time is up and its cause says so. An attempt to connect ends
 * in FAILED. If the connection has ended already, the QP is only drained.
 *
 * @retval -ENOTCONN The connection manager never had this QP, or it was reset since.
 */
RDMADEV_API int rdmadev_disconnect(struct rdmadev_qp *qp);

/** Asks a host for the UD QP behind a port. It ends in RESOLVED or FAILED. */
RDMADEV_API int rdmadev_lookup(struct rdmadev_worker *worker, const struct rdmadev_address *peer,
                               const struct rdmadev_cm_param *param);

RDMADEV_ENUM(rdmadev_cm_event_type) {
    RDMADEV_CM_REQUEST = 1, /**< Pass its request, from any thread, to accept or to reject. */
    RDMADEV_CM_ESTABLISHED = 2,
    RDMADEV_CM_FAILED = 3,
    RDMADEV_CM_DISCONNECTED = 4, /**< The QP is in ERR, so its buffers come back in its CQs. */
    RDMADEV_CM_RESOLVED = 5,
    RDMADEV_CM_REPLIED = 6, /**< In place of ESTABLISHED, for a client that gave terms. */
};

/** Why an attempt failed or a connection ended. */
RDMADEV_ENUM(rdmadev_cm_cause) {
    RDMADEV_CM_CAUSE_NONE = 0,
    RDMADEV_CM_CAUSE_LOCAL = 1,        /**< This end disconnected, or moved the QP of an attempt. */
    RDMADEV_CM_CAUSE_PEER = 2,         /**< The peer disconnected, or its process ended. */
    RDMADEV_CM_CAUSE_LINK_DOWN = 3,    /**< The time ran out, and the link is down. */
    RDMADEV_CM_CAUSE_NO_NEIGHBOUR = 4, /**< No answer to ARP or to neighbour discovery. */
    RDMADEV_CM_CAUSE_NO_LISTENER = 5,
    RDMADEV_CM_CAUSE_REJECTED = 6, /**< See reject_reason and the private data. */
    RDMADEV_CM_CAUSE_TIMED_OUT = 7,
    RDMADEV_CM_CAUSE_STALE = 8, /**< The peer restarted, and has used its QP number again. */
};

/** The reject_reason of rdmadev_reject() and rdma_reject(). The rest are InfiniBand's too. */
#define RDMADEV_REJECTED_BY_APPLICATION 28

struct rdmadev_cm_event {
    enum rdmadev_cm_event_type type;
    enum rdmadev_cm_cause cause; /**< For FAILED and DISCONNECTED. */
    struct rdmadev_qp *qp;       /**< NULL for a REQUEST and for a lookup. */
    struct rdmadev_request *request;
    void *context; /**< The QP's, the listener's or the lookup's. */
    struct rdmadev_address peer;
    uint16_t reject_reason; /**< If the peer refused. A lookup has 8 for no listener, or 28. */
    enum rdmadev_qp_type qp_type;
    uint32_t qp_num; /**< The peer's, once it is known. */
    uint32_t qkey;   /**< For RESOLVED. */
    bool is_server;  /**< The peer asked, and this end listened. */
    /** The wire carries no length: this is the message's limit, and what was not given is 0. */
    uint32_t private_data_len;
    uint8_t private_data[RDMADEV_MAX_ACCEPT_DATA];
    /** The peer's, for REPLIED and for a REQUEST to connect. A NIC leaves them at 0. */
    struct rdmadev_cm_terms terms;
};

/** Takes up to @p count events and returns how many. With none waiting this costs one load. */
RDMADEV_API uint32_t rdmadev_cm_poll(struct rdmadev_worker *worker, struct rdmadev_cm_event *events,
                                     uint32_t count);

/** Such as "ESTABLISHED". */
RDMADEV_API const char *rdmadev_cm_event_name(enum rdmadev_cm_event_type type);

/** Such as "NO_LISTENER". */
RDMADEV_API const char *rdmadev_cm_cause_name(enum rdmadev_cm_cause cause);

/** Room for any description of an event, with its terminator. */
#define RDMADEV_CM_EVENT_STRLEN 256

/** One line on what happened, with the peer's address and what to check. Returns @p text. */
RDMADEV_API const char *rdmadev_cm_event_format(const struct rdmadev_cm_event *event,
                                                char text[RDMADEV_CM_EVENT_STRLEN]);

RDMADEV_END_DECLS

#endif
