// SPDX-License-Identifier: BSD-3-Clause
#include "machine.hpp"

#include "roce/link.hpp"
#include "simulation.hpp"

#include <rte_mbuf.h>

namespace rdmadev::test::sim {
namespace {

/// About the time of a long frame at 100 Gb/s. Without it, senders of one rate lock phase at a full
/// queue, and the same ones always lose.
constexpr Nanos kWireJitter = 300ns;

Nanos up_to(Dice &dice, Nanos most)
{
    return Nanos(dice.between(0, most.count()));
}

} // namespace

class Machine::Link final : public roce::Link {
public:
    explicit Link(Machine &machine) : machine_(machine) {}

    uint16_t receive(std::span<rte_mbuf *> frames) noexcept override
    {
        return machine_.receive(frames);
    }
    uint16_t transmit(std::span<rte_mbuf *> frames) noexcept override
    {
        return machine_.transmit(frames);
    }
    void reclaim() noexcept override {}
    Nanos now() noexcept override { return machine_.clock(); }

private:
    Machine &machine_;
};

class Machine::Port final : public roce::Port {
public:
    explicit Port(Machine &machine) : machine_(machine) {}

    [[nodiscard]] Properties properties() const override
    {
        return {.id = -1, .mac = Switch::mac_of(machine_.port_), .mtu = 9000};
    }
    std::unique_ptr<roce::Link> attach(const rdmadev_worker_attr & /*attr*/) override
    {
        return std::make_unique<Link>(machine_);
    }
    std::pmr::memory_resource &memory(int /*socket_id*/) override
    {
        return machine_.simulation_.heap;
    }

private:
    Machine &machine_;
};

Machine::Machine(Simulation &simulation, const Hardware &given, const std::string &options)
    : hardware(given), simulation_(simulation), dice_(simulation.dice),
      port_(simulation.fabric.plug(
          given.gbps,
          [this](Mbuf frame, Nanos departure) { expect(std::move(frame), departure); })),
      wire_(given.gbps), poll_alarm_(simulation.agenda, [this] { poll(); }),
      switch_alarm_(simulation.agenda, [this] { reach_switch(); }),
      device_(roce::open_on(std::make_unique<Port>(*this), options), rdmadev_close),
      host(device_.get(), {.packet_pool = simulation.frames.get(), .socket_id = SOCKET_ID_ANY},
           [this](const Condition &done) {
               wake();
               return simulation_.run_until(done);
           })
{
    wake();
}

Machine::~Machine() = default;

Nanos Machine::clock() const
{
    return std::max(clock_, simulation_.agenda.now());
}

void Machine::poll_by(Nanos moment)
{
    poll_alarm_.ring_by(std::max(moment, back_at_));
}

void Machine::poll()
{
    if (is_paused()) {
        wake();
        return;
    }
    refused_ = false;
    const bool worked = host.worker.poll() != 0;
    const bool acted = application && application();
    back_at_ = clock() + hardware.poll_interval + up_to(dice_, hardware.poll_jitter);
    asleep_ = hardware.tick != 0ns && !worked && !acted;
    poll_by(acted ? Nanos{} : next_need(worked));
}

bool Machine::is_paused()
{
    if (hardware.time_slice == 0ns) {
        return false;
    }
    const Nanos end = next_pause_ + hardware.pause;
    if (clock() >= end) {
        next_pause_ = clock() + up_to(dice_, 2 * hardware.time_slice);
    } else if (clock() >= next_pause_) {
        back_at_ = end;
        return true;
    }
    return false;
}

Nanos Machine::next_need(bool worked) const
{
    Nanos deadline = roce::next_deadline(host.worker);
    if (refused_ && !worked) {
        deadline = std::max(deadline, tx_ring_.front());
    }
    if (asleep_) {
        return deadline == 0ns ? clock() + hardware.tick
                               : std::min(deadline, clock() + hardware.tick);
    }
    if (hardware.tick != 0ns || !rx_ring_.empty()) {
        return {};
    }
    return incoming_.empty() ? deadline : std::min(deadline, incoming_.front().arrival);
}

uint16_t Machine::transmit(std::span<rte_mbuf *> frames)
{
    uint16_t taken = 0;
    for (rte_mbuf *frame : frames) {
        while (!tx_ring_.empty() && tx_ring_.front() <= clock()) {
            tx_ring_.pop_front();
        }
        refused_ = tx_ring_.size() >= hardware.tx_ring;
        if (refused_) {
            break;
        }
        ++taken;
        clock_ = clock() + hardware.packet_cost;
        const Nanos departure = tx_ring_.emplace_back(wire_.send(Wire::size_of(*frame), clock_));
        simulation_.note(*frame, departure);
        if (dice_.chance(hardware.faults.duplicate)) {
            launch(copy_of(*frame), departure);
        }
        launch(Mbuf(frame), departure);
    }
    return taken;
}

void Machine::launch(Mbuf frame, Nanos departure)
{
    const Faults &faults = hardware.faults;
    if (dice_.chance(faults.drop)) {
        return;
    }
    // Only Ethernet's own CRC protects the other frames, so damaged ones never reach software.
    if (const auto udp = udp_of(*frame); !udp.empty() && dice_.chance(faults.corrupt)) {
        udp[dice_.between(0, udp.size() - 1)] ^= std::byte{1} << dice_.between(0, 7);
    }
    Nanos arrival = departure + hardware.delay + up_to(dice_, kWireJitter);
    if (dice_.chance(faults.delay)) {
        arrival += up_to(dice_, faults.longest_delay);
        late_.insert(std::ranges::upper_bound(late_, arrival, {}, &Flight::arrival),
                     {arrival, std::move(frame)});
    } else {
        arrival = outgoing_.empty() ? arrival : std::max(arrival, outgoing_.back().arrival);
        outgoing_.push_back({arrival, std::move(frame)});
    }
    switch_alarm_.ring_by(arrival);
}

void Machine::reach_switch()
{
    for (std::deque<Flight> *flights : {&outgoing_, &late_}) {
        for (; !flights->empty() && flights->front().arrival <= simulation_.agenda.now();
             flights->pop_front()) {
            simulation_.fabric.forward(std::move(flights->front().frame), port_);
        }
        if (!flights->empty()) {
            switch_alarm_.ring_by(flights->front().arrival);
        }
    }
}

void Machine::expect(Mbuf frame, Nanos departure)
{
    incoming_.push_back({departure + hardware.delay, std::move(frame)});
    if (!asleep_) {
        poll_by(incoming_.front().arrival);
    }
}

uint16_t Machine::receive(std::span<rte_mbuf *> frames)
{
    // Only this call makes room in the ring, so it can tell afterwards which frames found none.
    for (; !incoming_.empty() && incoming_.front().arrival <= clock(); incoming_.pop_front()) {
        if (rx_ring_.size() < hardware.rx_ring) {
            rx_ring_.push_back(std::move(incoming_.front().frame));
        } else {
            ++overruns_;
        }
    }
    uint16_t count = 0;
    for (; count < frames.size() && !rx_ring_.empty(); rx_ring_.pop_front()) {
        frames[count++] = rx_ring_.front().release();
    }
    clock_ = clock() + count * hardware.packet_cost;
    return count;
}

} // namespace rdmadev::test::sim
