// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <bit>
#include <chrono>
#include <cstdint>

// How InfiniBand, and so verbs, writes sizes and times.
namespace rdmadev::plumbing {

/// From 1 for 256 bytes to 5 for 4096.
template <class Code = uint32_t> constexpr Code mtu_code(uint32_t bytes) noexcept
{
    return static_cast<Code>(std::bit_width(bytes >> 8U));
}

/// 0 if it is not the code of an MTU.
constexpr uint32_t mtu_bytes(uint32_t code) noexcept
{
    return code >= 1 && code <= 5 ? 128U << code : 0;
}

constexpr std::chrono::nanoseconds timeout_of(uint8_t code) noexcept
{
    return std::chrono::nanoseconds{int64_t{4096} << code};
}

/// The least code whose timeout is longer than @p time.
constexpr uint8_t timeout_code(std::chrono::nanoseconds time) noexcept
{
    return static_cast<uint8_t>(std::bit_width(static_cast<uint64_t>(time / timeout_of(0))));
}

} // namespace rdmadev::plumbing
