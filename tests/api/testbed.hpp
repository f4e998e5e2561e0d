// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "support/host.hpp"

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
};

/// One way to run the conformance suite. A new driver adds its own to set_ups().
struct SetUpInfo {
    const char *name;
    bool two_devices;
    std::unique_ptr<Testbed> (*create)();
};

std::ostream &operator<<(std::ostream &out, const SetUpInfo &set_up);

std::vector<SetUpInfo> set_ups();
std::vector<SetUpInfo> set_ups_with_two_devices();

} // namespace rdmadev::test
