// SPDX-License-Identifier: BSD-3-Clause
#include "pairing.hpp"

namespace rdmadev::shm {

void Pairing::offer(note::Offer note, const std::function<void(Lane::Status &)> &prepare)
{
    core::SharedFile file = core::create_shared_file("rdmadev-lane", sizeof(Lane));
    core::Mapped<Lane> lane{*file};
    note.salt = new_salt();
    prepare(lane->status);
    outlet->send(note, std::move(file));
    own_ = std::move(lane);
    salt_ = note.salt;
}

void Pairing::keep(Offer offer)
{
    // All but one are from QPs that have been given a wrong number, or an old one.
    constexpr size_t kMostKept = 4;
    std::erase_if(kept_, [&](const Offer &old) {
        return old.note.qp_num == offer.note.qp_num || old.is_closed();
    });
    kept_.reserve(kMostKept + 1);
    while (kept_.size() >= kMostKept) {
        kept_.erase(kept_.begin());
    }
    kept_.push_back(std::move(offer));
}

bool Pairing::take(const rdmadev_gid &address, uint32_t qp_num,
                   const std::function<bool(const note::Offer &)> &suits) noexcept
{
    const auto found = std::ranges::find_if(kept_, [&](const Offer &offer) {
        // A peer that has come and gone may have left messages.
        return offer.note.qp_num == qp_num &&
               core::IpAddress{offer.inlet->address()} == core::IpAddress{address} &&
               (!offer.is_closed() ||
                offer.lane->status.partner.load(std::memory_order_relaxed) == salt_) &&
               suits(offer.note);
    });
    if (found == kept_.end()) {
        return false;
    }
    peer_ = std::move(*found);
    kept_.erase(found);
    return true;
}

void Pairing::announce() const noexcept
{
    own_->status.partner.store(peer_.note.salt, std::memory_order_release);
    notify();
}

bool Pairing::has_open_offer(uint32_t qp_num) const noexcept
{
    return std::ranges::any_of(kept_, [&](const Offer &offer) {
        return offer.note.qp_num == qp_num && !offer.is_closed();
    });
}

void Pairing::close() noexcept
{
    if (has_offered() && own_->status.closed.exchange(1, std::memory_order_seq_cst) == 0 &&
        is_paired()) {
        notify();
    }
}

void Pairing::reset(bool peer_is_fresh) noexcept
{
    Offer old = std::exchange(peer_, {});
    // Its place there has been kept.
    if (peer_is_fresh && old.lane && !old.is_closed()) {
        kept_.push_back(std::move(old));
    }
    own_ = {};
}

} // namespace rdmadev::shm
