// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <chrono>

namespace rdmadev::test {

using Nanos = std::chrono::nanoseconds;

/// The chance of each fault, for each frame.
struct Faults {
    double drop = 0;
    double duplicate = 0;
    double delay = 0; ///< Later frames overtake a delayed one.
    double corrupt = 0;
    Nanos longest_delay{};
};

} // namespace rdmadev::test
