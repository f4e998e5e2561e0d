// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "cm/transport.hpp"
#include "socket.hpp"

#include <deque>
#include <map>

namespace rdmadev::shm {

class Worker;

/// Carries the connection manager's messages. Since any number of devices may have one address,
/// the MAC address of a path names the socket that it leads to: a port's, or a worker's.
class Management final : public soft::cm::Transport {
public:
    explicit Management(Worker &worker) noexcept : worker_(worker) {}
    Management(const Management &) = delete;
    Management &operator=(const Management &) = delete;
    ~Management() = default;

    static rdmadev_path origin_of(const note::Management &note) noexcept;

    soft::Time now() noexcept override;
    [[nodiscard]] rdmadev_path with_defaults(rdmadev_path path) const noexcept override
    {
        return path;
    }
    std::unique_ptr<soft::cm::NextHop> find_next_hop(const rdmadev_path &path,
                                                     std::function<void()> on_found) override;
    bool send(const rdmadev_path &path, const soft::cm::Message &message) noexcept override;
    std::unique_ptr<soft::cm::PortClaim> claim(soft::cm::ServiceId service) override;
    void aim_at_port(rdmadev_path &path, soft::cm::ServiceId service) const noexcept override;
    void aim_at_sender(rdmadev_path &path, const rdmadev_path &origin) const noexcept override;

    /// The refusals that a host would have sent for ports where nobody listens.
    std::deque<note::Management> bounced;

private:
    class Hop;

    /// False if nobody is there.
    bool send_to_port(const std::string &name, const Note &note);

    Worker &worker_;
    uint32_t exchanges_ = 0;
    /// A worker may have taken a request and then stopped listening, and must still get its
    /// repeats.
    std::map<std::string, Socket> last_calls_;
};

} // namespace rdmadev::shm
