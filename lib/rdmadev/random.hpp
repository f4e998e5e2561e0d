// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>
#include <random>

namespace rdmadev::core {

/// 32 bits that a peer cannot guess. For the control path: rte_rand() is predictable.
inline uint32_t unpredictable()
{
    thread_local std::random_device source{"getentropy"};
    return source();
}

} // namespace rdmadev::core
