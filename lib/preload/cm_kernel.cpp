// SPDX-License-Identifier: BSD-3-Clause
// Real devices under this library's ids. An id learns its device only after the program has it, so
// it cannot be the real library's. It gets a twin there, whose events a thread passes on.

#include "cm.hpp"

#include <unistd.h>

#include <algorithm>

namespace rdmadev::preload::kernel {
namespace {

/// Each process has its own, since the thread does not survive a fork.
struct Relay {
    pid_t process = 0;
    rdma_event_channel *channel = nullptr;
};

constinit std::mutex relay_guard;
constinit Relay relay;
/// That of the relay, for those who only compare it.
constinit std::atomic<const rdma_event_channel *> twins_channel{nullptr};

/// It needs the lock.
void copy_findings(Id &id) noexcept
{
    const rdma_cm_id &twin = *id.twin;
    if (id->pd == nullptr || id->pd->context != twin.verbs) {
        id->pd = twin.pd;
    }
    id->verbs = twin.verbs;
    id->route = twin.route;
    id->port_num = twin.port_num;
}

/// False for a request that nobody is left to hear.
bool pass_on(const rdma_cm_event &heard)
{
    const NoCancellation sheltered;
    const std::scoped_lock lock{the_lock};
    const bool is_request = heard.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    auto *known = static_cast<Id *>((is_request ? heard.listen_id : heard.id)->context);
    if (known == nullptr) {
        return !is_request;
    }
    CmEvent &event =
        is_request ? known->report_request() : known->report(heard.event, heard.status);
    Id &id = Id::of(event.face.visible.id);
    if (is_request) {
        id.twin = heard.id;
        id.twin->context = &id;
        id.is_relayed = true;
        id.own.max_rd_atomic = heard.param.conn.initiator_depth;
        id.own.max_dest_rd_atomic = heard.param.conn.responder_resources;
    }
    if (is_request || heard.event == RDMA_CM_EVENT_ADDR_RESOLVED ||
        heard.event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        copy_findings(id);
    }
    event.face.visible.param = heard.param;
    event.set_private_data(heard.param.conn.private_data, heard.param.conn.private_data_len);
    return true;
}

void run(rdma_event_channel *channel)
{
    for (rdma_cm_event *event = nullptr; REAL(rdma_get_cm_event)(channel, &event) == 0;) {
        rdma_cm_id *unwanted = pass_on(*event) ? nullptr : event->id;
        REAL(rdma_ack_cm_event)(event);
        if (unwanted != nullptr) {
            REAL(rdma_destroy_id)(unwanted);
        }
    }
}

rdma_event_channel *channel()
{
    const std::scoped_lock lock{relay_guard};
    if (relay.process != getpid()) {
        relay = {getpid(), is_present() ? REAL(rdma_create_event_channel)() : nullptr};
        twins_channel.store(relay.channel, std::memory_order_relaxed);
        if (relay.channel != nullptr) {
            start_thread("rdmadev-cm", [events = relay.channel] { run(events); });
        }
    }
    return relay.channel;
}

template <class Value> void set_option(rdma_cm_id *twin, int name, Value value)
{
    REAL(rdma_set_option)(twin, RDMA_OPTION_ID, name, &value, sizeof value);
}

} // namespace

bool is_present() noexcept
{
    int devices = 0;
    if (ibv_device **list = ibv_get_device_list(&devices)) {
        ibv_free_device_list(list);
    }
    return devices > 1;
}

bool add_twin(Id &id) noexcept
try {
    if (id.twin != nullptr) {
        return true;
    }
    const NoCancellation sheltered;
    rdma_event_channel *events = channel();
    if (events == nullptr || REAL(rdma_create_id)(events, &id.twin, &id, id->ps) != 0) {
        return false;
    }
    if (id.reuses_address) {
        set_option(id.twin, RDMA_OPTION_ID_REUSEADDR, 1);
    }
    if (id.traffic_class != 0) {
        set_option(id.twin, RDMA_OPTION_ID_TOS, id.traffic_class);
    }
    if (id.ack_timeout) {
        set_option(id.twin, RDMA_OPTION_ID_ACK_TIMEOUT, *id.ack_timeout);
    }
    return true;
} catch (const std::exception &) { // No thread could be started.
    return false;
}

void remove_twin(Id &id) noexcept
{
    rdma_cm_id *twin = nullptr;
    if (const Visit visit{id.adapter}; visit && id.twin != nullptr) {
        twin = std::exchange(id.twin, nullptr);
        twin->context = nullptr;
    }
    if (twin != nullptr) {
        const NoCancellation sheltered;
        REAL(rdma_destroy_id)(twin);
    }
}

int mirror(Id &id, int result) noexcept
{
    if (result == 0) {
        const std::scoped_lock lock{the_lock};
        copy_findings(id);
    }
    return result;
}

bool is_twin(const rdma_cm_id *id) noexcept
{
    return id->channel == twins_channel.load(std::memory_order_relaxed);
}

} // namespace rdmadev::preload::kernel
