// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "../timer.hpp"
#include "message.hpp"
#include "random.hpp"

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

namespace rdmadev::soft::cm {

/// A number that a peer chose: a connection's or a QP's.
struct PeerNumber {
    core::IpAddress peer;
    uint32_t number;

    auto operator<=>(const PeerNumber &) const = default;
};

/// A REQ or a lookup that the application is to answer.
struct Request : core::CmRequest {
    rdmadev_path origin; ///< With the MAC address that it came from.
    Message message;

    [[nodiscard]] PeerNumber id() const noexcept
    {
        return {core::IpAddress{origin.gid}, message.get(kLocalId)};
    }
};

/// What the workers of a device must know of each other's connections. It has a lock of its own.
///
/// A client's request is followed from its arrival until the connection is established, and again
/// for a while after it was refused or has ended (timewait), so that no copy of it is taken for
/// new.
class Directory {
public:
    /// What is known of a request.
    struct History {
        enum class Stage : uint8_t { unknown, unanswered, accepted, over };
        Stage stage = Stage::unknown;

        std::optional<Message> answer; ///< To be repeated, if it is over.
    };

    /// Connections are numbered from 1. On the wire this disguises them, so that a restarted device
    /// does not use the same ones again. It never gives 0, and is its own inverse.
    [[nodiscard]] uint32_t disguise(uint32_t number) const noexcept { return number ^ salt_; }
    /// A connection's number has its worker's index above this many bits, the top one of which is
    /// 0.
    static constexpr unsigned kWorkerShift = 24;

    /// Gives the port, which is a free one if @p port is 0. @p claim has the last word on whether
    /// one is free.
    uint16_t add_listener(rdmadev_qp_type type, uint16_t port, uint32_t worker,
                          const std::function<bool(ServiceId)> &claim);
    void remove_listener(ServiceId service) noexcept;
    [[nodiscard]] std::optional<uint32_t> find_listener(ServiceId service) noexcept;

    /// @p qp_num is that of a REQ's sender.
    History recall(const PeerNumber &id, std::optional<uint32_t> qp_num, Time now) noexcept;

    /// Keeps a request until it is answered. Null if it has one with that id, or too many.
    Request *add_request(const Request &request);
    /// The client has given up. Gives the connection if it had been accepted, and otherwise 0.
    uint32_t withdraw(const PeerNumber &id, Time now) noexcept;
    [[nodiscard]] bool is_withdrawn(const Request &request) noexcept;
    /// Frees the request. False if it had been withdrawn.
    bool accept(const PeerNumber &id, uint32_t connection) noexcept;
    /// From now on, copies of the request are known by their QP number.
    void establish(const PeerNumber &id, uint32_t qp_num) noexcept;
    /// These start the timewait of a request, which is freed if it was kept, and of a connection.
    /// If the peer has used the id again meanwhile, that later request is left alone.
    void finish(const Request &request, const Message *answer, Time now) noexcept;
    void finish(const PeerNumber &id, uint32_t connection, const Message *answer,
                Time now) noexcept;

    /// Notes whose peer a remote QP is. Gives the connection that it was before, or 0.
    uint32_t bind(const PeerNumber &qp, uint32_t remote_id, uint32_t connection) noexcept;
    /// Does nothing if it is another's by now.
    void unbind(const PeerNumber &qp, uint32_t connection) noexcept;
    /// Takes a remote QP from its connection, and gives that, or 0.
    uint32_t evict(const PeerNumber &qp) noexcept;

private:
    struct Attempt {
        std::unique_ptr<Request> request;
        std::unique_ptr<Message> answer;
        Time forget_at = kNever;
        uint32_t connection = 0;
        bool withdrawn = false;
    };

    struct Binding {
        uint32_t remote_id;
        uint32_t connection;
    };

    void start_timewait(const PeerNumber &id, const Message *answer, Time now) noexcept;
    void forget_old(Time now) noexcept;

    const uint32_t salt_ = core::unpredictable() | 1U << (kWorkerShift - 1);
    std::mutex mutex_;
    std::map<ServiceId, uint32_t> listeners_;
    std::map<PeerNumber, Attempt> attempts_;
    std::deque<std::map<PeerNumber, Attempt>::iterator> timewait_; ///< The oldest first.
    std::map<PeerNumber, Binding> remote_qps_;
};

} // namespace rdmadev::soft::cm
