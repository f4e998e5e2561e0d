// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// Big-endian fields, one after another.
namespace rdmadev::test {

using Bytes = std::vector<std::byte>;

/// Reads past the end as zeros.
class Reader {
public:
    explicit Reader(std::span<const std::byte> bytes, size_t offset = 0)
        : bytes_(bytes), offset_(offset)
    {}

    template <class T> void operator()(T &field, size_t size = sizeof(T))
    {
        field = static_cast<T>(number(size));
    }

    template <size_t Size> void operator()(std::array<uint8_t, Size> &octets)
    {
        for (uint8_t &octet : octets) {
            (*this)(octet);
        }
    }

    uint64_t number(size_t size)
    {
        uint64_t value = 0;
        for (const size_t end = offset_ + size; offset_ < end; ++offset_) {
            value = value << 8U |
                    (offset_ < bytes_.size() ? std::to_integer<uint64_t>(bytes_[offset_]) : 0);
        }
        return value;
    }

    void skip(size_t size) { offset_ += size; }
    [[nodiscard]] size_t offset() const { return offset_; }

private:
    std::span<const std::byte> bytes_;
    size_t offset_;
};

struct Writer {
    template <class T> void operator()(T field, size_t size = sizeof(T))
    {
        while (size-- > 0) {
            bytes.push_back(static_cast<std::byte>(static_cast<uint64_t>(field) >> (8 * size)));
        }
    }

    template <size_t Size> void operator()(const std::array<uint8_t, Size> &octets)
    {
        for (const uint8_t octet : octets) {
            (*this)(octet);
        }
    }

    void operator()(const Bytes &more) { bytes.insert(bytes.end(), more.begin(), more.end()); }

    Bytes bytes;
};

} // namespace rdmadev::test
