// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cerrno>
#include <functional>
#include <utility>

// Failing, and the little that is needed of the operating system.
namespace rdmadev::preload {

/// Throws rdmadev::Error, as a failed call of the library does.
[[noreturn]] void fail(int code, const char *why);

/// Fails with EINVAL unless the condition holds.
inline void require(bool condition, const char *why)
{
    if (!condition) {
        fail(EINVAL, why);
    }
}

/// Gives the result of a system call, or fails with errno if that is negative.
int checked(int result, const char *call);

/// The value of one of the settings, or null if it is unset or empty.
const char *setting_of(const char *name) noexcept;

/// Writes a line to standard error.
[[gnu::format(printf, 1, 2)]] void say(const char *format, ...) noexcept;

/// Starts a detached thread that takes no signals.
void start_thread(const char *name, std::function<void()> body);

class Descriptor {
public:
    explicit Descriptor(int fd = -1) noexcept : fd_(fd) {}
    Descriptor(Descriptor &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor &operator=(Descriptor &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor();

    [[nodiscard]] int get() const noexcept { return fd_; }

private:
    int fd_;
};

} // namespace rdmadev::preload
