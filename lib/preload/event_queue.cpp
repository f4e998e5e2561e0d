// SPDX-License-Identifier: BSD-3-Clause
#include "event_queue.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

namespace rdmadev::preload {
namespace {

/// Not in the objects, since one may be freed as soon as its waiter has woken.
constinit std::atomic<uint32_t> acknowledgements{0};

} // namespace

Tokens::Tokens() : fd_(checked(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE), "eventfd")) {}

void Tokens::add() const noexcept
{
    eventfd_write(fd(), 1);
}

bool Tokens::take() const
{
    eventfd_t token = 0;
    return read(fd(), &token, sizeof token) > 0;
}

void Tokens::take_back() const noexcept
{
    eventfd_t token = 0;
    const iovec into{&token, sizeof token};
    preadv2(fd(), &into, 1, -1, RWF_NOWAIT);
}

void Tokens::renew() const
{
    const NoCancellation sheltered;
    const Tokens fresh;
    checked(fcntl(fresh.fd(), F_SETFL, fcntl(fd(), F_GETFL)), "fcntl");
    checked(dup3(fresh.fd(), fd(), O_CLOEXEC), "dup3");
}

void Unacknowledged::acknowledge(unsigned count) noexcept
{
    count_ -= count;
    acknowledgements.fetch_add(1, std::memory_order_relaxed);
    acknowledgements.notify_all();
}

void Unacknowledged::await() const noexcept
{
    while (count_ > 0) {
        const uint32_t seen = acknowledgements.load(std::memory_order_relaxed);
        const Unlocked meanwhile;
        acknowledgements.wait(seen, std::memory_order_relaxed);
    }
}

} // namespace rdmadev::preload
