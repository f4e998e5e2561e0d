/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_SRQ_H
#define RDMADEV_SRQ_H

/**
 * @file
 * Shared receive queues (SRQs): one stock of receives for many QPs of a worker.
 *
 * A QP takes the oldest receive when a message begins, and completes it in its own CQ. A UC QP
 * keeps the receive of a broken message for its next. If the QP enters ERR it flushes only what it
 * has taken, and raises RDMADEV_EVENT_QP_LAST_WQE_REACHED.
 */

#include <rdmadev/post.h>

RDMADEV_BEGIN_DECLS

struct rdmadev_srq_init_attr {
    struct rdmadev_pd *pd; /**< That of its buffers' keys. Its QPs may be in other domains. */
    uint32_t max_wr;       /**< 0 means 128. */
    uint32_t max_sge;      /**< 0 means 4. */
    void *context;         /**< Anything, for rdmadev_srq_context(). */
};

RDMADEV_API int rdmadev_srq_create(struct rdmadev_worker *worker,
                                   const struct rdmadev_srq_init_attr *attr,
                                   struct rdmadev_srq **srq);

/** The receives that are left go without completions, and their mbufs are freed. */
RDMADEV_API int rdmadev_srq_destroy(struct rdmadev_srq *srq);

RDMADEV_API void *rdmadev_srq_context(const struct rdmadev_srq *srq);

/** As rdmadev_post_recv(). A slot is free again as soon as a QP has taken its receive. */
RDMADEV_API uint32_t rdmadev_post_srq_recv(struct rdmadev_srq *srq,
                                           const struct rdmadev_recv_wr *wr, uint32_t count);

/**
 * Asks for one RDMADEV_EVENT_SRQ_LIMIT_REACHED, when next a receive is taken and fewer than
 * @p limit are left. The limit is at most max_wr, and 0 disarms.
 */
RDMADEV_API int rdmadev_srq_arm(struct rdmadev_srq *srq, uint32_t limit);

struct rdmadev_srq_attr {
    uint32_t max_wr;
    uint32_t max_sge;
    uint32_t limit; /**< 0 unless it is armed. */
};

RDMADEV_API int rdmadev_srq_query(struct rdmadev_srq *srq, struct rdmadev_srq_attr *attr);

RDMADEV_END_DECLS

#endif
