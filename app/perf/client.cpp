// SPDX-License-Identifier: BSD-3-Clause
#include "client.hpp"

#include "eal.hpp"
#include <fmt/core.h>
#include <rte_random.h>

#include <algorithm>
#include <chrono>

namespace rdmadev::perf {
namespace {

/// Warms the caches. It is not counted.
constexpr Limit kWarmUp{.messages = kUnlimited, .seconds = 0.005};
/// Short, so that the test and bare meet the machine in the same mood.
constexpr double kSliceBesideBare = 0.01;
/// Every slice ends by running its queues empty, which under loss may take a timeout.
constexpr double kLongSlice = 0.2;
/// A slice is long enough to fill and empty its queues several times.
constexpr double kSlicePerRequest = 1e-6;

/// For a listener that has not started yet, or has yet to notice that its last client is gone.
constexpr double kListenerSeconds = 5;
constexpr std::chrono::seconds kLinkPatience{10};
constexpr double kRetrySeconds = 0.02;
/// For the worker to send its ACK of Ready, and then for an answer to a hail.
constexpr double kHandOverSeconds = 20e-6;
constexpr double kHailSeconds = 500e-6;

double seconds_since(uint64_t ticks)
{
    return seconds_in(rte_rdtsc() - ticks);
}

double slice_seconds(const Case &c)
{
    if (!c.beside_bare || c.loss.tx > 0) {
        return kLongSlice;
    }
    return std::clamp(kSlicePerRequest * c.busy_qps * c.depth, kSliceBesideBare, kLongSlice);
}

/// What rdmadev-perf gave as its reason, if that is who refused.
std::optional<message::Refusal> refusal_in(const rdmadev_cm_event &event)
{
    try {
        return message::expect<message::Refusal>(private_message(event));
    } catch (const message::Invalid &) {
        return std::nullopt;
    }
}

} // namespace

Client::Client(Testbed &testbed, const Options &options)
    : testbed_(testbed), options_(options), side_(testbed, Role::kClient)
{
    if (!options.connect) {
        server_.emplace(testbed, options, Server::Observer{});
    }
}

void Client::wait_until(auto done)
{
    Courtesy courtesy;
    while (!done()) {
        uint32_t work = side_.turn();
        if (server_) {
            work += server_->step();
        }
        courtesy.after_turn(work);
    }
}

void Client::pass(double seconds)
{
    Deadline deadline(seconds);
    wait_until([&] { return deadline.passed(); });
}

template <class Answer> Answer Client::ask(const message::Any &order)
{
    side_.control.send(order);
    wait_until([this] { return side_.control.has_mail(); });
    return message::expect<Answer>(*side_.control.take());
}

void Client::connect(uint8_t timeout)
{
    if (const auto &port = side_.station.port(); port && testbed_.terms().path == Path::kPort) {
        // Packets sent before that would cost a timeout. If it stays down, connecting says so.
        app::wait_for_link(port->id(), kLinkPatience);
    }
    const rdmadev_address peer = server_ ? server_->address() : options_.connect.value();
    const uint64_t start = rte_rdtsc();
    while (!try_to_connect(peer, timeout, seconds_since(start) > kListenerSeconds)) {
        pass(kRetrySeconds);
    }
    auto hello = message::expect<message::Hello>(private_message(*side_.control.outcome()));
    hello.timeout = timeout;
    side_.agree(hello);
    if (options_.mtu > hello.mtu) {
        throw std::runtime_error(
            fmt::format("--mtu {} is more than the listener's {}", *options_.mtu, hello.mtu));
    }
}

bool Client::try_to_connect(const rdmadev_address &peer, uint8_t timeout, bool last_try)
{
    side_.control.connect(peer, side_.hello(timeout));
    wait_until([this] { return side_.control.outcome().has_value(); });
    const rdmadev_cm_event &outcome = *side_.control.outcome();
    if (outcome.type == RDMADEV_CM_ESTABLISHED) {
        return true;
    }
    const std::optional<message::Refusal> refusal = refusal_in(outcome);
    const bool may_pass = refusal ? refusal->busy : outcome.cause == RDMADEV_CM_CAUSE_NO_LISTENER;
    if (may_pass && !last_try) {
        return false;
    }
    throw std::runtime_error(refusal ? "the listener refused: " + refusal->why : describe(outcome));
}

void Client::measure(const Case &c, const Progress &progress)
{
    result_ = {.settings = c};
    counts_ = {};
    bare_ = {};
    comparisons_.clear();
    set_up(c);
    run_slices(progress);
    if (result_.figures.tally.messages == 0) {
        throw std::runtime_error(
            fmt::format("none of {} messages arrived", result_.figures.lost_messages));
    }
    summarise();

    side_.end->let_go();
    wait_until([this] { return side_.end->close_more(); });
    const PacketCounts peer = ask<message::Finished>(message::Finish{result_.figures}).packets;
    result_.packets = side_.close_case();
    if (!server_ || testbed_.stations().size() == 2) {
        result_.packets.dropped += peer.dropped;
        result_.packets.resent += peer.resent;
        result_.packets.mapped += peer.mapped;
    }
}

void Client::set_up(const Case &c)
{
    side_.open_case(c);
    End &end = *side_.end;
    const uint64_t token = rte_rand();
    const auto test = std::ranges::find(kTests, c.test.name, &Test::name) - kTests.begin();
    const message::Prepare order{
        static_cast<uint32_t>(test), c.size, options_, token, end.directions(),
        side_.terms().lockable};
    end.meet(side_.peer(), ask<message::Prepared>(order).directions);

    const uint64_t heap_before = app::heap_bytes();
    const uint64_t start = rte_rdtsc();
    wait_until([&] { return end.connect_more(token); });
    ask<message::Ready>(message::Connected{});
    result_.figures.connect_seconds = c.is_bare() ? 0 : seconds_since(start);
    result_.bytes_per_qp = growth_per_qp(heap_before, c.connections() * (server_ ? 2 : 1));
}

void Client::run_slices(const Progress &progress)
{
    const Case &c = result_.settings;
    const auto run = c.is_bare() ? &Client::run_bare : &Client::run_test;
    if (!c.verify && !options_.capture) {
        (this->*run)({.warm_up = true, .limit = kWarmUp}, kWarmUp);
        side_.end->round_trips().clear();
    }

    Figures &figures = result_.figures;
    Tally &tally = figures.tally;
    uint64_t own_left = c.messages;
    uint64_t peer_left = c.bidirectional ? c.messages : 0;
    uint64_t sent = 0;
    while (own_left + peer_left > 0 && tally.seconds < c.seconds) {
        Limit own{own_left, std::min(slice_seconds(c), c.seconds - tally.seconds)};
        message::Begin begin{.limit = {peer_left, own.seconds}, .so_far = tally};
        if (c.has_rounds()) {
            // The other end must know beforehand which messages to set up and check.
            begin.round = static_cast<uint32_t>(std::min<uint64_t>(c.slots, own_left / c.busy_qps));
            begin.limit = own = {uint64_t{begin.round} * c.busy_qps, kMaxSeconds};
        }
        const auto [counts, seconds] = (this->*run)(begin, own);
        own_left -= std::min(counts.own, own_left);
        peer_left -= std::min(counts.peer, peer_left);
        sent += counts.own + counts.peer;
        tally += {counts.delivered, seconds};
        figures.lost_messages = sent - std::min(sent, tally.messages);
        if (c.beside_bare) {
            compare_with_bare({counts.delivered, seconds});
        }
        progress(result_);
    }
}

Client::Slice Client::run_test(message::Begin begin, Limit limit)
{
    const Case &c = result_.settings;
    End &end = *side_.end;
    const uint64_t begun = rte_rdtsc();
    end.expect(begin.round);
    ask<message::Ready>(begin);
    pass(kHandOverSeconds);

    side_.in_slice = true;
    const uint64_t started = rte_rdtsc();
    end.start(limit, !begin.warm_up);
    wait_until([&] { return end.finished(); });
    double seconds = seconds_since(started);
    end.stop_losing();
    side_.in_slice = false;

    const auto stopped = ask<message::Stopped>(message::Stop{end.sent()});
    end.wrap_up(stopped.sent);
    wait_until([&] { return end.settled(); });
    const double waited = end.conclude() + stopped.waited_seconds;
    // Its own completions are not the end of the work where checks follow, where they do not show
    // that a message has arrived, or where the peer sends too.
    if (c.verify || (!c.counts_answers() && (c.counts_arrivals() || c.bidirectional))) {
        seconds = std::max(seconds, seconds_since(c.verify ? begun : started) - waited);
    }

    Counts now{.own = end.sent(), .peer = c.bidirectional ? stopped.sent : 0};
    if (c.counts_arrivals()) {
        now.delivered = end.received() + (c.counts_answers() ? 0 : stopped.received);
    } else {
        now.delivered = now.own + now.peer;
    }
    const Counts before = std::exchange(counts_, now);
    if (now.peer < before.peer || now.delivered < before.delivered ||
        now.delivered > now.own + now.peer) {
        throw message::Invalid("counts of messages that cannot be");
    }
    return {{now.own - before.own, now.peer - before.peer, now.delivered - before.delivered},
            seconds};
}

Client::Slice Client::run_bare(message::Begin begin, Limit limit)
{
    begin.bare = true;
    ask<message::Ready>(begin);
    Bare &bare = side_.bare();
    for (const uint64_t first_hail = rte_rdtsc();; bare.withdraw()) {
        if (seconds_since(first_hail) > side_.patience_seconds()) {
            throw Symptom("the peer does not answer bare's packets: give --no-bare");
        }
        pass(kHandOverSeconds);
        bare.hail();
        Deadline deadline(kHailSeconds);
        wait_until([&] { return bare.answered() || deadline.passed(); });
        if (bare.answered()) {
            break;
        }
    }

    const uint64_t sent_before = bare.sent();
    const uint64_t received_before = bare.received();
    side_.in_slice = true;
    const uint64_t started = rte_rdtsc();
    bare.start(limit);
    wait_until([&] { return !bare.has_queue(); });
    const double seconds = seconds_since(started);
    side_.in_slice = false;
    const uint64_t own = bare.sent() - sent_before;
    const uint64_t peer = bare.received() - received_before;
    return {{own, peer, own + peer}, seconds};
}

void Client::compare_with_bare(const Tally &slice)
{
    if (bare_.seconds == 0) {
        run_bare({.limit = kWarmUp}, kWarmUp);
        side_.bare().round_trips().clear();
    }
    constexpr Limit kSlice{kUnlimited, kSliceBesideBare};
    const auto [counts, seconds] =
        run_bare({.limit = kSlice, .so_far = result_.figures.tally}, kSlice);
    const Tally beside{counts.delivered, seconds};
    bare_ += beside;
    if (!result_.settings.test.latency) {
        comparisons_.push_back(slice.mops() / beside.mops());
        return;
    }
    const uint64_t without = side_.bare().round_trips().take_median();
    if (const uint64_t with = side_.end->round_trips().take_median(); with > 0) {
        comparisons_.push_back(static_cast<double>(with) - static_cast<double>(without));
    }
}

void Client::summarise()
{
    const Case &c = result_.settings;
    Figures &figures = result_.figures;
    if (!c.test.latency) {
        if (!comparisons_.empty()) {
            figures.bare = {bare_, median(comparisons_)};
        }
        return;
    }
    const double us_per_tick = seconds_in(1) * 1e6 / (c.is_ping_pong() ? 2 : 1);
    const auto us = [&](const RoundTrips &round_trips, double fraction) {
        return static_cast<double>(round_trips.all().percentile(fraction)) * us_per_tick;
    };
    const RoundTrips &own = side_.end->round_trips();
    figures.latency = {us(own, 0),    us(own, 0.5),   us(own, 0.9),
                       us(own, 0.99), us(own, 0.999), us(own, 1)};
    if (c.histogram) {
        figures.histogram = own.all().histogram(us_per_tick);
    }
    if (!comparisons_.empty()) {
        figures.bare_latency = {us(side_.bare().round_trips(), 0.5),
                                median(comparisons_) * us_per_tick};
    }
}

void Client::say_goodbye()
{
    side_.control.send(message::Goodbye{});
    side_.control.let_go();
    // The results stand even if the listener takes the link down before its ACK has been read.
    Deadline deadline(side_.last_words_seconds());
    wait_until([&] { return !side_.is_delivering() || deadline.passed(); });
}

Ending Client::give_up()
{
    if (side_.end) {
        summarise();
        result_.packets = side_.packet_counts();
    }
    Ending ending = side_.give_up(!server_);
    const Ending other = server_ ? server_->give_up() : Ending{};
    ending.flushed_requests += other.flushed_requests;
    ending.buffers_returned = ending.buffers_returned && other.buffers_returned;
    result_.error = ending.error;
    return ending;
}

} // namespace rdmadev::perf
