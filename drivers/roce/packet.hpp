// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "psn.hpp"
#include "wire.hpp"

#include <rdmadev/roce.h>

#include <rte_ether.h>

#include <span>

// Reading received frames. Nothing here writes to one: a port may share it with its sender.
namespace rdmadev::roce {

/// From this length on a packet is worked on alone, while it is in the L1 cache, and not in passes
/// over its whole burst.
inline constexpr uint32_t kLongPacket = 1024;

/// A host on the link.
struct Station {
    rte_ether_addr mac;
    rte_be32_t ip;
};

/// Sorts the frames that arrive for one station.
class FrameFilter {
public:
    enum class Verdict : uint8_t { roce, arp, not_for_us, malformed };

    explicit FrameFilter(const Station &self) noexcept;

    /// For RoCE, fills in @p packet but for its ICRC. Its headers up to the BTH are then sound.
    [[gnu::always_inline]] Verdict classify(std::span<const std::byte> frame,
                                            rdmadev_roce_packet &packet) const noexcept
    {
        if (frame.size() < kShortest || !matches(frame.data())) [[unlikely]] {
            return classify_other(frame);
        }
        const std::byte *ip = frame.data() + kEthernetSize;
        const uint32_t ip_length = load16(ip + 2);
        // The length in the headers locates the ICRC, since Ethernet may have padded the frame.
        if (ip_length - (kShortest - kEthernetSize) > frame.size() - kShortest ||
            ip_length % 4 != 0 || load16(ip + kUdpOffset + 4) != ip_length - kUdpOffset ||
            !checksum_holds(ip)) [[unlikely]] {
            return Verdict::malformed;
        }
        packet.ip = ip;
        packet.length = ip_length - kIcrcSize;
        return Verdict::roce;
    }

private:
    static constexpr uint32_t kShortest = kEthernetSize + kExtensionOffset + kIcrcSize;
    static constexpr size_t kPatternSize = 48;
    using Vector [[gnu::vector_size(16)]] = uint64_t;
    using Pattern = Vector[kPatternSize / sizeof(Vector)];

    /// Compares every field that is the same in all packets for us, at once.
    [[nodiscard, gnu::always_inline]] bool matches(const std::byte *frame) const noexcept
    {
        const auto difference = [&](size_t at) {
            return (soft::load<Vector>(frame + at * sizeof(Vector)) ^ expected_[at]) &
                   compared_[at];
        };
        const Vector all = difference(0) | difference(1) | difference(2);
        return (all[0] | all[1]) == 0;
    }

    [[gnu::always_inline]] static bool checksum_holds(const std::byte *ip) noexcept
    {
        uint64_t sum = 0;
        for (uint32_t at = 0; at < kUdpOffset; at += 4) {
            sum += soft::load<uint32_t>(ip + at);
        }
        return sum % 0xffff == 0; // A ones' complement sum is a remainder modulo 2^16 - 1.
    }

    [[nodiscard]] Verdict classify_other(std::span<const std::byte> frame) const noexcept;

    Pattern expected_{};
    Pattern compared_{};
};

/// A packet that passed the filter. Its extension headers are there if payload_size() says so.
class Packet {
public:
    explicit Packet(const rdmadev_roce_packet &packet) noexcept
        : ip_(static_cast<const std::byte *>(packet.ip)), length_(packet.length)
    {}

    [[nodiscard]] uint32_t icrc() const noexcept
    {
        return rte_le_to_cpu_32(soft::load<uint32_t>(ip_ + length_));
    }
    [[nodiscard]] rte_be32_t source() const noexcept { return soft::load<rte_be32_t>(ip_ + 12); }

    [[nodiscard]] Opcode opcode() const noexcept { return static_cast<Opcode>(ip_[kBthOffset]); }
    [[nodiscard]] uint32_t pad() const noexcept
    {
        return static_cast<uint32_t>(ip_[kBthOffset + 1]) >> kPadShift & 3U;
    }
    [[nodiscard]] uint32_t dest_qp() const noexcept
    {
        return load32(ip_ + kBthOffset + 4) & 0xffffffU;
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

/// Packets whose ICRCs have been computed.
using Packets = std::span<const rdmadev_roce_packet>;

/// Walks them a run of like packets at a time: those that follow
/// one another from one sender to one QP with one opcode, and are intact and long enough for it.
class Run {
public:
    /// @p packets starts with one that is known to be good, and whose opcode @p info describes.
    Run(Packets packets, OpcodeInfo info) noexcept
        : at_(packets.data()), end_(at_ + packets.size()), bth_start_(packet().bth_start()),
          source_(packet().source()), overhead_(at_->length - packet().payload_size(info))
    {}

    [[nodiscard]] Packet packet() const noexcept { return Packet{*at_}; }
    [[nodiscard]] uint32_t payload_size() const noexcept { return at_->length - overhead_; }

    /// Moves on, and says whether the run goes on.
    [[gnu::always_inline]] bool next() noexcept
    {
        return ++at_ != end_ && packet().bth_start() == bth_start_ &&
               packet().source() == source_ && packet().icrc() == at_->icrc &&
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
