// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "../timer.hpp"
#include "message.hpp"

#include <functional>
#include <memory>

namespace rdmadev::soft::cm {

/// The search for a path's next hop, which goes on for as long as this lives.
class NextHop {
public:
    NextHop() = default;
    NextHop(const NextHop &) = delete;
    NextHop &operator=(const NextHop &) = delete;
    virtual ~NextHop() = default;

    /// Sets the path's MAC address, if it is known.
    virtual void fill_in(rdmadev_path &path) const noexcept = 0;
    /// A message has gone unanswered.
    virtual void doubt() noexcept = 0;
};

/// Keeps a port from the other devices that have the same address, for as long as it lives.
class PortClaim {
public:
    PortClaim() = default;
    PortClaim(const PortClaim &) = delete;
    PortClaim &operator=(const PortClaim &) = delete;
    virtual ~PortClaim() = default;
};

/// What the connection manager needs of a driver. It is used on the engine's side.
class Transport {
public:
    virtual Time now() noexcept = 0;
    /// With the device's traffic class and priority, where it names none.
    [[nodiscard]] virtual rdmadev_path with_defaults(rdmadev_path path) const noexcept = 0;
    /// Throws if the path cannot be reached.
    virtual std::unique_ptr<NextHop> find_next_hop(const rdmadev_path &path,
                                                   std::function<void()> on_found) = 0;
    /// To the path's MAC address. False if there is no room just now.
    virtual bool send(const rdmadev_path &path, const Message &message) noexcept = 0;

    // For a transport on which devices share an address, as the processes of one host do.

    /// Null if another has the port.
    virtual std::unique_ptr<PortClaim> claim(ServiceId /*service*/)
    {
        return std::make_unique<PortClaim>();
    }
    /// Has a path lead to whoever listens on a port, and later to whoever has replied.
    virtual void aim_at_port(rdmadev_path & /*path*/, ServiceId /*service*/) const noexcept {}
    virtual void aim_at_sender(rdmadev_path & /*path*/,
                               const rdmadev_path & /*origin*/) const noexcept
    {}

protected:
    ~Transport() = default;
};

} // namespace rdmadev::soft::cm
