// SPDX-License-Identifier: BSD-3-Clause
#include "crew.hpp"

#include "pace.hpp"

#include <rte_launch.h>
#include <rte_lcore.h>

#include <thread>
#include <utility>

namespace rdmadev::perf {

Crew::Crew()
{
    unsigned lcore = 0;
    RTE_LCORE_FOREACH_WORKER(lcore)
    {
        hands_.push_back({this, lcore, lcores(), nullptr});
    }
}

void Crew::add(Duty &duty)
{
    halt();
    duties_.push_back(&duty);
}

void Crew::remove(Duty &duty)
{
    halt();
    std::erase(duties_, &duty);
}

void Crew::resume()
{
    if (hands_.empty() || std::exchange(running_, true)) {
        return;
    }
    stop_.store(false, std::memory_order_relaxed);
    at_work_.store(lcores() - 1, std::memory_order_release);
    const auto enter = [](void *argument) {
        Hand &hand = *static_cast<Hand *>(argument);
        hand.crew->work(hand);
        return 0;
    };
    for (Hand &hand : hands_) {
        rte_eal_remote_launch(enter, &hand, hand.lcore);
    }
}

void Crew::halt() noexcept
{
    if (!std::exchange(running_, false)) {
        return;
    }
    stop_.store(true, std::memory_order_relaxed);
    while (at_work_.load(std::memory_order_acquire) != 0) {
        std::this_thread::yield();
    }
    for (const Hand &hand : hands_) {
        rte_eal_wait_lcore(hand.lcore);
        for (Duty *duty : duties_) {
            duty->adopt(hand.share);
        }
    }
}

void Crew::check()
{
    if (likely(!failed_.load(std::memory_order_relaxed))) {
        return;
    }
    halt();
    failed_.store(false, std::memory_order_relaxed);
    std::exception_ptr first;
    for (Hand &hand : hands_) {
        const std::exception_ptr failure = std::exchange(hand.failure, nullptr);
        first = first ? first : failure;
    }
    std::rethrow_exception(first);
}

void Crew::work(Hand &hand) noexcept
{
    static_cast<void>(at_work_.load(std::memory_order_acquire));
    try {
        for (Duty *duty : duties_) {
            duty->adopt(hand.share);
        }
        Courtesy courtesy;
        while (!stop_.load(std::memory_order_relaxed)) {
            uint32_t work = 0;
            for (Duty *duty : duties_) {
                work += duty->step(hand.share);
            }
            courtesy.after_turn(work);
        }
    } catch (...) {
        hand.failure = std::current_exception();
        failed_.store(true, std::memory_order_relaxed);
    }
    at_work_.fetch_sub(1, std::memory_order_release);
}

} // namespace rdmadev::perf
