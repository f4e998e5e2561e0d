// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "plan.hpp"

#include <rdmadev.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace rdmadev::perf {

/// What every buffer holds at first, eight bytes at a time.
inline constexpr uint64_t kFiller = 0x5a5a'5a5a'5a5a'5a5a;

struct Buffer {
    std::span<std::byte> bytes;
    uint32_t lkey;
    uint32_t rkey;

    [[nodiscard]] uint64_t address() const { return reinterpret_cast<uintptr_t>(bytes.data()); }
    /// Cuts it, with @p header bytes before it, into all of @p list. Returns how many it needed.
    [[nodiscard]] uint16_t cut(std::span<rdmadev_sge> list, uint32_t header = 0) const
    {
        const size_t length = header + bytes.size();
        for (size_t index = 0; index < list.size(); ++index) {
            const size_t from = length * index / list.size();
            list[index] = {address() - header + from,
                           static_cast<uint32_t>(length * (index + 1) / list.size() - from), lkey};
        }
        return static_cast<uint16_t>(length == 0 ? 0 : list.size());
    }
};

/// Names a message: its QP's index in the top bits, and below them its place in that QP's order.
using MessageId = uint64_t;
inline constexpr unsigned kLaneShift = 48;

constexpr MessageId message_id(size_t lane, uint64_t place)
{
    return MessageId{lane} << kLaneShift | place;
}

constexpr size_t lane_of(MessageId id)
{
    return id >> kLaneShift;
}

constexpr uint64_t place_of(MessageId id)
{
    return id - message_id(lane_of(id), 0);
}

/// Where an end's buffers lie, for its peer's requests.
struct RemoteBuffers {
    uint64_t address = 0;
    uint64_t stride = 0;
    uint32_t rkey = 0;
    /// If the case has Credits.
    uint64_t credits_address = 0;
    uint32_t credits_rkey = 0;
};

/// One end's message buffers, paged in and registered with every right that the test uses.
class Buffers {
public:
    Buffers(rdmadev_pd *pd, const Case &c);

    [[nodiscard]] std::span<const Buffer> all() const { return buffers_; }
    [[nodiscard]] RemoteBuffers describe() const;

    /// Which buffer a message uses, at either end.
    [[nodiscard]] size_t index_of(MessageId id) const
    {
        return (lane_of(id) % groups_ * slots_ + place_of(id) % slots_) % buffers_.size();
    }
    [[nodiscard]] const Buffer &of(MessageId id) const { return buffers_[index_of(id)]; }

private:
    void take_from_pool(rdmadev_pd *pd, const Case &c);
    void take_from_range(rdmadev_pd *pd, const Case &c);
    std::span<std::byte> allocate(Memory kind, size_t size);
    void add(std::span<std::byte> bytes, const rdmadev_mr *mr);

    struct MbufDeleter {
        void operator()(rte_mbuf *mbuf) const noexcept;
    };
    using Range = std::unique_ptr<void, void (*)(void *)>;

    Pool pool_;
    std::vector<std::unique_ptr<rte_mbuf, MbufDeleter>> mbufs_;
    PoolRegistration registration_;
    Range range_{nullptr, nullptr};
    rdmadev::Memory mapped_;
    Mr mr_;
    std::vector<Mr> regions_;
    std::vector<Buffer> buffers_;
    uint32_t groups_;
    uint32_t slots_;
};

} // namespace rdmadev::perf
