// SPDX-License-Identifier: BSD-3-Clause
#include "worker.hpp"

#include "device.hpp"
#include "queue_pair.hpp"

namespace rdmadev::soft {
namespace {

/// How many QPs of each list a step visits at most.
constexpr size_t kQpsPerStep = 64;
/// From another core, looking at a few empty queues costs less than their doorbells would. Looking
/// at many does not.
constexpr uint32_t kMaxLingering = 4;
/// QPs that wait for room mostly wait for the same CQ. Where each try misses the cache, a step
/// makes so many in vain, and the next goes on from there.
constexpr uint32_t kMaxVainTries = 4;

} // namespace

Worker::Worker(Device &device, std::pmr::memory_resource &memory, bool threaded)
    : core::Worker(device), memory_(&memory), grace_(&device.keys().grace()),
      scratch_(device.info().max_sge, &memory), engine_(grace_->join()), threaded_(threaded),
      link_changes_seen_(device.link_changes()), link_changes_told_(link_changes_seen_)
{
    if (engine_ == nullptr) {
        core::fail(ENOSPC, "the device has its limit of {} worker(s)", device.info().max_workers);
    }
}

Worker::~Worker()
{
    Grace::quit(*engine_);
}

Device &Worker::soft_device() const noexcept
{
    return static_cast<Device &>(device());
}

void Worker::start_engine()
{
    if (threaded_) {
        service_.emplace([this] { return step() != 0; });
    }
    soft_device().post_office().open(*this);
    alert(); // The link may have changed meanwhile.
}

void Worker::stop_engine() noexcept
{
    soft_device().post_office().close(*this);
    service_.reset();
}

uint32_t Worker::service_id() const
{
    if (!service_) {
        core::fail(ESRCH, "the worker's engine runs inline; open the device with engine=service");
    }
    return service_->id();
}

void Worker::on_engine(const std::function<void()> &action)
{
    // With the doorbell answered, the action may take any QP away.
    const auto command = [&] {
        answer_doorbell();
        start_command();
        action();
    };
    if (!service_ || commanding_) {
        command();
        return;
    }
    const auto end = [](bool *flag) { *flag = false; };
    const std::unique_ptr<bool, decltype(end)> inside{&(commanding_ = true)};
    service_->run(command);
}

MemoryAccess Worker::new_access(core::Pd &pd) noexcept
{
    const auto &domain = static_cast<Domain &>(pd);
    return {domain.keys(), domain.id(), engine(), ++qp_serials_};
}

std::unique_ptr<core::Cq> Worker::create_cq(uint32_t size)
{
    return place<CompletionQueue>(memory(), 0, *this, size, rings_);
}

std::unique_ptr<core::Srq> Worker::create_srq(const rdmadev_srq_init_attr &attr)
{
    return place<SharedQueue>(memory(), RecvQueue::room_for({attr.max_wr, attr.max_sge}), *this,
                              attr);
}

std::unique_ptr<core::Bindable> Worker::create_window(core::Pd &pd, rdmadev_mw_type type)
{
    const auto kind = type == RDMADEV_MW_TYPE_1 ? Region::Kind::window_1 : Region::Kind::window_2;
    return static_cast<Domain &>(pd).create_bindable(*this, engine(), kind, 1);
}

std::unique_ptr<core::Bindable> Worker::create_fastreg(core::Pd &pd, uint32_t max_buffers)
{
    return static_cast<Domain &>(pd).create_bindable(*this, engine(), Region::Kind::fastreg,
                                                     max_buffers);
}

void Worker::ring_doorbell(QueuePair &qp) noexcept
{
    qp.next_rung_ = doorbell_.load(std::memory_order_relaxed);
    while (!doorbell_.compare_exchange_weak(qp.next_rung_, &qp, std::memory_order_release,
                                            std::memory_order_relaxed)) {
    }
}

void Worker::collect_rung() noexcept
{
    // Reversed, so that QPs are served in the order in which they were posted to.
    QueuePair *oldest = nullptr;
    for (QueuePair *qp = doorbell_.exchange(nullptr, std::memory_order_acquire); qp != nullptr;) {
        qp = std::exchange(qp->next_rung_, std::exchange(oldest, qp));
    }
    for (QueuePair *qp = oldest; qp != nullptr; qp = qp->next_rung_) {
        qp->answer_doorbell();
    }
}

/// With many QPs, each has left the cache by its next turn. The object of the next but one is
/// fetched now, so that the next one's can say where its requests are.
void Worker::prefetch_turns() const noexcept
{
    const QueuePair &next = *ready_.front();
    next.prefetch_requests();
    if (const QueuePair *after = ready_.second(next.ready_hook_)) {
        after->prefetch();
    }
}

uint32_t Worker::give_turns(uint32_t budget) noexcept
{
    uint32_t sent = 0;
    uint32_t lingering = 0;
    bool from_starved = true;
    bool wants_more = false;
    const auto give_turn = [&](QueuePair &qp) {
        if (crowded() && !ready_.empty()) {
            prefetch_turns();
        }
        const Turn turn = qp.take_turn();
        sent += turn.sent;
        if (turn.sent != 0) {
            qp.empty_looks_ = 0;
        }
        switch (turn.ending) {
        case Turn::Ending::no_room:
            if (turn.sent != 0) {
                qp.schedule();
                wants_more = true;
            } else if (from_starved) {
                starved_.push_front(qp.ready_hook_); // It keeps its place.
                return false;
            } else {
                starved_.push_back(qp.ready_hook_);
            }
            break;
        case Turn::Ending::again:
            qp.schedule();
            break;
        case Turn::Ending::empty:
            if ((threaded_ && qp.may_linger() && ++lingering <= kMaxLingering) ||
                !qp.try_to_idle()) {
                qp.schedule();
            }
            break;
        case Turn::Ending::waiting:
            break;
        }
        return sent < budget;
    };
    starved_.take_each(kQpsPerStep, give_turn);
    from_starved = false;
    // Even with no room, the others may have requests that need none. Then go round again, if a
    // QP's turn was too short for it.
    for (wants_more = true; sent < budget && std::exchange(wants_more, false);) {
        ready_.take_each(kQpsPerStep, give_turn);
    }
    return sent;
}

uint32_t Worker::write_completions() noexcept
{
    const bool any_new = !completing_.empty();
    uint32_t retired = 0;
    uint32_t vain_tries = 0;
    const auto deliver_from = [&](plumbing::List<QueuePair> &list) {
        list.take_each(kQpsPerStep, [&](QueuePair &qp) {
            const Delivery delivery = qp.deliver();
            retired += delivery.retired;
            if (delivery.cq_full) {
                qp.counters().cq_full_waits.add(&list == &completing_ ? 1 : 0);
                stalled_.push_back(qp.completing_hook_);
            }
            const bool in_vain = delivery.cq_full && &list == &stalled_;
            return !in_vain || !crowded() || ++vain_tries < kMaxVainTries;
        });
    };
    deliver_from(stalled_); // First, so that new completions do not take all the room.
    deliver_from(completing_);
    if (threaded_ && (any_new || retired != 0)) {
        wake_owner();
    }
    return retired;
}

} // namespace rdmadev::soft
