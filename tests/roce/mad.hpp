// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "codec.hpp"

#include <initializer_list>

// The connection manager's datagrams, from chapter 12 and annex A11 of the InfiniBand
// specification. Like the codec, this shares nothing with the driver.
namespace rdmadev::test {

inline constexpr uint32_t kCmQp = 1;
inline constexpr uint32_t kCmQkey = 0x80010000;

/// The attribute id.
enum class Cm : uint16_t {
    kReq = 0x10,
    kMra = 0x11,
    kRej = 0x12,
    kRep = 0x13,
    kRtu = 0x14,
    kDreq = 0x15,
    kDrep = 0x16,
    kSidrReq = 0x17,
    kSidrRep = 0x18,
};

/// A run of bits, counted from the top one of the datagram's first byte.
struct Field {
    size_t start;
    size_t width;
};

namespace field {

inline constexpr Field kBaseVersion{0, 8};
inline constexpr Field kClass{8, 8};
inline constexpr Field kClassVersion{16, 8};
inline constexpr Field kMethod{24, 8};
inline constexpr Field kTransaction{64, 64};
inline constexpr Field kAttribute{128, 16};
inline constexpr Field kEceOptions{160, 32}; ///< The attribute modifier, in a REQ or a REP.

/// As the specification's tables give it: from the end of the common header.
constexpr Field at(size_t byte, size_t bit, size_t width)
{
    return {8 * (24 + byte) + bit, width};
}

/// The sender's communication id, or the request id of a SIDR message.
inline constexpr Field kLocalId = at(0, 0, 32);
inline constexpr Field kRemoteId = at(4, 0, 32);

} // namespace field

namespace req {
inline constexpr Field kVendorId = field::at(5, 0, 24);
inline constexpr Field kService = field::at(8, 0, 64);
inline constexpr Field kGuid = field::at(16, 0, 64);
inline constexpr Field kQp = field::at(32, 0, 24);
inline constexpr Field kResponderResources = field::at(35, 0, 8);
inline constexpr Field kInitiatorDepth = field::at(39, 0, 8);
inline constexpr Field kRemoteCmTimeout = field::at(43, 0, 5);
inline constexpr Field kTransport = field::at(43, 5, 2); ///< 0 is RC and 1 is UC.

inline constexpr Field kPsn = field::at(44, 0, 24);
inline constexpr Field kLocalCmTimeout = field::at(47, 0, 5);
inline constexpr Field kRetryCount = field::at(47, 5, 3);
inline constexpr Field kPkey = field::at(48, 0, 16);
inline constexpr Field kMtu = field::at(50, 0, 4); ///< 1 is 256 and 5 is 4096.
inline constexpr Field kRnrRetryCount = field::at(50, 5, 3);
inline constexpr Field kMaxCmRetries = field::at(51, 0, 4);
inline constexpr Field kSrq = field::at(51, 4, 1);
inline constexpr Field kLids = field::at(52, 0, 32);
inline constexpr Field kLocalGid = field::at(56, 0, 128);
inline constexpr Field kRemoteGid = field::at(72, 0, 128);
inline constexpr Field kFlowLabel = field::at(88, 0, 20);
inline constexpr Field kRate = field::at(91, 2, 6);
inline constexpr Field kTrafficClass = field::at(92, 0, 8);
inline constexpr Field kHopLimit = field::at(93, 0, 8);

inline constexpr Field kAckTimeout = field::at(95, 0, 5);
} // namespace req

namespace mra {
inline constexpr Field kAnswers = field::at(8, 0, 2); ///< An Answers.
inline constexpr Field kServiceTimeout = field::at(9, 0, 5);
} // namespace mra

namespace rej {
inline constexpr Field kAnswers = field::at(8, 0, 2); ///< An Answers.
inline constexpr Field kInfoLength = field::at(9, 0, 7);
inline constexpr Field kReason = field::at(10, 0, 16);
inline constexpr Field kGuid = field::at(12, 0, 64); ///< The information with kTimedOut.
inline constexpr Field kMtu = field::at(12, 0, 4);   ///< That with kInvalidMtu.

inline constexpr uint16_t kTimedOut = 4;
inline constexpr uint16_t kInvalidService = 8;
inline constexpr uint16_t kStale = 10;
inline constexpr uint16_t kInvalidMtu = 26;
inline constexpr uint16_t kConsumer = 28;
inline constexpr uint16_t kVendorOption = 35;
} // namespace rej

enum class Answers : uint8_t { kReq = 0, kRep = 1, kOther = 2 };

namespace rep {
inline constexpr Field kQp = field::at(12, 0, 24);
inline constexpr Field kVendorIdHigh = field::at(15, 0, 8);
inline constexpr Field kVendorIdMiddle = field::at(19, 0, 8);
inline constexpr Field kPsn = field::at(20, 0, 24);
inline constexpr Field kVendorIdLow = field::at(23, 0, 8);
inline constexpr Field kResponderResources = field::at(24, 0, 8);
inline constexpr Field kInitiatorDepth = field::at(25, 0, 8);
inline constexpr Field kAckDelay = field::at(26, 0, 5);
inline constexpr Field kFailover = field::at(26, 5, 2);
inline constexpr Field kRnrRetryCount = field::at(27, 0, 3);
inline constexpr Field kSrq = field::at(27, 3, 1);
inline constexpr Field kGuid = field::at(28, 0, 64);
} // namespace rep

namespace dreq {
inline constexpr Field kRemoteQp = field::at(8, 0, 24);
} // namespace dreq

namespace sidr_req {
inline constexpr Field kPkey = field::at(4, 0, 16);
inline constexpr Field kService = field::at(8, 0, 64);
} // namespace sidr_req

namespace sidr_rep {
inline constexpr Field kStatus = field::at(4, 0, 8);
inline constexpr Field kQp = field::at(8, 0, 24);
inline constexpr Field kService = field::at(12, 0, 64);
inline constexpr Field kQkey = field::at(20, 0, 32);
} // namespace sidr_rep

/// What starts the private data of a REQ or SIDR_REQ.
struct IpHeader {
    explicit constexpr IpHeader(Cm kind) : start(kind == Cm::kReq ? 140 : 16) {}

    size_t start;
    Field version = field::at(start, 0, 8);
    Field ip_version = field::at(start + 1, 0, 4);
    Field source_port = field::at(start + 2, 0, 16);
    Field source = field::at(start + 4, 0, 128); ///< An IPv4 address follows 12 zeros.
    Field destination = field::at(start + 20, 0, 128);
};

// A service id is one of these plus a port.
inline constexpr uint64_t kTcpServices = 0x01060000;
inline constexpr uint64_t kUdpServices = 0x01110000;
inline constexpr uint64_t kIbServices = 0x013f0000;

/// The fields of enhanced connection establishment.
struct Ece {
    uint32_t vendor_id = 0;
    uint32_t options = 0;

    bool operator==(const Ece &) const = default;
};
/// As doc/connecting.md gives them.
inline constexpr Ece kSelectiveAsked{0x726476, 0x5352313f};
inline constexpr Ece kSelectiveConfirmed{0x726476, 0x53523121};

class Mad {
public:
    static constexpr size_t kSize = 256;

    /// Zeros after a valid header.
    explicit Mad(Cm kind);
    /// The datagram in a packet, if that is as every one on QP 1 must be.
    static std::optional<Mad> in(const Packet &packet);

    [[nodiscard]] Cm kind() const { return static_cast<Cm>(get(field::kAttribute)); }
    [[nodiscard]] uint64_t get(Field field) const;
    Mad &set(Field field, uint64_t value);
    Mad &set(Field field, const Ip &ip);
    Mad &set_ip_header(const Ip &source, uint16_t source_port, const Ip &destination);
    /// Of a REQ or a REP.
    [[nodiscard]] Ece ece() const;
    Mad &set(const Ece &ece);
    /// Takes over these fields.
    Mad &copy(const Mad &other, std::initializer_list<Field> fields);

    /// The application's part, which leaves out the IP header.
    [[nodiscard]] Bytes private_data() const;
    Mad &set_private_data(const Bytes &data);

    [[nodiscard]] Packet packet(const Address &from, const Address &to) const;

    /// Such as "REP", "MRA of REQ", "REJ 8 of REQ" or "SIDR_REP 1".
    [[nodiscard]] std::string summary() const;

    bool operator==(const Mad &) const = default;
    friend std::ostream &operator<<(std::ostream &out, const Mad &mad);

private:
    [[nodiscard]] ptrdiff_t private_data_offset() const;

    Bytes bytes_;
};

} // namespace rdmadev::test
