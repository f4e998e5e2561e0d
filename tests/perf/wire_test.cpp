// SPDX-License-Identifier: BSD-3-Clause
// Whole measurements, with a tap on the ports.
#include "measure.hpp"

#include <rdmadev/roce.h>

#include <gtest/gtest.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>

#include <cstring>
#include <functional>
#include <map>

namespace rdmadev::perf {
namespace {

using Frame = std::span<uint8_t>;

constexpr size_t kOpcodeOffset = 42;
constexpr size_t kAckSize = 62;
constexpr size_t kIcrcSize = 4;
constexpr uint8_t kReadRequest = 12;

/// Shows a function every frame longer than an ACK that the stations receive.
class Tap {
public:
    Tap(const Testbed &testbed, std::function<void(Frame)> see) : see_(std::move(see))
    {
        for (const Station &station : testbed.stations()) {
            const uint16_t port = station.port->id();
            callbacks_[port] = rte_eth_add_rx_callback(port, 0, on_burst, this);
        }
    }
    Tap(const Tap &) = delete;
    Tap &operator=(const Tap &) = delete;

    ~Tap()
    {
        for (const auto &[port, callback] : callbacks_) {
            rte_eth_remove_rx_callback(port, 0, callback);
            rte_free(const_cast<rte_eth_rxtx_callback *>(callback));
        }
    }

private:
    static uint16_t on_burst(uint16_t /*port*/, uint16_t /*queue*/, rte_mbuf **mbufs,
                             uint16_t count, uint16_t /*room*/, void *tap)
    {
        for (rte_mbuf *mbuf : std::span{mbufs, count}) {
            if (mbuf->data_len > kAckSize) {
                static_cast<Tap *>(tap)->see_({rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len});
            }
        }
        return count;
    }

    std::function<void(Frame)> see_;
    std::map<uint16_t, const rte_eth_rxtx_callback *> callbacks_;
};

/// Changes a byte near the end of a payload or of an atomic's result.
void damage(Frame frame)
{
    if (frame[kOpcodeOffset] != kReadRequest) {
        frame[frame.size() - kIcrcSize - 2] ^= 1U;
    }
}

void damage_and_reseal(Frame frame)
{
    damage(frame);
    const Frame covered = frame.first(frame.size() - kIcrcSize).subspan(RTE_ETHER_HDR_LEN);
    rdmadev_roce_packet packet{covered.data(), static_cast<uint32_t>(covered.size())};
    rdmadev_roce_icrc(&packet, 1);
    const rte_le32_t icrc = rte_cpu_to_le_32(packet.icrc);
    std::memcpy(frame.last(kIcrcSize).data(), &icrc, kIcrcSize);
}

Result measure_tapped(Options options, std::function<void(Frame)> see)
{
    options.iterations = 100;
    const Testbed testbed(options);
    const Tap tap(testbed, std::move(see));
    return measure(testbed, make_plan(options).at(0), [](const Result &) {});
}

TEST(PerfWire, VerifyFailsEveryTestWhoseDataChangesUnderAValidIcrc)
{
    for (const perf::Test &test : kTests) {
        const Result result =
            measure_tapped({.tests = {test}, .sizes = {8}, .verify = true}, damage_and_reseal);
        EXPECT_TRUE(result.error.starts_with("verification failed"))
            << test.name << ": " << result.error;
        EXPECT_FALSE(result.verified()) << test.name;
    }
}

TEST(PerfWire, BareChecksTheIcrc)
{
    const Result result = measure_tapped({.tests = parse_tests("bare"), .sizes = {8}}, damage);
    EXPECT_NE(result.error.find("wrong ICRC"), std::string::npos) << result.error;
}

TEST(PerfWire, BareSendsTheFramesThatAWriteDoes)
{
    const auto lengths_by_opcode = [](const char *test, uint32_t size) {
        std::map<uint8_t, size_t> lengths;
        const Result result = measure_tapped(
            {.mtu = 1024, .tests = parse_tests(test), .sizes = {size}, .beside_bare = false},
            [&](Frame frame) { lengths[frame[kOpcodeOffset]] = frame.size(); });
        EXPECT_EQ(result.error, "");
        return lengths;
    };
    for (const uint32_t size : {0, 1, 1024, 3001}) {
        const auto bare = lengths_by_opcode("bare", size);
        EXPECT_EQ(bare.size(), size > 1024 ? 3U : 1U);
        EXPECT_EQ(bare, lengths_by_opcode("write_bw", size)) << size;
    }
}

} // namespace
} // namespace rdmadev::perf
