// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "recv_queue.hpp"
#include "worker.hpp"

namespace rdmadev::soft {

/// An SRQ. When a message begins, its QP moves the oldest receive into a small queue of its own,
/// so that messages to different QPs may interleave, and all else is as without an SRQ.
class SharedQueue final : public core::Srq, public Placed {
public:
    /// How many receives a QP can hold while their completions wait.
    static constexpr uint32_t kHeldByQp = 16;

    SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr);
    ~SharedQueue() override;

    // The owner's side.

    uint32_t post(std::span<const rdmadev_recv_wr> requests) noexcept override;
    void arm(uint32_t limit) override;
    [[nodiscard]] uint32_t limit() override;

    // The engine's side.

    RecvQueue &receives() noexcept { return receives_; }
    /// False if it is empty.
    bool lend_to(RecvQueue &queue) noexcept;
    [[nodiscard]] const MemoryAccess &memory() const noexcept { return memory_; }

private:
    SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr, Arena arena);

    Worker &engine_;
    RecvQueue receives_;
    MemoryAccess memory_;
    uint32_t limit_ = 0;
    plumbing::ListHook<SharedQueue> event_hook_{this};
};

} // namespace rdmadev::soft
