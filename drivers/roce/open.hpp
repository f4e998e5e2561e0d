// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

namespace rdmadev::roce {

/// Opens a device on the ethdev port that the options name.
std::unique_ptr<core::Device> open(const core::Options &options);

} // namespace rdmadev::roce
