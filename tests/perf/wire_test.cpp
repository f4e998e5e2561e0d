// SPDX-License-Identifier: BSD-3-Clause
// Whole measurements, with a tap on the ports.
#include "client.hpp"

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
constexpr size_t kQpOffset = 47;
constexpr uint32_t kControlQp = 0x10;
constexpr size_t kAckSize = 62;
constexpr size_t kEmptyWriteSize = 74;
constexpr size_t kIcrcSize = 4;
constexpr uint8_t kWriteOnly = 10;
constexpr uint8_t kReadRequest = 12;

/// Shows a function every frame longer than an ACK that the stations receive, but for the
/// connection manager's and the control QP's.
class Tap {
public:
    Tap(const Testbed &testbed, std::function<void(Frame)> see) : see_(std::move(see))
    {
        for (const Station &station : testbed.stations()) {
            const uint16_t port = station.port()->id();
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
            const Frame frame{rte_pktmbuf_mtod(mbuf, uint8_t *), mbuf->data_len};
            if (frame.size() > kAckSize && frame[kQpOffset + 2] != 1 &&
                frame[kQpOffset + 2] != kControlQp) {
                static_cast<Tap *>(tap)->see_(frame);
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
    if (frame[kOpcodeOffset] != kReadRequest && frame.size() != kEmptyWriteSize) {
        frame[frame.size() - kIcrcSize - 2] ^= 1U;
    }
}

void reseal(Frame frame)
{
    const Frame covered = frame.first(frame.size() - kIcrcSize).subspan(RTE_ETHER_HDR_LEN);
    rdmadev_roce_packet packet{covered.data(), static_cast<uint32_t>(covered.size())};
    rdmadev_roce_icrc(&packet, 1);
    const rte_le32_t icrc = rte_cpu_to_le_32(packet.icrc);
    std::memcpy(frame.last(kIcrcSize).data(), &icrc, kIcrcSize);
}

void damage_and_reseal(Frame frame)
{
    damage(frame);
    reseal(frame);
}

Result measure_tapped(Options options, std::function<void(Frame)> see)
{
    options.iterations = 100;
    Testbed testbed(options);
    const Tap tap(testbed, std::move(see));
    Client client(testbed, options);
    const std::vector<Case> plan = make_plan(options);
    try {
        client.connect(control_timeout(plan));
        client.measure(plan.at(0), [](const Result &) {});
    } catch (const std::runtime_error &) {
        EXPECT_TRUE(client.give_up().buffers_returned);
    }
    return client.result();
}

TEST(PerfWire, VerifyFailsEveryTestWhoseDataChangesUnderAValidIcrc)
{
    const std::map<rdmadev_qp_type, std::vector<perf::Test>> tests{
        {RDMADEV_QPT_RC,
         parse_tests(
             "bare,write_bw,read_bw,send_bw,atomic_bw,write_lat,read_lat,send_lat,atomic_lat")},
        {RDMADEV_QPT_UC, parse_tests("write_bw,send_bw,write_lat,send_lat")},
        {RDMADEV_QPT_UD, parse_tests("send_bw,send_lat")},
    };
    for (const auto &[transport, possible] : tests) {
        for (const perf::Test &test : possible) {
            const Result result = measure_tapped(
                {.tests = {test}, .sizes = {8}, .transport = transport, .verify = true},
                damage_and_reseal);
            EXPECT_TRUE(result.error.starts_with("verification failed") && !result.verified())
                << test.name << " over " << rdmadev_qp_type_name(transport) << ": " << result.error;
        }
    }
}

TEST(PerfWire, VerifyFailsAChannelWhoseDataChangesInEitherDirection)
{
    constexpr size_t kLastByteOfSource = 29;
    constexpr size_t kInsideMessage = 500;
    const std::vector<std::tuple<const char *, bool, uint8_t>> cases{{"channel_bw", false, 1},
                                                                     {"channel_bw", true, 1},
                                                                     {"channel_bw", true, 2},
                                                                     {"channel_lat", false, 2}};
    for (const auto &[test, echo, host] : cases) {
        const Result result = measure_tapped(
            {.tests = parse_tests(test), .sizes = {3001}, .echo = echo, .verify = true},
            [&](Frame frame) {
                if (frame.size() > 2 * kInsideMessage && frame[kLastByteOfSource] == host) {
                    frame[kInsideMessage] ^= 1U;
                    reseal(frame);
                }
            });
        EXPECT_TRUE(result.error.starts_with("verification failed"))
            << test << ": " << result.error;
    }
}

/// Connects a QP of its own to a server, with this private data, and returns how that ended.
rdmadev_cm_event knock(Testbed &testbed, Server &server, std::span<const std::byte> data)
{
    const Station &station = testbed.station(Role::kClient);
    const Cq cq(station.worker(0), 1);
    Qp qp(station.worker(0), {.pd = station.pd(), .send_cq = cq, .recv_cq = cq});
    qp.connect(
        {testbed.station(Role::kServer).info().gid, kDefaultPort},
        {.private_data = data.data(), .private_data_len = static_cast<uint32_t>(data.size())});
    rdmadev_cm_event event{};
    while (rdmadev_cm_poll(station.worker(0), &event, 1) == 0) {
        station.poll(1);
        server.step();
    }
    return event;
}

TEST(PerfWire, AListenerRefusesWhatIsNotAGreetingAndListensOn)
{
    const Options options;
    Testbed testbed(options);
    Server server(testbed, options, {});
    const std::vector<std::pair<std::vector<std::byte>, const char *>> wrong{
        {{}, "not from this version"},
        {message::encode(message::Hello{.lcores = 0, .mtu = 1024, .timeout = 14}), "out of range"},
        {message::encode(message::Lane{}), "not running"},
        {message::encode(message::Goodbye{}), "out of turn"},
    };
    for (const auto &[data, why] : wrong) {
        const auto refusal =
            message::expect<message::Refusal>(private_message(knock(testbed, server, data)));
        EXPECT_NE(refusal.why.find(why), std::string::npos) << refusal.why;
    }
    const auto hello = message::encode(message::Hello{.lcores = 1, .mtu = 1024, .timeout = 14});
    EXPECT_EQ(knock(testbed, server, hello).type, RDMADEV_CM_ESTABLISHED);
}

TEST(PerfWire, AListenerReportsItsOwnSymptomBesideThePeersCause)
{
    Testbed testbed(Options{});
    Server server(testbed, {.listen = true}, {});
    Side client(testbed, Role::kClient);
    client.control.connect({testbed.station(Role::kServer).info().gid, kDefaultPort},
                           client.hello(20));
    for (unsigned turns_left = 100; turns_left > 0;) {
        client.turn();
        server.step();
        turns_left -= client.control.outcome() ? 1 : 0;
    }
    client.control.send(message::Failed{"a cause"});
    client.turn();
    try {
        throw Symptom("a symptom");
    } catch (const Symptom &) {
        EXPECT_EQ(server.give_up().error, "the peer gave up: a cause\nAt this end: a symptom");
    }
}

TEST(PerfWire, BareChecksTheIcrc)
{
    const Result result = measure_tapped({.tests = parse_tests("bare"), .sizes = {8}}, damage);
    EXPECT_NE(result.error.find("wrong ICRC"), std::string::npos) << result.error;
}

TEST(PerfWire, BareSendsTheFramesThatTheTestDoes)
{
    const auto lengths_by_opcode = [](const char *test, uint32_t size, bool of_bare) {
        std::map<uint8_t, size_t> lengths;
        const Result result = measure_tapped(
            {.mtu = 1024, .tests = parse_tests(test), .sizes = {size}}, [&](Frame frame) {
                // A ping-pong ends with an empty WRITE.
                const bool flush =
                    frame[kOpcodeOffset] == kWriteOnly && test == std::string_view{"send_lat"};
                if ((frame[kQpOffset + 2] < kControlQp) == of_bare && !flush) {
                    lengths[frame[kOpcodeOffset]] = frame.size();
                }
            });
        EXPECT_EQ(result.error, "");
        return lengths;
    };
    const std::vector<std::pair<const char *, uint32_t>> cases{
        {"write_bw", 0},    {"write_bw", 1}, {"write_bw", 1024},
        {"write_bw", 3001}, {"send_lat", 8}, {"send_lat", 3001}};
    for (const auto &[test, size] : cases) {
        const auto bare = lengths_by_opcode(test, size, true);
        EXPECT_EQ(bare.size(), size > 1024 ? 3U : 1U);
        EXPECT_EQ(bare, lengths_by_opcode(test, size, false)) << test << ' ' << size;
    }
}

} // namespace
} // namespace rdmadev::perf
