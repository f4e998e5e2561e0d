// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "clock.hpp"
#include "config.hpp"
#include "early_packets.hpp"
#include "outbox.hpp"
#include "scoreboard.hpp"
#include "throttle.hpp"

namespace rdmadev::roce {

/// A way to the port that does not wait for the end of the step.
class Express {
public:
    /// With no batch open.
    virtual void flush() noexcept = 0;

protected:
    ~Express() = default;
};

/// What a requester has while it recovers selectively.
struct Recovery {
    Recovery(Psn unacked, uint16_t last_probe) noexcept : board(unacked, last_probe) {}

    Scoreboard board;
    Loan<EarlyPackets> responses;
};

/// What the parts of one engine share: its clock, its timers, its ways out and its stocks.
class Environment : public Clock {
public:
    Environment(const Config &device_config, Link &link, Express &express, rte_mempool &pool,
                soft::TimerQueue &timer_queue, core::WorkerCounters &worker_counters) noexcept
        : Clock(link), config(device_config), timers(timer_queue), counters(worker_counters),
          to_port(config.self, pool, link, counters), to_self(config.self, pool, link, counters),
          express_(express)
    {}

    /// For a QP that has built all that it has to send.
    void hurry() noexcept
    {
        if (std::exchange(hurried, false)) {
            express_.flush();
        }
    }
    /// For a QP at the start of its turn: long packets go to the port while they are in the cache.
    void flush_if_bulky() noexcept
    {
        if (to_port.is_bulky()) {
            express_.flush();
        }
    }

    /// Keeps a packet from beyond @p expected in @p held, which it starts if need be.
    EarlyPackets::Outcome hold(Loan<EarlyPackets> &held, Psn expected, const Packet &packet,
                               uint32_t psns) noexcept
    {
        using Outcome = EarlyPackets::Outcome;
        if (!held) {
            held = early.sets.lend(early, timers, held, expected, recent());
        }
        const Outcome outcome = held ? held->hold(packet, psns) : Outcome::dropped;
        release_if_empty(held);
        counters.held_packets.add(outcome == Outcome::held ? 1 : 0);
        counters.held_drops.add(outcome == Outcome::dropped ? 1 : 0);
        return outcome;
    }
    /// Gives the packet @p expected if @p held has it. That ends with its last packet.
    Loan<EarlyPackets::Copy> take(Loan<EarlyPackets> &held, Psn expected) noexcept
    {
        Loan<EarlyPackets::Copy> copy = held ? held->take(expected, recent()) : nullptr;
        release_if_empty(held);
        return copy;
    }

    Outbox &outbox_for(const IpAddress &peer) noexcept
    {
        return config.is_internal(peer) ? to_self : to_port;
    }

    const Config &config;
    soft::TimerQueue &timers;
    core::WorkerCounters &counters;
    /// Set while a lone request is served, whose packet is to leave before the bookkeeping is done.
    bool hurried = false;
    /// When a QP whose window is not in its way may next time a round trip.
    soft::Time next_idle_round{};
    Outbox to_port;
    Outbox to_self; ///< For the device's own address: a switch does not send a frame back.

    // What QPs borrow while the network is losing packets or is congested.
    EarlyPackets::Store early;
    Stock<Recovery> recoveries{kMaxRecovering};
    Stock<Throttle> throttles{config.max_qps()};

private:
    static void release_if_empty(Loan<EarlyPackets> &held) noexcept
    {
        if (held && held->empty()) {
            held.reset();
        }
    }

    Express &express_;
};

} // namespace rdmadev::roce
