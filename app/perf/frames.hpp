// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rte_byteorder.h>
#include <rte_ethdev.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

// The frames that bare sends.
namespace rdmadev::perf {

inline constexpr uint32_t kIcrcSize = 4;
inline constexpr uint32_t kPsnMask = 0xff'ffff;

/// InfiniBand's, and in its range for manufacturers the signals that frame a slice.
enum class Opcode : uint8_t {
    kSendFirst = 0,
    kSendMiddle = 1,
    kSendLast = 2,
    kSendOnly = 4,
    kWriteFirst = 6,
    kWriteMiddle = 7,
    kWriteLast = 8,
    kWriteOnly = 10,
    kHail = 0xc0,
    kHere,
    kGo,
    kCredit,
    kFinish,
    kAbort,
};

struct [[gnu::packed, gnu::may_alias]] Bth {
    Opcode opcode;
    uint8_t pad_count; // In bits 4 and 5.
    rte_be16_t partition;
    rte_be32_t qp;
    rte_be32_t psn;
};

struct [[gnu::packed, gnu::may_alias]] Reth {
    rte_be64_t address;
    rte_be32_t rkey;
    rte_be32_t length;
};

/// Room for a VLAN tag, IPv6 and a RETH, in whole vectors.
using HeaderBytes = std::array<std::byte, 96>;

/// A frame's headers up to the BTH.
struct Envelope {
    HeaderBytes bytes{};
    uint32_t ip_offset = 0;
    uint32_t bth_offset = 0;
};

/// Copies the envelope of the first frame that queue 0 of a port sends to a QP. So bare goes where
/// the library's packets go, whatever their address family, VLAN, traffic class and next hop.
class EnvelopeTap {
public:
    /// No other thread may be using the queue while this is made or destroyed.
    EnvelopeTap(uint16_t port_id, uint32_t qp_num);
    EnvelopeTap(const EnvelopeTap &) = delete;
    EnvelopeTap &operator=(const EnvelopeTap &) = delete;
    ~EnvelopeTap();

    /// NULL until there has been such a frame.
    [[nodiscard]] const Envelope *envelope() const
    {
        return seen_.load(std::memory_order_acquire) ? &envelope_ : nullptr;
    }

private:
    static uint16_t on_burst(uint16_t port, uint16_t queue, rte_mbuf **frames, uint16_t count,
                             void *tap);
    void inspect(const rte_mbuf &frame);

    uint16_t port_id_;
    uint32_t qp_num_;
    Envelope envelope_;
    std::atomic<bool> seen_{false};
    const rte_eth_rxtx_callback *callback_;
};

/// All that is the same in every packet of one kind.
struct Shape {
    Shape(const Envelope &envelope, uint32_t qp_num, Opcode opcode, uint32_t payload_size,
          uint32_t message_size = 0);

    [[nodiscard]] uint32_t length() const { return icrc_offset + kIcrcSize; }

    HeaderBytes headers;
    uint32_t payload;
    uint32_t payload_offset;
    uint32_t icrc_offset;
};

/// How a message is cut into the packets of a SEND or a WRITE.
struct Layout {
    Layout(const Envelope &envelope, uint32_t qp_num, bool is_send, uint32_t mtu, uint32_t size);

    [[nodiscard]] const Shape &shape(uint32_t packet) const
    {
        if (packet == 0) {
            return first;
        }
        return packet + 1 == packets ? last : middle;
    }

    uint32_t packets;
    /// Packets are finished in groups of so many, while their bytes are in the L1 cache.
    uint32_t group;
    /// Their payload is copied and summed in one pass.
    bool long_packets;
    Shape first;
    Shape middle;
    Shape last;
};

} // namespace rdmadev::perf
