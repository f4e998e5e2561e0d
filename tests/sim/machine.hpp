// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/host.hpp"
#include "switch.hpp"

#include <string>

namespace rdmadev::test::sim {

/// A host's link, port and CPU.
struct Hardware {
    double gbps = 100;
    Nanos delay = 5us; ///< To or from the switch, so a quarter of a round trip.
    uint32_t tx_ring = 1024;
    uint32_t rx_ring = 1024;
    Faults faults{}; ///< Of the frames that it sends.

    Nanos packet_cost{}; ///< For each frame that it sends or receives.
    /// After each step of the engine, it is away for the interval and up to `poll_jitter` more.
    Nanos poll_interval = 1us;
    Nanos poll_jitter = 200ns;
    /// If set, it sleeps after a step that did nothing, until a timer is due or for this long.
    Nanos tick{};
    /// If set, it loses its CPU for `pause`, on average after running for this long.
    Nanos time_slice{};
    Nanos pause{};
};

class Simulation;

/// A roce device with one worker, on a port of the switch. It is polled only when a frame has
/// arrived, its deadline has come or it is woken.
class Machine {
public:
    /// @param options The device string from ip= on.
    Machine(Simulation &simulation, const Hardware &given, const std::string &options);
    Machine(const Machine &) = delete;
    Machine &operator=(const Machine &) = delete;
    ~Machine();

    /// Call it after posting, or polling a CQ, from anywhere but `application`.
    void wake() { poll_by({}); }

    [[nodiscard]] uint32_t port() const { return port_; }
    /// The frames that found the RX ring full, since this was last asked.
    uint64_t take_overruns() { return std::exchange(overruns_, 0); }

    /// All but the link's rate may be changed at any time.
    Hardware hardware;
    /// Runs after each step, and returns whether it posted or took anything.
    std::function<bool()> application;

private:
    class Link;
    class Port;

    struct Flight {
        Nanos arrival;
        Mbuf frame;
    };

    /// It runs ahead of the simulation's by what the present step has cost.
    [[nodiscard]] Nanos clock() const;
    void poll_by(Nanos moment);
    void poll();
    bool is_paused();
    [[nodiscard]] Nanos next_need(bool worked) const;

    uint16_t transmit(std::span<rte_mbuf *> frames);
    void launch(Mbuf frame, Nanos departure);
    void reach_switch();
    void expect(Mbuf frame, Nanos departure);
    uint16_t receive(std::span<rte_mbuf *> frames);

    Simulation &simulation_;
    Dice &dice_;
    uint32_t port_;
    Wire wire_;
    std::deque<Nanos> tx_ring_; ///< When each of its frames has left.
    bool refused_ = false;      ///< The TX ring was full in the last step.
    std::deque<Flight> outgoing_;
    std::deque<Flight> late_; ///< Delayed on their way to the switch.
    std::deque<Flight> incoming_;
    std::deque<Mbuf> rx_ring_;
    uint64_t overruns_ = 0;

    Nanos clock_{};
    Nanos back_at_{};
    Nanos next_pause_{};
    bool asleep_ = false;
    Alarm poll_alarm_;
    Alarm switch_alarm_;
    std::unique_ptr<rdmadev_device, int (*)(rdmadev_device *)> device_;

public:
    Host host;
};

} // namespace rdmadev::test::sim
