// SPDX-License-Identifier: BSD-3-Clause
#include "verify.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

namespace rdmadev::perf {
namespace {

constexpr size_t kWord = sizeof(uint64_t);
/// 2^64 over the golden ratio: odd, so its multiples do not repeat.
constexpr uint64_t kStep = 0x9e37'79b9'7f4a'7c15;

/// One to one, and lets the high bits reach the low ones.
constexpr uint64_t fold(uint64_t value)
{
    return value ^ (value >> 32U);
}

constexpr uint64_t seed_of(MessageId id)
{
    return fold(fold((id + 1) * kStep) * kStep);
}

/// Writes the pattern's words from @p state on, xored with @p mask. Returns the next state.
uint64_t generate(std::span<std::byte> bytes, uint64_t state, uint64_t mask)
{
    std::byte *next = bytes.data();
    for (size_t words = bytes.size() / kWord; words > 0; --words, next += kWord, state += kStep) {
        const uint64_t word = fold(state) ^ mask;
        std::memcpy(next, &word, kWord);
    }
    const uint64_t tail = fold(state) ^ mask;
    std::memcpy(next, &tail, bytes.size() % kWord);
    return state;
}

[[noreturn]] void fail(MessageId id, const std::string &what)
{
    throw std::runtime_error(fmt::format("verification failed: message {} on QP {}: {}",
                                         place_of(id), lane_of(id), what));
}

/// An atomic with operands of its own. One compare in four is meant to fail.
struct Atomic {
    Atomic(rdmadev_wr_opcode opcode, MessageId id) : before(seed_of(id))
    {
        const uint64_t other = seed_of(before) | 1U; // Adding 0 would prove nothing.
        if (opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
            operands = {.compare_add = other};
            after = before + other;
        } else {
            const bool matches = id % 4 != 3;
            operands = {.compare_add = matches ? before : ~before, .swap = other};
            after = matches ? other : before;
        }
    }

    uint64_t before;
    uint64_t after = 0;
    rdmadev_atomic_operands operands{};
};

void store_word(std::span<std::byte> bytes, uint64_t word)
{
    std::memcpy(bytes.data(), &word, kWord);
}

void check_word(std::span<const std::byte> bytes, uint64_t expected, MessageId id, const char *what)
{
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), kWord);
    if (word != expected) {
        fail(id, fmt::format("the atomic {} {:#x}, not {:#x}", what, word, expected));
    }
}

} // namespace

void fill_pattern(std::span<std::byte> bytes, MessageId id)
{
    generate(bytes, seed_of(id), 0);
}

void spoil_pattern(std::span<std::byte> bytes, MessageId id)
{
    generate(bytes, seed_of(id), UINT64_MAX);
}

void check_pattern(std::span<const std::byte> bytes, MessageId id)
{
    std::array<std::byte, 128 * kWord> expected; // NOLINT(*-member-init): written before it is read
    uint64_t state = seed_of(id);
    for (size_t offset = 0; offset < bytes.size(); offset += expected.size()) {
        const auto part = bytes.subspan(offset, std::min(expected.size(), bytes.size() - offset));
        state = generate(std::span{expected}.first(part.size()), state, 0);
        if (std::memcmp(part.data(), expected.data(), part.size()) != 0) {
            const auto [got, wanted] = std::ranges::mismatch(part, expected);
            fail(id, fmt::format("byte {} of {} is {:#04x}, not {:#04x}",
                                 offset + (got - part.begin()), bytes.size(),
                                 std::to_integer<int>(*got), std::to_integer<int>(*wanted)));
        }
    }
}

void check_received(std::span<const std::byte> bytes, uint32_t length, MessageId id)
{
    if (length != bytes.size()) {
        fail(id, fmt::format("{} bytes arrived, not {}", length, bytes.size()));
    }
    check_pattern(bytes, id);
}

void stage(rdmadev_wr_opcode opcode, Place place, std::span<std::byte> bytes, MessageId id)
{
    const bool local = place == Place::kLocal;
    switch (opcode) {
    case RDMADEV_WR_RDMA_WRITE:
    case RDMADEV_WR_RDMA_WRITE_WITH_IMM:
        (local ? fill_pattern : spoil_pattern)(bytes, id);
        break;
    case RDMADEV_WR_RDMA_READ:
        (local ? spoil_pattern : fill_pattern)(bytes, id);
        break;
    case RDMADEV_WR_ATOMIC_FETCH_AND_ADD:
    case RDMADEV_WR_ATOMIC_CMP_AND_SWP: {
        const uint64_t before = Atomic(opcode, id).before;
        store_word(bytes, local ? ~before : before);
        break;
    }
    default:
        if (local) {
            fill_pattern(bytes, id);
        }
    }
}

rdmadev_atomic_operands atomic_operands(rdmadev_wr_opcode opcode, MessageId id)
{
    return Atomic(opcode, id).operands;
}

void confirm(rdmadev_wr_opcode opcode, Place place, std::span<const std::byte> bytes, MessageId id)
{
    const bool local = place == Place::kLocal;
    if (opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD || opcode == RDMADEV_WR_ATOMIC_CMP_AND_SWP) {
        const Atomic atomic(opcode, id);
        check_word(bytes, local ? atomic.before : atomic.after, id, local ? "returned" : "left");
    } else if (opcode == (local ? RDMADEV_WR_RDMA_READ : RDMADEV_WR_RDMA_WRITE)) {
        check_pattern(bytes, id);
    }
}

} // namespace rdmadev::perf
