// SPDX-License-Identifier: BSD-3-Clause
#include "qp_end.hpp"

#include "control.hpp"
#include "verify.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rdmadev::perf {
namespace {

/// A CQ cannot overrun and is emptied at each turn, so a larger one would only take more cache.
constexpr uint32_t kLargestCq = 1024;
constexpr uint32_t kUsualSrq = 4096;

} // namespace

QpEnd::QpEnd(Station &station, Crew &crew, const Case &c, Role role, uint32_t mtu)
    : End(station, crew, c, role), mtu_(mtu), conn_(rdmadev_conn_param_default()),
      links_(c.connections())
{
    conn_.timeout = c.timeout;
    conn_.lazy_acks = c.lazy_acks;
    conn_.go_back_n = !c.selective_recovery;
    if (c.needs_credits) {
        credits_.emplace(station.pd(), c);
    }
    for (unsigned index = 0; index < shares(); ++index) {
        add_share(index);
    }
}

void QpEnd::add_share(unsigned index)
{
    Share &share = shares_.emplace_back(Share{.worker = station().worker(index)});
    const uint64_t lanes = std::max(busy_lanes(index), 1U);
    const auto for_lanes = [&](uint32_t each, uint32_t most) {
        return static_cast<uint32_t>(std::min<uint64_t>(lanes * each, most));
    };
    const uint32_t receives = case_.receive_depth();
    share.send_cq = Cq(share.worker, for_lanes(case_.send_depth(), kLargestCq));
    share.recv_cq = Cq(share.worker, for_lanes(receives, kLargestCq));
    if (case_.srq && exposed()) {
        // Credits promise each QP receives of its own.
        share.srq_depth =
            for_lanes(receives, credits_ ? UINT32_MAX : std::max(receives, kUsualSrq));
        share.srq = Srq(share.worker,
                        {.pd = station().pd(), .max_wr = share.srq_depth, .max_sge = case_.sge});
    }
}

message::Directions QpEnd::directions() const
{
    RemoteBuffers buffers = exposed() ? exposed()->describe() : RemoteBuffers{};
    if (credits_) {
        credits_->describe(buffers);
    }
    return {buffers};
}

void QpEnd::meet(const rdmadev_address &peer, const message::Directions &directions)
{
    peer_ = peer;
    remote_ = directions.buffers;
    if (credits_) {
        credits_->meet(remote_);
    }
    if (case_.transport == RDMADEV_QPT_UD && local()) {
        for (Share &share : shares_) {
            share.ah = Ah(share.worker, station().pd(), {.gid = peer.gid});
        }
    }
}

Link &QpEnd::create_qp(uint32_t lane)
{
    const Share &share = shares_[share_of(lane)];
    Link &link = links_[lane];
    link.tag = {this, lane};
    const bool receives = exposed() && case_.uses_receives();
    link.qp = Qp(share.worker, {.pd = station().pd(),
                                .send_cq = share.send_cq,
                                .recv_cq = share.recv_cq,
                                .cap = {.max_send_wr = case_.send_depth(),
                                        .max_recv_wr = receives ? case_.receive_depth() : 1,
                                        .max_send_sge = case_.sge,
                                        .max_recv_sge = case_.sge,
                                        .max_inline_data = case_.inline_size},
                                .context = &link.tag,
                                .type = case_.transport,
                                .srq = share.srq});
    if (case_.transport == RDMADEV_QPT_UD) {
        link.qp.enable();
    }
    return link;
}

bool QpEnd::connect_more(uint64_t token)
{
    const bool calls = role() == Role::kClient;
    for (; calls && begun_ < links_.size() && begun_ - established_ < kAttempts; ++begun_) {
        Link &link = create_qp(begun_);
        const PrivateData data(message::Lane{token, begun_, link.qp.num()});
        const rdmadev_cm_param param{.private_data = data.data(),
                                     .private_data_len = data.size(),
                                     .conn = &conn_,
                                     .mtu = mtu_,
                                     .context = &link.tag};
        if (case_.transport == RDMADEV_QPT_UD) {
            check(rdmadev_lookup(shares_[share_of(begun_)].worker, &peer_, &param));
        } else {
            link.qp.connect(peer_, param);
        }
    }
    return established_ == links_.size();
}

void QpEnd::accept(const rdmadev_cm_event &request, const message::Lane &lane)
{
    const bool datagram = case_.transport == RDMADEV_QPT_UD;
    if (request.qp_type != case_.transport || lane.index >= links_.size() || has_begun()) {
        refuse_qp();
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

void QpEnd::on_event(const rdmadev_cm_event &event, uint32_t lane)
{
    if (event.type == RDMADEV_CM_ESTABLISHED || event.type == RDMADEV_CM_RESOLVED) {
        if (links_[lane].qp.query().selective_recovery != case_.selective_recovery) {
            throw Symptom(
                fmt::format("QP {} of the test: the peer declined selective recovery", lane));
        }
        links_[lane].peer_qp_num = event.qp_num;
        ++established_;
    } else if (!is_letting_go()) {
        throw Symptom(fmt::format("QP {} of the test: {}", lane, describe(event)));
    }
}

template <class Act> void QpEnd::for_round(Act act) const
{
    for (uint32_t lane = 0; lane < case_.busy_qps && round_begin_ < round_end_; ++lane) {
        for (uint64_t place = round_begin_; place < round_end_; ++place) {
            const MessageId id = message_id(lane, place);
            if (local()) {
                act(case_.opcode, Place::kLocal, local()->of(id).bytes, id);
            }
            if (exposed()) {
                act(case_.opcode, Place::kRemote, exposed()->of(id).bytes, id);
            }
        }
    }
}

std::unique_ptr<Traffic> QpEnd::make_traffic(unsigned index)
{
    Share &share = shares_[index];
    for (uint32_t lane = index; lane < case_.busy_qps; lane += case_.lcores(role())) {
        share.busy.push_back(&links_[lane]);
    }
    auto traffic = QpTraffic::make({case_, role(), share, local(), exposed(), remote_,
                                    credits_ ? &*credits_ : nullptr, round_trips()});
    parts_.push_back(traffic.get());
    return traffic;
}

void QpEnd::begin_round(uint32_t messages)
{
    round_begin_ = round_end_;
    round_end_ += messages;
    for_round(stage);
}

void QpEnd::check_round() const
{
    for_round(confirm);
}

void QpEnd::check_sends()
{
    for (QpTraffic *part : parts_) {
        part->check_sends();
    }
}

void QpEnd::take_back(Ending &ending)
{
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
            poll_workers();
            for (QpTraffic *part : parts_) {
                ending.flushed_requests += part->collect();
            }
        }
    }
    for (QpTraffic *part : parts_) {
        ending.flushed_requests += part->collect();
        ending.buffers_returned = ending.buffers_returned && part->all_returned();
    }
}

} // namespace rdmadev::perf
