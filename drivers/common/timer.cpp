// SPDX-License-Identifier: BSD-3-Clause
#include "timer.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace rdmadev::soft {

size_t TimerQueue::bucket_of(Time moment) const noexcept
{
    return moment <= base_ ? 0
                           : std::bit_width(static_cast<uint64_t>(moment.count() ^ base_.count()));
}

void TimerQueue::find_next() noexcept
{
    const auto *first =
        std::ranges::find_if(buckets_, [](const Bucket &each) { return !each.timers.empty(); });
    next_ = first != buckets_.end() ? first->earliest : kNever;
}

void TimerQueue::expire(Time now) noexcept
{
    constexpr unsigned kPerStep = 64;
    Bucket &passed = buckets_.front();
    for (size_t index = 1, last = bucket_of(now); index <= last; ++index) {
        passed.timers.splice(buckets_[index].timers);
    }
    base_ = std::max(base_, now);
    passed.earliest = next_;
    for (unsigned count = 0; count < kPerStep && !passed.timers.empty(); ++count) {
        Timer &timer = *passed.timers.pop_front();
        const Time due = std::exchange(timer.due_, timer.queued_for_ = kNever);
        if (due <= base_) {
            timer.on_timer();
        } else {
            timer.start(due);
        }
    }
    find_next();
}

void Timer::cancel() noexcept
{
    due_ = queued_for_ = kNever;
    if (hook_.linked()) {
        hook_.unlink();
        queue_->find_next();
    }
}

void Timer::enqueue() noexcept
{
    hook_.unlink();
    queued_for_ = due_;
    TimerQueue::Bucket &bucket = queue_->buckets_[queue_->bucket_of(due_)];
    bucket.earliest = bucket.timers.empty() ? due_ : std::min(bucket.earliest, due_);
    bucket.timers.push_back(hook_);
    queue_->next_ = std::min(queue_->next_, due_);
}

} // namespace rdmadev::soft
