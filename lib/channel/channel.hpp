// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "lines.hpp"
#include "receiver.hpp"
#include "sender.hpp"

struct rdmadev_channel {};

namespace rdmadev::channel {

class Hub;

/// A channel's life. To close, each end sends kEnd after its data and answers the other's with
/// kSawEnd. One that has heard both knows that everything has arrived, whatever happens next.
class Channel final : public rdmadev_channel {
public:
    Channel(Hub &hub, const rdmadev_address &peer);
    ~Channel();

    // For the application.

    uint16_t tx_burst(std::span<rte_mbuf *> mbufs) noexcept;
    uint16_t rx_burst(std::span<rte_mbuf *> mbufs) noexcept;
    void close() noexcept;
    [[nodiscard]] rdmadev_channel_state state() const noexcept;
    [[nodiscard]] rdmadev_channel_info info() const noexcept;
    void set_context(void *context) noexcept { context_ = context; }
    [[nodiscard]] Hub &hub() const noexcept { return hub_; }

    // For its hub.

    void connect(const rdmadev_cm_param &param);
    void accept(rdmadev_request *request, const rdmadev_cm_param &param, const Greeting &greeting);
    /// From now on it has news.
    void hand_over() noexcept;
    /// Whether it has ended before the application could hear of it.
    [[nodiscard]] bool is_stillborn() const noexcept;

    void on_completion(const rdmadev_wc &wc) noexcept;
    void on_cm_event(const rdmadev_cm_event &event) noexcept;
    /// Joins those that the hub is to advance.
    void fall_due() noexcept;
    /// Does whatever has become possible. It may destroy the QP, and may be due again at once.
    void advance() noexcept;
    [[nodiscard]] uint64_t probe_time() const noexcept { return probe_time_; }
    void probe() noexcept;
    rdmadev_channel_event take_news() noexcept { return {this, context_, std::exchange(news_, 0)}; }

private:
    enum class Stage : uint8_t { connecting, connected, draining, over };

    void open(const rdmadev_cm_event &event) noexcept;
    void on_frame(uint32_t size) noexcept;
    void on_failed_completion(const rdmadev_wc &wc) noexcept;
    void send_what_is_owed() noexcept;
    [[nodiscard]] bool has_heard_all() const noexcept
    {
        return heard_ == (Trailer::kEnd | Trailer::kSawEnd);
    }
    void drain() noexcept;
    void finish() noexcept;
    void tell_if_ended() noexcept;
    void watch() noexcept;
    void arrive() noexcept;
    void raise(uint32_t news) noexcept;
    [[nodiscard]] std::string peer_text() const;

    Hub &hub_;
    Link link_;
    Sender sender_{link_};
    Receiver receiver_{link_};
    Stage stage_ = Stage::connecting;
    bool closing_ = false;
    bool wants_room_ = true;
    bool handed_over_ = false;
    bool send_has_failed_ = false;
    bool cannot_drain_ = false;
    uint16_t said_ = 0;  ///< Of the closing flags.
    uint16_t heard_ = 0; ///< Likewise.
    uint32_t news_ = 0;
    uint64_t probe_time_ = 0; ///< In cycles.
    void *context_ = nullptr;
    uint64_t id_;
    rdmadev_address peer_;
    plumbing::ListHook<Channel> due_{this};
    plumbing::ListHook<Channel> watched_{this}; ///< In that line, or in that of the draining.
    plumbing::ListHook<Channel> with_news_{this};
    plumbing::ListHook<Channel> arrived_{this};
};

} // namespace rdmadev::channel
