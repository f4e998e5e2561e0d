// SPDX-License-Identifier: BSD-3-Clause
// Ids, their channels, and the way of an event to the program.

#include "cm.hpp"

#include <algorithm>

namespace rdmadev::preload {
namespace {

/// Those that have not been destroyed. It needs the lock.
auto &open_channels()
{
    static auto &all = *new std::map<const rdma_event_channel *, std::shared_ptr<EventChannel>>;
    return all;
}

std::shared_ptr<EventChannel> new_channel()
{
    auto channel = std::make_shared<EventChannel>();
    channel->visible.fd = channel->events.fd();
    return open_channels()[&channel->visible] = channel;
}

/// Null if it has been destroyed.
std::shared_ptr<EventChannel> find_channel(const rdma_event_channel *channel)
{
    const auto found = open_channels().find(channel);
    return found != open_channels().end() ? found->second : nullptr;
}

auto withdraw_events(Id &id)
{
    return id.channel->events.withdraw([&](const auto &event) { return event->counted_on == &id; });
}

/// What librdmacm does with an event before the program sees it.
void prepare(rdma_cm_event &event)
{
    ibv_qp *qp = event.id->qp;
    ibv_qp_attr failed{.qp_state = IBV_QPS_ERR};
    if (event.event == RDMA_CM_EVENT_CONNECT_RESPONSE && qp != nullptr) {
        const bool ready =
            move_qp(event.id, qp, IBV_QPS_RTS) == 0 && confirm(Id::of(event.id)) == 0;
        event.event = ready ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_CONNECT_ERROR;
        event.status = ready ? 0 : -errno;
        Id::of(event.id).has_failed = !ready;
    }
    if ((event.event == RDMA_CM_EVENT_REJECTED || event.event == RDMA_CM_EVENT_CONNECT_ERROR) &&
        qp != nullptr) {
        ibv_modify_qp(qp, &failed, IBV_QP_STATE);
    }
}

} // namespace

void CmEvent::set_private_data(const void *data, size_t length) noexcept
{
    std::copy_n(static_cast<const uint8_t *>(data), length, private_data.begin());
    face.visible.param.conn.private_data = length != 0 ? private_data.data() : nullptr;
    face.visible.param.conn.private_data_len = static_cast<uint8_t>(length);
}

Id::Id(rdma_event_channel *given, void *context, rdma_port_space space, ibv_qp_type type)
    : face{{.context = context, .ps = space, .qp_type = type}, this}
{
    use_channel(given);
}

void Id::use_channel(rdma_event_channel *given)
{
    std::shared_ptr next = given == nullptr ? new_channel() : find_channel(given);
    if (!next) {
        fail(EBADF, "the channel has been destroyed");
    }
    next->events.claim();
    if (std::exchange(is_synchronous, given == nullptr)) {
        open_channels().erase(face.visible.channel);
    }
    channel = std::move(next);
    face.visible.channel = &channel->visible;
}

CmEvent &Id::report(rdma_cm_event_type type, int status)
{
    auto event = std::make_unique<CmEvent>();
    CmEvent &queued = *event;
    queued.face = {{.id = &face.visible, .event = type, .status = status}, &queued};
    queued.counted_on = this;
    channel->events.push(std::move(event));
    return queued;
}

CmEvent &Id::report_request()
{
    rdma_cm_id &listening = face.visible;
    const bool shares = !is_synchronous && open_channels().contains(listening.channel);
    auto child = std::make_unique<Id>(shares ? listening.channel : nullptr, listening.context,
                                      listening.ps, listening.qp_type);
    child->stage = Stage::asked;
    child->traffic_class = traffic_class;
    child->ack_timeout = ack_timeout;
    CmEvent &event = report(RDMA_CM_EVENT_CONNECT_REQUEST);
    event.face.visible.listen_id = &listening;
    event.face.visible.id = &child.release()->face.visible;
    return event;
}

int create_id(rdma_event_channel *channel, rdma_cm_id **id, void *context, rdma_port_space space,
              ibv_qp_type type) noexcept
{
    return minus_one_if(control([&](Adapter &) {
        if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB) {
            fail(EOPNOTSUPP, "the port space is not TCP, UDP or IB");
        }
        *id = &std::make_unique<Id>(channel, context, space, type).release()->face.visible;
    }));
}

void forget_outcome(Id &id) noexcept
{
    if (id->event != nullptr) {
        rdma_ack_cm_event(std::exchange(id->event, nullptr));
    }
}

int complete(Id &id)
{
    if (!id.is_synchronous) {
        return 0;
    }
    forget_outcome(id);
    if (rdma_get_cm_event(id->channel, &id->event) != 0) {
        return -1;
    }
    return with_errno(id->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED
                                                                 : std::abs(id->event->status));
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

rdma_event_channel *rdma_create_event_channel()
{
    return create([](Adapter &) { return &new_channel()->visible; });
}

void rdma_destroy_event_channel(rdma_event_channel *channel)
{
    const NoCancellation sheltered;
    const std::scoped_lock lock{the_lock};
    open_channels().erase(channel);
}

int rdma_create_id(rdma_event_channel *channel, rdma_cm_id **id, void *context, rdma_port_space ps)
{
    return create_id(channel, id, context, ps, ps == RDMA_PS_UDP ? IBV_QPT_UD : IBV_QPT_RC);
}

// NOLINTNEXTLINE(misc-no-recursion): the ids of a listener's requests have none of their own.
int rdma_destroy_id(rdma_cm_id *id)
{
    if (kernel::is_twin(id)) {
        return REAL(rdma_destroy_id)(id);
    }
    const NoCancellation sheltered;
    Id &own = Id::of(id);
    forget_outcome(own);
    kernel::remove_twin(own);
    std::deque<std::unique_ptr<CmEvent>> unread;
    if (control_id(own, [&](Adapter &adapter) {
            own.hang_up();
            unread = withdraw_events(own);
            own.unacknowledged.await();
            adapter.engine.adopt();
            if (own.is_synchronous) {
                open_channels().erase(id->channel);
            }
        }) != 0) {
        return -1;
    }
    for (const auto &event : unread) {
        if (event->face.visible.id != id) {
            rdma_destroy_id(event->face.visible.id);
        }
    }
    delete &own;
    return 0;
}

int rdma_migrate_id(rdma_cm_id *id, rdma_event_channel *channel)
{
    Id &own = Id::of(id);
    if (own.is_synchronous && channel == nullptr) {
        return with_errno(EINVAL);
    }
    if (own.is_synchronous) {
        forget_outcome(own);
    }
    return control_id(own, [&](Adapter &adapter) {
        require(channel == nullptr || find_channel(channel), "the channel has been destroyed");
        auto unread = withdraw_events(own);
        own.use_channel(channel);
        for (auto &event : unread) {
            if (rdma_cm_id *child = event->face.visible.id; child != id) {
                Id::of(child).use_channel(channel);
            }
            own.channel->events.push(std::move(event));
        }
        own.unacknowledged.await();
        adapter.engine.adopt();
    });
}

int rdma_get_cm_event(rdma_event_channel *channel, rdma_cm_event **event)
{
    if (event == nullptr) {
        return with_errno(EINVAL);
    }
    std::unique_lock lock{the_lock};
    const std::shared_ptr<EventChannel> source = find_channel(channel);
    lock.unlock();
    // Programs such as rping destroy a channel under its reader, who then waits for ever.
    while (!source) {
        pause();
    }
    const auto accept = [event](std::unique_ptr<CmEvent> &next) {
        const rdma_cm_event_type type = next->face.visible.event;
        if (!next->counted_on->has_failed ||
            (type != RDMA_CM_EVENT_REJECTED && type != RDMA_CM_EVENT_DISCONNECTED)) {
            next->counted_on->unacknowledged.add();
            *event = &next.release()->face.visible;
        }
    };
    for (*event = nullptr; *event == nullptr;) {
        if (!source->events.take(accept)) {
            return -1;
        }
    }
    prepare(**event);
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event *event)
{
    if (event == nullptr) {
        return with_errno(EINVAL);
    }
    const std::unique_ptr<CmEvent> own{&CmEvent::of(event)};
    const std::scoped_lock lock{the_lock};
    own->counted_on->unacknowledged.acknowledge(1);
    return 0;
}

int rdma_get_request(rdma_cm_id *listen, rdma_cm_id **id)
{
    Id &listener = Id::of(listen);
    if (!listener.is_synchronous) {
        return with_errno(EINVAL);
    }
    if (complete(listener) != 0) {
        return -1;
    }
    rdma_cm_event *request = listen->event;
    if (request->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        return with_errno(EINVAL);
    }
    // A listener hears real devices too, to which its domain means nothing.
    ibv_pd *pd =
        listen->pd != nullptr && listen->pd->context == request->id->verbs ? listen->pd : nullptr;
    if (auto attr = listener.qp_for_requests;
        attr && rdma_create_qp(request->id, pd, &*attr) != 0) {
        return -1;
    }
    *id = request->id;
    request->id->event = std::exchange(listen->event, nullptr);
    return 0;
}
