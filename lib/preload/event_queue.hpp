// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "lock.hpp"
#include "system.hpp"

#include <unistd.h>

#include <deque>
#include <mutex>

namespace rdmadev::preload {

/// A descriptor that is readable while it holds tokens. Programs poll it, and set O_NONBLOCK on it.
class Tokens {
public:
    Tokens();

    [[nodiscard]] int fd() const noexcept { return fd_.get(); }
    void add() const noexcept;
    /// As read() does, it may block, fail with EAGAIN or EINTR, or be cancelled.
    [[nodiscard]] bool take() const;
    /// Takes one if there is any.
    void take_back() const noexcept;
    /// After a fork: parts from the parent's, under the same number.
    void renew() const;

private:
    Descriptor fd_;
};

/// Events on their way to the program, with a token for each. All but take() need the lock.
template <class Event> class EventQueue {
public:
    [[nodiscard]] int fd() const noexcept { return tokens_.fd(); }
    [[nodiscard]] bool empty() const noexcept { return events_.empty(); }

    void push(Event event)
    {
        events_.push_back(std::move(event));
        tokens_.add();
    }

    /// Passes the next event to @p accept, under the lock. False, with errno, if none came.
    template <class Accept> bool take(Accept accept)
    {
        try {
            const std::scoped_lock lock{the_lock};
            claim();
        } catch (const Error &) {
            report_exception("waiting for an event");
            return false;
        }
        while (tokens_.take()) {
            const std::scoped_lock lock{the_lock};
            if (!events_.empty()) { // Else it was withdrawn after its token was taken.
                accept(events_.front());
                events_.pop_front();
                return true;
            }
        }
        return false;
    }

    /// Takes out those that match, and gives them in their order.
    template <class Matches> std::deque<Event> withdraw(Matches matches)
    {
        std::deque<Event> withdrawn;
        for (Event &event : std::exchange(events_, {})) {
            const bool goes = matches(event);
            (goes ? withdrawn : events_).push_back(std::move(event));
            if (goes) {
                tokens_.take_back();
            }
        }
        return withdrawn;
    }

    /// Makes it this process's own. The events of one that was inherited are the parent's.
    void claim()
    {
        if (process_ != getpid()) {
            tokens_.renew();
            events_.clear();
            process_ = getpid();
        }
    }

private:
    Tokens tokens_;
    pid_t process_ = getpid();
    std::deque<Event> events_;
};

/// Counts an object's events that the program has and has not acknowledged. All calls need the
/// lock.
class Unacknowledged {
public:
    void add() noexcept { ++count_; }
    void acknowledge(unsigned count) noexcept;
    /// Waits until there are none, and lets go of the lock meanwhile.
    void await() const noexcept;

private:
    int64_t count_ = 0;
};

} // namespace rdmadev::preload
