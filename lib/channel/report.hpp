// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.hpp>

#include <fmt/core.h>
#include <rte_log.h>

#include <cerrno>

// Errors for the caller, and lines for the log type lib.rdmadev.channel.
namespace rdmadev::channel {

void log_line(uint32_t level, fmt::string_view format, fmt::format_args args) noexcept;

template <class... Args> void warn(fmt::format_string<Args...> format, Args &&...args) noexcept
{
    log_line(RTE_LOG_WARNING, format, fmt::make_format_args(args...));
}

template <class... Args> void trace(fmt::format_string<Args...> format, Args &&...args) noexcept
{
    log_line(RTE_LOG_DEBUG, format, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail(int code, fmt::format_string<Args...> format, Args &&...args)
{
    rdmadev_set_last_error(code, fmt::format(format, std::forward<Args>(args)...).c_str());
    throw Error(code);
}

/// Gives 0 or a negative errno value.
template <class Call> int guarded(Call call) noexcept
{
    try {
        call();
        return 0;
    } catch (const Error &error) {
        return rdmadev_set_last_error(error.code(), error.what());
    } catch (const std::exception &) {
        return rdmadev_set_last_error(ENOMEM,
                                      "out of memory: ask for fewer channels or a smaller window");
    }
}

} // namespace rdmadev::channel
