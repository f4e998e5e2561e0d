// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace testrdma {

/// The same seed always gives the same bytes, and a shorter buffer a prefix of them.
void fill_random(std::span<std::byte> buffer, uint64_t seed);

/// Such as "byte 7 is 0x00, not 0x41", or empty if the two, of one length, are equal.
std::string first_difference(std::span<const std::byte> actual,
                             std::span<const std::byte> expected);

} // namespace testrdma
