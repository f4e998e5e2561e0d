// SPDX-License-Identifier: BSD-3-Clause
#include "words.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace testrdma {

Words split(std::string_view line)
{
    Words words;
    for (;;) {
        line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
        if (line.empty() || line.front() == '#') {
            return words;
        }
        if (line.front() == '"' || line.front() == '\'') {
            const size_t end = line.find(line.front(), 1);
            if (end == std::string_view::npos) {
                fail("the quote before {} is not closed", quote(line.substr(1)));
            }
            words.emplace_back(line.substr(1, end - 1));
            line.remove_prefix(end + 1);
        } else {
            line.remove_prefix(
                words.emplace_back(line.substr(0, line.find_first_of(" \t#"))).size());
        }
    }
}

std::string join(std::span<const std::string> words, std::string_view separator)
{
    return fmt::to_string(fmt::join(words, separator));
}

std::string quote(std::string_view word)
{
    constexpr size_t kLongest = 60;
    std::string text;
    for (const unsigned char c : word.substr(0, kLongest)) {
        text +=
            std::isprint(c) ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
    }
    return fmt::format("'{}{}'", text, word.size() > kLongest ? "..." : "");
}

} // namespace testrdma
