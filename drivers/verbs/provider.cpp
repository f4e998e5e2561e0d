// SPDX-License-Identifier: BSD-3-Clause
#include "provider.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <rte_errno.h>
#include <sys/resource.h>

namespace rdmadev::verbs {
namespace {

/// A NIC pins its queues as well as registered memory, and both count against this limit.
rlim_t lockable_memory() noexcept
{
    rlimit limit{};
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

std::string memory_advice()
{
    if (lockable_memory() == RLIM_INFINITY) {
        return "; ask for less, or for smaller queues";
    }
    return fmt::format("; this process may lock only {} KiB: raise that with 'ulimit -l', memlock "
                       "in limits.conf or systemd's LimitMEMLOCK",
                       lockable_memory() / 1024);
}

} // namespace

int error_code(int result) noexcept
{
    const int code = result == -1 ? errno : std::abs(result);
    return code != 0 ? code : EIO;
}

void fail_call(int code, const char *call)
{
    const bool cannot_pin = code == ENOMEM || (code == EPERM && lockable_memory() == 0);
    core::fail(cannot_pin ? ENOMEM : code, "{} failed: {}{}", call, rte_strerror(code),
               cannot_pin ? memory_advice() : "");
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void warn_if_failed(int result, const char *call) noexcept
{
    if (result != 0) {
        const int code = error_code(result);
        core::log(core::LogLevel::warning, fmt::format("{} failed: {}", call, rte_strerror(code)));
    }
}

int without_blocking(int fd)
{
    core::checked_call(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
    return fd;
}

} // namespace rdmadev::verbs
