// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "result.hpp"

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace rdmadev::perf {

/// What does the transport's work in this process.
enum class Engine : uint8_t { kNic, kInline, kService };

/// Where the cases ran.
struct Setup {
    std::vector<std::string> devices;
    Engine engine;
    /// Which end this process is, and the other's address, unless it is both.
    std::optional<Role> role;
    std::string peer;
    Terms terms;
    std::vector<Omission> left_out;

    [[nodiscard]] uint32_t own_lcores() const
    {
        return role == Role::kServer ? terms.server_lcores : terms.client_lcores;
    }
    [[nodiscard]] uint32_t peer_lcores() const
    {
        return role == Role::kServer ? terms.client_lcores : terms.server_lcores;
    }
};

struct Captured {
    std::string file;
    rdmadev_capture_stats stats;
};

struct Report {
    /// Absent if the two ends did not meet.
    std::optional<Setup> setup;
    std::vector<Result> results;
    std::optional<Captured> capture;
    /// Why the run failed, or empty.
    std::string error;
    bool interrupted = false;
    /// If the run ended early: how many requests the drain flushed.
    std::optional<uint64_t> flushed_requests;
    /// Whether all posted buffers, and all mbufs, came back.
    bool buffers_returned = true;
};

/// One object, with a newline after it.
std::string to_json(const Report &report);

/// The lines above the table.
std::string describe(const Setup &setup);

/// The line below it.
std::string describe(const Captured &capture);

/// Lays out results as they come, with a heading wherever the columns or the lanes change.
class Table {
public:
    std::string row(const Result &result);

private:
    std::string heading_;
    uint32_t connections_ = 0;
    bool channels_ = false;
    bool echo_ = false;
};

/// A line on standard error that is redrawn in place. It is silent unless that is a terminal.
class ProgressLine {
public:
    ProgressLine();

    void show(const Result &result);
    void clear();

private:
    bool terminal_;
    bool drawn_ = false;
    std::chrono::steady_clock::time_point next_draw_;
};

} // namespace rdmadev::perf
