// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "credits.hpp"
#include "frames.hpp"

#include <string>

namespace rdmadev::channel {

/// What a hub's channels have in common.
struct Commons {
    rdmadev_worker *worker;
    rte_mempool *pool;
    uint32_t mbuf_room; ///< After the headroom.
    uint32_t max_message_size;
    uint32_t max_window; ///< In frames.
    uint32_t max_pieces;
    uint32_t copy_below;
    /// Whether a SEND completes only once the peer has it, which on iWARP it does not.
    bool acknowledged;
    Pd pd;
    PoolRegistration registration{pd, pool, 0};
    FrameStore frames{pd};
    Cq cq{worker, 1024};
    /// In the chains of messages that are still arriving.
    uint32_t unfinished_segments = 0;
};

/// What the two directions of a channel share.
struct Link {
    /// The first cause stands. The channel sees to the rest.
    void fail(std::string_view cause) noexcept // NOLINT(bugprone-exception-escape)
    {
        if (error.empty()) {
            error = cause;
        }
    }
    /// The peer has broken the rules, so nothing more that it sends is looked at.
    void spoil(std::string_view cause) noexcept
    {
        spoiled = true;
        fail(cause);
    }
    [[nodiscard]] bool failed() const noexcept { return !error.empty(); }

    Commons &commons;
    Qp qp;
    Credits credits;
    uint64_t messages_read = 0;
    bool spoiled = false;
    std::string error;
};

} // namespace rdmadev::channel
