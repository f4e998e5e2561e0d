// SPDX-License-Identifier: BSD-3-Clause
#include "engine.hpp"

#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <chrono>
#include <mutex>

namespace rdmadev::preload {
namespace {

constexpr uint32_t kCqSize = 1024;
constexpr int kNapMs = 1;
/// How long the thread waits for more work before it pays for a sleep and a wake-up.
constexpr std::chrono::microseconds kLinger{50};
constexpr uint32_t kStepsPerYield = 32;

} // namespace

Engine::Engine(rdmadev_worker *worker)
    : worker_(worker), cq_(worker, kCqSize), worker_fd_(check(rdmadev_worker_fd(worker))),
      epoll_(checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      bell_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd"))
{
    for (epoll_event source : {epoll_event{EPOLLONESHOT, {.fd = worker_fd_}},
                               epoll_event{EPOLLIN | EPOLLET, {.fd = bell_.get()}}}) {
        checked(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, source.data.fd, &source), "epoll_ctl");
    }
    start_thread("rdmadev", [this] { run(); });
}

Engine::Step Engine::step() noexcept
{
    const NoCancellation sheltered;
    armed_.store(false, std::memory_order_relaxed);
    unsent_ = 0;
    const uint32_t work = rdmadev_worker_poll(worker_);
    bool delivered = false;
    std::array<rdmadev_wc, 64> burst; // NOLINT(*-member-init)
    for (size_t count = burst.size(); count == burst.size();) {
        count = rdmadev_cq_poll(cq_, burst.data(), burst.size());
        if (count != 0) {
            deliver({burst.data(), count});
            delivered = true;
        }
    }
    for (rdmadev_event event; rdmadev_worker_poll_events(worker_, &event, 1) != 0;) {
        deliver(event);
        delivered = true;
    }
    for (rdmadev_cm_event event; rdmadev_cm_poll(worker_, &event, 1) != 0;) {
        deliver(event);
        delivered = true;
    }
    return {work != 0 || delivered, delivered};
}

Engine::Step Engine::drive() noexcept
{
    drives_.store(drives_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (parked_) [[unlikely]] {
        unpark();
    }
    return step();
}

void Engine::unpark() noexcept
{
    const NoCancellation sheltered;
    parked_ = false;
    eventfd_write(bell_.get(), 1);
}

bool Engine::poll() noexcept
{
    constexpr uint32_t kLongTime = 256;
    end_series();
    idle_polls_ = drive().worked ? 0 : idle_polls_ + 1;
    return idle_polls_ % kLongTime == kLongTime - 1;
}

void Engine::arm() noexcept
{
    const NoCancellation sheltered;
    armed_.store(true, std::memory_order_relaxed);
    rdmadev_worker_arm(worker_);
    epoll_event once{EPOLLIN | EPOLLONESHOT, {.fd = worker_fd_}};
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, worker_fd_, &once);
}

void Engine::hand_over() noexcept
{
    step();
    arm();
}

void Engine::settle() noexcept
{
    constexpr int kMostSteps = 100; // Peers may keep it busy for ever.
    for (int steps = 0; steps < kMostSteps && step().worked; ++steps) {
    }
}

void Engine::finish() noexcept
{
    finished_ = true;
    settle();
    arm(); // Nothing is held back from here on.
}

void Engine::run() noexcept
{
    uint32_t seen = 0;
    for (bool parked = false;;) {
        const bool called = sleep(parked) && armed_.load(std::memory_order_relaxed);
        const uint32_t drives = drives_.load(std::memory_order_relaxed);
        const bool alone = std::exchange(seen, drives) == drives;
        parked = false;
        if (called || alone) {
            const std::scoped_lock lock{the_lock};
            if (finished_) {
                return;
            }
            serve(alone);
            parked = parked_ = alone && drives_.load(std::memory_order_relaxed) == seen;
        }
    }
}

bool Engine::sleep(bool without_limit) const noexcept
{
    std::array<epoll_event, 2> ready{};
    const int count =
        epoll_wait(epoll_.get(), ready.data(), ready.size(), without_limit ? -1 : kNapMs);
    return count == 2 || (count == 1 && ready[0].data.fd == worker_fd_);
}

void Engine::serve(bool alone) noexcept
{
    const uint32_t drives = drives_.load(std::memory_order_relaxed);
    std::chrono::steady_clock::time_point linger_until{};
    uint32_t idle_steps = 0;
    for (bool worked = false;;) {
        adopt();
        last_series_ = series_ = 0;
        const Step latest = step();
        // Lingering would take the CPU from a program that is running, or has just been woken.
        alone = alone && !latest.delivered;
        if (latest.worked) {
            relied_on_ = kTrust;
        } else if (alone && worked) {
            linger_until = std::chrono::steady_clock::now() + kLinger;
        } else if (!alone || std::chrono::steady_clock::now() >= linger_until) {
            arm();
            return;
        }
        {
            const Unlocked meanwhile;
            if (!latest.worked && ++idle_steps % kStepsPerYield == 0) {
                sched_yield();
            }
        }
        worked = latest.worked;
        if (finished_ || drives_.load(std::memory_order_relaxed) != drives) {
            return;
        }
    }
}

} // namespace rdmadev::preload
