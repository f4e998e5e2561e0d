// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

namespace rdmadev::shm {

std::unique_ptr<core::Device> open(const core::Options &options);

} // namespace rdmadev::shm
