// SPDX-License-Identifier: BSD-3-Clause
#include "hub.hpp"

#include "codes.hpp"
#include "mbuf_pool.hpp"
#include "report.hpp"

#include <rte_cycles.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <string_view>

namespace rdmadev::channel {
namespace {

/// Of each kind of work, in one poll.
constexpr uint32_t kBudget = 64;
constexpr uint32_t kLeastConnectMs = 5000;
constexpr uint64_t kSecondsPerWarning = 5;

std::mutex claims_mutex;
std::set<const rdmadev_worker *> claimed_workers;

uint32_t room_of(rte_mempool *pool)
{
    if (pool == nullptr) {
        fail(EINVAL, "a hub needs a pool for the messages that it receives");
    }
    if (!plumbing::holds_mbufs(*pool) || rte_pktmbuf_data_room_size(pool) <= RTE_PKTMBUF_HEADROOM) {
        fail(EINVAL, "the objects of pool '{}' are not mbufs with room after their headroom",
             static_cast<const char *>(pool->name));
    }
    return rte_pktmbuf_data_room_size(pool) - RTE_PKTMBUF_HEADROOM;
}

rdmadev_hub_attr with_defaults(rdmadev_hub_attr attr, const rdmadev_device_info &device)
{
    const auto settle = [](uint32_t &value, const char *name, uint32_t usual, uint32_t least,
                           uint32_t most) {
        value = value != 0 ? value : std::min(usual, most);
        if (value < least || value > most) {
            fail(EINVAL, "{} is {}, and must be from {} to {}", name, value, least, most);
        }
    };
    const uint32_t room = room_of(attr.pool);
    const uint32_t longest =
        room * std::clamp<uint32_t>(attr.pool->size / 2, 1, RTE_MBUF_MAX_NB_SEGS);
    const uint32_t widest = std::min(kLargestWindow, device.max_wr - Sender::kSpareSlots);
    settle(attr.max_message_size, "for this pool, max_message_size", 1U << 20U, 1, longest);
    settle(attr.max_channels, "max_channels", 1024, 1, device.max_qps);
    settle(attr.window, "window", 512 * 1024, kFirstWindow * kFrameSize, widest * kFrameSize);
    settle(attr.timeout_ms, "timeout_ms", 4000, 1, 3'600'000);
    const bool is_nic = std::string_view{device.driver} == "verbs";
    settle(attr.copy_below, "copy_below", is_nic ? kShort : 65'536, kShort, UINT32_MAX);
    if (attr.priority > 7) {
        fail(EINVAL, "priority is {}, and must be from 0 to 7", attr.priority);
    }
    return attr;
}

const rdmadev_device_info &info_of(const rdmadev_worker *worker) noexcept
{
    return *rdmadev_device_get_info(rdmadev_worker_get_device(worker));
}

rdmadev_conn_param connection_for(const rdmadev_hub_attr &attr) noexcept
{
    rdmadev_conn_param conn = rdmadev_conn_param_default();
    const std::chrono::nanoseconds timeout = std::chrono::milliseconds{attr.timeout_ms};
    conn.timeout = plumbing::timeout_code(timeout / (conn.retry_cnt + 1));
    conn.access = RDMADEV_ACCESS_REMOTE_WRITE; // For probes. The domain has no remote key.
    conn.lazy_acks = attr.lazy_acks;
    return conn;
}

} // namespace

Hub::Claim::Claim(const rdmadev_worker *worker) : worker_(worker)
{
    const std::scoped_lock lock{claims_mutex};
    if (!claimed_workers.insert(worker).second) {
        fail(EBUSY, "the worker has a hub already, which can serve any number of channels");
    }
}

Hub::Claim::~Claim()
{
    const std::scoped_lock lock{claims_mutex};
    claimed_workers.erase(worker_);
}

Hub::Hub(rdmadev_worker *worker, const rdmadev_hub_attr &attr)
    : attr_(with_defaults(attr, info_of(worker))), claim_(worker),
      commons_{.worker = worker,
               .pool = attr.pool,
               .mbuf_room = room_of(attr.pool),
               .max_message_size = attr_.max_message_size,
               .max_window = attr_.window / kFrameSize,
               .max_pieces = std::min(kMaxPieces, info_of(worker).max_sge),
               .copy_below = attr_.copy_below,
               .acknowledged = (info_of(worker).capabilities & RDMADEV_CAP_RNR_RETRY) != 0,
               .pd = Pd{rdmadev_worker_get_device(worker)}},
      greeting_{.max_message_size = attr_.max_message_size}, conn_(connection_for(attr_)),
      probe_interval_(rte_get_tsc_hz() / 1000 * attr_.timeout_ms)
{}

uint16_t Hub::listen(uint16_t port)
{
    if (listener_) {
        fail(EALREADY, "the hub listens on port {} already", rdmadev_listener_port(listener_));
    }
    listener_ = Listener{commons_.worker, {.port = port, .context = this}};
    return rdmadev_listener_port(listener_);
}

rdmadev_cm_param Hub::cm_param() const noexcept
{
    return {.private_data = &greeting_,
            .private_data_len = sizeof greeting_,
            .timeout_ms = std::max(attr_.timeout_ms, kLeastConnectMs),
            .conn = &conn_,
            .max_rd_atomic = 1,
            .traffic_class = attr_.traffic_class,
            .priority = attr_.priority};
}

template <class Start> Channel &Hub::add(const rdmadev_address &peer, Start start)
{
    auto made = std::make_unique<Channel>(*this, peer);
    Channel &channel = *made;
    channels_.emplace(&channel, std::move(made));
    try {
        start(channel);
    } catch (...) {
        channels_.erase(&channel);
        throw;
    }
    return channel;
}

Channel &Hub::connect(const char *address)
{
    rdmadev_address peer{};
    check(rdmadev_address_parse(address, 0, &peer));
    if (peer.port == 0) {
        fail(EINVAL, "the address needs a port, as in 192.0.2.1:7471 or [2001:db8::1]:7471");
    }
    if (channels_.size() >= attr_.max_channels) {
        fail(ENOSPC, "the hub has its max_channels of {} already", attr_.max_channels);
    }
    Channel &channel = add(peer, [this](Channel &fresh) { fresh.connect(cm_param()); });
    channel.hand_over();
    ++in_use_;
    return channel;
}

Channel *Hub::accept() noexcept
{
    if (lines_.arrivals.empty()) {
        return nullptr;
    }
    Channel &channel = *lines_.arrivals.pop_front();
    channel.hand_over();
    ++in_use_;
    return &channel;
}

void Hub::destroy(const Channel &channel) noexcept
{
    channels_.erase(&channel);
    --in_use_;
}

Greeting::Refusal Hub::admit(const rdmadev_cm_event &request) noexcept
{
    const std::optional<Greeting> greeting = Greeting::read(request);
    if (!greeting || greeting->version != Greeting::kVersion) {
        return Greeting::Refusal::version;
    }
    if (channels_.size() >= attr_.max_channels) {
        return Greeting::Refusal::full;
    }
    const auto accept = [&](Channel &fresh) {
        fresh.accept(request.request, cm_param(), *greeting);
    };
    if (guarded([&] { add(request.peer, accept); }) != 0) {
        if (rte_rdtsc() >= quiet_until_) {
            quiet_until_ = rte_rdtsc() + kSecondsPerWarning * rte_get_tsc_hz();
            warn("a client was refused: {}", rdmadev_last_error());
        }
        return Greeting::Refusal::failed;
    }
    return Greeting::Refusal::none;
}

void Hub::on_cm_event(const rdmadev_cm_event &event) noexcept
{
    const bool is_request = event.type == RDMADEV_CM_REQUEST;
    if (is_request && event.context == this) {
        if (const Greeting answer{.refusal = admit(event)};
            answer.refusal != Greeting::Refusal::none) {
            rdmadev_reject(event.request, commons_.worker, &answer, sizeof answer);
        }
    } else if (const auto found = channels_.find(event.context);
               found != channels_.end() && event.qp != nullptr &&
               found->second->info().qp == event.qp) {
        found->second->on_cm_event(event);
    } else if (attr_.on_cm_event != nullptr) {
        attr_.on_cm_event(&event, attr_.context);
    } else if (is_request) {
        rdmadev_reject(event.request, commons_.worker, nullptr, 0);
    }
}

void Hub::advance_due() noexcept
{
    lines_.due.take_each(SIZE_MAX, [this](Channel &channel) {
        channel.advance();
        if (channel.is_stillborn()) [[unlikely]] {
            channels_.erase(&channel);
        }
        return true;
    });
}

void Hub::take_completions() noexcept
{
    std::array<rdmadev_wc, kBudget> room; // NOLINT(*-member-init)
    for (const rdmadev_wc &wc : commons_.cq.poll(room)) {
        static_cast<Channel *>(rdmadev_qp_context(wc.qp))->on_completion(wc);
    }
}

uint32_t Hub::poll(std::span<rdmadev_channel_event> events) noexcept
{
    lines_.draining.take_each(kBudget, [](Channel &channel) {
        channel.fall_due();
        return true;
    });
    advance_due();
    rdmadev_worker_poll(commons_.worker);
    // One at a time, since an event can end a QP that the next is about.
    rdmadev_cm_event event; // NOLINT(*-member-init)
    uint32_t cm_budget = kBudget;
    for (; cm_budget != 0 && rdmadev_cm_poll(commons_.worker, &event, 1) != 0; --cm_budget) {
        on_cm_event(event);
    }
    take_completions();
    advance_due();
    const Line &watched = lines_.watched;
    for (uint32_t left = kBudget;
         left != 0 && !watched.empty() && watched.front()->probe_time() <= rte_rdtsc(); --left) {
        watched.front()->probe();
    }

    uint32_t count = 0;
    while (count != events.size() && !lines_.news.empty()) {
        events[count++] = lines_.news.pop_front()->take_news();
    }
    cm_events_left_ = cm_budget == 0;
    return count;
}

int Hub::wait(int timeout_ms) noexcept
{
    // Only once for each, since the application need not take them.
    const bool unseen =
        std::exchange(lines_.wakeful, false) && !(lines_.news.empty() && lines_.arrivals.empty());
    if (unseen || cm_events_left_ || !lines_.due.empty() || !lines_.draining.empty()) {
        return 1;
    }
    if (!lines_.watched.empty()) {
        const uint64_t due = lines_.watched.front()->probe_time();
        const auto until_ms =
            static_cast<int>((due - std::min(due, rte_rdtsc())) / (rte_get_tsc_hz() / 1000) + 1);
        if (timeout_ms < 0 || until_ms < timeout_ms) {
            const int result = rdmadev_worker_wait(commons_.worker, until_ms);
            return result < 0 ? result : 1;
        }
    }
    return rdmadev_worker_wait(commons_.worker, timeout_ms);
}

} // namespace rdmadev::channel
