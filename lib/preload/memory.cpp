// SPDX-License-Identifier: BSD-3-Clause
// Domains, regions and windows.

#include "objects.hpp"

namespace rdmadev::preload {
namespace {

constexpr unsigned kRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                             IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
/// Hints that a device is free to ignore.
constexpr unsigned kHints = unsigned{IBV_ACCESS_HUGETLB} | IBV_ACCESS_OPTIONAL_RANGE;

uint32_t rights_of(unsigned access)
{
    if ((access & IBV_ACCESS_ON_DEMAND) != 0) {
        fail(EOPNOTSUPP, "the device has no on-demand paging");
    }
    require((access & ~(kRights | kHints | IBV_ACCESS_ZERO_BASED)) == 0, "unknown access flags");
    return access & kRights;
}

rdmadev_mr *register_range(const Pd &pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    const uint32_t rights = rights_of(access);
    rdmadev_mr *mr = nullptr;
    if (length == 0) { // To the device that is no range, so its keys are those of a byte of ours.
        static std::byte nothing{};
        check(rdmadev_mr_register(pd.inner, &nothing, sizeof nothing, 0, &mr));
        return mr;
    }
    check(rdmadev_mr_register_at(pd.inner, addr, length,
                                 (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : iova, rights, &mr));
    return mr;
}

void take_over(Mr &mr, rdmadev_mr *inner, Pd &pd, void *addr, size_t length,
               unsigned access) noexcept
{
    mr.inner = inner;
    mr.access = access;
    mr.pd = &pd;
    ++pd.users;
    ibv_mr &visible = mr.face.visible;
    visible.pd = &pd.face.visible;
    visible.addr = addr;
    visible.length = length;
    visible.lkey = rdmadev_mr_lkey(inner);
    visible.rkey = rdmadev_mr_rkey(inner);
}

ibv_mr *reg_mr(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    return create([&](Adapter &adapter) {
        return &make_mr(adapter, pd, addr, length, iova, access).face.visible;
    });
}

ibv_mw *alloc_mw(ibv_pd *pd, ibv_mw_type type)
{
    return create([&](Adapter &adapter) {
        auto mw = std::make_unique<Mw>();
        mw->inner = Window{adapter.backend.worker(), adapter.find<Pd>(pd).inner,
                           static_cast<rdmadev_mw_type>(type)};
        mw->first_key = mw->inner.next_key();
        mw->face.visible = {.pd = pd, .rkey = mw->first_key, .type = type};
        return adapter.add(mw, pd->context);
    });
}

/// One lock serves all threads, so a thread domain changes nothing. Nor is anything allocated
/// through the program.
ibv_pd *alloc_parent_domain(ibv_context *context, ibv_parent_domain_init_attr *attr)
{
    return create([&](Adapter &adapter) {
        auto pd = std::make_unique<Pd>();
        Pd &base = adapter.find<Pd>(attr->pd, context);
        pd->base = &base;
        pd->inner = base.inner;
        ibv_pd *visible = adapter.add(pd, context);
        ++base.users;
        return visible;
    });
}

} // namespace

void Pd::release()
{
    own.reset();
    if (base != nullptr) {
        --base->users;
    }
}

void Mr::release()
{
    check(rdmadev_mr_deregister(inner));
    --pd->users;
    if (memory != nullptr) {
        --memory->users;
    }
}

ibv_pd *make_pd(Adapter &adapter, ibv_context *context)
{
    auto pd = std::make_unique<Pd>();
    pd->own = rdmadev::Pd{adapter.backend.device()};
    pd->inner = pd->own;
    return adapter.add(pd, context);
}

Mr &make_mr(Adapter &adapter, ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    Pd &domain = adapter.find<Pd>(pd);
    auto mr = std::make_unique<Mr>();
    take_over(*mr, register_range(domain, addr, length, iova, access), domain, addr, length,
              access);
    mr->iova = iova;
    return adapter.add(mr, mr->face.visible, pd->context);
}

void add_memory_calls(verbs_context &verbs) noexcept
{
    verbs.context.ops.alloc_mw = alloc_mw;
    verbs.context.ops.dealloc_mw = [](ibv_mw *mw) { return destroy<Mw>(mw, "dealloc_mw"); };
    verbs.alloc_parent_domain = alloc_parent_domain;
    verbs.alloc_td = [](ibv_context *context, ibv_td_init_attr * /*attr*/) {
        return create(
            [context](Adapter &) { return std::make_unique<ibv_td>(ibv_td{context}).release(); },
            "alloc_td");
    };
    verbs.dealloc_td = [](ibv_td *td) {
        delete td;
        return 0;
    };
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

ibv_pd *ibv_alloc_pd(ibv_context *context)
{
    if (!is_ours(context)) {
        return REAL(ibv_alloc_pd)(context);
    }
    return create([&](Adapter &adapter) { return make_pd(adapter, context); });
}

int ibv_dealloc_pd(ibv_pd *pd)
{
    return is_ours(pd->context) ? destroy<Pd>(pd) : REAL(ibv_dealloc_pd)(pd);
}

ibv_mr *ibv_reg_mr(ibv_pd *pd, void *addr, size_t length, int access)
{
    return is_ours(pd->context)
               ? reg_mr(pd, addr, length, reinterpret_cast<uintptr_t>(addr), access)
               : REAL(ibv_reg_mr)(pd, addr, length, access);
}

ibv_mr *ibv_reg_mr_iova(ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    return is_ours(pd->context) ? reg_mr(pd, addr, length, iova, access)
                                : REAL(ibv_reg_mr_iova)(pd, addr, length, iova, access);
}

ibv_mr *ibv_reg_mr_iova2(ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    return is_ours(pd->context) ? reg_mr(pd, addr, length, iova, access)
                                : REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

/// With another range or domain the region gets new keys. A failure leaves it as it was.
int ibv_rereg_mr(ibv_mr *mr, int flags, ibv_pd *pd, void *addr, size_t length, int access)
{
    if (!is_ours(mr->context)) {
        return REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
    }
    const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
    const bool changes_access = (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0;
    if ((flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) != 0 || (access != 0 && !changes_access) ||
        (moves && (addr == nullptr || length == 0))) {
        errno = EINVAL;
        return IBV_REREG_MR_ERR_INPUT;
    }
    const int error = control([&](Adapter &adapter) {
        Mr &own = adapter.find<Mr>(mr);
        require(own.memory == nullptr, "a region of device memory cannot be changed");
        if (flags == IBV_REREG_MR_CHANGE_ACCESS && mr->length != 0) {
            rdmadev::check(rdmadev_mr_set_access(own.inner, rights_of(access)));
            own.access = access;
            return;
        }
        Pd &domain =
            (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? adapter.find<Pd>(pd, mr->context) : *own.pd;
        void *start = moves ? addr : mr->addr;
        const size_t size = moves ? length : mr->length;
        const unsigned rights = changes_access ? access : own.access;
        const uint64_t iova = moves ? reinterpret_cast<uintptr_t>(addr) : own.iova;
        std::unique_ptr<rdmadev_mr, decltype(&rdmadev_mr_deregister)> next{
            register_range(domain, start, size, iova, rights), rdmadev_mr_deregister};
        own.release();
        take_over(own, next.release(), domain, start, size, rights);
        own.iova = iova;
    });
    return error != 0 ? IBV_REREG_MR_ERR_CMD : 0;
}

int ibv_dereg_mr(ibv_mr *mr)
{
    return is_ours(mr->context) ? destroy<Mr>(mr) : REAL(ibv_dereg_mr)(mr);
}
