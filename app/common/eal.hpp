// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rdmadev::app {

/// Runs EAL for as long as it lives. A process can have only one, once.
class Eal {
public:
    /// Throws std::runtime_error if EAL does not start.
    Eal(const std::string &program, const std::vector<std::string> &options);
    Eal(const Eal &) = delete;
    Eal &operator=(const Eal &) = delete;
    ~Eal();

    struct Needs {
        unsigned memory_mib = 256;
        bool service_core = false;
        /// Which of the CPUs that the process may use, counting round them. Else the present one.
        std::optional<unsigned> cpu_place;
    };

    /// Options that need no root, hugepages or NIC, and let many processes run side by side: one
    /// lcore on a CPU that the process may use, and if asked a service lcore, on another if any.
    static std::vector<std::string> standalone_options(Needs needs);

private:
    std::vector<std::string> arguments_; // EAL keeps pointers into these.
};

/// What DPDK's heap and the C library's have handed out.
uint64_t heap_bytes();

} // namespace rdmadev::app
