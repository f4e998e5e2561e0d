// SPDX-License-Identifier: BSD-3-Clause
#include "channel_traffic.hpp"

#include "verify.hpp"

#include <fmt/core.h>
#include <rte_errno.h>

#include <cstring>
#include <deque>
#include <optional>

namespace rdmadev::perf {
namespace {

/// Either end of channel_bw, or with --echo its client.
class ChannelStream final : public ChannelTraffic {
public:
    explicit ChannelStream(const Parts &parts)
        : ChannelTraffic(parts), sends_(settings.initiates(parts.role)),
          bursts_per_step_(settings.echo ? 1
                                         : std::max<uint64_t>(
                                               kBytesPerStep / (uint64_t{settings.burst} *
                                                                std::max(settings.size, kShortest)),
                                               1))
    {}

    void start(Limit limit) override
    {
        if (!sends_ || limit.messages == 0) {
            return;
        }
        set_finished(false);
        deadline_.emplace(limit.seconds);
        goal_ = sent() + limit.messages;
        confirmed_ = 0;
        share_out(limit.messages, lanes.size(), next_lane_, [this](size_t index, uint64_t share) {
            lanes[index]->limit += share;
            line_up(*lanes[index]);
        });
    }

    uint32_t step() override
    {
        uint32_t work = poll();
        for (uint32_t burst = 0; burst < bursts_per_step_ && !line_.empty(); ++burst) {
            work += send_burst();
        }
        if (!deadline_) {
            return work;
        }
        if (likely(sent() < goal_)) {
            if (unlikely(deadline_->passed())) {
                wind_down();
            }
        } else if (all_arrived()) {
            deadline_.reset();
            set_finished(true);
        }
        return work;
    }

private:
    /// More would only push its own buffers out of the cache. Echoes go a burst at a time, so that
    /// the peer works on one while this end works on the next.
    static constexpr uint64_t kBytesPerStep = 65'536;
    /// A message takes a cache line of an mbuf, however short it is.
    static constexpr uint32_t kShortest = RTE_CACHE_LINE_SIZE;

    void on_news(ChannelLane &lane) override
    {
        for (bool more = true; more;) {
            const Freed messages{receive(lane)};
            more = messages.mbufs.size() == settings.burst && !settings.echo;
        }
        line_up(lane);
    }

    void line_up(ChannelLane &lane)
    {
        const bool awaits_echo = settings.echo && lane.sent - lane.received >= settings.depth;
        if (!lane.in_line && !lane.full && lane.sent < lane.limit && !awaits_echo) {
            lane.in_line = true;
            line_.push_back(&lane);
        }
    }

    uint32_t send_burst()
    {
        ChannelLane &lane = *line_.front();
        line_.pop_front();
        lane.in_line = false;
        uint64_t most = lane.limit - lane.sent;
        if (settings.depth != 0) {
            most = std::min(most,
                            settings.depth - std::min<uint64_t>(in_flight(lane), settings.depth));
        }
        const uint32_t taken = send_new(lane, most);
        line_up(lane);
        return taken;
    }

    [[nodiscard]] uint64_t in_flight(const ChannelLane &lane) const
    {
        if (settings.echo) {
            return lane.sent - lane.received;
        }
        const rdmadev_channel_info info = lane.channel.info();
        return info.tx_accepted - info.tx_delivered;
    }

    void wind_down()
    {
        goal_ = sent();
        for (ChannelLane *lane : lanes) {
            lane->limit = lane->sent;
        }
    }

    /// Whether the slice may end. Without loss it is enough that the receiver waits for the rest.
    bool all_arrived()
    {
        if (!settings.echo && settings.loss.tx == 0) {
            return true;
        }
        while (confirmed_ < lanes.size() && in_flight(*lanes[confirmed_]) == 0) {
            ++confirmed_;
        }
        return confirmed_ == lanes.size();
    }

    bool sends_;
    uint64_t bursts_per_step_;
    /// The lanes that may send, which take turns. The others cost nothing.
    std::deque<ChannelLane *> line_;
    size_t next_lane_ = 0;
    /// Set while a slice is under way, which sends until sent() is the goal.
    std::optional<Deadline> deadline_;
    uint64_t goal_ = 0;
    /// So many lanes have nothing left on its way.
    size_t confirmed_ = 0;
};

/// The client of channel_lat. One message is in flight, and the channels take turns.
class ChannelPing final : public ChannelTraffic {
public:
    explicit ChannelPing(const Parts &parts)
        : ChannelTraffic(parts), round_trips_(parts.round_trips)
    {}

    void start(Limit limit) override
    {
        set_finished(false);
        left_ = limit.messages;
        end_ = rte_rdtsc() + ticks_in(limit.seconds);
        stock(1);
        round_trips_.open();
        send_ping();
        round_trips_.first_left();
        stock(1);
    }

    uint32_t step() override
    {
        const uint32_t work = poll();
        if (unlikely(owed_) && !lanes[turn_]->full) {
            send_ping();
        }
        return work;
    }

private:
    void send_ping()
    {
        owed_ = send_new(*lanes[turn_], 1) == 0;
        push();
    }

    void on_news(ChannelLane &lane) override
    {
        const Freed pong{receive(lane)};
        if (pong.mbufs.empty()) {
            return;
        }
        turn_ = turn_ + 1 == lanes.size() ? 0 : turn_ + 1;
        if (likely(--left_ > 0 && round_trips_.now() < end_)) {
            send_ping();
            round_trips_.next_left();
            stock(1);
        } else {
            round_trips_.close();
            set_finished(true);
        }
    }

    RoundTrips &round_trips_;
    size_t turn_ = 0;
    /// The ping has found no room, or no mbuf.
    bool owed_ = false;
    uint64_t left_ = 0;
    uint64_t end_ = 0;
};

/// The server of channel_lat and of --echo. It sends back the very mbufs that it gets.
class ChannelEcho final : public ChannelTraffic {
public:
    explicit ChannelEcho(const Parts &parts) : ChannelTraffic(parts) {}

    uint32_t step() override { return poll(); }

private:
    void on_news(ChannelLane &lane) override
    {
        if (unlikely(!lane.held.empty() && !lane.full)) {
            lane.held.erase(lane.held.begin(), lane.held.begin() + transmit(lane, lane.held));
        }
        if (unlikely(!lane.held.empty())) {
            return;
        }
        Freed messages{receive(lane)};
        if (messages.mbufs.empty()) {
            return;
        }
        const std::span rest = messages.mbufs.subspan(transmit(lane, messages.mbufs));
        messages.mbufs = {};
        lane.held.assign(rest.begin(), rest.end());
        if (settings.test.latency) {
            push();
        }
    }
};

/// The server's bytes are the complement of the client's, so that an mbuf that once held what an
/// end sent cannot pass for what it received.
void invert(std::span<std::byte> bytes)
{
    for (std::byte &byte : bytes) {
        byte = ~byte;
    }
}

} // namespace

void ChannelLane::check() const
{
    if (channel.state() == RDMADEV_CHANNEL_FAILED) {
        throw Symptom(fmt::format("channel {} of the test: {}", number, channel.info().error));
    }
}

ChannelTraffic::ChannelTraffic(const Parts &parts)
    : settings(parts.settings), lanes(parts.busy), role_(parts.role), hub_(parts.hub.hub()),
      pool_(parts.hub.pool()), segments_(settings.segments()),
      outgoing_(size_t{settings.burst} * segments_), incoming_(settings.burst),
      whole_(settings.verify ? std::max(settings.size, 1U) : 0)
{
    for (ChannelLane *lane : lanes) {
        lane->traffic = this;
        rdmadev_channel_set_context(lane->channel, lane);
    }
}

ChannelTraffic::~ChannelTraffic()
{
    const Freed unsent{stock_};
    for (ChannelLane *lane : lanes) {
        const Freed echoes{lane->held};
        rdmadev_channel_set_context(lane->channel, nullptr);
    }
}

std::unique_ptr<ChannelTraffic> ChannelTraffic::make(const Parts &parts)
{
    if (parts.role == Role::kServer && parts.settings.counts_answers()) {
        return std::make_unique<ChannelEcho>(parts);
    }
    if (parts.settings.test.latency) {
        return std::make_unique<ChannelPing>(parts);
    }
    return std::make_unique<ChannelStream>(parts);
}

uint32_t ChannelTraffic::poll()
{
    const std::span events = hub_.poll(events_);
    for (const rdmadev_channel_event &event : events) {
        auto *lane = static_cast<ChannelLane *>(event.context);
        if (unlikely(lane == nullptr)) {
            continue; // It is idle, and checked when it is closed.
        }
        if (unlikely((event.news & RDMADEV_CHANNEL_ENDED) != 0)) {
            lane->check();
            continue;
        }
        lane->full = lane->full && (event.news & RDMADEV_CHANNEL_WRITABLE) == 0;
        lane->traffic->on_news(*lane);
    }
    return static_cast<uint32_t>(events.size());
}

void ChannelTraffic::stock(uint32_t count)
{
    if (!stock_.empty() ||
        rte_pktmbuf_alloc_bulk(pool_, outgoing_.data(), count * segments_) != 0) {
        return;
    }
    stock_ = std::span{outgoing_}.first(count);
    if (segments_ > 1) {
        chain(count);
        return;
    }
    const auto size = static_cast<uint16_t>(settings.size);
    for (rte_mbuf *mbuf : stock_) {
        mbuf->pkt_len = mbuf->data_len = size;
    }
}

/// Links outgoing_ into messages, whose heads it moves to the front.
void ChannelTraffic::chain(uint32_t count)
{
    for (size_t index = 0; index < count; ++index) {
        const std::span links = std::span{outgoing_}.subspan(index * segments_, segments_);
        for (size_t link = 0; link + 1 < links.size(); ++link) {
            links[link]->data_len = kSegmentSize;
            links[link]->next = links[link + 1];
        }
        links.back()->data_len = static_cast<uint16_t>((settings.size - 1) % kSegmentSize + 1);
        links.front()->pkt_len = settings.size;
        links.front()->nb_segs = static_cast<uint16_t>(segments_);
        outgoing_[index] = links.front();
    }
}

uint32_t ChannelTraffic::send_new(ChannelLane &lane, uint64_t most)
{
    const auto count = static_cast<uint32_t>(std::min<uint64_t>(most, settings.burst));
    if (unlikely(count == 0)) {
        return 0;
    }
    stock(count);
    const uint32_t taken = transmit(lane, stock_.first(std::min<size_t>(count, stock_.size())));
    stock_ = stock_.subspan(taken);
    sent_ += taken;
    return taken;
}

uint32_t ChannelTraffic::transmit(ChannelLane &lane, std::span<rte_mbuf *> messages)
{
    if (unlikely(settings.verify)) {
        for (MessageId id = message_id(lane.number, lane.sent); rte_mbuf * message : messages) {
            write_pattern(message, id++);
        }
    }
    const uint16_t taken = lane.channel.tx_burst(messages);
    lane.sent += taken;
    lane.full = taken < messages.size();
    // What was refused comes first in the next call. If the channel is ending, an event says why.
    if (unlikely(lane.full && taken == 0 && rte_errno != ENOSPC && rte_errno != EPIPE)) {
        throw std::runtime_error(
            fmt::format("channel {} refused a message: {}", lane.number, rte_strerror(rte_errno)));
    }
    return taken;
}

std::span<rte_mbuf *> ChannelTraffic::receive(ChannelLane &lane)
{
    const std::span messages = lane.channel.rx_burst(incoming_);
    if (unlikely(settings.verify)) {
        Freed unless_right{messages};
        for (MessageId id = message_id(lane.number, lane.received); rte_mbuf * message : messages) {
            check_message(message, id++);
        }
        unless_right.mbufs = {};
    }
    lane.received += messages.size();
    set_received(received() + messages.size());
    return messages;
}

void ChannelTraffic::write_pattern(rte_mbuf *message, MessageId id)
{
    const std::span bytes = std::span{whole_}.first(settings.size);
    (role_ == Role::kClient ? fill_pattern : spoil_pattern)(bytes, id);
    const std::byte *next = bytes.data();
    for (rte_mbuf *segment = message; segment != nullptr; segment = segment->next) {
        std::memcpy(rte_pktmbuf_mtod(segment, std::byte *), next, segment->data_len);
        next += segment->data_len;
    }
}

void ChannelTraffic::check_message(const rte_mbuf *message, MessageId id)
{
    const std::span bytes = std::span{whole_}.first(settings.size);
    uint32_t length = 0;
    for (const rte_mbuf *segment = message; segment != nullptr; segment = segment->next) {
        if (length + segment->data_len <= bytes.size()) {
            std::memcpy(bytes.data() + length, rte_pktmbuf_mtod(segment, const std::byte *),
                        segment->data_len);
        }
        length += segment->data_len;
    }
    if (role_ == Role::kClient) {
        invert(bytes);
    }
    check_received(bytes, length == settings.size ? message->pkt_len : length, id);
}

} // namespace rdmadev::perf
