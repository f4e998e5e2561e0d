// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <string>

// What the tools ask of a device, whatever its driver.
namespace rdmadev::app {

/// One without an ethdev port, such as a NIC under verbs, moves its packets by itself.
inline bool has_port(const rdmadev_device_info &info) noexcept
{
    return info.port_id >= 0;
}

/// Whether the device can be opened as things are, and has no ethdev port.
inline bool opens_without_port(const std::string &spec) noexcept
{
    rdmadev_device *device = nullptr;
    if (rdmadev_open(spec.c_str(), &device) < 0) {
        return false;
    }
    const bool portless = !has_port(*rdmadev_device_get_info(device));
    rdmadev_close(device);
    return portless;
}

} // namespace rdmadev::app
