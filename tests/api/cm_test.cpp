// SPDX-License-Identifier: BSD-3-Clause
// The connection manager: listening, connecting, refusing and looking up.
#include "managed.hpp"

#include <algorithm>
#include <deque>
#include <set>
#include <thread>

namespace rdmadev::test {
namespace {

/// Private data, longer than any message's.
const std::array<std::byte, 256> &words()
{
    static const auto bytes = [] {
        std::array<std::byte, 256> made{};
        fill_pattern(made, 1);
        return made;
    }();
    return bytes;
}

rdmadev_cm_param saying(uint32_t length)
{
    return {.private_data = words().data(), .private_data_len = length};
}

/// The event holds the first @p length of words(), and zeros up to its message's @p limit.
testing::AssertionResult says(const rdmadev_cm_event &event, uint32_t length, uint32_t limit)
{
    if (event.private_data_len != limit) {
        return testing::AssertionFailure()
               << event << " has " << event.private_data_len << " bytes";
    }
    const auto data = std::as_bytes(std::span(event.private_data).first(limit));
    auto result = has_pattern(data.first(length), 1);
    return result ? is_zero(data.subspan(length)) : result;
}

void expect_peer(const rdmadev_cm_event &event, const Side &peer)
{
    EXPECT_EQ(text_of(event.peer.gid), text_of(peer.host.gid()));
    EXPECT_NE(event.peer.port, 0);
    EXPECT_EQ(event.qp_num,
              deviates(peer.host.info(), Deviation::no_transport_attributes) ? 0 : peer.qp.num());
    EXPECT_EQ(event.qp_type, rdmadev_qp_get_type(peer.qp));
}

/// A SEND of several packets reaches the receive that is posted.
void expect_send(Side &from, Side &to)
{
    fill_pattern(from.memory.bytes(0, 9000), from.qp.num());
    from.complete(wr::send(from.memory.sge(0, 9000)));
    EXPECT_EQ(to.next_recv().byte_len, 9000U);
    EXPECT_TRUE(has_pattern(to.memory.bytes(0, 9000), from.qp.num()));
}

using Cm = Managed;
RUN_ON(Cm, set_ups_and_ipv6());

TEST_P(Cm, ConnectsRcAndUcAndTellsEachEndOfTheOther)
{
    for (const auto type : offered(std::array{RDMADEV_QPT_RC, RDMADEV_QPT_UC})) {
        SCOPED_TRACE(type);
        Side caller(near, {.type = type});
        Side called(serving, {.type = type});
        const Listener typed(serving.worker, {.port = 7471, .type = type, .context = &address});
        const rdmadev_address peer{serving.gid(), 7471};
        ASSERT_EQ(rdmadev_connect(caller.qp, &peer, nullptr), 0);
        EXPECT_EQ(caller.state(), RDMADEV_QPS_INIT);
        caller.post_recv(caller.memory.sge());

        const auto asked = serving.next_cm_event();
        ASSERT_TRUE(is_event(asked, RDMADEV_CM_REQUEST));
        EXPECT_EQ(asked.context, &address);
        EXPECT_TRUE(asked.is_server);
        expect_peer(asked, caller);
        ASSERT_EQ(rdmadev_accept(asked.request, called.qp, nullptr), 0);
        EXPECT_EQ(called.state(), RDMADEV_QPS_RTS);
        called.post_recv(called.memory.sge());

        for (const auto &[side, other] : {std::pair{&caller, &called}, {&called, &caller}}) {
            const auto event = side->host.next_cm_event();
            EXPECT_TRUE(is_event(event, RDMADEV_CM_ESTABLISHED, side->qp));
            EXPECT_EQ(event.context, side);
            EXPECT_EQ(event.is_server, side == &called);
            EXPECT_EQ(event.peer.port, side == &caller ? 7471 : asked.peer.port);
            EXPECT_EQ(side->state(), RDMADEV_QPS_RTS);
            expect_peer(event, *other);
        }
        expect_send(caller, called);
        expect_send(called, caller);
        EXPECT_TRUE(quiet());
    }
}

TEST_P(Cm, ByDefaultEachEndMayDoEverythingAtTheDevicesMtu)
{
    establish();
    for (const auto &[side, other] : {std::pair{&client, &server}, {&server, &client}}) {
        for (const auto opcode : offered(kOneSided)) {
            side->complete(one_sided(opcode, side->memory.sge(0, 8), other->memory.remote(8)));
        }
        auto attr = side->qp.query();
        if (side == &server && deviates(Deviation::kernel_path)) {
            attr.timeout = std::min<uint8_t>(attr.timeout, 14);
        }
        EXPECT_EQ(
            (std::array<uint32_t, 6>{attr.path_mtu, attr.max_rd_atomic, attr.max_dest_rd_atomic,
                                     attr.timeout, attr.retry_cnt, attr.rnr_retry}),
            (std::array<uint32_t, 6>{limits().mtu, 32, 32, 14, 7, 7}));
    }
}

TEST_P(Cm, PrivateDataArrivesUpToEachLimitAndIsPaddedWithZeros)
{
    for (const uint32_t most : {256U, 5U, 0U}) {
        const uint32_t asked_with = std::min<uint32_t>(most, RDMADEV_MAX_CONNECT_DATA);
        const uint32_t refused_with = std::min<uint32_t>(most, RDMADEV_MAX_REJECT_DATA);
        const uint32_t accepted_with = std::min<uint32_t>(most, RDMADEV_MAX_ACCEPT_DATA);
        const auto asked = request(saying(asked_with));
        EXPECT_TRUE(says(asked, asked_with, RDMADEV_MAX_CONNECT_DATA));
        check(rdmadev_reject(asked.request, serving.worker, words().data(), refused_with));
        EXPECT_TRUE(says(near.next_cm_event(), refused_with, RDMADEV_MAX_REJECT_DATA));

        allow_another_attempt();
        server.qp.accept(request().request, saying(accepted_with));
        EXPECT_TRUE(says(near.next_cm_event(), accepted_with, RDMADEV_MAX_ACCEPT_DATA));
        EXPECT_TRUE(hears(server, RDMADEV_CM_ESTABLISHED));
        reset_both();
    }
}

TEST_P(Cm, AFailureSaysWhyAndTheQpTriesAgainWithItsReceives)
{
    const auto expect_failure = [&](
                                    rdmadev_cm_cause cause, uint16_t reason,
                                    const std::function<void()> &answer_late = [] {}) {
        const auto event = near.next_cm_event();
        if (deviates(Deviation::reset_awaits_answer)) {
            answer_late();
        }
        EXPECT_TRUE(is_event(event, RDMADEV_CM_FAILED, client.qp, cause));
        EXPECT_EQ(event.reject_reason, reason);
        EXPECT_EQ(event.context, &client);
        EXPECT_FALSE(event.is_server);
        if (cause >= RDMADEV_CM_CAUSE_REJECTED && deviates(Deviation::one_attempt_per_qp)) {
            EXPECT_TRUE(completed(client.next_recv(), 0, RDMADEV_WC_WR_FLUSH_ERR));
            allow_another_attempt();
            client.qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
            client.post_recv(client.memory.sge());
        }
        EXPECT_EQ(client.state(), RDMADEV_QPS_INIT);
        if (!deviates(Deviation::reset_awaits_answer)) {
            answer_late();
        }
        return event;
    };
    client.qp.connect({testbed.absent_host(), 1}, kImpatient);
    client.post_recv(client.memory.sge());
    const auto absent = deviates(Deviation::no_network)
                            ? expect_failure(RDMADEV_CM_CAUSE_NO_LISTENER, 8)
                            : expect_failure(RDMADEV_CM_CAUSE_NO_NEIGHBOUR, 0);
    EXPECT_EQ(text_of(absent.peer.gid), text_of(testbed.absent_host()));

    const Listener for_uc = has(RDMADEV_CAP_UC)
                                ? Listener(serving.worker, {.port = 7471, .type = RDMADEV_QPT_UC})
                                : Listener();
    client.qp.connect({serving.gid(), 7471});
    expect_failure(RDMADEV_CM_CAUSE_NO_LISTENER, 8);

    reject(request().request);
    expect_failure(RDMADEV_CM_CAUSE_REJECTED, RDMADEV_REJECTED_BY_APPLICATION);

    rdmadev_request *ignored = request(kImpatient).request;
    expect_failure(RDMADEV_CM_CAUSE_TIMED_OUT, 0, [&] { reject(ignored); });

    establish();
    expect_send(server, client);
    EXPECT_TRUE(quiet());
}

TEST_P(Cm, AWorkerConnectsToItself)
{
    Side caller(serving);
    const auto both_hear = [&](rdmadev_cm_event_type type, rdmadev_cm_cause at_caller,
                               rdmadev_cm_cause at_server) {
        std::array events{serving.next_cm_event(), serving.next_cm_event()};
        std::ranges::sort(events, {}, &rdmadev_cm_event::is_server);
        EXPECT_TRUE(is_event(events[0], type, caller.qp, at_caller));
        EXPECT_TRUE(is_event(events[1], type, server.qp, at_server));
    };
    caller.qp.connect(address);
    server.qp.accept(serving.next_cm_event().request);
    both_hear(RDMADEV_CM_ESTABLISHED, RDMADEV_CM_CAUSE_NONE, RDMADEV_CM_CAUSE_NONE);
    server.post_recv(server.memory.sge());
    expect_send(caller, server);
    caller.qp.disconnect();
    both_hear(RDMADEV_CM_DISCONNECTED, RDMADEV_CM_CAUSE_LOCAL, RDMADEV_CM_CAUSE_PEER);
}

/// A UD QP behind a port.
class Lookup : public Managed {
protected:
    Lookup() : Managed(RDMADEV_CAP_UD)
    {
        service.qp.enable(deviates(Deviation::fixed_lookup_qkey) ? RDMADEV_DEFAULT_QKEY : 0x1234);
    }

    rdmadev_cm_event ask(const rdmadev_cm_param &param = {})
    {
        check(rdmadev_lookup(near.worker, &where, &param));
        return serving.next_cm_event();
    }

    Side service{serving, {.type = RDMADEV_QPT_UD}};
    Listener directory{serving.worker, {.type = RDMADEV_QPT_UD, .context = &service}};
    rdmadev_address where{serving.gid(), directory.port()};
};
RUN_ON(Lookup, set_ups_and_ipv6());

TEST_P(Lookup, GivesAllThatADatagramNeeds)
{
    auto question = saying(RDMADEV_MAX_LOOKUP_DATA);
    question.context = &where;
    const auto asked = ask(question);
    ASSERT_TRUE(is_event(asked, RDMADEV_CM_REQUEST));
    EXPECT_TRUE(asked.qp_type == RDMADEV_QPT_UD && asked.context == &service && asked.is_server);
    EXPECT_EQ(text_of(asked.peer.gid), text_of(near.gid()));
    EXPECT_TRUE(says(asked, RDMADEV_MAX_LOOKUP_DATA, RDMADEV_MAX_LOOKUP_DATA));
    service.qp.accept(asked.request, saying(RDMADEV_MAX_LOOKUP_ANSWER_DATA));

    const auto found = near.next_cm_event();
    ASSERT_TRUE(is_event(found, RDMADEV_CM_RESOLVED));
    EXPECT_EQ(found.context, &where);
    EXPECT_TRUE(says(found, RDMADEV_MAX_LOOKUP_ANSWER_DATA, RDMADEV_MAX_LOOKUP_ANSWER_DATA));
    expect_peer(found, service);

    Side user(near, {.type = RDMADEV_QPT_UD});
    user.qp.enable();
    const Ah ah(near.worker, near.pd, {found.peer.gid});
    service.post_recv(service.memory.sge(), 1);
    user.complete(wr::send({}).to(ah, found.qp_num, found.qkey));
    EXPECT_TRUE(completed(service.next_recv(), 1));
    EXPECT_TRUE(quiet());
    EXPECT_TRUE(refused(rdmadev_disconnect(service.qp), ENOTCONN));
}

TEST_P(Lookup, ThatFailsSaysWhy)
{
    const rdmadev_cm_param param{.timeout_ms = kImpatient.timeout_ms, .context = &where};
    const auto fails = [&](rdmadev_cm_cause cause) {
        const auto event = near.next_cm_event();
        EXPECT_TRUE(is_event(event, RDMADEV_CM_FAILED, nullptr, cause));
        EXPECT_EQ(event.context, &where);
        return event;
    };
    check(rdmadev_reject(ask({.context = &where}).request, serving.worker, words().data(), 9));
    EXPECT_TRUE(says(fails(RDMADEV_CM_CAUSE_REJECTED), 9, RDMADEV_MAX_LOOKUP_ANSWER_DATA));

    const auto ignored = ask(param);
    fails(RDMADEV_CM_CAUSE_TIMED_OUT);
    reject(ignored.request);

    directory.reset();
    const rdmadev_cm_param patient{.context = &where};
    check(rdmadev_lookup(near.worker, &where, &patient));
    fails(RDMADEV_CM_CAUSE_NO_LISTENER);

    where.gid = testbed.absent_host();
    check(rdmadev_lookup(near.worker, &where, &param));
    fails(deviates(Deviation::no_network) ? RDMADEV_CM_CAUSE_NO_LISTENER
                                          : RDMADEV_CM_CAUSE_NO_NEIGHBOUR);
    EXPECT_TRUE(quiet());
}

TEST_P(Lookup, RefusesBadArgumentsAndKeepsItsRequest)
{
    const rdmadev_address outside{testbed.unreachable_host(), 1};
    const auto long_question = saying(RDMADEV_MAX_LOOKUP_DATA + 1);
    const auto long_answer = saying(RDMADEV_MAX_LOOKUP_ANSWER_DATA + 1);
    EXPECT_TRUE(deviates(Deviation::no_network) ||
                refused(rdmadev_lookup(near.worker, &outside, nullptr), ENETUNREACH));
    EXPECT_TRUE(refused(rdmadev_lookup(near.worker, &where, &long_question), EINVAL, "180"));

    rdmadev_request *asked = ask().request;
    const Side not_enabled(serving, {.type = RDMADEV_QPT_UD});
    EXPECT_TRUE(each_invalid({
        [&] { return rdmadev_accept(asked, server.qp, nullptr); },
        [&] { return rdmadev_accept(asked, not_enabled.qp, nullptr); },
        [&] { return rdmadev_accept(asked, service.qp, &long_answer); },
        [&] {
            return rdmadev_reject(asked, serving.worker, words().data(),
                                  long_answer.private_data_len);
        },
    }));
    if (deviates(Deviation::fixed_lookup_qkey)) {
        Side other(serving, {.type = RDMADEV_QPT_UD});
        other.qp.enable(0x1234);
        EXPECT_TRUE(refused(rdmadev_accept(asked, other.qp, nullptr), ENOTSUP, "Q_Key"));
    }
    service.qp.accept(asked);
    EXPECT_TRUE(is_event(near.next_cm_event(), RDMADEV_CM_RESOLVED));
}

using CmParams = Managed;
RUN_ON(CmParams, set_ups());

TEST_P(CmParams, TheEndsAgreeOnTheSmallerReadDepthAndTheClientsMtu)
{
    struct Case {
        uint32_t of_client;
        uint32_t of_server;
        uint32_t agreed;
        uint32_t mtu;
    };
    const uint32_t most = limits().max_rd_atomic;
    for (const Case &each : {Case{4, 0, 4, 256}, Case{0, 1, 1, 512}, Case{64, 0, 32, 1024},
                             Case{most, most - 1, std::min(most - 1, 128U), 2048}}) {
        establish({.max_rd_atomic = each.of_client, .mtu = each.mtu},
                  {.max_rd_atomic = each.of_server});
        for (const Side *side : {&client, &server}) {
            const auto attr = side->qp.query();
            EXPECT_GE(attr.max_dest_rd_atomic, each.agreed);
            if (!deviates(Deviation::no_transport_attributes)) {
                EXPECT_EQ(attr.max_rd_atomic, each.agreed);
                EXPECT_EQ(attr.path_mtu, each.mtu);
            }
        }
        for (unsigned i = 0; i < 100; ++i) {
            client.post(wr::read(client.memory.sge(0, 600), server.memory.remote()).id(i));
        }
        EXPECT_TRUE(in_order(near.take(client.send_cq, 100), 100));
        reset_both();
    }
}

TEST_P(CmParams, EachEndsAreForItsOwnQpAndAServerFollowsItsClient)
{
    skip_if(Deviation::no_transport_attributes);
    using Fields = std::array<uint32_t, 7>;
    const auto of = [](const Side &side) {
        const auto attr = side.qp.query();
        return Fields{attr.access,       attr.timeout,       attr.retry_cnt,
                      attr.rnr_retry,    attr.min_rnr_timer, attr.path.traffic_class,
                      attr.path.priority};
    };
    const rdmadev_conn_param one{RDMADEV_ACCESS_REMOTE_READ, 17, 3, 2, 9};
    const rdmadev_conn_param two{RDMADEV_ACCESS_REMOTE_WRITE, 19, 5, 4, 11};
    const rdmadev_cm_param of_client{.conn = &one, .traffic_class = 0x68, .priority = 3};
    establish(of_client, {.conn = &two, .traffic_class = 0x20, .priority = 5});
    EXPECT_EQ(of(client), (Fields{one.access, 17, 3, 2, 9, 0x68, 3}));
    EXPECT_EQ(of(server), (Fields{two.access, 19, 5, 4, 11, 0x20, 5}));

    reset_both();
    establish(of_client);
    EXPECT_EQ(of(server), (Fields{kRemoteAccess, 17, 7, 7, 6, 0x68,
                                  deviates(Deviation::kernel_path) ? 0U : 3U}));
}

TEST_P(CmParams, BadOnesAreRefusedByNameAndChangeNothing)
{
    const rdmadev_conn_param eight_retries{.retry_cnt = 8};
    const std::vector<std::pair<rdmadev_cm_param, const char *>> cases{
        {{.private_data_len = 1}, "private_data"},
        {saying(RDMADEV_MAX_ACCEPT_DATA + 1), "197"},
        {{.timeout_ms = 3'600'001}, "timeout_ms"},
        {{.conn = &eight_retries}, "retry_cnt"},
        {{.max_rd_atomic = limits().max_rd_atomic + 1}, "max_rd_atomic"},
        {{.priority = 8}, "priority"},
    };
    rdmadev_request *asked = request({.timeout_ms = 3'600'000}).request;
    const Side idle(near);
    const auto connect = [&](const rdmadev_cm_param &param) {
        return rdmadev_connect(idle.qp, &address, &param);
    };
    for (const auto &[param, name] : cases) {
        EXPECT_TRUE(refused(connect(param), EINVAL, name));
        EXPECT_TRUE(refused(rdmadev_accept(asked, server.qp, &param), EINVAL, name));
    }
    EXPECT_TRUE(refused(connect(saying(RDMADEV_MAX_CONNECT_DATA + 1)), EINVAL, "56"));
    EXPECT_TRUE(refused(connect({.mtu = 1500}), EINVAL, "mtu"));
    EXPECT_TRUE(each_invalid({
        [&] { return rdmadev_reject(asked, serving.worker, nullptr, 1); },
        [&] { return rdmadev_reject(asked, nullptr, nullptr, 0); },
        [&] { return rdmadev_accept(asked, nullptr, nullptr); },
        [&] {
            return rdmadev_reject(asked, serving.worker, words().data(),
                                  RDMADEV_MAX_REJECT_DATA + 1);
        },
    }));
    EXPECT_TRUE(idle.state() == RDMADEV_QPS_RESET && server.state() == RDMADEV_QPS_RESET);
    EXPECT_TRUE(quiet());
    server.qp.accept(asked);
    EXPECT_TRUE(hears(client, RDMADEV_CM_ESTABLISHED));
}

TEST_P(CmParams, AQpOfTheWrongTypeOrStateOrAnAddressOutOfReachIsRefused)
{
    const auto connect = [&](const Side &side, const rdmadev_address &peer) {
        return rdmadev_connect(side.qp, &peer, nullptr);
    };
    const auto outside = testbed.unreachable_host();
    EXPECT_TRUE(!has(RDMADEV_CAP_UD) ||
                refused(connect(Side(near, {.type = RDMADEV_QPT_UD}), address), EINVAL, "UD"));
    EXPECT_TRUE(refused(connect(a, address), EINVAL, "RTS"));
    EXPECT_TRUE(deviates(Deviation::no_network) ||
                refused(connect(client, {outside, 1}), ENETUNREACH, text_of(outside)));
    EXPECT_TRUE(refused(connect(client, {{}, 1}), EINVAL));
    EXPECT_TRUE(refused(connect(client, {serving.gid(), 0}), EINVAL, "port"));
    EXPECT_EQ(client.state(), RDMADEV_QPS_RESET);

    rdmadev_request *asked = request().request;
    const auto accept = [&](const Side &side) { return rdmadev_accept(asked, side.qp, nullptr); };
    EXPECT_TRUE(refused(connect(client, address), EALREADY));
    EXPECT_TRUE(!has(RDMADEV_CAP_UC) ||
                refused(accept(Side(serving, {.type = RDMADEV_QPT_UC})), EINVAL, "UC"));
    EXPECT_TRUE(refused(accept(b), EINVAL, "RTS"));
    if (GetParam().two_devices) {
        EXPECT_TRUE(refused(accept(Side(near)), EINVAL, "device"));
        EXPECT_TRUE(refused(rdmadev_reject(asked, near.worker, nullptr, 0), EINVAL, "device"));
    } else {
        EXPECT_TRUE(refused(accept(client), EALREADY));
    }

    server.qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
    server.post_recv(server.memory.sge());
    ASSERT_EQ(accept(server), 0);
    EXPECT_TRUE(hears(client, RDMADEV_CM_ESTABLISHED));
    expect_send(client, server);
}

class Listeners : public Managed {
protected:
    /// On a NIC a client takes several steps before its request leaves.
    void let_requests_arrive()
    {
        for (int i = 0; i < 10; ++i) {
            settle();
        }
    }
};
RUN_ON(Listeners, set_ups());

TEST_P(Listeners, APortHasOneForEachTypeOnTheWholeDevice)
{
    Host &beside = testbed.add_host(serving);
    const rdmadev_listen_attr same{.port = address.port, .type = RDMADEV_QPT_RC};
    rdmadev_listener *second = nullptr;
    for (const Host *host : {&serving, &beside}) {
        EXPECT_TRUE(refused(rdmadev_listen(host->worker, &same, &second), EADDRINUSE,
                            std::to_string(address.port)));
    }
    std::deque<Listener> chosen;
    for (const auto type : offered(kQpTypes)) {
        if (type != same.type) {
            chosen.emplace_back(beside.worker, rdmadev_listen_attr{address.port, type});
        }
    }
    std::set<uint16_t> ports{0, address.port};
    while (chosen.size() < scaled(scaled(500))) {
        ASSERT_TRUE(
            ports.insert(chosen.emplace_back(beside.worker, rdmadev_listen_attr{}).port()).second);
    }

    listener = Listener();
    const Listener moved(beside.worker, same);
    Side called(beside);
    test::establish(moved, client, called);
}

TEST_P(Listeners, DestroyingOneRefusesOnlyTheRequestsThatWereNotPolled)
{
    establish();
    Side polled(near);
    Side unpolled(near);
    polled.qp.connect(address);
    rdmadev_request *kept = serving.next_cm_event().request;
    unpolled.qp.connect(address);
    let_requests_arrive();
    listener.reset();
    EXPECT_TRUE(hears(unpolled, RDMADEV_CM_FAILED,
                      deviates(Deviation::rejects_unheard) ? RDMADEV_CM_CAUSE_REJECTED
                                                           : RDMADEV_CM_CAUSE_NO_LISTENER));
    EXPECT_TRUE(quiet());

    Side late(serving);
    late.qp.accept(kept);
    EXPECT_TRUE(hears(polled, RDMADEV_CM_ESTABLISHED));
    EXPECT_TRUE(hears(late, RDMADEV_CM_ESTABLISHED));
    client.complete(wr::write({}, {}));
}

TEST_P(Listeners, ClientsBeyondTheBacklogTryAgainAndEachIsHeardOnce)
{
    constexpr size_t kClients = 5;
    listener = Listener(serving.worker, {.backlog = 2});
    std::deque<Side> sides;
    for (size_t i = 0; i < kClients; ++i) {
        sides.emplace_back(near).qp.connect({serving.gid(), listener.port()});
    }
    await_counted(serving.device, "cm_rx_dropped", kClients - 2);
    let_requests_arrive();
    std::array<rdmadev_cm_event, kClients> room{};
    const auto first = serving.worker.poll_cm(room);
    std::vector asked(first.begin(), first.end());
    EXPECT_EQ(asked.size(), deviates(Deviation::no_backlog) ? kClients : 2);

    while (asked.size() < kClients) {
        asked.push_back(serving.next_cm_event());
    }
    std::set<uint16_t> heard;
    for (const auto &event : asked) {
        heard.insert(event.peer.port);
        sides.emplace_back(serving).qp.accept(event.request);
        EXPECT_EQ(near.next_cm_event().type, RDMADEV_CM_ESTABLISHED);
        EXPECT_TRUE(hears(sides.back(), RDMADEV_CM_ESTABLISHED));
    }
    EXPECT_EQ(heard.size(), kClients);
    EXPECT_TRUE(quiet());
}

using CmThreads = Managed;
RUN_ON(CmThreads, set_ups());

TEST_P(CmThreads, ARequestIsAnsweredThroughAnotherWorkerOnAnotherThread)
{
    Host &beside = testbed.add_host(serving);
    Side called(beside);
    const auto elsewhere = [&](const std::function<int()> &answer) {
        testbed.set_running(beside, false);
        std::atomic<bool> done{false};
        std::jthread other([&] {
            rdmadev_worker_adopt(beside.worker);
            EXPECT_EQ(answer(), 0) << rdmadev_last_error();
            done.store(true, std::memory_order_relaxed);
        });
        near.await([&] { return done.load(std::memory_order_relaxed); });
        other.join();
        rdmadev_worker_adopt(beside.worker);
        testbed.set_running(beside, true);
    };
    rdmadev_request *asked = request().request;
    elsewhere([&] { return rdmadev_reject(asked, beside.worker, nullptr, 0); });
    EXPECT_TRUE(hears(client, RDMADEV_CM_FAILED, RDMADEV_CM_CAUSE_REJECTED));
    allow_another_attempt();

    asked = request().request;
    elsewhere([&] { return rdmadev_accept(asked, called.qp, nullptr); });
    called.post_recv(called.memory.sge());
    EXPECT_TRUE(hears(client, RDMADEV_CM_ESTABLISHED));
    EXPECT_TRUE(hears(called, RDMADEV_CM_ESTABLISHED));
    expect_send(client, called);
    client.qp.disconnect();
    EXPECT_TRUE(hears(called, RDMADEV_CM_DISCONNECTED, RDMADEV_CM_CAUSE_PEER));
    EXPECT_TRUE(serving.cm_events().empty());
}

} // namespace
} // namespace rdmadev::test
