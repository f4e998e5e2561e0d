// SPDX-License-Identifier: BSD-3-Clause
#include "report.hpp"

#include "text.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

namespace rdmadev::perf {
namespace {

constexpr auto kRedrawInterval = std::chrono::milliseconds(100);
constexpr std::string_view kEraseLine = "\r\033[K";

/// With at least three significant digits, and no exponent.
std::string figure(double value)
{
    const int magnitude = value > 0 ? static_cast<int>(std::floor(std::log10(value))) : 0;
    return fmt::format("{:.{}f}", value, std::clamp(2 - magnitude, 1, 6));
}

/// A row and its heading, built together so that they line up.
struct Columns {
    template <class T> void add(std::string_view title, size_t width, const T &value)
    {
        heading += fmt::format(" {:>{}}", title, width);
        row += fmt::format(" {:>{}}", value, width);
    }

    std::string heading;
    std::string row;
};

void add_figures(Columns &columns, const Result &result)
{
    const uint32_t size = result.settings.size;
    if (const auto &latency = result.figures.latency) {
        columns.add("min us", 8, figure(latency->min_us));
        columns.add("p50 us", 8, figure(latency->p50_us));
        columns.add("p90 us", 7, figure(latency->p90_us));
        columns.add("p99 us", 7, figure(latency->p99_us));
        columns.add("p99.9 us", 8, figure(latency->p999_us));
        columns.add("max us", 7, figure(latency->max_us));
        const auto &bare = result.figures.bare_latency;
        columns.add("bare p50", 8, bare ? figure(bare->p50_us) : "-");
        columns.add("added", 7, bare ? fmt::format("{:.3f}", bare->added_us) : "-");
        return;
    }
    const auto &bare = result.figures.bare;
    columns.add("Mops", 8, figure(result.figures.tally.mops()));
    columns.add("Gb/s", 8, figure(result.figures.tally.gbps(size)));
    columns.add("bare Mops", 9, bare ? figure(bare->tally.mops()) : "-");
    columns.add("of bare", 8, bare ? fmt::format("{:.1f}%", 100 * bare->ratio) : "-");
}

std::string lcores_in_words(uint32_t count)
{
    return count == 1 ? "one lcore" : fmt::format("{} lcores", count);
}

std::string describe_ends(const Setup &setup)
{
    const std::string own = lcores_in_words(setup.own_lcores());
    if (!setup.role) {
        return "Both ends on " + own;
    }
    const bool client = setup.role == Role::kClient;
    return fmt::format("{} on {}, and the {} at {} on {}", client ? "Client" : "Listener", own,
                       client ? "listener" : "client", setup.peer,
                       lcores_in_words(setup.peer_lcores()));
}

std::string describe_qps(const Result &result)
{
    const Case &c = result.settings;
    const std::string kind =
        c.is_channel() ? "channel" : fmt::format("{} QP", rdmadev_qp_type_name(c.transport));
    return fmt::format(
        "Connected {} {}{}{} in {} ms{}.{}{}\n", c.qps, kind, c.qps == 1 ? "" : "s",
        c.srq ? " with shared receives" : "", figure(1e3 * result.figures.connect_seconds),
        c.is_in_sight() ? fmt::format(", with {} bytes of memory each", result.bytes_per_qp) : "",
        c.bidirectional ? " Rates are the sum of both directions." : "",
        c.echo ? " Rates count echoes, and bare's count messages one way." : "");
}

/// A setting that a channel may not have.
std::string setting(const Case &c, uint32_t value)
{
    return c.is_channel() && value == 0 ? "-" : std::to_string(value);
}

std::string draw(const std::vector<Bin> &histogram)
{
    constexpr double kLongestBar = 50;
    const auto tallest = static_cast<double>(std::ranges::max(histogram, {}, &Bin::count).count);
    double total = 0;
    for (const Bin &bin : histogram) {
        total += static_cast<double>(bin.count);
    }
    std::string text =
        fmt::format("\n{:>11} {:>11} {:>11} {:>9}\n", "from us", "to us", "count", "so far");
    for (double so_far = 0; const Bin &bin : histogram) {
        const auto count = static_cast<double>(bin.count);
        so_far += count;
        const auto bar = static_cast<size_t>(std::lround(kLongestBar * count / tallest));
        text +=
            fmt::format("{:11.3f} {:11.3f} {:11} {:8.4f}%{}{}\n", bin.from_us, bin.to_us, bin.count,
                        100 * so_far / total, bar > 0 ? " " : "", std::string(bar, '#'));
    }
    return text;
}

} // namespace

std::string describe(const Setup &setup)
{
    std::string text;
    for (const std::string &device : setup.devices) {
        text += fmt::format("Device: {}\n", device);
    }
    constexpr std::array kEngines{"", ", engine inline", ", engine on a service core"};
    constexpr std::array kPaths{
        "Packets cross a port", "Packets stay inside the device and cross no port",
        "Packets go through a NIC or the kernel", "Messages go through shared memory"};
    const Terms &terms = setup.terms;
    text += fmt::format("{}{}, path MTU {}. {}.\n", describe_ends(setup),
                        kEngines.at(static_cast<size_t>(setup.engine)), terms.mtu,
                        kPaths.at(static_cast<size_t>(terms.path)));
    if (terms.lockable && setup.role != Role::kServer) {
        text += fmt::format("The memlock limit leaves {} for each end's buffers.\n",
                            app::format_size(*terms.lockable));
    }
    for (const Omission &omission : setup.left_out) {
        text += fmt::format("Left out: {}.\n", omission.why);
    }
    return text;
}

std::string describe(const Captured &capture)
{
    const rdmadev_capture_stats &stats = capture.stats;
    return fmt::format(
        "\nCaptured {} packets in {}.{}\n", stats.packets, capture.file,
        stats.missed == 0
            ? ""
            : fmt::format(" {} more did not fit under --capture-limit.", stats.missed));
}

std::string Table::row(const Result &result)
{
    const Case &c = result.settings;
    Columns columns{fmt::format("{:<11}", "test"), fmt::format("{:<11}", c.test.name)};
    columns.add("size", 7, app::format_size(c.size));
    add_figures(columns, result);
    columns.add("QPs", 5, c.qps);
    if (c.busy_qps != c.qps) {
        columns.add("busy", 5, c.busy_qps);
    }
    columns.add("depth", 5, setting(c, c.depth));
    columns.add("burst", 5, c.burst);
    columns.add("signal", 6, setting(c, c.signal_every));
    columns.add("inline", 6, setting(c, c.inline_size));
    columns.add("memory", 6, kMemoryNames.at(static_cast<size_t>(c.memory)));
    if (c.sge > 1 && !c.is_bare()) {
        columns.add("SGEs", 4, c.sge);
    }
    if ((c.test.latency && c.path != Path::kShm) || c.lazy_acks) {
        const char *otherwise = c.is_reliable() ? "eager" : "-";
        columns.add("ACKs", 5, c.lazy_acks ? "lazy" : otherwise);
    }
    if (c.has_acks() && c.is_in_sight() && (c.loss.tx > 0 || !c.selective_recovery)) {
        columns.add("recovery", 9, c.recovery());
    }
    if (c.loss.tx > 0) {
        columns.add("dropped", 8, result.packets.dropped);
        columns.add("resent", 8, result.packets.resent);
    }
    if (!c.is_reliable()) {
        columns.add("lost", 8, result.figures.lost_messages);
    }
    if (c.verify) {
        columns.add("verified", 8, result.verified() ? "yes" : "no");
    }
    const bool other_qps =
        !c.is_bare() && (connections_ != c.qps || channels_ != c.is_channel() || echo_ != c.echo);
    if (other_qps) {
        connections_ = c.qps;
        channels_ = c.is_channel();
        echo_ = c.echo;
    }
    const bool changed = std::exchange(heading_, columns.heading) != columns.heading;
    const std::string above = (other_qps ? describe_qps(result) : "") + heading_;
    std::string text = (changed || other_qps ? "\n" + above + "\n" : "") + columns.row + "\n";
    if (!result.figures.histogram.empty()) {
        text += draw(result.figures.histogram);
        heading_.clear();
    }
    return text;
}

ProgressLine::ProgressLine() : terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressLine::show(const Result &result)
{
    const auto now = std::chrono::steady_clock::now();
    if (!terminal_ || (drawn_ && now < next_draw_)) {
        return;
    }
    const Case &c = result.settings;
    const Tally &tally = result.figures.tally;
    const double done = std::max(tally.seconds / c.seconds, static_cast<double>(tally.messages) /
                                                                static_cast<double>(c.messages) /
                                                                (c.bidirectional ? 2 : 1));
    fmt::print(stderr, "{}{} {}: {:3.0f}%  {} Mops  {} Gb/s", kEraseLine, c.test.name,
               app::format_size(c.size), 100 * std::min(done, 1.0), figure(tally.mops()),
               figure(tally.gbps(c.size)));
    drawn_ = true;
    next_draw_ = now + kRedrawInterval;
}

void ProgressLine::clear()
{
    if (std::exchange(drawn_, false)) {
        fmt::print(stderr, "{}", kEraseLine);
    }
}

} // namespace rdmadev::perf
