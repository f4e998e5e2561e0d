// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

struct rte_eth_rxtx_callback;
struct rte_mbuf;

namespace rdmadev::app {

/// When its peer goes, a memif unmaps its rings on EAL's interrupt thread, without waiting for a
/// burst that is under way. So while the link is up this keeps that thread parked, and lets it look
/// for news only when nothing has arrived for a while and the port's reader stands between bursts.
///
/// It is for a started port with one queue each way, which one thread at a time uses. EAL's alarms
/// and other ports' interrupts wait meanwhile.
class MemifGuard {
public:
    explicit MemifGuard(uint16_t port_id);
    MemifGuard(const MemifGuard &) = delete;
    MemifGuard &operator=(const MemifGuard &) = delete;
    /// Nobody may be using the port.
    ~MemifGuard();

private:
    static void on_alarm(void *guard) noexcept;
    static uint16_t after_burst(uint16_t port, uint16_t queue, rte_mbuf **frames, uint16_t count,
                                uint16_t room, void *guard) noexcept;
    void park();
    [[gnu::cold]] void stand_still();

    uint16_t port_id_;
    const rte_eth_rxtx_callback *callback_;
    /// Nothing has arrived since the interrupt thread last looked.
    std::atomic<bool> silent_{false};
    std::atomic<bool> wants_turn_{false};

    std::mutex mutex_;
    std::condition_variable changed_;
    bool reader_stands_ = false;
    bool stopping_ = false;
};

} // namespace rdmadev::app
