// SPDX-License-Identifier: BSD-3-Clause
#include "hub.hpp"

#include "buffers.hpp"

#include <fmt/core.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <cstring>

namespace rdmadev::perf {
namespace {

/// Pages its data in too, with what the other tests' buffers hold.
void init_mbuf(rte_mempool *pool, void *argument, void *mbuf, unsigned index)
{
    rte_pktmbuf_init(pool, argument, mbuf, index);
    std::memset(rte_pktmbuf_mtod(static_cast<rte_mbuf *>(mbuf), void *), kFiller & UINT8_MAX,
                kSegmentSize);
}

/// A pipeline's usual pool. Without hugepages DPDK would give each mbuf a page of its own, so that
/// all would compete for the same cache sets. No device needs their IOVAs, so they are packed.
app::Mempool create_message_pool(const Case &c)
{
    static unsigned serial = 0;
    app::Mempool pool{rte_mempool_create(
        fmt::format("channel{}", serial++).c_str(), c.mbufs,
        sizeof(rte_mbuf) + RTE_PKTMBUF_HEADROOM + kSegmentSize, c.mbuf_cache,
        sizeof(rte_pktmbuf_pool_private), rte_pktmbuf_pool_init, nullptr, init_mbuf, nullptr,
        SOCKET_ID_ANY, rte_eal_has_hugepages() ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG)};
    if (!pool) {
        throw std::runtime_error(fmt::format("cannot allocate {} mbufs for messages: {}", c.mbufs,
                                             rte_strerror(rte_errno)));
    }
    return pool;
}

/// A hub resends after an eighth of its timeout.
uint32_t hub_timeout_ms(const Case &c)
{
    constexpr double kLongestMs = 3'600'000;
    return static_cast<uint32_t>(std::clamp(8e3 * timeout_seconds(c.timeout), 1.0, kLongestMs));
}

} // namespace

PooledHub::PooledHub(rdmadev_worker *worker, const Case &c)
    : worker_(worker), pool_(create_message_pool(c))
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
