// SPDX-License-Identifier: BSD-3-Clause
#include "service_core.hpp"

#include <rte_launch.h>
#include <rte_service.h>

#include <cerrno>
#include <cstdint>
#include <stdexcept>

namespace rdmadev::test {
namespace {

constexpr uint32_t kServiceLcore = 1; // From Eal::standalone_options().

} // namespace

ServiceCore::ServiceCore()
{
    const int result = rte_service_lcore_start(kServiceLcore);
    if (result != 0 && result != -EALREADY) {
        throw std::runtime_error("the service lcore did not start");
    }
}

void ServiceCore::park()
{
    if (rte_service_lcore_stop(kServiceLcore) == 0) {
        rte_eal_wait_lcore(kServiceLcore);
    }
}

} // namespace rdmadev::test
