// SPDX-License-Identifier: BSD-3-Clause
#include "log.hpp"

#include <fmt/format.h>
#include <rte_log.h>

#include <algorithm>
#include <span>

namespace rdmadev::core {
namespace {

static_assert(static_cast<unsigned>(LogLevel::warning) == RTE_LOG_WARNING &&
              static_cast<unsigned>(LogLevel::debug) == RTE_LOG_DEBUG);
static_assert(std::is_trivially_destructible_v<Log>, "EAL's threads may outlive main()");

Log of_library{"lib.rdmadev", LogLevel::info};
Log of_connections{"lib.rdmadev.cm"};

LogLevel level_of(const rdmadev_cm_event &event) noexcept
{
    if (event.type == RDMADEV_CM_FAILED) {
        return LogLevel::notice;
    }
    return event.cause == RDMADEV_CM_CAUSE_STALE ? LogLevel::warning : LogLevel::info;
}

} // namespace

Log::Log(const char *type_name, LogLevel usual) noexcept
    : name_(type_name),
      type_(rte_log_register_type_and_pick_level(type_name, static_cast<uint32_t>(usual)))
{}

bool Log::is_on(LogLevel level) const noexcept
{
    return rte_log_can_log(type_, static_cast<uint32_t>(level));
}

bool Log::admit(LogLevel level) noexcept
{
    const auto number = static_cast<uint32_t>(level);
    const std::scoped_lock lock{mutex_};
    Allowance &allowance = allowances_[number - RTE_LOG_WARNING];
    if (const auto now = std::chrono::steady_clock::now(); now >= allowance.until) {
        if (allowance.asked > kLinesPerPeriod) {
            rte_log(number, type_, "rdmadev: %s has left out %s line(s)\n", name_,
                    fmt::format_int{allowance.asked - kLinesPerPeriod}.c_str());
        }
        allowance = {now + kPeriod};
    }
    if (allowance.asked == kLinesPerPeriod) {
        rte_log(number, type_, "rdmadev: %s leaves out further lines of this level for now\n",
                name_);
    }
    return allowance.asked++ < kLinesPerPeriod;
}

// NOLINTNEXTLINE(bugprone-exception-escape): format strings are checked at compile time.
void Log::write_line(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept
{
    // Whoever asks for the debug level wants everything.
    if (!is_on(level) || (level != LogLevel::debug && !is_on(LogLevel::debug) && !admit(level))) {
        return;
    }
    std::array<char, 512> room{};
    const std::span line{room.data(),
                         fmt::vformat_to_n(room.data(), room.size() - 1, format, args).out};
    std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, '?');
    rte_log(static_cast<uint32_t>(level), type_, "rdmadev: %s\n", line.data());
}

Log &library_log() noexcept
{
    return of_library;
}

void log_cm_event(const rdmadev_device_info &device, const rdmadev_cm_event &event) noexcept
{
    const LogLevel level = level_of(event);
    if (!of_connections.is_on(level)) {
        return;
    }
    std::array<char, RDMADEV_CM_EVENT_STRLEN> room{};
    const char *text = rdmadev_cm_event_format(&event, room.data());
    if (event.qp != nullptr) {
        of_connections.write(level, "{}: QP {:#x}: {}", device.name, rdmadev_qp_num(event.qp),
                             text);
    } else {
        of_connections.write(level, "{}: {}", device.name, text);
    }
}

} // namespace rdmadev::core
