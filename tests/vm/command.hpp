// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace rdmadev::test {

/// A shell command that runs beside the caller, for a minute at most.
class Command {
public:
    explicit Command(std::string line) : line_(std::move(line))
    {
        std::array<const char *, 6> argv{"timeout", "60", "sh", "-c", line_.c_str()};
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_adddup2(&actions, output_, STDOUT_FILENO);
        posix_spawn_file_actions_adddup2(&actions, output_, STDERR_FILENO);
        const int error = posix_spawnp(&process_, argv[0], &actions, nullptr,
                                       const_cast<char **>(argv.data()), environ);
        posix_spawn_file_actions_destroy(&actions);
        if (error != 0) {
            close(output_);
            throw std::system_error(error, std::generic_category(), line_);
        }
    }
    Command(const Command &) = delete;
    Command &operator=(const Command &) = delete;

    ~Command()
    {
        if (process_ != 0) {
            kill(process_, SIGTERM);
            reap();
        }
        close(output_);
    }

    /// Waits for its end and returns all that it printed. Throws unless it succeeded.
    std::string finish()
    {
        const int status = reap();
        std::string text(lseek(output_, 0, SEEK_END), '\0');
        text.resize(pread(output_, text.data(), text.size(), 0));
        if (status != 0) {
            throw std::runtime_error(line_ + " gave status " + std::to_string(status) + ":\n" +
                                     text);
        }
        return text;
    }

private:
    int reap() noexcept
    {
        int status = 0;
        TEMP_FAILURE_RETRY(waitpid(process_, &status, 0));
        process_ = 0;
        return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }

    std::string line_;
    int output_ = memfd_create("output", MFD_CLOEXEC); ///< A pipe could fill, and stop the command.
    pid_t process_ = 0;
};

} // namespace rdmadev::test
