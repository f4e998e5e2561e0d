// SPDX-License-Identifier: BSD-3-Clause
#include "payload.hpp"

#include "words.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>

namespace testrdma {
namespace {

constexpr std::string_view kHexPrefix = "hex:";

} // namespace

Bytes parse_hex(const std::string &word)
{
    std::string_view digits = std::string_view{word}.substr(lower(word).starts_with("0x") ? 2 : 0);
    Bytes bytes;
    while (!digits.empty()) {
        const std::string_view pair = digits.substr(0, 2);
        uint8_t value = 0;
        if (std::from_chars(pair.begin(), pair.end(), value, 16).ptr - pair.begin() != 2) {
            fail("{} is not pairs of hexadecimal digits", quote(word));
        }
        bytes.push_back(std::byte{value});
        digits.remove_prefix(std::min(digits.find_first_not_of(" :", 2), digits.size()));
    }
    return bytes;
}

Bytes parse_data(const std::string &word)
{
    if (lower(word).starts_with(kHexPrefix)) {
        return parse_hex(word.substr(kHexPrefix.size()));
    }
    const auto bytes = std::as_bytes(std::span{word});
    return {bytes.begin(), bytes.end()};
}

std::string format_data(const Bytes &data)
{
    std::string text;
    std::string hex{kHexPrefix};
    bool printable = true;
    for (const std::byte byte : data) {
        const auto value = std::to_integer<unsigned char>(byte);
        printable &= std::isprint(value) != 0;
        text += static_cast<char>(value);
        hex += fmt::format("{:02x}", value);
    }
    return printable ? fmt::format("'{}'", text) : hex;
}

Bytes without_padding(Bytes data)
{
    while (!data.empty() && data.back() == std::byte{0}) {
        data.pop_back();
    }
    return data;
}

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
