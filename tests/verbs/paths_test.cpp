// SPDX-License-Identifier: BSD-3-Clause
// Which of the provider's calls the driver chooses, and what it passes through them.

#include "fixture.hpp"
#include "support/counters.hpp"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <cstring>

namespace rdmadev::test {
namespace {

struct Chosen {
    bool wr_calls;
    bool extended_cq;
    bool single_threaded_cq;
    bool thread_domain;
    bool operator==(const Chosen &) const = default;
};

std::ostream &operator<<(std::ostream &out, const Chosen &chosen)
{
    return out << "ibv_wr_* " << chosen.wr_calls << ", ibv_start_poll " << chosen.extended_cq
               << ", single-threaded " << chosen.single_threaded_cq << ", thread domain "
               << chosen.thread_domain;
}

/// What a request and its completion really go through.
Chosen chosen_on(const Profile &profile, const char *spec = "verbs",
                 const char *refused_call = nullptr)
{
    Nic nic({profile});
    if (refused_call != nullptr) {
        nic.inject({.call = refused_call, .code = EOPNOTSUPP, .lasting = true});
    }
    const Device device(spec);
    Host host(device, {.socket_id = SOCKET_ID_ANY}, nullptr);
    Side side(host);
    connect_to_itself(side);
    side.post(writes(side, 1)[0]);

    provider::Qp &qp = nic.qp(side.qp.num());
    const bool wr_calls = qp.sends.at(0).by_wr_calls;
    qp.finish_sends();
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 1));
    const auto &cq =
        *static_cast<provider::Cq *>(reinterpret_cast<ibv_cq_ex *>(qp.qp_base.send_cq));
    return {wr_calls, nic.calls.contains("ibv_start_poll"),
            (cq.init.flags & IBV_CREATE_CQ_ATTR_SINGLE_THREADED) != 0,
            static_cast<provider::Pd *>(qp.qp_base.pd)->td != nullptr};
}

Profile mlx5_without(bool Profile::*feature)
{
    Profile profile = like_mlx5();
    profile.*feature = false;
    return profile;
}

TEST(Choice, IsTheFastestThatTheProviderHas)
{
    EXPECT_EQ(chosen_on(like_mlx5()), (Chosen{true, true, true, true}));
    EXPECT_EQ(chosen_on(mlx5_without(&Profile::wr_calls)), (Chosen{false, true, true, true}));
    EXPECT_EQ(chosen_on(mlx5_without(&Profile::extended_cq)), (Chosen{true, false, false, true}));
    EXPECT_EQ(chosen_on(mlx5_without(&Profile::single_threaded_cq)),
              (Chosen{true, true, false, true}));
    EXPECT_EQ(chosen_on(mlx5_without(&Profile::thread_domains)), (Chosen{true, true, true, false}));
    EXPECT_EQ(chosen_on({}), Chosen{});
}

TEST(Choice, FallsBackFromEachCallThatIsRefused)
{
    const auto without = [](const char *call) { return chosen_on(like_mlx5(), "verbs", call); };
    EXPECT_EQ(without("ibv_create_qp_ex"), (Chosen{false, true, true, true}));
    EXPECT_EQ(without("ibv_create_cq_ex"), (Chosen{true, false, false, true}));
    EXPECT_EQ(without("ibv_alloc_td"), (Chosen{true, true, true, false}));
    EXPECT_EQ(without("ibv_alloc_parent_domain"), (Chosen{true, true, true, false}));
}

TEST(Choice, CanBeTheClassicCalls)
{
    const Chosen chosen = chosen_on(like_mlx5(), "verbs,calls=classic");
    EXPECT_FALSE(chosen.wr_calls || chosen.extended_cq) << chosen;
}

using Path = OnProfile;
INSTANTIATE_TEST_SUITE_P(, Path, testing::Values(like_mlx5(), Profile{}),
                         testing::PrintToStringParamName());

bool same(const std::vector<ibv_sge> &posted, const std::vector<rdmadev_sge> &given)
{
    return std::ranges::equal(posted, given, [](const ibv_sge &a, const rdmadev_sge &b) {
        return a.addr == b.addr && a.length == b.length && a.lkey == b.lkey;
    });
}

void expect_operands(const ibv_send_wr &posted, const rdmadev_send_wr &given)
{
    switch (posted.opcode) {
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        EXPECT_EQ(posted.imm_data, htobe32(given.imm_data));
        [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_READ:
        EXPECT_EQ(std::pair(posted.wr.rdma.remote_addr, posted.wr.rdma.rkey),
                  std::pair(given.remote_addr, given.rkey));
        break;
    case IBV_WR_SEND_WITH_IMM:
        EXPECT_EQ(posted.imm_data, htobe32(given.imm_data));
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        EXPECT_EQ(posted.wr.atomic.swap, given.atomic.swap);
        [[fallthrough]];
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        EXPECT_EQ(std::tuple(posted.wr.atomic.remote_addr, posted.wr.atomic.rkey,
                             posted.wr.atomic.compare_add),
                  std::tuple(given.remote_addr, given.rkey, given.atomic.compare_add));
        break;
    case IBV_WR_LOCAL_INV:
    case IBV_WR_SEND_WITH_INV:
        EXPECT_EQ(posted.invalidate_rkey, given.invalidate_rkey);
        break;
    case IBV_WR_BIND_MW: {
        const ibv_mw_bind_info &info = posted.bind_mw.bind_info;
        const rdmadev_bind_info &bind = *given.bind;
        EXPECT_EQ(
            std::tuple(posted.bind_mw.rkey, info.mr->lkey, info.addr, info.length,
                       info.mw_access_flags),
            std::tuple(bind.key, rdmadev_mr_lkey(bind.mr), bind.addr, bind.length, bind.access));
        break;
    }
    default:
        break;
    }
}

struct Case {
    Request request;
    rdmadev_wc_opcode completes_as;
    uint32_t length;
};

/// Posts them as one burst, and checks what the provider gets and what comes back.
void expect_passed_through(Rig &rig, Side &side, std::vector<Case> cases)
{
    provider::Qp &qp = rig.behind(side);
    std::vector<Request> requests;
    requests.reserve(cases.size());
    for (Case &next : cases) {
        requests.push_back(next.request.id(requests.size()));
    }
    const unsigned doorbells = rig.nic.doorbells;
    ASSERT_EQ(post(side, requests), cases.size()) << rdmadev_last_error();
    EXPECT_EQ(rig.nic.doorbells, doorbells + 1);
    ASSERT_EQ(qp.sends.size(), cases.size());
    for (size_t i = 0; i < cases.size(); ++i) {
        SCOPED_TRACE(i);
        const provider::Send &posted = qp.sends[i];
        const rdmadev_send_wr given = requests[i].wr();
        EXPECT_EQ(posted.by_wr_calls, rig.nic.devices.front().profile.wr_calls);
        EXPECT_EQ(unsigned{posted.wr.opcode}, unsigned{given.opcode});
        EXPECT_EQ(posted.wr.send_flags, given.flags);
        EXPECT_TRUE(same(posted.buffers, {given.sg_list, given.sg_list + given.num_sge}));
        expect_operands(posted.wr, given);
    }
    qp.finish_sends();
    const auto done = poll_all(side.send_cq);
    ASSERT_TRUE(in_order(done, cases.size()));
    for (const rdmadev_wc &wc : done) {
        EXPECT_EQ(std::tuple(wc.opcode, wc.byte_len, wc.qp, wc.qp_num, wc.flags, wc.src_qp),
                  std::tuple(cases[wc.wr_id].completes_as, cases[wc.wr_id].length, side.qp.get(),
                             side.qp.num(), 0U, 0U));
    }
}

TEST_P(Path, EachOpcodeAndFlagReachesTheProvider)
{
    Side side(host);
    rig.start(side);
    Window window(host.worker, host.pd, RDMADEV_MW_TYPE_2);
    const uint32_t key = window.next_key();
    const rdmadev_sge one = side.memory.sge(16, 8);
    const Local three{side.memory.sge(100, 1), side.memory.sge(0, 20), side.memory.sge(50, 3)};
    const std::vector<Case> cases{
        {wr::send(one), RDMADEV_WC_SEND, 8},
        {wr::send({}), RDMADEV_WC_SEND, 0},
        {wr::send(three).solicited(), RDMADEV_WC_SEND, 24},
        {wr::send(one).imm(0x01020304).fenced(), RDMADEV_WC_SEND, 8},
        {wr::send(one).invalidating(0x0a0b0c0d), RDMADEV_WC_SEND, 8},
        {wr::write(one, kRemote), RDMADEV_WC_RDMA_WRITE, 8},
        {wr::write(three, {64, 2}).fenced(), RDMADEV_WC_RDMA_WRITE, 24},
        {wr::write({}, kRemote).imm(0x05060708).solicited(), RDMADEV_WC_RDMA_WRITE, 0},
        {wr::read(one, kRemote), RDMADEV_WC_RDMA_READ, 8},
        {wr::read(three, {128, 3}), RDMADEV_WC_RDMA_READ, 24},
        {wr::compare_swap(one, kRemote, 11, 22), RDMADEV_WC_COMP_SWAP, 8},
        {wr::fetch_add(one, kRemote, 33), RDMADEV_WC_FETCH_ADD, 8},
        {wr::bind({window, key, RDMADEV_ACCESS_REMOTE_READ | RDMADEV_ACCESS_ZERO_BASED,
                   side.memory.mr, side.memory.addr(8), 40}),
         RDMADEV_WC_BIND_MW, 0},
        {wr::local_inv(key).fenced(), RDMADEV_WC_LOCAL_INV, 0},
    };
    expect_passed_through(rig, side, cases);

    // A run of like requests may take a shorter way, and leave things behind for the next.
    for (const Case &each : cases) {
        if (each.completes_as != RDMADEV_WC_BIND_MW) {
            SCOPED_TRACE(&each - cases.data());
            expect_passed_through(rig, side, {each, each, cases[0], each});
        }
    }
}

TEST_P(Path, AType1WindowIsBoundByItsOwnCallWithTheChosenKey)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    Window window(host.worker, host.pd, RDMADEV_MW_TYPE_1);
    for (const uint32_t tag : {0x00, 0x80, 0xff}) {
        const Request bind =
            wr::bind({window, (window.next_key() & ~0xffU) | tag, RDMADEV_ACCESS_REMOTE_WRITE,
                      side.memory.mr, side.memory.addr(8), 40});
        side.post({writes(side, 1)[0], Request(bind).id(1), writes(side, 1, 2)[0]});
        ASSERT_EQ(qp.sends.size(), 3U);
        ASSERT_EQ(qp.sends[1].wr.opcode, IBV_WR_BIND_MW);
        expect_operands(qp.sends[1].wr, bind.wr());
        qp.finish_sends();
        EXPECT_TRUE(in_order(poll_all(side.send_cq), 3));
    }
    EXPECT_EQ(nic.calls["ibv_bind_mw"], 3U);
}

TEST_P(Path, InlineDataAndChainsReachTheProvider)
{
    Side side(host, {.cap = {.max_inline_data = 16}});
    provider::Qp &qp = rig.start(side);
    const auto text = [](const char *data) {
        return rdmadev_sge{reinterpret_cast<uintptr_t>(data), uint32_t(std::strlen(data)), 0};
    };
    rte_mbuf *chain = make_chain(rig.pool, {5, 7}).release();
    const auto segment = [&](const rte_mbuf *mbuf) {
        return rdmadev_sge{rte_pktmbuf_mtod(mbuf, uintptr_t), mbuf->data_len,
                           rdmadev_mr_lkey(rdmadev_mbuf_mr(host.pd, mbuf))};
    };
    side.post({wr::send(text("whole")).inlined(),
               wr::write({text("in "), text("pieces")}, kRemote).inlined().id(1),
               wr::send(chain).id(2)});
    ASSERT_EQ(qp.sends.size(), 3U);
    EXPECT_EQ(qp.sends[0].inline_data, "whole");
    EXPECT_EQ(qp.sends[1].inline_data, "in pieces");
    EXPECT_TRUE(same(qp.sends[2].buffers, {segment(chain), segment(chain->next)}));
    EXPECT_EQ(rig.pool.in_use(), 2U);
    qp.finish_sends();
    EXPECT_TRUE(in_order(poll_all(side.send_cq), 3));
    EXPECT_EQ(rig.pool.in_use(), 0U);
}

TEST_P(Path, TheInlineLimitIsFoundAndCanBeUsed)
{
    const uint32_t limit = rig.device.info().max_inline_data;
    EXPECT_LE(limit, GetParam().max_inline_data);
    EXPECT_GT(limit, GetParam().max_inline_data / 2);
    Side side(host, {.cap = {.max_inline_data = limit}});
    const provider::Qp &qp = rig.start(side);
    side.post(wr::send(side.memory.sge(0, limit)).inlined());
    EXPECT_EQ(qp.sends.at(0).inline_data.size(), limit);
    EXPECT_TRUE(invalid(side.try_post(wr::send(side.memory.sge(0, 1000)).inlined()), "inline"));
}

TEST_P(Path, ADatagramCarriesItsAddress)
{
    Side side(host, {.type = RDMADEV_QPT_UD});
    provider::Qp &qp = rig.start(side);
    const Ah ah(host.worker, host.pd, {.gid = host.gid(), .traffic_class = 32, .flow_label = 77});
    side.post({wr::send(side.memory.sge(0, 8)).to(ah, 5, 6),
               wr::send({}).imm(0x01020304).to(ah, 7, 8).id(1)});

    ASSERT_EQ(qp.sends.size(), 2U);
    const auto &first = qp.sends[0].wr.wr.ud;
    const auto &second = qp.sends[1].wr.wr.ud;
    EXPECT_EQ(qp.sends[0].by_wr_calls, GetParam().wr_calls);
    EXPECT_EQ(
        std::tuple(first.remote_qpn, first.remote_qkey, second.remote_qpn, second.remote_qkey),
        std::tuple(5U, 6U, 7U, 8U));
    EXPECT_EQ(qp.sends[1].wr.imm_data, htobe32(0x01020304));
    const ibv_global_route &route = static_cast<provider::Ah *>(second.ah)->attr.grh;
    EXPECT_EQ(std::memcmp(route.dgid.raw, host.gid().raw, sizeof route.dgid.raw), 0);
    EXPECT_EQ(std::tuple(int{route.sgid_index}, int{route.traffic_class}, int{route.hop_limit},
                         route.flow_label),
              std::tuple(3, 32, 64, 77U));

    side.post_recv(side.memory.sge());
    qp.receive({.opcode = IBV_WC_RECV, .byte_len = 48, .src_qp = 9, .wc_flags = IBV_WC_GRH});
    const rdmadev_wc wc = side.next_recv();
    EXPECT_EQ(std::tuple(wc.byte_len, wc.src_qp, wc.flags), std::tuple(48U, 9U, RDMADEV_WC_GRH));
}

TEST_P(Path, AReceiveShowsOnlyWhatTheApiDefines)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    const auto received = [&](ibv_wc_opcode opcode, unsigned flags, uint32_t word) {
        ibv_wc wc{.opcode = opcode, .byte_len = 20, .src_qp = 0xbad, .wc_flags = flags};
        wc.imm_data = word;
        side.post_recv(side.memory.sge());
        qp.receive(wc);
        const rdmadev_wc own = side.next_recv();
        EXPECT_EQ(std::tuple(unsigned{own.opcode}, own.byte_len, own.src_qp),
                  std::tuple(unsigned{opcode}, 20U, 0U));
        return std::pair(own.flags, own.flags != 0 ? own.imm_data : 0);
    };
    using Seen = std::pair<uint32_t, uint32_t>;
    EXPECT_EQ(received(IBV_WC_RECV, IBV_WC_IP_CSUM_OK, 1), Seen(0, 0));
    // On RoCE some providers report a header on connected QPs too.
    EXPECT_EQ(received(IBV_WC_RECV, IBV_WC_GRH, 1), Seen(0, 0));
    EXPECT_EQ(received(IBV_WC_RECV, IBV_WC_WITH_IMM, htobe32(7)), Seen(RDMADEV_WC_WITH_IMM, 7));
    EXPECT_EQ(received(IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, htobe32(8)),
              Seen(RDMADEV_WC_WITH_IMM, 8));
    EXPECT_EQ(received(IBV_WC_RECV, IBV_WC_WITH_INV, 9), Seen(RDMADEV_WC_WITH_INV, 9));
}

TEST_P(Path, ABurstRingsOneDoorbell)
{
    Srq srq(host.worker, {.pd = host.pd});
    Side side(host);
    rig.start(side);
    for (const uint32_t size : {1, 32, 64}) {
        SCOPED_TRACE(size);
        const std::vector<rdmadev_recv_wr> receives(size);
        const unsigned before = nic.doorbells;
        ASSERT_EQ(post(side, writes(side, size)), size);
        EXPECT_EQ(nic.doorbells, before + 1);
        ASSERT_EQ(side.qp.post(receives), size);
        EXPECT_EQ(nic.doorbells, before + 2);
        ASSERT_EQ(srq.post(receives), size);
        EXPECT_EQ(nic.doorbells, before + 3);
    }
    EXPECT_EQ(post(side, {}), 0U);
    EXPECT_EQ(nic.doorbells, 9U);
    EXPECT_EQ(counter(side.qp, "doorbells"), 3U); // It counts those of sends.
}

TEST_P(Path, AnInvalidRequestEndsABurstWhoseStartStillGoes)
{
    Side side(host);
    provider::Qp &qp = rig.start(side);
    EXPECT_EQ(post(side, {wr::send(rig.mbuf()).unsignaled(), wr::send(rig.mbuf()).unsignaled(),
                          wr::read(side.memory.sge(), kRemote).inlined(), wr::send({})}),
              2U);
    EXPECT_TRUE(invalid(rte_errno, "inline"));
    EXPECT_EQ(nic.doorbells, 1U);
    qp.finish_sends(2);
    host.worker.poll();
    EXPECT_EQ(rig.pool.in_use(), 0U);
}

TEST_P(Path, OnlyTheLastOfUnsignalledSendsIsSignalledAndThatIsHidden)
{
    Side side(host, {.cap = {4}});
    provider::Qp &qp = rig.start(side);
    const uint32_t depth = side.qp.query().cap.max_send_wr;
    const std::vector burst(depth, writes(side, 1)[0].unsignaled());
    for (int round = 0; round < 3; ++round) {
        // Nothing is polled: the post that finds its queue full frees the slots.
        ASSERT_EQ(post(side, burst), depth);
        for (const provider::Send &send : qp.sends) {
            EXPECT_EQ(send.wr.send_flags,
                      &send == &qp.sends.back() ? unsigned{IBV_SEND_SIGNALED} : 0U);
        }
        EXPECT_EQ(side.try_post(burst[0]), ENOSPC);
        qp.finish_sends();
    }
    EXPECT_TRUE(poll_all(side.send_cq).empty());
}

} // namespace
} // namespace rdmadev::test
