// SPDX-License-Identifier: BSD-3-Clause
#include "report.hpp"

namespace rdmadev::channel {
namespace {

RTE_LOG_REGISTER(log_type, lib.rdmadev.channel, INFO)

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
void log_line(uint32_t level, fmt::string_view format, fmt::format_args args) noexcept
{
    if (rte_log_can_log(log_type, level)) {
        rte_log(level, log_type, "rdmadev: %s\n", fmt::vformat(format, args).c_str());
    }
}

} // namespace rdmadev::channel
