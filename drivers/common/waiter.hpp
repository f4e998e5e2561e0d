// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "descriptor.hpp"
#include "timer.hpp"

namespace rdmadev::soft {

/// One descriptor that becomes readable on a signal, a timeout or an edge of other descriptors.
class Waiter {
public:
    /// @p other may be -1.
    explicit Waiter(int other);

    [[nodiscard]] int descriptor() const noexcept { return epoll_.get(); }

    /// Adds another. It may be -1.
    void watch(int other) const;
    /// Forgets what has happened so far.
    void clear() const noexcept;
    /// Replaces the last one. @p delay is above zero, and may be kNever.
    void set_timeout(Time delay) const;
    /// From any thread.
    void signal() const noexcept;

private:
    plumbing::Descriptor epoll_;
    plumbing::Descriptor signals_;
    plumbing::Descriptor timer_;
};

} // namespace rdmadev::soft
