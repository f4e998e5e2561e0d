// SPDX-License-Identifier: BSD-3-Clause
// rdmadev-sim: runs one scenario in the simulator, or the table of the usual ones.
#include "eal.hpp"
#include "incast.hpp"
#include "text.hpp"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <stdexcept>

namespace rdmadev::test::sim {
namespace {

struct Command {
    Scenario scenario;
    Nanos interval{};
    Nanos dump_interval{};
};

/// Returns the number that the text starts with, and leaves the rest.
double take_number(std::string_view &text)
{
    double value = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc{} || !(value >= 0 && value <= 1e9)) {
        throw std::invalid_argument(fmt::format("'{}' is not a number from 0 to 1e9", text));
    }
    text.remove_prefix(stop - text.data());
    return value;
}

void parse(std::string_view text, Nanos &time)
{
    static const std::map<std::string_view, double> units{
        {"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    const double value = take_number(text);
    if (value != 0 && !units.contains(text)) {
        throw std::invalid_argument("a time ends in ns, us, ms or s");
    }
    time = Nanos(value == 0 ? 0 : std::llround(value * units.at(text)));
}

void parse(std::string_view text, uint64_t &number)
{
    number = app::parse_size(text);
}

void parse(std::string_view text, uint32_t &count)
{
    const uint64_t value = app::parse_size(text);
    if (value == 0 || value > INT32_MAX) {
        throw std::invalid_argument(fmt::format("'{}' is not from 1 to {}", text, INT32_MAX));
    }
    count = static_cast<uint32_t>(value);
}

void parse(std::string_view text, double &fraction)
{
    fraction = app::parse_fraction(text);
}

void parse(std::string_view text, std::string &keys)
{
    keys += fmt::format("{}{}", keys.empty() ? "" : ",", text);
}

constexpr std::array<std::string_view, 4> kOperations{"write", "read", "send", "uc_write"};

void parse(std::string_view text, Operation &operation)
{
    const auto *const found = std::ranges::find(kOperations, text);
    if (found == kOperations.end()) {
        throw std::invalid_argument(fmt::format("there is no operation '{}'", text));
    }
    operation = static_cast<Operation>(found - kOperations.begin());
}

struct Option {
    const char *name;
    const char *help;
    std::function<void(std::string_view)> set;
};

template <class T> auto into(T &field)
{
    return [&field](std::string_view text) { parse(text, field); };
}

std::vector<Option> options_of(Command &command)
{
    Scenario &scenario = command.scenario;
    SwitchOptions &fabric = scenario.fabric;
    return {
        {"senders", "hosts that send to the one receiver (1)", into(scenario.senders)},
        {"qps", "for each sender (1)", into(scenario.qps)},
        {"op", "write, read, send or uc_write (write)", into(scenario.operation)},
        {"size", "of a message (1M)", into(scenario.size)},
        {"depth", "messages in flight on a QP (8)", into(scenario.depth)},
        {"mtu", "the path MTU (4096)", into(scenario.mtu)},
        {"device", "further keys for the device strings", into(scenario.device)},
        {"rtt", "the round trip on the wires (20us)",
         [&scenario](std::string_view text) {
             parse(text, scenario.sender.delay);
             scenario.receiver.delay = scenario.sender.delay /= 4;
         }},
        {"rtt-spread", "how much longer that of the last sender is (0)", into(scenario.spread)},
        {"stagger", "from the start of one QP to that of the next (0)", into(scenario.stagger)},
        {"buffer", "of each port of the switch (1M)", into(fabric.buffer)},
        {"ecn", "on or off (on)",
         [&fabric](std::string_view text) {
             if (text != "on" && text != "off") {
                 throw std::invalid_argument("it is on or off");
             }
             fabric.ecn = text == "on";
         }},
        {"ecn-min", "the queue at which marks begin (64K)", into(fabric.mark_from)},
        {"ecn-max", "that from which all is marked (512K)", into(fabric.mark_all_from)},
        {"ecn-chance", "of a mark just below that (20%)", into(fabric.mark_chance)},
        {"warm-up", "before measuring (5ms)", into(scenario.warm_up)},
        {"duration", "of the measurement (20ms)", into(scenario.duration)},
        {"interval", "print a line this often, in the warm-up too", into(command.interval)},
        {"dump", "the same, each with a dump of the first connection", into(command.dump_interval)},
        {"seed", "(1)", into(scenario.seed)},
    };
}

std::vector<Option> options_of(Hardware &hardware)
{
    Faults &faults = hardware.faults;
    return {
        {"gbps", "the link's rate (100)",
         [&hardware](std::string_view text) {
             hardware.gbps = take_number(text);
             if (hardware.gbps < 0.001 || !text.empty()) {
                 throw std::invalid_argument("it is a plain number, of at least 0.001");
             }
         }},
        {"loss", "of the frames that it sends (0)", into(faults.drop)},
        {"duplicate", "the share of them that arrives twice (0)", into(faults.duplicate)},
        {"reorder", "the share that is delayed (0)", into(faults.delay)},
        {"reorder-by", "by up to this much (2us)", into(faults.longest_delay)},
        {"tx-ring", "frames (1024)", into(hardware.tx_ring)},
        {"rx-ring", "frames (1024)", into(hardware.rx_ring)},
        {"cost", "CPU time for each frame (0)", into(hardware.packet_cost)},
        {"poll", "the least time between two steps (1us)", into(hardware.poll_interval)},
        {"jitter", "the most that is added to that (200ns)", into(hardware.poll_jitter)},
        {"tick", "when idle, sleep for this long or until a timer (0)", into(hardware.tick)},
        {"slice", "lose the CPU after about this long (0: never)", into(hardware.time_slice)},
        {"pause", "for this long (0)", into(hardware.pause)},
    };
}

void print_help()
{
    const auto list = [](const std::vector<Option> &options) {
        for (const Option &option : options) {
            fmt::print("  --{:12} {}\n", option.name, option.help);
        }
    };
    Command command;
    fmt::print("Usage: rdmadev-sim [--OPTION VALUE]...\n"
               "Runs roce devices around a switch, in virtual time. With no options it prints a\n"
               "table of loss and incast.\n\n");
    list(options_of(command));
    fmt::print("\nFor all hosts, or as --sender-OPTION and --receiver-OPTION for some:\n");
    list(options_of(command.scenario.sender));
}

Command parse_command(std::span<char *> words)
{
    Command command;
    Scenario &scenario = command.scenario.with({.longest_delay = 2us});
    std::multimap<std::string, std::function<void(std::string_view)>> setters;
    const auto offer = [&](const char *prefix, const std::vector<Option> &options) {
        for (const Option &option : options) {
            setters.emplace(fmt::format("--{}{}", prefix, option.name), option.set);
        }
    };
    offer("", options_of(command));
    offer("", options_of(scenario.sender));
    offer("", options_of(scenario.receiver));
    offer("sender-", options_of(scenario.sender));
    offer("receiver-", options_of(scenario.receiver));
    for (; !words.empty(); words = words.subspan(2)) {
        try {
            auto [setter, end] = setters.equal_range(words[0]);
            if (setter == end || words.size() < 2) {
                throw std::invalid_argument(setter == end ? "no such option; try --help"
                                                          : "it needs a value");
            }
            for (; setter != end; ++setter) {
                setter->second(words[1]);
            }
        } catch (const std::invalid_argument &error) {
            throw std::invalid_argument(fmt::format("{}: {}", words[0], error.what()));
        }
    }
    if (scenario.duration == 0ns) {
        throw std::invalid_argument("--duration must be above 0");
    }
    return command;
}

void print_heading(std::string_view first)
{
    fmt::print("{:34} {:>7} {:>6} {:>7} {:>7} {:>8} {:>8} {:>7} {:>8} {:>8} {:>6}\n", first,
               "goodput", "Jain", "queue K", "most K", "drops", "overruns", "marks", "resends",
               "timeouts", "failed");
}

void print_row(std::string_view label, const Sample &sample)
{
    fmt::print("{:34} {:6.1f}% {:6.3f} {:7.0f} {:7} {:8} {:8} {:7} {:8} {:8} {:6}\n", label,
               100 * sample.goodput(), sample.fairness(), sample.mean_queue() / 1024,
               sample.port.largest_queue / 1024, sample.port.drops, sample.overruns,
               sample.port.marks, sample.counters.at("retransmitted_packets"),
               sample.counters.at("local_ack_timeout_err"), sample.failed);
    std::fflush(stdout);
}

void print_details(const Sample &sample)
{
    const auto [least, most] = std::ranges::minmax(sample.bytes);
    const auto nanos = static_cast<double>(sample.duration.count());
    fmt::print("\nQPs moved from {:.3f} to {:.3f} Gb/s\n", 8 * static_cast<double>(least) / nanos,
               8 * static_cast<double>(most) / nanos);
    for (const auto &[name, value] : sample.counters) {
        if (value != 0) {
            fmt::print("{:34} {}\n", name, value);
        }
    }
}

void run(const Command &command)
{
    const Scenario &scenario = command.scenario;
    const Nanos interval = std::max(command.interval, command.dump_interval);
    Incast incast(scenario);
    Nanos elapsed{};
    const auto run_for = [&](Nanos duration) {
        if (interval == 0ns) {
            return incast.run_for(duration);
        }
        Sample total;
        while (total.duration < duration) {
            const Sample sample = incast.run_for(std::min(interval, duration - total.duration));
            total += sample;
            elapsed += sample.duration;
            print_row(fmt::format("until {} us", elapsed / 1us), sample);
            if (command.dump_interval != 0ns) {
                incast.dump(stdout);
            }
        }
        return total;
    };
    print_heading(fmt::format("seed {}", scenario.seed));
    if (scenario.warm_up != 0ns) {
        print_row("warm-up", run_for(scenario.warm_up));
    }
    const Sample sample = run_for(scenario.duration);
    print_row("measured", sample);
    print_details(sample);
}

void print_table()
{
    fmt::print(
        "100 Gb/s, a round trip of 20 us, messages of 1 MiB, path MTU 4096, seed 1. Each port of\n"
        "the switch holds 1 MiB. ECN marks from 64 KiB, 20% at 512 KiB, and all above.\n\n");
    print_heading("One sender, loss both ways");
    for (const Operation operation : {Operation::kWrite, Operation::kRead}) {
        for (const char *recovery : {"selective", "go_back_n"}) {
            for (const int percent : {0, 1, 5}) {
                print_row(fmt::format("{}, {}, {}%", kOperations.at(static_cast<size_t>(operation)),
                                      recovery, percent),
                          measure(Scenario{.operation = operation,
                                           .device = fmt::format("recovery={}", recovery),
                                           .duration = 50ms}
                                      .with({.drop = percent / 100.0})));
            }
        }
    }
    fmt::print("\n");
    print_heading("Incast of writes");
    for (const uint32_t senders : {64, 1000}) {
        for (const bool ecn : {true, false}) {
            print_row(fmt::format("{} senders, {} ECN", senders, ecn ? "with" : "without"),
                      measure({.senders = senders,
                               .fabric = {.ecn = ecn},
                               .warm_up = 20ms,
                               .duration = senders == 64 ? 100ms : 600ms}));
        }
    }
}

} // namespace
} // namespace rdmadev::test::sim

int main(int argc, char **argv)
try {
    namespace sim = rdmadev::test::sim;
    using rdmadev::app::Eal;

    const std::span<char *> words(argv + 1, argv + argc);
    if (!words.empty() && words[0] == std::string_view("--help")) {
        sim::print_help();
        return 0;
    }
    const sim::Command command = sim::parse_command(words);
    const Eal eal(argv[0], Eal::standalone_options({.memory_mib = 64}));
    if (words.empty()) {
        sim::print_table();
    } else {
        sim::run(command);
    }
    return 0;
} catch (const std::exception &error) {
    fmt::print(stderr, "rdmadev-sim: {}\n", error.what());
    return 1;
}
