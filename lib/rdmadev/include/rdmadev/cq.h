/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_CQ_H
#define RDMADEV_CQ_H

/** @file Completions and completion queues. */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/**
 * rdmadev_wc_status_advice() explains each. Any but SUCCESS means that the QP is in ERR, or in SQE
 * if a send of a UC or UD QP failed.
 */
RDMADEV_ENUM(rdmadev_wc_status) {
    RDMADEV_WC_SUCCESS = 0,
    RDMADEV_WC_LOC_LEN_ERR = 1,
    RDMADEV_WC_LOC_QP_OP_ERR = 2,
    RDMADEV_WC_LOC_PROT_ERR = 4,
    RDMADEV_WC_WR_FLUSH_ERR = 5,
    RDMADEV_WC_MW_BIND_ERR = 6,
    RDMADEV_WC_BAD_RESP_ERR = 7,
    RDMADEV_WC_LOC_ACCESS_ERR = 8,
    RDMADEV_WC_REM_INV_REQ_ERR = 9,
    RDMADEV_WC_REM_ACCESS_ERR = 10,
    RDMADEV_WC_REM_OP_ERR = 11,
    RDMADEV_WC_RETRY_EXC_ERR = 12,
    RDMADEV_WC_RNR_RETRY_EXC_ERR = 13,
    /* Only NICs report the rest. */
    RDMADEV_WC_REM_ABORT_ERR = 16,
    RDMADEV_WC_FATAL_ERR = 19,
    RDMADEV_WC_RESP_TIMEOUT_ERR = 20,
    RDMADEV_WC_GENERAL_ERR = 21,
};

RDMADEV_ENUM(rdmadev_wc_opcode) {
    RDMADEV_WC_SEND = 0,
    RDMADEV_WC_RDMA_WRITE = 1,
    RDMADEV_WC_RDMA_READ = 2,
    RDMADEV_WC_COMP_SWAP = 3,
    RDMADEV_WC_FETCH_ADD = 4,
    RDMADEV_WC_BIND_MW = 5,
    RDMADEV_WC_LOCAL_INV = 6,
    RDMADEV_WC_REG_MR = 32,
    /** Also a mask: set in the opcode of every receive. */
    RDMADEV_WC_RECV = 128,
    RDMADEV_WC_RECV_RDMA_WITH_IMM = 129,
};

RDMADEV_ENUM(rdmadev_wc_flags) {
    /** A UD receive: its first RDMADEV_GRH_SIZE bytes, which byte_len includes, are the header. */
    RDMADEV_WC_GRH = 1U << 0U,
    RDMADEV_WC_WITH_IMM = 1U << 1U,
    RDMADEV_WC_WITH_INV = 1U << 3U,
    /** The message was sent with RDMADEV_SEND_SOLICITED. Not in verbs, so a NIC does not say. */
    RDMADEV_WC_SOLICITED = 1U << 7U,
};

/** A completion. A failed one has every field valid, with byte_len, imm_data and flags 0. */
struct rdmadev_wc {
    uint64_t wr_id;
    /**
     * The posted mbuf, yours again, if it was received or read into or its request failed.
     * Otherwise NULL. A received one has its lengths set and its unused segments freed; a WRITE
     * with immediate leaves it empty.
     */
    struct rte_mbuf *mbuf;
    struct rdmadev_qp *qp;
    enum rdmadev_wc_status status;
    enum rdmadev_wc_opcode opcode;
    /** The length of the message. */
    uint32_t byte_len;
    union {
        uint32_t imm_data;         /**< With RDMADEV_WC_WITH_IMM. In host order. */
        uint32_t invalidated_rkey; /**< With RDMADEV_WC_WITH_INV. */
    };
    uint32_t flags; /**< Those of rdmadev_wc_flags. */
    uint32_t qp_num;
    uint32_t src_qp; /**< For a UD receive, the sender's QP number. Otherwise 0. */
};

/**
 * Creates a CQ that holds @p size completions. It cannot overrun: while it is full, completions
 * wait in their work queues, which then fill and push back.
 */
RDMADEV_API int rdmadev_cq_create(struct rdmadev_worker *worker, uint32_t size,
                                  struct rdmadev_cq **cq);

RDMADEV_API int rdmadev_cq_destroy(struct rdmadev_cq *cq);

/**
 * Grows or shrinks a CQ, also under traffic, and keeps its completions in order.
 *
 * @retval -EINVAL @p size is 0, past the device's limit, or below the number not yet polled.
 */
RDMADEV_API int rdmadev_cq_resize(struct rdmadev_cq *cq, uint32_t size);

RDMADEV_API uint32_t rdmadev_cq_size(const struct rdmadev_cq *cq);

/**
 * Takes up to @p count completions and returns how many. Those of one queue come in posting order.
 * A request's buffers are yours again once its completion, or a later one of its queue, is taken.
 */
RDMADEV_API uint32_t rdmadev_cq_poll(struct rdmadev_cq *cq, struct rdmadev_wc *wc, uint32_t count);

/** Such as "REM_ACCESS_ERR". */
RDMADEV_API const char *rdmadev_wc_status_name(enum rdmadev_wc_status status);

/** One sentence on what went wrong and what to check. */
RDMADEV_API const char *rdmadev_wc_status_advice(enum rdmadev_wc_status status);

/** Such as "RDMA_WRITE". */
RDMADEV_API const char *rdmadev_wc_opcode_name(enum rdmadev_wc_opcode opcode);

RDMADEV_END_DECLS

#endif
