// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "memory_access.hpp"
#include "outbox.hpp"

namespace rdmadev::roce {

/// The part of a message that one packet carries.
struct Piece {
    uint32_t offset;
    uint32_t size;
    bool last;
};

/// Copies a piece of a SEND or WRITE to @p to, in the batch's started packet, and finishes that.
/// @p describe calls Batch::describe(). False, and the packet is not sent, if a buffer is bad.
[[gnu::always_inline]] inline bool
finish_with_payload(Outbox::Batch &batch, const soft::Request &request, Piece piece, std::byte *to,
                    const soft::MemoryAccess &memory, soft::SegmentCursor &cursor,
                    auto describe) noexcept
{
    const bool is_inline = request.control.has(RDMADEV_SEND_INLINE);
    if (is_inline) { // It may write past its end, so it goes before the pad.
        request.read_inline(piece.offset, to, piece.size);
    }
    describe();
    if (!is_inline && !memory.gather(request.segments(), cursor, piece.offset, to, piece.size,
                                     Outbox::Batch::PayloadCopy{batch})) [[unlikely]] {
        return false;
    }
    batch.finish();
    return true;
}

} // namespace rdmadev::roce
