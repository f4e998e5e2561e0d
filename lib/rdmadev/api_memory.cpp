// SPDX-License-Identifier: BSD-3-Clause
// The C API of domains, registration, windows and fast registrations.

#include "handles.hpp"

#include <rte_mbuf.h>

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

void check_access(uint32_t access)
{
    if ((access & ~(kRemoteAccess | RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND)) != 0) {
        fail(EINVAL, "a region cannot have the access flags {:#x}", access);
    }
    if ((access & kRemoteChange) != 0 && (access & RDMADEV_ACCESS_LOCAL_WRITE) == 0) {
        fail(EINVAL, "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE");
    }
}

void check_range(const AddressRange &range, uint64_t lowest)
{
    if (range.start < lowest || range.length == 0 || range.end() < range.start) {
        fail(EINVAL, "{} bytes at {:#x} are not a range that can be registered", range.length,
             range.start);
    }
}

/// Null unless the range holds headers.
std::unique_ptr<const Exposable> checked_for_headers(const AddressRange &range, uint32_t access)
{
    check_access(access);
    check_range(range, 1);
    auto exposable = find_headers(range);
    if (exposable && (access & kRemoteAccess) != 0) {
        fail(EACCES, "remote rights would cover mbuf or mempool headers; use a pool from "
                     "rdmadev_pool_create(), or a window or fast registration over chosen buffers");
    }
    return exposable;
}

std::unique_ptr<Mr> register_range(Pd &pd, const AddressRange &range, uint32_t access)
{
    if ((access & ~RDMADEV_ACCESS_LOCAL_WRITE) == RDMADEV_ACCESS_PRIVATE) {
        check_range(range, 1);
        auto region = pd.register_range(range, access & ~RDMADEV_ACCESS_PRIVATE,
                                        std::make_unique<const Exposable>(std::vector(1, range)));
        region->is_private = true;
        return region;
    }
    return pd.register_range(range, access, checked_for_headers(range, access));
}

void close_to_binds(Mr &region)
{
    if (region.belongs_to_pool) {
        fail(EINVAL, "this region is part of a pool; use rdmadev_pool_unregister()");
    }
    if (!region.close_to_binds()) {
        fail(EBUSY, "a window or a fast registration lies over the region; invalidate or "
                    "destroy that first");
    }
}

} // namespace

int rdmadev_pd_create(rdmadev_device *device, rdmadev_pd **pd)
{
    return create(pd, [&] { return object<Device>(device, "device").create_pd(); });
}

int rdmadev_pd_destroy(rdmadev_pd *pd)
{
    return destroy<Pd>(pd, "domain");
}

int rdmadev_mem_alloc(size_t size, void **memory)
{
    return guarded([&] {
        void *&result = required(memory, "the pointer for the result");
        result = Allocation::create(size);
    });
}

int rdmadev_mem_free(void *memory)
{
    return guarded([&] {
        if (memory != nullptr) {
            Allocation::destroy(memory);
        }
    });
}

int rdmadev_mr_register(rdmadev_pd *pd, void *addr, size_t length, uint32_t access, rdmadev_mr **mr)
{
    return create(mr, [&] {
        return register_range(object<Pd>(pd, "pd"), {address_of(addr), length}, access);
    });
}

int rdmadev_mr_register_at(rdmadev_pd *pd, void *addr, size_t length, uint64_t iova,
                           uint32_t access, rdmadev_mr **mr)
{
    if (iova == address_of(addr)) {
        return rdmadev_mr_register(pd, addr, length, access, mr);
    }
    return create(mr, [&] {
        const AddressRange memory{address_of(addr), length};
        checked_for_headers(memory, access);
        check_range({iova, length}, 0);
        return object<Pd>(pd, "pd").register_moved(memory, iova, access);
    });
}

int rdmadev_mr_register_dmabuf(rdmadev_pd *pd, int fd, uint64_t offset, size_t length,
                               uint64_t iova, uint32_t access, rdmadev_mr **mr)
{
    return create(mr, [&] {
        check_access(access);
        check_range({iova, length}, 0);
        return object<Pd>(pd, "pd").register_dmabuf(fd, offset, {iova, length}, access);
    });
}

int rdmadev_mr_set_access(rdmadev_mr *mr, uint32_t access)
{
    return guarded([&] {
        Mr &self = object<Mr>(mr, "mr");
        if (self.is_private) {
            fail(EINVAL, "a PRIVATE region keeps the rights that it was registered with");
        }
        checked_for_headers(self.range(), access);
        close_to_binds(self);
        const auto reopen = [](Mr *region) { region->reopen_to_binds(); };
        const std::unique_ptr<Mr, decltype(reopen)> closed{&self};
        self.set_access(access);
    });
}

int rdmadev_mr_deregister(rdmadev_mr *mr)
{
    return guarded([&] {
        auto *self = static_cast<Mr *>(mr);
        if (self == nullptr) {
            return 0;
        }
        close_to_binds(*self);
        try {
            self->revoke();
        } catch (...) {
            self->reopen_to_binds();
            throw;
        }
        return destroy<Mr>(mr);
    });
}

uint32_t rdmadev_mr_lkey(const rdmadev_mr *mr)
{
    return mr != nullptr ? static_cast<const Mr *>(mr)->keys().local : 0;
}

uint32_t rdmadev_mr_rkey(const rdmadev_mr *mr)
{
    return mr != nullptr ? static_cast<const Mr *>(mr)->keys().remote : 0;
}

int rdmadev_pool_register(rdmadev_pd *pd, rte_mempool *pool, uint32_t access)
{
    return guarded([&] {
        Pd &self = object<Pd>(pd, "pd");
        PoolTable::Regions regions;
        for (const AddressRange &range : data_ranges(required(pool, "pool"))) {
            regions.push_back(register_range(self, range, access));
            regions.back()->belongs_to_pool = true;
        }
        if (regions.empty()) {
            fail(EINVAL, "pool '{}' has no memory yet; populate it first", pool->name);
        }
        self.pools().insert(*pool, std::move(regions));
    });
}

int rdmadev_pool_unregister(rdmadev_pd *pd, rte_mempool *pool)
{
    return guarded([&] { object<Pd>(pd, "pd").pools().erase(required(pool, "pool")); });
}

rdmadev_mr *rdmadev_pool_mr(const rdmadev_pd *pd, const rte_mempool *pool, const void *addr,
                            size_t length)
{
    return pd != nullptr ? static_cast<const Pd *>(pd)->pools().find(pool, address_of(addr), length)
                         : nullptr;
}

rdmadev_mr *rdmadev_mbuf_mr(const rdmadev_pd *pd, const rte_mbuf *mbuf)
{
    return mbuf != nullptr ? rdmadev_pool_mr(pd, data_pool(*mbuf),
                                             rte_pktmbuf_mtod(mbuf, const void *), mbuf->data_len)
                           : nullptr;
}

int rdmadev_mw_create(rdmadev_worker *worker, rdmadev_pd *pd, rdmadev_mw_type type, rdmadev_mw **mw)
{
    return create(mw, [&] {
        auto &self = object<Worker>(worker, "worker");
        in_range(type, RDMADEV_MW_TYPE_1, RDMADEV_MW_TYPE_2, "the window's type");
        self.device().require(type == RDMADEV_MW_TYPE_1 ? RDMADEV_CAP_MW_TYPE_1
                                                        : RDMADEV_CAP_MW_TYPE_2,
                              "windows of this type");
        return self.create_window(domain_for(self, pd), type);
    });
}

int rdmadev_mw_destroy(rdmadev_mw *mw)
{
    return destroy<Bindable>(mw);
}

uint32_t rdmadev_mw_next_key(rdmadev_mw *mw)
{
    return mw != nullptr ? static_cast<Bindable *>(mw)->next_key() : 0;
}

int rdmadev_fastreg_create(rdmadev_worker *worker, rdmadev_pd *pd, uint32_t max_buffers,
                           rdmadev_fastreg **region)
{
    return create(region, [&] {
        auto &self = object<Worker>(worker, "worker");

        in_range(max_buffers, 1, self.device().info().max_sge, "max_buffers");
        return self.create_fastreg(domain_for(self, pd), max_buffers);
    });
}

int rdmadev_fastreg_destroy(rdmadev_fastreg *region)
{
    return destroy<Bindable>(region);
}

uint32_t rdmadev_fastreg_next_key(rdmadev_fastreg *region)
{
    return region != nullptr ? static_cast<Bindable *>(region)->next_key() : 0;
}
