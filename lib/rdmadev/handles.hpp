// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

// From the C API's handles to objects and back.
namespace rdmadev::core {

template <class T, class Handle> T &object(Handle *handle, const char *name)
{
    return static_cast<T &>(required(handle, name));
}

/// Stores the handle of what @p make returns. @p out is checked first, so that nothing is undone.
template <class Handle, class Make> int create(Handle **out, Make make) noexcept
{
    return guarded([&] {
        Handle *&result = required(out, "the pointer for the result");
        result = make().release();
    });
}

/// @p busy says what to destroy first.
template <class T, class Handle> int destroy(Handle *handle, const char *busy = "") noexcept
{
    return guarded([&] {
        auto *doomed = static_cast<T *>(handle);
        if (doomed != nullptr && doomed->users() != 0) {
            fail(EBUSY, "{} ({} left)", busy, doomed->users());
        }
        std::default_delete<T>{}(doomed);
    });
}

inline void require_capability(const Worker &worker, rdmadev_capability capability,
                               const char *what)
{
    if ((worker.device().info().capabilities & capability) == 0) {
        fail(ENOTSUP, "this device has no {}", what);
    }
}

/// The domain, which must be on the worker's device.
inline Pd &domain_for(const Worker &worker, rdmadev_pd *handle)
{
    Pd &pd = object<Pd>(handle, "pd");
    if (&pd.device() != &worker.device()) {
        fail(EINVAL, "the domain and the worker belong to different devices");
    }
    return pd;
}

} // namespace rdmadev::core
