// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/host.hpp"

#include <functional>
#include <iosfwd>
#include <memory>
#include <vector>

namespace rdmadev::test {

/// Two hosts that can reach each other, or one that plays both parts. As it dies it fails the test
/// if an object or a packet was left behind.
class Testbed {
public:
    Testbed() = default;
    Testbed(const Testbed &) = delete;
    Testbed &operator=(const Testbed &) = delete;
    virtual ~Testbed() = default;

    virtual Host &near() = 0;
    virtual Host &far() = 0;

    /// Another worker and domain on the same device.
    virtual Host &add_host(const Host &beside) = 0;
    /// Stops a host's engine, as if its process were suspended, or lets it go on.
    virtual void set_running(Host &host, bool running) = 0;
    /// With two devices: closes the far one and opens it again. Its hosts must be empty, and go.
    virtual void restart_far() = 0;

    /// An address that could be a neighbour's, and is nobody's.
    [[nodiscard]] virtual rdmadev_gid absent_host() const = 0;
    /// One to which there is no route.
    [[nodiscard]] virtual rdmadev_gid unreachable_host() const = 0;
};

/// One way to run the conformance suite. A new driver adds its own to set_ups().
struct SetUpInfo {
    const char *name;
    bool two_devices;
    std::function<std::unique_ptr<Testbed>()> create;
};

std::ostream &operator<<(std::ostream &out, const SetUpInfo &set_up);

std::vector<SetUpInfo> set_ups();
std::vector<SetUpInfo> set_ups_with_two_devices();
std::vector<SetUpInfo> one_set_up_of_each_driver();
/// For the suites in which the network's headers matter.
std::vector<SetUpInfo> set_ups_and_ipv6();

} // namespace rdmadev::test
