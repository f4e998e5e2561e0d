// SPDX-License-Identifier: BSD-3-Clause
#include "packet.hpp"

#include <netinet/in.h>
#include <rte_ip.h>

#include <algorithm>

namespace rdmadev::roce {
namespace {

/// From the start of the IP header.
struct Offsets {
    uint32_t protocol;
    uint32_t destination;
    uint32_t udp;
};
constexpr Offsets kOverIpv4{9, 16, kIpv4Size};
constexpr Offsets kOverIpv6{6, 24, kIpv6Size};

} // namespace

FrameFilter::FrameFilter(const Station &self) noexcept
    : mac_start_(soft::load<uint32_t>(reinterpret_cast<const std::byte *>(&self.mac))),
      link_header_size_(self.link_header_size()), self_(self)
{
    Bytes expected{};
    Bytes compared{};
    std::array<std::byte, kEthernetSize + kVlanTagSize> link{};
    const std::byte *link_end = self.write_link_header(link.data(), self.mac, self.ether_type(), 0);
    std::copy(link_end - kPatternLead, link_end, expected.begin());
    // All of that but the source address, and the priority in a tag.
    const uint32_t skipped = link_header_size_ - kPatternLead;
    std::fill_n(compared.begin(), kPatternLead, std::byte{0xff});
    std::fill_n(&compared[sizeof self.mac - skipped], sizeof self.mac, std::byte{});
    if (self.vlan) {
        compared[kEthernetSize - skipped] = std::byte{0x0f};
    }

    const auto expect = [&](size_t offset, auto value, auto mask) {
        soft::store(&expected[kPatternLead + offset], value);
        soft::store(&compared[kPatternLead + offset], static_cast<decltype(value)>(mask));
    };
    const bool ipv4 = self.ip.is_ipv4();
    const Offsets at = ipv4 ? kOverIpv4 : kOverIpv6;
    if (ipv4) {
        expect(0, uint8_t{RTE_IPV4_VHL_DEF}, ~0U);
        expect(6, uint16_t{0}, RTE_BE16(RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK));
    } else {
        expect(0, uint8_t{0x60}, 0xf0);
    }
    expect(at.protocol, uint8_t{IPPROTO_UDP}, ~0U);
    for (size_t i = 0; i < self.ip.bytes().size(); ++i) {
        expect(at.destination + i, self.ip.bytes()[i], 0xff);
    }
    expect(at.udp + 2, RTE_BE16(kUdpPort), ~0U);
    expect(at.udp + kUdpSize + 1, uint8_t{0}, 0x0f);                         // The version.
    expect(at.udp + kUdpSize + 2, RTE_BE16(kDefaultPkey), RTE_BE16(0x7fff)); // Any membership.
    expected_ = Pattern{expected};
    Bytes usual = compared;
    usual[kPatternLead + 1] = ipv4 ? std::byte{0x01} : std::byte{0x10}; // The low bit of ECN.
    compared_ = Pattern{usual};
    std::fill_n(compared.begin(), kPatternLead, std::byte{});
    compared_from_ip_ = Pattern{compared};
}

FrameFilter::Pattern::Pattern(const Bytes &bytes) noexcept
{
    std::ranges::transform(kPieces, std::begin(pieces),
                           [&](size_t at) { return soft::load<Vector>(&bytes[at]); });
}

template <bool kIpv6>
FrameFilter::Verdict FrameFilter::classify_as(const Frame &frame,
                                              rdmadev_roce_packet &packet) const noexcept
{
    constexpr Offsets kAt = kIpv6 ? kOverIpv6 : kOverIpv4;
    const auto ip = frame.network;
    if (ip.size() < kAt.udp) {
        return Verdict::other;
    }
    // IPv4 options move the UDP header, and only a first fragment has one.
    const size_t udp = kIpv6 ? kAt.udp : std::to_integer<size_t>(ip[0] & std::byte{0xf}) * 4;
    if (ip.size() < udp + 4 || load16(&ip[udp + 2]) != kUdpPort ||
        (!kIpv6 && (load16(&ip[6]) & RTE_IPV4_HDR_OFFSET_MASK) != 0) ||
        ip[kAt.protocol] != std::byte{IPPROTO_UDP} ||
        !std::ranges::equal(ip.subspan(kAt.destination, kAt.udp - kAt.destination),
                            self_.ip.bytes())) {
        return Verdict::other;
    }
    const bool sound = frame.network.size() >= kShortest<kIpv6> &&
                       matches<kIpv6>(frame.network.data(), compared_from_ip_) &&
                       has_sound_lengths<kIpv6>(frame.network, packet);
    return sound ? Verdict::roce : Verdict::malformed;
}

FrameFilter::Verdict FrameFilter::classify(const Frame &frame,
                                           rdmadev_roce_packet &packet) const noexcept
{
    if (frame.type != self_.ether_type() || rte_is_same_ether_addr(&frame.to, &self_.mac) == 0) {
        return Verdict::other;
    }
    return frame.type == RTE_ETHER_TYPE_IPV4 ? classify_as<false>(frame, packet)
                                             : classify_as<true>(frame, packet);
}

} // namespace rdmadev::roce
