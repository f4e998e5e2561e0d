// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <cstdint>
#include <string_view>

namespace rdmadev::test {

/// These throw if the object has no counter of that name.
uint64_t counter(rdmadev_device *device, std::string_view name);
uint64_t counter(rdmadev_worker *worker, std::string_view name);
uint64_t counter(rdmadev_qp *qp, std::string_view name);

/// Whether the driver keeps this counter.
bool has_counter(rdmadev_device *device, std::string_view name);

} // namespace rdmadev::test
