// SPDX-License-Identifier: BSD-3-Clause
// Random walks of a few QPs on one CQ, against a model in which each queue is a list.

#include "fixture.hpp"
#include "roce/dice.hpp"
#include "roce/seeds.hpp"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <array>
#include <deque>
#include <optional>
#include <utility>

namespace rdmadev::test {
namespace {

/// A request that was accepted, and whose completion, or a later one, has not been polled.
struct Pending {
    uint64_t id;
    rdmadev_wc_opcode opcode;
    rte_mbuf *mbuf;
    bool signalled = true;
    std::optional<rdmadev_wc_status> outcome;
    /// It succeeded unsignalled, and the QP failed before a later completion could show that. The
    /// driver may then have to flush it.
    bool unproven = false;

    [[nodiscard]] bool fills() const
    {
        return opcode == RDMADEV_WC_RDMA_READ || opcode == RDMADEV_WC_RECV;
    }
    [[nodiscard]] bool failed() const { return outcome && *outcome != RDMADEV_WC_SUCCESS; }
    [[nodiscard]] bool silent() const
    {
        return outcome == RDMADEV_WC_SUCCESS && !signalled && !(fills() && mbuf != nullptr);
    }
};
using Queue = std::deque<Pending>;

/// Gives the oldest request without an outcome this one.
void decide(Queue &queue, rdmadev_wc_status status)
{
    std::ranges::find_if(queue, [](const Pending &next) { return !next.outcome; })->outcome =
        status;
}

struct End {
    std::optional<Side> side;
    provider::Qp *behind = nullptr;
    Queue sends;
    Queue receives; ///< With an SRQ, those that it has taken.
    uint32_t depth = 0;
    bool shares = false;
    bool dead = false;

    void die()
    {
        uint32_t unseen = std::exchange(dead, true) ? 0 : behind->finished_unseen;
        for (auto send = sends.rbegin(); unseen != 0; ++send) {
            send->unproven = send->outcome == RDMADEV_WC_SUCCESS;
            unseen -= send->unproven ? 1 : 0;
        }
        for (Queue *queue : {&sends, &receives}) {
            for (Pending &request : *queue) {
                request.outcome = request.outcome.value_or(RDMADEV_WC_WR_FLUSH_ERR);
            }
        }
    }
};

class Walk {
public:
    Walk(const Profile &profile, uint64_t seed, Totals &totals)
        : rig_(profile), dice_(seed), totals_(totals)
    {
        std::ranges::for_each(ends_, [&](End &end) { create(end); });
    }

    void run()
    {
        struct Move {
            void (Walk::*make)(End &);
            uint32_t weight;
        };
        constexpr std::array kMoves{
            Move{&Walk::post_sends, 25}, Move{&Walk::post_receives, 15}, Move{&Walk::finish, 20},
            Move{&Walk::receive, 15},    Move{&Walk::poll_some, 12},     Move{&Walk::settle, 3},
            Move{&Walk::resize, 3},      Move{&Walk::fail, 2},           Move{&Walk::drain, 1},
            Move{&Walk::reset, 2},       Move{&Walk::create, 2}};
        for (int step = 0; step < 400 && !testing::Test::HasFailure(); ++step) {
            const Move *move = kMoves.data();
            for (uint32_t roll = dice_.between(0, 99); roll >= move->weight; ++move) {
                roll -= move->weight;
            }
            SCOPED_TRACE(testing::Message()
                         << "step " << step << ", move " << move - kMoves.data());
            (this->*move->make)(ends_.at(dice_.between(0, ends_.size() - 1)));
        }
        settle(ends_[0]);
    }

private:
    void start(End &end)
    {
        end.sends.clear();
        end.receives.clear();
        end.dead = false;
        end.behind = &rig_.start(*end.side);
    }

    void create(End &end)
    {
        end.depth = dice_.pick({1, 3, 8, 13});
        end.shares = dice_.chance(0.3);
        // A deep queue makes the provider's CQ grow.
        const uint32_t send_depth = dice_.chance(0.1) ? 700 : end.depth;
        end.side.emplace(rig_.host, SideOptions{.cap = {send_depth, end.depth},
                                                .memory_size = 4096,
                                                .send_cq = cq_,
                                                .recv_cq = cq_,
                                                .srq = end.shares ? srq_.get() : nullptr});
        start(end);
    }

    void reset(End &end)
    {
        end.side->move_to(RDMADEV_QPS_RESET);
        start(end);
    }

    void drain(End &end)
    {
        end.side->qp.drain();
        end.die();
    }

    Pending invent(rdmadev_wc_opcode opcode)
    {
        const bool with_mbuf = dice_.chance(0.5) && rig_.pool.in_use() < 200;
        return {next_id_++, opcode, with_mbuf ? rig_.mbuf() : nullptr};
    }

    /// Posts a burst, which the provider sometimes refuses, and notes what was accepted.
    void offer(Queue &queue, uint32_t depth, const std::vector<Pending> &burst,
               const std::function<uint32_t()> &post_burst,
               std::initializer_list<const char *> calls)
    {
        const size_t refusals = rig_.nic.refused.size();
        if (dice_.chance(0.05)) {
            const uint32_t nth = dice_.between(1, 3);
            for (const char *call : calls) {
                rig_.nic.inject({call, nth, EINVAL});
            }
        }
        const uint32_t accepted = post_burst();
        rig_.nic.faults.clear();
        queue.insert(queue.end(), burst.begin(), burst.begin() + accepted);
        for (size_t i = accepted; i < burst.size(); ++i) {
            rte_pktmbuf_free(burst[i].mbuf);
        }
        if (rig_.nic.refused.size() != refusals) {
            ++totals_["refused"];
        } else if (accepted < burst.size()) {
            ++totals_["full"];
            EXPECT_EQ(rte_errno, ENOSPC) << rdmadev_last_error();
            EXPECT_GE(queue.size() + (&queue == &stock_ ? taken_from_srq() : 0), depth);
        }
    }

    [[nodiscard]] size_t taken_from_srq() const
    {
        size_t taken = 0;
        for (const End &end : ends_) {
            taken += end.shares ? end.receives.size() : 0;
        }
        return taken;
    }

    void post_sends(End &end)
    {
        std::vector<Pending> burst;
        std::vector<Request> requests;
        for (uint32_t count = dice_.between(1, 6); count != 0; --count) {
            Pending &next = burst.emplace_back(
                invent(dice_.pick({RDMADEV_WC_SEND, RDMADEV_WC_RDMA_WRITE, RDMADEV_WC_RDMA_READ})));
            const Local local = next.mbuf ? Local(next.mbuf) : Local(end.side->memory.sge(0, 8));
            const auto one_sided = next.fills() ? wr::read : wr::write;
            Request request =
                next.opcode == RDMADEV_WC_SEND ? wr::send(local) : one_sided(local, kRemote);
            next.signalled = dice_.chance(0.5);
            requests.push_back((next.signalled ? request : request.unsignaled()).id(next.id));
        }
        offer(end.sends, end.depth, burst, [&] { return post(*end.side, requests); },
              {"ibv_post_send", "ibv_wr_complete"});
        if (end.dead) {
            end.die();
        }
    }

    void post_receives(End &end)
    {
        std::vector<Pending> burst;
        std::vector<rdmadev_recv_wr> requests;
        for (uint32_t count = dice_.between(1, 6); count != 0; --count) {
            const Pending &next = burst.emplace_back(invent(RDMADEV_WC_RECV));
            requests.push_back({.wr_id = next.id, .mbuf = next.mbuf});
        }
        if (end.shares) {
            offer(stock_, kSrqDepth, burst, [&] { return srq_.post(requests); },
                  {"ibv_post_srq_recv"});
        } else {
            offer(end.receives, end.depth, burst, [&] { return end.side->qp.post(requests); },
                  {"ibv_post_recv"});
        }
        if (end.dead) {
            end.die();
        }
    }

    void finish(End &end)
    {
        for (uint32_t count = end.dead ? 0 : dice_.between(0, end.behind->sends.size()); count != 0;
             --count) {
            end.behind->finish_sends(1);
            decide(end.sends, RDMADEV_WC_SUCCESS);
        }
    }

    void arrive(End &end, ibv_wc_status status)
    {
        if (end.dead || (end.shares ? stock_.empty() : end.behind->receives.waiting.empty())) {
            return;
        }
        if (end.shares) {
            end.receives.push_back(stock_.front());
            stock_.pop_front();
        }
        end.behind->receive({.status = status, .opcode = IBV_WC_RECV});
        decide(end.receives, static_cast<rdmadev_wc_status>(status));
        if (status != IBV_WC_SUCCESS) {
            end.die();
        }
    }

    void receive(End &end)
    {
        for (uint32_t count = dice_.between(1, 4); count != 0; --count) {
            arrive(end, IBV_WC_SUCCESS);
        }
    }

    void fail(End &end)
    {
        if (dice_.chance(0.3)) {
            arrive(end, IBV_WC_LOC_LEN_ERR);
        } else if (!end.dead && !end.behind->sends.empty()) {
            end.behind->fail_send(IBV_WC_RETRY_EXC_ERR);
            decide(end.sends, RDMADEV_WC_RETRY_EXC_ERR);
            end.die();
        }
    }

    /// The completions that the model owes.
    [[nodiscard]] size_t due() const
    {
        size_t count = 0;
        for (const End &end : ends_) {
            for (const Queue *queue : {&end.sends, &end.receives}) {
                count += std::ranges::count_if(
                    *queue, [](const Pending &next) { return next.outcome && !next.silent(); });
            }
        }
        return count;
    }

    void resize(End & /*end*/)
    {
        const uint32_t size = dice_.pick({1, 2, 5, 16, 300});
        const int result = rdmadev_cq_resize(cq_, size);
        ++totals_[result == 0 ? "resized" : "too small"];
        EXPECT_TRUE(result == 0 ? cq_.size() >= size : result == -EINVAL) << rdmadev_last_error();
    }

    void check_next(const rdmadev_wc &wc)
    {
        const auto owner =
            std::ranges::find(ends_, wc.qp, [](const End &end) { return end.side->qp.get(); });
        ASSERT_NE(owner, ends_.end()) << wc;
        Queue &queue = (wc.opcode & RDMADEV_WC_RECV) != 0 ? owner->receives : owner->sends;
        while (!queue.empty() && queue.front().silent() && queue.front().id != wc.wr_id) {
            queue.pop_front();
        }
        ASSERT_TRUE(!queue.empty() && queue.front().outcome) << wc << " came too early, or twice";
        Pending expected = queue.front();
        queue.pop_front();
        if (expected.unproven) {
            expected.outcome = RDMADEV_WC_WR_FLUSH_ERR;
        }
        EXPECT_FALSE(expected.silent()) << wc;
        EXPECT_TRUE(completed(wc, expected.id, *expected.outcome));
        EXPECT_EQ(wc.opcode, expected.opcode);
        ASSERT_EQ(wc.mbuf, expected.failed() || expected.fills() ? expected.mbuf : nullptr) << wc;
        rte_pktmbuf_free(wc.mbuf);
        ++totals_[expected.failed() ? "failed" : "succeeded"];
    }

    void poll_some(End & /*end*/)
    {
        if (dice_.chance(0.5)) {
            rig_.host.worker.poll();
        }
        std::vector<rdmadev_wc> completions(dice_.between(1, 12));
        for (const rdmadev_wc &wc : cq_.poll(completions)) {
            check_next(wc);
        }
    }

    /// Everything that has an outcome arrives, and the library then holds only the others' mbufs.
    void settle(End & /*end*/)
    {
        for (End &end : ends_) {
            end.behind->flush();
        }
        rig_.host.await(
            [&] {
                std::ranges::for_each(poll_all(cq_), [&](auto &wc) { check_next(wc); });
                const auto settled = [](End &end) { return !end.dead || end.side->qp.drained(); };
                return testing::Test::HasFailure() ||
                       (due() == 0 && std::ranges::all_of(ends_, settled));
            },
            "the completions that are due");

        size_t held = 0;
        size_t perhaps_held = 0;
        const auto count = [&](const Queue &queue, bool dead) {
            for (const Pending &request : queue) {
                held += request.mbuf != nullptr && !request.outcome ? 1 : 0;
                perhaps_held += request.mbuf != nullptr && !dead ? 1 : 0;
            }
        };
        count(stock_, false);
        for (const End &end : ends_) {
            count(end.sends, end.dead);
            count(end.receives, end.dead);
        }
        EXPECT_GE(rig_.pool.in_use(), held);
        EXPECT_LE(rig_.pool.in_use(), perhaps_held);
    }

    static constexpr uint32_t kSrqDepth = 10;

    Rig rig_;
    Dice dice_;
    Totals &totals_;
    uint64_t next_id_ = 0;
    Cq cq_{rig_.host.worker, 4};
    Srq srq_{rig_.host.worker, {.pd = rig_.host.pd, .max_wr = kSrqDepth}};
    Queue stock_;
    std::array<End, 3> ends_;
};

using RandomWalk = testing::TestWithParam<Profile>;
INSTANTIATE_TEST_SUITE_P(, RandomWalk, testing::Values(like_mlx5(), Profile{}, never_flushing()),
                         testing::PrintToStringParamName());

TEST_P(RandomWalk, EachRequestCompletesOnceAndInOrder)
{
    for_each_seed(GetParam().flushes ? 20 : 3,
                  {"succeeded", "failed", "refused", "full", "resized", "too small"},
                  [](uint64_t seed, Totals &totals) { Walk(GetParam(), seed, totals).run(); });
}

} // namespace
} // namespace rdmadev::test
