// SPDX-License-Identifier: BSD-3-Clause
#include "network.hpp"

#include "objects.hpp"

#include <arpa/inet.h>
#include <rte_arp.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace testrdma {
namespace {

constexpr unsigned kRingSlots = 1024;
constexpr uint16_t kRocePort = 4791;

/// A ring port keeps its packets even when it is closed.
void discard_received(const rdmadev::app::StartedPort &port)
{
    std::array<rte_mbuf *, 32> burst{};
    for (uint16_t queue = 0; queue < port.queues(); ++queue) {
        for (size_t taken = 0; taken < 2 * kRingSlots; taken += burst.size()) {
            rte_pktmbuf_free_bulk(burst.data(),
                                  rte_eth_rx_burst(port.id(), queue, burst.data(), burst.size()));
        }
    }
}

/// A ring port goes on carrying frames while its link is down.
uint16_t drop_if_unplugged(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf **frames, uint16_t count,
                           uint16_t /*room*/, void *unplugged)
{
    if (!static_cast<std::atomic<bool> *>(unplugged)->load(std::memory_order_relaxed)) {
        return count;
    }
    rte_pktmbuf_free_bulk(frames, count);
    return 0;
}

/// Takes headers off the front of a frame. One that the frame is too short for is all zeros.
class HeaderReader {
public:
    explicit HeaderReader(const rte_mbuf &frame) : frame_(frame) {}

    template <class Header> Header next()
    {
        Header header{};
        const void *const at = rte_pktmbuf_read(&frame_, offset_, sizeof header, &header);
        offset_ += sizeof header;
        if (at != nullptr && at != &header) {
            std::memcpy(&header, at, sizeof header);
        }
        return header;
    }
    void skip(uint32_t bytes) { offset_ += bytes; }

private:
    const rte_mbuf &frame_;
    uint32_t offset_ = 0;
};

std::string format_ip(int family, const void *address)
{
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(family, address, text.data(), text.size());
}

std::string transport_kind(HeaderReader &reader, uint8_t protocol)
{
    switch (protocol) {
    case IPPROTO_ICMP:
    case IPPROTO_ICMPV6:
        return "ICMP";
    case IPPROTO_TCP:
        return "TCP";
    case IPPROTO_UDP:
        return rte_be_to_cpu_16(reader.next<rte_udp_hdr>().dst_port) == kRocePort ? "RoCE" : "UDP";
    default:
        return "other";
    }
}

FrameSummary summarise_payload(HeaderReader &reader, uint16_t ether_type)
{
    const auto route = [](int family, const void *from, const void *to) {
        return fmt::format("{} to {}", format_ip(family, from), format_ip(family, to));
    };
    if (ether_type == RTE_ETHER_TYPE_ARP) {
        const auto arp = reader.next<rte_arp_hdr>();
        const std::array addresses{arp.arp_data.arp_sip, arp.arp_data.arp_tip};
        return {"ARP", route(AF_INET, addresses.data(), &addresses[1])};
    }
    if (ether_type == RTE_ETHER_TYPE_IPV4) {
        const auto ip = reader.next<rte_ipv4_hdr>();
        const std::array addresses{ip.src_addr, ip.dst_addr};
        reader.skip(std::max<uint32_t>(rte_ipv4_hdr_len(&ip), sizeof ip) - uint32_t{sizeof ip});
        return {transport_kind(reader, ip.next_proto_id),
                fmt::format("{}, traffic-class {:#x}",
                            route(AF_INET, addresses.data(), &addresses[1]), ip.type_of_service)};
    }
    if (ether_type == RTE_ETHER_TYPE_IPV6) {
        const auto ip = reader.next<rte_ipv6_hdr>();
        const uint32_t marks = rte_be_to_cpu_32(ip.vtc_flow);
        return {transport_kind(reader, ip.proto),
                fmt::format("{}, traffic-class {:#x}, flow-label {:#x}",
                            route(AF_INET6, &ip.src_addr, &ip.dst_addr),
                            (marks & RTE_IPV6_HDR_TC_MASK) >> RTE_IPV6_HDR_TC_SHIFT,
                            marks & RTE_IPV6_HDR_FL_MASK)};
    }
    return {"other", fmt::format("type {:#06x}", ether_type)};
}

} // namespace

FrameSummary summarise(const rte_mbuf &frame)
{
    HeaderReader reader{frame};
    const auto ether = reader.next<rte_ether_hdr>();
    uint16_t ether_type = rte_be_to_cpu_16(ether.ether_type);
    std::string tag;
    if (ether_type == RTE_ETHER_TYPE_VLAN) {
        const auto vlan = reader.next<rte_vlan_hdr>();
        const uint16_t control = rte_be_to_cpu_16(vlan.vlan_tci);
        tag = fmt::format(", vlan {}, priority {}", control & 0xfffU, control >> 13U);
        ether_type = rte_be_to_cpu_16(vlan.eth_proto);
    }
    FrameSummary summary = summarise_payload(reader, ether_type);
    summary.text = fmt::format("left {}, {} bytes for {}, {}{}", summary.kind, frame.pkt_len,
                               format_mac(ether.dst_addr.addr_bytes), summary.text, tag);
    return summary;
}

Network::Network(const std::optional<rdmadev::app::PortOptions> &options)
{
    if (options) {
        start(*options);
    }
}

void Network::start(const rdmadev::app::PortOptions &options)
{
    if (rte_eth_dev_count_avail() == 0) {
        pair_.emplace(kRingSlots, options.queues);
    }
    // One thread empties all the workers, so together they hold little beyond what the queues do.
    const unsigned per_port = options.queues * 2 * kRingSlots + 512;
    packets_ = rdmadev::app::create_packet_pool(per_port * rte_eth_dev_count_avail());
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next(id + 1)) {
        const uint16_t queue_count = ports_.emplace_back(id, packets_.get(), options).queues();
        if (options.rx_interrupts && !ports_.back().has_rx_interrupts()) {
            fmt::print(stderr,
                       "testrdma: port {} has no RX interrupts, so 'wait worker' looks at it on "
                       "each tick\n",
                       id);
        }
        for (uint16_t queue = 0; pair_ && queue < queue_count; ++queue) {
            if (rte_eth_add_rx_callback(id, queue, drop_if_unplugged, &unplugged_) == nullptr) {
                fail("cannot watch port {}: {}", id, rte_strerror(rte_errno));
            }
        }
    }
}

uint16_t Network::queues(int port_id) const
{
    const auto port = std::ranges::find(ports_, port_id, &rdmadev::app::StartedPort::id);
    return port == ports_.end() ? 0 : port->queues();
}

void Network::set_link(uint16_t port_id, bool up)
{
    for (const auto &port : ports_) {
        if (!pair_ && port.id() != port_id) {
            continue;
        }
        const int result = (up ? rte_eth_dev_set_link_up : rte_eth_dev_set_link_down)(port.id());
        if (result < 0) {
            fail("the driver of port {} cannot set its link: {}", port.id(), rte_strerror(-result));
        }
    }
    unplugged_.store(!up, std::memory_order_relaxed);
}

void Network::transmit(uint16_t port_id, std::span<const std::byte> frame) const
{
    const size_t room = rte_pktmbuf_data_room_size(packets_.get()) - RTE_PKTMBUF_HEADROOM;
    if (frame.size() < RTE_ETHER_HDR_LEN || frame.size() > room) {
        fail("a frame has from {} to {} bytes, not {}", RTE_ETHER_HDR_LEN, room, frame.size());
    }
    rte_mbuf *mbuf = rte_pktmbuf_alloc(packets_.get());
    if (mbuf == nullptr) {
        fail("the pool of packets is empty");
    }
    std::memcpy(rte_pktmbuf_mtod(mbuf, void *), frame.data(), frame.size());
    mbuf->pkt_len = mbuf->data_len = static_cast<uint16_t>(frame.size());
    if (rte_eth_tx_burst(port_id, 0, &mbuf, 1) == 0) {
        rte_pktmbuf_free(mbuf);
        fail("port {} did not take the frame: its queue is full or its link is down", port_id);
    }
}

void Network::close()
{
    if (!packets_) {
        return;
    }
    for (; !ports_.empty(); ports_.pop_back()) {
        discard_received(ports_.back());
    }
    pair_.reset();
    for (uint16_t id = rte_eth_find_next(0); id < RTE_MAX_ETHPORTS;
         id = rte_eth_find_next(id + 1)) {
        rdmadev::app::close_port(id);
    }
    if (const unsigned out = rte_mempool_in_use_count(packets_.get()); out != 0) {
        fail("{} packets never came back to their pool", out);
    }
}

} // namespace testrdma
