// SPDX-License-Identifier: BSD-3-Clause
#include "message.hpp"

#include "../bytes.hpp"

#include <rte_byteorder.h>

#include <algorithm>

namespace rdmadev::soft::cm {
namespace {

constexpr int kHeaderSize = 24;
constexpr int kBodySize = Message::kSize - kHeaderSize;

/// Base version 1, the class of communication management, its version 2, and the method Send.
constexpr uint32_t kOurClass = 0x01070203;
constexpr Field kClass{-24, 32};
constexpr Field kKind{-8, 16};

/// The last bytes of a message are its private data.
constexpr Area private_area(Kind kind) noexcept
{
    const auto last = [](int size) { return Area{kBodySize - size, static_cast<size_t>(size)}; };
    switch (kind) {
    case Kind::request:
        return last(RDMADEV_MAX_CONNECT_DATA);
    case Kind::reply:
        return last(RDMADEV_MAX_ACCEPT_DATA);
    case Kind::reject:
        return last(RDMADEV_MAX_REJECT_DATA);
    case Kind::lookup:
        return last(RDMADEV_MAX_LOOKUP_DATA);
    case Kind::lookup_answer:
        return last(RDMADEV_MAX_LOOKUP_ANSWER_DATA);
    default:
        return last(0);
    }
}

/// It comes just before the application's part. An IPv4 address takes the last 4 of its 16 bytes.
struct IpHeader {
    explicit constexpr IpHeader(Kind kind) noexcept : start(private_area(kind).offset - 36) {}

    [[nodiscard]] constexpr Field major_version() const noexcept { return {start, 4}; }
    [[nodiscard]] constexpr Field ip_version() const noexcept { return {start + 1, 4}; }
    [[nodiscard]] constexpr Field source_port() const noexcept { return {start + 2, 16}; }
    [[nodiscard]] constexpr Area source(size_t size) const noexcept
    {
        return {start + 20 - static_cast<int>(size), size};
    }
    [[nodiscard]] constexpr Area destination(size_t size) const noexcept
    {
        return {start + 36 - static_cast<int>(size), size};
    }

    int start;
};
static_assert(IpHeader{Kind::request}.start == 140 && IpHeader{Kind::lookup}.start == 16);

constexpr unsigned shift_of(Field field) noexcept
{
    return 64 - field.first_bit - field.bits;
}

constexpr uint64_t mask_of(Field field) noexcept
{
    return ~uint64_t{0} >> (64 - field.bits) << shift_of(field);
}

} // namespace

ServiceId service_id(rdmadev_qp_type type, uint16_t port) noexcept
{
    // librdmacm's port spaces: 0x100 and an IP protocol number.
    constexpr uint64_t kTcp = 0x106;
    constexpr uint64_t kUdp = 0x111;
    constexpr uint64_t kInfiniBand = 0x13f;
    const uint64_t connected = type == RDMADEV_QPT_UC ? kInfiniBand : kTcp;
    return ServiceId{(type == RDMADEV_QPT_UD ? kUdp : connected) << 16U | port};
}

Message::Message(Kind kind, uint64_t transaction, uint32_t local_id, uint32_t remote_id) noexcept
{
    set(kClass, kOurClass);
    set(kKind, kind);
    set(kTransaction, transaction);
    set(kLocalId, local_id);
    set(kRemoteId, remote_id);
}

std::optional<Message> Message::parse(std::span<const std::byte> bytes) noexcept
{
    if (bytes.size() != kSize) {
        return std::nullopt;
    }
    Message message;
    std::ranges::copy(bytes, message.bytes_.begin());
    return message.get(kClass) == kOurClass ? std::optional{message} : std::nullopt;
}

Message Message::answer(Kind kind, uint32_t local_id) const noexcept
{
    if (kind != Kind::lookup_answer) {
        return {kind, read(kTransaction), local_id, get(kLocalId)};
    }
    Message answer{kind, read(kTransaction), get(kLocalId)}; // It has only the asker's id.
    answer.set(lookup::kService, read(request::kService));
    return answer;
}

Message Message::refusal(Reason reason, core::PrivateData data) const noexcept
{
    const bool of_lookup = kind() == Kind::lookup;
    const bool of_request = kind() == Kind::request;
    Message refusal =
        answer(of_lookup ? Kind::lookup_answer : Kind::reject, of_request ? 0 : get(kRemoteId));
    if (of_lookup) {
        refusal.set(lookup::kStatus, reason == Reason::application ? LookupStatus::rejected
                                                                   : LookupStatus::no_listener);
    } else {
        const Subject later = kind() == Kind::reply ? Subject::reply : Subject::other;
        refusal.set(reject::kSubject, of_request ? Subject::request : later);
        refusal.set(reject::kReason, reason);
    }
    refusal.set_private_data(data);
    return refusal;
}

Kind Message::kind() const noexcept
{
    return get<Kind>(kKind);
}

uint64_t Message::read(Field field) const noexcept
{
    const uint64_t word = rte_be_to_cpu_64(load<uint64_t>(&bytes_[kHeaderSize + field.offset]));
    return (word & mask_of(field)) >> shift_of(field);
}

void Message::write(Field field, uint64_t value) noexcept
{
    std::byte *at = &bytes_[kHeaderSize + field.offset];
    const uint64_t others = rte_be_to_cpu_64(load<uint64_t>(at)) & ~mask_of(field);
    store(at, rte_cpu_to_be_64(others | (value << shift_of(field) & mask_of(field))));
}

std::span<const std::byte> Message::view(Area area) const noexcept
{
    return bytes().subspan(kHeaderSize + area.offset, area.size);
}

void Message::set(Area area, std::span<const std::byte> value) noexcept
{
    std::ranges::copy(value.first(std::min(value.size(), area.size)),
                      bytes_.begin() + kHeaderSize + area.offset);
}

core::PrivateData Message::private_data() const noexcept
{
    const auto data = view(private_area(kind()));
    return {reinterpret_cast<const uint8_t *>(data.data()), data.size()};
}

void Message::set_private_data(core::PrivateData data) noexcept
{
    set(private_area(kind()), std::as_bytes(data));
}

void Message::offer_selective_recovery(const Offer &offer, bool offered) noexcept
{
    for (unsigned shift = 24; const int offset : offer.vendor_id) {
        shift -= 8;
        set(Field{offset, 8}, offered ? ece::kOurVendorId >> shift : 0);
    }
    set(ece::kOptions, offered ? offer.selective_options : 0);
}

bool Message::offers_selective_recovery(const Offer &offer) const noexcept
{
    uint32_t vendor_id = 0;
    for (const int offset : offer.vendor_id) {
        vendor_id = vendor_id << 8U | get({offset, 8});
    }
    return vendor_id == ece::kOurVendorId && get(ece::kOptions) == offer.selective_options;
}

void Message::set_addresses(const rdmadev_address &from, const core::IpAddress &to) noexcept
{
    const IpHeader header{kind()};
    const core::IpAddress source{from.gid};
    set(header.ip_version(), to.is_ipv4() ? 4 : 6);
    set(header.source_port(), from.port);
    set(header.source(source.bytes().size()), source.bytes());
    set(header.destination(to.bytes().size()), to.bytes());
}

bool Message::is_addressed_to(const core::IpAddress &address) const noexcept
{
    const IpHeader header{kind()};
    return get(header.major_version()) == 0 &&
           get(header.ip_version()) == (address.is_ipv4() ? 4 : 6) &&
           std::ranges::equal(view(header.destination(address.bytes().size())), address.bytes());
}

uint16_t Message::source_port() const noexcept
{
    return get<uint16_t>(IpHeader{kind()}.source_port());
}

} // namespace rdmadev::soft::cm
