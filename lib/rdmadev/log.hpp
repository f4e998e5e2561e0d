// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <rdmadev.h>

#include <fmt/core.h>

#include <array>
#include <chrono>
#include <mutex>

namespace rdmadev::core {

/// With the values of RTE_LOG_*.
enum class LogLevel : uint8_t { warning = 5, notice, info, debug };

/// One of DPDK's log types. Any thread may write to it, on the data path too: unless the type
/// is set to debug, each level writes a bounded number of lines in a period, so that a flood
/// neither fills the log nor hides a warning.
class Log {
public:
    static constexpr uint32_t kLinesPerPeriod = 20;
    static constexpr std::chrono::seconds kPeriod{5};

    /// It must be static, so that --log-level and rte_log_dump() know of it from the start.
    explicit Log(const char *type_name, LogLevel usual = LogLevel::warning) noexcept;

    /// Writes one line. Control characters in it are replaced, so that it cannot forge another.
    template <class... Args>
    void write(LogLevel level, fmt::format_string<const Args &...> format,
               const Args &...args) noexcept
    {
        write_line(level, format, fmt::make_format_args(args...));
    }

    [[nodiscard]] bool is_on(LogLevel level) const noexcept;

private:
    struct Allowance {
        std::chrono::steady_clock::time_point until;
        uint64_t asked = 0;
    };

    [[gnu::cold]] void write_line(LogLevel level, fmt::string_view format,
                                  fmt::format_args args) noexcept;
    bool admit(LogLevel level) noexcept;

    const char *name_;
    int type_;
    std::mutex mutex_;
    std::array<Allowance, 3> allowances_{};
};

/// lib.rdmadev. Each driver has a type of its own, which Device::log() gives.
Log &library_log() noexcept;

/// Writes one line to that.
inline void log(LogLevel level, std::string_view message) noexcept
{
    library_log().write(level, "{}", std::string_view{message});
}

/// Tells lib.rdmadev.cm of an event of the device's connection manager.
void log_cm_event(const rdmadev_device_info &device, const rdmadev_cm_event &event) noexcept;

} // namespace rdmadev::core
