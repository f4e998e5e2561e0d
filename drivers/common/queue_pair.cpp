// SPDX-License-Identifier: BSD-3-Clause
#include "queue_pair.hpp"

#include "domain.hpp"

#include <utility>

namespace rdmadev::soft {
namespace {

rdmadev_qp_init_attr rounded_up(rdmadev_qp_init_attr attr, const rdmadev_device_info &device)
{
    SendQueue::round_up(attr.cap, device.max_inline_data);
    return attr;
}

MemoryAccess access_for(Worker &worker, const Domain &domain)
{
    return {domain.keys(), domain.id(), worker.engine(), worker.new_qp_serial()};
}

} // namespace

QueuePair::QueuePair(Worker &worker, const rdmadev_qp_init_attr &attr)
    : Qp(worker, rounded_up(attr, worker.device().info())), engine_(worker),
      send_ring_(static_cast<CompletionQueue &>(send_cq()).ring()),
      recv_ring_(static_cast<CompletionQueue &>(recv_cq()).ring()),
      sends_(this->attr().cap, attr.signal_all, worker.device().info().max_message_size,
             worker.memory()),
      receives_(attr.cap, worker.memory()), memory_(access_for(worker, static_cast<Domain &>(pd())))
{}

uint32_t QueuePair::post_send(std::span<const rdmadev_send_wr> requests) noexcept
{
    if (!core::check_state_for_send(state())) [[unlikely]] {
        return 0;
    }
    const uint32_t count = sends_.post(*this, requests, engine_.scratch(attr().cap.max_send_sge));
    if (count != 0) {
        posting_counters().send_requests.add(count);
        engine_.order_with_other_side();
        wake();
    }
    return count;
}

uint32_t QueuePair::post_recv(std::span<const rdmadev_recv_wr> requests) noexcept
{
    if (!core::check_state_for_recv(state())) [[unlikely]] {
        return 0;
    }
    const uint32_t count =
        receives_.post(*this, requests, engine_.scratch(attr().cap.max_recv_sge));
    posting_counters().recv_requests.add(count);
    engine_.order_with_other_side(); // Pairs with enter_error().
    if (state() == RDMADEV_QPS_ERR) [[unlikely]] {
        wake();
    }
    return count;
}

inline void QueuePair::wake() noexcept
{
    // Acquire: the engine is done with next_rung_ by the time that it clears the flag.
    if (!active_.load(std::memory_order_relaxed) &&
        !active_.exchange(true, std::memory_order_acquire)) {
        posting_counters().doorbells.add();
        engine_.ring_doorbell(*this);
    }
}

bool QueuePair::may_linger() noexcept
{
    constexpr uint32_t kLooksBeforeIdle = 64;
    return watched_ && ++empty_looks_ <= kLooksBeforeIdle;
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
    const Delivery received =
        flush || receives_.has_finished()
            ? receives_.deliver({recv_ring_, this, num(), counters().resp_cqe_error}, flush)
            : Delivery{};
    const Delivery sent =
        flush || sends_.has_finished()
            ? sends_.deliver({send_ring_, this, num(), counters().req_cqe_error}, flush)
            : Delivery{};
    const bool cq_full = received.cq_full || sent.cq_full;
    if (flush && !cq_full && !try_to_idle()) {
        schedule_delivery();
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
    configure(attr, mask);
    access_ = attr.access;
    if (attr.cur_state == RDMADEV_QPS_RTS && attr.state == RDMADEV_QPS_SQD) {
        notify_sq_drained_ = (mask & RDMADEV_QP_NOTIFY_SQ_DRAINED) != 0 && attr.notify_sq_drained;
        schedule_delivery();
    }
    state_.store(attr.state, std::memory_order_release);
    if (attr.cur_state == RDMADEV_QPS_SQD) {
        schedule(); // Whatever it was waiting for may have changed.
    }
}

void QueuePair::shut_down(const std::function<void()> &unpublish) noexcept
{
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
    state_.store(RDMADEV_QPS_ERR, std::memory_order_release);
    engine_.order_with_other_side(); // Pairs with post_recv().
    disconnect();
    ready_hook_.unlink();
    schedule_delivery();
}

void QueuePair::enter_reset() noexcept
{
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

void QueuePair::fail_send(rdmadev_wc_status status) noexcept
{
    sends_.fail(status);
    enter_error();
}

void QueuePair::fail_request(Fault fault, bool uses_receive) noexcept
{
    const Consequences consequences = consequences_of(fault);
    if (uses_receive && receives_.available()) {
        receives_.fail(consequences.receive);
    } else {
        raise(consequences.event);
    }
    enter_error();
}

void QueuePair::establish() noexcept
{
    established_ = true;
    if (state() == RDMADEV_QPS_RTR) {
        raise(RDMADEV_EVENT_COMM_EST);
    }
}

void QueuePair::raise(rdmadev_event_type type) noexcept
{
    events_ |= 1U << type;
    engine_.eventful_.push_back(event_hook_);
    engine_.events_waiting_.store(true, std::memory_order_relaxed);
}

rdmadev_event QueuePair::take_event() noexcept
{
    // The order in which they can happen.
    constexpr std::array kOrder{RDMADEV_EVENT_COMM_EST, RDMADEV_EVENT_SQ_DRAINED,
                                RDMADEV_EVENT_QP_REQ_ERR, RDMADEV_EVENT_QP_ACCESS_ERR};
    const rdmadev_event_type type = *std::ranges::find_if(
        kOrder, [this](unsigned each) { return (events_ >> each & 1U) != 0; });
    events_ &= ~(1U << type);
    if (events_ == 0) {
        event_hook_.unlink();
    }
    return {type, this};
}

} // namespace rdmadev::soft
