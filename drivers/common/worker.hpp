// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "key_table.hpp"
#include "list.hpp"
#include "memory_access.hpp"
#include "placed.hpp"
#include "service.hpp"
#include "timer.hpp"
#include "waiter.hpp"

#include <optional>
#include <utility>

namespace rdmadev::soft {

class CompletionRing;
class Device;
class QueuePair;
class SharedQueue;

/// What the connection manager must hear from QPs, by the number of their connection.
class ConnectionWatcher {
public:
    virtual void on_first_request(uint32_t connection) noexcept = 0;
    virtual void on_reset(uint32_t connection) noexcept = 0;
    virtual void examine(uint32_t connection, core::Diagnosis &diagnosis) = 0;

protected:
    ~ConnectionWatcher() = default;
};

/// Tells the owner that events of one kind wait on the engine's side.
class EventFlag {
public:
    [[nodiscard]] bool waiting() const noexcept
    {
        return state_.load(std::memory_order_relaxed) != State::none;
    }
    /// For the engine's side.
    void set(bool waiting) noexcept
    {
        state_.store(waiting ? State::fresh : State::none, std::memory_order_relaxed);
    }
    /// True once for each set(), so that events which the owner ignores do not keep it awake.
    bool take_fresh() noexcept
    {
        State fresh = State::fresh;
        return state_.compare_exchange_strong(fresh, State::noticed, std::memory_order_relaxed);
    }

private:
    enum class State : uint8_t { none, noticed, fresh };
    std::atomic<State> state_{State::none};
};

/// A worker of a software device. It has two sides, which may be two threads: the owner posts and
/// polls, and the engine plays the adapter. A transport derives from it and supplies step().
class Worker : public core::Worker, public Placed {
public:
    /// @p threaded: its two sides may run at the same time.
    Worker(Device &device, std::pmr::memory_resource &memory, bool threaded);
    ~Worker() override;

    [[nodiscard]] Device &soft_device() const noexcept;
    [[nodiscard]] bool threaded() const noexcept { return threaded_; }
    /// Whether it has more QPs than are likely to stay in the cache.
    [[nodiscard]] bool crowded() const noexcept { return users(core::User::qp) > 256; }
    /// Among the device's workers.
    [[nodiscard]] uint32_t index() const noexcept { return grace_->index_of(*engine_); }

    // The owner's side.

    uint32_t poll_events(std::span<rdmadev_event> events) noexcept final;
    int descriptor() final;
    void arm() final;
    std::unique_ptr<core::Cq> create_cq(uint32_t size) final;
    std::unique_ptr<core::Srq> create_srq(const rdmadev_srq_init_attr &attr) final;
    std::unique_ptr<core::Bindable> create_window(core::Pd &pd, rdmadev_mw_type type) final;
    std::unique_ptr<core::Bindable> create_fastreg(core::Pd &pd, uint32_t max_buffers) final;
    [[nodiscard]] uint32_t service_id() const final;

    /// Runs @p action on the engine's side, between steps, and waits for it. The owner stands still
    /// meanwhile, so the action may use its side too, and this call.
    void on_engine(const std::function<void()> &action);

    /// Tells the engine of a QP that it was not watching. Once for each time that the QP wakes.
    void ring_doorbell(QueuePair &qp) noexcept;

    /// Each side calls this between storing a flag and loading the other side's.
    void order_with_other_side() const noexcept
    {
        if (threaded_) {
            std::atomic_thread_fence(std::memory_order_seq_cst);
        }
    }

    /// Room to list the buffers of one request.
    std::span<rdmadev_sge> scratch(uint32_t count) noexcept { return {scratch_.data(), count}; }
    [[nodiscard]] std::pmr::memory_resource &memory() const noexcept { return *memory_; }
    [[nodiscard]] const Grace::Engine &engine() const noexcept { return *engine_; }
    /// For a new QP or SRQ.
    MemoryAccess new_access(core::Pd &pd) noexcept;

    // Any thread.

    bool ask_about(uint32_t qp_num, const Reply &reply) final;

    /// Has the engine look for letters and at the link.
    void alert() noexcept;
    /// Call after leaving something for the engine, which may be asleep with its owner.
    void wake_engine() noexcept
    {
        if (!threaded_) {
            wake_owner();
        }
    }

    // The engine's side.

    TimerQueue &timers() noexcept { return timers_; }
    void watch_connections(ConnectionWatcher &watcher) noexcept { connections_ = &watcher; }
    void raise_limit_event(plumbing::ListHook<SharedQueue> &srq) noexcept;
    EventFlag &cm_events() noexcept { return cm_events_; }
    /// Sets the flag, and wakes the owner.
    void announce(EventFlag &flag) noexcept;
    /// Says that a QP waits for the engine's next step, to do @p what.
    void blame_polling(core::Diagnosis &diagnosis, std::string_view what) const;

protected:
    /// Keys, and other workers' rings, may be looked up only while one of these lives. They do not
    /// nest.
    class InsideStep {
    public:
        explicit InsideStep(Worker &worker) noexcept : engine_(worker.engine_)
        {
            worker.grace_->enter(*engine_);
        }
        InsideStep(const InsideStep &) = delete;
        InsideStep &operator=(const InsideStep &) = delete;
        ~InsideStep() { Grace::leave(*engine_); }

    private:
        Grace::Engine *engine_;
    };

    /// Does a bounded amount of everything that the engine has to do. Returns how much, in packets
    /// and completions.
    virtual uint32_t step() noexcept = 0;

    /// Null if it has none with that number.
    virtual QueuePair *find_qp(uint32_t num) noexcept = 0;

    /// For an inline engine: a descriptor on which arrivals make an edge, or -1.
    [[nodiscard]] virtual int arrival_descriptor() const noexcept { return -1; }
    /// For an inline engine: runs a last step, and says how long it may then be left alone.
    virtual Time prepare_to_sleep() noexcept = 0;
    virtual void on_link_up() noexcept {}
    /// Comes before each action of on_engine().
    virtual void start_command() noexcept {}

    /// The transport calls these last in its constructor and first in its destructor.
    void start_engine();
    void stop_engine() noexcept;

    /// For an owner that polls again: others need not signal it any more.
    void disarm() noexcept { armed_.store(false, std::memory_order_relaxed); }

    /// Takes note of the QPs whose doorbell has rung.
    void answer_doorbell() noexcept
    {
        if (doorbell_.load(std::memory_order_relaxed) != nullptr) {
            collect_rung();
        }
    }

    /// Returns how many letters there were.
    uint32_t read_news() noexcept
    {
        return alerted_.load(std::memory_order_relaxed) ? collect_news() : 0;
    }

    /// Whether any QP has something to send or to deliver now.
    [[nodiscard]] bool busy() const noexcept
    {
        return !ready_.empty() || !starved_.empty() || !completing_.empty();
    }

    /// Whether some QP found no room to send.
    [[nodiscard]] bool held_up() const noexcept { return !starved_.empty(); }

    /// Whether, since this was last asked, an inline engine has been given one short request and no
    /// more.
    bool take_urgent() noexcept { return urgent_ && std::exchange(urgent_, false); }

    /// Gives QPs their turns, round robin, until @p budget units have been sent. Returns how many
    /// were.
    uint32_t serve_ready(uint32_t budget) noexcept
    {
        return ready_.empty() && starved_.empty() ? 0 : give_turns(budget);
    }
    /// Writes completions, and returns how many requests retired.
    uint32_t deliver() noexcept
    {
        return completing_.empty() && stalled_.empty() ? 0 : write_completions();
    }

private:
    friend QueuePair;

    void collect_rung() noexcept;
    void prefetch_turns() const noexcept;
    uint32_t give_turns(uint32_t budget) noexcept;
    uint32_t write_completions() noexcept;
    [[gnu::cold]] uint32_t collect_news() noexcept;
    std::optional<rdmadev_event> take_event() noexcept;
    void wake_owner() noexcept;

    std::pmr::memory_resource *memory_;
    Grace *grace_;
    std::pmr::vector<rdmadev_sge> scratch_;
    Grace::Engine *engine_;
    uint64_t qp_serials_ = 0;
    const bool threaded_;
    bool commanding_ = false; ///< Inside on_engine().
    std::optional<Service> service_;
    std::optional<Waiter> waiter_;
    plumbing::List<CompletionRing> rings_;

    /// A stack of the QPs that woke. The owner pushes with release, and the engine takes them all.
    alignas(kCacheLine) std::atomic<QueuePair *> doorbell_{nullptr};
    std::atomic<bool> alerted_{false};

    alignas(kCacheLine) EventFlag events_;
    EventFlag cm_events_;
    /// The owner sets it and then looks for work; others leave work and then look at it. With a
    /// fence between on both sides, one of them sees the other. Release: waiter_ exists.
    std::atomic<bool> armed_{false};

    alignas(kCacheLine) plumbing::List<QueuePair> ready_; ///< Those that want a turn.
    plumbing::List<QueuePair> starved_;    ///< Those that found no room in theirs, and go first.
    plumbing::List<QueuePair> completing_; ///< Those with completions to deliver.
    plumbing::List<QueuePair> stalled_;    ///< Those whose completions found a CQ full.

    bool urgent_ = false;
    TimerQueue timers_;

    plumbing::List<QueuePair> eventful_;
    plumbing::List<SharedQueue> below_limit_;
    /// Counts of the device's: the changes that the engine has seen, and the owner has been told
    /// of.
    uint32_t link_changes_seen_;
    uint32_t link_changes_told_;
    ConnectionWatcher *connections_ = nullptr;
};

} // namespace rdmadev::soft
