// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"

// The part of planning that only channel_bw and channel_lat have.
namespace rdmadev::perf {

/// Why a test that is not bare cannot run with these options, as far as channels go, or nothing.
std::string channel_obstacle(const Test &test, const Options &options);

/// Turns a case that is paced as for QPs into one for channels, and sizes its pools. Its buffers
/// stay as they are, for bare. Throws std::invalid_argument if a pool would be too large.
void adapt_to_channels(Case &c, const Options &options, const Terms &terms);

/// Roughly what one end holds for its channels and pools.
size_t channel_bytes(const Case &c);

} // namespace rdmadev::perf
