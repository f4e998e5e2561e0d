// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "ip_host.hpp"
#include "list.hpp"

#include <map>

namespace rdmadev::roce {

class NeighbourUser;

/// One worker's next hops. It keeps only those that the application sends to, so strangers cannot
/// fill it.
class Neighbours {
public:
    struct Entry final : soft::Timer {
        Entry(Neighbours &owner, const IpAddress &address);
        void on_timer() noexcept override;
        void tell_users() const noexcept;

        Neighbours &table;
        IpAddress ip;
        std::optional<rte_ether_addr> mac;
        plumbing::List<NeighbourUser> users;
        soft::Time interval; ///< Until the next request, while there is no answer.
        soft::Time quiet_until{};
        soft::Time last_used{};
        soft::Time silent_from = soft::kNever;
        /// An unreliable sender uses it. That gets no timeouts, so the table itself must find out
        /// that a host is absent or has changed.
        bool watched = false;
        bool silent = false;
    };

    Neighbours(Environment &environment, IpHost &host) noexcept
        : environment_(environment), host_(host)
    {}

    /// It asks until there is an answer. Someone must join it before the next step.
    Entry &find_or_add(const IpAddress &ip);

    void learn(const IpHost::Sighting &sighting) noexcept;
    /// Asks at once for all that are missing.
    void ask_again() noexcept;

private:
    friend NeighbourUser;

    Environment &environment_;
    IpHost &host_;
    std::map<IpAddress, Entry> entries_;
};

/// Whoever sends to a next hop. On the engine's side, it must leave before it is destroyed.
class NeighbourUser {
public:
    /// Moves to the route's next hop, or throws and stays where it was. Gives the MAC address if it
    /// is known.
    std::optional<rte_ether_addr> follow(Neighbours &table, const Route &route, bool reliable);
    /// Moves to the next hop of another, which must have one.
    void follow(const NeighbourUser &other) noexcept { join(*other.entry_); }
    void leave() noexcept;

    /// Says that its next hop, which it must have, has not answered.
    void blame_next_hop(core::Diagnosis &diagnosis) const;

    /// Asks once more, at a limited rate, for a host that may have changed its address.
    void doubt() const noexcept;
    /// For an unreliable user: whether it has waited long enough for the first answer.
    [[nodiscard]] bool is_silent() const noexcept { return entry_ != nullptr && entry_->silent; }

protected:
    ~NeighbourUser() = default;

    /// The address is learnt or has changed, or, with none, the host now counts as silent.
    virtual void on_neighbour(std::optional<rte_ether_addr> mac) noexcept = 0;

private:
    friend Neighbours::Entry;
    void join(Neighbours::Entry &entry) noexcept;

    plumbing::ListHook<NeighbourUser> hook_{this};
    Neighbours::Entry *entry_ = nullptr;
};

} // namespace rdmadev::roce
