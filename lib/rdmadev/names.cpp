// SPDX-License-Identifier: BSD-3-Clause
#include <rdmadev.h>

// No switch here has a default, so the compiler finds a value that was left out.
namespace {

struct StatusText {
    const char *name;
    const char *advice;
};

constexpr StatusText describe(rdmadev_wc_status status)
{
    switch (status) {
    case RDMADEV_WC_SUCCESS:
        return {"SUCCESS", "The request succeeded."};
    case RDMADEV_WC_LOC_LEN_ERR:
        return {"LOC_LEN_ERR",
                "A local buffer has the wrong size: check that a receive can hold the "
                "message, that a datagram fits the MTU, and that an atomic's buffer is 8 bytes."};
    case RDMADEV_WC_LOC_QP_OP_ERR:
        return {
            "LOC_QP_OP_ERR",
            "The QP cannot carry out this request: check that its type has the operation, that "
            "max_rd_atomic is above 0 for READs and atomics, and that an address handle was kept."};
    case RDMADEV_WC_LOC_PROT_ERR:
        return {"LOC_PROT_ERR",
                "A local buffer is not covered by its lkey: check the key, its domain, the bounds "
                "and LOCAL_WRITE, and that an invalidation of the key was fenced."};
    case RDMADEV_WC_WR_FLUSH_ERR:
        return {"WR_FLUSH_ERR",
                "The QP entered ERR or SQE before this request finished: check the first "
                "failed completion and the worker's events for the cause."};
    case RDMADEV_WC_MW_BIND_ERR:
        return {"MW_BIND_ERR",
                "A bind, fast registration or invalidation was refused: check the key, that it is "
                "not bound already, the region's bounds, its MW_BIND and LOCAL_WRITE rights, and "
                "that no mbuf header is covered."};
    case RDMADEV_WC_BAD_RESP_ERR:
        return {"BAD_RESP_ERR", "The peer's answer does not fit the request: check that both ends "
                                "use the same path MTU and each other's PSN."};
    case RDMADEV_WC_LOC_ACCESS_ERR:
        return {"LOC_ACCESS_ERR", "The peer's WRITE with immediate or SEND with invalidate named a "
                                  "key that it may not use: check the key that it was given."};
    case RDMADEV_WC_REM_INV_REQ_ERR:
        return {"REM_INV_REQ_ERR",
                "The responder found the request invalid: check the size of its receive, its QP's "
                "access flags, an atomic's alignment, and that path MTU and READ depth agree."};
    case RDMADEV_WC_REM_ACCESS_ERR:
        return {"REM_ACCESS_ERR", "The peer refused the access: check the rkey, the remote address "
                                  "and length, and the rights and domain of the peer's region."};
    case RDMADEV_WC_REM_OP_ERR:
        return {"REM_OP_ERR",
                "The peer could not carry out a valid request: check the lkey, bounds "
                "and rights of its receive buffer."};
    case RDMADEV_WC_RETRY_EXC_ERR:
        return {"RETRY_EXC_ERR",
                "The peer did not answer: check that it is still running, connected and being "
                "polled, its address, "
                "QP number and PSN, the link and its MTU, and the arp_ and rx_ counters."};
    case RDMADEV_WC_RNR_RETRY_EXC_ERR:
        return {"RNR_RETRY_EXC_ERR",
                "The peer had no receive posted: check that it posts them ahead "
                "of the sends, or raise rnr_retry."};
    case RDMADEV_WC_REM_ABORT_ERR:
        return {"REM_ABORT_ERR",
                "The peer gave up the operation: check its completions and events."};
    case RDMADEV_WC_FATAL_ERR:
        return {"FATAL_ERR", "The NIC has failed: check the kernel's log."};
    case RDMADEV_WC_RESP_TIMEOUT_ERR:
        return {"RESP_TIMEOUT_ERR",
                "The NIC waited in vain for a response: check the peer and the link."};
    case RDMADEV_WC_GENERAL_ERR:
        return {"GENERAL_ERR",
                "The NIC names no cause: check the kernel's log, and the vendor's code "
                "in lib.rdmadev's debug log."};
    }
    return {"UNKNOWN", "This is not a completion status: check where the value came from."};
}

} // namespace

const char *rdmadev_wc_status_name(rdmadev_wc_status status)
{
    return describe(status).name;
}

const char *rdmadev_wc_status_advice(rdmadev_wc_status status)
{
    return describe(status).advice;
}

#define RDMADEV_NAME(prefix, name)                                                                 \
    case RDMADEV_##prefix##_##name:                                                                \
        return #name

const char *rdmadev_wc_opcode_name(rdmadev_wc_opcode opcode)
{
    switch (opcode) {
        RDMADEV_NAME(WC, SEND);
        RDMADEV_NAME(WC, RDMA_WRITE);
        RDMADEV_NAME(WC, RDMA_READ);
        RDMADEV_NAME(WC, COMP_SWAP);
        RDMADEV_NAME(WC, FETCH_ADD);
        RDMADEV_NAME(WC, BIND_MW);
        RDMADEV_NAME(WC, LOCAL_INV);
        RDMADEV_NAME(WC, REG_MR);
        RDMADEV_NAME(WC, RECV);
        RDMADEV_NAME(WC, RECV_RDMA_WITH_IMM);
    }
    return "UNKNOWN";
}

const char *rdmadev_qp_type_name(rdmadev_qp_type type)
{
    switch (type == rdmadev_qp_type{} ? RDMADEV_QPT_RC : type) {
        RDMADEV_NAME(QPT, RC);
        RDMADEV_NAME(QPT, UC);
        RDMADEV_NAME(QPT, UD);
    }
    return "UNKNOWN";
}

const char *rdmadev_qp_state_name(rdmadev_qp_state state)
{
    switch (state) {
        RDMADEV_NAME(QPS, RESET);
        RDMADEV_NAME(QPS, INIT);
        RDMADEV_NAME(QPS, RTR);
        RDMADEV_NAME(QPS, RTS);
        RDMADEV_NAME(QPS, SQD);
        RDMADEV_NAME(QPS, SQE);
        RDMADEV_NAME(QPS, ERR);
    }
    return "UNKNOWN";
}

const char *rdmadev_event_name(rdmadev_event_type type)
{
    switch (type) {
        RDMADEV_NAME(EVENT, QP_FATAL);
        RDMADEV_NAME(EVENT, QP_REQ_ERR);
        RDMADEV_NAME(EVENT, QP_ACCESS_ERR);
        RDMADEV_NAME(EVENT, COMM_EST);
        RDMADEV_NAME(EVENT, SQ_DRAINED);
        RDMADEV_NAME(EVENT, DEVICE_FATAL);
        RDMADEV_NAME(EVENT, PORT_ACTIVE);
        RDMADEV_NAME(EVENT, PORT_ERR);
        RDMADEV_NAME(EVENT, SRQ_ERR);
        RDMADEV_NAME(EVENT, SRQ_LIMIT_REACHED);
        RDMADEV_NAME(EVENT, QP_LAST_WQE_REACHED);
    }
    return "UNKNOWN";
}

const char *rdmadev_capability_name(rdmadev_capability capability)
{
    switch (capability) {
        RDMADEV_NAME(CAP, ATOMIC);
        RDMADEV_NAME(CAP, FASTREG);
        RDMADEV_NAME(CAP, MW_TYPE_1);
        RDMADEV_NAME(CAP, MW_TYPE_2);
        RDMADEV_NAME(CAP, UC);
        RDMADEV_NAME(CAP, UD);
        RDMADEV_NAME(CAP, SRQ);
        RDMADEV_NAME(CAP, FEED);
        RDMADEV_NAME(CAP, IMMEDIATE);
        RDMADEV_NAME(CAP, SEND_WITH_INV);
        RDMADEV_NAME(CAP, CONNECT_BY_HAND);
        RDMADEV_NAME(CAP, RNR_RETRY);
        RDMADEV_NAME(CAP, DMABUF);
        RDMADEV_NAME(CAP, LOSS_INJECTION);
        RDMADEV_NAME(CAP, CAPTURE);
        RDMADEV_NAME(CAP, SELECTIVE_RECOVERY);
        RDMADEV_NAME(CAP, MAPPED_MEMORY);
    }
    return nullptr;
}

const char *rdmadev_version()
{
    return RDMADEV_VERSION;
}
