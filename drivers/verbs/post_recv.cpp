// SPDX-License-Identifier: BSD-3-Clause
// Posting receives, to a QP or to an SRQ.

#include "nic_qp.hpp"
#include "nic_srq.hpp"
#include "request.hpp"

#include <rte_errno.h>

namespace rdmadev::verbs {
namespace {

/// Checks receives, records them in slots, and links them for the provider.
class ReceiveBatch {
public:
    ReceiveBatch(Worker &worker, const core::Pd &pd, uint32_t max_buffers) noexcept
        : worker_(worker), pd_(pd), max_buffers_(max_buffers),
          next_(worker.staging().receives.data()), spare_(worker.staging().buffers.get())
    {}

    /// Adds a request for each of @p slots, or reports one that is invalid and returns false.
    template <class Slots>
    [[gnu::always_inline]] bool add(const rdmadev_recv_wr *wr, Slots slots, uint64_t tag) noexcept
    {
        core::MbufBuffers mbufs{pd_};
        for (auto &entry : slots) {
            Slot &slot = slot_in(entry);
            if (wr->mbuf == nullptr && wr->num_sge == 1 && wr->sg_list != nullptr &&
                wr->sg_list->length != 0) {
                set_list({wr->sg_list, 1});
            } else if (add_buffers(*wr, mbufs)) {
                slot.mbuf = wr->mbuf;
            } else {
                return false;
            }
            slot.wr_id = wr->wr_id;
            next_->wr_id = slot.id() + tag;
            ++next_;
            ++wr;
        }
        return true;
    }

    [[nodiscard]] uint32_t size() const noexcept
    {
        return static_cast<uint32_t>(next_ - worker_.staging().receives.data());
    }

    /// Returns how many the provider took.
    template <class Post> [[gnu::always_inline]] uint32_t submit(Post post) const noexcept
    {
        if (size() == 0) {
            return 0;
        }
        const Submitted submitted = submit_list(worker_.staging().receives.data(), size(), post);
        if (submitted.count != size()) [[unlikely]] {
            report_refusal(submitted.result);
        }
        return submitted.count;
    }

private:
    static Slot &slot_in(Slot &slot) noexcept { return slot; }
    static Slot &slot_in(Slot *slot) noexcept { return *slot; }

    void set_list(core::BufferList buffers) const noexcept
    {
        next_->sg_list = provider_list(buffers.data());
        next_->num_sge = static_cast<int>(buffers.size());
    }

    [[gnu::always_inline]] bool add_buffers(const rdmadev_recv_wr &wr,
                                            core::MbufBuffers &mbufs) noexcept
    {
        if (wr.mbuf != nullptr && wr.num_sge == 0 && wr.mbuf->next == nullptr &&
            core::receive_room(*wr.mbuf) != 0) {
            set_list({spare_, 1});
            return mbufs.find(*wr.mbuf, core::MbufUse::receive, *spare_++);
        }
        const auto buffers = core::list_buffers(pd_, wr, {spare_, max_buffers_});
        if (buffers) {
            set_list(without_empty(*buffers, spare_, worker_.nic().quirks().needs_a_buffer));
        }
        return buffers.has_value();
    }

    Worker &worker_;
    const core::Pd &pd_;
    uint32_t max_buffers_;
    ibv_recv_wr *next_;
    rdmadev_sge *spare_;
};

/// Has @p post take batches of at most @p room requests in all, until one falls short.
template <class Post>
[[gnu::always_inline]] inline uint32_t in_batches(std::span<const rdmadev_recv_wr> requests,
                                                  uint32_t room, Post post) noexcept
{
    const auto fitting = static_cast<uint32_t>(std::min<size_t>(requests.size(), room));
    uint32_t done = 0;
    while (done != fitting) {
        const uint32_t wanted = std::min<uint32_t>(fitting - done, Staging::kBatch);
        const uint32_t count = post(&requests[done], wanted);
        done += count;
        if (count != wanted) [[unlikely]] {
            return done;
        }
    }
    if (done != requests.size()) {
        core::report_static(ENOSPC, "the receive queue is full");
    }
    return done;
}

} // namespace

void report_refusal(int result) noexcept
{
    const int code = error_code(result);
    if (code == ENOMEM) {
        core::report_static(ENOSPC, "the provider's queue is full; poll the worker and the CQ");
    } else {
        const char *const cause = rte_strerror(code);
        core::report(code, "the provider refused the request: {}", fmt::make_format_args(cause));
    }
}

uint32_t QueuePair::post_recv(std::span<const rdmadev_recv_wr> requests) noexcept
{
    if (srq() != nullptr) [[unlikely]] {
        core::refuse("this QP takes its receives from an SRQ; use rdmadev_post_srq_recv()");
        return 0;
    }
    if (!core::check_state_for_recv(state_)) [[unlikely]] {
        return 0;
    }
    if (requests.size() > receives_.room()) {
        receives_.cq().collect();
    }
    const auto post = [this](const rdmadev_recv_wr *first, uint32_t wanted) {
        ReceiveBatch batch{owner(), pd(), attr().cap.max_recv_sge};
        for (bool valid = true; valid && batch.size() != wanted;) { // The ring may wrap.
            const std::span<Slot> slots = receives_.free_slots(batch.size());
            valid =
                batch.add(first + batch.size(),
                          slots.first(std::min<size_t>(slots.size(), wanted - batch.size())), 0);
        }
        if (receives_.stopped()) [[unlikely]] {
            receives_.hold(batch.size());
            return batch.size();
        }
        const uint32_t count = batch.submit([this](ibv_recv_wr *list, ibv_recv_wr **refused) {
            return ibv_post_recv(qp_.get(), list, refused);
        });
        if (count != batch.size()) [[unlikely]] {
            receives_.unfill(count, batch.size() - count);
        }
        receives_.push(count);
        return count;
    };
    const uint32_t count = in_batches(requests, receives_.room(), post);
    posting_counters().recv_requests.add(count);
    return count;
}

uint32_t SharedQueue::post(std::span<const rdmadev_recv_wr> requests) noexcept
{
    if (requests.size() > free_.size() - taken_) {
        for (const auto &[cq, qps] : cqs_) {
            cq->collect();
        }
    }
    const auto post = [this](const rdmadev_recv_wr *first, uint32_t wanted) {
        const std::span<Slot *> slots{&free_[taken_], wanted};
        ReceiveBatch batch{owner(), pd(), attr().max_sge};
        batch.add(first, slots, Slot::kShared);
        const uint32_t count = batch.submit([this](ibv_recv_wr *list, ibv_recv_wr **refused) {
            return ibv_post_srq_recv(get(), list, refused);
        });
        for (Slot *refused : slots.subspan(count, batch.size() - count)) {
            refused->mbuf = nullptr;
        }
        taken_ += count;
        return count;
    };
    return in_batches(requests, static_cast<uint32_t>(free_.size()) - taken_, post);
}

} // namespace rdmadev::verbs
