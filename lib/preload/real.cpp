// SPDX-License-Identifier: BSD-3-Clause
#include "real.hpp"

#include <dlfcn.h>

#include <string_view>

namespace rdmadev::preload {

void *find_real(const char *name) noexcept
{
    // RTLD_NEXT would miss a library that the program loads for itself, and may give an old
    // version.
    const bool of_cm = std::string_view{name}.starts_with("rdma_");
    void *library = dlopen(of_cm ? "librdmacm.so.1" : "libibverbs.so.1", RTLD_LAZY);
    return library != nullptr ? dlsym(library, name) : nullptr;
}

} // namespace rdmadev::preload
