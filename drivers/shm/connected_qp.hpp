// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "exports.hpp"
#include "requester.hpp"
#include "responder.hpp"

namespace rdmadev::shm {

/// An RC or UC QP: a requester and a responder on one pair of lanes.
class ConnectedQp final : public soft::QueuePair, Watched {
public:
    ConnectedQp(Worker &worker, const rdmadev_qp_init_attr &attr)
        : ConnectedQp(worker, attr, soft::Arena::behind(this))
    {}
    ~ConnectedQp() override;

    void on_offer(Offer offer);
    /// Its lane is made only when the socket has room, since until then it would take a descriptor.
    void offer_or_wait() noexcept;
    /// Ends the connection if the peer's worker is no more.
    void check_peer() noexcept;

private:
    ConnectedQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena);

    soft::Turn take_turn() noexcept override { return requester_.transmit(); }
    Sight look(bool thorough) noexcept override;
    void tell_watching(bool watching) noexcept override;
    void configure(const rdmadev_qp_attr &attr, uint32_t mask) override;
    void disconnect() noexcept override;
    void examine_transport(core::Diagnosis &diagnosis) override;

    void aim(const rdmadev_qp_attr &attr);
    void offer();
    void publish_terms(Lane::Status &status) const noexcept;
    void try_to_pair() noexcept;
    /// Whether neither end has read anything of the other's.
    [[nodiscard]] bool is_fresh() const noexcept;
    void forget_peer() noexcept;

    Worker &worker_;
    Pairing pairing_;
    Responder responder_;
    Requester requester_;
    /// From RTR until ERR or RESET.
    bool connected_ = false;

    /// As the engine knows them.
    rdmadev_qp_attr terms_{};
    bool has_mourned_ = false;
    plumbing::ListHook<ConnectedQp> unoffered_hook_{this};
    std::optional<Exports::Subscription> subscription_;
};

} // namespace rdmadev::shm
