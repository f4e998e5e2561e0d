// SPDX-License-Identifier: BSD-3-Clause
#include "codec.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <ostream>

namespace rdmadev::test {
namespace {

constexpr uint16_t kEtherTypeIp = 0x0800;
constexpr uint16_t kEtherTypeArp = 0x0806;
constexpr uint16_t kRocePort = 4791;
constexpr size_t kArpFrameSize = 42;

/// Reads past the end as zeros.
class Reader {
public:
    explicit Reader(std::span<const std::byte> bytes, size_t offset = 0)
        : bytes_(bytes), offset_(offset)
    {}

    template <class T> void operator()(T &field, size_t size = sizeof(T))
    {
        uint64_t value = 0;
        for (const size_t end = offset_ + size; offset_ < end; ++offset_) {
            value = value << 8U |
                    (offset_ < bytes_.size() ? std::to_integer<uint64_t>(bytes_[offset_]) : 0);
        }
        field = static_cast<T>(value);
    }

    void operator()(Mac &mac)
    {
        for (uint8_t &octet : mac) {
            (*this)(octet);
        }
    }

    void skip(size_t size) { offset_ += size; }
    [[nodiscard]] size_t offset() const { return offset_; }

private:
    std::span<const std::byte> bytes_;
    size_t offset_;
};

struct Writer {
    template <class T> void operator()(T field, size_t size = sizeof(T))
    {
        while (size-- > 0) {
            bytes.push_back(static_cast<std::byte>(static_cast<uint64_t>(field) >> (8 * size)));
        }
    }

    void operator()(const Mac &mac)
    {
        for (const uint8_t octet : mac) {
            (*this)(octet);
        }
    }

    Bytes bytes;
};

/// Reads or writes the headers between the BTH and the payload.
void extended_headers(auto &field, auto &packet)
{
    const auto one_of = [&](std::initializer_list<Op> ops) {
        return std::ranges::find(ops, packet.op) != ops.end();
    };
    if (one_of({Op::kWriteFirst, Op::kWriteOnly, Op::kWriteOnlyImm, Op::kRead})) {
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
    if (packet.is_response() && packet.op != Op::kResponseMiddle) {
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

std::string name(const Packet &packet)
{
    static constexpr std::array kOps{
        "SendFirst",    "SendMiddle",   "SendLast",    "SendLastImm",   "SendOnly",
        "SendOnlyImm",  "WriteFirst",   "WriteMiddle", "WriteLast",     "WriteLastImm",
        "WriteOnly",    "WriteOnlyImm", "Read",        "ResponseFirst", "ResponseMiddle",
        "ResponseLast", "ResponseOnly", "Ack",         "AtomicAck",     "CompareSwap",
        "FetchAdd",     "Reserved",     "SendLastInv", "SendOnlyInv"};
    static constexpr std::array kNaks{"NakSequence", "NakInvalid", "NakAccess", "NakOperational"};
    const auto op = static_cast<size_t>(packet.op);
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
    // TOS, TTL, the IP and UDP checksums, and the BTH's congestion byte.
    for (const size_t variant : {1, 8, 10, 11, 26, 27, 32}) {
        if (variant < packet.size()) {
            covered[kPrefix + variant] = std::byte{0xff};
        }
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
    patch(frame, kIpOffset + 10, 2, 0);
    uint32_t sum = 0;
    for (Reader read(frame, kIpOffset); read.offset() < kUdpOffset;) {
        uint16_t word = 0;
        read(word);
        sum += word;
        sum = (sum & 0xffffU) + (sum >> 16U);
    }
    patch(frame, kIpOffset + 10, 2, ~sum);

    const size_t end = frame.size() - kIcrcSize;
    const uint32_t crc = icrc(std::span(frame).first(end).subspan(kIpOffset));
    for (size_t index = 0; index < kIcrcSize; ++index) {
        patch(frame, end + index, 1, crc >> (8 * index));
    }
}

void fit_and_seal(Bytes &frame)
{
    patch(frame, kIpOffset + 2, 2, frame.size() - kIpOffset);
    patch(frame, kUdpOffset + 4, 2, frame.size() - kUdpOffset);
    seal(frame);
}

Bytes encode(const Packet &packet)
{
    const size_t pad = (4 - packet.payload.size() % 4) % 4;
    Writer write;
    write.bytes.reserve(packet.payload.size() + 128);
    write(packet.to.mac);
    write(packet.from.mac);
    write(kEtherTypeIp);

    write(0x45, 1);
    write(packet.tos);
    write(0, 2); // Length
    write(packet.ip_id);
    write(packet.ip_flags);
    write(packet.ttl);
    write(17, 1);
    write(0, 2); // Checksum
    write(packet.from.ip);
    write(packet.to.ip);

    write(packet.source_port);
    write(kRocePort);
    write(0, 2); // Length
    write(packet.udp_checksum);

    write(packet.op);
    write((packet.solicited ? 0x80U : 0) | (packet.mig_req ? 0x40U : 0) | pad << 4U |
              packet.version,
          1);
    write(packet.pkey);
    write(packet.congestion);
    write(packet.dest_qp, 3);
    write(packet.ack_req ? 0x80 : 0, 1);
    write(packet.psn, 3);

    extended_headers(write, packet);
    write.bytes.insert(write.bytes.end(), packet.payload.begin(), packet.payload.end());
    write(0, pad + kIcrcSize);
    fit_and_seal(write.bytes);
    return std::move(write.bytes);
}

std::optional<Packet> decode_packet(std::span<const std::byte> frame)
{
    Packet packet;
    uint16_t ip_length = 0;
    uint8_t flags = 0;
    uint8_t ack_req = 0;
    Reader read(frame);
    read(packet.to.mac);
    read(packet.from.mac);
    read.skip(3);
    read(packet.tos);
    read(ip_length);
    read(packet.ip_id);
    read(packet.ip_flags);
    read(packet.ttl);
    read.skip(3);
    read(packet.from.ip);
    read(packet.to.ip);
    read(packet.source_port);
    read.skip(4);
    read(packet.udp_checksum);
    read(packet.op);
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
    const size_t end = kIpOffset + ip_length;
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
    write(arp.destination);
    write(arp.sender.mac);
    write(kEtherTypeArp);
    write(1, 2); // Ethernet
    write(kEtherTypeIp);
    write(6, 1);
    write(4, 1);
    write(arp.reply ? 2 : 1, 2);
    for (const Address &address : {arp.sender, arp.target}) {
        write(address.mac);
        write(address.ip);
    }
    return std::move(write.bytes);
}

std::optional<Arp> decode_arp(std::span<const std::byte> frame)
{
    Arp arp;
    uint16_t operation = 0;
    Reader read(frame);
    read(arp.destination);
    read.skip(14);
    read(operation);
    arp.reply = operation == 2;
    for (Address *address : {&arp.sender, &arp.target}) {
        read(address->mac);
        read(address->ip);
    }
    if (frame.size() < kArpFrameSize || !starts_with(frame, encode(arp))) {
        return std::nullopt;
    }
    return arp;
}

std::string summary(const Packet &packet)
{
    const auto psn = static_cast<int32_t>(packet.psn << 8U) >> 8U;
    return fmt::format("{} {}", name(packet), psn);
}

std::ostream &operator<<(std::ostream &out, const Packet &packet)
{
    const Bytes frame = encode(packet);
    const auto headers = std::span(frame).first(std::min<size_t>(frame.size(), 96));
    return out << fmt::format("\n{} with {} bytes: {:02x}", summary(packet), packet.payload.size(),
                              fmt::join(headers.subspan(kBthOffset), ""));
}

} // namespace rdmadev::test
