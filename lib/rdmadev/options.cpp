// SPDX-License-Identifier: BSD-3-Clause
#include "options.hpp"

#include "error.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <rte_kvargs.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <ranges>
#include <span>

namespace rdmadev::core {

uint32_t parse_number(std::string_view text, uint32_t low, uint32_t high, const char *name)
{
    const bool kilo = text.ends_with('k') || text.ends_with('K');
    const std::string_view digits = text.substr(0, text.size() - (kilo ? 1 : 0));
    uint32_t value = 0;
    const auto [stop, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc{} || stop != digits.end()) {
        fail(EINVAL, "{} is '{}', and must be a number from {} to {}", name, text, low, high);
    }
    return static_cast<uint32_t>(in_range(uint64_t{value} * (kilo ? 1024 : 1), low, high, name));
}

Options::Options(std::string_view text)
{
    const std::unique_ptr<rte_kvargs, decltype(&rte_kvargs_free)> list{
        rte_kvargs_parse(std::string{trim(text)}.c_str(), nullptr), rte_kvargs_free};
    if (!list) {
        fail(EINVAL, "'{}' is not a list of at most {} key=value", text, RTE_KVARGS_MAX);
    }
    for (const rte_kvargs_pair &pair : std::span{list->pairs, list->count}) {
        std::string key = lower(trim(pair.key));
        std::ranges::replace(key, '-', '_');
        const std::string_view value = trim(pair.value == nullptr ? "" : pair.value);
        if (key.empty() && value.empty()) {
            continue;
        }
        if (value.empty()) {
            fail(EINVAL, "'{}' has no value in the device string", key);
        }
        values_.emplace(key, value);
    }
}

void Options::allow_only(std::initializer_list<std::string_view> keys) const
{
    for (const auto &[key, value] : values_) {
        if (std::ranges::find(keys, key) == keys.end()) {
            fail(EINVAL, "'{}' is not a key of this device; its keys are {}", key,
                 fmt::join(keys, ", "));
        }
    }
}

std::optional<std::string> Options::text(const std::string &key) const
{
    if (values_.count(key) > 1) {
        fail(EINVAL, "'{}' is given twice in the device string", key);
    }
    const auto found = values_.find(key);
    return found == values_.end() ? std::nullopt : std::optional{found->second};
}

std::vector<std::string> Options::list(const std::string &key) const
{
    std::vector<std::string> items;
    for (auto [value, end] = values_.equal_range(key); value != end; ++value) {
        for (const auto part : std::views::split(value->second, ';')) {
            if (const auto item = trim({part.begin(), part.end()}); !item.empty()) {
                items.emplace_back(item);
            }
        }
    }
    return items;
}

std::optional<uint32_t> Options::number(const std::string &key, uint32_t low, uint32_t high) const
{
    const auto given = text(key);
    return given ? std::optional{parse_number(*given, low, high, key.c_str())} : std::nullopt;
}

bool Options::chooses(const std::string &key, std::string_view usual, std::string_view other) const
{
    const std::string value = lower(text(key).value_or(std::string{usual}));
    if (value != usual && value != other) {
        fail(EINVAL, "{} is '{}', and must be {} or {}", key, value, usual, other);
    }
    return value == other;
}

bool Options::flag(const std::string &key) const
{
    constexpr std::array<std::string_view, 8> kNoAndYes{"no",    "yes",  "0",   "1",
                                                        "false", "true", "off", "on"};
    const std::string value = lower(text(key).value_or("no"));
    const auto *const found = std::ranges::find(kNoAndYes, value);
    if (found == kNoAndYes.end()) {
        fail(EINVAL, "{} is '{}', and must be no or yes", key, value);
    }
    return (found - kNoAndYes.begin()) % 2 == 1;
}

} // namespace rdmadev::core
