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
      responder_(*this, *this, expected_fetches(attr), arena), requester_(*this, *this)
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
    throttle_.reset();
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

bool ConnectedQp::receive_signal(const Packet &packet) noexcept
{
    switch (packet.signal()) {
    case Signal::congestion:
        return slow_down();
    case Signal::report:
        return requester_.on_report(packet);
    case Signal::probe:
        return responder_.on_probe(packet);
    case Signal::repair:
        return responder_.on_repair(packet);
    }
    return false;
}

bool ConnectedQp::slow_down() noexcept
{
    if (!throttle_ && environment.config.controls_congestion) {
        throttle_ = environment.throttles.lend(*this, environment.timers, environment.now());
    }
    if (throttle_) {
        throttle_->on_notice(environment.now(), mtu.bytes());
        environment.counters.rp_cnp_handled.add();
    }
    return throttle_ != nullptr;
}

void ConnectedQp::on_congestion_mark(const Packet &packet) noexcept
{
    environment.counters.np_ecn_marked_roce_packets.add();
    constexpr uint32_t kLowBits = INT32_MAX;
    const auto now = static_cast<uint32_t>(environment.recent().count());
    // Slowing the peer down would not make its ACKs fewer.
    if (packet.opcode() == Opcode::acknowledge || !environment.config.controls_congestion ||
        soft::Time{(now - last_notice_) & kLowBits} < kNoticeInterval || reserve(1) == 0) {
        return;
    }
    Outbox::Batch batch = open_batch(1);
    std::fill_n(batch.start(), kNoticeSize, std::byte{});
    batch.describe(Signal::congestion, Psn{}, kNoticeSize);
    batch.finish();
    last_notice_ = now & kLowBits;
    environment.counters.np_cnp_sent.add();
    counters().tx_packets.add();
}

soft::Turn ConnectedQp::take_turn() noexcept
{
    environment.flush_if_bulky();
    if (throttle_) [[unlikely]] {
        return take_throttled_turn();
    }
    return responder_.owes_anything() ? share_turn(kQuantum) : requester_.transmit(kQuantum);
}

soft::Turn ConnectedQp::take_throttled_turn() noexcept
{
    const uint32_t quantum = throttle_->allowance(environment.now(), mtu.bytes(), kQuantum);
    if (throttle_->has_recovered() || outbox == nullptr) {
        throttle_.reset();
        return {Ending::again, 0};
    }
    if (quantum == 0) {
        return {Ending::waiting, 0};
    }
    Outbox &way_out = *outbox;
    const uint64_t before = way_out.bytes_built();
    const soft::Turn turn = share_turn(quantum);
    if (throttle_) { // The QP may have failed.
        throttle_->charge(way_out.bytes_built() - before);
    }
    return turn;
}

/// The two halves take turns to have the first call on the quantum.
soft::Turn ConnectedQp::share_turn(uint32_t quantum) noexcept
{
    uint32_t sent =
        requester_first_ || !responder_.owes_anything() ? 0 : responder_.transmit(quantum);
    const soft::Turn requests = state() != RDMADEV_QPS_ERR ? requester_.transmit(quantum - sent)
                                                           : soft::Turn{Ending::waiting, 0};
    sent += requests.sent;
    if (requester_first_ && responder_.owes_anything() && sent < quantum) {
        sent += responder_.transmit(quantum - sent);
    }
    requester_first_ = requester_first_ != (sent != 0);
    return {responder_.owes_anything() && outbox != nullptr ? Ending::no_room : requests.ending,
            sent};
}

} // namespace rdmadev::roce
