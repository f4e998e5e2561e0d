// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Numbers as people type and read them. Parsers throw std::invalid_argument, quoting the text.
namespace rdmadev::app {

/// Without the white space at its ends.
std::string_view trim(std::string_view text);

/// Decimal or 0x hexadecimal. A decimal may end in k, m or g, with or without "b" or "ib", in any
/// case: all are powers of 1024.
uint64_t parse_size(std::string_view text);

/// From 0 to 1, as "0.01" or "1%".
double parse_fraction(std::string_view text);

/// Such as "8", "4K" or "1M": exact, and read back by parse_size().
std::string format_size(uint64_t bytes);

} // namespace rdmadev::app
