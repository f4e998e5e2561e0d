// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codes.hpp"

#include <chrono>
#include <cstdint>

// What the codes in a QP's attributes stand for.
namespace rdmadev::soft {

inline constexpr uint8_t kUnlimitedRnrRetries = 7;

/// From 10 us, the codes go 1, 2, 3, 4, 6, 8, 12 and so on. Code 0 stands for 32.
constexpr std::chrono::microseconds rnr_delay(uint8_t code) noexcept
{
    const unsigned step = code == 0 ? 32 : code;
    return std::chrono::microseconds{step == 1 ? 10 : (step % 2 == 0 ? 10U : 15U) << (step / 2)};
}
static_assert(rnr_delay(1).count() == 10 && rnr_delay(3).count() == 30 &&
              rnr_delay(12).count() == 640);
static_assert(rnr_delay(31).count() == 491'520 && rnr_delay(0).count() == 655'360);

using plumbing::timeout_of;

} // namespace rdmadev::soft
