// SPDX-License-Identifier: BSD-3-Clause
#include "end.hpp"

#include "eal.hpp"

#include <algorithm>

namespace rdmadev::perf {
namespace {

/// How long to wait for what was sent before the peer said so. On one lcore and its port, it
/// is here already.
constexpr double kStragglerSeconds = 0.001;
constexpr double kStragglerSecondsAcrossLcores = 0.1;

} // namespace

End::End(Station &station, Crew &crew, const Case &c, Role role)
    : station_(station), crew_(crew), case_(c), role_(role)
{
    const bool uses_buffers = !c.is_channel() || c.beside_bare;
    if (uses_buffers && c.initiates(role)) {
        local_.emplace(station.pd(), c);
    }
    if (uses_buffers && c.responds(role)) {
        exposed_.emplace(station.pd(), c);
    }
    crew_.add(*this);
}

End::~End()
{
    crew_.remove(*this);
}

void End::end_traffic()
{
    crew_.halt();
    traffic_.clear();
}

unsigned End::shares() const
{
    return std::min(case_.lcores(role_), case_.connections());
}

uint32_t End::busy_lanes(unsigned share) const
{
    const uint32_t lcores = case_.lcores(role_);
    return (case_.busy_qps + lcores - 1 - share) / lcores;
}

void End::refuse_qp()
{
    throw message::Invalid("a request for a QP that is not part of its test");
}

void End::expect(uint32_t round)
{
    crew_.halt();
    if (slices_++ == 0) {
        for (unsigned share = 0; share < shares() && busy_lanes(share) > 0; ++share) {
            traffic_.push_back(make_traffic(share));
        }
    }
    begin_round(round);
    for (const auto &part : traffic_) {
        part->expect();
    }
}

void End::start(Limit limit, bool lossy)
{
    crew_.halt();
    if (lossy && case_.loss.tx > 0) {
        inject_loss(case_.loss.tx);
    }
    uint64_t lanes = 0;
    uint64_t given = 0;
    for (unsigned index = 0; index < traffic_.size(); ++index) {
        lanes += busy_lanes(index);
        const uint64_t messages = limit.messages * lanes / case_.busy_qps - given;
        given += messages;
        traffic_[index]->start({messages, limit.seconds});
    }
    crew_.resume();
}

void End::inject_loss(double fraction)
{
    losing_ = fraction > 0;
    for (unsigned index = 0; index < crew_.lcores(); ++index) {
        // No two slices, workers or directions may drop in step.
        const uint64_t stream =
            (slices_ * RTE_MAX_LCORE + index) * 2 + static_cast<unsigned>(role_);
        const rdmadev_loss loss{.tx = fraction,
                                .seed = case_.loss.seed + stream * 0x9e37'79b9'7f4a'7c15};
        check(rdmadev_worker_inject_loss(station_.worker(index), &loss));
    }
}

void End::stop_losing()
{
    if (losing_) {
        crew_.halt();
        inject_loss(0);
        crew_.resume();
    }
}

void End::wrap_up(uint64_t peer_sent)
{
    // The first share is the main lcore's, and no other has anything to wrap up.
    traffic_.front()->wrap_up();
    const bool counts = case_.responds(role_) && (case_.uses_receives() || case_.is_channel());
    due_ = counts && !case_.test.latency ? peer_sent : 0;
    seen_at_ = rte_rdtsc();
    waited_seconds_ = 0;
}

bool End::settled()
{
    if (!finished()) {
        seen_at_ = rte_rdtsc();
        return false;
    }
    const uint64_t count = received();
    if (count + missing_ >= due_) {
        return true;
    }
    if (std::exchange(seen_, count) != count) {
        seen_at_ = rte_rdtsc();
    }
    const double waited = seconds_in(rte_rdtsc() - seen_at_);
    if (case_.is_reliable()) {
        if (waited > kPatienceSeconds) {
            throw std::runtime_error("what arrived does not match the requests that completed");
        }
        return false;
    }
    const bool spread = !case_.is_in_sight() || std::ranges::max(case_.spread) > 1;
    if (waited < (spread ? kStragglerSecondsAcrossLcores : kStragglerSeconds)) {
        return false;
    }
    missing_ = due_ - count;
    waited_seconds_ = waited;
    return true;
}

double End::conclude()
{
    crew_.halt();
    crew_.check();
    if (losing_) {
        inject_loss(0);
    }
    check_round();
    return waited_seconds_;
}

uint64_t End::sent() const
{
    uint64_t sum = 0;
    for (const auto &part : traffic_) {
        sum += part->sent();
    }
    return sum;
}

uint64_t End::received() const
{
    uint64_t sum = 0;
    for (const auto &part : traffic_) {
        sum += part->received();
    }
    return sum;
}

void End::drain(Ending &ending)
{
    crew_.halt();
    let_go();
    if (losing_) {
        inject_loss(0);
    }
    take_back(ending);
}

uint64_t growth_per_qp(uint64_t heap_before, uint32_t qps)
{
    return qps == 0 ? 0 : (std::max(app::heap_bytes(), heap_before) - heap_before) / qps;
}

} // namespace rdmadev::perf
