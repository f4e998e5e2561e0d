/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_H
#define RDMADEV_H

/**
 * @file
 * rdmadev: a poll-mode RDMA device class for DPDK.
 *
 * Objects
 *
 *     device ── protection domain ── registered ranges and mempools
 *        └───── worker ── completion queues (CQs), queue pairs (QPs),
 *                         shared receive queues (SRQs), address handles,
 *                         listeners, memory windows, fast registrations
 *
 * Create them from the top and destroy them from the bottom. Destroying an object that another
 * still uses fails with -EBUSY and changes nothing. Destroying NULL succeeds.
 *
 * To move mbufs with none of these but a device and a worker, see <rdmadev/channel.h>.
 *
 * Call order
 *
 * Start EAL, and the port of a device that has one. Open a device, create a worker, a domain, a CQ
 * and a QP, register memory, and connect the QP. Then loop over the four calls of the data path:
 * rdmadev_post_send(), rdmadev_post_recv(), rdmadev_worker_poll() and rdmadev_cq_poll(). For data
 * they take no lock, allocate nothing but mbufs and never block. Their only system calls wake a
 * worker that waits or, on shm, look for peers that have come or gone.
 *
 * Threads
 *
 * A worker and everything created on it are used by one thread at a time, normally one lcore.
 * Devices, domains, registration and counters may be used from any thread.
 *
 * Errors
 *
 * A call that returns int gives a negative errno value on failure and changes nothing. A posting
 * call returns a count, and sets rte_errno if it is short. Either way rdmadev_last_error() names
 * the cause. Work that fails after it was accepted says so in its completion.
 *
 * Statuses, opcodes, flags, events and states have the values that libibverbs gives them.
 */

#include <rdmadev/capture.h>
#include <rdmadev/channel.h>
#include <rdmadev/cm.h>
#include <rdmadev/counters.h>
#include <rdmadev/cq.h>
#include <rdmadev/datagram.h>
#include <rdmadev/device.h>
#include <rdmadev/memory.h>
#include <rdmadev/post.h>
#include <rdmadev/qp.h>
#include <rdmadev/srq.h>
#include <rdmadev/worker.h>

#endif
