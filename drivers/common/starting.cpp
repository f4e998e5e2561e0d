// SPDX-License-Identifier: BSD-3-Clause
#include "starting.hpp"

namespace rdmadev::soft {

Attempt start_key_change(QueuePair &qp, const Request &request) noexcept
{
    SendQueue &sends = qp.sends();
    if (!sends.is_new(request.position)) {
        return Attempt::sent; // It runs once, however often its neighbours are resent.
    }
    switch (qp.memory().change_key(request)) {
    case KeyChange::refused:
        return Attempt::bad_key_change;
    case KeyChange::pending:
        return Attempt::again;
    case KeyChange::done:
        break;
    }
    sends.start_up_to(request.end());
    if (sends.finished() == request.position) {
        sends.finish_up_to(request.end());
        qp.schedule_delivery();
    }
    return Attempt::sent;
}

bool examine_start(QueuePair &qp, const Request &request, uint32_t fetches, uint32_t max_fetches,
                   core::Diagnosis &diagnosis)
{
    if (!may_start(qp, request, fetches != 0)) {
        if (qp.state() != RDMADEV_QPS_SQD) {
            diagnosis.wait(core::Wait::fence, "request {} is fenced, and earlier {} are under way",
                           request.header().wr_id,
                           request.opcode() == RDMADEV_WR_LOCAL_INV ? "requests"
                                                                    : "READs or atomics");
        }
        return true;
    }
    if (core::kFetches.has(request.opcode()) && max_fetches != 0 && fetches >= max_fetches) {
        diagnosis.wait(core::Wait::read_limit,
                       "it has {} READs or atomics under way, its max_rd_atomic", max_fetches);
        return true;
    }
    return false;
}

} // namespace rdmadev::soft
