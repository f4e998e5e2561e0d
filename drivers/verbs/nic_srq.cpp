// SPDX-License-Identifier: BSD-3-Clause
#include "nic_srq.hpp"

#include "memory.hpp"

#include <rte_mbuf.h>

namespace rdmadev::verbs {

SharedQueue::SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr)
    : core::Srq(worker, attr), slots_(attr.max_wr, Slot{.shared = this}),
      addressee_{.mailbox = &worker.mailbox(), .srq = this}
{
    for (Slot &slot : slots_) {
        free_.push_back(&slot);
    }
    ibv_srq_init_attr init{.srq_context = &addressee_, .attr = {attr.max_wr, attr.max_sge}};
    srq_ = made(ibv_create_srq(provider_pd(pd()), &init), "ibv_create_srq");
}

SharedQueue::~SharedQueue()
{
    srq_.reset();
    owner().forget_events(static_cast<rdmadev_srq *>(this));
    for (const Slot &slot : slots_) {
        rte_pktmbuf_free(slot.mbuf);
    }
}

void SharedQueue::arm(uint32_t limit)
{
    ibv_srq_attr attr{.srq_limit = limit};
    check(ibv_modify_srq(get(), &attr, IBV_SRQ_LIMIT), "ibv_modify_srq");
}

uint32_t SharedQueue::limit()
{
    ibv_srq_attr attr{};
    check(ibv_query_srq(get(), &attr), "ibv_query_srq");
    return attr.srq_limit;
}

} // namespace rdmadev::verbs
