// SPDX-License-Identifier: BSD-3-Clause
#include "neighbours.hpp"

#include "environment.hpp"

#include <rte_arp.h>

#include <algorithm>
#include <utility>

namespace rdmadev::roce {
namespace {

using namespace std::chrono_literals;

constexpr soft::Time kShortestInterval = 500us;
constexpr soft::Time kFirstInterval = 10ms;
constexpr soft::Time kLongestInterval = 1s;
constexpr rte_ether_addr kBroadcast{{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}};

} // namespace

Neighbours::Entry::Entry(Neighbours &owner, rte_be32_t address)
    : Timer(owner.environment_.timers), table(owner), ip(address), interval(kFirstInterval)
{
    start(soft::Time{});
}

void Neighbours::Entry::on_timer() noexcept
{
    const soft::Time now = table.environment_.now();
    // While the address is missing, a QP with a short timeout needs a request for each of its
    // tries.
    quiet_until = now + (mac ? kFirstInterval : kShortestInterval);
    if (!table.send(RTE_ARP_OP_REQUEST, {{}, ip})) {
        start(quiet_until);
        return;
    }
    table.environment_.counters.arp_requests_sent.add();
    if (!mac) {
        start(now + interval);
        interval = std::min(interval * 2, kLongestInterval);
    }
}

std::optional<rte_ether_addr> Neighbours::join(rte_be32_t ip, NeighbourUser &user)
{
    Entry &entry = entries_.try_emplace(ip, *this, ip).first->second;
    if (user.neighbour_ != ip) {
        leave(user);
        user.neighbour_ = ip;
        entry.users.push_back(user.hook_);
    }
    return entry.mac;
}

void Neighbours::leave(NeighbourUser &user) noexcept
{
    if (const rte_be32_t ip = std::exchange(user.neighbour_, 0); ip != 0) {
        user.hook_.unlink();
        if (const auto entry = entries_.find(ip); entry->second.users.empty()) {
            entries_.erase(entry);
        }
    }
}

void Neighbours::doubt(rte_be32_t ip) noexcept
{
    if (const auto entry = entries_.find(ip); entry != entries_.end()) {
        entry->second.start(entry->second.quiet_until);
    }
}

bool Neighbours::send(uint16_t opcode, const Station &target) noexcept
{
    std::array<std::byte, RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN> frame{};
    soft::store(frame.data(), rte_ether_hdr{opcode == RTE_ARP_OP_REQUEST ? kBroadcast : target.mac,
                                            self_.mac, RTE_BE16(RTE_ETHER_TYPE_ARP)});
    soft::store(&frame[kEthernetSize], rte_arp_hdr{RTE_BE16(RTE_ARP_HRD_ETHER),
                                                   RTE_BE16(RTE_ETHER_TYPE_IPV4),
                                                   RTE_ETHER_ADDR_LEN,
                                                   sizeof self_.ip,
                                                   rte_cpu_to_be_16(opcode),
                                                   {self_.mac, self_.ip, target.mac, target.ip}});
    return environment_.to_port.add(frame);
}

void Neighbours::receive(std::span<const std::byte> frame) noexcept
{
    core::WorkerCounters &counters = environment_.counters;
    const auto arp = frame.size() >= kEthernetSize + sizeof(rte_arp_hdr)
                         ? soft::load<rte_arp_hdr>(&frame[kEthernetSize])
                         : rte_arp_hdr{};
    const Station sender{arp.arp_data.arp_sha, arp.arp_data.arp_sip};
    if (arp.arp_hardware != RTE_BE16(RTE_ARP_HRD_ETHER) ||
        arp.arp_protocol != RTE_BE16(RTE_ETHER_TYPE_IPV4) || arp.arp_hlen != RTE_ETHER_ADDR_LEN ||
        arp.arp_plen != sizeof self_.ip || rte_is_valid_assigned_ether_addr(&sender.mac) == 0 ||
        sender.ip == self_.ip) {
        counters.rx_not_for_us.add();
        return;
    }
    if (arp.arp_opcode == RTE_BE16(RTE_ARP_OP_REQUEST) && arp.arp_data.arp_tip == self_.ip &&
        send(RTE_ARP_OP_REPLY, sender)) {
        counters.arp_replies_sent.add();
    }
    // As RFC 826 has it, any ARP packet updates what is known of its sender.
    const auto found = entries_.find(sender.ip);
    if (found == entries_.end()) {
        return;
    }
    Entry &entry = found->second;
    entry.stop();
    if (!entry.mac || rte_is_same_ether_addr(&*entry.mac, &sender.mac) == 0) {
        entry.mac = sender.mac;
        counters.arp_resolved.add();
        entry.users.for_each([&](NeighbourUser &user) { user.on_mac(sender.mac); });
    }
}

} // namespace rdmadev::roce
