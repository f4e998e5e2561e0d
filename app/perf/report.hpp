// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "measure.hpp"

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace rdmadev::perf {

/// Where the cases ran.
struct Setup {
    std::vector<std::string> devices;
    bool crosses_port;
    bool service_engine;
    uint32_t mtu;
};

struct Report {
    /// Absent if the devices did not open.
    std::optional<Setup> setup;
    std::vector<Result> results;
    /// Why the run failed, or empty.
    std::string error;
    bool interrupted = false;
};

/// One object, with a newline after it.
std::string to_json(const Report &report);

/// The lines above the table.
std::string describe(const Setup &setup);

/// Lays out results as they come, with a heading wherever the columns change.
class Table {
public:
    std::string row(const Result &result);

private:
    std::string heading_;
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
