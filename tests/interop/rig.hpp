// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "eal.hpp"
#include "guest.hpp"
#include "opcode_watch.hpp"
#include "support/pools.hpp"

#include <fmt/core.h>

namespace rdmadev::interop {

/// The interface on the guest's wire, on which the host's ends have port 0.
inline constexpr const char *kTap = "tap0";

/// What all tests of a program share: one boot of the guest, and the port on its wire.
class Rig {
    /// Room for a frame at path MTU 4096 and for the header that af_packet puts before it.
    static constexpr uint16_t kSlotSize = 4352;

    static std::vector<std::string> eal_options()
    {
        auto options = app::Eal::standalone_options({});
        // The ring holds twice what either stack keeps in flight, and fits a user's locked memory.
        options.push_back(
            fmt::format("--vdev=net_af_packet0,iface={},framesz={},blocksz={},framecnt=512", kTap,
                        kSlotSize, 16 * kSlotSize));
        return options;
    }

public:
    /// @param boot The script tests/vm/boot.
    /// @param peer The program that answers in the guest.
    Rig(const char *boot, const char *peer) : guest({boot, "--serial", "--cpus", "1", peer}) {}

    Guest guest; // Before EAL, which would hand down its single CPU to the emulator.
    app::Eal eal{"interop", eal_options()};
    test::GuardedPool pool{2047, kSlotSize};
    app::StartedPort port{0, pool.get()};
    OpcodeWatch sent{port.id()};
};

} // namespace rdmadev::interop
