// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "session.hpp"

#include <string>

// Where commands come from.
namespace testrdma {

/// Its message starts with FILE:LINE.
struct ScriptError : std::runtime_error {
    using runtime_error::runtime_error;
};

/// Runs a file, or standard input if @p path is "-". Throws ScriptError at the first failure.
void run_script(Session &session, const std::string &path, bool echo);

/// Takes commands from the terminal on standard input until the user leaves.
void run_prompt(Session &session);

inline constexpr const char *kPrompt = "testrdma> ";

} // namespace testrdma
