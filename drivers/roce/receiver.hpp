// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "connected_qp.hpp"
#include "switchboard.hpp"

namespace rdmadev::roce {

/// Takes each frame of a burst to where it belongs: a QP, the connection manager, the IP host,
/// another worker, or back to the application that fed it.
class Receiver {
public:
    static constexpr uint32_t kMaxBurst = 256;

    Receiver(Worker &worker, Environment &environment, const QpTable &qps) noexcept
        : filter_(environment.config.self), qps_(qps), counters_(environment.counters),
          config_(environment.config), outbox_(environment.to_port), worker_(worker),
          is_ipv6_(!config_.self.ip.is_ipv4())
    {}

    /// Inside a step. Frames that are not the device's are put at @p others, which moves on, or are
    /// freed if that is null.
    void read(std::span<rte_mbuf *> frames, rte_mbuf **&others) noexcept;

    [[nodiscard]] bool holds_acks() const noexcept { return !holding_.empty(); }
    /// Sends the lazy ACKs.
    void release_acks() noexcept
    {
        while (holds_acks()) {
            holding_.pop_front()->answer();
        }
    }

    /// Whether it is RoCE for this device.
    [[nodiscard]] bool is_roce(const rte_mbuf &mbuf) noexcept;

    enum class Kind : uint8_t {
        roce,
        own_roce, ///< The device sent it, and the port has brought it back.
        control,  ///< ARP or ICMP, for any host.
        other
    };
    [[nodiscard]] Kind kind_of(const rte_mbuf &mbuf) noexcept;

private:
    struct Misplaced {
        rte_mbuf *mbuf;
        Extension *owner;
    };

    /// Whether its QP number is one of this worker's.
    [[gnu::always_inline]] bool is_own(Packet packet) noexcept
    {
        return likely(packet.raw_dest_qp() == last_own_) || turn_to(packet);
    }
    /// The same, for another number than the last.
    [[gnu::noinline]] bool turn_to(Packet packet) noexcept;
    template <bool kIpv6> void read_as(std::span<rte_mbuf *> frames) noexcept;
    /// For a frame that is not simply a packet for one of this worker's QPs. @p next is the place
    /// for the next such packet, as is the result. It clears @p mbuf if that is not to be freed.
    [[gnu::noinline]] rdmadev_roce_packet *take_unusual(rte_mbuf *&mbuf,
                                                        rdmadev_roce_packet *next) noexcept;
    /// It lasts until the next call.
    std::optional<Frame> open_frame(const rte_mbuf &mbuf) noexcept;
    void take_other(rte_mbuf *&mbuf, const std::optional<Frame> &frame) noexcept;
    /// Null if the connection manager can route it for itself.
    [[nodiscard]] Extension *owner_of_message(const Packet &packet) const noexcept;
    void take_management(const Frame &frame, rdmadev_roce_packet raw) noexcept;
    [[gnu::cold]] std::span<rte_mbuf *> hand_off(std::span<rte_mbuf *> frames) noexcept;

    /// Counts them, and computes their ICRCs.
    void check_in(std::span<rdmadev_roce_packet> packets) noexcept;
    /// Checks the ICRCs of the packets before @p end and takes them to their QPs. Returns where the
    /// next ones go.
    rdmadev_roce_packet *dispatch(rdmadev_roce_packet *end) noexcept;
    /// For IPv6, whose senders a run does not compare.
    [[gnu::noinline]] void dispatch_by_sender(std::span<rdmadev_roce_packet> packets) noexcept;
    void dispatch_runs(Packets packets) noexcept;
    /// The QP that a packet is for. Null if it has been dealt with, or dropped and counted.
    Qp *admit(const rdmadev_roce_packet &raw) noexcept;
    [[gnu::noinline]] void take_signal(Qp *qp, const Packet &packet) noexcept;

    FrameFilter filter_;
    const QpTable &qps_;
    core::WorkerCounters &counters_;
    const Config &config_;
    Outbox &outbox_;
    Worker &worker_;
    const bool is_ipv6_;
    uint64_t last_own_ = UINT64_MAX; ///< A raw_dest_qp().

    plumbing::List<ConnectedQp> holding_; ///< Those with lazy ACKs.

    // For the burst that is being read.
    bool has_gaps_ = false;
    bool marked_ = false; ///< The one packet that is being dispatched has met congestion.
    uint32_t misplaced_count_ = 0;
    rte_mbuf ***others_ = nullptr;
    plumbing::List<ConnectedQp> owing_;
    std::array<rdmadev_roce_packet, kMaxBurst> packets_{};
    std::array<Misplaced, kMaxBurst> misplaced_{};
    std::array<std::byte, core::kLargestMtu + RDMADEV_FRAME_OVERHEAD> flat_frame_{};
};

} // namespace rdmadev::roce
