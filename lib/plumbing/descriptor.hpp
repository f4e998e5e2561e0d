// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <unistd.h>

#include <utility>

namespace rdmadev::plumbing {

/// Owns a file descriptor, or none.
class Descriptor {
public:
    Descriptor() = default;
    /// It is none if @p opened is negative.
    explicit Descriptor(int opened) noexcept : value_(opened) {}
    Descriptor(Descriptor &&other) noexcept : value_(std::exchange(other.value_, -1)) {}
    Descriptor &operator=(Descriptor other) noexcept
    {
        std::swap(value_, other.value_);
        return *this;
    }
    ~Descriptor()
    {
        if (value_ >= 0) {
            close(value_);
        }
    }

    explicit operator bool() const noexcept { return value_ >= 0; }
    [[nodiscard]] int get() const noexcept { return value_; }

private:
    int value_ = -1;
};

} // namespace rdmadev::plumbing
