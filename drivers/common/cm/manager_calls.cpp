// SPDX-License-Identifier: BSD-3-Clause
// The application's calls on the connection manager.

#include "manager.hpp"

#include "qp_state.hpp"

namespace rdmadev::soft::cm {
namespace {

constexpr uint16_t kDefaultPkey = 0xffff;
constexpr uint32_t kNoLids = 0xffffffff;
constexpr uint32_t kHopLimit = 64;
constexpr uint32_t kMaxCmRetries = 15;
/// 4.096 us * 2^20, as Linux asks for. A passive peer repeats its reply at this interval.
constexpr uint32_t kLongestCmTimeout = 20;

/// With a flow label, both ends' data and messages take one way through switches and RSS, so that
/// a DREQ stays behind the data.
rdmadev_path path_to(const rdmadev_address &peer, const core::CmParam &param)
{
    constexpr uint32_t kFlowLabels = 0xfffff;
    return {.gid = peer.gid,
            .traffic_class = param.traffic_class,
            .priority = param.priority,
            .flow_label = core::unpredictable() % kFlowLabels + 1};
}

/// What this end would like, before it has heard the peer.
rdmadev_qp_attr wishes(const core::Qp &qp, const rdmadev_path &path, const core::CmParam &param)
{
    const uint32_t depth = qp.type() == RDMADEV_QPT_RC ? param.max_rd_atomic : 0;
    rdmadev_qp_attr attr{.path = path,
                         .path_mtu = param.mtu,
                         .rq_psn = core::unpredictable() & core::kMax24Bits,
                         .max_rd_atomic =
                             std::min(depth, core::useful_rd_atomic(qp.attr().cap.max_send_wr)),
                         .max_dest_rd_atomic = depth,
                         .selective_recovery = core::can_recover_selectively(qp)};
    std::ranges::fill(attr.path.mac, 0); // The QP follows its next hop for itself.
    if (const rdmadev_cm_terms *terms = param.terms) {
        attr.rq_psn = terms->rq_psn;
        attr.max_rd_atomic = terms->max_rd_atomic;
        attr.max_dest_rd_atomic = terms->max_dest_rd_atomic;
    }
    return core::with_param(attr, param.conn);
}

/// Short enough for a peer to repeat its reply several times within our timeout, and long enough
/// for its repeats to last that long.
uint32_t cm_timeout_code(Time timeout) noexcept
{
    return std::min<uint32_t>(plumbing::timeout_code(timeout / kMaxCmRetries), kLongestCmTimeout);
}

} // namespace

Manager::Listener::Listener(Manager &manager, const rdmadev_listen_attr &asked)
    : core::Listener(manager.worker_), attr(asked), manager_(manager)
{
    manager.worker_.on_engine([this] {
        attr.port = manager_.directory_.add_listener(
            attr.type, attr.port, manager_.worker_.index(), [this](ServiceId service) {
                claim_ = manager_.transport_.claim(service);
                return claim_ != nullptr;
            });
        try {
            manager_.listeners_.emplace(service_id(attr.type, attr.port), this);
        } catch (...) {
            claim_.reset();
            manager_.directory_.remove_listener(service_id(attr.type, attr.port));
            throw;
        }
    });
}

Manager::Listener::~Listener()
{
    manager_.worker_.on_engine([this] {
        claim_.reset();
        manager_.directory_.remove_listener(service_id(attr.type, attr.port));
        manager_.listeners_.erase(service_id(attr.type, attr.port));
        if (waiting == 0) {
            return;
        }
        std::erase_if(manager_.notices_, [this](const Notice &notice) {
            if (notice.listener == this) {
                const auto &request = static_cast<const Request &>(*notice.event.request);
                manager_.conclude(request, request.message.refusal(Reason::no_listener));
            }
            return notice.listener == this;
        });
    });
}

std::unique_ptr<core::Listener> Manager::listen(const rdmadev_listen_attr &attr)
{
    return std::make_unique<Listener>(*this, attr);
}

Message Manager::opening(Kind kind, const Connection &connection, rdmadev_qp_type type,
                         const core::CmParam &param) const noexcept
{
    constexpr uint32_t kDynamicPorts = 0xc000; // A client's port names nothing.
    Message message = message_for(connection, kind);
    message.set(request::kService, service_id(type, connection.port));
    message.set(kind == Kind::request ? request::kPkey : lookup::kPkey, kDefaultPkey);
    message.set_addresses(
        {address_.gid(), static_cast<uint16_t>(connection.number | kDynamicPorts)},
        core::IpAddress{connection.path.gid});
    message.set_private_data(param.private_data);
    return message;
}

void Manager::make_offer(Message &message, const Offer &offer, const core::Qp &qp,
                         const rdmadev_qp_attr &attr) const noexcept
{
    const bool reliable = qp.type() == RDMADEV_QPT_RC;
    message.set(offer.guid, guid_);
    message.set(offer.qp_num, qp.num());
    message.set(offer.psn, attr.rq_psn);
    message.set(offer.responder_resources, attr.max_dest_rd_atomic);
    message.set(offer.initiator_depth, attr.max_rd_atomic);
    message.set(offer.rnr_retry, reliable ? attr.rnr_retry : 0);
    message.set(offer.has_srq, qp.srq() != nullptr);
    message.offer_selective_recovery(offer, attr.selective_recovery);
}

void Manager::take_offer(rdmadev_qp_attr &attr, const Offer &offer, const Message &message) noexcept
{
    attr.dest_qp_num = message.get(offer.qp_num);
    attr.sq_psn = message.get(offer.psn);
    attr.max_rd_atomic = std::min(attr.max_rd_atomic, message.get(offer.responder_resources));
    attr.max_dest_rd_atomic = std::min(attr.max_dest_rd_atomic, message.get(offer.initiator_depth));
    attr.selective_recovery = attr.selective_recovery && message.offers_selective_recovery(offer);
}

void Manager::check_free(const QueuePair &qp) const
{
    if (qp.connection() != 0 && connections_.find(qp.connection())->stage != Stage::closed) {
        core::fail(EALREADY, "the QP is being connected; wait for ESTABLISHED or FAILED");
    }
}

void Manager::check_polled() const
{
    constexpr size_t kMaxUnpolled = 1U << 16U;
    size_t unpolled = notices_.size();
    // Requests have limits of their own, and must not keep this end from connecting.
    for (auto at = listeners_.begin(); at != listeners_.end() && unpolled >= kMaxUnpolled; ++at) {
        unpolled -= at->second->waiting;
    }
    if (unpolled >= kMaxUnpolled) {
        core::fail(ENOSPC, "the worker has its limit of {} events that wait for rdmadev_cm_poll()",
                   kMaxUnpolled);
    }
}

void Manager::connect(core::Qp &qp, const rdmadev_address &peer, const core::CmParam &param)
{
    worker_.on_engine([&] {
        auto &own = static_cast<QueuePair &>(qp);
        check_free(own);
        check_polled();
        NewConnection connection =
            add_connection(path_to(peer, param), peer.port, Stage::requesting, param);
        transport_.aim_at_port(connection->path, service_id(qp.type(), peer.port));
        const rdmadev_qp_attr wanted = wishes(qp, connection->path, param);
        Message message = opening(Kind::request, *connection, qp.type(), param);
        make_offer(message, request::kOffer, qp, wanted);
        message.set(request::kTransport, qp.type() - RDMADEV_QPT_RC);
        message.set(request::kRemoteCmTimeout, cm_timeout_code(param.timeout));
        message.set(request::kLocalCmTimeout, cm_timeout_code(param.timeout));
        message.set(request::kMaxCmRetries, kMaxCmRetries);
        message.set(request::kRetryCount, qp.type() == RDMADEV_QPT_RC ? wanted.retry_cnt : 0);
        message.set(request::kMtu, mtu_code(wanted.path_mtu));
        message.set(request::kLids, kNoLids);
        message.set(request::kLocalGid, std::as_bytes(std::span{worker_.device().info().gid.raw}));
        message.set(request::kRemoteGid, std::as_bytes(std::span{peer.gid.raw}));
        const rdmadev_path whole = transport_.with_defaults(connection->path);
        message.set(request::kFlowLabel, whole.flow_label);
        message.set(request::kTrafficClass, whole.traffic_class);
        message.set(request::kServiceLevel, whole.priority);
        message.set(request::kHopLimit, kHopLimit);
        message.set(request::kAckTimeout, wanted.timeout);
        begin_exchange(*connection, message);
        connection->exchange->wanted = wanted;
        if (!connection->moves_own_qp) {
            core::initialise(qp);
        }
        attach(*connection.release(), own);
    });
}

void Manager::lookup(const rdmadev_address &peer, const core::CmParam &param)
{
    worker_.on_engine([&] {
        check_polled();
        NewConnection connection =
            add_connection(path_to(peer, param), peer.port, Stage::looking_up, param);
        transport_.aim_at_port(connection->path, service_id(RDMADEV_QPT_UD, peer.port));
        begin_exchange(*connection, opening(Kind::lookup, *connection, RDMADEV_QPT_UD, param));
        connection.release()->exchange->lookup_context = param.context;
    });
}

void Manager::accept(core::CmRequest &request, core::Qp &qp, const core::CmParam &param)
{
    worker_.on_engine([&] {
        const auto &asked = static_cast<const Request &>(request);
        if (asked.type != RDMADEV_QPT_UD) {
            accept_connection(asked, static_cast<QueuePair &>(qp), param);
            return;
        }
        Message answer = asked.message.answer(Kind::lookup_answer, 0);
        answer.set(lookup::kQpNum, qp.num());
        answer.set(lookup::kQkey, qp.attr().qkey);
        answer.set_private_data(param.private_data);
        conclude(asked, answer);
    });
}

rdmadev_path Manager::path_back(const Request &request) noexcept
{
    constexpr uint32_t kPriorities = 8;
    rdmadev_path path = request.origin;
    path.flow_label = request.message.get(request::kFlowLabel);
    path.traffic_class = request.message.get<uint8_t>(request::kTrafficClass);
    path.priority = static_cast<uint8_t>(request.message.get(request::kServiceLevel) % kPriorities);
    return path;
}

void Manager::accept_connection(const Request &request, QueuePair &qp, const core::CmParam &param)
{
    check_free(qp);
    const Message &asked = request.message;
    const PeerNumber id = request.id();
    rdmadev_path path = path_back(request);
    path.traffic_class = param.traffic_class != 0 ? param.traffic_class : path.traffic_class;
    path.priority = param.priority != 0 ? param.priority : path.priority;
    rdmadev_qp_attr attr = wishes(qp, path, param);
    take_offer(attr, request::kOffer, asked);
    attr.path_mtu = mtu_bytes(asked.get(request::kMtu));
    if (!param.conn_given) {
        attr.timeout = std::max(attr.timeout, asked.get<uint8_t>(request::kAckTimeout));
    }

    NewConnection connection = add_connection(path, asked.source_port(), Stage::accepting, param);
    connection->remote_id = id.number;
    connection->remote_qp_num = attr.dest_qp_num;
    Message reply = asked.answer(Kind::reply, directory_.disguise(connection->number));
    make_offer(reply, reply::kOffer, qp, attr);

    reply.set_private_data(param.private_data);
    begin_exchange(*connection, reply);
    if (!connection->moves_own_qp) {
        core::bring_up(qp, attr);
    }

    Connection &accepted = *connection.release();
    attach(accepted, qp);
    if (directory_.accept(id, accepted.number)) {
        // If the QP is another's, that was a request of the client's before it restarted, or this
        // is. Whichever it does not know, it will refuse.
        directory_.bind({id.peer, attr.dest_qp_num}, id.number, accepted.number);
    } else {
        const Message gave_up = reply.refusal(Reason::timeout);
        close(accepted, RDMADEV_CM_CAUSE_REJECTED, &gave_up);
    }
}

void Manager::establish(core::Qp &qp)
{
    worker_.on_engine([&] {
        Connection *connection = connections_.find(static_cast<QueuePair &>(qp).connection());
        if (connection == nullptr || !connection->moves_own_qp ||
            connection->stage != Stage::replied) {
            core::fail(EINVAL, "the QP has not had REPLIED, or the attempt has ended since");
        }
        confirm(*connection);
    });
}

void Manager::confirm(Connection &connection) noexcept
{
    send(connection.path, message_for(connection, Kind::ready));
    connection.stage = Stage::established;
    connection.exchange.reset();
}

void Manager::reject(core::CmRequest &request, core::PrivateData private_data)
{
    worker_.on_engine([&] {
        const auto &asked = static_cast<const Request &>(request);
        conclude(asked, asked.message.refusal(Reason::application, private_data));
    });
}

void Manager::disconnect(core::Qp &qp)
{
    worker_.on_engine([&] {
        auto &own = static_cast<QueuePair &>(qp);
        if (own.connection() == 0) {
            core::fail(ENOTCONN,
                       "the connection manager does not have this QP; to end a connection "
                       "that was made by hand, use rdmadev_qp_drain()");
        }
        Connection &connection = *connections_.find(own.connection());
        hang_up(connection);
        if (!connection.moves_own_qp) {
            own.enter_error();
        }
    });
}

bool Manager::settle(const Notice &notice) noexcept
{
    if (notice.listener != nullptr) {
        --notice.listener->waiting;
        const auto &request = static_cast<const Request &>(*notice.event.request);
        const bool withdrawn = directory_.is_withdrawn(request);
        if (withdrawn) {
            directory_.finish(request, nullptr, transport_.now());
        }
        return !withdrawn;
    }
    Connection *connection = connections_.find(notice.connection);
    if (connection == nullptr || connection->qp == nullptr) {
        return notice.connection == 0;
    }
    if (!notice.is_reply || connection->stage != Stage::replied) {
        return !notice.is_reply;
    }
    try {
        core::check_connectable(*connection->qp);
        core::bring_up(*connection->qp, connection->exchange->wanted);
    } catch (const std::exception &) { // The application has moved the QP meanwhile.
        give_up(*connection, Reason::application, RDMADEV_CM_CAUSE_LOCAL);
        return false;
    }
    confirm(*connection);
    return true;
}

uint32_t Manager::poll(std::span<rdmadev_cm_event> events) noexcept
{
    if (!worker_.cm_events().waiting()) {
        return 0;
    }
    std::span<rdmadev_cm_event> unfilled = events;
    worker_.on_engine([this, &unfilled] {
        for (; !unfilled.empty() && !notices_.empty(); notices_.pop_front()) {
            if (settle(notices_.front())) {
                unfilled.front() = notices_.front().event;
                unfilled = unfilled.subspan(1);
            }
        }
        worker_.cm_events().set(!notices_.empty());
    });
    const size_t count = events.size() - unfilled.size();
    for (const rdmadev_cm_event &event : events.first(count)) {
        core::log_cm_event(worker_.device().info(), event);
    }
    return static_cast<uint32_t>(count);
}

} // namespace rdmadev::soft::cm
