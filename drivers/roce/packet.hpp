// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "framing.hpp"
#include "psn.hpp"

#include <rdmadev/roce.h>

#include <span>

// Reading received frames. Nothing here writes to one: a port may share it with its sender.
namespace rdmadev::roce {

/// From this length on a packet is worked on alone, while it is in the L1 cache, and not in passes
/// over its whole burst.
inline constexpr uint32_t kLongPacket = 1024;

/// For port_rcv_data and port_xmit_data, from the sum of some packets' lengths.
constexpr size_t words_with_icrcs(uint32_t bytes, size_t packets) noexcept
{
    static_assert(kIcrcSize == 4);
    return bytes / 4 + packets;
}

/// Finds the RoCE packets for one station.
class FrameFilter {
public:
    enum class Verdict : uint8_t { roce, other, malformed };

    explicit FrameFilter(const Station &self) noexcept;

    /// Whether it is a sound RoCE packet with no congestion mark, whose link header is as the
    /// station's own are. It then fills in @p packet but for its ICRC, and the headers up to the
    /// BTH can be trusted.
    template <bool kIpv6>
    [[gnu::always_inline]] bool passes(std::span<const std::byte> frame,
                                       rdmadev_roce_packet &packet) const noexcept
    {
        const std::byte *ip = frame.data() + link_header_size_;
        const ptrdiff_t size = std::ssize(frame) - link_header_size_;
        return size >= kShortest<kIpv6> && soft::load<uint32_t>(frame.data()) == mac_start_ &&
               matches<kIpv6>(ip, compared_) &&
               has_sound_lengths<kIpv6>({ip, static_cast<size_t>(size)}, packet);
    }

    /// The same for a frame with any link header.
    [[nodiscard]] Verdict classify(const Frame &frame, rdmadev_roce_packet &packet) const noexcept;

private:
    template <bool kIpv6> static constexpr uint32_t kExtra = kIpv6 ? kIpv6Extra : 0;
    template <bool kIpv6>
    static constexpr uint32_t kShortest = kExtra<kIpv6> + kExtensionOffset + kIcrcSize;

    /// It starts this far before the IP header, and ends within the shortest packet's BTH.
    static constexpr uint32_t kPatternLead = kEthernetSize;
    using Vector [[gnu::vector_size(16)]] = uint64_t;
    using Bytes = std::array<std::byte, 68>;
    /// Where each vector starts. IPv4 needs the first three.
    static constexpr std::array<size_t, 5> kPieces{0, 16, 32, 48, sizeof(Bytes) - sizeof(Vector)};

    struct Pattern {
        Pattern() = default;
        explicit Pattern(const Bytes &bytes) noexcept;
        Vector pieces[kPieces.size()]{}; // NOLINT(*-avoid-c-arrays)
    };

    /// Compares every field that is the same in all packets for us, at once.
    template <bool kIpv6>
    [[nodiscard, gnu::always_inline]] bool matches(const std::byte *ip,
                                                   const Pattern &compared) const noexcept
    {
        const auto difference = [&](size_t piece) __attribute__((always_inline)) {
            return (soft::load<Vector>(ip - kPatternLead + kPieces[piece]) ^
                    expected_.pieces[piece]) &
                   compared.pieces[piece];
        };
        Vector all = difference(0) | difference(1) | difference(2);
        if constexpr (kIpv6) {
            all |= difference(3) | difference(4);
        }
        return (all[0] | all[1]) == 0;
    }

    /// The length in the headers locates the ICRC, since Ethernet may have padded the frame.
    template <bool kIpv6>
    [[gnu::always_inline]] static bool has_sound_lengths(std::span<const std::byte> network,
                                                         rdmadev_roce_packet &packet) noexcept
    {
        constexpr uint32_t kUdpAt = kExtra<kIpv6> + kUdpOffset;
        const std::byte *ip = network.data();
        const uint32_t ip_length = kIpv6 ? load16(ip + 4) + kIpv6Size : load16(ip + 2);
        packet.ip = ip;
        packet.length = ip_length - kIcrcSize;
        return ip_length - kShortest<kIpv6> <= network.size() - kShortest<kIpv6> &&
               ip_length % 4 == 0 && load16(ip + kUdpAt + 4) == ip_length - kUdpAt &&
               (kIpv6 || checksum_holds(ip));
    }

    [[gnu::always_inline]] static bool checksum_holds(const std::byte *ip) noexcept
    {
        // A ones' complement sum is a remainder modulo 2^16 - 1, in which a carry out counts as 1.
        uint64_t sum = 0;
        const uint64_t carry =
            __builtin_add_overflow(soft::load<uint64_t>(ip), soft::load<uint64_t>(ip + 8), &sum)
                ? 1
                : 0;
        const uint64_t second =
            __builtin_add_overflow(sum, soft::load<uint32_t>(ip + 16) + carry, &sum) ? 1 : 0;
        return (sum + second) % 0xffff == 0;
    }

    template <bool kIpv6>
    [[nodiscard]] Verdict classify_as(const Frame &frame,
                                      rdmadev_roce_packet &packet) const noexcept;

    uint32_t mac_start_;
    uint32_t link_header_size_;
    Pattern expected_;
    Pattern compared_;
    Pattern compared_from_ip_;
    const Station &self_;
};

/// Once its ICRC is computed, an IPv6 packet loses the start of its IP header, so that UDP and all
/// that follows lie where they do over IPv4.
inline void align_with_ipv4(rdmadev_roce_packet &packet) noexcept
{
    packet.ip = static_cast<const std::byte *>(packet.ip) + kIpv6Extra;
    packet.length -= kIpv6Extra;
}

/// A packet that passed the filter, aligned with IPv4. Its extension headers are there if
/// payload_size() says so.
class Packet {
public:
    explicit Packet(const rdmadev_roce_packet &packet) noexcept
        : ip_(static_cast<const std::byte *>(packet.ip)), length_(packet.length)
    {}

    /// Up to the ICRC.
    [[nodiscard]] std::span<const std::byte> bytes() const noexcept { return {ip_, length_}; }
    /// All that follows the BTH.
    [[nodiscard]] std::span<const std::byte> body() const noexcept
    {
        return bytes().subspan(kExtensionOffset);
    }
    [[nodiscard]] uint32_t icrc() const noexcept
    {
        return rte_le_to_cpu_32(soft::load<uint32_t>(ip_ + length_));
    }
    /// Over IPv6 this is a part of our own address, and so the same for all.
    [[nodiscard]] rte_be32_t ipv4_source() const noexcept
    {
        return soft::load<rte_be32_t>(ip_ + 12);
    }
    [[nodiscard]] std::span<const std::byte, 16> ipv6_source() const noexcept
    {
        return std::span<const std::byte, 16>{ip_ - kIpv6Extra + 8, 16};
    }
    /// @p size is that of its family.
    [[nodiscard]] std::span<const std::byte> ip_header(uint32_t size) const noexcept
    {
        return {ip_ + kUdpOffset - size, size};
    }

    [[nodiscard]] Transport transport() const noexcept
    {
        return static_cast<Transport>(ip_[kBthOffset] & ~std::byte{kOpcodes - 1});
    }
    [[nodiscard]] Signal signal() const noexcept { return static_cast<Signal>(ip_[kBthOffset]); }
    [[nodiscard]] Opcode opcode() const noexcept
    {
        return static_cast<Opcode>(ip_[kBthOffset] & std::byte{kOpcodes - 1});
    }
    [[nodiscard]] uint32_t pad() const noexcept
    {
        return static_cast<uint32_t>(ip_[kBthOffset + 1]) >> kPadShift & 3U;
    }
    [[nodiscard]] uint32_t dest_qp() const noexcept
    {
        return load32(ip_ + kBthOffset + 4) & 0xffffffU;
    }
    /// The word that holds it, which is quicker to compare.
    [[nodiscard]] uint32_t raw_dest_qp() const noexcept
    {
        return soft::load<uint32_t>(ip_ + kBthOffset + 4);
    }
    [[nodiscard]] bool solicited() const noexcept
    {
        return (soft::load<uint8_t>(ip_ + kBthOffset + 1) & kSolicitedBit) != 0;
    }
    [[nodiscard]] bool ack_requested() const noexcept
    {
        return (load32(ip_ + kBthOffset + 8) & kAckRequestBit) != 0;
    }
    [[nodiscard]] Psn psn() const noexcept { return Psn{load32(ip_ + kBthOffset + 8)}; }
    /// The BTH up to the destination QP, which is the same for a run of like packets.
    [[nodiscard]] uint64_t bth_start() const noexcept
    {
        return soft::load<uint64_t>(ip_ + kBthOffset);
    }

    [[nodiscard]] bool is_too_short() const noexcept
    {
        return length_ < kHeaderSizes[static_cast<size_t>(opcode())] + pad();
    }
    /// Negative if the packet is too short for its opcode.
    [[nodiscard]] int32_t payload_size(OpcodeInfo info) const noexcept
    {
        return static_cast<int32_t>(length_ - kExtensionOffset - info.extension_size() - pad());
    }
    [[nodiscard]] const std::byte *payload(OpcodeInfo info) const noexcept
    {
        return extension() + info.extension_size();
    }

    // The RETH, or the AtomicETH.
    [[nodiscard]] uint64_t remote_address() const noexcept { return load64(extension()); }
    [[nodiscard]] uint32_t remote_key() const noexcept { return load32(extension() + 8); }
    [[nodiscard]] uint32_t dma_length() const noexcept { return load32(extension() + 12); }
    [[nodiscard]] uint64_t swap_or_add() const noexcept { return load64(extension() + 12); }
    [[nodiscard]] uint64_t compare() const noexcept { return load64(extension() + 20); }

    /// The immediate, or the key to invalidate.
    [[nodiscard]] uint32_t trailer(OpcodeInfo info) const noexcept
    {
        return load32(payload(info) - kImmediateSize);
    }

    // The DETH. The sizes and places above leave it out, so it counts as the start of the payload.
    [[nodiscard]] uint32_t qkey() const noexcept { return load32(extension()); }
    [[nodiscard]] uint32_t source_qp() const noexcept
    {
        return load32(extension() + 4) & 0xffffffU;
    }

    // The AETH, and what follows it for an atomic.
    [[nodiscard]] uint8_t syndrome() const noexcept { return static_cast<uint8_t>(*extension()); }
    [[nodiscard]] uint32_t msn() const noexcept { return load32(extension()) & 0xffffffU; }
    [[nodiscard]] uint64_t original_value() const noexcept
    {
        return load64(extension() + kAethSize);
    }

private:
    [[nodiscard]] const std::byte *extension() const noexcept { return ip_ + kExtensionOffset; }

    const std::byte *ip_;
    uint32_t length_;
};

/// Packets whose ICRCs have been computed. Over IPv6 they are all from one sender.
using Packets = std::span<const rdmadev_roce_packet>;

/// Walks them a run of like packets at a time: those that follow
/// one another from one sender to one QP with one opcode, and are intact and long enough for it.
class Run {
public:
    /// @p packets starts with one that is known to be good, and whose opcode @p info describes.
    Run(Packets packets, OpcodeInfo info) noexcept
        : at_(packets.data()), end_(at_ + packets.size()), bth_start_(packet().bth_start()),
          source_(packet().ipv4_source()), overhead_(at_->length - packet().payload_size(info))
    {}

    [[nodiscard]] Packet packet() const noexcept { return Packet{*at_}; }
    [[nodiscard]] uint32_t payload_size() const noexcept { return at_->length - overhead_; }

    /// Moves on, and says whether the run goes on.
    [[gnu::always_inline]] bool next() noexcept
    {
        return ++at_ != end_ && packet().bth_start() == bth_start_ &&
               packet().ipv4_source() == source_ && packet().icrc() == at_->icrc &&
               at_->length >= overhead_;
    }

    /// Moves on, and ends the run.
    void stop() noexcept { ++at_; }

    /// The first packet that was not taken.
    [[nodiscard]] const rdmadev_roce_packet *position() const noexcept { return at_; }

private:
    const rdmadev_roce_packet *at_;
    const rdmadev_roce_packet *end_;
    uint64_t bth_start_;
    rte_be32_t source_;
    uint32_t overhead_; ///< The headers and the pad.
};

} // namespace rdmadev::roce
