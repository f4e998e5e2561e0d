// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "agenda.hpp"
#include "roce/dice.hpp"
#include "support/pools.hpp"

#include <rte_ether.h>

#include <cstdint>
#include <deque>
#include <functional>

namespace rdmadev::test::sim {

/// One direction of a link, on which frames take turns.
class Wire {
public:
    explicit Wire(double gbps) : picos_per_byte_(8000 / gbps) {}

    /// What a frame takes up, with its preamble, padding, CRC and the gap behind it.
    static uint32_t size_of(const rte_mbuf &frame);

    /// Returns when the last bit leaves, of a frame that is ready at @p moment.
    Nanos send(uint32_t size, Nanos moment);
    /// The bytes that have yet to leave at @p moment.
    [[nodiscard]] uint64_t backlog(Nanos moment) const;

private:
    using Picos = std::chrono::duration<int64_t, std::pico>;

    double picos_per_byte_;
    Picos free_at_{};
};

/// The defaults are those of a shallow switch at 100 Gb/s, on which a round trip of 20 us holds
/// 250 kB: 32 MiB for 32 ports, and marks from a quarter of that round trip to two.
struct SwitchOptions {
    uint64_t buffer = 1U << 20U; ///< Of each port. A frame that does not fit is dropped.
    bool ecn = true;
    /// The chance of a mark rises from 0 to `mark_chance` between these depths, and is 1 above.
    uint64_t mark_from = 64U << 10U;
    uint64_t mark_all_from = 512U << 10U;
    double mark_chance = 0.2;
};

/// What became of the frames for one port.
struct PortCounts {
    uint64_t frames = 0; ///< Those that it sent.
    uint64_t drops = 0;
    uint64_t marks = 0;
    uint64_t largest_queue = 0;
    double byte_nanos = 0; ///< The depth of its queue, summed over time.

    PortCounts &operator+=(const PortCounts &other);
};

/// Stores and forwards, with one first-in first-out queue for each port and no flow control.
class Switch {
public:
    /// Takes a frame, and the time at which it has left the port.
    using Outlet = std::function<void(Mbuf, Nanos)>;

    Switch(const SwitchOptions &options, const Agenda &agenda, Dice &dice)
        : options_(options), agenda_(agenda), dice_(dice)
    {}

    /// Returns the new port's number. They count from 0.
    uint32_t plug(double gbps, Outlet outlet);
    /// The address that the host on a port must have.
    static rte_ether_addr mac_of(uint32_t port);

    /// For a frame that has just come in. Broadcasts and multicasts go to all other ports.
    void forward(Mbuf frame, uint32_t from);

    /// Since this was last asked.
    PortCounts take_counts(uint32_t port) { return std::exchange(ports_.at(port).counts, {}); }

private:
    struct Port {
        Wire wire;
        Outlet outlet;
        PortCounts counts{};
    };

    void enqueue(Port &port, Mbuf frame);
    bool is_due_a_mark(uint64_t queue);

    SwitchOptions options_;
    const Agenda &agenda_;
    Dice &dice_;
    std::deque<Port> ports_;
};

Mbuf copy_of(const rte_mbuf &frame);
/// The UDP header and all behind it, or nothing if the frame has none.
std::span<std::byte> udp_of(const rte_mbuf &frame);

} // namespace rdmadev::test::sim
