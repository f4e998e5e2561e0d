// SPDX-License-Identifier: BSD-3-Clause
#include "queue_pair.hpp"

#include "address_handle.hpp"

#include <utility>

namespace rdmadev::soft {
namespace {

rdmadev_qp_init_attr rounded_up(rdmadev_qp_init_attr attr, const rdmadev_device_info &device)
{
    SendQueue::round_up(attr.cap, device.max_inline_data);
    return attr;
}

RecvQueue::Size receive_size(const rdmadev_qp_init_attr &attr) noexcept
{
    const auto *shared = static_cast<const SharedQueue *>(attr.srq);
    return shared != nullptr ? RecvQueue::Size{SharedQueue::kHeldByQp, shared->attr().max_sge}
                             : RecvQueue::Size{attr.cap.max_recv_wr, attr.cap.max_recv_sge};
}

} // namespace

size_t QueuePair::room_for(const rdmadev_qp_init_attr &attr) noexcept
{
    return SendQueue::room_for(attr.cap) + RecvQueue::room_for(receive_size(attr));
}

QueuePair::QueuePair(Worker &worker, const rdmadev_qp_init_attr &attr, Arena &arena)
    : Qp(worker, rounded_up(attr, worker.device().info())), engine_(worker),
      send_ring_(static_cast<CompletionQueue &>(send_cq()).ring()),
      recv_ring_(static_cast<CompletionQueue &>(recv_cq()).ring()),
      is_datagram_(attr.type == RDMADEV_QPT_UD),
      max_send_sge_(static_cast<uint16_t>(attr.cap.max_send_sge)),
      max_recv_sge_(static_cast<uint16_t>(attr.cap.max_recv_sge)),
      receive_memory_(srq() != nullptr ? &static_cast<SharedQueue *>(srq())->memory() : &memory_),
      sends_(this->attr().cap, attr.signal_all, worker.device().info().max_message_size, arena),
      receives_(receive_size(attr), arena), memory_(worker.new_access(pd()))
{}

uint32_t QueuePair::post_send(std::span<const rdmadev_send_wr> requests) noexcept
{
    if (!core::check_state_for_send(state())) [[unlikely]] {
        return 0;
    }
    const uint32_t count = is_datagram_
                               ? post_datagrams(requests)
                               : sends_.post(*this, requests, engine_.scratch(max_send_sge_));
    if (count != 0) {
        posting_counters().send_requests.add(count);
        engine_.order_with_other_side();
        if (!engine_.threaded()) {
            engine_.urgent_ = count == 1 && is_all_that_waits();
        }
        wake();
    }
    return count;
}

uint32_t QueuePair::post_datagrams(std::span<const rdmadev_send_wr> requests) noexcept
{
    std::array<rdmadev_send_wr, 32> encoded; // NOLINT(*-member-init)
    uint32_t count = 0;
    for (bool whole = true; whole && count != requests.size();) {
        size_t size = 0;
        for (; size != encoded.size() && count + size != requests.size(); ++size) {
            rdmadev_send_wr &wr = encoded[size] = requests[count + size];
            if (core::kDatagrams.has(wr.opcode)) {
                if (!core::check_target(*this, wr.ud)) {
                    break;
                }
                DatagramTarget::encode(wr);
            }
        }
        // If this stops earlier than the check did, its reason replaces that one.
        const uint32_t posted =
            sends_.post(*this, {encoded.data(), size}, engine_.scratch(max_send_sge_));
        count += posted;
        whole = posted == encoded.size();
    }
    return count;
}

uint32_t QueuePair::post_recv(std::span<const rdmadev_recv_wr> requests) noexcept
{
    if (max_recv_sge_ == 0) [[unlikely]] {
        core::refuse("this QP takes its receives from an SRQ; use rdmadev_post_srq_recv()");
        return 0;
    }
    if (!core::check_state_for_recv(state())) [[unlikely]] {
        return 0;
    }
    const uint32_t count = receives_.post(pd(), requests, engine_.scratch(max_recv_sge_));
    posting_counters().recv_requests.add(count);
    engine_.order_with_other_side(); // Pairs with enter_error().
    if (state() == RDMADEV_QPS_ERR) [[unlikely]] {
        wake();
    }
    return count;
}

inline bool QueuePair::is_all_that_waits() const noexcept
{
    return !active_.load(std::memory_order_relaxed) && engine_.ready_.empty() &&
           Request{sends_.ring(), sends_.started()}.header().length <= core::kLargestMtu;
}

inline void QueuePair::wake() noexcept
{
    if (active_.load(std::memory_order_relaxed)) {
        return;
    }
    if (!engine_.threaded()) { // This thread can answer its own doorbell.
        posting_counters().doorbells.add();
        active_.store(true, std::memory_order_relaxed);

        answer_doorbell();
    } else if (!active_.exchange(true, std::memory_order_acquire)) {
        // Acquire: the engine is done with next_rung_ by the time that it clears the flag.
        posting_counters().doorbells.add();
        engine_.ring_doorbell(*this);
    }
}

bool QueuePair::borrow_receive() noexcept
{
    if (srq() == nullptr) {
        return false;
    }
    if (receives_.full()) {
        deliver_receives(false);
        schedule_delivery(); // Which tells an owner that sleeps.
    }
    return !receives_.full() && static_cast<SharedQueue *>(srq())->lend_to(receives_);
}

bool QueuePair::may_linger() noexcept
{
    constexpr uint8_t kLooksBeforeIdle = 64;
    if (!watched_ || empty_looks_ == kLooksBeforeIdle) {
        return false;
    }
    ++empty_looks_;
    return true;
}

bool QueuePair::try_to_idle() noexcept
{
    if (!watched_) {
        return true;
    }
    active_.store(false, std::memory_order_release);
    engine_.order_with_other_side();
    const bool more = sends_.has_new() || (state() == RDMADEV_QPS_ERR && receives_.available());
    // If the owner has set the flag first, its doorbell is on the way.
    watched_ = more && !active_.exchange(true, std::memory_order_relaxed);
    return !watched_;
}

Delivery QueuePair::deliver() noexcept
{
    const rdmadev_qp_state now = state();
    const bool flush = now == RDMADEV_QPS_ERR;
    // In a CQ that has both, a send that has failed comes before the receives that it flushes.
    const bool flush_later = flush && sends_.has_failed();
    Delivery received =
        flush || receives_.has_finished() ? deliver_receives(flush && !flush_later) : Delivery{};
    const Delivery sent = flushes_sends() || sends_.has_finished()
                              ? sends_.deliver({send_ring_, this, num()}, flushes_sends())
                              : Delivery{};
    if (flush_later) [[unlikely]] {
        const Delivery flushed = deliver_receives(true);
        received = {received.retired + flushed.retired, flushed.cq_full};
    }
    const bool cq_full = received.cq_full || sent.cq_full;
    if (flushes_sends() && !cq_full && !try_to_idle()) {
        schedule_delivery();
    }
    if (flush && !received.cq_full && std::exchange(notify_last_receive_, false)) {
        raise(RDMADEV_EVENT_QP_LAST_WQE_REACHED);
    }
    if (now == RDMADEV_QPS_SQD && sends_.finished() == sends_.started() &&
        std::exchange(notify_sq_drained_, false)) {
        raise(RDMADEV_EVENT_SQ_DRAINED);
    }
    return {received.retired + sent.retired, cq_full};
}

bool QueuePair::drained() noexcept
{
    const rdmadev_qp_state now = query_state();
    if ((now != RDMADEV_QPS_ERR && now != RDMADEV_QPS_RESET) || !sends_.empty() ||
        !receives_.empty()) {
        return false;
    }
    engine_.on_engine([] {}); // A slot is freed just before its completion appears.
    return !send_ring_.holds(this) && !recv_ring_.holds(this);
}

void QueuePair::apply(const rdmadev_qp_attr &attr, uint32_t mask)
{
    engine_.on_engine([&] { change_state(attr, mask); });
    if (attr.state == RDMADEV_QPS_RESET) {
        clean_cqs();
    }
}

void QueuePair::change_state(const rdmadev_qp_attr &attr, uint32_t mask)
{
    if (attr.state == RDMADEV_QPS_RESET) {
        enter_reset();
        return;
    }
    if (attr.state == RDMADEV_QPS_ERR) {
        enter_error();
        return;
    }
    if (state() != attr.cur_state) {
        core::fail(EINVAL, "the QP entered {} while it was being moved to {}",
                   rdmadev_qp_state_name(state()), rdmadev_qp_state_name(attr.state));
    }
    if (attr.cur_state == RDMADEV_QPS_SQE) {
        leave_sqe();
    }
    configure(attr, mask);
    access_ = attr.access;
    if (attr.cur_state == RDMADEV_QPS_RTS && attr.state == RDMADEV_QPS_SQD) {
        notify_sq_drained_ = (mask & RDMADEV_QP_NOTIFY_SQ_DRAINED) != 0 && attr.notify_sq_drained;
        schedule_delivery();
    }
    state_.store(attr.state, std::memory_order_release);
    if (attr.cur_state >= RDMADEV_QPS_SQD) {
        schedule(); // Whatever it was waiting for may have changed.
    }
}

void QueuePair::leave_sqe()
{
    deliver();
    if (!sends_.empty()) {
        core::fail(EBUSY, "flushed sends still wait for room in the CQ; poll it first");
    }
}

void QueuePair::shut_down(const std::function<void()> &unpublish) noexcept
{
    prefetch(); // Most of it is about to be touched, and it has probably been idle.
    engine_.on_engine([&] {
        enter_reset();
        unpublish();
    });
    clean_cqs();
}

void QueuePair::clean_cqs() noexcept
{
    send_ring_.clean(this);
    if (&recv_ring_ != &send_ring_) {
        recv_ring_.clean(this);
    }
}

void QueuePair::enter_error() noexcept
{
    if (state() != RDMADEV_QPS_ERR) {
        notify_last_receive_ = srq() != nullptr;
    }
    state_.store(RDMADEV_QPS_ERR, std::memory_order_release);
    engine_.order_with_other_side(); // Pairs with post_recv().
    disconnect();
    ready_hook_.unlink();
    schedule_delivery();
}

void QueuePair::enter_reset() noexcept
{
    if (connection_ != 0) {
        engine_.connections_->on_reset(std::exchange(connection_, 0));
    }
    state_.store(RDMADEV_QPS_RESET, std::memory_order_release);
    disconnect();
    sends_.reset();
    receives_.reset();
    ready_hook_.unlink();
    completing_hook_.unlink();
    event_hook_.unlink();
    events_ = 0;
    watched_ = established_ = false;
    active_.store(false, std::memory_order_relaxed);
}

void QueuePair::fail_send(rdmadev_wc_status status, const char *cause) noexcept
{
    note_failure(core::Half::requester, status, cause);
    sends_.fail(status);
    if (type() == RDMADEV_QPT_RC) {
        enter_error();
    } else {
        state_.store(RDMADEV_QPS_SQE, std::memory_order_release);
        ready_hook_.unlink();
        schedule_delivery();
    }
}

void QueuePair::fail_request(Fault fault, bool uses_receive) noexcept
{
    const Consequences consequences = consequences_of(fault);
    note_failure(core::Half::responder, consequences.receive, explain(fault));
    if (uses_receive && receives_.available()) {
        receives_.fail(consequences.receive);
    } else {
        raise(consequences.event);
    }
    enter_error();
}

void QueuePair::note_first_request() noexcept
{
    established_ = true;
    if (state() == RDMADEV_QPS_RTR) {
        raise(RDMADEV_EVENT_COMM_EST);
    }
    if (connection_ != 0) {
        engine_.connections_->on_first_request(connection_);
    }
}

void QueuePair::raise(rdmadev_event_type type) noexcept
{
    events_ |= 1U << type;
    engine_.eventful_.push_back(event_hook_);
    engine_.announce(engine_.events_);
}

rdmadev_event QueuePair::take_event() noexcept
{
    // The order in which they can happen. It has one, so the last needs no test.
    constexpr std::array kOrder{RDMADEV_EVENT_COMM_EST, RDMADEV_EVENT_SQ_DRAINED,
                                RDMADEV_EVENT_QP_REQ_ERR, RDMADEV_EVENT_QP_ACCESS_ERR,
                                RDMADEV_EVENT_QP_LAST_WQE_REACHED};
    const rdmadev_event_type type =
        *std::find_if(kOrder.begin(), kOrder.end() - 1,
                      [this](unsigned each) { return (events_ >> each & 1U) != 0; });
    events_ &= ~(1U << type);
    if (events_ == 0) {
        event_hook_.unlink();
    }
    return {type, this};
}

} // namespace rdmadev::soft
