// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "list.hpp"
#include "outbox.hpp"
#include "timer.hpp"

#include <map>
#include <optional>

namespace rdmadev::roce {

class Environment;
class Neighbours;

/// Whoever sends to a neighbour, and must hear when its MAC address is learnt or changes.
class NeighbourUser {
public:
    virtual void on_mac(const rte_ether_addr &mac) noexcept = 0;

protected:
    ~NeighbourUser() = default;

private:
    friend Neighbours;
    soft::ListHook<NeighbourUser> hook_{this};
    rte_be32_t neighbour_ = 0;
};

/// ARP. It keeps only the hosts that QPs are connected to, so strangers cannot fill it.
class Neighbours {
public:
    Neighbours(Environment &environment, const Station &self) noexcept
        : environment_(environment), self_(self)
    {}

    /// Moves the user to this neighbour, or throws and leaves it where it was. Gives the address if
    /// it is known, and otherwise asks until there is an answer.
    std::optional<rte_ether_addr> join(rte_be32_t ip, NeighbourUser &user);
    void leave(NeighbourUser &user) noexcept;

    /// Asks once more, at a limited rate, for a host that may have changed its address.
    void doubt(rte_be32_t ip) noexcept;

    /// Takes any ARP frame.
    void receive(std::span<const std::byte> frame) noexcept;

private:
    struct Entry final : soft::Timer {
        Entry(Neighbours &owner, rte_be32_t address);
        void on_timer() noexcept override;

        Neighbours &table;
        rte_be32_t ip;
        std::optional<rte_ether_addr> mac;
        soft::List<NeighbourUser> users;
        soft::Time interval; ///< Until the next request, while there is no answer.
        soft::Time quiet_until{};
    };

    bool send(uint16_t opcode, const Station &target) noexcept;

    Environment &environment_;
    Station self_;
    std::map<rte_be32_t, Entry> entries_;
};

} // namespace rdmadev::roce
