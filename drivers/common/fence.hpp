// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <cstdint>

// Rule 2: only a registration takes the registration fence.
namespace rdmadev::soft {

enum class Fence : uint8_t {
    none = 0,
    /// Wait for earlier READs and atomics. On a LOCAL_INV, wait for all earlier requests.
    normal = RDMADEV_SEND_FENCE,
    /// Look up no key until earlier registrations have taken effect. An engine that starts
    /// requests in order gives this for nothing.
    small = 1U << 4U,
    small_and_normal = small | normal,
};

struct FenceChoice {
    Fence fence;
    Fence pending; ///< For the next request: small or none.

    bool operator==(const FenceChoice &) const = default;
};

/// A LOCAL_INV is chosen for like any other request. With the registration fence in place of the
/// one that it asked for, it would take a key away from a READ that is still in flight.
constexpr FenceChoice choose_fence(rdmadev_wr_opcode opcode, bool fence_flag, Fence pending,
                                   Fence registration_fence = Fence::small) noexcept
{
    if (opcode == RDMADEV_WR_REG_MR) {
        return {registration_fence, Fence::small};
    }
    const Fence asked = fence_flag ? Fence::normal : Fence::none;
    return {static_cast<Fence>(static_cast<unsigned>(pending) | static_cast<unsigned>(asked)),
            Fence::none};
}

} // namespace rdmadev::soft
