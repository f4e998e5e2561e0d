// SPDX-License-Identifier: BSD-3-Clause
#include "connected_qp.hpp"

#include "shm_worker.hpp"

namespace rdmadev::shm {

ConnectedQp::ConnectedQp(Worker &worker, const rdmadev_qp_init_attr &attr, soft::Arena arena)
    : QueuePair(worker, attr, arena), Watched(worker.lookout()), worker_(worker),
      responder_(worker, *this, pairing_), requester_(worker, *this, pairing_)
{
    worker.on_engine([this] { set_num(worker_.add_qp(*this)); });
}

ConnectedQp::~ConnectedQp()
{
    shut_down([this] {
        worker_.remove_qp(num());
        pairing_ = {}; // The offers that it keeps may be the last to hold their inlet.
    });
}

void ConnectedQp::configure(const rdmadev_qp_attr &attr, uint32_t mask)
{
    if ((mask & RDMADEV_QP_PATH) != 0) {
        core::IpAddress{attr.path.gid}.require_unicast();
    }
    if (attr.state == RDMADEV_QPS_RTR) {
        aim(attr);
    }
    terms_ = attr;
    requester_.configure(attr, mask);
    responder_.configure(attr);
    if (pairing_.has_offered()) {
        publish_terms(pairing_.own().status);
        try_to_pair();
    }
}

void ConnectedQp::aim(const rdmadev_qp_attr &attr)
{
    terms_ = attr;
    try {
        pairing_.outlet = worker_.rendezvous().outlet_to(block_of(attr.dest_qp_num));
        if (!pairing_.outlet) {
            worker_.expect_orphans();
        } else {
            if (type() == RDMADEV_QPT_RC) {
                subscription_.emplace(worker_.exports(), static_cast<soft::Domain &>(pd()).id(),
                                      pairing_.outlet);
            }
            offer();
        }
    } catch (...) {
        forget_peer();
        throw;
    }
    connected_ = true;
    has_mourned_ = false;
}

void ConnectedQp::offer()
{
    if (!pairing_.outlet->is_clear()) {
        worker_.offer_later(unoffered_hook_);
        return;
    }
    pairing_.offer({.to = terms_.path.gid,
                    .qp_num = num(),
                    .dest_qp_num = terms_.dest_qp_num,
                    .type = type(),
                    .expected_psn = terms_.rq_psn,
                    .domain = static_cast<uint32_t>(static_cast<soft::Domain &>(pd()).id()),
                    .token = enrol()},
                   [this](Lane::Status &status) { publish_terms(status); });
    requester_.on_offered();
}

void ConnectedQp::offer_or_wait() noexcept
try {
    if (!pairing_.outlet->is_gone()) {
        offer();
        try_to_pair();
    }
} catch (const std::exception &error) {
    worker_.device().log().write(core::LogLevel::warning, "shm: QP {:#x} cannot connect: {}", num(),
                                 error.what());
    worker_.offer_later(unoffered_hook_);
}

void ConnectedQp::publish_terms(Lane::Status &status) const noexcept
{
    status.access.store(terms_.access, std::memory_order_relaxed);
    status.takes_fetches.store(terms_.max_dest_rd_atomic != 0 ? 1 : 0, std::memory_order_relaxed);
    status.rnr_retry.store(terms_.rnr_retry, std::memory_order_relaxed);
    status.first_psn.store(terms_.sq_psn, std::memory_order_relaxed);
}

void ConnectedQp::on_offer(Offer offer)
{
    pairing_.keep(std::move(offer));
    try_to_pair();
}

bool ConnectedQp::is_fresh() const noexcept
{
    return requester_.is_fresh() && responder_.is_fresh();
}

void ConnectedQp::try_to_pair() noexcept
{
    if (!connected_ || !pairing_.has_offered() || pairing_.is_open()) {
        return;
    }
    // A peer that is reset and comes back is like one that comes late, if nothing has happened.
    // Otherwise UC starts afresh, and on RC the PSNs would not agree.
    const bool again = pairing_.is_paired();
    if (again && !is_fresh()) {
        if (type() == RDMADEV_QPT_UC && pairing_.has_open_offer(terms_.dest_qp_num)) {
            pairing_.close();
            pairing_.reset(false);
            worker_.offer_later(unoffered_hook_);
            worker_.expect_notes();
        }
        return;
    }
    if (pairing_.take(terms_.path.gid, terms_.dest_qp_num, [&](const note::Offer &offer) {
            return !again || terms_.state < RDMADEV_QPS_RTS || type() == RDMADEV_QPT_UC ||
                   offer.expected_psn == terms_.sq_psn;
        })) {
        responder_.on_paired();
        requester_.on_paired();
        watch();
        pairing_.announce();
    }
}

Watched::Sight ConnectedQp::look(bool thorough) noexcept
{
    if (!connected_ || !pairing_.is_paired()) [[unlikely]] {
        return {};
    }
    // In this order, the completion of a send is never a step behind that of its reply.
    Sight sight;
    if (responder_.has_requests()) {
        requester_.expect_to_reply();
        sight = responder_.serve();
    }
    if (requester_.wants_look(thorough)) {
        sight.work += requester_.take_answers();
    }
    return sight;
}

void ConnectedQp::tell_watching(bool watching) noexcept
{
    if (pairing_.has_offered()) {
        pairing_.own().status.watching.store(watching ? 1 : 0, std::memory_order_relaxed);
    }
}

void ConnectedQp::check_peer() noexcept
{
    if (state() < RDMADEV_QPS_RTR || has_mourned_ ||
        (pairing_.outlet ? !pairing_.outlet->is_gone() : !connected_)) {
        return;
    }
    has_mourned_ = true;
    for (uint32_t round = 0; round < kLooksToEmpty && look(true).work != 0; ++round) {
    }
    // A peer that closed its lane left in good order, and on its own that fails nothing. Nor does a
    // number that was nobody's.
    if (connected_ && !worker_.has_remote_peers() &&
        (pairing_.is_paired() ? pairing_.is_open() || requester_.awaits_peer()
                              : pairing_.has_open_offer(terms_.dest_qp_num) ||
                                    (pairing_.outlet && requester_.awaits_peer()))) {
        requester_.mourn();
    }
    if (connection() != 0) {
        worker_.connection_manager().on_peer_gone(connection());
    }
}

void ConnectedQp::disconnect() noexcept
{
    const bool resets = state() == RDMADEV_QPS_RESET;
    const bool fresh = resets && pairing_.is_paired() && is_fresh();
    requester_.disconnect(!resets);
    responder_.disconnect();
    pairing_.close();
    if (worker_.in_command() && pairing_.has_offered()) {
        outwait_copies([this] { return !pairing_.outlet->copies_for(pairing_.salt()); });
    }
    connected_ = false;
    unoffered_hook_.unlink();
    // In ERR the lanes stay, since this may be in the middle of reading one.
    if (resets) {
        pairing_.reset(fresh);
        forget_peer();
    }
}

void ConnectedQp::forget_peer() noexcept
{
    unoffered_hook_.unlink();
    leave();
    subscription_.reset();
    pairing_.outlet.reset();
}

} // namespace rdmadev::shm
