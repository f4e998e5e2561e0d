/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_BASE_H
#define RDMADEV_BASE_H

/** @file The opaque handles, and how errors are reported. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RDMADEV_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define RDMADEV_BEGIN_DECLS extern "C" {
#define RDMADEV_END_DECLS }
/* Lets an enum hold any value that a C caller may pass. */
#define RDMADEV_ENUM(name) enum name : unsigned
#else
#define RDMADEV_BEGIN_DECLS
#define RDMADEV_END_DECLS
#define RDMADEV_ENUM(name) enum name
#endif

RDMADEV_BEGIN_DECLS

struct rte_mbuf;
struct rte_mempool;

struct rdmadev_ah;
struct rdmadev_cq;
struct rdmadev_device;
struct rdmadev_fastreg;
struct rdmadev_listener;
struct rdmadev_mr;
struct rdmadev_mw;
struct rdmadev_pd;
struct rdmadev_qp;
struct rdmadev_request;
struct rdmadev_srq;
struct rdmadev_worker;

/** Why the calling thread's last failed call failed. Valid until its next one fails. */
RDMADEV_API const char *rdmadev_last_error(void);

/** Sets rte_errno and that text, for a layer on top of the library. Returns -@p code. */
RDMADEV_API int rdmadev_set_last_error(int code, const char *text);

/** The library's version, such as "0.1.0". */
RDMADEV_API const char *rdmadev_version(void);

RDMADEV_END_DECLS

#endif
