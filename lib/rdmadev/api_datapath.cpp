// SPDX-License-Identifier: BSD-3-Clause
// The C API's data path: one check and one indirect call for each burst.

#include "driver.hpp"

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

namespace {

[[maybe_unused]] Worker &worker_of(Worker &worker) noexcept
{
    return worker;
}

Worker &worker_of(const auto &queue) noexcept
{
    return queue.worker();
}

/// Whether the call can go ahead.
template <class T> bool usable(T *object, const void *array = nullptr, uint32_t count = 0) noexcept
{
    if (object == nullptr || (array == nullptr && count != 0)) [[unlikely]] {
        return refuse("the handle or the array is NULL");
    }
#ifndef NDEBUG
    worker_of(*object).check_owner();
#endif
    return true;
}

} // namespace

uint32_t rdmadev_post_send(rdmadev_qp *qp, const rdmadev_send_wr *wr, uint32_t count)
{
    auto *self = static_cast<Qp *>(qp);
    return usable(self, wr, count) ? self->post_send({wr, count}) : 0;
}

uint32_t rdmadev_post_recv(rdmadev_qp *qp, const rdmadev_recv_wr *wr, uint32_t count)
{
    auto *self = static_cast<Qp *>(qp);
    return usable(self, wr, count) ? self->post_recv({wr, count}) : 0;
}

uint32_t rdmadev_post_srq_recv(rdmadev_srq *srq, const rdmadev_recv_wr *wr, uint32_t count)
{
    auto *self = static_cast<Srq *>(srq);
    return usable(self, wr, count) ? self->post({wr, count}) : 0;
}

uint16_t rdmadev_worker_feed(rdmadev_worker *worker, rte_mbuf **burst, uint16_t count)
{
    auto *self = static_cast<Worker *>(worker);
    return usable(self, static_cast<void *>(burst), count)
               ? static_cast<uint16_t>(self->feed({burst, count}))
               : count;
}

uint32_t rdmadev_worker_poll(rdmadev_worker *worker)
{
    auto *self = static_cast<Worker *>(worker);
    return usable(self) ? self->poll() : 0;
}

uint32_t rdmadev_cq_poll(rdmadev_cq *cq, rdmadev_wc *wc, uint32_t count)
{
    auto *self = static_cast<Cq *>(cq);
    return usable(self, wc, count) ? self->poll({wc, count}) : 0;
}

uint32_t rdmadev_worker_poll_events(rdmadev_worker *worker, rdmadev_event *events, uint32_t count)
{
    auto *self = static_cast<Worker *>(worker);
    return usable(self, events, count) ? self->poll_events({events, count}) : 0;
}

uint32_t rdmadev_cm_poll(rdmadev_worker *worker, rdmadev_cm_event *events, uint32_t count)
{
    auto *self = static_cast<Worker *>(worker);
    return usable(self, events, count) ? self->poll_cm({events, count}) : 0;
}
