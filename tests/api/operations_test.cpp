// SPDX-License-Identifier: BSD-3-Clause
// What each operation does when all goes well.
#include "conformance.hpp"

#include <rte_errno.h>

#include <algorithm>
#include <set>

namespace rdmadev::test {
namespace {

using Send = Conformance;
RUN_ON(Send, set_ups_and_ipv6());

TEST_P(Send, FillsAReceiveAndCompletesAtBothEnds)
{
    fill_pattern(a.memory.bytes(0, 100), 1);
    b.post_recv(b.memory.sge(0, 200), 0xfedcba9876543210);

    const auto sent = a.run(wr::send(a.memory.sge(0, 100)).id(UINT64_MAX));
    EXPECT_TRUE(completed(sent, UINT64_MAX));
    EXPECT_EQ(sent.opcode, RDMADEV_WC_SEND);
    EXPECT_EQ(sent.qp, a.qp.get());
    EXPECT_EQ(sent.qp_num, a.qp.num());
    EXPECT_EQ(sent.mbuf, nullptr);

    const auto received = b.next_recv();
    EXPECT_TRUE(completed(received, 0xfedcba9876543210));
    EXPECT_EQ(received.opcode, RDMADEV_WC_RECV);
    EXPECT_EQ(received.byte_len, 100U);
    EXPECT_EQ(received.flags, 0U);
    EXPECT_EQ(received.qp_num, b.qp.num());
    EXPECT_EQ(rdmadev_qp_context(received.qp), &b);
    EXPECT_EQ(received.mbuf, nullptr);
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 100), 1));
    EXPECT_TRUE(is_zero(b.memory.bytes(100)));
}

TEST_P(Send, CarriesImmediateDataInHostOrder)
{
    need(RDMADEV_CAP_IMMEDIATE);
    for (const uint32_t length : {0U, 5U, kMtu, 3 * kMtu + 1}) {
        fill_pattern(a.memory.bytes(0, length), length);
        b.post_recv(b.memory.sge());
        EXPECT_EQ(a.complete(wr::send(a.memory.sge(0, length)).imm(0x01020304)).opcode,
                  RDMADEV_WC_SEND);
        const auto wc = b.next_recv();
        EXPECT_EQ(wc.opcode, RDMADEV_WC_RECV);
        EXPECT_EQ(wc.flags, RDMADEV_WC_WITH_IMM);
        EXPECT_EQ(wc.imm_data, 0x01020304U);
        EXPECT_EQ(wc.byte_len, length);
        EXPECT_TRUE(has_pattern(b.memory.bytes(0, length), length));
    }
}

TEST_P(Send, UsesReceivesInTheOrderOfPosting)
{
    fill_pattern(a.memory.bytes(0, 800), 1);
    post_receives(b, 100);
    for (unsigned i = 0; i < 100; ++i) {
        a.post(wr::send(a.memory.sge(i * 8, 8)).id(i).solicited());
    }
    EXPECT_TRUE(in_order(far.take(b.recv_cq, 100), 100));
    EXPECT_TRUE(in_order(near.take(a.send_cq, 100), 100));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 800), 1));
}

TEST_P(Send, WaitsForAReceiveThatIsPostedLate)
{
    need(RDMADEV_CAP_RNR_RETRY);
    fill_pattern(a.memory.bytes(0, 5000), 1);
    a.post(wr::send(a.memory.sge(0, 5000)).id(1));
    settle();
    EXPECT_TRUE(poll_all(a.send_cq).empty());

    b.post_recv(b.memory.sge(0, 5000), 2);
    EXPECT_TRUE(completed(a.next_send(), 1));
    EXPECT_TRUE(completed(b.next_recv(), 2));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 5000), 1));
}

TEST_P(Send, ReachesAQpConnectedToItself)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    Side loop(near);
    const auto self = loop.qp.endpoint();
    loop.qp.connect(self, self);
    fill_pattern(loop.memory.bytes(0, 9000), 1);
    loop.post_recv(loop.memory.sge(9000, 9000));
    loop.complete(wr::send(loop.memory.sge(0, 9000)));
    EXPECT_EQ(loop.next_recv().byte_len, 9000U);
    EXPECT_TRUE(has_pattern(loop.memory.bytes(9000, 9000), 1));
}

using Write = Conformance;
RUN_ON(Write, set_ups_and_ipv6());

TEST_P(Write, PlacesItsBytesAndUsesNoReceive)
{
    fill_pattern(a.memory.bytes(0, 3000), 1);
    b.post_recv(b.memory.sge(0, 8));
    EXPECT_EQ(a.complete(wr::write(a.memory.sge(0, 3000), b.memory.remote(77))).opcode,
              RDMADEV_WC_RDMA_WRITE);
    EXPECT_TRUE(is_zero(b.memory.bytes(0, 77)));
    EXPECT_TRUE(has_pattern(b.memory.bytes(77, 3000), 1));
    EXPECT_TRUE(is_zero(b.memory.bytes(3077)));
    settle();
    EXPECT_TRUE(poll_all(b.recv_cq).empty());
}

TEST_P(Write, WithImmediateUsesAReceiveButNotItsBuffer)
{
    need(RDMADEV_CAP_IMMEDIATE);
    for (const uint32_t length : {0U, 5U, kMtu, 3 * kMtu + 1}) {
        fill_pattern(a.memory.bytes(0, length), length);
        b.post_recv(b.memory.sge(0, 8), length);
        const auto request = wr::write(a.memory.sge(0, length), b.memory.remote(8)).imm(0xa1b2c3d4);
        EXPECT_EQ(a.complete(request).opcode, RDMADEV_WC_RDMA_WRITE);
        const auto wc = b.next_recv();
        EXPECT_TRUE(completed(wc, length));
        EXPECT_EQ(wc.opcode, RDMADEV_WC_RECV_RDMA_WITH_IMM);
        EXPECT_EQ(wc.flags, RDMADEV_WC_WITH_IMM);
        EXPECT_EQ(wc.imm_data, 0xa1b2c3d4U);
        EXPECT_EQ(wc.byte_len, length);
        EXPECT_TRUE(is_zero(b.memory.bytes(0, 8)));
        EXPECT_TRUE(has_pattern(b.memory.bytes(8, length), length));
    }
}

TEST_P(Write, WithImmediateWaitsForAReceiveThatIsPostedLate)
{
    need(RDMADEV_CAP_IMMEDIATE | RDMADEV_CAP_RNR_RETRY);
    fill_pattern(a.memory.bytes(0, 5000), 1);
    a.post(wr::write(a.memory.sge(0, 5000), b.memory.remote()).imm(7).id(1));
    settle();
    EXPECT_TRUE(poll_all(a.send_cq).empty());

    b.post_recv({});
    EXPECT_TRUE(completed(a.next_send(), 1));
    EXPECT_EQ(b.next_recv().byte_len, 5000U);
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 5000), 1));
}

TEST_P(Write, ReachesBothEndsOfARegion)
{
    fill_pattern(a.memory.bytes(), 1);
    a.complete(wr::write(a.memory.sge(), b.memory.remote()));
    EXPECT_TRUE(has_pattern(b.memory.bytes(), 1));
}

using Read = Conformance;
RUN_ON(Read, set_ups_and_ipv6());

TEST_P(Read, FetchesThePeersBytes)
{
    fill_pattern(b.memory.bytes(33, 3000), 1);
    EXPECT_EQ(a.complete(wr::read(a.memory.sge(5, 3000), b.memory.remote(33))).opcode,
              RDMADEV_WC_RDMA_READ);
    EXPECT_TRUE(is_zero(a.memory.bytes(0, 5)));
    EXPECT_TRUE(has_pattern(a.memory.bytes(5, 3000), 1));
    EXPECT_TRUE(is_zero(a.memory.bytes(3005)));
}

TEST_P(Read, SeesAnEarlierWrite)
{
    fill_pattern(a.memory.bytes(0, 5000), 1);
    a.post(wr::write(a.memory.sge(0, 5000), b.memory.remote()).unsignaled());
    a.complete(wr::read(a.memory.sge(5000, 5000), b.memory.remote()));
    EXPECT_TRUE(has_pattern(a.memory.bytes(5000, 5000), 1));
}

TEST_P(Read, WaitsItsTurnPastTheLimitInFlight)
{
    for (const uint32_t limit : {1U, 3U, limits().max_rd_atomic}) {
        reconnect({.max_rd_atomic = limit});
        fill_pattern(b.memory.bytes(), limit);
        for (unsigned i = 0; i < 128; ++i) {
            a.post(wr::read(a.memory.sge(i * 512, 512), b.memory.remote(i * 512)).id(i));
        }
        EXPECT_TRUE(in_order(near.take(a.send_cq, 128), 128));
        EXPECT_TRUE(has_pattern(a.memory.bytes(), limit));
    }
}

using Atomic = Needing<RDMADEV_CAP_ATOMIC>;
RUN_ON(Atomic, set_ups_and_ipv6());

TEST_P(Atomic, FetchAndAddReturnsTheOldValueAndWraps)
{
    b.memory.word(8) = 0xfedcba9876543210;
    const auto wc =
        a.complete(wr::fetch_add(a.memory.sge(0, 8), b.memory.remote(8), 0x0200000000000001));
    EXPECT_EQ(wc.opcode, RDMADEV_WC_FETCH_ADD);
    EXPECT_EQ(wc.byte_len, 8U);
    EXPECT_EQ(a.memory.word(), 0xfedcba9876543210U);
    EXPECT_EQ(b.memory.word(8), 0x00dcba9876543211U);
    EXPECT_EQ(b.memory.word(0) | b.memory.word(16), 0U);
}

TEST_P(Atomic, CompareAndSwapSwapsOnlyOnAMatch)
{
    constexpr uint64_t kOld = 0x0102030405060708;
    constexpr uint64_t kNew = 0x1112131415161718;
    b.memory.word() = kOld;
    a.complete(wr::compare_swap(a.memory.sge(0, 8), b.memory.remote(), kOld ^ (1UL << 63U), kNew));
    EXPECT_EQ(a.memory.word(), kOld);
    EXPECT_EQ(b.memory.word(), kOld);

    const auto wc = a.complete(wr::compare_swap(a.memory.sge(8, 8), b.memory.remote(), kOld, kNew));
    EXPECT_EQ(wc.opcode, RDMADEV_WC_COMP_SWAP);
    EXPECT_EQ(a.memory.word(8), kOld);
    EXPECT_EQ(b.memory.word(), kNew);
}

TEST_P(Atomic, PutsItsResultAtAnyAlignment)
{
    fill_pattern(b.memory.bytes(0, 8), 1);
    a.complete(wr::fetch_add(a.memory.sge(3, 8), b.memory.remote(), 0));
    EXPECT_TRUE(has_pattern(a.memory.bytes(3, 8), 1));
}

TEST_P(Atomic, AddsFromTwoQpsEachSeeADifferentValue)
{
    Pair other(near, far);
    for (unsigned i = 0; i < 100; ++i) {
        a.post(wr::fetch_add(a.memory.sge(i * 16, 8), b.memory.remote(), 1).id(i));
        other.a.post(wr::fetch_add(a.memory.sge(i * 16 + 8, 8), b.memory.remote(), 1).id(i));
    }
    EXPECT_TRUE(in_order(near.take(a.send_cq, 100), 100));
    EXPECT_TRUE(in_order(near.take(other.a.send_cq, 100), 100));
    std::set<uint64_t> seen;
    for (unsigned i = 0; i < 200; ++i) {
        seen.insert(a.memory.word(i * 8));
    }
    EXPECT_EQ(seen.size(), 200U);
    EXPECT_EQ(b.memory.word(), 200U);
}

CONFORMANCE_SUITE(Lists);

/// Pieces of unequal size with gaps between them, from the end of the buffer towards its start.
std::vector<rdmadev_sge> scattered(const Buffer &buffer, size_t count)
{
    constexpr std::array<size_t, 7> kLengths{1, kMtu, 0, 7, kMtu + 500, 64, 3};
    std::vector<rdmadev_sge> list;
    for (size_t end = buffer.size(); list.size() < count;) {
        const size_t length = kLengths.at(list.size() % kLengths.size());
        list.push_back(buffer.sge(end - length, length));
        end -= length + 5;
    }
    return list;
}

std::span<std::byte> bytes_of(const rdmadev_sge &sge)
{
    return {reinterpret_cast<std::byte *>(sge.addr), sge.length};
}

size_t fill_list(const std::vector<rdmadev_sge> &list, uint64_t seed)
{
    size_t offset = 0;
    for (const auto &sge : list) {
        fill_pattern(bytes_of(sge), seed, offset);
        offset += sge.length;
    }
    return offset;
}

void expect_list(const std::vector<rdmadev_sge> &list, uint64_t seed)
{
    size_t offset = 0;
    for (const auto &sge : list) {
        EXPECT_TRUE(has_pattern(bytes_of(sge), seed, offset));
        EXPECT_TRUE(is_zero({bytes_of(sge).data() - 1, 1}));
        offset += sge.length;
    }
}

TEST_P(Lists, UpToTheLimitAreGatheredAndScatteredInOrder)
{
    const uint32_t most = limits().max_sge;
    const SideOptions wide{.cap = {.max_send_sge = most, .max_recv_sge = most},
                           .memory_size = most * 2 * kKiB};
    Pair pair(near, far, wide, wide);
    const Buffer flat(far.pd, wide.memory_size);
    for (const uint32_t count : {1U, 2U, 3U, 4U, 5U, 6U, 7U, 10U, 11U, 16U, most - 1, most}) {
        if (count > most) {
            continue;
        }
        SCOPED_TRACE(count);
        const auto here = scattered(pair.a.memory, count);
        const auto there = scattered(pair.b.memory, count);

        const size_t length = fill_list(here, count);
        pair.a.complete(wr::write(here, flat.remote()));
        EXPECT_TRUE(has_pattern(flat.bytes(0, length), count));

        pair.b.post_recv(there);
        pair.a.complete(wr::send(here));
        EXPECT_EQ(pair.b.next_recv().byte_len, length);
        expect_list(there, count);

        fill_pattern(flat.bytes(0, length), count + 1000);
        if (count <= limits().max_read_sge) {
            pair.a.complete(wr::read(here, flat.remote()));
            expect_list(here, count + 1000);
        } else {
            EXPECT_TRUE(invalid(pair.a.try_post(wr::read(here, flat.remote())), "max_read_sge"));
        }
    }
}

TEST_P(Lists, MaySpanRegions)
{
    const Buffer other(near.pd, 4096, 0);
    const std::vector list{a.memory.sge(0, 700), other.sge(0, 2000), a.memory.sge(900, 9)};
    const size_t length = fill_list(list, 1);
    a.complete(wr::write(list, b.memory.remote()));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, length), 1));
}

TEST_P(Lists, LongerThanTheMessageKeepTheirRestUntouched)
{
    fill_pattern(a.memory.bytes(0, 15), 1);
    b.post_recv({b.memory.sge(0, 10), b.memory.sge(100, 10), b.memory.sge(200, 10)});
    a.complete(wr::send(a.memory.sge(0, 15)));
    EXPECT_EQ(b.next_recv().byte_len, 15U);
    EXPECT_TRUE(has_pattern(b.memory.bytes(100, 5), 1, 10));
    EXPECT_TRUE(is_zero(b.memory.bytes(105)));
}

TEST_P(Lists, MixWithSingleBuffersInlineDataAndEveryOpcodeInOneBurst)
{
    constexpr size_t kSlot = 4096;
    constexpr size_t kShort = 27;
    const auto pieces = [&](size_t slot, size_t length) {
        const size_t at = slot * kSlot;
        return Local{a.memory.sge(at, 1), a.memory.sge(at + 1, length - 8),
                     a.memory.sge(at + length - 7, 7)};
    };
    const auto whole = [&](size_t slot, size_t length) {
        return a.memory.sge(slot * kSlot, length);
    };
    const auto there = [&](size_t slot) { return b.memory.remote(slot * kSlot); };
    // Each has a slot of its own at both ends, whose number is its id and its pattern's seed.
    auto requests = offered(std::array{
        wr::write(whole(0, 3000), there(0)).id(0), wr::send(pieces(1, 2000)).id(1),
        wr::read(whole(2, 1500), there(2)).id(2),
        wr::write(pieces(3, kShort), there(3)).inlined().id(3),
        wr::send(whole(4, kShort)).inlined().id(4), wr::write(pieces(5, 4000), there(5)).id(5),
        wr::fetch_add(whole(6, 8), there(6), 0).id(6), wr::send(whole(7, 9)).imm(7).id(7),
        wr::send(pieces(8, kShort)).inlined().fenced().id(8)});
    const auto length_of = [](const rdmadev_send_wr &request) {
        const std::span list{request.sg_list, request.num_sge};
        return list.back().addr + list.back().length - list.front().addr;
    };
    std::vector<rdmadev_send_wr> batch;
    for (const auto &request : requests) {
        const auto &added = batch.emplace_back(request.wr());
        const bool inward = added.opcode >= RDMADEV_WR_RDMA_READ;
        fill_pattern((inward ? b : a).memory.bytes(added.wr_id * kSlot, length_of(added)),
                     added.wr_id);
        if (added.opcode == RDMADEV_WR_SEND || added.opcode == RDMADEV_WR_SEND_WITH_IMM) {
            b.post_recv(b.memory.sge(added.wr_id * kSlot, kSlot), added.wr_id);
        }
    }
    ASSERT_EQ(a.qp.post(batch), batch.size());
    for (const auto &request : batch) {
        const auto wc = a.next_send();
        EXPECT_TRUE(completed(wc, request.wr_id));
        EXPECT_EQ(wc.byte_len, length_of(request));
    }
    EXPECT_LE(counter(a.qp, "doorbells"), 1U);
    EXPECT_TRUE(completed(far.take(b.recv_cq, counter(b.qp, "recv_requests")).back(), 8));
    for (const auto &request : batch) {
        for (const Side *side : {&a, &b}) {
            const auto slot = side->memory.bytes(request.wr_id * kSlot, kSlot);
            EXPECT_TRUE(has_pattern(slot.first(length_of(request)), request.wr_id));
            EXPECT_TRUE(is_zero(slot.subspan(length_of(request))));
        }
    }
}

TEST_P(Lists, AreReadDuringTheCall)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    fill_pattern(a.memory.bytes(0, 64), 1);
    a.move_to(RDMADEV_QPS_SQD);
    auto from = a.memory.sge(0, 64);
    auto into = b.memory.sge(0, 64);
    const rdmadev_recv_wr receive{.num_sge = 1, .sg_list = &into};
    const rdmadev_send_wr send{.opcode = RDMADEV_WR_SEND, .num_sge = 1, .sg_list = &from};
    ASSERT_EQ(rdmadev_post_recv(b.qp, &receive, 1), 1U);
    ASSERT_EQ(rdmadev_post_send(a.qp, &send, 1), 1U);
    from = into = {};
    a.move_to(RDMADEV_QPS_RTS);
    EXPECT_TRUE(completed(b.next_recv(), 0));
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 64), 1));
}

CONFORMANCE_SUITE(Inline);

rdmadev_sge unregistered(std::span<const std::byte> bytes)
{
    return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()), 0};
}

TEST_P(Inline, DataIsCopiedDuringTheCallFromAnyMemory)
{
    ASSERT_GE(a.qp.query().cap.max_inline_data, 28U);
    std::array<std::byte, 28> data{};
    fill_pattern(data, 1);
    const bool late = has(RDMADEV_CAP_RNR_RETRY); // The SEND then cannot go before the change.
    if (!late) {
        b.post_recv(b.memory.sge());
    }
    auto request = wr::send(unregistered(data)).inlined();
    a.post(has(RDMADEV_CAP_IMMEDIATE) ? request.imm(9) : request);
    fill_pattern(data, 2);
    if (late) {
        b.post_recv(b.memory.sge());
    }
    EXPECT_EQ(b.next_recv().imm_data, has(RDMADEV_CAP_IMMEDIATE) ? 9U : 0U);
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 28), 1));
}

TEST_P(Inline, WorksAtEveryLengthUpToTheLimit)
{
    Pair pair(near, far, {.cap = {.max_send_wr = 5, .max_inline_data = limits().max_inline_data}},
              {}, {.mtu = 256});
    const uint32_t limit = pair.a.qp.query().cap.max_inline_data;
    ASSERT_GE(limit, limits().max_inline_data);
    std::vector<std::byte> data(limit + 1);
    for (uint32_t length = 0; length <= limit; ++length) {
        const auto bytes = std::span(data).first(length);
        fill_pattern(bytes, length);
        const Local halves{unregistered(bytes.first(length / 3)),
                           unregistered(bytes.subspan(length / 3))};
        ASSERT_EQ(pair.a.complete(wr::write(halves, pair.b.memory.remote()).inlined()).byte_len,
                  length);
        ASSERT_TRUE(has_pattern(pair.b.memory.bytes(0, length), length));
        ASSERT_TRUE(is_zero(pair.b.memory.bytes(length, 8)));
    }
    EXPECT_TRUE(invalid(pair.a.try_post(wr::send(unregistered(data)).inlined()), "inline"));
    EXPECT_EQ(pair.a.state(), RDMADEV_QPS_RTS);
}

CONFORMANCE_SUITE(Signalling);

TEST_P(Signalling, OnlyRequestsThatAskForItComplete)
{
    fill_pattern(a.memory.bytes(0, 800), 1);
    for (unsigned i = 0; i < 100; ++i) {
        auto request = wr::write(a.memory.sge(i * 8, 8), b.memory.remote(i * 8)).id(i / 10);
        a.post(i % 10 == 9 ? request : request.unsignaled());
    }
    EXPECT_TRUE(in_order(near.take(a.send_cq, 10), 10));
    a.confirm_writes();
    EXPECT_TRUE(has_pattern(b.memory.bytes(0, 800), 1));
    settle();
    EXPECT_TRUE(poll_all(a.send_cq).empty());
}

TEST_P(Signalling, SignalAllCompletesEveryRequest)
{
    Pair pair(near, far, {.signal_all = true});
    uint64_t id = 0;
    for (const auto opcode : offered(kOneSided)) {
        pair.a.post(one_sided(opcode, a.memory.sge(0, 8), b.memory.remote()).id(id++).unsignaled());
    }
    EXPECT_TRUE(in_order(near.take(pair.a.send_cq, id), id));
}

TEST_P(Signalling, ALaterCompletionCoversAnUnsignalledRead)
{
    fill_pattern(b.memory.bytes(), 1);
    a.post(wr::read(a.memory.sge(), b.memory.remote()).unsignaled());
    EXPECT_TRUE(completed(a.run(wr::write({}, {}).id(1)), 1));
    EXPECT_TRUE(has_pattern(a.memory.bytes(), 1));
}

TEST_P(Signalling, AFullSendQueueRefusesWithEnospcAndLosesNothing)
{
    Pair pair(near, far, {.cap = {.max_send_wr = 8}});
    const uint32_t depth = pair.a.qp.query().cap.max_send_wr;
    std::vector<rdmadev_send_wr> batch(depth + 3, wr::send({}).wr());
    std::ranges::for_each(batch, [id = 0U](auto &request) mutable { request.wr_id = id++; });

    const size_t early = has(RDMADEV_CAP_RNR_RETRY) ? 0 : depth + 3;
    post_receives(pair.b, early);
    EXPECT_EQ(pair.a.qp.post(batch), depth);
    EXPECT_TRUE(refused(-rte_errno, ENOSPC, "full"));
    post_receives(pair.b, depth + 3 - early);
    EXPECT_TRUE(in_order(near.take(pair.a.send_cq, depth), depth));
    EXPECT_EQ(pair.a.qp.post(std::span(batch).last(3)), 3U);
    EXPECT_TRUE(in_order(near.take(pair.a.send_cq, 3), 3, depth));
}

TEST_P(Signalling, AFullReceiveQueueRefusesWithEnospcUntilAMessageArrives)
{
    const uint32_t depth = b.qp.query().cap.max_recv_wr;
    post_receives(b, depth);
    EXPECT_TRUE(refused(-b.try_post_recv({}), ENOSPC, "full"));
    a.complete(wr::send({}));
    EXPECT_TRUE(completed(b.next_recv(), 0));
    EXPECT_EQ(b.try_post_recv({}), 0);
}

} // namespace
} // namespace rdmadev::test
