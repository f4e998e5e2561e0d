// SPDX-License-Identifier: BSD-3-Clause
#include "commands.hpp"
#include "input.hpp"

#include <rte_errno.h>

#include <array>
#include <cstdio>

namespace testrdma {
namespace {

constexpr size_t kLongestLine = 4096;
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// Reads through the session, so that engines run while a pipe has nothing to say.
class LineReader {
public:
    LineReader(Session &session, int fd) : session_(session), fd_(fd) {}

    /// A line ends in LF, CRLF, CR or the end of the input.
    std::optional<std::string> next()
    {
        std::string line;
        while (const auto c = next_char()) {
            const bool ends_crlf = std::exchange(previous_, *c) == '\r' && *c == '\n';
            if (ends_crlf) {
                continue;
            }
            if (*c == '\n' || *c == '\r') {
                return line;
            }
            if (*c == '\0') {
                fail("this is not UTF-8 text: it has a NUL byte, as UTF-16 does");
            }
            if (line.size() == kLongestLine) {
                fail("the line is longer than {} bytes", kLongestLine);
            }
            line += *c;
        }
        return line.empty() ? std::nullopt : std::optional{line};
    }

private:
    std::optional<char> next_char()
    {
        if (unread_.empty()) {
            unread_ = session_.read(fd_, buffer_);
        }
        if (unread_.empty()) {
            return std::nullopt;
        }
        return std::exchange(unread_, unread_.subspan(1)).front();
    }

    Session &session_;
    int fd_;
    std::array<char, kLongestLine> buffer_{};
    std::span<char> unread_;
    char previous_ = 0;
};

void run_lines(Session &session, int fd, const std::string &name, bool echo)
{
    LineReader reader{session, fd};
    size_t number = 1;
    const char *phase = "";
    try {
        for (; !session.quitting; ++number) {
            auto line = reader.next();
            if (!line) {
                break;
            }
            line->erase(0, line->starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
            if (echo && !line->empty()) {
                fmt::print("{}{}\n", kPrompt, *line);
            }
            std::fflush(stdout); // The command may wait for long.
            execute(session, *line);
        }
        --number;
        phase = "at the end of the script, ";
        conclude(session);
    } catch (const std::runtime_error &error) {
        throw ScriptError(fmt::format("{}:{}: {}{}", name, number, phase, error.what()));
    }
}

} // namespace

void run_script(Session &session, const std::string &path, bool echo)
{
    if (path == "-") {
        run_lines(session, fileno(stdin), "<stdin>", echo);
        return;
    }
    const std::unique_ptr<FILE, int (*)(FILE *)> file{std::fopen(path.c_str(), "re"), std::fclose};
    if (!file) {
        fail("cannot open {}: {}", path, rte_strerror(errno));
    }
    run_lines(session, fileno(file.get()), path, echo);
}

} // namespace testrdma
