/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_QP_H
#define RDMADEV_QP_H

/** @file Queue pairs: creating them, connecting them by hand, and draining them. */

#include <rdmadev/device.h>

#include <stdio.h>

RDMADEV_BEGIN_DECLS

RDMADEV_ENUM(rdmadev_qp_type) {
    /** Reliable connected: every operation, in order, exactly once. 0 means this too. */
    RDMADEV_QPT_RC = 2,
    /**
     * Unreliable connected: SEND and WRITE, with or without immediate. A request succeeds once it
     * is sent. A message that loses a packet, finds no receive or names a bad key is dropped and
     * counted; part of a WRITE may have landed.
     */
    RDMADEV_QPT_UC = 3,
    /** Unreliable datagram: SENDs of up to the device's MTU, to and from any QP. */
    RDMADEV_QPT_UD = 4,
};

RDMADEV_ENUM(rdmadev_qp_state) {
    RDMADEV_QPS_RESET = 0,
    RDMADEV_QPS_INIT = 1, /**< Receives may be posted. */
    RDMADEV_QPS_RTR = 2,  /**< It answers the peer. */
    RDMADEV_QPS_RTS = 3,  /**< Sends may be posted. */
    RDMADEV_QPS_SQD = 4,  /**< Sends that have started finish; the rest wait for RTS. */
    RDMADEV_QPS_SQE = 5,  /**< A UC or UD send failed. Sends are flushed, and receives go on. */
    RDMADEV_QPS_ERR = 6,  /**< All work, posted before or after, completes as flushed. */
};

/** The sizes of a QP's queues. A field left at 0 gets the default shown. */
struct rdmadev_qp_cap {
    uint32_t max_send_wr; /**< 128 */
    uint32_t max_recv_wr; /**< 128 */
    /** 4. It also limits the segments of an mbuf chain and the buffers of a fast registration. */
    uint32_t max_send_sge;
    uint32_t max_recv_sge; /**< 4 */
    /** Raised to as much as fits beside max_send_sge at no cost, which is at least 28. */
    uint32_t max_inline_data;
};

struct rdmadev_qp_init_attr {
    struct rdmadev_pd *pd;
    /** Both must belong to the QP's worker. They may be the same. */
    struct rdmadev_cq *send_cq;
    struct rdmadev_cq *recv_cq;
    struct rdmadev_qp_cap cap;
    /** Treat every send as RDMADEV_SEND_SIGNALED. */
    bool signal_all;
    /** Anything, for rdmadev_qp_context(). */
    void *context;
    enum rdmadev_qp_type type;
    /** Of the same worker. The QP then takes its receives from there, and has none of its own. */
    struct rdmadev_srq *srq;
};

/** Creates a QP in RESET. */
RDMADEV_API int rdmadev_qp_create(struct rdmadev_worker *worker,
                                  const struct rdmadev_qp_init_attr *attr, struct rdmadev_qp **qp);

/**
 * Works from any state. Its posted mbufs are freed, and its completions are removed from the CQs
 * unseen, as they are on a move to RESET. Drain it first to get them. Either also ends a connection
 * that the connection manager made or is making, and tells the peer.
 */
RDMADEV_API int rdmadev_qp_destroy(struct rdmadev_qp *qp);

RDMADEV_API uint32_t rdmadev_qp_num(const struct rdmadev_qp *qp);
RDMADEV_API enum rdmadev_qp_type rdmadev_qp_get_type(const struct rdmadev_qp *qp);
RDMADEV_API void *rdmadev_qp_context(const struct rdmadev_qp *qp);

/** What one end must know of the other. Exchange these by any means. */
struct rdmadev_endpoint {
    struct rdmadev_gid gid;
    uint32_t qp_num;
    uint32_t psn;           /**< The packet sequence number of the first packet that it sends. */
    uint32_t mtu;           /**< The largest path MTU that it accepts, in bytes. */
    uint32_t max_rd_atomic; /**< How many READs and atomics it accepts at once. */
    /** Its queue's depth, so that the peer keeps no room for more READs than that. 0 if unknown. */
    uint32_t max_send_wr;
    /**
     * Its offer of selective recovery, or 0 for none. The value holds only with this gid and
     * qp_num, so one that was not passed on, or is left over from another endpoint, offers nothing.
     */
    uint32_t recovery_offer;
};

/** Describes a QP, with a new random PSN at each call. The PSN and the limits may be changed. */
RDMADEV_API int rdmadev_qp_endpoint(const struct rdmadev_qp *qp, struct rdmadev_endpoint *endpoint);

/** How a connection behaves. For UC only the access counts. */
struct rdmadev_conn_param {
    /** The RDMADEV_ACCESS_REMOTE_* operations that the peer may ask for. Keys still apply. */
    uint32_t access;
    /** Resend after 4.096 us * 2^timeout without progress. At most 31; 0 waits for ever. */
    uint8_t timeout;
    /** Resends before RETRY_EXC_ERR. At most 7. */
    uint8_t retry_cnt;
    /** Resends to a peer with no receive posted, before RNR_RETRY_EXC_ERR. 7 is unlimited. */
    uint8_t rnr_retry;
    /** How long the peer waits between those: from 1 (10 us) to 31 (492 ms), or 0 (655 ms). */
    uint8_t min_rnr_timer;
    /**
     * Lets replies leave without an ACK in their way: this end holds its ACK until it covers 16
     * packets, the worker has been polled 1,000 times or is armed, or a control call is made on one
     * of its QPs. The peer's sends complete that much later. Choose it only for a worker that is
     * polled without a pause, or a message that has arrived may time out at its sender. Only roce
     * heeds it.
     */
    bool lazy_acks;
    /**
     * Declines selective recovery, so that the connection is standard RoCE. By hand the peer does
     * not learn of this: set it at both ends, or clear recovery_offer before the exchange.
     */
    bool go_back_n;
};

/** Every operation, a timeout of 67 ms, 7 retries, and unlimited RNR retries 80 us apart. */
RDMADEV_API struct rdmadev_conn_param rdmadev_conn_param_default(void);

/**
 * Takes an RC or UC QP from RESET or INIT to RTS. The peer does the same with the endpoints
 * swapped. Nothing is exchanged, and only a NIC waits for ARP: elsewhere a peer that is absent
 * shows when the first request fails. Recovery is selective if both endpoints offer that. To
 * connect by address and port instead, see rdmadev_connect().
 *
 * @param param NULL for the defaults.
 */
RDMADEV_API int rdmadev_qp_connect(struct rdmadev_qp *qp, const struct rdmadev_endpoint *local,
                                   const struct rdmadev_endpoint *remote,
                                   const struct rdmadev_conn_param *param);

/** Fields that share a name with those of rdmadev_conn_param mean the same. */
struct rdmadev_qp_attr {
    enum rdmadev_qp_state state;
    enum rdmadev_qp_state cur_state; /**< Fail unless the QP is in this state. */
    bool notify_sq_drained;          /**< Raise RDMADEV_EVENT_SQ_DRAINED. */
    uint32_t access;
    struct rdmadev_path path;
    uint32_t path_mtu; /**< 256, 512, 1024, 2048 or 4096. */
    uint32_t dest_qp_num;
    uint32_t rq_psn;
    uint32_t sq_psn;
    uint32_t max_rd_atomic;      /**< READs and atomics that this end keeps in flight. */
    uint32_t max_dest_rd_atomic; /**< Those that it accepts from the peer. */
    uint8_t timeout;
    uint8_t retry_cnt;
    uint8_t rnr_retry;
    uint8_t min_rnr_timer;
    struct rdmadev_qp_cap cap; /**< Only read. */
    bool lazy_acks;
    uint32_t qkey; /**< For UD: datagrams must carry it. */
    /**
     * Keep packets that arrive out of order, and resend only what is missing. It is not standard
     * RoCE: the peer must be an rdmadev QP that has it too. A move to RESET clears it.
     */
    bool selective_recovery;
};

/** Which fields of rdmadev_qp_attr to apply. */
RDMADEV_ENUM(rdmadev_qp_attr_mask) {
    RDMADEV_QP_STATE = 1U << 0U,
    RDMADEV_QP_CUR_STATE = 1U << 1U,
    RDMADEV_QP_NOTIFY_SQ_DRAINED = 1U << 2U,
    RDMADEV_QP_ACCESS = 1U << 3U,
    RDMADEV_QP_QKEY = 1U << 6U,
    RDMADEV_QP_PATH = 1U << 7U,
    RDMADEV_QP_PATH_MTU = 1U << 8U,
    RDMADEV_QP_TIMEOUT = 1U << 9U,
    RDMADEV_QP_RETRY_CNT = 1U << 10U,
    RDMADEV_QP_RNR_RETRY = 1U << 11U,
    RDMADEV_QP_RQ_PSN = 1U << 12U,
    RDMADEV_QP_MAX_RD_ATOMIC = 1U << 13U,
    RDMADEV_QP_MIN_RNR_TIMER = 1U << 15U,
    RDMADEV_QP_SQ_PSN = 1U << 16U,
    RDMADEV_QP_MAX_DEST_RD_ATOMIC = 1U << 17U,
    RDMADEV_QP_DEST_QP_NUM = 1U << 20U,
    RDMADEV_QP_SELECTIVE_RECOVERY = 1U << 29U, /**< Not in verbs. */
    RDMADEV_QP_LAZY_ACKS = 1U << 30U,          /**< Not in verbs. */
};

/**
 * Moves a QP through the state table of verbs. Without RDMADEV_QP_STATE it stays in its state.
 *
 *     Move             Needs                              May also set
 *     RESET to INIT    ACCESS
 *     INIT to INIT                                        ACCESS
 *     INIT to RTR      PATH, PATH_MTU, DEST_QP_NUM,       ACCESS, SELECTIVE_RECOVERY
 *                      RQ_PSN, MAX_DEST_RD_ATOMIC,
 *                      MIN_RNR_TIMER
 *     RTR to RTS       SQ_PSN, TIMEOUT, RETRY_CNT,        CUR_STATE, ACCESS, MIN_RNR_TIMER
 *                      RNR_RETRY, MAX_RD_ATOMIC
 *     RTS, SQD to RTS                                     CUR_STATE, ACCESS, MIN_RNR_TIMER
 *     RTS to SQD                                          NOTIFY_SQ_DRAINED
 *     SQD to SQD                                          PATH, TIMEOUT, RETRY_CNT, RNR_RETRY,
 *                                                         both RD_ATOMICs, ACCESS, MIN_RNR_TIMER
 *     SQE to RTS                                          CUR_STATE, ACCESS
 *     any to RESET
 *     any but RESET to ERR
 *
 * That is for RC, where LAZY_ACKS may be set with MIN_RNR_TIMER. UC leaves out both, TIMEOUT,
 * RETRY_CNT, RNR_RETRY, SELECTIVE_RECOVERY and the RD_ATOMICs. UD has QKEY in place of ACCESS, and
 * beside it only SQ_PSN, CUR_STATE and NOTIFY_SQ_DRAINED.
 *
 * @retval -EINVAL  Anything else. The message names the move or the attribute.
 * @retval -ENOTSUP selective_recovery is true, on a device without that capability.
 * @retval -EBUSY   SQE to RTS, while flushed sends still wait for room in the CQ. On a NIC, also
 *                  SQD to RTS or SQD, if sends that had started are still under way after 100 ms.
 */
RDMADEV_API int rdmadev_qp_modify(struct rdmadev_qp *qp, const struct rdmadev_qp_attr *attr,
                                  uint32_t mask);

/** Gives the current state, the sizes, and the other attributes as they were last set. */
RDMADEV_API int rdmadev_qp_query(struct rdmadev_qp *qp, struct rdmadev_qp_attr *attr);

/**
 * Starts to take everything back, from any state: the QP moves to ERR, and each request that has
 * not finished completes once, as flushed. Keep polling until rdmadev_qp_drained(). That needs
 * nothing from the peer or the port. A QP in RESET stays there, and is drained already.
 */
RDMADEV_API int rdmadev_qp_drain(struct rdmadev_qp *qp);

/** Whether the QP is in ERR or RESET and the last of its completions has been polled. */
RDMADEV_API bool rdmadev_qp_drained(struct rdmadev_qp *qp);

/**
 * Writes what the QP is waiting for, and then its state, queues and counters, for a person to read.
 * Like any call on a QP, it is for the thread that owns the worker.
 */
RDMADEV_API int rdmadev_qp_dump(FILE *file, struct rdmadev_qp *qp);

/** Such as "RC". */
RDMADEV_API const char *rdmadev_qp_type_name(enum rdmadev_qp_type type);

/** Such as "RTS". */
RDMADEV_API const char *rdmadev_qp_state_name(enum rdmadev_qp_state state);

RDMADEV_END_DECLS

#endif
