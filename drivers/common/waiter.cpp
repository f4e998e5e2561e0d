// SPDX-License-Identifier: BSD-3-Clause
#include "waiter.hpp"

#include "error.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <array>

namespace rdmadev::soft {

using core::checked_call;

Waiter::Waiter(int other)
    : epoll_(checked_call(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      signals_(checked_call(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")),
      timer_(checked_call(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create"))
{
    for (const int source : {signals_.get(), timer_.get(), other}) {
        watch(source);
    }
}

void Waiter::watch(int other) const
{
    // With edges none needs reading, which differs between the kinds of interrupt descriptor.
    if (epoll_event edges{.events = EPOLLIN | EPOLLET}; other >= 0) {
        checked_call(epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, other, &edges), "epoll_ctl");
    }
}

void Waiter::clear() const noexcept
{
    std::array<epoll_event, 8> edges{};
    epoll_wait(epoll_.get(), edges.data(), edges.size(), 0);
}

void Waiter::set_timeout(Time delay) const
{
    const auto seconds = std::chrono::floor<std::chrono::seconds>(delay);
    const itimerspec setting =
        delay == kNever ? itimerspec{}
                        : itimerspec{.it_value = {seconds.count(), (delay - seconds).count()}};
    checked_call(timerfd_settime(timer_.get(), 0, &setting, nullptr), "timerfd_settime");
}

void Waiter::signal() const noexcept
{
    eventfd_write(signals_.get(), 1);
}

} // namespace rdmadev::soft
