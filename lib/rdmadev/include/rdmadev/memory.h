/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef RDMADEV_MEMORY_H
#define RDMADEV_MEMORY_H

/**
 * @file
 * Protection domains, registered memory, windows and fast registrations.
 *
 * No remote key ever covers a header of an mbuf or of another mempool object. A registration that
 * would is refused with -EACCES; a bind or fast registration completes with RDMADEV_WC_MW_BIND_ERR.
 * The pools that count are those that exist at registration, so do not free registered memory or
 * build a pool inside it. Registration looks through them all, so no other thread may be creating
 * or freeing one meanwhile.
 */

#include <rdmadev/base.h>

RDMADEV_BEGIN_DECLS

/** Local reading is always allowed. REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE. */
RDMADEV_ENUM(rdmadev_access) {
    RDMADEV_ACCESS_LOCAL_WRITE = 1U << 0U,
    RDMADEV_ACCESS_REMOTE_WRITE = 1U << 1U,
    RDMADEV_ACCESS_REMOTE_READ = 1U << 2U,
    RDMADEV_ACCESS_REMOTE_ATOMIC = 1U << 3U,
    /** Windows may be bound over this region. */
    RDMADEV_ACCESS_MW_BIND = 1U << 4U,
    /** For binding a type 2 window: peers address it from 0. */
    RDMADEV_ACCESS_ZERO_BASED = 1U << 5U,
    /**
     * For rdmadev_mr_register(), beside LOCAL_WRITE alone: no window or fast registration may show
     * it to a peer. Registering it looks at no pool. Not in verbs.
     */
    RDMADEV_ACCESS_PRIVATE = 1U << 30U,
};

/** A key works only on QPs of the domain that it was made in. */
RDMADEV_API int rdmadev_pd_create(struct rdmadev_device *device, struct rdmadev_pd **pd);
RDMADEV_API int rdmadev_pd_destroy(struct rdmadev_pd *pd);

/**
 * Allocates zeroed memory, aligned to a page, that needs no EAL and suits any device. Register all
 * of it with remote rights, and on a device with RDMADEV_CAP_MAPPED_MEMORY the domain's RC peers
 * map it and reach it by themselves. Each allocation keeps a file descriptor, so make few and large
 * ones. A child of fork() shares it.
 */
RDMADEV_API int rdmadev_mem_alloc(size_t size, void **memory);

/** @retval -EBUSY It is still registered. */
RDMADEV_API int rdmadev_mem_free(void *memory);

/**
 * Registers any mapped memory, which must stay mapped until it is deregistered. Requests and peers
 * address it by its virtual addresses.
 *
 * @retval -EFAULT Part of it is not mapped, or is read-only though LOCAL_WRITE was asked for.
 * @retval -ENOMEM A NIC pins it, and the process may not lock that much.
 */
RDMADEV_API int rdmadev_mr_register(struct rdmadev_pd *pd, void *addr, size_t length,
                                    uint32_t access, struct rdmadev_mr **mr);

/**
 * As rdmadev_mr_register(), but requests and peers address it from @p iova. Unless that is @p addr
 * the region is slower to reach, nothing may be bound over it, and a NIC refuses with -ENOTSUP.
 */
RDMADEV_API int rdmadev_mr_register_at(struct rdmadev_pd *pd, void *addr, size_t length,
                                       uint64_t iova, uint32_t access, struct rdmadev_mr **mr);

/**
 * Registers @p length bytes of a dma-buf, such as a GPU's memory, from @p offset on. Requests and
 * peers address them from @p iova, which has the same offset in a page. The descriptor may be
 * closed afterwards.
 */
RDMADEV_API int rdmadev_mr_register_dmabuf(struct rdmadev_pd *pd, int fd, uint64_t offset,
                                           size_t length, uint64_t iova, uint32_t access,
                                           struct rdmadev_mr **mr);

/**
 * Gives a region other rights, under the same keys. Work that uses it during the call may fail.
 *
 * @retval -EINVAL  It is PRIVATE, or part of a pool.
 * @retval -EBUSY   A window or a fast registration lies over it.
 * @retval -ENOTSUP The device is a NIC, or peers may have mapped the region.
 */
RDMADEV_API int rdmadev_mr_set_access(struct rdmadev_mr *mr, uint32_t access);

/**
 * Once this returns no worker touches the memory, and work that still names it fails.
 *
 * @retval -EBUSY A window or a fast registration lies over it. Or a peer that has mapped it has
 *                been in the middle of a copy for 100 ms, and may be stopped: try again later.
 */
RDMADEV_API int rdmadev_mr_deregister(struct rdmadev_mr *mr);

RDMADEV_API uint32_t rdmadev_mr_lkey(const struct rdmadev_mr *mr);
RDMADEV_API uint32_t rdmadev_mr_rkey(const struct rdmadev_mr *mr);

/** How many mempools one domain can have registered. */
#define RDMADEV_MAX_POOLS 256

/**
 * Registers all of a mempool's chunks, or its pinned external buffers, so that its mbufs can be
 * posted as they are. Unregister a pool before freeing it.
 *
 * @retval -EACCES Remote rights were asked for and the pool's data lies among its headers. Use
 *                 rdmadev_pool_create(), or a window or fast registration over chosen buffers.
 * @retval -EEXIST The pool is registered in this domain already.
 */
RDMADEV_API int rdmadev_pool_register(struct rdmadev_pd *pd, struct rte_mempool *pool,
                                      uint32_t access);

/** As rdmadev_mr_deregister(). No thread may be posting the pool's mbufs meanwhile. */
RDMADEV_API int rdmadev_pool_unregister(struct rdmadev_pd *pd, struct rte_mempool *pool);

/**
 * The region of a registered pool that holds these bytes, or NULL. It belongs to the pool's
 * registration. Takes no lock, and the same time however many pools and mbufs there are.
 */
RDMADEV_API struct rdmadev_mr *rdmadev_pool_mr(const struct rdmadev_pd *pd,
                                               const struct rte_mempool *pool, const void *addr,
                                               size_t length);

/** rdmadev_pool_mr() for the data of one mbuf segment, which may be a clone. */
RDMADEV_API struct rdmadev_mr *rdmadev_mbuf_mr(const struct rdmadev_pd *pd,
                                               const struct rte_mbuf *mbuf);

/**
 * Creates an mbuf pool whose data lies in one range apart from its headers, so that it can be
 * registered with remote rights. The arguments are those of rte_pktmbuf_pool_create(), and @p
 * data_room_size is at most 65472.
 */
RDMADEV_API int rdmadev_pool_create(const char *name, uint32_t count, uint32_t cache_size,
                                    uint16_t priv_size, uint16_t data_room_size, int socket_id,
                                    struct rte_mempool **pool);

/**
 * The same, with its data from rdmadev_mem_alloc(). That is not DPDK's memory, so give these mbufs
 * to no port that uses DMA.
 */
RDMADEV_API int rdmadev_pool_create_shared(const char *name, uint32_t count, uint32_t cache_size,
                                           uint16_t priv_size, uint16_t data_room_size,
                                           int socket_id, struct rte_mempool **pool);

/** Frees a pool of either kind and its data, or fails with -EBUSY if it is registered. */
RDMADEV_API int rdmadev_pool_free(struct rte_mempool *pool);

/** rte_pktmbuf_free_bulk(), at a third of the cost for plain mbufs of one pool. None may be NULL.
 */
RDMADEV_API void rdmadev_mbufs_free(struct rte_mbuf **mbufs, uint32_t count);

RDMADEV_ENUM(rdmadev_mw_type) {
    /** Reached through any QP of the domain. Binding again replaces it; a length of 0 unbinds. */
    RDMADEV_MW_TYPE_1 = 1,
    /**
     * Reached only through the QP that bound it. Invalidate it before binding again. It stays bound
     * when that QP is reset, and once the QP is destroyed the window can only be destroyed too.
     */
    RDMADEV_MW_TYPE_2 = 2,
};

/** Creates an unbound window, to be bound by RDMADEV_WR_BIND_MW on one of @p worker's QPs. */
RDMADEV_API int rdmadev_mw_create(struct rdmadev_worker *worker, struct rdmadev_pd *pd,
                                  enum rdmadev_mw_type type, struct rdmadev_mw **mw);

/** Revokes its key if it is bound. */
RDMADEV_API int rdmadev_mw_destroy(struct rdmadev_mw *mw);

/** A fresh key for the window's next bind. Any other value of its low byte will do as well. */
RDMADEV_API uint32_t rdmadev_mw_next_key(struct rdmadev_mw *mw);

/**
 * Creates an empty region for RDMADEV_WR_REG_MR, with room for @p max_buffers. Only @p worker's
 * QPs register it and reach it. Invalidate it before registering it again. Doing otherwise, or
 * registering more buffers, completes with RDMADEV_WC_MW_BIND_ERR.
 */
RDMADEV_API int rdmadev_fastreg_create(struct rdmadev_worker *worker, struct rdmadev_pd *pd,
                                       uint32_t max_buffers, struct rdmadev_fastreg **region);

/** Revokes its key if it is registered. */
RDMADEV_API int rdmadev_fastreg_destroy(struct rdmadev_fastreg *region);

/** A fresh key for the region's next registration. It serves as lkey and as rkey. */
RDMADEV_API uint32_t rdmadev_fastreg_next_key(struct rdmadev_fastreg *region);

RDMADEV_END_DECLS

#endif
