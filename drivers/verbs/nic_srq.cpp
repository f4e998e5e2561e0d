// SPDX-License-Identifier: BSD-3-Clause
#include "nic_srq.hpp"

#include "memory.hpp"
#include "nic_qp.hpp"

#include <rte_mbuf.h>

namespace rdmadev::verbs {

SharedQueue::SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr)
    : core::Srq(worker, attr), slots_(attr.max_wr, Slot{.shared = this}),
      addressee_{.mailbox = &worker.mailbox(), .srq = this}
{
    for (Slot &slot : slots_) {
        stack_.push_back(&slot);
    }
    first_free_ = stack_.data();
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

QueuePair *SharedQueue::find_qp(uint32_t number) const noexcept
{
    const auto found = owner().qps().find(number);
    return found != owner().qps().end() ? found->second : nullptr;
}

bool SharedQueue::fail(Slot &slot, QueuePair *qp, rdmadev_wc_status status, rdmadev_wc &wc) noexcept
{
    *--first_free_ = &slot;
    rte_mbuf *const mbuf = std::exchange(slot.mbuf, nullptr);
    if (qp == nullptr) {
        rte_pktmbuf_free(mbuf);
        return false;
    }
    wc = qp->failure(slot.wr_id, mbuf, status, RDMADEV_WC_RECV);
    qp->fail(); // rxe leaves a UC or UD QP as it is.
    return true;
}

void SharedQueue::arm(uint32_t limit)
{
    owner().catch_up(); // An event that has come is for the limit before.
    ibv_srq_attr attr{.srq_limit = limit};
    check(ibv_modify_srq(get(), &attr, IBV_SRQ_LIMIT), "ibv_modify_srq");
    limit_ = limit;
}

/// Not every provider can be asked.
uint32_t SharedQueue::limit()
{
    owner().catch_up();
    return limit_;
}

} // namespace rdmadev::verbs
