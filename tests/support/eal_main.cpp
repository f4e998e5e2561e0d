// SPDX-License-Identifier: BSD-3-Clause
#include "eal.hpp"
#include "service_core.hpp"

#include <gtest/gtest.h>

#include <exception>
#include <iostream>

int main(int argc, char **argv)
{
    using rdmadev::app::Eal;

    // A forked child would share EAL's heap with its parent.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    testing::InitGoogleTest(&argc, argv);
    try {
        const Eal eal(argv[0], Eal::standalone_options({.memory_mib = 512, .service_core = true}));
        rdmadev::test::ServiceCore::park();
        return RUN_ALL_TESTS();
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}
