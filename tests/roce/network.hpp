// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "faults.hpp"
#include "mad.hpp"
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
#include <set>
#include <string>
#include <vector>

// A scripted Ethernet in virtual time, to which real roce devices attach.
namespace rdmadev::test {

/// A frame as a device sent it.
struct Frame {
    Nanos time{};
    Bytes bytes;
    std::optional<Packet> packet;
    std::optional<Mad> mad; ///< That in the packet, if it is for QP 1.
    std::optional<Arp> arp;
    std::optional<Icmp> icmp;
    uint16_t tx_queue = 0;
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

Rule random_faults(const Faults &faults, uint64_t seed);

/// A frame in segments of at most this size, or null if the pool runs out.
Mbuf to_chain(rte_mempool *pool, std::span<const std::byte> bytes, size_t segment = SIZE_MAX);

class Network;

/// Where a device is plugged in. Tests set its fields at any time to make its port misbehave.
class Station {
public:
    static constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();

    Station(Network &network, const Address &own);
    Station(const Station &) = delete;
    Station &operator=(const Station &) = delete;
    ~Station();

    /// @param options Follow the address in the device string, such as ",window=4".
    rdmadev_device *open(const std::string &options);

    /// Whether the port's filters let a frame in. It is not promiscuous.
    [[nodiscard]] bool admits(const Bytes &frame) const;
    /// Queues a frame, whatever the filters say.
    void take(const Bytes &frame, Nanos delay = {});
    /// Tells the device. While it is down, frames are lost both ways.
    void set_link(bool up);

    Address address;
    /// How many more frames the port takes.
    size_t tx_budget = kUnlimited;
    /// Keeps the mbufs that it has sent in `held`, as a NIC does until it cleans its ring.
    bool hold = false;
    bool cleans_when_asked = false;
    /// Frames arrive as chains of segments of this size.
    size_t rx_segment = kUnlimited;
    size_t rx_burst = kUnlimited;
    bool strips_tags = false;
    /// Chooses the RX queue of each frame, which is otherwise 0.
    std::function<uint16_t()> steer;

    // These two apply to workers that are created afterwards.
    /// Fails the test if a TX queue gets any mbuf that fast free forbids.
    bool fast_free = false;
    /// An eventfd, which is written when a frame arrives while `interrupts_on`.
    int interrupt_fd = -1;

    bool interrupts_on = false;
    std::vector<Mbuf> held;
    std::vector<rdmadev_worker *> polled; ///< By the network.

private:
    friend class Network;
    class Link;
    class Port;

    Network &network_;
    std::map<uint16_t, std::multimap<Nanos, Bytes>> inboxes_; ///< By queue and time of arrival.
    bool link_up_ = true;
    std::function<void(bool)> report_link_;
    bool multicast_ = false;
    std::set<uint16_t> vlans_{0};
};

/// Fails the test if a device sends anything but a well-formed RoCEv2, ARP or ICMP frame.
class Network {
public:
    /// @param rx_mbufs Frames wait at their station while these are all in use.
    explicit Network(unsigned rx_mbufs = 255) : rx_pool(rx_mbufs) {}

    /// Queues a frame for every station that admits it.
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

    /// Lets time pass until nothing is left to wait for. False if that takes over @p limit.
    bool run_out(Nanos limit);

    /// What devices have sent of one kind, such as &Frame::arp, once they have done all they can.
    template <class T> std::vector<T> sent(std::optional<T> Frame::*kind)
    {
        settle();
        std::vector<T> all;
        for (const Frame &frame : log) {
            if (frame.*kind) {
                all.push_back(*(frame.*kind));
            }
        }
        return all;
    }

    GuardedPool rx_pool;
    Nanos latency{};
    Rule rule;
    /// All that devices have sent, whatever its fate, while `recording` was set.
    std::vector<Frame> log;
    bool recording = true;

private:
    friend class Station;

    void carry(const Station &sender, uint16_t tx_queue, Bytes bytes);
    [[nodiscard]] Nanos next_event() const;

    std::vector<Station *> stations_;
    Nanos now_ = std::chrono::seconds(1);
    Nanos tick_{1};
    uint64_t frames_moved_ = 0;
};

struct Queues {
    uint16_t rx = 0;
    uint16_t tx = 0;
};

/// A device on a network, at first with one worker.
class Node {
    std::list<GuardedPool> pools_;

public:
    /// @param options Follow the address in the device string, such as ",window=4".
    Node(Network &network, const Address &address, const std::string &options = "",
         Queues queues = {});
    Node(const Node &) = delete;
    Node &operator=(const Node &) = delete;
    ~Node();

    /// With a packet pool and a domain of its own.
    Host &add_worker(Queues queues);

    /// Over all workers.
    [[nodiscard]] uint64_t count(std::string_view counter_name) const;
    [[nodiscard]] unsigned packets_in_use() const;

    Station station;

private:
    Network &network_;
    std::unique_ptr<rdmadev_device, int (*)(rdmadev_device *)> device_;
    std::list<Host> hosts_;

public:
    // The first worker's.
    Host &host;
    GuardedPool &packets;
};

} // namespace rdmadev::test
