// SPDX-License-Identifier: BSD-3-Clause
// What the connection manager does with each message that arrives.

#include "manager.hpp"

#include "../device.hpp"

namespace rdmadev::soft::cm {
namespace {

/// 4.096 us * 2^24, or about a minute: how long the peer is asked to wait for our application.
constexpr uint32_t kPatience = 24;

rdmadev_cm_terms terms_of(const Message &message, const Offer &offer, rdmadev_path path,
                          uint32_t mtu) noexcept
{
    std::ranges::fill(path.mac, 0); // A QP follows its next hop for itself.
    const bool is_request = message.kind() == Kind::request;
    return {.path = path,
            .mtu = mtu,
            .rq_psn = message.get(offer.psn),
            .max_rd_atomic = message.get<uint8_t>(offer.initiator_depth),
            .max_dest_rd_atomic = message.get<uint8_t>(offer.responder_resources),
            .timeout = is_request ? message.get<uint8_t>(request::kAckTimeout) : uint8_t{0},
            .retry_cnt = is_request ? message.get<uint8_t>(request::kRetryCount) : uint8_t{0},
            .rnr_retry = message.get<uint8_t>(offer.rnr_retry),
            .has_srq = message.get(offer.has_srq) != 0};
}

} // namespace

void Manager::receive(const rdmadev_path &origin, std::span<const std::byte> bytes) noexcept
{
    if (const auto message = Message::parse(bytes)) {
        worker_.counters().cm_rx_messages.add();
        route(origin, *message);
    } else {
        worker_.counters().cm_rx_dropped.add();
    }
}

std::optional<uint32_t> Manager::follows_data_to(std::span<const std::byte> bytes) const noexcept
{
    const auto message = Message::parse(bytes);
    return message && message->kind() == Kind::disconnect
               ? std::optional{directory_.disguise(message->get(kRemoteId)) >>
                               Directory::kWorkerShift}
               : std::nullopt;
}

// NOLINTBEGIN(misc-no-recursion): a letter runs later, on another worker.

bool Manager::forward(uint32_t worker, const rdmadev_path &origin, const Message &message)
{
    if (worker == worker_.index()) {
        return false;
    }
    const PostOffice::Result result =
        worker_.soft_device().post_office().send(worker, [origin, message](Worker &other) {
            static_cast<Manager &>(other.connection_manager()).route(origin, message);
        });
    worker_.counters().cm_rx_dropped.add(result == PostOffice::Result::full ? 1 : 0);
    return result != PostOffice::Result::absent;
}

void Manager::route(const rdmadev_path &origin, const Message &message) noexcept
try {
    const Kind kind = message.kind();
    if (kind == Kind::request || kind == Kind::lookup) {
        const auto listener = directory_.find_listener(message.get<ServiceId>(request::kService));
        if (!listener || *listener == worker_.index()) {
            on_request(origin, message);
        } else if (!forward(*listener, origin, message)) {
            worker_.counters().cm_rx_dropped.add();
        }
        return;
    }
    const uint32_t id = message.get(kind == Kind::lookup_answer ? kLocalId : kRemoteId);
    // A client that has had no reply does not know our id.
    const uint32_t number =
        kind == Kind::reject && id == 0
            ? directory_.withdraw({core::IpAddress{origin.gid}, message.get(kLocalId)},
                                  transport_.now())
            : directory_.disguise(id);
    if (number == 0 || forward(number >> Directory::kWorkerShift, origin, message)) {
        return;
    }
    Connection *connection = connections_.find(number);
    if (connection == nullptr || connection->stage == Stage::closed ||
        core::IpAddress{connection->path.gid} != core::IpAddress{origin.gid} ||
        (connection->stage >= Stage::replied && connection->remote_id != message.get(kLocalId))) {
        on_stray(origin, message);
    } else if (!on_message(*connection, origin, message)) {
        worker_.counters().cm_rx_dropped.add();
    }
} catch (const std::exception &) { // Out of memory or numbers: as if it had been lost.
    worker_.counters().cm_rx_dropped.add();
}

// NOLINTEND(misc-no-recursion)

void Manager::ask_to_wait(const rdmadev_path &origin, const Message &message, uint32_t id) noexcept
{
    Message wait = message.answer(Kind::wait, id);
    wait.set(reject::kSubject, message.kind() == Kind::request ? Subject::request : Subject::reply);
    wait.set(kServiceTimeout, kPatience);
    send(origin, wait);
}

bool Manager::is_repeated(const Request &request)
{
    const Message &message = request.message;
    const bool connects = message.kind() == Kind::request;
    const Directory::History history = directory_.recall(
        request.id(), connects ? std::optional{message.get(request::kOffer.qp_num)} : std::nullopt,
        transport_.now());
    if (history.stage == Directory::History::Stage::unknown) {
        return false;
    }
    worker_.counters().cm_duplicates.add();
    if (history.answer) {
        send(request.origin, *history.answer);
    } else if (history.stage == Directory::History::Stage::unanswered && connects) {
        ask_to_wait(request.origin, message, 0);
    }
    return true; // A reply is repeated by its own timer.
}

void Manager::conclude(const Request &request, const Message &answer) noexcept
{
    send(request.origin, answer);
    directory_.finish(request, &answer, transport_.now());
}

void Manager::on_request(const rdmadev_path &origin, const Message &message)
{
    const bool connects = message.kind() == Kind::request;
    const auto found = listeners_.find(message.get<ServiceId>(request::kService));
    Listener *listener = found != listeners_.end() ? found->second : nullptr;
    const Request request{
        {{}, &worker_.device(), listener != nullptr ? listener->attr.type : rdmadev_qp_type{}},
        origin,
        message};
    if (is_repeated(request)) {
        return;
    }
    if (listener == nullptr || connects == (request.type == RDMADEV_QPT_UD) ||
        !message.is_addressed_to(address_)) {
        conclude(request, message.refusal(Reason::no_listener));
        return;
    }
    const uint32_t qp_num = connects ? message.get(request::kOffer.qp_num) : 0;
    if (connects) {
        const uint32_t mtu = message.get(request::kMtu);
        const uint32_t largest = mtu_code(worker_.device().info().mtu);
        if (message.get(request::kTransport) != request.type - RDMADEV_QPT_RC) {
            conclude(request, message.refusal(Reason::wrong_transport));
            return;
        }
        if (mtu == 0 || mtu > largest) {
            Message refusal = message.refusal(Reason::path_mtu);
            refusal.set(reject::kInfoLength, 1);
            refusal.set(reject::kAcceptableMtu, largest);
            conclude(request, refusal);
            return;
        }
        if (const uint32_t old = directory_.evict({request.id().peer, qp_num}); old != 0) {
            conclude(request, message.refusal(Reason::stale));
            end_stale(old);
            return;
        }
    }
    Request *kept =
        listener->waiting < listener->attr.backlog ? directory_.add_request(request) : nullptr;
    if (kept == nullptr) {
        worker_.counters().cm_rx_dropped.add();
        return;
    }
    Notice notice{
        .event = {.type = RDMADEV_CM_REQUEST,
                  .request = kept,
                  .context = listener->attr.context,
                  .peer = {origin.gid, message.source_port()},
                  .qp_type = request.type,
                  .qp_num = qp_num,
                  .is_server = true,
                  .private_data_len = static_cast<uint32_t>(message.private_data().size())},
        .listener = listener};
    std::ranges::copy(message.private_data(), std::begin(notice.event.private_data));
    if (connects) {
        notice.event.terms = terms_of(message, request::kOffer, path_back(request),
                                      mtu_bytes(message.get(request::kMtu)));
    }
    ++listener->waiting;
    notify(notice);
}

void Manager::on_stray(const rdmadev_path &origin, const Message &message) noexcept
{
    // Whoever believes in a connection that we do not have is told so.
    if (message.kind() == Kind::disconnect) {
        send(origin, message.answer(Kind::disconnected, message.get(kRemoteId)));
    } else if (message.kind() == Kind::reply || message.kind() == Kind::ready) {
        send(origin, message.refusal(Reason::unknown_connection));
    }
    worker_.counters().cm_rx_dropped.add();
}

bool Manager::on_message(Connection &connection, const rdmadev_path &origin, const Message &message)
{
    const Stage stage = connection.stage;
    if ((stage == Stage::looking_up) != (message.kind() == Kind::lookup_answer)) {
        return false;
    }
    switch (message.kind()) {
    case Kind::reply:
        return on_reply(connection, origin, message);
    case Kind::reject:
        return on_reject(connection, message);
    case Kind::ready:
        establish(connection);
        return connection.is_server;
    case Kind::wait:
        if (stage != Stage::requesting && stage != Stage::accepting) {
            return false;
        }
        connection.exchange->slow_down();
        return true;
    case Kind::disconnect:
        send(origin, message.answer(Kind::disconnected, message.get(kRemoteId)));
        return on_disconnect(connection, message);
    case Kind::disconnected:
        if (stage == Stage::disconnecting) {
            close(connection, RDMADEV_CM_CAUSE_LOCAL);
        }
        return stage == Stage::disconnecting;
    case Kind::lookup_answer:
        on_lookup_answer(connection, message);
        return true;
    default:
        return false;
    }
}

bool Manager::on_reply(Connection &connection, const rdmadev_path &origin, const Message &reply)
{
    if (connection.is_server) {
        return false;
    }
    if (connection.stage != Stage::requesting) {
        worker_.counters().cm_duplicates.add();
        if (connection.stage == Stage::replied) {
            ask_to_wait(origin, reply, reply.get(kRemoteId));
        } else {
            send(origin, reply.answer(Kind::ready, reply.get(kRemoteId)));
        }
        return true;
    }
    const uint32_t qp_num = reply.get(reply::kOffer.qp_num);
    const uint32_t old =
        directory_.bind(connection.peer(qp_num), reply.get(kLocalId), connection.number);
    connection.remote_id = reply.get(kLocalId);
    connection.remote_qp_num = qp_num;
    connection.stage = Stage::replied;
    transport_.aim_at_sender(connection.path, origin);
    Exchange &exchange = *connection.exchange;
    exchange.stop();
    exchange.hook.unlink();
    take_offer(exchange.wanted, reply::kOffer, reply);
    Notice notice = notice_of(
        connection, connection.moves_own_qp ? RDMADEV_CM_REPLIED : RDMADEV_CM_ESTABLISHED, &reply);
    notice.event.terms = terms_of(reply, reply::kOffer, connection.path, exchange.wanted.path_mtu);
    notice.is_reply = !connection.moves_own_qp;
    end_stale(old);
    notify(notice);
    return true;
}

bool Manager::on_reject(Connection &connection, const Message &message)
{
    const auto reason = message.get<Reason>(reject::kReason);
    if (connection.stage == Stage::disconnecting) {
        close(connection, RDMADEV_CM_CAUSE_LOCAL);
    } else if (connection.stage != Stage::requesting || !try_again(connection, message)) {
        close(connection,
              reason == Reason::no_listener ? RDMADEV_CM_CAUSE_NO_LISTENER
                                            : RDMADEV_CM_CAUSE_REJECTED,
              &message);
    }
    return true;
}

bool Manager::try_again(Connection &connection, const Message &refusal)
{
    Exchange &exchange = *connection.exchange;
    auto reason = refusal.get<Reason>(reject::kReason);
    if (reason == Reason::vendor_options &&
        Reason{refusal.private_data().front()} == Reason::path_mtu) {
        reason = Reason::path_mtu;
    }
    const uint32_t mtu = mtu_code(exchange.wanted.path_mtu);
    // A peer ends the stale connection as it refuses, which may take it a moment.
    const bool later =
        reason == Reason::stale && transport_.now() + exchange.interval < exchange.deadline;
    const bool smaller = reason == Reason::path_mtu && mtu != mtu_code(core::kSmallestMtu);
    const bool standard = reason == Reason::vendor_options && exchange.wanted.selective_recovery;
    if (!later && !smaller && !standard) {
        return false;
    }
    // Under a new id, since the peer would take the same one for a copy.
    const uint32_t number = connections_.insert(connection);
    connections_.erase(std::exchange(connection.number, number));
    connection.qp->set_connection(number);
    exchange.message.set(kLocalId, directory_.disguise(number));
    exchange.message.set(kTransaction,
                         exchange.message.get<uint64_t>(kTransaction) + (uint64_t{1} << 32U));
    exchange.sent = false;
    if (later) {
        exchange.hook.unlink();
        exchange.wait();
        return true;
    }
    if (standard) {
        exchange.wanted.selective_recovery = false;
        exchange.message.offer_selective_recovery(request::kOffer, false);
    } else {
        const uint32_t named =
            refusal.get(reject::kInfoLength) != 0 ? refusal.get(reject::kAcceptableMtu) : 0;
        const uint32_t lower = named != 0 && named < mtu ? named : mtu - 1;
        exchange.wanted.path_mtu = mtu_bytes(lower);
        exchange.message.set(request::kMtu, lower);
    }
    exchange.send_soon();
    return true;
}

bool Manager::on_disconnect(Connection &connection, const Message &message) noexcept
{
    if (connection.stage == Stage::requesting ||
        message.get(kDisconnectedQp) != connection.qp_num) {
        return false;
    }
    establish(connection); // If the RTU was lost.
    close(connection, connection.stage == Stage::disconnecting ? RDMADEV_CM_CAUSE_LOCAL
                                                               : RDMADEV_CM_CAUSE_PEER);
    return true;
}

void Manager::on_lookup_answer(Connection &connection, const Message &answer) noexcept
{
    const auto status = answer.get<LookupStatus>(lookup::kStatus);
    if (status != LookupStatus::found) {
        close(connection,
              status == LookupStatus::no_listener ? RDMADEV_CM_CAUSE_NO_LISTENER
                                                  : RDMADEV_CM_CAUSE_REJECTED,
              &answer);
        return;
    }
    Notice notice = notice_of(connection, RDMADEV_CM_RESOLVED, &answer);
    notice.event.qp_num = answer.get(lookup::kQpNum);
    notice.event.qkey = answer.get(lookup::kQkey);
    notify(notice);
    Discard{this}(&connection);
}

} // namespace rdmadev::soft::cm
