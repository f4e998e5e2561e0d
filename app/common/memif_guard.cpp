// SPDX-License-Identifier: BSD-3-Clause
#include "memif_guard.hpp"

#include "ports.hpp"

#include <rte_alarm.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <chrono>

namespace rdmadev::app {
namespace {

constexpr std::chrono::milliseconds kSilence{40};
/// An alarm that was due at once would run before the thread had looked at its other descriptors.
constexpr uint64_t kTurnUs = 100;
constexpr uint64_t kLinkDownUs = 2000;

} // namespace

MemifGuard::MemifGuard(uint16_t port_id)
    : port_id_(port_id), callback_(rte_eth_add_rx_callback(port_id, 0, after_burst, this))
{
    if (callback_ == nullptr || rte_eal_alarm_set(kTurnUs, on_alarm, this) < 0) {
        throw std::runtime_error("cannot watch the memif port");
    }
}

MemifGuard::~MemifGuard()
{
    std::unique_lock lock{mutex_};
    stopping_ = true;
    changed_.notify_all();
    lock.unlock();
    rte_eal_alarm_cancel(on_alarm, this); // It waits for one that is running.
    lock.lock();
    rte_eth_remove_rx_callback(port_id_, 0, callback_);
    rte_free(const_cast<rte_eth_rxtx_callback *>(callback_));
}

void MemifGuard::on_alarm(void *guard) noexcept
{
    static_cast<MemifGuard *>(guard)->park();
}

void MemifGuard::park()
{
    std::unique_lock lock{mutex_};
    reader_stands_ = false;
    changed_.notify_all();
    const bool up = wait_for_link(port_id_, {});
    while (up && !stopping_ && !reader_stands_) {
        wants_turn_.store(silent_.exchange(true, std::memory_order_relaxed),
                          std::memory_order_relaxed);
        changed_.wait_for(lock, kSilence);
    }
    if (!stopping_) {
        rte_eal_alarm_set(up ? kTurnUs : kLinkDownUs, on_alarm, this);
    }
}

uint16_t MemifGuard::after_burst(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf ** /*frames*/,
                                 uint16_t count, uint16_t /*room*/, void *guard) noexcept
{
    auto &self = *static_cast<MemifGuard *>(guard);
    if (count != 0) {
        self.silent_.store(false, std::memory_order_relaxed);
    } else if (self.wants_turn_.load(std::memory_order_relaxed)) {
        self.stand_still();
    }
    return count;
}

void MemifGuard::stand_still()
{
    std::unique_lock lock{mutex_};
    wants_turn_.store(false, std::memory_order_relaxed);
    silent_.store(false, std::memory_order_relaxed);
    reader_stands_ = true;
    changed_.notify_all();
    changed_.wait(lock, [this] { return !reader_stands_; });
}

} // namespace rdmadev::app
