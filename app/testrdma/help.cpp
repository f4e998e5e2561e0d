// SPDX-License-Identifier: BSD-3-Clause
#include "grammar.hpp"

#include <map>

namespace testrdma {
namespace {

constexpr size_t kScreenWidth = 80;
constexpr size_t kLabelWidth = 21;

/// Continues @p start with the pieces, and breaks lines between them.
std::string wrap(std::string start, const Words &pieces, size_t indent)
{
    size_t column = start.size();
    for (const auto &piece : pieces) {
        if (column + 1 + piece.size() >= kScreenWidth) {
            start.append("\n").append(indent, ' ');
            column = indent;
        }
        start.append(" ").append(piece);
        column += 1 + piece.size();
    }
    return start;
}

std::string row(std::string_view label, std::string_view text)
{
    return wrap(fmt::format("  {:<{}}", label, kLabelWidth - 2), split_at(text, ' '), kLabelWidth) +
           "\n";
}

std::string overview()
{
    std::string text;
    for (const CommandGroup &group : command_table()) {
        text += group.title + "\n";
        for (const Command &command : group.commands) {
            text += row(command.name, command.summary);
        }
    }
    return text +
           "\n'help COMMAND' explains one. Tab completes a word, and ? lists what may come.\n";
}

std::string details(const Command &command)
{
    std::string text = fmt::format("{}\n{}\n", command.summary, usage(command));
    std::map<std::string, std::string> syntaxes;
    for (const Parameter &parameter : command.parameters) {
        const auto &fallback = parameter.fallback;
        text += row(parameter.label(),
                    parameter.help + (fallback.empty() ? "" : " (default " + fallback + ")"));
        if (!parameter.type.syntax.empty()) {
            syntaxes[parameter.positional() ? parameter.name : parameter.type.placeholder] =
                parameter.type.syntax;
        }
    }
    for (const auto &[placeholder, syntax] : syntaxes) {
        text += wrap(placeholder + ":", split_at(syntax, ' '), 1) + "\n";
    }
    return text;
}

} // namespace

std::string usage(const Command &command)
{
    Words pieces;
    for (const Parameter &parameter : command.parameters) {
        pieces.push_back(parameter.form == Parameter::Form::kRequired
                             ? parameter.label()
                             : fmt::format("[{}]", parameter.label()));
    }
    return wrap("usage: " + command.name, pieces, std::string_view{"usage:   "}.size());
}

std::string help(std::span<const std::string> topic)
{
    if (topic.empty()) {
        return overview();
    }
    const Command *const command = find_command(topic);
    std::string text = command != nullptr ? details(*command) : "";
    if (topic.size() == 1) {
        for (const Command *relative : commands_starting(topic.front())) {
            text += relative == command ? "" : row(relative->name, relative->summary);
        }
    }
    if (text.empty()) {
        reject_command(topic);
    }
    return text;
}

} // namespace testrdma
