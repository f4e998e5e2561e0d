// SPDX-License-Identifier: BSD-3-Clause
#include "counters.hpp"

#include <algorithm>
#include <mutex>
#include <optional>

namespace rdmadev::core {
namespace {

#define RDMADEV_DESCRIBE_COUNTER(name, description) rdmadev_counter{#name, description, 0},
constexpr std::array kDescriptions{RDMADEV_POSTING_COUNTERS(RDMADEV_DESCRIBE_COUNTER)
                                       RDMADEV_QP_COUNTERS(RDMADEV_DESCRIBE_COUNTER)
                                           RDMADEV_WORKER_COUNTERS(RDMADEV_DESCRIBE_COUNTER)};

consteval size_t index_of(std::string_view name)
{
    size_t index = 0;
    while (kDescriptions.at(index).name != name) {
        ++index;
    }
    return index;
}

/// A counter of mlx5's that is the sum of some of a worker's.
struct Total {
    rdmadev_counter description;
    size_t first;
    std::optional<size_t> second;
};
constexpr std::array kTotals{
    Total{{"rx_icrc_encapsulated", "the same as rx_icrc_errors"}, index_of("rx_icrc_errors"), {}},
    Total{{"port_rcv_errors", "the sum of rx_malformed and rx_icrc_errors"},
          index_of("rx_malformed"),
          index_of("rx_icrc_errors")},
    Total{{"port_xmit_discards", "the sum of tx_port_stalled and tx_no_neighbour"},
          index_of("tx_port_stalled"),
          index_of("tx_no_neighbour")},
};
static_assert(kDescriptions.size() + kTotals.size() <= RDMADEV_MAX_COUNTERS);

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
    place_in_parent_ = children.size();
    children.push_back(this);
    parent_ = parent.family_.get();
}

Tally::~Tally()
{
    if (parent_ != nullptr) {
        const std::scoped_lock lock{tree_mutex};
        add_to(parent_->departed);
        auto &children = parent_->children;
        children[place_in_parent_] = children.back();
        children.back()->place_in_parent_ = place_in_parent_;
        children.pop_back();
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
    if (at_reset_) {
        std::ranges::transform(sums, *at_reset_, sums.begin(), std::minus{});
    }
    size_t count = 0;
    const auto give = [&](const rdmadev_counter &counter, uint64_t value) {
        if (!only.empty() && std::ranges::find(only, counter.name) == only.end()) {
            return;
        }
        if (count < counters.size()) {
            counters[count] = {counter.name, counter.description, value};
        }
        ++count;
    };
    for (size_t i = 0; i < (family_ ? kCounterCount : kQpCounterCount); ++i) {
        give(kDescriptions[i], sums[i]);
    }
    for (const Total &total : std::span{kTotals}.first(family_ ? kTotals.size() : 0)) {
        give(total.description, sums[total.first] + (total.second ? sums[*total.second] : 0));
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
