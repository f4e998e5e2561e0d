// SPDX-License-Identifier: BSD-3-Clause
#include "channel_end.hpp"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <array>
#include <cstring>

namespace rdmadev::perf {

ChannelEnd::ChannelEnd(Station &station, Crew &crew, const Case &c, Role role)
    : End(station, crew, c, role), lanes_(c.qps), callers_(shares())
{
    for (unsigned share = 0; share < shares(); ++share) {
        hubs_.push_back(station.hub(share, c));
        if (role == Role::kServer) {
            ports_.push_back(hubs_.back()->hub().listen(0));
        }
    }
    for (uint32_t number = 0; ChannelLane & lane : lanes_) {
        lane.number = number++;
    }
}

void ChannelEnd::meet(const rdmadev_address &peer, const message::Directions &directions)
{
    if (role() == Role::kClient && directions.hub_ports.empty()) {
        throw message::Invalid("no port to connect channels to");
    }
    for (const uint16_t port : directions.hub_ports) {
        const rdmadev_address address{peer.gid, port};
        std::array<char, RDMADEV_ADDRESS_STRLEN> text{};
        addresses_.emplace_back(rdmadev_address_format(&address, text.data()));
    }
}

bool ChannelEnd::connect_more(uint64_t token)
{
    if (role() == Role::kClient) {
        call(token);
    } else {
        answer(token);
    }
    return established_ == lanes_.size();
}

void ChannelEnd::call(uint64_t token)
{
    while (established_ < begun_ && greet(lanes_[established_], token)) {
        ++established_;
    }
    for (; begun_ < lanes_.size() && begun_ - established_ < kAttempts; ++begun_) {
        lanes_[begun_].channel =
            Channel(hubs_[share_of(begun_)]->hub(), addresses_[begun_ % addresses_.size()].c_str());
    }
}

bool ChannelEnd::greet(ChannelLane &lane, uint64_t token)
{
    lane.check();
    if (lane.channel.state() != RDMADEV_CHANNEL_OPEN) {
        return false;
    }
    rte_mbuf *mbuf = rte_pktmbuf_alloc(hubs_[share_of(lane.number)]->pool());
    if (mbuf == nullptr) {
        return false;
    }
    const std::vector<std::byte> bytes = message::encode(message::Lane{token, lane.number, 0});
    std::memcpy(rte_pktmbuf_append(mbuf, static_cast<uint16_t>(bytes.size())), bytes.data(),
                bytes.size());
    const bool taken = lane.channel.tx_burst({&mbuf, 1}) == 1;
    if (!taken) {
        rte_pktmbuf_free(mbuf);
        if (rte_errno != ENOSPC) {
            throw Error(rte_errno);
        }
    }
    return taken;
}

void ChannelEnd::answer(uint64_t token)
{
    for (unsigned share = 0; share < hubs_.size(); ++share) {
        std::vector<Channel> waiting = std::exchange(callers_[share], {});
        while (Channel caller = hubs_[share]->hub().accept()) {
            waiting.push_back(std::move(caller));
        }
        for (Channel &caller : waiting) {
            if (!identify(caller, share, token)) {
                callers_[share].push_back(std::move(caller));
            }
        }
    }
}

bool ChannelEnd::identify(Channel &caller, unsigned share, uint64_t token)
{
    rte_mbuf *mbuf = nullptr;
    const Freed greeting{caller.rx_burst({&mbuf, 1})};
    if (greeting.mbufs.empty()) {
        return false;
    }
    try {
        const auto lane = message::expect<message::Lane>(
            message::decode({rte_pktmbuf_mtod(mbuf, const std::byte *), mbuf->data_len}));
        if (lane.token == token && lane.index < lanes_.size() && share_of(lane.index) == share &&
            lanes_[lane.index].channel.get() == nullptr) {
            lanes_[lane.index].channel = std::move(caller);
            ++established_;
        }
    } catch (const message::Invalid &) { // NOLINT(bugprone-empty-catch): a stranger ends no run.
    }
    return true;
}

std::unique_ptr<Traffic> ChannelEnd::make_traffic(unsigned share)
{
    std::vector<ChannelLane *> busy;
    for (uint32_t lane = share; lane < settings().busy_qps; lane += settings().lcores(role())) {
        busy.push_back(&lanes_[lane]);
    }
    return ChannelTraffic::make({settings(), role(), *hubs_[share], busy, round_trips()});
}

uint32_t ChannelEnd::poll(unsigned share)
{
    if (share >= hubs_.size()) {
        return rdmadev_worker_poll(station().worker(share));
    }
    hubs_[share]->hub().poll();
    return 0;
}

bool ChannelEnd::close_more()
{
    for (; closing_ < lanes_.size() && closing_ - closed_ < kAttempts; ++closing_) {
        lanes_[closing_].channel.close();
    }
    for (; closed_ < closing_; ++closed_) {
        lanes_[closed_].check();
        if (lanes_[closed_].channel.state() != RDMADEV_CHANNEL_CLOSED) {
            break;
        }
    }
    return closed_ == lanes_.size();
}

void ChannelEnd::take_back(Ending &ending)
{
    end_traffic();
    for (const ChannelLane &lane : lanes_) {
        if (lane.channel.get() != nullptr) {
            const rdmadev_channel_info info = lane.channel.info();
            ending.flushed_requests += info.tx_accepted - info.tx_delivered;
        }
    }
    lanes_.clear();
    callers_.clear();
    for (const std::shared_ptr<PooledHub> &hub : std::exchange(hubs_, {})) {
        // If both ends have the hub, the second to leave closes it.
        if (hub.use_count() == 1 && !hub->close()) {
            ending.buffers_returned = false;
        }
    }
}

} // namespace rdmadev::perf
