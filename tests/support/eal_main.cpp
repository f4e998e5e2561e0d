// SPDX-License-Identifier: BSD-3-Clause
#include "eal.hpp"
#include "host.hpp"
#include "service_core.hpp"

#include <gtest/gtest.h>

#include <array>
#include <exception>
#include <iostream>
#include <thread>

namespace {

/// EAL's mlx drivers turn on libibverbs' fork protection, which reads all of /proc/self/smaps at
/// each registration. They cannot once some memory has been registered.
void register_before_eal(const char *spec)
try {
    const rdmadev::Device device(spec);
    const rdmadev::Pd pd(device);
    std::array<std::byte, 8> bytes{};
    const rdmadev::Mr region(pd, bytes, 0);
} catch (const rdmadev::Error &error) {
    std::cerr << "RDMADEV_TEST_DEVICE: " << error.what() << '\n'; // Only some tests need it.
}

} // namespace

int main(int argc, char **argv)
{
    using rdmadev::app::Eal;

    // A forked child would share EAL's heap with its parent.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    testing::InitGoogleTest(&argc, argv);
    try {
        if (const char *spec = rdmadev::test::named_device()) {
            register_before_eal(spec);
        }
        // The test guest is much faster with one CPU, and a NIC needs no service core.
        const bool spare_cpu = std::thread::hardware_concurrency() > 1;
        const Eal eal(argv[0],
                      Eal::standalone_options({.memory_mib = 512, .service_core = spare_cpu}));
        if (spare_cpu) {
            rdmadev::test::ServiceCore::park();
        }
        return RUN_ALL_TESTS();
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
