// SPDX-License-Identifier: BSD-3-Clause
#include "pattern.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace rdmadev::test {
namespace {

constexpr size_t kBlockWords = 64;
constexpr size_t kBlockBytes = kBlockWords * sizeof(uint64_t);
using Block = std::array<uint64_t, kBlockWords>;

/// No byte is zero, so a byte that was never written shows too.
Block pattern_block(uint64_t seed, size_t number)
{
    Block block;
    uint64_t position = (seed << 32U) + (seed >> 32U) + (number * kBlockWords);
    for (auto &word : block) {
        const uint64_t mixed = ++position * 0x9e3779b97f4a7c15U;
        word = (mixed ^ (mixed >> 29U)) | 0x0101010101010101U;
    }
    return block;
}

/// The part of a block that starts at this stream position, up to @p limit bytes.
std::span<const std::byte> part_of(const Block &block, size_t position, size_t limit)
{
    const auto rest = std::as_bytes(std::span(block)).subspan(position % kBlockBytes);
    return rest.first(std::min(limit, rest.size()));
}

template <class Source>
testing::AssertionResult compare(std::span<const std::byte> bytes, size_t offset, Source source)
{
    for (size_t done = 0; done < bytes.size();) {
        const Block block = source((offset + done) / kBlockBytes);
        const auto wanted = part_of(block, offset + done, bytes.size() - done);
        if (std::memcmp(wanted.data(), &bytes[done], wanted.size()) != 0) {
            const auto [right, wrong] = std::ranges::mismatch(wanted, bytes.subspan(done));
            return testing::AssertionFailure()
                   << "byte " << wrong - bytes.begin() << " of " << bytes.size() << " is "
                   << std::to_integer<int>(*wrong) << ", not " << std::to_integer<int>(*right);
        }
        done += wanted.size();
    }
    return testing::AssertionSuccess();
}

} // namespace

void fill_pattern(std::span<std::byte> bytes, uint64_t seed, size_t offset)
{
    for (size_t done = 0; done < bytes.size();) {
        const Block block = pattern_block(seed, (offset + done) / kBlockBytes);
        const auto part = part_of(block, offset + done, bytes.size() - done);
        std::memcpy(&bytes[done], part.data(), part.size());
        done += part.size();
    }
}

testing::AssertionResult has_pattern(std::span<const std::byte> bytes, uint64_t seed, size_t offset)
{
    return compare(bytes, offset, [seed](size_t number) { return pattern_block(seed, number); });
}

testing::AssertionResult is_zero(std::span<const std::byte> bytes)
{
    return compare(bytes, 0, [](size_t /*number*/) { return Block{}; });
}

} // namespace rdmadev::test
