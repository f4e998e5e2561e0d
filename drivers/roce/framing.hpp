// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "gid.hpp"
#include "wire.hpp"

#include <rte_ether.h>

#include <optional>
#include <span>

// The Ethernet and IP headers of everything that a device sends and receives.
namespace rdmadev::roce {

using core::IpAddress;

/// The device, as a host on its link.
struct Station {
    rte_ether_addr mac;
    IpAddress ip;
    std::optional<uint16_t> vlan; ///< With 0, its frames have a tag for their priority alone.
    uint8_t priority;             ///< The default.

    [[nodiscard]] uint32_t link_header_size() const noexcept
    {
        return kEthernetSize + (vlan ? kVlanTagSize : 0);
    }
    [[nodiscard]] uint32_t ip_header_size() const noexcept
    {
        return ip.is_ipv4() ? kIpv4Size : kIpv6Size;
    }
    [[nodiscard]] uint16_t ether_type() const noexcept
    {
        return ip.is_ipv4() ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6;
    }

    /// Returns where the header ends.
    std::byte *write_link_header(std::byte *frame, const rte_ether_addr &to, uint16_t type,
                                 uint8_t frame_priority) const noexcept;
};

/// An IP header without options, of the family of its addresses.
struct IpHeader {
    IpAddress from;
    IpAddress to;
    uint8_t protocol;
    uint8_t hop_limit = kUsualHopLimit;
    uint8_t traffic_class = 0;
    uint32_t flow_label = 0;
    uint32_t payload_size = 0;

    static constexpr uint8_t kUsualHopLimit = 64;

    /// Over IPv4, DF is set and the ID is the complement of the length, so that the checksum holds
    /// for any length. Returns where the header ends.
    std::byte *write(std::byte *at) const noexcept;
};

/// A received frame of our VLAN, with its link header taken off.
struct Frame {
    rte_ether_addr to;
    rte_ether_addr from;
    uint16_t type;
    std::span<const std::byte> network;

    /// For one with an IP header.
    [[nodiscard]] bool has_congestion_mark() const noexcept
    {
        const auto second = std::to_integer<unsigned>(network[1]);
        return ((type == RTE_ETHER_TYPE_IPV4 ? second : second >> 4U) & kEcnMask) == kEcnMarked;
    }

    /// @p stripped is the tag that the port took off, if it did.
    static std::optional<Frame> parse(std::span<const std::byte> bytes,
                                      std::optional<uint16_t> stripped, uint16_t vlan) noexcept;
};

} // namespace rdmadev::roce
