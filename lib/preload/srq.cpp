// SPDX-License-Identifier: BSD-3-Clause
// Shared receive queues.

#include "objects.hpp"

#include <algorithm>

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *srq_init_attr)
{
    if (!is_ours(pd->context)) {
        return REAL(ibv_create_srq)(pd, srq_init_attr);
    }
    return create([&](Adapter &adapter) {
        ibv_srq_attr &sizes = srq_init_attr->attr;
        require(sizes.max_wr != 0 && sizes.max_wr <= kMaxWr && sizes.max_sge <= kMaxSge,
                "the SRQ's sizes are out of range");
        sizes.max_sge = std::max(sizes.max_sge, 1U);
        auto srq = std::make_unique<Srq>();
        srq->adapter = &adapter;
        srq->inner =
            rdmadev::Srq{adapter.backend.worker(),
                         {adapter.find<Pd>(pd).inner, sizes.max_wr, sizes.max_sge, srq.get()}};
        srq->face.visible = {.srq_context = srq_init_attr->srq_context, .pd = pd};
        return adapter.add(srq, pd->context);
    });
}

int ibv_modify_srq(ibv_srq *srq, ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    if (!is_ours(srq->context)) {
        return REAL(ibv_modify_srq)(srq, srq_attr, srq_attr_mask);
    }
    return control([&](Adapter &adapter) {
        Srq &own = adapter.find<Srq>(srq);
        if ((srq_attr_mask & ~IBV_SRQ_LIMIT) != 0) {
            fail(EOPNOTSUPP, "an SRQ cannot be resized");
        }
        if (srq_attr_mask != 0) {
            own.inner.arm(srq_attr->srq_limit);
        }
    });
}

int ibv_query_srq(ibv_srq *srq, ibv_srq_attr *srq_attr)
{
    if (!is_ours(srq->context)) {
        return REAL(ibv_query_srq)(srq, srq_attr);
    }
    return control([&](Adapter &adapter) {
        rdmadev_srq_attr attr{};
        rdmadev::check(rdmadev_srq_query(adapter.find<Srq>(srq).inner, &attr));
        *srq_attr = {attr.max_wr, attr.max_sge, attr.limit};
    });
}

int ibv_destroy_srq(ibv_srq *srq)
{
    return is_ours(srq->context) ? destroy<Srq>(srq) : REAL(ibv_destroy_srq)(srq);
}
