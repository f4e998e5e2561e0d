// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.hpp>

#include <algorithm>
#include <memory>

namespace rdmadev::preload {

/// The rdmadev device that the settings name, with one worker and whatever its driver needs.
class Backend {
public:
    Backend();
    Backend(const Backend &) = delete;
    Backend &operator=(const Backend &) = delete;
    ~Backend();

    [[nodiscard]] const rdmadev_device_info &info() const noexcept { return device_.info(); }
    [[nodiscard]] rdmadev_device *device() const noexcept { return device_; }
    [[nodiscard]] rdmadev_worker *worker() const noexcept { return worker_; }
    [[nodiscard]] bool is_own(const rdmadev_gid &gid) const noexcept
    {
        return std::ranges::equal(gid.raw, info().gid.raw);
    }
    /// Whether it reaches only this host, where all local addresses are then its own.
    [[nodiscard]] bool is_local() const noexcept { return info().port_id < 0; }

    /// Prints the statistics and ends the capture, if the settings ask for those.
    void report() const noexcept;

private:
    struct Ethdev;

    void open_on_port(const char *spec);

    std::unique_ptr<Ethdev> ethdev_;
    Device device_;
    Worker worker_;
};

/// The device string of the settings.
const char *device_spec() noexcept;

} // namespace rdmadev::preload
