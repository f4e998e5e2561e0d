/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_WORKER_H
#define RDMADEV_WORKER_H

/** @file Workers: one lcore's share of a device, and its asynchronous events. */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/** In place of a queue of the port. */
#define RDMADEV_NO_QUEUE UINT16_MAX

/** A device without an ethdev port, whose port_id is -1, ignores all of these. */
struct rdmadev_worker_attr {
    /**
     * Where outgoing packets come from. Its mbufs must hold the device's MTU and
     * RDMADEV_FRAME_OVERHEAD after their headroom. It need not be registered. Give it more mbufs
     * than the port's queues and the lcore caches can hold, by 300 or so: a NIC may free none until
     * its TX ring is nearly full. The port and the device's other workers may keep packets after
     * this one is gone, so free it only once they are stopped and destroyed.
     */
    struct rte_mempool *packet_pool;
    /**
     * A queue of the port, which must be started. Nothing else may read it. A packet for another
     * worker's QP is handed to that worker, so each queue that the port fills needs a reader, and
     * that is all. With RDMADEV_NO_QUEUE a worker gets only what it is handed or fed.
     */
    uint16_t rx_queue;
    /**
     * No other worker may have it. With an inline engine, the worker's thread may send its own
     * packets on it too; if the queue has fast free, those must come from packet_pool. With
     * RDMADEV_NO_QUEUE another worker sends for this one, whenever that is polled.
     */
    uint16_t tx_queue;
    /** The NUMA socket for the worker's queues, or SOCKET_ID_ANY for the caller's. */
    int socket_id;
};

/** The most that headers and trailers add to the payload of a packet. */
#define RDMADEV_FRAME_OVERHEAD 128

/**
 * On a device opened with engine=service this also starts the worker's engine, on the service
 * lcore that has the fewest services. That lcore then frees posted mbufs too, so their pools must
 * allow more than one thread.
 */
RDMADEV_API int rdmadev_worker_create(struct rdmadev_device *device,
                                      const struct rdmadev_worker_attr *attr,
                                      struct rdmadev_worker **worker);

RDMADEV_API int rdmadev_worker_destroy(struct rdmadev_worker *worker);

RDMADEV_API struct rdmadev_device *rdmadev_worker_get_device(const struct rdmadev_worker *worker);

/**
 * Runs one bounded step of the engine: receives a burst, runs timers, transmits a burst and writes
 * completions. Nothing moves, in either direction, unless this is called. With the engine on a
 * service core it does nothing, and on a NIC it only finds events and frees what unsignalled sends
 * have held, so the same loop serves all.
 *
 * @return How much it did, in packets and completions: 0 if there was nothing to do.
 */
RDMADEV_API uint32_t rdmadev_worker_poll(struct rdmadev_worker *worker);

/**
 * rdmadev_worker_poll(), for a pipeline that reads the port itself. It takes the device's packets
 * out of @p burst, for whichever worker they are, and closes the gaps. The rest are untouched, in
 * order and still yours. Call it, or poll, even when nothing has arrived.
 *
 * @return How many are left. With the engine on a service core that is all of them, and rte_errno
 *         is ENOTSUP.
 */
RDMADEV_API uint16_t rdmadev_worker_feed(struct rdmadev_worker *worker, struct rte_mbuf **burst,
                                         uint16_t count);

/**
 * Gives a descriptor for poll() or epoll that, once armed, is readable when the worker should be
 * polled. It belongs to the worker: do not read or close it.
 */
RDMADEV_API int rdmadev_worker_fd(struct rdmadev_worker *worker);

/**
 * Call this last before each sleep. The descriptor becomes readable, perhaps at once, when one of
 * the worker's CQs holds a completion, there is a new event of either kind, a packet arrives or is
 * handed over, or a timer is due. If the worker reads an RX queue that has no interrupts, it does
 * at each tick. It runs a step of an inline engine, and is readable at once if that did anything.
 */
RDMADEV_API int rdmadev_worker_arm(struct rdmadev_worker *worker);

/**
 * Arms the descriptor and sleeps on it for at most @p timeout_ms, or without limit if that is
 * negative.
 *
 * @return 1 if the worker should be polled, and 0 if the time ran out or a signal came.
 */
RDMADEV_API int rdmadev_worker_wait(struct rdmadev_worker *worker, int timeout_ms);

/**
 * Makes the calling thread the worker's owner. The first data-path call does so too, and a debug
 * build of the library aborts on one from any other thread. The caller orders the hand-over, for
 * instance with rte_eal_wait_lcore() or a lock.
 */
RDMADEV_API void rdmadev_worker_adopt(struct rdmadev_worker *worker);

/** Gives the engine's id for the rte_service calls, or fails with -ESRCH if it runs inline. */
RDMADEV_API int rdmadev_worker_service_id(const struct rdmadev_worker *worker, uint32_t *id);

/** Packets to drop on purpose, as fractions from 0 to 1. The same seed drops the same ones. */
struct rdmadev_loss {
    double tx;
    double rx;
    uint64_t seed;
};

RDMADEV_API int rdmadev_worker_inject_loss(struct rdmadev_worker *worker,
                                           const struct rdmadev_loss *loss);

RDMADEV_ENUM(rdmadev_event_type) {
    /** A NIC could not go on with the QP, which is in ERR. */
    RDMADEV_EVENT_QP_FATAL = 1,
    /** The peer sent an invalid request that used no receive. The QP is in ERR. */
    RDMADEV_EVENT_QP_REQ_ERR = 2,
    /** The peer broke a key's rights or bounds and used no receive. The QP is in ERR. */
    RDMADEV_EVENT_QP_ACCESS_ERR = 3,
    /** The first request arrived at a QP in RTR. */
    RDMADEV_EVENT_COMM_EST = 4,
    /** A QP in SQD has finished the requests that it had started. */
    RDMADEV_EVENT_SQ_DRAINED = 5,
    /** A NIC has failed or was removed. Destroy everything, and open the device again. */
    RDMADEV_EVENT_DEVICE_FATAL = 8,
    /** The link came up. Every worker of the device hears of it. */
    RDMADEV_EVENT_PORT_ACTIVE = 9,
    /** The link went down. QPs keep their state, and fail only if their retries run out. */
    RDMADEV_EVENT_PORT_ERR = 10,
    /** A NIC could not go on with the SRQ. Its QPs fail. */
    RDMADEV_EVENT_SRQ_ERR = 14,
    /** An SRQ has fallen below the limit that rdmadev_srq_arm() set, which is now disarmed. */
    RDMADEV_EVENT_SRQ_LIMIT_REACHED = 15,
    /** A QP with an SRQ is in ERR, and the last receive that it had taken is in its CQ. */
    RDMADEV_EVENT_QP_LAST_WQE_REACHED = 16,
};

struct rdmadev_event {
    enum rdmadev_event_type type;
    struct rdmadev_qp *qp;   /**< NULL unless it concerns a QP. */
    struct rdmadev_srq *srq; /**< NULL unless it concerns an SRQ. */
};

/**
 * Takes up to @p count events and returns how many. Events wait until they are taken, at most one
 * of each type for an object, and go when that is reset or destroyed. With none waiting this costs
 * one load.
 */
RDMADEV_API uint32_t rdmadev_worker_poll_events(struct rdmadev_worker *worker,
                                                struct rdmadev_event *events, uint32_t count);

/** Such as "QP_ACCESS_ERR". */
RDMADEV_API const char *rdmadev_event_name(enum rdmadev_event_type type);

RDMADEV_END_DECLS

#endif
