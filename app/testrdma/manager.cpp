// SPDX-License-Identifier: BSD-3-Clause
#include "manager.hpp"

#include <algorithm>

namespace testrdma {
namespace {

using rdmadev::check;

/// Peers decide how many events come, so the oldest must give way.
constexpr size_t kMostEvents = 65536;

/// The listener's own QP while that is free, and otherwise a new one like it.
Qp &vacant_qp(Objects &objects, Listener &listener)
{
    Qp &model = *listener.policy.accept_onto;
    if (model.type == RDMADEV_QPT_UD ||
        (model.is_unconnected() && model.stage != Qp::Stage::kConnecting)) {
        return model;
    }
    std::string name;
    do {
        name = fmt::format("{}-{}", model.name, ++listener.copies);
    } while (objects.find(name) != nullptr);
    return objects.create<Qp>(name, static_cast<const QpRecipe &>(model));
}

} // namespace

Bytes CmEvent::data() const
{
    const auto bytes = std::as_bytes(std::span{event.private_data, event.private_data_len});
    return without_padding({bytes.begin(), bytes.end()});
}

std::string CmEvent::describe() const
{
    char text[RDMADEV_CM_EVENT_STRLEN];
    const bool has_cause = event.cause != RDMADEV_CM_CAUSE_NONE;
    const std::string line = fmt::format(
        "{}: {}{}{}: {}", subject, rdmadev_cm_event_name(event.type), has_cause ? " " : "",
        has_cause ? rdmadev_cm_cause_name(event.cause) : "", rdmadev_cm_event_format(&event, text));
    return data().empty() ? line : line + ", data " + format_data(data());
}

uint32_t Manager::poll(Objects &objects)
{
    // Answering may add objects, so the workers are listed first.
    std::vector<Worker *> workers;
    objects.for_each<Worker>([&](Worker &worker) { workers.push_back(&worker); });
    uint32_t count = 0;
    for (Worker *worker : workers) {
        for (rdmadev_cm_event event;
             !worker->paused && !worker->handle.poll_cm({&event, 1}).empty(); ++count) {
            record(objects, *worker, event);
        }
    }
    return count;
}

void Manager::answer(Objects &objects, Listener &listener, rdmadev_request *request) const
{
    const Bytes &data = listener.policy.data;
    const auto size = static_cast<uint32_t>(data.size());
    try {
        if (listener.policy.reject) {
            check(rdmadev_reject(request, listener.worker.handle, data.data(), size));
            return;
        }
        Qp &qp = vacant_qp(objects, listener);
        accept(request, qp, {data.data(), size});
        if (const Qp &model = *listener.policy.accept_onto; qp.type != RDMADEV_QPT_UD) {
            announce(fmt::format("{}: accepted onto {}{}", listener.name, qp.name,
                                 &qp != &model ? ", since " + model.name + " is taken" : ""));
        }
    } catch (const std::runtime_error &error) {
        rdmadev_reject(request, listener.worker.handle, nullptr, 0);
        throw BackgroundFailure(
            fmt::format("{} had to reject a request: {}", listener.name, error.what()));
    }
}

void Manager::record(Objects &objects, Worker &worker, const rdmadev_cm_event &event)
{
    if (events_.size() == kMostEvents) {
        events_.pop_front();
    }
    CmEvent &entry = events_.emplace_back(CmEvent{event, worker.name, worker.name, serial_++});
    if (event.qp != nullptr) {
        auto &qp = *static_cast<Qp *>(event.context);
        entry.subject = qp.name;
        qp.stage = event.type == RDMADEV_CM_ESTABLISHED ? Qp::Stage::kConnected : Qp::Stage::kEnded;
    } else if (event.type == RDMADEV_CM_REQUEST) {
        auto &listener = *static_cast<Listener *>(event.context);
        entry.subject = listener.name;
        if (listener.policy.reject || listener.policy.accept_onto != nullptr) {
            entry.event.request = nullptr;
            answer(objects, listener, event.request);
        } else {
            listener.waiting.push_back(event.request);
        }
    } else {
        --worker.lookups_due;
    }
}

std::optional<CmEvent> Manager::take(const Filter &filter)
{
    const auto found = std::ranges::find_if(events_, filter);
    if (found == events_.end()) {
        return std::nullopt;
    }
    CmEvent entry = std::move(*found);
    events_.erase(found);
    return entry;
}

bool Manager::has_events_of(const Worker &worker) const
{
    return std::ranges::find(events_, worker.name, &CmEvent::worker) != events_.end();
}

void Manager::accept(rdmadev_request *request, Qp &qp, const rdmadev_cm_param &param)
{
    qp.handle.accept(request, param);
    if (qp.type != RDMADEV_QPT_UD) {
        qp.stage = Qp::Stage::kConnecting;
    }
}

} // namespace testrdma
