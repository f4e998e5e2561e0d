// SPDX-License-Identifier: BSD-3-Clause
#include "connection.hpp"

#include "nic_qp.hpp"
#include "qp_state.hpp"

#include <fmt/format.h>
#include <infiniband/sa.h>

namespace rdmadev::verbs {
namespace {

// InfiniBand's reasons to reject a connection, and its answers to a lookup.
constexpr int kGaveUp = 4;
constexpr int kNoListener = 8;
constexpr int kStaleConnection = 10;

constexpr int kLookupUnsupported = 1;

constexpr int kLongestResolveMs = 1000;

template <class Value> void set_option(const CmId &id, int level, int name, Value value)
{
    check(rdma_set_option(id.get(), level, name, &value, sizeof value), "rdma_set_option");
}

/// The kernel's route has the port's MTU, and a smaller one takes a route of our own.
ibv_path_data route_with(const rdma_ib_addr &ends, const core::CmParam &param) noexcept
{
    constexpr unsigned kExactly = 2U << 6U;
    constexpr uint32_t kHopLimit = 64;
    constexpr uint8_t kReversible = 0x81;
    const unsigned lifetime = std::max<unsigned>(param.conn.timeout, 1) - 1;
    return {.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
            .path = {.dgid = ends.dgid,
                     .sgid = ends.sgid,
                     .flowlabel_hoplimit = htonl(kHopLimit),
                     .tclass = param.traffic_class,
                     .reversible_numpath = kReversible,
                     .pkey = UINT16_MAX,
                     .mtu = static_cast<uint8_t>(kExactly | mtu_code(param.mtu)),
                     .rate = kExactly,
                     .packetlifetime = static_cast<uint8_t>(kExactly | lifetime)}};
}

} // namespace

rdmadev_address peer_of(const CmId &id) noexcept
{
    return plumbing::address_of(id.get()->route.addr.dst_addr);
}

void copy_private_data(const CmMessage &message, uint32_t length, rdmadev_cm_event &event) noexcept
{
    event.private_data_len = length;
    std::copy_n(message.private_data.begin(), std::min<size_t>(message.private_data.size(), length),
                std::begin(event.private_data));
}

Connection::Connection(Worker &worker, QueuePair *qp, const rdmadev_address &peer,
                       const core::CmParam &param)
    : Timer(worker.timers()), worker_(worker), qp_(qp), peer_(peer),
      private_data_(param.private_data.begin(), param.private_data.end()), param_(param)
{
    if (param.terms != nullptr) {
        core::fail(ENOTSUP, "on this device the connection manager moves the QP itself");
    }
    param_.private_data = private_data_;
    if (type() == RDMADEV_QPT_RC) {
        responder_resources_ = static_cast<uint8_t>(param.max_rd_atomic);
        initiator_depth_ = static_cast<uint8_t>(
            std::min(param.max_rd_atomic, core::useful_rd_atomic(qp->attr().cap.max_send_wr)));
    }
}

rdmadev_qp_type Connection::type() const noexcept
{
    return qp_ != nullptr ? qp_->type() : RDMADEV_QPT_UD;
}

bool Connection::is_iwarp() const noexcept
{
    return worker_.nic().port().is_iwarp();
}

void Connection::enter(Stage stage) noexcept
{
    stage_ = stage;
    worker_.look_soon();
    if (stage == Stage::established || stage == Stage::over) {
        cancel();
    } else if (stage == Stage::answering) {
        start(soft::KernelClock::now());
    } else if (!running()) { // A client has the one time for all of its stages and tries.
        start(soft::KernelClock::now() + param_.timeout);
    }
}

rdma_conn_param Connection::offer() const noexcept
{
    return {.private_data = private_data_.data(),
            .private_data_len = static_cast<uint8_t>(private_data_.size()),
            .responder_resources = responder_resources_,
            .initiator_depth = initiator_depth_,
            .retry_count = param_.conn.retry_cnt,
            .rnr_retry_count = param_.conn.rnr_retry,
            .srq = qp_ != nullptr && qp_->srq() != nullptr ? uint8_t{1} : uint8_t{0},
            .qp_num = qp_ != nullptr ? qp_->num() : 0};
}

void Connection::dial()
{
    resolve();
    if (qp_ != nullptr) {
        open_to_peer();
    }
}

/// An iWARP QP is moved on by the kernel, so it gets its rights now.
void Connection::open_to_peer()
{
    core::initialise(*qp_);
    if (is_iwarp()) {
        qp_->modify({.access = param_.conn.access}, RDMADEV_QP_ACCESS);
    }
}

void Connection::resolve()
{
    const IpAddress peer{peer_.gid};
    const Source source = worker_.nic().port().routed_source(peer);
    id_ = std::make_unique<CmId>(worker_.nic().dispatcher(), type(), source, 0);
    id_->deliver_to(worker_.mailbox(), *this);
    if (param_.traffic_class != 0) {
        set_option(*id_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, param_.traffic_class);
    }
    if (type() == RDMADEV_QPT_RC && !is_iwarp()) {
        set_option(*id_, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, param_.conn.timeout);
    }
    SocketAddress address{{peer.gid(), peer_.port}, source.interface};
    if (const int result = rdma_resolve_addr(id_->get(), nullptr, &address.any, resolve_ms_);
        result != 0) {
        fail_to_reach(error_code(result), "rdma_resolve_addr", peer);
    }
    enter(Stage::resolving);
}

void Connection::find_route()
{
    if (param_.mtu == worker_.device().info().mtu || is_iwarp()) {
        check(rdma_resolve_route(id_->get(), static_cast<int>(param_.timeout.count())),
              "rdma_resolve_route");
    } else {
        set_option(*id_, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH,
                   route_with(id_->get()->route.addr.addr.ibaddr, param_));
    }
    enter(Stage::routing);
}

void Connection::request()
{
    if (qp_ != nullptr && qp_->state() != RDMADEV_QPS_INIT) {
        end(RDMADEV_CM_CAUSE_LOCAL);
        return;
    }
    rdma_conn_param param = offer();
    const int result = rdma_connect(id_->get(), &param);
    if (result != 0 && errno == ECONNREFUSED) { // siw makes its TCP connection during the call.
        end(RDMADEV_CM_CAUSE_NO_LISTENER, kNoListener);
        return;
    }
    check(result, "rdma_connect");
    reply_is_due_ = is_iwarp();
    enter(Stage::requesting);
}

void Connection::answer(Request &request)
{
    is_server_ = true;
    peer_qp_num_ = request.qp_num;
    if (!is_iwarp()) { // There the two ends settle this by themselves.
        responder_resources_ = std::min(responder_resources_, request.responder_resources);
        initiator_depth_ = std::min(initiator_depth_, request.initiator_depth);
    }
    const rdmadev_qp_state before = qp_->state();
    try {
        open_to_peer();
        client_has_left_ = !bring_up(*request.id);
    } catch (...) {
        if (qp_->state() != before) {
            qp_->modify({.state = RDMADEV_QPS_RESET}, RDMADEV_QP_STATE);
        }
        throw;
    }
    id_ = std::move(request.id);
    id_->deliver_to(worker_.mailbox(), *this);
    // The answer waits for the next poll, so that the receives that are posted now are in time.
    enter(Stage::answering);
}

void Connection::accept()
{
    rdma_conn_param param = offer();
    if (client_has_left_ || rdma_accept(id_->get(), &param) != 0) {
        end(RDMADEV_CM_CAUSE_REJECTED, kGaveUp);
        return;
    }
    enter(Stage::accepting);
}

bool Connection::bring_up(const CmId &id)
{
    ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR};
    ibv_qp_attr sending{.qp_state = IBV_QPS_RTS};
    rdmadev_qp_attr attr = core::with_param({.path = {.gid = peer_.gid},
                                             .path_mtu = worker_.device().info().mtu,
                                             .max_rd_atomic = initiator_depth_,
                                             .max_dest_rd_atomic = responder_resources_},
                                            param_.conn);
    if (!is_iwarp()) {
        if (int mask = 0; rdma_init_qp_attr(id.get(), &receiving, &mask) != 0 ||
                          rdma_init_qp_attr(id.get(), &sending, &mask) != 0) {
            return false;
        }
        ibv_ah_attr &route = receiving.ah_attr;
        route.grh.traffic_class =
            param_.traffic_class != 0 ? param_.traffic_class : route.grh.traffic_class;
        route.sl = param_.priority != 0 ? param_.priority : route.sl;
        attr.path.traffic_class = route.grh.traffic_class;
        attr.path.hop_limit = route.grh.hop_limit;
        attr.path.priority = param_.priority;
        attr.path.flow_label = route.grh.flow_label;
        attr.path_mtu = mtu_bytes(receiving.path_mtu);
        attr.dest_qp_num = peer_qp_num_ = receiving.dest_qp_num;
        attr.rq_psn = receiving.rq_psn & core::kMax24Bits;
        attr.sq_psn = sending.sq_psn & core::kMax24Bits;
        attr.max_rd_atomic = std::min(initiator_depth_, sending.max_rd_atomic);
        attr.max_dest_rd_atomic = std::min(responder_resources_, receiving.max_dest_rd_atomic);
        attr.timeout = is_server_ && !param_.conn_given ? sending.timeout : attr.timeout;
    }
    try {
        qp_->bring_up(attr, receiving.ah_attr);
    } catch (const core::Error &) {
        if (!is_iwarp() || qp_->state() != RDMADEV_QPS_ERR) {
            throw;
        }
        return false;
    }
    return true;
}

void Connection::on_reply(const CmMessage &message)
{
    if (qp_ == nullptr) {
        rdmadev_cm_event event = event_of(RDMADEV_CM_RESOLVED);
        event.qp_num = message.qp_num;
        event.qkey = message.qkey;
        copy_private_data(message, RDMADEV_MAX_LOOKUP_ANSWER_DATA, event);
        finish(event);
        return;
    }
    if (stage_ == Stage::requesting) {
        if (qp_->state() != RDMADEV_QPS_INIT) {
            end(is_iwarp() ? RDMADEV_CM_CAUSE_PEER : RDMADEV_CM_CAUSE_LOCAL);
            return;
        }
        if (!bring_up(*id_)) {
            is_iwarp() ? end(RDMADEV_CM_CAUSE_PEER) : end(RDMADEV_CM_CAUSE_REJECTED, kGaveUp);
            return;
        }
        if (!is_iwarp()) {
            check(rdma_establish(id_->get()), "rdma_establish");
        }
    }
    rdmadev_cm_event event = event_of(RDMADEV_CM_ESTABLISHED);
    if (!is_server_) {
        copy_private_data(message, RDMADEV_MAX_ACCEPT_DATA, event);
    }
    enter(Stage::established);
    worker_.connections().announce(event);
}

void Connection::on_rejection(const CmMessage &message)
{
    int reason = message.status;
    if (reason < 0) { // iWARP tells only whether there was a TCP connection.
        reason = reason == -ECONNREFUSED ? kNoListener : RDMADEV_REJECTED_BY_APPLICATION;
    }
    if (reason == core::kReasonInPrivateData && !message.private_data.empty() &&
        message.private_data.front() == kMtuTooLarge) {
        reason = kMtuTooLarge;
    }
    if (stage_ == Stage::requesting && reason == kStaleConnection) {
        resolve();
        return;
    }
    if (stage_ == Stage::requesting && reason == kMtuTooLarge && param_.mtu > core::kSmallestMtu) {
        param_.mtu /= 2;
        resolve();
        return;
    }
    end(reason == kNoListener ? RDMADEV_CM_CAUSE_NO_LISTENER : RDMADEV_CM_CAUSE_REJECTED,
        static_cast<uint16_t>(reason), &message);
}

void Connection::on_unreachable(const CmMessage &message)
{
    if (qp_ != nullptr || message.status <= 0) {
        end(RDMADEV_CM_CAUSE_TIMED_OUT);
    } else if (message.status == kLookupUnsupported) {
        end(RDMADEV_CM_CAUSE_NO_LISTENER, kNoListener, &message);
    } else {
        end(RDMADEV_CM_CAUSE_REJECTED, RDMADEV_REJECTED_BY_APPLICATION, &message);
    }
}

template <class Step> void Connection::attempt(Step step)
{
    try {
        step();
    } catch (const core::Error &error) {
        std::array<char, RDMADEV_ADDRESS_STRLEN> peer{};
        core::log(core::LogLevel::warning,
                  fmt::format("cannot go on with {}: {}",
                              rdmadev_address_format(&peer_, peer.data()), error.what()));
        end(error.code() == EHOSTUNREACH ? RDMADEV_CM_CAUSE_NO_NEIGHBOUR : RDMADEV_CM_CAUSE_LOCAL);
    }
}

void Connection::on_message(const CmMessage &message)
{
    reply_is_due_ = false;
    if (is_over()) {
        id_.reset();
        return;
    }
    attempt([&] {
        switch (message.type) {
        case RDMA_CM_EVENT_ADDR_RESOLVED:
            find_route();
            return;
        case RDMA_CM_EVENT_ROUTE_RESOLVED:
            request();
            return;
        case RDMA_CM_EVENT_ADDR_ERROR:
            if (stage_ == Stage::resolving && message.status == -ETIMEDOUT) {
                resolve_ms_ = std::min(2 * resolve_ms_, kLongestResolveMs);
                resolve();
                return;
            }
            [[fallthrough]];
        case RDMA_CM_EVENT_ROUTE_ERROR:
            end(stage_ == Stage::requesting ? RDMADEV_CM_CAUSE_REJECTED // A strange Q_Key.
                                            : RDMADEV_CM_CAUSE_NO_NEIGHBOUR);
            return;
        case RDMA_CM_EVENT_CONNECT_RESPONSE:
        case RDMA_CM_EVENT_ESTABLISHED:
            if (stage_ == Stage::requesting || stage_ == Stage::accepting) {
                on_reply(message);
            }
            return;
        case RDMA_CM_EVENT_REJECTED:
            on_rejection(message);
            return;
        case RDMA_CM_EVENT_UNREACHABLE:
        case RDMA_CM_EVENT_CONNECT_ERROR:
            on_unreachable(message);
            return;
        case RDMA_CM_EVENT_DISCONNECTED:
            if (stage_ != Stage::disconnecting && qp_ != nullptr) {
                rdma_disconnect(id_->get()); // The answer, if one is owed.
            }
            end(stage_ == Stage::disconnecting ? RDMADEV_CM_CAUSE_LOCAL : RDMADEV_CM_CAUSE_PEER);
            return;
        case RDMA_CM_EVENT_DEVICE_REMOVAL:
            end(RDMADEV_CM_CAUSE_LINK_DOWN);
            return;
        default:
            return;
        }
    });
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void Connection::on_timer() noexcept
{
    if (stage_ == Stage::answering) {
        accept();
    } else {
        end(stage_ == Stage::resolving ? RDMADEV_CM_CAUSE_NO_NEIGHBOUR
                                       : RDMADEV_CM_CAUSE_TIMED_OUT);
    }
}

void Connection::disconnect()
{
    if (stage_ == Stage::established) {
        // First, since ERR would break off an iWARP connection. If it fails, the peer has gone.
        const bool told = rdma_disconnect(id_->get()) == 0;
        enter(Stage::disconnecting);
        if (!told) {
            end(RDMADEV_CM_CAUSE_LOCAL);
        }
    }
    core::drain(*qp_);
}

void Connection::on_error()
{
    if (stage_ < Stage::established) {
        end(RDMADEV_CM_CAUSE_LOCAL);
    }
}

rdmadev_cm_event Connection::event_of(rdmadev_cm_event_type event_type) const noexcept
{
    return {.type = event_type,
            .qp = qp_,
            .context = qp_ != nullptr ? qp_->context() : param_.context,
            .peer = peer_,
            .qp_type = type(),
            .qp_num = peer_qp_num_,
            .is_server = is_server_};
}

void Connection::end(rdmadev_cm_cause cause, uint16_t reason, const CmMessage *message)
{
    const bool silence =
        cause == RDMADEV_CM_CAUSE_TIMED_OUT || cause == RDMADEV_CM_CAUSE_NO_NEIGHBOUR;
    rdmadev_cm_event event =
        event_of(stage_ >= Stage::established ? RDMADEV_CM_DISCONNECTED : RDMADEV_CM_FAILED);
    event.cause = silence && !worker_.device().link_is_up() ? RDMADEV_CM_CAUSE_LINK_DOWN : cause;
    event.reject_reason = reason;
    if (message != nullptr) {
        copy_private_data(*message,
                          qp_ != nullptr ? RDMADEV_MAX_REJECT_DATA : RDMADEV_MAX_LOOKUP_ANSWER_DATA,
                          event);
    }
    finish(event);
}

void Connection::finish(const rdmadev_cm_event &event)
{
    // A client's QP stays in INIT for another try, unless it has been given a TCP connection.
    const bool spent = qp_ != nullptr && (is_server_ || qp_->state() != RDMADEV_QPS_INIT ||
                                          (is_iwarp() && stage_ == Stage::requesting));
    enter(Stage::over);
    if (spent) {
        qp_->fail();
    }
    if (!reply_is_due_) {
        id_.reset();
    }
    worker_.connections().announce(event);
    if (qp_ == nullptr) {
        worker_.connections().end_lookup(*this);
    }
}

} // namespace rdmadev::verbs
