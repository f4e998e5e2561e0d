// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "mbuf_buffers.hpp"

#include <bit>
#include <cstring>
#include <optional>
#include <span>

// The checks that every driver makes as a request is posted. Each reports what it refuses.
namespace rdmadev::core {

/// A set of opcodes.
class Opcodes {
public:
    template <class... Members>
    constexpr explicit Opcodes(Members... members) : bits_(((uint64_t{1} << members) | ...))
    {}

    [[nodiscard]] constexpr bool has(rdmadev_wr_opcode opcode) const noexcept
    {
        return opcode < 64 && ((bits_ >> opcode) & 1U) != 0;
    }

private:
    uint64_t bits_;
};

/// These carry local data to the peer.
inline constexpr Opcodes kPushes{RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_WRITE_WITH_IMM,
                                 RDMADEV_WR_SEND, RDMADEV_WR_SEND_WITH_IMM,
                                 RDMADEV_WR_SEND_WITH_INV};
/// All that a UD QP can do.
inline constexpr Opcodes kDatagrams{RDMADEV_WR_SEND, RDMADEV_WR_SEND_WITH_IMM};
/// These fill local buffers with the peer's answer.
inline constexpr Opcodes kFetches{RDMADEV_WR_RDMA_READ, RDMADEV_WR_ATOMIC_CMP_AND_SWP,
                                  RDMADEV_WR_ATOMIC_FETCH_AND_ADD};
inline constexpr Opcodes kAtomics{RDMADEV_WR_ATOMIC_CMP_AND_SWP, RDMADEV_WR_ATOMIC_FETCH_AND_ADD};
/// These change keys and involve no peer.
inline constexpr Opcodes kKeyChanges{RDMADEV_WR_LOCAL_INV, RDMADEV_WR_BIND_MW, RDMADEV_WR_REG_MR};

inline constexpr uint32_t kSendFlags =
    RDMADEV_SEND_FENCE | RDMADEV_SEND_SIGNALED | RDMADEV_SEND_SOLICITED | RDMADEV_SEND_INLINE;

using BufferList = std::span<const rdmadev_sge>;
using OneBuffer = std::span<const rdmadev_sge, 1>;

constexpr rdmadev_wc_opcode completion_opcode(rdmadev_wr_opcode opcode) noexcept
{
    switch (opcode) {
    case RDMADEV_WR_RDMA_WRITE:
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
        return RDMADEV_WC_RDMA_WRITE;
    case RDMADEV_WR_SEND:
    case RDMADEV_WR_SEND_WITH_IMM:
    case RDMADEV_WR_SEND_WITH_INV:
        return RDMADEV_WC_SEND;
    case RDMADEV_WR_RDMA_READ:
        return RDMADEV_WC_RDMA_READ;
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
        return RDMADEV_WC_COMP_SWAP;
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
        return RDMADEV_WC_FETCH_ADD;
    case RDMADEV_WR_LOCAL_INV:
        return RDMADEV_WC_LOCAL_INV;
    case RDMADEV_WR_BIND_MW:
        return RDMADEV_WC_BIND_MW;
    case RDMADEV_WR_REG_MR:
        return RDMADEV_WC_REG_MR;
    }
    __builtin_unreachable(); // check_form() refuses any other.
}

template <size_t Extent>
[[gnu::always_inline]] inline uint64_t
total_length(std::span<const rdmadev_sge, Extent> buffers) noexcept
{
    uint64_t length = 0;
    for (const rdmadev_sge &buffer : buffers) {
        length += buffer.length;
    }
    return length;
}

struct SendLimits {
    uint32_t max_message_size;
    uint32_t max_inline_data;
};

/// Checks the opcode and flags of a send, with the number of its buffers.
[[gnu::always_inline]] inline bool check_form(const rdmadev_send_wr &wr, size_t buffers) noexcept
{
    if ((wr.flags & ~kSendFlags) != 0) [[unlikely]] {
        return refuse("the send flags {:#x} include an unknown one", wr.flags);
    }
    if (kPushes.has(wr.opcode)) {
        return true;
    }
    if (!kFetches.has(wr.opcode) && !kKeyChanges.has(wr.opcode)) [[unlikely]] {
        return refuse("{} is not a send opcode", static_cast<unsigned>(wr.opcode));
    }
    if ((wr.flags & RDMADEV_SEND_INLINE) != 0) [[unlikely]] {
        return refuse("only a SEND or a WRITE can be inline");
    }
    return buffers <= 1 || !kAtomics.has(wr.opcode) ||
           refuse("an atomic takes one buffer, not {}", buffers);
}

/// All that check_form() looks at, as one word: opcode, flags and num_sge. Any send may be
/// signalled, so that flag is left out.
[[gnu::always_inline]] inline uint64_t form_of(const rdmadev_send_wr &wr) noexcept
{
    struct Form {
        rdmadev_wr_opcode opcode;
        uint16_t flags;
        uint16_t num_sge;
    };
    static_assert(offsetof(rdmadev_send_wr, sg_list) ==
                  offsetof(rdmadev_send_wr, opcode) + sizeof(Form));
    uint64_t word = 0;
    std::memcpy(&word, reinterpret_cast<const std::byte *>(&wr) + offsetof(rdmadev_send_wr, opcode),
                sizeof word);
    return word | std::bit_cast<uint64_t>(Form{.flags = RDMADEV_SEND_SIGNALED});
}

[[gnu::always_inline]] inline bool check_length(uint64_t length, bool is_inline,
                                                const SendLimits &limits) noexcept
{
    if (is_inline) {
        return length <= limits.max_inline_data ||
               refuse("{} bytes of inline data exceed the QP's max_inline_data of {}", length,
                      limits.max_inline_data);
    }
    return length <= limits.max_message_size ||
           refuse("a message of {} bytes exceeds the limit of {}", length, limits.max_message_size);
}

/// Checks the handles and the key of a REG_MR, BIND_MW or LOCAL_INV. What depends on the state of
/// the keys is for the device to find, in order.
bool check_key_change(const Qp &qp, const rdmadev_send_wr &wr) noexcept;

/// Checks where a SEND on a UD QP goes.
inline bool check_target(const Qp &qp, const rdmadev_ud_target &target) noexcept
{
    const auto *ah = static_cast<const Ah *>(target.ah);
    if (ah == nullptr) [[unlikely]] {
        return refuse("a send on a UD QP needs an address handle in wr.ud");
    }
    if (&ah->worker() != &qp.worker() || &ah->pd() != &qp.pd()) [[unlikely]] {
        return refuse("the address handle belongs to another worker or domain than the QP");
    }
    return target.qp_num <= kMax24Bits || refuse("{:#x} is not a QP number", target.qp_num);
}

/// Gives the buffers of a request as a list, whether it came with a list or with an mbuf chain.
/// @p scratch has as many entries as the queue allows, and may hold the result.
std::optional<BufferList> list_buffers(const Qp &qp, const rdmadev_send_wr &wr,
                                       std::span<rdmadev_sge> scratch) noexcept;
std::optional<BufferList> list_buffers(const Pd &pd, const rdmadev_recv_wr &wr,
                                       std::span<rdmadev_sge> scratch) noexcept;

inline bool check_state_for_send(rdmadev_qp_state state) noexcept
{
    return state >= RDMADEV_QPS_RTS || refuse("cannot post a send to a QP in {}; connect it first",
                                              rdmadev_qp_state_name(state));
}

inline bool check_state_for_recv(rdmadev_qp_state state) noexcept
{
    return state != RDMADEV_QPS_RESET ||
           refuse("cannot post a receive to a QP in RESET; connect it or move it to INIT first");
}

} // namespace rdmadev::core
