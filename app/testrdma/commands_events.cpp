// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

namespace testrdma {
namespace {

/// Prints the next of something, and returns its kind, or nothing if there is none yet.
using Source = std::function<std::optional<std::string>()>;

/// Without a kind in the parameter @p wanted, prints all that there is. With one, waits for the
/// next and requires it to be that.
void list_or_await(Session &session, const Arguments &arguments, const std::string &wanted,
                   const std::string &owner, const Source &next)
{
    const std::string noun = lower(wanted);
    if (!arguments.has(wanted)) {
        if (!next()) {
            fmt::print("{}: no {}s\n", owner, noun);
        }
        while (next()) {
        }
        return;
    }
    std::optional<std::string> kind;
    if (!session.wait_until([&] { return (kind = next()).has_value(); },
                            arguments.time("timeout"))) {
        fail("timed out with no {} from {}", noun, owner);
    }
    if (const auto expected = arguments.get<std::string>(wanted); fold(*kind) != fold(expected)) {
        fail("the {} is {}, not {}", noun, *kind, expected);
    }
}

std::optional<std::string> print_oldest(std::deque<Notice> &notices)
{
    if (notices.empty()) {
        return std::nullopt;
    }
    Notice notice = std::move(notices.front());
    notices.pop_front();
    fmt::print("{}: {}\n", notice.subject, notice.text);
    return std::move(notice.kind);
}

/// Moves one event from the library to the worker's backlog, if it has one.
bool fetch_event(Worker &worker)
{
    rdmadev_event event{};
    if (worker.handle.poll_events({&event, 1}).empty()) {
        return false;
    }
    const Object *subject = &worker;
    if (event.qp != nullptr) {
        subject = static_cast<Qp *>(rdmadev_qp_context(event.qp));
    } else if (event.srq != nullptr) {
        subject = static_cast<Srq *>(rdmadev_srq_context(event.srq));
    }
    const std::string kind = rdmadev_event_name(event.type);
    worker.events.push_back({kind, subject->name, "event " + kind});
    return true;
}

void poll_events(Session &session, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    list_or_await(session, arguments, "EVENT", worker.name, [&] {
        if (worker.events.empty()) {
            fetch_event(worker);
        }
        return print_oldest(worker.events);
    });
}

void poll_frames(Session &session, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    if (!worker.queues.fed) {
        fail("{} is not fed, so it leaves no frames: see 'help create worker'", worker.name);
    }
    list_or_await(session, arguments, "FRAME", worker.name,
                  [&] { return print_oldest(worker.frames); });
}

void require_fields(const CmEvent &entry, const Arguments &arguments)
{
    const rdmadev_cm_event &event = entry.event;
    if (const auto cause = arguments.number<rdmadev_cm_cause>("cause", event.cause);
        cause != event.cause) {
        fail("the event's cause is {}, not {}", rdmadev_cm_cause_name(event.cause),
             rdmadev_cm_cause_name(cause));
    }
    if (const auto reason = arguments.number("reason", event.reject_reason);
        reason != event.reject_reason) {
        fail("the event's reason is {}, not {}", event.reject_reason, reason);
    }
    if (arguments.has("data") && without_padding(arguments.get<Bytes>("data")) != entry.data()) {
        fail("the event's data is {}, not {}", format_data(entry.data()),
             format_data(arguments.get<Bytes>("data")));
    }
}

void poll_cm(Session &session, const Arguments &arguments)
{
    const std::string &name = arguments.object("OBJECT").name;
    if (!arguments.has("EVENT") &&
        (arguments.has("cause") || arguments.has("reason") || arguments.has("data"))) {
        fail("EVENT is missing: 'cause', 'reason' and 'data' describe one");
    }
    std::optional<CmEvent> entry;
    std::optional<CmEvent> failure;
    list_or_await(session, arguments, "EVENT", name, [&]() -> std::optional<std::string> {
        entry = session.manager.take(
            [&](const CmEvent &other) { return other.subject == name || other.worker == name; });
        if (!entry) {
            return std::nullopt;
        }
        fmt::print("{}\n", entry->describe());
        failure = !failure && entry->is_failure() ? entry : failure;
        return rdmadev_cm_event_name(entry->event.type);
    });
    if (arguments.has("EVENT")) {
        require_fields(*entry, arguments);
    } else if (failure) {
        fail("{}", failure->describe());
    }
}

/// What the user could now poll on this worker, or nothing. Every worker is emptied, since one that
/// holds something keeps its descriptor readable.
std::string news_of(Session &session, Worker &worker)
{
    Words news;
    session.objects.for_each<Cq>([&](Cq &cq) {
        session.collect(cq);
        if (cq.uses.front() == &worker && !cq.backlog.empty()) {
            news.push_back("poll " + cq.name);
        }
    });
    session.objects.for_each<Worker>([](Worker &other) {
        while (fetch_event(other)) {
        }
    });
    for (const auto &[waiting, command] :
         {std::pair{!worker.events.empty(), "poll events "},
          std::pair{session.manager.has_events_of(worker), "poll cm "},
          std::pair{!worker.frames.empty(), "poll frames "}}) {
        if (waiting) {
            news.push_back(command + worker.name);
        }
    }
    return join(news, ", ");
}

void wait_worker(Session &session, const Arguments &arguments)
{
    auto &worker = arguments.object<Worker>("WORKER");
    const auto deadline = Clock::now() + arguments.time("timeout");
    unsigned wakeups = 0;
    std::string news;
    for (; (news = news_of(session, worker)).empty(); ++wakeups) {
        if (!session.sleep_on_workers(deadline)) {
            fail("timed out with nothing on {} after {} wake-ups", worker.name, wakeups);
        }
        session.advance();
    }
    fmt::print("{}: ready after {} wake-ups: {}\n", worker.name, wakeups, news);
}

} // namespace

CommandGroup event_commands()
{
    const Type event = types::keyword(
        "EVENT",
        types::named(rdmadev_event_name,
                     {RDMADEV_EVENT_QP_REQ_ERR, RDMADEV_EVENT_QP_ACCESS_ERR, RDMADEV_EVENT_COMM_EST,
                      RDMADEV_EVENT_SQ_DRAINED, RDMADEV_EVENT_PORT_ACTIVE, RDMADEV_EVENT_PORT_ERR,
                      RDMADEV_EVENT_SRQ_LIMIT_REACHED, RDMADEV_EVENT_QP_LAST_WQE_REACHED,
                      RDMADEV_EVENT_QP_FATAL, RDMADEV_EVENT_SRQ_ERR, RDMADEV_EVENT_DEVICE_FATAL}));
    const Type cm_event = types::keyword(
        "EVENT", types::named(rdmadev_cm_event_name,
                              {RDMADEV_CM_REQUEST, RDMADEV_CM_ESTABLISHED, RDMADEV_CM_FAILED,
                               RDMADEV_CM_DISCONNECTED, RDMADEV_CM_RESOLVED}));
    const Type cause = types::choice(
        "CAUSE", types::named(rdmadev_cm_cause_name,
                              {RDMADEV_CM_CAUSE_LOCAL, RDMADEV_CM_CAUSE_PEER,
                               RDMADEV_CM_CAUSE_LINK_DOWN, RDMADEV_CM_CAUSE_NO_NEIGHBOUR,
                               RDMADEV_CM_CAUSE_NO_LISTENER, RDMADEV_CM_CAUSE_REJECTED,
                               RDMADEV_CM_CAUSE_TIMED_OUT, RDMADEV_CM_CAUSE_STALE}));
    const Type frame =
        types::keyword("FRAME", {{"arp"}, {"icmp"}, {"roce"}, {"udp"}, {"tcp"}, {"other"}});
    const Type worker = types::object(Kind::kWorker);
    constexpr const char *kNext = "what the next one must be";
    return {"Events",
            {
                {"poll events",
                 "Print a worker's events, or wait for one",
                 {required(worker, "whose events"), optional(event, kNext), timeout_option()},
                 poll_events},
                {"poll cm",
                 "Print the connection manager's events, or wait for one",
                 {required(types::object("OBJECT", {Kind::kWorker, Kind::kQp, Kind::kListener}),
                           "a QP, a listener, or a worker for all that are on it"),
                  optional(cm_event, kNext), option("cause", cause, "why it failed or ended"),
                  option("reason", types::number(0, UINT16_MAX), "the peer's reason to refuse"),
                  option("data", types::data(), "the private data that it must carry"),
                  timeout_option()},
                 poll_cm},
                {"poll frames",
                 "Print the frames that a fed worker left, or wait for one",
                 {required(worker, "a fed worker"), optional(frame, kNext), timeout_option()},
                 poll_frames},
                {"wait worker",
                 "Sleep on its descriptor until there is something to poll",
                 {required(worker, "the worker"), timeout_option()},
                 wait_worker},
            }};
}

} // namespace testrdma
