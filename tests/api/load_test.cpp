// SPDX-License-Identifier: BSD-3-Clause
// Four workers of one device, each on a thread of its own and all on two queues, under every kind
// of traffic while connections and registrations come and go.
#include "conformance.hpp"
#include "roce_testbed.hpp"

#include <fmt/core.h>
#include <rte_dev.h>
#include <rte_ethdev.h>

#include <deque>
#include <future>
#include <map>
#include <random>
#include <thread>

namespace rdmadev::test {
namespace {

constexpr uint16_t kWorkers = 4;
constexpr uint16_t kQueues = 2;
constexpr uint32_t kBurst = 4;
constexpr uint32_t kLongest = 5000;
constexpr uint32_t kSlots = 64;
constexpr size_t kSlotSize = 8192;

uint32_t rounds()
{
    return std::max(scaled(12), kWorkers - 1U);
}

/// What the workers share. Its atomics are relaxed, so as to add no order that would hide a race.
struct World {
    explicit World(const std::string &spec) : device(spec.c_str()) {}

    Device device;
    Pd pd{device};
    Buffer total{pd, 8};
    /// By sender: the messages that have arrived and been checked.
    std::array<std::atomic<uint32_t>, kWorkers> delivered{};
    /// The workers that are still calling, and the connections that are still being served.
    std::atomic<unsigned> busy{kWorkers};
};

/// Serves whoever calls, with one SRQ, and calls each of the others in turn.
class Node {
public:
    Node(World &world, uint16_t index, const rdmadev_worker_attr &attr)
        : world_(world), index_(index), host_(world.device, attr, [this](const Condition &done) {
              return poll_until([this] { return step(); }, done);
          })
    {
        for (const auto type : kQpTypes) {
            listeners_.emplace_back(host_.worker, rdmadev_listen_attr{port_of(index), type});
        }
        for (uint64_t slot = 0; slot < kSlots; ++slot) {
            stock(slot);
        }
        datagrams_.qp.enable();
    }

    void run()
    {
        rdmadev_worker_adopt(host_.worker);
        for (uint32_t round = 0; round < rounds() && !testing::Test::HasFailure(); ++round) {
            call({host_.gid(), port_of((index_ + 1 + round % (kWorkers - 1)) % kWorkers)});
        }
        world_.busy.fetch_sub(1, std::memory_order_relaxed);
        host_.await([&] { return world_.busy.load(std::memory_order_relaxed) == 0; },
                    "the others to finish");
    }

private:
    static uint16_t port_of(unsigned index) { return static_cast<uint16_t>(7000 + index); }

    void stock(uint64_t slot) { post_recv(srq_, slots_.sge(slot * kSlotSize, kSlotSize), slot); }

    bool step()
    {
        if (host_.worker.poll() == 0) {
            host_.worker.wait(1);
        }
        for (const auto &wc : poll_all(inbox_)) {
            check_message(wc);
        }
        for (const auto &event : host_.cm_events()) {
            if (event.type == RDMADEV_CM_REQUEST) {
                accept(event);
            } else if (!served_.contains(event.qp)) {
                own_events_.push_back(event);
            } else if (event.type != RDMADEV_CM_ESTABLISHED) {
                EXPECT_EQ(event.cause, RDMADEV_CM_CAUSE_PEER) << event;
                served_.erase(event.qp);
                world_.busy.fetch_sub(1, std::memory_order_relaxed);
            }
        }
        return true;
    }

    /// Its immediate data is its pattern's seed, which also names its sender.
    void check_message(const rdmadev_wc &wc)
    {
        ASSERT_EQ(wc.status, RDMADEV_WC_SUCCESS);
        const auto message = slots_.bytes(wc.wr_id * kSlotSize, wc.byte_len)
                                 .subspan(header_size(rdmadev_qp_get_type(wc.qp)));
        EXPECT_EQ(message.size(), length_of(wc.imm_data, rdmadev_qp_get_type(wc.qp)));
        EXPECT_TRUE(has_pattern(message, wc.imm_data));
        stock(wc.wr_id);
        world_.delivered.at(wc.imm_data % kWorkers).fetch_add(1, std::memory_order_relaxed);
    }

    void accept(const rdmadev_cm_event &event)
    {
        if (event.qp_type == RDMADEV_QPT_UD) {
            datagrams_.qp.accept(event.request);
            return;
        }
        Qp qp(host_.worker, {.pd = world_.pd,
                             .send_cq = inbox_,
                             .recv_cq = inbox_,
                             .type = event.qp_type,
                             .srq = srq_});
        world_.busy.fetch_add(1, std::memory_order_relaxed);
        qp.accept(event.request, kPatient);
        served_.emplace(qp.get(), std::move(qp));
    }

    rdmadev_cm_event await_event(rdmadev_cm_event_type type)
    {
        host_.await([&] { return !own_events_.empty(); }, rdmadev_cm_event_name(type));
        const auto event = own_events_.front();
        own_events_.pop_front();
        EXPECT_EQ(event.type, type) << event;
        return event;
    }

    static uint32_t length_of(uint32_t seed, rdmadev_qp_type type)
    {
        return static_cast<uint32_t>(std::mt19937(seed)() %
                                     (type == RDMADEV_QPT_UD ? kMtu + 1 : kLongest));
    }

    /// The SRQ has room for all that can be under way, so not even a datagram may be lost.
    void send_burst(Side &side, const rdmadev_ud_target &target = {})
    {
        const Buffer source(world_.pd, kBurst * kSlotSize, 0);
        for (uint32_t i = 0; i < kBurst; ++i) {
            const uint32_t seed = sent_++ * kWorkers + index_;
            const uint32_t length = length_of(seed, rdmadev_qp_get_type(side.qp));
            fill_pattern(source.bytes(i * kSlotSize, length), seed);
            side.post(wr::send(source.sge(i * kSlotSize, length))
                          .imm(seed)
                          .to(target.ah, target.qp_num, target.qkey)
                          .id(i));
        }
        EXPECT_TRUE(in_order(host_.take(side.send_cq, kBurst), kBurst));
    }

    /// Runs @p task on another thread, and @p meanwhile on this one until that is done.
    template <class Task> auto elsewhere(Task task, const std::function<void()> &meanwhile)
    {
        auto result = std::async(std::launch::async, task);
        while (result.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
            meanwhile();
        }
        return result.get();
    }

    /// Uses a region that another thread registers, until another deregisters it under the WRITEs.
    void use_region(Side &rc)
    {
        const auto region = elsewhere([&] { return std::make_unique<Buffer>(world_.pd, kLongest); },
                                      [&] { step(); });
        const uint32_t seed = sent_;
        const auto write = wr::write(rc.memory.sge(0, kLongest), region->remote());
        fill_pattern(rc.memory.bytes(0, kLongest), seed);
        rc.post({write, wr::read(rc.memory.sge(kSlotSize, kLongest), region->remote()).id(1),
                 wr::fetch_add(rc.memory.sge(2 * kSlotSize, 8), world_.total.remote(), 1).id(2)});
        EXPECT_TRUE(in_order(host_.take(rc.send_cq, 3), 3));
        EXPECT_TRUE(has_pattern(rc.memory.bytes(kSlotSize, kLongest), seed));

        rdmadev_wc_status status = RDMADEV_WC_SUCCESS;
        const auto keep_writing = [&] {
            if (status == RDMADEV_WC_SUCCESS) {
                status = rc.run(write).status;
            }
        };
        elsewhere(
            [&] {
                region->mr.reset();
                EXPECT_TRUE(has_pattern(region->bytes(), seed));
                fill_pattern(region->bytes(), seed + 1);
            },
            [&] { keep_writing(), step(); });
        keep_writing();
        EXPECT_EQ(status, RDMADEV_WC_REM_ACCESS_ERR);
        EXPECT_TRUE(has_pattern(region->bytes(), seed + 1));
    }

    void call(const rdmadev_address &peer)
    {
        Side rc(host_, {.pd = world_.pd});
        Side uc(host_, {.pd = world_.pd, .type = RDMADEV_QPT_UC});
        check(rdmadev_lookup(host_.worker, &peer, &kPatient));
        const auto found = await_event(RDMADEV_CM_RESOLVED);
        const Ah ah(host_.worker, world_.pd, {found.peer.gid});
        rc.qp.connect(peer, kPatient);
        uc.qp.connect(peer, kPatient);
        await_event(RDMADEV_CM_ESTABLISHED);
        await_event(RDMADEV_CM_ESTABLISHED);

        for (int i = 0; i < 3; ++i) {
            send_burst(rc);
            send_burst(uc);
            send_burst(datagrams_, {ah, found.qp_num, found.qkey});
            host_.await(
                [&] {
                    return world_.delivered.at(index_).load(std::memory_order_relaxed) == sent_;
                },
                "every message to arrive");
        }
        use_region(rc);

        // The UC connection ends as its QP is destroyed.
        rc.qp.disconnect();
        await_event(RDMADEV_CM_DISCONNECTED);
    }

    static constexpr rdmadev_conn_param kSlowToResend{kRemoteAccess, 18, 7, 7, 10};
    static constexpr rdmadev_cm_param kPatient{.timeout_ms = 30'000, .conn = &kSlowToResend};

    World &world_;
    uint16_t index_;
    Host host_;
    Buffer slots_{world_.pd, kSlots *kSlotSize};
    Cq inbox_{host_.worker, kSlots};
    Srq srq_{host_.worker, {world_.pd, kSlots}};
    Side datagrams_{host_,
                    {.recv_cq = inbox_, .pd = world_.pd, .srq = srq_, .type = RDMADEV_QPT_UD}};
    std::vector<Listener> listeners_;
    std::map<const rdmadev_qp *, Qp> served_;
    std::deque<rdmadev_cm_event> own_events_;
    uint32_t sent_ = 0;
};

/// A ring port that receives on each queue what it transmits there.
class LoopedPort {
public:
    explicit LoopedPort(rte_mempool *pool)
    {
        uint16_t id = 0;
        check(rte_eal_hotplug_add("vdev", name.c_str(), ""));
        check(rte_eth_dev_get_port_by_name(name.c_str(), &id));
        port_.emplace(id, pool, app::PortOptions{.queues = kQueues});
        for (uint16_t queue = 0; queue < kQueues; ++queue) {
            wires_.emplace_back(id, id, queue);
        }
    }
    LoopedPort(const LoopedPort &) = delete;
    LoopedPort &operator=(const LoopedPort &) = delete;

    ~LoopedPort()
    {
        for (uint16_t queue = 0; queue < kQueues; ++queue) {
            for (rte_mbuf *frame = nullptr; rte_eth_rx_burst(port_->id(), queue, &frame, 1) == 1;) {
                rte_pktmbuf_free(frame);
            }
        }
        wires_.clear();
        port_.reset();
        rte_eal_hotplug_remove("vdev", name.c_str());
    }

    const std::string name = "net_ring" + unique_name();

private:
    std::optional<app::StartedPort> port_;
    std::list<VisibleWire> wires_;
};

void run_load(World &world, rte_mempool *packets)
{
    const GuardedPool spare(7);
    std::deque<Node> nodes;
    for (uint16_t i = 0; i < kWorkers; ++i) {
        const uint16_t queue = i < kQueues ? i : RDMADEV_NO_QUEUE;
        nodes.emplace_back(world, i, rdmadev_worker_attr{packets, queue, queue, SOCKET_ID_ANY});
    }

    std::vector<std::future<void>> threads;
    threads.reserve(kWorkers);
    for (auto &node : nodes) {
        threads.push_back(std::async(std::launch::async, [&node] {
            use_both_cpus();
            node.run();
        }));
    }
    for (auto &thread : threads) {
        while (thread.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
            const PoolRegistration registration(world.pd, spare, 0);
            std::ignore = counter(world.device, "send_requests");
        }
        thread.get();
    }
    EXPECT_EQ(world.total.word(), kWorkers * rounds());
}

using RoceLoadThreads = testing::TestWithParam<const char *>;
INSTANTIATE_TEST_SUITE_P(, RoceLoadThreads, testing::Values("port", "internal"),
                         [](const auto &loopback) { return loopback.param; });

TEST_P(RoceLoadThreads, FourWorkersCarryEveryTransportWhileMemoryIsRegisteredAndDeregistered)
{
    const GuardedPool packets(2047);
    const LoopedPort port(packets);
    World world(fmt::format("roce,port={},ip=192.0.2.1,mtu={},tick_us=100,loopback={}", port.name,
                            kMtu, GetParam()));
    run_load(world, packets);
    EXPECT_GT(counter(world.device, "handed_off"), 0U);
    EXPECT_EQ(counter(world.device, "tx_relayed") > 0, world.device.info().loops_through_port);
}

TEST(NicLoadThreads, FourWorkersCarryEveryTransportWhileMemoryIsRegisteredAndDeregistered)
{
    World world(need_named_device());
    need(world.device.info(), RDMADEV_CAP_UC | RDMADEV_CAP_UD | RDMADEV_CAP_SRQ |
                                  RDMADEV_CAP_ATOMIC | RDMADEV_CAP_IMMEDIATE);
    run_load(world, nullptr);
}

} // namespace
} // namespace rdmadev::test
