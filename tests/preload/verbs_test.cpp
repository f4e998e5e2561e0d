// SPDX-License-Identifier: BSD-3-Clause
// What the preload library adds to the device, as a program sees it that knows only verbs.

#include "support.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>
#include <rdma/rsocket.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>

namespace rdmadev::test {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kAllRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

ibv_context *open_device()
{
    ibv_device **list = made(ibv_get_device_list(nullptr));
    ibv_context *context = made(ibv_open_device(list[0]));
    ibv_free_device_list(list);
    return context;
}

template <class Condition> bool eventually(Condition holds)
{
    const auto deadline = std::chrono::steady_clock::now() + kPatienceMs * 1ms;
    while (!holds()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::yield();
    }
    return true;
}

/// An RC QP and all that it needs. Closing the context is all the cleaning up that it does.
struct End {
    struct Card {
        uint32_t qp_num;
        uint32_t rkey;
        uint64_t address;
    };

    explicit End(int cq_size = 63, ibv_context *opened = open_device())
        : context(opened), cq(made(ibv_create_cq(context, cq_size, this, channel, 0)))
    {
        ibv_qp_init_attr_ex attr{.send_cq = cq,
                                 .recv_cq = cq,
                                 .cap = {8, 8, 1, 1, 16},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                 .pd = pd,
                                 .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE};
        qp = made(ibv_create_qp_ex(context, &attr));
    }
    End(const End &) = delete;
    End &operator=(const End &) = delete;
    ~End()
    {
        if (qp != nullptr) {
            ibv_destroy_qp(qp);
        }
        ibv_destroy_cq(cq);
        ibv_destroy_comp_channel(channel);
        EXPECT_EQ(ibv_close_device(context), 0);
    }

    Card card() { return {qp->qp_num, mr->rkey, reinterpret_cast<uintptr_t>(words.data())}; }

    /// A peer that does not answer fails it within 17 ms.
    void connect(const Card &other)
    {
        peer = other;
        ibv_qp_attr attr{.qp_state = IBV_QPS_INIT,
                         .path_mtu = IBV_MTU_1024,
                         .dest_qp_num = peer.qp_num,
                         .qp_access_flags = kAllRights,
                         .ah_attr = {.is_global = 1, .port_num = 1},
                         .max_rd_atomic = 4,
                         .max_dest_rd_atomic = 4,
                         .min_rnr_timer = 1,
                         .port_num = 1,
                         .timeout = 11,
                         .retry_cnt = 1,
                         .rnr_retry = 7};
        ASSERT_EQ(ibv_query_gid(context, 1, 0, &attr.ah_attr.grh.dgid), 0);
        for (const int mask : {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                               IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                               IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC}) {
            ASSERT_EQ(ibv_modify_qp(qp, &attr, mask | IBV_QP_STATE), 0);
            attr.qp_state = static_cast<ibv_qp_state>(attr.qp_state + 1);
        }
    }

    /// From or into the first word, and for a WRITE or an atomic to the peer's second.
    int send(ibv_wr_opcode opcode, unsigned flags = IBV_SEND_SIGNALED, uint64_t id = 0)
    {
        ibv_sge buffer{card().address, 8, mr->lkey};
        ibv_send_wr wr{id, nullptr, &buffer, 1, opcode, flags};
        if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
            wr.wr.atomic = {peer.address + 8, 1, 0, peer.rkey};
        } else {
            wr.wr.rdma = {peer.address + 8, peer.rkey};
        }
        ibv_send_wr *bad = nullptr;
        const int error = ibv_post_send(qp, &wr, &bad);
        EXPECT_EQ(bad, error != 0 ? &wr : nullptr);
        return error;
    }

    int receive()
    {
        ibv_sge buffer{card().address + 16, 8, mr->lkey};
        ibv_recv_wr wr{0, nullptr, &buffer, 1};
        ibv_recv_wr *bad = nullptr;
        return ibv_post_recv(qp, &wr, &bad);
    }

    [[nodiscard]] ibv_wc next() const
    {
        ibv_wc wc{.status = IBV_WC_GENERAL_ERR};
        EXPECT_TRUE(eventually([&] { return ibv_poll_cq(cq, 1, &wc) != 0; }));
        return wc;
    }

    [[nodiscard]] ibv_event_type next_event() const
    {
        ibv_async_event event{.event_type = IBV_EVENT_DEVICE_FATAL};
        if (is_readable(context->async_fd, kPatienceMs) &&
            ibv_get_async_event(context, &event) == 0) {
            ibv_ack_async_event(&event);
        }
        return event.event_type;
    }

    [[nodiscard]] ibv_qp_state state() const
    {
        ibv_qp_attr attr{};
        ibv_qp_init_attr init{};
        EXPECT_EQ(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0);
        return attr.qp_state;
    }

    std::array<uint64_t, 3> words{};
    ibv_context *context;
    ibv_pd *pd = made(ibv_alloc_pd(context));
    ibv_mr *mr = made(ibv_reg_mr(pd, words.data(), sizeof words, kAllRights));
    ibv_comp_channel *channel = made(ibv_create_comp_channel(context));
    ibv_cq *cq;
    ibv_qp *qp = nullptr;
    Card peer{};
};

struct Pair {
    explicit Pair(int near_cq_size = 63) : near(near_cq_size)
    {
        near.connect(far.card());
        far.connect(near.card());
    }

    End near;
    End far;
};

/// Forks a child that connects to @p near, on the context that it has inherited, and then waits.
class ChildPeer {
public:
    explicit ChildPeer(End &near)
    {
        std::array<int, 2> ends{};
        socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
        std::fflush(nullptr);
        pid = fork();
        line_ = ends[pid == 0 ? 1 : 0];
        close(ends[pid == 0 ? 0 : 1]);
        End::Card card = near.card();
        if (pid == 0) {
            const bool refused =
                near.send(IBV_WR_SEND) == ENOENT && ibv_destroy_qp(near.qp) == ENOENT;
            End far{63, near.context};
            far.connect(card);
            card = far.card();
            const bool served = write(line_, &card, sizeof card) > 0 && read(line_, &card, 1) == 0;
            _exit(refused && served ? 0 : 1);
        }
        EXPECT_EQ(read(line_, &card, sizeof card), sizeof card);
        near.connect(card);
    }

    /// Has it exit, with its QP still connected, and gives its status.
    [[nodiscard]] int end() const
    {
        close(line_);
        int status = -1;
        waitpid(pid, &status, 0);
        return status;
    }

    pid_t pid;

private:
    int line_;
};

TEST(LikeANic, ASendKeepsItsSlotUntilACompletionIsPolled)
{
    Pair ends;
    for (int count = 0; count < 7; ++count) {
        ASSERT_EQ(ends.near.send(IBV_WR_RDMA_WRITE, 0), 0);
    }
    ASSERT_EQ(ibv_req_notify_cq(ends.near.cq, 0), 0);
    ASSERT_EQ(ends.near.send(IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED, 42), 0);
    ASSERT_TRUE(is_readable(ends.near.channel->fd, kPatienceMs));
    EXPECT_EQ(ends.near.send(IBV_WR_RDMA_WRITE), ENOMEM);
    EXPECT_EQ(ends.near.next().wr_id, 42U);
    for (int count = 0; count < 8; ++count) {
        EXPECT_EQ(ends.near.send(IBV_WR_RDMA_WRITE, 0), 0);
    }
}

TEST(LikeANic, ACqOverruns)
{
    Pair ends{3};
    for (int count = 0; count < 4; ++count) {
        ASSERT_EQ(ends.near.send(IBV_WR_RDMA_WRITE), 0);
    }
    EXPECT_EQ(ends.near.next_event(), IBV_EVENT_CQ_ERR);
    EXPECT_EQ(ends.near.next_event(), IBV_EVENT_QP_FATAL);
    EXPECT_EQ(ends.near.state(), IBV_QPS_ERR);
    std::array<ibv_wc, 4> wc{};
    EXPECT_EQ(ibv_poll_cq(ends.near.cq, 4, wc.data()), 3);
    EXPECT_LT(ibv_poll_cq(ends.near.cq, 4, wc.data()), 0);
}

TEST(LikeANic, ABadKeyFailsBothEnds)
{
    Pair ends;
    ends.near.peer.rkey ^= 1U;
    ASSERT_EQ(ends.near.send(IBV_WR_RDMA_WRITE, 0, 7), 0);
    const ibv_wc wc = ends.near.next();
    EXPECT_EQ(wc.status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(wc.wr_id, 7U);
    EXPECT_EQ(ends.far.next_event(), IBV_EVENT_QP_ACCESS_ERR);
}

TEST(LikeANic, BadCallsAreRefused)
{
    End end;
    ibv_qp_attr attr{.qp_state = IBV_QPS_INIT, .port_num = 2};
    const int mask = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX;
    EXPECT_EQ(ibv_modify_qp(end.qp, &attr, mask), EINVAL);
    EXPECT_EQ(ibv_modify_qp(end.qp, &attr, mask | IBV_QP_PORT), EINVAL);
    ibv_ah_attr without_gid{.dlid = 1, .port_num = 1};
    EXPECT_EQ(ibv_create_ah(end.pd, &without_gid), nullptr);
    EXPECT_EQ(ibv_destroy_cq(end.cq), EBUSY);
    EXPECT_EQ(ibv_dealloc_pd(end.pd), EBUSY);
    EXPECT_EQ(ibv_destroy_comp_channel(end.channel), EBUSY);
    const End other;
    ibv_qp_init_attr mixed{.send_cq = other.cq, .recv_cq = end.cq, .qp_type = IBV_QPT_RC};
    EXPECT_EQ(ibv_create_qp(end.pd, &mixed), nullptr);
    EXPECT_EQ(ibv_create_cq(end.context, 1, nullptr, other.channel, 0), nullptr);
    EXPECT_EQ(errno, EINVAL);
    end.mr->handle = end.cq->handle;
    EXPECT_EQ(ibv_dereg_mr(end.mr), ENOENT);

    const ibv_gid group{};
    EXPECT_EQ(ibv_attach_mcast(end.qp, &group, 0), EOPNOTSUPP);
    EXPECT_EQ(rsocket(AF_INET, SOCK_STREAM, 0), -1);
    EXPECT_EQ(errno, EOPNOTSUPP);
}

TEST(LikeANic, ABatchIsPostedWholeOrNotAtAll)
{
    Pair ends;
    ibv_qp_ex *qp = ibv_qp_to_qp_ex(ends.near.qp);
    const auto write_each = [&](uint64_t count, size_t last_size) {
        ibv_wr_start(qp);
        for (std::array<uint64_t, 200> data{1}; data[0] <= count; ++data[0]) {
            qp->wr_id = data[0];
            qp->wr_flags = data[0] == count ? IBV_SEND_SIGNALED : 0;
            ibv_wr_rdma_write(qp, ends.near.peer.rkey, ends.near.peer.address + data[0] % 3 * 8);
            ibv_wr_set_inline_data(qp, data.data(), data[0] == count ? last_size : 8);
        }
        return ibv_wr_complete(qp);
    };
    EXPECT_EQ(write_each(9, 8), ENOMEM);
    EXPECT_EQ(write_each(4, 1600), EINVAL);
    ibv_wr_start(qp);
    ibv_wr_rdma_write(qp, ends.near.peer.rkey, ends.near.peer.address);
    ibv_wr_set_inline_data(qp, &qp, sizeof(uint64_t));
    const ibv_mw_bind_info nothing{};
    ibv_wr_bind_mw(qp, nullptr, 0, &nothing);
    EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
    ASSERT_EQ(write_each(2, 8), 0);
    EXPECT_EQ(ends.near.next().wr_id, 2U);
    EXPECT_EQ(ends.far.words, (std::array<uint64_t, 3>{0, 1, 2}));
}

TEST(LikeANic, AResetTakesCompletionsAway)
{
    Pair ends;
    ASSERT_EQ(ends.near.receive(), 0);
    ASSERT_EQ(ibv_req_notify_cq(ends.near.cq, 0), 0);
    for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
        ibv_qp_attr attr{.qp_state = state};
        ASSERT_EQ(ibv_modify_qp(ends.near.qp, &attr, IBV_QP_STATE), 0);
        ASSERT_TRUE(is_readable(ends.near.channel->fd, kPatienceMs));
    }
    ibv_wc wc{};
    EXPECT_EQ(ibv_poll_cq(ends.near.cq, 1, &wc), 0);
}

TEST(Events, OnlyASolicitedMessageWakesWhoAsksForThat)
{
    Pair ends;
    const int fd = ends.far.channel->fd;
    ASSERT_EQ(fcntl(fd, F_SETFL, O_NONBLOCK), 0);
    ASSERT_EQ(ibv_req_notify_cq(ends.far.cq, 1), 0);
    ibv_cq *cq = nullptr;
    void *context = nullptr;
    ASSERT_EQ(ends.far.receive() + ends.near.send(IBV_WR_SEND), 0);
    ASSERT_EQ(ends.far.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(ibv_get_cq_event(ends.far.channel, &cq, &context), -1);
    EXPECT_EQ(errno, EAGAIN);

    ASSERT_EQ(ends.far.receive() + ends.near.send(IBV_WR_SEND, IBV_SEND_SOLICITED), 0);
    ASSERT_TRUE(is_readable(fd, kPatienceMs));
    ASSERT_EQ(ibv_get_cq_event(ends.far.channel, &cq, &context), 0);
    ibv_ack_cq_events(cq, 1);
    EXPECT_EQ(context, &ends.far);
    EXPECT_EQ(ends.far.next().wc_flags, 0U);
    EXPECT_FALSE(is_readable(fd, 0));
}

TEST(Events, DestroyingWaitsForThoseThatWereReadAndDropsTheRest)
{
    Pair ends;
    ends.near.peer.rkey ^= 1U;
    ASSERT_EQ(ends.near.send(IBV_WR_RDMA_WRITE), 0);
    ibv_async_event event{};
    ASSERT_EQ(ibv_get_async_event(ends.far.context, &event), 0);
    std::atomic<bool> acknowledged{false};
    const std::jthread slow{[&] {
        std::this_thread::sleep_for(20ms);
        acknowledged = true;
        ibv_ack_async_event(&event);
    }};
    EXPECT_EQ(ibv_destroy_qp(std::exchange(ends.far.qp, nullptr)), 0);
    EXPECT_TRUE(acknowledged);

    Pair unread;
    unread.near.peer.rkey ^= 1U;
    ASSERT_EQ(unread.near.send(IBV_WR_RDMA_WRITE), 0);
    ASSERT_TRUE(is_readable(unread.far.context->async_fd, kPatienceMs));
    EXPECT_EQ(ibv_destroy_qp(std::exchange(unread.far.qp, nullptr)), 0);
    EXPECT_FALSE(is_readable(unread.far.context->async_fd, 0));
}

TEST(Threads, ShareAQpAndACq)
{
    constexpr uint64_t kEach = 2000;
    Pair ends;
    std::atomic<uint64_t> completed{0};
    const auto take = [&] {
        ibv_wc wc{};
        completed += ibv_poll_cq(ends.near.cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS ? 1 : 0;
    };
    const auto work = [&] {
        for (uint64_t posted = 0; posted < kEach; take()) {
            posted += ends.near.send(IBV_WR_ATOMIC_FETCH_AND_ADD) == 0 ? 1 : 0;
        }
    };
    {
        const std::array<std::jthread, 3> threads{std::jthread{work}, std::jthread{work},
                                                  std::jthread{work}};
    }
    ASSERT_TRUE(eventually([&] { return take(), completed == 3 * kEach; }));
    EXPECT_EQ(ends.far.words[1], 3 * kEach);
}

TEST(Threads, OneThatIsCancelledEndsWhereItWaits)
{
#ifdef __SANITIZE_ADDRESS__
    GTEST_SKIP() << "AddressSanitizer leaves the stack of a cancelled thread poisoned";
#endif
    Pair ends;
    pthread_t thread{};
    const auto body = [](void *argument) -> void * {
        End &end = *static_cast<End *>(argument);
        pthread_cancel(pthread_self());
        ibv_cq *cq = nullptr;
        ibv_req_notify_cq(end.cq, 0);
        end.send(IBV_WR_RDMA_WRITE);
        ibv_dealloc_pd(ibv_alloc_pd(end.context));
        ibv_get_cq_event(end.channel, &cq, &argument);
        return nullptr;
    };
    ASSERT_EQ(pthread_create(&thread, nullptr, body, &ends.near), 0);
    void *result = nullptr;
    pthread_join(thread, &result);
    EXPECT_EQ(result, PTHREAD_CANCELED);
    EXPECT_EQ(ends.near.next().status, IBV_WC_SUCCESS);
}

TEST(Progress, AnIdleProgramSleeps)
{
    Pair ends;
    ASSERT_EQ(ends.near.send(IBV_WR_RDMA_WRITE), 0);
    ASSERT_EQ(ends.near.next().status, IBV_WC_SUCCESS);
    EXPECT_TRUE(eventually([] {
        rusage before{};
        rusage after{};
        getrusage(RUSAGE_SELF, &before);
        const std::clock_t start = std::clock();
        std::this_thread::sleep_for(200ms);
        getrusage(RUSAGE_SELF, &after);
        return after.ru_nvcsw - before.ru_nvcsw < 20 && std::clock() - start < CLOCKS_PER_SEC / 500;
    }));
}

TEST(Fork, AChildThatNeverPollsServesItsParent)
{
    if (!kCanFork) {
        GTEST_SKIP() << kNoFork;
    }
    End near;
    const ChildPeer child{near};
    ASSERT_EQ(ibv_req_notify_cq(near.cq, 0), 0);
    for (int count = 0; count < 8; ++count) { // The last ones wait for a batch that never fills.
        ASSERT_EQ(near.send(IBV_WR_ATOMIC_FETCH_AND_ADD, count == 7 ? IBV_SEND_SIGNALED : 0), 0);
    }
    ASSERT_TRUE(is_readable(near.channel->fd, kPatienceMs));
    EXPECT_EQ(near.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(near.words[0], 7U);
    EXPECT_EQ(child.end(), 0);
}

TEST(Fork, APeerThatIsStoppedIsWaitedFor)
{
    if (!kCanFork) {
        GTEST_SKIP() << kNoFork;
    }
    End near;
    const ChildPeer child{near};
    kill(child.pid, SIGSTOP);
    waitpid(child.pid, nullptr, WUNTRACED);
    ASSERT_EQ(near.send(IBV_WR_RDMA_WRITE), 0);
    std::this_thread::sleep_for(200ms);
    kill(child.pid, SIGCONT);
    EXPECT_EQ(near.next().status, IBV_WC_SUCCESS);
    EXPECT_EQ(child.end(), 0);
}

TEST(Fork, APeerThatHasGoneIsMissedOnlyByASend)
{
    if (!kCanFork) {
        GTEST_SKIP() << kNoFork;
    }
    End near;
    const ChildPeer child{near};
    ASSERT_EQ(near.receive() + near.send(IBV_WR_RDMA_WRITE), 0);
    ASSERT_EQ(near.next().status, IBV_WC_SUCCESS);
    ASSERT_EQ(child.end(), 0);
    std::this_thread::sleep_for(200ms);
    EXPECT_EQ(near.state(), IBV_QPS_RTS);
    ASSERT_EQ(near.send(IBV_WR_RDMA_WRITE), 0);
    EXPECT_EQ(near.next().status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ(near.next().status, IBV_WC_WR_FLUSH_ERR);
}

} // namespace
} // namespace rdmadev::test
