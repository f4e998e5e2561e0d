// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "letters.hpp"

#include <cstdint>
#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rdmadev::core {

/// The "key=value,..." part of a device string. Keys ignore letter case, and take - for _.
/// Spaces are trimmed.
class Options {
public:
    explicit Options(std::string_view text);

    /// Fails, listing @p keys, if any other was given.
    void allow_only(std::initializer_list<std::string_view> keys) const;

    /// Fails if the key was given twice.
    [[nodiscard]] std::optional<std::string> text(const std::string &key) const;

    /// The values of a key that may be repeated, and may list several with semicolons.
    [[nodiscard]] std::vector<std::string> list(const std::string &key) const;

    [[nodiscard]] std::optional<uint32_t> number(const std::string &key, uint32_t low,
                                                 uint32_t high) const;

    /// Whether the value is @p other rather than @p usual, which is also the default.
    [[nodiscard]] bool chooses(const std::string &key, std::string_view usual,
                               std::string_view other) const;

    /// Takes yes and no, and their usual spellings. The default is no.
    [[nodiscard]] bool flag(const std::string &key) const;

private:
    std::multimap<std::string, std::string> values_;
};

/// Takes the suffix k for 1024.
uint32_t parse_number(std::string_view text, uint32_t low, uint32_t high, const char *name);

using plumbing::lower;
using plumbing::trim;

} // namespace rdmadev::core
