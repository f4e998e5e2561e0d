// SPDX-License-Identifier: BSD-3-Clause
#include "service.hpp"

#include "error.hpp"
#include "placed.hpp"

#include <rte_errno.h>
#include <rte_service.h>
#include <rte_service_component.h>

#include <algorithm>
#include <array>
#include <exception>
#include <span>
#include <thread>

namespace rdmadev::soft {
namespace {

uint32_t least_busy_service_lcore()
{
    std::array<uint32_t, RTE_MAX_LCORE> lcores{};
    // Without EAL, whose lcores are then none, DPDK's services have no table to look in.
    const bool has_any = rte_lcore_count() != 0 && rte_service_lcore_count() > 0;
    const int count = has_any ? rte_service_lcore_list(lcores.data(), lcores.size()) : 0;
    if (count <= 0) {
        core::fail(ENODEV,
                   "engine=service needs a service lcore; start EAL with -s and a core mask");
    }
    return std::ranges::min(std::span{lcores}.first(count), {}, rte_service_lcore_count_services);
}

} // namespace

struct Service::Command {
    const std::function<void()> &action;
    std::exception_ptr failure;
};

/// Tokens are static, so that the callback touches nothing of a Service until it holds one.
class alignas(kCacheLine) Service::Token {
public:
    /// The caller holds the token that it gets.
    static Token &claim(Service &service)
    {
        static std::array<Token, 64> tokens; // As many as DPDK has services.
        for (Token &token : tokens) {
            if (Service *none = nullptr;
                token.service_.compare_exchange_strong(none, &service, std::memory_order_acquire)) {
                return token;
            }
        }
        core::fail(ENOSPC, "there are {} engines on service cores already", tokens.size());
    }

    /// The caller must hold it.
    void abandon() noexcept { service_.store(nullptr, std::memory_order_release); }
    [[nodiscard]] Service &service() const noexcept
    {
        return *service_.load(std::memory_order_relaxed);
    }

    bool try_take() noexcept
    {
        return free_.load(std::memory_order_relaxed) &&
               free_.exchange(false, std::memory_order_acquire);
    }
    void give_back() noexcept { free_.store(true, std::memory_order_release); }

private:
    std::atomic<Service *> service_{nullptr};
    std::atomic<bool> free_{false};
};

Service::Service(std::function<bool()> step)
    : step_(std::move(step)), lcore_(least_busy_service_lcore()), token_(&Token::claim(*this))
{
    static std::atomic<unsigned> serial{0};
    // The token keeps it to one thread, so the service library need not take its own lock too.
    rte_service_spec spec{.callback = callback,
                          .callback_userdata = token_,
                          .capabilities = RTE_SERVICE_CAP_MT_SAFE,
                          .socket_id = static_cast<int>(rte_lcore_to_socket_id(lcore_))};
    fmt::format_to_n(spec.name, sizeof spec.name - 1, "rdmadev_engine_{}",
                     serial.fetch_add(1, std::memory_order_relaxed));
    if (const int result = rte_service_component_register(&spec, &id_); result != 0) {
        token_->abandon();
        core::fail(-result, "cannot register the engine as a service: {}", rte_strerror(-result));
    }
    token_->give_back();
    // With a valid service and a service lcore these cannot fail, but for one that runs already.
    rte_service_component_runstate_set(id_, 1);
    rte_service_runstate_set(id_, 1);
    rte_service_map_lcore_set(id_, lcore_, 1);
    rte_service_lcore_start(lcore_);
}

Service::~Service()
{
    rte_service_component_runstate_set(id_, 0);
    // A service lcore that was stopped never reports that it has left a service.
    while ((has_active_lcore() && rte_service_may_be_active(id_) == 1) || !token_->try_take()) {
        std::this_thread::yield();
    }
    for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE; ++lcore) {
        if (rte_service_map_lcore_get(id_, lcore) == 1) {
            rte_service_map_lcore_set(id_, lcore, 0);
        }
    }
    rte_service_component_unregister(id_);
    token_->abandon();
}

bool Service::has_active_lcore() const noexcept
{
    for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE; ++lcore) {
        if (rte_service_map_lcore_get(id_, lcore) == 1 &&
            rte_service_lcore_may_be_active(lcore) == 1) {
            return true;
        }
    }
    return false;
}

bool Service::is_running() const noexcept
{
    return rte_service_runstate_get(id_) == 1 && has_active_lcore();
}

void Service::run_command() noexcept
{
    if (Command *command = command_.load(std::memory_order_acquire)) {
        try {
            command->action();
        } catch (...) {
            command->failure = std::current_exception();
        }
        command_.store(nullptr, std::memory_order_release);
    }
}

int32_t Service::callback(void *token) noexcept
{
    auto &ours = *static_cast<Token *>(token);
    bool busy = false;
    if (ours.try_take()) {
        ours.service().run_command();
        busy = ours.service().step_();
        ours.give_back();
    }
    return busy ? 0 : -EAGAIN;
}

void Service::run(const std::function<void()> &action)
{
    Command command{action, nullptr};
    command_.store(&command, std::memory_order_release);
    while (command_.load(std::memory_order_acquire) != nullptr) {
        if (token_->try_take()) {
            run_command();
            token_->give_back();
        } else {
            std::this_thread::yield();
        }
    }
    if (command.failure) {
        std::rethrow_exception(command.failure);
    }
}

} // namespace rdmadev::soft
