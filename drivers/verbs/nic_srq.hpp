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

    [[nodiscard]] ibv_srq *get() const noexcept { return srq_.get(); }
    void free(Slot &slot) noexcept { free_[--taken_] = &slot; }
    /// The CQs in which its receives complete, and for how many QPs.
    std::map<CompletionQueue *, uint32_t> &cqs() noexcept { return cqs_; }

private:
    [[nodiscard]] Worker &owner() const noexcept { return static_cast<Worker &>(worker()); }

    std::vector<Slot> slots_;
    std::vector<Slot *> free_; ///< From taken_ on.
    uint32_t taken_ = 0;
    std::map<CompletionQueue *, uint32_t> cqs_;
    Addressee addressee_;
    Owned<ibv_srq> srq_;
};

} // namespace rdmadev::verbs
