// SPDX-License-Identifier: BSD-3-Clause
// The limits of doc/limits.md that take a scripted network, or a look inside, to reach.

#include "common/cm/directory.hpp"
#include "negotiation.hpp"
#include "support/service_core.hpp"

#include <rte_service.h>

namespace rdmadev::test {
namespace {

testing::AssertionResult is_refusal(int result, int code, std::string_view words)
{
    const std::string_view message = rdmadev_last_error();
    return testing::AssertionResult(result == -code && message.find(words) != message.npos)
           << result << ": " << message;
}

/// Of the subnet 192.0.0.0/8.
Address numbered_host(uint32_t number)
{
    return {kPeer.mac, ipv4(0xc0010000 + number)};
}

class Unsanitized : public testing::Test {
#ifdef __SANITIZE_ADDRESS__
    void SetUp() override { GTEST_SKIP() << "reaching the limits is too slow under a sanitizer"; }
#endif
};

class Limits : public Unsanitized {
protected:
    Limits() { net.recording = false; }

    [[nodiscard]] static rdmadev_path asking_for(uint32_t host)
    {
        return path_to(numbered_host(host), {.arp = true});
    }

    Network net;
    Node node{net, kOwn, "/8,workers=256"};
    Host &host = node.host;
};

TEST_F(Limits, QpsOnAWorker)
{
    const Cq cq(host.worker, 1);
    const rdmadev_qp_init_attr attr{
        .pd = host.pd, .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .type = RDMADEV_QPT_UD};
    std::vector<Qp> qps;
    while (qps.size() < host.info().max_qps) {
        qps.emplace_back(host.worker, attr);
    }
    rdmadev_qp *qp = nullptr;
    EXPECT_TRUE(is_refusal(rdmadev_qp_create(host.worker, &attr, &qp), ENOSPC, "32768 QPs"));
    qps.pop_back();
    qps.emplace_back(host.worker, attr);
}

TEST_F(Limits, AddressHandlesOnAWorker)
{
    const rdmadev_path path = path_to(kPeer, {});
    std::vector<Ah> handles(1U << 20U);
    for (Ah &handle : handles) {
        handle = Ah(host.worker, host.pd, path);
    }
    rdmadev_ah *ah = nullptr;
    EXPECT_TRUE(is_refusal(rdmadev_ah_create(host.worker, host.pd, &path, &ah), ENOSPC,
                           "1048576 address handles"));
}

TEST_F(Limits, ChannelsOfAHub)
{
    const GuardedPool pool(15);
    const Hub hub(host.worker, {.pool = pool, .max_channels = 1});
    const Channel first(hub, "192.0.2.2:1");
    rdmadev_channel *second = nullptr;
    EXPECT_TRUE(is_refusal(rdmadev_channel_connect(hub, "192.0.2.2:1", &second), ENOSPC,
                           "max_channels of 1"));
}

TEST_F(Limits, EnginesOnServiceCores)
{
    if (rte_service_lcore_count() == 0) {
        GTEST_SKIP() << "there is no CPU for a service core";
    }
    const ServiceCore core;
    Station station(net, kPeer);
    const std::unique_ptr<rdmadev_device, int (*)(rdmadev_device *)> device(
        station.open(",engine=service,workers=65"), rdmadev_close);
    const rdmadev_worker_attr attr{.packet_pool = node.packets,
                                   .rx_queue = RDMADEV_NO_QUEUE,
                                   .tx_queue = RDMADEV_NO_QUEUE,
                                   .socket_id = SOCKET_ID_ANY};
    std::vector<Worker> workers;
    while (workers.size() < 64) {
        workers.emplace_back(device.get(), attr);
    }
    rdmadev_worker *worker = nullptr;
    EXPECT_TRUE(
        is_refusal(rdmadev_worker_create(device.get(), &attr, &worker), ENOSPC, "64 engines"));
}

TEST_F(Limits, NextHopsOfAWorker)
{
    std::vector<Ah> handles;
    handles.reserve(65'536);
    for (uint32_t number = 0; number < 65'536; ++number) {
        handles.emplace_back(host.worker, host.pd, asking_for(number));
    }
    const rdmadev_path another = asking_for(65'536);
    rdmadev_ah *ah = nullptr;
    EXPECT_TRUE(is_refusal(rdmadev_ah_create(host.worker, host.pd, &another, &ah), ENOSPC,
                           "65536 next hops"));
    const rdmadev_address address = address_of(numbered_host(65'536));
    EXPECT_TRUE(is_refusal(rdmadev_lookup(host.worker, &address, nullptr), ENOSPC, "next hops"));
    const Ah known(host.worker, host.pd, asking_for(0));
    handles.pop_back();
    handles.emplace_back(host.worker, host.pd, another);
}

TEST_F(Limits, NextHopsThatAreKeptUnused)
{
    constexpr uint32_t kKept = 4096;
    const auto is_asked_for = [&](uint32_t number) {
        const uint64_t before = node.count("arp_resolved");
        const Ah handle(host.worker, host.pd, asking_for(number));
        node.station.take(encode(Arp{true, numbered_host(number), kOwn, kOwn.mac}));
        host.worker.poll();
        return node.count("arp_resolved") != before;
    };
    for (uint32_t number = 0; number <= kKept; ++number) {
        ASSERT_TRUE(is_asked_for(number));
    }
    EXPECT_FALSE(is_asked_for(kKept - 1));
    EXPECT_TRUE(is_asked_for(kKept));
}

TEST_F(Limits, EventsThatNobodyPolls)
{
    Side side(host, {.cap = {1, 1}});
    const rdmadev_address peer = address_of(kPeer);
    for (uint32_t count = 0; count < 65'536; ++count) {
        side.qp.connect(peer);
        side.qp.disconnect();
        side.move_to(RDMADEV_QPS_RESET);
    }
    EXPECT_TRUE(is_refusal(rdmadev_connect(side.qp, &peer, nullptr), ENOSPC, "65536 events"));
    EXPECT_TRUE(is_refusal(rdmadev_lookup(host.worker, &peer, nullptr), ENOSPC, "cm_poll"));
    host.cm_events();
    side.qp.connect(peer);
}

TEST_F(Limits, BacklogOfAListener)
{
    const rdmadev_listen_attr attr{.backlog = (1U << 20U) + 1};
    rdmadev_listener *listener = nullptr;
    EXPECT_TRUE(is_refusal(rdmadev_listen(host.worker, &attr, &listener), EINVAL, "1048576"));
}

class DirectoryLimits : public Unsanitized {
protected:
    using Known = soft::cm::Directory::History::Stage;

    static soft::cm::Request request(uint32_t id)
    {
        return {{}, {.gid = to_gid(kPeer.ip)}, {soft::cm::Kind::request, 0, id}};
    }
    Known known(uint32_t id) { return directory.recall(request(id).id(), {}, {}).stage; }

    soft::cm::Directory directory;
};

TEST_F(DirectoryLimits, RequestsThatAreNotAnswered)
{
    const soft::cm::Request *first = directory.add_request(request(0));
    for (uint32_t id = 1; id < 131'072; ++id) {
        ASSERT_NE(directory.add_request(request(id)), nullptr);
    }
    EXPECT_EQ(directory.add_request(request(131'072)), nullptr);
    directory.finish(*first, nullptr, {});
    EXPECT_NE(directory.add_request(request(131'072)), nullptr);
}

TEST_F(DirectoryLimits, TimewaitForgetsTheOldest)
{
    for (uint32_t id = 0; id <= 65'536; ++id) {
        directory.finish(request(id), nullptr, {});
    }
    EXPECT_EQ(known(0), Known::unknown);
    EXPECT_EQ(known(2), Known::over);
}

} // namespace
} // namespace rdmadev::test
