// SPDX-License-Identifier: BSD-3-Clause
#include "stock.hpp"

#include <rte_errno.h>

#include <array>
#include <tuple>
#include <utility>

namespace rdmadev::test {

Stock::Stock(Host &host, rte_mempool *pool, Dice &dice)
    : dice_(dice), room_(dice.pick({64U, 1500U, 9000U})),
      attr_{.pd = host.pd, .max_wr = dice.pick({1U, 3U, 16U}), .max_sge = dice.between(1, 3)},
      arena_(host.pd, pool, dice), srq(host.worker, attr_)
{}

bool Stock::refill()
{
    const uint64_t first_new = next_id_;
    for (uint32_t count = dice_.between(1, 4); count > 0; --count) {
        if (!next_) {
            next_ = dice_.chance(0.3) ? arena_.chain(room_, attr_.max_sge)
                                      : arena_.list(room_, attr_.max_sge);
            unposted_mbuf_.reset(next_->local.mbuf);
        }
        if (srq.post(std::array{next_->local.recv_wr(next_id_)}) == 0) {
            require(rte_errno == ENOSPC, rdmadev_last_error());
            break;
        }
        std::ignore = unposted_mbuf_.release();
        waiting_.emplace(next_id_++, *std::exchange(next_, {}));
    }
    return next_id_ != first_new;
}

Parcel Stock::take(uint64_t wr_id)
{
    const auto entry = waiting_.extract(wr_id);
    require(!entry.empty(), "no such receive is waiting in the SRQ");
    return entry.mapped();
}

void Stock::audit()
{
    while (refill()) {
    }
    require(waiting_.size() >= attr_.max_wr, "the SRQ has lost a slot");
    require(waiting_.size() == attr_.max_wr || may_lose_, "a receive of the SRQ never came back");
    // QPs take the oldest, so those are the ones that went with them.
    for (; waiting_.size() > attr_.max_wr; waiting_.erase(waiting_.begin())) {
        waiting_.begin()->second.forget(room_);
    }
    arena_.require_clean();
}

} // namespace rdmadev::test
