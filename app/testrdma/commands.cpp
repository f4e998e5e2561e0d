// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"

namespace testrdma {
namespace {

using Form = Parameter::Form;

void expect_failure(Session &session, const Arguments &arguments)
{
    const auto words = arguments.get<Words>("COMMAND");
    if (words.empty()) {
        fail("COMMAND is missing");
    }
    // A mistyped command is not the failure that was meant.
    const Invocation invocation = parse(session.objects, words);
    try {
        invocation.command->run(session, invocation.arguments);
    } catch (const std::runtime_error &error) {
        fmt::print("failed as expected: {}\n", error.what());
        return;
    }
    fail("'{}' succeeded, but was expected to fail", invocation.command->name);
}

void quit(Session &session, const Arguments & /*arguments*/)
{
    session.quitting = true;
}

CommandGroup console_commands()
{
    return {"Console",
            {
                {"help",
                 "List the commands, or explain one",
                 {{Form::kCommand, "COMMAND", {}, "its first word or both"}},
                 [](Session &, const Arguments &arguments) {
                     fmt::print("{}", help(arguments.get<Words>("COMMAND")));
                 }},
                {"expect failure",
                 "Run a command that must fail",
                 {{Form::kCommand, "COMMAND", {}, "a well-formed command"}},
                 expect_failure},
                {"echo",
                 "Print a line",
                 {{Form::kText, "TEXT", {}, "what to print"}},
                 [](Session &, const Arguments &arguments) {
                     fmt::print("{}\n", join(arguments.get<Words>("TEXT"), " "));
                 }},
                {"sleep",
                 "Let time pass, with engines and traffic running",
                 {required(types::duration(), "how long")},
                 [](Session &session, const Arguments &arguments) {
                     session.wait_until([] { return false; }, arguments.time("TIME"));
                 }},
                {"quit", "Destroy everything and leave", {}, quit},
                {"exit", "The same as quit", {}, quit},
            }};
}

} // namespace

const std::vector<CommandGroup> &command_table()
{
    static const std::vector<CommandGroup> table{
        object_commands(),     manager_commands(),    connection_commands(), post_commands(),
        completion_commands(), event_commands(),      memory_commands(),     traffic_commands(),
        counter_commands(),    monitoring_commands(), console_commands(),
    };
    return table;
}

void execute(Session &session, std::string_view line)
{
    Words words = split(line);
    if (words.empty()) {
        return;
    }
    // At the prompt '?' is a key. In a script it is a word.
    if (words.back() == "?" && fold(words.front()) != "echo" &&
        line.find_first_of("\"'") == std::string_view::npos) {
        words.pop_back();
        words.insert(words.begin(), "help");
    }
    const Invocation invocation = parse(session.objects, words);
    invocation.command->run(session, invocation.arguments);
    session.advance();
}

std::string chosen_name(const Arguments &arguments, const char *parameter)
{
    auto name = arguments.get<std::string>(parameter);
    for (const char *verb : {"show", "connect", "poll", "destroy"}) {
        if (const Command *taken = find_command(Words{verb, name}); taken->name != verb) {
            fail("{} cannot be a name, because '{}' is a command", quote(name), taken->name);
        }
    }
    return name;
}

Parameter timeout_option()
{
    return option("timeout", types::duration(), "fail after waiting this long",
                  fmt::format("{}s", kPatience.count()).c_str());
}

Parameter within_option()
{
    return option("within", types::duration(), "keep looking for this long", "0");
}

} // namespace testrdma
