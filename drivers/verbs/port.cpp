// SPDX-License-Identifier: BSD-3-Clause
#include "port.hpp"

#include "descriptor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <rte_errno.h>

#include <algorithm>
#include <cstring>
#include <ranges>

namespace rdmadev::verbs {
namespace {

constexpr uint8_t kUsualHopLimit = 64;

std::span<ibv_device *> devices_in(ibv_device **list) noexcept
{
    size_t count = 0;
    while (list != nullptr && list[count] != nullptr) {
        ++count;
    }
    return {list, count};
}

std::vector<ibv_gid_entry> read_gids(ibv_context *context, size_t capacity)
{
    std::vector<ibv_gid_entry> entries(capacity);
    const ssize_t count = ibv_query_gid_table(context, entries.data(), entries.size(), 0);
    check(static_cast<int>(std::min<ssize_t>(count, 0)), "ibv_query_gid_table");
    entries.resize(static_cast<size_t>(count));
    return entries;
}

/// An iWARP port's GID is its MAC address, and its addresses are those of its interface.
void add_addresses(uint32_t interface, std::vector<Source> &sources)
{
    ifaddrs *first = nullptr;
    core::checked_call(getifaddrs(&first), "getifaddrs");
    const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list{first, freeifaddrs};
    for (const ifaddrs *each = first; each != nullptr; each = each->ifa_next) {
        const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
        if ((family == AF_INET || family == AF_INET6) &&
            if_nametoindex(each->ifa_name) == interface) {
            sources.push_back({IpAddress{plumbing::address_of(*each->ifa_addr).gid}, 0, interface});
        }
    }
}

int rank(const Source &source) noexcept
{
    return (source.ip.is_ipv4() ? 0 : 1) + (source.ip.is_ipv6_link_local() ? 1 : 0);
}

/// Connecting a datagram socket sends nothing, and tells of the route.
IpAddress ask_kernel_for_source(const IpAddress &peer, uint32_t interface)
{
    SocketAddress address{{peer.gid(), 1}, interface};
    socklen_t size = plumbing::size_of(address.any);
    const plumbing::Descriptor probe{
        core::checked_call(socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket")};
    if (connect(probe.get(), &address.any, size) != 0 ||
        getsockname(probe.get(), &address.any, &size) != 0) {
        core::fail(ENETUNREACH, "the kernel has no route to {}; see 'ip route get {}'", peer.text(),
                   peer.text());
    }
    return IpAddress{plumbing::address_of(address.any).gid};
}

std::optional<IpAddress> wanted_address(const core::Options &options)
{
    const auto text = options.text("ip");
    return text ? std::optional{IpAddress::parse_without_prefix(*text)} : std::nullopt;
}

} // namespace

Port Port::open(const core::Options &options)
{
    const auto name = options.text("name");
    const auto number = options.number("port", 1, UINT8_MAX);
    const auto only = wanted_address(options);
    const Owned<ibv_device *> list{ibv_get_device_list(nullptr)};
    const std::span<ibv_device *> devices = devices_in(list.get());
    if (devices.empty()) {
        core::fail(ENODEV,
                   "there is no RDMA device; load the NIC's driver and ib_uverbs, and "
                   "install ibverbs-providers. To try without a NIC, as root: rdma link add rxe0 "
                   "type rxe netdev eth0");
    }

    std::vector<core::Error> refusals;
    for (ibv_device *device : devices) {
        if (name && core::lower(*name) != core::lower(ibv_get_device_name(device))) {
            continue;
        }
        std::optional<Port> port;
        for (uint32_t each = number.value_or(1);; ++each) {
            try {
                if (!port) {
                    port = Port{*device, only};
                }
                port->choose(static_cast<uint8_t>(each));
                return std::move(*port);
            } catch (const core::Error &refusal) {
                refusals.push_back(refusal);
            }
            if (number || !port || each >= port->device_attr_.phys_port_cnt) {
                break;
            }
        }
    }
    if (refusals.empty()) {
        core::fail(ENODEV, "there is no RDMA device '{}'; try {}", name.value_or(""),
                   fmt::join(devices | std::views::transform(ibv_get_device_name), " or "));
    }
    core::fail(refusals.front().code(), "{}",
               fmt::join(refusals | std::views::transform(&core::Error::what), ". "));
}

Port::Port(ibv_device &device, const std::optional<IpAddress> &only)
    : context_(ibv_open_device(&device)), only_(only)
{
    if (!context_) {
        const int code = error_code(-1);
        core::fail(code,
                   "cannot open {}: {}; check that /dev/infiniband/{} exists, and that this user "
                   "may read and write it",
                   ibv_get_device_name(&device), rte_strerror(code),
                   static_cast<const char *>(device.dev_name));
    }
    check(ibv_query_device(context(), &device_attr_), "ibv_query_device");
}

void Port::choose(uint8_t number)
{
    if (number > device_attr_.phys_port_cnt) {
        core::fail(ENODEV, "{} has no port {}; its ports are from 1 to {}", name(), number,
                   device_attr_.phys_port_cnt);
    }
    number_ = number;
    check(ibv_query_port(context(), number, &attr_), "ibv_query_port");
    if (attr_.link_layer != IBV_LINK_LAYER_ETHERNET) {
        core::fail(ENOTSUP,
                   "port {} of {} is InfiniBand, and only RoCEv2 and iWARP are supported; set its "
                   "link type to Ethernet",
                   number, name());
    }
    if (attr_.state != IBV_PORT_ACTIVE) {
        core::fail(ENETDOWN,
                   "port {} of {} is down; check the cable, and bring up the interface that 'rdma "
                   "link' shows for it with 'ip link set INTERFACE up'",
                   number, name());
    }
    const std::vector<Source> usable = sources();
    if (usable.empty()) {
        core::fail(
            EADDRNOTAVAIL,
            "port {} of {} has no {}address{}{}; add one to its interface with 'ip address add'",
            number, name(), is_iwarp() ? "" : "RoCEv2 ", only_ ? " " : "",
            only_ ? only_->text() : "");
    }
    address_ = usable.front().ip;
}

std::vector<Source> Port::sources() const
{
    std::vector<Source> found;
    // The table is that of all the ports.
    const size_t capacity = static_cast<size_t>(attr_.gid_tbl_len) * device_attr_.phys_port_cnt;
    for (const ibv_gid_entry &entry : read_gids(context(), capacity)) {
        if (entry.port_num == number_ && is_iwarp()) {
            add_addresses(entry.ndev_ifindex, found);
        } else if (entry.port_num == number_ && entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
                   entry.gid_index <= UINT8_MAX) {
            found.push_back({IpAddress{std::bit_cast<rdmadev_gid>(entry.gid)},
                             static_cast<uint8_t>(entry.gid_index), entry.ndev_ifindex});
        }
    }
    std::erase_if(found, [this](const Source &each) { return only_ && each.ip != *only_; });
    std::ranges::stable_sort(found, {}, rank);
    return found;
}

Source Port::source_like(const IpAddress &wanted) const
{
    const std::vector<Source> usable = sources();
    auto found = std::ranges::find(usable, wanted, &Source::ip);
    if (found == usable.end()) {
        found = std::ranges::find_if(
            usable, [&](const Source &each) { return each.ip.is_ipv4() == wanted.is_ipv4(); });
    }
    if (found == usable.end()) {
        core::fail(EINVAL, "the peer's address is IPv{0}, and {1} has no IPv{0} address{2}",
                   wanted.is_ipv4() ? 4 : 6, name(), only_ ? " that its ip= allows" : "");
    }
    return *found;
}

Source Port::known_source(const IpAddress &peer) const
{
    peer.require_unicast();
    return source_like(peer.is_ipv4() == address_.is_ipv4() ? address_ : peer);
}

Source Port::routed_source(const IpAddress &peer) const
{
    return source_like(ask_kernel_for_source(peer, known_source(peer).interface));
}

ibv_ah_attr address_vector(const Port &port, const rdmadev_path &path, const Source &source)
{
    return {.grh = {.dgid = std::bit_cast<ibv_gid>(path.gid),
                    .flow_label = path.flow_label,
                    .sgid_index = source.gid_index,
                    .hop_limit = path.hop_limit != 0 ? path.hop_limit : kUsualHopLimit,
                    .traffic_class = path.traffic_class},
            .sl = path.priority,
            .is_global = 1,
            .port_num = port.number()};
}

void fail_to_reach(int code, const char *call, const IpAddress &peer)
{
    if (code == ETIMEDOUT || code == EHOSTUNREACH) {
        core::fail(EHOSTUNREACH, "no answer to ARP or neighbour discovery on the way to {}",
                   peer.text());
    }
    if (code == ENETUNREACH) {
        core::fail(code, "the kernel has no route to {} through the NIC", peer.text());
    }
    fail_call(code, call);
}

} // namespace rdmadev::verbs
