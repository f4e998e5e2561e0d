// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "nic_worker.hpp"
#include "slot.hpp"

namespace rdmadev::verbs {

/// Its receives complete in any order, so its slots are a stack.
class SharedQueue final : public core::Srq {
public:
    SharedQueue(Worker &worker, const rdmadev_srq_init_attr &attr);
    ~SharedQueue() override;

    uint32_t post(std::span<const rdmadev_recv_wr> requests) noexcept override;
    void arm(uint32_t limit) override;
    [[nodiscard]] uint32_t limit() override;
    void note_limit_reached() noexcept { limit_ = 0; }

    [[nodiscard]] Worker &owner() const noexcept { return static_cast<Worker &>(worker()); }
    [[nodiscard]] ibv_srq *get() const noexcept { return srq_.get(); }
    /// Null if it is gone.
    [[nodiscard]] QueuePair *find_qp(uint32_t number) const noexcept;
    /// A slot is freed by putting it before this.
    [[nodiscard]] Slot **freed() const noexcept { return first_free_; }
    void set_freed(Slot **first) noexcept { first_free_ = first; }
    /// Frees the slot of a receive that failed, or whose QP is gone. Returns whether it wrote @p
    /// wc.
    bool fail(Slot &slot, QueuePair *qp, rdmadev_wc_status status, rdmadev_wc &wc) noexcept;

    /// The CQs in which its receives complete, and for how many QPs.
    std::map<CompletionQueue *, uint32_t> &cqs() noexcept { return cqs_; }

private:
    uint32_t post_fitting(std::span<const rdmadev_recv_wr> requests) noexcept;
    /// For a burst that does not go in one piece.
    uint32_t post_awkward(std::span<const rdmadev_recv_wr> requests) noexcept;
    [[nodiscard]] uint32_t room() const noexcept
    {
        return static_cast<uint32_t>(stack_.data() + stack_.size() - first_free_);
    }

    std::vector<Slot> slots_;
    std::vector<Slot *> stack_;
    Slot **first_free_ = nullptr;
    uint32_t limit_ = 0;
    std::map<CompletionQueue *, uint32_t> cqs_;
    Addressee addressee_;
    Owned<ibv_srq> srq_;
};

} // namespace rdmadev::verbs
