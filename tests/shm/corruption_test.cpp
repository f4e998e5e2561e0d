// SPDX-License-Identifier: BSD-3-Clause
// Stray writes to the memory that workers share.

#include "fixture.hpp"
#include "support/log_capture.hpp"

#include <algorithm>
#include <random>

namespace rdmadev::test {
namespace {

/// The lanes of QPs that are made while it lives, which only their own ends can write to.
class NewLanes {
public:
    [[nodiscard]] std::vector<std::span<std::byte>> all() const
    {
        auto lanes = mappings_of(kName, true);
        std::erase_if(lanes, [this](auto lane) {
            return std::ranges::count(before_, lane.data(), &std::span<std::byte>::data) != 0;
        });
        return lanes;
    }

private:
    static constexpr std::string_view kName = "rdmadev-lane";
    std::vector<std::span<std::byte>> before_ = mappings_of(kName, true);
};

/// Changes a few of the bytes that have been written, and so mean something.
void damage(std::span<std::byte> memory, std::mt19937 &random)
{
    std::vector<size_t> used;
    for (const size_t start : {size_t{0}, memory.size() / 2}) {
        for (size_t at = start; at < start + 2048; at += 4) {
            if (std::ranges::count(memory.subspan(at & ~size_t{7}, 8), std::byte{}) != 8) {
                used.push_back(at);
            }
        }
    }
    for (auto count = 1 + random() % 3; count != 0 && !used.empty(); --count) {
        memory[used[random() % used.size()] + random() % 4] = static_cast<std::byte>(random());
    }
}

using Corrupt = TwoStations;

TEST_F(Corrupt, AnOpcodeFailsBothEndsAndSaysWhy)
{
    const NewLanes lanes;
    Side c(near.host);
    Side d(far.host);
    connect(c, d, patient());
    constexpr uint32_t kMark = 0x6d61726b;
    c.post(wr::send({}).imm(kMark));
    settle();
    for (const auto lane : lanes.all()) {
        // The immediate lies four bytes after the opcode.
        const auto found = std::ranges::search(lane, std::as_bytes(std::span{&kMark, 1}));
        if (!found.empty()) {
            found.data()[-4] = std::byte{0x77};
        }
    }
    d.post_recv({});
    EXPECT_EQ(far.host.next_event().type, RDMADEV_EVENT_QP_REQ_ERR);
    EXPECT_EQ(c.next_send().status, RDMADEV_WC_REM_INV_REQ_ERR);
    EXPECT_EQ(d.next_recv().status, RDMADEV_WC_WR_FLUSH_ERR);
}

TEST_F(Corrupt, LanesHarmNothingButTheirOwnQps)
{
    const LogCapture quiet;
    Buffer::shareable = false; // So that all goes through the lanes, between guard pages.
    const Buffer bystanders(far.host.pd, 4096);
    poll_both();
    unsigned failures = 0;
    for (unsigned seed = 0; seed < 400; ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random{seed};
        const NewLanes lanes;
        const SideOptions options{.memory_size = 16384,
                                  .type = seed % 4 == 0 ? RDMADEV_QPT_UC : RDMADEV_QPT_RC};
        Side c(near.host, options);
        Side d(far.host, options);
        connect(c, d, patient());
        d.post_recv(d.memory.sge());
        d.post_recv(d.memory.sge());
        c.post({wr::send(c.memory.sge(0, 20)),
                wr::write(c.memory.sge(0, 9), d.memory.remote()).imm(1)});
        if (options.type == RDMADEV_QPT_RC) {
            c.post({wr::read(c.memory.sge(0, 40), d.memory.remote()),
                    wr::fetch_add(c.memory.sge(0, 8), d.memory.remote(), 1)});
        }
        c.post(wr::write(c.memory.sge(0, 9000), d.memory.remote()));
        for (Station *next : {&near, &far, &near, &far}) {
            next->host.worker.poll();
            if (random() % 2 == 0) {
                damage(lanes.all().at(random() % 2), random);
            }
        }
        a.complete(wr::fetch_add(a.memory.sge(0, 8), {bystanders.addr(), bystanders.mr.rkey()}, 1));
        failures += c.state() != RDMADEV_QPS_RTS || d.state() != RDMADEV_QPS_RTS ? 1 : 0;

        check(rdmadev_qp_drain(c.qp));
        check(rdmadev_qp_drain(d.qp));
        near.host.take(c.send_cq, options.type == RDMADEV_QPT_RC ? 5 : 3);
        far.host.take(d.recv_cq, 2);
        EXPECT_TRUE(rdmadev_qp_drained(c.qp));
        EXPECT_TRUE(rdmadev_qp_drained(d.qp));
    }
    EXPECT_EQ(bystanders.word(), 400U);
    EXPECT_TRUE(is_zero(bystanders.bytes(8)));
    EXPECT_GT(failures, 40U);
}

TEST_F(Corrupt, DatagramsFailNoQp)
{
    Side sender(near.host, {.type = RDMADEV_QPT_UD});
    Side receiver(far.host, {.type = RDMADEV_QPT_UD});
    check(rdmadev_qp_enable(sender.qp, RDMADEV_DEFAULT_QKEY));
    check(rdmadev_qp_enable(receiver.qp, RDMADEV_DEFAULT_QKEY));
    const Ah ah(near.host.worker, near.host.pd, {far.host.gid()});
    constexpr uint32_t kMark = 0x6d61726b;
    sender.complete(wr::send({}).imm(kMark).to(ah, rdmadev_qp_num(receiver.qp)));
    for (const auto ledger : mappings_of("rdmadev-ledger")) {
        // Its size lies two bytes before the immediate.
        const auto found = std::ranges::search(ledger, std::as_bytes(std::span{&kMark, 1}));
        if (!found.empty()) {
            found.data()[-1] = std::byte{0x77};
        }
    }
    receiver.post_recv(receiver.memory.sge());
    far.host.await([&] { return counter(far.device, "rx_malformed") == 1; });
    EXPECT_EQ(receiver.state(), RDMADEV_QPS_RTS);
    EXPECT_TRUE(poll_all(receiver.recv_cq).empty());
    b.post_recv({});
    poll_both();
    a.complete(wr::send({}));
}

} // namespace
} // namespace rdmadev::test
