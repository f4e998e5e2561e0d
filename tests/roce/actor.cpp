// SPDX-License-Identifier: BSD-3-Clause
// How an actor posts what it has planned, and checks what comes back.
#include "actor.hpp"

#include "support/pattern.hpp"
#include "support/pools.hpp"

#include <fmt/core.h>
#include <rte_errno.h>

#include <algorithm>
#include <stdexcept>

namespace rdmadev::test {
namespace {

constexpr uint32_t kMostBuffers = 8;
constexpr uint32_t kMostSpareRoom = 300;

void require(bool holds, const char *what)
{
    if (!holds) {
        throw std::runtime_error(what);
    }
}

/// Enough if every request and receive is of the largest size.
size_t arena_size(const Script &script)
{
    return size_t{2} * (script.requests + 1) * (Actor::kMemorySize + 2 * kMostSpareRoom);
}

/// What the parcel received, which is then zeroed or freed.
Bytes unpack(const Parcel &parcel, size_t size, rte_mbuf *returned)
{
    require(returned == parcel.local.mbuf, "the posted mbuf was not handed back");
    if (returned != nullptr) {
        return contents(Mbuf(returned).get());
    }
    Bytes bytes = parcel.contents(size);
    parcel.fill(Bytes(size));
    return bytes;
}

} // namespace

Actor::Actor(Host &host, rte_mempool *pool, const SideOptions &options, const Script &script,
             Dice &dice)
    : side(host, options), script_(script), dice_(dice), cap_(side.qp.query().cap),
      signal_all_(options.signal_all), arena_(host.pd, pool, arena_size(script), dice),
      own_region_(host.worker, host.pd, kMostBuffers), lent_region_(host.worker, host.pd, 2),
      type_1_(host.worker, host.pd, RDMADEV_MW_TYPE_1),
      type_2_(host.worker, host.pd, RDMADEV_MW_TYPE_2)
{
    cap_.max_send_sge = std::min(cap_.max_send_sge, kMostBuffers);
    fill_pattern(side.memory.bytes(), dice.any());
}

Actor::~Actor() = default;

void Actor::face(Actor &peer)
{
    peer_ = &peer;
    const auto memory = peer.side.memory.bytes();
    model_.assign(memory.begin(), memory.end());
}

void Actor::post_sends()
{
    if (posted_ == steps_.size()) {
        for (uint32_t count = dice_.between(1, 4); count > 0 && !all_planned_; --count) {
            plan();
        }
    }
    std::vector<rdmadev_send_wr> batch;
    for (size_t index = posted_; index < steps_.size(); ++index) {
        if (script_.receives_first && !failed() &&
            steps_[index].message > peer_->receives_posted_) {
            break;
        }
        batch.push_back(steps_[index].request.wr());
    }
    const uint32_t accepted = side.qp.post(batch);
    require(accepted == batch.size() || rte_errno == ENOSPC, rdmadev_last_error());
    for (const rdmadev_send_wr &wr : std::span(batch).first(accepted)) {
        const Step &step = steps_[posted_++];
        if ((wr.flags & RDMADEV_SEND_INLINE) != 0) {
            step.parcel.fill(Bytes(step.size));
        }
    }
}

void Actor::post_receives()
{
    for (uint32_t count = dice_.between(1, 4); count > 0 && !draining_; --count) {
        const size_t outstanding = receives_posted_ - receives_completed_;
        if (outstanding == arrivals_.size() || outstanding == cap_.max_recv_wr) {
            return;
        }
        Arrival &arrival = arrivals_[outstanding];
        const auto room = static_cast<uint32_t>(arrival.data.size()) +
                          dice_.pick({0U, dice_.between(0, kMostSpareRoom)});
        arrival.parcel = arrival.expected.opcode == RDMADEV_WC_RECV && dice_.chance(0.3)
                             ? arena_.chain(room, cap_.max_recv_sge)
                             : arena_.list(room, cap_.max_recv_sge);
        side.post_recv(arrival.parcel.local, receives_posted_++);
    }
}

void Actor::check(const rdmadev_wc &wc)
{
    try {
        if ((wc.opcode & RDMADEV_WC_RECV) != 0) {
            check_receive(wc);
        } else {
            check_send(wc);
        }
    } catch (const std::runtime_error &error) {
        throw std::runtime_error(
            fmt::format("{}, at {}", error.what(), testing::PrintToString(wc)));
    }
}

void Actor::check_send(const rdmadev_wc &wc)
{
    while (posted_ > 0 && steps_.front().request.wr().wr_id < wc.wr_id) {
        const rdmadev_send_wr skipped = steps_.front().request.wr();
        const bool fills_mbuf = skipped.opcode == RDMADEV_WR_RDMA_READ && skipped.mbuf != nullptr;
        require(!failed() && !signal_all_ && !fills_mbuf &&
                    (skipped.flags & RDMADEV_SEND_SIGNALED) == 0,
                "an earlier completion is missing");
        retire(RDMADEV_WC_SUCCESS, nullptr);
    }
    require(posted_ > 0 && steps_.front().request.wr().wr_id == wc.wr_id,
            "no such request is waiting");
    const Step &step = steps_.front();
    require(wc.opcode == step.opcode, "the opcode is wrong");
    if (wc.status == RDMADEV_WC_SUCCESS) {
        require(!failed(), "a request succeeded after a failure");
        require(step.size == 0 || wc.byte_len == step.size, "the length is wrong");
    } else {
        check_failure(step, wc.status);
    }
    retire(wc.status, wc.mbuf);
}

void Actor::check_failure(const Step &step, rdmadev_wc_status status)
{
    if (failed()) {
        require(status == RDMADEV_WC_WR_FLUSH_ERR, "only flushes may follow a failure");
        return;
    }
    send_failure_ = status;
    // A QP that has refused a bad key is silent, so the NAK or an earlier answer is lost for good.
    const bool peer_refused = planned_bad_key_ && peer_->side.state() == RDMADEV_QPS_ERR;
    const bool peer_may_be_gone = peer_refused || peer_->planned_bad_key_;
    const bool explained =
        (status == RDMADEV_WC_REM_ACCESS_ERR && step.has_bad_key) ||
        (status == RDMADEV_WC_WR_FLUSH_ERR && peer_->planned_bad_key_) ||
        (status == RDMADEV_WC_RETRY_EXC_ERR &&
         (script_.may_run_out_of_retries || (script_.loses_packets && peer_may_be_gone))) ||
        (status == RDMADEV_WC_RNR_RETRY_EXC_ERR && step.message != 0 &&
         side.qp.query().rnr_retry != 7);
    require(explained, "nothing explains this failure");
}

void Actor::retire(rdmadev_wc_status status, rte_mbuf *returned)
{
    const Step step = std::move(steps_.front());
    steps_.pop_front();
    --posted_;
    if (status != RDMADEV_WC_SUCCESS) {
        unpack(step.parcel, step.size, returned);
        uncertain_.push_back(step.changes);
        return;
    }
    require(!step.has_bad_key, "a request with a bad key succeeded");
    if (!step.result.empty()) {
        require(unpack(step.parcel, step.size, returned) == step.result, "the result is wrong");
    } else if (step.parcel.local.mbuf != nullptr) {
        require(returned == nullptr, "an mbuf that was sent came back");
    } else {
        unpack(step.parcel, step.size, returned);
    }
    messages_acknowledged_ = std::max(messages_acknowledged_, step.message);
    if (step.on_success) {
        step.on_success();
    }
}

void Actor::check_receive(const rdmadev_wc &wc)
{
    require(receives_completed_ < receives_posted_ && wc.wr_id == receives_completed_,
            "this is not the oldest receive");
    const Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    ++receives_completed_;
    const Bytes data = unpack(arrival.parcel, arrival.data.size(), wc.mbuf);
    if (wc.status != RDMADEV_WC_SUCCESS) {
        require(wc.status == RDMADEV_WC_WR_FLUSH_ERR, "no receive has cause to fail");
        return;
    }
    require(++messages_received_ == receives_completed_, "a receive succeeded after a flush");
    const rdmadev_wc &expected = arrival.expected;
    require(wc.opcode == expected.opcode && wc.byte_len == expected.byte_len &&
                wc.flags == expected.flags && (wc.flags == 0 || wc.imm_data == expected.imm_data),
            "this is not the next message");
    require(data == arrival.data, "the data is wrong");
    if (arrival.on_success) {
        arrival.on_success();
    }
}

bool Actor::sends_over() const
{
    return all_planned_ && steps_.empty();
}

std::string Actor::status() const
{
    return fmt::format("QP {} in {}: {} of {} requests posted, from {}; {} of {} receives posted",
                       side.qp.num(), rdmadev_qp_state_name(side.state()), posted_, steps_.size(),
                       next_id_ - steps_.size(), receives_posted_ - receives_completed_,
                       arrivals_.size());
}

void Actor::drain()
{
    if (!std::exchange(draining_, true)) {
        side.qp.drain();
    }
}

bool Actor::drained() const
{
    return draining_ && side.qp.drained();
}

void Actor::audit() const
{
    require(receives_completed_ == receives_posted_, "a receive never came back");
    require(peer_->messages_received_ >= messages_acknowledged_,
            "a message that succeeded was never received");
    require(static_cast<bool>(is_zero(arena_.used())),
            "local memory was written outside a buffer, or after its completion");
    const auto memory = peer_->side.memory.bytes();
    Bytes expected = model_;
    for (const Range &range : uncertain_) {
        std::ranges::copy(memory.subspan(range.offset, range.size),
                          expected.begin() + range.offset);
    }
    require(std::equal(memory.begin(), memory.end(), expected.begin()),
            "the peer's memory differs from the model");
}

} // namespace rdmadev::test
