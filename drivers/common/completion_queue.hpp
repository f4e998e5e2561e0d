// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "completion_ring.hpp"
#include "worker.hpp"

namespace rdmadev::soft {

class CompletionQueue final : public core::Cq, public Placed {
public:
    CompletionQueue(Worker &worker, uint32_t size, plumbing::List<CompletionRing> &rings)
        : Cq(worker), ring_(size, worker.memory())
    {
        rings.push_back(hook_);
    }
    ~CompletionQueue() override { hook_.unlink(); }

    uint32_t poll(std::span<rdmadev_wc> completions) noexcept override
    {
        return ring_.poll(completions);
    }
    [[nodiscard]] uint32_t size() const noexcept override { return ring_.size(); }

    void resize(uint32_t size) override
    {
        ring_.resize(size, [this](const auto &action) {
            static_cast<Worker &>(worker()).on_engine(action);
        });
    }

    CompletionRing &ring() noexcept { return ring_; }

private:
    plumbing::ListHook<CompletionRing> hook_{&ring_};
    CompletionRing ring_;
};

} // namespace rdmadev::soft
