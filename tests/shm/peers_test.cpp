// SPDX-License-Identifier: BSD-3-Clause
// Peers in other processes: finding them, waiting for them, losing them, and keeping others out.

#include "fixture.hpp"
#include "support/log_capture.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <list>
#include <thread>

namespace rdmadev::test {
namespace {

constexpr uint16_t kPort = 7471;
constexpr uid_t kNobody = 65534;

rdmadev_conn_param endless()
{
    rdmadev_conn_param param = rdmadev_conn_param_default();
    param.timeout = 0;
    return param;
}

class FewDescriptors {
public:
    explicit FewDescriptors(rlim_t limit)
    {
        getrlimit(RLIMIT_NOFILE, &usual_);
        const rlimit few{limit, usual_.rlim_max};
        EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
    }
    FewDescriptors(const FewDescriptors &) = delete;
    FewDescriptors &operator=(const FewDescriptors &) = delete;
    ~FewDescriptors() { setrlimit(RLIMIT_NOFILE, &usual_); }

private:
    rlimit usual_{};
};

/// Connects by hand, and is then never polled.
void lie_still(const Line &line)
{
    Station station;
    Side side(station.host);
    line.connect(side);
    pause();
}

/// Sleeps on the worker's descriptor, with no timeout to help it, until there is a completion.
rdmadev_wc sleep_for_completion(const Side &side, rdmadev_cq *cq)
{
    rdmadev_wc wc{};
    while (rdmadev_cq_poll(cq, &wc, 1) == 0) {
        if (check(rdmadev_worker_wait(side.host.worker, 30'000)) == 0) {
            throw std::runtime_error("nothing woke the worker");
        }
        side.host.worker.poll();
    }
    return wc;
}

TEST(Killed, FailsTheOldestSendAndFlushesTheRestWhateverTheTimeout)
{
    Child peer(lie_still);
    Station station;
    Side side(station.host);
    peer->connect(side, endless());
    side.post_recv(side.memory.sge(), 3);
    side.post({wr::send(side.memory.sge()).id(1), wr::send({}).id(2)});
    station.host.worker.poll();
    peer.kill();
    EXPECT_EQ(sleep_for_completion(side, side.send_cq).status, RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(side.next_send().status, RDMADEV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(side.next_recv().status, RDMADEV_WC_WR_FLUSH_ERR);
    EXPECT_TRUE(rdmadev_qp_drained(side.qp));
    EXPECT_EQ(counter(station.device, "peers_lost"), 1U);
}

TEST(Killed, WakesAPeerThatOnlyReceivesWhoseNextSendSaysWhy)
{
    Child peer(lie_still);
    Station station;
    Side side(station.host);
    peer->connect(side, endless());
    side.post_recv(side.memory.sge());
    std::jthread killer([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds{20});
        peer.kill();
    });
    EXPECT_EQ(sleep_for_completion(side, side.recv_cq).status, RDMADEV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(side.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
}

TEST(Killed, FailsTheVeryNextRequestForItsMappedMemoryWhichIsThenLetGo)
{
    const Shareable shareable;
    Child peer(lie_still);
    Station station;
    Side side(station.host);
    const Remote target = peer->connect(side, endless());
    side.complete(wr::write(side.memory.sge(0, 8), target));
    EXPECT_EQ(mappings_of("rdmadev-memory").size(), 2U);
    peer.kill();
    std::this_thread::sleep_for(std::chrono::microseconds{100});
    EXPECT_EQ(side.run(wr::write(side.memory.sge(0, 8), target)).status, RDMADEV_WC_RETRY_EXC_ERR);
    station.host.await([] { return mappings_of("rdmadev-memory").size() == 1; });
}

TEST(Killed, BeforeThisEndConnectsIsMissedAllTheSame)
{
    Child peer([](const Line &line) {
        Station station;
        Side side(station.host);
        const rdmadev_endpoint own = side.qp.endpoint();
        side.qp.connect(own, line.hear<rdmadev_endpoint>());
        line.tell(own);
        pause();
    });
    Station station;
    Side side(station.host);
    const rdmadev_endpoint own = side.qp.endpoint();
    peer->tell(own);
    const auto other = peer->hear<rdmadev_endpoint>();
    peer.kill();
    side.qp.connect(own, other, endless());
    EXPECT_EQ(side.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
}

TEST(Killed, IsDisconnectedAndFreesItsPort)
{
    Child peer([](const Line &line) {
        Station station;
        const Listener listener(station.host.worker, {.port = kPort});
        Side side(station.host);
        line.meet();
        side.qp.accept(station.host.next_cm_event().request);
        station.host.next_cm_event();
        line.meet();
        pause();
    });
    Station station;
    Side side(station.host);
    peer->meet();
    EXPECT_THROW(Listener(station.host.worker, {.port = kPort}), Error);
    side.qp.connect({station.host.gid(), kPort}, {.timeout_ms = 60'000});
    EXPECT_EQ(station.host.next_cm_event().type, RDMADEV_CM_ESTABLISHED);
    station.host.worker.poll();
    peer->meet();
    peer.kill();
    const rdmadev_cm_event event = station.host.next_cm_event();
    EXPECT_EQ(event.type, RDMADEV_CM_DISCONNECTED);
    EXPECT_EQ(event.cause, RDMADEV_CM_CAUSE_PEER);
    EXPECT_EQ(sockets_named(own_address() + "/"), 0U);
    EXPECT_NO_THROW(Listener(station.host.worker, {.port = kPort}));
}

TEST(Leaving, InGoodOrderDeliversWhatWasSentAndFailsNothing)
{
    Child peer([](const Line &line) {
        Station station;
        Side uc(station.host, {.type = RDMADEV_QPT_UC});
        Side ud(station.host, {.type = RDMADEV_QPT_UD});
        line.connect(uc);
        check(rdmadev_qp_enable(ud.qp, RDMADEV_DEFAULT_QKEY));
        const Ah ah(station.host.worker, station.host.pd, {station.host.gid()});
        ud.complete(wr::send({}).imm(2).to(ah, line.hear<uint32_t>()));
        uc.complete(wr::send({}).imm(1));
    });
    Station station;
    Side uc(station.host, {.type = RDMADEV_QPT_UC});
    Side ud(station.host, {.type = RDMADEV_QPT_UD});
    check(rdmadev_qp_enable(ud.qp, RDMADEV_DEFAULT_QKEY));
    peer->connect(uc);
    peer->tell(rdmadev_qp_num(ud.qp));
    ASSERT_TRUE(peer.succeeds());

    uc.post_recv({});
    ud.post_recv(ud.memory.sge());
    EXPECT_EQ(uc.next_recv().imm_data, 1U);
    EXPECT_EQ(ud.next_recv().imm_data, 2U);
    EXPECT_EQ(uc.state(), RDMADEV_QPS_RTS);
    EXPECT_EQ(counter(station.device, "peers_lost"), 0U);
}

TEST(Sleepers, MissNoWakeUpAndAreNotWokenInVain)
{
    constexpr int kRounds = 3000;
    const auto echo = [](Side &side, bool starts) {
        for (int round = 0; round < kRounds; ++round) {
            side.post_recv({});
            if (starts) {
                side.post(wr::send({}).unsignaled());
            }
            ASSERT_EQ(sleep_for_completion(side, side.recv_cq).status, RDMADEV_WC_SUCCESS);
            if (!starts) {
                side.post(wr::send({}).unsignaled());
            }
        }
    };
    Child peer([&](const Line &line) {
        Station station;
        Side side(station.host);
        line.connect(side, endless());
        echo(side, false);
        station.host.worker.poll();
        line.meet();
    });
    Station station;
    Side side(station.host);
    peer->connect(side, endless());
    echo(side, true);
    int wake_ups = 0;
    while (check(rdmadev_worker_wait(station.host.worker, 100)) == 1) {
        ASSERT_LT(++wake_ups, 10);
        station.host.worker.poll();
    }
    peer->meet();
    EXPECT_TRUE(peer.succeeds());
}

using Late = TwoStations;

TEST_F(Late, APeerThatIsResetAndComesBackBeforeItHasDoneAnythingGetsTheRequests)
{
    Side c(near.host);
    Side d(far.host);
    const rdmadev_endpoint at_c = c.qp.endpoint();
    const rdmadev_endpoint at_d = d.qp.endpoint();
    c.qp.connect(at_c, at_d, endless());
    d.qp.connect(at_d, at_c);
    far.host.worker.poll();
    c.post(wr::send({}).imm(7));
    settle();
    d.move_to(RDMADEV_QPS_RESET);
    d.qp.connect(at_d, at_c);
    d.post_recv({});
    EXPECT_EQ(d.next_recv().imm_data, 7U);
    EXPECT_EQ(c.next_send().status, RDMADEV_WC_SUCCESS);
}

TEST_F(Late, AMessageThatWaitsForAReceiveIsGoneWithItsQp)
{
    poll_both();
    a.post(wr::send({}));
    far.host.await([&] { return counter(b.qp, "out_of_buffer") == 1; });
    a.move_to(RDMADEV_QPS_ERR);
    EXPECT_EQ(a.next_send().status, RDMADEV_WC_WR_FLUSH_ERR);
    b.post_recv({});
    for (int step = 0; step < 100; ++step) {
        far.host.worker.poll();
    }
    EXPECT_TRUE(poll_all(b.recv_cq).empty());
}

TEST_F(Late, AReceiverThatIsPolledKeepsAMessageWaitingAndOneThatIsNotTimesItOut)
{
    Side c(near.host);
    Side d(far.host);
    ConnectOptions options;
    options.param.timeout = 8;
    options.param.retry_cnt = 1;
    connect(c, d, options);
    c.post(wr::send({}));
    // Many times its timeout.
    const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds{30};
    far.host.await([&] { return std::chrono::steady_clock::now() > until; });
    EXPECT_TRUE(poll_all(c.send_cq).empty());
    EXPECT_EQ(c.next_send().status, RDMADEV_WC_RETRY_EXC_ERR);
}

TEST_F(Late, AUcPeerThatIsResetAfterTrafficComesBack)
{
    poll_both();
    Side c(near.host, {.type = RDMADEV_QPT_UC});
    Side d(far.host, {.type = RDMADEV_QPT_UC});
    connect(c, d);
    for (uint32_t life = 0; life < 3; ++life) {
        for (const auto &[from, to] : {std::pair{&c, &d}, {&d, &c}}) {
            to->post_recv({});
            from->complete(wr::send({}).imm(life));
            EXPECT_EQ(to->next_recv().imm_data, life);
        }
        d.move_to(RDMADEV_QPS_RESET);
        d.qp.connect(d.qp.endpoint(), c.qp.endpoint());
        settle();
    }
}

TEST_F(Late, ARequestThatWasPolledOutlivesItsListener)
{
    poll_both();
    Side c(near.host);
    Side d(far.host);
    Listener listener(far.host.worker, {});
    c.qp.connect({far.host.gid(), listener.port()});
    rdmadev_request *request = far.host.next_cm_event().request;
    listener.reset();
    near.host.await([&] { return counter(near.device, "cm_retries") != 0; });
    settle();
    ASSERT_TRUE(near.host.cm_events().empty());
    d.qp.accept(request);
    EXPECT_EQ(near.host.next_cm_event().type, RDMADEV_CM_ESTABLISHED);
}

TEST(Descriptors, ThatRunOutOnlyDelayAConnection)
{
    const LogCapture quiet;
    for (size_t spare = 0; spare < 5; ++spare) {
        Station near;
        Station far;
        far.also_polled = {&near};
        Side a(near.host);
        Side b(far.host);
        connect(a, b, patient());
        a.post(wr::send({}));
        b.post_recv({});
        {
            const FewDescriptors few(64);
            std::list<Line> hoard;
            for (int copy = 0; (copy = dup(STDERR_FILENO)) >= 0;) {
                hoard.emplace_back(copy);
            }
            for (size_t count = 0; count < spare; ++count) {
                hoard.pop_back();
            }
            for (int step = 0; step < 1100; ++step) {
                near.host.worker.poll();
                far.host.worker.poll();
            }
        }
        EXPECT_EQ(b.next_recv().status, RDMADEV_WC_SUCCESS);
        EXPECT_EQ(a.next_send().status, RDMADEV_WC_SUCCESS);
    }
}

TEST_F(Late, AWrongPsnReachesNothing)
{
    poll_both();
    Side c(near.host);
    Side d(far.host);
    const rdmadev_endpoint at_c = c.qp.endpoint();
    const rdmadev_endpoint at_d = d.qp.endpoint();
    rdmadev_conn_param hasty = rdmadev_conn_param_default();
    hasty.timeout = 6;
    c.qp.connect(at_c, at_d, hasty);
    d.qp.connect(at_d, {.gid = at_c.gid, .qp_num = at_c.qp_num, .psn = at_c.psn ^ 1U, .mtu = 4096});
    c.memory.word() = 1;
    EXPECT_EQ(c.run(wr::write(c.memory.sge(0, 8), d.memory.remote())).status,
              RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(d.memory.word(), 0U);
}

TEST_F(Late, UcAndUdWaitForAReceiverThatIsNotPolledButNotForEver)
{
    Side uc(near.host, {.type = RDMADEV_QPT_UC});
    Side deaf_uc(far.host, {.type = RDMADEV_QPT_UC});
    Side ud(near.host, {.type = RDMADEV_QPT_UD});
    connect(uc, deaf_uc);
    check(rdmadev_qp_enable(ud.qp, RDMADEV_DEFAULT_QKEY));
    const Ah ah(near.host.worker, near.host.pd, {far.host.gid()});
    // Were each to wait its tenth of a second, this would not end in time.
    for (int count = 0; count < 1000; ++count) {
        uc.complete(wr::send(uc.memory.sge()));
        ud.complete(wr::send(ud.memory.sge(0, 4096)).to(ah, rdmadev_qp_num(b.qp)));
    }
    EXPECT_GT(counter(near.device, "tx_unreachable"), 1800U);

    // What was cut short is dropped, and the next message is whole.
    far.host.await([&] { return counter(deaf_uc.qp, "out_of_buffer") >= 4; });
    poll_both();
    deaf_uc.post_recv(deaf_uc.memory.sge());
    fill_pattern(uc.memory.bytes(), 1);
    uc.complete(wr::send(uc.memory.sge()).imm(1));
    EXPECT_EQ(deaf_uc.next_recv().imm_data, 1U);
    EXPECT_TRUE(has_pattern(deaf_uc.memory.bytes(), 1));
}

TEST_F(Late, ManyQpsConnectWithFewDescriptors)
{
    const FewDescriptors few(128);
    std::vector<Qp> qps;
    for (int pair = 0; pair < 1000; ++pair) {
        for (const Side *side : {&a, &b}) {
            qps.emplace_back(
                side->host.worker,
                rdmadev_qp_init_attr{side->host.pd, side->send_cq, side->recv_cq, {1, 1}});
        }
        Qp &first = qps[qps.size() - 2];
        const rdmadev_endpoint one = first.endpoint();
        const rdmadev_endpoint other = qps.back().endpoint();
        first.connect(one, other, endless());
        qps.back().connect(other, one);
    }
    poll_both();
    const Request request = wr::fetch_add(a.memory.sge(0, 8), b.memory.remote(), 1);
    for (size_t index = 0; index < qps.size(); index += 2) {
        const rdmadev_send_wr wr = request.wr();
        ASSERT_EQ(qps[index].post({&wr, 1}), 1U);
        ASSERT_EQ(a.next_send().status, RDMADEV_WC_SUCCESS);
    }
    EXPECT_EQ(b.memory.word(), 1000U);
}

/// A socket for the name of root's RC port, as the driver would make it.
struct RootsPort {
    RootsPort()
    {
        const std::string name = fmt::format("rdmadev/1/0/port/{}/106{:04x}", own_address(), kPort);
        size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                      name.copy(&address.sun_path[1], name.size()));
    }
    [[nodiscard]] const sockaddr *get() const
    {
        return reinterpret_cast<const sockaddr *>(&address);
    }

    int descriptor = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    sockaddr_un address{AF_UNIX};
    socklen_t size;
};

class OtherUser : public testing::Test {
protected:
    void SetUp() override
    {
        if (geteuid() != 0 ||
            !Child([](const Line &) { ASSERT_EQ(setuid(kNobody), 0); }).succeeds()) {
            GTEST_SKIP() << "only root can run a process as another user";
        }
    }
};

TEST_F(OtherUser, IsHungUpOnThoughItKnowsTheName)
{
    Child stranger([](const Line &line) {
        ASSERT_EQ(setuid(kNobody), 0);
        line.meet();
        Station station;
        Side side(station.host);
        side.qp.connect({station.host.gid(), kPort});
        EXPECT_EQ(station.host.next_cm_event().cause, RDMADEV_CM_CAUSE_NO_LISTENER);

        const RootsPort port;
        ASSERT_EQ(connect(port.descriptor, port.get(), port.size), 0);
        pollfd hang_up{.fd = port.descriptor};
        EXPECT_EQ(poll(&hang_up, 1, 20'000), 1);
    });
    Station station;
    const Listener listener(station.host.worker, {.port = kPort});
    stranger->meet();
    station.host.await([&] { return !stranger.runs(); });
    EXPECT_TRUE(stranger.succeeds());
}

TEST_F(OtherUser, IsToldNothingThoughItHasTheName)
{
    Child stranger([](const Line &line) {
        ASSERT_EQ(setuid(kNobody), 0);
        const RootsPort port;
        ASSERT_EQ(bind(port.descriptor, port.get(), port.size), 0);
        ASSERT_EQ(listen(port.descriptor, 8), 0);
        line.meet();
        char byte = 0;
        EXPECT_EQ(recv(accept(port.descriptor, nullptr, nullptr), &byte, 1, 0), 0);
    });
    Station station;
    Side side(station.host);
    stranger->meet();
    side.qp.connect({station.host.gid(), kPort});
    EXPECT_EQ(station.host.next_cm_event().cause, RDMADEV_CM_CAUSE_NO_LISTENER);
    EXPECT_TRUE(stranger.succeeds());
}

} // namespace
} // namespace rdmadev::test
