// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cerrno>
#include <type_traits>

// The way to rdma-core's own libraries, for the devices and objects that are not ours.
namespace rdmadev::preload {

/// The newest version of a function of libibverbs or librdmacm, or null.
void *find_real(const char *name) noexcept;

/// Callable as the function is. It fails with EOPNOTSUPP if the installed library is too old for
/// it.
template <class Function> struct Real;
template <class Result, class... Args> struct Real<Result(Args...)> {
    Result operator()(Args... args) const
    {
        if (address != nullptr) {
            return reinterpret_cast<Result (*)(Args...)>(address)(args...);
        }
        errno = EOPNOTSUPP;
        if constexpr (std::is_pointer_v<Result>) {
            return nullptr;
        } else {
            return static_cast<Result>(-1);
        }
    }

    void *address;
};

} // namespace rdmadev::preload

#define REAL(name)                                                                                 \
    ([] {                                                                                          \
        static const ::rdmadev::preload::Real<decltype(name)> found{                               \
            ::rdmadev::preload::find_real(#name)};                                                 \
        return found;                                                                              \
    }())
