// SPDX-License-Identifier: BSD-3-Clause
// Rule 1: a work request is published back to front.
//
// An engine that starts at the control word cannot see a mistake in the order of the stores before
// it. So these tests play a prefetcher, which copies any block whose first word is valid.

#include "sink_device.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cstring>
#include <map>
#include <numeric>
#include <random>
#include <thread>

namespace rdmadev::test {
namespace {

using soft::Block;
using soft::SendRing;

constexpr uint32_t kBlocks = 27; // No power of two, so that positions skip at each lap.
constexpr uint32_t kBeforeWrap = 0xffffff00;

/// Copies of the blocks that were valid when it looked, by position.
class Prefetcher {
public:
    Prefetcher(SendRing ring, uint32_t position) : ring_(ring), position_(position) {}

    void look()
    {
        for (uint32_t ahead = 0; ahead != SendRing::kReadAhead; ++ahead) {
            const uint32_t at = ring_.after(position_, ahead);
            if (!copies_.contains(at) && ring_.control(at).valid()) {
                std::memcpy(&copies_[at], &ring_[at], sizeof(Block));
            }
        }
    }

    /// Takes the next request if it is published, and checks that no copy of its blocks was stale.
    bool take()
    {
        const soft::Request request{ring_, position_};
        if (!request.control.valid()) {
            return false;
        }
        for (; position_ != request.end(); position_ = ring_.after(position_, 1)) {
            if (const auto copy = copies_.extract(position_)) {
                using Bytes = std::array<std::byte, sizeof(Block)>;
                stale_ +=
                    std::bit_cast<Bytes>(copy.mapped()) != std::bit_cast<Bytes>(ring_[position_])
                        ? 1
                        : 0;
                later_blocks_ += position_ != request.position ? 1 : 0;
            }
        }
        return true;
    }

    [[nodiscard]] uint32_t position() const { return position_; }
    [[nodiscard]] unsigned stale() const { return stale_; }
    /// How many blocks it copied that were not the first of their request.
    [[nodiscard]] unsigned later_blocks() const { return later_blocks_; }

private:
    SendRing ring_;
    uint32_t position_;
    std::map<uint32_t, Block> copies_;
    unsigned stale_ = 0;
    unsigned later_blocks_ = 0;
};

/// Requests of one to six blocks, every field of which differs from the last use of its place.
class RandomRequests {
public:
    static constexpr uint32_t kMostBlocks = 6;

    RandomRequests()
    {
        std::ranges::generate(data_, [this] { return static_cast<uint8_t>(random_()); });
    }

    template <class Writer> void write(Writer &writer)
    {
        const bool is_inline = random_() % 2 == 0;
        std::vector<rdmadev_sge> buffers(random_() % (is_inline ? 5 : 23));
        for (rdmadev_sge &buffer : buffers) {
            buffer = {core::address_of(&data_.at(random_() % 512)),
                      static_cast<uint32_t>(random_() % 80), static_cast<uint32_t>(random_())};
        }
        const core::BufferList list{buffers};
        const soft::Header header{
            0, static_cast<uint32_t>(core::total_length(list)), random_(), random_(), 1, 2};
        if (is_inline) {
            writer.write_inline(RDMADEV_WR_SEND, RDMADEV_SEND_INLINE, header, list);
            return;
        }
        if (buffers.size() <= 1) {
            writer.write_operands({random_(), random_()});
        }
        writer.write_gather(RDMADEV_WR_SEND, 0, header, list);
    }

private:
    std::mt19937_64 random_{1};
    std::array<uint8_t, 1024> data_{};
};

TEST(Rule1, NoBlockIsValidBeforeItIsCompletelyWritten)
{
    std::vector<Block> blocks(kBlocks);
    const SendRing ring{blocks};
    soft::SendRingWriter{ring, kBeforeWrap}.start();
    Prefetcher prefetcher{ring, kBeforeWrap};
    unsigned taken = 0;
    soft::SendRingWriter writer{ring, kBeforeWrap, [&] {
                                    prefetcher.look();
                                    taken += prefetcher.take() ? 1 : 0;
                                    prefetcher.look();
                                }};
    RandomRequests requests;
    for (unsigned posted = 1; posted <= 2000; ++posted) {
        requests.write(writer);
        ASSERT_EQ(taken, posted);
        ASSERT_EQ(prefetcher.stale(), 0) << "in request " << posted;
    }
    EXPECT_GT(prefetcher.later_blocks(), 1000);
}

// Under ThreadSanitizer, a store that comes after its block's first word is a reported race.
TEST(Rule1, HoldsForAPrefetcherOnAnotherCore)
{
    constexpr unsigned kRequests = 20'000;
    std::vector<Block> blocks(kBlocks);
    const SendRing ring{blocks};
    soft::SendRingWriter{ring, kBeforeWrap}.start();
    Prefetcher prefetcher{ring, kBeforeWrap};
    std::atomic<uint32_t> retired{kBeforeWrap};
    std::jthread engine{[&](const std::stop_token &stop) {
        while (!stop.stop_requested()) {
            prefetcher.look();
            if (prefetcher.take()) {
                retired.store(prefetcher.position(), std::memory_order_release);
            } else {
                std::this_thread::yield();
            }
        }
    }};
    soft::SendRingWriter writer{ring, kBeforeWrap};
    const auto wait_until_at_most = [&](uint32_t in_use) {
        // If the engine has run past us, through a stale block, the difference is negative.
        while (static_cast<int32_t>(writer.position() - retired.load(std::memory_order_acquire)) >
               static_cast<int32_t>(in_use)) {
            std::this_thread::yield();
        }
    };
    RandomRequests requests;
    for (unsigned posted = 0; posted < kRequests; ++posted) {
        wait_until_at_most(kBlocks - SendRing::kReadAhead - RandomRequests::kMostBlocks);
        requests.write(writer);
    }
    wait_until_at_most(0);
    engine.request_stop();
    engine.join();
    EXPECT_EQ(prefetcher.position(), writer.position());
    EXPECT_EQ(prefetcher.stale(), 0);
}

TEST(SendRing, InlineDataComesBackFromAnyPacketBoundary)
{
    std::vector<Block> blocks(kBlocks);
    soft::SendRingWriter writer{SendRing{blocks}, kBeforeWrap};
    std::array<uint8_t, 1024> data{};
    std::iota(data.begin(), data.end(), 7);
    for (uint32_t length = 0; length <= data.size(); ++length) {
        const uint32_t cut = length / 3;
        const std::array buffers{rdmadev_sge{core::address_of(data.data()), cut},
                                 rdmadev_sge{core::address_of(data.data() + cut), length - cut}};
        const uint32_t position = writer.position();
        writer.write_inline(RDMADEV_WR_SEND, RDMADEV_SEND_INLINE, {.length = length},
                            core::BufferList{buffers});
        const soft::Request request{SendRing{blocks}, position};
        std::array<std::byte, 1024> copy{};
        for (uint32_t offset = 0; offset < length; offset += 256) {
            request.read_inline(offset, &copy.at(offset), std::min(256U, length - offset));
        }
        ASSERT_EQ(std::memcmp(copy.data(), data.data(), length), 0) << length << " bytes";
    }
}

// Rules 1 and 3 together: the real queues, an engine that is never rung, and a CQ that is resized
// while its consumer index passes 2^24.
TEST(Rule1, AnEngineOnAnotherCoreReadsAheadWhileItsCqIsResized)
{
    constexpr uint32_t kRequests = 20'000;
    SinkDevice device;
    const Pd pd{&device};
    const SinkLane lane{device, pd};
    auto &memory = *std::pmr::new_delete_resource();
    constexpr rdmadev_qp_cap kCap{.max_send_wr = 8, .max_send_sge = 9};
    std::vector<Block> room(soft::SendQueue::room_for(kCap) / sizeof(Block) + 1);
    soft::Arena arena{std::as_writable_bytes(std::span{room})};
    soft::SendQueue queue{kCap, true, 1U << 30U, arena};
    soft::CompletionRing cq{4, memory, (1U << 24U) - kRequests / 2};
    std::mutex between_steps;
    unsigned wrong = 0;

    std::jthread engine{[&](const std::stop_token &stop) {
        for (; !stop.stop_requested(); std::this_thread::yield()) {
            const std::scoped_lock lock{between_steps};
            while (queue.has_new()) {
                const soft::Request request{queue.ring(), queue.started()};
                for (uint32_t number = 0; number < request.header().length; ++number) {
                    wrong +=
                        request.segment(number).address != request.header().wr_id + number ? 1 : 0;
                }
                queue.start_up_to(request.end());
            }
            queue.finish_up_to(queue.started());
            queue.deliver({cq, nullptr, 0}, false);
        }
    }};

    std::array<rdmadev_sge, 9> buffers{};
    std::array<rdmadev_sge, 9> scratch{};
    for (uint64_t posted = 0, completed = 0; completed < kRequests;) {
        for (uint32_t number = 0; number < buffers.size(); ++number) {
            buffers.at(number) = {posted + number, 1, 0};
        }
        const rdmadev_send_wr wr{.wr_id = posted,
                                 .num_sge = static_cast<uint16_t>(posted % 10),
                                 .sg_list = buffers.data()};
        const uint32_t accepted =
            queue.post(*static_cast<core::Qp *>(lane.qp.get()), {&wr, 1}, scratch);
        posted += accepted;
        rdmadev_wc completion{};
        if (cq.poll({&completion, 1}) == 1) {
            ASSERT_EQ(completion.wr_id, completed++);
            if (completed % 16 == 0) {
                core::guarded([&] { // A shrink is refused when the CQ holds too much.
                    cq.resize(static_cast<uint32_t>(1 + completed / 16 % 11), [&](auto action) {
                        const std::scoped_lock lock{between_steps};
                        action();
                    });
                });
            }
        } else if (accepted == 0) {
            std::this_thread::yield();
        }
    }
    engine.request_stop();
    engine.join();
    EXPECT_EQ(wrong, 0);
}

} // namespace
} // namespace rdmadev::test
