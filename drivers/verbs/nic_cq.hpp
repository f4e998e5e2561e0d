// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "backlog.hpp"
#include "driver.hpp"
#include "list.hpp"
#include "provider.hpp"

#include <list>
#include <map>

namespace rdmadev::verbs {

class QueuePair;
class SharedQueue;
class Worker;
class WorkQueue;

/// A provider's CQ. It has room for every request that its queues can hold, and a request keeps its
/// slot until its completion has been read, so it cannot overrun.
class HardwareCq {
public:
    HardwareCq(const Worker &worker, uint32_t size);

    [[nodiscard]] ibv_cq *get() const noexcept { return cq_.get(); }

    [[nodiscard]] uint32_t capacity() const noexcept { return static_cast<uint32_t>(cq_->cqe); }

    /// Returns how many it wrote. @p room is above 0.
    uint32_t read(rdmadev_wc *out, size_t room) const noexcept { return read_(get(), out, room); }

    /// Asks for a notification of the next completion, unless it has.
    void arm();
    void note_notification() noexcept { armed_ = false; }

private:
    friend class CompletionQueue;
    friend class Reservation;

    using Read = uint32_t (*)(ibv_cq *, rdmadev_wc *, size_t) noexcept;
    static Read way_to_read(bool extended) noexcept;

    Owned<ibv_cq> cq_;
    Read read_ = nullptr;
    bool armed_ = false;
    uint32_t reserved_ = 0;
    uint32_t queues_ = 0;
    /// How many of its queues draw on each SRQ, whose depth is reserved once.
    std::map<const SharedQueue *, uint32_t> sharers_;
};

/// The application's CQ. Its completions come from three places, in this order:
///
///     backlog          what the driver has had to read before it was asked
///     hardware CQs     one, or more where the provider's cannot grow
///     flushing queues  what has failed, or was never given to the provider
class CompletionQueue final : public core::Cq {
public:
    CompletionQueue(Worker &worker, uint32_t size);
    ~CompletionQueue() override;

    uint32_t poll(std::span<rdmadev_wc> completions) noexcept override;
    void resize(uint32_t size) override;
    [[nodiscard]] uint32_t size() const noexcept override { return size_; }

    /// Reads into the backlog, which frees slots, until that holds size(). Returns how many.
    uint32_t collect() noexcept { return collect(size_); }
    /// The same, until there is no more. It may allocate.
    void collect_all() noexcept { collect(SIZE_MAX); }
    void remove(Backlog::Share &share) noexcept { backlog_.remove(share); }

    /// Collects if the application has not polled since the last call.
    uint32_t tend() noexcept;
    /// Returns whether there is a completion already.
    bool arm();

    /// Hidden completions free slots and mbufs, so the worker tends the CQ until they have come.
    void expect_hidden(uint32_t count) noexcept;
    void forget_hidden(uint32_t count) noexcept { hidden_ -= count; }
    void start_flushing(plumbing::ListHook<WorkQueue> &queue) noexcept;

private:
    friend class Reservation;

    [[nodiscard]] Worker &owner() const noexcept;
    uint32_t poll_all_sources(std::span<rdmadev_wc> completions) noexcept;
    rdmadev_wc *take_fresh(rdmadev_wc *out, const rdmadev_wc *end) noexcept;
    rdmadev_wc *take_flushed(rdmadev_wc *out, const rdmadev_wc *end) noexcept;
    uint32_t collect(size_t limit) noexcept;
    HardwareCq &find_room(uint32_t entries, const SharedQueue *srq);
    [[nodiscard]] uint32_t largest_hardware() const noexcept;

    /// Set while nothing else has completions.
    const HardwareCq *only_source_ = nullptr;
    Backlog backlog_;
    std::list<HardwareCq> hardware_;
    plumbing::List<WorkQueue> flushing_;
    uint32_t size_;
    uint32_t hidden_ = 0;
    bool polled_ = false;
    plumbing::ListHook<CompletionQueue> member_{this};
    plumbing::ListHook<CompletionQueue> tended_{this};
};

/// A queue's room in one of a CQ's hardware CQs.
class Reservation {
public:
    /// With an SRQ, @p entries is its depth.
    Reservation(CompletionQueue &cq, uint32_t entries, const SharedQueue *srq);
    Reservation(const Reservation &) = delete;
    Reservation &operator=(const Reservation &) = delete;
    ~Reservation();

    [[nodiscard]] ibv_cq *get() const noexcept { return hardware_.get(); }

private:
    CompletionQueue &cq_;
    HardwareCq &hardware_;
    uint32_t entries_;
    const SharedQueue *srq_;
};

} // namespace rdmadev::verbs
