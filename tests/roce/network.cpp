// SPDX-License-Identifier: BSD-3-Clause
#include "network.hpp"

#include "dice.hpp"
#include "roce/link.hpp"
#include "support/counters.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace rdmadev::test {
namespace {

/// An engine may be busy and do nothing: briefly as it watches an empty queue, or for long when its
/// port refuses packets. So time then moves in ticks that start tiny and grow.
constexpr Nanos kLongestTick = std::chrono::microseconds(200);
constexpr unsigned kMostPollsAtOneTime = 1'000'000;
constexpr uint16_t kJumboMtu = 9000;

/// Null if the pool runs out.
rte_mbuf *to_chain(rte_mempool *pool, std::span<const std::byte> bytes, size_t segment)
{
    rte_mbuf *head = nullptr;
    do {
        rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
        if (mbuf == nullptr) {
            rte_pktmbuf_free(head);
            return nullptr;
        }
        const size_t size = std::min({bytes.size(), segment, size_t{rte_pktmbuf_tailroom(mbuf)}});
        std::ranges::copy(bytes.first(size), rte_pktmbuf_mtod(mbuf, std::byte *));
        rte_pktmbuf_append(mbuf, static_cast<uint16_t>(size));
        bytes = bytes.subspan(size);
        if (head == nullptr) {
            head = mbuf;
        } else {
            rte_pktmbuf_chain(head, mbuf);
        }
    } while (!bytes.empty());
    return head;
}

} // namespace

Rule first(unsigned times, std::function<bool(const Packet &)> matches, Fate fate)
{
    return
        [times, matches = std::move(matches), fate = std::move(fate)](const Frame &frame) mutable {
            if (times == 0 || !frame.packet || !matches(*frame.packet)) {
                return Fate(1);
            }
            --times;
            return fate;
        };
}

Rule random_faults(const Faults &faults, uint64_t seed)
{
    return [faults, dice = Dice(seed)](const Frame &frame) mutable {
        Fate fate(dice.chance(faults.duplicate) ? 2 : 1);
        if (dice.chance(faults.drop)) {
            fate.pop_back();
        }
        for (Delivery &delivery : fate) {
            if (dice.chance(faults.delay)) {
                delivery.delay = Nanos(dice.between(0, faults.longest_delay.count()));
            }
            // Only Ethernet's own CRC protects ARP, so a damaged one never reaches software.
            if (frame.packet && dice.chance(faults.corrupt)) {
                delivery.flipped_bit = dice.between(0, 8 * frame.bytes.size() - 1);
            }
        }
        return fate;
    };
}

class Network::StationLink final : public roce::Link {
public:
    StationLink(Network &network, Station &station) : network_(network), station_(station) {}

    uint16_t receive(std::span<rte_mbuf *> frames) noexcept override
    {
        auto &inbox = station_.inbox;
        uint16_t count = 0;
        while (count < std::min(frames.size(), station_.rx_burst) && !inbox.empty() &&
               inbox.begin()->first <= now()) {
            frames[count] = to_chain(network_.rx_pool_, inbox.begin()->second, station_.rx_segment);
            if (frames[count] == nullptr) {
                break;
            }
            inbox.erase(inbox.begin());
            ++count;
        }
        network_.frames_moved_ += count;
        return count;
    }

    void reclaim() noexcept override
    {
        if (station_.cleans_when_asked) {
            station_.held.clear();
        }
    }

    uint16_t transmit(std::span<rte_mbuf *> frames) noexcept override
    {
        const size_t count = std::min(frames.size(), station_.tx_budget);
        if (station_.tx_budget != Station::kUnlimited) {
            station_.tx_budget -= count;
        }
        for (rte_mbuf *frame : frames.first(count)) {
            network_.carry(station_, contents(frame));
            if (station_.hold) {
                station_.held.emplace_back(frame);
            } else {
                rte_pktmbuf_free(frame);
            }
        }
        network_.frames_moved_ += count;
        return static_cast<uint16_t>(count);
    }

    Nanos now() noexcept override { return network_.now(); }

private:
    Network &network_;
    Station &station_;
};

class Network::StationPort final : public roce::Port {
public:
    StationPort(Network &network, Station &station) : network_(network), station_(station) {}

    [[nodiscard]] Properties properties() const override
    {
        Properties properties{.id = -1, .mtu = kJumboMtu};
        std::ranges::copy(station_.address.mac, properties.mac.addr_bytes);
        return properties;
    }

    std::unique_ptr<roce::Link> attach(const rdmadev_worker_attr & /*attr*/) override
    {
        return std::make_unique<StationLink>(network_, station_);
    }

    /// Not DPDK's heap, in which AddressSanitizer sees nothing.
    std::pmr::memory_resource &memory(int /*socket_id*/) override
    {
        return *std::pmr::new_delete_resource();
    }

private:
    Network &network_;
    Station &station_;
};

Station &Network::add_station(const Address &address)
{
    return stations_.emplace_back(Station{.address = address});
}

rdmadev_device *Network::open(Station &station, const std::string &options)
{
    const uint32_t ip = station.address.ip;
    return roce::open_on(std::make_unique<StationPort>(*this, station),
                         fmt::format("ip={}.{}.{}.{}/24{}", ip >> 24U, (ip >> 16U) & 0xffU,
                                     (ip >> 8U) & 0xffU, ip & 0xffU, options));
}

void Network::inject(const Bytes &frame, Nanos delay, const Station *sender)
{
    const auto addressed_to = [&](const Mac &mac) {
        return std::memcmp(frame.data(), mac.data(), mac.size()) == 0;
    };
    for (Station &station : stations_) {
        if (addressed_to(station.address.mac) || (addressed_to(kBroadcast) && &station != sender)) {
            station.inbox.emplace(now_ + delay, frame);
        }
    }
}

void Network::carry(const Station &sender, Bytes bytes)
{
    Frame frame{.time = now_, .packet = decode_packet(bytes), .arp = decode_arp(bytes)};
    frame.bytes = std::move(bytes);
    if (!frame.packet && !frame.arp) {
        ADD_FAILURE() << fmt::format("a device sent a malformed frame: {:02x}",
                                     fmt::join(frame.bytes, " "));
        return;
    }
    for (const Delivery &delivery : rule ? rule(frame) : Fate(1)) {
        Bytes copy = frame.bytes;
        if (const auto bit = delivery.flipped_bit) {
            copy.at(*bit / 8) ^= std::byte{1} << (*bit % 8);
        }
        inject(copy, latency + delivery.delay, &sender);
    }
    if (recording) {
        log.push_back(std::move(frame));
    }
}

bool Network::poll()
{
    const uint64_t moved = frames_moved_;
    uint32_t work = 0;
    for (const Station &station : stations_) {
        if (station.worker != nullptr) {
            work += rdmadev_worker_poll(station.worker);
        }
    }
    const bool active = work != 0 || frames_moved_ != moved;
    if (active) {
        tick_ = Nanos(1);
    }
    return active;
}

void Network::settle()
{
    // An engine may spend a step or two on bookkeeping that it does not report as work.
    constexpr unsigned kQuietPolls = 3;
    for (unsigned polls = 0, quiet = 0; quiet < kQuietPolls; ++polls) {
        if (polls == kMostPollsAtOneTime) {
            throw std::runtime_error("the network never goes quiet");
        }
        quiet = poll() ? 0 : quiet + 1;
    }
}

Nanos Network::next_event() const
{
    Nanos next = Nanos::max();
    for (const Station &station : stations_) {
        if (station.worker == nullptr) {
            continue;
        }
        const Nanos arrival = station.inbox.empty() ? Nanos::max() : station.inbox.begin()->first;
        for (const Nanos event : {roce::next_deadline(station.worker), arrival}) {
            next = std::min(next, event > now_ ? event : now_ + tick_);
        }
    }
    return next;
}

void Network::advance(Nanos limit)
{
    now_ = std::min(next_event(), limit);
    tick_ = std::min(tick_ + tick_ / 8 + Nanos(1), kLongestTick);
}

bool Network::run_until(const std::function<bool()> &done, Nanos limit)
{
    const Nanos end = now_ + limit;
    for (settle(); !done(); settle()) {
        // Polling a CQ in done() may have given an engine more to do.
        if (poll()) {
            continue;
        }
        if (now_ == end || next_event() == Nanos::max()) {
            return false;
        }
        advance(end);
    }
    return true;
}

void Network::run_for(Nanos duration)
{
    const Nanos end = now_ + duration;
    for (settle(); now_ < end; settle()) {
        advance(end);
    }
}

Node::Node(Network &network, const Address &address, const std::string &options)
    : station(network.add_station(address)), device_(network.open(station, options), rdmadev_close),
      host(device_.get(), {.packet_pool = packets, .socket_id = SOCKET_ID_ANY},
           [&network](const Condition &done) { return network.run_until(done); })
{
    station.worker = host.worker;
}

Node::~Node()
{
    station.worker = nullptr;
    station.held.clear();
}

uint64_t Node::count(std::string_view counter_name) const
{
    return counter(host.worker, counter_name);
}

} // namespace rdmadev::test
