// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "list.hpp"

#include <array>
#include <chrono>

namespace rdmadev::soft {

/// A moment on the engine's clock, or a span of it.
using Time = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

class Timer;

/// An engine's timers, as a radix heap: each is in the bucket of the highest bit in which its
/// moment differs from the last expire(). So starting one takes constant time, however many there
/// are.
class TimerQueue {
public:
    /// No timer is due before this.
    [[nodiscard]] Time next() const noexcept { return next_; }
    /// Fires the timers that are due, up to a bounded number.
    void expire(Time now) noexcept;

private:
    friend Timer;

    struct Bucket {
        plumbing::List<Timer> timers;
        Time earliest{}; ///< If it has any.
    };

    /// 0 for what is not after base_.
    [[nodiscard]] size_t bucket_of(Time moment) const noexcept;
    void find_next() noexcept;

    Time next_ = kNever;
    Time base_{};
    std::array<Bucket, 64> buckets_;
};

/// Traffic pushes a timer back all the time, so that costs one store: the timer keeps its place in
/// the queue, and finds out when it gets to the front.
class Timer {
public:
    explicit Timer(TimerQueue &queue) noexcept : queue_(&queue) {}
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
    /// It may destroy the timer.
    virtual void on_timer() noexcept = 0;

private:
    friend TimerQueue;
    void enqueue() noexcept;

    Time due_ = kNever;
    Time queued_for_ = kNever;
    TimerQueue *queue_;
    plumbing::ListHook<Timer> hook_{this};
};

} // namespace rdmadev::soft
