// SPDX-License-Identifier: BSD-3-Clause
// The preload library's librdmacm.

#include "support.hpp"

#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

namespace rdmadev::test {
namespace {

class Manager : public testing::Test {
public:
    Manager()
    {
        EXPECT_EQ(rdma_create_id(channel, &server, nullptr, RDMA_PS_TCP), 0);
        EXPECT_EQ(rdma_create_id(channel, &client, nullptr, RDMA_PS_TCP), 0);
        sockaddr_in any{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        EXPECT_EQ(rdma_bind_addr(server, reinterpret_cast<sockaddr *>(&any)), 0);
    }
    ~Manager() override
    {
        for (rdma_cm_id *id : {client, server}) {
            rdma_destroy_ep(id);
        }
        rdma_destroy_event_channel(channel);
    }

protected:
    rdma_cm_event next(rdma_cm_event_type type) const
    {
        rdma_cm_event *event = nullptr;
        if (!is_readable(channel->fd, kPatienceMs) || rdma_get_cm_event(channel, &event) != 0) {
            throw std::runtime_error(rdma_event_str(type));
        }
        const rdma_cm_event copy = *event;
        rdma_ack_cm_event(event);
        EXPECT_STREQ(rdma_event_str(copy.event), rdma_event_str(type));
        return copy;
    }

    static void add_qp(rdma_cm_id *id)
    {
        ibv_qp_init_attr attr{.cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
        ASSERT_EQ(rdma_create_qp(id, nullptr, &attr), 0);
    }

    void connect(rdma_conn_param param) const
    {
        ASSERT_EQ(rdma_resolve_addr(client, nullptr, rdma_get_local_addr(server), 1000), 0);
        next(RDMA_CM_EVENT_ADDR_RESOLVED);
        ASSERT_EQ(rdma_resolve_route(client, 1000), 0);
        next(RDMA_CM_EVENT_ROUTE_RESOLVED);
        add_qp(client);
        ASSERT_EQ(rdma_connect(client, &param), 0);
    }

    /// Gives the server's end.
    [[nodiscard]] rdma_cm_id *establish() const
    {
        EXPECT_EQ(rdma_listen(server, 1), 0);
        connect({});
        rdma_cm_id *accepted = next(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        add_qp(accepted);
        EXPECT_EQ(rdma_accept(accepted, nullptr), 0);
        next(RDMA_CM_EVENT_ESTABLISHED);
        next(RDMA_CM_EVENT_ESTABLISHED);
        return accepted;
    }

    static ibv_qp_attr attributes_of(rdma_cm_id *id)
    {
        ibv_qp_attr attr{};
        ibv_qp_init_attr init{};
        EXPECT_EQ(ibv_query_qp(id->qp, &attr, IBV_QP_STATE, &init), 0);
        return attr;
    }

    rdma_event_channel *channel = made(rdma_create_event_channel());
    rdma_cm_id *server = nullptr;
    rdma_cm_id *client = nullptr;
};

TEST_F(Manager, APortIsTakenByBindingAndAnswersOnlyOnceItListens)
{
    EXPECT_EQ(rdma_bind_addr(client, rdma_get_local_addr(server)), -1);
    EXPECT_EQ(errno, EADDRINUSE);
    connect({});
    EXPECT_EQ(next(RDMA_CM_EVENT_REJECTED).status, 8);
    EXPECT_EQ(attributes_of(client).qp_state, IBV_QPS_ERR);
}

TEST_F(Manager, TheTermsReachBothQpsAndAPeersDisconnectionMovesNone)
{
    ASSERT_EQ(rdma_listen(server, 1), 0);
    connect(
        {.responder_resources = 2, .initiator_depth = 5, .retry_count = 3, .rnr_retry_count = 4});
    const rdma_cm_event request = next(RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_EQ(request.listen_id, server);
    EXPECT_EQ(request.param.conn.responder_resources, 5);
    EXPECT_EQ(request.param.conn.initiator_depth, 2);
    add_qp(request.id);
    rdma_conn_param answer{.responder_resources = 3, .initiator_depth = 1, .rnr_retry_count = 6};
    ASSERT_EQ(rdma_accept(request.id, &answer), 0);
    EXPECT_EQ(next(RDMA_CM_EVENT_ESTABLISHED).id, client);
    EXPECT_EQ(next(RDMA_CM_EVENT_ESTABLISHED).id, request.id);
    const auto terms_of = [](rdma_cm_id *id) {
        const ibv_qp_attr attr = attributes_of(id);
        return std::array<int, 4>{attr.max_rd_atomic, attr.max_dest_rd_atomic, attr.retry_cnt,
                                  attr.rnr_retry};
    };
    EXPECT_EQ(terms_of(client), (std::array{3, 1, 3, 6}));
    EXPECT_EQ(terms_of(request.id), (std::array{1, 3, 3, 4}));

    ASSERT_EQ(rdma_disconnect(client), 0);
    next(RDMA_CM_EVENT_DISCONNECTED);
    next(RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(attributes_of(client).qp_state, IBV_QPS_ERR);
    EXPECT_EQ(attributes_of(request.id).qp_state, IBV_QPS_RTS);
    rdma_destroy_ep(request.id);
}

TEST_F(Manager, ARequestThatIsNotReadGoesWithItsListener)
{
    rdma_event_channel *other = made(rdma_create_event_channel());
    ASSERT_EQ(rdma_listen(server, 1), 0);
    ASSERT_EQ(rdma_migrate_id(server, other), 0);
    connect({});
    ASSERT_TRUE(is_readable(other->fd, kPatienceMs));
    ASSERT_EQ(rdma_destroy_id(server), 0);
    EXPECT_FALSE(is_readable(other->fd, 0));
    rdma_destroy_event_channel(other);
    ASSERT_EQ(rdma_create_id(channel, &server, nullptr, RDMA_PS_TCP), 0);
    EXPECT_EQ(next(RDMA_CM_EVENT_REJECTED).status, 28);
}

TEST_F(Manager, AnIdOutlastsItsChannel)
{
    rdma_cm_id *accepted = establish();
    rdma_event_channel *other = made(rdma_create_event_channel());
    ASSERT_EQ(rdma_migrate_id(accepted, other), 0);
    rdma_destroy_event_channel(other);
    ASSERT_EQ(rdma_disconnect(client), 0);
    EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).id, client);
    rdma_destroy_ep(accepted);
}

TEST_F(Manager, AnIdWhoseQpHasGoneHearsOfItOnlyWhenItDisconnects)
{
    rdma_cm_id *accepted = establish();
    ASSERT_EQ(ibv_destroy_qp(client->qp), 0);
    EXPECT_EQ(client->qp, nullptr);
    EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).id, accepted);
    EXPECT_FALSE(is_readable(channel->fd, 0));
    ASSERT_EQ(rdma_disconnect(client), 0);
    EXPECT_EQ(next(RDMA_CM_EVENT_DISCONNECTED).id, client);
    rdma_destroy_ep(accepted);
}

TEST_F(Manager, AQpMayGoDuringAnAttempt)
{
    ASSERT_EQ(rdma_listen(server, 1), 0);
    connect({});
    rdma_cm_id *accepted = next(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    add_qp(accepted);
    ASSERT_EQ(rdma_accept(accepted, nullptr), 0);
    ASSERT_TRUE(is_readable(channel->fd, kPatienceMs));
    ASSERT_EQ(ibv_destroy_qp(client->qp), 0);
    next(RDMA_CM_EVENT_CONNECT_RESPONSE);
    EXPECT_EQ(next(RDMA_CM_EVENT_CONNECT_ERROR).id, client);
    EXPECT_EQ(next(RDMA_CM_EVENT_REJECTED).id, accepted);
    rdma_destroy_ep(accepted);
}

TEST_F(Manager, AChildKeepsNeitherItsParentsPortsNorItsEvents)
{
    if (!kCanFork) {
        GTEST_SKIP() << kNoFork;
    }
    ASSERT_EQ(rdma_listen(server, 1), 0);
    sockaddr address = *rdma_get_local_addr(server);
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        if (rdma_create_id(channel, &client, nullptr, RDMA_PS_TCP) == 0 &&
            rdma_resolve_addr(client, nullptr, &address, 1000) == 0) {
            raise(SIGSTOP);
        }
        _exit(1);
    }
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    EXPECT_TRUE(WIFSTOPPED(status));
    EXPECT_FALSE(is_readable(channel->fd, 0));
    EXPECT_EQ(rdma_destroy_id(server), 0);
    EXPECT_EQ(rdma_create_id(channel, &server, nullptr, RDMA_PS_TCP), 0);
    EXPECT_EQ(rdma_bind_addr(server, &address), 0);
    EXPECT_EQ(rdma_listen(server, 1), 0);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
}

} // namespace
} // namespace rdmadev::test
