// SPDX-License-Identifier: BSD-3-Clause
// The stand-in's librdmacm. Every address leads to its own listeners, on its first device.

#include "inside.hpp"

#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace rdmadev::test::provider {
namespace {

constexpr int kNoListener = 8;
constexpr int kRejected = 28;

struct Event {
    rdma_cm_event event{};
    std::array<uint8_t, 196> private_data{};
};

struct Channel : rdma_event_channel, Object {
    EventQueue<Event> events;
};

/// An event from rdma_get_cm_event() to rdma_ack_cm_event().
struct TakenEvent : rdma_cm_event, Object {
    decltype(Event::private_data) private_data{};
};

struct Id : rdma_cm_id, Object {
    enum class Stage : uint8_t { idle, resolved, routed, listening, asked, connected, ended };

    ibv_context own_context{}; ///< librdmacm opens the device for itself.
    ibv_sa_path_rec path{};
    Stage stage = Stage::idle;
    Id *peer = nullptr;
    uint32_t qp_num = 0;
    uint32_t peer_qp_num = 0;
};

using Stage = Id::Stage;

Id &id_of(rdma_cm_id *id)
{
    return *static_cast<Id *>(id);
}

template <class Body> int attempt_cm(std::string_view call, Body body)
{
    return minus_one_if(attempt(call, body));
}

void copy(sockaddr_storage &to, const sockaddr &from)
{
    std::memcpy(&to, &from, from.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
}

/// The port lies in the same place in both families.
in_port_t &port_of(Id &id)
{
    return id.route.addr.src_sin.sin_port;
}

bool is_wildcard(const rdma_addr &address)
{
    return address.src_addr.sa_family == AF_INET
               ? address.src_sin.sin_addr.s_addr == INADDR_ANY
               : IN6_IS_ADDR_UNSPECIFIED(&address.src_sin6.sin6_addr);
}

void attach_to_device(Id &id)
{
    id.own_context.device = &the().devices.front();
    id.verbs = &id.own_context;
    id.port_num = 1;
    id.path.mtu = IBV_MTU_1024;
    id.route.path_rec = &id.path;
    id.route.num_paths = 1;
}

Id &make_id(rdma_event_channel *channel, rdma_port_space space, ibv_qp_type type)
{
    auto &id = make<Id>("connection identifier", {static_cast<Channel *>(channel)});
    id.channel = channel;
    id.ps = space;
    id.qp_type = type;
    return id;
}

void tell(Id &id, rdma_cm_event event, const rdma_conn_param &param = {})
{
    Event queued{event};
    queued.event.id = &id;
    if (id.qp_type == IBV_QPT_UD) {
        queued.event.param.ud = {.private_data_len = param.private_data_len,
                                 .qp_num = param.qp_num,
                                 .qkey = RDMA_UDP_QKEY};
    } else {
        queued.event.param.conn = param;
        std::swap(queued.event.param.conn.initiator_depth,
                  queued.event.param.conn.responder_resources);
    }
    std::copy_n(static_cast<const uint8_t *>(param.private_data), param.private_data_len,
                queued.private_data.begin());
    if (require(id.channel != nullptr, "an identifier without a channel would block")) {
        static_cast<Channel *>(id.channel)->events.push(queued);
    }
}

/// On iWARP the kernel moves the QPs.
void move_qp(const Id &id, ibv_qp_state state)
{
    for (Qp *qp : the().all<Qp>()) {
        if (is_iwarp(id.verbs) && qp->qp_base.qp_num == id.qp_num) {
            qp->enter(state);
        }
    }
}

void tell_refused(Id &id, int reason, const rdma_conn_param &param = {})
{
    id.stage = Stage::ended;
    if (id.qp_type == IBV_QPT_UD) {
        tell(id, {.event = RDMA_CM_EVENT_UNREACHABLE, .status = reason == kRejected ? 2 : 1},
             param);
    } else {
        const int status = is_iwarp(id.verbs) ? -ECONNREFUSED : reason;
        tell(id, {.event = RDMA_CM_EVENT_REJECTED, .status = status}, param);
    }
}

void tell_disconnected(Id &id)
{
    id.stage = Stage::ended;
    move_qp(id, IBV_QPS_ERR);
    tell(id, {.event = RDMA_CM_EVENT_DISCONNECTED});
}

/// Ends an attempt or a connection, and tells the other end.
void part(Id &id, const rdma_conn_param &param = {})
{
    id.stage = Stage::ended;
    if (Id *peer = std::exchange(id.peer, nullptr)) {
        peer->peer = nullptr;
        if (peer->stage == Stage::connected) {
            tell_disconnected(*peer);
        } else {
            tell_refused(*peer, kRejected, param);
        }
    }
}

Id *listener_for(const Id &client)
{
    const rdma_addr &wanted = client.route.addr;
    for (Id *id : the().all<Id>()) {
        const rdma_addr &own = id->route.addr;
        if (id->stage == Stage::listening && id->ps == client.ps &&
            port_of(*id) == wanted.dst_sin.sin_port &&
            (is_wildcard(own) ||
             std::memcmp(&own.src_sin6, &wanted.dst_sin6, sizeof own.src_sin6) == 0)) {
            return id;
        }
    }
    return nullptr;
}

uint8_t last_gid_index(const Id &id)
{
    return static_cast<uint8_t>(profile_of(id.verbs).gids.size() - 1);
}

} // namespace

void tell_of_removal()
{
    for (Id *id : the().all<Id>()) {
        if (id->verbs != nullptr && id->channel != nullptr) {
            tell(*id, {.event = RDMA_CM_EVENT_DEVICE_REMOVAL});
        }
    }
}

extern "C" {

rdma_event_channel *rdma_create_event_channel()
{
    return attempt("rdma_create_event_channel", []() -> rdma_event_channel * {
        auto &channel = make<Channel>("event channel", {});
        channel.fd = channel.events.fd();
        return &channel;
    });
}

void rdma_destroy_event_channel(rdma_event_channel *channel)
{
    destroy(*static_cast<Channel *>(channel));
}

int rdma_create_ep(rdma_cm_id **result, rdma_addrinfo *info, ibv_pd * /*pd*/,
                   ibv_qp_init_attr * /*attr*/)
{
    return attempt_cm("rdma_create_ep", [&] {
        if (!require((info->ai_flags & RAI_PASSIVE) != 0, "an active endpoint would block")) {
            return EINVAL;
        }
        Id &id = make_id(nullptr, static_cast<rdma_port_space>(info->ai_port_space),
                         static_cast<ibv_qp_type>(info->ai_qp_type));
        copy(id.route.addr.src_storage, *info->ai_src_addr);
        if (port_of(id) == 0) {
            port_of(id) = htons(static_cast<uint16_t>(the().next_number++));
        }
        if (!is_wildcard(id.route.addr)) {
            attach_to_device(id);
        }
        *result = &id;
        return 0;
    });
}

int rdma_migrate_id(rdma_cm_id *handle, rdma_event_channel *channel)
{
    return attempt_cm("rdma_migrate_id", [&] {
        Id &id = id_of(handle);
        require(id.unacknowledged.empty(), "a move with an event unacknowledged would wait");
        if (id.channel != nullptr) {
            static_cast<Channel *>(id.channel)->events.drop([&](const Event &queued) {
                if (queued.event.id == &id) {
                    static_cast<Channel *>(channel)->events.push(queued);
                }
                return queued.event.id == &id;
            });
        }
        id.channel = channel;
        id.parents = {static_cast<Channel *>(channel)};
        return 0;
    });
}

int rdma_destroy_id(rdma_cm_id *handle)
{
    Id &id = id_of(handle);
    std::vector<rdma_cm_id *> unseen;
    if (const std::scoped_lock lock(the().mutex); id.channel != nullptr) {
        part(id);
        static_cast<Channel *>(id.channel)->events.drop([&](const Event &queued) {
            if (queued.event.listen_id == &id) {
                unseen.push_back(queued.event.id);
            }
            return queued.event.id == &id || queued.event.listen_id == &id;
        });
    }
    std::ranges::for_each(unseen, rdma_destroy_id);
    destroy(id);
    return 0;
}

int rdma_set_option(rdma_cm_id * /*id*/, int /*level*/, int /*name*/, void * /*value*/,
                    size_t /*length*/)
{
    return attempt_cm("rdma_set_option", [] { return 0; });
}

int rdma_listen(rdma_cm_id *id, int /*backlog*/)
{
    return attempt_cm("rdma_listen", [&] {
        id_of(id).stage = Stage::listening;
        return 0;
    });
}

int rdma_resolve_addr(rdma_cm_id *handle, sockaddr * /*source*/, sockaddr *peer, int /*timeout*/)
{
    return attempt_cm("rdma_resolve_addr", [&] {
        Id &id = id_of(handle);
        copy(id.route.addr.dst_storage, *peer);
        attach_to_device(id);
        id.stage = Stage::resolved;
        tell(id, {.event = RDMA_CM_EVENT_ADDR_RESOLVED});
        return 0;
    });
}

int rdma_resolve_route(rdma_cm_id *handle, int /*timeout*/)
{
    return attempt_cm("rdma_resolve_route", [&] {
        Id &id = id_of(handle);
        require(std::exchange(id.stage, Stage::routed) == Stage::resolved, "no address to route");
        tell(id, {.event = RDMA_CM_EVENT_ROUTE_RESOLVED});
        return 0;
    });
}

int rdma_connect(rdma_cm_id *handle, rdma_conn_param *param)
{
    return attempt_cm("rdma_connect", [&] {
        Id &client = id_of(handle);
        require(std::exchange(client.stage, Stage::asked) == Stage::routed, "no route to connect");
        client.qp_num = param->qp_num;
        Id *listener = listener_for(client);
        if (listener == nullptr) {
            tell_refused(client, kNoListener);
            return 0;
        }
        Id &server = make_id(listener->channel, client.ps, client.qp_type);
        attach_to_device(server);
        server.context = listener->context;
        server.route.addr.src_storage = client.route.addr.dst_storage;
        server.route.addr.dst_storage = client.route.addr.src_storage;
        server.stage = Stage::asked;
        server.peer_qp_num = param->qp_num;
        server.peer = &client;
        client.peer = &server;
        tell(server, {.listen_id = listener, .event = RDMA_CM_EVENT_CONNECT_REQUEST}, *param);
        return 0;
    });
}

int rdma_accept(rdma_cm_id *handle, rdma_conn_param *param)
{
    return attempt_cm("rdma_accept", [&] {
        Id &server = id_of(handle);
        if (server.peer == nullptr) {
            return EINVAL;
        }
        Id &client = *server.peer;
        client.peer_qp_num = server.qp_num = param->qp_num;
        if (server.qp_type == IBV_QPT_UD) {
            client.peer = server.peer = nullptr;
            tell(client, {.event = RDMA_CM_EVENT_ESTABLISHED}, *param);
        } else if (is_iwarp(server.verbs)) {
            for (Id *end : {&server, &client}) {
                end->stage = Stage::connected;
                move_qp(*end, IBV_QPS_RTS);
                tell(*end, {.event = RDMA_CM_EVENT_ESTABLISHED}, *param);
            }
        } else {
            tell(client, {.event = RDMA_CM_EVENT_CONNECT_RESPONSE}, *param);
        }
        return 0;
    });
}

int rdma_establish(rdma_cm_id *handle)
{
    return attempt_cm("rdma_establish", [&] {
        Id &client = id_of(handle);
        if (client.peer == nullptr) {
            return EINVAL;
        }
        client.stage = client.peer->stage = Stage::connected;
        tell(*client.peer, {.event = RDMA_CM_EVENT_ESTABLISHED});
        return 0;
    });
}

int rdma_reject(rdma_cm_id *id, const void *private_data, uint8_t length)
{
    return attempt_cm("rdma_reject", [&] {
        part(id_of(id), {private_data, length});
        return 0;
    });
}

int rdma_disconnect(rdma_cm_id *handle)
{
    return attempt_cm("rdma_disconnect", [&] {
        Id &id = id_of(handle);
        if (id.stage == Stage::connected) {
            part(id);
            tell_disconnected(id);
        }
        return id.stage == Stage::ended ? 0 : EINVAL;
    });
}

int rdma_init_qp_attr(rdma_cm_id *handle, ibv_qp_attr *attr, int *mask)
{
    return attempt_cm("rdma_init_qp_attr", [&] {
        const Id &id = id_of(handle);
        *attr = {.qp_state = attr->qp_state,
                 .path_mtu = IBV_MTU_1024,
                 .dest_qp_num = id.peer_qp_num,
                 .ah_attr = {.grh = {.sgid_index = last_gid_index(id), .hop_limit = 64},
                             .is_global = 1,
                             .port_num = 1},
                 .max_rd_atomic = kMaxRdAtomic,
                 .max_dest_rd_atomic = kMaxRdAtomic,
                 .port_num = 1,
                 .timeout = 14,
                 .retry_cnt = 7,
                 .rnr_retry = 7};
        *mask = IBV_QP_STATE;
        if (attr->qp_state == IBV_QPS_INIT || is_iwarp(id.verbs)) {
            *mask |= IBV_QP_ACCESS_FLAGS | IBV_QP_PORT;
        } else if (attr->qp_state == IBV_QPS_RTR) {
            *mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        } else {
            *mask |= IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                     IBV_QP_MAX_QP_RD_ATOMIC;
        }
        return 0;
    });
}

int rdma_get_cm_event(rdma_event_channel *channel, rdma_cm_event **result)
{
    const std::scoped_lock lock(the().mutex);
    const auto queued = static_cast<Channel *>(channel)->events.take("rdma_get_cm_event");
    if (!queued) {
        return -1;
    }
    auto &taken = make<TakenEvent>("unacknowledged connection event", {});
    static_cast<rdma_cm_event &>(taken) = queued->event;
    taken.private_data = queued->private_data;
    if (taken.param.conn.private_data_len != 0) {
        taken.param.conn.private_data = taken.private_data.data();
    }
    // A request counts against its listener.
    id_of(taken.listen_id != nullptr ? taken.listen_id : taken.id)
        .unacknowledged.push_back(std::this_thread::get_id());
    *result = &taken;
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event *event)
{
    acknowledge(id_of(event->listen_id != nullptr ? event->listen_id : event->id));
    destroy(*static_cast<TakenEvent *>(event));
    return 0;
}

__be16 rdma_get_src_port(rdma_cm_id *id)
{
    return port_of(id_of(id));
}

} // extern "C"
} // namespace rdmadev::test::provider
