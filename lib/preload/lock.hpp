// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace rdmadev::preload {

/// A spinlock, as providers have, that costs one atomic operation. A thread that takes it in a loop
/// lets others in, and a long wait sleeps.
class Lock {
public:
    void lock() noexcept
    {
        if (waiters_.load(std::memory_order_relaxed) != 0 || !try_lock()) [[unlikely]] {
            wait();
        }
    }
    bool try_lock() noexcept { return !held_.exchange(true, std::memory_order_acquire); }
    void unlock() noexcept { held_.store(false, std::memory_order_release); }

    /// For the child of a fork, which has only the thread that holds it.
    void forget_waiters() noexcept { waiters_.store(0, std::memory_order_relaxed); }

private:
    void wait() noexcept;

    std::atomic<bool> held_{false};
    std::atomic<uint32_t> waiters_{0};
};

/// It guards the worker, and every object of this library.
inline constinit Lock the_lock;

/// Programs cancel threads that use verbs. That must not strike at a system call under the lock.
class NoCancellation {
public:
    NoCancellation() noexcept { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
    NoCancellation(const NoCancellation &) = delete;
    NoCancellation &operator=(const NoCancellation &) = delete;
    ~NoCancellation() { pthread_setcancelstate(before_, nullptr); }

private:
    int before_ = 0;
};

/// Lets go of the lock for as long as it lives.
class Unlocked {
public:
    Unlocked() noexcept { the_lock.unlock(); }
    Unlocked(const Unlocked &) = delete;
    Unlocked &operator=(const Unlocked &) = delete;
    ~Unlocked() { the_lock.lock(); }
};

} // namespace rdmadev::preload
