// SPDX-License-Identifier: BSD-3-Clause
#include "early_packets.hpp"

namespace rdmadev::roce {

// NOLINTNEXTLINE(*-member-init)
EarlyPackets::Copy::Copy(const Packet &packet) noexcept
    : packet_{.ip = &bytes_, .length = static_cast<uint32_t>(packet.bytes().size())}
{
    soft::copy_bytes(bytes_.data(), packet.bytes().data(), packet.bytes().size());
}

// NOLINTNEXTLINE(*-member-init)
EarlyPackets::EarlyPackets(Store &store, soft::TimerQueue &timers, Loan<EarlyPackets> &self,
                           Psn expected, soft::Time now) noexcept
    : Timer(timers), store_(store), self_(self), expected_(expected), end_(expected)
{
    start(now + kPatience);
}

EarlyPackets::Outcome EarlyPackets::hold(const Packet &packet, uint32_t psns) noexcept
{
    const Psn psn = packet.psn();
    if (psn - expected_ + psns > PsnSet::kReach || packet.bytes().size() > Copy::kLongest) {
        return Outcome::dropped;
    }
    if (covered_.has(psn)) {
        return Outcome::duplicate;
    }
    const uint32_t left = store_.copies.left();
    const bool has_share = count_ < kFew || count_ + kReserve < left;
    Loan<Copy> copy = has_share ? store_.copies.lend(packet) : nullptr;
    if (!copy) {
        return Outcome::dropped;
    }
    copies_[PsnSet::index_of(psn)] = copy.release();
    held_.add(psn);
    covered_.add(psn, psn + psns);
    end_ = std::max(end_, psn + psns);
    ++count_;
    return Outcome::held;
}

Loan<EarlyPackets::Copy> EarlyPackets::take(Psn expected, soft::Time now) noexcept
{
    if (expected != expected_) {
        move_to(expected);
        start(now + kPatience);
    }
    return held_.has(expected) ? remove(expected) : nullptr;
}

void EarlyPackets::move_to(Psn expected) noexcept
{
    const Psn passed = expected - expected_ < end_ - expected_ ? expected : end_;
    for (Psn psn = held_.find(expected_, passed); psn != passed; psn = held_.find(psn, passed)) {
        remove(psn);
    }
    covered_.remove(expected_, passed);
    end_ = passed == end_ ? expected : end_;
    expected_ = expected;
}

Loan<EarlyPackets::Copy> EarlyPackets::remove(Psn psn) noexcept
{
    held_.remove(psn);
    --count_;
    return Loan<Copy>{copies_[PsnSet::index_of(psn)]};
}

} // namespace rdmadev::roce
