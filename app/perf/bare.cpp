// SPDX-License-Identifier: BSD-3-Clause
#include "bare.hpp"

#include "verify.hpp"

#include <rdmadev/roce.h>

#include <fmt/core.h>
#include <rte_ethdev.h>
#include <rte_ip.h>
#include <rte_mbuf.h>
#include <rte_memcpy.h>
#include <rte_udp.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

constexpr uint16_t kRocePort = 4791;
constexpr uint16_t kSourcePort = 0xc000;
/// Tells these packets from any that an engine left on the port.
constexpr uint32_t kBareQp = 0xff'fffe;
constexpr uint32_t kPsnMask = 0xff'ffff;
constexpr uint32_t kIcrcSize = 4;
/// Packets on their way. Any port's queues hold this many, so none is lost.
constexpr uint32_t kWindow = 4 * kBareBurst;
/// Packets are finished in groups of about this many bytes, while those are in the L1 cache.
constexpr uint32_t kGroupBytes = 4096;

enum class Opcode : uint8_t { kWriteFirst = 6, kWriteMiddle = 7, kWriteLast = 8, kWriteOnly = 10 };

struct [[gnu::packed]] Bth {
    Opcode opcode;
    uint8_t pad_count; // In bits 4 and 5.
    rte_be16_t partition;
    rte_be32_t qp;
    rte_be32_t psn;
};

struct [[gnu::packed]] Reth {
    rte_be64_t address;
    rte_be32_t rkey;
    rte_be32_t length;
};

struct [[gnu::packed, gnu::may_alias]] alignas(2) Headers {
    rte_ether_hdr ethernet;
    rte_ipv4_hdr ip;
    rte_udp_hdr udp;
    Bth bth;
    Reth reth;
};
static_assert(sizeof(Headers) == 70);

rte_be32_t ipv4_of(const rdmadev_gid &gid)
{
    rte_be32_t address = 0;
    std::memcpy(&address, std::end(gid.raw) - sizeof address, sizeof address);
    return address;
}

/// All that is the same in every packet of one kind.
struct Shape {
    Shape(const BareEnd &from, const BareEnd &to, Opcode opcode, uint32_t payload_size)
        : payload(payload_size),
          payload_offset(
              sizeof(Headers) -
              (opcode == Opcode::kWriteFirst || opcode == Opcode::kWriteOnly ? 0 : sizeof(Reth))),
          icrc_offset(payload_offset + RTE_ALIGN_CEIL(payload, 4))
    {
        const rdmadev_device_info &source = from.station.device.info();
        const rdmadev_device_info &target = to.station.device.info();
        std::memcpy(&headers.ethernet.dst_addr, &target.mac, sizeof target.mac);
        std::memcpy(&headers.ethernet.src_addr, &source.mac, sizeof source.mac);
        headers.ethernet.ether_type = RTE_BE16(RTE_ETHER_TYPE_IPV4);

        const auto ip_length = static_cast<uint16_t>(length() - sizeof(rte_ether_hdr));
        rte_ipv4_hdr ip{};
        ip.version_ihl = RTE_IPV4_VHL_DEF;
        ip.total_length = rte_cpu_to_be_16(ip_length);
        ip.fragment_offset = RTE_BE16(RTE_IPV4_HDR_DF_FLAG);
        ip.time_to_live = IPDEFTTL;
        ip.next_proto_id = IPPROTO_UDP;
        ip.src_addr = ipv4_of(source.gid);
        ip.dst_addr = ipv4_of(target.gid);
        ip.hdr_checksum = rte_ipv4_cksum(&ip);
        headers.ip = ip;
        headers.udp = {.src_port = RTE_BE16(kSourcePort),
                       .dst_port = RTE_BE16(kRocePort),
                       .dgram_len = rte_cpu_to_be_16(static_cast<uint16_t>(ip_length - sizeof ip))};
        headers.bth = {.opcode = opcode,
                       .pad_count = static_cast<uint8_t>((-payload % 4) << 4U),
                       .partition = UINT16_MAX,
                       .qp = RTE_BE32(kBareQp)};
        const Buffer &buffer = to.buffers.all().front();
        headers.reth = {.rkey = rte_cpu_to_be_32(buffer.rkey),
                        .length = rte_cpu_to_be_32(buffer.sge().length)};
    }

    [[nodiscard]] uint32_t length() const { return icrc_offset + kIcrcSize; }

    Headers headers{};
    uint32_t payload;
    uint32_t payload_offset;
    uint32_t icrc_offset;
};

/// How a message is cut into packets.
struct Layout {
    Layout(const BareEnd &from, const BareEnd &to, uint32_t mtu, uint32_t size)
        : packets(size == 0 ? 1 : (size - 1) / mtu + 1),
          group(std::clamp(kGroupBytes / std::clamp(size, 1U, mtu), 1U, kBareBurst)),
          long_packets(std::min(size, mtu) >= 1024),
          first(from, to, packets == 1 ? Opcode::kWriteOnly : Opcode::kWriteFirst,
                std::min(size, mtu)),
          middle(from, to, Opcode::kWriteMiddle, mtu),
          last(from, to, Opcode::kWriteLast, size - (packets - 1) * mtu)
    {}

    [[nodiscard]] const Shape &shape(uint32_t packet) const
    {
        if (packet == 0) {
            return first;
        }
        return packet + 1 == packets ? last : middle;
    }

    uint32_t packets;
    uint32_t group;
    /// Their payload is copied and summed in one pass.
    bool long_packets;
    Shape first;
    Shape middle;
    Shape last;
};

/// An end's place in the stream of packets. Loops work on a copy, which stays in registers.
struct Cursor {
    /// The bytes that the packet carries.
    [[nodiscard]] std::byte *data(std::span<const Buffer> buffers) const
    {
        return buffers[buffer].bytes.data() + offset;
    }

    /// Moves on by a packet, and says whether that ended a message.
    bool advance(const Layout &layout, const Shape &shape, size_t buffers)
    {
        ++psn;
        offset += shape.payload;
        if (++packet < layout.packets) {
            return false;
        }
        packet = offset = 0;
        buffer = buffer + 1 == buffers ? 0 : buffer + 1;
        ++message;
        return true;
    }

    MessageId message = 0;
    uint32_t psn = 0;
    uint32_t buffer = 0;
    uint32_t packet = 0;
    uint32_t offset = 0;
};

/// The C library is the faster only for middling sizes, as the driver finds too.
void copy_payload(std::byte *to, const std::byte *from, uint32_t size)
{
    if (size <= RTE_CACHE_LINE_SIZE || size > 2048) {
        rte_memcpy(to, from, size);
    } else {
        std::memcpy(to, from, size);
    }
}

std::byte *frame_of(const rte_mbuf *mbuf)
{
    return rte_pktmbuf_mtod(mbuf, std::byte *);
}

rdmadev_roce_packet icrc_input(const std::byte *frame, uint32_t icrc_offset)
{
    return {.ip = frame + RTE_ETHER_HDR_LEN, .length = icrc_offset - RTE_ETHER_HDR_LEN};
}

/// Both ends, in turn on one lcore.
template <bool Verify> class Bare final : public Workload {
public:
    Bare(const BareEnd &from, const BareEnd &to, uint32_t mtu, uint32_t size)
        : layout_(from, to, mtu, size), sources_(from.buffers.all()), targets_(to.buffers.all()),
          pool_(from.station.packet_pool), tx_port_(from.station.port.value().id()),
          rx_port_(to.station.port.value().id())
    {}

    ~Bare() override
    {
        rte_pktmbuf_free_bulk(unsent_.data(), static_cast<unsigned>(unsent_.size()));
    }

    uint64_t run(Limit limit) override
    {
        const MessageId first = received_.message;
        MessageId end = first + limit.messages;
        Deadline deadline(limit.seconds);
        std::optional<Deadline> patience;
        while (received_.message < end) {
            leave_if_interrupted();
            transmit(end);
            if (likely(receive())) {
                patience.reset();
            } else if (!patience) {
                patience.emplace(kPatienceSeconds);
            } else if (patience->passed()) {
                fail("never arrived");
            }
            if (deadline.passed()) {
                end = std::max(first + 1, sent_.message + (sent_.packet == 0 ? 0 : 1));
            }
        }
        return received_.message - first;
    }

private:
    using Burst = std::array<rte_mbuf *, kBareBurst>;

    void transmit(MessageId end)
    {
        if (unsent_.empty() && sent_.psn - received_.psn < kWindow) {
            const uint64_t messages = std::min<uint64_t>(end - sent_.message, kBareBurst + 1);
            const auto count = static_cast<unsigned>(
                std::min<uint64_t>(messages * layout_.packets - sent_.packet, kBareBurst));
            if (count == 0 || rte_pktmbuf_alloc_bulk(pool_, outgoing_.data(), count) != 0) {
                return;
            }
            unsent_ = std::span{outgoing_}.first(count);
            in_groups(unsent_, [this](auto group) { build(group); });
        }
        unsent_ = unsent_.subspan(
            rte_eth_tx_burst(tx_port_, 0, unsent_.data(), static_cast<uint16_t>(unsent_.size())));
    }

    /// Whether any packet was ours.
    bool receive()
    {
        const uint32_t before = received_.psn;
        const uint16_t count = rte_eth_rx_burst(rx_port_, 0, incoming_.data(), kBareBurst);
        const auto free_all = [count](rte_mbuf **mbufs) { rte_pktmbuf_free_bulk(mbufs, count); };
        const std::unique_ptr<rte_mbuf *, decltype(free_all)> owner{incoming_.data(), free_all};
        in_groups(std::span{incoming_}.first(count), [this](auto group) { place(group); });
        return received_.psn != before;
    }

    template <class Step> void in_groups(std::span<rte_mbuf *> mbufs, Step step) const
    {
        for (size_t done = 0; done < mbufs.size(); done += layout_.group) {
            step(mbufs.subspan(done, std::min<size_t>(layout_.group, mbufs.size() - done)));
        }
    }

    void build(std::span<rte_mbuf *> mbufs)
    {
        const auto sources = sources_;
        const auto targets = targets_;
        Cursor at = sent_;
        rdmadev_roce_packet *input = icrcs_.data();
        for (rte_mbuf *mbuf : mbufs) {
            if (Verify && at.packet == 0) {
                fill_pattern(sources[at.buffer].bytes, at.message);
            }
            const Shape &shape = layout_.shape(at.packet);
            std::byte *frame = frame_of(mbuf);
            mbuf->pkt_len = mbuf->data_len = static_cast<uint16_t>(shape.length());
            *input++ = icrc_input(frame, shape.icrc_offset);
            // Where there is no RETH the payload overwrites it.
            auto *headers = reinterpret_cast<Headers *>(frame);
            std::memcpy(headers, &shape.headers, sizeof(Headers));
            headers->bth.psn = rte_cpu_to_be_32(at.psn & kPsnMask);
            headers->reth.address = rte_cpu_to_be_64(targets[at.buffer].address());
            std::memset(frame + shape.icrc_offset - 4, 0, 4); // The pad.
            if (layout_.long_packets) {
                input[-1].icrc = rdmadev_roce_icrc_copy(frame + RTE_ETHER_HDR_LEN,
                                                        shape.payload_offset - RTE_ETHER_HDR_LEN,
                                                        at.data(sources), shape.payload);
            } else {
                copy_payload(frame + shape.payload_offset, at.data(sources), shape.payload);
            }
            at.advance(layout_, shape, sources.size());
        }
        sent_ = at;

        if (!layout_.long_packets) {
            rdmadev_roce_icrc(icrcs_.data(), static_cast<uint32_t>(mbufs.size()));
        }
        input = icrcs_.data();
        for (const rte_mbuf *mbuf : mbufs) {
            const rte_le32_t icrc = rte_cpu_to_le_32((input++)->icrc);
            std::memcpy(frame_of(mbuf) + mbuf->data_len - kIcrcSize, &icrc, kIcrcSize);
        }
    }

    void place(std::span<rte_mbuf *> mbufs)
    {
        rdmadev_roce_packet *end = icrcs_.data();
        for (const rte_mbuf *mbuf : mbufs) {
            if (likely(is_ours(mbuf))) {
                *end++ = icrc_input(frame_of(mbuf), mbuf->data_len - kIcrcSize);
            }
        }
        const std::span ours{icrcs_.data(), end};
        rdmadev_roce_icrc(ours.data(), static_cast<uint32_t>(ours.size()));

        const auto targets = targets_;
        Cursor at = received_;
        for (const rdmadev_roce_packet &packet : ours) {
            const Shape &shape = layout_.shape(at.packet);
            const auto *frame = static_cast<const std::byte *>(packet.ip) - RTE_ETHER_HDR_LEN;
            if (unlikely(packet.length != shape.icrc_offset - RTE_ETHER_HDR_LEN ||
                         reinterpret_cast<const Headers *>(frame)->bth.psn !=
                             rte_cpu_to_be_32(at.psn & kPsnMask))) {
                fail("was lost, cut short or overtaken");
            }
            rte_le32_t icrc = 0;
            std::memcpy(&icrc, frame + shape.icrc_offset, kIcrcSize);
            if (unlikely(rte_le_to_cpu_32(icrc) != packet.icrc)) {
                fail("had a wrong ICRC");
            }
            const Cursor was = at;
            if (Verify && at.packet == 0) {
                spoil_pattern(targets[at.buffer].bytes, at.message);
            }
            copy_payload(at.data(targets), frame + shape.payload_offset, shape.payload);
            if (at.advance(layout_, shape, targets.size()) && Verify) {
                check_pattern(targets[was.buffer].bytes, was.message);
            }
        }
        received_ = at;
    }

    static bool is_ours(const rte_mbuf *mbuf)
    {
        const auto *headers = reinterpret_cast<const Headers *>(frame_of(mbuf));
        return mbuf->data_len >= offsetof(Headers, reth) + kIcrcSize &&
               mbuf->data_len % 4 == RTE_ETHER_HDR_LEN % 4 &&
               headers->udp.dst_port == RTE_BE16(kRocePort) && headers->bth.qp == RTE_BE32(kBareQp);
    }

    [[noreturn]] void fail(const char *what) const
    {
        throw std::runtime_error(
            fmt::format("a bare packet from port {} to port {} {}. Check that they are connected "
                        "and carry frames of {} bytes.",
                        tx_port_, rx_port_, what, layout_.first.length()));
    }

    Layout layout_;
    std::span<const Buffer> sources_;
    std::span<const Buffer> targets_;
    rte_mempool *pool_;
    uint16_t tx_port_;
    uint16_t rx_port_;
    Cursor sent_;
    Cursor received_;
    Burst outgoing_{};
    Burst incoming_{};
    /// The part of outgoing_ that the port has not taken yet.
    std::span<rte_mbuf *> unsent_;
    std::array<rdmadev_roce_packet, kBareBurst> icrcs_{};
};

} // namespace

std::unique_ptr<Workload> make_bare_workload(BareEnd from, BareEnd to, uint32_t mtu, const Case &c)
{
    if (c.verify) {
        return std::make_unique<Bare<true>>(from, to, mtu, c.size);
    }
    return std::make_unique<Bare<false>>(from, to, mtu, c.size);
}

} // namespace rdmadev::perf
