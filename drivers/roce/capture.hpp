// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "driver.hpp"

#include <mutex>

namespace rdmadev::roce {

/// A device's capture, to which all its engines write.
class Capture final : public core::Recorder {
public:
    explicit Capture(const core::Device &device) noexcept;
    Capture(const Capture &) = delete;
    Capture &operator=(const Capture &) = delete;
    ~Capture();

    void start(const char *path, const rdmadev_capture_attr &attr) override;
    std::optional<rdmadev_capture_stats> stats() override;
    bool stop(rdmadev_capture_stats &stats) override;

    /// Only a hint, since record() looks again under the lock.
    [[nodiscard]] bool is_on() const noexcept { return on_.load(std::memory_order_relaxed); }
    /// They are in the file, or counted as missed, when it returns.
    [[gnu::cold]] void record(std::span<rte_mbuf *const> frames) noexcept;

private:
    class File;

    std::atomic<bool> on_{false};
    const core::Device &device_;
    std::mutex mutex_;
    std::unique_ptr<File> file_;
};

} // namespace rdmadev::roce
