/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_DATAGRAM_H
#define RDMADEV_DATAGRAM_H

/**
 * @file
 * Unreliable datagrams (UD), and the address handles that they are sent to.
 *
 * A send succeeds once its packet is built, and has left when rdmadev_worker_poll() returns 0 or
 * the worker is armed, unless the port is refusing packets or another worker has to send it. A
 * datagram is dropped and counted if it finds no receive, does not fit the next one, or has the
 * wrong Q_Key, so no sender can harm a UD QP.
 */

#include <rdmadev/device.h>

RDMADEV_BEGIN_DECLS

/** The Q_Key that librdmacm gives its UD QPs, and expects of their peers. */
#define RDMADEV_DEFAULT_QKEY 0x01234567U

/** A UD receive starts with this many bytes: the IPv6 header, or 20 zeros and the IPv4 header. */
#define RDMADEV_GRH_SIZE 40

/** Takes a UD QP from RESET or INIT to RTS. */
RDMADEV_API int rdmadev_qp_enable(struct rdmadev_qp *qp, uint32_t qkey);

/**
 * Creates a handle for @p worker's UD QPs in @p pd, and starts to find the next hop. A send that
 * needs it waits, and so do those behind it, until a second has passed without an answer. From then
 * until there is one, datagrams for that host are dropped and counted.
 *
 * @retval -ENETUNREACH The host is outside the subnet, and there is no gateway.
 */
RDMADEV_API int rdmadev_ah_create(struct rdmadev_worker *worker, struct rdmadev_pd *pd,
                                  const struct rdmadev_path *path, struct rdmadev_ah **ah);

RDMADEV_API int rdmadev_ah_destroy(struct rdmadev_ah *ah);

/** The way back to a datagram's sender, from the first RDMADEV_GRH_SIZE bytes of its receive. */
RDMADEV_API int rdmadev_path_from_grh(const void *grh, struct rdmadev_path *path);

RDMADEV_END_DECLS

#endif
