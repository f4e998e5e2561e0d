// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "bytes.hpp"
#include "driver.hpp"
#include "part.hpp"
#include "timeouts.hpp"

#include <rdmadev.h>

#include <rte_byteorder.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>

// The facts of RoCEv2 (InfiniBand specification, chapter 9 and annex A17).
//
//     | Ethernet 14 | VLAN 4 | IP 20 or 40 | UDP 8 | BTH 12 | extensions | payload | pad | ICRC 4 |
//
//     BTH        opcode | SE M pad:2 version:4 | P_Key:16 | F B rsvd:6 | QP:24 | A rsvd:7 | PSN:24
//     RETH       address:64 | rkey:32 | length:32
//     AtomicETH  address:64 | rkey:32 | swap or add:64 | compare:64
//     AETH       syndrome:8 | MSN:24            then, for an atomic, the old value:64
//     DETH       Q_Key:32 | rsvd:8 | source QP:24
//     ImmDt      immediate:32                   IETH   rkey:32
namespace rdmadev::roce {

inline constexpr uint16_t kUdpPort = 4791;
inline constexpr uint16_t kDefaultPkey = 0xffff;

/// The connection manager's QP and Q_Key.
inline constexpr uint32_t kManagementQp = 1;
inline constexpr uint32_t kManagementQkey = 0x80010000;

inline constexpr uint32_t kEthernetSize = 14;
inline constexpr uint32_t kVlanTagSize = 4;
inline constexpr uint32_t kIpv4Size = 20;
inline constexpr uint32_t kIpv6Size = 40;
inline constexpr uint32_t kUdpSize = 8;
inline constexpr uint32_t kBthSize = 12;
// From the start of an IPv4 header. Over IPv6 they are further on, by the difference in size.
inline constexpr uint32_t kUdpOffset = kIpv4Size;
inline constexpr uint32_t kBthOffset = kUdpOffset + kUdpSize;
inline constexpr uint32_t kExtensionOffset = kBthOffset + kBthSize;
inline constexpr uint32_t kIpv6Extra = kIpv6Size - kIpv4Size;

inline constexpr uint32_t kDethSize = 8;
inline constexpr uint32_t kRethSize = 16;
inline constexpr uint32_t kAtomicEthSize = 28;
inline constexpr uint32_t kAethSize = 4;
inline constexpr uint32_t kImmediateSize = 4; ///< An IETH's too.
inline constexpr uint32_t kAtomicSize = 8;
inline constexpr uint32_t kIcrcSize = 4;

/// The most that an IPv4 packet holds beside its payload.
inline constexpr uint32_t kIpOverhead = kExtensionOffset + kRethSize + kImmediateSize + kIcrcSize;

// The BTH's second byte, and its last word.
inline constexpr uint8_t kSolicitedBit = 0x80;
inline constexpr uint8_t kMigrationBit = 0x40;
inline constexpr unsigned kPadShift = 4;
inline constexpr uint32_t kAckRequestBit = 0x80000000;

/// The top three bits of the BTH's first byte.
enum class Transport : uint8_t { rc = 0x00, uc = 0x20, ud = 0x60, none = 0xe0 };

/// The BTH's whole first byte, for packets that steer a connection and are no part of its sequence.
/// The last three lie in the range that is left to manufacturers, and pass only between two ends
/// that have agreed on selective recovery. doc/loss.md has their formats.
enum class Signal : uint8_t { congestion = 0x81, report = 0xc0, probe = 0xc1, repair = 0xc2 };

inline constexpr uint32_t kNoticeSize = 16; ///< All reserved.
inline constexpr uint8_t kBecnBit = 0x40;   ///< In the BTH's fifth byte.
/// The word that starts a report or a probe: flags, and below them a probe's number.
inline constexpr uint32_t kProbeSize = 4;
inline constexpr uint32_t kSawDuplicateBit = 0x80000000;
inline constexpr uint32_t kLongestRepair = 16; ///< In responses.

// The low bits of the traffic class.
inline constexpr uint8_t kEcnMask = 3;
inline constexpr uint8_t kEcnCapable = 2;
inline constexpr uint8_t kEcnMarked = 3;

constexpr Transport transport_of(rdmadev_qp_type type) noexcept
{
    if (type == RDMADEV_QPT_UD) {
        return Transport::ud;
    }
    return type == RDMADEV_QPT_UC ? Transport::uc : Transport::rc;
}

/// The other five. UC has the SENDs and WRITEs but for those that invalidate, and UD those of its
/// SENDs that are whole messages.
enum class Opcode : uint8_t {
    send_first,
    send_middle,
    send_last,
    send_last_immediate,
    send_only,
    send_only_immediate,
    write_first,
    write_middle,
    write_last,
    write_last_immediate,
    write_only,
    write_only_immediate,
    read_request,
    read_response_first,
    read_response_middle,
    read_response_last,
    read_response_only,
    acknowledge,
    atomic_acknowledge,
    compare_swap,
    fetch_add,
    send_last_invalidate = 0x16,
    send_only_invalidate,
};

inline constexpr unsigned kOpcodes = 0x20;

enum class Operation : uint8_t {
    unknown,
    send,
    write,
    read,
    atomic,
    read_response,
    acknowledge,
    atomic_acknowledge
};

/// What the last packet of a SEND or WRITE carries beside its data.
using soft::Trailer;

struct OpcodeInfo {
    Operation operation = Operation::unknown;
    bool first = false; ///< Of its message.
    bool last = false;
    Trailer trailer = Trailer::none;

    [[nodiscard]] constexpr bool is_response() const noexcept
    {
        return operation >= Operation::read_response;
    }

    [[nodiscard]] constexpr bool has_reth() const noexcept
    {
        return operation == Operation::read || (operation == Operation::write && first);
    }
    [[nodiscard]] constexpr bool has_aeth() const noexcept
    {
        return is_response() && (first || last);
    }

    /// All the headers between the BTH and the payload.
    [[nodiscard]] constexpr uint32_t extension_size() const noexcept
    {
        return (has_reth() ? kRethSize : 0) + (has_aeth() ? kAethSize : 0) +
               (trailer != Trailer::none ? kImmediateSize : 0) +
               (operation == Operation::atomic ? kAtomicEthSize : 0) +
               (operation == Operation::atomic_acknowledge ? kAtomicSize : 0);
    }

    /// All packets but the last are full, and the last is empty only if it is the first too.
    [[nodiscard]] constexpr bool can_carry(uint32_t size, uint32_t mtu) const noexcept
    {
        return last ? size <= mtu && (size != 0 || first) : size == mtu;
    }
};

inline constexpr auto kOpcodeTable = [] {
    using enum Operation;
    return std::array<OpcodeInfo, kOpcodes>{{
        {send, true, false},
        {send, false, false},
        {send, false, true},
        {send, false, true, Trailer::immediate},
        {send, true, true},
        {send, true, true, Trailer::immediate},
        {write, true, false},
        {write, false, false},
        {write, false, true},
        {write, false, true, Trailer::immediate},
        {write, true, true},
        {write, true, true, Trailer::immediate},
        {read, true, true},
        {read_response, true, false},
        {read_response, false, false},
        {read_response, false, true},
        {read_response, true, true},
        {acknowledge, true, true},
        {atomic_acknowledge, true, true},
        {atomic, true, true},
        {atomic, true, true},
        {},
        {send, false, true, Trailer::invalidate},
        {send, true, true, Trailer::invalidate},
    }};
}();

constexpr OpcodeInfo describe(Opcode opcode) noexcept
{
    const auto index = static_cast<size_t>(opcode);
    return index < kOpcodeTable.size() ? kOpcodeTable[index] : OpcodeInfo{};
}

/// From the start of an IPv4 header to the payload, by opcode.
inline constexpr auto kHeaderSizes = [] {
    std::array<uint8_t, kOpcodes> sizes{};
    std::ranges::transform(kOpcodeTable, sizes.begin(), [](OpcodeInfo info) {
        return static_cast<uint8_t>(kExtensionOffset + info.extension_size());
    });
    return sizes;
}();

/// The opcodes of a message's packets, by their place in it.
class MessageOpcodes {
public:
    constexpr MessageOpcodes() noexcept = default;
    constexpr explicit MessageOpcodes(Operation operation, Trailer trailer = Trailer::none) noexcept
    {
        for (unsigned value = 0; value < kOpcodes; ++value) {
            const OpcodeInfo info = describe(static_cast<Opcode>(value));
            if (info.operation == operation &&
                info.trailer == (info.last ? trailer : Trailer::none)) {
                opcodes_[index(info.first, info.last)] = static_cast<Opcode>(value);
            }
        }
    }

    [[nodiscard]] constexpr Opcode at(bool first, bool last) const noexcept
    {
        return opcodes_[index(first, last)];
    }

private:
    static constexpr size_t index(bool first, bool last) noexcept
    {
        return (first ? 2U : 0U) + (last ? 1U : 0U);
    }
    std::array<Opcode, 4> opcodes_{};
};

static_assert(describe(Opcode::write_first).extension_size() == 16);
static_assert(describe(Opcode::write_only_immediate).extension_size() == 20);
static_assert(describe(Opcode::read_response_middle).extension_size() == 0);
static_assert(describe(Opcode::atomic_acknowledge).extension_size() == 12);
static_assert(describe(Opcode::fetch_add).extension_size() == 28);
static_assert(MessageOpcodes{Operation::send, Trailer::invalidate}.at(true, true) == Opcode{0x17});
static_assert(MessageOpcodes{Operation::write, Trailer::immediate}.at(true, false) == Opcode{0x06});

/// The first byte of an AETH: a kind in bits 6 and 5, and a credit count, timer or code below.
enum class Syndrome : uint8_t {
    ack = 0x1f, ///< With no credit count. Any other count is an ACK as well.
    rnr = 0x20,
    sequence_error = 0x60,
    invalid_request = 0x61,
    access_error = 0x62,
    operational_error = 0x63,
};
inline constexpr uint8_t kSyndromeKind = 0x60;
inline constexpr uint8_t kSyndromeValue = 0x1f;

/// The NAKs that end a connection, and the status that each stands for at the requester.
struct FatalNak {
    Syndrome syndrome;
    rdmadev_wc_status status;
};
inline constexpr std::array kFatalNaks{
    FatalNak{Syndrome::invalid_request, RDMADEV_WC_REM_INV_REQ_ERR},
    FatalNak{Syndrome::access_error, RDMADEV_WC_REM_ACCESS_ERR},
    FatalNak{Syndrome::operational_error, RDMADEV_WC_REM_OP_ERR},
};

using soft::rnr_delay;
using soft::timeout_of;

inline uint16_t load16(const std::byte *from) noexcept
{
    return rte_be_to_cpu_16(soft::load<uint16_t>(from));
}
inline uint32_t load32(const std::byte *from) noexcept
{
    return rte_be_to_cpu_32(soft::load<uint32_t>(from));
}
inline uint64_t load64(const std::byte *from) noexcept
{
    return rte_be_to_cpu_64(soft::load<uint64_t>(from));
}
inline void store16(std::byte *to, uint16_t value) noexcept
{
    soft::store(to, rte_cpu_to_be_16(value));
}
inline void store32(std::byte *to, uint32_t value) noexcept
{
    soft::store(to, rte_cpu_to_be_32(value));
}
inline void store64(std::byte *to, uint64_t value) noexcept
{
    soft::store(to, rte_cpu_to_be_64(value));
}

/// A path MTU, which is a power of two.
class Mtu {
public:
    constexpr Mtu() noexcept : Mtu(core::kSmallestMtu) {}
    constexpr explicit Mtu(uint32_t bytes) noexcept
        : bytes_(static_cast<uint16_t>(bytes)),
          shift_(static_cast<uint8_t>(std::countr_zero(bytes)))
    {}

    [[nodiscard]] constexpr uint32_t bytes() const noexcept { return bytes_; }
    /// An empty message still takes one.
    [[nodiscard]] constexpr uint32_t packets_for(uint32_t length) const noexcept
    {
        return length <= bytes_ ? 1 : ((length - 1) >> shift_) + 1;
    }

private:
    uint16_t bytes_;
    uint8_t shift_;
};

} // namespace rdmadev::roce
