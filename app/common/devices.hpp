// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <string>
#include <string_view>

// What the tools ask of a device, whatever its driver.
namespace rdmadev::app {

inline bool has_port(const rdmadev_device_info &info) noexcept
{
    return info.port_id >= 0;
}

/// A NIC moves its packets by itself, and pins its memory. Any other device has an engine.
inline bool is_nic(const rdmadev_device_info &info) noexcept
{
    return std::string_view{info.driver} == "verbs";
}

/// Such a device has no packets, and reaches only others of its kind.
inline bool is_shm(const rdmadev_device_info &info) noexcept
{
    return std::string_view{info.driver} == "shm";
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
