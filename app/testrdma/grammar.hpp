// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "types.hpp"

#include <any>
#include <chrono>
#include <map>
#include <span>

// A command is a row of a table. Parsing, completion and help all read the same rows.
namespace testrdma {

class Session;

struct Parameter {
    enum class Form {
        kRequired, ///< VALUE, in its place.
        kOptional, ///< [VALUE], after the required ones.
        kOption,   ///< [name VALUE], in any order after those.
        kFlag,     ///< [name], likewise.
        kText,     ///< The rest of the line, as Words.
        kCommand,  ///< Likewise, and completed as a command.
    };

    [[nodiscard]] bool positional() const { return form != Form::kOption && form != Form::kFlag; }
    /// As it appears in a usage line, without brackets.
    [[nodiscard]] std::string label() const;

    Form form;
    std::string name; ///< In capitals if it is positional.
    Type type;
    std::string help;
    std::string fallback{}; ///< Parsed in place of a value that is left out.
};

using Parameters = std::vector<Parameter>;

/// Named after its type, unless @p name is given.
Parameter required(const Type &type, const char *help, const char *name = nullptr);
Parameter optional(const Type &type, const char *help, const char *fallback = "");
Parameter option(const char *name, const Type &type, const char *help, const char *fallback = "");
Parameter flag(const char *name, const char *help);
Parameters operator+(Parameters first, const Parameters &second);

/// The parsed values of one command, by the names of its parameters.
class Arguments {
public:
    void set(const std::string &name, std::any value) { values_[name] = std::move(value); }
    [[nodiscard]] bool has(const std::string &name) const { return values_.contains(name); }

    template <class T> [[nodiscard]] T get(const std::string &name) const
    {
        return std::any_cast<T>(values_.at(name));
    }

    /// Its type has kept it within the range of T.
    template <class T = uint32_t>
    [[nodiscard]] T number(const std::string &name, std::type_identity_t<T> absent = {}) const
    {
        return has(name) ? static_cast<T>(get<uint64_t>(name)) : absent;
    }

    template <class T = Object> [[nodiscard]] T &object(const std::string &name) const
    {
        return static_cast<T &>(*get<Object *>(name));
    }

    /// Null if it was left out.
    template <class T> [[nodiscard]] T *find(const std::string &name) const
    {
        return has(name) ? &object<T>(name) : nullptr;
    }

    [[nodiscard]] std::chrono::nanoseconds time(const std::string &name) const
    {
        return get<std::chrono::nanoseconds>(name);
    }

private:
    std::map<std::string, std::any> values_;
};

struct Command {
    std::string name; ///< One word or two.
    std::string summary;
    Parameters parameters;
    void (*run)(Session &, const Arguments &);
};

struct CommandGroup {
    std::string title;
    std::vector<Command> commands;
};

/// Every command, in the order of the help.
const std::vector<CommandGroup> &command_table();

/// Those whose first word this is.
std::vector<const Command *> commands_starting(std::string_view word);

/// The command that these words start with, or null.
const Command *find_command(std::span<const std::string> words);

struct Invocation {
    const Command *command;
    Arguments arguments;
};

/// Throws an error that names the word at fault and shows the usage. @p words is not empty.
Invocation parse(const Objects &objects, std::span<const std::string> words);

/// Throws the error for words that start with no command.
[[noreturn]] void reject_command(std::span<const std::string> words);

struct Suggestion {
    std::string word;
    std::string help;
    enum class Use { kWhole, kStart, kHint } use = Use::kWhole; ///< A hint is only shown.
};

struct Suggestions {
    std::string typed; ///< The start of each word, in some letter case, which is on the line.
    std::vector<Suggestion> list;
};

/// What may come next on a line that is being typed.
Suggestions suggest(const Objects &objects, std::string_view line);

/// Lines that start with "usage: ", with no newline after the last.
std::string usage(const Command &command);

/// For all commands, those that start with a word, or one.
std::string help(std::span<const std::string> topic);

} // namespace testrdma
