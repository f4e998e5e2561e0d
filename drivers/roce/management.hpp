// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "cm/transport.hpp"
#include "neighbours.hpp"
#include "switchboard.hpp"

namespace rdmadev::roce {

/// The sending side of QP 1, which carries the connection manager's messages as datagrams.
class Management final : public soft::cm::Transport {
public:
    Management(Environment &environment, Neighbours &neighbours,
               const Switchboard &switchboard) noexcept
        : environment_(environment), neighbours_(neighbours), switchboard_(switchboard)
    {}

    soft::Time now() noexcept override { return environment_.now(); }
    [[nodiscard]] rdmadev_path with_defaults(rdmadev_path path) const noexcept override
    {
        return environment_.config.with_defaults(path);
    }
    std::unique_ptr<soft::cm::NextHop> find_next_hop(const rdmadev_path &path,
                                                     std::function<void()> on_found) override;
    bool send(const rdmadev_path &path, const soft::cm::Message &message) noexcept override;

private:
    Environment &environment_;
    Neighbours &neighbours_;
    const Switchboard &switchboard_;
    Psn psn_;
};

} // namespace rdmadev::roce
