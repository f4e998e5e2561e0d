// SPDX-License-Identifier: BSD-3-Clause
#include "timer.hpp"

namespace rdmadev::soft {

void TimerQueue::expire(Time now) noexcept
{
    constexpr unsigned kPerStep = 64;
    for (unsigned count = 0; count < kPerStep && next() <= now; ++count) {
        Timer &timer = *entries_.begin()->second;
        const Time due = timer.due_;
        timer.cancel();
        if (due <= now) {
            timer.on_timer();
        } else {
            timer.start(due);
        }
    }
}

Timer::Timer(TimerQueue &queue) : queue_(&queue)
{
    TimerQueue::Entries own;
    node_ = own.extract(own.emplace(kNever, this));
}

void Timer::cancel() noexcept
{
    stop();
    dequeue();
}

void Timer::enqueue() noexcept
{
    dequeue();
    node_.key() = queued_for_ = due_;
    place_ = queue_->entries_.insert(std::move(node_));
}

void Timer::dequeue() noexcept
{
    if (queued_for_ != kNever) {
        node_ = queue_->entries_.extract(place_);
        queued_for_ = kNever;
    }
}

} // namespace rdmadev::soft
