// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "octets.hpp"

#include <array>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>

// RoCEv2, ARP and ICMP frames, written field by field and slowly. Nothing here comes from the
// driver, so that the two cannot share a mistake.
namespace rdmadev::test {

using Mac = std::array<uint8_t, 6>;

inline constexpr Mac kBroadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};
inline constexpr uint32_t kPsnMask = 0xffffff;

// Where the headers of an untagged IPv4 frame start.
inline constexpr size_t kIpOffset = 14;
inline constexpr size_t kUdpOffset = 34;
inline constexpr size_t kBthOffset = 42;
inline constexpr size_t kAfterBthOffset = 54;
inline constexpr size_t kIcrcSize = 4;

/// An IPv6 address, or an IPv4 one as ::ffff:a.b.c.d.
struct Ip {
    uint64_t high = 0;
    uint64_t low = 0;
    bool operator==(const Ip &) const = default;

    [[nodiscard]] constexpr bool is_v4() const { return high == 0 && low >> 32U == 0xffff; }
    [[nodiscard]] std::string text() const;
};

constexpr Ip ipv4(uint32_t address)
{
    return {0, 0xffff00000000U | address};
}

struct Address {
    Mac mac{};
    Ip ip;
    bool operator==(const Address &) const = default;
};

/// Of IEEE 802.1Q.
struct Tag {
    uint16_t vlan = 0;
    uint8_t priority = 0;
    bool operator==(const Tag &) const = default;
};

/// The top three bits of an opcode.
enum class Transport : uint8_t { kRc = 0x00, kUc = 0x20, kUd = 0x60 };

enum class Op : uint8_t {
    kSendFirst = 0x00,
    kSendMiddle = 0x01,
    kSendLast = 0x02,
    kSendLastImm = 0x03,
    kSendOnly = 0x04,
    kSendOnlyImm = 0x05,
    kWriteFirst = 0x06,
    kWriteMiddle = 0x07,
    kWriteLast = 0x08,
    kWriteLastImm = 0x09,
    kWriteOnly = 0x0a,
    kWriteOnlyImm = 0x0b,
    kRead = 0x0c,
    kResponseFirst = 0x0d,
    kResponseMiddle = 0x0e,
    kResponseLast = 0x0f,
    kResponseOnly = 0x10,
    kAck = 0x11,
    kAtomicAck = 0x12,
    kCompareSwap = 0x13,
    kFetchAdd = 0x14,
    kSendLastInv = 0x16,
    kSendOnlyInv = 0x17,
    // These are the whole byte, and have Transport::kRc.
    kCnp = 0x81,
    kReport = 0xc0,
    kProbe = 0xc1,
    kRepair = 0xc2,
};

// AETH syndromes.
inline constexpr uint8_t kAckNoCredits = 0x1f;
inline constexpr uint8_t kRnrNak = 0x20; ///< Plus the timer code.
inline constexpr uint8_t kNakSequence = 0x60;
inline constexpr uint8_t kNakInvalid = 0x61;
inline constexpr uint8_t kNakAccess = 0x62;
inline constexpr uint8_t kNakOperational = 0x63;

/// The opcode decides which of the fields after the BTH are on the wire.
struct Packet {
    Op op{};
    uint32_t psn = 0;
    bool ack_req = false;
    bool solicited = false;

    uint64_t va = 0; ///< RETH, AtomicETH
    uint32_t rkey = 0;
    uint32_t length = 0;
    uint64_t swap_add = 0;
    uint64_t compare = 0;
    uint8_t syndrome = kAckNoCredits; ///< AETH
    uint32_t msn = 0;
    uint64_t original = 0; ///< AtomicAckETH
    uint32_t imm = 0;      ///< ImmDt, IETH
    uint32_t qkey = 0;     ///< DETH
    uint32_t source_qp = 0;
    Bytes payload;

    Transport transport = Transport::kRc;
    uint32_t dest_qp = 0;
    bool mig_req = true;
    uint8_t version = 0;
    uint16_t pkey = 0xffff;
    uint8_t congestion = 0; ///< FECN, BECN and six reserved bits.

    Address from;
    Address to; ///< Its family is the packet's.
    std::optional<Tag> tag;
    uint8_t tos = 0;
    uint8_t ttl = 64;
    uint32_t flow_label = 0;
    uint16_t ip_id = 0;
    uint16_t ip_flags = 0x4000; ///< With the fragment offset.
    uint16_t source_port = 0xc000;
    uint16_t udp_checksum = 0;

    bool operator==(const Packet &) const = default;

    [[nodiscard]] bool is_response() const
    {
        return (op >= Op::kResponseFirst && op <= Op::kAtomicAck) || op == Op::kReport;
    }
};

struct Arp {
    bool reply = false;
    Address sender;
    Address target;
    Mac destination = kBroadcast; ///< That of the Ethernet header.
    std::optional<Tag> tag;
    bool operator==(const Arp &) const = default;
};

/// An ICMP or ICMPv6 message. The fields that it shares with a Packet mean the same.
struct Icmp {
    uint8_t type = 0;
    uint8_t code = 0;
    Bytes body; ///< All that follows the checksum.

    Address from;
    Address to;
    std::optional<Tag> tag;
    uint8_t tos = 0;
    uint8_t ttl = 64;
    uint32_t flow_label = 0;
    uint16_t ip_id = 0;
    uint16_t ip_flags = 0x4000;
    bool router_alert = false; ///< A hop-by-hop header with that option, for MLD.

    bool operator==(const Icmp &) const = default;
};

/// Where the headers of any frame start.
struct Layout {
    explicit Layout(std::span<const std::byte> frame);

    std::optional<Tag> tag;
    uint16_t ether_type = 0;
    size_t ip = kIpOffset;
    size_t upper = 0; ///< UDP or ICMP.
    uint8_t protocol = 0;
};

/// zlib's CRC-32.
uint32_t crc32(std::span<const std::byte> bytes);

/// Over an IP packet from its header to the end of its pad.
uint32_t icrc(std::span<const std::byte> packet);

Bytes encode(const Packet &packet);
Bytes encode(const Arp &arp);
Bytes encode(const Icmp &icmp);

/// Accepts only a frame that encode() would give back, so its lengths, checksum, pad, reserved bits
/// and ICRC are all right. Ethernet padding is ignored.
std::optional<Packet> decode_packet(std::span<const std::byte> frame);
std::optional<Arp> decode_arp(std::span<const std::byte> frame);
std::optional<Icmp> decode_icmp(std::span<const std::byte> frame);

/// Overwrites @p size bytes with a big-endian value.
void patch(Bytes &frame, size_t offset, size_t size, uint64_t value);

/// After an edit, rewrites the IP checksum, and the ICMP checksum or the ICRC in the last four
/// bytes.
void seal(Bytes &frame);

/// seal(), after making the IP and UDP lengths those of the frame.
void fit_and_seal(Bytes &frame);

/// The opcode or kind of NAK, and the PSN as a signed number: "WriteFirst 0", "NakSequence -1".
std::string summary(const Packet &packet);

std::ostream &operator<<(std::ostream &out, const Packet &packet);
std::ostream &operator<<(std::ostream &out, const Arp &arp);
std::ostream &operator<<(std::ostream &out, const Icmp &icmp);

} // namespace rdmadev::test
