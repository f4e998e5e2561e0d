// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"
#include "input.hpp"
#include "options.hpp"

#include "devices.hpp"
#include "eal.hpp"

#include <rte_ethdev.h>
#include <stdio_ext.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

namespace testrdma {
namespace {

using rdmadev::app::Eal;

constexpr int kExitUsage = 2;
constexpr int kExitSignalBase = 128;

Words device_specs(const Network &network, const Options &options)
{
    Words specs = options.devices;
    if (specs.empty() && !options.empty) {
        for (const auto &port : network.ports()) {
            specs.push_back(fmt::format("roce,port={},ip=192.0.2.{}{}", port.id(), specs.size() + 1,
                                        network.in_process() ? ",mtu=4096" : ""));
        }
    }
    // A NIC or shm gets a device for each end, so that every name is as with the ring ports.
    if (specs.size() == 1 && network.ports().empty()) {
        specs.push_back(specs.front());
    }
    for (auto &spec : specs) {
        spec += options.service ? ",engine=service" : "";
    }
    return specs;
}

/// Gives each device one of everything that a first request needs. Returns the banner's advice.
std::string populate(Session &session, const Options &options)
{
    const Words specs = device_specs(session.network, options);
    std::string banner;
    for (size_t n = 0; n < specs.size(); ++n) {
        const auto &device = session.objects.create<Device>(fmt::format("dev{}", n), specs[n]);
        // Each queue needs a reader.
        Words workers{fmt::format("worker{}", n)};
        while (workers.size() < (device.has_port()
                                     ? session.network.queues(device.handle.info().port_id)
                                     : options.queues)) {
            workers.push_back(fmt::format("worker{}-{}", n, workers.size()));
        }
        for (const auto &worker : workers) {
            execute(session,
                    fmt::format("create worker {} dev{}{}", worker, n, options.fed ? " fed" : ""));
        }
        for (const char *line :
             {"create pd pd{0} dev{0}", "create cq cq{0} worker{0}", "create mr mr{0} pd{0}{1}",
              "create pool pool{0} pd{0}{1}", "create qp qp{0} worker{0} pd{0} cq{0}"}) {
            execute(session, fmt::format(fmt::runtime(line), n, options.mapped ? " mapped" : ""));
        }
        banner += fmt::format("dev{0} ({1}) has {2} pd{0} cq{0} mr{0} pool{0} qp{0}\n", n, specs[n],
                              join(workers, " "));
    }
    if (specs.empty()) {
        return "There are no objects. Start with 'show ports' and 'help create device'.\n";
    }
    const bool in_process = session.network.in_process();
    if (specs.size() != 2 || !(in_process || session.network.ports().empty())) {
        return banner + "No QP is connected. Start with 'help listen' or 'help connect address'.\n";
    }
    try {
        execute(session, "connect qp0 qp1");
    } catch (const std::runtime_error &error) {
        execute(session, "modify qp0 reset");
        execute(session, "modify qp1 reset");
        return banner + fmt::format("qp0 and qp1 are not connected: {}\n", error.what());
    }
    return banner + "qp0 and qp1 are connected" +
           (in_process ? ", over a pair of ports inside this process" : "") + R"(. Try:

    fill mr0 text hello
    post write qp0 mr0:5 mr1
    poll cq0
    dump mr1
    start traffic qp0
    show stats

)";
}

/// Runs one stage of the program, reports how it failed, and returns an exit status.
int attempt(const std::function<void()> &stage)
{
    const auto complain = [](const char *prefix, const char *message) {
        std::fflush(stdout);
        fmt::print(stderr, "{}{}\n", prefix, message);
        return EXIT_FAILURE;
    };
    try {
        stage();
        return EXIT_SUCCESS;
    } catch (const Interrupted &interrupted) {
        return kExitSignalBase + interrupted.signal;
    } catch (const ScriptError &error) {
        return complain("", error.what());
    } catch (const std::invalid_argument &error) {
        complain("testrdma: ", error.what());
        complain("", "Try 'testrdma --help'.");
        return kExitUsage;
    } catch (const std::exception &error) {
        return complain("testrdma: ", error.what());
    }
}

/// Keeps standard output in its buffer while this lives, so that it can still be dropped.
class HeldOutput {
public:
    HeldOutput()
    {
        static std::array<char, size_t{64} * 1024> buffer;
        std::setvbuf(stdout, buffer.data(), _IOFBF, buffer.size());
    }
    HeldOutput(const HeldOutput &) = delete;
    HeldOutput &operator=(const HeldOutput &) = delete;
    ~HeldOutput()
    {
        std::fflush(stdout);
        std::setvbuf(stdout, nullptr, isatty(STDOUT_FILENO) != 0 ? _IOLBF : _IOFBF, 0);
    }
};

Eal start_eal(const char *program, const Options &options)
{
    if (options.eal.empty()) {
        constexpr unsigned kMibPerQueue = 24;
        Eal::Needs needs{.service_core = options.service};
        needs.memory_mib += kMibPerQueue * (options.queues - 1U);
        return {program, Eal::standalone_options(needs)};
    }
    const HeldOutput held;
    try {
        return {program, options.eal};
    } catch (const std::runtime_error &error) {
        __fpurge(stdout); // EAL's hundred lines of usage would bury the cause.
        throw std::invalid_argument(fmt::format("{}\nThese were taken as EAL's options: {}",
                                                error.what(), join(options.eal, " ")));
    }
}

/// Nothing if EAL has no port, and no device needs one.
std::optional<rdmadev::app::PortOptions> port_options(const Options &options)
{
    if (rte_eth_dev_count_avail() == 0 && !options.devices.empty() &&
        std::ranges::all_of(options.devices, rdmadev::app::opens_without_port)) {
        return std::nullopt;
    }
    return {{.queues = options.queues, .rx_interrupts = options.interrupts}};
}

int run(const char *program, const Options &options)
{
    const Eal eal = start_eal(program, options);
    Session session{port_options(options)};
    const int status = attempt([&] {
        const std::string banner = populate(session, options);
        if (options.script || isatty(STDIN_FILENO) == 0) {
            run_script(session, options.script.value_or("-"), options.echo);
            return;
        }
        fmt::print(
            "testrdma {}\n{}'help' lists the commands, Tab completes, ? hints, Ctrl-D leaves.\n",
            rdmadev_version(), banner);
        run_prompt(session);
    });
    const int teardown = attempt([&] {
        session.clear();
        session.network.close();
    });
    return status != EXIT_SUCCESS ? status : teardown;
}

} // namespace
} // namespace testrdma

int main(int argc, char **argv)
{
    int status = EXIT_SUCCESS;
    const int startup = testrdma::attempt([&] {
        if (const auto options = testrdma::parse_options({argv, argv + argc})) {
            status = testrdma::run(argv[0], *options);
        }
    });
    return startup != EXIT_SUCCESS ? startup : status;
}
