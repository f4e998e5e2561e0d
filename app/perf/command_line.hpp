// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"

#include <optional>
#include <string>
#include <vector>

namespace rdmadev::perf {

/// Reads the arguments after the program's name. Gives nothing if it has answered --help or
/// --version. Throws std::invalid_argument, naming the cause.
std::optional<Options> parse_command_line(std::vector<std::string> arguments);

} // namespace rdmadev::perf
