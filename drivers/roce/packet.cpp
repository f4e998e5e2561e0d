// SPDX-License-Identifier: BSD-3-Clause
#include "packet.hpp"

#include <netinet/in.h>
#include <rte_ip.h>

#include <algorithm>

namespace rdmadev::roce {
namespace {

constexpr size_t kEtherType = 12;
constexpr size_t kVersion = kEthernetSize;
constexpr size_t kFragment = kEthernetSize + 6;
constexpr size_t kProtocol = kEthernetSize + 9;
constexpr size_t kDestination = kEthernetSize + 16;
constexpr size_t kDestinationPort = kEthernetSize + kUdpOffset + 2;
constexpr size_t kBthFlags = kEthernetSize + kBthOffset + 1;
constexpr size_t kPkey = kEthernetSize + kBthOffset + 2;

} // namespace

FrameFilter::FrameFilter(const Station &self) noexcept
{
    const auto expected = std::as_writable_bytes(std::span{expected_});
    const auto compared = std::as_writable_bytes(std::span{compared_});
    const auto expect = [&](size_t offset, auto value, auto mask) {
        soft::store(&expected[offset], value);
        soft::store(&compared[offset], static_cast<decltype(value)>(mask));
    };
    soft::store(expected.data(), self.mac);
    std::fill_n(compared.begin(), sizeof self.mac, std::byte{0xff});
    expect(kEtherType, RTE_BE16(RTE_ETHER_TYPE_IPV4), ~0U);
    expect(kVersion, uint8_t{RTE_IPV4_VHL_DEF}, ~0U);
    expect(kFragment, uint16_t{0}, RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK));
    expect(kProtocol, uint8_t{IPPROTO_UDP}, ~0U);
    expect(kDestination, self.ip, ~0U);
    expect(kDestinationPort, RTE_BE16(kUdpPort), ~0U);
    expect(kBthFlags, uint8_t{0}, 0x0f);                     // The transport version.
    expect(kPkey, RTE_BE16(kDefaultPkey), RTE_BE16(0x7fff)); // A full or a limited member.
}

FrameFilter::Verdict FrameFilter::classify_other(std::span<const std::byte> frame) const noexcept
{
    const auto agrees = [&](size_t offset, size_t size) {
        return offset + size <= frame.size() &&
               std::ranges::equal(frame.subspan(offset, size),
                                  std::as_bytes(std::span{expected_}).subspan(offset, size));
    };
    if (frame.size() >= kEthernetSize && load16(&frame[kEtherType]) == RTE_ETHER_TYPE_ARP) {
        return Verdict::arp;
    }
    const bool meant_for_us = agrees(0, RTE_ETHER_ADDR_LEN) && agrees(kEtherType, 2) &&
                              agrees(kProtocol, 1) && agrees(kDestination, 4) &&
                              agrees(kDestinationPort, 2);
    return meant_for_us ? Verdict::malformed : Verdict::not_for_us;
}

} // namespace rdmadev::roce
