// SPDX-License-Identifier: BSD-3-Clause
// What the driver can tell of why a QP is not moving. The protocol is the NIC's, and out of sight.

#include "diagnosis.hpp"
#include "nic_qp.hpp"

namespace rdmadev::verbs {

void QueuePair::diagnose(core::Diagnosis &diagnosis)
{
    diagnosis.consider_state(*this, query_state());
    note_state(state_);
    if (sends_.with_provider() != 0 && state_ != RDMADEV_QPS_ERR) {
        diagnosis.consider_link(worker().device());
        diagnosis.wait(core::Wait::nic,
                       "{} send(s) are with the NIC, or are done and their CQ has not been polled",
                       sends_.with_provider());
    }
    const auto describe = [&](const char *name, const WorkQueue &queue, uint32_t depth) {
        diagnosis.fact(name, "{} posted, {} of them to the NIC", depth - queue.room(),
                       queue.with_provider());
    };
    describe("sends", sends_, attr().cap.max_send_wr);
    if (srq() == nullptr) {
        describe("receives", receives_, attr().cap.max_recv_wr);
    }
}

} // namespace rdmadev::verbs
