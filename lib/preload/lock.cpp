// SPDX-License-Identifier: BSD-3-Clause
#include "lock.hpp"

#include <rte_pause.h>
#include <sched.h>
#include <unistd.h>

namespace rdmadev::preload {

void Lock::wait() noexcept
{
    constexpr unsigned kSpins = 100;
    constexpr unsigned kYields = 100;
    constexpr useconds_t kNap = 50;
    if (waiters_.fetch_add(1, std::memory_order_relaxed) != 0) {
        sched_yield(); // Those were first.
    }
    for (unsigned tries = 0; held_.load(std::memory_order_relaxed) || !try_lock(); ++tries) {
        if (tries < kSpins) {
            rte_pause();
        } else if (tries < kSpins + kYields) {
            sched_yield();
        } else {
            const NoCancellation sheltered;
            usleep(kNap);
        }
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
}

} // namespace rdmadev::preload
