// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

#include <chrono>

// The connection manager's part of the driver interface.
namespace rdmadev::core {

using PrivateData = std::span<const uint8_t>;

/// librdmacm lets a server give only the application's reason to reject, or this one. So one that
/// has another gives this, with the real one as the first byte of its private data.
inline constexpr uint16_t kReasonInPrivateData = 35;

/// An rdmadev_cm_param that has been checked, with its defaults filled in.
struct CmParam {
    PrivateData private_data;
    std::chrono::milliseconds timeout;
    rdmadev_conn_param conn;
    bool conn_given;
    uint32_t max_rd_atomic;
    uint32_t mtu;
    uint8_t traffic_class;
    uint8_t priority;
    void *context;
    const rdmadev_cm_terms *terms;
};

class Listener : public rdmadev_listener, public Object {
public:
    explicit Listener(Worker &worker) : worker_(worker) {}

    [[nodiscard]] virtual uint16_t port() const noexcept = 0;

private:
    Use<Worker, User::listener> worker_;
};

/// A client's wish to connect. It belongs to no worker, and the device owns it until it is
/// answered.
struct CmRequest : rdmadev_request {
    const Device *device;
    rdmadev_qp_type type;
};

/// One worker's. A QP that is passed in is that worker's, of the right type and in a fit state.
class ConnectionManager {
public:
    /// The type and the backlog in @p attr are not 0.
    virtual std::unique_ptr<Listener> listen(const rdmadev_listen_attr &attr) = 0;
    virtual void connect(Qp &qp, const rdmadev_address &peer, const CmParam &param) = 0;
    virtual void lookup(const rdmadev_address &peer, const CmParam &param) = 0;
    virtual void accept(CmRequest &request, Qp &qp, const CmParam &param) = 0;
    virtual void establish(Qp &qp) = 0;
    virtual void reject(CmRequest &request, PrivateData private_data) = 0;
    virtual void disconnect(Qp &qp) = 0;

protected:
    ~ConnectionManager() = default;
};

} // namespace rdmadev::core
