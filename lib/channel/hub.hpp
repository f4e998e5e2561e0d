// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "channel.hpp"

#include <unordered_map>

struct rdmadev_hub {};

namespace rdmadev::channel {

class Hub final : public rdmadev_hub {
public:
    Hub(rdmadev_worker *worker, const rdmadev_hub_attr &attr);

    uint16_t listen(uint16_t port);
    Channel &connect(const char *address);
    Channel *accept() noexcept;
    void destroy(const Channel &channel) noexcept;
    uint32_t poll(std::span<rdmadev_channel_event> events) noexcept;
    int wait(int timeout_ms) noexcept;
    /// How many the application holds.
    [[nodiscard]] size_t channels_in_use() const noexcept { return in_use_; }

    // For its channels.

    Commons &commons() noexcept { return commons_; }
    Lines &lines() noexcept { return lines_; }
    /// In cycles.
    [[nodiscard]] uint64_t probe_interval() const noexcept { return probe_interval_; }

private:
    /// Keeps a second hub off the worker, where the two would take each other's events.
    class Claim {
    public:
        explicit Claim(const rdmadev_worker *worker);
        Claim(const Claim &) = delete;
        Claim &operator=(const Claim &) = delete;
        ~Claim();

    private:
        const rdmadev_worker *worker_;
    };

    /// Keeps a new channel unless @p start throws.
    template <class Start> Channel &add(const rdmadev_address &peer, Start start);
    [[nodiscard]] rdmadev_cm_param cm_param() const noexcept;
    void advance_due() noexcept;
    void take_completions() noexcept;
    void on_cm_event(const rdmadev_cm_event &event) noexcept;
    [[nodiscard]] Greeting::Refusal admit(const rdmadev_cm_event &request) noexcept;

    rdmadev_hub_attr attr_;
    Claim claim_;
    Commons commons_;
    Lines lines_;
    Greeting greeting_;
    rdmadev_conn_param conn_;
    uint64_t probe_interval_;
    uint64_t quiet_until_ = 0; ///< In cycles: any host can have itself refused.
    size_t in_use_ = 0;
    bool cm_events_left_ = false;
    std::unordered_map<const void *, std::unique_ptr<Channel>> channels_; ///< By their addresses.
    Listener listener_;
};

} // namespace rdmadev::channel
