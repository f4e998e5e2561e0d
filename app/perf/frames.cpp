// SPDX-License-Identifier: BSD-3-Clause
#include "frames.hpp"

#include "plan.hpp"

#include <rte_errno.h>
#include <rte_ip.h>
#include <rte_malloc.h>
#include <rte_udp.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

constexpr uint16_t kRocePort = 4791;
constexpr uint32_t kGroupBytes = 4096;
constexpr uint32_t kLongPacket = 1024;

template <class T> T load(const HeaderBytes &bytes, size_t offset)
{
    T value{};
    std::memcpy(&value, &bytes.at(offset), sizeof value);
    return value;
}

template <class T> void store(HeaderBytes &bytes, size_t offset, const T &value)
{
    std::memcpy(&bytes.at(offset), &value, sizeof value);
}

rte_be16_t be16(size_t value)
{
    return rte_cpu_to_be_16(static_cast<uint16_t>(value));
}

Opcode first_opcode(bool is_send, uint32_t packets)
{
    if (is_send) {
        return packets == 1 ? Opcode::kSendOnly : Opcode::kSendFirst;
    }
    return packets == 1 ? Opcode::kWriteOnly : Opcode::kWriteFirst;
}

} // namespace

EnvelopeTap::EnvelopeTap(uint16_t port_id, uint32_t qp_num)
    : port_id_(port_id), qp_num_(qp_num),
      callback_(rte_eth_add_tx_callback(port_id, 0, on_burst, this))
{
    if (callback_ == nullptr) {
        throw std::runtime_error(std::string{"bare cannot see the port's frames: "} +
                                 rte_strerror(rte_errno));
    }
}

EnvelopeTap::~EnvelopeTap()
{
    rte_eth_remove_tx_callback(port_id_, 0, callback_);
    rte_free(const_cast<rte_eth_rxtx_callback *>(callback_));
}

uint16_t EnvelopeTap::on_burst(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf **frames,
                               uint16_t count, void *tap)
{
    auto &self = *static_cast<EnvelopeTap *>(tap);
    for (const rte_mbuf *frame : std::span{frames, count}) {
        if (self.envelope() == nullptr) {
            self.inspect(*frame);
        }
    }
    return count;
}

void EnvelopeTap::inspect(const rte_mbuf &frame)
{
    Envelope found;
    std::memcpy(found.bytes.data(), rte_pktmbuf_mtod(&frame, const void *),
                std::min<size_t>(frame.data_len, found.bytes.size()));
    const auto type_is = [&](uint16_t type) {
        return load<rte_be16_t>(found.bytes, found.ip_offset - RTE_ETHER_TYPE_LEN) == be16(type);
    };
    found.ip_offset = RTE_ETHER_HDR_LEN;
    found.ip_offset += type_is(RTE_ETHER_TYPE_VLAN) ? RTE_VLAN_HLEN : 0;
    const bool ipv4 = type_is(RTE_ETHER_TYPE_IPV4);
    const size_t udp = found.ip_offset + (ipv4 ? sizeof(rte_ipv4_hdr) : sizeof(rte_ipv6_hdr));
    found.bth_offset = static_cast<uint32_t>(udp + sizeof(rte_udp_hdr));
    const uint8_t protocol = ipv4 ? load<rte_ipv4_hdr>(found.bytes, found.ip_offset).next_proto_id
                                  : load<rte_ipv6_hdr>(found.bytes, found.ip_offset).proto;
    if ((ipv4 || type_is(RTE_ETHER_TYPE_IPV6)) && protocol == IPPROTO_UDP &&
        load<rte_udp_hdr>(found.bytes, udp).dst_port == be16(kRocePort) &&
        (rte_be_to_cpu_32(load<Bth>(found.bytes, found.bth_offset).qp) & kPsnMask) == qp_num_) {
        envelope_ = found;
        seen_.store(true, std::memory_order_release);
    }
}

Shape::Shape(const Envelope &envelope, uint32_t qp_num, Opcode opcode, uint32_t payload_size,
             uint32_t message_size)
    : headers(envelope.bytes), payload(payload_size),
      payload_offset(static_cast<uint32_t>(
          envelope.bth_offset + sizeof(Bth) +
          (opcode == Opcode::kWriteFirst || opcode == Opcode::kWriteOnly ? sizeof(Reth) : 0))),
      icrc_offset(payload_offset + RTE_ALIGN_CEIL(payload, 4))
{
    const size_t udp = envelope.bth_offset - sizeof(rte_udp_hdr);
    if (udp - envelope.ip_offset == sizeof(rte_ipv4_hdr)) {
        auto ip = load<rte_ipv4_hdr>(headers, envelope.ip_offset);
        ip.total_length = be16(length() - envelope.ip_offset);
        ip.hdr_checksum = 0;
        ip.hdr_checksum = rte_ipv4_cksum(&ip);
        store(headers, envelope.ip_offset, ip);
    } else {
        store(headers, envelope.ip_offset + offsetof(rte_ipv6_hdr, payload_len),
              be16(length() - udp));
    }
    store(headers, udp + offsetof(rte_udp_hdr, dgram_len), be16(length() - udp));
    store(headers, envelope.bth_offset,
          Bth{.opcode = opcode,
              .pad_count = static_cast<uint8_t>((-payload % 4) << 4U),
              .partition = UINT16_MAX,
              .qp = rte_cpu_to_be_32(qp_num)});
    store(headers, envelope.bth_offset + sizeof(Bth),
          Reth{.length = rte_cpu_to_be_32(message_size)});
}

Layout::Layout(const Envelope &envelope, uint32_t qp_num, bool is_send, uint32_t mtu, uint32_t size)
    : packets(size == 0 ? 1 : (size - 1) / mtu + 1),
      group(std::clamp(kGroupBytes / std::clamp(size, 1U, mtu), 1U, kBareBurst)),
      long_packets(std::min(size, mtu) >= kLongPacket),
      first(envelope, qp_num, first_opcode(is_send, packets), std::min(size, mtu), size),
      middle(envelope, qp_num, is_send ? Opcode::kSendMiddle : Opcode::kWriteMiddle, mtu),
      last(envelope, qp_num, is_send ? Opcode::kSendLast : Opcode::kWriteLast,
           size - (packets - 1) * mtu)
{}

} // namespace rdmadev::perf
