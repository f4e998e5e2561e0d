// SPDX-License-Identifier: BSD-3-Clause
#pragma once

// rping's command line.

#include <rdmadev.h>

#include <getopt.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace rping {

inline constexpr uint32_t kLargestPing = 64 * 1024;

inline constexpr const char *kUsage =
    R"(usage: rping [EAL options --] --device SPEC -s [-p PORT] [-v] [-P]
       rping [EAL options --] --device SPEC -c -a ADDRESS [-p PORT] [-C COUNT] [-S SIZE] [-v] [-V]

  --device SPEC  such as roce,port=0,ip=192.0.2.1/24 or verbs,name=mlx5_0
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
    std::vector<char *> eal; ///< Starts with the program's name.
    const char *device = nullptr;
    rdmadev_address server{.port = 7174}; ///< Its GID is zero if none was given.
    uint32_t count = 0;
    uint32_t size = 64;
    bool is_server = false;
    bool is_client = false;
    bool verbose = false;
    bool validate = false;
    bool persistent = false;
    bool help = false;
};

inline void require(bool condition, const std::string &complaint)
{
    if (!condition) {
        throw std::invalid_argument(complaint);
    }
}

/// A final k multiplies by 1024.
inline uint32_t parse_number(const std::string &name, std::string_view text, uint32_t least,
                             uint32_t most)
{
    const bool kilo = text.ends_with('k') || text.ends_with('K');
    const char *const end = text.end() - (kilo ? 1 : 0);
    uint32_t digits = 0;
    const auto [stop, error] = std::from_chars(text.begin(), end, digits);
    const uint64_t value = uint64_t{digits} * (kilo ? 1024 : 1);
    require(error == std::errc{} && stop == end && value >= least && value <= most,
            name + " is '" + std::string{text} + "', and must be a number from " +
                std::to_string(least) + " to " + std::to_string(most));
    return static_cast<uint32_t>(value);
}

/// Throws std::invalid_argument.
inline Options parse_options(std::span<char *> words)
{
    // getopt skips the first word, which is the program's name or else the "--" after EAL's part.
    const auto separator = std::ranges::find(words, std::string_view{"--"});
    const auto own = std::span{separator == words.end() ? words.begin() : separator, words.end()};
    Options options{.eal = {words.begin(), std::max(own.begin(), words.begin() + 1)}};

    const std::array<option, 3> names{
        {{"device", required_argument, nullptr, 'D'}, {"help", no_argument, nullptr, 'h'}, {}}};
    const auto next = [&] {
        // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread until EAL starts.
        return getopt_long(static_cast<int>(own.size()), own.data(), ":a:p:C:S:scvVPh",
                           names.data(), nullptr);
    };
    const char *address = nullptr;
    for (int letter = next(); letter != -1; letter = next()) {
        const std::string word = letter == '?' && optopt != 0
                                     ? std::string{'-', static_cast<char>(optopt)}
                                     : own[optind - 1];
        require(letter != ':', word + " needs a value");
        require(letter != '?', word + " is not an option of rping; EAL's go before '--'");
        if (letter == 'D') {
            options.device = optarg;
        } else if (letter == 'a') {
            address = optarg;
        } else if (letter == 'p') {
            options.server.port = static_cast<uint16_t>(parse_number("-p", optarg, 1, UINT16_MAX));
        } else if (letter == 'C') {
            options.count = parse_number("-C", optarg, 0, UINT32_MAX);
        } else if (letter == 'S') {
            options.size = parse_number("-S", optarg, 1, kLargestPing);
        }
        options.is_server |= letter == 's';
        options.is_client |= letter == 'c';
        options.verbose |= letter == 'v';
        options.validate |= letter == 'V';
        options.persistent |= letter == 'P';
        options.help |= letter == 'h';
    }
    if (options.help) {
        return options;
    }
    if (optind < std::ssize(own)) {
        throw std::invalid_argument(std::string{"unexpected argument '"} + own[optind] + "'");
    }
    require(options.is_server != options.is_client, "give either -s or -c");
    require(options.device != nullptr, "--device is missing");
    require(options.is_server || address != nullptr, "a client needs -a with the server's address");
    require(options.is_server || !options.persistent, "-P is for a server");
    if (address != nullptr &&
        rdmadev_address_parse(address, options.server.port, &options.server) < 0) {
        throw std::invalid_argument(std::string{"-a: "} + rdmadev_last_error());
    }
    return options;
}

} // namespace rping
