// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "log.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <type_traits>

// Inside the library a control call fails by throwing and a data-path call by refuse(). Both reach
// the caller as an errno value and rdmadev_last_error().
namespace rdmadev::core {

class Error : public std::runtime_error {
public:
    Error(int code, const std::string &message) : std::runtime_error(message), code_(code) {}
    /// A positive errno value.
    [[nodiscard]] int code() const noexcept { return code_; }

private:
    int code_;
};

template <class... Args>
[[noreturn]] void fail(int code, fmt::format_string<Args...> format, Args &&...args)
{
    throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Sets rte_errno and the last error. @p text must be static.
void report_static(int code, const char *text) noexcept;

/// Sets rte_errno and the last error, without allocating.
[[gnu::cold]] void report(int code, fmt::string_view format, fmt::format_args args) noexcept;

/// Reports an invalid request. Returns false, for the check that found it to return.
template <class... Args>
[[gnu::always_inline]] inline bool refuse(fmt::format_string<Args...> format, Args... args) noexcept
{
    report(EINVAL, format, fmt::make_format_args(args...));
    return false;
}

/// Reports the exception being handled and returns its negative errno value.
int report_exception() noexcept;

/// The C boundary: gives what @p call returns, 0 if that is nothing, or a negative errno value.
template <class Call> int guarded(Call call) noexcept
{
    try {
        if constexpr (std::is_void_v<decltype(call())>) {
            call();
            return 0;
        } else {
            return call();
        }
    } catch (...) {
        return report_exception();
    }
}

/// Dereferences an argument that must not be null.
template <class T> T &required(T *argument, const char *name)
{
    if (argument == nullptr) {
        fail(EINVAL, "{} is NULL", name);
    }
    return *argument;
}

/// Returns @p value if it is within the limits.
uint64_t in_range(uint64_t value, uint64_t low, uint64_t high, const char *name);

/// Returns @p value if it is within the limit, and for 0 as much of @p usual as is.
uint32_t or_default(uint32_t value, uint32_t usual, uint32_t limit, const char *name);

/// Returns the result of a system call, or fails with errno if that is negative.
int checked_call(int result, const char *name);

} // namespace rdmadev::core
