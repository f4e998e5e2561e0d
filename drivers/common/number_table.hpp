// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "error.hpp"

#include <utility>
#include <vector>

namespace rdmadev::soft {

/// Gives objects numbers from a range. The low bits of a number are its slot, so finding one is a
/// single look. Numbers count upwards, so that a late use of an old one finds nothing.
template <class T> class NumberTable {
public:
    /// At most @p limit of the @p count numbers from @p first, which is a half or less, are in use
    /// at once. @p what names the objects.
    NumberTable(uint32_t first, uint32_t count, uint32_t limit, const char *what)
        : first_(first), range_(count), limit_(limit), what_(what)
    {}

    [[nodiscard]] bool covers(uint32_t num) const noexcept { return num - first_ < range_; }

    [[nodiscard]] T *find(uint32_t num) const noexcept
    {
        T *object = guess(num);
        return object != nullptr && object->num() == num ? object : nullptr;
    }

    /// What find() would check, which costs no look at the object.
    [[nodiscard]] T *guess(uint32_t num) const noexcept { return slots_[num & mask_]; }
    [[nodiscard]] uint32_t size() const noexcept { return count_; }

    /// Returns the number that the object's num() must give from now on.
    uint32_t insert(T &object)
    {
        if (count_ == limit_) {
            core::fail(ENOSPC, "the worker has its limit of {} {}", limit_, what_);
        }
        if (count_ * size_t{2} >= slots_.size()) {
            grow();
        }
        uint32_t num = 0;
        do {
            num = first_ + std::exchange(next_, (next_ + 1) % range_);
        } while (slot(num) != nullptr);
        slot(num) = &object;
        ++count_;
        return num;
    }

    void erase(uint32_t num) noexcept
    {
        slot(num) = nullptr;
        --count_;
    }

    /// @p visit may erase the object that it is given.
    template <class Visit> void for_each(Visit visit) const
    {
        for (T *object : slots_) {
            if (object != nullptr) {
                visit(*object);
            }
        }
    }

private:
    T *&slot(uint32_t num) noexcept { return slots_[num & mask_]; }

    /// Numbers that differ in their low bits still do with one bit more.
    void grow()
    {
        const std::vector<T *> old = std::exchange(slots_, std::vector<T *>(slots_.size() * 2));
        mask_ = mask_ * 2 + 1;
        for (T *object : old) {
            if (object != nullptr) {
                slot(object->num()) = object;
            }
        }
    }

    uint32_t mask_ = 15;
    std::vector<T *> slots_ = std::vector<T *>(mask_ + 1);
    uint32_t first_;
    uint32_t range_;
    uint32_t limit_;
    uint32_t count_ = 0;
    uint32_t next_ = 0;
    const char *what_;
};

} // namespace rdmadev::soft
