// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "words.hpp"

#include <optional>

namespace testrdma {

struct Options {
    Words eal; ///< Empty if none were given.
    Words devices;
    std::optional<std::string> script;
    uint16_t queues = 1;
    bool fed = false;
    bool interrupts = false;
    bool service = false;
    bool mapped = false;
    bool empty = false;
    bool echo = false;
};

/// Returns nothing if it has answered --help or --version. Throws std::invalid_argument.
std::optional<Options> parse_options(std::span<char *> arguments);

} // namespace testrdma
