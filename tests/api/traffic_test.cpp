// SPDX-License-Identifier: BSD-3-Clause
// Seeded streams of mixed requests, through queues small enough to wrap all the time.
#include "conformance.hpp"

#include <deque>
#include <random>

namespace rdmadev::test {
namespace {

constexpr uint32_t kInFlight = 12;
constexpr size_t kLongestMessage = 5000;
constexpr uint32_t kPieces = 9;
constexpr uint32_t kInline = 200;

SideOptions narrow(const rdmadev_device_info &device)
{
    return {.cap = {.max_send_wr = kInFlight,
                    .max_recv_wr = kInFlight,
                    .max_send_sge = std::min(kPieces, device.max_sge),
                    .max_inline_data = std::min(kInline, device.max_inline_data)},
            .cq_size = 7};
}

/// Keeps one direction of a connection busy, and checks each message as it completes.
class Stream {
public:
    Stream(Side &from, Side &to, uint64_t count, unsigned seed)
        : from_(from), to_(to), here_(from.host.pd, kInFlight * kLongestMessage),
          there_(to.host.pd, kInFlight * kLongestMessage + 8), count_(count), random_(seed)
    {}

    /// Returns whether all is done.
    bool advance()
    {
        for (const auto &wc : poll_all(from_.send_cq)) {
            EXPECT_TRUE(completed(wc, sent_++));
        }
        for (const auto &wc : poll_all(to_.recv_cq)) {
            EXPECT_EQ(wc.status, RDMADEV_WC_SUCCESS);
            EXPECT_EQ(wc.imm_data, to_.host.has(RDMADEV_CAP_IMMEDIATE) ? wc.wr_id : 0);
            received_ = wc.wr_id + 1;
        }
        while (checked_ < sent_ && has_landed()) {
            check_oldest();
        }
        while (pending_.size() < kInFlight && checked_ + pending_.size() < count_) {
            post(checked_ + pending_.size());
        }
        return checked_ == count_;
    }

private:
    struct Message {
        rdmadev_wr_opcode opcode;
        size_t length;
    };

    static size_t slot(uint64_t id) { return id % kInFlight * kLongestMessage; }

    /// Whether the oldest message, which has completed, is known to be in place.
    [[nodiscard]] bool has_landed() const
    {
        const auto [opcode, length] = pending_.front();
        if (opcode == RDMADEV_WR_RDMA_WRITE && from_.host.confirm_writes) {
            return has_pattern(there_.bytes(slot(checked_), length), checked_);
        }
        return opcode != RDMADEV_WR_SEND || checked_ < received_;
    }

    std::vector<rdmadev_sge> cut(size_t offset, size_t length, uint32_t most_pieces)
    {
        std::vector<rdmadev_sge> list;
        for (auto pieces = 1 + random_() % most_pieces; pieces > 0; --pieces) {
            const size_t piece = pieces == 1 ? length : random_() % (length + 1);
            list.push_back(here_.sge(offset, piece));
            offset += piece;
            length -= piece;
        }
        return list;
    }

    void post(uint64_t id)
    {
        if (random_() % 8 == 0 && from_.host.has(RDMADEV_CAP_ATOMIC)) {
            pending_.push_back({RDMADEV_WR_ATOMIC_FETCH_AND_ADD, 8});
            from_.post(
                wr::fetch_add(here_.sge(slot(id), 8), there_.remote(kInFlight * kLongestMessage), 1)
                    .id(id));
            return;
        }
        const auto opcode = kTransfers.at(random_() % kTransfers.size());
        const bool inward = opcode == RDMADEV_WR_RDMA_READ;
        size_t length = random_() % (random_() % 2 == 0 ? kInline : kLongestMessage);
        if (inward && length == 0 && deviates(from_.host.info(), Deviation::stale_empty_reads)) {
            length = 1;
        }
        pending_.push_back({opcode, length});
        fill_pattern((inward ? there_ : here_).bytes(slot(id), length), id);

        const auto list = cut(slot(id), length,
                              inward ? std::min(cap_.max_send_sge, from_.host.info().max_read_sge)
                                     : cap_.max_send_sge);
        auto request = one_sided(opcode, list, there_.remote(slot(id)));
        if (opcode == RDMADEV_WR_SEND) {
            to_.post_recv(there_.sge(slot(id), kLongestMessage), id);
            request = wr::send(list);
            if (from_.host.has(RDMADEV_CAP_IMMEDIATE)) {
                request.imm(static_cast<uint32_t>(id));
            }
        }
        if (!inward && length <= cap_.max_inline_data && random_() % 2 == 0) {
            request.inlined();
        }
        if (random_() % 16 == 0 && !deviates(from_.host.info(), Deviation::waiting_stops_answers)) {
            request.fenced();
        }
        from_.post(request.id(id));
    }

    void check_oldest()
    {
        const auto [opcode, length] = pending_.front();
        if (opcode == RDMADEV_WR_ATOMIC_FETCH_AND_ADD) {
            EXPECT_EQ(here_.word(slot(checked_)), adds_++);
        } else {
            const Buffer &target = opcode == RDMADEV_WR_RDMA_READ ? here_ : there_;
            EXPECT_TRUE(has_pattern(target.bytes(slot(checked_), length), checked_))
                << "message " << checked_ << ", opcode " << opcode;
        }
        pending_.pop_front();
        ++checked_;
    }

    Side &from_;
    Side &to_;
    rdmadev_qp_cap cap_ = narrow(from_.host.info()).cap;
    Buffer here_;
    Buffer there_;
    uint64_t count_;
    std::mt19937 random_;
    std::deque<Message> pending_;
    uint64_t sent_ = 0;
    uint64_t received_ = 0;
    uint64_t checked_ = 0;
    uint64_t adds_ = 0;
};

class Traffic : public Conformance {
protected:
    /// Streams both ways on each of @p connections, and calls @p meddle between steps.
    void run(unsigned connections, uint64_t count, const Link &options = {},
             const std::function<void(Pair &)> &meddle = {})
    {
        std::deque<Pair> pairs;
        std::deque<Stream> streams;
        for (unsigned i = 0; i < connections; ++i) {
            auto &pair = pairs.emplace_back(near, far, narrow(limits()), narrow(limits()), options);
            streams.emplace_back(pair.a, pair.b, count, 2 * i);
            streams.emplace_back(pair.b, pair.a, count, 2 * i + 1);
        }
        near.await([&] {
            bool done = true;
            for (auto &stream : streams) {
                done = stream.advance() && done;
            }
            if (meddle) {
                meddle(pairs.front());
            }
            return done || HasFailure();
        });
    }
};
RUN_ON(Traffic, set_ups());

// With a service engine this is also rule 1 as a user meets it: requests of many blocks are posted
// while the engine reads ahead.
TEST_P(Traffic, ArrivesOnceInOrderAndIntact)
{
    run(1, scaled(3000));
}

TEST_P(Traffic, OfManyQpsSharesOneWorker)
{
    run(4 + scaled(20), scaled(60) + kInFlight);
}

TEST_P(Traffic, SurvivesLoss)
{
    need(RDMADEV_CAP_LOSS_INJECTION);
    near.worker.inject_loss({.tx = 0.02, .rx = 0.02, .seed = 1});
    run(4, 200, {.timeout = 11});
    EXPECT_GT(counter(near.worker, "injected_drops"), 0U);
    EXPECT_GT(counter(near.worker, "retransmitted_packets"), 0U);
}

TEST_P(Traffic, SurvivesCqsThatKeepChangingSize)
{
    unsigned resizes = 0;
    run(1, 100 + scaled(400), {}, [&, turn = 0U](Pair &pair) mutable {
        for (rdmadev_cq *cq : {pair.a.send_cq, pair.b.recv_cq}) {
            const int result = rdmadev_cq_resize(cq, 1 + (++turn * 7 % 23));
            EXPECT_TRUE(result == 0 || result == -EINVAL) << result;
            resizes += result == 0 ? 1 : 0;
        }
    });
    EXPECT_GT(resizes, 10U);
}

TEST_P(Traffic, SurvivesPausesInSqd)
{
    need(RDMADEV_CAP_CONNECT_BY_HAND);
    run(1, 100 + scaled(400), {}, [&](Pair &pair) {
        const rdmadev_qp_attr next{.state = pair.a.state() == RDMADEV_QPS_RTS ? RDMADEV_QPS_SQD
                                                                              : RDMADEV_QPS_RTS};
        const int result = rdmadev_qp_modify(pair.a.qp, &next, RDMADEV_QP_STATE);
        EXPECT_TRUE(result == 0 || (result == -EBUSY && deviates(Deviation::own_pace))) << result;
    });
}

using Sqd = Needing<RDMADEV_CAP_CONNECT_BY_HAND>;
RUN_ON(Sqd, set_ups());

void pause_and_notify(Side &side)
{
    side.qp.modify({.state = RDMADEV_QPS_SQD, .notify_sq_drained = true},
                   RDMADEV_QP_STATE | RDMADEV_QP_NOTIFY_SQ_DRAINED);
}

TEST_P(Sqd, HoldsNewSendsUntilRtsAndStillAnswersThePeer)
{
    a.move_to(RDMADEV_QPS_SQD);
    post_writes(a, b, 3);
    b.complete(wr::read(b.memory.sge(8, 8), a.memory.remote()));
    settle();
    EXPECT_TRUE(poll_all(a.send_cq).empty());
    EXPECT_TRUE(near.events().empty());
    a.move_to(RDMADEV_QPS_RTS);
    EXPECT_TRUE(in_order(near.take(a.send_cq, 3), 3));
}

TEST_P(Sqd, FinishesWhatHasStartedAndThenSaysSo)
{
    skip_if(Deviation::drains_before_resending);
    a.post(wr::send(a.memory.sge(0, 5000)).id(1));
    await_counted(a.qp, "rnr_nak_retry_err");
    pause_and_notify(a);
    post_writes(a, b, 1, 2);
    settle();
    EXPECT_TRUE(near.events().empty());

    b.post_recv(b.memory.sge());
    const auto event = near.next_event();
    EXPECT_EQ(event.type, RDMADEV_EVENT_SQ_DRAINED);
    EXPECT_EQ(event.qp, a.qp.get());
    settle();
    EXPECT_TRUE(in_order(due(a.send_cq, 1), 1, 1));
}

TEST_P(Sqd, OfAnIdleQpSaysSoAtOnceAndOnlyOneEventWaits)
{
    for (int round = 0; round < 3; ++round) {
        pause_and_notify(a);
        settle();
        a.move_to(RDMADEV_QPS_RTS);
    }
    EXPECT_EQ(near.next_event().type, RDMADEV_EVENT_SQ_DRAINED);
    a.move_to(RDMADEV_QPS_SQD);
    settle();
    EXPECT_TRUE(near.events().empty());
}

TEST_P(Sqd, LetsTheRetryLimitsChange)
{
    a.move_to(RDMADEV_QPS_SQD);
    a.qp.modify({.rnr_retry = 0}, RDMADEV_QP_RNR_RETRY);
    a.move_to(RDMADEV_QPS_RTS);
    expect_failure(wr::send({}), RDMADEV_WC_RNR_RETRY_EXC_ERR);
}

} // namespace
} // namespace rdmadev::test
