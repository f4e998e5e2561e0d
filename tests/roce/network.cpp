// SPDX-License-Identifier: BSD-3-Clause
#include "network.hpp"

#include "dice.hpp"
#include "roce/link.hpp"
#include "support/counters.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <rte_mbuf.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <stdexcept>

namespace rdmadev::test {
namespace {

/// An engine may be busy and do nothing: briefly as it watches an empty queue, or for long when its
/// port refuses packets. So time then moves in ticks that start tiny and grow.
constexpr Nanos kLongestTick = std::chrono::microseconds(200);
constexpr unsigned kMostPollsAtOneTime = 1'000'000;
constexpr uint16_t kJumboMtu = 9000;

bool suits_fast_free(const rte_mbuf *frame, const rte_mempool *pool)
{
    for (; frame != nullptr; frame = frame->next) {
        if (frame->pool != pool || !RTE_MBUF_DIRECT(frame) || rte_mbuf_refcnt_read(frame) != 1) {
            return false;
        }
    }
    return true;
}

} // namespace

Mbuf to_chain(rte_mempool *pool, std::span<const std::byte> bytes, size_t segment)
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
    return Mbuf(head);
}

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

class Station::Link final : public roce::Link {
public:
    Link(Station &station, const rdmadev_worker_attr &attr)
        : station_(station), network_(station.network_), attr_(attr), fast_free_(station.fast_free),
          interrupt_fd_(attr.rx_queue == RDMADEV_NO_QUEUE ? -1 : station.interrupt_fd)
    {}

    uint16_t receive(std::span<rte_mbuf *> frames) noexcept override
    {
        EXPECT_NE(attr_.rx_queue, RDMADEV_NO_QUEUE);
        auto &inbox = station_.inboxes_[attr_.rx_queue];
        uint16_t count = 0;
        while (count < std::min(frames.size(), station_.rx_burst) && !inbox.empty() &&
               inbox.begin()->first <= now()) {
            frames[count] = to_mbuf(inbox.begin()->second).release();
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
        EXPECT_NE(attr_.tx_queue, RDMADEV_NO_QUEUE);
        const size_t count = std::min(frames.size(), station_.tx_budget);
        if (station_.tx_budget != Station::kUnlimited) {
            station_.tx_budget -= count;
        }
        for (rte_mbuf *frame : frames.first(count)) {
            EXPECT_TRUE(!fast_free_ || suits_fast_free(frame, attr_.packet_pool));
            network_.carry(station_, attr_.tx_queue, contents(frame));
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

    [[nodiscard]] bool takes_one_pool() const noexcept override { return fast_free_; }
    [[nodiscard]] int interrupt_fd() const noexcept override { return interrupt_fd_; }

    bool set_interrupts(bool on) noexcept override
    {
        station_.interrupts_on = on && interrupt_fd_ >= 0;
        return interrupt_fd_ >= 0;
    }

private:
    [[nodiscard]] Mbuf to_mbuf(const Bytes &frame) const
    {
        if (!station_.strips_tags || !Layout(frame).tag || frame.size() < kIpOffset + 4) {
            return to_chain(network_.rx_pool, frame, station_.rx_segment);
        }
        Bytes stripped = frame;
        stripped.erase(stripped.begin() + 12, stripped.begin() + 16);
        Mbuf mbuf = to_chain(network_.rx_pool, stripped, station_.rx_segment);
        if (mbuf) {
            Reader(frame, kIpOffset)(mbuf->vlan_tci);
            mbuf->ol_flags |= RTE_MBUF_F_RX_VLAN | RTE_MBUF_F_RX_VLAN_STRIPPED;
        }
        return mbuf;
    }

    Station &station_;
    Network &network_;
    rdmadev_worker_attr attr_;
    bool fast_free_;
    int interrupt_fd_;
};

class Station::Port final : public roce::Port {
public:
    explicit Port(Station &station) : station_(station) {}
    ~Port() override { station_.report_link_ = nullptr; }

    [[nodiscard]] Properties properties() const override
    {
        Properties properties{.id = -1, .mtu = kJumboMtu};
        std::ranges::copy(station_.address.mac, properties.mac.addr_bytes);
        return properties;
    }

    std::unique_ptr<roce::Link> attach(const rdmadev_worker_attr &attr) override
    {
        return std::make_unique<Link>(station_, attr);
    }

    void watch_link(const std::function<void(bool)> &report) override
    {
        station_.report_link_ = report;
        report(station_.link_up_);
    }

    void accept_multicast() override { station_.multicast_ = true; }
    void accept_vlan(uint16_t id) override { station_.vlans_.insert(id); }

    /// Not DPDK's heap, in which AddressSanitizer sees nothing.
    std::pmr::memory_resource &memory(int /*socket_id*/) override
    {
        return *std::pmr::new_delete_resource();
    }

private:
    Station &station_;
};

Station::Station(Network &network, const Address &own) : address(own), network_(network)
{
    network.stations_.push_back(this);
}

Station::~Station()
{
    std::erase(network_.stations_, this);
}

rdmadev_device *Station::open(const std::string &options)
{
    return roce::open_on(std::make_unique<Port>(*this), "ip=" + address.ip.text() + options);
}

bool Station::admits(const Bytes &frame) const
{
    Mac to{};
    Reader{frame}(to);
    return link_up_ && vlans_.contains(Layout(frame).tag.value_or(Tag{}).vlan) &&
           (to == address.mac || to == kBroadcast || (multicast_ && (to[0] & 1U) != 0));
}

void Station::take(const Bytes &frame, Nanos delay)
{
    inboxes_[steer ? steer() : 0].emplace(network_.now() + delay, frame);
    if (interrupts_on) {
        eventfd_write(interrupt_fd, 1);
    }
}

void Station::set_link(bool up)
{
    link_up_ = up;
    report_link_(up);
}

void Network::inject(const Bytes &frame, Nanos delay, const Station *sender)
{
    const bool to_group = (Reader(frame).number(1) & 1U) != 0;
    for (Station *station : stations_) {
        if (station->admits(frame) && !(to_group && station == sender)) {
            station->take(frame, delay);
        }
    }
}

void Network::carry(const Station &sender, uint16_t tx_queue, Bytes bytes)
{
    Frame frame{.time = now_, .packet = decode_packet(bytes), .tx_queue = tx_queue};
    if (!frame.packet) {
        frame.arp = decode_arp(bytes);
        frame.icmp = decode_icmp(bytes);
    } else if (frame.packet->source_qp == kCmQp) {
        frame.mad = Mad::in(*frame.packet);
        EXPECT_TRUE(frame.mad) << *frame.packet;
    }
    frame.bytes = std::move(bytes);
    if (!frame.packet && !frame.arp && !frame.icmp) {
        ADD_FAILURE() << fmt::format("a device sent a malformed frame: {:02x}",
                                     fmt::join(frame.bytes, " "));
        return;
    }
    if (!sender.link_up_) {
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
    for (const Station *station : stations_) {
        for (rdmadev_worker *worker : station->polled) {
            work += rdmadev_worker_poll(worker);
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
    const auto consider = [&](Nanos event) {
        next = std::min(next, event > now_ ? event : now_ + tick_);
    };
    for (const Station *station : stations_) {
        for (const rdmadev_worker *worker : station->polled) {
            consider(roce::next_deadline(worker));
        }
        for (const auto &[queue, inbox] : station->inboxes_) {
            if (!inbox.empty() && !station->polled.empty()) {
                consider(inbox.begin()->first);
            }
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

bool Network::run_out(Nanos limit)
{
    return run_until([this] { return next_event() == Nanos::max(); }, limit);
}

Node::Node(Network &network, const Address &address, const std::string &options, Queues queues)
    : station(network, address), network_(network), device_(station.open(options), rdmadev_close),
      host(add_worker(queues)), packets(pools_.front())
{}

Node::~Node() = default;

Host &Node::add_worker(Queues queues)
{
    const rdmadev_worker_attr attr{.packet_pool = pools_.emplace_back(127),
                                   .rx_queue = queues.rx,
                                   .tx_queue = queues.tx,
                                   .socket_id = SOCKET_ID_ANY};
    Host &added = hosts_.emplace_back(
        device_.get(), attr, [this](const Condition &done) { return network_.run_until(done); });
    station.polled.push_back(added.worker);
    return added;
}

uint64_t Node::count(std::string_view counter_name) const
{
    return counter(device_.get(), counter_name);
}

unsigned Node::packets_in_use() const
{
    unsigned sum = 0;
    for (const GuardedPool &pool : pools_) {
        sum += pool.in_use();
    }
    return sum;
}

} // namespace rdmadev::test
