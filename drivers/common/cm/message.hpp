// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codes.hpp"
#include "connection_manager.hpp"
#include "gid.hpp"

#include <array>
#include <cstdint>
#include <optional>
#include <span>

// The connection manager's messages (InfiniBand specification, chapter 12) with the IP addressing
// of annex A11. Each is a management datagram of 256 bytes, of which 24 are a header. Fields are
// big-endian, and named from their sender's point of view.
namespace rdmadev::soft::cm {

enum class Kind : uint16_t {
    request = 0x10,
    wait = 0x11, ///< MRA: the message has arrived, and its answer will take a while.
    reject = 0x12,
    reply = 0x13,
    ready = 0x14, ///< RTU
    disconnect = 0x15,
    disconnected = 0x16,
    lookup = 0x17, ///< SIDR_REQ
    lookup_answer = 0x18,
};

/// Offsets count from the end of the header, as the specification's tables do.
struct Field {
    int offset;
    unsigned bits;
    unsigned first_bit = 0; ///< From the most significant.
};

struct Area {
    int offset;
    size_t size;
};

inline constexpr Field kTransaction{-16, 64};
inline constexpr Field kLocalId{0, 32};
inline constexpr Field kRemoteId{4, 32}; ///< Not in a request or a lookup, or the latter's answer.

/// Enhanced connection establishment: a request or a reply names a vendor, and has options for it
/// in the header's attribute modifier. librdmacm's reply names the request's vendor whoever that
/// is, so only the options can confirm, and they differ from the request's in case those are echoed
/// too.
namespace ece {
inline constexpr Field kOptions{-4, 32};
inline constexpr uint32_t kOurVendorId = 0x726476;     ///< "rdv", which is locally administered.
inline constexpr uint32_t kAsksSelective = 0x5352313f; ///< "SR1?"
inline constexpr uint32_t kConfirmsSelective = 0x53523121; ///< "SR1!"
} // namespace ece

/// What a request and a reply both say, each in its own places.
struct Offer {
    Field guid;
    Field qp_num;
    Field psn; ///< That which its sender expects first.
    Field responder_resources;
    Field initiator_depth;
    Field rnr_retry;
    Field has_srq;
    std::array<int, 3> vendor_id; ///< The offsets of its bytes, from the most significant.
    uint32_t selective_options;
};

namespace request {
inline constexpr Offer kOffer{{16, 64},   {32, 24},  {44, 24},
                              {35, 8},    {39, 8},   {50, 3, 5},
                              {51, 1, 4}, {5, 6, 7}, ece::kAsksSelective};
inline constexpr Field kService{8, 64}; ///< A lookup's too.
inline constexpr Field kRemoteCmTimeout{43, 5};
inline constexpr Field kTransport{43, 2, 5}; ///< 0 for RC, and 1 for UC.
inline constexpr Field kLocalCmTimeout{47, 5};
inline constexpr Field kRetryCount{47, 3, 5};
inline constexpr Field kPkey{48, 16};
inline constexpr Field kMtu{50, 4};
inline constexpr Field kMaxCmRetries{51, 4};
inline constexpr Field kLids{52, 32};
inline constexpr Area kLocalGid{56, 16};
inline constexpr Area kRemoteGid{72, 16};
inline constexpr Field kFlowLabel{88, 20};
inline constexpr Field kTrafficClass{92, 8};
inline constexpr Field kHopLimit{93, 8};
inline constexpr Field kServiceLevel{94, 4};
inline constexpr Field kAckTimeout{95, 5};
} // namespace request

namespace reply {
inline constexpr Offer kOffer{{28, 64},   {12, 24},     {20, 24},
                              {24, 8},    {25, 8},      {27, 3},
                              {27, 1, 3}, {15, 19, 23}, ece::kConfirmsSelective};
} // namespace reply

namespace reject {
inline constexpr Field kSubject{8, 2}; ///< An MRA's too.
inline constexpr Field kInfoLength{9, 7};
inline constexpr Field kReason{10, 16};
inline constexpr Field kAcceptableMtu{12, 4};
inline constexpr Field kGuid{12, 64};
} // namespace reject

inline constexpr Field kServiceTimeout{9, 5};  ///< Of an MRA.
inline constexpr Field kDisconnectedQp{8, 24}; ///< The receiver's.

namespace lookup {
inline constexpr Field kPkey{4, 16};
inline constexpr Field kStatus{4, 8};
inline constexpr Field kQpNum{8, 24};
inline constexpr Field kService{12, 64};
inline constexpr Field kQkey{20, 32};
} // namespace lookup

/// What a REJ or an MRA is about.
enum class Subject : uint8_t { request, reply, other };

enum class Reason : uint16_t {
    timeout = 4,
    unknown_connection = 6,
    no_listener = 8,
    wrong_transport = 9,
    stale = 10,
    path_mtu = 26,
    application = RDMADEV_REJECTED_BY_APPLICATION,
    vendor_options = core::kReasonInPrivateData,
};

enum class LookupStatus : uint8_t { found, no_listener, rejected };

/// A port, among those of one QP type.
enum class ServiceId : uint64_t {};
ServiceId service_id(rdmadev_qp_type type, uint16_t port) noexcept;

using plumbing::mtu_bytes;
using plumbing::mtu_code;

class Message {
public:
    static constexpr size_t kSize = 256;

    Message(Kind kind, uint64_t transaction, uint32_t local_id, uint32_t remote_id = 0) noexcept;
    /// Nothing unless it is of the connection manager's class and version.
    static std::optional<Message> parse(std::span<const std::byte> bytes) noexcept;

    /// One that goes back to the sender of this, in the same transaction.
    [[nodiscard]] Message answer(Kind kind, uint32_t local_id) const noexcept;
    /// The answer that refuses this request, reply or lookup.
    [[nodiscard]] Message refusal(Reason reason, core::PrivateData data = {}) const noexcept;

    [[nodiscard]] Kind kind() const noexcept;
    [[nodiscard]] std::span<const std::byte, kSize> bytes() const noexcept { return bytes_; }

    template <class T = uint32_t> [[nodiscard]] T get(Field field) const noexcept
    {
        return static_cast<T>(read(field));
    }
    void set(Field field, auto value) noexcept { write(field, static_cast<uint64_t>(value)); }
    void set(Area area, std::span<const std::byte> value) noexcept;

    /// The application's part.
    [[nodiscard]] core::PrivateData private_data() const noexcept;
    void set_private_data(core::PrivateData data) noexcept;

    // For a request or a reply. One that offers nothing has zeros there, as without ECE.
    void offer_selective_recovery(const Offer &offer, bool offered) noexcept;
    [[nodiscard]] bool offers_selective_recovery(const Offer &offer) const noexcept;

    // A request's or a lookup's private data starts with IP addresses.
    void set_addresses(const rdmadev_address &from, const core::IpAddress &to) noexcept;
    [[nodiscard]] bool is_addressed_to(const core::IpAddress &address) const noexcept;
    [[nodiscard]] uint16_t source_port() const noexcept;

private:
    Message() = default;

    [[nodiscard]] uint64_t read(Field field) const noexcept;
    void write(Field field, uint64_t value) noexcept;
    [[nodiscard]] std::span<const std::byte> view(Area area) const noexcept;

    std::array<std::byte, kSize> bytes_{};
};

} // namespace rdmadev::soft::cm
