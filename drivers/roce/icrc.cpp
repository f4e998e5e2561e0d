// SPDX-License-Identifier: BSD-3-Clause
// ISA-L computes the ICRC on any CPU. Where there is wide carry-less multiplication, a routine of
// our own takes over: it masks the headers in registers, which makes a short packet several times
// cheaper, and it can copy a long payload in the same pass.

#include "icrc.hpp"

#include "wire.hpp"

#include <isa-l/crc.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>

namespace rdmadev::roce {
namespace {

/// Packets up to this length are weighed piece by piece, in parallel. Longer ones are folded.
constexpr uint32_t kShort = 256;

/// The fields that may change on the way, as ones: the traffic class, the hop limit, the flow label
/// or the IP checksum, the UDP checksum, and the BTH's byte for FECN and BECN.
struct alignas(64) Variant {
    constexpr Variant(uint32_t extra, std::initializer_list<uint32_t> of_ip)
        : headers(kExtensionOffset + extra)
    {
        for (const uint32_t offset : of_ip) {
            bits.at(offset) = 0xff;
        }
        for (const uint32_t offset : {kUdpOffset + 6, kUdpOffset + 7, kBthOffset + 4}) {
            bits.at(offset + extra) = 0xff;
        }
        bits.front() = extra != 0 ? 0x0f : 0;
    }

    std::array<uint8_t, kShort> bits{};
    uint32_t headers; ///< Up to the end of the BTH.
};
constexpr Variant kIpv4Variant{0, {1, 8, 10, 11}};
constexpr Variant kIpv6Variant{kIpv6Extra, {1, 2, 3, 7}};

inline const Variant &variant_of(const uint8_t *ip) noexcept
{
    if (*ip >= 0x60) [[unlikely]] {
        soft::keep_as_branch();
        return kIpv6Variant;
    }
    return kIpv4Variant;
}

constexpr uint32_t kStride = Stretch::kShortest;

constexpr uint32_t padded(uint32_t length) noexcept
{
    return (length + 3) & ~3U;
}

/// The CRC of eight 0xff bytes.
constexpr uint32_t kPrefixCrc = 0x2144df1c;

#ifdef __x86_64__

// Polynomials over GF(2) are bit-reflected here, as the CRC has them: bit 0 is the highest power.
constexpr uint32_t kPolynomial = 0xedb88320;

constexpr uint32_t times_x(uint32_t remainder) noexcept
{
    return remainder >> 1U ^ ((remainder & 1U) != 0 ? kPolynomial : 0);
}

/// Entry n moves 32 bytes 4n bytes further from the end of the message. A product of reflected
/// operands, one of them 32 bits wide, carries an extra x^33, which the exponents leave out.
alignas(64) constexpr auto kWeights = [] {
    // powers[n] is x^(32n + 31) modulo the polynomial.
    std::array<uint32_t, kShort / 4 + 8> powers{};
    uint32_t power = 1;
    for (uint32_t &each : powers) {
        each = power;
        for (int bit = 0; bit < 32; ++bit) {
            power = times_x(power);
        }
    }
    // Each half is aimed 8 bytes past the end, where the sum is the message times x^64.
    std::array<std::array<uint64_t, 4>, kShort / 4> weights{};
    for (size_t n = 0; n < weights.size(); ++n) {
        weights.at(n) = {powers.at(n + 6), powers.at(n + 4), powers.at(n + 2), powers.at(n)};
    }
    return weights;
}();

/// The quotient of x^95 by the polynomial, for Barrett reduction.
constexpr uint64_t kReciprocal = [] {
    uint64_t quotient = 0;
    uint32_t remainder = 1;
    for (unsigned bit = 0; bit < 64; ++bit, remainder = times_x(remainder)) {
        quotient |= uint64_t{remainder & 1U} << bit;
    }
    return quotient;
}();

/// 32 bytes from offset n keep the last n bytes of a vector.
alignas(64) constexpr auto kTailMask = [] {
    std::array<uint8_t, 64> mask{};
    std::fill(mask.begin() + 32, mask.end(), 0xff);
    return mask;
}();

// NOLINTBEGIN(portability-simd-intrinsics)
#define RDMADEV_WIDE [[gnu::target("avx2,pclmul,vpclmulqdq")]]
#define RDMADEV_WIDEST [[gnu::target("avx512f,pclmul,vpclmulqdq")]]

RDMADEV_WIDE inline __m256i load(const void *from) noexcept
{
    return _mm256_loadu_si256(static_cast<const __m256i *>(from));
}

RDMADEV_WIDE inline __m256i multiply(__m256i data, __m256i weights) noexcept
{
    return _mm256_clmulepi64_epi128(data, weights, 0x00) ^
           _mm256_clmulepi64_epi128(data, weights, 0x11);
}

/// What 32 bytes add to the sum when @p following bytes come after them.
RDMADEV_WIDE inline __m256i weigh(__m256i data, uint32_t following) noexcept
{
    return multiply(data, load(&kWeights[following / 4]));
}

RDMADEV_WIDE inline __m128i add_halves(__m256i sums) noexcept
{
    return _mm256_castsi256_si128(sums) ^ _mm256_extracti128_si256(sums, 1);
}

RDMADEV_WIDE inline uint32_t reduce(__m256i sums) noexcept
{
    const __m128i sum = add_halves(sums);
    const __m128i constants =
        _mm_set_epi64x(int64_t{kPolynomial} << 1 | 1, static_cast<int64_t>(kReciprocal));
    const __m128i quotient = _mm_clmulepi64_si128(sum, constants, 0x00);
    return ~static_cast<uint32_t>(
        _mm_extract_epi32(sum ^ _mm_clmulepi64_si128(quotient, constants, 0x10), 2));
}

/// Adds the pieces from @p offset to @p end, which @p following bytes come after. The last piece is
/// read back from the end, without what it overlaps.
template <class Piece>
RDMADEV_WIDE inline __m256i add_pieces(__m256i sum, uint32_t offset, uint32_t end,
                                       uint32_t following, Piece piece) noexcept
{
    for (; end - offset > 32; offset += 32) {
        sum ^= weigh(piece(offset), end - offset - 32 + following);
    }
    return sum ^ weigh(piece(end - 32) & load(&kTailMask[end - offset]), following);
}

struct MaskedPiece {
    const uint8_t *ip;
    const uint8_t *variant;
    RDMADEV_WIDE __m256i operator()(uint32_t offset) const noexcept
    {
        return load(ip + offset) | load(variant + offset);
    }
};

struct PlainPiece {
    const uint8_t *ip;
    RDMADEV_WIDE __m256i operator()(uint32_t offset) const noexcept { return load(ip + offset); }
    RDMADEV_WIDEST __m512i pair(uint32_t offset) const noexcept
    {
        return _mm512_loadu_si512(ip + offset);
    }
};

/// Puts each piece of a payload in its place in the packet as it is read.
struct CopiedPiece {
    uint8_t *ip;
    uint32_t start;
    const uint8_t *payload;
    RDMADEV_WIDE __m256i operator()(uint32_t offset) const noexcept
    {
        const __m256i piece = load(payload + (offset - start));
        _mm256_storeu_si256(reinterpret_cast<__m256i *>(ip + offset), piece);
        return piece;
    }
    RDMADEV_WIDEST __m512i pair(uint32_t offset) const noexcept
    {
        const __m512i pieces = _mm512_loadu_si512(payload + (offset - start));
        _mm512_storeu_si512(ip + offset, pieces);
        return pieces;
    }
};

RDMADEV_WIDE inline __m256i sum_of_start(const uint8_t *ip, const Variant &variant, uint32_t end,
                                         uint32_t following) noexcept
{
    const MaskedPiece piece{ip, variant.bits.data()};
    // The CRC's state after the prefix is added to the first bytes.
    const __m256i first =
        piece(0) ^ _mm256_setr_epi32(static_cast<int>(~kPrefixCrc), 0, 0, 0, 0, 0, 0, 0);
    return add_pieces(weigh(first, end - 32 + following), 32, end, following, piece);
}

RDMADEV_WIDE inline uint32_t short_icrc(const uint8_t *ip, uint32_t length) noexcept
{
    return reduce(sum_of_start(ip, variant_of(ip), length, 0));
}

/// The sums of a stride's four pieces.
struct Lanes {
    __m256i a, b, c, d;
};

/// Moves @p lanes on over the strides from @p offset to @p end, two pieces at a time.
RDMADEV_WIDEST void fold_in_pairs(Lanes &lanes, __m256i by_stride, uint32_t offset, uint32_t end,
                                  auto piece) noexcept
{
    constexpr __mmask8 kAll = 0xff; // The forms without a mask draw a false warning from g++ 12.
    const __m512i weights = _mm512_maskz_broadcast_i64x4(kAll, by_stride);
    __m512i first = _mm512_maskz_inserti64x4(kAll, _mm512_castsi256_si512(lanes.a), lanes.b, 1);
    __m512i second = _mm512_maskz_inserti64x4(kAll, _mm512_castsi256_si512(lanes.c), lanes.d, 1);
    for (; offset != end; offset += kStride) {
        first = _mm512_clmulepi64_epi128(first, weights, 0x00) ^
                _mm512_clmulepi64_epi128(first, weights, 0x11) ^ piece.pair(offset);
        second = _mm512_clmulepi64_epi128(second, weights, 0x00) ^
                 _mm512_clmulepi64_epi128(second, weights, 0x11) ^ piece.pair(offset + 64);
    }
    _mm512_storeu_si512(&lanes.a, first);
    _mm512_storeu_si512(&lanes.c, second);
}

/// The ICRC of a long packet, a stride at a time. Each call is told where its pieces come from.
template <bool kAvx512> class Folding {
public:
    /// Takes the headers up to @p offset, and the stride that follows them.
    RDMADEV_WIDE Folding(const uint8_t *ip, uint32_t offset, auto piece) noexcept
        : ip_(ip), offset_(offset + kStride),
          // The headers are aimed at the first 16 bytes, and added to them.
          lanes_{piece(offset) ^ _mm256_zextsi128_si256(
                                     add_halves(sum_of_start(ip, variant_of(ip), offset, 8))),
                 piece(offset + 32), piece(offset + 64), piece(offset + 96)}
    {}

    /// Takes the strides that end by @p limit, which is not before those that it has.
    [[gnu::always_inline]] RDMADEV_WIDE void go_on(uint32_t limit, auto piece) noexcept
    {
        // Both halves move by the stride, which is what an upper half's weights do for 8 bytes
        // fewer.
        const __m256i by_stride =
            _mm256_permute2x128_si256(load(&kWeights[(kStride - 8) / 4]), __m256i{}, 0x11);
        const uint32_t end = limit - (limit - offset_) % kStride;
        if constexpr (kAvx512) {
            fold_in_pairs(lanes_, by_stride, offset_, end, piece);
        } else {
            auto &[a, b, c, d] = lanes_;
            for (uint32_t offset = offset_; offset != end; offset += kStride) {
                a = multiply(a, by_stride) ^ piece(offset);
                b = multiply(b, by_stride) ^ piece(offset + 32);
                c = multiply(c, by_stride) ^ piece(offset + 64);
                d = multiply(d, by_stride) ^ piece(offset + 96);
            }
        }
        offset_ = end;
    }

    /// Takes the rest from the packet.
    [[gnu::always_inline]] RDMADEV_WIDE uint32_t finish(uint32_t length) noexcept
    {
        if (length - offset_ >= kStride) {
            go_on(length, PlainPiece{ip_});
        }
        const auto &[a, b, c, d] = lanes_;
        const uint32_t rest = length - offset_;
        const __m256i sum =
            weigh(a, rest + 96) ^ weigh(b, rest + 64) ^ weigh(c, rest + 32) ^ weigh(d, rest);
        return reduce(rest == 0 ? sum : add_pieces(sum, offset_, length, 0, PlainPiece{ip_}));
    }

private:
    const uint8_t *ip_;
    uint32_t offset_;
    Lanes lanes_;
};

template <bool kAvx512> RDMADEV_WIDE uint32_t long_icrc(const uint8_t *ip, uint32_t length) noexcept
{
    return Folding<kAvx512>{ip, variant_of(ip).headers, PlainPiece{ip}}.finish(length);
}

RDMADEV_WIDE inline void copy_stride(CopiedPiece piece, uint32_t offset) noexcept
{
    for (uint32_t done = 0; done != kStride; done += 32) {
        piece(offset + done);
    }
}

/// The multiplier is the bottleneck, so the copy beside it is free.
template <bool kAvx512>
RDMADEV_WIDE uint32_t wide_gather(uint8_t *ip, uint32_t start, uint32_t end,
                                  std::span<const Stretch> stretches) noexcept
{
    const auto source = [ip](const Stretch &stretch) {
        return CopiedPiece{ip, stretch.offset, static_cast<const uint8_t *>(stretch.from)};
    };
    // A stride with the edge of a stretch in it is put together in the packet. That comes first, so
    // that the ICRC is of what is sent even if the source changes meanwhile.
    for (const Stretch &stretch : stretches) {
        if ((stretch.offset - start) % kStride != 0) {
            copy_stride(source(stretch), stretch.offset);
        }
        if (const uint32_t after = stretch.offset + stretch.size; (after - start) % kStride != 0) {
            copy_stride(source(stretch), after - kStride);
        }
    }
    auto folding = stretches.front().offset == start
                       ? Folding<kAvx512>{ip, start, source(stretches.front())}
                       : Folding<kAvx512>{ip, start, PlainPiece{ip}};
    for (const Stretch &stretch : stretches) {
        if (stretch.offset != start) {
            folding.go_on(stretch.offset + kStride - 1, PlainPiece{ip});
        }
        folding.go_on(stretch.offset + stretch.size, source(stretch));
    }
    return folding.finish(padded(end));
}

template <bool kAvx512> RDMADEV_WIDE void wide_icrc(std::span<rdmadev_roce_packet> packets) noexcept
{
    const auto bytes = [](const rdmadev_roce_packet &packet) {
        return static_cast<const uint8_t *>(packet.ip);
    };
    for (auto packet = packets.begin(); packet != packets.end(); ++packet) {
        // The same code, in a loop of its own for the usual case, which keeps the masks in
        // registers.
        while (packet->length <= kShort && &variant_of(bytes(*packet)) == &kIpv4Variant) {
            packet->icrc = reduce(sum_of_start(bytes(*packet), kIpv4Variant, packet->length, 0));
            if (++packet == packets.end()) {
                return;
            }
        }
        packet->icrc = packet->length <= kShort
                           ? short_icrc(bytes(*packet), packet->length)
                           : long_icrc<kAvx512>(bytes(*packet), packet->length);
    }
}
// NOLINTEND(portability-simd-intrinsics)

#endif

void portable_icrc(std::span<rdmadev_roce_packet> packets) noexcept
{
    for (rdmadev_roce_packet &packet : packets) {
        const auto *ip = static_cast<const uint8_t *>(packet.ip);
        // A short packet goes in one call, which costs more than copying it.
        const Variant &variant = variant_of(ip);
        const uint32_t head = packet.length <= kShort ? packet.length : variant.headers;
        std::array<uint8_t, kShort> copy; // NOLINT(*-member-init)
        std::transform(ip, ip + head, variant.bits.begin(), copy.begin(), std::bit_or<uint8_t>{});
        packet.icrc = crc32_gzip_refl(kPrefixCrc, copy.data(), head);
        if (head != packet.length) {
            packet.icrc = crc32_gzip_refl(packet.icrc, ip + head, packet.length - head);
        }
    }
}

} // namespace

std::span<const IcrcRoutine> icrc_routines() noexcept
{
#ifdef __x86_64__
    static constexpr std::array<IcrcRoutine, 3> kAll{wide_icrc<true>, wide_icrc<false>,
                                                     portable_icrc};
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq")) {
        return std::span{kAll}.subspan(__builtin_cpu_supports("avx512f") ? 0 : 1);
    }
#endif
    static constexpr std::array kPortable{portable_icrc};
    return kPortable;
}

namespace {

const IcrcRoutine kRoutine = icrc_routines().front();

uint32_t copy_then_icrc(void *ip, uint32_t end, std::span<const Stretch> stretches) noexcept
{
    for (const Stretch &stretch : stretches) {
        std::memcpy(static_cast<uint8_t *>(ip) + stretch.offset, stretch.from, stretch.size);
    }
    rdmadev_roce_packet packet{ip, padded(end)};
    kRoutine({&packet, 1});
    return packet.icrc;
}

} // namespace

uint32_t icrc_gather(void *ip, [[maybe_unused]] uint32_t start, uint32_t end,
                     std::span<const Stretch> stretches) noexcept
{
#ifdef __x86_64__
    if (kRoutine != portable_icrc) {
        const auto gather = kRoutine == wide_icrc<true> ? wide_gather<true> : wide_gather<false>;
        return gather(static_cast<uint8_t *>(ip), start, end, stretches);
    }
#endif
    return copy_then_icrc(ip, end, stretches);
}

} // namespace rdmadev::roce

void rdmadev_roce_icrc(rdmadev_roce_packet *packets, uint32_t count)
{
    rdmadev::roce::kRoutine({packets, count});
}

uint32_t rdmadev_roce_icrc_copy(void *ip, uint32_t offset, const void *payload, uint32_t size)
{
    namespace roce = rdmadev::roce;
    const roce::Stretch whole{offset, size, payload};
    return size >= roce::kStride && offset <= roce::kStride
               ? roce::icrc_gather(ip, offset, offset + size, {&whole, 1})
               : roce::copy_then_icrc(ip, offset + size, {&whole, 1});
}
