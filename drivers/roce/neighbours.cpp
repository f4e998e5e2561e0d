// SPDX-License-Identifier: BSD-3-Clause
#include "neighbours.hpp"

#include <algorithm>
#include <utility>

namespace rdmadev::roce {
namespace {

using namespace std::chrono_literals;

constexpr soft::Time kShortestInterval = 500us;
constexpr soft::Time kFirstInterval = 10ms;
constexpr soft::Time kLongestInterval = 1s;
constexpr soft::Time kPatience = 1s;
constexpr soft::Time kRefreshInterval = 30s;

constexpr size_t kMaxEntries = 1U << 16U;
/// In a larger table an entry goes with its last user, so peers cannot fill it through a server
/// that answers them.
constexpr size_t kMaxToKeepUnused = 1U << 12U;

} // namespace

Neighbours::Entry::Entry(Neighbours &owner, const IpAddress &address)
    : Timer(owner.environment_.timers), table(owner), ip(address), interval(kFirstInterval)
{
    start(soft::Time{});
}

void Neighbours::Entry::tell_users() const noexcept
{
    users.for_each([this](NeighbourUser &user) { user.on_neighbour(mac); });
}

void Neighbours::Entry::on_timer() noexcept
{
    const soft::Time now = table.environment_.now();
    if (users.empty() && (mac || now >= last_used + kRefreshInterval)) {
        table.entries_.erase(IpAddress{ip});
        return;
    }
    silent_from = std::min(silent_from, now + kPatience);
    if (watched && !mac && now >= silent_from && !std::exchange(silent, true)) {
        tell_users();
    }
    // While the address is missing, a QP with a short timeout needs a request for each of its
    // tries.
    quiet_until = now + (mac ? kFirstInterval : kShortestInterval);
    if (!table.host_.solicit(ip)) {
        start(quiet_until);
        return;
    }
    table.environment_.counters.arp_requests_sent.add();
    if (!mac) {
        start(std::min(now + interval, watched && !silent ? silent_from : soft::kNever));
        interval = std::min(interval * 2, kLongestInterval);
    } else if (watched) {
        start(now + kRefreshInterval);
    }
}

Neighbours::Entry &Neighbours::find_or_add(const IpAddress &ip)
{
    if (entries_.size() == kMaxEntries && !entries_.contains(ip)) {
        core::fail(ENOSPC, "the worker has its limit of {} next hops", kMaxEntries);
    }
    return entries_.try_emplace(ip, *this, ip).first->second;
}

void Neighbours::learn(const IpHost::Sighting &sighting) noexcept
{
    const rte_ether_addr &mac = sighting.mac;
    const auto found = entries_.find(sighting.ip);
    if (found == entries_.end() || (found->second.mac && !sighting.overrides)) {
        return;
    }
    Entry &entry = found->second;
    if (!entry.users.empty()) { // Otherwise its timer is to remove it.
        entry.start(entry.watched ? environment_.now() + kRefreshInterval : soft::kNever);
    }
    if (!entry.mac || rte_is_same_ether_addr(&*entry.mac, &mac) == 0) {
        entry.mac = mac;
        entry.silent = false;
        environment_.counters.arp_resolved.add();
        entry.tell_users();
    }
}

void Neighbours::ask_again() noexcept
{
    for (auto &[ip, entry] : entries_) {
        if (!entry.mac) {
            entry.interval = kFirstInterval;
            entry.start(soft::Time{});
        }
    }
}

std::optional<rte_ether_addr> NeighbourUser::follow(Neighbours &table, const Route &route,
                                                    bool reliable)
{
    if (route.mac) {
        leave();
        return route.mac;
    }
    Neighbours::Entry &entry = table.find_or_add(route.next_hop);
    join(entry);
    if (!reliable && !std::exchange(entry.watched, true) && !entry.running()) {
        entry.start(table.environment_.now() + kRefreshInterval);
    }
    return entry.mac;
}

void NeighbourUser::join(Neighbours::Entry &entry) noexcept
{
    if (entry_ != &entry) {
        leave();
        entry_ = &entry;
        entry.users.push_back(hook_);
    }
}

void NeighbourUser::leave() noexcept
{
    hook_.unlink();
    Neighbours::Entry *entry = std::exchange(entry_, nullptr);
    if (entry == nullptr || !entry->users.empty()) {
        return;
    }
    // What a watched one has found out is kept for a while, for a server that makes a handle for
    // each reply.
    if (entry->watched && (entry->mac || entry->silent) &&
        entry->table.entries_.size() <= kMaxToKeepUnused) {
        entry->last_used = entry->table.environment_.now();
    } else {
        entry->table.entries_.erase(IpAddress{entry->ip});
    }
}

void NeighbourUser::doubt() const noexcept
{
    if (entry_ != nullptr) {
        entry_->start(entry_->quiet_until);
    }
}

} // namespace rdmadev::roce
