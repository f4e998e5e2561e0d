// SPDX-License-Identifier: BSD-3-Clause
// The tests' own codec against known answers, and then the library's ICRC against the codec's.
#include "roce/icrc.hpp"
#include "scenes.hpp"

#include <rdmadev/roce.h>

#include <sys/mman.h>

#include <algorithm>
#include <random>
#include <string_view>

namespace rdmadev::test {
namespace {

constexpr uint32_t kLongest = 4200;

struct Version {
    std::byte first_byte;
    uint32_t shortest; ///< Up to the end of the BTH.
};
constexpr std::array kVersions{Version{std::byte{0x45}, 40}, Version{std::byte{0x69}, 60}};

/// All but its version is random, so every masked bit and every covered one shows.
Bytes random_packet(const Version &version, uint32_t length, uint64_t seed)
{
    Bytes packet = pattern(length, seed);
    packet.front() = version.first_byte;
    return packet;
}

/// A SEND of 13 bytes, as Linux Soft-RoCE sent it.
Bytes soft_roce_send()
{
    const std::string hex = "0200000000030200000000020800"
                            "4500003c774c400040113f5fc0000202c0000203"
                            "c56112b700280000"
                            "0430ffff0000005180000101"
                            "000102030405060708090a0b0c000000"
                            "fb45ba1c";
    Bytes frame;
    for (size_t at = 0; at < hex.size(); at += 2) {
        frame.push_back(static_cast<std::byte>(std::stoul(hex.substr(at, 2), nullptr, 16)));
    }
    return frame;
}

void public_icrc(std::span<rdmadev_roce_packet> packets) noexcept
{
    rdmadev_roce_icrc(packets.data(), static_cast<uint32_t>(packets.size()));
}

/// Runs on the routine that this CPU gets, and on those that others may get.
class Icrc : public testing::TestWithParam<roce::IcrcRoutine> {
protected:
    static uint32_t library_icrc(std::span<const std::byte> bytes)
    {
        rdmadev_roce_packet packet{.ip = bytes.data(),
                                   .length = static_cast<uint32_t>(bytes.size())};
        GetParam()({&packet, 1});
        return packet.icrc;
    }
};

INSTANTIATE_TEST_SUITE_P(Public, Icrc, testing::Values(public_icrc));
INSTANTIATE_TEST_SUITE_P(Each, Icrc,
                         testing::ValuesIn(roce::icrc_routines().begin(),
                                           roce::icrc_routines().end()));

TEST(Codec, GivesTheCheckValueOfCrc32)
{
    EXPECT_EQ(crc32(std::as_bytes(std::span(std::string_view("123456789")))), 0xcbf43926U);
}

TEST(Codec, ReadsAFrameOfSoftRoce)
{
    const auto packet = decode_packet(soft_roce_send());
    ASSERT_TRUE(packet);
    EXPECT_EQ(summary(*packet), "SendOnly 257");
    EXPECT_EQ(packet->dest_qp, 0x51U);
    EXPECT_TRUE(packet->ack_req);
    EXPECT_FALSE(packet->mig_req);
    EXPECT_EQ(packet->payload.size(), 13U);
}

TEST(Codec, RefusesAWrongChecksumPadOrIcrc)
{
    const size_t size = soft_roce_send().size();
    for (const size_t offset : {kIpOffset + 10, size - 5, size - 1}) {
        Bytes frame = soft_roce_send();
        frame.at(offset) ^= std::byte{1};
        EXPECT_FALSE(decode_packet(frame)) << offset;
    }
}

TEST_P(Icrc, IsRightAtEveryLengthAndAlignment)
{
    const Mapping memory(2 * kLongest);
    for (const Version &version : kVersions) {
        for (uint32_t length = version.shortest; length <= kLongest; length += 4) {
            const Bytes packet = random_packet(version, length, length);
            const uint32_t expected = icrc(packet);
            for (size_t alignment = 0; alignment < 64; ++alignment) {
                const auto place = memory.bytes().subspan(alignment, length);
                std::ranges::copy(packet, place.begin());
                ASSERT_EQ(library_icrc(place), expected) << length << " bytes at " << alignment;
            }
        }
    }
}

TEST(IcrcCopy, CopiesExactlyThePayloadAndIsRightAtEverySize)
{
    const Mapping source(8192);
    fill_pattern(source.bytes(), kOwnSeed);
    source.protect(PROT_READ);
    for (const Version &version : kVersions) {
        for (const uint32_t extensions : {0U, 4U, 8U, 12U, 16U, 20U, 68U, 72U, 88U, 92U}) {
            const uint32_t offset = version.shortest + extensions;
            for (uint32_t size = 0; size <= 4096; size += size < 600 ? 1 : 23) {
                const auto payload = source.bytes().last(size);
                Bytes packet = random_packet(version, (offset + size + 3) / 4 * 4, size);
                Bytes expected = packet;
                std::ranges::copy(payload, expected.begin() + offset);
                ASSERT_EQ(rdmadev_roce_icrc_copy(packet.data(), offset, payload.data(), size),
                          icrc(expected))
                    << size << " bytes at " << offset;
                ASSERT_EQ(packet, expected) << size << " bytes at " << offset;
            }
        }
    }
}

TEST(IcrcGather, CopiesExactlyItsStretchesAndIsRightWhereverTheyLie)
{
    const Mapping source(8192);
    fill_pattern(source.bytes(), kOwnSeed);
    source.protect(PROT_READ);
    std::mt19937 random{1}; // NOLINT(cert-msc*)
    // Half of the sizes are multiples of 64, so that edges often meet those of the routine's steps.
    const auto up_to = [&](uint32_t most) {
        const auto value = static_cast<uint32_t>(random() % (most + 1));
        return random() % 2 == 0 ? value : value / 64 * 64;
    };
    for (uint32_t round = 0; round < 4000; ++round) {
        const Version &version = kVersions.at(round % 2);
        const uint32_t start = version.shortest + 4 * (round % 7);
        std::vector<roce::Stretch> stretches(1 + round % 5);
        uint32_t end = start;
        for (roce::Stretch &stretch : stretches) {
            const uint32_t size = roce::Stretch::kShortest + up_to(400);
            const auto from =
                round % 3 == 0 ? source.bytes().last(size) : source.bytes().first(size);
            stretch = {end + (random() % 2 == 0 ? 0 : up_to(200)), size, from.data()};
            end = stretch.offset + size;
        }
        end += up_to(300);
        Bytes packet = random_packet(version, (end + 3) / 4 * 4, round);
        Bytes expected = packet;
        for (const roce::Stretch &stretch : stretches) {
            std::memcpy(&expected.at(stretch.offset), stretch.from, stretch.size);
        }
        ASSERT_EQ(roce::icrc_gather(packet.data(), start, end, stretches), icrc(expected)) << round;
        ASSERT_EQ(packet, expected) << round;
    }
}

TEST_P(Icrc, WritesNothingAndReadsNothingOutsideThePacket)
{
    const Mapping memory(8192);
    for (const Version &version : kVersions) {
        memory.protect(PROT_READ | PROT_WRITE);
        std::ranges::fill(memory.bytes(), version.first_byte);
        memory.protect(PROT_READ);
        for (uint32_t length = version.shortest; length <= kLongest; length += 4) {
            for (const auto packet : {memory.bytes().first(length), memory.bytes().last(length)}) {
                ASSERT_EQ(library_icrc(packet), icrc(packet)) << length;
            }
        }
    }
}

TEST_P(Icrc, IsRightInBatchesOfAnySizeAndMix)
{
    for (const uint32_t spread : {1U, 23U, 1035U}) {
        for (uint32_t count = 0; count <= 70; ++count) {
            std::vector<Bytes> packets;
            std::vector<rdmadev_roce_packet> batch;
            for (uint32_t index = 0; index < count; ++index) {
                // All of one family, all of the other, and both.
                const Version &version = kVersions.at((count % 3 == 2 ? index / 3 : count % 3) % 2);
                const uint32_t length = version.shortest + 4 * ((index * 397 + count) % spread);
                packets.push_back(random_packet(version, length, index));
                batch.push_back({.ip = packets.back().data(), .length = length});
            }
            GetParam()(batch);
            for (uint32_t index = 0; index < count; ++index) {
                ASSERT_EQ(batch[index].icrc, icrc(packets[index])) << index << " of " << count;
            }
        }
    }
}

} // namespace
} // namespace rdmadev::test
