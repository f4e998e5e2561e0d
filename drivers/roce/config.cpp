// SPDX-License-Identifier: BSD-3-Clause
#include "config.hpp"

#include "device.hpp"
#include "driver.hpp"

#include <bit>

namespace rdmadev::roce {
namespace {

constexpr uint32_t kDefaultWindow = 1024;
constexpr uint32_t kLargestWindow = 1U << 20U;
constexpr uint32_t kDefaultTickUs = 1000;
constexpr unsigned kDscpShift = 2;

uint32_t path_mtu(const core::Options &options, uint32_t port_mtu, uint32_t overhead)
{
    if (const auto given = options.number("mtu", core::kSmallestMtu, core::kLargestMtu)) {
        if (!std::has_single_bit(*given)) {
            core::fail(EINVAL,
                       "mtu is {}, and must be a power of two from 256 to 4096: it is the payload "
                       "of a packet, which is 1024 in an Ethernet MTU of 1500",
                       *given);
        }
        return *given;
    }
    if (port_mtu < core::kSmallestMtu + overhead) {
        core::fail(EINVAL, "the port's MTU of {} is below the {} that RoCE needs", port_mtu,
                   core::kSmallestMtu + overhead);
    }
    return std::min(std::bit_floor(port_mtu - overhead), core::kLargestMtu);
}

rte_ether_addr parse_mac(std::string text)
{
    std::ranges::replace(text, '-', ':');
    rte_ether_addr mac{};
    if (rte_ether_unformat_addr(text.c_str(), &mac) != 0 ||
        rte_is_valid_assigned_ether_addr(&mac) == 0) {
        core::fail(EINVAL, "'{}' is not the MAC address of a host", text);
    }
    return mac;
}

} // namespace

Config::Config(const core::Options &options, const Port::Properties &port)
    : dscp(static_cast<uint8_t>(options.number("dscp", 0, 63).value_or(0))),
      window(options.number("window", 1, kLargestWindow).value_or(kDefaultWindow)),
      max_workers(soft::wanted_workers(options)),
      tick(options.number("tick_us", 10, 1'000'000).value_or(kDefaultTickUs)),
      service_engine(soft::wants_service_engine(options)),
      loop_through_port(options.chooses("loopback", "internal", "port")),
      ip_shared(options.flag("ip_shared")),
      offers_selective_recovery(!options.chooses("recovery", "selective", "go_back_n")),
      controls_congestion(!options.chooses("congestion", "on", "off"))
{
    read_address(options);
    read_neighbours(options);
    const auto vlan = options.number("vlan", 0, RTE_ETHER_MAX_VLAN_ID - 1);
    const auto priority = options.number("priority", 0, 7);
    if (vlan || priority) {
        self.vlan = vlan.value_or(0);
    }
    self.priority = static_cast<uint8_t>(priority.value_or(0));
    mtu = path_mtu(options, port.mtu, kIpOverhead + self.ip_header_size() - kIpv4Size);
    self.mac = port.mac;
    if (rte_is_zero_ether_addr(&self.mac) != 0) {
        // Ring ports have no address, so make a locally administered one from the IP address.
        self.mac.addr_bytes[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
        std::memcpy(&self.mac.addr_bytes[2], self.ip.bytes().last(4).data(), 4);
    }
}

void Config::read_address(const core::Options &options)
{
    const auto address = options.text("ip");
    if (!address) {
        core::fail(EINVAL, "a roce device needs its address, as in ip=192.0.2.1/24");
    }
    const size_t slash = address->find('/');
    self.ip = IpAddress::parse(address->substr(0, slash));
    const auto bits = static_cast<uint32_t>(checked_host(self.ip).bytes().size() * 8);
    const uint32_t usual = self.ip.is_ipv4() ? 24 : 64;
    prefix = slash == std::string::npos
                 ? usual
                 : core::parse_number(core::trim(std::string_view{*address}.substr(slash + 1)), 0,
                                      bits, "the prefix length of ip");
}

void Config::read_neighbours(const core::Options &options)
{
    for (const char *spelling : {"neighbour", "neighbor"}) {
        for (const std::string &item : options.list(spelling)) {
            const size_t at = item.find('@');
            if (at == std::string::npos) {
                core::fail(EINVAL,
                           "neighbour is '{}', and must be as in 192.0.2.2@02:00:00:00:00:02",
                           item);
            }
            const IpAddress address = checked_host(IpAddress::parse(item.substr(0, at)));
            const rte_ether_addr mac = parse_mac(std::string{core::trim(item.substr(at + 1))});
            if (!static_neighbours.emplace(address, mac).second) {
                core::fail(EINVAL, "the neighbour {} is given twice", address.text());
            }
        }
    }
    if (const auto text = options.text("gateway")) {
        const IpAddress router = checked_host(IpAddress::parse(*text));
        if (!is_on_link(router) || router == self.ip) {
            core::fail(EINVAL, "the gateway {} must be another host in the device's subnet, {}/{}",
                       router.text(), self.ip.text(), prefix);
        }
        gateway = router;
    }
}

IpAddress Config::checked_host(const IpAddress &address) const
{
    address.require_unicast();
    if (address.is_ipv4() != self.ip.is_ipv4()) {
        core::fail(EINVAL, "{} is not an IPv{} address, as the device's {} is", address.text(),
                   self.ip.is_ipv4() ? 4 : 6, self.ip.text());
    }
    return address;
}

bool Config::is_on_link(const IpAddress &address) const noexcept
{
    return address.shares_prefix(self.ip, prefix) || address.is_ipv6_link_local() ||
           static_neighbours.contains(address);
}

Route Config::route(const rdmadev_path &path) const
{
    const IpAddress peer = checked_host(IpAddress{path.gid});
    if (peer == self.ip) {
        return {peer, self.mac};
    }
    if (const auto given = std::bit_cast<rte_ether_addr>(path.mac);
        rte_is_zero_ether_addr(&given) == 0) {
        return {peer, given};
    }
    const std::optional<IpAddress> next_hop = is_on_link(peer) ? peer : gateway;
    if (!next_hop) {
        core::fail(ENETUNREACH,
                   "{} is outside the device's subnet, {}/{}; open the device with gateway=, or "
                   "with neighbour=ADDRESS@MAC",
                   peer.text(), self.ip.text(), prefix);
    }
    const auto known = static_neighbours.find(*next_hop);
    return {*next_hop,
            known != static_neighbours.end() ? std::optional{known->second} : std::nullopt};
}

rdmadev_path Config::with_defaults(rdmadev_path path) const noexcept
{
    if (path.traffic_class >> kDscpShift == 0) {
        path.traffic_class |= static_cast<uint8_t>(dscp << kDscpShift);
    }
    path.priority = path.priority != 0 ? path.priority : self.priority;
    path.hop_limit = path.hop_limit != 0 ? path.hop_limit : IpHeader::kUsualHopLimit;
    return path;
}

} // namespace rdmadev::roce
