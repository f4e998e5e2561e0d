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

/// Bytes of a payload that are yet to be copied into their packet.
struct Stretch {
    static constexpr uint32_t kShortest = 128;

    uint32_t offset; ///< From the IP header.
    uint32_t size;
    const void *from;
};

/// As rdmadev_roce_icrc_copy(), for a payload that comes from several places. It lies from @p start
/// to @p end, and what is in none of the @p stretches is in place. There is at least one, and they
/// are in order. @p start is at most 128.
uint32_t icrc_gather(void *ip, uint32_t start, uint32_t end,
                     std::span<const Stretch> stretches) noexcept;

} // namespace rdmadev::roce
