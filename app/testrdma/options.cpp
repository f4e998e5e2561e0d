// SPDX-License-Identifier: BSD-3-Clause
#include "options.hpp"

#include "text.hpp"

#include <rdmadev.h>

#include <getopt.h>

#include <algorithm>
#include <array>
#include <charconv>

namespace testrdma {
namespace {

constexpr const char *kUsage = R"(usage: testrdma [OPTIONS]
       testrdma EAL-OPTIONS [-- OPTIONS]

A console for rdmadev. With no EAL options it needs no root, hugepages or NIC,
and starts with two connected devices inside the process. Type 'help' there.

  --script FILE   run FILE ('-' is standard input) and stop at the first failure
  --echo          print each line of a script before running it
  --device SPEC   open this device, such as roce,port=0,ip=192.0.2.1/24, in place
                  of one on each port; may be repeated. One without a port, such
                  as shm or verbs,name=mlx5_0, is opened twice, with its QPs
                  connected
  --mapped        give the first regions and pools memory that a peer on shm maps
  --queues N      give each port N queues each way, and a worker for each
  --fed           read the queues in the console, and feed the workers
  --interrupts    turn on the ports' RX interrupts, for 'wait worker'
  --service       run the engines on a service core
  --empty         start with no objects
  -i, --interactive
                  accepted as in testpmd; on a terminal the prompt is the default
  --help, --version
)";

constexpr std::array<::option, 12> kOptions{{
    {"script", required_argument, nullptr, 's'},
    {"device", required_argument, nullptr, 'd'},
    {"queues", required_argument, nullptr, 'q'},
    {"fed", no_argument, nullptr, 'f'},
    {"interrupts", no_argument, nullptr, 'r'},
    {"echo", no_argument, nullptr, 'e'},
    {"service", no_argument, nullptr, 'c'},
    {"mapped", no_argument, nullptr, 'm'},
    {"empty", no_argument, nullptr, 'n'},
    {"help", no_argument, nullptr, 'h'},
    {"version", no_argument, nullptr, 'v'},
    {},
}};

bool is_own_option(std::string_view argument)
{
    return argument == "-h" || std::ranges::any_of(kOptions, [&](const ::option &own) {
               return own.name != nullptr &&
                      argument.substr(0, argument.find('=')) == std::string{"--"} + own.name;
           });
}

/// As with testpmd, all that comes before "--" is EAL's. Without "--" the first argument decides.
std::span<char *> eal_part(std::span<char *> arguments)
{
    const auto separator = std::ranges::find(arguments, std::string_view{"--"});
    if (separator != arguments.end()) {
        return {arguments.begin(), separator};
    }
    if (arguments.empty() || arguments[0][0] != '-' || is_own_option(arguments[0])) {
        return {};
    }
    if (const auto own = std::ranges::find_if(arguments, is_own_option); own != arguments.end()) {
        throw std::invalid_argument(fmt::format("{} is not an option of testrdma. If it is EAL's, "
                                                "put '--' before {}",
                                                quote(arguments[0]), quote(*own)));
    }
    return arguments;
}

/// Puts options' names in lower case, and leaves out -i. testpmd needs that for its prompt, but
/// here it changes nothing, on either side of "--".
std::vector<char *> tidied(std::span<char *> arguments)
{
    std::vector<char *> kept;
    std::string_view previous;
    for (char *const argument : arguments) {
        const bool is_value = previous == "--script" || previous == "--device";
        rdmadev::app::lower_option_name(is_value ? nullptr : argument);
        previous = argument;
        if (is_value || (previous != "-i" && previous != "--interactive")) {
            kept.push_back(argument);
        }
    }
    return kept;
}

uint16_t parse_queues(std::string_view word)
{
    constexpr uint16_t kMost = 16; // All that a ring port can have.
    uint16_t count = 0;
    if (std::from_chars(word.begin(), word.end(), count).ptr != word.end() || count == 0 ||
        count > kMost) {
        throw std::invalid_argument(
            fmt::format("--queues is {}, and must be from 1 to {}", quote(word), kMost));
    }
    return count;
}

} // namespace

std::optional<Options> parse_options(std::span<char *> arguments)
{
    std::vector<char *> kept = tidied(arguments);
    arguments = kept;
    const auto eal = eal_part(arguments.subspan(1));
    Options options{.eal = {eal.begin(), eal.end()}};
    // getopt skips the first argument, which is now the program's name or the separator.
    arguments = arguments.subspan(eal.size());
    if (arguments.size() > 1 && arguments[1] == std::string_view{"--"}) {
        arguments = arguments.subspan(1);
    }
    const auto next = [&] {
        // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread until EAL starts.
        return getopt_long(static_cast<int>(arguments.size()), arguments.data(), ":h",
                           kOptions.data(), nullptr);
    };
    for (int letter = next(); letter != -1; letter = next()) {
        switch (letter) {
        case 's':
            options.script = optarg;
            break;
        case 'd':
            options.devices.emplace_back(optarg);
            break;
        case 'q':
            options.queues = parse_queues(optarg);
            break;
        case 'f':
            options.fed = true;
            break;
        case 'r':
            options.interrupts = true;
            break;
        case 'e':
            options.echo = true;
            break;
        case 'c':
            options.service = true;
            break;
        case 'm':
            options.mapped = true;
            break;
        case 'n':
            options.empty = true;
            break;
        case 'h':
            fmt::print("{}", kUsage);
            return std::nullopt;
        case 'v':
            fmt::print("testrdma {}\n", rdmadev_version());
            return std::nullopt;
        default:
            throw std::invalid_argument(
                fmt::format("{} {}", quote(arguments[optind - 1]),
                            letter == ':' ? "needs a value" : "is not an option of testrdma"));
        }
    }
    if (optind < std::ssize(arguments)) {
        throw std::invalid_argument(fmt::format(
            "unexpected argument {}: a script goes after --script", quote(arguments[optind])));
    }
    if (options.empty && !options.devices.empty()) {
        throw std::invalid_argument("--empty and --device contradict each other");
    }
    if (options.fed && options.service) {
        throw std::invalid_argument("--fed needs inline engines, so it does not go with --service");
    }
    return options;
}

} // namespace testrdma
