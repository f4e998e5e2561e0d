// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "link.hpp"

#include <string>

namespace rdmadev::roce {

/// The ethdev port with this id or name, the TSC, and DPDK's heap.
std::unique_ptr<Port> find_ethdev_port(const std::string &id_or_name);

} // namespace rdmadev::roce
