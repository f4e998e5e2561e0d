// SPDX-License-Identifier: BSD-3-Clause
#include "codec.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <initializer_list>
#include <ostream>

namespace rdmadev::test {
namespace {

constexpr uint16_t kEtherTypeIp = 0x0800;
constexpr uint16_t kEtherTypeArp = 0x0806;
constexpr uint16_t kEtherTypeVlan = 0x8100;
constexpr uint16_t kEtherTypeIp6 = 0x86dd;
constexpr uint8_t kHopByHop = 0;
constexpr uint8_t kIcmp = 1;
constexpr uint8_t kUdp = 17;
constexpr uint8_t kIcmp6 = 58;
constexpr uint16_t kRocePort = 4791;
constexpr size_t kIpSize = 20;
constexpr size_t kIp6Size = 40;
/// Next header ICMPv6, the option with the value for MLD, and two bytes of PadN.
constexpr uint64_t kRouterAlert = 0x3a00'05020000'0100;

void write_ethernet(Writer &write, const Mac &to, const Mac &from, std::optional<Tag> tag,
                    uint16_t ether_type)
{
    write(to);
    write(from);
    if (tag) {
        write(kEtherTypeVlan);
        write(tag->priority << 13U | tag->vlan, 2);
    }
    write(ether_type);
}

/// The Ethernet and IP headers of a Packet or an Icmp, without lengths or checksum.
void write_headers(Writer &write, const auto &message, uint8_t protocol)
{
    const bool v4 = message.to.ip.is_v4();
    write_ethernet(write, message.to.mac, message.from.mac, message.tag,
                   v4 ? kEtherTypeIp : kEtherTypeIp6);
    if (v4) {
        write(0x45, 1);
        write(message.tos);
        write(0, 2); // Length
        write(message.ip_id);
        write(message.ip_flags);
        write(message.ttl);
        write(protocol);
        write(0, 2); // Checksum
    } else {
        write(6U << 28U | uint32_t{message.tos} << 20U | message.flow_label);
        write(0, 2); // Length
        write(protocol);
        write(message.ttl);
    }
    for (const Ip &ip : {message.from.ip, message.to.ip}) {
        write(ip.high, v4 ? 0 : 8);
        write(ip.low, v4 ? 4 : 8);
    }
}

Ip read_ip(Reader &read, bool v4)
{
    return v4 ? ipv4(static_cast<uint32_t>(read.number(4))) : Ip{read.number(8), read.number(8)};
}

/// Returns where the IP packet ends.
size_t read_headers(std::span<const std::byte> frame, const Layout &layout, auto &message)
{
    Reader read(frame);
    read(message.to.mac);
    read(message.from.mac);
    message.tag = layout.tag;
    read = Reader(frame, layout.ip);
    const bool v4 = layout.ether_type == kEtherTypeIp;
    size_t length = 0;
    if (v4) {
        read.skip(1);
        read(message.tos);
        read(length, 2);
        read(message.ip_id);
        read(message.ip_flags);
        read(message.ttl);
        read.skip(3);
    } else {
        const uint64_t first_word = read.number(4);
        message.tos = static_cast<uint8_t>(first_word >> 20U);
        message.flow_label = first_word & 0xfffffU;
        length = kIp6Size + read.number(2);
        read.skip(1);
        read(message.ttl);
    }
    message.from.ip = read_ip(read, v4);
    message.to.ip = read_ip(read, v4);
    return layout.ip + length;
}

/// Of RFC 1071, before its complement.
uint64_t sum_of_words(std::span<const std::byte> bytes, uint64_t sum = 0)
{
    for (Reader read(bytes); read.offset() < bytes.size();) {
        sum += read.number(2);
    }
    while (sum > 0xffff) {
        sum = (sum & 0xffffU) + (sum >> 16U);
    }
    return sum;
}

/// Reads or writes the headers between the BTH and the payload.
void extended_headers(auto &field, auto &packet)
{
    const auto one_of = [&](std::initializer_list<Op> ops) {
        return std::ranges::find(ops, packet.op) != ops.end();
    };
    if (packet.transport == Transport::kUd) {
        field(packet.qkey);
        field(packet.source_qp);
    }
    if (one_of({Op::kWriteFirst, Op::kWriteOnly, Op::kWriteOnlyImm, Op::kRead, Op::kRepair})) {
        field(packet.va);
        field(packet.rkey);
        field(packet.length);
    }
    if (one_of({Op::kCompareSwap, Op::kFetchAdd})) {
        field(packet.va);
        field(packet.rkey);
        field(packet.swap_add);
        field(packet.compare);
    }
    if (packet.is_response() && !one_of({Op::kResponseMiddle, Op::kReport})) {
        field(packet.syndrome);
        field(packet.msn, 3);
    }
    if (packet.op == Op::kAtomicAck) {
        field(packet.original);
    }
    if (one_of({Op::kSendLastImm, Op::kSendOnlyImm, Op::kWriteLastImm, Op::kWriteOnlyImm,
                Op::kSendLastInv, Op::kSendOnlyInv})) {
        field(packet.imm);
    }
}

bool starts_with(std::span<const std::byte> frame, const Bytes &start)
{
    return frame.size() >= start.size() && std::equal(start.begin(), start.end(), frame.begin());
}

std::string start_in_hex(std::span<const std::byte> frame)
{
    return fmt::format("{:02x}", fmt::join(frame.first(std::min<size_t>(frame.size(), 120)), ""));
}

std::string name(const Packet &packet)
{
    static constexpr std::array kOps{
        "SendFirst",    "SendMiddle",   "SendLast",    "SendLastImm",   "SendOnly",
        "SendOnlyImm",  "WriteFirst",   "WriteMiddle", "WriteLast",     "WriteLastImm",
        "WriteOnly",    "WriteOnlyImm", "Read",        "ResponseFirst", "ResponseMiddle",
        "ResponseLast", "ResponseOnly", "Ack",         "AtomicAck",     "CompareSwap",
        "FetchAdd",     "Reserved",     "SendLastInv", "SendOnlyInv"};
    static constexpr std::array kNaks{"NakSequence", "NakInvalid", "NakAccess", "NakOperational"};
    static constexpr std::array kAgreed{"Report", "Probe", "Repair"};
    const auto op = static_cast<size_t>(packet.op);
    if (packet.op == Op::kCnp) {
        return "Cnp";
    }
    if (packet.op >= Op::kReport && packet.op <= Op::kRepair) {
        return kAgreed.at(op - static_cast<size_t>(Op::kReport));
    }
    std::string plain = op < kOps.size() ? kOps.at(op) : fmt::format("Opcode{:#x}", op);
    if (packet.syndrome <= kAckNoCredits) {
        return plain;
    }
    if (packet.op == Op::kAck && packet.syndrome < 2 * kRnrNak) {
        return "RnrNak";
    }
    if (packet.op == Op::kAck && packet.syndrome >= kNakSequence &&
        packet.syndrome <= kNakOperational) {
        return kNaks.at(packet.syndrome - kNakSequence);
    }
    return fmt::format("{}({:#x})", plain, packet.syndrome);
}

} // namespace

std::string Ip::text() const
{
    std::vector<uint64_t> parts;
    if (is_v4()) {
        for (const unsigned shift : {24, 16, 8, 0}) {
            parts.push_back(low >> shift & 0xffU);
        }
        return fmt::format("{}", fmt::join(parts, "."));
    }
    for (const uint64_t half : {high, low}) {
        for (const unsigned shift : {48, 32, 16, 0}) {
            parts.push_back(half >> shift & 0xffffU);
        }
    }
    return fmt::format("{:x}", fmt::join(parts, ":"));
}

Layout::Layout(std::span<const std::byte> frame)
{
    Reader read(frame, 12);
    read(ether_type);
    if (ether_type == kEtherTypeVlan) {
        const uint64_t control = read.number(2);
        tag = Tag{static_cast<uint16_t>(control & 0xfffU), static_cast<uint8_t>(control >> 13U)};
        read(ether_type);
    }
    ip = read.offset();
    const bool v6 = ether_type == kEtherTypeIp6;
    Reader(frame, ip + (v6 ? 6 : 9))(protocol);
    upper = ip + (v6 ? kIp6Size : kIpSize);
    if (v6 && protocol == kHopByHop) {
        Reader(frame, upper)(protocol);
        upper += 8;
    }
}

uint32_t crc32(std::span<const std::byte> bytes)
{
    static constexpr auto kTable = [] {
        std::array<uint32_t, 256> table{};
        for (uint32_t index = 0; index < table.size(); ++index) {
            uint32_t value = index;
            for (int bit = 0; bit < 8; ++bit) {
                value = (value >> 1U) ^ ((value & 1U) != 0 ? 0xedb88320 : 0);
            }
            table.at(index) = value;
        }
        return table;
    }();
    uint32_t crc = 0xffffffff;
    for (const std::byte byte : bytes) {
        crc = (crc >> 8U) ^ kTable[(crc ^ std::to_integer<uint32_t>(byte)) & 0xffU];
    }
    return ~crc;
}

uint32_t icrc(std::span<const std::byte> packet)
{
    constexpr size_t kPrefix = 8;
    Bytes covered(kPrefix + packet.size(), std::byte{0xff});
    std::ranges::copy(packet, covered.begin() + kPrefix);
    const auto mask = [&](std::initializer_list<size_t> offsets) {
        for (const size_t offset : offsets) {
            if (offset < packet.size()) {
                covered[kPrefix + offset] = std::byte{0xff};
            }
        }
    };
    // What routers may change, then the UDP checksum and the BTH's congestion byte.
    if (Reader(packet).number(1) >> 4U == 6) {
        covered[kPrefix] |= std::byte{0x0f};
        mask({1, 2, 3, 7, 46, 47, 52}); // Traffic class, flow label and hop limit.
    } else {
        mask({1, 8, 10, 11, 26, 27, 32}); // TOS, TTL and checksum.
    }
    return crc32(covered);
}

void patch(Bytes &frame, size_t offset, size_t size, uint64_t value)
{
    for (size_t index = size; index-- > 0; value >>= 8U) {
        frame.at(offset + index) = static_cast<std::byte>(value);
    }
}

void seal(Bytes &frame)
{
    const Layout at(frame);
    const std::span<const std::byte> bytes(frame);
    if (at.ether_type == kEtherTypeArp || frame.size() < at.upper + 4) {
        return;
    }
    const bool v6 = at.ether_type == kEtherTypeIp6;
    if (!v6) {
        patch(frame, at.ip + 10, 2, 0);
        patch(frame, at.ip + 10, 2, ~sum_of_words(bytes.subspan(at.ip, kIpSize)));
    }
    if (at.protocol == (v6 ? kIcmp6 : kIcmp)) {
        const auto message = bytes.subspan(at.upper);
        const uint64_t pseudo_header =
            v6 ? sum_of_words(bytes.subspan(at.ip + 8, 32), message.size() + kIcmp6) : 0;
        patch(frame, at.upper + 2, 2, 0);
        patch(frame, at.upper + 2, 2, ~sum_of_words(message, pseudo_header));
        return;
    }
    const size_t end = frame.size() - kIcrcSize;
    const uint32_t crc = icrc(bytes.first(end).subspan(at.ip));
    for (size_t index = 0; index < kIcrcSize; ++index) {
        patch(frame, end + index, 1, crc >> (8 * index));
    }
}

void fit_and_seal(Bytes &frame)
{
    const Layout at(frame);
    if (at.ether_type == kEtherTypeArp || frame.size() < at.upper) {
        return;
    }
    if (at.ether_type == kEtherTypeIp6) {
        patch(frame, at.ip + 4, 2, frame.size() - at.ip - kIp6Size);
    } else {
        patch(frame, at.ip + 2, 2, frame.size() - at.ip);
    }
    if (at.protocol == kUdp && frame.size() >= at.upper + 6) {
        patch(frame, at.upper + 4, 2, frame.size() - at.upper);
    }
    seal(frame);
}

Bytes encode(const Packet &packet)
{
    const size_t pad = (4 - packet.payload.size() % 4) % 4;
    Writer write;
    write.bytes.reserve(packet.payload.size() + 128);
    write_headers(write, packet, kUdp);

    write(packet.source_port);
    write(kRocePort);
    write(0, 2); // Length
    write(packet.udp_checksum);

    write(static_cast<uint8_t>(packet.transport) | static_cast<uint8_t>(packet.op), 1);
    write((packet.solicited ? 0x80U : 0) | (packet.mig_req ? 0x40U : 0) | pad << 4U |
              packet.version,
          1);
    write(packet.pkey);
    write(packet.congestion);
    write(packet.dest_qp, 3);
    write(packet.ack_req ? 0x80 : 0, 1);
    write(packet.psn, 3);

    extended_headers(write, packet);
    write(packet.payload);
    write(0, pad + kIcrcSize);
    fit_and_seal(write.bytes);
    return std::move(write.bytes);
}

std::optional<Packet> decode_packet(std::span<const std::byte> frame)
{
    const Layout at(frame);
    if (at.protocol != kUdp) {
        return std::nullopt;
    }
    Packet packet;
    const size_t end = read_headers(frame, at, packet);
    uint8_t flags = 0;
    uint8_t ack_req = 0;
    Reader read(frame, at.upper);
    read(packet.source_port);
    read.skip(4);
    read(packet.udp_checksum);
    const uint64_t opcode = read.number(1);
    packet.transport = static_cast<Transport>(opcode >= 0x80 ? 0 : opcode & 0xe0U);
    packet.op = static_cast<Op>(opcode >= 0x80 ? opcode : opcode & 0x1fU);
    read(flags);
    read(packet.pkey);
    read(packet.congestion);
    read(packet.dest_qp, 3);
    read(ack_req);
    read(packet.psn, 3);
    extended_headers(read, packet);

    packet.solicited = (flags & 0x80U) != 0;
    packet.mig_req = (flags & 0x40U) != 0;
    packet.version = flags & 0x0fU;
    packet.ack_req = (ack_req & 0x80U) != 0;
    const size_t trailer = ((flags >> 4U) & 3U) + kIcrcSize;
    if (end > frame.size() || read.offset() + trailer > end) {
        return std::nullopt;
    }
    const auto payload = frame.first(end - trailer).subspan(read.offset());
    packet.payload.assign(payload.begin(), payload.end());
    if (!starts_with(frame, encode(packet))) {
        return std::nullopt;
    }
    return packet;
}

Bytes encode(const Arp &arp)
{
    Writer write;
    write_ethernet(write, arp.destination, arp.sender.mac, arp.tag, kEtherTypeArp);
    write(1, 2); // Ethernet
    write(kEtherTypeIp);
    write(6, 1);
    write(4, 1);
    write(arp.reply ? 2 : 1, 2);
    for (const Address &address : {arp.sender, arp.target}) {
        write(address.mac);
        write(address.ip.low, 4);
    }
    return std::move(write.bytes);
}

std::optional<Arp> decode_arp(std::span<const std::byte> frame)
{
    const Layout at(frame);
    Arp arp{.tag = at.tag};
    Reader read(frame);
    read(arp.destination);
    read = Reader(frame, at.ip + 6);
    arp.reply = read.number(2) == 2;
    for (Address *address : {&arp.sender, &arp.target}) {
        read(address->mac);
        address->ip = read_ip(read, true);
    }
    return starts_with(frame, encode(arp)) ? std::optional(arp) : std::nullopt;
}

Bytes encode(const Icmp &icmp)
{
    Writer write;
    if (icmp.router_alert) {
        write_headers(write, icmp, kHopByHop);
        write(kRouterAlert);
    } else {
        write_headers(write, icmp, icmp.to.ip.is_v4() ? kIcmp : kIcmp6);
    }
    write(icmp.type);
    write(icmp.code);
    write(0, 2); // Checksum
    write(icmp.body);
    fit_and_seal(write.bytes);
    return std::move(write.bytes);
}

std::optional<Icmp> decode_icmp(std::span<const std::byte> frame)
{
    const Layout at(frame);
    Icmp icmp{.router_alert = at.upper > at.ip + kIp6Size};
    const size_t end = read_headers(frame, at, icmp);
    Reader read(frame, at.upper);
    read(icmp.type);
    read(icmp.code);
    read.skip(2);
    if (at.protocol == kUdp || end > frame.size() || read.offset() > end) {
        return std::nullopt;
    }
    const auto body = frame.first(end).subspan(read.offset());
    icmp.body.assign(body.begin(), body.end());
    return starts_with(frame, encode(icmp)) ? std::optional(icmp) : std::nullopt;
}

std::string summary(const Packet &packet)
{
    const auto psn = static_cast<int32_t>(packet.psn << 8U) >> 8U;
    return fmt::format("{} {}", name(packet), psn);
}

std::ostream &operator<<(std::ostream &out, const Packet &packet)
{
    return out << fmt::format("\n{} with {} bytes: {}", summary(packet), packet.payload.size(),
                              start_in_hex(encode(packet)));
}

std::ostream &operator<<(std::ostream &out, const Arp &arp)
{
    return out << "\nARP: " << start_in_hex(encode(arp));
}

std::ostream &operator<<(std::ostream &out, const Icmp &icmp)
{
    return out << fmt::format("\nICMP type {}: {}", icmp.type, start_in_hex(encode(icmp)));
}

} // namespace rdmadev::test
