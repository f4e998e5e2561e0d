// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "lock.hpp"
#include "system.hpp"

#include <rdmadev.hpp>

namespace rdmadev::preload {

// Where the engine takes what the worker reports.
void deliver(std::span<const rdmadev_wc> completions) noexcept;
void deliver(const rdmadev_event &event) noexcept;
void deliver(const rdmadev_cm_event &event) noexcept;

/// Keeps the worker running, as a NIC runs whatever its program does.
///
/// A program that polls drives the worker itself, and a thread only looks in now and then to see
/// that it still does. When it does not, the thread serves, and between arrivals sleeps on the
/// worker's descriptor. Driving disarms that descriptor, so a program that was seen to rely on the
/// thread arms it again on its way out of a call.
///
/// All calls need the lock. An engine lasts as long as the process, since its thread does.
class Engine {
public:
    explicit Engine(rdmadev_worker *worker);

    /// The one CQ of all QPs. It is emptied at each step.
    [[nodiscard]] rdmadev_cq *cq() const noexcept { return cq_; }

    /// Comes first in each call that uses the worker.
    void adopt() const noexcept { rdmadev_worker_adopt(worker_); }

    /// A step for a program that polls. True if it has found nothing to do for a long time.
    bool poll() noexcept;

    /// Sends have been posted. In a long series with no poll between, they wait for a batch, or
    /// for one that is signalled after others that were not.
    void posted(uint32_t count, bool signalled) noexcept
    {
        unsent_ += count;
        const bool awaited = !std::exchange(was_signalled_, signalled) && signalled;
        if ((++series_ <= kShortSeries && last_series_ < kBatch) || unsent_ >= kBatch || awaited ||
            relied_on_ != 0) {
            drive();
            leave();
        }
    }

    /// Receives have been posted. A message may be waiting for one, or it may have to be flushed.
    void offered() noexcept
    {
        if (parked_) [[unlikely]] {
            unpark();
        }
    }

    /// Sends what waits for a batch.
    void flush() noexcept
    {
        if (unsent_ != 0) {
            step();
        }
    }

    /// The program is going to sleep on a descriptor.
    void expect_sleep() noexcept { relied_on_ = kTrust; }

    /// The program may make no further call for some time.
    void leave() noexcept
    {
        if (relied_on_ != 0 && !armed_.load(std::memory_order_relaxed)) [[unlikely]] {
            --relied_on_;
            arm();
        }
    }

    /// Runs steps until one finds nothing to do, within reason.
    void settle() noexcept;

    /// Runs a step and leaves the rest to the thread.
    void hand_over() noexcept;

    /// For the end of the process: sends what is left, and stops the thread.
    void finish() noexcept;

private:
    static constexpr uint32_t kShortSeries = 4;
    static constexpr uint32_t kBatch = 32;
    static constexpr uint32_t kTrust = 8;

    struct Step {
        bool worked;
        bool delivered;
    };

    Step step() noexcept;
    Step drive() noexcept;
    void end_series() noexcept
    {
        last_series_ = series_ != 0 ? std::exchange(series_, 0) : last_series_;
    }
    void unpark() noexcept;
    void arm() noexcept;

    // The thread's.
    void run() noexcept;
    /// True if the worker's descriptor ended the sleep.
    [[nodiscard]] bool sleep(bool without_limit) const noexcept;
    void serve(bool alone) noexcept;

    rdmadev_worker *worker_;
    rdmadev::Cq cq_;
    int worker_fd_;
    Descriptor epoll_;
    Descriptor bell_;

    /// The thread reads these two without the lock, to decide whether to take it.
    std::atomic<uint32_t> drives_{0};
    std::atomic<bool> armed_{false};

    bool parked_ = false; ///< The thread sleeps without a limit, and has to be rung.
    bool finished_ = false;
    bool was_signalled_ = false;
    uint32_t relied_on_ = 0; ///< How many more times the program arms the descriptor as it leaves.
    uint32_t series_ = 0;    ///< Posts since the last poll.
    uint32_t last_series_ = 0; ///< After a long one, the next is taken to be long too.
    uint32_t unsent_ = 0;
    uint32_t idle_polls_ = 0;
};

} // namespace rdmadev::preload
