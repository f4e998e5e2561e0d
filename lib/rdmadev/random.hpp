// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "error.hpp"

#include <unistd.h>

#include <cstdint>

namespace rdmadev::core {

/// Bits that a peer cannot guess, for one system call. rte_rand() is predictable.
template <class Bits = uint32_t> Bits unpredictable()
{
    Bits bits{};
    checked_call(getentropy(&bits, sizeof bits), "getentropy");
    return bits;
}

} // namespace rdmadev::core
