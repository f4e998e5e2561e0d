// SPDX-License-Identifier: BSD-3-Clause
#include "hub.hpp"

#include <algorithm>

namespace rdmadev::perf {
namespace {

/// A hub resends after an eighth of its timeout.
uint32_t hub_timeout_ms(const Case &c)
{
    constexpr double kLongestMs = 3'600'000;
    return static_cast<uint32_t>(std::clamp(8e3 * timeout_seconds(c.timeout), 1.0, kLongestMs));
}

} // namespace

PooledHub::PooledHub(rdmadev_worker *worker, const Case &c)
    : worker_(worker), pool_(app::create_message_pool(c.mbufs, c.mbuf_cache))
{
    const auto keep = [](const rdmadev_cm_event *event, void *self) {
        static_cast<PooledHub *>(self)->events_.push_back(*event);
    };
    const uint32_t max_qps = rdmadev_device_get_info(rdmadev_worker_get_device(worker))->max_qps;
    hub_ = Hub(worker, {.pool = pool(),
                        // A channel starts with a greeting.
                        .max_message_size = std::max<uint32_t>(c.size, kSegmentSize),
                        .max_channels = std::min(2 * c.qps, max_qps), // Both ends may be here.
                        .window = c.channel_window,
                        .timeout_ms = hub_timeout_ms(c),
                        .lazy_acks = c.lazy_acks,
                        .on_cm_event = keep,
                        .context = this});
}

PooledHub::~PooledHub()
{
    for (const rdmadev_cm_event &event : events_) {
        if (event.type == RDMADEV_CM_REQUEST) {
            rdmadev_reject(event.request, worker_, nullptr, 0);
        }
    }
}

bool PooledHub::take_event(rdmadev_cm_event &event)
{
    if (events_.empty()) {
        return false;
    }
    event = events_.front();
    events_.pop_front();
    return true;
}

bool PooledHub::close()
{
    hub_.reset();
    return rte_mempool_full(pool()) != 0;
}

} // namespace rdmadev::perf
