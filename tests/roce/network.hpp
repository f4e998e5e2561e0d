// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codec.hpp"
#include "support/host.hpp"
#include "support/pools.hpp"

#include <rdmadev.h>

#include <chrono>
#include <functional>
#include <limits>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

// A scripted Ethernet in virtual time, to which real roce devices attach.
namespace rdmadev::test {

using Nanos = std::chrono::nanoseconds;

/// A frame as a device sent it.
struct Frame {
    Nanos time{};
    Bytes bytes;
    std::optional<Packet> packet;
    std::optional<Arp> arp;
};

/// One copy of a frame that gets through.
struct Delivery {
    Nanos delay{};
    std::optional<size_t> flipped_bit;
};

/// What becomes of a frame: no delivery drops it, and two duplicate it.
using Fate = std::vector<Delivery>;
using Rule = std::function<Fate(const Frame &)>;

/// Gives @p fate to the first @p times packets that match, and lets all others through.
Rule first(unsigned times, std::function<bool(const Packet &)> matches, Fate fate);

/// The chance of each fault, for each frame.
struct Faults {
    double drop = 0;
    double duplicate = 0;
    double delay = 0; ///< Later frames overtake a delayed one.
    double corrupt = 0;
    Nanos longest_delay{};
};

Rule random_faults(const Faults &faults, uint64_t seed);

/// Where a device is plugged in. Tests set these fields at any time to make its port misbehave.
struct Station {
    static constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();

    Address address;
    /// How many more frames the port takes.
    size_t tx_budget = kUnlimited;
    /// Keeps the mbufs that it has sent in `held`, as a NIC does until it cleans its ring.
    bool hold = false;
    bool cleans_when_asked = false;
    /// Frames arrive as chains of segments of this size.
    size_t rx_segment = kUnlimited;
    size_t rx_burst = kUnlimited;

    std::vector<Mbuf> held;
    std::multimap<Nanos, Bytes> inbox; ///< By time of arrival.
    rdmadev_worker *worker = nullptr;  ///< Polled by the network, unless it is null.
};

/// Fails the test if a device sends anything but a well-formed RoCEv2 or ARP frame.
class Network {
public:
    Station &add_station(const Address &address);

    rdmadev_device *open(Station &station, const std::string &options);

    /// Queues a frame for every station that its destination MAC names.
    void inject(const Bytes &frame, Nanos delay = {}, const Station *sender = nullptr);

    /// Polls every worker once. Returns whether any did something.
    bool poll();

    /// Polls until nothing more happens without time passing.
    void settle();

    /// Jumps to the next arrival or deadline, or to @p limit if that comes first.
    void advance(Nanos limit);

    /// Returns false if @p done was still false after @p limit, or with nothing left to wait for.
    bool run_until(const std::function<bool()> &done, Nanos limit = std::chrono::hours(24));
    void run_for(Nanos duration);

    [[nodiscard]] Nanos now() const { return now_; }

    Nanos latency{};
    Rule rule;
    /// All that devices have sent, whatever its fate, while `recording` was set.
    std::vector<Frame> log;
    bool recording = true;

private:
    class StationLink;
    class StationPort;

    void carry(const Station &sender, Bytes bytes);
    [[nodiscard]] Nanos next_event() const;

    GuardedPool rx_pool_{255}; ///< Frames wait in their inbox while it is empty.
    std::list<Station> stations_;
    Nanos now_ = std::chrono::seconds(1);
    Nanos tick_{1};
    uint64_t frames_moved_ = 0;
};

/// A device with one worker, on a network.
class Node {
public:
    /// @param options Follow the address in the device string, such as ",window=4".
    Node(Network &network, const Address &address, const std::string &options = "");
    Node(const Node &) = delete;
    Node &operator=(const Node &) = delete;
    ~Node();

    [[nodiscard]] uint64_t count(std::string_view counter_name) const;

    GuardedPool packets{127};
    Station &station;

private:
    std::unique_ptr<rdmadev_device, int (*)(rdmadev_device *)> device_;

public:
    Host host;
};

} // namespace rdmadev::test
