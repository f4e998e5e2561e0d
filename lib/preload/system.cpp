// SPDX-License-Identifier: BSD-3-Clause
#include "system.hpp"

#include "lock.hpp"
#include "settings.hpp"

#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <thread>

namespace rdmadev::preload {

int checked(int result, const char *call)
{
    if (result < 0) {
        fail(errno, call);
    }
    return result;
}

const char *setting_of(const char *name) noexcept
{
    const char *value = secure_getenv(name);
    return value != nullptr && *value != '\0' ? value : nullptr;
}

void say(const char *format, ...) noexcept
{
    std::array<char, 512> line{};
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(line.data(), line.size(), format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "rdmadev-run: %s\n", line.data());
}

int report_exception(const char *call) noexcept
{
    int code = ENOMEM;
    const char *why = "out of memory";
    try {
        throw;
    } catch (const Error &error) {
        code = error.code() == ENOSPC ? ENOMEM : error.code(); // Verbs has one word for both.
        why = error.what();
    } catch (const std::exception &error) {
        why = error.what();
    }
    explain(call, why);
    return errno = code;
}

void explain(const char *call, const char *why) noexcept
{
    if (setting_of(setting::kVerbose) != nullptr) {
        const NoCancellation sheltered;
        say("%s: %s", call, why);
    }
}

void start_thread(const char *name, std::function<void()> body)
{
    struct SignalsBlocked {
        SignalsBlocked()
        {
            sigset_t all{};
            sigfillset(&all);
            pthread_sigmask(SIG_SETMASK, &all, &before);
        }
        ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
        sigset_t before{};
    } const inherited;
    std::thread{[name, run = std::move(body)] {
        pthread_setname_np(pthread_self(), name);
        run();
    }}.detach();
}

} // namespace rdmadev::preload
