// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "text.hpp"

#include <fmt/core.h>

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Text in, and messages out.
namespace testrdma {

using rdmadev::app::fold;
using rdmadev::app::lower;
using rdmadev::app::split_at;
using Words = std::vector<std::string>;

/// Splits at blanks and drops a # comment. Quotes keep both. Throws if one is left open.
Words split(std::string_view line);

std::string join(std::span<const std::string> words, std::string_view separator);

/// A user's word for a message: in quotes, cut short, and with control characters escaped.
std::string quote(std::string_view word);

/// Traffic or a listener has failed, whatever the command that was running.
struct BackgroundFailure : std::runtime_error {
    using runtime_error::runtime_error;
};

/// Ends the current command with a message.
template <class... Args> [[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args)
{
    throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

} // namespace testrdma
