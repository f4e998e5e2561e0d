// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "key_table.hpp"
#include "list.hpp"
#include "placed.hpp"
#include "service.hpp"
#include "timer.hpp"

#include <optional>
#include <utility>

namespace rdmadev::soft {

class QueuePair;

struct Step {
    uint32_t work; ///< Packets and completions.
    /// When the engine must step again if nothing arrives: Time{} if at once, or kNever.
    Time deadline;
};

/// A worker of a software device. It has two sides, which may be two threads: the owner posts and
/// polls, and the engine plays the adapter. A transport derives from it and supplies step().
class Worker : public core::Worker, public Placed {
public:
    Worker(core::Device &device, KeyTable &keys, std::pmr::memory_resource &memory);
    ~Worker() override;

    // The owner's side.

    uint32_t poll_events(std::span<rdmadev_event> events) noexcept final;
    std::unique_ptr<core::Cq> create_cq(uint32_t size) final;
    std::unique_ptr<core::Bindable> create_window(core::Pd &pd, rdmadev_mw_type type) final;
    std::unique_ptr<core::Bindable> create_fastreg(core::Pd &pd, uint32_t max_buffers) final;
    [[nodiscard]] uint32_t service_id() const final;

    /// Runs @p action on the engine's side, between steps, and waits for it.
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
    uint64_t new_qp_serial() noexcept { return ++qp_serials_; }

    // The engine's side.

    TimerQueue &timers() noexcept { return timers_; }

protected:
    /// Keys may be looked up only while one of these lives.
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

    /// Does a bounded amount of everything that the engine has to do.
    virtual Step step() noexcept = 0;

    /// The transport calls these last in its constructor and first in its destructor.
    void start_engine(bool on_service_core);
    void stop_engine() noexcept { service_.reset(); }
    [[nodiscard]] bool threaded() const noexcept { return threaded_; }

    /// Takes note of the QPs whose doorbell has rung.
    void answer_doorbell() noexcept
    {
        if (doorbell_.load(std::memory_order_relaxed) != nullptr) {
            collect_rung();
        }
    }

    /// Whether any QP has something to send or to deliver, now or when a CQ has room.
    [[nodiscard]] bool has_queued_work() const noexcept { return busy() || !stalled_.empty(); }
    [[nodiscard]] bool busy() const noexcept
    {
        return !ready_.empty() || !starved_.empty() || !completing_.empty();
    }

    /// Gives QPs their turns, round robin, until @p budget units have been sent.
    void serve_ready(uint32_t budget) noexcept;
    /// Writes completions, and returns how many requests retired.
    uint32_t deliver() noexcept;

private:
    friend QueuePair;

    void collect_rung() noexcept;

    std::pmr::memory_resource *memory_;
    Grace *grace_;
    std::pmr::vector<rdmadev_sge> scratch_;
    Grace::Engine *engine_;
    uint64_t qp_serials_ = 0;
    bool threaded_ = false;
    std::optional<Service> service_;

    /// A stack of the QPs that woke. The owner pushes with release, and the engine takes them all.
    alignas(kCacheLine) std::atomic<QueuePair *> doorbell_{nullptr};
    alignas(kCacheLine) std::atomic<bool> events_waiting_{false};

    alignas(kCacheLine) List<QueuePair> ready_; ///< Those that want a turn.
    List<QueuePair> starved_;    ///< Those that found no room in theirs, and go first.
    List<QueuePair> completing_; ///< Those with completions to deliver.
    List<QueuePair> stalled_;    ///< Those whose completions found a CQ full.
    List<QueuePair> eventful_;   ///< Those with events.
    TimerQueue timers_;
};

} // namespace rdmadev::soft
