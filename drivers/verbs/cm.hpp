// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "connection.hpp"

#include <unordered_map>

namespace rdmadev::verbs {

/// A worker's listeners, connections and lookups, and the events that they have for the
/// application.
class Connections final : public core::ConnectionManager {
public:
    explicit Connections(Worker &worker) noexcept : worker_(worker) {}

    std::unique_ptr<core::Listener> listen(const rdmadev_listen_attr &attr) override;
    void connect(core::Qp &qp, const rdmadev_address &peer, const core::CmParam &param) override;
    void lookup(const rdmadev_address &peer, const core::CmParam &param) override;
    void accept(core::CmRequest &request, core::Qp &qp, const core::CmParam &param) override;
    void establish(core::Qp &qp) override;
    void reject(core::CmRequest &request, core::PrivateData private_data) override;
    void disconnect(core::Qp &qp) override;

    uint32_t poll(std::span<rdmadev_cm_event> events) noexcept;
    [[nodiscard]] bool has_events() const noexcept { return !notices_.empty(); }
    /// Acts on the messages in the worker's mailbox, and returns how many there were.
    uint32_t hear_messages() noexcept;

    /// The application has moved the QP to ERR.
    void on_error(const QueuePair &qp);
    /// Ends its connection, and takes its events away.
    void forget(const QueuePair &qp) noexcept;

    // For a Connection.

    void announce(const rdmadev_cm_event &event);
    /// Destroys it.
    void end_lookup(const Connection &lookup) noexcept { lookups_.erase(&lookup); }

private:
    class Listener;

    struct Notice {
        rdmadev_cm_event event;
        Listener *listener;
    };

    struct Record {
        std::unique_ptr<Connection> connection;
        std::vector<std::list<Notice>::iterator> notices;
    };

    /// Fails if the QP is being connected.
    void check_idle(const core::Qp &qp) const;

    Worker &worker_;
    std::list<Notice> notices_;
    std::unordered_map<const rdmadev_qp *, Record> records_;
    std::unordered_map<const Connection *, std::unique_ptr<Connection>> lookups_;
};

} // namespace rdmadev::verbs
