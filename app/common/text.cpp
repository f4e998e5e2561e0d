// SPDX-License-Identifier: BSD-3-Clause
#include "text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <limits>
#include <ranges>
#include <stdexcept>

namespace rdmadev::app {
namespace {

constexpr std::string_view kUnits = "KMG";
constexpr unsigned kBitsPerUnit = 10;

} // namespace

std::string fold(std::string_view word)
{
    std::string text = lower(word);
    std::ranges::replace(text, '_', '-');
    return text;
}

void lower_option_name(char *word)
{
    if (word != nullptr && std::string_view{word}.starts_with("--")) {
        std::ranges::copy(lower({word, std::strcspn(word, "=")}), word);
    }
}

std::vector<std::string> split_at(std::string_view text, char separator)
{
    std::vector<std::string> pieces;
    for (const auto piece : std::views::split(text, separator)) {
        pieces.emplace_back(piece.begin(), piece.end());
    }
    return pieces.empty() ? std::vector<std::string>(1) : pieces;
}

std::optional<std::chrono::duration<double>> read_time(std::string_view text)
{
    constexpr std::array<std::pair<std::string_view, double>, 5> kTimeUnits{
        {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"", 1}, {"min", 60}}};
    double value = 0;
    const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
    for (const auto &[unit, seconds] : kTimeUnits) {
        if (error == std::errc{} && value >= 0 && lower({stop, text.end()}) == unit) {
            return std::chrono::duration<double>{value * seconds};
        }
    }
    return std::nullopt;
}

uint64_t parse_size(std::string_view text)
{
    std::string upper{text};
    std::ranges::transform(upper, upper.begin(), [](unsigned char c) { return std::toupper(c); });
    const bool hex = upper.starts_with("0X");
    const char *const end = upper.data() + upper.size();
    uint64_t value = 0;
    const auto [stop, error] =
        std::from_chars(upper.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);

    std::string_view suffix{stop, end};
    size_t shift = 0;
    if (const size_t unit = suffix.empty() ? std::string_view::npos : kUnits.find(suffix[0]);
        unit != std::string_view::npos && !hex) {
        shift = (unit + 1) * kBitsPerUnit;
        suffix.remove_prefix(suffix.substr(1) == "IB" ? 2 : 1);
    }
    if (error == std::errc::invalid_argument || !(suffix.empty() || suffix == "B")) {
        throw std::invalid_argument(
            fmt::format("'{}' is not a whole number such as 64, 4k or 0x1000", text));
    }
    if (error != std::errc{} || value > std::numeric_limits<uint64_t>::max() >> shift) {
        throw std::invalid_argument(fmt::format("'{}' is too large", text));
    }
    return value << shift;
}

double parse_fraction(std::string_view text)
{
    const bool percent = text.ends_with('%');
    const char *const end = text.data() + text.size() - (percent ? 1 : 0);
    double value = 0;
    const auto [stop, error] = std::from_chars(text.data(), end, value);
    value /= percent ? 100 : 1;
    if (error != std::errc{} || stop != end || !(value >= 0 && value <= 1)) {
        throw std::invalid_argument(
            fmt::format("'{}' is not a fraction from 0 to 1, such as 0.01 or 1%", text));
    }
    return value;
}

std::string format_size(uint64_t bytes)
{
    size_t units = 0;
    for (; units < kUnits.size() && bytes != 0 && bytes % (1U << kBitsPerUnit) == 0; ++units) {
        bytes >>= kBitsPerUnit;
    }
    return fmt::format("{}{}", bytes, units == 0 ? "" : kUnits.substr(units - 1, 1));
}

} // namespace rdmadev::app
