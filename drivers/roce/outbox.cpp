// SPDX-License-Identifier: BSD-3-Clause
#include "outbox.hpp"

#include <rte_ip.h>
#include <rte_udp.h>

#include <algorithm>
#include <utility>

namespace rdmadev::roce {
namespace {

/// The same in both directions, and spread over the dynamic ports for ECMP and RSS to hash.
uint16_t source_port(uint32_t source_qp, uint32_t dest_qp) noexcept
{
    constexpr uint32_t kGoldenRatio = 0x9e3779b1;
    const uint32_t mixed =
        (std::min(source_qp, dest_qp) * kGoldenRatio + std::max(source_qp, dest_qp)) * kGoldenRatio;
    return static_cast<uint16_t>(0xc000U | mixed >> 18U);
}

std::byte *own_bytes(const rdmadev_roce_packet &packet) noexcept
{
    return static_cast<std::byte *>(const_cast<void *>(packet.ip));
}

inline void store_icrc(const rdmadev_roce_packet &packet) noexcept
{
    soft::store(own_bytes(packet) + packet.length, rte_cpu_to_le_32(packet.icrc));
}

} // namespace

HeaderTemplate::HeaderTemplate(const Route &route) noexcept
{
    constexpr uint8_t kUsualHopLimit = 64;
    rte_ipv4_hdr ip{};
    ip.version_ihl = RTE_IPV4_VHL_DEF;
    ip.type_of_service = route.traffic_class;
    ip.packet_id = 0xffff; // What the length and the ID add up to in every packet.
    ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
    ip.time_to_live = route.hop_limit != 0 ? route.hop_limit : kUsualHopLimit;
    ip.next_proto_id = IPPROTO_UDP;
    ip.src_addr = route.from.ip;
    ip.dst_addr = route.to.ip;
    ip.hdr_checksum = rte_ipv4_cksum(&ip);

    std::byte *network = &bytes_[kEthernetSize];
    soft::store(bytes_.data(),
                rte_ether_hdr{route.to.mac, route.from.mac, RTE_BE16(RTE_ETHER_TYPE_IPV4)});
    soft::store(network, ip);
    store16(network + kUdpOffset, source_port(route.source_qp, route.dest_qp));
    store16(network + kUdpOffset + 2, kUdpPort);
    store16(network + kBthOffset + 2, kDefaultPkey);
    store32(network + kBthOffset + 4, route.dest_qp);
}

Outbox::~Outbox()
{
    seal();
    rte_pktmbuf_free_bulk(frames_.data(), sealed_);
}

void Outbox::stock(uint32_t wanted) noexcept
{
    const uint32_t missing = std::min(built_ + wanted, kCapacity) - stocked_;
    // A bulk get is all or nothing, and a pool that is nearly empty must still let traffic trickle.
    for (uint32_t count = missing; count != 0; count /= 2) {
        if (rte_mempool_get_bulk(pool_, reinterpret_cast<void **>(&frames_[stocked_]), count) ==
            0) {
            stocked_ += count;
            return;
        }
    }
    if (missing != 0 && stocked_ == built_) {
        counters_->tx_no_mbuf.add();
        link_->reclaim();
    }
}

bool Outbox::add(std::span<const std::byte> frame) noexcept
{
    if (reserve(1) == 0) {
        return false;
    }
    add_icrcs();
    rte_mbuf &mbuf = *frames_[built_];
    prepare(mbuf, static_cast<uint32_t>(frame.size()));
    std::ranges::copy(frame, rte_pktmbuf_mtod(&mbuf, std::byte *));
    checked_ = ++built_;
    return true;
}

void Outbox::add_icrcs() noexcept
{
    // In a pass of their own, the CRCs overlap and do not wait for the stores that built the
    // packets.
    const auto packets = std::span{packets_}.subspan(checked_, built_ - checked_);
    if (!packets.empty()) {
        rdmadev_roce_icrc(packets.data(), static_cast<uint32_t>(packets.size()));
        std::ranges::for_each(packets, store_icrc);
        checked_ = built_;
    }
}

void Outbox::copy_with_icrc(std::byte *to, const std::byte *from, uint32_t size) noexcept
{
    add_icrcs();
    rdmadev_roce_packet &packet = packets_[checked_++];
    std::byte *ip = own_bytes(packet);
    packet.icrc = rdmadev_roce_icrc_copy(ip, static_cast<uint32_t>(to - ip), from, size);
    store_icrc(packet);
}

uint32_t Outbox::seal() noexcept
{
    add_icrcs();
    if (stocked_ != built_) {
        rte_mempool_put_bulk(pool_, reinterpret_cast<void **>(&frames_[built_]), stocked_ - built_);
        stocked_ = built_;
    }
    return built_ - std::exchange(sealed_, built_);
}

void Outbox::remove(uint32_t from, uint32_t count) noexcept
{
    std::copy(frames_.begin() + from + count, frames_.begin() + sealed_, frames_.begin() + from);
    stocked_ = built_ = checked_ = sealed_ -= count;
}

} // namespace rdmadev::roce
