// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "capture.hpp"
#include "cm/manager.hpp"
#include "management.hpp"
#include "receiver.hpp"
#include "ud_qp.hpp"

#include <random>

namespace rdmadev::roce {

/// The roce engine: one step reads a burst, runs the timers, gives QPs their turns and transmits.
class Worker final : public soft::Worker, Express {
public:
    Worker(soft::Device &device, const Config &config, Port &port, Switchboard &switchboard,
           Capture &capture, const rdmadev_worker_attr &attr);
    ~Worker() override;

    uint32_t poll() noexcept override;
    size_t feed(std::span<rte_mbuf *> burst) noexcept override;
    uint32_t poll_cm(std::span<rdmadev_cm_event> events) noexcept override
    {
        return connections_.poll(events);
    }
    soft::cm::Manager &connection_manager() noexcept override { return connections_; }
    std::unique_ptr<core::Qp> create_qp(const rdmadev_qp_init_attr &attr) override;
    std::unique_ptr<core::Ah> create_ah(core::Pd &pd, const rdmadev_path &path) override;
    void inject_loss(const rdmadev_loss &loss) override;

    /// For a QP that has a packet to build in @p outbox: says what it needs for that.
    void examine_way_out(const Outbox &outbox, core::Diagnosis &diagnosis);
    /// For one whose packets are in @p outbox, or have been: says if they cannot leave.
    void examine_port(const Outbox *outbox, core::Diagnosis &diagnosis);

    /// When an inline engine must step again if nothing arrives: Time{} if at once, or kNever.
    [[nodiscard]] soft::Time deadline() const noexcept
    {
        return busy() || has_output() || receiver_.holds_acks() ? soft::Time{}
                                                                : environment_.timers.next();
    }

    Environment &environment() noexcept { return environment_; }
    IpHost &host() noexcept { return host_; }
    Neighbours &neighbours() noexcept { return neighbours_; }
    QpTable &qps() noexcept { return qps_; }
    HandleTable &handles() noexcept { return handles_; }
    [[nodiscard]] const Switchboard &switchboard() const noexcept { return switchboard_; }

    /// Tells whichever workers should know.
    void spread(const IpHost::Sighting &sighting) noexcept;

private:
    /// Under a backlog, two turns share the fixed costs of a step: the clock, the port and an ACK.
    static constexpr uint32_t kTransmitBudget = 2 * kQuantum;
    /// More than a peer sends in one step, so that no backlog builds between equals. As many again
    /// may come from other workers.
    static constexpr uint32_t kReceiveBurst = 2 * kTransmitBudget;
    static_assert(2 * kReceiveBurst <= Receiver::kMaxBurst);

    /// A burst of the application's, which shrinks as it is read.
    struct Fed {
        std::span<rte_mbuf *> unread;
        rte_mbuf **others; ///< Where the next frame goes that is not ours.
    };

    uint32_t step() noexcept override { return step(nullptr); }
    uint32_t step(Fed *fed) noexcept;
    soft::QueuePair *find_qp(uint32_t num) noexcept override { return qps_.find(num); }
    void start_command() noexcept override;
    /// With no unfinished frames in the outboxes.
    [[gnu::noinline]] void release_acks() noexcept;
    [[nodiscard]] int arrival_descriptor() const noexcept override { return link_->interrupt_fd(); }
    soft::Time prepare_to_sleep() noexcept override;
    [[gnu::cold]] void wake_up() noexcept;
    void on_link_up() noexcept override;

    [[nodiscard]] bool has_output() const noexcept
    {
        return !environment_.to_port.empty() || !environment_.to_self.empty() ||
               connections_.has_output() || !extension_.relay.empty();
    }

    std::span<rte_mbuf *> receive(Fed *fed) noexcept;
    /// Captures what has come from outside and, if it was @p fed, is not the pipeline's own.
    [[gnu::cold]] void capture_received(std::span<rte_mbuf *> frames, bool fed) noexcept;
    [[gnu::noinline]] uint32_t take_relayed() noexcept;
    uint32_t seal(Outbox &outbox) noexcept;
    uint32_t transmit() noexcept;
    uint32_t transmit_to_port() noexcept;
    void flush() noexcept override;
    /// Frees a random @p fraction of the frames, and returns the rest, in order.
    std::span<rte_mbuf *> lose(std::span<rte_mbuf *> frames, double fraction,
                               bool only_roce = false) noexcept;

    Switchboard &switchboard_;
    Capture &capture_;
    std::unique_ptr<Link> link_;
    Extension extension_;
    QpTable qps_;
    HandleTable handles_;

    soft::Time refusing_since_ = soft::kNever; ///< The port has taken nothing since then.
    uint32_t steps_holding_acks_ = 0;
    uint32_t flushed_ = 0; ///< The work of this step that has gone out early.
    bool asleep_ = false;
    bool relayed_first_ = false;
    /// Answers to what arrives are built before QPs get their turns. Where they crowd the QPs out
    /// of a slow port, as any host's flood could, the order is reversed in every other step.
    bool turns_first_ = false;
    rdmadev_loss loss_{};
    std::minstd_rand loss_random_; // NOLINT(cert-msc*): seeded with the loss
    Environment environment_;
    IpHost host_;
    Neighbours neighbours_;
    Management management_;
    soft::cm::Manager connections_;
    std::array<rte_mbuf *, Receiver::kMaxBurst> received_{};
    Receiver receiver_;
};

} // namespace rdmadev::roce
