// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "connection.hpp"
#include "statistics.hpp"
#include "workload.hpp"

#include <memory>

namespace rdmadev::perf {

/// The traffic of any test but bare. A latency test counts round trips, and adds the ticks that
/// each took to @p round_trips.
std::unique_ptr<Workload> make_verb_workload(const Connection &connection, const Case &c,
                                             Distribution &round_trips);

} // namespace rdmadev::perf
