// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rdmadev::soft {

/// What the last part of a message may bring beside its data.
enum class Trailer : uint8_t { none, immediate, invalidate };

/// As much of a peer's SEND or WRITE as a transport hands over at once.
struct Part {
    bool first;
    bool last;
    Trailer trailer; ///< None, unless it is the last.
    uint32_t trailer_value;
    uint32_t offset; ///< Within its message.
    uint32_t size;
    const std::byte *data;
    bool solicited = false;

    [[nodiscard]] std::span<const std::byte> payload() const noexcept { return {data, size}; }
};

} // namespace rdmadev::soft
