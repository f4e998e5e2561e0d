// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// rping's command line.

#include "command.h"

#include <array>

namespace rping {

inline constexpr uint32_t kLargestPing = 64 * 1024;

inline constexpr const char *kUsage =
    R"(usage: rping [EAL options --] --device SPEC -s [-p PORT] [-v] [-P]
       rping [EAL options --] --device SPEC -c -a ADDRESS [-p PORT] [-C COUNT] [-S SIZE] [-v] [-V]

  --device SPEC  such as shm, roce,port=0,ip=192.0.2.1/24 or verbs,name=mlx5_0
  -s, -c         be the server, or a client
  -a ADDRESS     the server's IPv4 or IPv6 address
  -p PORT        the server's port (default 7174)
  -C COUNT       how many pings (default 0: until Ctrl-C)
  -S SIZE        bytes in each, up to 64k (default 64)
  -v             print each ping's data
  -V             check that what comes back is what was sent
  -P             serve any number of clients, until Ctrl-C

EAL starts only if it is given options. A device on an ethdev port needs it.
A server accepts -C, -S and -V, and does as its client says.
)";

struct Options {
    const char *device = nullptr;
    rdmadev_address server{.port = 7174}; ///< Its GID is zero if none was given.
    uint32_t count = 0;
    uint32_t size = 64;
    bool is_server = false;
    bool is_client = false;
    bool verbose = false;
    bool validate = false;
    bool persistent = false;
};

inline void require(bool condition, const char *complaint)
{
    if (!condition) {
        example_refuse("%s", complaint);
    }
}

inline Options parse_options(int argc, char **argv)
{
    Options options;
    const char *address = nullptr;
    uint32_t port = options.server.port;
    const std::array<example_option, 11> table{{
        {.name = "--device", .text = &options.device},
        {.name = "-s", .flag = &options.is_server},
        {.name = "-c", .flag = &options.is_client},
        {.name = "-a", .text = &address},
        {.name = "-p", .number = &port, .least = 1, .most = UINT16_MAX},
        {.name = "-C", .number = &options.count, .most = UINT32_MAX},
        {.name = "-S", .number = &options.size, .least = 1, .most = kLargestPing},
        {.name = "-v", .flag = &options.verbose},
        {.name = "-V", .flag = &options.validate},
        {.name = "-P", .flag = &options.persistent},
        {},
    }};
    example_parse(argc, argv, kUsage, table.data());

    require(options.is_server != options.is_client, "give either -s or -c");
    require(options.device != nullptr, "--device is missing");
    require(options.is_server || address != nullptr, "a client needs -a with the server's address");
    require(options.is_server || !options.persistent, "-P is for a server");
    options.server.port = static_cast<uint16_t>(port);
    if (address != nullptr &&
        rdmadev_address_parse(address, options.server.port, &options.server) < 0) {
        example_refuse("-a: %s", rdmadev_last_error());
    }
    return options;
}

} // namespace rping
