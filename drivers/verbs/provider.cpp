// SPDX-License-Identifier: BSD-3-Clause
#include "provider.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <rte_errno.h>
#include <sys/resource.h>

namespace rdmadev::verbs {
namespace {

/// A NIC pins its queues as well as registered memory, and both count against this limit.
std::string memory_advice()
{
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) {
        return "; ask for less, or for smaller queues";
    }
    return fmt::format("; this process may lock only {} KiB: raise that with 'ulimit -l', memlock "
                       "in limits.conf or systemd's LimitMEMLOCK",
                       limit.rlim_cur / 1024);
}

std::string advice_for(int code)
{
    switch (code) {
    case ENOMEM:
    case EPERM: // With a limit of 0.
        return memory_advice();
    case EACCES:
        return "; check the permissions in /dev/infiniband";
    default:
        return {};
    }
}

} // namespace

int error_code(int result) noexcept
{
    const int code = result == -1 ? errno : std::abs(result);
    return code != 0 ? code : EIO;
}

void fail_call(int code, const char *call)
{
    core::fail(code, "{} failed: {}{}", call, rte_strerror(code), advice_for(code));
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
