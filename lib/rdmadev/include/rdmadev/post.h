/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_POST_H
#define RDMADEV_POST_H

/**
 * @file
 * Work requests, and posting them.
 *
 * A request names its local buffers with a list or with an mbuf. The request, the list and
 * anything else it points to, the buffers aside, are read during the call and may then be reused.
 *
 * An accepted mbuf belongs to the library. It is freed when its SEND or WRITE succeeds, handed back
 * in the completion when it was received or read into or its request failed, and freed when the QP
 * is reset or destroyed. One that was not accepted is still yours.
 * An mbuf to be received or read into must not be a clone or have other references.
 */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/** A buffer within registered memory. */
struct rdmadev_sge {
    uint64_t addr;
    uint32_t length;
    uint32_t lkey;
};

RDMADEV_ENUM(rdmadev_wr_opcode) {
    RDMADEV_WR_RDMA_WRITE = 0,
    RDMADEV_WR_RDMA_WRITE_WITH_IMM = 1,
    RDMADEV_WR_SEND = 2,
    RDMADEV_WR_SEND_WITH_IMM = 3,
    RDMADEV_WR_RDMA_READ = 4,
    /** Atomics act on 8 aligned bytes in host order, and put the old value in one local buffer
       of 8. */
    RDMADEV_WR_ATOMIC_CMP_AND_SWP = 5,
    RDMADEV_WR_ATOMIC_FETCH_AND_ADD = 6,
    /** Revokes the key of a fast registration or a type 2 window. */
    RDMADEV_WR_LOCAL_INV = 7,
    RDMADEV_WR_BIND_MW = 8,
    /** A SEND that revokes one of the peer's keys as it arrives. */
    RDMADEV_WR_SEND_WITH_INV = 9,
    /** Fast registration. */
    RDMADEV_WR_REG_MR = 32,
};

RDMADEV_ENUM(rdmadev_send_flags) {
    /**
     * Start only when earlier READs and atomics have finished. A fenced LOCAL_INV waits for all
     * earlier requests. REG_MR ignores it.
     */
    RDMADEV_SEND_FENCE = 1U << 0U,
    /** Complete on success too. Failures, and requests that fill an mbuf, always complete. */
    RDMADEV_SEND_SIGNALED = 1U << 1U,
    /** Set the solicited-event bit, for a peer that waits on it. */
    RDMADEV_SEND_SOLICITED = 1U << 2U,
    /** Copy a SEND's or WRITE's data during the call. It need not be registered. */
    RDMADEV_SEND_INLINE = 1U << 3U,
};

/**
 * A REG_MR, BIND_MW or LOCAL_INV that is flushed may have taken effect all the same. Destroy the
 * region or window to be sure that its key is gone.
 *
 * This one presents buffers, of any sizes and alignments, as one range that starts at @p iova.
 */
struct rdmadev_reg_info {
    struct rdmadev_fastreg *region;
    uint32_t key;    /**< From rdmadev_fastreg_next_key(). Later requests may use it at once. */
    uint32_t access; /**< To be written, the buffers need LOCAL_WRITE in their own regions. */
    uint64_t iova;
    /**
     * The data of each segment, in registered pools. The chain stays yours: keep it until the key
     * is invalidated. If it is NULL, the request's sg_list names the buffers.
     */
    const struct rte_mbuf *chain;
};

/** Opens part of a region, which needs RDMADEV_ACCESS_MW_BIND, to peers. */
struct rdmadev_bind_info {
    struct rdmadev_mw *window;
    uint32_t key;    /**< From rdmadev_mw_next_key(). */
    uint32_t access; /**< RDMADEV_ACCESS_REMOTE_*, and perhaps RDMADEV_ACCESS_ZERO_BASED. */
    struct rdmadev_mr *mr;
    uint64_t addr;
    uint64_t length;
};

struct rdmadev_atomic_operands {
    uint64_t compare_add;
    uint64_t swap;
};

/** Where a UD send goes. */
struct rdmadev_ud_target {
    /** Keep it until the request has finished, or that fails with RDMADEV_WC_LOC_QP_OP_ERR. */
    const struct rdmadev_ah *ah;
    uint32_t qp_num;
    uint32_t qkey; /**< With its top bit set, the sending QP's own is used. */
};

/** An opcode that the QP's type lacks is accepted, and fails with RDMADEV_WC_LOC_QP_OP_ERR. */
struct rdmadev_send_wr {
    uint64_t wr_id; /**< Comes back in the completion. */
    enum rdmadev_wr_opcode opcode;
    uint16_t flags; /**< RDMADEV_SEND_* */
    uint16_t num_sge;
    const struct rdmadev_sge *sg_list;
    /**
     * In place of the list: the data_len bytes of each segment, from registered pools. To read into
     * one, give it its length first with rte_pktmbuf_append().
     */
    struct rte_mbuf *mbuf;
    /** For WRITE, READ and atomics. Neither is checked if the length is 0. */
    uint64_t remote_addr;
    uint32_t rkey;
    union {
        uint32_t imm_data;        /**< In host order. */
        uint32_t invalidate_rkey; /**< For LOCAL_INV and SEND_WITH_INV. */
    };
    union {
        struct rdmadev_atomic_operands atomic;
        const struct rdmadev_reg_info *reg;
        const struct rdmadev_bind_info *bind;
        struct rdmadev_ud_target ud;
    };
};

struct rdmadev_recv_wr {
    uint64_t wr_id;
    uint16_t num_sge;
    const struct rdmadev_sge *sg_list;
    /** In place of the list: each segment, from its data offset to the end of its buffer. */
    struct rte_mbuf *mbuf;
};

/**
 * Queues requests, in order, on a QP in RTS or later. A slot is free again when its request has
 * finished and any completion is in the CQ, so unsignalled requests cannot clog the queue.
 *
 * @return How many were accepted. If that is not all, rte_errno says why the next was not:
 *         ENOSPC if the queue is full, so poll and try again; EINVAL if the request or the QP's
 *         state is wrong; ENOTSUP if the device lacks the operation.
 */
RDMADEV_API uint32_t rdmadev_post_send(struct rdmadev_qp *qp, const struct rdmadev_send_wr *wr,
                                       uint32_t count);

/** As rdmadev_post_send(), in any state but RESET, on a QP without an SRQ. */
RDMADEV_API uint32_t rdmadev_post_recv(struct rdmadev_qp *qp, const struct rdmadev_recv_wr *wr,
                                       uint32_t count);

RDMADEV_END_DECLS

#endif
