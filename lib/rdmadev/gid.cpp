// SPDX-License-Identifier: BSD-3-Clause
#include "gid.hpp"

#include "error.hpp"
#include "options.hpp"

#include <arpa/inet.h>

#include <cstring>

namespace rdmadev::core {
namespace {

rdmadev_address parse_address(std::string_view text, uint16_t default_port)
{
    std::string_view host = trim(text);
    std::optional<std::string_view> port;
    // An IPv6 address has several colons, so it needs brackets before a port.
    if (const size_t colon = host.rfind(':');
        colon != std::string_view::npos &&
        (colon == host.find(':') || host.substr(0, colon).ends_with(']'))) {
        port = trim(host.substr(colon + 1));
        host = host.substr(0, colon);
    }
    if (host.starts_with('[') && host.ends_with(']')) {
        host = host.substr(1, host.size() - 2);
    }
    return {IpAddress::parse(std::string{host}).gid(),
            port ? static_cast<uint16_t>(parse_number(*port, 0, UINT16_MAX, "the port"))
                 : default_port};
}

} // namespace

IpAddress IpAddress::parse(const std::string &text)
{
    const std::string prefix = text.find(':') == std::string::npos ? "::ffff:" : "";
    rdmadev_gid gid{};
    if (text.find_first_of(".:") == std::string::npos ||
        inet_pton(AF_INET6, (prefix + std::string{trim(text)}).c_str(), &gid) != 1) {
        fail(EINVAL, "'{}' is not an IP address", text);
    }
    return IpAddress{gid};
}

std::string IpAddress::text() const
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    const rdmadev_gid own = gid();
    return rdmadev_gid_format(&own, text.data());
}

void IpAddress::require_unicast() const
{
    if (!is_unicast()) {
        fail(EINVAL, "{} is not the address of a host", text());
    }
}

bool IpAddress::shares_prefix(const IpAddress &other, uint32_t bits) const noexcept
{
    if (is_ipv4() != other.is_ipv4()) {
        return false;
    }
    const std::span<const std::byte> own = bytes();
    const auto [ours, theirs] = std::ranges::mismatch(own, other.bytes());
    return ours == own.end() ||
           (ours - own.begin()) * 8 + std::countl_zero(std::to_integer<uint8_t>(*ours ^ *theirs)) >=
               bits;
}

uint64_t IpAddress::hash() const noexcept
{
    constexpr uint64_t kFnvPrime = 0x100000001b3;
    uint64_t sum = 0xcbf29ce484222325;
    for (const std::byte each : bytes()) {
        sum = (sum ^ std::to_integer<uint64_t>(each)) * kFnvPrime;
    }
    return sum;
}

rdmadev_path path_to_sender(const std::byte *ip) noexcept
{
    constexpr uint32_t kDscpBits = 0xfc; // Its ECN bits told of the way here.
    uint32_t first_word = 0;
    std::memcpy(&first_word, ip, sizeof first_word);
    first_word = ntohl(first_word);
    if (first_word >> 28U == 4) {
        return {.gid = IpAddress{{ip + 12, 4}}.gid(),
                .traffic_class = static_cast<uint8_t>(first_word >> 16U & kDscpBits)};
    }
    return {.gid = IpAddress{{ip + 8, 16}}.gid(),
            .traffic_class = static_cast<uint8_t>(first_word >> 20U & kDscpBits),
            .flow_label = first_word & 0xfffffU};
}

} // namespace rdmadev::core

using namespace rdmadev::core; // NOLINT(google-build-using-namespace): this is its C face.

int rdmadev_gid_parse(const char *text, rdmadev_gid *gid)
{
    return guarded([&] { required(gid, "gid") = IpAddress::parse(&required(text, "text")).gid(); });
}

const char *rdmadev_gid_format(const rdmadev_gid *gid, char text[RDMADEV_GID_STRLEN])
{
    if (gid == nullptr || text == nullptr) {
        return "";
    }
    const IpAddress address{*gid};
    return inet_ntop(address.is_ipv4() ? AF_INET : AF_INET6, address.bytes().data(), text,
                     RDMADEV_GID_STRLEN);
}

int rdmadev_address_parse(const char *text, uint16_t default_port, rdmadev_address *address)
{
    return guarded([&] {
        required(address, "address") = parse_address(&required(text, "text"), default_port);
    });
}

const char *rdmadev_address_format(const rdmadev_address *address,
                                   char text[RDMADEV_ADDRESS_STRLEN])
{
    if (address == nullptr || text == nullptr) {
        return "";
    }
    std::array<char, RDMADEV_GID_STRLEN> host{};
    const bool ipv4 = IpAddress{address->gid}.is_ipv4();
    *fmt::format_to(text, "{}{}{}:{}", ipv4 ? "" : "[",
                    rdmadev_gid_format(&address->gid, host.data()), ipv4 ? "" : "]",
                    address->port) = '\0';
    return text;
}
