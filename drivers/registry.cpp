// SPDX-License-Identifier: BSD-3-Clause
#include "driver.hpp"
#include "roce/open.hpp"
#include "shm/open.hpp"
#include "verbs/open.hpp"

#include <array>

namespace {

rdmadev::core::Log roce_log{"lib.rdmadev.roce"};
rdmadev::core::Log shm_log{"lib.rdmadev.shm"};
rdmadev::core::Log verbs_log{"lib.rdmadev.verbs"};

} // namespace

#if !RDMADEV_HAVE_VERBS
std::unique_ptr<rdmadev::core::Device> rdmadev::verbs::open(const core::Options & /*options*/)
{
    core::fail(ENODEV, "this build has no verbs driver; install libibverbs-dev and librdmacm-dev, "
                       "and build again with -Dverbs=enabled");
}
#endif

std::span<const rdmadev::core::Driver> rdmadev::core::drivers() noexcept
{
    static constexpr std::array kDrivers{Driver{"roce", roce::open, &roce_log},
                                         Driver{"shm", shm::open, &shm_log},
                                         Driver{"verbs", verbs::open, &verbs_log}};
    return kDrivers;
}
