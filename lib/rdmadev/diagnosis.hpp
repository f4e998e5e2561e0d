// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

#include <fmt/format.h>

#include <string>
#include <vector>

namespace rdmadev::core {

/// What a QP can be waiting for. doc/monitoring.md explains each.
// clang-format off
#define RDMADEV_WAITS(X)                                                                           \
    X(connection) X(reset) X(rts) X(cq) X(receive) X(link) X(arp) X(tx_queue) X(mbufs) X(rnr)      \
    X(fence) X(read_limit) X(window) X(ack) X(nic) X(poll)
// clang-format on

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define RDMADEV_DECLARE_WAIT(name) name,
enum class Wait : uint8_t { RDMADEV_WAITS(RDMADEV_DECLARE_WAIT) };

/// The contents of a QP's dump. Telemetry cuts a line after 127 characters.
class Diagnosis {
public:
    struct Line {
        const char *name;
        std::string text;
    };

    /// Add causes before their effects. A repeated reason is left out.
    template <class... Args>
    void wait(Wait reason, fmt::format_string<Args...> format, Args &&...args)
    {
        add_wait(reason, fmt::format(format, std::forward<Args>(args)...));
    }
    template <class... Args>
    void fact(const char *name, fmt::format_string<Args...> format, Args &&...args)
    {
        facts_.push_back({name, fmt::format(format, std::forward<Args>(args)...)});
    }

    /// Adds what a QP waits for by being in this state, whatever it has to do.
    void consider_state(const Qp &qp, rdmadev_qp_state state);
    /// For a QP that has something to get across.
    void consider_link(const Device &device);
    /// Adds the facts that every QP has. For the owner, or under the Roster.
    void describe(const Qp &qp);
    void append(const Diagnosis &other);

    [[nodiscard]] const std::vector<Line> &waits() const noexcept { return waits_; }
    [[nodiscard]] const std::vector<Line> &facts() const noexcept { return facts_; }

private:
    void add_wait(Wait reason, std::string text);

    std::vector<Line> waits_;
    std::vector<Line> facts_;
};

/// All that its driver keeps.
std::vector<rdmadev_counter> counters_of(const Tally &tally, const Device &device);

/// For the owner: what rdmadev_qp_dump() writes.
std::string dump(Qp &qp);

} // namespace rdmadev::core
