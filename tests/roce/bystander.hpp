// SPDX-License-Identifier: BSD-3-Clause
#pragma once

#include "scenes.hpp"

#include <algorithm>

namespace rdmadev::test {

/// A dialogue that must go on whatever the subnet's stranger does to the device. Between its turns
/// the network records nothing.
class Bystander : public Dialogue {
public:
    explicit Bystander(const Settings &chosen = {}) : Dialogue(chosen) { net.recording = false; }

    /// With no time passing, takes a WRITE of two packets and completes one of its own. With
    /// selective recovery the peer's packets come in the wrong order, and only once.
    void expect_to_work()
    {
        constexpr uint32_t kTail = 8;
        const uint32_t size = settings.mtu + kTail;
        fill_pattern(memory.bytes(0, size), kOwnSeed);
        std::array packets{
            pkt::write(Op::kWriteFirst, 2 * turns_, memory.remote(), size, settings.mtu),
            pkt::data(Op::kWriteLast, 2 * turns_ + 1, kTail, settings.mtu)};
        if (side.qp.query().selective_recovery) {
            std::ranges::reverse(packets);
        }
        net.log.clear();
        net.recording = true;
        for (const Packet &packet : packets) {
            say(packet);
        }
        EXPECT_TRUE(placed(size)) << "in the bystander's memory";
        side.post(write(kTail).id(turns_));
        net.settle();
        EXPECT_TRUE(has_sent(Op::kWriteOnly)) << "the bystander's WRITE did not leave";
        say(pkt::ack(turns_));
        EXPECT_EQ(sends(), std::to_string(turns_) + " SUCCESS") << "of the bystander";
        net.recording = false;
        ++turns_;
    }

private:
    [[nodiscard]] bool has_sent(Op op) const
    {
        return std::ranges::any_of(net.log, [&](const Frame &frame) {
            return frame.packet && frame.packet->op == op &&
                   frame.packet->to == settings.subnet.peer;
        });
    }

    uint32_t turns_ = 0;
};

} // namespace rdmadev::test
