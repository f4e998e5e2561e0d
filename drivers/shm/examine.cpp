// SPDX-License-Identifier: BSD-3-Clause
// What an RC or UC QP can tell of why it is not moving.

#include "connected_qp.hpp"
#include "shm_worker.hpp"

namespace rdmadev::shm {

using core::Diagnosis;
using core::Wait;

void Responder::examine(Diagnosis &diagnosis) const
{
    if (stalled_ && !deaf_) {
        diagnosis.wait(Wait::receive, "a message of the peer's waits for a receive to be posted");
    }
}

void Requester::examine(Diagnosis &diagnosis) const
{
    const bool stalled =
        pairing_.is_open() && pairing_.is_mutual() &&
        pairing_.peer().lane->progress.stalled.load(std::memory_order_relaxed) != 0;
    if (stalled) {
        diagnosis.wait(Wait::rnr, "the peer has no receive posted");
    }
    if (qp_.flushes_sends()) {
        return;
    }
    const Request request = next();
    if (request.control.valid() &&
        !soft::examine_start(qp_, request, fetches_, max_fetches_, diagnosis) &&
        qp_.is_scheduled()) {
        worker_.blame_polling(diagnosis, "send");
    }
    if (!awaits_peer() || stalled) {
        return;
    }
    const char *peer = "has not been polled";
    if (!pairing_.is_open()) {
        peer = pairing_.is_paired() ? "has failed, or was reset or destroyed"
                                    : "is absent, or is not connected to this QP";
    } else if (reliable_ && pairing_.peer().note.expected_psn != first_psn_) {
        peer = "expects another PSN";
    }
    diagnosis.wait(Wait::ack, "the peer of request {} {}; {}",
                   Request{qp_.sends().ring(), qp_.sends().finished()}.header().wr_id, peer,
                   timeout_ == soft::kNever ? "with a timeout of 0 it waits for ever"
                                            : fmt::format("retries left: {}", retries_left_));
}

void ConnectedQp::examine_transport(Diagnosis &diagnosis)
{
    if (pairing_.is_paired() && responder_.has_requests() && !responder_.is_stuck()) {
        worker_.blame_polling(diagnosis, "read the peer's requests");
    }
    responder_.examine(diagnosis);
    requester_.examine(diagnosis);
}

} // namespace rdmadev::shm
