// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "part.hpp"
#include "ring.hpp"

#include <rdmadev.h>

#include <atomic>

// What lies in the memory that workers share. Each starts as zeros.
namespace rdmadev::shm {

/// It is part of every socket's name, so that processes whose layouts differ never meet.
inline constexpr unsigned kLayoutVersion = 1;

/// The start of a request, a part of one, a response or a datagram.
struct Record {
    static constexpr uint8_t kFirst = 1U << 0U;
    static constexpr uint8_t kLast = 1U << 1U;
    static constexpr uint8_t kWhole = kFirst | kLast;
    static constexpr uint8_t kSolicited = RDMADEV_SEND_SOLICITED;
    /// A WRITE with an immediate whose data the requester has put in place.
    static constexpr uint8_t kPlaced = 1U << 3U;
    static_assert((kSolicited & (kWhole | kPlaced)) == 0);
    /// In place of an opcode: a request has broken the rules of mapped memory, with this Fault.
    static constexpr uint8_t kConfession = 0xff;

    uint8_t opcode;
    uint8_t flags;
    uint16_t size; ///< Of the payload, which follows the headers.
    uint32_t immediate;
};

constexpr soft::Trailer trailer_of(uint8_t opcode) noexcept
{
    if (opcode == RDMADEV_WR_SEND_WITH_INV) {
        return soft::Trailer::invalidate;
    }
    return opcode == RDMADEV_WR_SEND_WITH_IMM || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM
               ? soft::Trailer::immediate
               : soft::Trailer::none;
}

/// @p opcode is the record's, and may be a constant.
[[gnu::always_inline]] inline soft::Part part_of(const Record &record, uint8_t opcode, bool first,
                                                 bool last, uint32_t offset,
                                                 const std::byte *data) noexcept
{
    const soft::Trailer trailer = last ? trailer_of(opcode) : soft::Trailer::none;
    return {first,  last,        trailer, trailer != soft::Trailer::none ? record.immediate : 0,
            offset, record.size, data,    (record.flags & Record::kSolicited) != 0};
}

/// Follows in a WRITE, a READ and an atomic, whose soft::Operands come next.
struct Target {
    uint64_t address;
    uint32_t key;
    uint32_t length; ///< From this part to the end of the message.
};

/// These two follow in a datagram. Apart, they are built and read in registers.
struct Addressee {
    uint64_t first_half; ///< Of its GID.
    uint64_t second_half;

    bool operator==(const Addressee &) const = default;
};

struct Label {
    uint64_t qp_num : 24;
    uint64_t hop_limit : 8;
    uint64_t source_qp : 32;
    uint64_t qkey : 32;
    uint64_t flow_label : 24;
    uint64_t traffic_class : 8;
};

/// Work is counted in units of one record, and one more for every page of payload.
constexpr uint32_t units_for(uint32_t payload_size) noexcept
{
    return 1 + payload_size / 4096;
}
/// How much of it a QP does before the next gets a turn.
inline constexpr uint32_t kQuantum = 64;
/// More looks than a full ring takes, so that only a peer that goes on writing outlasts them.
inline constexpr uint32_t kLooksToEmpty = Ring::kSize / sizeof(Record) / kQuantum;

/// Not a bool, since a peer may have stored any byte there.
using Flag = std::atomic<uint8_t>;

/// One end of an RC or UC connection. Only that end writes to it.
struct Lane {
    /// Seldom changes, so the peer can look at it for nothing.
    struct alignas(kApart) Status {
        /// This end will see what the peer publishes without hearing its bell.
        Flag watching;
        /// Release: nothing more will be written to the lane.
        Flag closed;
        Flag takes_fetches;
        Flag has_begun; ///< It has carried out something of the peer's.
        std::atomic<uint8_t> rnr_retry;
        std::atomic<uint32_t> access;
        std::atomic<uint32_t> first_psn;
        /// The status of the peer's oldest request that is neither done nor answered. Release.
        std::atomic<uint32_t> refusal;
        /// The salt of the lane that this and the progress are about, or 0.
        std::atomic<uint64_t> partner;
    } status;

    /// The peer looks at it only when it must, so that it is usually cheap to write.
    struct alignas(kApart) Progress {
        std::atomic<uint64_t> requests_read;
        std::atomic<uint64_t> responses_read;
        /// SENDs and WRITEs. Release: they have taken effect.
        std::atomic<uint32_t> pushes_done;
        /// How often a request has found no receive, and whether one is still waiting.
        std::atomic<uint32_t> stalls;
        Flag stalled;
        /// A requester that waits for that counts up, and its peer repeats the count if it is
        /// there.
        std::atomic<uint32_t> calls;
        std::atomic<uint32_t> echo;
    } progress;

    Ring requests;
    Ring responses;
};

/// What one worker keeps for another, and both write to.
struct Ledger {
    static constexpr uint32_t kMaxRegions = 4096;

    /// The serial number of the region that the other worker is copying to or from, or 0. It sets
    /// this and then looks at the region's slot; the keeper clears the slot and then looks at this.
    alignas(kApart) std::atomic<uint64_t> in_use;
    /// The salt of the keeper's lane for whose QP it does so. The same goes for closing that.
    std::atomic<uint64_t> in_use_for;
    /// The other worker's, for the datagrams.
    alignas(kApart) Flag watching;
    std::atomic<uint32_t> token;
    alignas(kApart) std::atomic<uint64_t> datagrams_read;

    /// By slot, the serial numbers of the keeper's regions that the other may use.
    alignas(kApart) std::array<std::atomic<uint64_t>, kMaxRegions> serials;
    Ring datagrams;
};

/// Names something that a worker can be asked to look at.
enum class Token : uint32_t { sockets, everything };

/// How all of a worker's peers get its attention: a bit for each token, below two levels that say
/// where bits are set.
struct Bell {
    static constexpr uint32_t kFanOut = 64;
    static constexpr uint32_t kTokens = kFanOut * kFanOut * kFanOut;

    alignas(kApart) std::atomic<uint64_t> top;
    /// The worker sets it and then looks at the bits; a peer sets a bit and then looks at this.
    Flag asleep;
    alignas(kApart) std::array<std::atomic<uint64_t>, kFanOut> middle;
    std::array<std::atomic<uint64_t>, size_t{kFanOut} * kFanOut> bottom;
};

static_assert(std::atomic<uint64_t>::is_always_lock_free);

} // namespace rdmadev::shm
