// SPDX-License-Identifier: BSD-3-Clause
#pragma once

namespace rdmadev::test {

/// Runs the service lcore. It spins, so the tests' main parks it, and a test that uses
/// engine=service keeps one of these for longer than its workers.
class ServiceCore {
public:
    ServiceCore();
    ServiceCore(const ServiceCore &) = delete;
    ServiceCore &operator=(const ServiceCore &) = delete;
    ~ServiceCore() { park(); }

    static void park();
};

} // namespace rdmadev::test
