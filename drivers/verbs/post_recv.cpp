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

using Staged = std::span<ibv_recv_wr>;

/// An SRQ has pointers to its slots.
template <class Entry> constexpr uint64_t kTag = std::is_pointer_v<Entry> ? Slot::kShared : 0;

[[gnu::always_inline]] inline void record(ibv_recv_wr &to, Slot &slot, const rdmadev_recv_wr &wr,
                                          const rdmadev_sge *buffers, uint64_t tags) noexcept
{
    slot.wr_id = wr.wr_id;
    to.wr_id = slot.id() + tags;
    to.sg_list = provider_list(buffers);
}

uint32_t max_buffers_of(const QueuePair &qp) noexcept
{
    return qp.attr().cap.max_recv_sge;
}

uint32_t max_buffers_of(const SharedQueue &srq) noexcept
{
    return srq.attr().max_sge;
}

template <class Queue, class Entry>
[[gnu::noinline]] Staged stage_any(const Queue &queue, Requests requests, Entry *entry) noexcept
{
    Worker &worker = queue.owner();
    core::MbufBuffers mbufs{queue.pd()};
    rdmadev_sge *spare = worker.staging().buffers.get();
    ibv_recv_wr *const first = worker.staging().receives.data();
    ibv_recv_wr *next = first;
    for (const rdmadev_recv_wr &wr : requests) {
        Slot &slot = slot_in(*entry++);
        rte_mbuf *const mbuf = wr.mbuf;
        if (!rarely(mbuf == nullptr) && !rarely(wr.num_sge != 0) &&
            !rarely(mbuf->next != nullptr) && !rarely(core::receive_room(*mbuf) == 0)) {
            if (rarely(!mbufs.find(*mbuf, core::MbufUse::receive, *spare))) {
                break;
            }
            record(*next, slot, wr, spare++, kTag<Entry> | Slot::kCargo);
            next++->num_sge = 1;
        } else if (const auto listed =
                       core::list_buffers(queue.pd(), wr, {spare, max_buffers_of(queue)})) {
            const core::BufferList buffers =
                without_empty(*listed, spare, worker.nic().quirks().needs_a_buffer);
            record(*next, slot, wr, buffers.data(),
                   mbuf != nullptr ? kTag<Entry> | Slot::kCargo : kTag<Entry>);
            next++->num_sge = static_cast<int>(buffers.size());
        } else {
            break;
        }
        slot.mbuf = mbuf;
    }
    return {first, next};
}

/// Checks receives, records them in slots, and links them for the provider. It stops at one that is
/// invalid, and reports that.
template <class Queue, class Entry>
[[gnu::always_inline]] inline Staged stage(const Queue &queue, Requests requests,
                                           Entry *entries) noexcept
{
    ibv_recv_wr *const staged = queue.owner().staging().plain_receives.data();
    const size_t plain = count_while(requests, [&](size_t index) RDMADEV_INLINE {
        const rdmadev_recv_wr &wr = requests[index];
        const rdmadev_sge *const buffer = wr.sg_list;
        if (rarely(wr.mbuf != nullptr) || rarely(wr.num_sge != 1) || rarely(buffer == nullptr) ||
            rarely(buffer->length == 0)) {
            return false;
        }
        record(staged[index], slot_in(entries[index]), wr, buffer, kTag<Entry>);
        return true;
    });
    return rarely(plain != requests.size()) ? stage_any(queue, requests, entries)
                                            : Staged{staged, plain};
}

/// Returns how many the provider took.
template <class Entry, class Post>
[[gnu::always_inline]] inline size_t submit(Staged staged, Entry *entries, Post post) noexcept
{
    if (rarely(staged.empty())) {
        return 0;
    }
    const Submitted submitted = submit_list(staged.data(), staged.size(), post);
    if (!rarely(submitted.result != 0)) {
        return staged.size();
    }
    report_refusal(submitted.result);
    for (Entry &entry : std::span{entries, staged.size()}.subspan(submitted.count)) {
        slot_in(entry).mbuf = nullptr;
    }
    return submitted.count;
}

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

[[gnu::always_inline]] inline uint32_t QueuePair::post_fitting(Requests requests) noexcept
{
    const Staged staged = stage(*this, requests, receives_.head());
    size_t count = staged.size();
    if (rarely(receives_.stopped())) {
        receives_.hold(static_cast<uint32_t>(count));
    } else {
        count = submit(staged, receives_.head(), [this](ibv_recv_wr *list, ibv_recv_wr **bad) {
            return ibv_post_recv(qp_.get(), list, bad);
        });
        receives_.push(count);
    }
    posting_counters().recv_requests.add(count);
    return static_cast<uint32_t>(count);
}

uint32_t QueuePair::post_recv(Requests requests) noexcept
{
    // With an SRQ there is no room.
    if (requests.size() - 1 >= std::min(receives_.room_in_a_row(), Staging::kBatch) ||
        state_ == RDMADEV_QPS_RESET) [[unlikely]] {
        return post_awkward(requests);
    }
    return post_fitting(requests);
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
    return post_in_parts(
        requests, [this] { return receives_.room_in_a_row(); },
        [this](Requests part) { return post_fitting(part); });
}

[[gnu::always_inline]] inline uint32_t SharedQueue::post_fitting(Requests requests) noexcept
{
    const size_t count = submit(stage(*this, requests, first_free_), first_free_,
                                [this](ibv_recv_wr *list, ibv_recv_wr **bad) {
                                    return ibv_post_srq_recv(get(), list, bad);
                                });
    first_free_ += count;
    return static_cast<uint32_t>(count);
}

uint32_t SharedQueue::post(Requests requests) noexcept
{
    return rarely(requests.size() - 1 >= std::min<size_t>(room(), Staging::kBatch))
               ? post_awkward(requests)
               : post_fitting(requests);
}

[[gnu::noinline]] uint32_t SharedQueue::post_awkward(Requests requests) noexcept
{
    if (requests.size() > room()) {
        for (const auto &[cq, qps] : cqs_) {
            cq->collect();
        }
    }
    return post_in_parts(
        requests, [this] { return size_t{room()}; },
        [this](Requests part) { return post_fitting(part); });
}

} // namespace rdmadev::verbs
