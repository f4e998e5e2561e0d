// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace rdmadev::soft {

/// Runs an engine on a DPDK service core for as long as it lives.
///
/// Control calls change the engine's state through run(). Whichever thread holds the token is the
/// engine: normally the service core, which takes commands between steps, but the caller tries for
/// it too, so that a stopped or busy service core cannot hang it.
class Service {
public:
    /// @p step returns whether it did anything.
    explicit Service(std::function<bool()> step);
    Service(const Service &) = delete;
    Service &operator=(const Service &) = delete;
    ~Service();

    [[nodiscard]] uint32_t id() const noexcept { return id_; }

    /// Whether it is started, and so is a service lcore that has it.
    [[nodiscard]] bool is_running() const noexcept;

    /// Runs @p action as the engine, between steps, and waits for it. Passes on what it throws.
    void run(const std::function<void()> &action);

private:
    struct Command;
    class Token;

    static int32_t callback(void *token) noexcept;
    void run_command() noexcept;
    [[nodiscard]] bool has_active_lcore() const noexcept;

    std::function<bool()> step_;
    uint32_t id_ = 0;
    uint32_t lcore_;
    Token *token_;
    std::atomic<Command *> command_{nullptr};
};

} // namespace rdmadev::soft
