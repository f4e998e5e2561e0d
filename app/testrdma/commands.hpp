// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "grammar.hpp"
#include "session.hpp"

namespace testrdma {

/// The parts of the command table, each beside the code that carries it out.
CommandGroup object_commands();
CommandGroup connection_commands();
CommandGroup manager_commands();
CommandGroup post_commands();
CommandGroup completion_commands();
CommandGroup event_commands();
CommandGroup memory_commands();
CommandGroup traffic_commands();
CommandGroup counter_commands();
CommandGroup monitoring_commands();

/// Runs one line, and then lets the engines catch up. Throws if it fails.
void execute(Session &session, std::string_view line);

/// Ends a script: stops the traffic and waits for attempts to connect, lookups and signalled sends.
/// Throws if a send does not finish, or if a failure was left unpolled.
void conclude(Session &session);

/// Runs @p discard, which resets or destroys @p qp, or every QP if that is null. Then throws if a
/// failure other than a flush was among the completions and events that went with it.
void discard_requests(Session &session, const Qp *qp, const std::function<void()> &discard);

/// How long a command waits for what should happen, unless it is told otherwise.
inline constexpr std::chrono::seconds kPatience{10};
Parameter timeout_option();

/// For a `check`, which by default looks once.
Parameter within_option();

/// For a new object. Throws if it would be taken for part of a command.
std::string chosen_name(const Arguments &arguments, const char *parameter = "NAME");

/// What every way of connecting sets, and its value. The MTU is apart, as a server has no say.
Parameters connection_options();
Parameter mtu_option();
rdmadev_conn_param connection_param(const Arguments &arguments);
/// Throws unless this is an RC or UC QP that has no peer yet.
void require_connectable(const Qp &qp);

/// Does what `connect` does through a listener that lasts for the call, and leaves no events.
void connect_through_manager(Session &session, Qp &qp, Qp &peer, const Arguments &arguments);

/// The traffic class and the priority.
Parameters class_options();
/// Those, and the rest of a path but for the address.
Parameters path_options();
/// What is not given stays as it is.
rdmadev_path modified_path(rdmadev_path path, const Arguments &arguments);

inline constexpr uint64_t kLargestBuffer = 1ULL << 30U;

} // namespace testrdma
