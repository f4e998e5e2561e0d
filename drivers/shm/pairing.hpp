// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "inlet.hpp"
#include "outlet.hpp"

#include <functional>

namespace rdmadev::shm {

/// A peer QP's lane.
struct Offer {
    note::Offer note{};
    core::Mapped<const Lane> lane;
    std::shared_ptr<Inlet> inlet;

    [[nodiscard]] bool is_closed() const noexcept
    {
        return lane->status.closed.load(std::memory_order_acquire) != 0;
    }
};

/// A QP's own lane and its peer's. Each end offers its lane as it enters RTR, and takes the other's
/// whenever that comes, so neither has to wait for the other to be polled.
class Pairing {
public:
    /// Makes the own lane, with @p prepare, and offers it. There must be an outlet.
    void offer(note::Offer note, const std::function<void(Lane::Status &)> &prepare);
    /// Keeps a peer's offer, which may come long before this QP knows its peer.
    void keep(Offer offer);
    /// Pairs with the latest offer of that QP, in place of any earlier one, if @p suits it.
    bool take(const rdmadev_gid &address, uint32_t qp_num,
              const std::function<bool(const note::Offer &)> &suits) noexcept;
    /// Tells the peer that the own lane is about its lane, once it has been made so.
    void announce() const noexcept;
    [[nodiscard]] bool has_open_offer(uint32_t qp_num) const noexcept;
    /// Tells the peer that nothing more will come.
    void close() noexcept;
    /// Lets go of both lanes. With @p peer_is_fresh the peer's counts as an offer again.
    void reset(bool peer_is_fresh) noexcept;

    [[nodiscard]] bool has_offered() const noexcept { return static_cast<bool>(own_); }
    [[nodiscard]] bool is_paired() const noexcept { return static_cast<bool>(peer_.lane); }
    /// Whether it is paired, and the peer takes requests.
    [[nodiscard]] bool is_open() const noexcept { return is_paired() && !peer_.is_closed(); }

    [[nodiscard]] Lane &own() const noexcept { return *own_; }
    [[nodiscard]] uint64_t salt() const noexcept { return salt_; }
    [[nodiscard]] const Offer &peer() const noexcept { return peer_; }
    /// Whether the peer's progress and refusal are about the own lane.
    [[nodiscard]] bool is_mutual() const noexcept
    {
        return peer_.lane->status.partner.load(std::memory_order_acquire) == salt_;
    }

    /// Call after publishing anything, once paired.
    void notify() const noexcept
    {
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (peer_.lane->status.watching.load(std::memory_order_relaxed) == 0) [[unlikely]] {
            outlet->ring(peer_.note.token);
        }
    }

    /// Null if no worker had the peer's number.
    std::shared_ptr<Outlet> outlet;

private:
    core::Mapped<Lane> own_;
    uint64_t salt_ = 0;
    Offer peer_;
    std::vector<Offer> kept_;
};

} // namespace rdmadev::shm
