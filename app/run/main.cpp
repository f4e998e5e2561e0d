// SPDX-License-Identifier: BSD-3-Clause
// rdmadev-run: starts a program with the preload library, and that library's settings.

#include "settings.hpp"
#include "text.hpp"

#include <rdmadev.hpp>

#include <fmt/core.h>
#include <getopt.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

namespace {

namespace setting = rdmadev::preload::setting;

// As env has them, apart from any that the program may give.
constexpr int kOwnFailure = 125;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

constexpr const char *kUsage = R"(usage: rdmadev-run [OPTIONS] PROGRAM [ARGUMENTS]

Runs a program that uses libibverbs or librdmacm on an rdmadev device, which it sees as rdmadev0.

  --device SPEC     the device: shm, the default, or such as roce,port=0,ip=192.0.2.1/24
  --eal OPTIONS     for roce: EAL's options, such as "--vdev=net_tap0"
  --loss FRACTION   for roce: drop this share of packets each way, such as 0.01 or 1%
  --capture FILE    for roce: write all packets to a pcap file; %p is the process's id
  --stats           print the device's counters as each process exits
  --verbose         say why a call has failed
  --help
  --version
)";

// NOLINTBEGIN(concurrency-mt-unsafe): the program has one thread.

void set(const char *name, const std::string &value)
{
    setenv(name, value.c_str(), 1);
}

/// Beside the program as it is installed, or else as it is built.
std::string find_library()
{
    const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
    for (const auto &place : {folder / ".." / PRELOAD_DIR, folder / "../../lib/preload"}) {
        const std::string path = (place / PRELOAD_LIBRARY).lexically_normal();
        if (!std::filesystem::exists(path)) {
            continue;
        }
        if (path.find_first_of(": ") != std::string::npos) {
            throw std::runtime_error(
                fmt::format("LD_PRELOAD cannot name '{}', which has a space or a colon", path));
        }
        return path;
    }
    throw std::runtime_error(
        fmt::format("{} is not in {}", PRELOAD_LIBRARY,
                    (folder / ".." / PRELOAD_DIR).lexically_normal().string()));
}

/// Finds what is wrong before the program starts. A port can be opened only once, so roce is left
/// to the library.
void check_device()
{
    const char *given = getenv(setting::kDevice);
    const char *spec = given != nullptr ? given : setting::kDefaultDevice;
    if (setting::names_driver(spec, "roce")) {
        return;
    }
    if (setting::names_driver(spec, "verbs")) {
        throw std::invalid_argument(
            "a program reaches a verbs device by itself; choose shm or roce");
    }
    const rdmadev::Device trial{spec};
    for (const auto &[name, option] :
         {std::pair{setting::kEal, "--eal"}, std::pair{setting::kLoss, "--loss"},
          std::pair{setting::kCapture, "--capture"}}) {
        if (getenv(name) != nullptr) {
            throw std::invalid_argument(
                fmt::format("{} needs a roce device, and '{}' has no packets", option, spec));
        }
    }
}

/// False if there is nothing to run.
bool read_options(int argc, char **argv)
{
    constexpr option kOptions[]{{"device", required_argument, nullptr, 'd'},
                                {"eal", required_argument, nullptr, 'e'},
                                {"loss", required_argument, nullptr, 'l'},
                                {"capture", required_argument, nullptr, 'c'},
                                {"stats", no_argument, nullptr, 's'},
                                {"verbose", no_argument, nullptr, 'v'},
                                {"help", no_argument, nullptr, 'h'},
                                {"version", no_argument, nullptr, 'V'},
                                {}};
    for (int word = 1;; word = optind) {
        rdmadev::app::lower_option_name(argv[word]);
        const int letter = getopt_long(argc, argv, "+:h", kOptions, nullptr);
        if (letter == -1) {
            break;
        }
        switch (letter) {
        case 'd':
            set(setting::kDevice, optarg);
            break;
        case 'e':
            set(setting::kEal, optarg);
            break;
        case 'l':
            rdmadev::app::parse_fraction(optarg);
            set(setting::kLoss, optarg);
            break;
        case 'c':
            set(setting::kCapture, std::filesystem::absolute(optarg));
            break;
        case 's':
            set(setting::kStats, "1");
            break;
        case 'v':
            set(setting::kVerbose, "1");
            break;
        case 'h':
            fmt::print("{}", kUsage);
            return false;
        case 'V':
            fmt::print("rdmadev-run {}\n", rdmadev_version());
            return false;
        case ':':
            throw std::invalid_argument(fmt::format("{} needs a value", argv[word]));
        default:
            throw std::invalid_argument(
                fmt::format("'{}' is not an option; see --help", argv[word]));
        }
    }
    if (optind == argc) {
        throw std::invalid_argument("name a program to run; see --help");
    }
    return true;
}

} // namespace

int main(int argc, char **argv)
try {
    if (!read_options(argc, argv)) {
        return 0;
    }
    check_device();
    // What is there already stays first, as a sanitizer's library must.
    const char *others = getenv("LD_PRELOAD");
    set("LD_PRELOAD", (others != nullptr ? fmt::format("{}:", others) : "") + find_library());
    execvp(argv[optind], argv + optind);
    const int error = errno;
    std::fprintf(stderr, "rdmadev-run: cannot run '%s': %s\n", argv[optind], strerror(error));
    return error == ENOENT ? kNotFound : kCannotRun;
} catch (const std::exception &error) {
    std::fprintf(stderr, "rdmadev-run: %s\n", error.what());
    return kOwnFailure;
}

// NOLINTEND(concurrency-mt-unsafe)
