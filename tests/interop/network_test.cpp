// SPDX-License-Identifier: BSD-3-Clause
// Every transport over IPv4 and IPv6, and what lies beneath: neighbours, ping, VLANs and gateways.

#include "fixture.hpp"

#include <fmt/core.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_malloc.h>

#include <bit>
#include <set>

namespace rdmadev::interop {
namespace {

using enum Direction;

constexpr std::array kSends{RDMADEV_WR_SEND, RDMADEV_WR_SEND_WITH_IMM};
constexpr std::array kUcOpcodes{RDMADEV_WR_SEND, RDMADEV_WR_SEND_WITH_IMM, RDMADEV_WR_RDMA_WRITE,
                                RDMADEV_WR_RDMA_WRITE_WITH_IMM};
constexpr std::array kSizes{0U, 1U, 1023U, 1024U, 1025U, 3074U, 70 * 1024U + 3};

struct Grh {
    bool operator==(const Grh &) const = default;

    Gid source;
    Gid destination;
    unsigned traffic_class;
    unsigned hop_limit;
};

Grh read_grh(const Bytes &bytes)
{
    const auto v6 = decode<rte_ipv6_hdr>(bytes);
    if (const uint32_t first = rte_be_to_cpu_32(v6.vtc_flow); first >> 28U == 6) {
        return {std::bit_cast<Gid>(v6.src_addr), std::bit_cast<Gid>(v6.dst_addr),
                (first >> 20U) & 0xffU, v6.hop_limits};
    }
    const auto v4 = decode<rte_ipv4_hdr>({bytes.end() - sizeof(rte_ipv4_hdr), bytes.end()});
    EXPECT_EQ(rte_ipv4_cksum(&v4), 0);
    const auto mapped = [](uint32_t ip) {
        return std::bit_cast<Gid>(std::array{0U, 0U, RTE_BE32(0xffff), ip});
    };
    return {mapped(v4.src_addr), mapped(v4.dst_addr), v4.type_of_service, v4.time_to_live};
}

using Transports = OnNetwork;

TEST_P(Transports, Rc)
{
    start(here());
    for (const uint32_t size : kSizes) {
        transfer(RDMADEV_WR_SEND_WITH_IMM, size);
        transfer(RDMADEV_WR_RDMA_WRITE, size);
        transfer(RDMADEV_WR_RDMA_READ, size);
    }
}

TEST_P(Transports, Uc)
{
    start(here({.psn = 0xffffff - 40, .type = RDMADEV_QPT_UC}));
    for (const auto opcode : kUcOpcodes) {
        for (const uint32_t size : kSizes) {
            transfer(opcode, size);
        }
    }
    EXPECT_EQ(host().counter(we_ask() ? "rx_packets" : "tx_packets"), 0U) << "UC has no ACKs";
}

TEST_P(Transports, UcGoesOnAfterALostMessage)
{
    start(here({.type = RDMADEV_QPT_UC}));
    transfer(RDMADEV_WR_SEND, 13);
    host().inject_loss({.tx = 1, .rx = 1});
    execute(request(RDMADEV_WR_RDMA_WRITE, {{101, 2501}}));
    wait_until("the loss", [&] { return host().counter("injected_drops") >= 3; });
    host().inject_loss({});
    transfer(RDMADEV_WR_SEND_WITH_IMM, 2501);
}

TEST_P(Transports, Ud)
{
    constexpr uint8_t kTrafficClass = 26U << 2U | 2U;
    start(here({.type = RDMADEV_QPT_UD, .traffic_class = kTrafficClass}));
    const Grh expected{requester().identity().gid, responder().identity().gid, kTrafficClass, 64};
    for (const auto opcode : kSends) {
        for (const uint32_t size : {0U, 1U, 2U, 3U, 1024U, 4095U, 4096U}) {
            EXPECT_EQ(read_grh(datagram(opcode, size)), expected);
        }
    }
    rdmadev_path back{};
    check(rdmadev_path_from_grh(datagram(RDMADEV_WR_SEND, 13).data(), &back));
    EXPECT_EQ(std::to_array(back.gid.raw), expected.source);
}

INSTANTIATE_TEST_SUITE_P(, Transports, OnNetwork::each_way(kIpv4, kIpv6), OnNetwork::name);

using Srq = Interop;

TEST_F(Srq, FeedsEveryTransport)
{
    for (const auto type : {RDMADEV_QPT_RC, RDMADEV_QPT_UC}) {
        start({.direction = kRxeToRdmadev, .type = type, .host_srq = true});
        for (const auto opcode : kUcOpcodes) {
            transfer(opcode, 2501);
        }
    }
    start({.direction = kRxeToRdmadev, .type = RDMADEV_QPT_UD, .host_srq = true});
    datagram(RDMADEV_WR_SEND_WITH_IMM, 1000);
}

TEST_F(Srq, RaisesItsEventsAndKeepsItsReceivesWhenLinuxDisconnects)
{
    open({.direction = kRxeToRdmadev, .host_srq = true});
    establish();
    const std::array receives{post_receive({}), post_receive({}), post_receive({})};
    host().arm_srq(2);
    for (const size_t taken : {0, 1}) {
        EXPECT_FALSE(host().poll_event());
        execute(request(RDMADEV_WR_SEND, {}));
        await(host(), receives.at(taken));
    }
    EXPECT_EQ(host().poll_event(), RDMADEV_EVENT_SRQ_LIMIT_REACHED);

    rxe().manage({CmCall::Action::kDisconnect});
    await(host(), CmEvent::Type::kDisconnected);
    await(rxe(), CmEvent::Type::kDisconnected);
    EXPECT_EQ(host().poll_event(), RDMADEV_EVENT_QP_LAST_WQE_REACHED);
}

/// Each end makes the other look for it in turn.
class Neighbours : public OnNetwork {
protected:
    void SetUp() override
    {
        open(here());
        rxe().run("ip neighbour flush dev eth0");
    }
};

TEST_P(Neighbours, AreFound)
{
    connect(requester());
    // The other QP is not connected yet, so that stack has no reason to ask, and only answers.
    const Request first = request(RDMADEV_WR_RDMA_WRITE, {});
    requester().post_send(first);
    wait_until("an answer",
               [&] { return host().counter(we_ask() ? "arp_resolved" : "arp_replies_sent") > 0; });
    EXPECT_EQ(host().counter("arp_requests_sent") > 0, we_ask());
    EXPECT_EQ(host().counter("arp_replies_sent") > 0, !we_ask());
    connect(responder());
    await(requester(), first.id);
    transfer(RDMADEV_WR_SEND, 13);
}

INSTANTIATE_TEST_SUITE_P(, Neighbours, OnNetwork::each_way(kIpv4, kIpv6), OnNetwork::name);

constexpr const char *kVlanKeys = "mtu=4096,vlan=100,priority=5";
constexpr Network kVlanIpv4{"Ipv4", "198.51.100.1", "198.51.100.2", kVlanKeys};
constexpr Network kVlanIpv6{"Ipv6", "2001:db8:100::1", "2001:db8:100::2", kVlanKeys};

using Host = Interop;

TEST_F(Host, AnswersPing)
{
    for (const Network &network : {kIpv4, kIpv6, kVlanIpv4, kVlanIpv6}) {
        open({.network = network});
        // Linux checks the checksum, and ping the data.
        const std::string output =
            rxe().run(fmt::format("ping -n -c 2 -i 0.01 -w 30 -s 1001 {}", network.host_ip));
        EXPECT_NE(output.find("1009 bytes from"), std::string::npos) << output;
        for (const char *complaint : {"wrong data", "BAD CHECKSUM", "DUP!"}) {
            EXPECT_EQ(output.find(complaint), std::string::npos) << output;
        }
        EXPECT_GE(host().counter("pings_answered"), 2U);
    }
}

TEST_F(Host, DefendsItsIpv6Address)
{
    open({.network = {"", "2001:db8::77", kIpv6.guest_ip}});
    const std::string output = rxe().run(
        "dad=/proc/sys/net/ipv6/conf/eth0/accept_dad; echo 1 >$dad;"
        "echo 0 >/proc/sys/net/ipv6/conf/eth0/router_solicitation_delay;"
        "ip address add 2001:db8::77/64 dev eth0;"
        "while ip -6 address show tentative -dadfailed | grep -q ::77; do sleep 0.1; done;"
        "ip -6 address show dadfailed; ip address del 2001:db8::77/64 dev eth0; echo 0 >$dad");
    EXPECT_NE(output.find("2001:db8::77"), std::string::npos) << output;
}

TEST_F(Host, MarksPacketsWithTheDevicesDscp)
{
    for (Network network : {kIpv4, kIpv6}) {
        network.device_keys = "dscp=46";
        start({.type = RDMADEV_QPT_UD, .network = network});
        EXPECT_EQ(read_grh(datagram(RDMADEV_WR_SEND, 13)).traffic_class >> 2U, 46U);
    }
}

TEST_F(Host, DoesNotAskForAStaticNeighbour)
{
    Network network = kIpv4;
    network.device_keys = "neighbour=192.0.2.2@02:00:00:00:00:02";
    open({.type = RDMADEV_QPT_UD, .network = network});
    connect(host());
    datagram(RDMADEV_WR_SEND, 13);
    EXPECT_EQ(host().counter("arp_requests_sent"), 0U);
}

class Elsewhere : public OnNetwork {
protected:
    /// With the connection manager, which puts the path into its messages.
    void use_every_transport()
    {
        for (const auto type : {RDMADEV_QPT_RC, RDMADEV_QPT_UC, RDMADEV_QPT_UD}) {
            open(here({.type = type}));
            establish();
            if (type == RDMADEV_QPT_UD) {
                datagram(RDMADEV_WR_SEND, 4096);
            } else {
                transfer(RDMADEV_WR_RDMA_WRITE_WITH_IMM, 10'001);
            }
        }
    }
};

using Gateway = Elsewhere;

TEST_P(Gateway, CarriesEveryTransport)
{
    use_every_transport();
}

INSTANTIATE_TEST_SUITE_P(, Gateway,
                         OnNetwork::each_way(Network{"Ipv4", kIpv4.host_ip, "203.0.113.2",
                                                     "mtu=4096,gateway=192.0.2.2"},
                                             Network{"Ipv6", kIpv6.host_ip, "2001:db8:1::2",
                                                     "mtu=4096,gateway=fe80::ff:fe00:2"}),
                         OnNetwork::name);

/// Notes the tags that pass the port. af_packet puts back those that the kernel has taken off.
class Vlan : public Elsewhere {
protected:
    using Tags = std::set<unsigned>;

    void TearDown() override
    {
        Interop::TearDown();
        rte_eth_remove_rx_callback(0, 0, on_rx_);
        rte_eth_remove_tx_callback(0, 0, on_tx_);
        rte_free(const_cast<rte_eth_rxtx_callback *>(on_rx_));
        rte_free(const_cast<rte_eth_rxtx_callback *>(on_tx_));
    }

    Tags received;
    Tags sent;

private:
    static uint16_t note(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf **burst, uint16_t count,
                         void *tags)
    {
        for (const rte_mbuf *frame : std::span(burst, count)) {
            const auto *type = rte_pktmbuf_mtod_offset(frame, const rte_be16_t *, 12);
            static_cast<Tags *>(tags)->insert(
                type[0] == RTE_BE16(RTE_ETHER_TYPE_VLAN) ? rte_be_to_cpu_16(type[1]) : 0);
        }
        return count;
    }

    const rte_eth_rxtx_callback *on_rx_ = rte_eth_add_rx_callback(
        0, 0,
        [](uint16_t port, uint16_t queue, rte_mbuf **burst, uint16_t count, uint16_t, void *tags) {
            return note(port, queue, burst, count, tags);
        },
        &received);
    const rte_eth_rxtx_callback *on_tx_ = rte_eth_add_tx_callback(0, 0, note, &sent);
};

TEST_P(Vlan, CarriesEveryTransportWithEachSidesPriority)
{
    use_every_transport();
    constexpr unsigned kOurs = 5U << 13U | 100U;
    constexpr unsigned kTheirs = 3U << 13U | 100U;
    EXPECT_TRUE(received.contains(kTheirs));
    // A server's QP takes the priority that the client's REQ names.
    EXPECT_EQ(sent, (we_ask() ? Tags{kOurs} : Tags{kOurs, kTheirs}));
}

INSTANTIATE_TEST_SUITE_P(, Vlan, OnNetwork::each_way(kVlanIpv4, kVlanIpv6), OnNetwork::name);

} // namespace
} // namespace rdmadev::interop
