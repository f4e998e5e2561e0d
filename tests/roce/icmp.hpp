// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codec.hpp"

// Echo (RFC 792 and 4443), neighbour discovery (RFC 4861) and MLDv2 (RFC 3810).
namespace rdmadev::test::icmp {

inline constexpr uint8_t kListenerReport = 143;
inline constexpr uint8_t kSolicitation = 135;

// The flags of an advertisement.
inline constexpr uint8_t kSolicited = 0x40;
inline constexpr uint8_t kOverride = 0x20;

/// A multicast address of link scope, with its MAC.
constexpr Address group(uint64_t low)
{
    const auto octet = [low](unsigned shift) { return static_cast<uint8_t>(low >> shift); };
    return {{0x33, 0x33, octet(24), octet(16), octet(8), octet(0)}, {0xff02ULL << 48U, low}};
}

inline constexpr Address kAllNodes = group(1);
inline constexpr Address kMldRouters = group(0x16);

constexpr Address solicited_node(const Ip &ip)
{
    return group(0x1ff000000 | (ip.low & 0xffffffU));
}

Icmp ping(const Address &from, const Address &to, const Bytes &data);
Icmp answer_to_ping(const Icmp &ping);

/// To the target's group. It gives the sender's MAC, unless its address is unspecified.
Icmp solicitation(const Address &from, const Ip &target);
Icmp advertisement(const Address &from, const Address &to, uint8_t flags);

/// For one group, or for all if @p about is unspecified.
Icmp listener_query(const Address &from, const Address &to, const Ip &about);
/// That the sender listens to a group from every source, as a change or as the current state.
Icmp listener_report(const Address &from, const Ip &about, bool change);

} // namespace rdmadev::test::icmp
