// SPDX-License-Identifier: BSD-3-Clause
#include "client.hpp"
#include "command_line.hpp"
#include "devices.hpp"
#include "eal.hpp"
#include "report.hpp"
#include "text.hpp"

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
/// A listener cannot know what its client will ask for.
constexpr unsigned kListenerMemoryMib = 1024;
constexpr int kIdleWaitMs = 1;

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
    app::Eal::Needs needs{.memory_mib = options.listen ? kListenerMemoryMib : eal_memory_mib(plan),
                          .service_core = options.service_engine};
    if (options.two_processes()) {
        // The two take neighbouring CPUs, and a pair with the next --port the ones after those.
        const unsigned cpus = options.service_engine ? 2 : 1;
        needs.cpu_place = (2U * options.port + (options.listen ? 1 : 0)) * cpus;
    }
    return app::Eal::standalone_options(needs);
}

/// Gathers one run's report, and prints it: a table as it goes, or JSON at the end.
class Reporter {
public:
    Reporter(const Options &options, const Output &output) : options_(options), output_(output) {}

    void add_setup(const Testbed &testbed, const Side &side)
    {
        Setup &setup = report_.setup.emplace(Setup{.terms = side.terms()});
        for (const Station &station : testbed.stations()) {
            setup.devices.push_back(station.spec());
            if (station.info().service_engine) {
                setup.engine = Engine::kService;
            } else if (!app::is_nic(station.info()) && setup.engine == Engine::kNic) {
                setup.engine = Engine::kInline;
            }
        }
        if (!options_.listen) {
            setup.left_out = omissions(options_, side.terms());
        }
        if (options_.two_processes()) {
            std::array<char, RDMADEV_GID_STRLEN> text{};
            setup.role = options_.listen ? Role::kServer : Role::kClient;
            setup.peer = rdmadev_gid_format(&side.peer().gid, text.data());
        }
        print_text(describe(setup));
    }

    void add_result(const Result &result)
    {
        if (!result.error.empty()) {
            report_.results.push_back(result);
            add_error(fmt::format("{} at size {} failed: {}", result.settings.test.name,
                                  app::format_size(result.settings.size), result.error));
        } else if (result.figures.tally.messages > 0) {
            report_.results.push_back(result);
            print_text(table_.row(result));
        }
    }

    void add_ending(const Ending &ending)
    {
        report_.interrupted = ending.error.empty();
        add_error(ending.error);
        report_.flushed_requests = ending.flushed_requests;
        if (!ending.buffers_returned) {
            add_loss("the QPs did not give back all that was posted to them");
        }
    }

    void add_capture(const rdmadev_capture_stats &stats)
    {
        print_text(describe(report_.capture.emplace(Captured{*options_.capture, stats})));
    }

    void add_missing_mbufs(unsigned count)
    {
        if (count > 0) {
            add_loss(fmt::format("{} mbufs did not come back to their pool", count));
        }
    }

    /// The first one stands.
    void add_error(const std::string &error)
    {
        report_.error = report_.error.empty() ? error : report_.error;
    }

    /// Prints what is left, starts afresh, and returns the exit status.
    int close()
    {
        const Report report = std::exchange(report_, {});
        table_ = {};
        if (options_.json) {
            output_.print(to_json(report));
        }
        if (report.error.empty()) {
            return report.interrupted ? kExitInterrupted : EXIT_SUCCESS;
        }
        fmt::print(stderr, "rdmadev-perf: {}\n", report.error);
        if (report.flushed_requests && report.buffers_returned && !report.results.empty()) {
            fmt::print(
                stderr,
                "rdmadev-perf: drained: {} requests were flushed, and all buffers came back\n",
                *report.flushed_requests);
        }
        return EXIT_FAILURE;
    }

private:
    void print_text(const std::string &text) const
    {
        if (!options_.json) {
            output_.print(text);
        }
    }

    void add_loss(const std::string &what)
    {
        report_.buffers_returned = false;
        report_.error += (report_.error.empty() ? "" : " Also, ") + what;
    }

    const Options &options_;
    const Output &output_;
    Report report_;
    Table table_;
};

void run_client(Testbed &testbed, const Options &options, const std::vector<Case> &first_plan,
                Reporter &reporter)
{
    Client client(testbed, options);
    ProgressLine line;
    bool measuring = false;
    try {
        client.connect(control_timeout(first_plan));
        const std::vector<Case> plan = make_plan(options, client.side().terms());
        for (const Station &station : testbed.stations()) {
            check_limits(plan, options, station.info());
        }
        reporter.add_setup(testbed, client.side());
        for (const Case &c : plan) {
            measuring = true;
            client.measure(c, [&](const Result &so_far) { line.show(so_far); });
            measuring = false;
            line.clear();
            reporter.add_result(client.result());
        }
        client.say_goodbye();
    } catch (const std::invalid_argument &) {
        client.give_up();
        throw;
    } catch (const std::exception &) {
        line.clear();
        const Ending ending = client.give_up();
        if (measuring) {
            reporter.add_result(client.result());
        }
        reporter.add_ending(ending);
    }
}

void serve_one_run(Testbed &testbed, const Options &options, Reporter &reporter)
{
    Server server(testbed, options,
                  {.on_client = [&](const Side &side) { reporter.add_setup(testbed, side); },
                   .on_result = [&](const Result &result) { reporter.add_result(result); }});
    const Station &station = testbed.station(Role::kServer);
    std::array<char, RDMADEV_ADDRESS_STRLEN> text{};
    fmt::print(stderr, "Listening on {}\n", rdmadev_address_format(&server.address(), text.data()));
    try {
        while (!server.has_client()) {
            if (server.step() == 0) {
                rdmadev_worker_wait(station.worker(0), kIdleWaitMs);
            }
        }
        for (Courtesy courtesy; !server.is_over();) {
            courtesy.after_turn(server.step());
        }
    } catch (const std::exception &) {
        reporter.add_ending(server.give_up());
    }
}

/// With both ends here, the client's device sees all that passes between them.
Capture start_capture(Testbed &testbed, const Options &options)
{
    if (!options.capture) {
        return {};
    }
    const Station &station = testbed.station(Role::kClient);
    if ((station.info().capabilities & RDMADEV_CAP_CAPTURE) == 0) {
        throw std::invalid_argument(
            "--capture needs the capability CAPTURE, which the device lacks");
    }
    return {station.device(), options.capture->c_str(), options.capture_limits};
}

int run(const Options &options)
{
    // A listener has no plan of its own, and the client's may yet change with what it finds.
    const std::vector<Case> plan = options.listen ? std::vector<Case>{} : make_plan(options);
    const Output output;
    catch_interrupts();
    Reporter reporter(options, output);
    try {
        const app::Eal eal("rdmadev-perf", eal_options(options, plan));
        Testbed testbed(options);
        Capture capture = start_capture(testbed, options);
        if (options.listen) {
            serve_one_run(testbed, options, reporter);
            while (options.forever && !interrupt_requested.load(std::memory_order_relaxed)) {
                reporter.close();
                serve_one_run(testbed, options, reporter);
            }
        } else {
            run_client(testbed, options, plan, reporter);
        }
        if (options.capture) {
            reporter.add_capture(capture.stop());
        }
        reporter.add_missing_mbufs(testbed.close());
    } catch (const std::invalid_argument &) {
        throw; // Wrong arguments leave standard output empty.
    } catch (const std::exception &error) {
        reporter.add_error(error.what());
    }
    return reporter.close();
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
