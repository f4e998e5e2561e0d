// SPDX-License-Identifier: BSD-3-Clause
// --verify is worth something only if it can fail.
#include "verify.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace rdmadev::perf {
namespace {

using Bytes = std::vector<std::byte>;

Bytes message(size_t size, MessageId id)
{
    Bytes bytes(size);
    fill_pattern(bytes, id);
    return bytes;
}

bool passes(std::span<const std::byte> bytes, MessageId id)
{
    try {
        check_pattern(bytes, id);
        return true;
    } catch (const std::runtime_error &) {
        return false;
    }
}

TEST(PerfChecker, FindsOneWrongBitAnywhere)
{
    for (const size_t size : {1, 7, 8, 9, 1024, 1027}) {
        Bytes bytes = message(size, 5);
        ASSERT_TRUE(passes(bytes, 5));
        for (size_t i = 0; i < size; ++i) {
            const std::byte bit = std::byte{1} << (i % 8);
            bytes[i] ^= bit;
            ASSERT_FALSE(passes(bytes, 5)) << "byte " << i << " of " << size;
            bytes[i] ^= bit;
        }
    }
}

TEST(PerfChecker, RefusesAnotherMessageOrAnotherQps)
{
    const Bytes bytes = message(8, 5);
    for (const MessageId other : {MessageId{4}, MessageId{5 + 128}, message_id(1, 5)}) {
        EXPECT_FALSE(passes(bytes, other)) << other;
    }
}

TEST(PerfChecker, RefusesSwappedPackets)
{
    Bytes bytes = message(8192, 0);
    std::ranges::rotate(bytes, bytes.begin() + 4096);
    EXPECT_FALSE(passes(bytes, 0));
}

TEST(PerfChecker, SpoilsEveryByte)
{
    const Bytes good = message(1027, 9);
    Bytes spoilt = good;
    spoil_pattern(spoilt, 9);
    EXPECT_TRUE(std::ranges::equal(good, spoilt, std::not_equal_to{}));
}

TEST(PerfChecker, RefusesAReceiveOfAnotherLength)
{
    const Bytes bytes = message(16, 0);
    EXPECT_NO_THROW(check_received(bytes, 16, 0));
    EXPECT_THROW(check_received(bytes, 15, 0), std::runtime_error);
}

/// A staged request, with the test in the place of the device.
struct Staged {
    explicit Staged(rdmadev_wr_opcode kind) : opcode(kind)
    {
        stage(opcode, Place::kLocal, bytes_of(local), 0);
        stage(opcode, Place::kRemote, bytes_of(remote), 0);
    }

    static std::span<std::byte> bytes_of(uint64_t &word)
    {
        return std::as_writable_bytes(std::span{&word, 1});
    }

    bool confirmed()
    {
        try {
            confirm(opcode, Place::kLocal, bytes_of(local), 0);
            confirm(opcode, Place::kRemote, bytes_of(remote), 0);
            return true;
        } catch (const std::runtime_error &) {
            return false;
        }
    }

    uint64_t local = 0;
    uint64_t remote = 0;
    rdmadev_wr_opcode opcode;
};

TEST(PerfChecker, RefusesARequestThatDidNothing)
{
    for (const auto opcode : {RDMADEV_WR_RDMA_WRITE, RDMADEV_WR_RDMA_READ,
                              RDMADEV_WR_ATOMIC_FETCH_AND_ADD, RDMADEV_WR_ATOMIC_CMP_AND_SWP}) {
        EXPECT_FALSE(Staged(opcode).confirmed()) << opcode;
    }
}

TEST(PerfChecker, WantsAnAdditionExactlyOnce)
{
    Staged add(RDMADEV_WR_ATOMIC_FETCH_AND_ADD);
    const uint64_t addend = atomic_operands(add.opcode, 0).compare_add;
    add.local = add.remote;
    EXPECT_FALSE(add.confirmed());
    add.remote += addend;
    EXPECT_TRUE(add.confirmed());
    add.remote += addend;
    EXPECT_FALSE(add.confirmed());
}

} // namespace
} // namespace rdmadev::perf
