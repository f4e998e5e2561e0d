// SPDX-License-Identifier: BSD-3-Clause
// RFC 826 (ARP), 792 and 4443 (ping), 4861 (neighbour discovery) and 3810 (MLDv2).

#include "ip_host.hpp"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <rte_arp.h>
#include <rte_ip.h>

namespace rdmadev::roce {
namespace {

using Interest = IpHost::Outcome::Interest;
using Bytes = std::span<const std::byte>;

constexpr rte_ether_addr kBroadcast{{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};
constexpr size_t kShortestFrame = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;

constexpr size_t kIcmpHeaderSize = 4;
/// Neighbour discovery that has crossed no router still has it.
constexpr uint8_t kLinkOnlyHopLimit = 255;
constexpr size_t kDiscoverySize = 24;
constexpr size_t kOptionUnit = 8;
constexpr uint8_t kSolicitedFlag = 0x40;
constexpr uint8_t kOverrideFlag = 0x20;

constexpr uint8_t kMldReport = 143;
/// A hop-by-hop header before ICMPv6, with the router alert for MLD and two bytes of padding.
constexpr std::array<uint8_t, 8> kRouterAlert{IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0};

constexpr rdmadev_gid kAllNodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
constexpr rdmadev_gid kMldRouters{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x16}};

IpAddress solicited_node_group(const IpAddress &address) noexcept
{
    rdmadev_gid group{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff}};
    std::memcpy(&group.raw[13], address.bytes().last(3).data(), 3);
    return IpAddress{group};
}

rte_ether_addr mac_of_group(const IpAddress &group) noexcept
{
    rte_ether_addr mac{{0x33, 0x33}};
    std::memcpy(&mac.addr_bytes[2], group.bytes().last(4).data(), 4);
    return mac;
}

IpAddress link_local_address(const rte_ether_addr &mac) noexcept
{
    const auto &m = mac.addr_bytes;
    return IpAddress{rdmadev_gid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, static_cast<uint8_t>(m[0] ^ 2U),
                                  m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}}};
}

/// The ones' complement sum of a message, with the pseudo-header that ICMPv6 has.
uint16_t icmp_sum(const IpHeader &header, Bytes message) noexcept
{
    const auto sum_of = [](Bytes bytes) { return rte_raw_cksum(bytes.data(), bytes.size()); };
    const std::array<uint16_t, 5> parts{
        sum_of(message), sum_of(header.from.bytes()), sum_of(header.to.bytes()),
        rte_cpu_to_be_16(static_cast<uint16_t>(message.size())), RTE_BE16(IPPROTO_ICMPV6)};
    return header.to.is_ipv4() ? parts.front() : sum_of(std::as_bytes(std::span{parts}));
}

struct DiscoveryOptions {
    bool sound = true;
    std::optional<rte_ether_addr> mac;
};

DiscoveryOptions read_options(Bytes options, uint8_t mac_option) noexcept
{
    DiscoveryOptions found;
    while (!options.empty()) {
        const size_t size =
            options.size() < 2 ? 0 : std::to_integer<size_t>(options[1]) * kOptionUnit;
        if (size == 0 || size > options.size()) {
            return {.sound = false};
        }
        if (options[0] == std::byte{mac_option}) {
            found.mac = soft::load<rte_ether_addr>(&options[2]);
            found.sound = found.sound && rte_is_valid_assigned_ether_addr(&*found.mac) != 0;
        }
        options = options.subspan(size);
    }
    return found;
}

} // namespace

bool IpHost::solicit(const IpAddress &neighbour) noexcept
{
    if (neighbour.is_ipv4()) {
        return send_arp(RTE_ARP_OP_REQUEST, {}, neighbour);
    }
    const IpAddress group = solicited_node_group(neighbour);
    return send_discovery(ND_NEIGHBOR_SOLICIT, 0, neighbour, mac_of_group(group), group);
}

void IpHost::report_group_soon(GroupRecord record) noexcept
{
    if (!self_.ip.is_ipv4() && !environment_.config.ip_shared) {
        record_ = record;
        start(soft::Time{});
    }
}

void IpHost::on_timer() noexcept
{
    std::array<std::byte, 24> body{};
    body[3] = std::byte{1}; // The number of records.
    body[4] = static_cast<std::byte>(record_);
    std::ranges::copy(solicited_node_group(self_.ip).bytes(), &body[8]);
    const IpAddress routers{kMldRouters};
    if (!send_icmp(mac_of_group(routers),
                   {link_local_address(self_.mac), routers, IPPROTO_HOPOPTS, 1}, kMldReport,
                   body)) {
        start(environment_.now() + std::chrono::milliseconds{100});
    }
}

bool IpHost::send_arp(uint16_t opcode, const rte_ether_addr &mac, const IpAddress &ip) noexcept
{
    std::array<std::byte, kShortestFrame> frame{};
    std::byte *const arp =
        self_.write_link_header(frame.data(), opcode == RTE_ARP_OP_REQUEST ? kBroadcast : mac,
                                RTE_ETHER_TYPE_ARP, self_.priority);
    soft::store(arp, rte_arp_hdr{RTE_BE16(RTE_ARP_HRD_ETHER),
                                 RTE_BE16(RTE_ETHER_TYPE_IPV4),
                                 RTE_ETHER_ADDR_LEN,
                                 sizeof(rte_be32_t),
                                 rte_cpu_to_be_16(opcode),
                                 {self_.mac, soft::load<rte_be32_t>(self_.ip.bytes().data()), mac,
                                  soft::load<rte_be32_t>(ip.bytes().data())}});
    return environment_.to_port.add(frame);
}

bool IpHost::send_discovery(uint8_t type, uint8_t flags, const IpAddress &target,
                            const rte_ether_addr &mac, const IpAddress &to) noexcept
{
    std::array<std::byte, kDiscoverySize - kIcmpHeaderSize + kOptionUnit> body{std::byte{flags}};
    std::byte *const option = std::ranges::copy(target.bytes(), &body[4]).out;
    option[0] = static_cast<std::byte>(type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR
                                                                   : ND_OPT_TARGET_LINKADDR);
    option[1] = std::byte{1};
    soft::store(option + 2, self_.mac);
    return send_icmp(mac, {self_.ip, to, IPPROTO_ICMPV6, kLinkOnlyHopLimit}, type, body);
}

bool IpHost::send_icmp(const rte_ether_addr &mac, IpHeader header, uint8_t type,
                       Bytes body) noexcept
{
    const Bytes options =
        header.protocol == IPPROTO_HOPOPTS ? std::as_bytes(std::span{kRouterAlert}) : Bytes{};
    header.payload_size = static_cast<uint32_t>(options.size() + kIcmpHeaderSize + body.size());
    const size_t size = self_.link_header_size() + self_.ip_header_size() + header.payload_size;
    std::array<std::byte, core::kLargestMtu + RDMADEV_FRAME_OVERHEAD> frame{};
    if (size > frame.size()) {
        return false;
    }
    std::byte *const ip =
        self_.write_link_header(frame.data(), mac, self_.ether_type(), self_.priority);
    std::byte *const icmp = std::ranges::copy(options, header.write(ip)).out;
    icmp[0] = std::byte{type};
    const std::byte *end = std::ranges::copy(body, icmp + kIcmpHeaderSize).out;
    soft::store(icmp + 2, static_cast<uint16_t>(~icmp_sum(header, {icmp, end})));
    return environment_.to_port.add(std::span{frame}.first(std::max(size, kShortestFrame)));
}

IpHost::Outcome IpHost::receive(const Frame &frame) noexcept
{
    if (frame.type == RTE_ETHER_TYPE_ARP && self_.ip.is_ipv4()) {
        return receive_arp(frame);
    }
    const auto icmp = find_icmp(frame);
    return icmp ? receive_icmp(*icmp) : Outcome{};
}

IpHost::Outcome IpHost::receive_arp(const Frame &frame) noexcept
{
    const auto arp = frame.network.size() >= sizeof(rte_arp_hdr)
                         ? soft::load<rte_arp_hdr>(frame.network.data())
                         : rte_arp_hdr{};
    const auto address = [](rte_be32_t raw) {
        return IpAddress{std::as_bytes(std::span{&raw, 1})};
    };
    const IpAddress sender = address(arp.arp_data.arp_sip);
    const IpAddress target = address(arp.arp_data.arp_tip);
    const rte_ether_addr mac = arp.arp_data.arp_sha;
    if (arp.arp_hardware != RTE_BE16(RTE_ARP_HRD_ETHER) ||
        arp.arp_protocol != RTE_BE16(RTE_ETHER_TYPE_IPV4) || arp.arp_hlen != RTE_ETHER_ADDR_LEN ||
        arp.arp_plen != sizeof(rte_be32_t) || rte_is_valid_assigned_ether_addr(&mac) == 0 ||
        sender == self_.ip) {
        return {};
    }
    const Interest interest = interest_if(target == self_.ip);
    if (interest == Interest::ours && arp.arp_opcode == RTE_BE16(RTE_ARP_OP_REQUEST) &&
        send_arp(RTE_ARP_OP_REPLY, mac, sender)) {
        environment_.counters.arp_replies_sent.add();
    }
    // Any ARP packet updates what is known of its sender.
    return {interest, Sighting{sender, mac, target == self_.ip || target == sender}};
}

std::optional<IpHost::Icmp> IpHost::find_icmp(const Frame &frame) const noexcept
{
    const Bytes ip = frame.network;
    const bool ipv4 = self_.ip.is_ipv4();
    const auto byte_at = [&](size_t offset) { return std::to_integer<uint8_t>(ip[offset]); };
    if (frame.type != self_.ether_type() || ip.size() < self_.ip_header_size() + kOptionUnit) {
        return std::nullopt;
    }
    Icmp icmp{.header = {.protocol = byte_at(ipv4 ? 9 : 6)}, .from = frame.from};
    IpHeader &header = icmp.header;
    size_t start = ipv4 ? (byte_at(0) & 0xfU) * 4 : kIpv6Size;
    if (!ipv4 && header.protocol == IPPROTO_HOPOPTS) {
        header.protocol = byte_at(start);
        start += (byte_at(start + 1) + 1) * kOptionUnit;
    }
    const size_t end = ipv4 ? load16(&ip[2]) : load16(&ip[4]) + kIpv6Size;
    if (header.protocol != (ipv4 ? uint8_t{IPPROTO_ICMP} : uint8_t{IPPROTO_ICMPV6}) ||
        byte_at(0) >> 4U != (ipv4 ? 4 : 6) || start < kIpv4Size || start + kOptionUnit > end ||
        end > ip.size()) {
        return std::nullopt;
    }
    if (ipv4 && ((load16(&ip[6]) & (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)) != 0 ||
                 rte_raw_cksum(ip.data(), start) != 0xffff)) {
        return std::nullopt;
    }
    const rdmadev_path back = core::path_to_sender(ip.data());
    header.from = IpAddress{back.gid};
    header.traffic_class = back.traffic_class;
    header.to = IpAddress{ipv4 ? ip.subspan(16, 4) : ip.subspan(24, 16)};
    header.hop_limit = byte_at(ipv4 ? 8 : 7);
    icmp.bytes = ip.subspan(start, end - start);
    const bool for_group = !ipv4 && !header.to.is_unicast();
    const bool for_us = header.to == self_.ip && rte_is_same_ether_addr(&frame.to, &self_.mac) != 0;
    return (for_us || for_group) && rte_is_valid_assigned_ether_addr(&frame.from) != 0 &&
                   header.from.is_ipv4() == ipv4 && icmp_sum(header, icmp.bytes) == 0xffff
               ? std::optional{icmp}
               : std::nullopt;
}

IpHost::Outcome IpHost::receive_icmp(const Icmp &icmp) noexcept
{
    const bool ipv4 = self_.ip.is_ipv4();
    const auto type = std::to_integer<uint8_t>(icmp.bytes[0]);
    if (icmp.bytes[1] != std::byte{}) {
        return {};
    }
    if (type == (ipv4 ? ICMP_ECHO : ICMP6_ECHO_REQUEST)) {
        if (interest_if(icmp.header.to == self_.ip) != Interest::ours ||
            !icmp.header.from.is_unicast()) {
            return {};
        }
        answer_ping(icmp);
        return {Interest::ours};
    }
    if (!ipv4 && type == MLD_LISTENER_QUERY && icmp.bytes.size() >= kDiscoverySize) {
        if (const IpAddress group{icmp.bytes.subspan(8, 16)};
            group == IpAddress{} || group == solicited_node_group(self_.ip)) {
            report_group_soon(GroupRecord::member);
        }
        return {Interest::observed};
    }
    return !ipv4 && (type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT)
               ? receive_discovery(icmp)
               : Outcome{};
}

void IpHost::answer_ping(const Icmp &icmp) noexcept
{
    if (send_icmp(icmp.from,
                  {.from = self_.ip,
                   .to = icmp.header.from,
                   .protocol = icmp.header.protocol,
                   .traffic_class = icmp.header.traffic_class},
                  self_.ip.is_ipv4() ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY,
                  icmp.bytes.subspan(kIcmpHeaderSize))) {
        environment_.counters.pings_answered.add();
    }
}

IpHost::Outcome IpHost::receive_discovery(const Icmp &icmp) noexcept
{
    const IpHeader &header = icmp.header;
    if (icmp.bytes.size() < kDiscoverySize || header.hop_limit != kLinkOnlyHopLimit ||
        header.from == self_.ip) {
        return {};
    }
    const bool asks = icmp.bytes[0] == std::byte{ND_NEIGHBOR_SOLICIT};
    const IpAddress target{icmp.bytes.subspan(8, 16)};
    const DiscoveryOptions options = read_options(
        icmp.bytes.subspan(kDiscoverySize), asks ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR);
    if (!options.sound) {
        return {};
    }
    Outcome outcome{interest_if((asks ? target : header.to) == self_.ip)};
    if (options.mac) {
        outcome.sighting = {asks ? header.from : target, *options.mac, !asks || target == self_.ip,
                            asks || (icmp.bytes[kIcmpHeaderSize] & std::byte{kOverrideFlag}) !=
                                        std::byte{}};
    }
    if (asks && outcome.interest == Interest::ours) {
        // One that has no address yet is checking whether ours is free.
        const bool probes = !header.from.is_unicast();
        const IpAddress to = probes ? IpAddress{kAllNodes} : header.from;
        if (send_discovery(ND_NEIGHBOR_ADVERT, kOverrideFlag | (probes ? 0 : kSolicitedFlag),
                           self_.ip, probes ? mac_of_group(to) : options.mac.value_or(icmp.from),
                           to)) {
            environment_.counters.arp_replies_sent.add();
        }
    }
    return outcome;
}

} // namespace rdmadev::roce
