// SPDX-License-Identifier: BSD-3-Clause
#include "conformance.hpp"

#include <fmt/format.h>
#include <rte_errno.h>
#include <rte_mbuf.h>

#include <cstring>
#include <deque>
#include <random>

namespace rdmadev::test {
namespace {

constexpr uint16_t kChannelRoom = 2000;
using Bytes = std::vector<std::byte>;

/// A hub with a worker and a pool of its own.
struct Station {
    explicit Station(Host &at) : host(at) {}
    void create(rdmadev_hub_attr attr)
    {
        attr.pool = pool;
        attr.timeout_ms = attr.timeout_ms != 0 ? attr.timeout_ms : 20'000; // For a busy machine.
        hub = {};
        hub = Hub{host.worker, attr};
    }

    Host &host;
    GuardedPool pool{511, kChannelRoom};
    Hub hub;
};

/// One direction of a channel, with what is still to be sent and to arrive.
class Flow {
public:
    Flow(Channel &from, Channel &to) : from_(from), to_(to) {}

    void add(Mbuf message)
    {
        expected_.push_back(contents(message.get()));
        queued_.push_back(std::move(message));
    }

    size_t send(size_t most = 32)
    {
        std::vector<rte_mbuf *> burst;
        for (size_t index = 0; index < std::min(most, queued_.size()); ++index) {
            burst.push_back(queued_[index].get());
        }
        const uint16_t taken = from_.tx_burst(burst);
        for (uint16_t left = taken; left != 0; --left, queued_.pop_front()) {
            std::ignore = queued_.front().release();
        }
        return taken;
    }

    size_t receive(size_t most = 32)
    {
        std::vector<rte_mbuf *> room(most);
        const std::span burst = to_.rx_burst(room);
        for (rte_mbuf *mbuf : burst) {
            const Mbuf message{mbuf};
            EXPECT_EQ(rte_pktmbuf_headroom(mbuf), RTE_PKTMBUF_HEADROOM);
            if (expected_.empty() || contents(mbuf) != expected_.front()) {
                throw std::runtime_error(
                    fmt::format("a message of {} bytes is wrong", mbuf->pkt_len));
            }
            expected_.pop_front();
        }
        return burst.size();
    }

    /// Returns whether all has arrived.
    bool move()
    {
        send();
        receive();
        return expected_.empty();
    }

    [[nodiscard]] size_t queued() const { return queued_.size(); }
    [[nodiscard]] size_t on_the_way() const { return expected_.size() - queued_.size(); }

private:
    Channel &from_;
    Channel &to_;
    std::deque<Mbuf> queued_;
    std::deque<Bytes> expected_;
};

class Channels : public Conformance {
protected:
    Channels()
    {
        here.create({.copy_below = 512}); // The other end copies all, unless it is a NIC.
        serve({});
    }

    void serve(const rdmadev_hub_attr &attr)
    {
        there.create(attr);
        port = there.hub.listen(0);
    }

    [[nodiscard]] std::string address_of(uint16_t listening) const
    {
        const rdmadev_address address{there.host.gid(), listening};
        std::array<char, RDMADEV_ADDRESS_STRLEN> text{};
        return rdmadev_address_format(&address, text.data());
    }

    void until(const Condition &done, const char *what)
    {
        near.await(
            [&] {
                here.hub.poll();
                if (server_runs) {
                    there.hub.poll();
                }
                return done();
            },
            what);
    }

    void let_settle()
    {
        for (int round = 0; round < 4; ++round) {
            until([] { return true; }, "");
            settle();
        }
    }

    void open(Channel &calling, Channel &called)
    {
        calling = Channel{here.hub, address_of(port).c_str()};
        called = {};
        until(
            [&] {
                called = called ? std::move(called) : there.hub.accept();
                return called && calling.state() == RDMADEV_CHANNEL_OPEN;
            },
            "a channel to open");
    }

    static bool has_ended(const Channel &channel)
    {
        return channel.state() >= RDMADEV_CHANNEL_CLOSED;
    }

    std::string failure_of(const Channel &channel)
    {
        until([&] { return has_ended(channel); }, "the end");
        return channel.state() == RDMADEV_CHANNEL_FAILED ? channel.info().error : "closed";
    }

    /// In segments of at most @p segment bytes.
    Mbuf message(rte_mempool *from, uint32_t length, uint16_t segment = kChannelRoom)
    {
        Mbuf chain;
        do {
            const auto part = static_cast<uint16_t>(std::min<uint32_t>(length, segment));
            Mbuf next = make_chain(from, {part}, ++seed_);
            if (chain) {
                EXPECT_EQ(rte_pktmbuf_chain(chain.get(), next.release()), 0);
            } else {
                chain = std::move(next);
            }
            length -= part;
        } while (length != 0);
        return chain;
    }

    /// Sends until the channel takes no more, and returns how many it took.
    size_t fill(Flow &stream, uint32_t length)
    {
        size_t total = 0;
        for (int idle = 0; idle < 2;) {
            while (stream.queued() < 32) {
                stream.add(message(here.pool, length));
            }
            const size_t taken = stream.send();
            total += taken;
            idle = taken != 0 ? 0 : idle + 1;
            if (taken == 0) {
                EXPECT_EQ(rte_errno, ENOSPC);
                let_settle();
            }
        }
        return total;
    }

    static uint64_t frames_sent(const Channel &channel)
    {
        return counter(channel.info().qp, "send_requests");
    }

    Station here{near};
    Station there{&far != &near ? far : testbed.add_host(near)};
    uint16_t port = 0;
    bool server_runs = true;
    Channel client;
    Channel server;
    Flow out{client, server};
    Flow back{server, client};

private:
    uint64_t seed_ = 0;
};

RUN_ON(Channels, set_ups());

TEST_P(Channels, KeepMessagesWholeAtEverySize)
{
    open(client, server);
    for (const uint32_t length : {0, 1, 31, 64, 129, 511, 512, 1500, 2000, 2001, 4075, 4076, 4077,
                                  4080, 8156, 8157, 65'536, 300'000}) {
        out.add(message(here.pool, length));
        out.add(message(pool, std::min(length, 20'000U),
                        kMbufRoom)); // The hub does not know this pool.
        back.add(message(there.pool, std::min(length, 10'000U), 77));
        until([&] { return out.move() + back.move() == 2; }, "the messages");
    }
    Mbuf gaps = make_chain(here.pool, {0, 700, 0, 3, 900, 600, 0, 600, 600, 600, 0});
    out.add(Mbuf{rte_pktmbuf_clone(gaps.get(), pool)});
    out.add(std::move(gaps));
    until([&] { return out.move(); }, "the chains");
    until([&] { return here.pool.in_use() == 0; }, "sent mbufs to be freed");
    EXPECT_EQ(server.info().rx_messages, 38U);
    EXPECT_EQ(client.info().tx_accepted, 38U);
}

TEST_P(Channels, ABurstSharesAFrameAndALoneMessageLeavesAtOnce)
{
    open(client, server);
    for (const size_t count : {32, 1}) {
        const uint64_t before = frames_sent(client);
        for (size_t index = 0; index < count; ++index) {
            out.add(message(here.pool, 64));
        }
        EXPECT_EQ(out.send(count / 2) + out.send(), count);
        here.hub.poll();
        EXPECT_EQ(frames_sent(client), before + 1);
        until([&] { return out.move(); }, "the messages");
    }
}

TEST_P(Channels, SlowReadersHoldTheirSendersBackAndThenAllIsQuiet)
{
    open(client, server);
    // The first window, less what is kept for grants, with eight in a frame.
    EXPECT_EQ(fill(out, 500), 6U * 8);
    EXPECT_EQ(fill(back, 500), 6U * 8);
    out.receive(8);
    back.receive(8);
    let_settle();
    const uint64_t before = frames_sent(client) + frames_sent(server);
    let_settle();
    EXPECT_EQ(frames_sent(client) + frames_sent(server), before);
    until([&] { return out.move() + back.move() == 2; }, "the messages");
}

TEST_P(Channels, TheWindowGrowsToItsLimit)
{
    serve({.window = 20 * 4096});
    open(client, server);
    for (const size_t window : {8, 16, 20, 20}) {
        const size_t frames = fill(out, 1500) * 1504 / 4080;
        EXPECT_NEAR(static_cast<double>(frames), static_cast<double>(window - 3), 2);
        until([&] { return out.receive() == 0 && out.on_the_way() <= 1; }, "the messages");
    }
    until([&] { return out.move(); }, "the rest");
}

TEST_P(Channels, MessagesWaitForAnEmptyPool)
{
    open(client, server);
    std::vector<Mbuf> hoard;
    while (there.pool.in_use() < 511 - 2) {
        hoard.push_back(make_chain(there.pool, {0}));
    }
    out.add(message(here.pool, 10));
    out.add(message(here.pool, 5000));
    out.add(message(here.pool, 20));
    out.send();
    until([&] { return out.receive() == 0 && server.info().rx_nombuf != 0; },
          "the pool to run dry");
    EXPECT_EQ(out.on_the_way(), 2U);
    hoard.clear();
    until([&] { return out.move(); }, "the messages");
}

TEST_P(Channels, ClosingDeliversWhatEitherEndHasTaken)
{
    for (const bool both : {false, true}) {
        open(client, server);
        out.add(message(here.pool, 200'000));
        back.add(message(there.pool, 100'000));
        EXPECT_EQ(out.send() + back.send(), 2U);
        client.close();
        if (both) {
            server.close();
        }
        Mbuf late = message(here.pool, 1);
        rte_mbuf *burst = late.get();
        EXPECT_EQ(client.tx_burst({&burst, 1}), 0);
        EXPECT_EQ(rte_errno, EPIPE);
        until([&] { return out.move() + back.move() == 2; }, "the messages");
        EXPECT_EQ(failure_of(client), "closed");
        EXPECT_EQ(client.info().tx_delivered, 1U);
        client = {};
        EXPECT_EQ(failure_of(server), "closed");
        EXPECT_EQ(server.info().tx_delivered, 1U);
    }
}

TEST_P(Channels, ASenderMayCloseAndGoBeforeItIsAcceptedOrRead)
{
    client = Channel{here.hub, address_of(port).c_str()};
    out.add(message(here.pool, 100));
    EXPECT_EQ(out.send(), 0U);
    until([&] { return out.send() == 1; }, "room");
    client.close();
    EXPECT_EQ(failure_of(client), "closed");
    client = {};
    let_settle();
    server = there.hub.accept();
    EXPECT_EQ(server.state(), RDMADEV_CHANNEL_CLOSING);
    EXPECT_EQ(out.receive(), 1U);
    EXPECT_EQ(server.state(), RDMADEV_CHANNEL_CLOSED);
}

TEST_P(Channels, AnEndThatIsDestroyedFailsTheOtherWhichKeepsWhatCame)
{
    open(client, server);
    out.add(message(here.pool, 100));
    out.add(message(here.pool, 200'000));
    EXPECT_EQ(out.send(), 2U);
    let_settle();
    client = {};
    until([&] { return out.receive() == 0 && has_ended(server); }, "the end");
    EXPECT_EQ(server.info().rx_messages, 1U);
    EXPECT_NE(failure_of(server).find("broke off"), std::string::npos);
    EXPECT_EQ(there.pool.in_use() + here.pool.in_use(), 0U);
}

TEST_P(Channels, ASenderLearnsHowManyReachedAPeerThatDied)
{
    need(RDMADEV_CAP_LOSS_INJECTION);
    here.create({.timeout_ms = 1000});
    // With messages on their way, and idle.
    for (const int lost : {3, 0}) {
        there.host.worker.inject_loss({});
        open(client, server);
        for (int count = 0; count < 7; ++count) {
            out.add(message(here.pool, 1500));
        }
        until([&] { return out.move() && client.info().tx_delivered == 7; }, "the messages");
        there.host.worker.inject_loss({.tx = 1, .rx = 1});
        for (int count = 0; count < lost; ++count) {
            rte_mbuf *mbuf = message(here.pool, 1500).release();
            EXPECT_EQ(client.tx_burst({&mbuf, 1}), 1);
        }
        EXPECT_NE(failure_of(client).find("does not answer"), std::string::npos);
        EXPECT_EQ(client.info().tx_accepted, 7U + lost);
        EXPECT_EQ(client.info().tx_delivered, 7U);
        EXPECT_EQ(here.pool.in_use(), 0U);
    }
}

TEST_P(Channels, AnIdleOneIsProbedAndWakesItsSleeperForThat)
{
    here.create({.timeout_ms = 1000});
    open(client, server);
    while (frames_sent(client) == 0) {
        ASSERT_TRUE(here.hub.wait(60'000));
        here.hub.poll();
        there.hub.poll();
    }
    out.add(message(here.pool, 1));
    until([&] { return out.move(); }, "the message");
    EXPECT_EQ(client.state(), RDMADEV_CHANNEL_OPEN);
}

TEST_P(Channels, OnlyThoseWithNewsAreReported)
{
    std::vector<Channel> clients(20);
    std::vector<Channel> servers(clients.size());
    for (size_t index = 0; index < clients.size(); ++index) {
        open(clients[index], servers[index]);
        rdmadev_channel_set_context(servers[index], &servers[index]);
    }
    std::array<rdmadev_channel_event, 32> room{};
    const auto expect_news = [&](Station &at, Channel &channel, uint32_t news) {
        let_settle();
        std::span<rdmadev_channel_event> events;
        until([&] { return !(events = at.hub.poll(room)).empty(); }, "news");
        ASSERT_EQ(events.size(), 1U);
        EXPECT_EQ(events[0].channel, channel.get());
        EXPECT_EQ(events[0].context, &at == &there ? &channel : nullptr);
        EXPECT_EQ(events[0].news, news);
        EXPECT_TRUE(at.hub.poll(room).empty());
    };
    EXPECT_EQ(there.hub.poll(room).size(), servers.size());
    EXPECT_EQ(room[0].news, RDMADEV_CHANNEL_WRITABLE);
    here.hub.poll(room);

    Flow stream{clients[7], servers[7]};
    fill(stream, 400);
    expect_news(there, servers[7], RDMADEV_CHANNEL_READABLE);
    stream.receive(1);
    EXPECT_TRUE(there.hub.wait(0));
    expect_news(there, servers[7], RDMADEV_CHANNEL_READABLE);
    stream.receive(100);
    expect_news(here, clients[7], RDMADEV_CHANNEL_WRITABLE);
    clients[3].close();
    until([&] { return has_ended(servers[3]); }, "the end");
    expect_news(there, servers[3], RDMADEV_CHANNEL_ENDED);
}

TEST_P(Channels, MoreThanOnePollLooksAtCanCloseTogether)
{
    std::vector<Channel> clients(80);
    std::vector<Channel> servers(clients.size());
    for (size_t index = 0; index < clients.size(); ++index) {
        open(clients[index], servers[index]);
    }
    std::ranges::for_each(clients, &Channel::close);
    until(
        [&] {
            return std::ranges::all_of(clients, has_ended) &&
                   std::ranges::all_of(servers, has_ended);
        },
        "all to end");
    for (size_t index = 0; index < clients.size(); ++index) {
        EXPECT_EQ(clients[index].state(), RDMADEV_CHANNEL_CLOSED);
        EXPECT_EQ(servers[index].state(), RDMADEV_CHANNEL_CLOSED);
    }
}

TEST_P(Channels, OneThatWaitsForRoomHearsOfTheEnd)
{
    open(client, server);
    fill(back, 500);
    std::array<rdmadev_channel_event, 1> room{};
    there.hub.poll(room);
    client.close();
    until([&] { return server.state() == RDMADEV_CHANNEL_CLOSING; }, "the end");
    EXPECT_TRUE(there.hub.wait(0));
    ASSERT_EQ(there.hub.poll(room).size(), 1U);
    EXPECT_NE(room[0].news & RDMADEV_CHANNEL_WRITABLE, 0U);
}

TEST_P(Channels, AMessageThatCannotGoStopsTheBurst)
{
    serve({.max_message_size = 100});
    open(client, server);
    EXPECT_EQ(client.info().max_message_size, 100U);
    const Mbuf too_long = message(here.pool, 101);
    const Mbuf wrong_length = message(here.pool, 50, 30);
    ++wrong_length->pkt_len;
    for (const auto &[bad, code] :
         {std::pair{too_long.get(), EMSGSIZE}, {wrong_length.get(), EINVAL}}) {
        std::array burst{message(here.pool, 100).release(), bad};
        EXPECT_EQ(client.tx_burst(burst), 1);
        EXPECT_EQ(rte_errno, code);
        EXPECT_EQ(client.tx_burst(std::span{burst}.last(1)), 0);
        EXPECT_EQ(rte_errno, code);
    }
    EXPECT_EQ(client.info().tx_accepted, 2U);
}

TEST_P(Channels, MistakesAreNamed)
{
    rdmadev_hub *hub = nullptr;
    const auto create = [&](rdmadev_hub_attr attr) {
        return rdmadev_hub_create(near.worker, &attr, &hub);
    };
    EXPECT_TRUE(refused(create({.pool = pool}), EBUSY, "has a hub"));
    EXPECT_TRUE(refused(create({}), EINVAL, "pool"));
    EXPECT_TRUE(
        refused(create({.pool = pool, .max_message_size = 1'000'000}), EINVAL, "max_message_size"));
    EXPECT_TRUE(refused(create({.pool = pool, .window = 4096}), EINVAL, "window"));
    EXPECT_TRUE(refused(rdmadev_hub_listen(there.hub, 0), EALREADY, "listens"));
    rdmadev_channel *channel = nullptr;
    EXPECT_TRUE(refused(rdmadev_channel_connect(here.hub, "192.0.2.1", &channel), EINVAL, "port"));
    EXPECT_TRUE(refused(rdmadev_channel_connect(here.hub, nullptr, &channel), EINVAL, "NULL"));

    const Channel unheard{here.hub, address_of(port ^ 1U).c_str()};
    EXPECT_NE(failure_of(unheard).find("listen"), std::string::npos) << failure_of(unheard);
    EXPECT_TRUE(refused(rdmadev_hub_destroy(here.hub), EBUSY, "channels"));
    serve({.max_channels = 1});
    open(client, server);
    EXPECT_NE(failure_of(Channel{here.hub, address_of(port).c_str()}).find("max_channels"),
              std::string::npos);
}

TEST_P(Channels, TheApplicationGetsItsOwnConnectionEvents)
{
    Side own{there.host};
    serve({.on_cm_event =
               [](const rdmadev_cm_event *event, void *side) {
                   if (event->type == RDMADEV_CM_REQUEST) {
                       static_cast<Side *>(side)->qp.accept(event->request);
                   }
               },
           .context = &own});
    const Listener listener{there.host.worker, {}};
    EXPECT_EQ(failure_of(Channel{here.hub, address_of(listener.port()).c_str()}),
              "what listens at that port is not a hub");
}

TEST_P(Channels, APeerThatBreaksTheRulesFailsOnlyItsOwn)
{
    serve({.max_message_size = 10'000, .timeout_ms = 500});
    open(client, server);
    // Frames in 32-bit words: data, lengths, their number, posted, read and flags.
    constexpr uint32_t kCh = 0x6863'0000;
    constexpr uint32_t kAn = 0x6e61'0000;
    const std::vector<std::vector<uint32_t>> frames{
        {8, 0, kAn},                     // Too short.
        {0, 8, 0, kAn},                  // No tag.
        {kCh + 9, 8, 0, kAn},            // Lengths that are not there.
        {kCh, 7, 0, kAn},                // It takes a receive back.
        {kCh, 100'000, 0, kAn},          // Too many receives.
        {kCh, 8, 1, kAn},                // It has read what was not sent.
        {kCh, 8, 0, kAn + 4},            // An answer to no end.
        {1, kCh, 8, 0, kAn + 2},         // An end with data.
        {1, kCh, 8, 0, kAn},             // Data of no message.
        {1, 2, kCh + 1, 8, 0, kAn},      // More data than the message has.
        {1, 1, 9, kCh + 2, 8, 0, kAn},   // A message that starts within another.
        {1, 10'001, kCh + 1, 8, 0, kAn}, // Too long a message.
        {1, 9000, kCh + 1, 8, 0, kAn},   // One that never ends.
    };
    const std::array<uint8_t, 16> greeting{'r', 'd', 'm', 'a', 'c', 'h', 'a', 'n', 1};
    for (const std::vector<uint32_t> &frame : frames) {
        Side rogue{near};
        rogue.qp.connect({there.host.gid(), port},
                         {.private_data = greeting.data(), .private_data_len = greeting.size()});
        Channel victim;
        until([&] { return (victim = there.hub.accept()) != nullptr; }, "the client");
        until([&] { return rogue.state() == RDMADEV_QPS_RTS; }, "the connection");
        std::memcpy(rogue.memory.bytes().data(), frame.data(), frame.size() * 4);
        rogue.post(wr::send(rogue.memory.sge(0, frame.size() * 4)));
        until(
            [&] {
                rte_mbuf *mbuf = nullptr;
                std::ignore = victim.rx_burst({&mbuf, 1});
                rte_pktmbuf_free(mbuf);
                return has_ended(victim);
            },
            "the end");
        EXPECT_EQ(
            failure_of(victim).find(frame[1] == 9000 ? "the peer has stopped" : "the peer sent"),
            0U)
            << testing::PrintToString(frame);
    }
    out.add(message(here.pool, 100));
    until([&] { return out.move(); }, "the message");
}

TEST_P(Channels, RandomTrafficArrivesOverALossyLink)
{
    const bool lossy = has(RDMADEV_CAP_LOSS_INJECTION);
    here.create({.window = 64 * 1024, .timeout_ms = lossy ? 500U : 0, .copy_below = 512});
    serve({.window = 32 * 1024, .timeout_ms = lossy ? 500U : 0});
    open(client, server);
    if (lossy) {
        near.worker.inject_loss({.tx = 0.002, .rx = 0.002, .seed = 1});
    }
    std::mt19937 random{1};
    const auto below = [&](uint32_t limit) { return static_cast<uint32_t>(random() % limit); };
    unsigned left = scaled(4000);
    const auto act = [&](Flow &stream, rte_mempool *own) {
        for (uint32_t count = below(12); count != 0 && left != 0 && stream.queued() < 12;
             --count, --left) {
            const uint32_t length =
                below(std::array{4U, 100U, 100U, 700U, 3000U, 12'000U}[below(6)]);
            stream.add(length < kMbufRoom && below(4) == 0
                           ? message(pool, length)
                           : message(own, length, static_cast<uint16_t>(500 + below(1500))));
        }
        stream.send(below(16));
        stream.receive(below(3) == 0 ? below(40) : 0);
    };
    until(
        [&] {
            act(out, here.pool);
            act(back, there.pool);
            return left == 0 && out.queued() + back.queued() == 0;
        },
        "all to be taken");
    server.close();
    until([&] { return out.move() + back.move() == 2; }, "the messages");
    EXPECT_EQ(failure_of(client), "closed");
    EXPECT_EQ(failure_of(server), "closed");
    EXPECT_EQ(client.info().tx_delivered + server.info().tx_delivered, scaled(4000));
}

} // namespace
} // namespace rdmadev::test
