// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace testrdma {

using Bytes = std::vector<std::byte>;

/// Pairs of digits, with or without 0x, and with any blanks or colons between them. Throws.
Bytes parse_hex(const std::string &word);

/// Private data as the user types it: text, or hex:DIGITS.
Bytes parse_data(const std::string &word);
/// In quotes if it is text, and otherwise as hex:DIGITS.
std::string format_data(const Bytes &data);
/// Private data arrives with no length, filled up with zeros.
Bytes without_padding(Bytes data);

/// The same seed always gives the same bytes, and a shorter buffer a prefix of them.
void fill_random(std::span<std::byte> buffer, uint64_t seed);

/// Such as "byte 7 is 0x00, not 0x41", or empty if the two, of one length, are equal.
std::string first_difference(std::span<const std::byte> actual,
                             std::span<const std::byte> expected);

} // namespace testrdma
