// SPDX-License-Identifier: BSD-3-Clause
#include "control.hpp"

#include "lanes.hpp"

#include <algorithm>

namespace rdmadev::perf {
namespace {

constexpr double kProbeSeconds = 0.1;

} // namespace

message::Any private_message(const rdmadev_cm_event &event)
{
    return message::decode(
        std::as_bytes(std::span{event.private_data}.first(event.private_data_len)));
}

Control::Control(const Station &station)
    : mr_(station.pd(), std::as_writable_bytes(std::span{slots_}), RDMADEV_ACCESS_LOCAL_WRITE),
      cq_(station.worker(0), 2 * kDepth),
      qp_(station.worker(0), {.pd = station.pd(),
                              .send_cq = cq_,
                              .recv_cq = cq_,
                              .cap = {.max_send_wr = kDepth, .max_recv_wr = kDepth},
                              .signal_all = true,
                              .context = &tag_})
{}

void Control::join(const message::Hello &hello, auto call)
{
    const PrivateData data(hello);
    rdmadev_conn_param conn = rdmadev_conn_param_default();
    conn.timeout = hello.timeout;
    outcome_.reset();
    // The smallest path MTU holds the usual messages, and crosses any link.
    call(rdmadev_cm_param{.private_data = data.data(),
                          .private_data_len = data.size(),
                          .conn = &conn,
                          .mtu = kMinMtu});
    for (uint32_t slot = 0; slot < kDepth && !receiving_; ++slot) {
        post_receive(slot);
    }
    receiving_ = true;
}

void Control::connect(const rdmadev_address &peer, const message::Hello &hello)
{
    // Over iWARP, an attempt that was refused has used up the QP.
    if (qp_.query().state == RDMADEV_QPS_ERR) {
        qp_.modify({.state = RDMADEV_QPS_RESET}, RDMADEV_QP_STATE);
        receiving_ = false;
    }
    join(hello, [&](const rdmadev_cm_param &param) { qp_.connect(peer, param); });
}

void Control::accept(rdmadev_request *request, const message::Hello &hello)
{
    join(hello, [&](const rdmadev_cm_param &param) { qp_.accept(request, param); });
}

void Control::on_event(const rdmadev_cm_event &event, uint32_t /*lane*/)
{
    if (event.type != RDMADEV_CM_DISCONNECTED) {
        outcome_ = event;
        open_ = event.type == RDMADEV_CM_ESTABLISHED;
        return;
    }
    open_ = false;
    poll(); // Its last words explain more.
    if (!letting_go_) {
        throw std::runtime_error("the peer left: " + describe(event));
    }
}

void Control::send(const message::Any &message)
{
    const std::vector<std::byte> bytes = message::encode(message);
    Slot &slot = slots_[kDepth + posted_ % kDepth];
    std::ranges::copy(bytes, slot.begin());
    const rdmadev_sge sge = mr_.sge(std::span{slot}.first(bytes.size()));
    post({.opcode = RDMADEV_WR_SEND, .num_sge = 1, .sg_list = &sge});
}

void Control::probe()
{
    post({.opcode = RDMADEV_WR_RDMA_WRITE});
}

void Control::post(rdmadev_send_wr request)
{
    if (qp_.post({&request, 1}) != 1) {
        fail_post();
    }
    ++posted_;
    ++in_flight_;
    silence_.end();
}

void Control::post_receive(uint64_t slot)
{
    const rdmadev_sge sge = mr_.sge(slots_[slot]);
    const rdmadev_recv_wr request{.wr_id = slot, .num_sge = 1, .sg_list = &sge};
    if (qp_.post({&request, 1}) != 1) {
        fail_post();
    }
}

void Control::poll()
{
    rdmadev_wc wc; // NOLINT(*-member-init): written before it is read
    while (rdmadev_cq_poll(cq_, &wc, 1) != 0) {
        complete(wc);
    }
    if (open_ && is_quiet() && silence_.extend() > kProbeSeconds) {
        probe();
    }
}

void Control::complete(const rdmadev_wc &wc)
{
    const bool received = (wc.opcode & RDMADEV_WC_RECV) != 0;
    in_flight_ -= received ? 0 : 1;
    silence_.end();
    if (wc.status == RDMADEV_WC_WR_FLUSH_ERR) {
        open_ = false; // Another completion, or the connection manager, gives the cause.
    } else if (wc.status != RDMADEV_WC_SUCCESS) {
        open_ = false;
        throw std::runtime_error("lost the peer: the control connection's " + describe(wc));
    } else if (received) {
        message::Any message = message::decode(std::span{slots_[wc.wr_id]}.first(wc.byte_len));
        post_receive(wc.wr_id);
        if (const auto *failed = std::get_if<message::Failed>(&message)) {
            open_ = false;
            throw PeerFailed("the peer gave up: " + failed->why);
        }
        if (inbox_) {
            throw message::Invalid("a message before it had the answer to its last");
        }
        letting_go_ = letting_go_ || std::holds_alternative<message::Goodbye>(message);
        inbox_ = std::move(message);
    }
}

} // namespace rdmadev::perf
