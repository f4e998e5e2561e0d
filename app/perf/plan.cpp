// SPDX-License-Identifier: BSD-3-Clause
#include "plan.hpp"

#include "text.hpp"

#include <fmt/core.h>
#include <rte_common.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = kKiB * kKiB;

constexpr uint32_t kAtomicSize = 8;
constexpr uint32_t kDefaultBurst = 32;
constexpr uint32_t kDefaultDepth = 128;
/// The default depth keeps no more than this in flight on a QP.
constexpr size_t kBytesInFlight = 4 * kMiB;
/// At each end. Past this, messages in flight share buffers.
constexpr size_t kBufferBudget = 64 * kMiB;
/// At each end, when they cannot share.
constexpr size_t kVerifyBudget = kMaxSize;
constexpr size_t kMaxInFlight = kMiB;
constexpr uint32_t kMaxPoolSize = UINT16_MAX - RTE_PKTMBUF_HEADROOM - RTE_CACHE_LINE_SIZE + 1;
/// 1 ms. With the library's default, a lossy run would measure little but waiting.
constexpr uint8_t kLossyTimeout = 8;

/// Plans longer than this give each case less time by default.
constexpr size_t kShortPlan = 4;
constexpr double kShortPlanSeconds = 1;
constexpr double kLongPlanSeconds = 0.15;

std::vector<std::string_view> split_list(std::string_view text)
{
    std::vector<std::string_view> items;
    for (size_t start = 0; start <= text.size();) {
        const size_t end = std::min(text.find(',', start), text.size());
        items.push_back(app::trim(text.substr(start, end - start)));
        start = end + 1;
    }
    return items;
}

Test parse_test(std::string_view text)
{
    std::string name{text};
    std::ranges::transform(name, name.begin(),
                           [](unsigned char c) { return c == '-' ? '_' : std::tolower(c); });
    std::string known;
    for (const Test &test : kTests) {
        if (test.name == name) {
            return test;
        }
        known += fmt::format(" {}", test.name);
    }
    throw std::invalid_argument(fmt::format("'{}' is not a test. These are:{}", text, known));
}

uint32_t parse_message_size(std::string_view text)
{
    const uint64_t size = app::parse_size(text);
    if (size > kMaxSize) {
        throw std::invalid_argument(fmt::format("'{}' is more than the largest message, 1G", text));
    }
    return static_cast<uint32_t>(size);
}

std::vector<uint32_t> sizes_for(const Test &test, const Options &options)
{
    if (test.verb == Verb::kAtomic) {
        return {kAtomicSize};
    }
    if (!options.sizes.empty()) {
        return options.sizes;
    }
    if (test.latency) {
        return {8};
    }
    if (options.tests.empty()) {
        return {8, 4 * kKiB, kMiB};
    }
    return {64 * kKiB};
}

rdmadev_wr_opcode opcode_for(const Case &c, const Options &options)
{
    switch (c.test.verb) {
    case Verb::kRead:
        return RDMADEV_WR_RDMA_READ;
    case Verb::kSend:
        return RDMADEV_WR_SEND;
    case Verb::kAtomic:
        return options.atomic;
    case Verb::kWrite:
    case Verb::kNone:
        break;
    }
    // An empty WRITE changes no byte that the other end could wait for.
    return c.test.latency && c.size == 0 ? RDMADEV_WR_RDMA_WRITE_WITH_IMM : RDMADEV_WR_RDMA_WRITE;
}

void choose_pacing(Case &c, const Options &options)
{
    if (c.test.latency) {
        c.depth = c.burst = c.signal_every = 1;
        return;
    }
    const size_t bytes = std::min(kBytesInFlight, kVerifyBudget / c.qps);
    const auto usual = static_cast<uint32_t>(
        std::clamp<size_t>(std::min(bytes / c.stride(), kMaxInFlight / c.qps), 1, kDefaultDepth));
    const uint32_t least = std::max(options.burst.value_or(1), options.signal_every.value_or(1));
    c.depth = options.depth.value_or(std::max(usual, least));
    if (c.depth < least) {
        throw std::invalid_argument(
            fmt::format("--burst and --signal-every cannot be more than --depth {}", c.depth));
    }
    c.burst = options.burst.value_or(std::clamp(c.depth / 2, 1U, kDefaultBurst));
    c.signal_every = options.signal_every.value_or(c.burst);
}

void choose_memory(Case &c, const Options &options)
{
    const size_t in_flight = size_t{c.qps} * c.depth;
    if (in_flight > kMaxInFlight) {
        throw std::invalid_argument(
            fmt::format("--qps times --depth is {}, and at most {} fit", in_flight, kMaxInFlight));
    }
    if (c.verify && in_flight * c.stride() > kVerifyBudget) {
        throw std::invalid_argument(
            fmt::format("--verify needs a buffer for each message in flight, and {} of {} bytes "
                        "are more than 1G: lower --qps, --depth or --size",
                        in_flight, app::format_size(c.size)));
    }
    c.buffers = static_cast<uint32_t>(
        c.verify ? in_flight : std::clamp<size_t>(kBufferBudget / c.stride(), 1, in_flight));

    const bool fits_mbuf = c.size <= kMaxPoolSize;
    c.memory = options.memory.value_or(fits_mbuf ? Memory::kPool : Memory::kHeap);
    if (c.memory == Memory::kPool && !fits_mbuf) {
        throw std::invalid_argument(fmt::format(
            "--memory pool holds at most {} bytes in an mbuf, not {}: use range or heap",
            kMaxPoolSize, c.size));
    }
}

Case make_case(const Test &test, uint32_t size, const Options &options)
{
    Case c{.test = test, .size = size, .qps = options.qps, .verify = options.verify};
    c.opcode = opcode_for(c, options);
    if (options.iterations) {
        c.messages = std::min(*options.iterations, kUnlimited / c.qps) * c.qps;
    }
    choose_pacing(c, options);
    choose_memory(c, options);
    if (c.is_bare()) {
        c.burst = kBareBurst;
        c.signal_every = 0;
        return c;
    }
    if ((test.verb == Verb::kWrite || test.verb == Verb::kSend) && size <= options.inline_limit) {
        c.inline_size = size;
    }
    c.loss = {.tx = options.loss, .seed = options.seed};
    c.timeout = options.timeout.value_or(options.loss > 0 ? kLossyTimeout
                                                          : rdmadev_conn_param_default().timeout);
    c.beside_bare = options.beside_bare && !test.latency && !c.verify;
    return c;
}

} // namespace

uint32_t Case::receive_depth() const
{
    return verify || depth > kDefaultDepth ? depth : 2 * depth;
}

size_t Case::stride() const
{
    return RTE_ALIGN_CEIL(std::max<size_t>(size, 1), RTE_CACHE_LINE_SIZE);
}

std::vector<Test> parse_tests(std::string_view text)
{
    std::vector<Test> tests;
    for (const std::string_view item : split_list(text)) {
        tests.push_back(parse_test(item));
    }
    return tests;
}

std::vector<uint32_t> parse_sizes(std::string_view text)
{
    std::vector<uint32_t> sizes;
    for (const std::string_view item : split_list(text)) {
        const size_t dots = item.find("..");
        const uint32_t first = parse_message_size(item.substr(0, dots));
        const uint32_t last =
            dots == std::string_view::npos ? first : parse_message_size(item.substr(dots + 2));
        if (last < first) {
            throw std::invalid_argument(fmt::format("the sweep '{}' runs backwards", item));
        }
        for (uint32_t size = first; size < last; size = std::max(2 * size, 1U)) {
            sizes.push_back(size);
        }
        sizes.push_back(last);
    }
    return sizes;
}

std::vector<Case> make_plan(const Options &options)
{
    const std::vector<Test> tests =
        options.tests.empty() ? std::vector(kTests.begin(), kTests.end()) : options.tests;
    const bool only_atomics =
        std::ranges::all_of(tests, [](const Test &test) { return test.verb == Verb::kAtomic; });
    if (only_atomics && !options.sizes.empty() &&
        std::ranges::count(options.sizes, kAtomicSize) == 0) {
        throw std::invalid_argument("atomics act on 8 bytes: leave out --size");
    }

    std::vector<Case> plan;
    for (const Test &test : tests) {
        for (const uint32_t size : sizes_for(test, options)) {
            plan.push_back(make_case(test, size, options));
        }
    }
    if (options.seconds || !options.iterations) {
        for (Case &c : plan) {
            c.seconds = options.seconds.value_or(plan.size() > kShortPlan ? kLongPlanSeconds
                                                                          : kShortPlanSeconds);
        }
    }
    return plan;
}

void check_limits(const std::vector<Case> &plan, const Options &options,
                  const rdmadev_device_info &device)
{
    const auto require = [&](const std::string &option, uint32_t value, uint32_t limit,
                             const char *what) {
        if (value > limit) {
            const auto typed = options.spellings.find(option);
            throw std::invalid_argument(fmt::format(
                "{}: the device allows at most {} {}, not {}",
                typed != options.spellings.end() ? typed->second : option, limit, what, value));
        }
    };
    for (const Case &c : plan) {
        // A depth that was not given grows to hold the burst and the signalling interval.
        const char *cause = "--depth";
        if (!options.depth && options.burst == c.depth) {
            cause = "--burst";
        } else if (!options.depth && options.signal_every == c.depth) {
            cause = "--signal-every";
        }
        require(cause, c.depth, device.max_wr, "requests in flight on a QP");
        require("--inline", c.inline_size, device.max_inline_data, "bytes inline");
    }
}

unsigned eal_memory_mib(const std::vector<Case> &plan)
{
    // Generous guesses cost nothing: EAL touches only what is used.
    constexpr size_t kBase = 256 * kMiB;
    constexpr size_t kPerQp = 32 * kKiB;
    constexpr size_t kPerRequest = kKiB;
    size_t most = 0;
    for (const Case &c : plan) {
        const size_t queues =
            c.qps * (kPerQp + c.depth * (kPerRequest + 4 * size_t{c.inline_size}));
        const size_t buffers = c.memory == Memory::kHeap ? 0 : c.buffers * (c.stride() + kKiB);
        most = std::max(most, 2 * (queues + (c.is_ping_pong() ? 2 : 1) * buffers));
    }
    return static_cast<unsigned>((kBase + most) / kMiB);
}

} // namespace rdmadev::perf
