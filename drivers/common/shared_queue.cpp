// SPDX-License-Identifier: BSD-3-Clause
#include "shared_queue.hpp"

namespace rdmadev::soft {

SharedQueue::SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr)
    : SharedQueue(worker, attr, Arena::behind(this))
{}

SharedQueue::SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr, Arena arena)
    : Srq(worker, attr), engine_(worker), receives_({attr.max_wr, attr.max_sge}, arena),
      memory_(worker.new_access(pd()))
{}

SharedQueue::~SharedQueue()
{
    engine_.on_engine([this] {
        event_hook_.unlink();
        receives_.reset();
    });
}

uint32_t SharedQueue::post(std::span<const rdmadev_recv_wr> requests) noexcept
{
    return receives_.post(pd(), requests, engine_.scratch(attr().max_sge));
}

void SharedQueue::arm(uint32_t limit)
{
    engine_.on_engine([this, limit] { limit_ = limit; });
}

uint32_t SharedQueue::limit()
{
    uint32_t limit = 0;
    engine_.on_engine([this, &limit] { limit = limit_; });
    return limit;
}

bool SharedQueue::lend_to(RecvQueue &queue) noexcept
{
    if (!receives_.available()) {
        return false;
    }
    queue.take_from(receives_);
    if (limit_ != 0 && receives_.count_available() < limit_) [[unlikely]] {
        limit_ = 0;
        engine_.raise_limit_event(event_hook_);
    }
    return true;
}

} // namespace rdmadev::soft
