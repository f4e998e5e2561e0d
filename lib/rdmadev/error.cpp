// SPDX-License-Identifier: BSD-3-Clause
#include "error.hpp"

#include <rdmadev.h>

#include <fmt/format.h>
#include <rte_errno.h>

#include <algorithm>
#include <array>

namespace rdmadev::core {
namespace {

thread_local const char *last_error = "no error";
thread_local std::array<char, 400> formatted_error;

void report_text(int code, const char *text) noexcept
{
    report(code, "{}", fmt::make_format_args(text));
}

} // namespace

void report_static(int code, const char *text) noexcept
{
    rte_errno = code;
    last_error = text;
}

// NOLINTNEXTLINE(bugprone-exception-escape): format strings are checked at compile time.
void report(int code, fmt::string_view format, fmt::format_args args) noexcept
{
    *fmt::vformat_to_n(formatted_error.data(), formatted_error.size() - 1, format, args).out = '\0';
    // Messages quote the caller's text, which must not be able to forge a log line.
    std::ranges::replace_if(formatted_error, [](char c) { return c > '\0' && c < ' '; }, '?');
    log(LogLevel::debug, formatted_error.data());
    report_static(code, formatted_error.data());
}

int report_exception() noexcept
{
    try {
        throw;
    } catch (const Error &error) {
        report_text(error.code(), error.what());
    } catch (const std::bad_alloc &) {
        report_text(ENOMEM, "out of memory: ask for smaller queues, or give EAL more with -m");
    } catch (const std::exception &error) {
        report_text(EIO, error.what());
    }
    return -rte_errno;
}

uint64_t in_range(uint64_t value, uint64_t low, uint64_t high, const char *name)
{
    if (value < low || value > high) {
        fail(EINVAL, "{} is {}, and must be from {} to {}", name, value, low, high);
    }
    return value;
}

uint32_t or_default(uint32_t value, uint32_t usual, uint32_t limit, const char *name)
{
    return in_range(value, 0, limit, name) != 0 ? value : std::min(usual, limit);
}

int checked_call(int result, const char *name)
{
    if (const int code = errno; result < 0) {
        fail(code, "{} failed: {}", name, rte_strerror(code));
    }
    return result;
}

} // namespace rdmadev::core

const char *rdmadev_last_error()
{
    return rdmadev::core::last_error;
}

int rdmadev_set_last_error(int code, const char *text)
{
    if (text != rdmadev_last_error()) {
        rdmadev::core::report_text(code, text != nullptr ? text : rte_strerror(code));
    }
    return -(rte_errno = code);
}
