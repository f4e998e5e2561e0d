// SPDX-License-Identifier: BSD-3-Clause
#include "end.hpp"

#include "control.hpp"
#include "verify.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <rte_lcore.h>
#include <rte_malloc.h>

#include <algorithm>

namespace rdmadev::perf {
namespace {

/// A CQ cannot overrun and is emptied at each turn, so a larger one would only take more cache.
constexpr uint32_t kLargestCq = 1024;
constexpr uint32_t kUsualSrq = 4096;
/// Attempts to connect that are under way at once. Any port's queues hold as many requests.
constexpr uint32_t kAttempts = 256;
/// How long to wait for what was sent before the peer said so. On one lcore and its port, it
/// is here already.
constexpr double kStragglerSeconds = 0.001;
constexpr double kStragglerSecondsAcrossLcores = 0.1;
/// For what needs nothing more from the peer.
constexpr double kPatienceSeconds = 10;

/// How many of the first @p lanes fall to a share.
uint32_t lanes_on(unsigned share, uint32_t lanes, uint32_t lcores)
{
    return (lanes + lcores - 1 - share) / lcores;
}

} // namespace

End::End(Station &station, Crew &crew, const Case &c, Role role, uint32_t mtu)
    : station_(station), crew_(crew), case_(c), role_(role), mtu_(mtu),
      conn_(rdmadev_conn_param_default()), links_(c.connections())
{
    conn_.timeout = c.timeout;
    conn_.lazy_acks = c.lazy_acks;
    if (c.initiates(role)) {
        local_.emplace(station.pd(), c);
    }
    if (c.responds(role)) {
        exposed_.emplace(station.pd(), c);
    }
    if (c.needs_credits) {
        credits_.emplace(station.pd(), c);
    }
    for (unsigned index = 0; index < std::min(c.lcores(role), c.connections()); ++index) {
        add_share(index);
    }
    crew_.add(*this);
}

End::~End()
{
    crew_.remove(*this);
}

void End::add_share(unsigned index)
{
    Share &share = shares_.emplace_back(Share{.worker = station_.worker(index)});
    const uint64_t lanes = std::max(lanes_on(index, case_.busy_qps, case_.lcores(role_)), 1U);
    const auto for_lanes = [&](uint32_t each, uint32_t most) {
        return static_cast<uint32_t>(std::min<uint64_t>(lanes * each, most));
    };
    const uint32_t receives = case_.receive_depth();
    share.send_cq = Cq(share.worker, for_lanes(case_.send_depth(), kLargestCq));
    share.recv_cq = Cq(share.worker, for_lanes(receives, kLargestCq));
    if (case_.srq && exposed_) {
        // Credits promise each QP receives of its own.
        share.srq_depth =
            for_lanes(receives, credits_ ? UINT32_MAX : std::max(receives, kUsualSrq));
        share.srq =
            Srq(share.worker, {.pd = station_.pd(), .max_wr = share.srq_depth, .max_sge = 1});
    }
}

RemoteBuffers End::describe_exposed() const
{
    RemoteBuffers exposed = exposed_ ? exposed_->describe() : RemoteBuffers{};
    if (credits_) {
        credits_->describe(exposed);
    }
    return exposed;
}

void End::meet(const rdmadev_address &peer, RemoteBuffers remote)
{
    peer_ = peer;
    remote_ = remote;
    if (credits_) {
        credits_->meet(remote);
    }
    if (case_.transport == RDMADEV_QPT_UD && local_) {
        for (Share &share : shares_) {
            share.ah = Ah(share.worker, station_.pd(), {.gid = peer.gid});
        }
    }
}

Link &End::create_qp(uint32_t lane)
{
    const Share &share = shares_[lane % case_.lcores(role_)];
    Link &link = links_[lane];
    link.tag = {this, lane};
    const bool receives = exposed_ && case_.uses_receives();
    link.qp = Qp(share.worker, {.pd = station_.pd(),
                                .send_cq = share.send_cq,
                                .recv_cq = share.recv_cq,
                                .cap = {.max_send_wr = case_.send_depth(),
                                        .max_recv_wr = receives ? case_.receive_depth() : 1,
                                        .max_send_sge = 1,
                                        .max_recv_sge = 1,
                                        .max_inline_data = case_.inline_size},
                                .context = &link.tag,
                                .type = case_.transport,
                                .srq = share.srq});
    if (case_.transport == RDMADEV_QPT_UD) {
        link.qp.enable();
    }
    return link;
}

void End::connect_more(uint64_t token)
{
    for (; begun_ < links_.size() && begun_ - established_ < kAttempts; ++begun_) {
        Link &link = create_qp(begun_);
        const PrivateData data(message::Lane{token, begun_, link.qp.num()});
        const rdmadev_cm_param param{.private_data = data.data(),
                                     .private_data_len = data.size(),
                                     .conn = &conn_,
                                     .mtu = mtu_,
                                     .context = &link.tag};
        if (case_.transport == RDMADEV_QPT_UD) {
            check(rdmadev_lookup(shares_[begun_ % case_.lcores(role_)].worker, &peer_, &param));
        } else {
            link.qp.connect(peer_, param);
        }
    }
}

void End::accept(const rdmadev_cm_event &request, const message::Lane &lane)
{
    const bool datagram = case_.transport == RDMADEV_QPT_UD;
    if (request.qp_type != case_.transport || lane.index >= links_.size() || slices_ > 0) {
        throw message::Invalid("a request for a QP that is not part of its test");
    }
    Link &link = links_[lane.index];
    if (link.qp.get() == nullptr) {
        create_qp(lane.index).peer_qp_num = lane.qp_num;
        established_ += datagram ? 1 : 0;
    } else if (!datagram) { // A lookup is repeated if its answer is lost.
        throw message::Invalid(fmt::format("two requests for QP {}", lane.index));
    }
    link.qp.accept(request.request, {.conn = &conn_});
}

void End::on_event(const rdmadev_cm_event &event, uint32_t lane)
{
    if (event.type == RDMADEV_CM_ESTABLISHED || event.type == RDMADEV_CM_RESOLVED) {
        links_[lane].peer_qp_num = event.qp_num;
        ++established_;
    } else if (!letting_go_) {
        throw Symptom(fmt::format("QP {} of the test: {}", lane, describe(event)));
    }
}

template <class Act> void End::for_round(Act act) const
{
    for (uint32_t lane = 0; lane < case_.busy_qps && round_begin_ < round_end_; ++lane) {
        for (uint64_t place = round_begin_; place < round_end_; ++place) {
            const MessageId id = message_id(lane, place);
            if (local_) {
                act(case_.opcode, Place::kLocal, local_->of(id).bytes, id);
            }
            if (exposed_) {
                act(case_.opcode, Place::kRemote, exposed_->of(id).bytes, id);
            }
        }
    }
}

void End::expect(uint32_t round)
{
    crew_.halt();
    if (slices_++ == 0) {
        for (const Link &link : std::span{links_}.first(case_.busy_qps)) {
            shares_[link.tag.lane % case_.lcores(role_)].busy.push_back(&link);
        }
        for (const Share &share : shares_) {
            if (!share.busy.empty()) {
                traffic_.push_back(Traffic::make({case_, role_, share, local_, exposed_, remote_,
                                                  credits_ ? &*credits_ : nullptr, round_trips_}));
            }
        }
    }
    round_begin_ = round_end_;
    round_end_ += round;
    for_round(stage);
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
    for (size_t index = 0; index < traffic_.size(); ++index) {
        lanes += shares_[index].busy.size();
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
    due_ = exposed_ && case_.uses_receives() && !case_.test.latency ? peer_sent : 0;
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
    const bool spread = case_.on_nic || std::ranges::max(case_.spread) > 1;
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
    for_round(confirm);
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

void End::check_sends()
{
    for (const auto &part : traffic_) {
        part->check_sends();
    }
}

void End::drain(Ending &ending)
{
    crew_.halt();
    let_go();
    if (losing_) {
        inject_loss(0);
    }
    for (Link &link : links_) {
        if (link.qp.get() != nullptr) {
            link.qp.drain();
        }
    }
    Deadline patience(kPatienceSeconds);
    for (const Link &link : links_) {
        while (link.qp.get() != nullptr && !link.qp.drained()) {
            if (patience.passed()) {
                ending.buffers_returned = false;
                return;
            }
            station_.poll(crew_.lcores());
            for (const auto &part : traffic_) {
                ending.flushed_requests += part->collect();
            }
        }
    }
    for (const auto &part : traffic_) {
        ending.flushed_requests += part->collect();
        ending.buffers_returned = ending.buffers_returned && part->all_returned();
    }
}

uint64_t heap_bytes()
{
    const struct mallinfo2 c_heap = mallinfo2();
    uint64_t bytes = c_heap.uordblks + c_heap.hblkhd;
    for (unsigned index = 0; index < rte_socket_count(); ++index) {
        rte_malloc_socket_stats stats{};
        rte_malloc_get_socket_stats(rte_socket_id_by_idx(index), &stats);
        bytes += stats.heap_allocsz_bytes;
    }
    return bytes;
}

uint64_t growth_per_qp(uint64_t heap_before, uint32_t qps)
{
    return qps == 0 ? 0 : (std::max(heap_bytes(), heap_before) - heap_before) / qps;
}

} // namespace rdmadev::perf
