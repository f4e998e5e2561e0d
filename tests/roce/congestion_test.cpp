// SPDX-License-Identifier: BSD-3-Clause
// Congestion marks, notifications and the window, packet by packet. tests/sim has their effect.
#include "scenes.hpp"

namespace rdmadev::test {
namespace {

using Packets = std::vector<Packet>;

constexpr uint8_t kMarked = 3;

Packet marked(Packet packet)
{
    packet.tos = kMarked;
    return packet;
}

Settings controlled(Settings settings = {})
{
    settings.congestion_control = true;
    return settings;
}

TEST(Notification, AMarkDrawsOneInEachIntervalAndThePacketCounts)
{
    for (const Subnet &subnet : {kIpv4, kIpv6}) {
        Dialogue d(controlled({.subnet = subnet, .own_psn = 0}));
        const auto write = [&](uint32_t psn) { return pkt::write_only(psn, d.memory.remote(), 8); };
        d.say({write(0), marked(write(1)), marked(write(2))});
        const Packets heard = d.hear();
        ASSERT_EQ(heard.size(), 2U);
        EXPECT_EQ(heard[0].op, Op::kCnp);
        EXPECT_EQ(heard[0].congestion, 0x40);
        EXPECT_EQ(heard[0].payload, Bytes(16));
        EXPECT_EQ(summary(heard[1]), "Ack 2");
        d.net.run_for(49us);
        EXPECT_EQ(d.reply_to(marked(write(3))), "Ack 3");
        d.net.run_for(1us);
        EXPECT_EQ(d.reply_to(marked(write(4))), "Cnp 0, Ack 4");
        EXPECT_EQ(d.node.count("np_ecn_marked_roce_packets"), 4U);
        EXPECT_EQ(d.node.count("np_cnp_sent"), 2U);
    }
}

TEST(Notification, NoneForAnAckAStrangerADamagedPacketOrTheOtherCodepoints)
{
    Dialogue d(controlled());
    d.say(marked(pkt::ack(0)));
    Packet packet = d.addressed(marked(pkt::write_only(0, d.memory.remote(), 8)));
    Bytes damaged = encode(packet);
    damaged.back() ^= std::byte{1};
    d.deliver(damaged);
    packet.from = kStranger;
    d.deliver(encode(packet));
    EXPECT_EQ(d.heard(), "");
    for (const uint8_t codepoint : {uint8_t{1}, uint8_t{2}}) {
        packet = pkt::write_only(codepoint - 1U, d.memory.remote(), 8);
        packet.tos = codepoint;
        EXPECT_EQ(d.reply_to(packet), "Ack " + std::to_string(codepoint - 1));
    }
}

/// How long a UC QP takes over a long WRITE.
Nanos time_to_write(Dialogue &d)
{
    const Nanos start = d.net.now();
    d.side.post(d.write(32768));
    EXPECT_TRUE(d.net.run_until([&] { return !outcomes(d.side.send_cq).empty(); }));
    return d.net.now() - start;
}

TEST(Throttle, EachNotificationHalvesTheRateAndQuietRestoresIt)
{
    Dialogue d(controlled({.side = {.type = RDMADEV_QPT_UC}}));
    EXPECT_LT(time_to_write(d), 1us);
    d.say({pkt::cnp(), pkt::cnp()});
    const Nanos at_a_quarter = time_to_write(d);
    EXPECT_GT(at_a_quarter, 10us); // 32 KiB at 25 Gb/s.
    EXPECT_LT(at_a_quarter, 14us);
    d.say(pkt::cnp());
    EXPECT_LT(abs(time_to_write(d) - 2 * at_a_quarter), 1us);
    d.net.run_for(2ms);
    EXPECT_LT(time_to_write(d), 1us);
    EXPECT_EQ(d.node.count("rp_cnp_handled"), 3U);
}

TEST(Throttle, SlowsReadResponsesButNotAcks)
{
    Dialogue d(controlled());
    for (int count = 0; count < 10; ++count) {
        d.say(pkt::cnp());
    }
    d.side.post(d.write(8 * kMtu));
    EXPECT_EQ(d.hear().size(), 1U);
    EXPECT_EQ(d.reply_to(pkt::write_only(0, d.memory.remote(), 8)), "Ack 0");
    EXPECT_EQ(d.reply_to(pkt::read(1, d.memory.remote(), 8 * kMtu)), "");
    d.net.run_for(kTimeout / 2);
    EXPECT_EQ(d.hear().size(), 15U);
}

TEST(Throttle, IgnoresAStrangersNotificationAndAnyWhenTurnedOff)
{
    Dialogue on(controlled());
    Packet forged = on.addressed(pkt::cnp());
    forged.from = kStranger;
    on.deliver(encode(forged));
    EXPECT_EQ(on.node.count("rx_wrong_peer"), 1U);

    Dialogue off;
    EXPECT_EQ(off.reply_to({pkt::cnp(), marked(pkt::write_only(0, off.memory.remote(), 8))}),
              "Ack 0");
    EXPECT_EQ(off.node.count("rp_cnp_ignored"), 1U);
    EXPECT_EQ(on.node.count("rp_cnp_handled") + off.node.count("rp_cnp_handled"), 0U);
}

/// A requester that always has more to send.
class Rounds : public testing::Test {
protected:
    Rounds()
    {
        for (int count = 0; count < 100; ++count) {
            d.side.post(d.write(32768));
        }
    }

    /// Acknowledges all that is in flight after @p delay, in so many bursts. Returns how much.
    size_t round(Nanos delay, size_t bursts)
    {
        d.hear();
        const auto sent =
            static_cast<uint32_t>(d.node.count("tx_packets") - d.node.count("tail_probes"));
        const uint32_t flight = sent - acknowledged_;
        d.net.run_for(delay);
        for (size_t burst = 1; burst <= bursts; ++burst) {
            d.say(pkt::ack(static_cast<uint32_t>(acknowledged_ + flight * burst / bursts - 1)));
        }
        acknowledged_ = sent;
        return flight;
    }

    Dialogue d{controlled({.device = ",window=128", .selective_recovery = true})};

private:
    uint32_t acknowledged_ = 0;
};

TEST_F(Rounds, TheWindowDoublesUpToItsLimit)
{
    for (const size_t expected : {32, 64, 128, 128}) {
        EXPECT_EQ(round(20us, 4), expected);
    }
    EXPECT_EQ(d.node.count("window_cuts"), 0U);
}

TEST_F(Rounds, AQueueCutsIt)
{
    for (const Nanos delay : {20us, 20us, 20us, 90us, 90us, 90us}) {
        round(delay, 4);
    }
    EXPECT_LE(round(20us, 4), 64U);
}

TEST_F(Rounds, APeerThatIsPolledSeldomDoesNot)
{
    for (const Nanos delay : {20us, 20us, 20us, 900us, 900us, 900us}) {
        round(delay, 1);
    }
    EXPECT_EQ(round(20us, 1), 128U);
}

} // namespace
} // namespace rdmadev::test
