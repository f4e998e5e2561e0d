// SPDX-License-Identifier: BSD-3-Clause
// The connection manager against Linux's and librdmacm. The requester is the client.

#include "fixture.hpp"
#include "vm/command.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <numeric>

namespace rdmadev::interop {
namespace {

using enum CmCall::Action;
using enum CmEvent::Type;
using enum Direction;

// The reasons of a REJ, and the statuses of a lookup's answer.
constexpr uint16_t kInvalidServiceId = 8;
constexpr uint16_t kInvalidPathMtu = 26;
constexpr uint16_t kLookupUnsupported = 1;
constexpr uint16_t kLookupRejected = 2;

PrivateData counting(size_t length, uint8_t first)
{
    Bytes bytes(length);
    std::iota(bytes.begin(), bytes.end(), first);
    return PrivateData(bytes);
}

class Cm : public OnNetwork {
protected:
    /// Has the client ask with as much private data as fits, which must reach the server.
    void ask(size_t room = RDMADEV_MAX_CONNECT_DATA)
    {
        responder().manage({.action = kListen, .port = kCmPort});
        call_responder(counting(room, 1));
        const CmEvent event = await(responder(), kRequest);
        EXPECT_EQ(event.peer, requester().identity().gid);
        EXPECT_EQ(event.data, counting(room, 1));
    }

    void accept()
    {
        const PrivateData answer = counting(RDMADEV_MAX_ACCEPT_DATA, 50);
        responder().manage({kAccept, answer});
        EXPECT_EQ(await(requester(), kEstablished).data, answer);
        await(responder(), kEstablished);
    }

    /// The server's first request shows that its PSN, too, was taken from the right message.
    void expect_a_send_back()
    {
        const Extents buffer{{300, 2501}};
        const Bytes payload = fill(responder(), buffer);
        blank(requester(), buffer);
        const Request work = request(RDMADEV_WR_SEND, buffer);
        requester().post_receive(work);
        responder().post_send(work);
        await(responder(), work.id);
        await(requester(), work.id);
        expect_holds(requester(), buffer, payload);
    }

    /// rdmadev gives a failed lookup the reason of the like REJ, and librdmacm its own status.
    CmEvent await_refusal(rdmadev_cm_cause cause, uint16_t reason, uint16_t lookup_status = 0)
    {
        const CmEvent event = await(requester(), kRefused);
        EXPECT_EQ(event.reason, we_ask() || lookup_status == 0 ? reason : lookup_status);
        if (we_ask()) {
            EXPECT_EQ(host().cause(), cause);
        }
        return event;
    }

    void disconnect_from(End &first)
    {
        const Request receive = request(0, {{300, 100}});
        host().post_receive(receive);
        rxe().post_receive(receive);
        first.manage({kDisconnect});
        await(rxe(), kDisconnected);
        if (&first == &host()) {
            rxe().manage({kDisconnect}); // Only then does Linux flush its QP and answer.
        }
        await(host(), kDisconnected);
        EXPECT_EQ(host().cause(),
                  &first == &host() ? RDMADEV_CM_CAUSE_LOCAL : RDMADEV_CM_CAUSE_PEER);
        await(host(), receive.id, RDMADEV_WC_WR_FLUSH_ERR);
        await(rxe(), receive.id, RDMADEV_WC_WR_FLUSH_ERR);
    }

    /// One of the counters that Linux's connection manager keeps.
    unsigned long linux_counter(const char *name)
    {
        return std::stoul(
            rxe().run(fmt::format("cat /sys/class/infiniband/rxe0/ports/1/{}", name)));
    }
};

TEST_P(Cm, ConnectsRcAndTheClientDisconnects)
{
    open(here());
    ask();
    accept();
    EXPECT_EQ(host().path_mtu(), 4096U);
    EXPECT_EQ(rxe().path_mtu(), 4096U);
    for (const auto opcode : {RDMADEV_WR_SEND, RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ}) {
        transfer(opcode, 10'001);
    }
    expect_a_send_back();
    disconnect_from(requester());
}

/// Linux names our vendor id in its reply, and that must not turn selective recovery on.
TEST_P(Cm, ConnectsAsStandardRoceWhichSurvivesLoss)
{
    open(here());
    lose_one_percent();
    establish();
    for (const auto opcode : {RDMADEV_WR_SEND, RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ}) {
        transfer_until_some_are_lost(opcode);
    }
    disconnect_from(requester());
}

TEST_P(Cm, ConnectsUcAndTheServerDisconnects)
{
    open(here({.type = RDMADEV_QPT_UC}));
    ask();
    accept();
    transfer(RDMADEV_WR_RDMA_WRITE_WITH_IMM, 10'001);
    expect_a_send_back();
    disconnect_from(responder());
}

TEST_P(Cm, TheServerDisconnectsRc)
{
    open(here());
    establish();
    disconnect_from(responder());
}

TEST_P(Cm, RejectsWithPrivateData)
{
    open(here());
    ask();
    const PrivateData excuse = counting(RDMADEV_MAX_REJECT_DATA, 100);
    responder().manage({kReject, excuse});
    EXPECT_EQ(await_refusal(RDMADEV_CM_CAUSE_REJECTED, RDMADEV_REJECTED_BY_APPLICATION).data,
              excuse);
    establish();
    transfer(RDMADEV_WR_SEND, 13);
}

TEST_P(Cm, SaysThatNobodyListens)
{
    open(here());
    call_responder();
    await_refusal(RDMADEV_CM_CAUSE_NO_LISTENER, kInvalidServiceId);

    open(here({.type = RDMADEV_QPT_UD}));
    call_responder();
    await_refusal(RDMADEV_CM_CAUSE_NO_LISTENER, kInvalidServiceId, kLookupUnsupported);
}

TEST_P(Cm, LooksUpAUdQp)
{
    open(here({.type = RDMADEV_QPT_UD}));
    const PrivateData answer = counting(RDMADEV_MAX_LOOKUP_ANSWER_DATA, 50);
    ask(RDMADEV_MAX_LOOKUP_DATA);
    responder().manage({kReject, answer});
    EXPECT_EQ(
        await_refusal(RDMADEV_CM_CAUSE_REJECTED, RDMADEV_REJECTED_BY_APPLICATION, kLookupRejected)
            .data,
        answer);

    ask(RDMADEV_MAX_LOOKUP_DATA);
    responder().manage({kAccept, answer});
    EXPECT_EQ(await(requester(), kEstablished).data, answer);
    datagram(RDMADEV_WR_SEND_WITH_IMM, 1000);
}

INSTANTIATE_TEST_SUITE_P(, Cm, OnNetwork::each_way(kIpv4, kIpv6), OnNetwork::name);

using CmCorners = Cm;

TEST_P(CmCorners, ASlowServerSaysThatItNeedsTime)
{
    open(here());
    const char *mras = we_ask() ? "cm_tx_msgs/mra" : "cm_rx_msgs/mra";
    const unsigned long before = linux_counter(mras);
    ask();
    wait_until("the REQ to be sent again",
               [&] { return host().counter(we_ask() ? "cm_retries" : "cm_duplicates") > 0; });
    wait_until("an MRA", [&] { return linux_counter(mras) > before; });
    accept();
    transfer(RDMADEV_WR_SEND, 13);
}

TEST_P(CmCorners, ASmallerPathMtuIsTakenOrNamedAsTheReason)
{
    Options options = here();
    options.network.device_keys = "mtu=1024";
    open(options);
    if (we_ask()) {
        establish();
        EXPECT_EQ(rxe().path_mtu(), 1024U);
        transfer(RDMADEV_WR_RDMA_READ, 10'001);
    } else {
        // Linux asks for what its link allows, and leaves another attempt to the application.
        host().manage({.action = kListen, .port = kCmPort});
        call_responder();
        EXPECT_EQ(await(rxe(), kRefused).reason, kInvalidPathMtu);
    }
}

INSTANTIATE_TEST_SUITE_P(, CmCorners, OnNetwork::each_way(kIpv4), OnNetwork::name);

using Restart = Interop;

TEST_F(Restart, LinuxDropsTheStaleConnectionAndTakesTheNewOne)
{
    open({.direction = kRdmadevToRxe});
    establish();
    const uint32_t qp_num = host().identity().qp_num;
    restart_host();
    ASSERT_EQ(host().identity().qp_num, qp_num);

    call_responder();
    await(rxe(), kDisconnected);
    await(rxe(), kRequest);
    rxe().manage({kAccept});
    await(host(), kEstablished);
    await(rxe(), kEstablished);
    transfer(RDMADEV_WR_SEND, 2501);
}

// The programs of rdma-core, as Debian ships them.
using Programs = Interop;

TEST_F(Programs, UdaddyGetsItsAnswers)
{
    open({.direction = kRxeToRdmadev, .type = RDMADEV_QPT_UD});
    host().manage({.action = kListen, .port = 7174}); // It takes no other.
    const uint64_t receive = post_receive({{200, RDMADEV_GRH_SIZE + 100}});
    rxe().start(fmt::format("udaddy -s {} -C 1 -S 100", kIpv4.host_ip));
    await(host(), kRequest);
    host().manage({kAccept});

    const Completion completion = await(host(), receive);
    EXPECT_EQ(completion.imm_or_key, completion.src_qp);
    host().connect({.peer = {rxe().identity().gid, completion.src_qp}});
    const Request answer = request(RDMADEV_WR_SEND, {{200, 100}});
    host().post_send(answer);
    await(host(), answer.id);
    EXPECT_NE(rxe().finish().find("data transfers complete"), std::string::npos);
}

TEST_F(Programs, UcmatoseGetsItsMessage)
{
    open({.direction = kRxeToRdmadev});
    host().manage({.action = kListen, .port = kCmPort});
    rxe().start(fmt::format("ucmatose -s {} -p {} -C 1 -S 5000", kIpv4.host_ip, kCmPort));
    await(host(), kRequest);
    host().manage({kAccept});
    const uint64_t receive = post_receive({{10'000, 5000}});
    await(host(), kEstablished);

    Request greeting = request(RDMADEV_WR_SEND, {{200, 5000}});
    greeting.flags = 0; // The answer may overtake the ACK.
    host().post_send(greeting);
    EXPECT_EQ(await(host(), receive).byte_len, 5000U);
    const Request behind = request(RDMADEV_WR_RDMA_WRITE, {});
    host().post_send(behind);
    await(host(), behind.id);
    host().manage({kDisconnect});
    await(host(), kDisconnected);
    EXPECT_NE(rxe().finish().find("data transfers complete"), std::string::npos);
}

/// rdma-core's rping against examples/rping, which is a process of its own on the guest's wire.
/// Both have links of 1500 bytes, as they would by default.
class Rping : public OnNetwork {
protected:
    void SetUp() override
    {
        if (program_ == nullptr) {
            GTEST_SKIP() << "the examples are not built";
        }
        open({.network = {"", "192.0.2.99", kIpv4.guest_ip}}); // Only to run commands.
        rxe().run("ip link set eth0 mtu 1500");
    }

    void TearDown() override
    {
        if (program_ != nullptr) {
            rxe().run("ip link set eth0 mtu 9000; ip link set vlan100 mtu 9000");
        }
        Interop::TearDown();
    }

    std::string ours(const std::string &options) const
    {
        return fmt::format("exec \"{}\" --no-pci --no-huge --no-shconf --no-telemetry -m 256 "
                           "--vdev net_af_packet0,iface={} -- --device roce,port=0,ip={} {}",
                           program_, kTap, network().host_ip, options);
    }

private:
    const char *program_ = std::getenv("RDMADEV_RPING"); // NOLINT(concurrency-mt-unsafe)
};

TEST_P(Rping, ValidatesItsData)
{
    constexpr unsigned kRounds = 10;
    const char *server_ip = we_ask() ? network().guest_ip : network().host_ip;
    const auto options = fmt::format("-a {} -C {} -S 5000 -v -V", server_ip, kRounds);
    std::string client;
    std::string server;
    if (we_ask()) {
        rxe().start("exec rping -s " + options);
        wait_until("rping to listen", [&] {
            return rxe().run("rdma resource show cm_id").find("LISTEN") != std::string::npos;
        });
        client = test::Command(ours("-c " + options)).finish();
        server = rxe().finish();
    } else {
        test::Command running(ours("-s " + options));
        rxe().run(fmt::format("until ping -c 1 -W 0.2 {}; do :; done", server_ip));
        client = rxe().run("exec rping -c " + options);
        server = running.finish();
    }
    for (unsigned round = 0; round < kRounds; ++round) {
        const auto start = fmt::format("ping data: rdma-ping-{}: ", round);
        EXPECT_NE(client.find(start), std::string::npos) << client;
        EXPECT_NE(server.find("server " + start), std::string::npos) << server;
    }
}

INSTANTIATE_TEST_SUITE_P(, Rping, OnNetwork::each_way(kIpv4, kIpv6), OnNetwork::name);

} // namespace
} // namespace rdmadev::interop
