// SPDX-License-Identifier: BSD-3-Clause
// Keys, and revoking them while other engines run.

#include "sink_device.hpp"

#include <gtest/gtest.h>

#include <future>
#include <numeric>
#include <set>

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kRead = RDMADEV_ACCESS_REMOTE_READ;

class Keys : public testing::Test {
protected:
    /// Binds to @p length bytes from @p offset of the buffer.
    std::optional<rdmadev_wc_status> bind(rdmadev_mw *window, uint32_t key, uint64_t offset,
                                          uint64_t length)
    {
        const rdmadev_bind_info info{window, key, kRead, mr, start + offset, length};
        return first.run({.opcode = RDMADEV_WR_BIND_MW, .bind = &info});
    }

    SinkDevice device;
    Pd pd{&device};
    std::vector<std::byte> buffer = std::vector<std::byte>(4096);
    uint64_t start = core::address_of(buffer.data());
    Mr mr{pd, buffer, RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_MW_BIND | kRead};
    SinkLane first{device, pd};
    SinkLane second{device, pd};
    soft::Grace &grace = device.keys().grace();
};

TEST_F(Keys, BoundsCannotBeWrappedAround)
{
    const auto allows = [&](uint64_t address, uint64_t length) {
        return first.memory().allows({mr.rkey(), address, length}, kRead);
    };
    EXPECT_TRUE(allows(start, 4096));
    EXPECT_TRUE(allows(start + 4095, 1));
    EXPECT_FALSE(allows(start + 4095, 2));
    EXPECT_FALSE(allows(start - 1, 2));
    EXPECT_FALSE(allows(start + 8, UINT64_MAX - 3));
    EXPECT_FALSE(allows(UINT64_MAX, start + 2));
}

TEST_F(Keys, AGatherThatFailedInMidListCanBeTriedAgain)
{
    const std::array list{soft::Segment{4, mr.lkey(), start}, soft::Segment{4, mr.lkey(), start},
                          soft::Segment{4, 0, start}};
    const auto segment_at = [&](size_t number) -> const soft::Segment & { return list.at(number); };
    std::array<std::byte, 6> packet{};
    soft::SegmentCursor cursor;
    EXPECT_TRUE(first.memory().gather(segment_at, cursor, 0, packet.data(), 6));
    EXPECT_FALSE(first.memory().gather(segment_at, cursor, 6, packet.data(), 6));
    EXPECT_FALSE(first.memory().gather(segment_at, cursor, 6, packet.data(), 6));
}

TEST_F(Keys, EveryBitOfAKeyCounts)
{
    for (unsigned bit = 0; bit < 32; ++bit) {
        EXPECT_FALSE(first.memory().allows({mr.rkey() ^ 1U << bit, start, 1}, kRead)) << bit;
    }
}

TEST_F(Keys, EveryBitOfANewKeyVaries)
{
    uint32_t varied = 0;
    for (int count = 0; count < 64; ++count) {
        varied |= Mr{pd, buffer, kRead}.rkey() ^ mr.rkey();
    }
    EXPECT_EQ(varied, UINT32_MAX);
}

TEST(KeySequence, UsesEveryTagOnceInAnOrderThatDependsOnItsSecret)
{
    soft::KeySequence sequence{0x12345678, 1};
    soft::KeySequence other{0x12345678, 2};
    std::set<uint32_t> keys;
    unsigned alike = 0;
    for (int count = 0; count < 16'384; ++count) {
        const uint32_t key = *keys.insert(sequence.next()).first;
        ASSERT_EQ(soft::KeyTable::slot_of(key), soft::KeyTable::slot_of(0x12345678));
        alike += key == other.next() ? 1 : 0;
    }
    EXPECT_EQ(keys.size(), 16'384);
    EXPECT_LT(alike, 10);
}

TEST(KeyTable, RefusesPastItsLimitAndRecovers)
{
    soft::KeyTable table{1};
    soft::Region region;
    uint32_t key = 0;
    for (uint32_t count = 0; count < soft::KeyTable::kMaxKeys; ++count) {
        key = table.insert(region);
    }
    EXPECT_EQ(core::guarded([&] { table.insert(region); }), -ENOSPC);
    table.remove(key);
    EXPECT_EQ(core::guarded([&] { table.insert(region); }), 0);
}

TEST_F(Keys, DeregistrationWaitsForAnEngineInsideAStepAndForNoOther)
{
    const uint32_t key = mr.rkey();
    grace.enter(second.engine());
    auto deregistered = std::async(std::launch::async, [&] { mr.reset(); });
    while (device.keys().view().find(key) != nullptr) {
        std::this_thread::yield();
    }
    EXPECT_EQ(deregistered.wait_for(20ms), std::future_status::timeout);
    soft::Grace::leave(second.engine());
    deregistered.get();
}

TEST_F(Keys, AStepThatBeginsAfterARevocationDoesNotDelayIt)
{
    grace.enter(second.engine());
    const soft::Grace::Period period = grace.begin();
    EXPECT_FALSE(grace.over(period));
    grace.enter(second.engine());
    EXPECT_TRUE(grace.over(period));
    soft::Grace::leave(second.engine());
}

TEST_F(Keys, AType1WindowServesEveryWorkerAndItsRebindWaitsForThemWithoutBlocking)
{
    Window window{first.worker, pd, RDMADEV_MW_TYPE_1};
    const uint32_t old_key = window.next_key();
    ASSERT_EQ(bind(window, old_key, 0, 8), RDMADEV_WC_SUCCESS);
    EXPECT_TRUE(second.memory().allows({old_key, start, 8}, kRead));

    grace.enter(second.engine());
    const uint32_t new_key = window.next_key();
    EXPECT_EQ(bind(window, new_key, 8, 8), std::nullopt);
    EXPECT_FALSE(second.memory().allows({old_key, start, 8}, kRead));
    EXPECT_EQ(first.poll(), std::nullopt);
    soft::Grace::leave(second.engine());
    EXPECT_EQ(first.poll(), RDMADEV_WC_SUCCESS);
    EXPECT_TRUE(second.memory().allows({new_key, start + 8, 8}, kRead));
}

TEST_F(Keys, AType2WindowBelongsToItsWorkerAndItsInvalidationWaitsForNobody)
{
    Window window{first.worker, pd, RDMADEV_MW_TYPE_2};
    const uint32_t key = window.next_key();
    ASSERT_EQ(bind(window, key, 0, 8), RDMADEV_WC_SUCCESS);
    EXPECT_TRUE(first.memory().allows({key, start, 8}, kRead));
    EXPECT_FALSE(first.memory().allows({key, start, 8}, soft::kLocalRead));
    EXPECT_FALSE(second.memory().allows({key, start, 8}, kRead));
    EXPECT_FALSE(second.memory().invalidate(key));

    grace.enter(second.engine());
    EXPECT_EQ(first.run({.opcode = RDMADEV_WR_LOCAL_INV, .invalidate_rkey = key}),
              RDMADEV_WC_SUCCESS);
    soft::Grace::leave(second.engine());
    EXPECT_FALSE(first.memory().allows({key, start, 8}, kRead));
}

TEST_F(Keys, AFastRegistrationJoinsItsBuffersInOrderAndPinsTheirRegion)
{
    std::ranges::generate(buffer, [next = 0]() mutable { return static_cast<std::byte>(next++); });
    FastReg region{first.worker, pd, 3};
    const std::array buffers{rdmadev_sge{start + 9, 2, mr.lkey()}, rdmadev_sge{0, 0, 0},
                             rdmadev_sge{start + 1, 1, mr.lkey()},
                             rdmadev_sge{start + 5, 3, mr.lkey()}};
    const rdmadev_reg_info info{.region = region, .key = region.next_key(), .iova = 1000};
    ASSERT_EQ(
        first.run(
            {.opcode = RDMADEV_WR_REG_MR, .num_sge = 4, .sg_list = buffers.data(), .reg = &info}),
        RDMADEV_WC_SUCCESS);
    const rdmadev_sge middle{1001, 4, info.key};
    ASSERT_EQ(first.run({.opcode = RDMADEV_WR_SEND, .num_sge = 1, .sg_list = &middle}),
              RDMADEV_WC_SUCCESS);
    EXPECT_EQ(device.sent.back(),
              (std::vector{std::byte{10}, std::byte{1}, std::byte{5}, std::byte{6}}));

    EXPECT_FALSE(second.memory().allows({info.key, 1000, 1}, soft::kLocalRead));
    EXPECT_EQ(rdmadev_mr_deregister(mr), -EBUSY);
    region.reset();
    EXPECT_NO_THROW(mr.reset());
}

// Under the sanitizers, a read of freed memory or of a half-written window is reported.
TEST_F(Keys, NoEngineTouchesMemoryOnceItsKeyIsRevoked)
{
    struct Target {
        uint32_t key;
        uint32_t generation;
    };
    std::atomic<Target> target{};
    std::atomic<unsigned> reads{0};
    unsigned wrong = 0;
    std::jthread engine{[&](const std::stop_token &stop) {
        for (; !stop.stop_requested(); std::this_thread::yield()) {
            const Target now = target.load(std::memory_order_relaxed);
            std::byte seen{};
            grace.enter(second.engine());
            const bool allowed = second.memory().read({now.key, start, 1}, kRead, &seen, 1);
            soft::Grace::leave(second.engine());
            wrong += allowed && seen != static_cast<std::byte>(now.generation) ? 1 : 0;
            reads.fetch_add(allowed ? 1 : 0, std::memory_order_relaxed);
        }
    }};
    const auto offer = [&](uint32_t key, uint32_t generation) {
        const unsigned before = reads.load(std::memory_order_relaxed);
        target.store({key, generation}, std::memory_order_relaxed);
        while (reads.load(std::memory_order_relaxed) == before) {
            std::this_thread::yield();
        }
    };
    Window window{first.worker, pd, RDMADEV_MW_TYPE_1};
    for (uint32_t generation = 1; generation <= 200; ++generation) {
        buffer[0] = static_cast<std::byte>(generation);
        offer(Mr{pd, buffer, kRead}.rkey(), generation);
        const uint32_t key = window.next_key();
        ASSERT_EQ(bind(window, key, 0, 8), RDMADEV_WC_SUCCESS);
        offer(key, generation);
        for (auto status = bind(window, key, 0, 0); !status; status = first.poll()) {
            std::this_thread::yield();
        }
    }
    engine.request_stop();
    engine.join();
    EXPECT_EQ(wrong, 0);
}

} // namespace
} // namespace rdmadev::test
