// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

namespace testrdma {
namespace {

using namespace std::chrono_literals;
using rdmadev::check;

/// The options of a call to the connection manager, and what they point to.
class CmParam {
public:
    explicit CmParam(const Arguments &arguments)
        : data_(arguments.has("data") ? arguments.get<Bytes>("data") : Bytes{}),
          conn_(connection_param(arguments))
    {
        const auto timeout = arguments.has("timeout") ? arguments.time("timeout") : 5s;
        if (timeout < 1ms || timeout > 1h) {
            fail("the connection manager's timeout must be from 1ms to 60min");
        }
        // A server that sets nothing follows its client.
        const bool tuned = arguments.has("access") || arguments.has("ack-timeout") ||
                           arguments.has("retries") || arguments.has("rnr-retries") ||
                           arguments.has("rnr-timer") || arguments.has("recovery");
        param = {.private_data = data_.data(),
                 .private_data_len = static_cast<uint32_t>(data_.size()),
                 .timeout_ms = static_cast<uint32_t>(timeout / 1ms),
                 .conn = tuned ? &conn_ : nullptr,
                 .max_rd_atomic = arguments.number("reads"),
                 .mtu = arguments.number("mtu"),
                 .traffic_class = arguments.number<uint8_t>("traffic-class"),
                 .priority = arguments.number<uint8_t>("priority")};
    }
    CmParam(const CmParam &) = delete;
    CmParam &operator=(const CmParam &) = delete;
    ~CmParam() = default;

    /// By when the library will have given its own verdict: it waits for a next hop, and then for
    /// the peer.
    [[nodiscard]] std::chrono::nanoseconds longest() const
    {
        return 2ms * param.timeout_ms + kPatience;
    }

    rdmadev_cm_param param{};

private:
    Bytes data_;
    rdmadev_conn_param conn_;
};

rdmadev_address chosen_host(const Arguments &arguments)
{
    auto host = arguments.get<rdmadev_address>("HOST");
    const auto port = arguments.number<uint16_t>("port", host.port);
    if (host.port != 0 && host.port != port) {
        fail("HOST has port {}, and 'port' says {}", host.port, port);
    }
    host.port = port != 0 ? port : types::kUsualPort;
    return host;
}

/// Throws if the command is to wait for what cannot come.
void require_running(const Worker &worker, const Arguments &arguments)
{
    if (worker.paused && !arguments.has("nowait")) {
        fail("{0} is paused: use 'resume {0}' first, or add 'nowait'", worker.name);
    }
}

/// Waits for an event from serial number @p first on. Throws if it is a failure.
CmEvent await_event(Session &session, uint64_t first, const Manager::Filter &concerns_it,
                    std::chrono::nanoseconds timeout)
{
    std::optional<CmEvent> outcome;
    const auto arrived = [&] {
        outcome = session.manager.take(
            [&](const CmEvent &entry) { return entry.serial >= first && concerns_it(entry); });
        return outcome.has_value();
    };
    if (!session.wait_until(arrived, timeout)) {
        fail("timed out with no word from the connection manager");
    }
    if (outcome->is_failure()) {
        fail("{}", outcome->describe());
    }
    return *outcome;
}

/// Waits for the event that ends what was just begun, and prints it. Throws if that is a failure.
rdmadev_cm_event await_outcome(Session &session, const Manager::Filter &concerns_it,
                               std::chrono::nanoseconds timeout)
{
    const CmEvent outcome = await_event(session, session.manager.serial(), concerns_it, timeout);
    fmt::print("{}\n", outcome.describe());
    return outcome.event;
}

void await_outcome(Session &session, const Arguments &arguments, const Qp &qp,
                   std::chrono::nanoseconds timeout)
{
    if (!arguments.has("nowait")) {
        await_outcome(
            session, [&](const CmEvent &entry) { return entry.subject == qp.name; }, timeout);
    }
}

size_t answer_limit(rdmadev_qp_type type, bool reject)
{
    if (type == RDMADEV_QPT_UD) {
        return RDMADEV_MAX_LOOKUP_ANSWER_DATA;
    }
    return reject ? RDMADEV_MAX_REJECT_DATA : RDMADEV_MAX_ACCEPT_DATA;
}

void require_suitable(const Qp &qp, const Worker &listening, rdmadev_qp_type type)
{
    if (&qp.worker.device != &listening.device) {
        fail("{} is on {}, and the listener on {}", qp.name, qp.worker.device.name,
             listening.device.name);
    }
    if (qp.type != type) {
        fail("{} is {}, and the listener is for {}", qp.name, rdmadev_qp_type_name(qp.type),
             rdmadev_qp_type_name(type));
    }
    if (type == RDMADEV_QPT_UD && qp.is_unconnected()) {
        fail("{0} is not ready for datagrams: use 'enable {0}' first", qp.name);
    }
}

void listen(Session &session, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    Listener::Policy policy{.accept_onto = arguments.find<Qp>("accept"),
                            .reject = arguments.has("reject"),
                            .data = arguments.has("data") ? arguments.get<Bytes>("data") : Bytes{}};
    const Qp *const qp = policy.accept_onto;
    const auto type =
        arguments.number<rdmadev_qp_type>("type", qp != nullptr ? qp->type : RDMADEV_QPT_RC);
    if (qp != nullptr && policy.reject) {
        fail("'accept' and 'reject' contradict each other");
    } else if (qp != nullptr) {
        require_suitable(*qp, worker, type);
    } else if (!policy.reject && arguments.has("data")) {
        fail("'data' goes with the answers of 'accept' or 'reject', so it needs one of them");
    }
    if (const size_t most = answer_limit(type, policy.reject); policy.data.size() > most) {
        fail("'data' has {} bytes, and this answer carries at most {}", policy.data.size(), most);
    }
    const rdmadev_listen_attr attr{.port = arguments.number<uint16_t>("port"),
                                   .type = type,
                                   .backlog = arguments.number("backlog")};
    const auto &listener =
        session.objects.create<Listener>(chosen_name(arguments), worker, attr, std::move(policy));
    fmt::print("{}: listening on {}\n", listener.name,
               format_address({worker.device.handle.info().gid, listener.handle.port()}));
}

void connect_address(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    require_connectable(qp);
    require_running(qp.worker, arguments);
    const CmParam options{arguments};
    qp.handle.connect(chosen_host(arguments), options.param);
    qp.stage = Qp::Stage::kConnecting;
    await_outcome(session, arguments, qp, options.longest());
}

/// Waits for a request, shows it unless the user has polled it, and has @p answer use it up.
void answer_oldest(Session &session, const Arguments &arguments,
                   const std::function<void(rdmadev_request *)> &answer)
{
    auto &listener = arguments.object<Listener>("LISTENER");
    if (listener.policy.reject || listener.policy.accept_onto != nullptr) {
        fail("{} answers its requests by itself", listener.name);
    }
    if (!session.wait_until([&] { return !listener.waiting.empty(); }, arguments.time("timeout"))) {
        fail("timed out with no request at {}", listener.name);
    }
    rdmadev_request *const request = listener.waiting.front();
    if (const auto unseen = session.manager.take(
            [&](const CmEvent &entry) { return entry.event.request == request; })) {
        fmt::print("{}\n", unseen->describe());
    }
    answer(request);
    listener.waiting.pop_front();
}

void accept(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    const auto &listener = arguments.object<Listener>("LISTENER");
    const bool connects = listener.type != RDMADEV_QPT_UD;
    require_suitable(qp, listener.worker, listener.type);
    if (connects) {
        require_connectable(qp);
        require_running(qp.worker, arguments);
    }
    const CmParam options{arguments};
    answer_oldest(session, arguments,
                  [&](rdmadev_request *request) { Manager::accept(request, qp, options.param); });
    if (connects) {
        await_outcome(session, arguments, qp, options.longest());
    }
}

void reject(Session &session, const Arguments &arguments)
{
    const CmParam options{arguments};
    answer_oldest(session, arguments, [&](rdmadev_request *request) {
        check(rdmadev_reject(request, arguments.object<Listener>("LISTENER").worker.handle,
                             options.param.private_data, options.param.private_data_len));
    });
}

void disconnect(Session &session, const Arguments &arguments)
{
    auto &qp = arguments.object<Qp>("QP");
    session.require_no_flow(qp);
    require_running(qp.worker, arguments);
    if (qp.stage == Qp::Stage::kNone) {
        fail("the connection manager did not connect {0}: use 'drain {0}' to stop it", qp.name);
    }
    qp.handle.disconnect();
    if (qp.stage != Qp::Stage::kEnded) {
        await_outcome(session, arguments, qp, arguments.time("timeout"));
    }
}

Pd &chosen_domain(const Session &session, const Arguments &arguments, const Device &device)
{
    Pd *pd = arguments.find<Pd>("pd");
    session.objects.for_each<Pd>(
        [&](Pd &other) { pd = pd == nullptr && other.uses.front() == &device ? &other : pd; });
    if (pd == nullptr) {
        fail("{} has no pd for the address handle: create one first", device.name);
    }
    return *pd;
}

void lookup(Session &session, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    const rdmadev_address host = chosen_host(arguments);
    if (arguments.has("as") && arguments.has("nowait")) {
        fail("'as' needs the answer, so it does not go with 'nowait'");
    }
    const std::string name = arguments.has("as") ? chosen_name(arguments, "as") : "";
    Pd *const pd =
        arguments.has("as") ? &chosen_domain(session, arguments, worker.device) : nullptr;
    require_running(worker, arguments);
    CmParam options{arguments};
    static uintptr_t serial = 0;
    options.param.context = reinterpret_cast<void *>(++serial);
    check(rdmadev_lookup(worker.handle, &host, &options.param));
    ++worker.lookups_due;
    if (arguments.has("nowait")) {
        return;
    }
    const rdmadev_cm_event event = await_outcome(
        session, [&](const CmEvent &entry) { return entry.event.context == options.param.context; },
        options.longest());
    if (pd != nullptr) {
        session.objects.create<Ah>(
            name, worker, *pd,
            Correspondent{modified_path({.gid = host.gid}, arguments), event.qp_num, event.qkey});
    }
}

void connect_via(Session &session, Listener &listener, Qp &qp, Qp &peer, const CmParam &options)
{
    const uint64_t first = session.manager.serial();
    const auto await = [&](const Object &one, const Object &other) {
        const auto concerns_them = [&](const CmEvent &entry) {
            return entry.subject == one.name || entry.subject == other.name;
        };
        await_event(session, first, concerns_them, options.longest());
    };
    qp.handle.connect({peer.worker.device.handle.info().gid, listener.handle.port()},
                      options.param);
    qp.stage = Qp::Stage::kConnecting;
    await(listener, qp);
    Manager::accept(listener.waiting.at(0), peer, options.param);
    listener.waiting.pop_front();
    await(qp, peer);
    await(qp, peer);
    qp.partner = peer.name;
    peer.partner = qp.name;
}

} // namespace

void connect_through_manager(Session &session, Qp &qp, Qp &peer, const Arguments &arguments)
{
    if (&qp == &peer || arguments.has("psn")) {
        fail("without CONNECT_BY_HAND a QP cannot be its own peer, nor be given a 'psn'");
    }
    const CmParam options{arguments};
    const std::string name = "(connect)"; // No user's object can have it.
    auto &listener = session.objects.create<Listener>(
        name, peer.worker, rdmadev_listen_attr{.type = qp.type}, Listener::Policy{});
    const auto stop_listening = [&] {
        session.objects.destroy(listener);
        session.forget_events(name);
    };
    try {
        connect_via(session, listener, qp, peer, options);
    } catch (...) {
        stop_listening();
        throw;
    }
    stop_listening();
}

CommandGroup manager_commands()
{
    const Parameter qp = required(types::object(Kind::kQp), "the queue pair");
    const Parameter listener =
        required(types::object(Kind::kListener), "whose oldest request to answer");
    const Parameter host = required(types::host(), "where something is listening");
    const Parameter data = option("data", types::data(), "private data for the peer");
    const Parameter nowait = flag("nowait", "return at once, and leave the outcome to 'poll cm'");
    const Parameters asking =
        Parameters{option("port", types::number(1, UINT16_MAX), "in place of one in HOST"), data,
                   option("timeout", types::duration(), "for each answer", "5s"), nowait} +
        class_options();
    return {"Connection manager",
            {
                {"listen",
                 "Hear requests to connect, or lookups",
                 {required(types::new_name(), "what to call the listener"),
                  required(types::object(Kind::kWorker), "the worker that hears them"),
                  option("port", types::number(0, UINT16_MAX), "0 picks a free one",
                         std::to_string(types::kUsualPort).c_str()),
                  option("type", types::qp_type(), "of the QPs (default that of 'accept', or rc)"),
                  option("backlog", types::number(1), "requests that may wait to be polled"),
                  option("accept", types::object(Kind::kQp),
                         "accept each onto this QP, or if it is taken onto a copy: QP-1, QP-2..."),
                  flag("reject", "reject each"),
                  option("data", types::data(), "private data for those answers")},
                 listen},
                {"connect address", "Connect a QP to whatever listens at an address",
                 Parameters{qp, host} + asking + Parameters{mtu_option()} + connection_options(),
                 connect_address},
                {"accept", "Accept a request onto a QP of any worker",
                 Parameters{listener, qp, data, timeout_option(), nowait} + class_options() +
                     connection_options(),
                 accept},
                {"reject", "Refuse a request", {listener, data, timeout_option()}, reject},
                {"disconnect",
                 "End a connection, which flushes the QPs at both ends",
                 {qp, timeout_option(), nowait},
                 disconnect},
                {"lookup", "Ask a host for the UD QP behind a port",
                 Parameters{required(types::object(Kind::kWorker), "the worker that asks"), host,
                            option("as", types::new_name(), "create an address handle for that QP"),
                            option("pd", types::object(Kind::kPd),
                                   "the handle's domain (default the device's first)")} +
                     asking,
                 lookup},
            }};
}

} // namespace testrdma
