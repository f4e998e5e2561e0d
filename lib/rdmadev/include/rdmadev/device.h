/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_DEVICE_H
#define RDMADEV_DEVICE_H

/** @file Devices and their addresses. */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/** A device's address: an IPv6 address, or an IPv4 one in the form ::ffff:a.b.c.d. */
struct rdmadev_gid {
    uint8_t raw[16];
};

/** Room for any GID as text, with its terminator. */
#define RDMADEV_GID_STRLEN 46

RDMADEV_API int rdmadev_gid_parse(const char *text, struct rdmadev_gid *gid);

/** Writes an IPv4 address in dotted form and any other as IPv6. Returns @p text. */
RDMADEV_API const char *rdmadev_gid_format(const struct rdmadev_gid *gid,
                                           char text[RDMADEV_GID_STRLEN]);

/** Optional features. Using one that a device lacks fails with ENOTSUP. */
RDMADEV_ENUM(rdmadev_capability) {
    RDMADEV_CAP_ATOMIC = 1U << 0U,
    RDMADEV_CAP_FASTREG = 1U << 1U,
    RDMADEV_CAP_MW_TYPE_1 = 1U << 2U,
    RDMADEV_CAP_MW_TYPE_2 = 1U << 3U,
    RDMADEV_CAP_UC = 1U << 4U,
    RDMADEV_CAP_UD = 1U << 5U,
    RDMADEV_CAP_SRQ = 1U << 6U,
    RDMADEV_CAP_FEED = 1U << 7U,      /**< rdmadev_worker_feed() */
    RDMADEV_CAP_IMMEDIATE = 1U << 8U, /**< SEND_WITH_IMM and RDMA_WRITE_WITH_IMM */
    RDMADEV_CAP_SEND_WITH_INV = 1U << 9U,
    /** rdmadev_qp_connect(), and moves to RTR, RTS and SQD. Without it, use rdmadev_connect(). */
    RDMADEV_CAP_CONNECT_BY_HAND = 1U << 10U,
    /** An RC SEND waits for the peer to post a receive. Without it, that ends the connection. */
    RDMADEV_CAP_RNR_RETRY = 1U << 11U,
    RDMADEV_CAP_DMABUF = 1U << 12U,         /**< rdmadev_mr_register_dmabuf() */
    RDMADEV_CAP_LOSS_INJECTION = 1U << 13U, /**< rdmadev_worker_inject_loss() */
    RDMADEV_CAP_CAPTURE = 1U << 14U,        /**< rdmadev_capture_start() */
    /** RC QPs offer it to their peers, and take the attribute of that name. */
    RDMADEV_CAP_SELECTIVE_RECOVERY = 1U << 15U,
    /** Peers map what rdmadev_mem_alloc() gives, and reach it while this end is not polled. */
    RDMADEV_CAP_MAPPED_MEMORY = 1U << 16U,
};

/** Such as "FASTREG", or NULL if it is not one of them. They are the lowest bits, with no gap. */
RDMADEV_API const char *rdmadev_capability_name(enum rdmadev_capability capability);

/** What a device is, and its limits. Asking for more than a limit fails at once. */
struct rdmadev_device_info {
    const char *driver;
    struct rdmadev_gid gid;
    uint8_t mac[6];        /**< All zeros if it has no ethdev port. */
    int port_id;           /**< The ethdev port, or -1. */
    bool service_engine;   /**< Its engines run on service cores. */
    uint32_t capabilities; /**< RDMADEV_CAP_* */
    uint32_t mtu;          /**< The largest path MTU, in bytes. */
    uint32_t max_message_size;
    uint32_t max_workers;
    uint32_t max_qps;  /**< On each worker. */
    uint32_t max_keys; /**< Regions, windows and fast registrations together. */
    uint32_t max_cq_size;
    uint32_t max_wr; /**< In a send or receive queue. */
    uint32_t max_sge;
    uint32_t max_inline_data;
    uint32_t max_rd_atomic;  /**< READs and atomics in flight on a QP, each way. */
    bool loops_through_port; /**< Packets for its own address go out of the port. */
    uint32_t max_read_sge;   /**< Buffers in one READ. */
    const char *name;        /**< The ethdev port's, the verbs device's, or "shm". */
};

/**
 * Opens a device from a string of the form "driver,key=value,...", such as
 * "roce,port=0,ip=192.0.2.1/24", "verbs,name=mlx5_0" or "shm". Each driver's page lists its keys.
 */
RDMADEV_API int rdmadev_open(const char *spec, struct rdmadev_device **device);

RDMADEV_API int rdmadev_close(struct rdmadev_device *device);

/** The result lives as long as the device. */
RDMADEV_API const struct rdmadev_device_info *
rdmadev_device_get_info(const struct rdmadev_device *device);

/** As of the latest RDMADEV_EVENT_PORT_ACTIVE or RDMADEV_EVENT_PORT_ERR, or of opening. */
RDMADEV_API bool rdmadev_link_is_up(const struct rdmadev_device *device);

/** How to reach a host. A field left at 0 gets the device's default. */
struct rdmadev_path {
    struct rdmadev_gid gid;
    uint8_t mac[6];        /**< The next hop. All zeros leaves it to the device to find. */
    uint8_t traffic_class; /**< The DSCP, times 4, and the ECN bits. */
    uint8_t hop_limit;     /**< 64 by default. */
    uint8_t priority;      /**< From 0 to 7, for the tag of a device on a VLAN. */
    uint32_t flow_label;   /**< 20 bits. It also decides the UDP source port. */
};

RDMADEV_END_DECLS

#endif
