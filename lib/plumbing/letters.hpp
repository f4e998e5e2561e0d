// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <algorithm>
#include <cctype>
#include <string>
#include <string_view>

namespace rdmadev::plumbing {

/// Without the white space at its ends.
inline std::string_view trim(std::string_view text)
{
    constexpr std::string_view kSpace = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
    return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

inline std::string lower(std::string_view text)
{
    std::string result{text};
    std::ranges::transform(text, result.begin(), [](unsigned char c) { return std::tolower(c); });
    return result;
}

} // namespace rdmadev::plumbing
