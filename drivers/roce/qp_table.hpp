// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "rc_qp.hpp"

#include <vector>

namespace rdmadev::roce {

/// A worker's QPs by number. The low bits of a number are its slot, so finding one is a single
/// look. Numbers count upwards, so that late packets for a QP that is gone find no new one.
class QpTable {
public:
    static constexpr uint32_t kMaxQps = 1U << 20U;

    [[nodiscard]] RcQp *find(uint32_t num) const noexcept
    {
        RcQp *qp = slots_[num & (slots_.size() - 1)];
        return qp != nullptr && qp->num() == num ? qp : nullptr;
    }

    /// Returns the QP's number.
    uint32_t insert(RcQp &qp)
    {
        if (count_ == kMaxQps) {
            core::fail(ENOSPC, "the worker has its limit of {} QPs", kMaxQps);
        }
        if (count_ * size_t{2} >= slots_.size()) {
            grow();
        }
        do {
            last_ = last_ == kLast ? kFirst : last_ + 1;
        } while (slot(last_) != nullptr);
        slot(last_) = &qp;
        ++count_;
        return last_;
    }

    void erase(uint32_t num) noexcept
    {
        slot(num) = nullptr;
        --count_;
    }

private:
    /// 0 and 1 are for management, and 0xffffff is for multicast.
    static constexpr uint32_t kFirst = 0x10;
    static constexpr uint32_t kLast = 0xfffffe;

    RcQp *&slot(uint32_t num) noexcept { return slots_[num & (slots_.size() - 1)]; }

    /// Numbers that differ in their low bits still do with one bit more.
    void grow()
    {
        const std::vector<RcQp *> old =
            std::exchange(slots_, std::vector<RcQp *>(slots_.size() * 2));
        for (RcQp *qp : old) {
            if (qp != nullptr) {
                slot(qp->num()) = qp;
            }
        }
    }

    std::vector<RcQp *> slots_ = std::vector<RcQp *>(16);
    uint32_t count_ = 0;
    uint32_t last_ = kLast;
};

} // namespace rdmadev::roce
