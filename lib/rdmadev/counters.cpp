// SPDX-License-Identifier: BSD-3-Clause
#include "counters.hpp"

#include <algorithm>
#include <mutex>

namespace rdmadev::core {
namespace {

#define RDMADEV_DESCRIBE_COUNTER(name, description) rdmadev_counter{#name, description, 0},
constexpr std::array kDescriptions{RDMADEV_POSTING_COUNTERS(RDMADEV_DESCRIBE_COUNTER)
                                       RDMADEV_QP_COUNTERS(RDMADEV_DESCRIBE_COUNTER)
                                           RDMADEV_WORKER_COUNTERS(RDMADEV_DESCRIBE_COUNTER)};
static_assert(kDescriptions.size() <= RDMADEV_MAX_COUNTERS);

/// Guards the shape of every tree. Counting never takes it.
std::mutex tree_mutex;

} // namespace

Tally::Tally() : family_(std::make_unique<Family>()) {}

Tally::Tally(Tally &device, const WorkerCounters &counters) : Tally()
{
    family_->own = &counters;
    join(device);
}

Tally::Tally(Tally &worker, const PostingCounters &posting, const QpCounters &engine)
    : posting_(&posting), qp_(&engine)
{
    join(worker);
}

void Tally::join(Tally &parent)
{
    const std::scoped_lock lock{tree_mutex};
    auto &children = parent.family_->children;
    place_in_parent_ = children.insert(children.end(), this);
    parent_ = parent.family_.get();
}

Tally::~Tally()
{
    if (parent_ != nullptr) {
        const std::scoped_lock lock{tree_mutex};
        add_to(parent_->departed);
        parent_->children.erase(place_in_parent_);
    }
}

void Tally::add_to(CounterValues &sums) const noexcept // NOLINT(misc-no-recursion): three levels
{
    size_t index = 0;
#define RDMADEV_ADD_COUNTER(name, description)                                                     \
    sums[index++] += group != nullptr ? group->name.value() : 0;
    [&](const auto *group) { RDMADEV_POSTING_COUNTERS(RDMADEV_ADD_COUNTER) }(posting_);
    [&](const auto *group) { RDMADEV_QP_COUNTERS(RDMADEV_ADD_COUNTER) }(qp_);
    if (!family_) {
        return;
    }
    [&](const auto *group) { RDMADEV_WORKER_COUNTERS(RDMADEV_ADD_COUNTER) }(family_->own);
    std::ranges::transform(sums, family_->departed, sums.begin(), std::plus{});
    for (const Tally *child : family_->children) {
        child->add_to(sums);
    }
}

size_t Tally::read(std::span<rdmadev_counter> counters,
                   std::span<const std::string_view> only) const
{
    const std::scoped_lock lock{tree_mutex};
    CounterValues sums{};
    add_to(sums);
    size_t count = 0;
    for (size_t i = 0; i < (qp_ != nullptr ? kQpCounterCount : kCounterCount); ++i) {
        rdmadev_counter counter = kDescriptions[i];
        if (!only.empty() && std::ranges::find(only, counter.name) == only.end()) {
            continue;
        }
        counter.value = sums[i] - (at_reset_ ? (*at_reset_)[i] : 0);
        if (count < counters.size()) {
            counters[count] = counter;
        }
        ++count;
    }
    return count;
}

void Tally::reset()
{
    const std::scoped_lock lock{tree_mutex};
    at_reset_ = std::make_unique<CounterValues>();
    add_to(*at_reset_);
}

} // namespace rdmadev::core
