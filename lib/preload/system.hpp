// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "boundary.hpp"
#include "descriptor.hpp"

#include <functional>
#include <utility>

// Failing, and the little that is needed of the operating system.
namespace rdmadev::preload {

using plumbing::Descriptor;
using plumbing::fail;

/// Fails with EINVAL unless the condition holds.
inline void require(bool condition, const char *why)
{
    if (!condition) {
        fail(EINVAL, why);
    }
}

/// Gives the result of a system call, or fails with errno if that is negative.
int checked(int result, const char *call);

/// The value of one of the settings, or null if it is unset or empty.
const char *setting_of(const char *name) noexcept;

/// Writes a line to standard error.
[[gnu::format(printf, 1, 2)]] void say(const char *format, ...) noexcept;

/// Says why something failed, if the settings ask for that.
void explain(const char *call, const char *why) noexcept;

/// Explains the exception being handled, sets errno, and returns that.
int report_exception(const char *call) noexcept;

/// Starts a detached thread that takes no signals.
void start_thread(const char *name, std::function<void()> body);

} // namespace rdmadev::preload
