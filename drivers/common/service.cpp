// SPDX-License-Identifier: BSD-3-Clause
#include "service.hpp"

#include "error.hpp"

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
    const int count =
        rte_service_lcore_count() > 0 ? rte_service_lcore_list(lcores.data(), lcores.size()) : 0;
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

Service::Service(std::function<bool()> step)
    : step_(std::move(step)), lcore_(least_busy_service_lcore())
{
    static std::atomic<unsigned> serial{0};
    // The token keeps it to one thread, so the service library need not take its own lock too.
    rte_service_spec spec{.callback = callback,
                          .callback_userdata = this,
                          .capabilities = RTE_SERVICE_CAP_MT_SAFE,
                          .socket_id = static_cast<int>(rte_lcore_to_socket_id(lcore_))};
    fmt::format_to_n(spec.name, sizeof spec.name - 1, "rdmadev_engine_{}",
                     serial.fetch_add(1, std::memory_order_relaxed));
    if (const int result = rte_service_component_register(&spec, &id_); result != 0) {
        core::fail(-result, "cannot register the engine as a service: {}", rte_strerror(-result));
    }
    return_token();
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
    const auto may_be_active = [this] {
        for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE; ++lcore) {
            if (rte_service_map_lcore_get(id_, lcore) == 1 &&
                rte_service_lcore_may_be_active(lcore) == 1) {
                return rte_service_may_be_active(id_) == 1;
            }
        }
        return false;
    };
    while (may_be_active() || !try_take_token()) {
        std::this_thread::yield();
    }
    for (uint32_t lcore = 0; lcore < RTE_MAX_LCORE; ++lcore) {
        if (rte_service_map_lcore_get(id_, lcore) == 1) {
            rte_service_map_lcore_set(id_, lcore, 0);
        }
    }
    rte_service_component_unregister(id_);
}

bool Service::try_take_token() noexcept
{
    return !token_taken_.load(std::memory_order_relaxed) &&
           !token_taken_.exchange(true, std::memory_order_acquire);
}

void Service::return_token() noexcept
{
    token_taken_.store(false, std::memory_order_release);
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

int32_t Service::callback(void *self) noexcept
{
    auto &service = *static_cast<Service *>(self);
    bool busy = false;
    if (service.try_take_token()) {
        service.run_command();
        busy = service.step_();
        service.return_token();
    }
    return busy ? 0 : -EAGAIN;
}

void Service::run(const std::function<void()> &action)
{
    Command command{action, nullptr};
    command_.store(&command, std::memory_order_release);
    while (command_.load(std::memory_order_acquire) != nullptr) {
        if (try_take_token()) {
            run_command();
            return_token();
        } else {
            std::this_thread::yield();
        }
    }
    if (command.failure) {
        std::rethrow_exception(command.failure);
    }
}

} // namespace rdmadev::soft
