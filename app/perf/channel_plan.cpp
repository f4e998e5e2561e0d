// SPDX-License-Identifier: BSD-3-Clause
#include "channel_plan.hpp"

#include "text.hpp"

#include <fmt/core.h>
#include <rte_mbuf_core.h>

#include <algorithm>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

static_assert(kSegmentSize == RTE_MBUF_DEFAULT_DATAROOM);

/// With the mempool's header and padding.
constexpr size_t kMbufBytes =
    sizeof(rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE + 2 * RTE_CACHE_LINE_SIZE;
/// In one pool, without the spare ones.
constexpr size_t kMaxMbufs = 1U << 17U;
/// For the lcores' caches, and for what is on its way. Fewer only slow the sender.
constexpr size_t kSpareMbufs = 4096;
constexpr size_t kFewestSpareMbufs = 128;
/// The default burst holds no more, unless it is one message.
constexpr size_t kBurstBytes = 128 * 1024;

} // namespace

std::string channel_obstacle(const Test &test, const Options &options)
{
    if (test.verb != Verb::kChannel) {
        const char *option = options.echo ? "--echo" : "--window";
        return options.echo || options.window
                   ? fmt::format("{} is for channels, not {}", option, test.name)
                   : "";
    }
    const std::array<std::pair<bool, const char *>, 9> for_qps{{
        {options.transport != RDMADEV_QPT_RC, "--connection"},
        {options.srq, "--srq"},
        {options.signal_every.has_value(), "--signal-every"},
        {options.inline_limit != kDefaultInline, "--inline"},
        {options.memory.value_or(Memory::kPool) != Memory::kPool, "--memory"},
        {options.sge != 1, "--sge"},
        {options.offset != 0, "--offset"},
        {options.buffers.has_value(), "--buffers"},
        {options.region_each, "--region-each"},
    }};
    for (const auto &[given, option] : for_qps) {
        if (given) {
            return fmt::format(
                "{} is not for {}: a channel takes mbufs, and posts them its own way", option,
                test.name);
        }
    }
    if (!options.selective_recovery.value_or(true)) {
        return fmt::format("{} recovers as its device does: give recovery=go_back_n in a SPEC in "
                           "place of --recovery",
                           test.name);
    }
    if (options.echo && options.bidirectional) {
        return "--echo sends both ways already: leave out --bidirectional";
    }
    if (options.burst > UINT16_MAX) {
        return fmt::format("--burst: a channel takes at most {} mbufs in a call", UINT16_MAX);
    }
    return "";
}

void adapt_to_channels(Case &c, const Options &options, const Terms &terms)
{
    c.echo = options.echo && !c.test.latency;
    c.lazy_acks = options.lazy_acks.value_or(c.lazy_acks || (c.echo && c.is_in_sight()));
    c.channel_window = options.window.value_or(kDefaultWindow);
    c.signal_every = 0;
    c.memory = Memory::kPool;

    // The rest of what may be pinned is for the channels' own memory.
    const size_t affordable =
        std::min(kMaxMbufs, terms.lockable.value_or(SIZE_MAX) / kMbufBytes) / 2;
    const uint32_t lcores = std::ranges::min(c.spread);
    const size_t lanes = c.test.latency ? 1 : (c.busy_qps + lcores - 1) / lcores;
    // A message on its way may hold mbufs at both ends, which may share a pool.
    const size_t per_message = 2 * lanes * c.segments();
    if (!options.depth && !options.burst) {
        c.depth = static_cast<uint32_t>(std::clamp<size_t>(affordable / per_message, 1, c.depth));
    }
    if (!options.burst) {
        // Each end works on half of the echoes at a time.
        const size_t most =
            std::min<size_t>(c.echo ? c.depth / 2 : c.burst, kBurstBytes / c.stride());
        c.burst = static_cast<uint32_t>(std::clamp<size_t>(most, 1, UINT16_MAX));
    }
    size_t held = c.depth;
    if (!c.counts_answers()) {
        // Only a chain can be caught halfway, where it would wait for mbufs without end.
        held = c.segments() == 1 ? 0 : 1;
        c.depth = options.depth.value_or(0);
    }
    const size_t needed =
        (c.bidirectional ? 2 : 1) * (held * per_message + size_t{c.burst} * c.segments());
    if (needed > kMaxMbufs) {
        throw std::invalid_argument(
            fmt::format("{} at size {} needs {} mbufs on an lcore, and at most {} fit: lower "
                        "--size, --qps, --depth or --burst",
                        c.test.name, app::format_size(c.size), needed, kMaxMbufs));
    }
    const size_t spare =
        std::clamp(terms.lockable ? affordable - std::min(affordable, needed) : SIZE_MAX,
                   kFewestSpareMbufs, kSpareMbufs);
    c.mbufs = static_cast<uint32_t>(needed + spare);
    c.mbuf_cache = static_cast<uint32_t>(std::min<size_t>(spare / 4, RTE_MEMPOOL_CACHE_MAX_SIZE));
}

size_t channel_bytes(const Case &c)
{
    const size_t per_channel = kMinWindow + c.channel_window / 4;
    return std::ranges::max(c.spread) * size_t{c.mbufs} * kMbufBytes + c.qps * per_channel;
}

} // namespace rdmadev::perf
