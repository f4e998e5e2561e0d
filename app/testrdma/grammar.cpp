// SPDX-License-Identifier: BSD-3-Clause
#include "grammar.hpp"

#include <algorithm>
#include <set>

namespace testrdma {
namespace {

using Form = Parameter::Form;
using Use = Suggestion::Use;

size_t name_length(const Command &command)
{
    return split(command.name).size();
}

/// Follows a command's words, and knows at each point which parameters may come next.
class Cursor {
public:
    explicit Cursor(const Command &command) : parameters_(command.parameters) {}

    /// The parameter that this word gives a value or is the flag of. Null for an option's name.
    const Parameter *feed(const std::string &word)
    {
        if (const Parameter *const awaited = owed()) {
            return take(*awaited);
        }
        const std::string name = fold(word) == "unsignalled" ? "unsignaled" : fold(word);
        for (const Parameter &parameter : parameters_) {
            if (parameter.positional() || parameter.name != name) {
                continue;
            }
            if (given_.contains(&parameter)) {
                fail("{} is given twice", quote(word));
            }
            open_option_ = &parameter;
            return parameter.form == Form::kFlag ? take(parameter) : nullptr;
        }
        const auto next = unused();
        if (next.empty() || !next.front()->positional()) {
            fail("unexpected word {}", quote(word));
        }
        return take(*next.front());
    }

    /// The parameter whose value must come next, if any.
    [[nodiscard]] const Parameter *owed() const
    {
        if (open_option_ != nullptr) {
            return open_option_;
        }
        const auto next = unused();
        return !next.empty() && next.front()->form == Form::kRequired ? next.front() : nullptr;
    }

    /// The parameter that takes the rest of the line, if it is next.
    [[nodiscard]] const Parameter *rest() const
    {
        const auto next = unused();
        return !next.empty() && next.front()->form >= Form::kText ? next.front() : nullptr;
    }

    [[nodiscard]] std::vector<const Parameter *> unused() const
    {
        std::vector<const Parameter *> left;
        for (const Parameter &parameter : parameters_) {
            if (!given_.contains(&parameter)) {
                left.push_back(&parameter);
            }
        }
        return left;
    }

private:
    const Parameter *take(const Parameter &parameter)
    {
        given_.insert(&parameter);
        open_option_ = nullptr;
        return &parameter;
    }

    const Parameters &parameters_;
    std::set<const Parameter *> given_;
    const Parameter *open_option_ = nullptr;
};

/// Turns "size=4k" into "size 4k" where the command has such an option.
Words separate_values(const Command &command, std::span<const std::string> words)
{
    Words separate;
    for (const auto &word : words) {
        const size_t equals = word.find('=');
        const auto is_its_option = [&](const Parameter &parameter) {
            return parameter.form == Form::kOption &&
                   parameter.name == fold(word.substr(0, equals));
        };
        if (equals != std::string::npos && std::ranges::any_of(command.parameters, is_its_option)) {
            separate.insert(separate.end(), {word.substr(0, equals), word.substr(equals + 1)});
        } else {
            separate.push_back(word);
        }
    }
    return separate;
}

Arguments parse_arguments(const Objects &objects, const Command &command, const Words &words)
{
    Arguments arguments;
    Cursor cursor{command};
    auto word = words.begin();
    for (; word != words.end() && cursor.rest() == nullptr; ++word) {
        const Parameter *const parameter = cursor.feed(*word);
        if (parameter != nullptr) {
            arguments.set(parameter->name, parameter->form == Form::kFlag
                                               ? std::any{}
                                               : parameter->type.parse(objects, *word));
        }
    }
    if (const Parameter *const rest = cursor.rest()) {
        arguments.set(rest->name, Words{word, words.end()});
    }
    if (const Parameter *const owed = cursor.owed()) {
        fail("{} is missing",
             owed->positional() ? owed->name : "the value of " + quote(owed->name));
    }
    for (const Parameter *parameter : cursor.unused()) {
        if (!parameter->fallback.empty()) {
            arguments.set(parameter->name, parameter->type.parse(objects, parameter->fallback));
        }
    }
    return arguments;
}

/// Each first word once, with its summary if it is a command and otherwise the words that follow.
std::vector<Suggestion> first_words()
{
    std::set<std::string> words;
    for (const CommandGroup &group : command_table()) {
        for (const Command &command : group.commands) {
            words.insert(split(command.name).front());
        }
    }
    std::vector<Suggestion> list;
    for (const auto &word : words) {
        const auto family = commands_starting(word);
        Words second_words;
        for (const Command *command : family) {
            second_words.push_back(split(command->name).back());
        }
        const bool alone = family.size() == 1 || family.front()->name == word;
        list.push_back({word, alone ? family.front()->summary : join(second_words, ", ")});
    }
    return list;
}

void suggest_values(const Objects &objects, const Parameter &parameter,
                    std::vector<Suggestion> &list)
{
    const Type &type = parameter.type;
    const Words words = type.suggest ? type.suggest(objects) : Words{};
    for (const auto &word : words) {
        list.push_back({word, parameter.help, type.open_ended ? Use::kStart : Use::kWhole});
    }
    if (words.empty()) {
        const std::string &name = parameter.positional() ? parameter.name : type.placeholder;
        list.push_back({fmt::format("<{}>", name), parameter.help, Use::kHint});
    }
}

/// Drops the words of commands that take another command, such as "expect failure".
std::span<const std::string> innermost(std::span<const std::string> words)
{
    for (const Command *command = find_command(words);
         command != nullptr && !command->parameters.empty() &&
         command->parameters.front().form == Form::kCommand;
         command = find_command(words)) {
        words = words.subspan(name_length(*command));
    }
    return words;
}

std::vector<Suggestion> next_words(const Objects &objects, std::span<const std::string> words)
{
    if (words.empty()) {
        return first_words();
    }
    std::vector<Suggestion> list;
    for (const Command *command : commands_starting(words.front())) {
        if (words.size() == 1 && name_length(*command) == 2) {
            list.push_back({split(command->name).back(), command->summary});
        }
    }
    const Command *const command = find_command(words);
    if (command == nullptr) {
        return list;
    }
    Cursor cursor{*command};
    for (const auto &word : separate_values(*command, words.subspan(name_length(*command)))) {
        cursor.feed(word);
    }
    if (const Parameter *const owed = cursor.owed()) {
        suggest_values(objects, *owed, list);
        return list;
    }
    for (const Parameter *parameter : cursor.unused()) {
        if (parameter->positional()) {
            suggest_values(objects, *parameter, list);
        } else {
            list.push_back({parameter->name, parameter->help});
        }
    }
    list.push_back({"<Enter>", command->summary, Use::kHint});
    return list;
}

} // namespace

std::string Parameter::label() const
{
    if (form == Form::kOption) {
        return fmt::format("{} {}", name, type.placeholder);
    }
    return form >= Form::kText ? name + "..." : name;
}

Parameter required(const Type &type, const char *help, const char *name)
{
    return {Form::kRequired, name != nullptr ? name : type.placeholder, type, help};
}

Parameter optional(const Type &type, const char *help, const char *fallback)
{
    return {Form::kOptional, type.placeholder, type, help, fallback};
}

Parameter option(const char *name, const Type &type, const char *help, const char *fallback)
{
    return {Form::kOption, name, type, help, fallback};
}

Parameter flag(const char *name, const char *help)
{
    return {Form::kFlag, name, {}, help};
}

Parameters operator+(Parameters first, const Parameters &second)
{
    first.insert(first.end(), second.begin(), second.end());
    return first;
}

std::vector<const Command *> commands_starting(std::string_view word)
{
    const std::string first = fold(word);
    std::vector<const Command *> family;
    for (const CommandGroup &group : command_table()) {
        for (const Command &command : group.commands) {
            if (command.name.substr(0, command.name.find(' ')) == first) {
                family.push_back(&command);
            }
        }
    }
    return family;
}

const Command *find_command(std::span<const std::string> words)
{
    const Command *found = nullptr;
    for (const Command *command : commands_starting(words.empty() ? "" : words.front())) {
        if (name_length(*command) == 1) {
            found = command;
        } else if (words.size() > 1 && split(command->name).back() == fold(words[1])) {
            return command;
        }
    }
    return found;
}

void reject_command(std::span<const std::string> words)
{
    Words choices;
    for (const Command *command : commands_starting(words.front())) {
        choices.push_back(split(command->name).back());
    }
    if (choices.empty()) {
        std::ranges::transform(first_words(), std::back_inserter(choices), &Suggestion::word);
        fail("unknown command {}\nthe commands are: {}", quote(words.front()), join(choices, ", "));
    }
    const std::string first = fold(words.front());
    fail("{}\nusage: {} {} ...",
         words.size() == 1 ? fmt::format("'{}' needs another word", first)
                           : fmt::format("unknown word {} after '{}'", quote(words[1]), first),
         first, join(choices, "|"));
}

Invocation parse(const Objects &objects, std::span<const std::string> words)
{
    const Command *const command = find_command(words);
    if (command == nullptr) {
        reject_command(words);
    }
    try {
        const Words rest = separate_values(*command, words.subspan(name_length(*command)));
        return {command, parse_arguments(objects, *command, rest)};
    } catch (const std::runtime_error &error) {
        // The word at fault may have been meant as the second word of a relative.
        std::string text = usage(*command);
        for (const Command *relative : commands_starting(command->name)) {
            text += relative == command ? "" : "\n" + usage(*relative);
        }
        fail("{}\n{}", error.what(), text);
    }
}

Suggestions suggest(const Objects &objects, std::string_view line)
{
    const std::string_view partial = line.substr(line.find_last_of(" \t") + 1);
    Suggestions result{std::string{partial.substr(partial.rfind(',') + 1)}};
    try {
        const Words before = split(line.substr(0, line.size() - partial.size()));
        result.list = next_words(objects, innermost(before));
    } catch (const std::runtime_error &error) {
        result.list = {{"<error>", error.what(), Use::kHint}};
    }
    const bool in_list = result.typed.size() != partial.size();
    std::erase_if(result.list, [&](const Suggestion &suggestion) {
        return suggestion.use != Use::kHint &&
               (!fold(suggestion.word).starts_with(fold(result.typed)) ||
                (in_list && suggestion.use != Use::kStart));
    });
    return result;
}

} // namespace testrdma
