// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "pool_layout.hpp"

#include <rdmadev.h>

namespace rdmadev::verbs {

class Region;
class SharedQueue;
class WorkQueue;

/// The driver's record of a request. A provider tells only the id and the status of one that
/// failed, and may tell nothing at all, so the id that it is given is the address of this.
struct alignas(32) Slot {
    /// The low bits of that id.
    enum Tag : uint8_t {
        kHidden = 1, ///< The application did not ask for this completion.
        kCargo = 2,  ///< It holds an mbuf or changes a key.
        kShared = 4, ///< It is an SRQ's.
    };

    static Slot &at(uint64_t address) noexcept
    {
        return *reinterpret_cast<Slot *>(core::bytes_at(address));
    }
    static Slot &of(uint64_t id) noexcept { return at(id & ~uint64_t{alignof(Slot) - 1}); }
    [[nodiscard]] uint64_t id() const noexcept { return core::address_of(this); }

    // The first two, and the outcome, are copied into a completion as they lie.
    uint64_t wr_id;
    /// Null in a free slot.
    union {
        rte_mbuf *mbuf;
        Region *region; ///< For a bind, which has claimed it.
    };
    struct Outcome {
        rdmadev_wc_opcode opcode;
        uint32_t length; ///< For a change of keys, the key.
    } outcome;
    union {
        WorkQueue *queue;
        SharedQueue *shared;
    };
};

} // namespace rdmadev::verbs
