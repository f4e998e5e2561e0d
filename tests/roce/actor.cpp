// SPDX-License-Identifier: BSD-3-Clause
// How an actor posts what it has planned, and checks what comes back.
#include "actor.hpp"

#include "support/pattern.hpp"
#include "support/pools.hpp"

#include <fmt/core.h>
#include <rte_errno.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace rdmadev::test {
namespace {

constexpr uint32_t kMostBuffers = 8;
constexpr uint32_t kMostSpareRoom = 300;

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

void resize_at_random(Cq &cq, Dice &dice)
{
    const uint32_t size = dice.between(1, 16);
    const bool shrinks = size < cq.size();
    const int result = rdmadev_cq_resize(cq, size);
    require(result == 0 || (result == -EINVAL && shrinks), rdmadev_last_error());
}

SideOptions Actor::pick_options(Dice &dice)
{
    return {.cap = {.max_send_wr = dice.pick({1U, 2U, 7U, 64U}),
                    .max_recv_wr = dice.pick({1U, 3U, 64U}),
                    .max_send_sge = dice.between(1, 8),
                    .max_recv_sge = dice.between(1, 8),
                    .max_inline_data = dice.between(0, 400)},
            .signal_all = dice.chance(0.1),
            .memory_size = kMemorySize};
}

Actor::Actor(Side &own, rte_mempool *pool, const Script &script, Dice &dice, Stock *stock)
    : side(own), script_(script), dice_(dice), cap_(side.qp.query().cap), stock_(stock),
      arena_(own.host.pd, pool, dice), own_region_(own.host.worker, own.host.pd, kMostBuffers),
      lent_region_(own.host.worker, own.host.pd, 2),
      type_1_(own.host.worker, own.host.pd, RDMADEV_MW_TYPE_1),
      type_2_(own.host.worker, own.host.pd, RDMADEV_MW_TYPE_2)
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

bool Actor::post_sends()
{
    if (abandoned_) {
        return false;
    }
    const uint64_t first_new = next_id_;
    if (posted_ == steps_.size()) {
        for (uint32_t count = dice_.between(1, 4); count > 0 && !all_planned_; --count) {
            plan();
        }
    }
    const bool waits_for_receives =
        script_.receives_first && !failed() && peer_->stock_ == nullptr && !peer_->draining_;
    std::vector<rdmadev_send_wr> batch;
    for (size_t index = posted_; index < steps_.size(); ++index) {
        if (waits_for_receives && steps_[index].message > peer_->receives_posted_) {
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
    return accepted != 0 || next_id_ != first_new;
}

bool Actor::post_receives()
{
    if (draining_ || stock_ != nullptr) {
        return false;
    }
    const uint64_t before = receives_posted_;
    for (uint32_t count = dice_.between(1, 4); count > 0; --count) {
        const size_t outstanding = receives_posted_ - receives_completed_;
        if (outstanding == arrivals_.size() || outstanding == cap_.max_recv_wr) {
            break;
        }
        Arrival &arrival = arrivals_[outstanding];
        const auto room = static_cast<uint32_t>(arrival.data.size()) +
                          dice_.pick({0U, dice_.between(0, kMostSpareRoom)});
        arrival.parcel = arrival.expected.opcode == RDMADEV_WC_RECV && dice_.chance(0.3)
                             ? arena_.chain(room, cap_.max_recv_sge)
                             : arena_.list(room, cap_.max_recv_sge);
        side.post_recv(arrival.parcel.local, receives_posted_++);
    }
    return receives_posted_ != before;
}

void Actor::check(const rdmadev_wc &wc)
{
    try {
        require(!abandoned_, "a completion outlived the reset of its QP");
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
        require(!failed() && !script_.signal_all && !fills_mbuf &&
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
    const bool disconnected = script_.managed && peer_->interrupted_;
    const bool explained = (status == RDMADEV_WC_REM_ACCESS_ERR &&
                            (step.has_bad_key || (step.uses_loan && peer_->recalled_early_))) ||
                           (status == RDMADEV_WC_LOC_PROT_ERR && step.has_bad_lkey) ||
                           (status == RDMADEV_WC_WR_FLUSH_ERR &&
                            (peer_->planned_bad_key_ || interrupted_ || disconnected)) ||
                           (status == RDMADEV_WC_RETRY_EXC_ERR &&
                            (script_.may_run_out_of_retries || peer_->explains_silence())) ||
                           (status == RDMADEV_WC_RNR_RETRY_EXC_ERR && step.message != 0 &&
                            side.qp.query().rnr_retry != 7);
    require(explained, "nothing explains this failure");
}

/// Whether its QP has stopped answering, and had cause to.
bool Actor::explains_silence() const
{
    // After a bad key both QPs are silent, so a NAK or an earlier answer may be lost for good.
    const bool refusal = script_.loses_packets && (planned_bad_key_ || peer_->planned_bad_key_);
    return interrupted_ || ((refusal || planned_bad_lkey_) && side.state() == RDMADEV_QPS_ERR);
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
    require(!step.has_bad_key && !step.has_bad_lkey, "a request with a bad key succeeded");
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

Parcel Actor::take_receive(uint64_t wr_id)
{
    if (stock_ == nullptr) {
        require(receives_completed_ < receives_posted_ && wr_id == receives_completed_,
                "this is not the oldest receive");
        return arrivals_.front().parcel;
    }
    require(!arrivals_.empty(), "the SRQ gave a receive for no message");
    require(wr_id >= std::exchange(next_shared_receive_, wr_id + 1),
            "the SRQ gave receives out of order");
    ++receives_posted_;
    return stock_->take(wr_id);
}

void Actor::check_receive(const rdmadev_wc &wc)
{
    const Parcel parcel = take_receive(wc.wr_id);
    const Arrival arrival = std::move(arrivals_.front());
    arrivals_.pop_front();
    ++receives_completed_;
    const Bytes data = unpack(parcel, arrival.data.size(), wc.mbuf);
    if (wc.status != RDMADEV_WC_SUCCESS) {
        require(wc.status == RDMADEV_WC_WR_FLUSH_ERR ||
                    (wc.status == RDMADEV_WC_LOC_ACCESS_ERR && recalled_early_),
                "no receive has cause to fail");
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
    if (abandoned_) {
        return "a QP that was reset or destroyed";
    }
    return fmt::format("QP {} in {}: {} of {} requests posted, from {}; {} of {} receives posted",
                       side.qp.num(), rdmadev_qp_state_name(side.state()), posted_, steps_.size(),
                       next_id_ - steps_.size(), receives_posted_ - receives_completed_,
                       arrivals_.size());
}

bool Actor::drain()
{
    if (std::exchange(draining_, true)) {
        return false;
    }
    if (!abandoned_) {
        side.qp.drain();
    }
    final_memory_.assign(side.memory.bytes().begin(), side.memory.bytes().end());
    return true;
}

void Actor::interrupt()
{
    interrupted_ = true;
    drain();
}

void Actor::abandon()
{
    abandoned_ = all_planned_ = true;
    interrupt();
    for (size_t index = 0; index < steps_.size(); ++index) {
        const Step &step = steps_[index];
        uncertain_.push_back(step.changes);
        step.parcel.forget(step.size);
        if (index >= posted_) {
            rte_pktmbuf_free(step.parcel.local.mbuf);
        }
    }
    steps_.clear();
    for (; receives_completed_ < receives_posted_; ++receives_completed_) {
        arrivals_.front().parcel.forget(arrivals_.front().data.size());
        arrivals_.pop_front();
    }
    if (stock_ != nullptr) {
        stock_->allow_losses();
    }
}

bool Actor::drained() const
{
    return abandoned_ || (draining_ && side.qp.drained());
}

void Actor::audit() const
{
    require(receives_completed_ == receives_posted_, "a receive never came back");
    require(peer_->abandoned_ || peer_->messages_received_ >= messages_acknowledged_,
            "a message that succeeded was never received");
    arena_.require_clean();
    require(std::memcmp(final_memory_.data(), side.memory.bytes().data(), kMemorySize) == 0,
            "memory was written after its QP had stopped");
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
