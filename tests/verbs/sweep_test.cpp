// SPDX-License-Identifier: BSD-3-Clause
// A whole life cycle, run once for each of its provider calls with that call failing.

#include "fixture.hpp"

#include <rte_errno.h>
#include <rte_mbuf.h>

#include <array>
#include <optional>
#include <set>

namespace rdmadev::test {
namespace {

enum class Reaction : uint8_t { give_up, try_again };

/// An event said that a connection could not be made, or that the device is gone.
struct BadNews {};

/// A program that uses every kind of object. What it has made is destroyed however it ends.
class Program {
public:
    Program(Nic &nic, rte_mempool *pool, Reaction reaction)
        : nic_(nic), pool_(pool), reaction_(reaction)
    {}
    Program(const Program &) = delete;
    Program &operator=(const Program &) = delete;
    ~Program() { forget_pool(); }

    void run()
    {
        create();
        if (has(RDMADEV_CAP_UD)) {
            send_datagram();
        }
        step([&] { connect(); });
        exchange();
        step([&] { client_.disconnect(); });
        step([&] { server_.drain(); });
        await([&] {
            take_completions();
            return client_.drained() && server_.drained();
        });
        EXPECT_EQ(completed_, posted_);
        step([&] { reset(client_); });
        client_.reset();
        server_.reset();
        window_.reset();
        step([&] { mr_.reset(); });
        step([&] { check(forget_pool()); });
    }

private:
    /// Only one call fails, so a second try has to succeed.
    void step(const std::function<void()> &action)
    {
        try {
            action();
            return;
        } catch (const Error &error) {
            EXPECT_FALSE(nic_.refused.empty()) << error.what();
            if (reaction_ == Reaction::give_up) {
                throw;
            }
        } catch (const BadNews &) {
            EXPECT_FALSE(nic_.refused.empty());
            if (reaction_ == Reaction::give_up) {
                throw;
            }
        }
        action();
    }

    [[nodiscard]] bool has(rdmadev_capability capability) const
    {
        return (device_.info().capabilities & capability) != 0;
    }

    int forget_pool()
    {
        const int result = registered_ ? rdmadev_pool_unregister(pd_, pool_) : 0;
        registered_ = result != 0;
        return result;
    }

    void create()
    {
        step([&] { device_ = Device("verbs"); });
        step([&] { worker_ = Worker(device_, {.socket_id = SOCKET_ID_ANY}); });
        step([&] { pd_ = Pd(device_); });
        step([&] { mr_ = Mr(pd_, memory_, kFullAccess); });
        step([&] { check(rdmadev_pool_register(pd_, pool_, RDMADEV_ACCESS_LOCAL_WRITE)); });
        registered_ = true;
        step([&] { cq_ = Cq(worker_, 8); });
        step([&] { srq_ = Srq(worker_, {.pd = pd_, .max_wr = 4}); });
        step([&] { srq_.arm(1); });
        step([&] { client_ = Qp(worker_, {pd_, cq_, cq_, {4, 4}}); });
        step([&] {
            server_ = Qp(worker_,
                         {.pd = pd_, .send_cq = cq_, .recv_cq = cq_, .cap = {2048}, .srq = srq_});
        });
        step([&] { cq_.resize(64); });
        if (has(RDMADEV_CAP_MW_TYPE_2)) {
            step([&] { window_ = Window(worker_, pd_, RDMADEV_MW_TYPE_2); });
        }
        step([&] { check(rdmadev_worker_fd(worker_)); });
        step([&] { listener_ = Listener(worker_, {}); });
    }

    void await(const Condition &done)
    {
        const auto advance = [&] {
            step([&] { check(rdmadev_worker_arm(worker_)); }); // Reads events at once.
            const bool busy = worker_.poll() != 0;
            for (rdmadev_event event{}; rdmadev_worker_poll_events(worker_, &event, 1) == 1;) {
                if (event.type == RDMADEV_EVENT_DEVICE_FATAL) {
                    throw BadNews{};
                }
            }
            return busy;
        };
        if (!poll_until(advance, done)) {
            throw std::runtime_error("nothing more happens");
        }
    }

    static void reset(Qp &qp) { qp.modify({.state = RDMADEV_QPS_RESET}, RDMADEV_QP_STATE); }

    void accept(rdmadev_request *request)
    {
        try {
            step([&] { server_.accept(request); });
        } catch (const Error &) {
            EXPECT_EQ(rdmadev_reject(request, worker_, nullptr, 0), 0) << rdmadev_last_error();
            throw;
        }
    }

    void connect()
    {
        reset(client_);
        reset(server_);
        rdmadev_address address{.port = listener_.port()};
        check(rdmadev_gid_parse("127.0.0.1", &address.gid));
        client_.connect(address, {.traffic_class = 32});
        int established = 0;
        await([&] {
            for (rdmadev_cm_event event{}; rdmadev_cm_poll(worker_, &event, 1) == 1;) {
                if (event.type == RDMADEV_CM_REQUEST) {
                    accept(event.request);
                } else if (event.type == RDMADEV_CM_ESTABLISHED) {
                    ++established;
                } else {
                    throw BadNews{};
                }
            }
            return established == 2;
        });
    }

    /// Posts one request with an mbuf and a fresh id.
    template <class Wr> void post(auto &queue, Wr wr)
    {
        Mbuf mbuf = make_chain(pool_, {8});
        wr.wr_id = posted_.size();
        wr.mbuf = mbuf.get();
        step([&] { check(queue.post(std::array{wr}) == 1 ? 0 : -rte_errno); });
        static_cast<void>(mbuf.release()); // NOLINT(bugprone-unused-return-value)
        posted_.insert(wr.wr_id);
    }

    void take_completions()
    {
        for (const rdmadev_wc &wc : poll_all(cq_)) {
            completed_.insert(wc.wr_id);
            rte_pktmbuf_free(wc.mbuf);
        }
    }

    void await_completions()
    {
        await([&] {
            take_completions();
            return completed_.size() >= posted_.size();
        });
    }

    void send_datagram()
    {
        Ah ah;
        Qp qp;
        step([&] { ah = Ah(worker_, pd_, {.gid = device_.info().gid}); });
        step([&] {
            qp = Qp(worker_, {.pd = pd_, .send_cq = cq_, .recv_cq = cq_, .type = RDMADEV_QPT_UD});
        });
        step([&] {
            reset(qp);
            qp.enable();
        });
        post(qp, wr::send({}).to(ah, 1).wr());
        nic_.qp(qp.num()).finish_sends();
        await_completions();
    }

    /// Some requests succeed, and some are left for the drain.
    void exchange()
    {
        post(srq_, rdmadev_recv_wr{});
        post(client_, wr::send({}).wr());
        post(client_, wr::read({}, kRemote).wr());
        nic_.qp(server_.num()).receive({.opcode = IBV_WC_RECV, .byte_len = 8});
        nic_.qp(client_.num()).finish_sends();
        await_completions();
        step([&] { EXPECT_EQ(client_.query().state, RDMADEV_QPS_RTS); });
        post(client_, rdmadev_recv_wr{});
        post(server_, wr::write({}, kRemote).wr());
    }

    Nic &nic_;
    rte_mempool *pool_;
    Reaction reaction_;
    std::multiset<uint64_t> posted_;
    std::multiset<uint64_t> completed_;
    std::array<std::byte, 64> memory_{};
    bool registered_ = false;

    Device device_;
    Worker worker_;
    Pd pd_;
    Mr mr_;
    Window window_;
    Cq cq_;
    Srq srq_;
    Qp client_;
    Qp server_;
    Listener listener_;
};

/// Returns the call that failed, unless the life cycle has fewer.
std::optional<std::string> live(const Profile &profile, const provider::Fault &fault,
                                Reaction reaction, rte_mempool *pool)
{
    Nic nic({profile});
    nic.inject(fault);
    try {
        Program(nic, pool, reaction).run();
    } catch (const Error &error) {
        // A device opens without the connection manager, and then has none until it is closed.
        const bool lasts = nic.refused == std::vector<std::string>{"rdma_create_event_channel"};
        EXPECT_TRUE(reaction == Reaction::give_up || (lasts && explained("modprobe rdma_ucm")))
            << error.what();
    } catch (const BadNews &) {
        EXPECT_TRUE(reaction == Reaction::give_up) << "a second try did not connect";
    } catch (const std::exception &error) {
        ADD_FAILURE() << error.what();
    }
    EXPECT_EQ(rte_mempool_in_use_count(pool), 0U);
    return nic.refused.empty() ? std::nullopt : std::optional(nic.refused.front());
}

class Sweep : public testing::TestWithParam<Profile> {
protected:
    static void sweep(Reaction reaction, provider::Fault fault = {})
    {
        const GuardedPool pool(16, 64);
        std::set<std::string> hit;
        for (; const auto call = live(GetParam(), fault, reaction, pool); ++fault.nth) {
            ASSERT_FALSE(HasFailure()) << "when call " << fault.nth << " failed, " << *call;
            hit.insert(*call);
        }
        RecordProperty("calls", static_cast<int>(fault.nth - 1));
        for (const char *call : {"ibv_open_device", "ibv_reg_mr", "ibv_modify_qp", "rdma_accept",
                                 "ibv_post_recv", "rdma_disconnect", "ibv_dereg_mr"}) {
            EXPECT_TRUE(hit.contains(call)) << call;
        }
    }
};
INSTANTIATE_TEST_SUITE_P(, Sweep, testing::Values(like_mlx5(), Profile{}, like_iwarp()),
                         testing::PrintToStringParamName());

TEST_P(Sweep, AProgramThatGivesUpAtAFailureLeaksNothing)
{
    sweep(Reaction::give_up);
}

TEST_P(Sweep, AProgramWhoseDeviceIsUnpluggedCanCloseIt)
{
    sweep(Reaction::give_up, {.unplugs = true});
}

TEST_P(Sweep, AProgramThatTriesAgainFinishes)
{
    sweep(Reaction::try_again);
}

} // namespace
} // namespace rdmadev::test
