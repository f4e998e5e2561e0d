// SPDX-License-Identifier: BSD-3-Clause
// Asking for a connection, answering, and ending it.

#include "cm.hpp"

#include "settings.hpp"

#include <unistd.h>

#include <algorithm>

namespace rdmadev::preload {
namespace {

using Stage = Id::Stage;

// As Linux has them on RoCE, but that it waits twice as long for an answer.
constexpr uint8_t kUsualAckTimeout = 17;
constexpr uint8_t kMostRetries = 7;
constexpr uint32_t kAnswerTimeoutMs = 30'000;
// The statuses of a lookup that is refused.
constexpr int kNoService = 1;
constexpr int kRefused = 2;

uint32_t random_psn() noexcept
{
    return arc4random() >> 8U;
}

/// A program that leaves out the parameters gets as much as the device, or the peer, allows.
rdma_conn_param completed(Id &id, const rdma_conn_param *given)
{
    require(given != nullptr || id->qp != nullptr || id.is_datagram(),
            "an id without a QP needs parameters that name one");
    rdma_conn_param param = given != nullptr
                                ? *given
                                : rdma_conn_param{.responder_resources = RDMA_MAX_RESP_RES,
                                                  .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                                  .retry_count = kMostRetries,
                                                  .rnr_retry_count = kMostRetries};
    if (id->qp != nullptr) {
        param.qp_num = id->qp->qp_num;
        param.srq = id->qp->srq != nullptr ? 1 : 0;
    }
    if (param.private_data == nullptr) {
        param.private_data_len = 0;
    }
    return param;
}

void set_terms(Id &id, const rdma_conn_param &param)
{
    const auto depth = [](uint8_t wanted, uint8_t usual) {
        require(wanted <= kMaxRdAtomic || wanted == RDMA_MAX_RESP_RES,
                "a READ depth is beyond the device's");
        return wanted == RDMA_MAX_RESP_RES ? usual : wanted;
    };
    if (id->qp_type == IBV_QPT_RC) {
        id.own.max_dest_rd_atomic = depth(param.responder_resources, id.own.max_dest_rd_atomic);
        id.own.max_rd_atomic = depth(param.initiator_depth, id.own.max_rd_atomic);
    }
    id.own.rnr_retry = std::min(param.rnr_retry_count, kMostRetries);
}

rdmadev_cm_param message_of(Id &id, const rdma_conn_param &param) noexcept
{
    return {.private_data = param.private_data,
            .private_data_len = param.private_data_len,
            .timeout_ms = kAnswerTimeoutMs,
            .traffic_class = id.traffic_class,
            .terms = id.is_datagram() ? nullptr : &id.own};
}

Qp &qp_named(Adapter &adapter, uint32_t number)
{
    const auto found = adapter.qps.find(number);
    require(found != adapter.qps.end(), "qp_num is not that of a QP of the device");
    return *found->second;
}

void join(Id &id, Qp &qp, Stage stage) noexcept
{
    if (qp.connection != nullptr) { // That of an attempt that has failed.
        qp.connection->qp = nullptr;
    }
    qp.connection = &id;
    id.qp = &qp;
    id.stage = stage;
}

void connect(Adapter &adapter, Id &id, const rdma_conn_param &param)
{
    require(id.stage == Stage::routed, "the id has no route, or has been used");
    const rdmadev_address server{id.peer.path.gid, address_of(id->route.addr.dst_addr).port};
    rdmadev_cm_param message = message_of(id, param);
    if (id.is_datagram()) {
        auto ticket = std::make_unique<Id *>(&id);
        message.context = static_cast<void *>(ticket.get());
        check(rdmadev_lookup(adapter.backend.worker(), &server, &message));
        id.lookup = ticket.release();
        id.stage = Stage::asking;
        return;
    }
    id.own = {.mtu = id.own.mtu,
              .rq_psn = random_psn(),
              .max_rd_atomic = kMaxRdAtomic,
              .max_dest_rd_atomic = kMaxRdAtomic,
              .timeout = id.ack_timeout.value_or(kUsualAckTimeout),
              .retry_cnt = std::min(param.retry_count, kMostRetries)};
    set_terms(id, param);
    Qp &qp = qp_named(adapter, param.qp_num);
    if ((id->ps == RDMA_PS_IB) != (qp.plain().qp_type == IBV_QPT_UC)) {
        fail(EOPNOTSUPP, "the device connects RC in RDMA_PS_TCP, and UC in RDMA_PS_IB");
    }
    qp.inner.connect(server, message);
    join(id, qp, Stage::asking);
}

/// qperf and perftest call for their client and only then listen, and with a NIC they are in time.
/// On shm a refusal comes at once, so it is believed only after a while.
int connect_patiently(Id &id, const rdma_conn_param &param)
{
    constexpr int kTries = 100;
    constexpr useconds_t kPause = 2000;
    for (int tries = 1;; ++tries) {
        bool too_early = false;
        const int result = control_id(
            id,
            [&](Adapter &adapter) {
                connect(adapter, id, param);
                id.will_ask_again = tries < kTries;
                adapter.engine.settle();
                id.will_ask_again = false;
                too_early = id.stage == Stage::routed;
            },
            "rdma_connect");
        if (!too_early) {
            return result;
        }
        usleep(kPause);
    }
}

void accept(Adapter &adapter, Id &id, const rdma_conn_param &param)
{
    Qp &qp = qp_named(adapter, param.qp_num);
    qp.inner.accept(id.request, message_of(id, param));
    id.request = nullptr;
    id.stage = Stage::over;
    if (!id.is_datagram()) {
        join(id, qp, Stage::accepting);
    }
}

/// Takes on the peer's terms, and shows them as they apply to this end.
void hear_terms(Id &id, const rdmadev_cm_event &heard, CmEvent &event) noexcept
{
    const rdmadev_cm_terms &terms = heard.terms;
    id.peer = terms;
    id.peer_qp_num = heard.qp_num;
    id.own.mtu = terms.mtu;
    id.own.max_rd_atomic = std::min(terms.max_dest_rd_atomic, kMaxRdAtomic);
    id.own.max_dest_rd_atomic = std::min(terms.max_rd_atomic, kMaxRdAtomic);
    event.face.visible.param.conn = {.responder_resources = terms.max_rd_atomic,
                                     .initiator_depth = terms.max_dest_rd_atomic,
                                     .retry_count = terms.retry_cnt,
                                     .rnr_retry_count = terms.rnr_retry,
                                     .srq = static_cast<uint8_t>(terms.has_srq),
                                     .qp_num = heard.qp_num};
}

CmEvent &on_request(Id &listener, const rdmadev_cm_event &heard)
{
    Adapter &adapter = *Adapter::running();
    CmEvent &event = listener.report_request();
    Id &id = Id::of(event.face.visible.id);
    id.request = heard.request;
    id->qp_type = static_cast<ibv_qp_type>(heard.qp_type);
    rdma_addr &ends = id->route.addr;
    const sockaddr &bound = listener->route.addr.src_addr;
    // On shm the client has whichever local address it has asked for, which does not get here.
    const bool is_self = adapter.backend.is_own(heard.peer.gid);
    const rdmadev_gid usual = adapter.backend.is_local() && bound.sa_family == AF_INET6
                                  ? std::bit_cast<rdmadev_gid>(in6addr_loopback)
                                  : adapter.info().gid;
    ends.src_storage = is_wildcard(bound) ? socket_address({usual, address_of(bound).port})
                                          : listener->route.addr.src_storage;
    ends.dst_storage =
        socket_address({is_self ? address_of(ends.src_addr).gid : heard.peer.gid, heard.peer.port});
    id.attach(adapter, heard.peer.gid);
    id.set_path(id.is_datagram() ? adapter.info().mtu : heard.terms.mtu);
    if (!id.is_datagram()) {
        hear_terms(id, heard, event);
        id.own.rq_psn = random_psn();
        id.own.timeout = heard.terms.timeout;
        id.own.retry_cnt = heard.terms.retry_cnt;
    }
    return event;
}

CmEvent &on_failure(Id &id, const rdmadev_cm_event &heard)
{
    if (setting_of(setting::kVerbose) != nullptr) {
        std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
        say("%s", rdmadev_cm_event_format(&heard, text.data()));
    }
    const bool absent = heard.cause == RDMADEV_CM_CAUSE_NO_LISTENER;
    if (!absent && heard.cause != RDMADEV_CM_CAUSE_REJECTED) {
        return id.report(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    }
    return id.is_datagram() ? id.report(RDMA_CM_EVENT_UNREACHABLE, absent ? kNoService : kRefused)
                            : id.report(RDMA_CM_EVENT_REJECTED, heard.reject_reason);
}

CmEvent &on_event(Id &id, const rdmadev_cm_event &heard)
{
    if (heard.type == RDMADEV_CM_REQUEST) {
        return on_request(id, heard);
    }
    if (heard.type == RDMADEV_CM_REPLIED) {
        id.stage = Stage::answered;
        CmEvent &event = id.report(RDMA_CM_EVENT_CONNECT_RESPONSE);
        hear_terms(id, heard, event);
        return event;
    }
    if (heard.type == RDMADEV_CM_ESTABLISHED) {
        id.stage = Stage::connected;
        return id.report(RDMA_CM_EVENT_ESTABLISHED);
    }
    id.stage = Stage::over;
    if (heard.type == RDMADEV_CM_RESOLVED) {
        CmEvent &event = id.report(RDMA_CM_EVENT_ESTABLISHED);
        event.face.visible.param.ud = {
            .ah_attr = ah_attr_of(id.peer.path), .qp_num = heard.qp_num, .qkey = heard.qkey};
        return event;
    }
    return heard.type == RDMADEV_CM_FAILED ? on_failure(id, heard)
                                           : id.report(RDMA_CM_EVENT_DISCONNECTED);
}

/// Null if it has been destroyed.
Id *addressee_of(const rdmadev_cm_event &heard) noexcept
{
    if (heard.type == RDMADEV_CM_REQUEST) {
        return static_cast<Id *>(heard.context);
    }
    if (heard.qp != nullptr) {
        return static_cast<Qp *>(heard.context)->connection;
    }
    const std::unique_ptr<Id *> ticket{static_cast<Id **>(heard.context)};
    if (*ticket != nullptr) {
        (*ticket)->lookup = nullptr;
    }
    return *ticket;
}

int reject(Id &id, const void *private_data, uint8_t length)
{
    return control_id(id, [&](Adapter &adapter) {
        require(id.stage == Stage::asked || id.stage == Stage::answered,
                "nothing awaits an answer");
        if (id.stage == Stage::asked) {
            check(rdmadev_reject(id.request, adapter.backend.worker(), private_data,
                                 private_data != nullptr ? length : 0));
            id.request = nullptr;
        }
        id.hang_up();
    });
}

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an event must not be lost, so there is no way on.
void deliver(const rdmadev_cm_event &event) noexcept
{
    Id *id = addressee_of(event);
    if (id != nullptr && id->will_ask_again && event.cause == RDMADEV_CM_CAUSE_NO_LISTENER) {
        id->stage = Id::Stage::routed;
    } else if (id != nullptr) {
        on_event(*id, event).set_private_data(event.private_data, event.private_data_len);
    }
}

// NOLINTNEXTLINE(bugprone-exception-escape): likewise.
void on_qp_reset(Id &id) noexcept
{
    if (id.qp->inner.get() == nullptr && id->qp == &id.qp->plain()) {
        id->qp = nullptr;
    }
    id.qp->connection = nullptr;
    id.qp = nullptr;
    const Stage stage = std::exchange(id.stage, Stage::over);
    if (stage == Stage::connected && !id.disconnects) {
        id.stage = Stage::cut_off;
    } else if (stage == Stage::connected) {
        id.report(RDMA_CM_EVENT_DISCONNECTED);
    } else if (stage != Stage::over) {
        id.report(RDMA_CM_EVENT_CONNECT_ERROR, -ECONNABORTED);
    }
}

void Id::hang_up() noexcept
{
    listener = {};
    if (request != nullptr) {
        rdmadev_reject(std::exchange(request, nullptr), adapter->backend.worker(), nullptr, 0);
    }
    if (lookup != nullptr) {
        *std::exchange(lookup, nullptr) = nullptr;
    }
    if (qp != nullptr) {
        rdmadev_disconnect(qp->inner);
        std::exchange(qp, nullptr)->connection = nullptr;
    }
    stage = Stage::over;
}

int confirm(Id &id) noexcept
{
    if (id.is_relayed) {
        return REAL(rdma_establish)(id.twin);
    }
    return control_id(id, [&](Adapter &) {
        require(id.stage == Stage::answered, "the server has not answered, or has gone since");
        check(rdmadev_establish(id.qp->inner));
        id.stage = Stage::connected;
    });
}

} // namespace rdmadev::preload

using namespace rdmadev::preload; // NOLINT(google-build-using-namespace): this is its C face.

int rdma_connect(rdma_cm_id *id, rdma_conn_param *conn_param)
{
    Id &own = Id::of(id);
    rdma_conn_param param{};
    if (control_id(own, [&](Adapter &) { param = completed(own, conn_param); }) != 0) {
        return -1;
    }
    const int result =
        own.is_relayed ? REAL(rdma_connect)(own.twin, &param) : connect_patiently(own, param);
    return result != 0 ? result : complete(own);
}

int rdma_accept(rdma_cm_id *id, rdma_conn_param *conn_param)
{
    Id &own = Id::of(id);
    rdma_conn_param param{};
    if (control_id(own, [&](Adapter &) {
            require(own.stage == Id::Stage::asked, "the id has no request to answer");
            param = completed(own, conn_param);
            set_terms(own, param);
        }) != 0) {
        return -1;
    }
    if (id->qp != nullptr && !own.is_datagram() && move_qp(id, id->qp, IBV_QPS_RTS) != 0) {
        return -1;
    }
    const int result =
        own.is_relayed ? REAL(rdma_accept)(own.twin, &param)
                       : control_id(own, [&](Adapter &adapter) { accept(adapter, own, param); });
    if (result == 0 && own.is_datagram()) {
        forget_outcome(own);
        return 0;
    }
    return result != 0 ? result : complete(own);
}

int rdma_establish(rdma_cm_id *id)
{
    return id->qp != nullptr ? with_errno(EINVAL) : confirm(Id::of(id));
}

int rdma_reject(rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    Id &own = Id::of(id);
    return own.is_relayed ? REAL(rdma_reject)(own.twin, private_data, private_data_len)
                          : reject(own, private_data, private_data_len);
}

/// The device has one reason to give, that of rdma_reject().
int rdma_reject_ece(rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
    Id &own = Id::of(id);
    return own.is_relayed ? REAL(rdma_reject_ece)(own.twin, private_data, private_data_len)
                          : reject(own, private_data, private_data_len);
}

/// The device's connection manager sees a QP's first request for itself.
int rdma_notify(rdma_cm_id *id, ibv_event_type event)
{
    Id &own = Id::of(id);
    if (own.is_relayed) {
        return REAL(rdma_notify)(own.twin, event);
    }
    return with_errno(event == IBV_EVENT_COMM_EST ? EISCONN : EINVAL);
}

int rdma_disconnect(rdma_cm_id *id)
{
    Id &own = Id::of(id);
    if (id->verbs == nullptr) {
        return with_errno(EINVAL);
    }
    if (id->qp != nullptr) {
        const bool is_iwarp = id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
        ibv_qp_attr attr{.qp_state = is_iwarp ? IBV_QPS_SQD : IBV_QPS_ERR};
        if (with_errno(ibv_modify_qp(id->qp, &attr, IBV_QP_STATE)) != 0) {
            return -1;
        }
    }
    const int result =
        own.is_relayed ? REAL(rdma_disconnect)(own.twin) : control_id(own, [&](Adapter &) {
            require(own.stage >= Id::Stage::asking, "the id has never had a connection");
            if (own.stage == Id::Stage::connected) {
                own.qp->inner.disconnect();
                own.disconnects = true;
            } else if (own.stage == Id::Stage::cut_off) {
                own.stage = Id::Stage::over;
                own.report(RDMA_CM_EVENT_DISCONNECTED);
            }
        });
    return result != 0 ? result : complete(own);
}

int rdma_set_local_ece(rdma_cm_id *id, ibv_ece *ece)
{
    Id &own = Id::of(id);
    return own.is_relayed ? REAL(rdma_set_local_ece)(own.twin, ece) : with_errno(EOPNOTSUPP);
}

int rdma_get_remote_ece(rdma_cm_id *id, ibv_ece *ece)
{
    Id &own = Id::of(id);
    if (own.is_relayed) {
        return REAL(rdma_get_remote_ece)(own.twin, ece);
    }
    *ece = {};
    return 0;
}
