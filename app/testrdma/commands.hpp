// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "grammar.hpp"
#include "session.hpp"

namespace testrdma {

/// The parts of the command table, each beside the code that carries it out.
CommandGroup object_commands();
CommandGroup connection_commands();
CommandGroup post_commands();
CommandGroup completion_commands();
CommandGroup memory_commands();
CommandGroup traffic_commands();
CommandGroup counter_commands();

/// Runs one line, and then lets the engines catch up. Throws if it fails.
void execute(Session &session, std::string_view line);

/// Ends a script: stops the traffic and waits for the signalled sends. Throws if one does not
/// finish, or if a failed completion was left unpolled.
void conclude(Session &session);

/// Runs @p discard, which resets or destroys @p qp, or every QP if that is null. Then throws if a
/// failure other than a flush was among the completions that went with it.
void discard_requests(Session &session, const Qp *qp, const std::function<void()> &discard);

/// How long a command waits for what should happen, unless it is told otherwise.
inline constexpr std::chrono::seconds kPatience{10};
Parameter timeout_option();

/// For a `check`, which by default looks once.
Parameter within_option();

inline constexpr uint64_t kLargestBuffer = 1ULL << 30U;

} // namespace testrdma
