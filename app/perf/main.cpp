// SPDX-License-Identifier: BSD-3-Clause
#include "command_line.hpp"
#include "eal.hpp"
#include "report.hpp"
#include "text.hpp"
#include "workload.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

namespace rdmadev::perf {
namespace {

constexpr int kExitUsage = 2;
constexpr int kExitInterrupted = 128 + SIGINT;

/// Takes standard output for the results. Whatever EAL and drivers print goes to standard error.
class Output {
public:
    Output() : fd_(dup(STDOUT_FILENO)) { dup2(STDERR_FILENO, STDOUT_FILENO); }
    Output(const Output &) = delete;
    Output &operator=(const Output &) = delete;
    ~Output() { close(fd_); }

    void print(const std::string &text) const
    {
        if (dprintf(fd_, "%s", text.c_str()) < 0) {
            throw std::system_error(errno, std::generic_category(), "cannot write the results");
        }
    }

private:
    int fd_;
};

/// The first signal ends the run with the results so far. The same one again ends the process.
void catch_interrupts()
{
    struct sigaction action{};
    action.sa_handler = [](int) { interrupt_requested.store(true, std::memory_order_relaxed); };
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

std::vector<std::string> eal_options(const Options &options, const std::vector<Case> &plan)
{
    if (!options.eal.empty()) {
        return options.eal;
    }
    return app::Eal::standalone_options(
        {.memory_mib = eal_memory_mib(plan), .service_core = options.service_engine});
}

Setup setup_of(const Testbed &testbed)
{
    Setup setup{.crosses_port = testbed.crosses_port(), .mtu = testbed.mtu()};
    for (const Station &station : testbed.stations()) {
        setup.devices.push_back(station.spec);
        setup.service_engine = setup.service_engine || station.device.info().service_engine;
    }
    return setup;
}

/// Adds to @p report as it goes, and throws at the first failure.
void run_plan(const Options &options, std::vector<Case> plan, const Output &output, Report &report)
{
    const app::Eal eal("rdmadev-perf", eal_options(options, plan));
    const Testbed testbed(options);
    for (const Station &station : testbed.stations()) {
        check_limits(plan, options, station.device.info());
    }
    const Setup &setup = report.setup.emplace(setup_of(testbed));
    // The tour does without bare where there is no port for it.
    if (!setup.crosses_port && std::erase_if(plan, std::mem_fn(&Case::is_bare)) > 0 &&
        !options.tests.empty()) {
        throw std::runtime_error("bare needs a path through a port, and these packets stay inside "
                                 "the device: give two devices, or loopback=port on a port that "
                                 "loops back");
    }
    if (!options.json) {
        output.print(describe(setup));
    }

    Table table;
    ProgressLine line;
    for (const Case &c : plan) {
        const Result result = measure(testbed, c, [&](const Result &so_far) { line.show(so_far); });
        line.clear();
        if (!result.error.empty()) {
            report.results.push_back(result);
            throw std::runtime_error(fmt::format("{} at size {} failed: {}", c.test.name,
                                                 app::format_size(c.size), result.error));
        }
        if (result.tally.messages > 0) {
            report.results.push_back(result);
            if (!options.json) {
                output.print(table.row(result));
            }
        }
        if (interrupt_requested.load(std::memory_order_relaxed)) {
            report.interrupted = true;
            return;
        }
    }
}

int run(const Options &options)
{
    const std::vector<Case> plan = make_plan(options);
    const Output output;
    catch_interrupts();
    Report report;
    try {
        run_plan(options, plan, output, report);
    } catch (const std::invalid_argument &) {
        throw; // Wrong arguments leave standard output empty.
    } catch (const std::exception &error) {
        report.error = error.what();
    }
    if (options.json) {
        output.print(to_json(report));
    }
    if (!report.error.empty()) {
        throw std::runtime_error(report.error);
    }
    return report.interrupted ? kExitInterrupted : EXIT_SUCCESS;
}

} // namespace
} // namespace rdmadev::perf

int main(int argc, char **argv)
{
    namespace perf = rdmadev::perf;
    try {
        const auto options = perf::parse_command_line({argv + 1, argv + argc});
        return options ? perf::run(*options) : EXIT_SUCCESS;
    } catch (const std::invalid_argument &error) {
        std::fprintf(stderr, "rdmadev-perf: %s\n%s\n", error.what(),
                     "Usage: rdmadev-perf [EAL options --] [TEST...] [options]. See --help.");
        return perf::kExitUsage;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "rdmadev-perf: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
