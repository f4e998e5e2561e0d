// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "requester.hpp"
#include "responder.hpp"
#include "roce_qp.hpp"

namespace rdmadev::roce {

class Worker;

/// An RC or UC QP: a requester and a responder on one path. UC is RC without its answers.
class ConnectedQp final : public Qp, Path {
public:
    static size_t room_for(const rdmadev_qp_init_attr &attr) noexcept;

    ConnectedQp(Worker &worker, const rdmadev_qp_init_attr &attr)
        : ConnectedQp(worker, attr, soft::Arena::behind(this))
    {}
    ~ConnectedQp() override;

    [[nodiscard]] bool is_peer_of(const Packet &packet) const noexcept
    {
        return headers.leads_to_sender(packet);
    }

    /// Takes the run that starts @p packets, and returns the first packet after it.
    const rdmadev_roce_packet *receive(Packets packets, bool is_response) noexcept
    {
        return is_response ? requester_.receive(packets) : responder_.receive(packets);
    }

    /// False if it is not one that this QP takes.
    bool receive_signal(const Packet &packet) noexcept;
    /// DCQCN's notification point, for a packet that it has taken.
    void on_congestion_mark(const Packet &packet) noexcept;

    /// Joins the QPs that have something to say once the burst has been read, or later.
    void join_if_owing(plumbing::List<ConnectedQp> &now,
                       plumbing::List<ConnectedQp> &later) noexcept
    {
        if (responder_.owes_anything()) {
            owing_hook_.unlink();
            now.push_back(owing_hook_);
        } else if (responder_.holds_ack()) {
            later.push_back(owing_hook_);
        }
    }

    /// An ACK, a lazy one too, leaves at once, so that it never waits behind other QPs' data.
    /// Responses take turns.
    void answer() noexcept;

private:
    ConnectedQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena);

    soft::Turn take_turn() noexcept override;
    soft::Turn take_throttled_turn() noexcept;
    soft::Turn share_turn(uint32_t quantum) noexcept;
    bool slow_down() noexcept;
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void disconnect() noexcept override;
    void examine_transport(core::Diagnosis &diagnosis) override;
    void on_wait_over() noexcept override;

    [[nodiscard]] Worker &roce_worker() const noexcept;

    uint32_t last_notice_ : 31 = 0; ///< The low bits of when it sent one.
    bool requester_first_ : 1 = false;
    plumbing::ListHook<ConnectedQp> owing_hook_{this};
    Responder responder_;
    [[no_unique_address]] Requester requester_;
    Loan<Throttle> throttle_;
};

} // namespace rdmadev::roce
