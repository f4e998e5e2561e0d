// SPDX-License-Identifier: BSD-3-Clause
#pragma once

namespace rdmadev::core {

/// Adds the /rdmadev commands to DPDK's telemetry. It needs no EAL.
void register_telemetry() noexcept;

} // namespace rdmadev::core
