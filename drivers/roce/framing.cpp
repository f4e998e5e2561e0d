// SPDX-License-Identifier: BSD-3-Clause
#include "framing.hpp"

#include <rte_ip.h>

namespace rdmadev::roce {
namespace {

constexpr uint32_t kTypeOffset = 2 * RTE_ETHER_ADDR_LEN;
constexpr uint16_t kVlanIdMask = 0xfff;
constexpr unsigned kPriorityShift = 13;

} // namespace

std::byte *Station::write_link_header(std::byte *frame, const rte_ether_addr &to, uint16_t type,
                                      uint8_t frame_priority) const noexcept
{
    soft::store(frame, to);
    soft::store(frame + sizeof to, mac);
    if (vlan) {
        store16(frame + kTypeOffset, RTE_ETHER_TYPE_VLAN);
        store16(frame + kEthernetSize,
                static_cast<uint16_t>(*vlan | unsigned{frame_priority} << kPriorityShift));
    }
    std::byte *const end = frame + link_header_size();
    store16(end - sizeof type, type);
    return end;
}

std::byte *IpHeader::write(std::byte *at) const noexcept
{
    if (!to.is_ipv4()) {
        store32(at, 6U << 28U | uint32_t{traffic_class} << 20U | flow_label);
        store32(at + 4, payload_size << 16U | uint32_t{protocol} << 8U | hop_limit);
        return std::ranges::copy(to.bytes(), std::ranges::copy(from.bytes(), at + 8).out).out;
    }
    const auto length = static_cast<uint16_t>(kIpv4Size + payload_size);
    rte_ipv4_hdr ip{};
    ip.version_ihl = RTE_IPV4_VHL_DEF;
    ip.type_of_service = traffic_class;
    ip.total_length = rte_cpu_to_be_16(length);
    ip.packet_id = rte_cpu_to_be_16(static_cast<uint16_t>(~length));
    ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
    ip.time_to_live = hop_limit;
    ip.next_proto_id = protocol;
    ip.src_addr = soft::load<rte_be32_t>(from.bytes().data());
    ip.dst_addr = soft::load<rte_be32_t>(to.bytes().data());
    ip.hdr_checksum = rte_ipv4_cksum(&ip);
    soft::store(at, ip);
    return at + sizeof ip;
}

std::optional<Frame> Frame::parse(std::span<const std::byte> bytes,
                                  std::optional<uint16_t> stripped, uint16_t vlan) noexcept
{
    if (bytes.size() < kEthernetSize + kVlanTagSize) {
        return std::nullopt;
    }
    const bool tagged = !stripped && load16(&bytes[kTypeOffset]) == RTE_ETHER_TYPE_VLAN;
    const uint16_t tag = tagged ? load16(&bytes[kEthernetSize]) : stripped.value_or(0);
    if ((tag & kVlanIdMask) != vlan) {
        return std::nullopt;
    }
    const size_t size = kEthernetSize + (tagged ? kVlanTagSize : 0);
    return Frame{soft::load<rte_ether_addr>(bytes.data()),
                 soft::load<rte_ether_addr>(&bytes[RTE_ETHER_ADDR_LEN]), load16(&bytes[size - 2]),
                 bytes.subspan(size)};
}

} // namespace rdmadev::roce
