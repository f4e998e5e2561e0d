// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "config.hpp"
#include "outbox.hpp"
#include "timer.hpp"

namespace rdmadev::roce {

/// A way to the port that does not wait for the end of the step.
class Express {
public:
    /// With no batch open.
    virtual void flush() noexcept = 0;

protected:
    ~Express() = default;
};

/// What the parts of one engine share: its clock, its timers and its ways out.
class Environment {
public:
    Environment(const Config &device_config, Link &link, Express &express, rte_mempool &pool,
                soft::TimerQueue &timer_queue, core::WorkerCounters &worker_counters) noexcept
        : config(device_config), timers(timer_queue), counters(worker_counters),
          to_port(config.self, pool, link, counters), to_self(config.self, pool, link, counters),
          link_(link), express_(express)
    {}

    /// Reads the clock at most once in a step.
    soft::Time now() noexcept
    {
        if (now_ == soft::kNever) {
            now_ = link_.now();
        }
        return now_;
    }
    /// These two read the exact time only for a moment that is near.
    bool has_come(soft::Time moment) noexcept
    {
        return moment != soft::kNever && link_.has_come(moment);
    }
    soft::Time no_sooner_than(soft::Time delay) noexcept
    {
        constexpr soft::Time kLongDelay = std::chrono::milliseconds{50};
        return (delay >= kLongDelay && now_ == soft::kNever ? link_.latest() : now()) + delay;
    }

    /// Each step and each command starts with this.
    void forget_time() noexcept { now_ = soft::kNever; }

    /// For a QP that has built all that it has to send.
    void hurry() noexcept
    {
        if (std::exchange(hurried, false)) {
            express_.flush();
        }
    }
    /// For a QP at the start of its turn: long packets go to the port while they are in the cache.
    void flush_if_bulky() noexcept
    {
        if (to_port.is_bulky()) {
            express_.flush();
        }
    }

    Outbox &outbox_for(const IpAddress &peer) noexcept
    {
        return config.is_internal(peer) ? to_self : to_port;
    }

    const Config &config;
    soft::TimerQueue &timers;
    core::WorkerCounters &counters;
    /// Set while a lone request is served, whose packet is to leave before the bookkeeping is done.
    bool hurried = false;
    Outbox to_port;
    Outbox to_self; ///< For the device's own address: a switch does not send a frame back.

private:
    Link &link_;
    Express &express_;
    soft::Time now_ = soft::kNever;
};

} // namespace rdmadev::roce
