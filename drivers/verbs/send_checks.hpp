// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "request.hpp"
#include "slot.hpp"

// What happens to any one send before a provider gets it.
namespace rdmadev::verbs {

class QueuePair;

struct CheckedSend {
    core::BufferList buffers;
    uint32_t length;
    /// A fault that the driver finds itself, since providers refuse it at the post, miss it or
    /// cannot know of it.
    rdmadev_wc_status status;
};

/// Reports what it refuses. The list uses up room from @p spare.
std::optional<CheckedSend> check_send(const QueuePair &qp, const rdmadev_send_wr &wr,
                                      rdmadev_sge *&spare) noexcept;

/// A bind claims its region by this.
void record_send(Slot &slot, const rdmadev_send_wr &wr, uint32_t length) noexcept;

/// Whether the QP's type and its device have the operation, and its attributes allow it.
bool can_start(const QueuePair &qp, rdmadev_wr_opcode opcode) noexcept;

} // namespace rdmadev::verbs
