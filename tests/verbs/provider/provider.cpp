// SPDX-License-Identifier: BSD-3-Clause
// The stand-in's books: objects, faults, misuses and asynchronous events.

#include "inside.hpp"

#include <fcntl.h>

#include <algorithm>
#include <stdexcept>

namespace rdmadev::test::provider {
namespace {

Provider *current = nullptr;

} // namespace

Provider &the()
{
    if (current == nullptr) {
        throw std::logic_error("a verbs call was made while there is no provider");
    }
    return *current;
}

Provider::Provider(const std::vector<Profile> &profiles)
{
    for (const Profile &profile : profiles) {
        Device &device = devices.emplace_back(Device{{}, profile});
        device.transport_type = profile.transport;
        device.node_type = profile.transport == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
        profile.name.copy(device.name, sizeof device.name - 1);
    }
    install_polling(*this);
    install_posting(*this);
    current = this;
}

Provider::~Provider()
{
    current = nullptr;
}

void Provider::raise(ibv_event_type type, Object *subject)
{
    const std::scoped_lock lock(mutex);
    ibv_async_event event{.element = {.port_num = 1}, .event_type = type};
    const ibv_context *only = nullptr;
    if (auto *qp = dynamic_cast<Qp *>(subject)) {
        event.element.qp = &qp->qp_base;
        only = qp->qp_base.context;
    } else if (auto *srq = dynamic_cast<Srq *>(subject)) {
        event.element.srq = srq;
        only = srq->context;
    } else if (auto *cq = dynamic_cast<Cq *>(subject)) {
        event.element.cq = ibv_cq_ex_to_cq(cq);
        only = cq->context;
    }
    for (Context *context : all<Context>()) {
        if (only == nullptr || only == &context->context) {
            context->events.push({event, subject});
        }
    }
}

void Provider::unplug()
{
    raise(IBV_EVENT_DEVICE_FATAL);
    tell_of_removal();
    unplugged = true;
}

std::vector<std::string> Provider::audit() const
{
    std::vector<std::string> findings = misuses;
    for (const auto &object : objects) {
        findings.push_back(std::string("left alive: ") + object->kind);
    }
    return findings;
}

Qp &Provider::qp(uint32_t number) const
{
    for (Qp *qp : all<Qp>()) {
        if (qp->qp_base.qp_num == number) {
            return *qp;
        }
    }
    throw std::out_of_range("the provider has no QP " + std::to_string(number));
}

bool require(bool kept, std::string_view misuse)
{
    if (!kept) {
        the().misuses.emplace_back(misuse);
    }
    return kept;
}

int fault_in(std::string_view call, Via via)
{
    Provider &provider = the();
    ++provider.calls[std::string(call)];
    int code = provider.unplugged && via == Via::kernel ? EIO : 0;
    for (Fault &fault : provider.faults) {
        if (fault.nth == 0 || (!fault.call.empty() && fault.call != call)) {
            continue;
        }
        if (fault.nth == 1) {
            code = fault.code;
            provider.refused.emplace_back(call);
            if (fault.unplugs) {
                provider.unplug();
            }
        }
        fault.nth -= fault.nth == 1 && fault.lasting ? 0 : 1;
    }
    return code;
}

int destroy(Object &object)
{
    Provider &provider = the();
    std::unique_lock lock(provider.mutex);
    const std::string kind = object.kind;
    for (const auto &other : provider.objects) {
        if (std::ranges::count(other->parents, &object) != 0) {
            require(false, kind + " destroyed before its " + other->kind);
            return EBUSY;
        }
    }
    for (Context *context : provider.all<Context>()) {
        context->events.drop([&](const Context::Event &event) { return event.subject == &object; });
    }
    if (require(std::ranges::count(object.unacknowledged, std::this_thread::get_id()) == 0,
                kind + " destroyed with an event unacknowledged, which would wait for ever")) {
        provider.acknowledged.wait(lock, [&] { return object.unacknowledged.empty(); });
    }
    const auto is_it = [&](const auto &other) { return other.get() == &object; };
    if (!provider.unplugged) {
        provider.objects.remove_if(is_it);
        return 0;
    }
    if (const auto found = std::ranges::find_if(provider.objects, is_it);
        found != provider.objects.end()) {
        provider.abandoned.splice(provider.abandoned.end(), provider.objects, found);
    }
    return EIO;
}

void acknowledge(Object &object)
{
    const std::scoped_lock lock(the().mutex);
    if (require(!object.unacknowledged.empty(), "an event was acknowledged twice")) {
        object.unacknowledged.pop_back();
        the().acknowledged.notify_all();
    }
}

bool readable(int fd, bool empty)
{
    if (empty) {
        require((fcntl(fd, F_GETFL) & O_NONBLOCK) != 0, "a read of events would block");
        errno = EAGAIN;
    }
    return !empty;
}

extern "C" int ibv_get_async_event(ibv_context *context, ibv_async_event *event)
{
    const std::scoped_lock lock(the().mutex);
    const auto taken = self(context).events.take("ibv_get_async_event");
    if (!taken) {
        return -1;
    }
    if (taken->subject != nullptr) {
        taken->subject->unacknowledged.push_back(std::this_thread::get_id());
    }
    *event = taken->event;
    return 0;
}

extern "C" void ibv_ack_async_event(ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return acknowledge(self(event->element.cq));
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return acknowledge(*static_cast<Srq *>(event->element.srq));
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_PATH_MIG:
    case IBV_EVENT_PATH_MIG_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return acknowledge(self(event->element.qp));
    default:
        return;
    }
}

} // namespace rdmadev::test::provider
