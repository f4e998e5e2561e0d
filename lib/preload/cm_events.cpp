// SPDX-License-Identifier: BSD-3-Clause
// Ids, their channels, and the way of an event to the program.

#include "cm.hpp"

#include <algorithm>

namespace rdmadev::preload {
namespace {

std::unique_ptr<EventChannel> new_channel()
{
    auto channel = std::make_unique<EventChannel>();
    channel->face.visible.fd = channel->events.fd();
    return channel;
}

auto withdraw_events(Id &id)
{
    return EventChannel::of(id->channel).events.withdraw([&id](const auto &event) {
        return event->counted_on == &id;
    });
}

void forget_outcome(Id &id) noexcept
{
    if (id->event != nullptr) {
        rdma_ack_cm_event(std::exchange(id->event, nullptr));
    }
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

Id::Id(rdma_event_channel *channel, void *context, rdma_port_space space, ibv_qp_type type)
    : face{{.context = context, .ps = space, .qp_type = type}, this}
{
    use_channel(channel);
}

void Id::use_channel(rdma_event_channel *channel)
{
    own_channel = channel == nullptr ? new_channel() : nullptr;
    face.visible.channel = channel != nullptr ? channel : &own_channel->face.visible;
}

CmEvent &Id::report(rdma_cm_event_type type, int status)
{
    auto event = std::make_unique<CmEvent>();
    CmEvent &queued = *event;
    queued.face = {{.id = &face.visible, .event = type, .status = status}, &queued};
    queued.counted_on = this;
    EventChannel::of(face.visible.channel).events.push(std::move(event));
    return queued;
}

CmEvent &Id::report_request()
{
    rdma_cm_id &listening = face.visible;
    auto child = std::make_unique<Id>(own_channel ? nullptr : listening.channel, listening.context,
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
        *id = &(new Id{channel, context, space, type})->face.visible;
    }));
}

int complete(Id &id)
{
    if (!id.own_channel) {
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
    return create([](Adapter &) { return &new_channel().release()->face.visible; });
}

void rdma_destroy_event_channel(rdma_event_channel *channel)
{
    const NoCancellation sheltered;
    delete &EventChannel::of(channel);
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
    if (own.own_channel && channel == nullptr) {
        return with_errno(EINVAL);
    }
    if (own.own_channel) {
        forget_outcome(own);
    }
    return control_id(own, [&](Adapter &adapter) {
        auto unread = withdraw_events(own);
        own.use_channel(channel);
        for (auto &event : unread) {
            if (rdma_cm_id *child = event->face.visible.id; child != id) {
                Id::of(child).use_channel(channel);
            }
            EventChannel::of(id->channel).events.push(std::move(event));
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
    if (!EventChannel::of(channel).events.take([event](std::unique_ptr<CmEvent> &next) {
            next->counted_on->unacknowledged.add();
            *event = &next.release()->face.visible;
        })) {
        return -1;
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
    if (!listener.own_channel) {
        return with_errno(EINVAL);
    }
    if (complete(listener) != 0) {
        return -1;
    }
    rdma_cm_event *request = listen->event;
    if (request->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        return with_errno(EINVAL);
    }
    if (auto attr = listener.qp_for_requests;
        attr && rdma_create_qp(request->id, listen->pd, &*attr) != 0) {
        return -1;
    }
    *id = request->id;
    request->id->event = std::exchange(listen->event, nullptr);
    return 0;
}
