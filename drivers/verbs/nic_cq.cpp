// SPDX-License-Identifier: BSD-3-Clause
// A CQ's size and its backlog. Reading the provider's completions is in poll.cpp.

#include "nic_cq.hpp"

#include "nic_qp.hpp"
#include "nic_worker.hpp"
#include "readers.hpp"

namespace rdmadev::verbs {

HardwareCq::HardwareCq(const Worker &worker, uint32_t size)
{
    const Device &device = worker.nic();
    ibv_context *context = device.port().context();
    if (!device.classic_calls() && !device.quirks().faulty_extended_cq) {
        ibv_cq_init_attr_ex attr{.cqe = size,
                                 .cq_context = this,
                                 .channel = worker.channel(),
                                 .wc_flags = ExtendedReader::kFields,
                                 .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
                                 .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED};
        cq_.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr)));
        if (!cq_) {
            attr.comp_mask = attr.flags = 0;
            cq_.reset(ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &attr)));
        }
    }
    read_ = way_to_read(cq_ != nullptr);
    if (!cq_) {
        cq_ = made(ibv_create_cq(context, static_cast<int>(size), this, worker.channel(), 0),
                   "ibv_create_cq");
    }
}

void HardwareCq::arm()
{
    if (!armed_) {
        check(ibv_req_notify_cq(get(), 0), "ibv_req_notify_cq");
        armed_ = true;
    }
}

CompletionQueue::CompletionQueue(Worker &worker, uint32_t size) : core::Cq(worker), size_(size)
{
    backlog_.reserve(size);
    // A QP with default queues fits, which spares small programs a second one.
    constexpr uint32_t kLeast = 511;
    hardware_.emplace_back(worker, std::min(std::max(size, kLeast), largest_hardware()));
    worker.cqs().push_back(member_);
}

CompletionQueue::~CompletionQueue()
{
    member_.unlink();
    tended_.unlink();
}

Worker &CompletionQueue::owner() const noexcept
{
    return static_cast<Worker &>(worker());
}

uint32_t CompletionQueue::largest_hardware() const noexcept
{
    return static_cast<uint32_t>(owner().nic().port().device_attr().max_cqe);
}

void CompletionQueue::resize(uint32_t size)
{
    collect();
    if (backlog_.size() > size) {
        core::fail(EINVAL, "the CQ holds {} completions, more than {}; poll it first",
                   backlog_.size(), size);
    }
    backlog_.reserve(size);
    size_ = size;

    // Its queues have their room whatever comes of this. It spares later ones a resize or a further
    // CQ, or gives memory back.
    const HardwareCq &last = hardware_.back();
    const uint32_t wanted = std::max(std::min(size, largest_hardware()), last.reserved_);
    if (wanted != last.capacity()) {
        ibv_resize_cq(last.get(), static_cast<int>(wanted));
    }
}

HardwareCq &CompletionQueue::find_room(uint32_t entries, const SharedQueue *srq)
{
    const auto fits = [&](const HardwareCq &each) {
        return each.sharers_.contains(srq) || each.reserved_ + entries <= each.capacity();
    };
    uint32_t total = 0;
    for (HardwareCq &each : hardware_) {
        if (fits(each)) {
            return each;
        }
        total += each.capacity();
    }
    // Doubling keeps resizes, or CQs to poll, few.
    HardwareCq &last = hardware_.back();
    const uint32_t grown =
        std::min(std::max(last.reserved_ + entries, 2 * last.capacity()), largest_hardware());
    if (last.reserved_ + entries <= grown &&
        ibv_resize_cq(last.get(), static_cast<int>(grown)) == 0 && fits(last)) {
        return last;
    }
    only_source_ = nullptr;
    HardwareCq &further = hardware_.emplace_back(
        owner(), std::min(std::max({2 * entries, total, size_}), largest_hardware()));
    hardware_.remove_if(
        [&](const HardwareCq &each) { return each.queues_ == 0 && &each != &further; });
    return further;
}

Reservation::Reservation(CompletionQueue &cq, uint32_t entries, const SharedQueue *srq)
    : cq_(cq), hardware_(cq.find_room(entries, srq)), entries_(entries), srq_(srq)
{
    if (srq == nullptr || hardware_.sharers_[srq]++ == 0) {
        hardware_.reserved_ += entries;
    }
    ++hardware_.queues_;
}

Reservation::~Reservation()
{
    const auto sharers = hardware_.sharers_.find(srq_);
    if (srq_ == nullptr || --sharers->second == 0) {
        hardware_.reserved_ -= entries_;
        hardware_.sharers_.erase(srq_);
    }
    if (--hardware_.queues_ == 0 && cq_.hardware_.size() > 1) {
        cq_.hardware_.remove_if([this](const HardwareCq &each) { return &each == &hardware_; });
    }
}

rdmadev_wc *CompletionQueue::take_flushed(rdmadev_wc *out, const rdmadev_wc *end) noexcept
{
    while (out != end && !flushing_.empty()) {
        out = flushing_.front()->flush(out, end);
    }
    return out;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory, and only past size().
uint32_t CompletionQueue::collect(size_t limit) noexcept
{
    const size_t before = backlog_.size();
    std::array<rdmadev_wc, kReadAtOnce> fresh; // NOLINT(*-member-init)
    for (bool more = true; more && backlog_.size() < limit;) {
        const rdmadev_wc *const end =
            fresh.data() + std::min(fresh.size(), limit - backlog_.size());
        const std::span taken{fresh.data(), take_fresh(fresh.data(), end)};
        for (const rdmadev_wc &wc : taken) {
            only_source_ = nullptr;
            backlog_.push(wc, static_cast<QueuePair *>(wc.qp)->queue_of(wc).backlog_share());
        }
        more = taken.data() + taken.size() == end;
    }
    return static_cast<uint32_t>(backlog_.size() - before);
}

uint32_t CompletionQueue::tend() noexcept
{
    const uint32_t count = std::exchange(polled_, false) ? 0 : collect();
    if (hidden_ != 0 || !flushing_.empty()) {
        owner().tended_cqs().push_back(tended_);
    }
    return count;
}

bool CompletionQueue::arm()
{
    if (backlog_.empty()) {
        std::ranges::for_each(hardware_, &HardwareCq::arm);
        collect(1); // What came before raises no notification.
    }
    return !backlog_.empty();
}

void CompletionQueue::expect_hidden(uint32_t count) noexcept
{
    hidden_ += count;
    owner().tended_cqs().push_back(tended_);
}

void CompletionQueue::start_flushing(plumbing::ListHook<WorkQueue> &queue) noexcept
{
    only_source_ = nullptr;
    flushing_.push_back(queue);
    owner().tended_cqs().push_back(tended_);
}

} // namespace rdmadev::verbs
