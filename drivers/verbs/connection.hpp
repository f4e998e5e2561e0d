// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "dispatcher.hpp"

namespace rdmadev::verbs {

class QueuePair;
class Worker;

/// InfiniBand's reason to reject a client whose path MTU is too large.
inline constexpr uint8_t kMtuTooLarge = 26;

rdmadev_address peer_of(const CmId &id) noexcept;
/// Gives the event @p length bytes, of which those that did not come are 0.
void copy_private_data(const CmMessage &message, uint32_t length, rdmadev_cm_event &event) noexcept;

/// One connection or lookup, through librdmacm. That is never given the QP, so the QP can belong to
/// the driver's own context and outlive the id.
///
///     client  resolving ─▶ routing ─▶ requesting ─┬▶ established ─▶ disconnecting
///     server             answering ─▶ accepting  ─┘
///
/// Every stage can also end in over.
class Connection final : CmListener, soft::Timer {
public:
    /// Without a QP it is a lookup.
    Connection(Worker &worker, QueuePair *qp, const rdmadev_address &peer,
               const core::CmParam &param);

    // If these two throw, the QP and the request are as they were.
    void dial();
    /// Takes the request's id.
    void answer(Request &request);

    void disconnect();
    void on_error();
    [[nodiscard]] bool is_over() const noexcept { return stage_ == Stage::over; }

private:
    enum class Stage : uint8_t {
        resolving,
        routing,
        requesting,
        answering,
        accepting,
        established,
        disconnecting,
        over,
    };

    void on_message(const CmMessage &message) override;
    void on_timer() noexcept override;

    void resolve();
    void find_route();
    void request();
    void accept();
    void on_reply(const CmMessage &message);
    void on_rejection(const CmMessage &message);
    void on_unreachable(const CmMessage &message);
    /// False if the kernel has dropped the connection meanwhile.
    bool bring_up(const CmId &id);
    void open_to_peer();

    void enter(Stage stage) noexcept;
    /// Runs a step that may throw, and ends the connection if it does.
    template <class Step> void attempt(Step step);
    /// A lookup is destroyed by this.
    void end(rdmadev_cm_cause cause, uint16_t reason = 0, const CmMessage *message = nullptr);
    void finish(const rdmadev_cm_event &event);

    [[nodiscard]] rdmadev_cm_event event_of(rdmadev_cm_event_type type) const noexcept;
    [[nodiscard]] rdma_conn_param offer() const noexcept;
    [[nodiscard]] rdmadev_qp_type type() const noexcept;
    [[nodiscard]] bool is_iwarp() const noexcept;

    Worker &worker_;
    QueuePair *qp_;
    rdmadev_address peer_;
    std::vector<uint8_t> private_data_;
    core::CmParam param_;
    uint8_t responder_resources_ = 0;
    uint8_t initiator_depth_ = 0;
    uint32_t peer_qp_num_ = 0;
    /// The kernel can miss a quick answer to ARP, and looks again only when this time is up.
    int resolve_ms_ = 20;
    Stage stage_ = Stage::resolving;
    bool is_server_ = false;
    bool client_has_left_ = false;
    /// On iWARP, destroying the id would wait for it.
    bool reply_is_due_ = false;
    std::unique_ptr<CmId> id_;
};

} // namespace rdmadev::verbs
