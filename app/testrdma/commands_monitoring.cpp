// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

#include <rte_log.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace testrdma {
namespace {

using rdmadev::check;

constexpr std::string_view kLibraryLog = "lib.rdmadev";

void start_capture(Session & /*session*/, const Arguments &arguments)
{
    const rdmadev_capture_attr attr{.snap_length = arguments.number("snap"),
                                    .max_file_size = arguments.number<uint64_t>("limit")};
    check(rdmadev_capture_start(arguments.object<Device>("DEVICE").handle,
                                arguments.get<std::string>("FILE").c_str(), &attr));
}

void stop_capture(Session & /*session*/, const Arguments &arguments)
{
    const auto &device = arguments.object<Device>("DEVICE");
    rdmadev_capture_stats stats{};
    check(rdmadev_capture_stop(device.handle, &stats));
    fmt::print(
        "{}: captured {} packets in {} bytes{}\n", device.name, stats.packets, stats.file_size,
        stats.missed != 0 ? fmt::format(", and missed {} after the limit", stats.missed) : "");
}

/// DPDK tells their names only in a dump, as "id 7: lib.ring, level is info".
Words log_types()
{
    char *text = nullptr;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    if (stream == nullptr) {
        throw std::bad_alloc{};
    }
    rte_log_dump(stream);
    std::fclose(stream);
    const std::unique_ptr<char, decltype(&std::free)> owned{text, std::free};
    Words names;
    std::istringstream words{text};
    for (std::string word; words >> word;) {
        if (word.ends_with(',')) {
            names.push_back(word.substr(0, word.size() - 1));
        }
    }
    return names;
}

/// Words: the full names of the types that the word stands for.
Type log_type()
{
    const auto ours = [](const Objects & /*objects*/) {
        Words names = log_types();
        std::erase_if(names, [](const auto &name) { return !name.starts_with(kLibraryLog); });
        return names;
    };
    const auto parse = [ours](const Objects &objects, const std::string &word) {
        if (fold(word) == "all") {
            return ours(objects);
        }
        for (const std::string &name : log_types()) {
            if (fold(name) == fold(word) || name == fmt::format("{}.{}", kLibraryLog, fold(word))) {
                return Words{name};
            }
        }
        fail("there is no log type {}; the library's are {}", quote(word),
             join(ours(objects), ", "));
    };
    return {
        "TYPE", parse, ours,
        "any of DPDK's log types, the end of one of the library's such as cm, or all for those"};
}

void set_log(Session & /*session*/, const Arguments &arguments)
{
    for (const std::string &name : arguments.get<Words>("TYPE")) {
        rte_log_set_level(rte_log_register(name.c_str()), arguments.number("LEVEL"));
    }
}

} // namespace

CommandGroup monitoring_commands()
{
    const Parameter device = required(types::object(Kind::kDevice), "whose packets");
    const Type level = types::choice("LEVEL", {{"error", RTE_LOG_ERR},
                                               {"warning", RTE_LOG_WARNING},
                                               {"notice", RTE_LOG_NOTICE},
                                               {"info", RTE_LOG_INFO},
                                               {"debug", RTE_LOG_DEBUG}});
    return {"Monitoring",
            {
                {"capture start",
                 "Write a device's packets to a file for Wireshark",
                 {device, required(types::text("FILE"), "it is created or replaced"),
                  option("snap", types::number(), "keep only this much of each frame"),
                  option("limit", types::number(0, UINT64_MAX), "the file's largest size")},
                 start_capture},
                {"capture stop",
                 "End that, and fail if the file could not be written",
                 {device},
                 stop_capture},
                {"set log",
                 "Choose how much is logged",
                 {required(log_type(), "of what"), required(level, "the least that is shown")},
                 set_log},
            }};
}

} // namespace testrdma
