// SPDX-License-Identifier: BSD-3-Clause
#include "bench.hpp"
#include "eal.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <vector>

namespace rdmadev::bench {
namespace {

constexpr uint32_t kDepth = 16;
constexpr uint32_t kCqSize = 1024;

/// Measures from its creation. Reading the heaps is not timed.
class Meter {
public:
    [[nodiscard]] Cost read() const
    {
        const Seconds time = Clock::now() - start_;
        return {time, std::max(app::heap_bytes(), heap_) - heap_};
    }

private:
    uint64_t heap_ = app::heap_bytes();
    Clock::time_point start_ = Clock::now();
};

/// QPs that the connection manager has joined in pairs.
class Pairs {
public:
    Pairs(Host &host, uint32_t count)
        : host_(host), cq_(host.worker, kCqSize), listener_(host.worker, {})
    {
        constexpr uint32_t kAttempts = 256; // Any port's queue holds as many requests.
        const rdmadev_address address{host.device.info().gid, listener_.port()};
        std::array<rdmadev_cm_event, 32> events{};
        for (uint32_t begun = 0, ends = 0; ends < 2 * count; host.worker.poll()) {
            for (; begun < count && begun < ends / 2 + kAttempts; ++begun) {
                add().connect(address);
            }
            for (const rdmadev_cm_event &event : host.worker.poll_cm(events)) {
                if (event.type == RDMADEV_CM_REQUEST) {
                    add().accept(event.request);
                } else if (event.type == RDMADEV_CM_ESTABLISHED) {
                    ++ends;
                } else {
                    std::array<char, RDMADEV_CM_EVENT_STRLEN> text{};
                    throw std::runtime_error(rdmadev_cm_event_format(&event, text.data()));
                }
            }
        }
    }
    Pairs(const Pairs &) = delete;
    Pairs &operator=(const Pairs &) = delete;
    ~Pairs()
    {
        qps_.clear();
        while (host_.worker.poll() != 0) {
        }
    }

    void fill()
    {
        const std::array<rdmadev_recv_wr, kDepth> receives{};
        for (Qp &qp : qps_) {
            if (qp.post(receives) != kDepth) {
                throw Error(ENOSPC);
            }
        }
    }

    /// Takes back what fill() posted, and destroys the QPs.
    void drain()
    {
        std::array<rdmadev_wc, 64> completions{};
        std::ranges::for_each(qps_, &Qp::drain);
        for (size_t left = kDepth * qps_.size(); left != 0; host_.worker.poll()) {
            left -= cq_.poll(completions).size();
        }
        qps_.clear();
    }

private:
    Qp &add()
    {
        return qps_.emplace_back(host_.worker, rdmadev_qp_init_attr{.pd = host_.pd,
                                                                    .send_cq = cq_,
                                                                    .recv_cq = cq_,
                                                                    .cap = {kDepth, kDepth, 1, 1}});
    }

    Host &host_;
    Cq cq_;
    Listener listener_;
    std::vector<Qp> qps_;
};

/// Each device is closed before the next opens.
Cost open_devices(Host &host, uint32_t count)
{
    const Meter meter;
    for (uint32_t index = 0; index < count; ++index) {
        const Device device{host.device.info().port_id < 0 ? "shm" : "roce,port=1,ip=192.0.2.2"};
        const Worker worker{device, {.packet_pool = host.packet_pool, .socket_id = SOCKET_ID_ANY}};
    }
    return meter.read();
}

Cost register_regions(Host &host, uint32_t count)
{
    constexpr size_t kSize = 256;
    std::vector<std::byte> memory(count * kSize);
    std::vector<Mr> regions(count);
    const Meter making;
    for (uint32_t index = 0; index < count; ++index) {
        regions[index] = Mr(host.pd, std::span{memory}.subspan(index * kSize, kSize),
                            RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE);
    }
    const Cost made = making.read();
    const Meter ending;
    regions.clear();
    return {made.time + ending.read().time, made.bytes};
}

Cost connect_qps(Host &host, uint32_t count)
{
    const Meter meter;
    const Pairs pairs{host, count};
    return meter.read();
}

/// Doubles a CQ that is full, of receives that were flushed.
Cost resize_cq(Host &host, uint32_t count)
{
    Cq cq{host.worker, count};
    Qp qp{host.worker, {.pd = host.pd, .send_cq = cq, .recv_cq = cq, .cap = {1, count, 1, 1}}};
    qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_ACCESS);
    qp.drain();
    if (qp.post(std::vector<rdmadev_recv_wr>(count)) != count) {
        throw Error(ENOSPC);
    }
    while (host.worker.poll() != 0) {
    }
    const Meter meter;
    cq.resize(2 * count);
    return meter.read();
}

Cost drain_qps(Host &host, uint32_t count)
{
    Pairs pairs{host, count};
    pairs.fill();
    const Meter meter;
    pairs.drain();
    return meter.read();
}

} // namespace

Cost time_control(Host &host, std::string_view operation, uint32_t count)
{
    for (const auto &[name, time] : {std::pair{"open", &open_devices},
                                     {"register", &register_regions},
                                     {"connect", &connect_qps},
                                     {"resize", &resize_cq},
                                     {"drain", &drain_qps}}) {
        if (operation == name) {
            return time(host, count);
        }
    }
    throw std::invalid_argument(fmt::format("'{}' is not an operation", operation));
}

} // namespace rdmadev::bench
