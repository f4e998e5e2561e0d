// SPDX-License-Identifier: BSD-3-Clause
// What verbs needs of a software device, and a NIC's driver does not offer.
#include "managed.hpp"

namespace rdmadev::test {
namespace {

struct Software : Managed {
    [[nodiscard]] bool is_nic() const { return !provider_of(limits()).empty(); }
};
RUN_ON(Software, set_ups());

TEST_P(Software, AddressesARegionFromWhereItIsTold)
{
    const Mapping page(4096);
    rdmadev_mr *mr = nullptr;
    const int result =
        rdmadev_mr_register_at(far.pd, page.bytes().data(), 100, 8, kFullAccess, &mr);
    if (is_nic()) {
        EXPECT_TRUE(refused(result, ENOTSUP));
        return;
    }
    ASSERT_EQ(result, 0);
    const uint32_t key = rdmadev_mr_rkey(mr);
    fill_pattern(a.memory.bytes(0, 96), 1);
    a.complete(wr::write(a.memory.sge(0, 96), {12, key}));
    EXPECT_TRUE(has_pattern(page.bytes().subspan(4, 96), 1));
    b.complete(wr::write(rdmadev_sge{12, 96, rdmadev_mr_lkey(mr)}, a.memory.remote(200)));
    EXPECT_TRUE(has_pattern(a.memory.bytes(200, 96), 1));
    for (const uint64_t outside : {7UL, 101UL, reinterpret_cast<uintptr_t>(page.bytes().data())}) {
        expect_no_access({outside, key});
    }
    EXPECT_EQ(rdmadev_mr_deregister(mr), 0);
    expect_no_access({8, key});
}

TEST_P(Software, ChangesARegionsRights)
{
    const Buffer buffer(far.pd, 64, RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_REMOTE_WRITE);
    EXPECT_TRUE(refused(rdmadev_mr_set_access(buffer.mr, RDMADEV_ACCESS_REMOTE_WRITE), EINVAL));
    std::array<std::byte, 8> bytes{};
    const Mr hidden(far.pd, bytes, RDMADEV_ACCESS_LOCAL_WRITE | RDMADEV_ACCESS_PRIVATE);
    EXPECT_TRUE(refused(rdmadev_mr_set_access(hidden, RDMADEV_ACCESS_REMOTE_READ), EINVAL));

    const bool is_fixed = is_nic() || Buffer::shareable;
    ASSERT_EQ(rdmadev_mr_set_access(buffer.mr, RDMADEV_ACCESS_REMOTE_READ),
              is_fixed ? -ENOTSUP : 0);
    if (!is_fixed) {
        a.complete(wr::read(a.memory.sge(0, 8), buffer.remote()));
        expect_no_access(buffer.remote(), RDMADEV_WR_RDMA_WRITE);
    }
}

TEST_P(Software, TellsOfASolicitedMessage)
{
    const uint32_t flag = is_nic() ? 0U : RDMADEV_WC_SOLICITED;
    const auto flags_after = [this](const Request &request) {
        b.post_recv(b.memory.sge());
        a.complete(request);
        return b.next_recv().flags;
    };
    for (const size_t length : {8, 9000}) {
        EXPECT_EQ(flags_after(wr::send(a.memory.sge(0, length)).solicited()), flag);
        EXPECT_EQ(flags_after(wr::send(a.memory.sge(0, length))), 0U);
    }
    if (has(RDMADEV_CAP_IMMEDIATE)) {
        EXPECT_EQ(flags_after(wr::write(a.memory.sge(0, 8), b.memory.remote()).imm(1).solicited()),
                  flag | RDMADEV_WC_WITH_IMM);
    }
}

TEST_P(Software, ConnectsAQpThatIsMovedByHand)
{
    const rdmadev_cm_terms asking{{}, 512, 11, 2, 3, 17, 5, 6};
    const rdmadev_cm_param of_client{.terms = &asking};
    const int result = rdmadev_connect(client.qp, &address, &of_client);
    EXPECT_TRUE(refused(rdmadev_establish(client.qp), EINVAL));
    if (is_nic()) {
        EXPECT_EQ(result, -ENOTSUP);
        return;
    }
    const auto numbers = [](const rdmadev_cm_terms &terms) {
        return std::array<uint32_t, 7>{terms.mtu,      terms.rq_psn,    terms.max_rd_atomic,
                                       terms.timeout,  terms.retry_cnt, terms.max_dest_rd_atomic,
                                       terms.rnr_retry};
    };
    const auto move = [](Side &side, const rdmadev_cm_terms &own, const rdmadev_cm_event &peer) {
        side.qp.connect({side.host.gid(), side.qp.num(), peer.terms.rq_psn, own.mtu, 2},
                        {peer.terms.path.gid, peer.qp_num, own.rq_psn, own.mtu, 2});
    };
    const rdmadev_cm_event asked = serving.next_cm_event();
    EXPECT_EQ(numbers(asked.terms), numbers(asking));
    const rdmadev_cm_terms answering{{}, 512, 22, 3, 2, 0, 0, 4};
    move(server, answering, asked);
    server.qp.accept(asked.request, {.terms = &answering});

    const rdmadev_cm_event replied = near.next_cm_event();
    ASSERT_TRUE(is_event(replied, RDMADEV_CM_REPLIED, client.qp));
    EXPECT_EQ(numbers(replied.terms), numbers(answering));
    EXPECT_EQ(client.state(), RDMADEV_QPS_RESET);
    EXPECT_TRUE(quiet());
    move(client, asking, replied);
    ASSERT_EQ(rdmadev_establish(client.qp), 0);
    EXPECT_TRUE(hears(server, RDMADEV_CM_ESTABLISHED));

    client.qp.disconnect();
    EXPECT_TRUE(hears(server, RDMADEV_CM_DISCONNECTED, RDMADEV_CM_CAUSE_PEER));
    EXPECT_TRUE(hears(client, RDMADEV_CM_DISCONNECTED, RDMADEV_CM_CAUSE_LOCAL));
    client.complete(wr::read(client.memory.sge(0, 2000), server.memory.remote()));
}

} // namespace
} // namespace rdmadev::test
