// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "neighbours.hpp"

namespace rdmadev::roce {

/// How many packets a QP may send before the next QP has its turn.
inline constexpr uint32_t kQuantum = 32;

/// The way to a peer: that of a QP, which its requester and responder share, or of an address
/// handle.
class Path : public NeighbourUser {
public:
    explicit Path(Environment &engine) noexcept : environment(engine) {}

    /// Fails, and changes nothing, if the peer cannot be reached.
    void open(Neighbours &neighbours, const rdmadev_path &path, HeaderTemplate::Ends ends)
    {
        const Config &config = environment.config;
        const auto mac = follow(neighbours, config.route(path), ends.type == RDMADEV_QPT_RC);
        rdmadev_path whole = config.with_defaults(path);
        if (config.controls_congestion && ends.type != RDMADEV_QPT_UD &&
            (whole.traffic_class & kEcnMask) == 0) {
            whole.traffic_class |= kEcnCapable;
        }
        headers = HeaderTemplate{config.self, whole, ends};
        outbox = nullptr;
        if (mac) {
            headers.set_destination(*mac);
            outbox = &environment.outbox_for(IpAddress{path.gid});
        }
    }

    void close() noexcept
    {
        leave();
        outbox = nullptr;
    }

    /// An unresolved path has no room.
    [[nodiscard]] uint32_t reserve(uint32_t wanted) const noexcept
    {
        return outbox != nullptr ? outbox->reserve(wanted) : 0;
    }

    /// @p room must have been reserved.
    [[nodiscard, gnu::always_inline]] Outbox::Batch open_batch(uint32_t room) const noexcept
    {
        return outbox->open(room, headers);
    }

    Environment &environment;
    /// Null until the next hop's MAC address is known.
    Outbox *outbox = nullptr;
    Mtu mtu;
    HeaderTemplate headers;

protected:
    ~Path() = default;

    /// The wait for the first address is over, with it or without.
    virtual void on_wait_over() noexcept {}

private:
    void on_neighbour(std::optional<rte_ether_addr> mac) noexcept final
    {
        const bool waited = outbox == nullptr;
        if (mac) {
            headers.set_destination(*mac);
            outbox = &environment.to_port;
        }
        if (waited) {
            on_wait_over();
        }
    }
};

} // namespace rdmadev::roce
