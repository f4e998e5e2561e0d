// SPDX-License-Identifier: BSD-3-Clause
#include "connected_qp.hpp"

#include "qp_state.hpp"
#include "roce_worker.hpp"

namespace rdmadev::roce {
namespace {

using Ending = soft::Turn::Ending;

/// What a peer like itself asks for by default.
uint32_t expected_fetches(const rdmadev_qp_init_attr &attr) noexcept
{
    return attr.type == RDMADEV_QPT_RC
               ? std::min(core::kDefaultRdAtomic, core::useful_rd_atomic(attr.cap.max_send_wr))
               : 1;
}

} // namespace

size_t ConnectedQp::room_for(const rdmadev_qp_init_attr &attr) noexcept
{
    return QueuePair::room_for(attr) + Responder::room_for(expected_fetches(attr));
}

ConnectedQp::ConnectedQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena)
    : Qp(worker, attr, arena), Path(worker.environment()),
      responder_(*this, *this, expected_fetches(attr), arena),
      requester_(*this, *this, environment.config.window)
{
    worker.on_engine([this] { set_num(roce_worker().qps().insert(*this)); });
}

ConnectedQp::~ConnectedQp()
{
    shut_down([this] { roce_worker().qps().erase(num()); });
}

Worker &ConnectedQp::roce_worker() const noexcept
{
    return static_cast<Worker &>(worker());
}

void ConnectedQp::configure(const rdmadev_qp_attr &attr, uint32_t mask)
{
    if ((mask & RDMADEV_QP_MAX_DEST_RD_ATOMIC) != 0) {
        responder_.reserve(attr.max_dest_rd_atomic);
    }
    if ((mask & RDMADEV_QP_PATH) != 0) {
        open(roce_worker().neighbours(), attr.path, {type(), num(), attr.dest_qp_num});
        mtu = Mtu{attr.path_mtu};
        set_receiving(true);
    }
    requester_.configure(attr, mask);
    responder_.configure(attr, mask);
}

void ConnectedQp::on_wait_over() noexcept
{
    if (outbox != nullptr) {
        requester_.on_resolved();
    }
    schedule();
}

void ConnectedQp::disconnect() noexcept
{
    requester_.disconnect();
    responder_.disconnect();
    owing_hook_.unlink();
    close();
    set_receiving(false);
}

void ConnectedQp::answer() noexcept
{
    responder_.release_ack();
    if (responder_.owes_anything() && !responder_.owes_responses()) {
        responder_.transmit(1);
    }
    if (responder_.owes_anything()) {
        if (outbox == nullptr) {
            doubt(); // The peer is there, whatever became of the last request.
        }
        schedule();
    }
}

soft::Turn ConnectedQp::take_turn() noexcept
{
    environment.flush_if_bulky();
    if (!responder_.owes_anything()) [[likely]] {
        return requester_.transmit(kQuantum);
    }
    // The two halves share the quantum, and take turns to have the first call on it.

    uint32_t sent = requester_first_ ? 0 : responder_.transmit(kQuantum);
    const soft::Turn requests = state() != RDMADEV_QPS_ERR ? requester_.transmit(kQuantum - sent)
                                                           : soft::Turn{Ending::waiting, 0};
    sent += requests.sent;
    if (requester_first_ && responder_.owes_anything() && sent < kQuantum) {
        sent += responder_.transmit(kQuantum - sent);
    }
    requester_first_ = requester_first_ != (sent != 0);
    return {responder_.owes_anything() && outbox != nullptr ? Ending::no_room : requests.ending,
            sent};
}

} // namespace rdmadev::roce
