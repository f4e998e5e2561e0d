// SPDX-License-Identifier: BSD-3-Clause
// Posting receives, to a QP or to an SRQ.

#include "nic_qp.hpp"
#include "nic_srq.hpp"
#include "request.hpp"
#include "unrolled.hpp"

#include <rte_errno.h>

namespace rdmadev::verbs {
namespace {

using Requests = std::span<const rdmadev_recv_wr>;

Slot &slot_in(Slot &slot) noexcept
{
    return slot;
}

Slot &slot_in(Slot *slot) noexcept
{
    return *slot;
}

/// Checks receives, records them in slots, and links them for the provider.
template <class Entry> class ReceiveBatch {
public:
    /// An SRQ has pointers to its slots.
    static constexpr uint64_t kTag = std::is_pointer_v<Entry> ? Slot::kShared : 0;

    ReceiveBatch(Worker &worker, const core::Pd &pd, uint32_t max_buffers) noexcept
        : worker_(worker), pd_(pd), max_buffers_(max_buffers)
    {}

    /// Returns how many it has staged, and reports the next if that is invalid.
    [[gnu::always_inline]] uint32_t stage(Requests requests, Entry *entry) noexcept
    {
        ibv_recv_wr *const staged = worker_.staging().receives.data();
        const auto done = static_cast<uint32_t>(count_while(requests, [&](size_t index) RDMADEV_INLINE {
            const rdmadev_recv_wr &wr = requests[index];
            const rdmadev_sge *const buffer = wr.sg_list;
            if (wr.mbuf != nullptr || wr.num_sge != 1 || buffer == nullptr || buffer->length == 0) {
                return false;
            }
            record(staged[index], slot_in(entry[index]), wr, {buffer, 1}, kTag);
            return true;
        }));
        return done == requests.size() ? done : ReceiveBatch{*this}.stage_any(requests, done, entry + done);
    }

    /// Returns how many the provider took.
    template <class Post>
    [[gnu::always_inline]] uint32_t submit(uint32_t count, Entry *entries, Post post) const noexcept
    {
        if (count == 0) {
            return 0;
        }
        const Submitted submitted = submit_list(worker_.staging().receives.data(), count, post);
        if (submitted.count != count) [[unlikely]] {
            report_refusal(submitted.result);
            for (Entry &entry : std::span{entries, count}.subspan(submitted.count)) {
                slot_in(entry).mbuf = nullptr;
            }
        }
        return submitted.count;
    }

private:
    [[gnu::always_inline]] static void record(ibv_recv_wr &to, Slot &slot, const rdmadev_recv_wr &wr,
                                              core::BufferList buffers, uint64_t tags) noexcept
    {
        slot.wr_id = wr.wr_id;
        to.wr_id = slot.id() + tags;
        to.sg_list = provider_list(buffers.data());
        to.num_sge = static_cast<int>(buffers.size());
    }

    /// Goes on after the first @p done.
    [[nodiscard, gnu::noinline]] uint32_t stage_any(Requests requests, uint32_t done,
                                                    Entry *entry) const noexcept
    {
        core::MbufBuffers mbufs{pd_};
        rdmadev_sge *spare = worker_.staging().buffers.get();
        ibv_recv_wr *const first = worker_.staging().receives.data();
        ibv_recv_wr *next = first + done;
        for (const rdmadev_recv_wr &wr : requests.subspan(done)) {
            Slot &slot = slot_in(*entry++);
            rte_mbuf *const mbuf = wr.mbuf;
            if (mbuf != nullptr && wr.num_sge == 0 && mbuf->next == nullptr &&
                core::receive_room(*mbuf) != 0) [[likely]] {
                if (!mbufs.find(*mbuf, core::MbufUse::receive, *spare)) {
                    break;
                }
                record(*next++, slot, wr, {spare++, 1}, kTag | Slot::kCargo);
            } else if (const auto buffers = core::list_buffers(pd_, wr, {spare, max_buffers_})) {
                record(*next++, slot, wr,
                       without_empty(*buffers, spare, worker_.nic().quirks().needs_a_buffer),
                       mbuf != nullptr ? kTag | Slot::kCargo : kTag);
            } else {
                break;
            }
            slot.mbuf = mbuf;
        }
        return static_cast<uint32_t>(next - first);
    }

    Worker &worker_;
    const core::Pd &pd_;
    uint32_t max_buffers_;
};

/// For a burst that does not fit as it is. Calls @p post with as many as @p room allows at a time.
template <class Room, class Post>
uint32_t post_in_parts(Requests requests, Room room, Post post) noexcept
{
    uint32_t done = 0;
    for (bool whole = true; whole && done != requests.size();) {
        const size_t wanted = std::min({requests.size() - done, room(), Staging::kBatch});
        if (wanted == 0) {
            core::report_static(ENOSPC, "the receive queue is full");
            break;
        }
        const uint32_t count = post(requests.subspan(done, wanted));
        done += count;
        whole = count == wanted;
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

uint32_t QueuePair::post_recv(Requests requests) noexcept
{
    // With an SRQ there is no room.
    if (requests.size() - 1 >= std::min(receives_.room_in_a_row(), Staging::kBatch) ||
        state_ == RDMADEV_QPS_RESET) [[unlikely]] {
        return post_awkward(requests);
    }
    ReceiveBatch<Slot> batch{owner(), pd(), attr().cap.max_recv_sge};
    uint32_t count = batch.stage(requests, receives_.head());
    if (receives_.stopped()) [[unlikely]] {
        receives_.hold(count);
    } else {
        count = batch.submit(count, receives_.head(), [this](ibv_recv_wr *list, ibv_recv_wr **bad) {
            return ibv_post_recv(qp_.get(), list, bad);
        });
        receives_.push(count);
    }
    posting_counters().recv_requests.add(count);
    return count;
}

[[gnu::noinline]] uint32_t QueuePair::post_awkward(Requests requests) noexcept
{
    if (srq() != nullptr) {
        core::refuse("this QP takes its receives from an SRQ; use rdmadev_post_srq_recv()");
        return 0;
    }
    if (!core::check_state_for_recv(state_)) {
        return 0;
    }
    if (requests.size() > receives_.room()) {
        receives_.cq().collect();
    }
    return post_in_parts(requests, [this] { return receives_.room_in_a_row(); },
                         [this](Requests part) { return post_recv(part); });
}

uint32_t SharedQueue::post(Requests requests) noexcept
{
    if (requests.size() - 1 < std::min<size_t>(room(), Staging::kBatch)) [[likely]] {
        ReceiveBatch<Slot *> batch{owner(), pd(), attr().max_sge};
        const uint32_t count = batch.submit(batch.stage(requests, first_free_), first_free_,
                                            [this](ibv_recv_wr *list, ibv_recv_wr **bad) {
                                                return ibv_post_srq_recv(get(), list, bad);
                                            });
        first_free_ += count;
        return count;
    }
    return post_awkward(requests);
}

[[gnu::noinline]] uint32_t SharedQueue::post_awkward(Requests requests) noexcept
{
    if (requests.size() > room()) {
        for (const auto &[cq, qps] : cqs_) {
            cq->collect();
        }
    }
    return post_in_parts(requests, [this] { return size_t{room()}; },
                         [this](Requests part) { return post(part); });
}

} // namespace rdmadev::verbs
