// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace rdmadev::roce {

template <class T> class Stock;

template <class T> struct Return {
    void operator()(T *object) const noexcept { Stock<T>::take_back(object); }
};
/// It must end on the engine's side, and before its stock.
template <class T> using Loan = std::unique_ptr<T, Return<T>>;

/// Room for up to a number of T, which an engine lends to its QPs. It allocates only when more are
/// out than ever before, and lends first the room that came back last.
template <class T> class Stock {
public:
    explicit Stock(uint32_t limit) noexcept : left_(limit) {}
    Stock(const Stock &) = delete;
    Stock &operator=(const Stock &) = delete;
    ~Stock()
    {
        while (free_ != nullptr) {
            delete std::exchange(free_, free_->next);
        }
    }

    [[nodiscard]] uint32_t left() const noexcept { return left_; }

    /// Null if all are out, or there is no memory.
    template <class... Args> Loan<T> lend(Args &&...args) noexcept
    {
        if (left_ == 0) {
            return nullptr;
        }
        Cell *const cell =
            free_ != nullptr ? std::exchange(free_, free_->next) : new (std::nothrow) Cell;
        if (cell == nullptr) {
            return nullptr;
        }
        --left_;
        cell->home = this;
        return Loan<T>{::new (cell->room.data()) T(std::forward<Args>(args)...)};
    }

private:
    friend Return<T>;

    struct Cell {
        alignas(T) std::array<std::byte, sizeof(T)> room;
        Stock *home;
        Cell *next;
    };

    static void take_back(T *object) noexcept
    {
        std::destroy_at(object);
        Cell *const cell = reinterpret_cast<Cell *>(object);
        cell->next = std::exchange(cell->home->free_, cell);
        ++cell->home->left_;
    }

    Cell *free_ = nullptr;
    uint32_t left_;
};

} // namespace rdmadev::roce
