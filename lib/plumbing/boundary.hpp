// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.hpp>

#include <cerrno>
#include <string>

// How the libraries that stand on the public API fail: as the library itself does.
namespace rdmadev::plumbing {

/// Sets the last error, and throws it.
[[noreturn, gnu::cold, gnu::noinline]] inline void fail(int code, const char *cause)
{
    rdmadev_set_last_error(code, cause);
    throw Error(code);
}

[[noreturn]] inline void fail(int code, const std::string &cause)
{
    fail(code, cause.c_str());
}

template <class T> T *required(T *argument, const char *name)
{
    if (argument == nullptr) {
        fail(EINVAL, std::string{name} + " is NULL");
    }
    return argument;
}

/// The C boundary: 0, or the negative errno value of what @p call threw.
template <class Call> int guarded(Call call) noexcept
{
    try {
        call();
        return 0;
    } catch (const Error &error) { // A destructor may have set the last error since.
        return rdmadev_set_last_error(error.code(), error.what());
    } catch (const std::exception &) {
        return rdmadev_set_last_error(ENOMEM, "out of memory");
    }
}

} // namespace rdmadev::plumbing
