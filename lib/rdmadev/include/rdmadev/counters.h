/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_COUNTERS_H
#define RDMADEV_COUNTERS_H

/**
 * @file
 * Named counters. A worker's include those of all its QPs, past and present, and a device's those
 * of all its workers. Resetting an object's counters leaves those of the others as they are.
 *
 * Each reading call fills up to @p count entries and returns how many counters the object has.
 * Those that its driver does not keep are left out.
 */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/** No object has more counters than this. */
#define RDMADEV_MAX_COUNTERS 128

struct rdmadev_counter {
    const char *name;
    const char *description;
    uint64_t value;
};

RDMADEV_API int rdmadev_device_counters(struct rdmadev_device *device,
                                        struct rdmadev_counter *counters, uint32_t count);
RDMADEV_API int rdmadev_worker_counters(struct rdmadev_worker *worker,
                                        struct rdmadev_counter *counters, uint32_t count);
RDMADEV_API int rdmadev_qp_counters(struct rdmadev_qp *qp, struct rdmadev_counter *counters,
                                    uint32_t count);

RDMADEV_API int rdmadev_device_reset_counters(struct rdmadev_device *device);
RDMADEV_API int rdmadev_worker_reset_counters(struct rdmadev_worker *worker);
RDMADEV_API int rdmadev_qp_reset_counters(struct rdmadev_qp *qp);

RDMADEV_END_DECLS

#endif
