// SPDX-License-Identifier: BSD-3-Clause
#include "payload.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace testrdma {

void fill_random(std::span<std::byte> buffer, uint64_t seed)
{
    // A counter through a mixer. Traffic seeds once for each message, which is too often for the
    // standard library's 64-bit engines.
    constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
    const auto mix = [](uint64_t value) {
        value = (value ^ (value >> 32U)) * kOdd;
        return value ^ (value >> 29U);
    };
    uint64_t counter = mix(mix(seed + kOdd));
    for (; buffer.size() >= sizeof counter; buffer = buffer.subspan(sizeof counter)) {
        const uint64_t word = mix(counter += kOdd);
        std::memcpy(buffer.data(), &word, sizeof word);
    }
    const uint64_t tail = mix(counter + kOdd);
    std::ranges::copy(std::as_bytes(std::span{&tail, 1}).first(buffer.size()), buffer.begin());
}

std::string first_difference(std::span<const std::byte> actual, std::span<const std::byte> expected)
{
    if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
        return {};
    }
    const auto [got, wanted] = std::ranges::mismatch(actual, expected);
    return fmt::format("byte {} is {:#04x}, not {:#04x}", got - actual.begin(),
                       std::to_integer<unsigned>(*got), std::to_integer<unsigned>(*wanted));
}

} // namespace testrdma
