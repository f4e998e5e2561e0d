// SPDX-License-Identifier: BSD-3-Clause
// The life of a connection: its timer, its messages on their way out, and its end.

#include "manager.hpp"

#include "../device.hpp"
#include "diagnosis.hpp"

namespace rdmadev::soft::cm {
namespace {

constexpr uint32_t kMaxConnections = 1U << 21U;
constexpr size_t kMaxAnswers = 1U << 15U;

// A message is first repeated after this share of the timeout, and never later than after that. It
// comes to 12 repeats, of the 15 that a request says it may have.
constexpr int kFirstShare = 256;
constexpr int kLargestShare = 8;

/// A peer tells our QPs from other hosts' by it, so it is the same after a restart, and differs
/// between two devices on one port.
uint64_t guid_of(const core::IpAddress &address) noexcept
{
    constexpr uint64_t kLocallyAdministered = 0x02;
    const uint64_t hash = address.hash();
    return kLocallyAdministered << 56U | ((hash ^ hash >> 56U) & ~uint64_t{0} >> 8U);
}

bool has_mac(const rdmadev_path &path) noexcept
{
    return std::ranges::any_of(path.mac, std::identity{});
}

} // namespace

Manager::Manager(Worker &worker, Transport &transport)
    : worker_(worker), transport_(transport), directory_(worker.soft_device().directory()),
      address_(worker.device().info().gid), guid_(guid_of(address_)),
      // A worker that takes another's place should not repeat its numbers.
      connections_((worker.index() << Directory::kWorkerShift) + 1 +
                       core::unpredictable() % kMaxConnections,
                   2 * kMaxConnections, kMaxConnections, "connections and lookups")
{
    worker.watch_connections(*this);
}

Manager::~Manager()
{
    connections_.for_each([this](Connection &orphan) { close(orphan, RDMADEV_CM_CAUSE_LOCAL); });
}

Manager::Exchange::Exchange(Manager &owner, Connection &of, const Message &first)
    : Timer(owner.worker_.timers()), manager(owner), connection(of), message(first),
      deadline(owner.transport_.now() + of.timeout), interval(Time{of.timeout} / kFirstShare)
{
    rdmadev_path wanted_path = of.path;
    std::ranges::fill(wanted_path.mac, 0);
    next_hop = owner.transport_.find_next_hop(wanted_path, [this] {
        const rdmadev_path before = connection.path;
        next_hop->fill_in(connection.path);
        if (connection.stage != Stage::replied &&
            !std::ranges::equal(before.mac, connection.path.mac)) {
            send_soon();
        }
    });
    send_soon();
    wait();
}

void Manager::Exchange::send_soon() noexcept
{
    next_hop->fill_in(connection.path);
    if (has_mac(connection.path) && !hook.linked()) {
        turn = manager.answers_sent_ + manager.answers_.size();
        manager.due_.push_back(hook);
    }
}

void Manager::Exchange::wait() noexcept
{
    start(std::min(manager.transport_.now() + interval, deadline));
}

void Manager::Exchange::slow_down() noexcept
{
    interval = Time{connection.timeout} / kLargestShare;
    wait();
}

void Manager::Exchange::on_timer() noexcept
{
    if (manager.transport_.now() >= deadline) {
        manager.on_deadline(connection);
        return;
    }
    if (!hook.linked()) {
        next_hop->doubt();
        send_soon();
        interval = std::min(interval * 2, Time{connection.timeout} / kLargestShare);
    }
    wait();
}

void Manager::transmit(uint32_t limit) noexcept
{
    core::WorkerCounters &counters = worker_.counters();
    for (; limit != 0 && has_output(); --limit) {
        // In one order: an RTU must not be overtaken by its DREQ, nor that by endless answers.
        if (due_.empty() || due_.front()->turn > answers_sent_) {
            if (!transport_.send(answers_.front().path, answers_.front().message)) {
                return;
            }
            answers_.pop_front();
            ++answers_sent_;
        } else {
            Exchange &exchange = *due_.front();
            if (!transport_.send(exchange.connection.path, exchange.message)) {
                return;
            }
            due_.pop_front();
            counters.cm_retries.add(std::exchange(exchange.sent, true) ? 1 : 0);
            exchange.wait();
        }
        counters.cm_tx_messages.add();
    }
}

void Manager::send(const rdmadev_path &path, const Message &message) noexcept
{
    try {
        if (answers_.size() < kMaxAnswers) {
            answers_.push_back({path, message});
        }
    } catch (const std::bad_alloc &) { // NOLINT(bugprone-empty-catch): the peer asks again.
    }
}

Manager::NewConnection Manager::add_connection(const rdmadev_path &path, uint16_t port, Stage stage,
                                               const core::CmParam &param)
{
    auto connection =
        std::make_unique<Connection>(Connection{.path = path,
                                                .timeout = param.timeout,
                                                .port = port,
                                                .stage = stage,
                                                .is_server = stage == Stage::accepting,
                                                .moves_own_qp = param.terms != nullptr});
    connection->number = connections_.insert(*connection);
    return {connection.release(), Discard{this}};
}

void Manager::Discard::operator()(Connection *connection) const noexcept
{
    manager->directory_.unbind(connection->peer(connection->remote_qp_num), connection->number);
    manager->connections_.erase(connection->number);
    std::default_delete<Connection>{}(connection);
}

void Manager::attach(Connection &connection, QueuePair &qp) noexcept
{
    if (qp.connection() != 0) {
        on_reset(qp.connection()); // That of an attempt that failed.
    }
    qp.set_connection(connection.number);
    connection.qp = &qp;
    connection.qp_num = qp.num();
}

void Manager::begin_exchange(Connection &connection, const Message &message)
{
    connection.exchange = std::make_unique<Exchange>(*this, connection, message);
}

Message Manager::message_for(const Connection &connection, Kind kind) const noexcept
{
    const uint32_t id = directory_.disguise(connection.number);
    const uint64_t transaction = connection.exchange
                                     ? connection.exchange->message.get<uint64_t>(kTransaction)
                                     : uint64_t{static_cast<uint16_t>(kind)} << 32U | id;
    return {kind, transaction, id, connection.remote_id};
}

Message Manager::disconnect_request(const Connection &connection) const noexcept
{
    Message request = message_for(connection, Kind::disconnect);
    request.set(kDisconnectedQp, connection.remote_qp_num);
    return request;
}

Manager::Notice Manager::notice_of(const Connection &connection, rdmadev_cm_event_type type,
                                   const Message *message) noexcept
{
    const QueuePair *qp = connection.qp;
    Notice notice{
        .event = {.type = type,
                  .qp = connection.qp,
                  .context = qp != nullptr ? qp->context() : connection.exchange->lookup_context,
                  .peer = {connection.path.gid, connection.port},
                  .qp_type = qp != nullptr ? qp->type() : RDMADEV_QPT_UD,
                  .qp_num = connection.remote_qp_num,
                  .is_server = connection.is_server},
        .connection = qp != nullptr ? connection.number : 0};
    if (message == nullptr) {
        return notice;
    }
    rdmadev_cm_event &event = notice.event;
    event.private_data_len = static_cast<uint32_t>(message->private_data().size());
    std::ranges::copy(message->private_data(), std::begin(event.private_data));
    if (message->kind() == Kind::reject) {
        event.reject_reason = message->get<uint16_t>(reject::kReason);
    } else if (message->kind() == Kind::lookup_answer && type == RDMADEV_CM_FAILED) {
        const bool absent =
            message->get<LookupStatus>(lookup::kStatus) == LookupStatus::no_listener;
        event.reject_reason =
            static_cast<uint16_t>(absent ? Reason::no_listener : Reason::application);
    }
    return notice;
}

// NOLINTNEXTLINE(bugprone-exception-escape): an event must not be lost, so there is no way on.
void Manager::notify(const Notice &notice) noexcept
{
    notices_.push_back(notice);
    worker_.announce(worker_.cm_events());
}

void Manager::establish(Connection &connection) noexcept
{
    if (connection.stage == Stage::accepting) {
        connection.stage = Stage::established;
        connection.exchange.reset();
        directory_.establish(connection.peer(connection.remote_id), connection.remote_qp_num);
        notify(notice_of(connection, RDMADEV_CM_ESTABLISHED));
    }
}

void Manager::hang_up(Connection &connection) noexcept
{
    switch (connection.stage) {
    case Stage::looking_up:
    case Stage::requesting:
    case Stage::replied:
    case Stage::accepting:
        give_up(connection,
                connection.stage == Stage::requesting ? Reason::timeout : Reason::application,
                RDMADEV_CM_CAUSE_LOCAL);
        break;
    case Stage::established:
        connection.stage = Stage::disconnecting;
        try {
            begin_exchange(connection, disconnect_request(connection));
        } catch (const std::exception &) {
            send(connection.path, disconnect_request(connection));
            close(connection, RDMADEV_CM_CAUSE_LOCAL);
        }
        break;
    case Stage::disconnecting:
        break;
    case Stage::closed:
        if (connection.qp == nullptr) {
            Discard{this}(&connection);
        }
        break;
    }
}

void Manager::give_up(Connection &connection, Reason reason, rdmadev_cm_cause cause) noexcept
{
    const Stage stage = connection.stage;
    Message refusal = message_for(connection, Kind::reject);
    refusal.set(reject::kReason, reason);
    const Subject answered = stage == Stage::replied ? Subject::reply : Subject::request;
    refusal.set(reject::kSubject, reason == Reason::timeout ? Subject::other : answered);
    if (reason == Reason::timeout) { // The peer finds the connection by our GUID and id.
        refusal.set(reject::kInfoLength, sizeof guid_);
        refusal.set(reject::kGuid, guid_);
    }
    if (stage == Stage::accepting) {
        directory_.finish(connection.peer(connection.remote_id), connection.number, &refusal,
                          transport_.now());
    }
    if (stage != Stage::looking_up && (stage != Stage::requesting || connection.exchange->sent)) {
        send(connection.path, refusal);
    }
    close(connection, cause);
}

void Manager::close(Connection &connection, rdmadev_cm_cause cause, const Message *message) noexcept
{
    const Stage stage = std::exchange(connection.stage, Stage::closed);
    if (connection.qp != nullptr || stage == Stage::looking_up) {
        Notice notice = notice_of(
            connection, stage >= Stage::established ? RDMADEV_CM_DISCONNECTED : RDMADEV_CM_FAILED,
            message);
        notice.event.cause = cause;
        notify(notice);
    }
    if (connection.qp != nullptr && stage >= Stage::accepting && !connection.moves_own_qp) {
        connection.qp->enter_error();
    }
    if (connection.is_server) {
        directory_.finish(connection.peer(connection.remote_id), connection.number, nullptr,
                          transport_.now());
    }
    directory_.unbind(connection.peer(connection.remote_qp_num), connection.number);
    connection.exchange.reset();
    if (connection.qp == nullptr) {
        Discard{this}(&connection);
    }
}

void Manager::on_deadline(Connection &connection) noexcept
{
    rdmadev_cm_cause cause = RDMADEV_CM_CAUSE_TIMED_OUT;
    if (!worker_.device().link_is_up()) {
        cause = RDMADEV_CM_CAUSE_LINK_DOWN;
    } else if (!has_mac(connection.path)) {
        cause = RDMADEV_CM_CAUSE_NO_NEIGHBOUR;
    }
    if (connection.stage == Stage::disconnecting) {
        close(connection, cause);
    } else {
        give_up(connection, Reason::timeout, cause);
    }
}

void Manager::end_stale(uint32_t number) // NOLINT(misc-no-recursion): on another worker
{
    if (number == 0) {
        return;
    }
    if (const uint32_t index = number >> Directory::kWorkerShift; index != worker_.index()) {
        worker_.soft_device().post_office().send(index, [number](Worker &other) {
            static_cast<Manager &>(other.connection_manager()).end_stale(number);
        });
    } else if (Connection *old = connections_.find(number);
               old != nullptr && old->stage != Stage::closed) {
        // If this end was leaving anyway, the peer may just have been quick to use its QP again.
        const bool leaving = old->stage == Stage::disconnecting;
        worker_.counters().cm_stale_connections.add(leaving ? 0 : 1);
        send(old->path, disconnect_request(*old));
        close(*old, leaving ? RDMADEV_CM_CAUSE_LOCAL : RDMADEV_CM_CAUSE_STALE);
    }
}

void Manager::on_peer_gone(uint32_t number) noexcept
{
    Connection &connection = *connections_.find(number);
    if (connection.stage != Stage::closed) {
        close(connection, connection.stage == Stage::disconnecting ? RDMADEV_CM_CAUSE_LOCAL
                                                                   : RDMADEV_CM_CAUSE_PEER);
    }
}

void Manager::on_first_request(uint32_t number) noexcept
{
    establish(*connections_.find(number));
}

void Manager::on_reset(uint32_t number) noexcept
{
    Connection &connection = *connections_.find(number);
    connection.qp = nullptr;
    hang_up(connection);
}

void Manager::examine(uint32_t number, core::Diagnosis &diagnosis)
{
    using core::Wait;
    const Connection &connection = *connections_.find(number);
    const rdmadev_address address{connection.path.gid, connection.port};
    std::array<char, RDMADEV_ADDRESS_STRLEN> room{};
    const char *peer = rdmadev_address_format(&address, room.data());
    diagnosis.fact("manager", "{} {}", connection.is_server ? "asked by" : "has asked", peer);
    const char *awaited = nullptr;
    switch (connection.stage) {
    case Stage::requesting:
        awaited = "accept or reject it";
        break;
    case Stage::accepting:
        awaited = "confirm that it is connected";
        break;
    case Stage::disconnecting:
        awaited = "confirm the disconnection";
        break;
    case Stage::replied:
        diagnosis.wait(Wait::connection, "the peer has accepted, and {} is next",
                       connection.moves_own_qp ? "rdmadev_establish()" : "rdmadev_cm_poll()");
        return;
    case Stage::looking_up:
    case Stage::established:
    case Stage::closed:
        return;
    }
    const Time left = connection.exchange->deadline - transport_.now();
    if (left < Time{}) {
        worker_.blame_polling(diagnosis, "hear the peer's answer, or to time out");
    }
    if (core::IpAddress{address.gid} != address_) {
        diagnosis.consider_link(worker_.device());
    }
    if (!has_mac(connection.path)) {
        diagnosis.wait(Wait::arp, "the next hop to {} has not told its MAC address", peer);
    }
    diagnosis.wait(Wait::connection, "{} has {} ms left to {}", peer,
                   std::max(left, Time{}) / std::chrono::milliseconds{1}, awaited);
}

} // namespace rdmadev::soft::cm
