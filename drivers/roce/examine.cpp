// SPDX-License-Identifier: BSD-3-Clause
// What the protocol can tell of why a QP is not moving. It follows the choices of take_turn().

#include "device.hpp"
#include "diagnosis.hpp"
#include "roce_worker.hpp"

namespace rdmadev::roce {

using core::Diagnosis;
using core::Wait;

void Worker::examine_port(const Outbox *outbox, Diagnosis &diagnosis)
{
    if (outbox == &environment_.to_self) {
        return;
    }
    diagnosis.consider_link(device());
    if (refusing_since_ != soft::kNever) {
        diagnosis.wait(Wait::tx_queue, "{} has been full for {} ms",
                       extension_.transmits ? "the port's TX queue"
                                            : "the ring to a worker with a TX queue",
                       (environment_.now() - refusing_since_) / std::chrono::milliseconds{1});
    }
}

void Worker::examine_way_out(const Outbox &outbox, Diagnosis &diagnosis)
{
    // A count would include what lies in other lcores' caches.
    if (void *mbuf = nullptr; rte_mempool_get(&outbox.pool(), &mbuf) != 0) {
        diagnosis.wait(Wait::mbufs, "the packet pool '{}' has none of its {} left",
                       outbox.pool().name, outbox.pool().size);
    } else {
        rte_mempool_put(&outbox.pool(), mbuf);
        if (outbox.room() != 0) {
            blame_polling(diagnosis, "send");
        }
    }
}

void NeighbourUser::blame_next_hop(Diagnosis &diagnosis) const
{
    diagnosis.wait(Wait::arp, "its next hop, {}, has not told its MAC address", entry_->ip.text());
}

bool Requester::examine(Diagnosis &diagnosis) const
{
    diagnosis.fact("next_psn", "{:#x}", cursor_.psn.value());
    if (round_trip_.is_known()) {
        using Microseconds = std::chrono::duration<double, std::micro>;
        diagnosis.fact("round_trip", "{:.1f} us, with a window of {:.4g} packets",
                       Microseconds{round_trip_.smoothed()}.count(), window_.size());
    }
    if (left_.after_rnr) {
        diagnosis.wait(Wait::rnr, "the peer has no receive posted for PSN {:#x}; retries left: {}",
                       unacked_.value(),
                       allowed_.rnr == soft::kUnlimitedRnrRetries ? "no limit"
                                                                  : fmt::to_string(left_.rnr));
    }
    const soft::Request request{qp_.sends().ring(), cursor_.position};
    if (!request.control.valid() || rnr_pause_ || qp_.flushes_sends()) {
        return false;
    }
    if (soft::examine_start(qp_, request, fetches_sent_ - fetches_done_, max_fetches_, diagnosis)) {
        return false;
    }
    if (in_flight() >= window_.packets() || (window_.paces() && running())) {
        diagnosis.wait(Wait::window, "its window of {:.4g} packets is full", window_.size());
        return false;
    }
    return qp_.is_scheduled() || path_.outbox == nullptr;
}

void Requester::examine_outstanding(Diagnosis &diagnosis) const
{
    if (unacked_ == unsent_ || rnr_pause_) {
        return;
    }
    const soft::Request oldest{qp_.sends().ring(), qp_.sends().finished()};
    diagnosis.wait(Wait::ack, "no {} PSN {:#x} of request {} yet; {}",
                   core::kFetches.has(oldest.opcode()) ? "response to" : "ACK of", unacked_.value(),
                   oldest.header().wr_id,
                   timeout_code_ == 0 ? "with a timeout of 0 it waits for ever"
                                      : fmt::format("retries left: {}", left_.timeouts));
}

void ConnectedQp::examine_transport(Diagnosis &diagnosis)
{
    constexpr std::chrono::milliseconds kLongOverdue{50};
    Worker &engine = roce_worker();
    if (const soft::Time late = requester_.lateness(); late > kLongOverdue) {
        engine.blame_polling(diagnosis, fmt::format("run a timer that was due {} ms ago",
                                                    late / std::chrono::milliseconds{1}));
    }
    if (requester_.has_work() || responder_.owes_anything()) {
        engine.examine_port(outbox, diagnosis);
    }
    if (requester_.examine(diagnosis) || responder_.owes_anything()) {
        if (outbox == nullptr) {
            blame_next_hop(diagnosis);
        }
        if (is_scheduled()) {
            engine.examine_way_out(outbox != nullptr ? *outbox : environment.to_port, diagnosis);
        }
    }
    if (throttle_ && throttle_->holds_back()) {
        diagnosis.wait(Wait::window, "congestion notifications have slowed it to {:.3g} Gb/s",
                       throttle_->gigabits_per_second());
    }
    requester_.examine_outstanding(diagnosis);
    diagnosis.fact("expected_psn", "{:#x}", responder_.expected().value());
    if (responder_.lacks_receive()) {
        diagnosis.wait(Wait::receive, "it has turned the peer away, since no receive is posted");
    }
}

void UdQp::examine_transport(Diagnosis &diagnosis)
{
    const soft::Request request{sends().ring(), sends().started()};
    if (!request.control.valid() || state() != RDMADEV_QPS_RTS) {
        return;
    }
    const AddressHandle *handle =
        core::kDatagrams.has(request.opcode())
            ? worker_.handles().find(soft::DatagramTarget::decode(request.header()).handle)
            : nullptr;
    const Outbox *outbox = handle != nullptr ? handle->outbox : nullptr;
    worker_.examine_port(outbox, diagnosis);
    if (handle != nullptr && outbox == nullptr) {
        handle->blame_next_hop(diagnosis);
    }
    if (is_scheduled()) {
        worker_.examine_way_out(outbox != nullptr ? *outbox : worker_.environment().to_port,
                                diagnosis);
    }
}

} // namespace rdmadev::roce
