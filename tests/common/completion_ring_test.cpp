// SPDX-License-Identifier: BSD-3-Clause
// Rule 3: a CQ resize republishes the doorbell record.

#include "completion_ring.hpp"
#include "error.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <future>
#include <random>
#include <thread>

namespace rdmadev::test {
namespace {

using soft::CompletionRing;

constexpr uint32_t kWrap24 = 1U << 24U;

/// A ring whose completions are numbered.
struct Numbered {
    Numbered(uint32_t size, uint32_t first_index)
        : ring(size, *std::pmr::new_delete_resource(), first_index)
    {}

    bool push(rdmadev_qp *qp = nullptr)
    {
        CompletionRing::Writer writer{ring};
        rdmadev_wc *completion = writer.claim();
        if (completion != nullptr) {
            *completion = {.wr_id = pushed++, .qp = qp};
            writer.commit();
        }
        return completion != nullptr;
    }

    /// Returns how many more it took.
    uint32_t fill()
    {
        uint32_t count = 0;
        while (push()) {
            ++count;
        }
        return count;
    }

    std::vector<uint64_t> poll(uint32_t count)
    {
        std::vector<rdmadev_wc> completions(count);
        completions.resize(ring.poll(completions));
        std::vector<uint64_t> numbers(completions.size());
        std::ranges::transform(completions, numbers.begin(), &rdmadev_wc::wr_id);
        return numbers;
    }

    bool resize(uint32_t size)
    {
        return core::guarded([&] { ring.resize(size, [](auto action) { action(); }); }) == 0;
    }

    CompletionRing ring;
    uint64_t pushed = 0;
};

class Rule3 : public testing::TestWithParam<uint32_t> {};
INSTANTIATE_TEST_SUITE_P(FromIndex, Rule3,
                         testing::Values(0, kWrap24 - 4, kWrap24 - 1, 0xfffffffc));

// Any poll that returns something publishes the index too, so none comes between.
TEST_P(Rule3, AResizedCqCanBeFilledWithoutPolling)
{
    for (const uint32_t unread : {0, 1, 3, 4}) {
        for (const uint32_t size : {4, 7, 8, 100}) {
            Numbered cq{4, GetParam()};
            while (cq.pushed < unread) {
                ASSERT_TRUE(cq.push());
            }
            ASSERT_TRUE(cq.resize(size));
            EXPECT_EQ(cq.fill(), size - unread) << unread << " unread, resized to " << size;
        }
    }
}

TEST_P(Rule3, HoldsWithTheEngineOnAnotherCore)
{
    Numbered cq{4, GetParam()};
    const auto on_engine = [](auto action) { return std::async(std::launch::async, action).get(); };
    for (const uint32_t size : {5, 9, 10, 16}) {
        cq.ring.resize(size, on_engine);
        on_engine([&] { cq.fill(); });
        EXPECT_EQ(cq.pushed, size);
    }
    EXPECT_EQ(cq.poll(100).size(), 16);
}

TEST_P(Rule3, ASizeBelowTheUnreadCountIsRefusedAndChangesNothing)
{
    Numbered cq{4, GetParam()};
    cq.fill();
    EXPECT_FALSE(cq.resize(3));
    EXPECT_EQ(cq.ring.size(), 4);
    EXPECT_EQ(cq.poll(9), (std::vector<uint64_t>{0, 1, 2, 3}));
    EXPECT_EQ(cq.fill(), 4);
}

TEST_P(Rule3, AnEmptyPollFreesNoRoom)
{
    Numbered cq{2, GetParam()};
    EXPECT_TRUE(cq.poll(1).empty());
    EXPECT_EQ(cq.fill(), 2);
}

TEST_P(Rule3, BehavesAsAQueueUnderAnyMixOfPollCleanAndResize)
{
    std::array<char, 2> owners{};
    const auto qp = [&](uint64_t number) {
        return reinterpret_cast<rdmadev_qp *>(&owners.at(number % 3 == 0 ? 1 : 0));
    };
    std::mt19937 random{GetParam()};
    Numbered cq{5, GetParam()};
    std::deque<uint64_t> model;
    for (int step = 0; step < 20'000; ++step) {
        const auto amount = static_cast<uint32_t>(1 + random() % 12);
        switch (random() % 8) {
        case 0:
            ASSERT_EQ(cq.resize(amount), model.size() <= amount);
            break;
        case 1:
            ASSERT_EQ(cq.ring.holds(qp(0)),
                      std::erase_if(model, [&](uint64_t each) { return qp(each) == qp(0); }) != 0);
            cq.ring.clean(qp(0));
            break;
        case 2: {
            const auto end = model.begin() + std::min<ptrdiff_t>(amount, std::ssize(model));
            ASSERT_EQ(cq.poll(amount), std::vector(model.begin(), end));
            model.erase(model.begin(), end);
            break;
        }
        default:
            const bool has_room = model.size() < cq.ring.size();
            ASSERT_EQ(cq.push(qp(cq.pushed)), has_room);
            if (has_room) {
                model.push_back(cq.pushed - 1);
            }
        }
    }
}

} // namespace
} // namespace rdmadev::test
