/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_ROCE_H
#define RDMADEV_ROCE_H

/** @file The roce driver's invariant CRC, for pipelines that build or inspect RoCEv2 themselves. */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

struct rdmadev_roce_packet {
    /** An IPv4 or IPv6 header without options, then UDP, the BTH and the rest, in one piece. */
    const void *ip;
    /** From there to the end of the pad, without the ICRC: past the BTH, and a multiple of 4. */
    uint32_t length;
    /** The result. It follows the pad on the wire, little-endian. */
    uint32_t icrc;
};

/** Computes the ICRC of each packet. Needs no EAL. */
RDMADEV_API void rdmadev_roce_icrc(struct rdmadev_roce_packet *packets, uint32_t count);

/**
 * Copies a payload into a packet and returns the packet's ICRC. For a long payload this is faster
 * than doing one after the other.
 *
 * @param offset From @p ip to the payload: past the BTH, and a multiple of 4. The headers before
 * it, and the pad after it, must be in place.
 */
RDMADEV_API uint32_t rdmadev_roce_icrc_copy(void *ip, uint32_t offset, const void *payload,
                                            uint32_t size);

RDMADEV_END_DECLS

#endif
