// SPDX-License-Identifier: BSD-3-Clause
#include "switch.hpp"

#include <rte_ip.h>
#include <rte_mbuf.h>

#include <cmath>

namespace rdmadev::test::sim {
namespace {

constexpr uint32_t kPreambleAndGap = 8 + 12;
constexpr uint32_t kCongestionExperienced = 3;

/// One of the two is set, if the frame is IP.
struct IpHeader {
    explicit IpHeader(const rte_mbuf &frame)
    {
        auto *type = rte_pktmbuf_mtod_offset(&frame, rte_be16_t *, 2 * RTE_ETHER_ADDR_LEN);
        if (rte_be_to_cpu_16(*type) == RTE_ETHER_TYPE_VLAN) {
            type += 2;
        }
        if (rte_be_to_cpu_16(*type) == RTE_ETHER_TYPE_IPV4) {
            v4 = reinterpret_cast<rte_ipv4_hdr *>(type + 1);
        } else if (rte_be_to_cpu_16(*type) == RTE_ETHER_TYPE_IPV6) {
            v6 = reinterpret_cast<rte_ipv6_hdr *>(type + 1);
        }
    }

    rte_ipv4_hdr *v4 = nullptr;
    rte_ipv6_hdr *v6 = nullptr;
};

/// Returns false, and changes nothing, unless the frame's sender takes part in ECN.
bool mark(const rte_mbuf &frame)
{
    const IpHeader ip(frame);
    if (ip.v4 != nullptr && (ip.v4->type_of_service & kCongestionExperienced) != 0) {
        ip.v4->type_of_service |= kCongestionExperienced;
        ip.v4->hdr_checksum = 0;
        ip.v4->hdr_checksum = rte_ipv4_cksum(ip.v4);
        return true;
    }
    const rte_be32_t bits = rte_cpu_to_be_32(kCongestionExperienced << RTE_IPV6_HDR_TC_SHIFT);
    if (ip.v6 != nullptr && (ip.v6->vtc_flow & bits) != 0) {
        ip.v6->vtc_flow |= bits;
        return true;
    }
    return false;
}

} // namespace

Mbuf copy_of(const rte_mbuf &frame)
{
    return Mbuf(rte_pktmbuf_copy(&frame, frame.pool, 0, UINT32_MAX));
}

std::span<std::byte> udp_of(const rte_mbuf &frame)
{
    const IpHeader ip(frame);
    std::byte *const end = std::to_address(data_of(&frame).end());
    if (ip.v4 != nullptr && ip.v4->next_proto_id == IPPROTO_UDP) {
        return {reinterpret_cast<std::byte *>(ip.v4 + 1), end};
    }
    if (ip.v6 != nullptr && ip.v6->proto == IPPROTO_UDP) {
        return {reinterpret_cast<std::byte *>(ip.v6 + 1), end};
    }
    return {};
}

uint32_t Wire::size_of(const rte_mbuf &frame)
{
    return std::max<uint32_t>(frame.pkt_len + RTE_ETHER_CRC_LEN, RTE_ETHER_MIN_LEN) +
           kPreambleAndGap;
}

Nanos Wire::send(uint32_t size, Nanos moment)
{
    free_at_ = std::max<Picos>(free_at_, moment) + Picos(std::llround(size * picos_per_byte_));
    return std::chrono::ceil<Nanos>(free_at_);
}

uint64_t Wire::backlog(Nanos moment) const
{
    const Picos left = std::max(free_at_ - moment, Picos{});
    return static_cast<uint64_t>(static_cast<double>(left.count()) / picos_per_byte_);
}

PortCounts &PortCounts::operator+=(const PortCounts &other)
{
    frames += other.frames;
    drops += other.drops;
    marks += other.marks;
    largest_queue = std::max(largest_queue, other.largest_queue);
    byte_nanos += other.byte_nanos;
    return *this;
}

uint32_t Switch::plug(double gbps, Outlet outlet)
{
    ports_.push_back({Wire(gbps), std::move(outlet)});
    return static_cast<uint32_t>(ports_.size() - 1);
}

rte_ether_addr Switch::mac_of(uint32_t port)
{
    return {{RTE_ETHER_LOCAL_ADMIN_ADDR, 0, 0, 0, static_cast<uint8_t>(port >> 8U),
             static_cast<uint8_t>(port)}};
}

void Switch::forward(Mbuf frame, uint32_t from)
{
    const rte_ether_addr to = rte_pktmbuf_mtod(frame.get(), rte_ether_hdr *)->dst_addr;
    if (rte_is_unicast_ether_addr(&to) != 0) {
        enqueue(ports_.at(to.addr_bytes[4] << 8U | to.addr_bytes[5]), std::move(frame));
        return;
    }
    for (Port &port : ports_) {
        if (&port != &ports_[from]) {
            enqueue(port, copy_of(*frame));
        }
    }
}

void Switch::enqueue(Port &port, Mbuf frame)
{
    const Nanos now = agenda_.now();
    const uint32_t size = Wire::size_of(*frame);
    const uint64_t queue = port.wire.backlog(now);
    PortCounts &counts = port.counts;
    if (queue + size > options_.buffer) {
        ++counts.drops;
        return;
    }
    if (is_due_a_mark(queue) && mark(*frame)) {
        ++counts.marks;
    }
    const Nanos departure = port.wire.send(size, now);
    ++counts.frames;
    counts.largest_queue = std::max(counts.largest_queue, queue + size);
    counts.byte_nanos += static_cast<double>(size * (departure - now).count());
    port.outlet(std::move(frame), departure);
}

bool Switch::is_due_a_mark(uint64_t queue)
{
    if (!options_.ecn || queue <= options_.mark_from) {
        return false;
    }
    return queue >= options_.mark_all_from ||
           dice_.chance(options_.mark_chance * static_cast<double>(queue - options_.mark_from) /
                        static_cast<double>(options_.mark_all_from - options_.mark_from));
}

} // namespace rdmadev::test::sim
