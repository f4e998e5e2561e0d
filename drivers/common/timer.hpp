// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <chrono>
#include <map>

namespace rdmadev::soft {

/// A moment on the engine's clock, or a span of it.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

class Timer;

/// An engine's timers, by the earliest moment at which each may be due.
class TimerQueue {
public:
    [[nodiscard]] Time next() const noexcept
    {
        return entries_.empty() ? kNever : entries_.begin()->first;
    }
    /// Fires the timers that are due, up to a bounded number.
    void expire(Time now) noexcept;

private:
    friend Timer;
    using Entries = std::multimap<Time, Timer *>;
    Entries entries_;
};

/// Traffic pushes a timer back all the time, so that costs one store: the timer keeps its place in
/// the queue, and finds out when it gets to the front. Only construction allocates.
class Timer {
public:
    explicit Timer(TimerQueue &queue);
    Timer(const Timer &) = delete;
    Timer &operator=(const Timer &) = delete;
    virtual ~Timer() { cancel(); }

    [[nodiscard]] bool running() const noexcept { return due_ != kNever; }
    [[nodiscard]] Time due() const noexcept { return due_; }

    void start(Time due) noexcept
    {
        due_ = due;
        if (due < queued_for_) {
            enqueue();
        }
    }
    void stop() noexcept { due_ = kNever; }
    /// Stops it and takes it out of the queue, after which any thread may destroy it.
    void cancel() noexcept;

protected:
    virtual void on_timer() noexcept = 0;

private:
    friend TimerQueue;
    void enqueue() noexcept;
    void dequeue() noexcept;

    Time due_ = kNever;
    Time queued_for_ = kNever;
    TimerQueue *queue_;
    TimerQueue::Entries::iterator place_;
    TimerQueue::Entries::node_type node_; ///< Its entry, while that is not in the queue.
};

} // namespace rdmadev::soft
