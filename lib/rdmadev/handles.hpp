// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"
#include "roster.hpp"

// From the C API's handles to objects and back.
namespace rdmadev::core {

template <class T, class Handle> T &object(Handle *handle, const char *name)
{
    return static_cast<T &>(required(handle, name));
}

template <class T>
concept Listed = requires(Roster &roster, T &object) { roster.add(object); };

/// Stores the handle of what @p make returns. @p out is checked first, so that nothing is undone.
template <class Handle, class Make> int create(Handle **out, Make make) noexcept
{
    return guarded([&] {
        Handle *&result = required(out, "the pointer for the result");
        auto made = make();
        if constexpr (Listed<decltype(*made)>) {
            Roster{}.add(*made);
        }
        result = made.release();
    });
}

/// @p name is for a Parent.
template <class T, class Handle> int destroy(Handle *handle, const char *name = "") noexcept
{
    return guarded([&] {
        auto *doomed = static_cast<T *>(handle);
        if (doomed == nullptr) {
            return;
        }
        if constexpr (std::derived_from<T, Parent>) {
            doomed->check_unused(name);
        }
        if constexpr (Listed<T>) {
            Roster{}.remove(*doomed);
        }
        std::default_delete<T>{}(doomed);
    });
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
