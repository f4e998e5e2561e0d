// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <poll.h>

#include <cerrno>
#include <system_error>

namespace rdmadev::test {

inline constexpr int kPatienceMs = 30'000;
#ifdef __SANITIZE_THREAD__
inline constexpr bool kCanFork = false;
#else
inline constexpr bool kCanFork = true;
#endif
inline constexpr const char *kNoFork = "ThreadSanitizer allows no thread in the child of a fork";

template <class T> T *made(T *object)
{
    if (object == nullptr) {
        throw std::system_error(errno, std::generic_category());
    }
    return object;
}

inline bool is_readable(int fd, int timeout_ms)
{
    pollfd wanted{fd, POLLIN};
    return poll(&wanted, 1, timeout_ms) == 1;
}

} // namespace rdmadev::test
