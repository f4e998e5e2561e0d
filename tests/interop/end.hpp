// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

// One end of a connection, in terms that both stacks understand, so that each test is written once
// and runs in both directions. Opcodes, flags, statuses and states are plain numbers here: rdmadev
// promises the values of libibverbs. The structs travel between host and guest as they are.
namespace rdmadev::interop {

using Bytes = std::vector<uint8_t>;
using Gid = std::array<uint8_t, 16>;

/// Each end has this much memory, registered with every right.
inline constexpr uint32_t kMemorySize = 4U << 20U;
inline constexpr uint32_t kMaxExtents = 4;
inline constexpr uint32_t kMaxInline = 64;
inline constexpr uint32_t kQueueDepth = 64;
inline constexpr uint32_t kReadsInFlight = 16;
inline constexpr uint8_t kRnrTimerCode = 18; // 5.12 ms

struct Setup {
    uint32_t qp_type;
    Gid gid; ///< The end's own.
};

/// Part of an end's memory.
struct Extent {
    uint32_t offset;
    uint32_t length;
};

/// What the other end needs to know.
struct Identity {
    Gid gid;
    uint32_t qp_num;
    uint32_t rkey;
    uint64_t addr;
};

/// For UD, this is where the datagrams go.
struct Connection {
    Identity peer;
    uint32_t send_psn;
    uint32_t receive_psn;
    uint32_t mtu;
    uint8_t rnr_retry;
    uint8_t traffic_class;
};

/// A send request, or a receive request, which uses only the first three fields.
struct Request {
    uint64_t id;
    uint32_t extent_count;
    std::array<Extent, kMaxExtents> extents;
    uint32_t opcode;
    uint32_t flags;
    uint64_t remote_addr;
    uint32_t rkey;
    uint32_t imm_or_key; ///< Immediate data in host order, or the key to invalidate.
    uint64_t compare_add;
    uint64_t swap;
};

struct Binding {
    uint64_t id;
    uint32_t window_type;
    uint32_t access;
    Extent extent;
};

struct Completion {
    uint64_t id;
    uint32_t status;
    uint32_t opcode;
    uint32_t byte_len;
    uint32_t flags;
    uint32_t imm_or_key;
    uint32_t src_qp;
};

struct PrivateData {
    PrivateData() = default;
    explicit PrivateData(std::span<const uint8_t> given)
        : length(static_cast<uint8_t>(std::min(given.size(), bytes.size())))
    {
        std::copy_n(given.begin(), length, bytes.begin());
    }
    bool operator==(const PrivateData &) const = default;

    std::array<uint8_t, 196> bytes{};
    uint8_t length = 0;
};

/// A call to the connection manager. An answer is for the latest request.
struct CmCall {
    enum class Action : uint8_t { kListen, kConnect, kAccept, kReject, kDisconnect };

    Action action;
    PrivateData data;
    uint16_t port;
    Gid peer;
};

struct CmEvent {
    enum class Type : uint8_t { kRequest, kEstablished, kRefused, kDisconnected };

    Type type;
    uint16_t reason; ///< Of a REJ, or the status of a lookup's answer.
    Gid peer;
    PrivateData data;
};

/// A QP, its CQ and its memory. Every call throws std::runtime_error if it fails.
class End {
public:
    End() = default;
    End(const End &) = delete;
    End &operator=(const End &) = delete;
    virtual ~End() = default;

    virtual Identity identity() = 0;
    virtual void connect(const Connection &connection) = 0;
    virtual uint32_t state() = 0;
    virtual uint32_t path_mtu() = 0;

    /// To connect a UD end is to look up where its datagrams go.
    virtual void manage(const CmCall &call) = 0;
    /// Throws at any other event, such as a timeout.
    virtual std::optional<CmEvent> poll_cm() = 0;

    virtual void store(uint32_t offset, std::span<const uint8_t> bytes) = 0;
    virtual Bytes load(const Extent &extent) = 0;

    virtual void post_send(const Request &request) = 0;
    virtual void post_receive(const Request &request) = 0;
    /// Posts the signalled bind of a new window, and returns its key.
    virtual uint32_t post_bind(const Binding &binding) = 0;
    virtual std::optional<Completion> poll() = 0;
};

/// What the two real ends have in common.
class EndWithMemory : public End {
public:
    void store(uint32_t offset, std::span<const uint8_t> bytes) final
    {
        std::ranges::copy(bytes, memory_.begin() + offset);
    }

    Bytes load(const Extent &extent) final
    {
        const auto bytes = memory().subspan(extent.offset, extent.length);
        return {bytes.begin(), bytes.end()};
    }

protected:
    std::span<uint8_t> memory() noexcept { return memory_; }

    [[nodiscard]] uint64_t address_of(uint32_t offset) const noexcept
    {
        return reinterpret_cast<uintptr_t>(memory_.data()) + offset;
    }

    template <class Sge>
    [[nodiscard]] std::array<Sge, kMaxExtents> sg_list(const Request &request, uint32_t lkey) const
    {
        std::array<Sge, kMaxExtents> list{};
        for (uint32_t i = 0; i < request.extent_count; ++i) {
            list.at(i) = {address_of(request.extents.at(i).offset), request.extents.at(i).length,
                          lkey};
        }
        return list;
    }

private:
    Bytes memory_ = Bytes(kMemorySize);
};

} // namespace rdmadev::interop
