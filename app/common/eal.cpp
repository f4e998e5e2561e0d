// SPDX-License-Identifier: BSD-3-Clause
#include "eal.hpp"

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <sched.h>

#include <stdexcept>

namespace rdmadev::app {

Eal::Eal(const std::string &program, const std::vector<std::string> &options) : arguments_{program}
{
    arguments_.insert(arguments_.end(), options.begin(), options.end());
    std::vector<char *> argv;
    argv.reserve(arguments_.size() + 1);
    for (auto &argument : arguments_) {
        argv.push_back(argument.data());
    }
    argv.push_back(nullptr);
    if (rte_eal_init(static_cast<int>(arguments_.size()), argv.data()) < 0) {
        throw std::runtime_error(fmt::format("EAL did not start: {}", rte_strerror(rte_errno)));
    }
}

Eal::~Eal()
{
    rte_eal_cleanup();
}

std::vector<std::string> Eal::standalone_options(Needs needs)
{
    // Staying where the scheduler put us keeps processes that start together off each other's CPU.
    const int own_cpu = sched_getcpu();
    std::string lcores = fmt::format("--lcores=0@{}", own_cpu);
    std::vector<std::string> options{"--no-pci",
                                     "--no-huge",
                                     "--no-shconf",
                                     "--no-telemetry",
                                     "--log-level=lib.eal:warning",
                                     "-m",
                                     std::to_string(needs.memory_mib)};
    if (needs.service_core) {
        cpu_set_t allowed{};
        sched_getaffinity(0, sizeof allowed, &allowed);
        int other_cpu = (own_cpu + 1) % CPU_SETSIZE;
        while (other_cpu != own_cpu && !CPU_ISSET(other_cpu, &allowed)) {
            other_cpu = (other_cpu + 1) % CPU_SETSIZE;
        }
        lcores += fmt::format(",1@{}", other_cpu);
        options.insert(options.end(), {lcores, "-s", "0x2"});
    } else {
        options.push_back(lcores);
    }
    return options;
}

} // namespace rdmadev::app
