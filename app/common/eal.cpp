// SPDX-License-Identifier: BSD-3-Clause
#include "eal.hpp"

#include "ports.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_malloc.h>
#include <sched.h>

#include <algorithm>
#include <stdexcept>

namespace rdmadev::app {
namespace {

std::vector<int> allowed_cpus()
{
    cpu_set_t allowed{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed)) {
            cpus.push_back(cpu);
        }
    }
    return cpus;
}

} // namespace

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
    // A memif leaves its socket with EAL's interrupt thread, which a cleanup wakes just as it
    // unmaps the handle. The process is about to end anyway.
    if (!has_port_of("net_memif")) {
        rte_eal_cleanup();
    }
}

std::vector<std::string> Eal::standalone_options(Needs needs)
{
    const std::vector<int> cpus = allowed_cpus();
    // Staying where the scheduler put us keeps processes that start together off each other's CPU.
    const size_t place =
        needs.cpu_place.value_or(std::ranges::find(cpus, sched_getcpu()) - cpus.begin());
    std::string lcores = fmt::format("--lcores=0@{}", cpus.at(place % cpus.size()));
    std::vector<std::string> options{"--no-pci",
                                     "--no-huge",
                                     "--no-shconf",
                                     "--no-telemetry",
                                     "--log-level=lib.eal:warning",
                                     "-m",
                                     std::to_string(needs.memory_mib)};
    if (needs.service_core) {
        lcores += fmt::format(",1@{}", cpus.at((place + 1) % cpus.size()));
        options.insert(options.end(), {lcores, "-S", "1"});
    } else {
        options.push_back(lcores);
    }
    return options;
}

uint64_t heap_bytes()
{
    const struct mallinfo2 c_heap = mallinfo2();
    uint64_t bytes = c_heap.uordblks + c_heap.hblkhd;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats);
        bytes += stats.heap_allocsz_bytes;
    }
    return bytes;
}

} // namespace rdmadev::app
