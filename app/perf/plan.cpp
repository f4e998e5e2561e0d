// SPDX-License-Identifier: BSD-3-Clause
#include "plan.hpp"

#include "channel_plan.hpp"
#include "text.hpp"

#include <fmt/core.h>
#include <rte_common.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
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
/// Verify works in rounds, which it makes this many times the depth while they stay small.
constexpr size_t kVerifyDepths = 8;
constexpr size_t kSmallRound = 16 * kMiB;
constexpr size_t kMaxInFlight = kMiB;
/// In all the send queues, idle ones included.
constexpr size_t kMaxQueued = 8 * kMiB;
constexpr uint32_t kPingsPerCompletion = 16;
/// Over shared memory the way round the tool's main loop would be a good part of the latency.
constexpr uint32_t kLooksAtSharedMemory = 16;
/// Nothing holds back a sender that needs no ACKs, so a receiver must outlast whole bursts.
constexpr uint32_t kUnreliableReceives = 256;
/// 1 ms, for which UC and UD wait for a ping that may be lost. A run would else be mostly waiting.
constexpr uint8_t kLossyTimeout = 8;
/// 8 ms, where the other end may lose its CPU for longer than that.
constexpr uint8_t kLossyTimeoutApart = 11;
/// 268 ms, so a peer counts as gone after 2 s.
constexpr uint8_t kControlTimeout = 16;

/// Plans longer than this give each case less time by default.
constexpr size_t kShortPlan = 4;
constexpr double kShortPlanSeconds = 1;
constexpr double kLongPlanSeconds = 0.15;

Test parse_test(std::string_view text)
{
    std::string known;
    for (const Test &test : kTests) {
        if (app::fold(test.name) == app::fold(text)) {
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

std::vector<uint32_t> sizes_for(const Test &test, const Options &options, const Terms &terms)
{
    if (test.verb == Verb::kAtomic) {
        return {kAtomicSize};
    }
    if (!options.sizes.empty()) {
        return options.sizes;
    }
    // Wireshark takes a SEND of less than 16 bytes for a broken RPC.
    const uint32_t small = options.capture ? 16 : 8;
    if (test.latency) {
        return {small};
    }
    if (options.transport == RDMADEV_QPT_UD) {
        return options.tests.empty() ? std::vector{small, terms.mtu} : std::vector{terms.mtu};
    }
    if (options.tests.empty()) {
        return {small, 4 * kKiB, kMiB};
    }
    return {64 * kKiB};
}

/// Says so if a device lacks it, or else nothing.
std::string lack(std::string_view user, rdmadev_capability capability, const Terms &terms)
{
    return terms.has(capability) ? ""
                                 : fmt::format("{} needs the capability {}, which a device lacks",
                                               user, rdmadev_capability_name(capability));
}

void refuse(const std::string &why)
{
    if (!why.empty()) {
        throw std::invalid_argument(why);
    }
}

/// Refuses what no test could do on these devices.
void check_options(const Options &options, const Terms &terms)
{
    if (options.transport != RDMADEV_QPT_RC) {
        refuse(lack(fmt::format("--connection {}", rdmadev_qp_type_name(options.transport)),
                    options.transport == RDMADEV_QPT_UC ? RDMADEV_CAP_UC : RDMADEV_CAP_UD, terms));
    }
    if (options.srq) {
        refuse(lack("--srq", RDMADEV_CAP_SRQ, terms));
    }
    if (options.loss > 0) {
        refuse(lack("--loss", RDMADEV_CAP_LOSS_INJECTION, terms));
    }
    if (options.memory == Memory::kMapped) {
        refuse(lack("--memory mapped", RDMADEV_CAP_MAPPED_MEMORY, terms));
    }
    if (terms.path == Path::kShm && (options.selective_recovery || options.lazy_acks)) {
        refuse("--acks and --recovery are not for shm, which has no packets to lose");
    }
    if (options.selective_recovery && options.transport != RDMADEV_QPT_RC) {
        refuse("--recovery is for RC, since UC and UD resend nothing");
    }
    if (options.selective_recovery.value_or(false)) {
        refuse(lack("--recovery selective", RDMADEV_CAP_SELECTIVE_RECOVERY, terms));
    }
    if (options.lazy_acks.value_or(false) && options.transport != RDMADEV_QPT_RC) {
        refuse("--acks lazy is for RC, since UC and UD have no ACKs");
    }
    if (options.lazy_acks.value_or(false) && terms.path == Path::kNic) {
        refuse("--acks lazy is not for a NIC, which times its ACKs by itself");
    }
}

/// Why the test cannot run on these devices, or nothing.
std::string device_obstacle(const Test &test, const Options &options, const Terms &terms)
{
    if (test.verb == Verb::kNone && terms.path == Path::kInternal) {
        return "bare needs a path through a port, and these packets stay inside the device: "
               "give two devices, or loopback=port on a port that loops back";
    }
    if (test.verb == Verb::kNone && terms.path != Path::kPort) {
        return "bare needs an ethdev port at both ends, and a device has none";
    }
    if (test.verb == Verb::kChannel && terms.mtu_lowered) {
        return fmt::format("{} runs at its device's MTU: {} --mtu", test.name,
                           terms.path == Path::kShm ? "leave out"
                                                    : "give mtu= in the SPEC in place of");
    }
    if (test.verb == Verb::kChannel && !test.latency && !options.echo && options.depth) {
        // Without it a sender hears what has arrived only when it is given more room.
        return lack("channel_bw --depth without --echo", RDMADEV_CAP_RNR_RETRY, terms);
    }
    return test.verb == Verb::kAtomic ? lack(test.name, RDMADEV_CAP_ATOMIC, terms) : "";
}

/// Why the test cannot run with these options, or nothing.
std::string obstacle(const Test &test, const Options &options)
{
    if (test.verb == Verb::kNone) {
        return options.capture ? "--capture is not for bare, whose packets pass no device" : "";
    }
    if (std::string why = channel_obstacle(test, options); !why.empty()) {
        return why;
    }
    const bool carried = options.transport == RDMADEV_QPT_RC || test.verb == Verb::kSend ||
                         (options.transport == RDMADEV_QPT_UC && test.verb == Verb::kWrite);
    if (!carried) {
        return fmt::format("{} cannot run over {}: UC carries SENDs and WRITEs, and UD only SENDs",
                           test.name, rdmadev_qp_type_name(options.transport));
    }
    if (options.bidirectional && test.latency) {
        return fmt::format("--bidirectional is for bandwidth tests, not {}", test.name);
    }
    if (test.verb == Verb::kAtomic && (options.sge != 1 || options.offset % kAtomicSize != 0)) {
        return fmt::format("{} acts on 8 aligned bytes: leave out --sge and --offset", test.name);
    }
    if (options.buffers && (test.latency || options.verify)) {
        return "--buffers is for bandwidth tests without --verify";
    }
    if (options.srq && test.verb != Verb::kSend &&
        (test.verb != Verb::kWrite || options.transport == RDMADEV_QPT_RC)) {
        return fmt::format("--srq is for tests that post receives, and {} posts none", test.name);
    }
    return "";
}

rdmadev_wr_opcode opcode_for(const Case &c, const Options &options)
{
    switch (c.test.verb) {
    case Verb::kRead:
        return RDMADEV_WR_RDMA_READ;
    case Verb::kSend:
        return c.is_numbered() ? RDMADEV_WR_SEND_WITH_IMM : RDMADEV_WR_SEND;
    case Verb::kChannel: // It posts nothing itself.
        return RDMADEV_WR_SEND;
    case Verb::kAtomic:
        return options.atomic;
    case Verb::kWrite:
    case Verb::kNone:
        break;
    }
    // Nothing else tells of an unacknowledged WRITE's arrival, or of one that changes no byte.
    const bool announced = !c.is_reliable() || (c.test.latency && c.size == 0);
    return announced ? RDMADEV_WR_RDMA_WRITE_WITH_IMM : RDMADEV_WR_RDMA_WRITE;
}

void choose_qps(Case &c, const Options &options, const Terms &terms)
{
    // One message in flight is work for one lcore, and so is bare.
    c.spread = c.test.latency || c.is_bare() ? std::array{1U, 1U}
                                             : std::array{terms.client_lcores, terms.server_lcores};
    c.qps = options.qps.value_or(options.busy_qps.value_or(std::ranges::max(c.spread)));
    c.busy_qps = options.busy_qps.value_or(c.qps);
    if (c.busy_qps > c.qps) {
        throw std::invalid_argument(
            fmt::format("--busy-qps {} is more than --qps {}", c.busy_qps, c.qps));
    }
}

/// How many buffers fit under the memlock limit, in each of an end's sets. At least one.
size_t lockable_buffers(const Case &c, const Terms &terms)
{
    const size_t bytes = terms.lockable.value_or(SIZE_MAX) / (c.is_symmetric() ? 2 : 1);
    return std::max<size_t>(bytes / (RTE_PKTMBUF_HEADROOM + c.stride()), 1);
}

void choose_pacing(Case &c, const Options &options, const Terms &terms)
{
    c.lazy_acks = c.is_reliable() && !c.is_bare() &&
                  options.lazy_acks.value_or(c.is_ping_pong() && c.is_in_sight());
    c.selective_recovery =
        c.is_reliable() && !c.is_bare() &&
        options.selective_recovery.value_or(terms.has(RDMADEV_CAP_SELECTIVE_RECOVERY));
    c.needs_credits = c.is_reliable() && !c.test.latency && !terms.has(RDMADEV_CAP_RNR_RETRY) &&
                      (c.test.verb == Verb::kSend || c.test.verb == Verb::kWrite);
    if (c.test.latency) {
        c.depth = c.burst = 1;
        c.signal_every = c.is_ping_pong() ? kPingsPerCompletion : 1;
        const bool apart = c.path == Path::kShm && options.two_processes();
        c.looks_per_turn = apart ? kLooksAtSharedMemory : 1;
        return;
    }
    const size_t bytes = std::min(kBytesInFlight, kVerifyBudget / c.busy_qps);
    const size_t in_flight =
        c.verify ? std::min(kMaxInFlight, lockable_buffers(c, terms)) : kMaxInFlight;
    const auto usual = static_cast<uint32_t>(std::clamp<size_t>(
        std::min({bytes / c.stride(), in_flight / c.busy_qps, kMaxQueued / c.qps}), 1,
        kDefaultDepth));
    const uint32_t least = std::max(options.burst.value_or(1), options.signal_every.value_or(1));
    c.depth = options.depth.value_or(std::max(usual, least));
    if (c.depth < least) {
        throw std::invalid_argument(
            fmt::format("--burst and --signal-every cannot be more than --depth {}", c.depth));
    }
    c.burst = options.burst.value_or(std::clamp(c.depth / 2, 1U, kDefaultBurst));
    c.signal_every = options.signal_every.value_or(c.burst);
}

void choose_buffers(Case &c, const Options &options, const Terms &terms)
{
    const size_t in_flight = size_t{c.busy_qps} * c.depth;
    const size_t queued = size_t{c.qps} * c.depth;
    if (in_flight > kMaxInFlight || queued > kMaxQueued) {
        throw std::invalid_argument(
            fmt::format("--qps times --depth is {}, and at most {} fit, {} of them on busy QPs",
                        queued, kMaxQueued, kMaxInFlight));
    }
    const bool own_buffers = c.verify && !c.is_channel();
    if (own_buffers && in_flight * c.stride() > kVerifyBudget) {
        throw std::invalid_argument(
            fmt::format("--verify needs a buffer for each message in flight, and {} of {} bytes "
                        "are more than 1G: lower --qps, --depth or --size",
                        in_flight, app::format_size(c.size)));
    }
    if (own_buffers) {
        c.groups = c.busy_qps;
        const size_t depths = std::min({kSmallRound / (in_flight * (c.stride() + kKiB)),
                                        size_t{kVerifyDepths * kDefaultDepth / c.depth},
                                        lockable_buffers(c, terms) / in_flight});
        c.slots = c.depth * static_cast<uint32_t>(std::clamp<size_t>(depths, 1, kVerifyDepths));
        c.buffers = c.groups * c.slots;
    } else {
        c.groups = std::min(c.busy_qps, std::lcm(c.spread[0], c.spread[1]));
        c.slots = std::max(c.depth, (options.buffers.value_or(1) - 1) / c.groups + 1);
        c.buffers = options.buffers.value_or(
            std::clamp<size_t>(kBufferBudget / c.stride(), 1,
                               std::min(size_t{c.groups} * c.slots, lockable_buffers(c, terms))));
        if (c.buffers > 1 && c.buffers * c.stride() > kVerifyBudget) {
            throw std::invalid_argument(
                fmt::format("--buffers {}, {} bytes apart, are more than 1G", c.buffers,
                            app::format_size(c.stride())));
        }
    }
}

void choose_memory(Case &c, const Options &options, const Terms &terms)
{
    if (c.region_each && options.memory == Memory::kPool) {
        throw std::invalid_argument("a pool is registered whole: leave out --region-each");
    }
    const bool fits_mbuf = c.stride() <= kMaxPoolSize;
    const bool maps = c.path == Path::kShm && terms.has(RDMADEV_CAP_MAPPED_MEMORY);
    const Memory unmapped = fits_mbuf && !c.region_each ? Memory::kPool : Memory::kHeap;
    c.memory = options.memory.value_or(maps ? Memory::kMapped : unmapped);
    if (c.memory == Memory::kPool && !fits_mbuf && !c.is_channel()) {
        throw std::invalid_argument(fmt::format(
            "--memory pool holds at most {} bytes in an mbuf, not {}: use range or heap",
            kMaxPoolSize, c.offset + c.size));
    }
}

std::vector<Test> tests_for(const Options &options, const Terms &terms)
{
    if (!options.tests.empty()) {
        return options.tests;
    }
    std::vector<Test> tour;
    std::ranges::copy_if(kTests, std::back_inserter(tour), [&](const Test &test) {
        return obstacle(test, options).empty() && device_obstacle(test, options, terms).empty();
    });
    return tour;
}

/// Roughly what one end holds for its QPs, and for its messages.
size_t queue_bytes(const Case &c)
{
    if (c.is_channel()) {
        return channel_bytes(c);
    }
    constexpr size_t kPerQp = 8 * kKiB;
    constexpr size_t kPerRequest = 256;
    const size_t per_request = kPerRequest + 4 * sizeof(rdmadev_sge) * (c.sge - 1);
    return c.connections() * (kPerQp + c.send_depth() * (per_request + 4 * size_t{c.inline_size}) +
                              (c.uses_receives() ? c.receive_depth() * per_request / 2 : 0));
}

size_t buffer_bytes(const Case &c)
{
    return (c.is_symmetric() ? 2 : 1) * size_t{c.buffers} * (c.stride() + kKiB);
}

} // namespace

Case make_case(const Test &test, uint32_t size, const Options &options, const Terms &terms)
{
    check_options(options, terms);
    refuse(obstacle(test, options));
    refuse(device_obstacle(test, options, terms));
    Case c{.test = test,
           .size = test.verb == Verb::kAtomic ? kAtomicSize : size,
           .transport = test.verb == Verb::kNone ? RDMADEV_QPT_RC : options.transport,
           .srq = options.srq && test.verb != Verb::kNone,
           .bidirectional = options.bidirectional,
           .lazy_acks = false,
           .sge = std::clamp(size, 1U, options.sge),
           .offset = options.offset,
           .region_each = options.region_each,
           .verify = options.verify,
           .path = terms.path,
           .histogram = options.histogram && test.latency};
    if (c.transport == RDMADEV_QPT_UD && size > terms.mtu) {
        throw std::invalid_argument(fmt::format(
            "a UD message is one packet, and {} bytes are more than the MTU, {}", size, terms.mtu));
    }
    choose_qps(c, options, terms);
    c.opcode = opcode_for(c, options);
    if (c.opcode == RDMADEV_WR_RDMA_WRITE_WITH_IMM || c.opcode == RDMADEV_WR_SEND_WITH_IMM) {
        refuse(lack(fmt::format("{} at size {}", test.name, size), RDMADEV_CAP_IMMEDIATE, terms));
    }
    if (options.iterations) {
        c.messages = std::min(*options.iterations, kUnlimited / c.busy_qps) * c.busy_qps;
    }
    choose_pacing(c, options, terms);
    choose_buffers(c, options, terms);
    choose_memory(c, options, terms);
    if (c.is_bare()) {
        c.burst = kBareBurst;
        c.signal_every = 0;
        return c;
    }
    if (c.is_channel()) {
        adapt_to_channels(c, options, terms);
    }
    if ((test.verb == Verb::kWrite || test.verb == Verb::kSend) && size <= options.inline_limit) {
        c.inline_size = size;
    }
    c.loss = {.tx = options.loss, .seed = options.seed};
    const bool one_thread = !options.two_processes() && terms.client_lcores == 1;
    const uint8_t lossy = one_thread ? kLossyTimeout : kLossyTimeoutApart;
    const bool loses_pings = options.loss > 0 && !c.is_reliable();
    c.timeout =
        options.timeout.value_or(loses_pings ? lossy : rdmadev_conn_param_default().timeout);
    const bool one_lcore_each = c.busy_qps == 1 || std::ranges::max(c.spread) == 1;
    c.beside_bare = options.beside_bare && terms.path == Path::kPort && one_lcore_each && !c.verify;
    return c;
}

uint32_t Case::window() const
{
    return is_ping_pong() ? 2 * signal_every - 1 : depth;
}

uint32_t Case::send_depth() const
{
    // A ping-pong ends with one more request, whose completion stands for the last pings'.
    return window() + (is_ping_pong() || needs_credits ? 1 : 0);
}

uint32_t Case::receive_depth() const
{
    if (verify) {
        return slots;
    }
    const uint32_t enough = depth > kDefaultDepth ? depth : 2 * depth;
    return is_reliable() ? enough : std::max(enough, kUnreliableReceives);
}

uint32_t Case::headroom() const
{
    return offset + (transport == RDMADEV_QPT_UD ? RTE_CACHE_LINE_ROUNDUP(RDMADEV_GRH_SIZE) : 0);
}

size_t Case::stride() const
{
    return RTE_ALIGN_CEIL(headroom() + std::max<size_t>(size, 1), RTE_CACHE_LINE_SIZE);
}

double timeout_seconds(uint8_t timeout)
{
    return std::ldexp(4.096e-6, timeout);
}

std::vector<Test> parse_tests(std::string_view text)
{
    std::vector<Test> tests;
    for (const std::string &item : app::split_at(text, ',')) {
        tests.push_back(parse_test(app::trim(item)));
    }
    return tests;
}

std::vector<uint32_t> parse_sizes(std::string_view text)
{
    std::vector<uint32_t> sizes;
    for (const std::string &piece : app::split_at(text, ',')) {
        const std::string_view item = app::trim(piece);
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

std::vector<Case> make_plan(const Options &options, const Terms &terms)
{
    check_options(options, terms);
    const std::vector<Test> tests = tests_for(options, terms);
    const bool only_atomics =
        std::ranges::all_of(tests, [](const Test &test) { return test.verb == Verb::kAtomic; });
    if (only_atomics && !options.sizes.empty() &&
        std::ranges::count(options.sizes, kAtomicSize) == 0) {
        throw std::invalid_argument("atomics act on 8 bytes: leave out --size");
    }
    if (options.histogram && std::ranges::none_of(tests, &Test::latency)) {
        throw std::invalid_argument("--histogram is for latency tests, and this run has none");
    }

    std::vector<Case> plan;
    for (const Test &test : tests) {
        for (const uint32_t size : sizes_for(test, options, terms)) {
            plan.push_back(make_case(test, size, options, terms));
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

std::vector<Omission> omissions(const Options &options, const Terms &terms)
{
    std::vector<Omission> left_out;
    for (const Test &test : kTests) {
        std::string why = device_obstacle(test, options, terms);
        if (options.tests.empty() && obstacle(test, options).empty() && !why.empty()) {
            left_out.push_back({test.name, std::move(why)});
        }
    }
    return left_out;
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
        if (c.is_channel()) {
            continue;
        }
        // A depth that was not given grows to hold the burst and the signalling interval.
        const char *cause = "--depth";
        if (!options.depth && options.burst == c.depth) {
            cause = "--burst";
        } else if (!options.depth && options.signal_every == c.depth) {
            cause = "--signal-every";
        }
        require(cause, c.depth, device.max_wr - (c.needs_credits ? 1 : 0),
                "requests in flight on a QP");
        require("--size", c.size, device.max_message_size, "bytes in a message");
        require("--region-each", c.region_each ? c.buffers : 0, device.max_keys, "regions");
        require("--sge", c.sge, device.max_sge, "buffers in a request");
        require("--inline", c.inline_size, device.max_inline_data, "bytes inline");
    }
}

uint8_t control_timeout(const std::vector<Case> &plan)
{
    // Paging in, filling, checking or freeing this much takes well under a second.
    constexpr size_t kQuickBytes = 64 * kMiB;
    int timeout = kControlTimeout;
    for (const Case &c : plan) {
        const size_t bytes = queue_bytes(c) + buffer_bytes(c);
        const int for_memory =
            kControlTimeout + static_cast<int>(std::bit_width(bytes / kQuickBytes));
        timeout = std::max({timeout, for_memory, int{c.timeout}});
    }
    return static_cast<uint8_t>(timeout);
}

unsigned eal_memory_mib(const std::vector<Case> &plan)
{
    // Generous guesses cost little: EAL touches only what is used.
    constexpr size_t kBase = 256 * kMiB;
    size_t most = 0;
    for (const Case &c : plan) {
        const bool from_eal = c.memory == Memory::kPool || c.memory == Memory::kRange;
        most = std::max(most, queue_bytes(c) + (from_eal ? buffer_bytes(c) : 0));
    }
    return static_cast<unsigned>((kBase + 2 * most) / kMiB);
}

} // namespace rdmadev::perf
