// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

namespace rdmadev::interop {

/// One request of a load. It has a place of its own, at the same offset in either end's memory.
struct Step {
    rdmadev_wr_opcode opcode;
    uint32_t offset;
    uint32_t size;
    uint32_t seed; ///< Of its payload. It is the immediate too.
    bool signalled;
    bool local_mbuf;  ///< It is sent from a chain, or read into one.
    bool remote_mbuf; ///< It is received into a chain.
    rdmadev_atomic_operands operands;
    uint64_t old_value; ///< What an atomic finds.

    [[nodiscard]] bool reads() const { return opcode == RDMADEV_WR_RDMA_READ; }
    [[nodiscard]] bool atomic() const { return opcode > RDMADEV_WR_RDMA_READ; }
    [[nodiscard]] bool sends() const
    {
        return opcode == RDMADEV_WR_SEND || opcode == RDMADEV_WR_SEND_WITH_IMM;
    }
    [[nodiscard]] bool immediate() const
    {
        return opcode == RDMADEV_WR_SEND_WITH_IMM || opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM;
    }
    [[nodiscard]] bool takes_receive() const { return sends() || immediate(); }
    [[nodiscard]] rdmadev_wc_opcode completion() const
    {
        switch (opcode) {
        case RDMADEV_WR_RDMA_READ:
            return RDMADEV_WC_RDMA_READ;
        case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
            return RDMADEV_WC_FETCH_ADD;
        case RDMADEV_WR_ATOMIC_CMP_AND_SWP:
            return RDMADEV_WC_COMP_SWAP;
        default:
            return sends() ? RDMADEV_WC_SEND : RDMADEV_WC_RDMA_WRITE;
        }
    }
};

/// What one end does on one QP. The word that its atomics act on comes first in the memory, and a
/// gap that must stay zero follows each step's place.
struct LoadPlan {
    static constexpr uint32_t kLargestMbufMessage = 8000;
    static constexpr uint32_t kGap = 8;

    LoadPlan(rdmadev_qp_type type, uint32_t length, uint32_t seed)
    {
        // UD has the first two, and UC the first three: each message then shows at its receiver.
        constexpr std::array kOpcodes{RDMADEV_WR_SEND,
                                      RDMADEV_WR_SEND_WITH_IMM,
                                      RDMADEV_WR_RDMA_WRITE_WITH_IMM,
                                      RDMADEV_WR_RDMA_WRITE,
                                      RDMADEV_WR_RDMA_READ,
                                      RDMADEV_WR_ATOMIC_FETCH_AND_ADD,
                                      RDMADEV_WR_ATOMIC_CMP_AND_SWP};
        constexpr std::array kSizeLimits{3U, 64U, 1024U, 4097U, 8000U, 20'000U};
        const size_t opcodes = type == RDMADEV_QPT_RC ? 7 : type == RDMADEV_QPT_UC ? 3 : 2;
        const size_t limits = type == RDMADEV_QPT_RC ? 6 : type == RDMADEV_QPT_UC ? 5 : 3;

        std::mt19937_64 random(seed);
        for (uint32_t number = 0; number < length; ++number) {
            // The last is a SEND, so that the peer knows when all have arrived.
            const bool last = number + 1 == length;
            Step step{.opcode = kOpcodes[last ? 0 : random() % opcodes],
                      .offset = memory_size,
                      .seed = seed * length + number};
            if (step.atomic()) {
                make_atomic(step, random());
            } else {
                const uint32_t limit = kSizeLimits[random() % limits];
                // After an empty WRITE or READ, Linux 6.12's rxe fails a READ that is resent.
                const uint32_t least = step.sends() ? 0 : 1;
                step.size = std::max(least, static_cast<uint32_t>(random() % (limit + 1)));
                const bool suits_chain = step.size >= 2 && step.size <= kLargestMbufMessage;
                step.local_mbuf = suits_chain && random() % 3 == 0;
                step.remote_mbuf = suits_chain && step.sends() && random() % 3 == 0;
            }
            step.signalled = last || number % 4 == 3 || step.reads() || step.atomic();
            memory_size = step.offset + step.size + kGap;
            steps.push_back(step);
        }
    }

    std::vector<Step> steps;
    uint32_t memory_size = sizeof(uint64_t);
    uint64_t final_value = 0; ///< Of the atomics' word.

private:
    void make_atomic(Step &step, uint64_t operand)
    {
        step.size = sizeof(uint64_t);
        step.offset += -step.offset % step.size;
        step.old_value = final_value;
        if (step.opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
            step.operands.compare_add = operand;
            final_value += operand;
        } else if (operand % 2 == 0) {
            step.operands = {final_value, operand};
            final_value = operand;
        } else {
            step.operands = {~final_value, operand};
        }
    }
};

/// How one connection of a load differs from the others. Both ends work it out from its number.
struct Variation {
    Variation() = default;
    Variation(uint32_t number, uint32_t plan_length)
    {
        std::mt19937_64 random(number);
        mtu = 256U << random() % 5;
        go_back_n = random() % 4 == 0;
        by_client = random() % 2 == 0;
        // So early that the end which cuts it has not posted its last request.
        cut_after = random() % 3 == 0 ? static_cast<uint32_t>(1 + random() % (plan_length / 2)) : 0;
    }

    uint32_t mtu = 0;
    bool go_back_n = false;
    uint32_t cut_after = 0; ///< If not 0, an end disconnects once so many requests have completed.
    bool by_client = false; ///< Which end declines selective recovery, and cuts.
};

} // namespace rdmadev::interop
