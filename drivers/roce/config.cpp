// SPDX-License-Identifier: BSD-3-Clause
#include "config.hpp"

#include "gid.hpp"
#include "qp_state.hpp"

#include <netinet/in.h>

#include <bit>

namespace rdmadev::roce {
namespace {

constexpr uint32_t kDefaultWindow = 256;
constexpr uint32_t kLargestWindow = 1U << 20U;
constexpr uint32_t kDefaultPrefix = 24;

uint32_t path_mtu(const core::Options &options, uint32_t port_mtu)
{
    if (const auto given = options.number("mtu", core::kSmallestMtu, core::kLargestMtu)) {
        core::check_mtu(*given, core::kLargestMtu, "mtu");
        return *given;
    }
    if (port_mtu < core::kSmallestMtu + kIpOverhead) {
        core::fail(EINVAL, "the port's MTU of {} is below the {} that RoCE needs", port_mtu,
                   core::kSmallestMtu + kIpOverhead);
    }
    return std::min(std::bit_floor(port_mtu - kIpOverhead), core::kLargestMtu);
}

} // namespace

rte_be32_t host_address(const rdmadev_gid &gid)
{
    const auto ip = core::ipv4_of(gid);
    // From 224 on are the multicast, reserved and broadcast addresses.
    if (!ip || *ip == INADDR_ANY || rte_be_to_cpu_32(*ip) >= INADDR_UNSPEC_GROUP) {
        core::fail(EINVAL, "{} is not the IPv4 address of a host", core::format_gid(gid));
    }
    return *ip;
}

Config::Config(const core::Options &options, const Port::Properties &port)
    : window(options.number("window", 1, kLargestWindow).value_or(kDefaultWindow)),
      service_engine(options.chooses("engine", "inline", "service")),
      loop_through_port(options.chooses("loopback", "internal", "port"))
{
    const auto address = options.text("ip");
    if (!address) {
        core::fail(EINVAL, "a roce device needs its address, as in ip=192.0.2.1/24");
    }
    const size_t slash = address->find('/');
    const uint32_t prefix =
        slash == std::string::npos
            ? kDefaultPrefix
            : core::parse_number(address->substr(slash + 1), 0, 32, "the prefix length of ip");
    gid = core::parse_gid(address->substr(0, slash));
    self = {port.mac, host_address(gid)};
    netmask = rte_cpu_to_be_32(static_cast<uint32_t>(~uint64_t{0} << (32 - prefix)));
    mtu = path_mtu(options, port.mtu);
    if (rte_is_zero_ether_addr(&self.mac) != 0) {
        // Ring ports have no address, so make a locally administered one that is as unique as the
        // IP's.
        self.mac.addr_bytes[0] = RTE_ETHER_LOCAL_ADMIN_ADDR;
        std::memcpy(&self.mac.addr_bytes[2], &self.ip, sizeof self.ip);
    }
}

} // namespace rdmadev::roce
