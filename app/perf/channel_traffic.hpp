// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "hub.hpp"
#include "statistics.hpp"
#include "traffic.hpp"

#include <rte_mbuf.h>

#include <array>
#include <memory>
#include <span>
#include <vector>

namespace rdmadev::perf {

class ChannelTraffic;

/// One channel of a case, and the context of its events.
struct ChannelLane {
    /// Throws why the channel has failed, if it has.
    void check() const;

    Channel channel;
    uint32_t number = 0;
    /// Whose it is. One hub may serve both ends.
    ChannelTraffic *traffic = nullptr;
    /// Of the test's messages. It sends up to the limit.
    uint64_t sent = 0;
    uint64_t limit = 0;
    uint64_t received = 0;
    /// Whether it is in line to send, and whether it waits to be WRITABLE.
    bool in_line = false;
    bool full = false;
    /// Echoes that found no room.
    std::vector<rte_mbuf *> held;
};

/// Frees mbufs in bulk at the end of a scope.
struct Freed {
    explicit Freed(std::span<rte_mbuf *> doomed) : mbufs(doomed) {}
    Freed(const Freed &) = delete;
    Freed &operator=(const Freed &) = delete;
    ~Freed() { rdmadev_mbufs_free(mbufs.data(), static_cast<uint32_t>(mbufs.size())); }

    std::span<rte_mbuf *> mbufs;
};

/// An lcore's traffic in a channel test. It does as a pipeline would: it allocates mbufs in bulk,
/// sets their lengths and sends them, and frees in bulk what it receives. Without verify nothing
/// here touches a message's bytes.
class ChannelTraffic : public Traffic {
public:
    struct Parts {
        const Case &settings;
        Role role;
        PooledHub &hub;
        /// At least one.
        const std::vector<ChannelLane *> &busy;
        /// Where the client of a latency test puts its times.
        RoundTrips &round_trips;
    };

    static std::unique_ptr<ChannelTraffic> make(const Parts &parts);
    ~ChannelTraffic() override;

    [[nodiscard]] uint64_t sent() const override { return sent_; }

protected:
    explicit ChannelTraffic(const Parts &parts);

    /// Polls the hub, and has its news acted on.
    uint32_t poll();
    /// Has what was sent leave now, and keeps any news for poll().
    void push() { hub_.poll(); }

    /// Has new messages ready, up to a burst, unless some are left or the pool is short.
    void stock(uint32_t count);
    /// Sends up to @p most new messages. Returns how many the channel took.
    uint32_t send_new(ChannelLane &lane, uint64_t most);
    uint32_t transmit(ChannelLane &lane, std::span<rte_mbuf *> messages);
    /// Up to a burst, which is the caller's, and whose array lasts until the next call.
    std::span<rte_mbuf *> receive(ChannelLane &lane);

    Case settings;
    std::vector<ChannelLane *> lanes;

private:
    /// The lane may be READABLE, and has room unless it is full.
    virtual void on_news(ChannelLane &lane) = 0;

    void chain(uint32_t count);
    void write_pattern(rte_mbuf *message, uint64_t id);
    void check_message(const rte_mbuf *message, uint64_t id);

    Role role_;
    Hub &hub_;
    rte_mempool *pool_;
    uint32_t segments_;
    uint64_t sent_ = 0;
    std::array<rdmadev_channel_event, 32> events_{};
    std::vector<rte_mbuf *> outgoing_;
    std::vector<rte_mbuf *> incoming_;
    /// The part of outgoing_ that no channel has taken yet.
    std::span<rte_mbuf *> stock_;
    /// With verify, a message in one piece.
    std::vector<std::byte> whole_;
};

} // namespace rdmadev::perf
