// SPDX-License-Identifier: BSD-3-Clause
// What is particular to the roce driver and shows through the API: its strings, ports and pools.
#include "conformance.hpp"
#include "roce_testbed.hpp"

#include <fmt/core.h>
#include <rte_ethdev.h>
#include <rte_service.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

class RoceDevice : public testing::Test {
protected:
    static int try_worker(rdmadev_device *device, const rdmadev_worker_attr &attr)
    {
        rdmadev_worker *worker = nullptr;
        const int result = rdmadev_worker_create(device, &attr, &worker);
        return result == 0 ? rdmadev_worker_destroy(worker) : result;
    }

    [[nodiscard]] Device open(const std::string &options = "") const
    {
        return Device(ports.spec(0, options).c_str());
    }

    RingPorts ports;
    uint16_t port = ports.first.id();
};

TEST_F(RoceDevice, DescribesItself)
{
    const auto device = open();
    const auto &info = device.info();
    EXPECT_STREQ(info.driver, "roce");
    EXPECT_EQ(text_of(info.gid), "192.0.2.1");
    EXPECT_TRUE(std::ranges::equal(info.mac, std::array{2, 0, 192, 0, 2, 1}));
    EXPECT_EQ(info.port_id, port);
    EXPECT_FALSE(info.service_engine);
    EXPECT_EQ(info.mtu, 1024U);
    std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
    ASSERT_EQ(rte_eth_dev_get_name_by_port(port, name.data()), 0);
    EXPECT_STREQ(info.name, name.data());
    EXPECT_EQ(info.max_workers, 64U);
    EXPECT_TRUE(rdmadev_link_is_up(device));
    EXPECT_EQ(text_of(Device(ports.spec(1, "", true).c_str()).info().gid), "2001:db8::2");
    EXPECT_EQ(Device(ports.spec(1, ",mtu=256").c_str()).info().mtu, 256U);
}

TEST_F(RoceDevice, OpensFromStringsAsPeopleTypeThem)
{
    std::array<char, RTE_ETH_NAME_MAX_LEN> name{};
    ASSERT_EQ(rte_eth_dev_get_name_by_port(port, name.data()), 0);
    for (const auto &spec : {
             fmt::format("roce,ip=192.0.2.1,port={}", name.data()),
             fmt::format("RoCE,Port={},IP=192.0.2.1/24,Engine=Inline", port),
             fmt::format(" roce, port={}, ip=192.0.2.1/30\r\n", port),
             ports.spec(0, ",mtu=4k"),
             ports.spec(0, ",window=16,loopback=port,recovery=go_back_n"),
             fmt::format("roce,port={},ip=2001:DB8::1", port),
             ports.spec(0, ",gateway=192.0.2.254, VLAN=4094, Priority=7, DSCP=63"),
             ports.spec(0, ",gateway=fe80::1,vlan=0", true),
             ports.spec(0, ",priority=3,workers=256,IP_Shared=Yes,tick_us=10"),
             ports.spec(0, ",neighbour=192.0.2.2@02:00:00:00:00:AB"),
             ports.spec(0, ",neighbor=2001:db8::2@02:00:00:00:00:ab", true),
             ports.spec(0, ",neighbour=192.0.2.2@02:00:00:00:00:02; 192.0.2.3@02:00:00:00:00:03"
                           ",neighbour=192.0.2.4@02:00:00:00:00:04"),
         }) {
        EXPECT_EQ(try_open(spec), 0) << spec << ": " << rdmadev_last_error();
    }
}

TEST_F(RoceDevice, ABadStringIsRefusedAndTheMessageNamesTheCause)
{
    const auto with_ip = [&](const char *ip) {
        return fmt::format("roce,port={},ip={}", port, ip);
    };
    const std::vector<std::pair<std::string, const char *>> cases{
        {"roce", "port"},
        {"roce,ip=192.0.2.1", "port"},
        {fmt::format("roce,port={}", port), "ip"},
        {with_ip(""), "ip"},
        {with_ip("192.0.2"), "192.0.2"},
        {with_ip("192.0.2.256"), "192.0.2.256"},
        {with_ip("192.0.2.1/33"), "33"},
        {with_ip("192.0.2.1/"), "prefix"},
        {with_ip("2001:db8::1/129"), "129"},
        {with_ip("::"), "::"},
        {with_ip("ff02::1"), "ff02::1"},
        {with_ip("0.0.0.0"), "0.0.0.0"},
        {with_ip("224.0.0.1"), "224.0.0.1"},
        {with_ip("%s%n"), "%s%n"},
        {ports.spec(0, ",colour=red"), "colour"},
        {ports.spec(0, ",mtu"), "mtu"},
        {ports.spec(0, ",mtu=1500"), "1500"},
        {ports.spec(0, ",mtu=8192"), "8192"},
        {ports.spec(0, ",mtu=1024x"), "1024x"},
        {ports.spec(0, ",mtu=4294968320"), "4294968320"},
        {ports.spec(0, ",mtu=512,mtu=1024"), "mtu"},
        {ports.spec(0, ",engine=steam"), "steam"},
        {ports.spec(0, ",loopback=maybe"), "maybe"},
        {ports.spec(0, ",recovery=slow"), "selective or go_back_n"},
        {ports.spec(0, ",window=0"), "window"},
        {ports.spec(0, ",window=-1"), "window"},
        {ports.spec(0, ",gateway=router"), "router"},
        {ports.spec(0, ",gateway=198.51.100.1"), "198.51.100.1"},
        {ports.spec(0, ",gateway=fe80::1"), "fe80::1"},
        {ports.spec(0, ",gateway=192.0.2.254", true), "192.0.2.254"},
        {ports.spec(0, ",neighbour=192.0.2.2"), "neighbour"},
        {ports.spec(0, ",neighbour=192.0.2.2@02:00:00"), "02:00:00"},
        {ports.spec(0, ",neighbour=192.0.2.2@01:00:5e:00:00:01"), "01:00:5e:00:00:01"},
        {ports.spec(0, ",neighbour=2001:db8::2@02:00:00:00:00:02"), "2001:db8::2"},
        {ports.spec(0, ",vlan=4095"), "vlan"},
        {ports.spec(0, ",vlan=1,vlan=2"), "vlan"},
        {ports.spec(0, ",priority=8"), "priority"},
        {ports.spec(0, ",dscp=64"), "dscp"},
        {ports.spec(0, ",workers=0"), "workers"},
        {ports.spec(0, ",workers=257"), "workers"},
        {ports.spec(0, ",ip_shared=perhaps"), "perhaps"},
        {ports.spec(0, ",tick_us=9"), "tick_us"},
        {ports.spec(0, ",tick_us=1000001"), "tick_us"},
    };
    for (const auto &[spec, words] : cases) {
        EXPECT_TRUE(refused(try_open(spec), EINVAL, words)) << spec;
    }
}

TEST_F(RoceDevice, ADriverOrPortThatDoesNotExistIsNamed)
{
    EXPECT_TRUE(refused(try_open("pigeon,port=0"), ENODEV, "pigeon"));
    EXPECT_TRUE(refused(try_open(""), ENODEV, "roce"));
    for (const char *absent : {"31", "65536", "net_nothing"}) {
        EXPECT_TRUE(
            refused(try_open(fmt::format("roce,port={},ip=192.0.2.1", absent)), ENODEV, absent));
    }
}

TEST_F(RoceDevice, AWorkerNeedsALargeEnoughPoolAndQueuesThatExist)
{
    const auto device = open(",mtu=2048");
    const GuardedPool enough(63, 2048 + RDMADEV_FRAME_OVERHEAD);
    const GuardedPool small(63, 2047 + RDMADEV_FRAME_OVERHEAD);
    EXPECT_TRUE(refused(try_worker(device, {}), EINVAL, "pool"));
    EXPECT_TRUE(refused(try_worker(device, {small}), EINVAL, "pool"));
    EXPECT_TRUE(
        refused(try_worker(device, {.packet_pool = enough, .rx_queue = 1}), EINVAL, "queue"));
    EXPECT_TRUE(
        refused(try_worker(device, {.packet_pool = enough, .tx_queue = 1}), EINVAL, "queue"));
    EXPECT_TRUE(
        refused(try_worker(device, {.packet_pool = enough, .socket_id = 999}), EINVAL, "socket"));
    EXPECT_EQ(try_worker(device, {enough}), 0);
}

TEST_F(RoceDevice, AWorkerNeedsAStartedPort)
{
    const auto device = open();
    ASSERT_EQ(rte_eth_dev_stop(port), 0);
    EXPECT_TRUE(refused(try_worker(device, ports.worker_attr()), EINVAL, "not started"));
    ASSERT_EQ(rte_eth_dev_start(port), 0);
    EXPECT_EQ(try_worker(device, ports.worker_attr()), 0);
}

TEST_F(RoceDevice, TwoWorkersCannotShareAQueue)
{
    const auto first = open();
    const auto second = open();
    Worker worker(first, ports.worker_attr());
    EXPECT_TRUE(refused(try_worker(second, ports.worker_attr()), EBUSY, "RX queue 0"));
    EXPECT_TRUE(
        refused(try_worker(first, ports.worker_attr(RDMADEV_NO_QUEUE, 0)), EBUSY, "TX queue 0"));
    worker.reset();
    EXPECT_EQ(try_worker(second, ports.worker_attr()), 0);
}

TEST_F(RoceDevice, AServiceEngineNeedsAServiceLcore)
{
    const auto device = open(",engine=service");
    uint32_t lcore = 0;
    ASSERT_EQ(rte_service_lcore_list(&lcore, 1), 1);
    ASSERT_EQ(rte_service_lcore_del(lcore), 0);
    EXPECT_TRUE(refused(try_worker(device, ports.worker_attr()), ENODEV, "service lcore"));
    ASSERT_EQ(rte_service_lcore_add(lcore), 0);
}

TEST_F(RoceDevice, PacketsToItselfLeaveThePortOnlyIfAsked)
{
    for (const bool through_port : {false, true}) {
        const auto device = open(through_port ? ",loopback=port" : "");
        Host host(device, ports.worker_attr(), {});
        Pair pair(host, host);
        post_writes(pair.a, pair.b, 1);
        host.worker.poll();
        rte_mbuf *frame = nullptr;
        EXPECT_EQ(rte_eth_rx_burst(ports.second.id(), 0, &frame, 1), through_port ? 1 : 0);
        rte_pktmbuf_free(frame);
    }
}

TEST_F(RoceDevice, QueuesTooLargeForTheHeapAreRefusedAndLeaveNothingBehind)
{
    auto device = open();
    {
        Host host(device, ports.worker_attr(), {});
        const auto &most = device.info();
        const Cq cq(host.worker, 1);
        const rdmadev_qp_init_attr huge{
            host.pd, cq, cq, {most.max_wr, most.max_wr, most.max_sge, most.max_sge}};
        std::vector<Qp> qps;
        try {
            while (qps.size() < most.max_qps) {
                qps.emplace_back(host.worker, huge);
            }
            ADD_FAILURE() << "the heap never ran out";
        } catch (const Error &error) {
            EXPECT_TRUE(refused(-error.code(), ENOMEM, "heap"));
        }
    }
    EXPECT_NO_THROW(device.reset());
}

TEST_F(RoceDevice, TakesNoMoreWorkersThanItSays)
{
    const auto device = open(",workers=2");
    const auto queueless = ports.worker_attr(RDMADEV_NO_QUEUE, RDMADEV_NO_QUEUE);
    ASSERT_EQ(device.info().max_workers, 2U);
    Worker first(device, queueless);
    const Worker second(device, queueless);
    EXPECT_TRUE(refused(try_worker(device, queueless), ENOSPC, "worker"));
    first.reset();
    EXPECT_EQ(try_worker(device, queueless), 0);
}

TEST_F(RoceDevice, ADomainOrAWorkerAloneKeepsIt)
{
    const auto device = open();
    const auto keeps_device = [&](const auto & /*user*/, const char *words) {
        return refused(rdmadev_close(device), EBUSY, words);
    };
    ASSERT_TRUE(keeps_device(Pd(device), "has domains;"));
    ASSERT_TRUE(keeps_device(Worker(device, ports.worker_attr()), "has workers;"));
}

TEST_F(RoceDevice, ConnectsOnlyToItselfUntilAWorkerHasATxQueue)
{
    const auto device = open();
    Host host(device, ports.worker_attr(0, RDMADEV_NO_QUEUE), {});
    const auto try_connect = [&](const rdmadev_gid &gid) {
        const rdmadev_address peer{gid, 7471};
        return rdmadev_connect(Side(host).qp, &peer, nullptr);
    };
    const auto neighbour = gid_of("192.0.2.2");
    EXPECT_TRUE(refused(try_connect(neighbour), ENETDOWN, "TX queue"));
    EXPECT_EQ(try_connect(host.gid()), 0);

    Worker carrier(device, ports.worker_attr(RDMADEV_NO_QUEUE, 0));
    EXPECT_EQ(try_connect(neighbour), 0);
    carrier.reset();
    EXPECT_TRUE(refused(try_connect(neighbour), ENETDOWN, "TX queue"));
}

TEST_F(RoceDevice, KeepsTheCountsOfAWorkerThatIsGone)
{
    const auto device = open();
    {
        Host host(device, ports.worker_attr(), {});
        Side side(host);
        side.qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
        side.post_recv({});
    }
    EXPECT_EQ(counter(device, "recv_requests"), 1U);
}

TEST_F(RoceDevice, RefusesKeysPastItsLimitAndRecovers)
{
    const auto device = open();
    const Pd pd(device);
    const Mapping page(8);
    std::vector<Mr> regions;
    while (regions.size() < device.info().max_keys) {
        regions.emplace_back(pd, page.bytes(), 0);
    }
    rdmadev_mr *mr = nullptr;
    EXPECT_TRUE(refused(rdmadev_mr_register(pd, page.bytes().data(), 8, 0, &mr), ENOSPC, "limit"));
    regions.pop_back();
    EXPECT_NO_THROW(Mr(pd, page.bytes(), 0));
}

TEST_F(RoceDevice, AnInlineEngineHasNoServiceAndSaysWhenItIsIdle)
{
    const auto device = open();
    Worker worker(device, ports.worker_attr());
    uint32_t id = 0;
    EXPECT_TRUE(refused(rdmadev_worker_service_id(worker, &id), ESRCH));
    EXPECT_EQ(worker.poll(), 0U);
}

TEST(RoceThreads, AServiceEngineIsAServiceThatRunsWithoutPolling)
{
    const uint32_t services = rte_service_get_count();
    {
        RoceTestbed testbed({.service_engine = true});
        uint32_t id = 0;
        ASSERT_EQ(rdmadev_worker_service_id(testbed.near().worker, &id), 0);
        EXPECT_EQ(rte_service_runstate_get(id), 1);
        EXPECT_TRUE(refused(rdmadev_worker_service_id(testbed.near().worker, nullptr), EINVAL));
        EXPECT_TRUE(rdmadev_device_get_info(testbed.near().device)->service_engine);

        Pair pair(testbed.near(), testbed.far());
        post_writes(pair.a, pair.b, 1);
        EXPECT_EQ(testbed.near().worker.poll(), 0U);
        EXPECT_TRUE(
            poll_until([] { return false; }, [&] { return !poll_all(pair.a.send_cq).empty(); }));
    }
    EXPECT_EQ(rte_service_get_count(), services);
}

/// A connection over rings of only four slots.
class RocePort : public testing::Test {
protected:
    RocePort() { fill_pattern(pair.a.memory.bytes(), 1); }

    void post_message() { pair.a.post(wr::write(pair.a.memory.sge(), pair.b.memory.remote())); }

    void expect_message() const
    {
        EXPECT_TRUE(completed(pair.a.next_send(), 0));
        EXPECT_TRUE(has_pattern(pair.b.memory.bytes(), 1));
    }

    RoceTestbed testbed{{.ring_slots = 4}};
    Host &near = testbed.near();
    Pair pair{near, testbed.far()};
};

TEST_F(RocePort, BugKindTransmitRefused)
{
    post_message();
    expect_message();
    EXPECT_GT(counter(near.worker, "tx_port_full"), 0U);
}

TEST_F(RocePort, AnEmptyPacketPoolOnlyDelaysAMessage)
{
    pair.a.complete(wr::write({}, {}));
    std::vector<Mbuf> hoard;
    while (rte_mbuf *mbuf = rte_pktmbuf_alloc(testbed.ports().packets)) {
        hoard.emplace_back(mbuf);
    }
    post_message();
    near.await([&] { return counter(near.worker, "tx_no_mbuf") > 10; });
    hoard.clear();
    expect_message();
}

TEST_F(RocePort, OneThatStopsTakingPacketsLosesNoMessage)
{
    pair.a.complete(wr::write({}, {}));
    post_message();
    // With the peer not polled, the ring stays full.
    ASSERT_TRUE(poll_until([&] { return near.worker.poll() != 0; },
                           [&] { return counter(near.worker, "tx_port_stalled") > 0; }));
    expect_message();
}

TEST_F(RocePort, TheSameSeedDropsTheSamePackets)
{
    pair.a.complete(wr::write({}, {}));
    // Each message is the only one of its connection, and nothing is resent.
    const auto fates = [&](uint64_t seed) {
        near.worker.inject_loss({.tx = 0.5, .seed = seed});
        std::vector<uint64_t> drops;
        const uint64_t before = counter(near.worker, "injected_drops");
        for (int i = 0; i < 32; ++i) {
            Pair once(near, testbed.far(), {}, {}, {.timeout = 0});
            post_writes(once.a, once.b, 1);
            near.await([&] { return counter(once.a.qp, "tx_packets") == 1; });
            drops.push_back(counter(near.worker, "injected_drops") - before);
        }
        return drops;
    };
    const auto first = fates(1);
    EXPECT_EQ(fates(1), first);
    EXPECT_NE(fates(2), first);
}

TEST_F(RocePort, BugKindPacketOutlivesItsQp)
{
    pair.a.complete(wr::write({}, {}));
    post_message();
    EXPECT_GT(near.worker.poll(), 0U);
    EXPECT_GT(testbed.ports().packets.in_use(), 0U);
    pair.a.qp.reset();
    pair.b.qp.reset();
    Pair(near, testbed.far()).a.complete(wr::write({}, {}));
    EXPECT_GT(counter(testbed.far().worker, "rx_no_qp"), 0U);
    EXPECT_TRUE(is_zero(pair.b.memory.bytes()));
}

TEST_F(RocePort, APeerWhoseAddressNeverResolvesExhaustsTheRetries)
{
    Side lonely(near);
    auto absent = pair.b.qp.endpoint();
    absent.gid = testbed.absent_host();
    lonely.qp.connect(lonely.qp.endpoint(), absent, {.timeout = 8, .retry_cnt = 1});
    EXPECT_EQ(lonely.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
    EXPECT_GT(counter(near.worker, "arp_requests_sent"), 0U);
}

using RoceHandles = RoceDevice;

TEST_F(RoceHandles, AFailedCallThrowsItsCodeAndMessage)
{
    try {
        const Device device("pigeon");
        FAIL() << "it opened";
    } catch (const Error &error) {
        EXPECT_EQ(error.code(), ENODEV);
        EXPECT_STREQ(error.what(), rdmadev_last_error());
    }
}

TEST_F(RoceHandles, MoveTheirObjectAndDestroyItOnce)
{
    static_assert(!std::is_copy_constructible_v<Qp> && std::is_nothrow_move_constructible_v<Qp>);
    auto device = open();
    Pd first(device);
    rdmadev_pd *const object = first;
    Pd second = std::move(first);
    EXPECT_EQ(second.get(), object);
    second = Pd(device);
    second = Pd();
    EXPECT_EQ(second.get(), nullptr);
    EXPECT_NO_THROW(second.reset());
    EXPECT_NO_THROW(device.reset());
}

TEST_F(RoceHandles, AResetThatFailsKeepsTheObject)
{
    auto device = open();
    const Pd pd(device);
    EXPECT_THROW(device.reset(), Error);
    EXPECT_STREQ(device.info().driver, "roce");
}

TEST_F(RoceHandles, CarryAMessageWithNoCallIntoC)
{
    const auto device = open();
    Worker worker(device, ports.worker_attr());
    const Pd pd(device);
    Cq cq(worker, 1);
    std::array<std::byte, 16> memory{};
    const Mr mr(pd, memory, RDMADEV_ACCESS_LOCAL_WRITE);
    Qp qp(worker, {.pd = pd, .send_cq = cq, .recv_cq = cq});
    const auto self = qp.endpoint();
    qp.connect(self, self);
    cq.resize(4);
    EXPECT_EQ(cq.size(), 4U);

    fill_pattern(std::span(memory).first(8), 1);
    const Local into(mr.sge(std::span(memory).last(8)));
    EXPECT_EQ(qp.post(std::array{into.recv_wr(5)}), 1U);
    EXPECT_EQ(qp.post(std::array{wr::send(mr.sge(std::span(memory).first(8))).unsignaled().wr()}),
              1U);
    std::array<rdmadev_wc, 4> room{};
    std::span<rdmadev_wc> taken;
    ASSERT_TRUE(poll_until([&] { return worker.poll() != 0; },
                           [&] { return !(taken = cq.poll(room)).empty(); }));
    EXPECT_TRUE(in_order(taken, 1, 5));
    EXPECT_TRUE(has_pattern(std::span(memory).last(8), 1));
}

} // namespace
} // namespace rdmadev::test
