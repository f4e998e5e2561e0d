// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <strings.h>

#include <cstring>

// The environment variables through which rdmadev-run sets up the library.
namespace rdmadev::preload::setting {

inline constexpr const char *kDevice = "RDMADEV_RUN_DEVICE";
inline constexpr const char *kEal = "RDMADEV_RUN_EAL";
inline constexpr const char *kLoss = "RDMADEV_RUN_LOSS";
inline constexpr const char *kCapture = "RDMADEV_RUN_CAPTURE";
inline constexpr const char *kStats = "RDMADEV_RUN_STATS";
inline constexpr const char *kVerbose = "RDMADEV_RUN_VERBOSE";

inline constexpr const char *kDefaultDevice = "shm";

inline bool names_driver(const char *spec, const char *driver) noexcept
{
    return strncasecmp(spec + std::strspn(spec, " "), driver, std::strlen(driver)) == 0;
}

} // namespace rdmadev::preload::setting
