// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "simulation.hpp"

#include <cstdio>
#include <map>
#include <string>
#include <vector>

namespace rdmadev::test::sim {

enum class Operation { kWrite, kRead, kSend, kUcWrite };

/// Hosts that all send to one, for as long as they can. With READs it is the receiver that asks.
struct Scenario {
    uint64_t seed = 1;
    uint32_t senders = 1;
    uint32_t qps = 1; ///< Of each sender.
    Operation operation = Operation::kWrite;
    uint32_t size = 1U << 20U; ///< A multiple of 8.
    uint32_t depth = 8;
    uint32_t mtu = 4096;
    Hardware sender{};
    Hardware receiver{};
    /// The senders' round trips are longer by even steps, the last by this much.
    Nanos spread{};
    Nanos stagger{}; ///< From the start of one QP to that of the next.
    SwitchOptions fabric{};
    std::string device{}; ///< Further keys for every device, such as "congestion=off".
    Nanos warm_up = 5ms;
    Nanos duration = 20ms;

    /// Gives all hosts these faults.
    Scenario &with(const Faults &faults);
};

/// What happened in a stretch of time.
struct Sample {
    /// The share of the receiver's link that was payload, placed in order.
    [[nodiscard]] double goodput() const;
    /// Jain's index over the QPs: 1 if all moved the same, and 1/N if only one moved anything.
    [[nodiscard]] double fairness() const;
    [[nodiscard]] double mean_queue() const;
    /// Adds a later stretch.
    Sample &operator+=(const Sample &later);

    Nanos duration{};
    double gbps = 0;
    std::vector<uint64_t> bytes;              ///< Of each QP.
    PortCounts port;                          ///< The switch's, to the receiver.
    uint64_t overruns = 0;                    ///< Of all RX rings.
    uint32_t failed = 0;                      ///< Connections, since the start.
    std::map<std::string, uint64_t> counters; ///< Summed over all devices.
};

/// A scenario under way.
class Incast {
public:
    explicit Incast(const Scenario &scenario);
    Incast(const Incast &) = delete;
    Incast &operator=(const Incast &) = delete;
    ~Incast();

    /// Throws std::runtime_error if a receiver's memory holds what was not sent to it.
    Sample run_for(Nanos duration);
    /// Writes the state of both QPs of the first connection.
    void dump(FILE *file);

    Simulation simulation;

private:
    class Flow;
    class Member;

    Scenario scenario_;
    Mapping source_;
    Mapping targets_;
    std::list<Member> members_; ///< The receiver first.
    std::list<Flow> flows_;
};

/// Runs a scenario, and returns what happened after its warm-up.
Sample measure(const Scenario &scenario);

} // namespace rdmadev::test::sim
