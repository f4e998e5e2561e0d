// SPDX-License-Identifier: BSD-3-Clause
// The driver's parser and ICRC, on frames that other stacks sent.

#include "roce/icrc.hpp"
#include "roce/packet.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <vector>

namespace rdmadev::roce {
namespace {

namespace fs = std::filesystem;
using Bytes = std::vector<std::byte>;
using Lines = std::vector<std::string>;

/// Meson names the folders.
fs::path folder(const char *variable)
{
    const char *value = std::getenv(variable); // NOLINT(concurrency-mt-unsafe): one thread.
    return value == nullptr ? "" : value;
}

/// The RoCEv2 frames, as libpcap and not the parser under test picks them.
std::vector<Bytes> read_frames(const fs::path &file)
{
    std::array<char, PCAP_ERRBUF_SIZE> error{};
    const std::unique_ptr<pcap_t, void (*)(pcap_t *)> capture(
        pcap_open_offline(file.c_str(), error.data()), pcap_close);
    if (!capture) {
        throw std::runtime_error(fmt::format("{}: {}", file.string(), error.data()));
    }
    bpf_program filter{};
    if (pcap_datalink(capture.get()) != DLT_EN10MB ||
        pcap_compile(capture.get(), &filter, "udp dst port 4791 or (vlan and udp dst port 4791)", 1,
                     0) != 0) {
        throw std::runtime_error(file.string() + " is no Ethernet capture");
    }
    std::vector<Bytes> frames;
    pcap_pkthdr *header = nullptr;
    const u_char *data = nullptr;
    int result = 0;
    while ((result = pcap_next_ex(capture.get(), &header, &data)) == 1) {
        if (pcap_offline_filter(&filter, header, data) != 0) {
            const auto bytes = std::as_bytes(std::span(data, header->caplen));
            frames.emplace_back(bytes.begin(), bytes.end());
        }
    }
    pcap_freecode(&filter);
    if (result != PCAP_ERROR_BREAK) {
        throw std::runtime_error(fmt::format("{}: {}", file.string(), pcap_geterr(capture.get())));
    }
    return frames;
}

std::vector<Bytes> own_frames(const std::string &name)
{
    return read_frames(folder("RDMADEV_CAPTURES") / (name + ".pcap"));
}

IpAddress destination_of(const Frame &frame)
{
    return IpAddress(frame.type == RTE_ETHER_TYPE_IPV4 ? frame.network.subspan(16, 4)
                                                       : frame.network.subspan(24, 16));
}

/// Takes a frame in as the station that it is addressed to would.
rdmadev_roce_packet receive(const Bytes &frame)
{
    const bool tagged = load16(&frame.at(kEthernetSize - 1) - 1) == RTE_ETHER_TYPE_VLAN;
    const uint16_t vlan = tagged ? load16(&frame.at(kEthernetSize)) & 0xfffU : 0;
    const Frame parsed = Frame::parse(frame, {}, vlan).value();
    const Station self{parsed.to, destination_of(parsed)};
    rdmadev_roce_packet packet{};
    if (FrameFilter(self).classify(parsed, packet) != FrameFilter::Verdict::roce) {
        throw std::runtime_error("the filter refuses a frame");
    }
    return packet;
}

/// Checks every frame of every capture, and returns how many there were.
size_t check_folder(const fs::path &path)
{
    size_t count = 0;
    for (const auto &entry : fs::directory_iterator(path)) {
        const fs::path &file = entry.path();
        if (file.extension() != ".pcap" && file.extension() != ".pcapng") {
            continue;
        }
        SCOPED_TRACE(file.string());
        const auto frames = read_frames(file);
        for (const IcrcRoutine routine : icrc_routines()) {
            std::vector<rdmadev_roce_packet> burst(frames.size());
            std::ranges::transform(frames, burst.begin(), receive);
            routine(burst);
            for (rdmadev_roce_packet &received : burst) {
                SCOPED_TRACE(fmt::format("RoCEv2 frame {}", &received - burst.data() + 1));
                if (*static_cast<const uint8_t *>(received.ip) >> 4U == 6) {
                    align_with_ipv4(received);
                }
                const Packet packet(received);
                EXPECT_EQ(received.icrc, packet.icrc());
                // A congestion notice belongs to no transport.
                if (packet.transport() <= Transport::ud) {
                    const OpcodeInfo info = describe(packet.opcode());
                    EXPECT_NE(info.operation, Operation::unknown);
                    EXPECT_GE(packet.payload_size(info), 0);
                }
            }
        }
        count += frames.size();
    }
    return count;
}

TEST(Captures, EverySoftRoceFrameParsesAndPassesTheIcrc)
{
    EXPECT_EQ(check_folder(folder("RDMADEV_CAPTURES")), 312U);
}

TEST(Captures, EveryFurtherFrameParsesAndPassesTheIcrc)
{
    const fs::path path = folder("RDMADEV_FURTHER_CAPTURES");
    if (path.empty()) {
        GTEST_SKIP() << "no folder was given (devtools/test --captures, or Meson's -Dcaptures)";
    }
    const size_t count = check_folder(path);
    EXPECT_GT(count, 0U) << path << " holds no RoCEv2 frame";
    fmt::print("checked {} frames\n", count);
}

TEST(Captures, AFlippedBitFailsTheIcrcUnlessRoutersMayFlipIt)
{
    // TOS, TTL, both checksums, and the BTH's congestion bits.
    constexpr std::array kVariant{1U, 8U, 10U, 11U, 26U, 27U, 32U};
    auto frames = own_frames("rc-send-inv");
    ASSERT_FALSE(frames.empty());
    for (Bytes &frame : frames) {
        rdmadev_roce_packet packet = receive(frame);
        for (uint32_t bit = 0; bit < (packet.length + kIcrcSize) * 8; ++bit) {
            const auto mask = static_cast<std::byte>(1U << bit % 8);
            frame[kEthernetSize + bit / 8] ^= mask;
            for (const IcrcRoutine routine : icrc_routines()) {
                routine({&packet, 1});
                ASSERT_EQ(packet.icrc == Packet(packet).icrc(),
                          std::ranges::count(kVariant, bit / 8) == 1)
                    << "bit " << bit << " of a packet of " << packet.length << " bytes";
            }
            frame[kEthernetSize + bit / 8] ^= mask;
        }
    }
}

/// What the parser makes of a frame, leaving out addresses.
std::string decode(const Bytes &frame)
{
    constexpr std::array kNames{"?", "SEND", "WRITE", "READ", "ATOMIC", "DATA", "ACK", "RESULT"};
    constexpr std::array kPlaces{" middle", " last", " first", ""};
    const Packet packet(receive(frame));
    const OpcodeInfo info = describe(packet.opcode());
    std::string text = fmt::format("{:x} {}{}", packet.psn().value(),
                                   kNames.at(static_cast<size_t>(info.operation)),
                                   kPlaces.at((info.first ? 2 : 0) + (info.last ? 1 : 0)));
    if (info.has_reth()) {
        text += fmt::format(" key={:x} length={}", packet.remote_key(), packet.dma_length());
    }
    if (info.operation == Operation::atomic) {
        text += fmt::format(" {}={:x} compare={:x}",
                            packet.opcode() == Opcode::fetch_add ? "add" : "swap",
                            packet.swap_or_add(), packet.compare());
    }
    if (info.has_aeth()) {
        text += fmt::format(" syndrome={:x} msn={}", packet.syndrome(), packet.msn());
    }
    if (info.operation == Operation::atomic_acknowledge) {
        text += fmt::format(" old={:x}", packet.original_value());
    }
    if (info.trailer != Trailer::none) {
        text += fmt::format(" {}={:x}", info.trailer == Trailer::immediate ? "imm" : "invalidate",
                            packet.trailer(info));
    }
    if (const int32_t size = packet.payload_size(info); size != 0) {
        text += fmt::format(" +{}", size);
    }
    return text;
}

Lines decode_all(const std::string &name)
{
    Lines lines;
    std::ranges::transform(own_frames(name), std::back_inserter(lines), decode);
    return lines;
}

Lines decode_requests(const std::string &name)
{
    Lines lines = decode_all(name);
    std::erase_if(lines, [](const auto &line) { return line.find(" ACK ") != std::string::npos; });
    return lines;
}

TEST(KnownAnswers, Send)
{
    EXPECT_EQ(decode_requests("rc-send"),
              (Lines{"100 SEND", "101 SEND +13", "102 SEND +1024", "103 SEND first +1024",
                     "104 SEND middle +1024", "105 SEND last +453", "106 SEND imm=1020304 +14",
                     "107 SEND first +1024", "108 SEND last imm=1020304 +3", "109 SEND +16",
                     "10a SEND +16"}));
}

TEST(KnownAnswers, Write)
{
    EXPECT_EQ(decode_requests("rc-write"),
              (Lines{"100 WRITE key=213 length=0", "101 WRITE key=213 length=13 +13",
                     "102 WRITE first key=213 length=2501 +1024", "103 WRITE middle +1024",
                     "104 WRITE last +453"}));
    EXPECT_EQ(decode_requests("rc-write-imm"),
              (Lines{"100 WRITE key=213 length=0 imm=1020304",
                     "101 WRITE key=213 length=13 imm=1020304 +13",
                     "102 WRITE first key=213 length=2501 +1024", "103 WRITE middle +1024",
                     "104 WRITE last imm=1020304 +453"}));
}

TEST(KnownAnswers, Read)
{
    EXPECT_EQ(
        decode_all("rc-read"),
        (Lines{"100 READ key=213 length=0", "100 DATA syndrome=1f msn=1",
               "101 READ key=213 length=13", "101 DATA syndrome=1f msn=2 +13",
               "102 READ key=213 length=3501", "102 DATA first syndrome=1f msn=3 +1024",
               "103 DATA middle +1024", "104 DATA middle +1024",
               "105 DATA last syndrome=1f msn=3 +429", "106 READ key=213 length=2048",
               "106 DATA first syndrome=1f msn=4 +1024", "107 DATA last syndrome=1f msn=4 +1024"}));
}

TEST(KnownAnswers, AReadResumesAfterTheLastResponseThatArrived)
{
    const auto frames = own_frames("rc-read-loss");
    EXPECT_EQ(decode(frames.at(0)), "100 READ key=213 length=4500");
    EXPECT_EQ(decode(frames.at(5)), "102 READ key=213 length=2452");
    EXPECT_EQ(Packet(receive(frames.at(0))).remote_address(), 0x560a82613000U);
    EXPECT_EQ(Packet(receive(frames.at(5))).remote_address(), 0x560a82613000U + 2048);
}

TEST(KnownAnswers, Atomics)
{
    EXPECT_EQ(
        decode_all("rc-fetch-add"),
        (Lines{"100 ATOMIC add=10 compare=0", //
               "100 RESULT syndrome=1f msn=1 old=102030405060708", "101 ATOMIC add=10 compare=0",
               "101 RESULT syndrome=1f msn=2 old=102030405060718"}));
    EXPECT_EQ(decode_all("rc-compare-swap"),
              (Lines{"100 ATOMIC swap=1112131415161718 compare=102030405060708",
                     "100 RESULT syndrome=1f msn=1 old=102030405060708",
                     "101 ATOMIC swap=1112131415161718 compare=102030405060708",
                     "101 RESULT syndrome=1f msn=2 old=1112131415161718"}));
}

TEST(KnownAnswers, SendWithInvalidate)
{
    EXPECT_EQ(decode_requests("rc-send-inv"),
              (Lines{"100 WRITE key=80001d5 length=13 +13", "101 SEND invalidate=80001d5 +13",
                     "102 SEND first +1024", "103 SEND last invalidate=80002b0 +476",
                     "104 WRITE key=80002b0 length=13 +13"}));
}

TEST(KnownAnswers, Naks)
{
    const auto syndrome = [](const char *name, size_t frame) {
        return Syndrome{Packet(receive(own_frames(name).at(frame))).syndrome()};
    };
    EXPECT_EQ(syndrome("rc-nak-access", 1), Syndrome::access_error);
    EXPECT_EQ(syndrome("rc-nak-operational", 1), Syndrome::operational_error);
    EXPECT_EQ(syndrome("rc-nak-sequence", 4), Syndrome::sequence_error);
    EXPECT_EQ(syndrome("rc-nak-sequence", 8), Syndrome::ack);
    EXPECT_EQ(decode_all("rc-nak-sequence").at(4), "102 ACK syndrome=60 msn=0");

    const auto rnr = static_cast<uint8_t>(syndrome("rc-rnr-nak", 1));
    EXPECT_EQ(static_cast<Syndrome>(rnr & kSyndromeKind), Syndrome::rnr);
    EXPECT_EQ(rnr & kSyndromeValue, 26);
}

/// The payloads of one operation's packets, joined.
Bytes payloads(const std::vector<Bytes> &frames, Operation operation)
{
    Bytes bytes;
    for (const Bytes &frame : frames) {
        const Packet packet(receive(frame));
        if (const OpcodeInfo info = describe(packet.opcode()); info.operation == operation) {
            std::copy_n(packet.payload(info), packet.payload_size(info), std::back_inserter(bytes));
        }
    }
    return bytes;
}

/// The payloads that messages of these sizes were given.
Bytes pattern(std::initializer_list<unsigned> sizes, unsigned inverted = 0)
{
    Bytes bytes;
    for (const unsigned size : sizes) {
        for (unsigned i = 0; i < size; ++i) {
            bytes.push_back(static_cast<std::byte>(i % 251 ^ inverted));
        }
    }
    return bytes;
}

TEST(KnownAnswers, Payloads)
{
    EXPECT_EQ(payloads(own_frames("rc-send"), Operation::send),
              pattern({13, 1024, 2501, 14, 1027, 16, 16}));
    EXPECT_EQ(payloads(own_frames("rc-send-inv"), Operation::send), pattern({13, 1500}));
    EXPECT_EQ(payloads(own_frames("rc-write-imm"), Operation::write), pattern({13, 2501}));
    EXPECT_EQ(payloads(own_frames("rc-write-long"), Operation::write), pattern({140 * 256}));
    EXPECT_EQ(payloads(own_frames("rc-read"), Operation::read_response),
              pattern({13, 3501, 2048}, 0xff));
}

TEST(KnownAnswers, ALongWriteWrapsThePsnAndAsksForAcksOnTheWay)
{
    uint32_t index = 0;
    std::vector<uint32_t> asking;
    for (const Bytes &frame : own_frames("rc-write-long")) {
        const Packet packet(receive(frame));
        if (packet.opcode() == Opcode::acknowledge) {
            continue;
        }
        EXPECT_EQ(packet.ipv4_source(), RTE_BE32(0xc0000202));
        EXPECT_EQ(packet.dest_qp(), 0x60U);
        EXPECT_EQ(packet.psn().value(), (0xffffc0 + index++) & 0xffffffU);
        if (packet.ack_requested()) {
            asking.push_back(index);
        }
    }
    EXPECT_EQ(asking, (std::vector<uint32_t>{66, 132, 140}));
}

} // namespace
} // namespace rdmadev::roce
