// SPDX-License-Identifier: BSD-3-Clause
#include "outbox.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <utility>

namespace rdmadev::roce {
namespace {

/// The same in both directions, and spread over the dynamic ports for ECMP and RSS to hash. A flow
/// label is folded as Linux folds it.
uint16_t source_port(uint32_t flow_label, uint32_t source_qp, uint32_t dest_qp) noexcept
{
    constexpr uint32_t kGoldenRatio = 0x9e3779b1;
    const uint32_t mixed =
        (std::min(source_qp, dest_qp) * kGoldenRatio + std::max(source_qp, dest_qp)) * kGoldenRatio;
    return static_cast<uint16_t>(0xc000U |
                                 (flow_label != 0 ? flow_label ^ flow_label >> 14U : mixed >> 18U));
}

/// Sets the fields of a raw mbuf that transmitting or receiving it reads.
[[gnu::always_inline]] inline void prepare(rte_mbuf &mbuf, uint32_t offset,
                                           uint32_t length) noexcept
{
    mbuf.ol_flags &= RTE_MBUF_F_EXTERNAL;
    mbuf.data_off = static_cast<uint16_t>(offset);
    mbuf.packet_type = 0;
    mbuf.pkt_len = length;
    mbuf.data_len = static_cast<uint16_t>(length);
}

} // namespace

HeaderTemplate::HeaderTemplate(const Station &self, const rdmadev_path &path, Ends ends) noexcept
    : lead_(static_cast<uint8_t>(self.link_header_size() + self.ip_header_size() - kEthernetSize -
                                 kIpv4Size)),
      transport_(transport_of(ends.type))
{
    std::byte *const ip = self.write_link_header(&bytes_[kLongestLead - lead_],
                                                 std::bit_cast<rte_ether_addr>(path.mac),
                                                 self.ether_type(), path.priority);
    std::byte *const udp = IpHeader{self.ip,        IpAddress{path.gid}, IPPROTO_UDP,
                                    path.hop_limit, path.traffic_class,  path.flow_label}
                               .write(ip);
    store16(udp, source_port(path.flow_label, ends.source_qp, ends.dest_qp));
    store16(udp + 2, kUdpPort);
    store16(udp + kUdpSize + 2, kDefaultPkey);
    store32(udp + kUdpSize + 4, ends.dest_qp);
}

Outbox::~Outbox()
{
    seal();
    free_spare();
    rte_pktmbuf_free_bulk(frames_.data(), sealed_);
}

void Outbox::stock(uint32_t wanted) noexcept
{
    const uint32_t missing = std::min(built_ + wanted, kCapacity) - stocked_;
    // A bulk get is all or nothing, and a pool that is nearly empty must still let traffic trickle.
    for (uint32_t count = missing; count != 0; count /= 2) {
        if (rte_mempool_get_bulk(pool_, reinterpret_cast<void **>(&frames_[stocked_]), count) ==
            0) {
            take_stock(count);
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
    if (RTE_PKTMBUF_HEADROOM + frame.size() > rte_pktmbuf_data_room_size(pool_) ||
        reserve(1) == 0) {
        return false;
    }
    add_icrcs();
    rte_mbuf &mbuf = *frames_[built_];
    prepare(mbuf, RTE_PKTMBUF_HEADROOM, static_cast<uint32_t>(frame.size()));
    std::ranges::copy(frame, rte_pktmbuf_mtod(&mbuf, std::byte *));
    checked_ = ++built_;
    return true;
}

uint32_t Outbox::adopt(std::span<rte_mbuf *> frames) noexcept
{
    const bool one_pool = link_->takes_one_pool();
    uint32_t taken = 0;
    for (rte_mbuf *frame : frames) {
        if (!one_pool || frame->pool == pool_) {
            frames_[built_] = frame;
            stocked_ = checked_ = ++built_;
        } else if (reserve(1) != 0) {
            add({rte_pktmbuf_mtod(frame, const std::byte *), frame->data_len});
            rte_pktmbuf_free(frame);
        } else {
            break;
        }
        ++taken;
    }
    seal();
    return taken;
}

inline void Outbox::complete(uint32_t count) noexcept
{
    const uint32_t offset = RTE_PKTMBUF_HEADROOM + kEthernetSize - ip_extra_ - link_header_size_;
    const uint32_t overhead = link_header_size_ + kIcrcSize;
    rte_mbuf *const *mbuf = &frames_[checked_];
    uint32_t bytes = 0;
    for (const rdmadev_roce_packet packet : std::span{packets_}.subspan(checked_, count)) {
        bytes += packet.length;
        prepare(**mbuf++, offset, packet.length + overhead);
        soft::store(own_bytes(packet) + packet.length, rte_cpu_to_le_32(packet.icrc));
    }
    checked_ += count;
    counters_->port_xmit_packets.add(count);
    counters_->port_xmit_data.add(words_with_icrcs(bytes, count));
}

void Outbox::add_icrcs() noexcept
{
    // In a pass of their own, the CRCs overlap and do not wait for the stores that built the
    // packets.
    const auto packets = std::span{packets_}.subspan(checked_, built_ - checked_);
    if (!packets.empty()) {
        rdmadev_roce_icrc(packets.data(), static_cast<uint32_t>(packets.size()));
        complete(built_ - checked_);
    }
}

void Outbox::copy_with_icrc(std::byte *to, uint32_t size,
                            std::span<const Stretch> stretches) noexcept
{
    add_icrcs();
    long_bytes_ += size;
    rdmadev_roce_packet &packet = packets_[checked_];
    std::byte *ip = own_bytes(packet);
    const auto start = static_cast<uint32_t>(to - ip);
    packet.icrc = icrc_gather(ip, start, start + size, stretches);
    complete(1);
}

void Outbox::copy_with_icrc(std::byte *to, const std::byte *from, uint32_t size) noexcept
{
    const Stretch whole{static_cast<uint32_t>(to - own_bytes(packets_[built_])), size, from};
    copy_with_icrc(to, size, {&whole, 1});
}

uint32_t Outbox::seal() noexcept
{
    long_bytes_ = 0;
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
