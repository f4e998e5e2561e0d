/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_CAPTURE_H
#define RDMADEV_CAPTURE_H

/**
 * @file
 * Packet capture, to a pcap file with nanosecond times that Wireshark decodes as RoCE.
 *
 * A capture holds what all the device's workers, present and future, receive and send. A packet
 * from the device to itself is there once. Injected loss strikes before it sees a packet that is
 * sent, and after it sees one that is received.
 * Each worker writes its own bursts, under a lock and with a system call, so a capture slows
 * traffic down and misses none. Any thread may make these calls.
 */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/** A field left at 0 sets no limit. */
struct rdmadev_capture_attr {
    uint32_t snap_length;   /**< Bytes kept of each frame. 128 holds every RoCE header. */
    uint64_t max_file_size; /**< In bytes. The first frame that does not fit ends the writing. */
};

struct rdmadev_capture_stats {
    uint64_t packets;   /**< In the file. */
    uint64_t missed;    /**< Not written, since the file had reached its limit or had failed. */
    uint64_t file_size; /**< In bytes. */
    int error;          /**< Why writing failed, such as ENOSPC, or 0. The limit is no failure. */
};

/**
 * Creates or replaces the file at @p path, and starts to capture. @p attr may be NULL.
 *
 * Fails with -ENOTSUP without RDMADEV_CAP_CAPTURE, with -EBUSY if the device or the file has a
 * capture already, and otherwise as creating the file does.
 */
RDMADEV_API int rdmadev_capture_start(struct rdmadev_device *device, const char *path,
                                      const struct rdmadev_capture_attr *attr);

/** Fails with -ESRCH if the device has no capture. */
RDMADEV_API int rdmadev_capture_get_stats(struct rdmadev_device *device,
                                          struct rdmadev_capture_stats *stats);

/**
 * Ends the capture, as closing the device does too, and fills @p stats unless that is NULL.
 *
 * If writing had failed it does all that and returns the failure, such as -ENOSPC; the file then
 * holds whole packets up to that point. Fails with -ESRCH if the device has no capture.
 */
RDMADEV_API int rdmadev_capture_stop(struct rdmadev_device *device,
                                     struct rdmadev_capture_stats *stats);

RDMADEV_END_DECLS

#endif
