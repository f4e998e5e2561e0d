// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "boundary.hpp"

#include <fmt/core.h>
#include <rte_log.h>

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
    plumbing::fail(code, fmt::format(format, std::forward<Args>(args)...));
}

using plumbing::guarded;

} // namespace rdmadev::channel
