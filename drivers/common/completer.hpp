// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "completion_ring.hpp"
#include "driver.hpp"

namespace rdmadev::soft {

/// Where one work queue's completions go, and in whose name.
struct Completer {
    CompletionRing &ring;
    core::Qp *qp;
    uint32_t qp_num;
};

struct Delivery {
    uint32_t retired = 0; ///< Requests whose slots were freed.
    bool cq_full = false; ///< Others wait in their slots for room.
};

} // namespace rdmadev::soft
