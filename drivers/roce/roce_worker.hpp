// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "config.hpp"
#include "qp_table.hpp"

#include <random>

namespace rdmadev::roce {

/// The roce engine: one step reads a burst, runs the timers, gives QPs their turns and transmits.
class Worker final : public soft::Worker {
public:
    Worker(core::Device &device, soft::KeyTable &keys, const Config &config, Port &port,
           const rdmadev_worker_attr &attr);
    ~Worker() override;

    uint32_t poll() noexcept override;
    std::unique_ptr<core::Qp> create_qp(const rdmadev_qp_init_attr &attr) override;
    void inject_loss(const rdmadev_loss &loss) override;

    /// As of an inline engine's last step.
    [[nodiscard]] soft::Time deadline() const noexcept { return deadline_; }

    [[nodiscard]] const Config &config() const noexcept { return config_; }
    Environment &environment() noexcept { return environment_; }
    Neighbours &neighbours() noexcept { return neighbours_; }
    QpTable &qps() noexcept { return qps_; }

private:
    /// Under a backlog, two turns share the fixed costs of a step: the clock, the port and an ACK.
    static constexpr uint32_t kTransmitBudget = 2 * kQuantum;
    /// More than a peer sends in one step, so that no backlog builds between equals.
    static constexpr uint32_t kReceiveBurst = 2 * kTransmitBudget;

    soft::Step step() noexcept override;

    std::span<rte_mbuf *> receive() noexcept;
    void read_burst(std::span<rte_mbuf *> frames) noexcept;
    /// The result lasts until the next call.
    [[gnu::cold]] std::span<const std::byte> flatten(const rte_mbuf &chain) noexcept;
    void take_other(FrameFilter::Verdict verdict, std::span<const std::byte> frame) noexcept;
    /// Checks ICRCs and hands packets to their QPs. Those that then owe an answer join @p owing.
    void dispatch(std::span<rdmadev_roce_packet> packets, soft::List<RcQp> &owing) noexcept;
    /// The QP that a packet is for. Null, with the reason counted, if it must be dropped.
    RcQp *admit(const rdmadev_roce_packet &raw, OpcodeInfo info) noexcept;

    uint32_t seal(Outbox &outbox) noexcept;
    uint32_t transmit() noexcept;
    /// Frees a random @p fraction of the frames, and returns the rest, in order.
    std::span<rte_mbuf *> lose(std::span<rte_mbuf *> frames, double fraction) noexcept;

    const Config &config_;

    std::unique_ptr<Link> link_;
    FrameFilter filter_;
    QpTable qps_;
    Environment environment_;
    Neighbours neighbours_;
    soft::Time deadline_{};
    soft::Time refusing_since_ = soft::kNever; ///< The port has taken nothing since then.
    rdmadev_loss loss_{};
    std::minstd_rand loss_random_; // NOLINT(cert-msc*): seeded with the loss
    std::array<rte_mbuf *, kReceiveBurst> received_{};
    std::array<rdmadev_roce_packet, kReceiveBurst> packets_{};
    std::array<std::byte, core::kLargestMtu + RDMADEV_FRAME_OVERHEAD> flat_frame_{};
};

} // namespace rdmadev::roce
