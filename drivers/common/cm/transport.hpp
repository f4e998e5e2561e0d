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

protected:
    ~Transport() = default;
};

} // namespace rdmadev::soft::cm
