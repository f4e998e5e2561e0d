// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "objects.hpp"
#include "socket_address.hpp"
#include "unshared_descriptor.hpp"

#include <infiniband/sa.h>
#include <rdma/rdma_cma.h>

#include <array>

// librdmacm's interface. As there, QPs are made and moved by ordinary verbs, and beneath lies a
// connection manager that only exchanges messages: the device's, or for a real device the kernel's.
namespace rdmadev::preload {

struct CmEvent {
    static CmEvent &of(rdma_cm_event *event) noexcept { return decltype(face)::whole_of(event); }

    /// The parameters for connections and for datagrams keep it in the same place.
    void set_private_data(const void *data, size_t length) noexcept;

    Face<rdma_cm_event, CmEvent> face{};
    Id *counted_on = nullptr; ///< For a request that is the listener.
    std::array<uint8_t, UINT8_MAX> private_data{};
};

/// The program, each of its ids and each thread that waits on it have a share.
struct EventChannel {
    rdma_event_channel visible{-1};
    EventQueue<std::unique_ptr<CmEvent>> events;
};

struct Id {
    enum class Stage : uint8_t {
        idle,
        bound,
        listening,
        addressed,
        routed,
        asking,    ///< A client waits for the answer.
        answered,  ///< It has to move its QP and confirm.
        asked,     ///< A server has to answer.
        accepting, ///< It waits for the confirmation.
        connected,
        cut_off, ///< Its QP has gone, and so has the connection, which verbs would have kept.
        over,
    };

    Id(rdma_event_channel *given, void *context, rdma_port_space space, ibv_qp_type type);
    static Id &of(rdma_cm_id *id) noexcept { return decltype(face)::whole_of(id); }

    rdma_cm_id *operator->() noexcept { return &face.visible; }
    [[nodiscard]] bool is_datagram() const noexcept { return face.visible.qp_type == IBV_QPT_UD; }

    // These need the lock.

    /// Has its events go to that channel, or with null to one of its own.
    void use_channel(rdma_event_channel *given);
    /// Queues an event, whose parameters may be filled in for as long as the lock is held.
    CmEvent &report(rdma_cm_event_type type, int status = 0);
    /// Makes an id for a request to this listener, and reports it.
    CmEvent &report_request();
    /// Gives it our device.
    void attach(Adapter &device, const rdmadev_gid &remote);
    void set_path(uint32_t mtu) noexcept;
    /// Gives up whatever it has of our device, and tells the peer.
    void hang_up() noexcept;

    Face<rdma_cm_id, Id> face{};
    std::shared_ptr<EventChannel> channel;
    bool is_synchronous = false; ///< The channel is its own, and it waits for each outcome.
    bool has_failed = false;     ///< The program has had CONNECT_ERROR, and hears no other end.
    bool disconnects = false;    ///< The program has called rdma_disconnect().
    Unacknowledged unacknowledged;
    Stage stage = Stage::idle;
    std::optional<ibv_qp_init_attr> qp_for_requests; ///< Of a passive endpoint.
    ibv_sa_path_rec path_record{};

    // Options.
    bool reuses_address = false;
    uint8_t traffic_class = 0;
    std::optional<uint8_t> ack_timeout;

    // With our device.
    const Adapter *adapter = Adapter::running();
    plumbing::UnsharedDescriptor port_claim;
    Listener listener;
    rdmadev_request *request = nullptr;
    Id **lookup = nullptr;       ///< The context of a lookup, which may outlast the id.
    bool will_ask_again = false; ///< If nobody listens.
    Qp *qp = nullptr;
    rdmadev_cm_terms own{};
    rdmadev_cm_terms peer{};
    uint32_t peer_qp_num = 0;

    // With a real one.
    rdma_cm_id *twin = nullptr; ///< The real library's id.
    bool is_relayed = false;    ///< All goes through it. Otherwise it only listens beside this one.
};

/// For an id without a channel: waits for the outcome of the call that it has made. 0 or -1.
int complete(Id &id);
/// Acknowledges the last one.
void forget_outcome(Id &id) noexcept;

/// As control(), on an id, and with librdmacm's way to report failure.
template <class Action>
int control_id(Id &id, Action action, const char *call = __builtin_FUNCTION()) noexcept
{
    return minus_one_if(control(
        [&](Adapter &adapter) {
            if (id.adapter != &adapter) {
                fail(ENOENT, "the id was made before this process was forked");
            }
            action(adapter);
        },
        call));
}

/// Sets errno, unless @p error is 0, and returns 0 or -1.
inline int with_errno(int error) noexcept
{
    errno = error != 0 ? error : errno;
    return minus_one_if(error);
}

int create_id(rdma_event_channel *channel, rdma_cm_id **id, void *context, rdma_port_space space,
              ibv_qp_type type) noexcept;
/// The domain, and with it the context, that all ids of our device share.
ibv_pd *shared_domain(Adapter &adapter);
/// Takes a QP from RESET or INIT as far as @p state, with the id's attributes. 0 or -1.
int move_qp(rdma_cm_id *id, ibv_qp *qp, ibv_qp_state state);
/// A client's last word, once its QP is ready. 0 or -1.
int confirm(Id &id) noexcept;

// The kernel's connection manager. Call these without the lock.
namespace kernel {

/// Whether the host has a real device.
bool is_present() noexcept;
/// Gives the id a twin, unless it has one. False if it cannot have one.
bool add_twin(Id &id) noexcept;
void remove_twin(Id &id) noexcept;
/// Copies what the twin has learnt, if the call whose @p result this is has succeeded.
int mirror(Id &id, int result) noexcept;
/// Whether it is a twin, which the real library is passing to its own functions.
bool is_twin(const rdma_cm_id *id) noexcept;

} // namespace kernel

} // namespace rdmadev::preload
