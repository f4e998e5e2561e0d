// SPDX-License-Identifier: BSD-3-Clause
#include "driver.hpp"
#include "roce/open.hpp"

#include <array>

std::span<const rdmadev::core::Driver> rdmadev::core::drivers() noexcept
{
    static constexpr std::array kDrivers{Driver{"roce", roce::open}};
    return kDrivers;
}
