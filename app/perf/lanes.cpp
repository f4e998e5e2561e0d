// SPDX-License-Identifier: BSD-3-Clause
#include "lanes.hpp"

#include "pace.hpp"
#include "verify.hpp"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace rdmadev::perf {
namespace {

uint64_t count_flushed(std::span<const rdmadev_wc> taken)
{
    return std::ranges::count(taken, RDMADEV_WC_WR_FLUSH_ERR, &rdmadev_wc::status);
}

[[noreturn]] void fail_first(std::span<const rdmadev_wc> taken)
{
    fail_completion(*std::ranges::find_if(
        taken, [](const rdmadev_wc &wc) { return wc.status != RDMADEV_WC_SUCCESS; }));
}

} // namespace

std::string describe(const rdmadev_wc &wc)
{
    return fmt::format("{} on QP {:#x} completed with {}. {}", rdmadev_wc_opcode_name(wc.opcode),
                       wc.qp_num, rdmadev_wc_status_name(wc.status),
                       rdmadev_wc_status_advice(wc.status));
}

void fail_completion(const rdmadev_wc &wc)
{
    if (wc.status == RDMADEV_WC_WR_FLUSH_ERR) {
        throw Symptom(describe(wc));
    }
    throw std::runtime_error(describe(wc));
}

void fail_post()
{
    throw std::runtime_error(fmt::format("a request was refused: {}", rdmadev_last_error()));
}

Sender::Sender(const Case &c, const Share &share, const Buffers &local, RemoteBuffers remote,
               Credits *credits)
    : case_(c), worker_(share.worker), cq_(share.send_cq), credits_(credits), window_(c.window()),
      flags_(c.inline_size == 0 ? 0 : uint16_t{RDMADEV_SEND_INLINE}),
      ends_signalled_(!c.is_ping_pong()),
      personal_(c.verify || c.is_numbered() ||
                (c.transport == RDMADEV_QPT_UD && c.groups < c.busy_qps))
{
    rdmadev_send_wr model{.wr_id = kUnsignalled, .opcode = c.opcode, .flags = flags_};
    for (const Link *link : share.busy) {
        const uint32_t lane = link->tag.lane;
        if (lane < c.groups) {
            if (c.transport == RDMADEV_QPT_UD) {
                model.ud = {share.ah, link->peer_qp_num, RDMADEV_DEFAULT_QKEY};
            } else {
                model.atomic = {kFiller, kFiller}; // This compare-and-swap succeeds every time.
            }
            auto &ring = rings_.emplace_back(local, lane, c.slots + c.burst - 1, c.sge, 0, model);
            for (MessageId id = message_id(lane, 0); rdmadev_send_wr & request : ring.requests) {
                request.remote_addr = remote.address + local.index_of(id++) * remote.stride;
                request.rkey = remote.rkey;
            }
        }
        // Lanes take the groups in turn, and so do those of one lcore.
        auto &ring = rings_[lanes_.size() % rings_.size()];
        lanes_.push_back({link->qp, ring.requests.data(), lane, link->peer_qp_num});
    }
}

void Sender::start(uint64_t messages)
{
    share_out(messages, lanes_.size(), next_lane_, [this](size_t index, uint64_t share) {
        lanes_[index].limit += share;
        top_up(lanes_[index], false);
    });
}

void Sender::wind_down()
{
    const uint64_t every = case_.signal_every;
    for (Lane &lane : lanes_) {
        lane.limit = std::min(lane.limit, (lane.posted + every - 1) / every * every);
    }
}

void Sender::prepare(MessageId id)
{
    const Lane &lane = lanes_[lane_of(id)];
    if (lane.limit >= lane.completed + window_ || lane.posted < lane.limit) {
        return;
    }
    prepared_ = {id, lane.qp, lane.requests[remainder(place_of(id), case_.slots)]};
    if (unlikely(personal_)) {
        personalise({&prepared_.request, 1}, lane, place_of(id));
    }
    if (remainder(lane.posted + 1, case_.signal_every) == 0) {
        prepared_.request.wr_id = message_id(lane_of(id), lane.posted);
        prepared_.request.flags |= RDMADEV_SEND_SIGNALED;
    }
}

void Sender::send_unprepared(MessageId id)
{
    prepared_.id = kNoMessage;
    Lane &lane = lanes_[lane_of(id)];
    if (likely(++lane.limit <= lane.completed + window_)) {
        post(lane, 1, place_of(id));
    }
    rdmadev_worker_poll(worker_);
}

void Sender::flush()
{
    if (!case_.is_reliable()) {
        return;
    }
    for (size_t index = 0; index < lanes_.size(); ++index) {
        const Lane &lane = lanes_[index];
        if (lane.completed < lane.posted) {
            const rdmadev_send_wr empty{.wr_id = message_id(index, lane.posted - 1),
                                        .opcode = RDMADEV_WR_RDMA_WRITE,
                                        .flags = RDMADEV_SEND_SIGNALED};
            if (rdmadev_post_send(lane.qp, &empty, 1) != 1) {
                fail_post();
            }
            ++awaited_;
        }
    }
}

void Sender::top_up_on_credit(Lane &lane, bool after_read)
{
    if (after_read) {
        credits_->take_answer(lane.number);
    }
    post_until(lane, std::min(lane.limit, credits_->allowed(lane.number)));
    const MessageId last = message_id(&lane - lanes_.data(), lane.posted - 1);
    if (credits_->ask(lane.qp, lane.number, last, lane.posted, lane.posted == lane.limit)) {
        ++awaited_;
    }
}

void Sender::personalise(std::span<rdmadev_send_wr> burst, const Lane &lane, uint64_t place) const
{
    for (MessageId id = message_id(lane.number, place); rdmadev_send_wr & request : burst) {
        request.imm_data = static_cast<uint32_t>(id);
        if (case_.transport == RDMADEV_QPT_UD) {
            request.ud.qp_num = lane.peer_qp_num;
        } else if (case_.test.verb == Verb::kAtomic) {
            request.atomic = atomic_operands(case_.opcode, id);
        }
        ++id;
    }
}

void Sender::account(std::span<const rdmadev_wc> taken)
{
    awaited_ -= taken.size() - std::ranges::count(taken, kUnsignalled, &rdmadev_wc::wr_id);
    flushed_ += count_flushed(taken);
}

void Sender::fail(std::span<const rdmadev_wc> taken)
{
    account(taken);
    fail_first(taken);
}

uint64_t Sender::collect()
{
    account({wc_.data(), rdmadev_cq_poll(cq_, wc_.data(), kCompletionBurst)});
    return std::exchange(flushed_, 0);
}

Receiver::Receiver(const Case &c, const Share &share, const Buffers &buffers, Credits *credits)
    : case_(c), buffers_(buffers), cq_(share.recv_cq), srq_(share.srq), credits_(credits),
      numbered_(c.is_numbered()),
      header_size_(c.transport == RDMADEV_QPT_UD ? RDMADEV_GRH_SIZE : 0),
      ring_(buffers, share.busy.front()->tag.lane, c.slots + kCompletionBurst - 1, c.sge,
            header_size_, {}),
      list_(c.sge), next_place_(c.busy_qps)
{
    for (const Link *link : share.busy) {
        const uint64_t room = srq_ != nullptr ? share.srq_depth - stock_ : UINT32_MAX;
        for (uint32_t place = 0; place < std::min<uint64_t>(c.receive_depth(), room); ++place) {
            if (c.verify) {
                const MessageId id = message_id(link->tag.lane, place);
                spoil_pattern(buffers.of(id).bytes, id);
                post_own_buffer(link->qp, buffers.index_of(id));
            } else {
                post_shared_buffers(link->qp, 1);
            }
        }
    }
}

void Receiver::post_own_buffer(rdmadev_qp *qp, size_t index)
{
    const rdmadev_recv_wr request{.wr_id = index,
                                  .num_sge = buffers_.all()[index].cut(list_, header_size_),
                                  .sg_list = list_.data()};
    post(qp, &request, 1);
}

void Receiver::grant(std::span<const rdmadev_wc> taken)
{
    for (const rdmadev_wc &wc : taken) {
        credits_->grant(lane_number(wc));
    }
}

void Receiver::check(const rdmadev_wc &wc, MessageId id) const
{
    if (case_.test.verb == Verb::kWrite) {
        check_received(buffers_.of(id).bytes, wc.byte_len, id);
        return;
    }
    const std::span bytes = buffers_.all()[wc.wr_id].bytes;
    check_received(bytes, wc.byte_len - header_size_, id);
    spoil_pattern(bytes, id + case_.slots); // That is the next here, unless one is lost or shared.
}

void Receiver::fail(std::span<const rdmadev_wc> taken)
{
    flushed_ += count_flushed(taken);
    fail_first(taken);
}

uint64_t Receiver::collect()
{
    const std::span taken{wc_.data(), rdmadev_cq_poll(cq_, wc_.data(), kCompletionBurst)};
    stock_ -= taken.size();
    return std::exchange(flushed_, 0) + count_flushed(taken);
}

} // namespace rdmadev::perf
