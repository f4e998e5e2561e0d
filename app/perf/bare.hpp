// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "buffers.hpp"
#include "testbed.hpp"
#include "workload.hpp"

#include <memory>

namespace rdmadev::perf {

struct BareEnd {
    const Station &station;
    const Buffers &buffers;
};

/// The yardstick: the packets of an RDMA WRITE from one end's buffers and port to the other's,
/// with no queues, keys, acknowledgements or timers. No engine may use the ports while it runs.
std::unique_ptr<Workload> make_bare_workload(BareEnd from, BareEnd to, uint32_t mtu, const Case &c);

} // namespace rdmadev::perf
