// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

namespace rdmadev::soft {

class Worker;

/// Carries rare messages to a device's engines, from any thread: what concerns connections,
/// neighbours and the link. Data never comes this way, so it may lock and allocate.
class PostOffice {
public:
    /// Runs on the engine that it was sent to.
    using Letter = std::function<void(Worker &)>;

    explicit PostOffice(size_t max_workers) : boxes_(max_workers) {}

    void open(Worker &worker);
    /// Its letters are lost.
    void close(const Worker &worker);

    enum class Result : uint8_t { sent, absent, full };
    Result send(uint32_t index, const Letter &letter);
    /// For what may be lost. It leaves most of each box to send().
    void send_to_all(const Letter &letter, const Worker *but = nullptr);

    /// Has every engine look for news, as a letter does. It cannot fail.
    void alert_all() noexcept;

    /// Gives as many as a step may read, and alerts the worker again if more wait.
    std::vector<Letter> collect(const Worker &worker);

private:
    struct Box {
        Result put(const Letter &letter, size_t limit);

        Worker *worker = nullptr;
        std::deque<Letter> letters;
    };

    std::mutex mutex_;
    std::vector<Box> boxes_;
};

} // namespace rdmadev::soft
