// SPDX-License-Identifier: BSD-3-Clause
#include "mad.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ostream>
#include <stdexcept>

namespace rdmadev::test {
namespace {

constexpr size_t kHeaderSize = 24;
constexpr size_t kIpHeaderSize = 36;

struct Kind {
    const char *name;
    size_t private_data; ///< From the end of the common header.
};

const Kind &describe(Cm kind)
{
    static constexpr std::array<Kind, 9> kKinds{{{"REQ", 140 + kIpHeaderSize},
                                                 {"MRA", 10},
                                                 {"REJ", 84},
                                                 {"REP", 36},
                                                 {"RTU", 8},
                                                 {"DREQ", 12},
                                                 {"DREP", 8},
                                                 {"SIDR_REQ", 16 + kIpHeaderSize},
                                                 {"SIDR_REP", 96}}};
    return kKinds.at(static_cast<size_t>(kind) - static_cast<size_t>(Cm::kReq));
}

std::byte mask_of(size_t bit)
{
    return std::byte{0x80} >> bit % 8;
}

} // namespace

Mad::Mad(Cm kind) : bytes_(kSize)
{
    set(field::kBaseVersion, 1).set(field::kClass, 7).set(field::kClassVersion, 2);
    set(field::kMethod, 3).set(field::kAttribute, static_cast<uint16_t>(kind));
}

std::optional<Mad> Mad::in(const Packet &packet)
{
    if (packet.transport != Transport::kUd || packet.op != Op::kSendOnly ||
        packet.dest_qp != kCmQp || packet.source_qp != kCmQp || packet.qkey != kCmQkey ||
        packet.payload.size() != kSize) {
        return std::nullopt;
    }
    Mad mad(Cm::kReq);
    mad.bytes_ = packet.payload;
    Mad header(mad.kind());
    header.copy(mad, {field::kTransaction});
    if (mad.kind() == Cm::kReq || mad.kind() == Cm::kRep) {
        header.copy(mad, {field::kEceOptions});
    }
    const bool valid =
        mad.kind() >= Cm::kReq && mad.kind() <= Cm::kSidrRep &&
        std::equal(header.bytes_.begin(), header.bytes_.begin() + kHeaderSize, mad.bytes_.begin());
    return valid ? std::optional(mad) : std::nullopt;
}

uint64_t Mad::get(Field field) const
{
    uint64_t value = 0;
    for (size_t bit = field.start; bit < field.start + field.width; ++bit) {
        value = value << 1U | ((bytes_.at(bit / 8) & mask_of(bit)) != std::byte{} ? 1 : 0);
    }
    return value;
}

Mad &Mad::set(Field field, uint64_t value)
{
    for (size_t bit = field.start + field.width; bit-- > field.start; value >>= 1U) {
        std::byte &byte = bytes_.at(bit / 8);
        byte = (value & 1U) != 0 ? byte | mask_of(bit) : byte & ~mask_of(bit);
    }
    return *this;
}

Mad &Mad::set(Field field, const Ip &ip)
{
    return set({field.start, 64}, ip.high).set({field.start + 64, 64}, ip.low);
}

Mad &Mad::set_ip_header(const Ip &source, uint16_t source_port, const Ip &destination)
{
    const auto bare = [](const Ip &ip) { return ip.is_v4() ? Ip{0, ip.low & UINT32_MAX} : ip; };
    const IpHeader header(kind());
    set(header.ip_version, source.is_v4() ? 4 : 6).set(header.source_port, source_port);
    return set(header.source, bare(source)).set(header.destination, bare(destination));
}

Ece Mad::ece() const
{
    const uint64_t of_reply =
        get(rep::kVendorIdHigh) << 16U | get(rep::kVendorIdMiddle) << 8U | get(rep::kVendorIdLow);
    return {static_cast<uint32_t>(kind() == Cm::kReq ? get(req::kVendorId) : of_reply),
            static_cast<uint32_t>(get(field::kEceOptions))};
}

Mad &Mad::set(const Ece &ece)
{
    if (kind() == Cm::kReq) {
        set(req::kVendorId, ece.vendor_id);
    } else {
        set(rep::kVendorIdHigh, ece.vendor_id >> 16U)
            .set(rep::kVendorIdMiddle, ece.vendor_id >> 8U);
        set(rep::kVendorIdLow, ece.vendor_id);
    }
    return set(field::kEceOptions, ece.options);
}

Mad &Mad::copy(const Mad &other, std::initializer_list<Field> fields)
{
    for (const Field &field : fields) {
        set(field, other.get(field));
    }
    return *this;
}

ptrdiff_t Mad::private_data_offset() const
{
    return static_cast<ptrdiff_t>(kHeaderSize + describe(kind()).private_data);
}

Bytes Mad::private_data() const
{
    return {bytes_.begin() + private_data_offset(), bytes_.end()};
}

Mad &Mad::set_private_data(const Bytes &data)
{
    if (data.size() > private_data().size()) {
        throw std::length_error("too much private data for a " + summary());
    }
    std::ranges::copy(data, bytes_.begin() + private_data_offset());
    return *this;
}

Packet Mad::packet(const Address &from, const Address &to) const
{
    return {.op = Op::kSendOnly,
            .qkey = kCmQkey,
            .source_qp = kCmQp,
            .payload = bytes_,
            .transport = Transport::kUd,
            .dest_qp = kCmQp,
            .from = from,
            .to = to};
}

std::string Mad::summary() const
{
    static constexpr std::array kAnswered{"REQ", "REP", "other", "nothing valid"};
    switch (kind()) {
    case Cm::kMra:
        return fmt::format("MRA of {}", kAnswered.at(get(mra::kAnswers)));
    case Cm::kRej:
        return fmt::format("REJ {} of {}", get(rej::kReason), kAnswered.at(get(rej::kAnswers)));
    case Cm::kSidrRep:
        return fmt::format("SIDR_REP {}", get(sidr_rep::kStatus));
    default:
        return describe(kind()).name;
    }
}

std::ostream &operator<<(std::ostream &out, const Mad &mad)
{
    out << mad.summary() << fmt::format(" in transaction {:x}", mad.get(field::kTransaction));
    // The words that are not zero, at the offsets of the specification's tables.
    for (size_t offset = 0; offset < Mad::kSize - kHeaderSize; offset += 4) {
        if (const uint64_t word = mad.get(field::at(offset, 0, 32)); word != 0) {
            out << fmt::format(" {}:{:08x}", offset, word);
        }
    }
    return out;
}

} // namespace rdmadev::test
