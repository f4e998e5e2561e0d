// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.hpp>

#include <rte_memory.h>

#include <chrono>
#include <string_view>

namespace rdmadev::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A device that reaches itself, with one worker. Port 1 is left for another.
struct Host {
    Host(const char *spec, rte_mempool *packets)
        : packet_pool(packets), device(spec),
          worker(device, {.packet_pool = packets, .socket_id = SOCKET_ID_ANY}), pd(device)
    {}

    rte_mempool *packet_pool;
    Device device;
    Worker worker;
    Pd pd;
};

struct Cost {
    Seconds time;
    uint64_t bytes; ///< By which the heaps had grown at its height.
};

/// Does a control operation on @p count things. Throws std::invalid_argument if it is unknown.
Cost time_control(Host &host, std::string_view operation, uint32_t count);

/// Messages a second from a source node, through a channel's nodes, to a sink.
double time_graph(Host &host, uint16_t size, Seconds duration);

} // namespace rdmadev::bench
