// SPDX-License-Identifier: BSD-3-Clause
#include "nic_worker.hpp"

#include "memory.hpp"
#include "nic_qp.hpp"
#include "nic_srq.hpp"

namespace rdmadev::verbs {
namespace {

using namespace std::chrono_literals;

/// Looking for events takes a system call.
constexpr soft::Time kLookInterval = 1ms;

ibv_td *try_thread_domain(const Device &device) noexcept
{
    ibv_td_init_attr attr{};
    return device.classic_calls() ? nullptr : ibv_alloc_td(device.port().context(), &attr);
}

const void *object_of(const rdmadev_event &event) noexcept
{
    return event.qp != nullptr ? static_cast<const void *>(event.qp) : event.srq;
}

} // namespace

AddressHandle::AddressHandle(Worker &worker, core::Pd &pd, const rdmadev_path &path)
    : core::Ah(worker, pd)
{
    const Port &port = worker.nic().port();
    const IpAddress peer{path.gid};
    ibv_ah_attr attr = address_vector(port, path, port.routed_source(peer));
    ah_.reset(ibv_create_ah(provider_pd(pd), &attr));
    if (!ah_) {
        fail_to_reach(error_code(-1), "ibv_create_ah", peer);
    }
}

Worker::Worker(Device &device)
    : core::Worker(device), staging_(device.info().max_sge),
      thread_domain_(try_thread_domain(device)),
      channel_(made(ibv_create_comp_channel(device.port().context()), "ibv_create_comp_channel")),
      waiter_(without_blocking(channel_->fd)), mailbox_(device.dispatcher(), waiter_),
      connections_(*this)
{}

std::unique_ptr<core::Ah> Worker::create_ah(core::Pd &pd, const rdmadev_path &path)
{
    device().require(RDMADEV_CAP_UD, "UD QPs");
    return std::make_unique<AddressHandle>(*this, pd, path);
}

std::unique_ptr<core::Srq> Worker::create_srq(const rdmadev_srq_init_attr &attr)
{
    return std::make_unique<SharedQueue>(*this, attr);
}

std::unique_ptr<core::Cq> Worker::create_cq(uint32_t size)
{
    return std::make_unique<CompletionQueue>(*this, size);
}

std::unique_ptr<core::Qp> Worker::create_qp(const rdmadev_qp_init_attr &attr)
{
    rdmadev_qp_init_attr raised = attr;
    raised.cap.max_inline_data =
        std::max(attr.cap.max_inline_data, std::min(kUsualInline, device().info().max_inline_data));
    return std::make_unique<QueuePair>(*this, raised);
}

std::unique_ptr<core::Bindable> Worker::create_window(core::Pd &pd, rdmadev_mw_type type)
{
    return std::make_unique<Window>(*this, pd, type);
}

void Worker::note_key_change(uint32_t key, Region *region, QueuePair &qp) noexcept
{
    if (const auto found = windows_.find(Window::index_of(key)); found != windows_.end()) {
        found->second->note_change(key, region, qp);
    } else {
        Region::release(region);
    }
}

void Worker::note_failed_bind(uint32_t key, Region *region) noexcept
{
    Region::release(region);
    if (const auto found = windows_.find(Window::index_of(key)); found != windows_.end()) {
        found->second->note_failed_bind();
    }
}

uint32_t Worker::poll() noexcept
{
    return tended_cqs_.empty() && rte_rdtsc() - looked_ < look_interval_ ? 0 : work();
}

[[gnu::noinline]] uint32_t Worker::work() noexcept
{
    uint32_t done = 0;
    tended_cqs_.take_each(SIZE_MAX, [&done](CompletionQueue &cq) {
        done += cq.tend();
        return true;
    });
    return rte_rdtsc() - looked_ < look_interval_ ? done : done + look();
}

uint32_t Worker::look() noexcept
{
    // Without EAL nobody knows how fast the cycles go, so the worker's life so far tells.
    const soft::Time time = soft::KernelClock::now();
    looked_ = rte_rdtsc();
    const auto intervals = static_cast<uint64_t>((time - born_) / kLookInterval);
    look_interval_ = looked_ > born_cycles_ ? (looked_ - born_cycles_) / (intervals + 1) : 0;
    nic().dispatcher().try_to_read();
    // First what has arrived, so that an answer which is there does not time out.
    uint32_t done = mailbox_.take_flag() ? open_mail() : 0;
    if (timers_.next() <= time) {
        timers_.expire(time);
        look_soon();
        ++done;
    }
    return done;
}

uint32_t Worker::open_mail() noexcept
{
    look_soon(); // One event tends to bring the next.
    const uint32_t count = hear_events();
    return count + connections_.hear_messages();
}

void Worker::catch_up() noexcept
{
    nic().dispatcher().read();
    hear_events();
}

uint32_t Worker::hear_events() noexcept
{
    uint32_t count = 0;
    for (; const auto event = mailbox_.take_event(); ++count) {
        if (event->qp != nullptr) {
            static_cast<QueuePair *>(event->qp)->on_event(event->type);
            continue;
        }
        if (event->type == RDMADEV_EVENT_SRQ_LIMIT_REACHED) {
            static_cast<SharedQueue *>(event->srq)->note_limit_reached();
        }
        raise(*event);
    }
    return count;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void Worker::raise(const rdmadev_event &event) noexcept
{
    note_news();
    for (auto [each, end] = events_by_object_.equal_range(object_of(event)); each != end; ++each) {
        if (each->second->type == event.type) {
            events_.splice(events_.end(), events_, each->second);
            return;
        }
    }
    events_by_object_.emplace(object_of(event), events_.insert(events_.end(), event));
}

void Worker::forget_events(const void *object) noexcept
{
    nic().dispatcher().read();
    mailbox_.forget(object);
    for (auto [each, end] = events_by_object_.equal_range(object); each != end;) {
        events_.erase(each->second);
        each = events_by_object_.erase(each);
    }
}

uint32_t Worker::poll_events(std::span<rdmadev_event> events) noexcept
{
    uint32_t count = 0;
    for (; !events_.empty() && count < events.size(); events_.pop_front()) {
        events[count++] = events_.front();
        auto entry = events_by_object_.lower_bound(object_of(events_.front()));
        while (entry->second != events_.begin()) {
            ++entry;
        }
        events_by_object_.erase(entry);
    }
    return count;
}

uint32_t Worker::poll_cm(std::span<rdmadev_cm_event> events) noexcept
{
    return connections_.poll(events);
}

int Worker::descriptor()
{
    if (!watching_) {
        for (const int fd : nic().dispatcher().descriptors()) {
            waiter_.watch(fd);
        }
        watching_ = true;
    }
    return waiter_.descriptor();
}

void Worker::acknowledge_notifications() const noexcept
{
    ibv_cq *cq = nullptr;
    for (void *context = nullptr; ibv_get_cq_event(channel_.get(), &cq, &context) == 0;) {
        ibv_ack_cq_events(cq, 1);
        static_cast<HardwareCq *>(context)->note_notification();
    }
}

void Worker::arm()
{
    descriptor();
    waiter_.clear();
    acknowledge_notifications();
    nic().dispatcher().read();
    bool ready = look() != 0;
    cqs_.for_each([&ready](CompletionQueue &cq) { ready = cq.arm() || ready; });
    look_soon();
    const soft::Time next = timers_.next();
    const soft::Time delay = next == soft::kNever ? next : next - soft::KernelClock::now();
    const bool news =
        std::exchange(news_, false) && (!events_.empty() || connections_.has_events());
    if (ready || news || delay <= soft::Time{}) {
        waiter_.signal();
    } else {
        waiter_.set_timeout(delay);
    }
}

} // namespace rdmadev::verbs
