// SPDX-License-Identifier: BSD-3-Clause
// The prompt is librte_cmdline's line editor, with callbacks of our own. The library's token parser
// is not used, as it has no optional words and can say only "Bad arguments".

#include "commands.hpp"
#include "input.hpp"

#include <cmdline.h>
#include <rte_errno.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>

namespace testrdma {
namespace {

/// The editor ignores keys once a line has this many characters.
constexpr size_t kEditorCapacity = 512;

/// Passes each key on at once and unechoed. Ctrl-C stays a signal, so that it can end a wait.
class RawTerminal {
public:
    RawTerminal()
    {
        if (tcgetattr(STDIN_FILENO, &saved_) < 0) {
            fail("cannot set up the terminal: {}", rte_strerror(errno));
        }
        termios raw = saved_;
        raw.c_lflag &= ~(ICANON | ECHO);
        raw.c_cc[VMIN] = 1;
        raw.c_cc[VSUSP] = raw.c_cc[VQUIT] = _POSIX_VDISABLE;
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    RawTerminal(const RawTerminal &) = delete;
    RawTerminal &operator=(const RawTerminal &) = delete;
    ~RawTerminal() { tcsetattr(STDIN_FILENO, TCSANOW, &saved_); }

private:
    termios saved_{};
};

/// What all the suggested words go on with, and a blank if that settles it.
std::string continuation(const Suggestions &suggestions)
{
    std::vector<Suggestion> words = suggestions.list;
    std::erase_if(words, [](const auto &word) { return word.use == Suggestion::Use::kHint; });
    if (words.empty()) {
        return {};
    }
    std::string common = words.front().word;
    for (const Suggestion &other : words) {
        common.erase(std::ranges::mismatch(common, other.word).in1, common.end());
    }
    const std::string rest = common.substr(std::min(suggestions.typed.size(), common.size()));
    const bool settled =
        words.size() == 1 && (words.front().use == Suggestion::Use::kWhole || rest.empty());
    return settled ? rest + " " : rest;
}

void report(const char *message)
{
    std::fflush(stdout);
    fmt::print(stderr, "error: {}\n", message);
}

class Prompt {
public:
    explicit Prompt(Session &session)
        : session_(session),
          editor_(rdline_new(on_output, on_line, on_completion, this), rdline_free)
    {
        if (!editor_) {
            throw std::bad_alloc();
        }
        plain_announce_ = std::exchange(session_.manager.announce,
                                        [this](const std::string &line) { announce(line); });
    }
    Prompt(const Prompt &) = delete;
    Prompt &operator=(const Prompt &) = delete;
    ~Prompt() { session_.manager.announce = std::move(plain_announce_); }

    void run()
    {
        rdline_newline(editor_.get(), kPrompt);
        while (!session_.quitting) {
            editing_ = true;
            const std::optional<char> key = next_key();
            editing_ = false;
            const int result = key ? rdline_char_in(editor_.get(), *key) : RDLINE_RES_EOF;
            if (result == RDLINE_RES_EOF) {
                std::putchar('\n');
                return;
            }
            if (result == RDLINE_RES_VALIDATED) {
                run_line();
            }
        }
    }

private:
    void announce(const std::string &line)
    {
        fmt::print("{}{}\n", editing_ ? "\n" : "", line);
        if (editing_) {
            rdline_redisplay(editor_.get());
        }
    }

    /// Nothing at the end of the input or on Ctrl-C.
    std::optional<char> next_key()
    {
        for (char key = 0;;) {
            try {
                return session_.read(STDIN_FILENO, {&key, 1}).empty() ? std::nullopt
                                                                      : std::optional{key};
            } catch (const BackgroundFailure &failure) {
                std::putchar('\n');
                report(failure.what());
                rdline_redisplay(editor_.get());
            } catch (const Interrupted &interrupted) {
                if (interrupted.signal != SIGINT) {
                    throw;
                }
                return std::nullopt;
            }
        }
    }

    void run_line()
    {
        const char *const latest = rdline_get_history_item(editor_.get(), 0);
        if (!line_.empty() && (latest == nullptr || line_ != latest)) {
            rdline_add_history(editor_.get(), line_.c_str());
        }
        try {
            if (line_.size() >= kEditorCapacity) {
                fail("the line is longer than {} characters", kEditorCapacity - 1);
            }
            execute(session_, line_);
        } catch (const std::runtime_error &error) {
            report(error.what());
        } catch (const Interrupted &interrupted) {
            if (interrupted.signal != SIGINT) {
                throw;
            }
            report("interrupted");
        }
        if (!session_.quitting) {
            rdline_newline(editor_.get(), kPrompt);
        }
    }

    /// As cmdline_complete(): @p state is 0 for Tab and -1 for '?', and then ours to count with.
    int complete(const char *line, std::span<char> out, int &state)
    {
        const auto give = [&](const std::string &text, int result) {
            out[text.copy(out.data(), out.size() - 1)] = '\0';
            return result;
        };
        if (state <= 0) {
            suggestions_ = suggest(session_.objects, line);
            if (const std::string rest = continuation(suggestions_); state == 0 && !rest.empty()) {
                return give(rest, CMDLINE_PARSE_COMPLETED_BUFFER);
            }
            state = 0;
        }
        if (state == std::ssize(suggestions_.list)) {
            return CMDLINE_PARSE_COMPLETE_FINISHED;
        }
        const Suggestion &next = suggestions_.list[state++];
        return give(fmt::format("{:<14} {}", next.word, next.help), CMDLINE_PARSE_COMPLETE_AGAIN);
    }

    static Prompt &self(rdline *editor)
    {
        return *static_cast<Prompt *>(rdline_get_opaque(editor));
    }

    static int on_output(rdline * /*editor*/, char c) noexcept { return std::putchar(c); }

    /// The command runs once the editor has returned, since it may throw.
    static void on_line(rdline *editor, const char *line, unsigned /*size*/) noexcept
    {
        const std::string_view text{line};
        self(editor).line_ = text.substr(0, text.find('\n'));
    }

    static int on_completion(rdline *editor, const char *line, char *out, unsigned size,
                             int *state) noexcept
    {
        return self(editor).complete(line, {out, size}, *state);
    }

    Session &session_;
    RawTerminal terminal_;
    std::unique_ptr<rdline, void (*)(rdline *)> editor_;
    std::function<void(const std::string &)> plain_announce_;
    bool editing_ = false;
    std::string line_;
    Suggestions suggestions_;
};

} // namespace

void run_prompt(Session &session)
{
    Prompt{session}.run();
}

} // namespace testrdma
