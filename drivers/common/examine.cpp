// SPDX-License-Identifier: BSD-3-Clause
// What the queues and the engine can tell of why a QP is not moving.

#include "device.hpp"
#include "diagnosis.hpp"
#include "queue_pair.hpp"

namespace rdmadev::soft {

using core::Diagnosis;
using core::Wait;

bool Worker::ask_about(uint32_t qp_num, const Reply &reply)
{
    const auto letter = [qp_num, reply](Worker &worker) {
        try {
            Diagnosis diagnosis;
            QueuePair *qp = worker.find_qp(qp_num);
            if (qp != nullptr) {
                qp->examine(diagnosis);
            }
            reply(qp != nullptr ? &diagnosis : nullptr);
        } catch (const std::bad_alloc &) { // NOLINT(bugprone-empty-catch): it goes unanswered.
        }
    };
    return soft_device().post_office().send(index(), letter) == PostOffice::Result::sent;
}

void Worker::blame_polling(Diagnosis &diagnosis, std::string_view what) const
{
    if (!service_) {
        diagnosis.wait(Wait::poll, "it needs rdmadev_worker_poll() to {}", what);
    } else {
        diagnosis.wait(Wait::poll, "it needs service {}{} to {}", service_->id(),
                       service_->is_running() ? "" : ", which no service lcore is running,", what);
    }
}

void QueuePair::diagnose(Diagnosis &diagnosis)
{
    engine_.on_engine([&] { examine(diagnosis); });
}

void QueuePair::examine(Diagnosis &diagnosis)
{
    if (connection_ != 0) {
        engine_.connections_->examine(connection_, diagnosis);
    }
    diagnosis.consider_state(*this, state());
    examine_queues(diagnosis);
    if (state() >= RDMADEV_QPS_RTR && state() != RDMADEV_QPS_ERR) {
        examine_transport(diagnosis);
    }
}

void QueuePair::examine_queues(Diagnosis &diagnosis)
{
    uint32_t under_way = 0;
    uint32_t not_begun = 0;
    for (Request request{sends_.ring(), sends_.finished()}; request.control.valid();
         request = request.next()) {
        ++(sends_.is_new(request.position) ? not_begun : under_way);
    }
    diagnosis.fact("sends", "{} under way, {} not begun", under_way, not_begun);
    const uint32_t held = receives_.count_available();
    if (auto *shared = static_cast<SharedQueue *>(srq())) {
        diagnosis.fact("receives", "{} posted to its SRQ", shared->receives().count_available());
    } else {
        diagnosis.fact("receives", "{} posted", held);
    }

    const auto examine_cq = [&](const char *name, const char *kind, const CompletionRing &ring,
                                bool has_completions) {
        diagnosis.fact(name, "{} of {} entries to be polled", ring.unread(), ring.engine_size());
        if (has_completions && ring.unread() >= ring.engine_size()) {
            diagnosis.wait(Wait::cq, "its {} CQ is full, and completions wait until it is polled",
                           kind);
        } else if (has_completions) {
            engine_.blame_polling(diagnosis, "write its completions");
        }
    };
    examine_cq("send_cq", "send", send_ring_,
               sends_.has_finished() || (flushes_sends() && under_way + not_begun != 0));
    examine_cq("recv_cq", "receive", recv_ring_,
               receives_.has_finished() || (state() == RDMADEV_QPS_ERR && held != 0));
}

} // namespace rdmadev::soft
