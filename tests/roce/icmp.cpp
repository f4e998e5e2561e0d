// SPDX-License-Identifier: BSD-3-Clause
#include "icmp.hpp"

namespace rdmadev::test::icmp {
namespace {

constexpr uint8_t kListenerQuery = 130;
constexpr uint8_t kAdvertisement = 136;

void write_ip(Writer &write, const Ip &ip)
{
    write(ip.high);
    write(ip.low);
}

Icmp discovery(uint8_t type, const Address &from, const Address &to, uint8_t flags,
               const Ip &target)
{
    Writer write;
    write(flags);
    write(0, 3);
    write_ip(write, target);
    if (from.ip != Ip{}) {
        write(type == kSolicitation ? 1 : 2, 1); // The source's or the target's MAC,
        write(1, 1);                             // in 8 bytes.
        write(from.mac);
    }
    return {.type = type, .body = write.bytes, .from = from, .to = to, .ttl = 255};
}

Icmp mld(uint8_t type, const Address &from, const Address &to, const Bytes &body)
{
    return {.type = type, .body = body, .from = from, .to = to, .ttl = 1, .router_alert = true};
}

} // namespace

Icmp ping(const Address &from, const Address &to, const Bytes &data)
{
    Writer write;
    write(0x1234, 2);      // Identifier
    write(data.size(), 2); // Sequence number
    write(data);
    const uint8_t type = to.ip.is_v4() ? 8 : 128;
    return {.type = type, .body = write.bytes, .from = from, .to = to};
}

Icmp answer_to_ping(const Icmp &ping)
{
    const uint8_t type = ping.to.ip.is_v4() ? 0 : 129;
    return {.type = type, .body = ping.body, .from = ping.to, .to = ping.from};
}

Icmp solicitation(const Address &from, const Ip &target)
{
    return discovery(kSolicitation, from, solicited_node(target), 0, target);
}

Icmp advertisement(const Address &from, const Address &to, uint8_t flags)
{
    return discovery(kAdvertisement, from, to, flags, from.ip);
}

Icmp listener_query(const Address &from, const Address &to, const Ip &about)
{
    Writer write;
    write(1000, 2); // Answer within so many milliseconds.
    write(0, 2);
    write_ip(write, about);
    write(2, 1);   // Robustness
    write(125, 1); // Query interval
    write(0, 2);   // Sources
    return mld(kListenerQuery, from, to, write.bytes);
}

Icmp listener_report(const Address &from, const Ip &about, bool change)
{
    Writer write;
    write(1, 4);              // One record:
    write(change ? 4 : 2, 1); // CHANGE_TO_EXCLUDE_MODE or MODE_IS_EXCLUDE,
    write(0, 3);              // with no further data and no sources.
    write_ip(write, about);
    return mld(kListenerReport, from, kMldRouters, write.bytes);
}

} // namespace rdmadev::test::icmp
