// SPDX-License-Identifier: BSD-3-Clause
// The requester's listening half: the peer's progress, its responses, and its silence.

#include "kernel_clock.hpp"
#include "requester.hpp"
#include "shm_worker.hpp"

namespace rdmadev::shm {
namespace {

constexpr const char *kCorruptLane =
    "The peer's ring is corrupt: look for a stray write in its process.";

rdmadev_wc_status believe(uint32_t refusal) noexcept
{
    constexpr std::array kPossible{RDMADEV_WC_REM_INV_REQ_ERR, RDMADEV_WC_REM_ACCESS_ERR,
                                   RDMADEV_WC_REM_OP_ERR, RDMADEV_WC_RNR_RETRY_EXC_ERR};
    const auto *found = std::ranges::find(kPossible, refusal);
    return found != kPossible.end() ? *found : RDMADEV_WC_BAD_RESP_ERR;
}

} // namespace

void Requester::finish_pushes(uint32_t count) noexcept
{
    soft::SendQueue &sends = qp_.sends();
    const soft::SendRing ring = sends.ring();
    uint32_t position = sends.finished();
    uint32_t left = count;
    if (count == pushes_sent_ - pushes_done_ && fetches_ == 0) {
        position = cursor_; // That is all that was sent, so there is no need to count.
        left = 0;
    }
    while (position != cursor_) {
        left -= ring.skip(position, cursor_, left, [](soft::Control control, uint32_t /*length*/) {
            return control.is_one_block_without(0) && control.opcode() <= RDMADEV_WR_SEND_WITH_IMM;
        });
        const Request request{ring, position};
        const bool is_push = position != cursor_ && core::kPushes.has(request.opcode());
        if (position == cursor_ || core::kFetches.has(request.opcode()) || (is_push && left == 0)) {
            break;
        }
        left -= is_push ? 1 : 0;
        position = request.end();
    }
    pushes_done_ += count - left;
    sends.finish_up_to(position);
}

inline bool Requester::take_acks() noexcept
{
    const uint32_t done =
        pairing_.peer().lane->progress.pushes_done.load(std::memory_order_acquire);
    // A response may have told of more than the count does yet.
    const auto news = static_cast<int32_t>(done - pushes_done_);
    if (news > static_cast<int32_t>(pushes_sent_ - pushes_done_)) [[unlikely]] {
        return false;
    }
    if (news > 0) {
        finish_pushes(static_cast<uint32_t>(news));
    }
    return true;
}

rdmadev_wc_status Requester::take_responses(uint32_t limit, uint32_t &units) noexcept
{
    soft::SendQueue &sends = qp_.sends();
    soft::LastRegion region;
    while (fetches_ != 0 && units < limit && responses_.has_records()) {
        Records records = responses_.peek();
        do {
            Record record{};
            const std::byte *data =
                records.take(record) ? records.take_payload(record.size) : nullptr;
            if (data == nullptr || fetches_ == 0) [[unlikely]] {
                return RDMADEV_WC_BAD_RESP_ERR;
            }
            if (!core::kFetches.has(Request{sends.ring(), sends.finished()}.opcode())) {
                finish_pushes(pushes_sent_ - pushes_done_); // The peer works in order.
            }
            const Request request{sends.ring(), sends.finished()};
            const uint32_t left = request.header().length - fetched_;
            if (record.opcode != request.opcode() || record.size > left) [[unlikely]] {
                return RDMADEV_WC_BAD_RESP_ERR;
            }
            if (!qp_.memory().scatter(request.segments(), scattered_, fetched_, data, record.size,
                                      region)) [[unlikely]] {
                return RDMADEV_WC_LOC_PROT_ERR;
            }
            units += units_for(record.size);
            fetched_ += record.size;
            if (record.size == left) {
                fetched_ = 0;
                --fetches_;
                sends.finish_up_to(request.end());
            }
        } while (!records.empty());
        responses_.keep(records);
        pairing_.own().progress.responses_read.store(responses_.position(),
                                                     std::memory_order_release);
    }
    if (units != 0) {
        finish_pushes(0); // Key changes may follow.
        pairing_.notify();
    }
    return RDMADEV_WC_SUCCESS;
}

inline void Requester::note_stalls() noexcept
{
    const uint32_t stalls = pairing_.peer().lane->progress.stalls.load(std::memory_order_relaxed);
    if (stalls != stalls_seen_) [[unlikely]] {
        qp_.counters().rnr_nak_retry_err.add(stalls - std::exchange(stalls_seen_, stalls));
    }
}

uint32_t Requester::take_answers() noexcept
{
    if (!pairing_.is_mutual()) [[unlikely]] {
        return 0;
    }
    const Lane &peer = *pairing_.peer().lane;
    // First, since all that the peer did before it refused must count.
    const uint32_t refusal = reliable_ ? peer.status.refusal.load(std::memory_order_acquire) : 0;
    const uint32_t finished = qp_.sends().finished();
    uint32_t units = 0;
    rdmadev_wc_status status = fetches_ != 0
                                   ? take_responses(refusal != 0 ? UINT32_MAX : kQuantum, units)
                                   : RDMADEV_WC_SUCCESS;
    // While it only waits for responses, it leaves the peer's line alone.
    if (reliable_ && status == RDMADEV_WC_SUCCESS && pushes_sent_ != pushes_done_) {
        status = take_acks() ? status : RDMADEV_WC_BAD_RESP_ERR;
    }
    if (units == 0 || qp_.sends().finished() != finished) {
        units += requests_.note_read(peer.progress.requests_read.load(std::memory_order_acquire)) ||
                         qp_.sends().finished() != finished
                     ? 1
                     : 0;
        note_stalls();
    }
    if (status == RDMADEV_WC_SUCCESS && refusal != 0) [[unlikely]] {
        status = believe(refusal);
    }
    if (status != RDMADEV_WC_SUCCESS) [[unlikely]] {
        fail(status, status == RDMADEV_WC_BAD_RESP_ERR ? kCorruptLane : nullptr);
        return units + 1;
    }
    if (units != 0) {
        on_progress();
    }
    return units;
}

void Requester::on_progress() noexcept
{
    retries_left_ = retries_;
    out_of_patience_ = false;
    if (std::exchange(blocked_, false)) {
        qp_.schedule();
    }
    eager_ = eager_ && awaits_peer();
    restart_timer();
    if (qp_.sends().has_finished()) {
        qp_.schedule_delivery();
    }
}

void Requester::restart_timer() noexcept
{
    if (awaits_peer() && timeout_ != soft::kNever) {
        start(soft::KernelClock::next_tick() + timeout_);
    } else {
        stop();
    }
}

bool Requester::peer_awaits_receive() noexcept
{
    if (!pairing_.is_open() || !pairing_.is_mutual()) {
        return false;
    }
    const Lane::Progress &peer = pairing_.peer().lane->progress;
    std::atomic<uint32_t> &calls = pairing_.own().progress.calls;
    if (peer.stalled.load(std::memory_order_relaxed) == 0 ||
        peer.echo.load(std::memory_order_relaxed) != calls.load(std::memory_order_relaxed)) {
        return false;
    }
    calls.fetch_add(1, std::memory_order_relaxed);
    pairing_.notify();
    return true;
}

bool Requester::a_nic_would_answer() const noexcept
{
    return worker_.has_remote_peers() && pairing_.is_open() && !pairing_.outlet->is_gone() &&
           pairing_.peer().note.expected_psn == first_psn_;
}

void Requester::on_timer() noexcept
{
    if (!awaits_peer() || qp_.flushes_sends() || (pairing_.is_paired() && take_answers() != 0)) {
        return;
    }
    if (!reliable_) {
        out_of_patience_ = true;
        qp_.schedule();
        return;
    }
    if (a_nic_would_answer() || peer_awaits_receive()) {
        retries_left_ = retries_;
    } else {
        qp_.counters().local_ack_timeout_err.add();
        if (retries_left_-- == 0) {
            fail(RDMADEV_WC_RETRY_EXC_ERR);
            return;
        }
    }
    start(soft::KernelClock::now() + timeout_);
}

bool Requester::is_fresh() const noexcept
{
    if (!reliable_) { // A message that was sent before is not for a later peer.
        return requests_.is_unused();
    }
    return !pairing_.is_mutual() ||
           pairing_.peer().lane->status.has_begun.load(std::memory_order_relaxed) == 0;
}

void Requester::mourn() noexcept
{
    worker_.counters().peers_lost.add();
    if (reliable_) {
        fail(RDMADEV_WC_RETRY_EXC_ERR,
             "The peer's process has ended. If no send was posted, the next one fails so.");
    } else {
        qp_.enter_error();
    }
}

void Requester::fail(rdmadev_wc_status status, const char *cause) noexcept
{
    pushes_sent_ = pushes_done_; // The status is the oldest one's, whatever the peer does now.
    qp_.fail_send(status, cause);
}

void Requester::disconnect(bool settle) noexcept
{
    if (settle && pushes_sent_ != pushes_done_ && pairing_.is_mutual()) {
        take_acks();
    }
    cancel();
    pushes_sent_ = pushes_done_;
    fetches_ = 0;
    blocked_ = eager_ = published_ = out_of_patience_ = false;
    asked_in_.reset();
}

} // namespace rdmadev::shm
