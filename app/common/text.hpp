// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "letters.hpp"

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Numbers as people type and read them. Parsers throw std::invalid_argument, quoting the text.
namespace rdmadev::app {

using plumbing::lower;
using plumbing::trim;

/// The form in which words are compared: lower case, with '-' for '_'.
std::string fold(std::string_view word);

/// For getopt_long(), which knows only one case. Null and other words stay as they are.
void lower_option_name(char *word);

/// The pieces between separators, empty ones included.
std::vector<std::string> split_at(std::string_view text, char separator);

/// Such as "500us", "20ms", "1.5s", "2min", or "1.5" for seconds. Empty if it is none, or negative.
std::optional<std::chrono::duration<double>> read_time(std::string_view text);

/// Decimal or 0x hexadecimal. A decimal may end in k, m or g, with or without "b" or "ib", in any
/// case: all are powers of 1024.
uint64_t parse_size(std::string_view text);

/// From 0 to 1, as "0.01" or "1%".
double parse_fraction(std::string_view text);

/// Such as "8", "4K" or "1M": exact, and read back by parse_size().
std::string format_size(uint64_t bytes);

} // namespace rdmadev::app
