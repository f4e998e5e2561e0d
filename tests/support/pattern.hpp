// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmadev::test {

/// Writes the bytes from @p offset on of a stream that differs for each seed and never repeats, so
/// that misplaced and stale data both show.
void fill_pattern(std::span<std::byte> bytes, uint64_t seed, size_t offset = 0);

/// A failure of these names the first byte that is wrong.
testing::AssertionResult has_pattern(std::span<const std::byte> bytes, uint64_t seed,
                                     size_t offset = 0);
testing::AssertionResult is_zero(std::span<const std::byte> bytes);

} // namespace rdmadev::test
