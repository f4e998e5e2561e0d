// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev/roce.h>

#include <span>

// The invariant CRC: zlib's CRC-32 over eight 0xff bytes and the packet from its IP header to its
// pad, with the fields that routers change counted as all ones.
namespace rdmadev::roce {

using IcrcRoutine = void (*)(std::span<rdmadev_roce_packet> packets) noexcept;

/// Those that this CPU can run, the fastest first. The last needs nothing but ISA-L.
std::span<const IcrcRoutine> icrc_routines() noexcept;

} // namespace rdmadev::roce
