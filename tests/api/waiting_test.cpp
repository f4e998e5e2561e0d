// SPDX-License-Identifier: BSD-3-Clause
// Sleeping on a worker's descriptor.
#include "managed.hpp"
#include "roce_testbed.hpp"

#include <poll.h>
#include <rte_ethdev.h>

#include <csignal>
#include <filesystem>
#include <thread>

namespace rdmadev::test {
namespace {

/// Long enough for a busy machine, and shorter than a testbed's tick.
constexpr int kPatienceMs = 800;

bool readable(const Host &host, int timeout_ms = 0)
{
    pollfd descriptor{.fd = check(rdmadev_worker_fd(host.worker)), .events = POLLIN};
    return poll(&descriptor, 1, timeout_ms) == 1;
}

/// Polls until the worker is idle, and leaves its descriptor armed and quiet.
void fall_asleep(const Host &host)
{
    host.await(
        [&] {
            check(rdmadev_worker_arm(host.worker));
            return !readable(host);
        },
        "a quiet descriptor");
}

/// The sleeper is a second worker of the far device. The fixture does not poll it, so with an
/// inline engine nothing moves there unless the test is woken.
class Waiting : public Conformance {
protected:
    /// Polls the other workers until the sleeper's descriptor is readable, for less than a tick.
    bool is_woken()
    {
        const auto limit =
            std::chrono::steady_clock::now() + std::chrono::milliseconds(kPatienceMs);
        bool woken = false;
        near.await([&] {
            const bool late = std::chrono::steady_clock::now() > limit;
            woken = readable(sleeper);
            return woken || late;
        });
        return woken;
    }

    /// @p cause wakes the sleeper, and so does what it leaves, at each arming until it is taken.
    void expect_wake_up(const std::function<void()> &cause, const std::function<bool()> &take)
    {
        fall_asleep(sleeper);
        set_polled(false);
        cause();
        do {
            ASSERT_TRUE(is_woken());
            sleeper.worker.poll();
        } while (!take() && rdmadev_worker_arm(sleeper.worker) == 0);
        set_polled(true);
        fall_asleep(sleeper);
    }

    void set_polled(bool polled)
    {
        if (!limits().service_engine) {
            testbed.set_running(sleeper, polled);
        }
    }

    Host &sleeper = testbed.add_host(far);
};
RUN_ON(Waiting, set_ups());

TEST_P(Waiting, AnIdleWorkerSleepsWhateverItHasAndWhateverOthersDo)
{
    const Listener listener(sleeper.worker, {});
    Side client(near);
    Side server(sleeper);
    establish(listener, client, server);
    Pair other(sleeper, near, offered(kQpTypes).back());
    other.expect_message(8);
    post_receives(server, 4);
    settle();
    EXPECT_EQ(rdmadev_worker_fd(sleeper.worker), rdmadev_worker_fd(sleeper.worker));

    // A tick or a timer that has lost its purpose may end a few sleeps.
    set_polled(false);
    int woken = 0;
    for (int i = 0; i < 20; ++i) {
        woken += sleeper.worker.wait(1) ? 1 : 0;
        expect_transfer(RDMADEV_WR_SEND, a.memory, b.memory, 8);
        woken += readable(sleeper) ? 1 : 0;
    }
    EXPECT_LE(woken, 8);
}

TEST_P(Waiting, EndsForAReceiveThatIsHandedOver)
{
    for (const auto type : offered(kQpTypes)) {
        SCOPED_TRACE(type);
        Pair pair(near, sleeper, type);
        pair.expect_message(8);
        pair.b.post_recv(pair.b.memory.sge());
        expect_wake_up([&] { pair.a.post(pair.send({})); },
                       [&] { return !poll_all(pair.b.recv_cq).empty(); });
    }
}

TEST_P(Waiting, DoesNotBeginWhileACompletionIsLeftOrAPostIsNew)
{
    Pair pair(sleeper, near);
    post_writes(pair.a, pair.b, 2);
    pair.a.next_send();
    settle();
    for (int i = 0; i < 3; ++i) {
        EXPECT_TRUE(sleeper.worker.wait(0));
    }
    pair.a.next_send();

    expect_wake_up(
        [&] {
            post_writes(pair.a, pair.b, 1);
            check(rdmadev_worker_arm(sleeper.worker));
        },
        [&] { return !poll_all(pair.a.send_cq).empty(); });
}

TEST_P(Waiting, EndsForAnEventOfAQp)
{
    Pair pair(near, sleeper);
    pair.expect_message(8);
    expect_wake_up([&] { provoke_event(pair.a, pair.b); },
                   [&] { return !sleeper.events().empty(); });
}

TEST_P(Waiting, EndsForEachEventOfTheConnectionManager)
{
    const Listener listener(sleeper.worker, {});
    Side client(near);
    Side server(sleeper);
    rdmadev_cm_event event{};
    const auto take = [&] { return rdmadev_cm_poll(sleeper.worker, &event, 1) == 1; };
    expect_wake_up([&] { client.qp.connect({sleeper.gid(), listener.port()}); }, take);
    const auto accept = [&] {
        server.qp.accept(event.request);
        sleeper.worker.poll();
    };
    if (deviates(Deviation::accepts_unconfirmed)) {
        expect_wake_up(accept, take);
    } else {
        accept();
        expect_wake_up([&] { near.next_cm_event(); }, take);
    }
    EXPECT_EQ(event.type, RDMADEV_CM_ESTABLISHED);
    expect_wake_up([&] { client.qp.disconnect(); }, take);
    EXPECT_EQ(event.type, RDMADEV_CM_DISCONNECTED);
}

TEST_P(Waiting, EndsForATimerOfAQp)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    Pair pair(sleeper, near, {}, {}, {.timeout = 12, .retry_cnt = 1});
    pair.b.move_to(RDMADEV_QPS_RESET);
    expect_wake_up(
        [&] {
            pair.a.post(wr::send({}));
            check(rdmadev_worker_arm(sleeper.worker));
        },
        [&] { return !poll_all(pair.a.send_cq).empty(); });
}

TEST_P(Waiting, EndsForATimerOfTheConnectionManager)
{
    Side client(sleeper);
    // It never answers.
    const Listener silent(far.worker, {});
    const rdmadev_address peer = deviates(Deviation::no_network)
                                     ? rdmadev_address{far.gid(), silent.port()}
                                     : rdmadev_address{testbed.absent_host(), 1};
    expect_wake_up(
        [&] {
            client.qp.connect(peer, {.timeout_ms = 40});
            check(rdmadev_worker_arm(sleeper.worker));
        },
        [&] { return !sleeper.cm_events().empty(); });
}

using WaitingThreads = Waiting;
RUN_ON(WaitingThreads, set_ups());

/// Answers or serves every ball, and sleeps in between. Returns how many wake-ups were lost.
int play(Pair &out, Side &in, std::atomic<int> &sent, bool serves)
{
    const int balls = static_cast<int>(scaled(3000));
    Worker &worker = in.host.worker;
    rdmadev_worker_adopt(worker);
    int lost = 0;
    const auto sleep_until = [&](rdmadev_cq *cq, int ball) {
        while (worker.poll(), poll_all(cq).empty()) {
            // No clock decides this: the ball has left, and still the descriptor is quiet.
            if (!worker.wait(kPatienceMs / 4) && sent.load(std::memory_order_acquire) > ball &&
                !readable(in.host) && ++lost > 3) {
                return;
            }
        }
    };
    for (int ball = 0; ball < balls && lost <= 3; ++ball) {
        if ((ball % 2 == 0) == serves) {
            out.a.post(out.send({}));
            sleep_until(out.a.send_cq, balls);
            while (worker.poll() != 0) {
            }
            sent.fetch_add(1, std::memory_order_release);
        } else {
            sleep_until(in.recv_cq, ball);
            in.post_recv({});
        }
    }
    sent.store(balls, std::memory_order_release); // Lets a peer that is left alone give up.
    return lost;
}

// UC has no timer that would make up for a lost wake-up.
TEST_P(WaitingThreads, TwoThatWakeEachOtherInTurnNeverBothSleep)
{
    const auto type = has(RDMADEV_CAP_UC) ? RDMADEV_QPT_UC : RDMADEV_QPT_RC;
    Pair there(far, sleeper, type);
    Pair back(sleeper, far, type);
    for (Pair *pair : {&there, &back}) {
        pair->expect_message(0);
        pair->b.post_recv({});
    }
    std::atomic<int> sent{0};
    std::jthread other([&] {
        use_both_cpus();
        EXPECT_EQ(play(back, there.b, sent, false), 0);
    });
    EXPECT_EQ(play(there, back.b, sent, true), 0);
    other.join();
    rdmadev_worker_adopt(sleeper.worker);
    EXPECT_EQ(counter(back.b.qp, "recv_requests"), scaled(3000) / 2 + 2);
}

TEST_P(WaitingThreads, ASignalEndsAWaitWithoutLimit)
{
    const auto previous = std::signal(SIGUSR1, [](int /*signal*/) {});
    std::jthread signaller([waiter = pthread_self()](const std::stop_token &stop) {
        while (!stop.stop_requested()) {
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
            pthread_kill(waiter, SIGUSR1);
        }
    });
    near.await([&] { return !sleeper.worker.wait(-1); }, "a wait that returns 0");
    signaller = {};
    EXPECT_NE(std::signal(SIGUSR1, previous), SIG_ERR);
}

TEST(RoceWaiting, OnAPortWithoutInterruptsEachTickEndsAWait)
{
    const RingPorts ports;
    const Device device(ports.spec(0, ",tick_us=2000").c_str());
    Worker worker(device, ports.worker_attr());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < 10; ++i) {
        ASSERT_TRUE(worker.wait(kPatienceMs));
    }
    EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(2 * 8));
}

TEST(RoceWaiting, AWorkerThatSendsForAnotherIsWokenToDoSo)
{
    RoceTestbed testbed;
    Host &carrier = testbed.near();
    Pair pair(testbed.add_host(carrier), testbed.far(), RDMADEV_QPT_UD);
    pair.expect_message(8);
    fall_asleep(carrier);
    testbed.set_running(carrier, false);
    pair.a.complete(pair.send({}));
    EXPECT_TRUE(readable(carrier));
}

TEST(RoceThreads, AChangeOfTheLinkEndsAWait)
{
    RoceTestbed testbed;
    fall_asleep(testbed.near());
    check(rte_eth_dev_set_link_down(testbed.ports().first.id()));
    EXPECT_TRUE(readable(testbed.near(), kPatienceMs));
    EXPECT_EQ(testbed.near().next_event().type, RDMADEV_EVENT_PORT_ERR);
}

TEST_P(Waiting, LeavesNoDescriptorBehind)
{
    const auto open_descriptors = [] {
        return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    };
    for (Host *host : {&near, &far, &sleeper}) {
        testbed.set_running(*host, false); // Its engine might take a descriptor from a peer.
    }
    const auto before = open_descriptors();
    {
        const auto other = GetParam().create();
        fall_asleep(other->near());
        fall_asleep(other->add_host(other->far()));
        EXPECT_GT(open_descriptors(), before);
    }
    EXPECT_EQ(open_descriptors(), before);
}

} // namespace
} // namespace rdmadev::test
