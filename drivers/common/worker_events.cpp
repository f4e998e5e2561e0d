// SPDX-License-Identifier: BSD-3-Clause
// What a worker hears of besides completions, and how its owner sleeps until there is any.

#include "device.hpp"
#include "queue_pair.hpp"

namespace rdmadev::soft {

void Worker::alert() noexcept
{
    alerted_.store(true, std::memory_order_release);
    wake_engine();
}

uint32_t Worker::collect_news() noexcept
{
    // Acquire: what a later alert() is about is seen now or after it.
    alerted_.exchange(false, std::memory_order_acq_rel);
    if (const uint32_t changes = soft_device().link_changes(); changes != link_changes_seen_) {
        link_changes_seen_ = changes;
        if (changes - link_changes_told_ > 2) { // One event of each type says it all.
            link_changes_told_ = changes - 2;
        }
        announce(events_);
        if (changes % 2 == 0) {
            on_link_up();
        }
    }
    const std::vector<PostOffice::Letter> letters = soft_device().post_office().collect(*this);
    for (const PostOffice::Letter &letter : letters) {
        letter(*this);
    }
    return static_cast<uint32_t>(letters.size());
}

void Worker::raise_limit_event(plumbing::ListHook<SharedQueue> &srq) noexcept
{
    below_limit_.push_back(srq);
    announce(events_);
}

void Worker::announce(EventFlag &flag) noexcept
{
    flag.set(true);
    if (threaded_) {
        wake_owner();
    }
}

std::optional<rdmadev_event> Worker::take_event() noexcept
{
    if (link_changes_told_ != link_changes_seen_) {
        return rdmadev_event{++link_changes_told_ % 2 == 0 ? RDMADEV_EVENT_PORT_ACTIVE
                                                           : RDMADEV_EVENT_PORT_ERR};
    }
    if (!below_limit_.empty()) {
        return rdmadev_event{.type = RDMADEV_EVENT_SRQ_LIMIT_REACHED,
                             .srq = below_limit_.pop_front()};
    }
    return eventful_.empty() ? std::nullopt : std::optional{eventful_.front()->take_event()};
}

uint32_t Worker::poll_events(std::span<rdmadev_event> events) noexcept
{
    if (!events_.waiting()) {
        return 0;
    }
    std::span<rdmadev_event> unfilled = events;
    on_engine([this, &unfilled] {
        for (std::optional<rdmadev_event> event; !unfilled.empty() && (event = take_event());) {
            unfilled.front() = *event;
            unfilled = unfilled.subspan(1);
        }
        events_.set(link_changes_told_ != link_changes_seen_ || !below_limit_.empty() ||
                    !eventful_.empty());
    });
    return static_cast<uint32_t>(events.size() - unfilled.size());
}

int Worker::descriptor()
{
    if (!waiter_) {
        waiter_.emplace(threaded_ ? -1 : arrival_descriptor());
    }
    return waiter_->descriptor();
}

void Worker::wake_owner() noexcept
{
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (armed_.load(std::memory_order_relaxed) &&
        armed_.exchange(false, std::memory_order_acquire)) {
        waiter_->signal(); // NOLINT(bugprone-unchecked-optional-access): it was armed
    }
}

void Worker::arm()
{
    descriptor();
    const Waiter &waiter = *waiter_; // NOLINT(bugprone-unchecked-optional-access)
    waiter.clear();
    armed_.store(true, std::memory_order_release);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const Time delay = threaded_ ? kNever : prepare_to_sleep();
    const bool fresh_events = events_.take_fresh();
    if (cm_events_.take_fresh() || fresh_events || delay <= Time{} ||
        rings_.any_of([](const CompletionRing &ring) { return !ring.empty(); })) {
        wake_owner();
    } else if (!threaded_) {
        waiter.set_timeout(delay);
    }
}

} // namespace rdmadev::soft
