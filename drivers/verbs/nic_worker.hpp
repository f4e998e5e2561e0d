// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "cm.hpp"
#include "kernel_clock.hpp"
#include "nic.hpp"
#include "staging.hpp"

#include <rte_cycles.h>

#include <unordered_map>

namespace rdmadev::verbs {

class CompletionQueue;
class QueuePair;
class Region;
class Window;

class AddressHandle final : public core::Ah {
public:
    AddressHandle(Worker &worker, core::Pd &pd, const rdmadev_path &path);

    [[nodiscard]] ibv_ah *get() const noexcept { return ah_.get(); }

private:
    Owned<ibv_ah> ah_;
};

/// The NIC is the engine. What is left for a worker to do is to find events, to run timers, and to
/// read the CQs in which something that the application cannot know of is due.
class Worker final : public core::Worker {
public:
    explicit Worker(Device &device);

    uint32_t poll() noexcept override;
    uint32_t poll_events(std::span<rdmadev_event> events) noexcept override;
    uint32_t poll_cm(std::span<rdmadev_cm_event> events) noexcept override;
    int descriptor() override;
    void arm() override;

    core::ConnectionManager &connection_manager() override { return connections_; }
    std::unique_ptr<core::Ah> create_ah(core::Pd &pd, const rdmadev_path &path) override;
    std::unique_ptr<core::Srq> create_srq(const rdmadev_srq_init_attr &attr) override;
    std::unique_ptr<core::Cq> create_cq(uint32_t size) override;
    std::unique_ptr<core::Qp> create_qp(const rdmadev_qp_init_attr &attr) override;
    std::unique_ptr<core::Bindable> create_window(core::Pd &pd, rdmadev_mw_type type) override;

    // For its objects.

    [[nodiscard]] Device &nic() const noexcept { return static_cast<Device &>(device()); }
    /// Null if the provider has none.
    [[nodiscard]] ibv_td *thread_domain() const noexcept { return thread_domain_.get(); }
    [[nodiscard]] ibv_comp_channel *channel() const noexcept { return channel_.get(); }
    Mailbox &mailbox() noexcept { return mailbox_; }
    soft::TimerQueue &timers() noexcept { return timers_; }
    Staging &staging() noexcept { return staging_; }
    Connections &connections() noexcept { return connections_; }
    plumbing::List<CompletionQueue> &cqs() noexcept { return cqs_; }
    plumbing::List<CompletionQueue> &tended_cqs() noexcept { return tended_cqs_; }
    std::unordered_map<uint32_t, QueuePair *> &qps() noexcept { return qps_; }
    std::unordered_map<uint32_t, Window *> &windows() noexcept { return windows_; }

    /// As Window::note_change(), for a window that may be gone.
    void note_key_change(uint32_t key, Region *region, QueuePair &qp) noexcept;
    void note_failed_bind(uint32_t key, Region *region) noexcept;

    /// Queues an event for the application, in place of a like one.
    void raise(const rdmadev_event &event) noexcept;
    /// Drops the events of a QP or an SRQ, wherever they are on their way.
    void forget_events(const void *object) noexcept;
    /// Acts on the asynchronous events that have happened so far.
    void catch_up() noexcept;

    /// Has the next poll look for events.
    void look_soon() noexcept { look_interval_ = 0; }
    /// Has the next arm() wake its caller.
    void note_news() noexcept { news_ = true; }

private:
    uint32_t work() noexcept;
    uint32_t look() noexcept;
    uint32_t open_mail() noexcept;
    uint32_t hear_events() noexcept;
    void acknowledge_notifications() const noexcept;

    uint64_t looked_ = 0;        ///< When it last looked for events, in cycles.
    uint64_t look_interval_ = 0; ///< Likewise.
    uint64_t born_cycles_ = rte_rdtsc();
    soft::Time born_ = soft::KernelClock::now();
    plumbing::List<CompletionQueue> tended_cqs_;
    plumbing::List<CompletionQueue> cqs_;
    std::unordered_map<uint32_t, QueuePair *> qps_;
    std::unordered_map<uint32_t, Window *> windows_; ///< By the index in their keys.
    std::list<rdmadev_event> events_;
    std::multimap<const void *, std::list<rdmadev_event>::iterator> events_by_object_;
    bool news_ = false;
    bool watching_ = false;
    Staging staging_;
    Owned<ibv_td> thread_domain_;
    Owned<ibv_comp_channel> channel_;
    soft::TimerQueue timers_;
    soft::Waiter waiter_;
    Mailbox mailbox_;
    Connections connections_;
};

} // namespace rdmadev::verbs
