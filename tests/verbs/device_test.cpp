// SPDX-License-Identifier: BSD-3-Clause
// Devices, addresses, statuses and events that no software provider has.

#include "fixture.hpp"

#include <fcntl.h>
#include <poll.h>
#include <rte_errno.h>
#include <rte_mbuf.h>
#include <unistd.h>

#include <array>
#include <set>

namespace rdmadev::test {
namespace {

using provider::Gid;

constexpr ibv_gid_type kV1 = IBV_GID_TYPE_ROCE_V1;

std::string address_of(const Device &device)
{
    std::array<char, RDMADEV_GID_STRLEN> text{};
    return rdmadev_gid_format(&device.info().gid, text.data());
}

int open_on(const std::vector<Profile> &profiles, const char *spec = "verbs")
{
    const Nic nic(profiles);
    rdmadev_device *device = nullptr;
    const int result = rdmadev_open(spec, &device);
    if (result == 0) {
        rdmadev_close(device);
    }
    return result;
}

/// Checks the device's address, and the entry that its connections name as their source.
void expect_gid(const std::vector<Gid> &gids, const char *spec, size_t index)
{
    SCOPED_TRACE(spec);
    Rig rig({.ports = {IBV_PORT_ACTIVE, IBV_PORT_ACTIVE}, .gids = gids}, spec);
    EXPECT_EQ(address_of(rig.device), gids[index].address);
    Side side(rig.host);
    const ibv_qp_attr &attr = rig.start(side).attr;
    EXPECT_EQ(attr.ah_attr.grh.sgid_index, index);
    EXPECT_EQ(attr.port_num, gids[index].port);
}

TEST(Gid, IsRoceV2AndIpv4BeforeGlobalIpv6BeforeLinkLocal)
{
    std::vector<Gid> gids{
        {"fe80::1", kV1},     {"fe80::1"},        {"127.0.0.9", IBV_GID_TYPE_ROCE_V2, 2},
        {"2001:db8::1", kV1}, {"2001:db8::1"},    {"127.0.0.1", kV1},
        {"127.0.0.1"},        {"127.0.0.2", kV1}, {"127.0.0.2"}};
    expect_gid(gids, "verbs", 6);
    expect_gid(gids, "verbs,ip=127.0.0.2", 8);
    expect_gid(gids, "verbs,ip=2001:db8::1/64", 4);
    expect_gid(gids, "verbs,port=2", 2);
    expect_gid(gids, "verbs,ip=127.0.0.9", 2);
    gids.resize(6);
    expect_gid(gids, "verbs,port=1", 4);
    gids.resize(4);
    expect_gid(gids, "verbs,port=1", 1);
}

TEST(Gid, IsFoundAtTheEndOfAFullTable)
{
    std::vector<Gid> gids(255, {"fe80::1"});
    gids.push_back({"127.0.0.1"});
    expect_gid(gids, "verbs", 255);
}

TEST(Open, ChoosesAmongDevicesByNameThenAddressThenActivePort)
{
    const Nic nic({{.name = "down", .ports = {IBV_PORT_DOWN}, .gids = {{"127.0.0.2"}}},
                   {.name = "infiniband", .link_layer = IBV_LINK_LAYER_INFINIBAND},
                   {.name = "first", .gids = {{"127.0.0.3"}}},
                   {.name = "second", .gids = {{"127.0.0.4"}}}});
    EXPECT_STREQ(Device("verbs").info().name, "first");
    EXPECT_STREQ(Device("verbs,ip=127.0.0.4").info().name, "second");
    EXPECT_EQ(address_of(Device("verbs,name=second")), "127.0.0.4");
}

TEST(Open, SaysWhatIsMissing)
{
    EXPECT_TRUE(refused(open_on({}), ENODEV, "rdma link"));
    EXPECT_TRUE(refused(open_on({like_mlx5()}, "verbs,name=mlx5_9"), ENODEV, "like_mlx5"));
    EXPECT_TRUE(refused(open_on({{.ports = {IBV_PORT_DOWN}}}), ENETDOWN, "ip link set"));
    EXPECT_TRUE(
        refused(open_on({{.link_layer = IBV_LINK_LAYER_INFINIBAND}}), ENOTSUP, "InfiniBand"));
    EXPECT_TRUE(refused(open_on({{.gids = {{"127.0.0.1", kV1}}}}), EADDRNOTAVAIL, "RoCEv2"));
    EXPECT_TRUE(refused(open_on({Profile{}}, "verbs,ip=127.0.0.7"), EADDRNOTAVAIL, "127.0.0.7"));
}

TEST(Open, ReportsWhatEachKindOfDeviceCanDo)
{
    const auto capabilities = [](const Profile &profile) {
        return Rig(profile).device.info().capabilities;
    };
    constexpr uint32_t kIwarp = RDMADEV_CAP_SRQ | RDMADEV_CAP_SEND_WITH_INV;
    constexpr uint32_t kRoce = kIwarp | RDMADEV_CAP_ATOMIC | RDMADEV_CAP_MW_TYPE_1 |
                               RDMADEV_CAP_MW_TYPE_2 | RDMADEV_CAP_UC | RDMADEV_CAP_UD |
                               RDMADEV_CAP_IMMEDIATE | RDMADEV_CAP_CONNECT_BY_HAND |
                               RDMADEV_CAP_RNR_RETRY;
    EXPECT_EQ(capabilities(like_mlx5()), kRoce | RDMADEV_CAP_DMABUF);
    EXPECT_EQ(capabilities({}), kRoce);
    EXPECT_EQ(capabilities(like_iwarp()), kIwarp);
}

using OnNic = OnProfile;
INSTANTIATE_TEST_SUITE_P(, OnNic, testing::Values(like_mlx5(), Profile{}),
                         testing::PrintToStringParamName());

TEST_P(OnNic, ADmabufIsRegisteredAndAddressedFromItsIovaOrRefused)
{
    constexpr uint64_t kIova = 0x4000'0100;
    const int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    rdmadev_mr *mr = nullptr;
    const auto attempt = [&] {
        return rdmadev_mr_register_dmabuf(host.pd, fd, 0x2100, 8192, kIova,
                                          RDMADEV_ACCESS_LOCAL_WRITE, &mr);
    };
    if (!GetParam().dmabuf) {
        EXPECT_TRUE(refused(attempt(), ENOTSUP, "dma-buf"));
        close(fd);
        return;
    }
    nic.inject({.call = "ibv_reg_dmabuf_mr", .code = EINVAL});
    EXPECT_TRUE(refused(attempt(), EINVAL, "dmabuf"));
    const int result = attempt();
    close(fd);
    ASSERT_EQ(result, 0);

    const provider::Mr &region = *nic.all<provider::Mr>().back();
    EXPECT_EQ(std::tuple(region.dmabuf_fd, region.dmabuf_offset, region.length, region.iova,
                         region.access, region.rkey),
              std::tuple(fd, 0x2100U, 8192U, kIova, IBV_ACCESS_LOCAL_WRITE, rdmadev_mr_rkey(mr)));
    Side side(host);
    provider::Qp &qp = rig.start(side);
    side.post(wr::read(rdmadev_sge{kIova, 8192, rdmadev_mr_lkey(mr)}, kRemote));
    qp.finish_sends();
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 1));
    EXPECT_EQ(rdmadev_mr_deregister(mr), 0);
}

TEST_P(OnNic, EveryStatusKeepsItsValueOrBecomesGeneral)
{
    // Those of reliable datagrams and of tag matching, and one that is not yet invented.
    const std::set<unsigned> foreign{IBV_WC_LOC_EEC_OP_ERR,     IBV_WC_LOC_RDD_VIOL_ERR,
                                     IBV_WC_REM_INV_RD_REQ_ERR, IBV_WC_INV_EECN_ERR,
                                     IBV_WC_INV_EEC_STATE_ERR,  IBV_WC_TM_ERR,
                                     IBV_WC_TM_RNDV_INCOMPLETE, IBV_WC_TM_RNDV_INCOMPLETE + 1};
    for (unsigned status = 1; status <= *foreign.rbegin(); ++status) {
        SCOPED_TRACE(status);
        Side side(host);
        provider::Qp &qp = rig.start(side);
        side.post(writes(side, 1)[0]);
        qp.fail_send(static_cast<ibv_wc_status>(status));
        EXPECT_EQ(unsigned{side.next_send().status},
                  foreign.contains(status) ? RDMADEV_WC_GENERAL_ERR : status);
        EXPECT_EQ(side.state(), RDMADEV_QPS_ERR);
    }
}

TEST_P(OnNic, FatalEventsNameTheirObjects)
{
    Srq srq(host.worker, {.pd = host.pd});
    Side side(host);
    provider::Qp &qp = rig.start(side);
    side.post_recv(side.memory.sge());

    nic.raise(IBV_EVENT_PATH_MIG, &qp); // These two mean nothing to the user.
    nic.raise(IBV_EVENT_LID_CHANGE);
    qp.enter(IBV_QPS_ERR);
    nic.raise(IBV_EVENT_QP_FATAL, &qp);
    nic.raise(IBV_EVENT_SRQ_ERR, nic.all<provider::Srq>().back());
    rig.read_events();
    std::set<std::tuple<rdmadev_event_type, rdmadev_qp *, rdmadev_srq *>> events;
    for (const rdmadev_event &event : host.events()) {
        events.emplace(event.type, event.qp, event.srq);
    }
    EXPECT_EQ(events, (decltype(events){{RDMADEV_EVENT_QP_FATAL, side.qp, nullptr},
                                        {RDMADEV_EVENT_SRQ_ERR, nullptr, srq}}));
    EXPECT_TRUE(in_order(rig.collect(side), 1, 0, RDMADEV_WC_WR_FLUSH_ERR));
}

TEST_P(OnNic, EventsGoWithTheirQpWhetherOrNotTheyWereRead)
{
    for (const bool read : {true, false}) {
        Side side(host);
        nic.raise(IBV_EVENT_QP_ACCESS_ERR, &rig.start(side));
        if (read) {
            rig.read_events();
        }
    }
    rig.read_events();
    EXPECT_TRUE(host.events().empty());
}

TEST_P(OnNic, EveryWorkerHearsOfThePort)
{
    Worker other(rig.device, {.socket_id = SOCKET_ID_ANY});
    for (const bool up : {false, true}) {
        nic.devices.front().profile.ports = {up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN};
        nic.raise(up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
        const auto expected = up ? RDMADEV_EVENT_PORT_ACTIVE : RDMADEV_EVENT_PORT_ERR;
        EXPECT_EQ(host.next_event().type, expected);
        EXPECT_EQ(rdmadev_link_is_up(rig.device), up);
        rdmadev_event event{};
        host.await([&] {
            other.poll();
            return event.type != 0 || rdmadev_worker_poll_events(other, &event, 1) == 1;
        });
        EXPECT_EQ(event.type, expected);
    }
}

TEST_P(OnNic, AnArmedWorkerWakesForACqThatCameLater)
{
    const auto readable = [&] {
        pollfd descriptor{check(rdmadev_worker_fd(host.worker)), POLLIN};
        return poll(&descriptor, 1, 0) == 1;
    };
    Cq cq(host.worker, 8);
    const Side first(host, {.cap = {8, 8}, .send_cq = cq, .recv_cq = cq});
    rig.read_events();
    Side side(host, {.cap = {8192}, .send_cq = cq, .recv_cq = cq});
    provider::Qp &qp = rig.start(side);
    for (uint64_t id = 0; id < 3; ++id) {
        side.post(writes(side, 1, id)[0]);
        check(rdmadev_worker_arm(host.worker));
        EXPECT_FALSE(readable());
        qp.finish_sends();
        EXPECT_TRUE(readable());
        EXPECT_TRUE(completed(side.next_send(), id));
    }
}

TEST(Unplugged, ADeviceSaysSoAndEverythingCanBeDestroyed)
{
    Rig rig(never_flushing());
    Srq srq(rig.host.worker, {.pd = rig.host.pd});
    Side side(rig.host);
    rig.start(side);
    side.post(wr::send(rig.mbuf()));
    side.post_recv(rig.mbuf(0));
    post_recv(srq, rig.mbuf(0));

    rig.nic.unplug();
    EXPECT_EQ(rig.host.next_event().type, RDMADEV_EVENT_DEVICE_FATAL);
    side.qp.reset();
    srq.reset();
    EXPECT_EQ(rig.pool.in_use(), 0U);
    side.memory.mr.reset();
}

// Without this, a stand-in that noticed nothing would pass every test.
TEST(StandIn, NotesMisuse)
{
    provider::Provider nic({like_mlx5()});
    ibv_context *context = ibv_open_device(&nic.devices.front());
    ibv_cq_init_attr_ex attr{.cqe = 1};
    auto *cq = static_cast<provider::Cq *>(ibv_create_cq_ex(context, &attr));
    ibv_end_poll(cq);
    cq->add({});
    cq->add({});
    EXPECT_EQ(ibv_close_device(context), -1);
    ibv_async_event event{};
    nic.raise(IBV_EVENT_CQ_ERR, cq);
    EXPECT_EQ(ibv_get_async_event(context, &event), 0);
    ibv_destroy_cq(ibv_cq_ex_to_cq(cq));
    EXPECT_EQ(nic.audit(),
              (std::vector<std::string>{
                  "ibv_end_poll() without a start that succeeded", "a CQ overran",
                  "context destroyed before its CQ",
                  "CQ destroyed with an event unacknowledged, which would wait for ever",
                  "left alive: context"}));
}

} // namespace
} // namespace rdmadev::test
