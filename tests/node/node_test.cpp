// SPDX-License-Identifier: BSD-3-Clause
#include "probes.hpp"

#include "support/host.hpp"
#include "support/log_capture.hpp"
#include "support/service_core.hpp"

#include <rdmadev/node.h>

#include <gtest/gtest.h>
#include <rte_ethdev.h>

#include <algorithm>
#include <array>
#include <thread>

namespace rdmadev::test {
namespace {

struct FeedNode : Handle<rdmadev_feed_node, rdmadev_feed_node_destroy> {
    FeedNode(const std::string &name, rdmadev_worker *worker, const std::string &next)
        : Handle(rdmadev_feed_node_create, name.c_str(), worker, next.c_str())
    {}
};

struct ChannelNode : Handle<rdmadev_channel_node, rdmadev_channel_node_destroy> {
    ChannelNode(const std::string &name, const rdmadev_channel_node_attr &attr)
        : Handle(rdmadev_channel_node_create, name.c_str(), &attr)
    {}
};

constexpr uint32_t kBacklog = 50;
constexpr uint32_t kLongest = 3000;
/// Of 1,000 bytes each, this is far more than a window and a backlog hold.
constexpr uint32_t kFlood = 400;

/// A worker with a hub, and the graph:  port ─▶ feed ─▶ ordinary,  source ─▶ tx ─▶ dropped,
/// rx ─▶ received. The port's frames are queued for it by hand.
struct End {
    End(rdmadev_device *device, rte_mempool *packets, uint16_t tx_queue = 0, bool drop_edge = true)
        : worker(device, {.packet_pool = packets,
                          .rx_queue = RDMADEV_NO_QUEUE,
                          .tx_queue = tx_queue,
                          .socket_id = SOCKET_ID_ANY}),
          hub(worker, {.pool = pool,
                       .max_message_size = kLongest,
                       .window = 32 * 1024,
                       .timeout_ms = 60'000}),
          node(name, {.hub = hub,
                      .next = received.probe.name.c_str(),
                      .drop = drop_edge ? dropped.probe.name.c_str() : nullptr,
                      .backlog = kBacklog})
    {}

    void queue(uint32_t first, uint32_t count, uint16_t size = 1000)
    {
        for (const uint32_t number : range(first, count)) {
            source.queue.push_back(numbered(pool, number, size));
        }
    }

    void heed_room()
    {
        source.limit = [this] { return rdmadev_channel_node_tx_room(node); };
    }

    void attach(Channel next)
    {
        rdmadev_channel_node_attach(node, next);
        channel = std::move(next);
    }

    [[nodiscard]] rdmadev_channel_node_stats stats() const
    {
        return rdmadev_channel_node_get_stats(node);
    }

    std::string name = unique_name();
    GuardedPool pool{2047, 2048};
    Worker worker;
    Hub hub;
    Channel channel;
    Sink received;
    Sink dropped;
    Sink ordinary;
    Source source{"rdmadev_tx-" + name};
    Source port{"rdmadev_feed-" + name};
    FeedNode feed{name, worker, ordinary.probe.name};
    ChannelNode node;
    Graph graph{{source.probe.name, port.probe.name, "rdmadev_rx-" + name}};
};

struct Wire {
    [[nodiscard]] std::string spec(unsigned end) const
    {
        return "roce,port=" + std::to_string(rings.port(end)) + ",ip=192.0.2." +
               std::to_string(end + 1);
    }

    GuardedPool packets{2047};
    app::RingPair rings;
    app::StartedPort first{rings.port(0), packets};
    app::StartedPort second{rings.port(1), packets};
};

class Nodes : public testing::Test {
protected:
    explicit Nodes(bool drop_edge = true) : client(near, wire.packets, 0, drop_edge)
    {
        server.hub.listen(7471);
    }

    void step()
    {
        for (const auto &[end, port] : {std::pair{&client, 0U}, std::pair{&server, 1U}}) {
            for (rte_mbuf *frame = nullptr;
                 rte_eth_rx_burst(wire.rings.port(port), 0, &frame, 1) != 0;) {
                end->port.queue.emplace_back(frame);
                if (between_frames) {
                    between_frames(*end);
                }
            }
            end->graph.walk();
        }
    }

    [[nodiscard]] bool run_until(const Condition &done)
    {
        return poll_until([&] { return step(), true; }, done);
    }

    void settle()
    {
        for (int i = 0; i < 200; ++i) {
            step();
        }
    }

    void start_connecting() { client.attach(Channel{client.hub, "192.0.2.2:7471"}); }

    void accept()
    {
        Channel accepted;
        ASSERT_TRUE(run_until(
            [&] { return accepted != nullptr || (accepted = server.hub.accept()) != nullptr; }));
        server.attach(std::move(accepted));
        ASSERT_TRUE(run_until([&] { return client.channel.state() == RDMADEV_CHANNEL_OPEN; }));
    }

    void connect()
    {
        start_connecting();
        accept();
    }

    /// Leaves the client with a full backlog, having dropped nothing.
    void clog()
    {
        connect();
        rdmadev_channel_node_limit_rx(server.node, 0);
        client.heed_room();
        client.queue(0, kFlood);
        settle();
        ASSERT_EQ(client.stats().tx_waiting, kBacklog);
        ASSERT_FALSE(client.source.queue.empty());
    }

    void expect_to_receive(End &end, const Numbers &numbers)
    {
        EXPECT_TRUE(run_until([&] { return end.received.numbers.size() >= numbers.size(); }));
        settle();
        EXPECT_EQ(end.received.numbers, numbers);
    }

    Wire wire;
    Device near{wire.spec(0).c_str()};
    Device far{wire.spec(1).c_str()};
    End client;
    End server{far, wire.packets};
    std::function<void(End &)> between_frames;
};

TEST_F(Nodes, CarryMessagesBothWaysAndPassOrdinaryFramesOnInOrder)
{
    uint32_t ordinary = 0;
    between_frames = [&](End &end) {
        if (&end == &server) {
            end.port.queue.push_back(numbered(end.pool, ordinary++ << 16U, 64));
        }
    };
    connect();
    client.heed_room();
    server.heed_room();
    client.queue(0, kFlood);
    server.queue(1000, 300, 20);
    expect_to_receive(server, range(0, kFlood));
    expect_to_receive(client, range(1000, 300));

    Numbers expected = range(0, ordinary);
    std::ranges::for_each(expected, [](uint32_t &number) { number <<= 16U; });
    EXPECT_GT(ordinary, kFlood / 2);
    EXPECT_EQ(server.ordinary.numbers, expected);
    EXPECT_EQ(client.ordinary.numbers, Numbers{});
    EXPECT_EQ(client.stats().tx_messages, kFlood);
    EXPECT_EQ(client.stats().rx_messages, 300);
}

TEST_F(Nodes, ASlowReaderHoldsBackASourceThatHeedsTheRoom)
{
    clog();
    EXPECT_EQ(rdmadev_channel_node_tx_room(client.node), 0);
    EXPECT_EQ(server.received.numbers, Numbers{});

    rdmadev_channel_node_limit_rx(server.node, 3);
    step();
    EXPECT_EQ(server.received.numbers, range(0, 3));
    expect_to_receive(server, range(0, kFlood));
    EXPECT_EQ(client.dropped.numbers, Numbers{});
    EXPECT_EQ(rdmadev_channel_node_tx_room(client.node), kBacklog);
}

TEST_F(Nodes, TheNewestOverflowToTheDropEdgeAndTheBacklogLeavesWithNoFurtherStream)
{
    connect();
    client.queue(0, kFlood);
    step();
    const auto kept = static_cast<uint32_t>(client.stats().tx_messages) + kBacklog;
    ASSERT_LT(kept, kFlood);
    EXPECT_EQ(client.stats().tx_waiting, kBacklog);
    EXPECT_EQ(client.stats().tx_dropped_full, kFlood - kept);
    EXPECT_EQ(client.dropped.numbers, range(kept, kFlood - kept));
    expect_to_receive(server, range(0, kept));
    EXPECT_EQ(client.stats().tx_waiting, 0);
}

TEST_F(Nodes, MessagesAreDroppedWithoutAChannelAndWaitForOneThatIsConnecting)
{
    EXPECT_EQ(rdmadev_channel_node_tx_room(client.node), 0);
    client.queue(0, 5);
    step();
    EXPECT_EQ(client.dropped.numbers, range(0, 5));
    EXPECT_EQ(client.stats().tx_dropped_no_channel, 5);

    start_connecting();
    EXPECT_EQ(rdmadev_channel_node_tx_room(client.node), kBacklog);
    client.queue(5, 7);
    step();
    EXPECT_EQ(client.stats().tx_waiting, 7);
    rdmadev_channel_node_attach(client.node, client.channel); // Again, which changes nothing.
    accept();
    expect_to_receive(server, range(5, 7));
}

TEST_F(Nodes, AMessageThatIsTooLongIsDroppedAlone)
{
    const auto queue_three = [&](uint32_t first) {
        client.queue(first, 1);
        Mbuf chain = make_chain(client.pool, {kLongest / 2, kLongest / 2, 1}, first + 1);
        *rte_pktmbuf_mtod(chain.get(), uint32_t *) = first + 1;
        client.source.queue.push_back(std::move(chain));
        client.queue(first + 2, 1);
    };
    start_connecting();
    queue_three(0); // These wait in the backlog, and the next go straight to the channel.
    accept();
    settle();
    queue_three(3);
    expect_to_receive(server, {0, 2, 3, 5});
    EXPECT_EQ(client.dropped.numbers, (Numbers{1, 4}));
    EXPECT_EQ(client.stats().tx_dropped_invalid, 2);
}

TEST_F(Nodes, ANewChannelGetsNothingThatWaitedForTheLast)
{
    clog();
    const auto sent = static_cast<uint32_t>(client.stats().tx_messages);
    client.source.queue.clear();
    server.attach({});
    rdmadev_channel_node_limit_rx(server.node, UINT16_MAX);
    connect();
    EXPECT_EQ(client.dropped.numbers, range(sent, kBacklog));
    EXPECT_EQ(client.stats().tx_dropped_no_channel, kBacklog);
    client.queue(1000, 3);
    expect_to_receive(server, range(1000, 3));
}

TEST_F(Nodes, AFailedChannelGivesUpTheBacklog)
{
    clog();
    const auto sent = static_cast<uint32_t>(client.stats().tx_messages);
    server.attach({});
    ASSERT_TRUE(run_until([&] { return client.channel.state() == RDMADEV_CHANNEL_FAILED; }));
    step();
    EXPECT_EQ(client.dropped.numbers, range(sent, kBacklog));
    EXPECT_EQ(client.stats().tx_waiting, 0);
    EXPECT_EQ(rdmadev_channel_node_tx_room(client.node), 0);
}

TEST_F(Nodes, ClosingDeliversTheBacklogAndTakesNoMore)
{
    clog();
    const auto kept = static_cast<uint32_t>(client.stats().tx_messages) + kBacklog;
    rdmadev_channel_node_close(client.node);
    client.source.limit = [] { return 1; };
    rdmadev_channel_node_limit_rx(server.node, 8);
    EXPECT_TRUE(run_until([&] {
        return client.channel.state() == RDMADEV_CHANNEL_CLOSED && client.source.queue.empty();
    }));
    EXPECT_EQ(server.received.numbers, range(0, kept));
    EXPECT_EQ(client.dropped.numbers, range(kept, kFlood - kept));

    connect(); // The next channel is not closed for it.
    client.queue(kept, 1);
    expect_to_receive(server, range(0, kept + 1));
}

struct NodesWithoutDropEdge : Nodes {
    NodesWithoutDropEdge() : Nodes(false) {}
};

// The pool's guard fails the test unless every mbuf comes back.
TEST_F(NodesWithoutDropEdge, FreeWhatIsDroppedAndAtTheEndTheBacklog)
{
    start_connecting();
    const unsigned before = client.pool.in_use();
    client.queue(0, kBacklog + 9);
    client.graph.walk();
    EXPECT_EQ(client.stats().tx_dropped_full, 9);
    EXPECT_EQ(client.pool.in_use(), before + kBacklog);
}

testing::AssertionResult fails(int result, int code, const std::string &cause)
{
    const std::string said = rdmadev_last_error();
    return testing::AssertionResult{result == -code && said.find(cause) != std::string::npos}
           << "it gave " << result << " and said: " << said;
}

TEST_F(Nodes, RefuseWrongArguments)
{
    const auto create = [](const char *name, const rdmadev_channel_node_attr &attr) {
        rdmadev_channel_node *node = nullptr;
        const int result = rdmadev_channel_node_create(name, &attr, &node);
        EXPECT_EQ(rdmadev_channel_node_destroy(node), 0);
        return result;
    };
    const std::string longest(RTE_NODE_NAMESIZE - sizeof "rdmadev_rx-", 'n');
    const std::string too_long(RTE_NODE_NAMESIZE, 'e');
    EXPECT_EQ(create(longest.c_str(), {.next = "any", .backlog = 32768}), 0);
    EXPECT_TRUE(fails(create((longest + 'n').c_str(), {.next = "any"}), ENAMETOOLONG, "63"));
    EXPECT_TRUE(fails(create("a", {.next = "any", .drop = too_long.c_str()}), ENAMETOOLONG, "eee"));
    EXPECT_TRUE(fails(create("a", {.next = "any", .backlog = 32769}), EINVAL, "at most 32768"));
    EXPECT_TRUE(fails(create("a", {}), EINVAL, "next is NULL"));
    EXPECT_TRUE(fails(create(nullptr, {.next = "any"}), EINVAL, "name is NULL"));
    EXPECT_TRUE(fails(create(client.name.c_str(), {.next = "any"}), EEXIST, client.name));
    EXPECT_EQ(create("a", {.next = "any"}), 0);

    rdmadev_feed_node *feed = nullptr;
    EXPECT_TRUE(fails(rdmadev_feed_node_create("a", nullptr, "any", &feed), EINVAL, "worker"));
    EXPECT_TRUE(fails(rdmadev_feed_node_destroy(client.feed), EBUSY, "is in the graph"));
    EXPECT_TRUE(fails(rdmadev_channel_node_destroy(client.node), EBUSY, "is in the graph"));
}

TEST(NodeLife, AWorkerOnAServiceCoreCannotBeFed)
{
    const Wire wire;
    const ServiceCore core;
    const Device device{(wire.spec(0) + ",engine=service").c_str()};
    const Worker worker{device, {.packet_pool = wire.packets, .socket_id = SOCKET_ID_ANY}};
    rdmadev_feed_node *feed = nullptr;
    EXPECT_TRUE(
        fails(rdmadev_feed_node_create("a", worker, "any", &feed), ENOTSUP, "service core"));
}

TEST(NodeLife, AGraphThatWouldMisuseANodeIsRefusedWithTheCause)
{
    const LogCapture log;
    const auto refused = [&](const std::vector<std::string> &nodes, const std::string &cause) {
        return !Graph{nodes}.exists() && log.text(RTE_LOG_ERR).find(cause) != std::string::npos;
    };
    const Sink sink;
    const Source source{"rdmadev_tx-life"};
    ChannelNode node{"life", {.next = sink.probe.name.c_str()}};
    EXPECT_TRUE(refused({source.probe.name}, "needs 'rdmadev_rx-life' too"));
    {
        const Graph first{{"rdmadev_rx-life"}};
        ASSERT_TRUE(first.exists());
        EXPECT_TRUE(refused({"rdmadev_rx-life"}, "'rdmadev_rx-life' is in the graph"));
    }
    // A graph that another node's init has failed does not keep ours.
    const std::string gone = std::make_unique<Source>(sink.probe.name)->probe.name;
    EXPECT_FALSE((Graph{{"rdmadev_rx-life", gone}}.exists()));
    EXPECT_TRUE((Graph{{"rdmadev_rx-life", source.probe.name}}.exists()));

    node.reset();
    EXPECT_TRUE(refused({"rdmadev_rx-life"}, "was destroyed"));
}

TEST(NodeLife, ANameCanBeUsedAgainWithOtherEdges)
{
    GuardedPool pool{15};
    const Sink sink;
    Source source{"rdmadev_tx-again"};
    ChannelNode{"again", {.next = "absent", .drop = "absent"}}.reset();
    const ChannelNode node{"again", {.next = sink.probe.name.c_str()}};
    Graph graph{{"rdmadev_rx-again", source.probe.name}};
    ASSERT_TRUE(graph.exists());
    source.queue.push_back(numbered(pool, 0, 8));
    graph.walk();
    EXPECT_EQ(pool.in_use(), 0);
    EXPECT_EQ(sink.numbers, Numbers{});
}

TEST(NodeLcores, TwoGraphsTalkWhileAThirdThreadReadsTheirStatistics)
{
    const Wire wire;
    const Device device{wire.spec(0).c_str()};
    End client{device, wire.packets, 0};
    End server{device, wire.packets, RDMADEV_NO_QUEUE};
    server.hub.listen(7471);
    client.attach(Channel{client.hub, "192.0.2.1:7471"});

    const auto lcore = [](const std::stop_token &stop, End *end) {
        ASSERT_EQ(rte_thread_register(), 0);
        rdmadev_worker_adopt(end->worker);
        end->heed_room();
        end->queue(0, kFlood);
        while (!stop.stop_requested()) {
            if (end->channel == nullptr) {
                end->attach(end->hub.accept());
            }
            end->graph.walk();
            std::this_thread::yield();
        }
        rte_thread_unregister();
    };
    {
        const std::array threads{std::jthread{lcore, &client}, std::jthread{lcore, &server}};
        EXPECT_TRUE(poll_until([] { return false; },
                               [&] {
                                   return client.stats().rx_messages == kFlood &&
                                          server.stats().rx_messages == kFlood;
                               }));
    }
    for (End *end : {&client, &server}) {
        rdmadev_worker_adopt(end->worker);
        EXPECT_EQ(end->received.numbers, range(0, kFlood));
    }
}

} // namespace
} // namespace rdmadev::test
