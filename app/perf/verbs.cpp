// SPDX-License-Identifier: BSD-3-Clause
#include "verbs.hpp"

#include "lanes.hpp"

#include <fmt/core.h>

#include <atomic>
#include <optional>
#include <stdexcept>

namespace rdmadev::perf {
namespace {

/// Messages from one end to the other, with both ends driven by this lcore.
template <bool Verify> class Flow {
public:
    Flow(const End &from, const End &to, const Case &c)
        : from_(from.worker), to_(to.worker), initiator_(from, to.exposed.value(), c)
    {
        if (c.uses_receives()) {
            receiver_.emplace(to, c);
        }
    }

    /// Keeps the QPs full.
    uint64_t stream(Limit limit)
    {
        const uint64_t before = initiator_.completed();
        Deadline deadline(limit.seconds);
        initiator_.start(limit.messages);
        while (!initiator_.idle() && !deadline.passed()) {
            step();
        }
        initiator_.wind_down();
        settle();
        return initiator_.completed() - before;
    }

    /// Sends one message and waits for its completion.
    void complete_one()
    {
        initiator_.start(1);
        settle();
    }

    /// Sends one message and waits only until the other end sees it.
    void deliver_one()
    {
        initiator_.step();
        settle();
        if (receiver_) {
            const uint64_t before = receiver_->received();
            initiator_.start(1);
            await([&] { return receiver_->received() != before; });
            return;
        }
        // The other end watches the last byte, which a WRITE places last.
        const Transfer transfer = initiator_.upcoming();
        std::byte &mark = transfer.local.back();
        mark = ~mark;
        initiator_.start(1);
        const std::atomic_ref watched{transfer.remote.back()};
        await([&] { return watched.load(std::memory_order_acquire) == mark; });
    }

    /// Waits until nothing is in flight.
    void settle()
    {
        while (!initiator_.idle()) {
            step();
        }
        if (receiver_) {
            await([&] { return receiver_->received() == initiator_.completed(); });
        }
    }

private:
    void step()
    {
        leave_if_interrupted();
        rdmadev_worker_poll(from_);
        rdmadev_worker_poll(to_);
        if (receiver_) {
            receiver_->step();
        }
        initiator_.step();
    }

    /// Until the requests have completed, the QP's own timeouts bound the wait.
    template <class Arrived> void await(Arrived arrived)
    {
        std::optional<Deadline> patience;
        while (!arrived()) {
            if (initiator_.idle() && !patience) {
                patience.emplace(kPatienceSeconds);
            }
            if (patience && patience->passed()) {
                throw std::runtime_error("what arrived does not match the requests that completed");
            }
            step();
        }
    }

    rdmadev_worker *from_;
    rdmadev_worker *to_;
    Initiator<Verify> initiator_;
    std::optional<Receiver<Verify>> receiver_;
};

template <bool Verify> class Bandwidth final : public Workload {
public:
    Bandwidth(const Connection &connection, const Case &c)
        : flow_(connection.client(), connection.server(), c)
    {}

    uint64_t run(Limit limit) override { return flow_.stream(limit); }

private:
    Flow<Verify> flow_;
};

template <bool Verify> class Latency final : public Workload {
public:
    Latency(const Connection &connection, const Case &c, Distribution &round_trips)
        : out_(connection.client(), connection.server(), c), round_trips_(round_trips)
    {
        if (c.is_ping_pong()) {
            back_.emplace(connection.server(), connection.client(), c);
        }
    }

    uint64_t run(Limit limit) override
    {
        uint64_t count = 0;
        uint64_t now = rte_rdtsc();
        const uint64_t end = now + ticks_in(limit.seconds);
        for (; count == 0 || (count < limit.messages && now < end); ++count) {
            const uint64_t start = now;
            if (back_) {
                out_.deliver_one();
                back_->deliver_one();
            } else {
                out_.complete_one();
            }
            now = rte_rdtsc();
            round_trips_.add(now - start);
        }
        out_.settle();
        if (back_) {
            back_->settle();
        }
        return count;
    }

private:
    Flow<Verify> out_;
    std::optional<Flow<Verify>> back_;
    Distribution &round_trips_;
};

template <bool Verify>
std::unique_ptr<Workload> make(const Connection &connection, const Case &c,
                               Distribution &round_trips)
{
    if (c.test.latency) {
        return std::make_unique<Latency<Verify>>(connection, c, round_trips);
    }
    return std::make_unique<Bandwidth<Verify>>(connection, c);
}

} // namespace

void fail_completion(const rdmadev_wc &wc)
{
    throw std::runtime_error(fmt::format(
        "{} on QP {:#x} completed with {}. {}", rdmadev_wc_opcode_name(wc.opcode), wc.qp_num,
        rdmadev_wc_status_name(wc.status), rdmadev_wc_status_advice(wc.status)));
}

void fail_post()
{
    throw std::runtime_error(fmt::format("a request was refused: {}", rdmadev_last_error()));
}

std::unique_ptr<Workload> make_verb_workload(const Connection &connection, const Case &c,
                                             Distribution &round_trips)
{
    return c.verify ? make<true>(connection, c, round_trips)
                    : make<false>(connection, c, round_trips);
}

} // namespace rdmadev::perf
