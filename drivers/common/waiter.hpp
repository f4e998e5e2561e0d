// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "timer.hpp"

#include <unistd.h>

namespace rdmadev::soft {

/// One descriptor that becomes readable on a signal, a timeout or an edge of other descriptors.
class Waiter {
public:
    /// @p other may be -1.
    explicit Waiter(int other);

    [[nodiscard]] int descriptor() const noexcept { return epoll_.value; }

    /// Adds another. It may be -1.
    void watch(int other) const;
    /// Forgets what has happened so far.
    void clear() const noexcept;
    /// Replaces the last one. @p delay is above zero, and may be kNever.
    void set_timeout(Time delay) const;
    /// From any thread.
    void signal() const noexcept;

private:
    struct Descriptor {
        explicit Descriptor(int opened) noexcept : value(opened) {}
        Descriptor(const Descriptor &) = delete;
        Descriptor &operator=(const Descriptor &) = delete;
        ~Descriptor() { close(value); }
        int value;
    };

    Descriptor epoll_;
    Descriptor signals_;
    Descriptor timer_;
};

} // namespace rdmadev::soft
