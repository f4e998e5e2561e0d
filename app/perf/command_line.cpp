// SPDX-License-Identifier: BSD-3-Clause
#include "command_line.hpp"

#include "text.hpp"

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>
#include <rte_config.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <functional>
#include <initializer_list>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

constexpr int kHelpColumn = 34;
constexpr uint64_t kCapturedMessages = 10;

constexpr const char *kDescription =
    "Measures rdmadev's message rate, bandwidth and latency.\n\n"
    "  rdmadev-perf [EAL options --] [TEST...] [options]\n\n"
    "With no TEST it takes a short tour of them all. With no EAL options and no --device it needs\n"
    "no root, hugepages or NIC: both ends run on one lcore, over roce on a pair of ring ports.\n"
    "With --listen in one process and --connect in another, they run over memif instead.\n";

constexpr const char *kEalHint =
    "\nEAL options go first and end with --, as in: rdmadev-perf -l 0 --no-huge -- write_bw";

constexpr const char *kExamples =
    "Examples:\n"
    "  rdmadev-perf write_bw,bare --size 8,1m --json\n"
    "  rdmadev-perf read_bw --size 8..1m --qps 4 --loss 1% --verify\n"
    "  rdmadev-perf channel_bw,channel_lat --size 32 --echo --histogram\n"
    "  rdmadev-perf --listen & rdmadev-perf write_bw,send_lat --connect 192.0.2.1\n"
    "  rdmadev-perf -d shm --listen & rdmadev-perf -d shm --connect 127.0.0.1 --memory heap\n"
    "  rdmadev-perf --device verbs,name=mlx5_0 --verify\n"
    "  rdmadev-perf -l 0 --no-pci --no-huge -m 256 --vdev=net_ring0 -- send_lat \\\n"
    "      --device roce,port=net_ring0,ip=192.0.2.1,mtu=4096,loopback=port";

template <class T> T parse_count(const std::string &text, uint64_t least, uint64_t most)
{
    const uint64_t value = app::parse_size(text);
    if (value < least || value > most) {
        throw std::invalid_argument(fmt::format("'{}' is not from {} to {}", text, least, most));
    }
    return static_cast<T>(value);
}

uint32_t parse_mtu(const std::string &text)
{
    const uint64_t mtu = app::parse_size(text);
    if (mtu < kMinMtu || mtu > kMaxMtu || !std::has_single_bit(mtu)) {
        throw std::invalid_argument(fmt::format("'{}' is not 256, 512, 1024, 2048 or 4096", text));
    }
    return static_cast<uint32_t>(mtu);
}

double parse_seconds(const std::string &text)
{
    const double seconds = app::read_time(text).value_or(std::chrono::seconds{}).count();
    if (seconds <= 0 || seconds > kMaxSeconds) {
        throw std::invalid_argument(
            fmt::format("'{}' is not a time above 0 and up to {}, such as 0.5", text, kMaxSeconds));
    }
    return seconds;
}

/// Which of @p names it is.
size_t parse_choice(const std::string &text, const std::vector<std::string_view> &names)
{
    const auto found = std::ranges::find(names, app::fold(text), app::fold);
    if (found == names.end()) {
        throw std::invalid_argument(
            fmt::format("'{}' is not one of: {}", text, fmt::join(names, ", ")));
    }
    return static_cast<size_t>(found - names.begin());
}

/// CLI11 splits the line and writes the help. Values go through the parsers that testrdma uses.
class Parser {
public:
    explicit Parser(Options &options) : options_(options)
    {
        app_.footer(kExamples);
        app_.get_formatter()->column_width(kHelpColumn);
        app_.set_version_flag("-V,--version", fmt::format("rdmadev-perf {}", rdmadev_version()));
        describe_run();
        describe_requests();
        describe_buffers();
        describe_channels();
        describe_path();
        describe_peer();
        describe_capture();
    }

    /// False if it has answered --help or --version.
    bool parse(std::vector<std::string> arguments)
    {
        const std::string hint = options_.eal.empty() ? kEalHint : "";
        for (std::string &argument : arguments) {
            if (!recognise(argument)) {
                throw std::invalid_argument(fmt::format("'{}' is not an option{}", argument, hint));
            }
        }
        // EAL's command lines often start with one of these letters, which are ours too.
        const bool like_eal = !arguments.empty() && (arguments[0] == "-l" || arguments[0] == "-m" ||
                                                     arguments[0] == "-a");
        std::ranges::reverse(arguments);
        try {
            app_.parse(arguments);
        } catch (const CLI::Success &request) {
            app_.exit(request);
            return false;
        } catch (const CLI::ParseError &error) {
            throw std::invalid_argument(error.what() + (like_eal ? hint : ""));
        }
        settle_peer();
        settle_capture();
        return true;
    }

private:
    using Text = const std::string &;

    /// Puts a long option's name in lower case, and notes how it was typed. False for an unknown
    /// option, which CLI11 would report only after it had taken the value for a test.
    bool recognise(std::string &argument)
    {
        const bool is_long = argument.starts_with("--");
        if (!is_long &&
            !(argument.starts_with('-') && std::isalpha(static_cast<unsigned char>(argument[1])))) {
            return true;
        }
        const std::string typed = argument.substr(0, is_long ? argument.find('=') : 2);
        const std::string name = is_long ? app::lower(typed) : typed;
        const CLI::Option *option = app_.get_option_no_throw(name);
        if (option == nullptr) {
            return false;
        }
        options_.spellings[option->get_name()] = typed;
        argument.replace(0, name.size(), name);
        return true;
    }

    /// Calls @p take for each time that the option is given.
    CLI::Option *add(const char *names, const char *type, Text help,
                     const std::function<void(Text)> &take)
    {
        CLI::Option *option = app_.add_option(names)->description(help)->type_name(type);
        option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
        return option->each([take](const std::string &text) {
            try {
                take(std::string{app::trim(text)});
            } catch (const std::invalid_argument &error) {
                throw CLI::ValidationError(error.what());
            }
        });
    }

    void add_sizes(Text text)
    {
        std::ranges::copy(parse_sizes(text), std::back_inserter(options_.sizes));
    }

    void describe_run()
    {
        add("TEST", "",
            "write_bw, read_bw, send_bw, atomic_bw, channel_bw, the same with _lat, or bare",
            [this](Text text) {
                std::ranges::copy(parse_tests(text), std::back_inserter(options_.tests));
            })
            ->expected(0, -1)
            ->allow_extra_args();
        add("-s,--size", "BYTES", "Such as 8, or 8,64,4k, or the sweep 8..1m (64k; latency 8)",
            [this](Text text) { add_sizes(text); });
        app_.add_flag_callback("-a,--all", [this] { add_sizes("2..8m"); }, "Sweep 2..8m");
        add("-D,--seconds,--duration", "S", "Time for each result (1; 0.15 if more than four)",
            [this](Text text) { options_.seconds = parse_seconds(text); });
        add("-n,--iters", "N", "End after this many messages for each QP", [this](Text text) {
            options_.iterations = parse_count<uint64_t>(text, 1, kUnlimited);
        });
        app_.add_flag("--verify", options_.verify, "Check every byte and every atomic's result");
        app_.add_flag_callback(
            "--no-bare", [this] { options_.beside_bare = false; },
            "Do not measure bare in turn with each test");
        app_.add_flag("-H,--histogram,--report-histogram", options_.histogram,
                      "Give each latency test a histogram");
        app_.add_flag("--json", options_.json, "Print one JSON object in place of the table");
    }

    void describe_requests()
    {
        add("-q,--qps,--qp", "N", "Queue pairs or channels (one for each lcore)",
            [this](Text text) { options_.qps = parse_count<uint32_t>(text, 1, kMaxQps); });
        add("--busy-qps", "N", "Connect --qps, but drive only this many (all)",
            [this](Text text) { options_.busy_qps = parse_count<uint32_t>(text, 1, kMaxQps); });
        add("-c,--connection", "TYPE", "RC (the default), UC or UD", [this](Text text) {
            constexpr std::array kTypes{RDMADEV_QPT_RC, RDMADEV_QPT_UC, RDMADEV_QPT_UD};
            options_.transport = kTypes.at(parse_choice(text, {"rc", "uc", "ud"}));
        });
        add("--acks", "WHEN",
            "eager, or lazy: RC holds them back, at both ends. Default: lazy for a ping-pong",
            [this](Text text) { options_.lazy_acks = parse_choice(text, {"eager", "lazy"}) == 1; });
        add("--recovery", "KIND",
            "selective, or go-back-n as in standard RoCE (selective if possible)",
            [this](Text text) {
                options_.selective_recovery = parse_choice(text, {"selective", "go-back-n"}) == 0;
            });
        app_.add_flag("-b,--bidirectional", options_.bidirectional, "Send both ways at once");
        app_.add_flag("--srq,--use-srq", options_.srq,
                      "Receive through a shared queue on each lcore");
        add("-t,--depth,--tx-depth", "N", "Requests in flight on each QP (128; fewer above 32k)",
            [this](Text text) { options_.depth = parse_count<uint32_t>(text, 1, kMaxDepth); });
        add("-l,--burst,--post_list", "N", "Requests in each post (32, or half the depth if less)",
            [this](Text text) { options_.burst = parse_count<uint32_t>(text, 1, kMaxDepth); });
        add("-Q,--signal-every,--cq-mod", "N", "Requests for each completion (the burst)",
            [this](Text text) {
                options_.signal_every = parse_count<uint32_t>(text, 1, kMaxDepth);
            });
        add("-I,--inline,--inline_size", "BYTES",
            fmt::format("Post messages up to this size inline ({})", kDefaultInline),
            [this](Text text) {
                options_.inline_limit = parse_count<uint32_t>(text, 0, kMaxInline);
            });
        add("-A,--atomic,--atomic_type", "KIND", "fetch_and_add (the default) or cmp_and_swap",
            [this](Text text) {
                options_.atomic = parse_choice(text, {"fetch_and_add", "cmp_and_swap"}) == 0
                                      ? RDMADEV_WR_ATOMIC_FETCH_AND_ADD
                                      : RDMADEV_WR_ATOMIC_CMP_AND_SWP;
            });
    }

    void describe_buffers()
    {
        add("--memory", "KIND",
            "pool, range, heap or mapped (mapped on shm; else pool, or heap if large)",
            [this](Text text) {
                options_.memory = static_cast<Memory>(
                    parse_choice(text, {kMemoryNames.begin(), kMemoryNames.end()}));
            });
        add("--sge", "N", "Cut each buffer into a list of so many (1)",
            [this](Text text) { options_.sge = parse_count<uint32_t>(text, 1, kMaxSge); });
        add("--offset", "BYTES", "Start each buffer so far after a cache line (0)",
            [this](Text text) { options_.offset = parse_count<uint32_t>(text, 0, kMaxOffset); });
        add("--buffers", "N", "Go round so many buffers at each end (the depth, up to 64m in all)",
            [this](Text text) { options_.buffers = parse_count<uint32_t>(text, 1, kMaxDepth); });
        app_.add_flag("--region-each", options_.region_each, "Give each buffer its own lkey");
    }

    void describe_channels()
    {
        app_.add_flag("--echo", options_.echo,
                      "In channel_bw, count messages that come back, with --depth in flight");
        add("--window", "BYTES",
            fmt::format("The most that is on its way to a channel ({})",
                        app::format_size(kDefaultWindow)),
            [this](Text text) {
                options_.window = parse_count<uint32_t>(text, kMinWindow, kMaxWindow);
            });
    }

    void describe_path()
    {
        CLI::Option *device =
            add("-d,--device", "SPEC", "Once for this process, or twice for one end on each",
                [this](Text text) {
                    if (options_.devices.size() == 2) {
                        throw std::invalid_argument("there are only two ends");
                    }
                    options_.devices.push_back(text);
                });
        add("--engine", "WHERE", "inline (the default) or service; a SPEC has engine= for this",
            [this](Text text) {
                options_.service_engine = parse_choice(text, {"inline", "service"}) == 1;
            })
            ->excludes(device);
        add("-m,--mtu", "BYTES", "Path MTU, 256 to 4096 (the largest that the devices allow)",
            [this](Text text) { options_.mtu = parse_mtu(text); });
        add("--queues", "N", "The port's queues each way (one for each lcore; on memif 1)",
            [this](Text text) { options_.queues = parse_count<uint16_t>(text, 1, RTE_MAX_LCORE); });
        add("--loss", "FRACTION", "Drop this share of packets each way, such as 0.01 or 1%",
            [this](Text text) { options_.loss = app::parse_fraction(text); });
        add("--seed", "N", "Decides which packets --loss drops (1)",
            [this](Text text) { options_.seed = app::parse_size(text); });
        add("-u,--timeout,--qp-timeout", "N", "Resend after 4.096 us * 2^N (14)",
            [this](Text text) { options_.timeout = parse_count<uint8_t>(text, 1, kMaxTimeout); });
    }

    void describe_peer()
    {
        CLI::Option *listen =
            app_.add_flag("--listen", options_.listen, "Serve one client's run, and exit");
        app_.add_flag("--forever", options_.forever, "With --listen, serve one run after another")
            ->needs(listen);
        add("--connect", "ADDRESS[:PORT]", "Run against a listener", [this](Text text) {
            peer_ = text;
        })->excludes(listen);
        add("-p,--port", "N", fmt::format("The listener's port ({})", kDefaultPort),
            [this](Text text) { options_.port = parse_count<uint16_t>(text, 1, UINT16_MAX); });
    }

    void describe_capture()
    {
        CLI::Option *capture =
            add("--capture", "FILE",
                fmt::format("Write the packets to a pcap file. Without -n or -D, -n is {}",
                            kCapturedMessages),
                [this](Text text) {
                    if (text.empty()) {
                        throw std::invalid_argument("the name of a file is missing");
                    }
                    options_.capture = text;
                });
        add("--capture-limit", "BYTES",
            fmt::format("The most to write, or 0 for no limit ({})",
                        app::format_size(kDefaultCaptureLimit)),
            [this](Text text) { options_.capture_limits.max_file_size = app::parse_size(text); })
            ->needs(capture);
        add("--snaplen", "BYTES", "Keep only so much of each packet; 128 holds the headers (all)",
            [this](Text text) {
                options_.capture_limits.snap_length = parse_count<uint32_t>(text, 0, UINT16_MAX);
            })
            ->needs(capture);
    }

    /// A capture is for reading, and so slow that a comparison would mean nothing.
    void settle_capture()
    {
        if (!options_.capture) {
            return;
        }
        options_.beside_bare = false;
        if (!options_.iterations && !options_.seconds) {
            options_.iterations = kCapturedMessages;
        }
    }

    /// What depends on more than one option.
    void settle_peer()
    {
        if (peer_) {
            rdmadev_address &address = options_.connect.emplace();
            if (rdmadev_address_parse(peer_->c_str(), options_.port, &address) < 0) {
                throw std::invalid_argument(fmt::format("--connect: {}", rdmadev_last_error()));
            }
            options_.port = address.port;
        }
        if (options_.two_processes() && options_.devices.size() > 1) {
            throw std::invalid_argument("with --listen or --connect a process has one --device");
        }
    }

    Options &options_;
    std::optional<std::string> peer_;
    CLI::App app_{kDescription, "rdmadev-perf"};
};

} // namespace

std::optional<Options> parse_command_line(std::vector<std::string> arguments)
{
    Options options;
    if (const auto dashes = std::ranges::find(arguments, "--"); dashes != arguments.end()) {
        options.eal.assign(arguments.begin(), dashes);
        arguments.erase(arguments.begin(), dashes + 1);
    }
    if (!options.eal.empty() && !options.eal.front().starts_with('-')) {
        throw std::invalid_argument(fmt::format(
            "'{}' is not an EAL option, and only those go before --", options.eal.front()));
    }
    if (!Parser(options).parse(std::move(arguments))) {
        return std::nullopt;
    }
    return options;
}

} // namespace rdmadev::perf
