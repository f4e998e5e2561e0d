// SPDX-License-Identifier: BSD-3-Clause
// UC and UD: what they share, and then each one's own.
#include "conformance.hpp"

#include <rte_mbuf.h>

#include <algorithm>

namespace rdmadev::test {
namespace {

constexpr auto kUc = RDMADEV_QPT_UC;
constexpr auto kUd = RDMADEV_QPT_UD;
constexpr uint32_t kGrh = RDMADEV_GRH_SIZE;

class Unreliable : public Conformance {
protected:
    using Conformance::Conformance;

    void on_each_type(const std::function<void(Pair &, uint32_t header)> &test)
    {
        for (const auto type : offered(std::array{kUc, kUd})) {
            SCOPED_TRACE(type);
            Pair pair(near, far, type);
            test(pair, header_size(type));
        }
    }

    /// The request succeeds, and `b` only counts it.
    void expect_dropped(Pair &pair, const Request &request, const char *counted_as)
    {
        const uint64_t before = counts(counted_as) ? counter(far.worker, counted_as) : 0;
        pair.a.complete(request);
        await_counted(far.worker, counted_as, before + 1);
        settle();
        EXPECT_TRUE(poll_all(pair.b.recv_cq).empty());
        EXPECT_TRUE(far.events().empty());
    }

    /// The request fails between two good ones, and `a` recovers through SQE.
    static void expect_sqe(Pair &pair, Request request, rdmadev_wc_status status)
    {
        SCOPED_TRACE(request.wr().opcode);
        pair.b.post_recv(pair.b.memory.sge());
        pair.a.post({pair.send({}), request.id(1).unsignaled(), pair.send({}).id(2).unsignaled()});
        const auto sends = pair.a.host.take(pair.a.send_cq, 3);
        EXPECT_TRUE(completed(sends[1], 1, status));
        EXPECT_TRUE(fail_once(sends, status));
        EXPECT_EQ(pair.a.state(), RDMADEV_QPS_SQE);
        EXPECT_TRUE(completed(pair.b.next_recv(), 0));
        pair.a.move_to(RDMADEV_QPS_RTS);
        pair.expect_message(100);
    }

    static Request bad_send(const Pair &pair)
    {
        return pair.send(rdmadev_sge{pair.a.memory.addr(), 8, wrong(pair.a.memory.mr.lkey())});
    }
};
RUN_ON(Unreliable, set_ups_and_ipv6());

TEST_P(Unreliable, MessagesOfEverySizeArriveIntactAndUnacknowledged)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        for (const uint32_t length :
             {0U, 1U, 2U, 3U, kMtu - 1, kMtu, kMtu + 1, 3 * kMtu + 5, limits().mtu}) {
            pair.expect_message(length);
        }
        expect_count(pair.b.qp, "tx_packets", 0);
    });
}

TEST_P(Unreliable, ImmediateInlineAndGatheredDataIsScatteredOverTheReceive)
{
    on_each_type([&](Pair &pair, uint32_t header) {
        const auto &from = pair.a.memory;
        const auto &into = pair.b.memory;
        fill_pattern(from.bytes(), 1);
        for (const uint32_t length : {28, 3000}) {
            pair.b.post_recv({into.sge(0, 7), into.sge(7, header), into.sge(8192, 4096)});
            auto request =
                pair.send({from.sge(0, 5), from.sge(5, 0), from.sge(5, length - 5)}).imm(0xfeedU);
            pair.a.complete(length == 28 ? request.inlined() : request);
            const auto wc = pair.b.next_recv();
            EXPECT_EQ(wc.byte_len, header + length);
            EXPECT_EQ(wc.imm_data, 0xfeedU);
            EXPECT_EQ(wc.flags, RDMADEV_WC_WITH_IMM | (header != 0 ? +RDMADEV_WC_GRH : 0U));
            EXPECT_EQ(wc.src_qp, header != 0 ? pair.a.qp.num() : 0);
            EXPECT_TRUE(has_pattern(into.bytes(header, 7), 1));
            EXPECT_TRUE(has_pattern(into.bytes(8192, length - 7), 1, 7));
        }
    });
}

TEST_P(Unreliable, AChainIsFreedOnceSentAndComesBackTrimmedOnceReceived)
{
    on_each_type([&](Pair &pair, uint32_t header) {
        pair.b.post_recv(make_chain(pool, {0, 0, 0, 0}).release());
        pair.a.post(pair.send(make_chain(pool, {1000, 1, 1499}, 1).release()).unsignaled());
        const Mbuf received(pair.b.next_recv().mbuf);
        const auto bytes = contents(received.get());
        ASSERT_EQ(bytes.size(), header + 2500);
        EXPECT_TRUE(has_pattern(std::span(bytes).subspan(header), 1));
        near.await([&] { return pool.in_use() == 2; });
    });
}

TEST_P(Unreliable, AMessageThatFindsNoReceiveOrNoQpIsDroppedAndCounted)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        expect_dropped(pair, pair.send(pair.a.memory.sge(0, 3000)), "out_of_buffer");
        pair.expect_message(3000);
        pair.b.move_to(RDMADEV_QPS_RESET);
        if (pair.ah.get() == nullptr && deviates(Deviation::no_network)) {
            pair.a.complete(pair.send({}));
            EXPECT_EQ(counter(near.worker, "tx_unreachable"), 1U);
        } else {
            expect_dropped(pair, pair.send({}), "rx_no_qp");
        }
    });
}

TEST_P(Unreliable, AReceiveWithABadKeyFailsItsOwnQpAlone)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        const Buffer read_only(far.pd, 4096, 0);
        pair.b.post_recv(read_only.sge(), 0);
        pair.b.post_recv(pair.b.memory.sge(), 1);
        pair.a.complete(pair.send(pair.a.memory.sge(0, 8)));
        EXPECT_TRUE(fail_once(far.take(pair.b.recv_cq, 2),
                              receive_status_on(limits(), RDMADEV_WC_LOC_PROT_ERR)));
        EXPECT_EQ(pair.b.state(), RDMADEV_QPS_ERR);
        EXPECT_TRUE(is_zero(read_only.bytes()));
        pair.a.complete(pair.send({}));
    });
}

TEST_P(Unreliable, ASendFromABadBufferLeadsToSqeAndBack)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        if (deviates(Deviation::no_sqe)) {
            EXPECT_TRUE(completed(pair.a.run(bad_send(pair)), 0,
                                  failing(RDMADEV_WR_SEND, RDMADEV_WC_LOC_PROT_ERR)));
            EXPECT_EQ(pair.a.state(), RDMADEV_QPS_ERR);
        } else {
            expect_sqe(pair, bad_send(pair), RDMADEV_WC_LOC_PROT_ERR);
        }
    });
}

TEST_P(Unreliable, AnOperationThatTheTypeLacksLeadsToSqeAndBack)
{
    on_each_type([&](Pair &pair, uint32_t header) {
        const auto word = pair.a.memory.sge(0, 8);
        expect_sqe(pair, pair.send({}).invalidating(1), RDMADEV_WC_LOC_QP_OP_ERR);
        for (const auto opcode : offered(kOneSided)) {
            if (opcode != RDMADEV_WR_RDMA_WRITE || header != 0) {
                expect_sqe(pair, one_sided(opcode, word, pair.b.memory.remote()),
                           RDMADEV_WC_LOC_QP_OP_ERR);
            }
        }
    });
}

TEST_P(Unreliable, InSqeSendsAreFlushedAndReceivesGoOn)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        pair.b.run(wr::read({}, {}));
        const auto flushed = pair.b.run(wr::write(make_chain(pool, {8}).release(), {}).id(1));
        EXPECT_TRUE(completed(flushed, 1, RDMADEV_WC_WR_FLUSH_ERR));
        EXPECT_NE(Mbuf(flushed.mbuf), nullptr);
        pair.expect_message(3000);
        EXPECT_EQ(pair.b.state(), RDMADEV_QPS_SQE);
        EXPECT_FALSE(pair.b.qp.drained());

        post_receives(pair.b, 2);
        pair.b.qp.drain();
        EXPECT_TRUE(in_order(far.take(pair.b.recv_cq, 2), 2, 0, RDMADEV_WC_WR_FLUSH_ERR));
        EXPECT_TRUE(pair.b.qp.drained());
    });
}

TEST_P(Unreliable, SqeIsNotLeftWhileFlushedSendsWaitForRoom)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        check(rdmadev_cq_resize(pair.a.send_cq, 1));
        pair.a.post({wr::read({}, {}), pair.send({}).id(1), pair.send({}).id(2)});
        await_state(pair.a, RDMADEV_QPS_SQE);
        const rdmadev_qp_attr rts{.state = RDMADEV_QPS_RTS};
        EXPECT_TRUE(refused(rdmadev_qp_modify(pair.a.qp, &rts, RDMADEV_QP_STATE), EBUSY, "CQ"));
        EXPECT_TRUE(fail_once(near.take(pair.a.send_cq, 3), RDMADEV_WC_LOC_QP_OP_ERR));
        pair.a.move_to(RDMADEV_QPS_RTS);
        pair.expect_message(8);
    });
}

TEST_P(Unreliable, SqdSaysSoHoldsSendsUntilRtsAndStillReceives)
{
    on_each_type([&](Pair &pair, uint32_t /*header*/) {
        pair.a.qp.modify({.state = RDMADEV_QPS_SQD, .notify_sq_drained = true},
                         RDMADEV_QP_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED);
        const auto event = near.next_event();
        EXPECT_TRUE(event.type == RDMADEV_EVENT_SQ_DRAINED && event.qp == pair.a.qp);
        pair.b.move_to(RDMADEV_QPS_SQD);
        pair.b.post_recv(pair.b.memory.sge(), 1);
        pair.a.post(pair.send({}).id(2));
        settle();
        EXPECT_TRUE(poll_all(pair.a.send_cq).empty() && poll_all(pair.b.recv_cq).empty());
        pair.a.move_to(RDMADEV_QPS_RTS);
        EXPECT_TRUE(completed(pair.a.next_send(), 2));
        EXPECT_TRUE(completed(pair.b.next_recv(), 1));
    });
}

TEST_P(Unreliable, UnderLossEachMessageArrivesWholeAndInOrderOrNotAtAll)
{
    need(RDMADEV_CAP_LOSS_INJECTION);
    constexpr uint32_t kMessages = 100;
    constexpr uint32_t kLength = 2 * kMtu + 100;
    constexpr size_t kSlot = 4096;
    on_each_type([&](Pair &pair, uint32_t header) {
        const Buffer from(near.pd, kMessages * kSlot);
        const Buffer into(far.pd, kMessages * kSlot);
        pair.expect_message(0);
        near.worker.inject_loss({.tx = 0.2, .seed = 1});
        for (uint32_t i = 0; i < kMessages; ++i) {
            fill_pattern(from.bytes(i * kSlot, kLength), i);
            pair.b.post_recv(into.sge(i * kSlot, kSlot), i);
            pair.a.post(pair.send(from.sge(i * kSlot, kLength)).imm(i).id(i));
        }
        EXPECT_TRUE(in_order(near.take(pair.a.send_cq, kMessages), kMessages));
        near.worker.inject_loss({});
        settle();

        const auto received = poll_all(pair.b.recv_cq);
        EXPECT_TRUE(received.size() > kMessages / 4 && received.size() < kMessages);
        EXPECT_TRUE(in_order(received, received.size()));
        EXPECT_EQ(std::ranges::adjacent_find(received, std::greater_equal{}, &rdmadev_wc::imm_data),
                  received.end());
        for (const auto &wc : received) {
            EXPECT_TRUE(has_pattern(into.bytes(wc.wr_id * kSlot + header, kLength), wc.imm_data));
        }
    });
}

TEST_P(Unreliable, QpsOfDifferentTypesDoNotHearEachOther)
{
    need(RDMADEV_CAP_UC | RDMADEV_CAP_UD);
    Pair datagrams(near, far, kUd);
    b.post_recv(b.memory.sge());
    expect_dropped(datagrams, wr::send({}).to(datagrams.ah, b.qp.num()), "rx_no_qp");

    Pair mixed(near, far, {}, {.type = kUc}, {.timeout = 8, .retry_cnt = 1});
    mixed.b.post_recv(mixed.b.memory.sge());
    EXPECT_EQ(mixed.a.run(wr::send({})).status, RDMADEV_WC_RETRY_EXC_ERR);
    settle();
    EXPECT_TRUE(poll_all(b.recv_cq).empty() && poll_all(mixed.b.recv_cq).empty());
}

class Uc : public Unreliable {
protected:
    Uc() : Unreliable(RDMADEV_CAP_UC) {}

    /// Writes a fresh pattern with immediate data, and checks that it lands at @p place.
    void expect_write(Remote to, std::span<std::byte> place)
    {
        const uint32_t seed = ++writes_;
        fill_pattern(uc.a.memory.bytes(), seed);
        uc.b.post_recv({}, seed);
        uc.a.complete(wr::write(uc.a.memory.sge(0, place.size()), to).imm(seed));
        const auto wc = uc.b.next_recv();
        EXPECT_TRUE(completed(wc, seed));
        EXPECT_EQ(wc.opcode, RDMADEV_WC_RECV_RDMA_WITH_IMM);
        EXPECT_TRUE(wc.byte_len == place.size() && wc.imm_data == seed) << wc;
        EXPECT_TRUE(has_pattern(place, seed));
    }

    void expect_no_write(Remote to)
    {
        expect_dropped(uc, wr::write(uc.a.memory.sge(0, 8), to), "rx_discarded");
    }

    Pair uc{near, far, kUc};

private:
    uint32_t writes_ = 0;
};
RUN_ON(Uc, set_ups());

TEST_P(Uc, WritesOfEverySizeLandAndOnlyThoseWithImmediateUseAReceive)
{
    for (const uint32_t length : {0U, 1U, kMtu, kMtu + 1, 60'000U}) {
        expect_write(uc.b.memory.remote(3), uc.b.memory.bytes(3, length));
    }
    const Buffer target(far.pd, 5000);
    uc.a.complete(wr::write(uc.a.memory.sge(0, 5000), target.remote()));
    uc.expect_message(0);
    EXPECT_TRUE(std::ranges::equal(target.bytes(), uc.a.memory.bytes(0, 5000)));
}

TEST_P(Uc, MessagesCrossTheWrapOfThePsn)
{
    Pair(near, far, {.type = kUc}, {.type = kUc}, {.psn = 0xfffffe}).expect_message(60'000);
}

TEST_P(Uc, AWriteWithoutTheRightIsDroppedAndItsReceiveServesTheNext)
{
    const auto &memory = uc.b.memory;
    const Buffer unwritable(far.pd, 4096, RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_READ);
    fill_pattern(uc.a.memory.bytes(), 1);
    uc.b.post_recv({}, 7);
    for (const Remote to : {Remote{memory.addr(), wrong(memory.mr.rkey())},
                            memory.remote(memory.size() - 4), unwritable.remote()}) {
        expect_dropped(uc, wr::write(uc.a.memory.sge(0, 8), to).imm(1), "rx_discarded");
    }
    uc.b.qp.modify({.access = 0}, RDMADEV_QP_ACCESS);
    expect_no_write(memory.remote());
    EXPECT_TRUE(is_zero(memory.bytes()) && is_zero(unwritable.bytes()));
    uc.a.complete(wr::send({}));
    EXPECT_TRUE(completed(uc.b.next_recv(), 7));
}

TEST_P(Uc, AWindowOpensAndCloses)
{
    need(RDMADEV_CAP_MW_TYPE_2);
    const auto &memory = uc.b.memory;
    Window window(far.worker, far.pd, RDMADEV_MW_TYPE_2);
    const Remote remote{memory.addr(100), window.next_key()};
    const auto bind =
        wr::bind({window, remote.rkey, RDMADEV_ACCESS_REMOTE_WRITE, memory.mr, remote.addr, 3000});
    uc.b.complete(bind);
    expect_write(remote, memory.bytes(100, 3000));
    if (deviates(Deviation::no_uc_invalidate)) {
        EXPECT_NE(uc.b.run(wr::local_inv(remote.rkey)).status, RDMADEV_WC_SUCCESS);
        return;
    }
    EXPECT_EQ(uc.b.run(bind).status, RDMADEV_WC_MW_BIND_ERR);
    uc.b.qp.modify({.state = RDMADEV_QPS_RTS, .cur_state = RDMADEV_QPS_SQE},
                   RDMADEV_QP_STATE | RDMADEV_QP_CUR_STATE);
    uc.b.complete(wr::local_inv(remote.rkey));
    expect_no_write(remote);
}

TEST_P(Uc, AFastRegistrationOpensAndCloses)
{
    need(RDMADEV_CAP_FASTREG);
    constexpr uint32_t kWrite = RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE;
    FastReg region(far.worker, far.pd, 1);
    const Remote remote{0x1000, region.next_key()};
    uc.b.complete(wr::reg({region, remote.rkey, kWrite, 0x1000}, uc.b.memory.sge(8192, 3000)));
    expect_write(remote, uc.b.memory.bytes(8192, 3000));
    uc.b.complete(wr::local_inv(remote.rkey));
    expect_no_write(remote);
}

TEST_P(Uc, AReceiveThatIsTooSmallFailsItsQp)
{
    fill_pattern(uc.a.memory.bytes(), 1);
    uc.b.post_recv(uc.b.memory.sge(0, 2999), 1);
    uc.a.complete(wr::send(uc.a.memory.sge(0, 3000)));
    EXPECT_TRUE(
        completed(uc.b.next_recv(), 1, receive_status_on(limits(), RDMADEV_WC_LOC_LEN_ERR)));
    EXPECT_EQ(uc.b.state(), RDMADEV_QPS_ERR);
    EXPECT_TRUE(is_zero(uc.b.memory.bytes(2999)));
}

class Ud : public Unreliable {
protected:
    Ud() : Unreliable(RDMADEV_CAP_UD) {}

    [[nodiscard]] Request to_b(const rdmadev_ah *ah, uint32_t qkey = RDMADEV_DEFAULT_QKEY) const
    {
        return wr::send({}).to(ah, ud.b.qp.num(), qkey);
    }

    void expect_arrival(const Request &request)
    {
        ud.b.post_recv(ud.b.memory.sge(), 1);
        ud.a.complete(request);
        EXPECT_TRUE(completed(ud.b.next_recv(), 1));
    }

    Pair ud{near, far, kUd};
};
RUN_ON(Ud, set_ups_and_ipv6());

TEST_P(Ud, AReceiveStartsWithTheNetworkHeader)
{
    const Ah marked(near.worker, near.pd,
                    {.gid = far.gid(), .traffic_class = 0x68, .hop_limit = 9});
    fill_pattern(ud.b.memory.bytes(), 1);
    expect_arrival(to_b(marked));
    const unsigned hops = deviates(Deviation::kernel_hop_limit) ? 64 : 9;
    const auto field = [&](size_t at) {
        return std::to_integer<unsigned>(ud.b.memory.bytes()[at]);
    };
    const auto holds = [&](size_t at, const rdmadev_gid &gid, size_t length) {
        return std::ranges::equal(ud.b.memory.bytes(at, length),
                                  std::as_bytes(std::span(gid.raw).last(length)));
    };
    if (text_of(near.gid()).find(':') == std::string::npos) {
        EXPECT_TRUE(is_zero(ud.b.memory.bytes(0, 20)));
        EXPECT_EQ((std::array{field(20), field(21), field(28)}), (std::array{0x45U, 0x68U, hops}));
        EXPECT_TRUE(holds(32, near.gid(), 4) && holds(36, far.gid(), 4));
    } else {
        EXPECT_EQ((std::array{field(0), field(1) >> 4U, field(7)}), (std::array{0x66U, 8U, hops}));
        EXPECT_TRUE(holds(8, near.gid(), 16) && holds(24, far.gid(), 16));
    }
    EXPECT_TRUE(has_pattern(ud.b.memory.bytes(kGrh), 1, kGrh));
}

TEST_P(Ud, OneQpAnswersManyFromTheirHeaders)
{
    Side other(near, {.type = kUd});
    other.qp.enable();
    for (Side *client : {&ud.a, &other}) {
        client->post_recv(client->memory.sge());
        ud.b.post_recv(ud.b.memory.sge());
        client->complete(to_b(ud.ah));
        const uint32_t asker = ud.b.next_recv().src_qp;
        rdmadev_path path{};
        check(rdmadev_path_from_grh(ud.b.memory.bytes().data(), &path));
        EXPECT_EQ(text_of(path.gid), text_of(near.gid()));

        const Ah back(far.worker, far.pd, path);
        ud.b.complete(wr::send({}).to(back, asker));
        EXPECT_EQ(client->next_recv().src_qp, ud.b.qp.num());
    }
    rdmadev_path path{};
    EXPECT_TRUE(
        refused(rdmadev_path_from_grh(a.memory.bytes().data(), &path), EINVAL, "UD receive"));
}

TEST_P(Ud, EachOfABurstKeepsItsOwnHandleReceiverKeyAndData)
{
    const Ah marked(near.worker, near.pd, {.gid = far.gid(), .traffic_class = 0x68});
    Side other(far, {.type = kUd});
    other.qp.enable();
    constexpr uint32_t kEach = kGrh + 8;
    for (uint32_t index = 0; index < 4; ++index) {
        ud.b.post_recv(ud.b.memory.sge(index * kEach, kEach), index);
    }
    other.post_recv(other.memory.sge(), 9);
    fill_pattern(ud.a.memory.bytes(), 1);
    const auto word = [&](uint32_t index) { return wr::send(ud.a.memory.sge(index * 8, 8)); };
    const uint32_t to = ud.b.qp.num();
    ud.a.post({word(0).to(ud.ah, to), word(7).to(ud.ah, to, 7), word(1).to(ud.ah, to),
               word(4).to(ud.ah, other.qp.num()), word(2).to(marked, to), word(3).to(ud.ah, to)});

    const auto arrived = far.take(ud.b.recv_cq, 4);
    for (uint32_t index = 0; index < 4; ++index) {
        const auto bytes = ud.b.memory.bytes(index * kEach, kEach);
        EXPECT_TRUE(completed(arrived[index], index));
        EXPECT_TRUE(has_pattern(bytes.subspan(kGrh), 1, index * 8));
        rdmadev_path back{};
        check(rdmadev_path_from_grh(bytes.data(), &back));
        EXPECT_EQ(back.traffic_class, index == 2 ? 0x68 : 0);
    }
    EXPECT_TRUE(completed(other.next_recv(), 9));
    EXPECT_TRUE(has_pattern(other.memory.bytes(kGrh, 8), 1, 4 * 8));
}

TEST_P(Ud, ADatagramNeedsItsReceiversQKey)
{
    constexpr uint32_t kOwn = 0x80000000;
    ud.b.qp.modify({.qkey = 7}, RDMADEV_QP_QKEY);
    EXPECT_EQ(ud.b.qp.query().qkey, 7U);
    ud.b.post_recv(ud.b.memory.sge(), 1);
    expect_dropped(ud, to_b(ud.ah), "rx_discarded");
    expect_dropped(ud, to_b(ud.ah, kOwn | 7), "rx_discarded");
    expect_arrival(to_b(ud.ah, 7));
    ud.a.qp.modify({.qkey = 7}, RDMADEV_QP_QKEY);
    expect_arrival(to_b(ud.ah, kOwn));
}

TEST_P(Ud, BugKindOversizedDatagram)
{
    fill_pattern(ud.a.memory.bytes(), 1);
    ud.b.post_recv(ud.b.memory.sge(0, kGrh + 99), 1);
    expect_dropped(ud, ud.send(ud.a.memory.sge(0, 100)), "rx_discarded");
    EXPECT_TRUE(is_zero(ud.b.memory.bytes()));
    ud.a.complete(ud.send(ud.a.memory.sge(0, 99)));
    EXPECT_TRUE(completed(ud.b.next_recv(), 1));

    ud.b.post_recv(ud.b.memory.sge(0, kGrh - 1));
    expect_dropped(ud, ud.send({}), "rx_discarded");
    EXPECT_EQ(ud.b.state(), RDMADEV_QPS_RTS);
}

TEST_P(Ud, OneLongerThanTheMtuFails)
{
    expect_sqe(ud, ud.send(ud.a.memory.sge(0, limits().mtu + 1)), RDMADEV_WC_LOC_LEN_ERR);
}

TEST_P(Ud, ABadTargetIsRefusedAtPost)
{
    const Pd other_pd(near.device);
    const Ah of_other_domain(near.worker, other_pd, {far.gid()});
    const Ah of_other_worker(testbed.add_host(near).worker, near.pd, {far.gid()});
    EXPECT_TRUE(invalid(ud.a.try_post(to_b(nullptr)), "address handle"));
    EXPECT_TRUE(invalid(ud.a.try_post(to_b(of_other_domain)), "domain"));
    EXPECT_TRUE(invalid(ud.a.try_post(to_b(of_other_worker)), "worker"));
    EXPECT_TRUE(invalid(ud.a.try_post(wr::send({}).to(ud.ah, 1U << 24U)), "QP number"));
    ud.expect_message(8);
}

TEST_P(Ud, ASendWhoseHandleIsGoneFailsEvenIfAnotherHasTakenItsPlace)
{
    skip_if(Deviation::holds_queued_objects);
    ud.a.move_to(RDMADEV_QPS_SQD);
    ud.a.post(to_b(ud.ah).id(1));
    ud.ah.reset();
    ud.ah = Ah(near.worker, near.pd, {far.gid()});
    ud.a.move_to(RDMADEV_QPS_RTS);
    EXPECT_TRUE(completed(ud.a.next_send(), 1, RDMADEV_WC_LOC_QP_OP_ERR));
    ud.a.move_to(RDMADEV_QPS_RTS);
    ud.expect_message(8);
}

TEST_P(Ud, AHandleNeedsAHostThatItCanReach)
{
    const auto create = [&](const rdmadev_path &path) {
        rdmadev_ah *ah = nullptr;
        const int result = rdmadev_ah_create(near.worker, near.pd, &path, &ah);
        return result == 0 ? rdmadev_ah_destroy(ah) : result;
    };
    const auto outside = testbed.unreachable_host();
    EXPECT_TRUE(deviates(Deviation::no_network) ||
                refused(create({outside}), ENETUNREACH, text_of(outside)));
    EXPECT_TRUE(refused(create({}), EINVAL));
    EXPECT_TRUE(refused(create({.gid = far.gid(), .priority = 8}), EINVAL, "priority"));
    EXPECT_TRUE(refused(create({.gid = far.gid(), .flow_label = 1U << 20U}), EINVAL, "flow label"));
}

TEST_P(Ud, IsEnabledFromResetOrInitAndNeverConnected)
{
    Side side(near, {.type = kUd});
    const auto self = a.qp.endpoint();
    EXPECT_TRUE(refused(rdmadev_qp_connect(side.qp, &self, &self, nullptr), EINVAL, "UD"));
    EXPECT_TRUE(refused(rdmadev_qp_enable(Side(near).qp, 1), EINVAL, "UD"));
    EXPECT_TRUE(refused(rdmadev_qp_enable(ud.a.qp, 1), EINVAL, "RTS"));

    side.qp.modify({.state = RDMADEV_QPS_INIT}, RDMADEV_QP_STATE | RDMADEV_QP_QKEY);
    side.post_recv(side.memory.sge(), 1);
    side.qp.enable(5);
    const Ah to_self(near.worker, near.pd, {near.gid()});
    side.complete(wr::send({}).to(to_self, side.qp.num(), 5));
    EXPECT_TRUE(completed(side.next_recv(), 1));
}

/// It takes a second, so it runs on fewer set-ups.
using SilentHost = Ud;
RUN_ON(SilentHost, set_ups_with_two_devices());

TEST_P(SilentHost, DelaysDatagramsOnceAndFailsAUcSend)
{
    skip_if(Deviation::no_network);
    Side uc(near, {.type = kUc});
    auto absent = b.qp.endpoint();
    absent.gid = testbed.absent_host();
    if (deviates(Deviation::resolves_at_once)) {
        const rdmadev_path path{absent.gid};
        rdmadev_ah *ah = nullptr;
        EXPECT_TRUE(refused(rdmadev_ah_create(near.worker, near.pd, &path, &ah), EHOSTUNREACH,
                            text_of(absent.gid)));
        return;
    }
    uc.qp.connect(uc.qp.endpoint(), absent);
    const Ah nobody(near.worker, near.pd, {absent.gid});
    uc.post(wr::send({}));
    ud.b.post_recv(ud.b.memory.sge());
    ud.a.post({to_b(nobody), to_b(ud.ah).id(1)});

    ud.b.next_recv();
    EXPECT_EQ(counter(near.worker, "tx_no_neighbour"), 1U);
    EXPECT_TRUE(in_order(near.take(ud.a.send_cq, 2), 2));
    EXPECT_TRUE(completed(uc.next_send(), 0, RDMADEV_WC_RETRY_EXC_ERR));
    EXPECT_EQ(uc.state(), RDMADEV_QPS_SQE);
    // Were each to wait its second, this would not end in time.
    for (int i = 0; i < 100; ++i) {
        ud.a.post(to_b(nobody));
    }
    near.take(ud.a.send_cq, 100);
    EXPECT_EQ(counter(near.worker, "tx_no_neighbour"), 101U);
}

} // namespace
} // namespace rdmadev::test
