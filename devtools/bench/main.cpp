// SPDX-License-Identifier: BSD-3-Clause
// Times the control path and the graph nodes, and prints one JSON object.

#include "bench.hpp"
#include "eal.hpp"
#include "ports.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

namespace rdmadev::bench {
namespace {

constexpr const char *kUsage =
    "usage: bench roce|shm open|register|connect|resize|drain COUNT SECONDS\n"
    "       bench roce|shm graph BYTES SECONDS";

/// The median time, and the memory of the first go, since later ones find some of it kept.
void print_control(Host &host, std::string_view operation, uint32_t count, Seconds duration)
{
    std::vector<Cost> costs;
    for (const auto end = Clock::now() + duration; costs.size() < 3 || Clock::now() < end;) {
        costs.push_back(time_control(host, operation, count));
    }
    const uint64_t bytes = costs.front().bytes;
    std::ranges::sort(costs, {}, &Cost::time);
    fmt::print("{{\"us\": {}, \"kib\": {}}}\n", costs[costs.size() / 2].time.count() * 1e6,
               static_cast<double>(bytes) / 1024);
}

void run(const std::vector<std::string> &arguments)
{
    constexpr unsigned kMemoryMib = 1024;
    if (arguments.size() != 4 || (arguments[0] != "roce" && arguments[0] != "shm")) {
        throw std::invalid_argument(kUsage);
    }
    const auto count = static_cast<uint32_t>(app::parse_size(arguments[2]));
    const Seconds duration{std::stod(arguments[3])};

    auto options = app::Eal::standalone_options({.memory_mib = kMemoryMib});
    options.insert(options.end(), {"--vdev=net_ring0", "--vdev=net_ring1"});
    const app::Eal eal("bench", options);
    const app::Mempool packets = app::create_packet_pool(app::packets_needed(1, 1));
    const app::StartedPort port(0, packets.get());
    const app::StartedPort spare(1, packets.get());
    Host host(arguments[0] == "shm" ? "shm" : "roce,port=0,ip=192.0.2.1,mtu=4096,loopback=port",
              packets.get());
    if (arguments[1] != "graph") {
        print_control(host, arguments[1], count, duration);
        return;
    }
    const double rate = time_graph(host, static_cast<uint16_t>(count), duration);
    fmt::print("{{\"mops\": {}, \"gbps\": {}}}\n", rate / 1e6, rate * count * 8 / 1e9);
}

} // namespace
} // namespace rdmadev::bench

int main(int argc, char **argv)
try {
    rdmadev::bench::run({argv + 1, argv + argc});
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
