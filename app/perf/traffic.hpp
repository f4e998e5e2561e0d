// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "pace.hpp"

#include <rte_common.h>

#include <atomic>

namespace rdmadev::perf {

/// What one lcore does at one end of any test but bare. Only finished() and received() may be
/// called while another thread steps it.
class alignas(RTE_CACHE_LINE_SIZE) Traffic {
public:
    Traffic() = default;
    Traffic(const Traffic &) = delete;
    Traffic &operator=(const Traffic &) = delete;
    virtual ~Traffic() = default;

    // In a slice these come in this order: before the peer may send, to send, and when it is done.
    virtual void expect() {}
    virtual void start(Limit /*limit*/) {}
    virtual void wrap_up() {}

    /// Polls the worker and acts on what came. Returns 0 if there was nothing to do.
    virtual uint32_t step() = 0;

    /// Whether all that it started has completed.
    [[nodiscard]] bool finished() const { return finished_.load(std::memory_order_acquire); }
    /// Messages that reached a receive or that rx_burst gave, or pings that were answered.
    [[nodiscard]] uint64_t received() const { return received_.load(std::memory_order_relaxed); }
    /// Those that it sent of its own accord, or over QPs in answer too.
    [[nodiscard]] virtual uint64_t sent() const = 0;

protected:
    void set_finished(bool finished) { finished_.store(finished, std::memory_order_release); }
    void set_received(uint64_t count) { received_.store(count, std::memory_order_relaxed); }

private:
    std::atomic<bool> finished_{true};
    std::atomic<uint64_t> received_{0};
};

} // namespace rdmadev::perf
