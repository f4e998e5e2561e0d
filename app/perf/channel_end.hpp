// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "channel_traffic.hpp"
#include "end.hpp"

namespace rdmadev::perf {

/// An end whose lanes are channels, with a hub on each lcore. A channel's first message says which
/// lane it is.
class ChannelEnd final : public End {
public:
    ChannelEnd(Station &station, Crew &crew, const Case &c, Role role);
    ~ChannelEnd() override { end_traffic(); }

    [[nodiscard]] message::Directions directions() const override { return {.hub_ports = ports_}; }
    void meet(const rdmadev_address &peer, const message::Directions &directions) override;
    bool connect_more(uint64_t token) override;
    bool close_more() override;

private:
    std::unique_ptr<Traffic> make_traffic(unsigned share) override;
    uint32_t poll(unsigned share) override;
    void take_back(Ending &ending) override;

    void call(uint64_t token);
    bool greet(ChannelLane &lane, uint64_t token);
    void answer(uint64_t token);
    /// Whether the caller has been given its lane or turned away.
    bool identify(Channel &caller, unsigned share, uint64_t token);

    std::vector<std::shared_ptr<PooledHub>> hubs_;
    /// Where its own listen, and where the peer's do.
    std::vector<uint16_t> ports_;
    std::vector<std::string> addresses_;
    std::vector<ChannelLane> lanes_;
    /// By share: accepted, and not yet known.
    std::vector<std::vector<Channel>> callers_;
    /// How many lanes have got so far.
    uint32_t begun_ = 0;
    uint32_t established_ = 0;
    uint32_t closing_ = 0;
    uint32_t closed_ = 0;
};

} // namespace rdmadev::perf
