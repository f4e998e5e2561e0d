// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "requester.hpp"
#include "responder.hpp"

namespace rdmadev::roce {

class Worker;

/// A reliable connection: a requester and a responder on one path.
class RcQp final : public soft::QueuePair, NeighbourUser {
public:
    RcQp(Worker &worker, const rdmadev_qp_init_attr &attr);
    ~RcQp() override;

    /// Whether it is in a state to receive, and from whom.
    [[nodiscard]] bool connected() const noexcept { return path_.peer != 0; }
    [[nodiscard]] rte_be32_t peer() const noexcept { return path_.peer; }

    /// Takes the run that starts @p packets, and returns the first packet after it.
    const rdmadev_roce_packet *receive(Packets packets, bool is_response) noexcept
    {
        return is_response ? requester_.receive(packets) : responder_.receive(packets);
    }

    /// Joins the list of QPs that have something to say once the burst has been read.
    void join_if_owing(soft::List<RcQp> &list) noexcept
    {
        if (responder_.owes_anything()) {
            list.push_back(owing_hook_);
        }
    }

    /// An ACK leaves at once, so that it never waits behind other QPs' data. Responses take turns.
    void answer_burst() noexcept;

private:
    soft::Turn take_turn() noexcept override;
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void disconnect() noexcept override;
    void on_mac(const rte_ether_addr &mac) noexcept override;

    void set_path(const rdmadev_qp_attr &attr);

    Worker &worker_;
    Path path_;
    Requester requester_;
    Responder responder_;
    bool requester_first_ = false;
    soft::ListHook<RcQp> owing_hook_{this};
};

} // namespace rdmadev::roce
